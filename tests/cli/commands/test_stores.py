"""The `fastmnl stores` command."""

from pathlib import Path

import pandas as pd
import pytest

import fastmnl
from tests.support.chains import build_chain_frame, draw_chain_sales


def test_stores_writes_a_plan_that_is_the_next_previous_plan(cli):
    frame = build_chain_frame(4, 8, 0)
    frame.rename(columns={"store": "site"}).to_csv("stores.csv", index=False)
    cli(
        "stores", "stores.csv", "--store-column", "site", "-k", 3, "--core-size", 2, "-o", "plan.csv", "--plot", "p.svg"
    )
    expected = fastmnl.optimize_stores(frame, capacity=3, core_size=2)
    pd.testing.assert_frame_equal(pd.read_csv("plan.csv"), expected.to_frame(), check_dtype=False)
    assert f"{expected.core_names[0]} (core)" in Path("p.svg").read_text()
    arguments = ("--store-column", "site", "-k", 3, "--previous", "plan.csv", "--change-cost", 9)
    result = cli("stores", "stores.csv", *arguments, as_json=True)
    assert result["total_revenue"] == result["previous_revenue"] == pytest.approx(expected.total_revenue)


def test_stores_plans_prices_from_a_log(cli):
    draw_chain_sales().to_csv("sales.csv", index=False)
    Path("rules.toml").write_text("max_price_changes = 1\n")
    cli("fit", "sales.csv", "--features", "price,item", "--save", "demand.npz")
    options = ("--price-zones", "store", "--rules", "rules.toml", "--group-column", "brand", "--group-limit", 2)
    cli("stores", "sales.csv", "--demand", "demand.npz", *options, "-o", "plan.csv")
    plan = pd.read_csv("plan.csv")
    assert (plan["price"] != plan["current_price"]).groupby(plan["store"]).sum().max() == 1
    assert plan.groupby("store").size().max() <= 4
