"""The `fastmnl experiment` command."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import fastmnl
from examples.fill_sheet import fill_sheet
from tests.conftest import EXAMPLES, ROOT

CATALOG = EXAMPLES / "catalog.csv"


@pytest.fixture
def sheet(cli):
    cli("experiment", "new", "test.npz", CATALOG, "-k", 4, "--budget", 9000, "--rounds", 3)
    cli("experiment", "ask", "test.npz", "-o", "sheet.csv")
    fill_sheet("sheet.csv")
    return pd.read_csv("sheet.csv")


def load_customer_count():
    return fastmnl.Experiment.load("test.npz").customers


def test_tell_counts_each_result_exactly_once(cli, sheet):
    assert "already exists" in cli("experiment", "new", "test.npz", CATALOG, "-k", 4, "--budget", 99, fails=True)
    assert "unreported results" in cli("experiment", "ask", "test.npz", "-o", "sheet.csv", fails=True)
    sheet.assign(purchases=sheet.purchases.where(sheet.offer == "S1-2")).to_excel("partial.xlsx", index=False)
    cli("experiment", "tell", "test.npz", "partial.xlsx")
    assert load_customer_count() == sheet.purchases[sheet.offer == "S1-2"].sum()
    sheet[::-1].to_csv("resaved.csv", sep=";")
    for name, counted in (("sheet.csv", 2), ("sheet.csv", 0), ("resaved.csv", 0)):
        assert cli("experiment", "tell", "test.npz", name, as_json=True)["offers_counted"] == counted
        assert load_customer_count() == sheet.purchases.sum()
    sheet.assign(purchases=1).to_csv("next_day.csv")
    assert "--add" in cli("experiment", "tell", "test.npz", "next_day.csv", fails=True)
    for _ in range(2):
        cli("experiment", "tell", "test.npz", "next_day.csv", "--add")
        assert load_customer_count() == sheet.purchases.sum() + len(sheet)


def test_concurrent_tell_commands_lose_no_update(sheet):
    for offer, rows in sheet.groupby("offer"):
        rows.to_csv(f"{offer}.csv")
    command = [sys.executable, "-m", "fastmnl", "experiment", "tell", Path("test.npz").resolve()]
    processes = [
        subprocess.Popen([*command, Path(f"S1-{offer_number}.csv").resolve()], cwd=ROOT)
        for offer_number in (1, 2, 3, 1)
    ]
    assert [process.wait(200) for process in processes] == [0] * 4
    assert load_customer_count() == sheet.purchases.sum()


def test_update_changes_catalog_during_experiment(cli, sheet):
    cli("experiment", "update", "test.npz", "--sold-out", "Matcha", "--add-item", "Oolong=4.5")
    cli("experiment", "tell", "test.npz", "sheet.csv")
    offered_items = {
        item for offer in cli("experiment", "ask", "test.npz", as_json=True)["offers"] for item in offer["items"]
    }
    assert "Oolong" in offered_items
    assert "Matcha" not in offered_items | set(cli("experiment", "result", "test.npz", as_json=True)["items"])
    sheet.assign(item=sheet.item.replace("Assam", "Asam")).to_csv("typo.csv")
    assert "column 'item': 'Asam' is not in" in cli("experiment", "tell", "test.npz", "typo.csv", fails=True)
