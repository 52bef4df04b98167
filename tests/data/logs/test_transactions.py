"""Logs that record only purchases."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastmnl
from fastmnl.io import delimited
from tests.data.logs.sample_logs import (
    DAILY_LOG,
    DATES,
    STEADY_SALES,
    count_available_days,
    fit_weights,
    make_daily_log,
)
from tests.support import transaction_logs


def test_weight_equals_sales_over_no_purchases():
    assert fit_weights(make_daily_log(a=STEADY_SALES, b=[1, 0] * 100)) == pytest.approx(
        {"a": 2000 / 17_900, "b": 100 / 17_900}
    )


@pytest.mark.parametrize("refund", [{"quantity": -3, "price": 2}, {"quantity": 3, "price": -2}])
def test_refunds_cancel_earlier_sales(refund):
    sales = make_daily_log(a=STEADY_SALES, b=[1, 0] * 100).assign(price=2)
    refunds = pd.DataFrame([{"date": DATES[51], "item": "b", "customers": 100, **refund}])
    log = fastmnl.read_log(pd.concat([sales, refunds]))
    assert fit_weights(log)["b"] == pytest.approx(97 / 17_903)
    assert "3 refunded units" in log.notes[0]


def test_undated_orders_and_fractional_quantities_give_expected_weights():
    baskets = [["Mug"]] * 30 + [["Cap"]] * 10 + [["Mug", "Cap"]] * 2
    lines = pd.DataFrame(
        [(order, item, 1) for order, values in enumerate(baskets) for item in values], columns=["visit", "item", "qty"]
    )
    assert fit_weights(lines, no_purchase_share=0.5) == pytest.approx({"Mug": 32 / 44, "Cap": 12 / 44})
    assert fit_weights(make_daily_log(a=[2.5] * 200))["a"] == pytest.approx(2.5 / 97.5)


@pytest.mark.parametrize(
    ("baskets", "units"),
    [([["a"], ["a"], ["a"], ["b"]], 1), ([["a"], ["a"], ["a"], ["b"]] * 5, 2), ([["a", "b"], ["a", "c"]] * 30, 1)],
)
def test_baskets_are_detected_as_order_lines(baskets, units):
    lines = pd.DataFrame(
        [(order, item, units) for order, values in enumerate(baskets) for item in values],
        columns=["visit", "item", "qty"],
    )
    assert fit_weights(lines) == pytest.approx(lines.item.value_counts(normalize=True).to_dict())


def test_short_sales_reports_are_read():
    assert fit_weights({"item": ["a", "b", "Total"], "units": [30, 10, 40]}) == pytest.approx({"a": 0.75, "b": 0.25})
    two_days = make_daily_log(a=[20, 20], b=[20, 0])
    assert count_available_days(two_days.assign(date=two_days.date.dt.to_period("D"))) == {"a": 2, "b": 1}


def test_assortment_from_transaction_log_is_near_optimal():
    store = transaction_logs.simulate_store(np.random.default_rng(0), item_count=100, day_count=120)
    demand = fastmnl.fit_demand(fastmnl.read_log(store.daily, footfall=store.footfall))
    chosen = fastmnl.optimize(store.catalog[["item", "revenue"]], demand, 15)
    best = fastmnl.optimize(store.catalog, capacity=15).revenue
    assert fastmnl.expected_revenue(store.catalog, items=chosen.names) > 0.985 * best
    assert chosen.revenue == pytest.approx(best, rel=0.05)


def test_memory_mapped_multi_block_file_matches_small_file_path(tmp_path, monkeypatch):
    table = pd.concat(
        [
            DAILY_LOG.assign(item="00" + DAILY_LOG.item, price="1,50"),
            pd.DataFrame({"quantity": [DAILY_LOG.quantity.sum()]}),
        ]
    )
    table.to_csv(tmp_path / "log.csv", index=False)
    short = fastmnl.read_log(tmp_path / "log.csv")
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2000)
    monkeypatch.setattr("fastmnl.io.sources._MIN_MMAP_BYTES", 1)
    long = fastmnl.read_log(tmp_path / "log.csv")
    assert long.to_frame().equals(short.to_frame())
    assert long.catalog().to_frame().equals(short.catalog().to_frame())


def test_cli_fits_and_prices_one_filtered_category(cli):
    rng = np.random.default_rng(0)
    parts = []
    for code in (4710001, 4710002, 4710003):
        prices = rng.choice([30, 35, 40], 200)
        units = rng.poisson(300 * np.exp(-0.1 * prices)) + 1
        parts.append(
            make_daily_log(**{str(code): units}).assign(paid=prices * units, spent=20 * units, aisle=code // 4710003)
        )
    raw = pd.concat(parts).drop(columns="customers")
    raw.rename(columns={"date": "DT", "item": "SKU", "quantity": "N"}).to_csv("raw.csv", index=False)
    names = ["--date-column", "DT", "--item-column", "SKU", "--quantity-column", "N", "--price-column", "paid"]
    fit = ["fit", "raw.csv", *names, "--cost-column", "spent", "--no-purchase-share", 0.8, "--features", "price,item"]
    cli(*fit, "--where", "aisle=0", "--per-item", "-o", "fitted.csv")
    result = cli("price", "fitted.csv", as_json=True)
    assert sorted(result["items"]) == ["4710001", "4710002"]
    assert all(30 <= price <= 40 for price in result["prices"])
    assert "names '7', which is not in column 'aisle'" in cli(*fit, "--where", "aisle=7", fails=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,item,quantity,customers\n2025-01-01,a,9,5\n", "2025-01-01 has 5 customers, fewer than its 9 purchases"),
        (
            "date,item,quantity\n2025-01-01,a,1\n2025-01-02,a,1\nsoon,a,1\n",
            "row 4, column 'date': 'soon' is not a date",
        ),
        ("date,item,quantity\n" + "2025-01-01,a,17\n2025-01-02,a,19\n" * 2, "row 4, column 'item': 'a' has the same"),
        ("date,item,takings\n2025-01-01,a,7\n2025-01-02,a,9\n", "no column 'chosen'"),
        ("date,item,quantity\n2025-01-01,a,1\n2025-01-02,a,-1\n", "no sales net of refunds"),
        (
            "offer,item,purchases,customers\n" + "".join(f"{offer},{offer % 7},1,9\n" for offer in range(40)),
            "lists only purchases",
        ),
    ],
)
def test_invalid_log_error_names_cause(cli, text, message):
    Path("log.csv").write_text(text)
    assert message in cli("fit", "log.csv", fails=True)


def test_imputed_prices_do_not_attenuate_price_coefficient():
    rng = np.random.default_rng(0)
    prices = (rng.lognormal(1, 0.3, 200) * rng.choice([0.8, 1, 1, 1.1], (40, 200))).round(2)[np.arange(280) // 7]
    preference_weights = transaction_logs.draw_long_tail(rng, 200) * np.exp(-0.5 * (prices - prices.mean(axis=0)))
    sold = rng.multinomial(
        600, np.column_stack([preference_weights, np.ones(280)]) / (1 + preference_weights.sum(axis=1, keepdims=True))
    )
    days, items = np.nonzero(sold[:, :-1])
    log = pd.DataFrame({"day": days, "item": items, "price": prices[days, items], "units": sold[days, items]})
    low, high = fastmnl.fit_demand(log.assign(customers=600), ["price", "item"], model="mnl").intervals[0]
    assert low < -0.5 < high
