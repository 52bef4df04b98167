import numpy as np
import pytest

from fastmnl import Experiment, Market, identify, optimize
from tests.experiments.helpers import run_ask_tell_loop
from tests.support import catalogs
from tests.support.paper_sar import run_fb_mnl_sar


class BinomialMarket:
    """Draws the same counts as the reference implementation."""

    def __init__(self, weights, rng):
        self.probabilities, self.rng = weights / (1 + weights), rng

    def show(self, items, customers):
        purchase_count = self.rng.binomial(customers, self.probabilities[items[0]])
        return [purchase_count], customers - purchase_count


@pytest.mark.parametrize("family", [catalogs.draw_uniform, catalogs.draw_retail])
def test_sar_matches_reference_implementation(family):
    compared = 0
    for seed in range(25):
        item_count, capacity, budget = [(12, 3, 5000), (30, 10, 10**6), (6, 6, 900), (20, 1, 40_000)][seed % 4]
        revenues, weights = family(np.random.default_rng(seed), item_count)
        expected, offered = run_fb_mnl_sar(revenues, weights, capacity, budget, np.random.default_rng(seed))
        experiment = Experiment(revenues, capacity, budget, "sar")
        offers = run_ask_tell_loop(experiment, BinomialMarket(weights, np.random.default_rng(seed)))
        if expected is not None:
            compared += 1
            assert experiment.result().items.tolist() == expected
            assert np.bincount([o.items[0] for o in offers], [o.customers for o in offers]).tolist() == offered
    assert compared >= 20


def test_sar_respects_round_limit():
    revenues, weights = catalogs.draw_uniform(np.random.default_rng(1), 300)
    experiment, market, rounds = Experiment(revenues, 5, 10**12, "sar", rounds=8), Market(revenues, weights, 1), 0
    while not experiment.done:
        plan, rounds = experiment.ask(), rounds + 1
        experiment.tell_all(plan, *market.show_all(plan))
    assert rounds <= 8
    assert 0.5e12 < experiment.customers <= 1e12
    assert np.array_equal(experiment.result().items, optimize(revenues, weights, 5).items)


def test_sar_warns_when_weight_cap_is_exceeded():
    market = Market([10, 9.5, 1], [1.2, 30, 1], seed=0)
    with pytest.warns(UserWarning, match="weight_cap=1"):
        assert identify(market, 1, 100_000, "sar").items.tolist() == [1]
    assert identify(market, 1, 100_000, "sar", weight_cap=50).items.tolist() == [1]
