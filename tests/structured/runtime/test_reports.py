"""Validation of the arguments of `tell`."""

import numpy as np
import pytest

from fastmnl import InputError, InputTypeError
from fastmnl.structured import DUSA, KLUCB, DualIndex, MonotoneDemand
from tests.structured.helpers import NAMES, PRICES


def test_batches_counts_and_single_reports_agree():
    single, batch, counted = (DualIndex([[0, 0.1], [0, 0.3]]) for _ in range(3))
    for arm, reward in [(0, 0.1), (1, 0), (1, 0.1 + 0.2), (1, np.float32(0.3))]:
        single.tell(arm, reward)
    batch.tell([1, 1, 0, 1], [0.3, 0.3, 0.1, 0])
    counted.tell([0, 1, 1], outcome=[1, 0, 1], count=[1, 1, 2])
    assert single.counts.tolist() == batch.counts.tolist() == counted.counts.tolist() == [[0, 1], [1, 2]]
    assert single.ask() == batch.ask() == counted.ask()


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"arm": 1, "reward": 0.5}, "reward is 0.5, but arm 1 can only pay 0, 2"),
        ({"arm": [1, 1], "reward": [2, 1]}, r"reward\[1\] is 1.0"),
        ({"arm": 2, "reward": 0}, "arm is 2"),
        ({"arm": -1, "reward": 0}, "arm is -1"),
        ({"arm": 1, "reward": np.nan}, "reward is nan"),
        ({"arm": 1, "outcome": 2}, r"outcome\[0\] is 2"),
        ({"arm": [1, 1], "reward": [0, 0, 0]}, "differ in length"),
        ({"arm": 0, "reward": 0}, "pass outcome="),
    ],
)
def test_invalid_report_leaves_counts_unchanged(report, message):
    policy = DUSA([[0, 0], [0, 2]], MonotoneDemand())
    with pytest.raises(ValueError, match=message):
        policy.tell(**report)
    assert not policy.counts.any()


def test_string_is_name_and_integer_is_index():
    policy = KLUCB([[0, 1], [0, 1]], names=[1, 0])
    for _ in range(2):
        policy.tell("0", 1)
        policy.tell(0, 0)
    assert policy.counts.tolist() == [[2, 0], [0, 2]]
    policy.names = ["0", "1"]
    policy.tell("0", 1)
    assert policy.counts.tolist() == [[2, 1], [0, 2]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda policy: policy.tell("hihg", 8), InputError, "did you mean 'high'"),
        (lambda policy: policy.tell("high", 4), InputError, "reward is 4.0, but arm 'high' can only pay 0, 8"),
        (lambda policy: policy.tell(["low", 1], 0), InputTypeError, "mixes names"),
        (lambda policy: policy.tell(iter(NAMES), 0), InputTypeError, "must be a real number"),
        (lambda policy: DUSA(PRICES, names=NAMES[:2]), InputError, "names has 2 entries"),
        (lambda policy: DUSA(PRICES, names=["a", "b", "a"]), InputError, "already taken"),
        (lambda policy: DUSA(PRICES).tell("low", 4), InputTypeError, "has no names"),
        (lambda policy: DUSA(PRICES).ask_names(), InputError, "has no names"),
    ],
)
def test_invalid_names_are_rejected(call, error, message):
    policy = DUSA(PRICES, names=NAMES)
    with pytest.raises(error, match=message):
        call(policy)
    assert not policy.counts.any()
