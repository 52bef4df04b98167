import numpy as np

from fastmnl import Market, identify
from tests.support import catalogs


def test_evpi_matches_mean_simple_regret():
    gains, losses = [], []
    for seed in range(60):
        revenues, weights = catalogs.draw_retail(np.random.default_rng(seed), 30)
        result = identify(Market(revenues, weights, seed), 5, 2000, seed=seed, rounds=5)
        gains.append(result.possible_gain)
        losses.append(result.revenue_lost)
    assert 0.7 < np.mean(gains) / np.mean(losses) < 2
