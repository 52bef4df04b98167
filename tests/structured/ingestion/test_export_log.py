"""Overlapping exports without pull labels."""

import datetime

import numpy as np
import pandas as pd
import pytest

from fastmnl import InputError, TableError
from fastmnl.structured import DualIndex, tell_sheet, untell_sheet
from tests.structured.helpers import save_and_load

FIRST_DAY = datetime.date(2026, 3, 1)


def create_policy():
    return DualIndex([[0, 4], [0, 6]], names=["a", "b"])


def build_totals(days, *, sales=(10, 5), visitors=50):
    rows = [
        (str(FIRST_DAY + datetime.timedelta(day)), arm, visitors, count)
        for day in days
        for arm, count in zip("ab", sales, strict=True)
    ]
    return pd.DataFrame(rows, columns=["date", "arm", "visitors", "conversions"])


def as_frequencies(totals):
    sales = totals.assign(reward=totals.arm.map({"a": 4, "b": 6}), count=totals.conversions)
    no_sales = totals.assign(reward=0, count=totals.visitors - totals.conversions)
    return pd.concat([sales, no_sales]).drop(columns=["visitors", "conversions"])


def as_visits(totals):
    rows = as_frequencies(totals)
    return rows.iloc[np.repeat(np.arange(len(rows)), rows["count"])].drop(columns="count")


@pytest.mark.parametrize("convert", [pd.DataFrame, as_frequencies, as_visits])
@pytest.mark.parametrize("ask_time", ["no asks", None, "dates"])
def test_rolling_window_counts_each_date_once(convert, ask_time):
    policy = create_policy()
    for day in range(10):
        if ask_time != "no asks":
            policy.ask(100, time=ask_time and FIRST_DAY + datetime.timedelta(day))
        if day >= 6:
            tell_sheet(policy, convert(build_totals(range(day - 6, day + 1))))
            policy = save_and_load(policy)
    assert policy.counts.tolist() == [[400, 100], [450, 50]]


def test_rolling_window_of_timestamps_may_start_within_a_day():
    times = pd.date_range("2026-03-01", periods=120, freq="h").astype(str)
    visits = pd.DataFrame({"timestamp": times, "arm": ["a", "b"] * 60, "reward": [4, 0, 0, 6, 0, 0] * 20})
    policy = create_policy()
    counted = [
        tell_sheet(policy, visits[start:stop]).counted for start, stop in [(0, 30), (30, 40), (10, 70), (60, 120)]
    ]
    assert (counted, policy.counts.tolist()) == ([30, 10, 30, 50], [[40, 20], [40, 20]])


def test_later_export_adds_late_sales_to_their_date():
    policy = create_policy()
    tell_sheet(policy, build_totals([0, 1]))
    assert tell_sheet(policy, pd.concat([build_totals([0]), build_totals([1], sales=(14, 5))])) == (2, 2)
    assert policy.counts.tolist() == [[76, 24], [90, 10]]
    with pytest.raises(InputError, match="later files"):
        untell_sheet(policy, build_totals([0, 1]))
    with pytest.raises(TableError, match=r"2026-03-02 has been told before.*correct="):
        tell_sheet(policy, build_totals([1], sales=(3, 5)))
    tell_sheet(policy, build_totals([1], sales=(3, 5)), correct=True)
    assert policy.counts.tolist() == [[87, 13], [90, 10]]
    for _ in range(2):
        untell_sheet(policy)
    assert policy.counts.tolist() == [[80, 20], [90, 10]]


@pytest.mark.parametrize("convert", [pd.DataFrame, as_frequencies])
@pytest.mark.parametrize("dropped", [[], ["date"]])
def test_running_totals_are_refused(convert, dropped):
    policy = create_policy()
    first = convert(build_totals([0])).drop(columns=dropped)
    second = convert(build_totals([1], sales=(18, 12), visitors=100)).drop(columns=dropped)
    tell_sheet(policy, first)
    with pytest.raises(TableError, match="running totals"):
        tell_sheet(policy, second)
    assert policy.pulls.sum() == 100
    tell_sheet(policy, second, add=True)
    assert policy.pulls.sum() == 300


def test_undated_totals_are_checked_against_pending_pulls():
    policy = create_policy()
    for visitors, sales in [(50, (10, 5)), (350, (70, 35))]:
        policy.ask(2 * visitors)
        tell_sheet(policy, build_totals([0], sales=sales, visitors=visitors).drop(columns="date"))
    policy.ask(100)
    with pytest.raises(TableError, match="overlap the previous file: it has 700 pulls"):
        tell_sheet(policy, build_totals([0], sales=(68, 36), visitors=350).drop(columns="date"))


@pytest.mark.parametrize("dropped", [[], ["date"]])
@pytest.mark.parametrize("asks_between", [False, True])
def test_old_file_that_is_told_again_returns_to_its_period(dropped, asks_between):
    policy = create_policy()
    files = [
        build_totals([day], sales=(400 // (1 + day // 4) - day, 200 // (1 + day // 4) + day), visitors=2000).drop(
            columns=dropped
        )
        for day in range(8)
    ]
    for file in files:
        tell_sheet(policy, file)
        policy.cancel(policy.ask())
    expected = policy.result()
    assert [change.after for change in expected.changes] == [16_000]
    untell_sheet(policy, files[1])
    policy = save_and_load(policy)
    if asks_between:
        policy.cancel(policy.ask())
    tell_sheet(policy, files[1])
    assert policy.result() == expected
