import numpy as np
import pytest

from fastmnl import Experiment, Market, expected_revenue, optimize


@pytest.mark.parametrize("method", ["adaptive", "equal", "thompson"])
def test_constraints_hold_for_every_offer_and_result(method):
    rng = np.random.default_rng(0)
    for _ in range(25):
        item_count, capacity = int(rng.integers(3, 30)), int(rng.integers(2, 8))
        revenues, weights = rng.uniform(-0.2, 1, item_count), rng.lognormal(-2, 1, item_count)
        groups = rng.integers(4, size=item_count)
        include = rng.choice(item_count, rng.integers(3), replace=False)
        limits = np.maximum(rng.integers(4, size=4), np.bincount(groups[include], minlength=4))
        rules = {"include": include, "groups": groups, "group_limits": limits}
        experiment = Experiment(
            revenues, capacity, 10**9, method, rng, rounds=40 if method == "thompson" else 8, **rules
        )
        market = Market(revenues, weights, rng)
        assortments = []
        while not experiment.done:
            plan = experiment.ask()
            assortments += [offer.items for offer in plan]
            experiment.tell_all(plan, *market.show_all(plan))
        recommended = experiment.result().items
        for items in [*assortments, recommended]:
            assert len(set(items)) == len(items) <= capacity
            assert set(include) <= set(items)
            assert (np.bincount(groups[items], minlength=4) <= limits).all()
        if method != "thompson":
            best = optimize(revenues, weights, capacity, **rules).revenue
            assert expected_revenue(revenues, weights, recommended) == pytest.approx(best, abs=1e-4)
