"""The layout of the state buffer."""

import copy
import pickle

import numpy as np
import pytest

from fastmnl.structured import DUSA, MonotoneDemand
from fastmnl.structured.runtime import serialization, state
from tests.structured.helpers import NAMES, PRICES


@pytest.mark.parametrize("with_tests", [False, True])
def test_views_partition_buffer(with_tests):
    buffer = state.create_buffer(np.zeros((5, 3)), with_tests=with_tests)
    views = state.get_state_views(buffer)
    buffer[:] = 0
    for name in state.COUNTER_DTYPE.names:
        views.counters[name] += 1
    for view in serialization.get_state_arrays(views).values():
        view.view(float)[...] += 1
    assert buffer.tolist() == [0, 0, 0] + [1] * (buffer.size - 3)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda policy: pickle.loads(pickle.dumps(policy))])
def test_copy_has_independent_state(duplicate):
    policy = DUSA(PRICES, MonotoneDemand(), names=NAMES)
    policy_copy = duplicate(policy)
    policy_copy.tell("mid", 6)
    assert (policy.pulls.tolist(), policy_copy.pulls.tolist()) == ([0, 0, 0], [0, 1, 0])
