import pytest

from fastmnl import Experiment, Market
from tests.experiments.helpers import REVENUES, WEIGHTS


@pytest.mark.parametrize("with_ids", [False, True])
def test_ask_one_follows_plan_proportions(with_ids):
    experiment = Experiment(REVENUES, 3, 4000, seed=0, rounds=4)
    market = Market(REVENUES, WEIGHTS, seed=1)
    first_plan = experiment.ask()
    offered = []
    for visitor in range(4000):
        offer = experiment.ask_one(visitor if with_ids else None)
        offered.append(offer.items.tolist())
        if with_ids and visitor == 300:
            assert experiment.ask_one(7).items.tolist() == offered[7]
        experiment.tell(offer.items, *market.show(offer.items, 1))
    for offer in first_plan:
        assert offered[: first_plan.customers.sum()].count(offer.items.tolist()) == pytest.approx(
            offer.customers, rel=0.2
        )
    assert experiment.done
    assert experiment.ask_one().items.tolist() == [1, 3, 4]
