"""Layouts of bandit results, and columns that may be counts or statuses."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastmnl
from fastmnl import structured

FREQUENCIES = {"arm": ["a", "a", "b", "b"], "reward": [0, 2, 0, 5]}
TOTALS = {"arm": ["a", "b"], "visitors": [100, 50], "conversions": [20, 5]}


@pytest.fixture
def policy():
    return structured.KLUCB([[0, 2], [0, 5]], names=["a", "b"])


def assert_totals(policy, factor=1):
    assert policy.pulls.tolist() == [100 * factor, 50 * factor]
    assert list(policy.result().to_dict()["mean"]) == pytest.approx([0.4, 0.5])


@pytest.mark.parametrize("extra", [{}, {"reward": [2, 5]}, {"reward": [None, None]}, {"revenue": [40, 25]}])
def test_visitors_and_conversions_are_counted_once_and_retracted(policy, extra):
    assert structured.tell_sheet(policy, TOTALS | extra) == (2, 0)
    assert structured.tell_sheet(policy, TOTALS | extra) == (0, 2)
    assert_totals(policy)
    assert structured.untell_sheet(policy, TOTALS | extra) == 2
    assert not policy.pulls.any()


def test_invalid_conversions_are_refused(policy):
    with pytest.raises(fastmnl.TableError, match="exceeds 'visitors'"):
        structured.tell_sheet(policy, TOTALS | {"conversions": [20, 51]})
    with pytest.raises(fastmnl.TableError, match="visitors_column="):
        structured.tell_sheet(policy, {"arm": ["a"], "conversions": [1]})
    with pytest.raises(fastmnl.TableError, match="several nonzero rewards"):
        structured.tell_sheet(structured.KLUCB([[0, 1, 2], [0, 1, 5]], names=["a", "b"]), TOTALS)


def test_cli_reads_named_totals_and_retracts_them_after_reload(cli):
    Path("arms.csv").write_text("arm,reward\na,2\nb,5\n")
    Path("totals.csv").write_text("arm,Besucher,Käufe\na,100,20\nb,50,5\n", encoding="utf-8")
    cli("bandit", "new", "t.npz", "arms.csv")
    cli("bandit", "tell", "t.npz", "totals.csv", "--visitors-column", "Besucher", "--conversions-column", "Käufe")
    assert_totals(structured.Policy.load("t.npz"))
    assert cli("bandit", "untell", "t.npz", as_json=True)["rewards_told"] == 0


@pytest.mark.parametrize("name", ["freq", "aantal", "件数"])
@pytest.mark.parametrize("day_count", [1, 3])
def test_frequency_column_needs_an_option(policy, name, day_count):
    day = pd.DataFrame(FREQUENCIES | {name: [80, 20, 45, 5]})
    table = pd.concat([day.assign(datum=f"2026-05-0{index + 1}") for index in range(day_count)])
    with pytest.raises(fastmnl.TableError, match=f"'{name}' may be a count.*count_column=.*ignore_columns="):
        structured.tell_sheet(policy, table)
    structured.tell_sheet(policy, table, count_column=name)
    assert_totals(policy, day_count)
    structured.untell_sheet(policy)
    structured.tell_sheet(policy, table, ignore_columns=name)
    assert policy.pulls.sum() == len(table)


@pytest.mark.parametrize(
    ("name", "kept", "dropped"), [("zustand", "ok", "Refunded"), ("status", "A", "X"), ("is_bot", 0, 1)]
)
def test_status_column_needs_an_option(policy, name, kept, dropped):
    table = {"arm": ["a", "a", "a"], "reward": [2, 2, None], name: [kept, dropped, kept]}
    with pytest.raises(fastmnl.TableError, match=f"'{name}' may be a status.*where=.*ignore_columns="):
        structured.tell_sheet(policy, table)
    report_counts = structured.tell_sheet(policy, table, where={name: kept})
    assert (report_counts.counted, report_counts.dropped_rows) == (1, {"filtered out": 1, "no result": 1})


@pytest.mark.parametrize("row_count", [12, 300])
def test_ordinary_columns_need_no_option(policy, row_count):
    rng = np.random.default_rng(0)
    arms, sales = rng.integers(2, size=(2, row_count))
    table = {
        "arm": np.array(["a", "b"])[arms],
        "reward": np.array([2, 5])[arms] * sales,
        "price": np.array([2, 5])[arms],
        "status": np.array(["bounced", "converted"])[sales],
        "age": rng.integers(18, 80, row_count),
        "user_id": rng.integers(10**6, size=row_count),
        "state": rng.choice(["NY", "TX"], row_count),
        "comment": ["asked if it can be refunded"] * row_count,
    }
    assert structured.tell_sheet(policy, table).counted == row_count


@pytest.mark.parametrize(
    ("table", "keyword"),
    [
        (TOTALS | {"sessions": [130, 70]}, "visitors_column"),
        (FREQUENCIES | {"count": [1] * 4, "aantal": [80, 20, 45, 5]}, "count_column"),
    ],
)
def test_second_count_column_is_not_ignored(policy, table, keyword):
    with pytest.raises(fastmnl.TableError, match=f"may be a count.*{keyword}="):
        structured.tell_sheet(policy, table)
