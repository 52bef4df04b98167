"""Ask times, retractions and corrections."""

import copy
import datetime

import numpy as np
import pandas as pd
import pytest

from fastmnl import InputError
from fastmnl.structured import DualIndex
from tests.structured.helpers import PRICES, parametrize_policies, save_and_load

ARMS = [0, 0, 1, 1, 2, 2]
OUTCOMES = [0, 1] * 3
MIDNIGHT = datetime.datetime(2026, 3, 1)


def get_day_counts(day):
    sales = np.array([400, 300, 150]) // (1 + day // 4) + day
    return np.column_stack([1000 - sales, sales]).ravel()


@pytest.mark.parametrize(
    ("to_time", "to_ask_time"),
    [
        (float, int),
        (lambda day: MIDNIGHT.date() + datetime.timedelta(day),) * 2,
        (lambda day: MIDNIGHT + datetime.timedelta(day, hours=9), lambda day: f"2026-03-0{day + 1}"),
        (
            lambda day: np.datetime64(f"2026-03-0{day + 1}"),
            lambda day: pd.Timestamp(2026, 3, day + 1, 18, tz="Etc/GMT-2"),
        ),
    ],
)
def test_reward_counts_in_the_period_of_its_ask(to_time, to_ask_time):
    policy = DualIndex(PRICES)
    for day in range(3):
        policy.ask(300, time=to_time(day))
    policy = save_and_load(policy)
    policy.tell(0, 4, count=[5, 1], ask_time=[to_ask_time(0), to_ask_time(2)])
    policy.tell(0, 4, ask_time=to_ask_time(1))
    policy.cancel(1, 100, ask_time=to_ask_time(1))
    rows = policy._periods.rows
    assert (rows["counts"][:, 0, 1].tolist(), rows["asked"][:, 1].tolist()) == (
        [5, 1, 1],
        pytest.approx([100, 0, 100], abs=3),
    )
    assert policy.pending.sum() == 793


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda policy: policy.ask(5, time="2026-03-01"), "time is a date or datetime, but must be a number"),
        (lambda policy: policy.ask(time=[1, 2]), "must be one time"),
        (lambda policy: policy.ask(time=np.nan), "time"),
        (lambda policy: policy.tell(0, 4, ask_time="monday"), "ask_time is 'monday'"),
        (lambda policy: policy.tell(0, 4, ask_time=pd.NaT), "ask_time is NaT"),
        (lambda policy: policy.tell([0, 1], 0, ask_time=[0, 1, 1]), "differ in length"),
        (lambda policy: policy.take_back(0, 4, ask_time=1), "fewer reports of these rewards than count at ask_time"),
    ],
)
def test_invalid_time_leaves_policy_unchanged(change, message):
    policy = DualIndex(PRICES)
    for day in range(2):
        policy.ask(300, time=day)
    policy.tell(0, 4, ask_time=0)
    expected = policy.result()
    with pytest.raises(InputError, match=message):
        change(policy)
    assert policy.result() == expected


@parametrize_policies
@pytest.mark.parametrize("with_times", [False, True])
def test_take_back_and_tell_restore_the_state(policy_class, with_times):
    policy = policy_class(PRICES, seed=0, follow_demand=True)
    for day in range(8):
        policy.tell(ARMS, outcome=OUTCOMES, count=get_day_counts(day), ask_time=day if with_times else None)
        policy.cancel(policy.ask())
    policy.ask(20)
    expected = copy.deepcopy(policy)
    report = {"outcome": OUTCOMES, "count": get_day_counts(2), "ask_time": 2 if with_times else None}
    policy.take_back(ARMS, **report)
    assert policy.changes[0].after == 9000
    policy = save_and_load(policy)
    policy.tell(ARMS, **report)
    assert np.array_equal(policy._buffer, expected._buffer)
    assert policy.result() == expected.result()
    assert policy.ask(300).tolist() == expected.ask(300).tolist()


def test_history_with_timestamps_is_split_into_a_bounded_number_of_periods():
    rng = np.random.default_rng(0)
    seconds = rng.permutation(60_000)
    arms = rng.integers(2, size=seconds.size)
    policy = DualIndex(PRICES[:2])
    policy.tell(arms, outcome=1 * (rng.random(seconds.size) < np.where(seconds < 50_000, 0.3, 0.15)), ask_time=seconds)
    (change,) = policy.changes
    assert (change.after, change.level) == pytest.approx((50_000, 0.5), rel=0.06)
    assert policy._periods.rows.size < 60


def test_ask_times_are_ignored_if_the_asks_had_none():
    policies = [DualIndex(PRICES) for _ in range(2)]
    for policy, keywords in zip(policies, [{}, {"ask_time": 0}], strict=True):
        policy.tell(policy.ask(300), 0, **keywords)
        policy.take_back(0, 0, count=20, **keywords)
        policy.tell(0, 4, count=20, **keywords)
    assert policies[0]._periods.rows.tobytes() == policies[1]._periods.rows.tobytes()
