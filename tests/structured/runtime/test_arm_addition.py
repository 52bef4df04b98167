"""Adding arms to a running policy."""

import numpy as np

from fastmnl import structured
from fastmnl.structured import DualIndex, MonotoneDemand, simulate
from tests.structured.helpers import parametrize_policies, save_and_load


@parametrize_policies
def test_added_optimal_price_is_identified(policy_class):
    policy = policy_class([[0, 4], [0, 10]], MonotoneDemand(), seed=0, names=["low", "high"])
    simulate(policy, [[0.5, 0.5], [0.8, 0.2]], 1000, seed=0)
    policy.ask(3)
    counts = policy.counts
    policy = save_and_load(policy)
    assert policy.add_arms([[0, 7]], names=["mid"]).tolist() == [2]
    assert (policy.counts.tolist(), policy.pending.sum()) == ([*counts.tolist(), [0, 0]], 3)
    assert policy._form.compute_violation(np.array([[0.5, 0.5], [0.8, 0.2], [0.9, 0.1]])) > 0
    run = simulate(policy, [[0.5, 0.5], [0.8, 0.2], [0.55, 0.45]], 3000, seed=0)
    assert (run.pulls[2] > 2500, policy.best_name, policy.contradicted) == (True, "mid", False)


def test_structure_applies_to_old_arms_unless_replaced():
    distant_table = np.array([[0.5, 0.5], [0.5, 0.5], [0.1, 0.9]])
    for structure, allowed in [(None, True), (structured.Lipschitz([0, 1, 2], 0.1), False)]:
        policy = DualIndex([[0, 1]] * 2, structured.Lipschitz([0, 1], 0.1))
        policy.add_arms([[0, 1]], structure)
        assert (policy._form.compute_violation(distant_table) == 0) == allowed
        assert policy._form.compute_violation(distant_table[::-1].copy()) > 0
