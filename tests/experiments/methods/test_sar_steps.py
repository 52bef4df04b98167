import itertools

import numpy as np
import pytest

from fastmnl.experiments.methods import sar_steps


@pytest.mark.parametrize("seed", range(40))
def test_theta_interval_matches_enumeration_for_any_warm_start(seed):
    rng = np.random.default_rng(seed)
    item_count = int(rng.integers(1, 9))
    capacity = int(rng.integers(1, item_count + 1))
    revenues = rng.choice([0, 1e-250, 0.3, 0.5, 1, rng.random()], item_count)
    lower = rng.choice([0, 1e-30, 0.5, rng.random(), 1e90], item_count)
    upper = lower + rng.choice([0, 0.1], item_count)
    progress = sar_steps.SarState(*[np.zeros(0)] * 7)._replace(lower=lower, upper=upper)
    sets = [list(items) for size in range(capacity + 1) for items in itertools.combinations(range(item_count), size)]
    best = [max(revenues[s] @ weights[s] / (1 + weights[s].sum()) for s in sets) for weights in (lower, upper)]
    for guess in (0.0, rng.random(), 1.0):
        theta = sar_steps.compute_theta_interval(progress, revenues, capacity, guess)
        assert theta == pytest.approx(best, rel=1e-12, abs=1e-200)
