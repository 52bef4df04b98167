"""The limit on pending pulls."""

import numpy as np
import pytest

from tests.structured.helpers import STATIONARY, parametrize_policies, tell_expected_counts


@parametrize_policies
@pytest.mark.parametrize("unobserved_arm", [0, 3, 8])
def test_unobserved_arm_has_limited_pending_pulls(policy_class, unobserved_arm):
    policy = STATIONARY.start(policy_class, seed=0)
    is_observed = np.arange(9) != unobserved_arm
    tell_expected_counts(policy, np.array([2000, 20_000, 50_000, 20_000, 4000, 2000, 1000, 1000, 1000]) * is_observed)
    days = []
    for _ in range(4):
        days.append(np.bincount(policy.ask(10_000), minlength=9))
        tell_expected_counts(policy, days[-1] * is_observed)
    assert 1 <= days[0][unobserved_arm] <= 260
    assert days[0][2] > 5000
    assert policy.pending[unobserved_arm] < 300


@parametrize_policies
def test_small_sample_arm_gets_limited_batch_fraction(policy_class):
    policy = policy_class([[0, 4], [0, 20]], seed=0)
    policy.tell([0, 0, 1, 1], [0, 4, 0, 20], count=[9000, 1000, 19, 1])
    assert 10 < np.count_nonzero(policy.ask(10_000)) < 2000
