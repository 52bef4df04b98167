"""The commands `fastmnl predict` and `fastmnl backtest`."""

from pathlib import Path

import pandas as pd
import pytest

import fastmnl
from tests.conftest import ROOT
from tests.support.retail_stores import Family, simulate_retail_store


@pytest.fixture
def sales(cli):
    table = simulate_retail_store(Family(item_count=4, week_count=16, has_footfall=False), 0).log
    table.to_csv("sales.csv", index=False)
    return table


def test_predict_adds_expected_units(cli, sales):
    holdout = cli("fit", "sales.csv", "--features", "price,item", "--holdout", 0.2, "--save", "d.npz", as_json=True)
    assert 0 < holdout["holdout"]["period_error"] < 0.5
    plan = sales[-8:].drop(columns="units").assign(date=lambda rows: rows.date + pd.Timedelta(weeks=2))
    plan.to_csv("plan.csv", index=False)
    cli("predict", "plan.csv", "--demand", "d.npz", "-o", "forecast.csv", "--plot", "forecast.svg")
    forecast = pd.read_csv("forecast.csv")
    assert list(forecast) == [*plan, "expected_units"]
    assert forecast.expected_units.tolist() == pytest.approx(fastmnl.Demand.load("d.npz").predict_sales(plan))
    assert "expected units" in Path("forecast.svg").read_text("utf-8")


def test_backtest_reports_library_result(cli, sales):
    options = ["--model", "mnl", "--horizon", 2, "--plot", "backtest.svg"]
    summary = cli("backtest", "sales.csv", *options, as_json=True)
    assert summary["wape_ratio"] == pytest.approx(fastmnl.run_backtest(sales, model="mnl", horizon=2).wape_ratio)
    assert "recent mean" in Path("backtest.svg").read_text("utf-8")
    assert "needs sales by date" in cli("backtest", ROOT / "examples/survey.csv", fails=True)
