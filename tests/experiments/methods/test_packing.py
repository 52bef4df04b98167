import numpy as np

from fastmnl import Experiment, Market
from tests.support import catalogs


def test_item_positions_are_counterbalanced():
    revenues, weights = catalogs.draw_retail(np.random.default_rng(0), 20)
    experiment, market = Experiment(revenues, 5, 10**6, seed=0), Market(revenues, weights, seed=0)
    position_sums, offered = np.zeros((2, 20))
    while not experiment.done:
        plan = experiment.ask()
        for offer in plan:
            position_sums[offer.items] += offer.customers * (np.arange(offer.items.size) - (offer.items.size - 1) / 2)
            offered[offer.items] += offer.customers
        experiment.tell_all(plan, *market.show_all(plan))
    result = experiment.result()
    assert np.abs(position_sums / offered)[result.items].max() < 0.1
    assert result.customers_shown > 20_000
    assert result.notes == ()
