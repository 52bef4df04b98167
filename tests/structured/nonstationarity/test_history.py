"""The size of the history, and retraction of reports."""

import numpy as np
import pytest

from fastmnl.structured import DualIndex
from fastmnl.structured.nonstationarity import periods
from tests.structured.helpers import STATIONARY, tell_expected_counts


def test_history_size_is_bounded():
    policy = DualIndex([[0, 1], [0, 1]])
    for day in range(280):
        tell_expected_counts(policy, np.full(2, 2000), np.array([0.2, 0.1]) * (1 + day // 8 % 2))
        policy.cancel(policy.ask())
    assert len(policy.changes) == periods.MAX_CHANGE_POINTS
    assert policy._periods.rows.size <= 56 + periods.MAX_CHANGE_POINTS
    assert (policy.pulls.sum(), policy.best_arm) == (1_120_000, 0)


@pytest.mark.filterwarnings("ignore:the rewards contradict")
def test_retraction_removes_spurious_change_point():
    policy = STATIONARY.start()
    for day in range(4):
        tell_expected_counts(policy, np.full(9, 2000))
        if day == 1:
            policy.tell(5, 14, count=500)
        policy.cancel(policy.ask())
    assert policy.changes
    policy.take_back(5, 14, count=500)
    assert (policy.changes, policy.best_arm, policy.pulls.tolist()) == ([], 2, [8000] * 9)


def test_change_detection_resumes_after_large_retraction():
    policy = DualIndex([[0, 4], [0, 6]])
    policy.tell([0, 1], 0, count=10**9)
    policy.cancel(policy.ask())
    policy.take_back([0, 1], 0, count=10**9)
    for level in (1, 0.5):
        tell_expected_counts(policy, np.full(2, 2000), level * np.array([0.4, 0.3]))
        policy.cancel(policy.ask())
    assert [change.after for change in policy.changes] == [4000]
