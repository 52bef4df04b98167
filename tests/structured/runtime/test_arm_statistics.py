"""Pausing arms, and invalid updates."""

import numpy as np
import pytest

from fastmnl import InputError, InputTypeError, structured
from fastmnl.structured import DualIndex, RewardRange, simulate
from tests.structured.helpers import STATIONARY, TABLE, parametrize_policies, save_and_load, tell_expected_counts


@parametrize_policies
def test_paused_arm_is_not_selected_and_keeps_counts(policy_class):
    policy = STATIONARY.start(policy_class, seed=0)
    tell_expected_counts(policy, np.full(9, 100_000))
    counts = policy.counts
    policy.pause([2, 3])
    policy = save_and_load(policy)
    assert not {2, 3} & set(policy.ask(500))
    assert (policy.best_arm, policy.result().in_doubt.tolist()) == (1, [])
    assert simulate(policy, TABLE, 2000, seed=0).pulls[[2, 3]].tolist() == [0, 0]
    with pytest.raises(InputError, match="one must remain"):
        policy.pause([0, 1, 4, 5, 6, 7, 8])
    policy.restore([2, 3])
    assert (policy.counts[2:4].tolist(), policy.best_arm, policy.paused.size) == (counts[2:4].tolist(), 2, 0)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda policy: policy.add_arms([[0, 9]]), InputTypeError, "names must be given"),
        (lambda policy: policy.add_arms([[0, 9]], names=["a"]), InputError, "already has an arm 'a'"),
        (lambda policy: policy.add_arms([[0, 9, 3]], names=["c"]), InputError, "3 outcomes"),
        (lambda policy: policy.add_arms(RewardRange(0, 9, 1), names=["c"]), InputTypeError, "must be a table"),
        (lambda policy: policy.add_arms([[0, 9]], structured.Concave([1, 2]), names=["c"]), InputError, "2 entries"),
        (lambda policy: policy.pause("c"), InputError, "not a known name"),
        (lambda policy: policy.cancel(["a", "b"]), InputError, "arm 'a' has fewer pending pulls"),
        (lambda policy: policy.take_back("a", [4, 0]), InputError, "arm 'a' has fewer reports"),
        (lambda policy: policy.result(1), InputError, "confidence"),
    ],
)
def test_invalid_update_leaves_result_unchanged(change, error, message):
    policy = DualIndex([[0, 4], [0, 6]], names=["a", "b"])
    policy.tell("a", 4)
    policy.ask()
    before = policy.result()
    with pytest.raises(error, match=message):
        change(policy)
    assert policy.result() == before
