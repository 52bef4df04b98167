"""`fit --by`, `optimize --by`, and the stability options."""

import json
from pathlib import Path

import pytest

import fastmnl
from tests.conftest import EXAMPLES
from tests.support.category_logs import draw_category_sales


def test_fit_and_optimize_by_category_match_separate_runs(cli):
    draw_category_sales().to_csv("sales.csv", index=False)
    cli("fit", "sales.csv", "--by", "category", "--save", "demands.npz", "-o", "fitted.csv")
    cli("fit", "sales.csv", "--where", "category=jam", "-o", "jam.csv")
    expected = cli("optimize", "jam.csv", "-k", 2, as_json=True)
    for options in (["--by", "category"], ["--demand", "demands.npz"]):
        actual = cli("optimize", "fitted.csv", "-k", 2, *options, as_json=True)["results"]["jam"]
        assert (actual["items"], actual["revenue"]) == (expected["items"], pytest.approx(expected["revenue"]))
    evaluate = ["evaluate", "fitted.csv", "jam.csv", "--demand", "demands.npz"]
    assert "demands.npz has a separate model" in cli(*evaluate, fails=True)
    assert cli(*evaluate, "--where", "category=jam", as_json=True)["gain"] == pytest.approx(0)
    assert "--where category=tea" in cli("optimize", "fitted.csv", fails=True)
    cli("optimize", "fitted.csv", "-k", 1, "--by", "category", "-o", "plans.csv")
    rerun = cli(
        "optimize", "fitted.csv", "--by", "category", "--previous", "plans.csv", "--max-additions", 1, as_json=True
    )
    assert [len(result["items"]) for result in rerun["results"].values()] == [2, 2, 2]


def test_failed_category_is_reported_after_others_are_written(cli):
    sales = draw_category_sales().astype({"units": str})
    sales.loc[4, "units"] = "many"
    sales.to_csv("sales.csv", index=False)
    options = ["--features", "price,item", "--model", "mnl", "--save", "demands.npz", "-o", "fit.json"]
    messages = cli("fit", "sales.csv", "--by", "category", *options, fails=True)
    assert "warning: category jam failed: " in messages
    assert "error: 1 of 3 values of category failed" in messages
    written = json.loads(Path("fit.json").read_text())
    assert (list(written["results"]), list(written["failures"])) == (["tea", "oil"], ["jam"])
    assert list(fastmnl.Demands.load("demands.npz")) == ["tea", "oil"]


def test_saved_plan_is_next_previous_plan(cli):
    catalog = EXAMPLES / "catalog.csv"
    first = cli("optimize", catalog, "-k", 3, "--exclude", "Matcha", as_json=True)
    cli("optimize", catalog, "-k", 3, "--exclude", "Matcha", "-o", "plan.csv")
    kept = cli("optimize", catalog, "-k", 3, "--previous", "plan.csv", "--change-cost", 1, as_json=True)
    assert (kept["items"], kept["added"], kept["net_revenue"]) == (first["items"], [], pytest.approx(first["revenue"]))
    swapped = cli("optimize", catalog, "-k", 3, "--previous", "plan.csv", "--change-cost", 0.001, as_json=True)
    assert (swapped["added"], swapped["net_revenue"]) == (["Matcha"], pytest.approx(swapped["revenue"] - 0.002))
    assert f"removed: {swapped['removed'][0]}" in cli("optimize", catalog, "-k", 3, "--previous", "plan.csv")
