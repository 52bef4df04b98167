import numpy as np
import pytest

from fastmnl import Experiment, Market, Plan
from tests.experiments.helpers import REVENUES, WEIGHTS


@pytest.mark.parametrize("method", ["adaptive", "sar"])
def test_partial_and_reordered_reports_match_batch_report(method):
    batch, incremental = (Experiment(REVENUES, 3, 50_000, method, seed=0) for _ in range(2))
    plan = batch.ask()
    purchases, no_purchases = Market(REVENUES, WEIGHTS, seed=1).show_all(plan)
    batch.tell_all(plan, purchases, no_purchases)
    for index in reversed(range(len(plan))):
        purchase_counts, before = (
            purchases[plan.starts[index] : plan.starts[index + 1]],
            incremental.ask().customers.sum(),
        )
        incremental.tell(plan[index].items[::-1], purchase_counts[::-1] // 2, no_purchases[index])
        assert incremental.ask().customers.sum() == before - (purchase_counts // 2).sum() - no_purchases[index]
        incremental.tell(plan[index].items, purchase_counts - purchase_counts // 2, 0)
    assert incremental.ask() == batch.ask()
    assert incremental.result().weights == pytest.approx(batch.result().weights)


@pytest.mark.parametrize("method", ["adaptive", "sar", "equal", "thompson"])
@pytest.mark.parametrize("in_bulk", [True, False])
def test_round_ends_despite_customer_shortfall(method, in_bulk):
    rounds = None if method in ("sar", "equal") else 6
    experiment = Experiment(REVENUES, 3, 300_000, method, seed=0, rounds=rounds)
    market = Market(REVENUES, WEIGHTS, seed=1)
    sizes = []
    while not experiment.done:
        plan = experiment.ask()
        sizes.append(plan.customers.sum())
        reduced_plan = Plan(plan.starts, plan.items, plan.customers * 9 // 10)
        if in_bulk:
            experiment.tell_all(reduced_plan, *market.show_all(reduced_plan))
        else:
            for offer in reduced_plan:
                experiment.tell(offer.items, *market.show(offer.items, offer.customers))
    assert len(sizes) <= {"sar": 11, "equal": 1}.get(method, 6)
    assert min(sizes) > 1000
    assert experiment.customers <= 300_000


def test_small_first_report_keeps_round_open():
    experiment = Experiment(REVENUES, 3, 3000, "equal")
    plan = experiment.ask()
    experiment.tell_all(plan, np.zeros_like(plan.items), [100] * len(plan))
    assert np.array_equal(experiment.ask().customers, plan.customers - 100)
