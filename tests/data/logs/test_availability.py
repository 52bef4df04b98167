"""Inference of stock-outs and listings."""

import numpy as np
import pandas as pd
import pytest

from tests.data.logs.sample_logs import DAILY_LOG, STEADY_SALES, count_available_days, fit_weights, make_daily_log


@pytest.mark.parametrize("table", [DAILY_LOG, DAILY_LOG.drop(columns="customers")], ids=["footfall", "purchases only"])
def test_availability_is_inferred_from_sales_gaps(table):
    expected = dict.fromkeys(DAILY_LOG.item, 200) | {"stockout": 150, "late": 50, "dropped": 60}
    assert count_available_days(table) == expected


def test_zero_filled_pivot_table_gives_same_weights():
    raw_table = (
        DAILY_LOG.pivot(index="date", columns="item", values="quantity").fillna(0).stack().reset_index(name="quantity")
    )
    assert fit_weights(raw_table.assign(customers=100)) == pytest.approx(fit_weights(DAILY_LOG))


def test_missing_rows_and_stock_column_override_inference():
    assert count_available_days(DAILY_LOG, missing_rows="zero")["late"] == 200
    assert count_available_days(DAILY_LOG, missing_rows="absent")["slow"] == 50
    stock = pd.concat(
        [
            make_daily_log(a=STEADY_SALES).assign(stock=3),
            make_daily_log(b=STEADY_SALES).assign(stock=[0, 5] * 100, quantity=[0, 1] * 100),
        ]
    )
    assert count_available_days(stock) == {"a": 200, "b": 100}


def test_item_is_unavailable_in_store_that_never_lists_it():
    both = pd.concat(
        [
            make_daily_log(a=STEADY_SALES, b=STEADY_SALES).assign(store="North"),
            make_daily_log(a=STEADY_SALES).assign(store="South"),
        ]
    )
    assert count_available_days(both) == {"a": 400, "b": 200}


@pytest.mark.parametrize(("mean", "shape"), [(2, 0.5), (5, 1), (10, 1), (8, 2), (20, 0.7)])
def test_overdispersed_zeros_are_not_stockouts(mean, shape):
    sales = np.random.default_rng(0).negative_binomial(shape, shape / (shape + mean), (20, 200))
    sales[0, 80:120] = 0
    table = make_daily_log(steady=STEADY_SALES, **{f"item {index}": row for index, row in enumerate(sales)})
    day_counts = count_available_days(table.assign(customers=5000))
    assert day_counts.pop("item 0") == pytest.approx(160, abs=6)
    assert np.mean(list(day_counts.values())) > 0.995 * 200
