"""Customer counts from a column or a separate table."""

import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.data.logs.sample_logs import DATES, fit_weights, make_daily_log
from tests.support import transaction_logs


def test_footfall_table_matches_customer_column():
    rng = np.random.default_rng(0)
    store = transaction_logs.simulate_store(
        rng, item_count=12, day_count=40, store_count=2, late_listing_rate=0, stockout_rate=0
    )
    with_column = fit_weights(store.daily.merge(store.footfall))
    lines = store.lines(rng).assign(order=lambda table: table.index // 2)
    for log in (store.daily, lines, lines.drop(columns="quantity")):
        assert fit_weights(fastmnl.read_log(log, footfall=store.footfall)) == pytest.approx(with_column, rel=0.02)
    with pytest.raises(fastmnl.TableError, match="'2026-01-01' has sales, but no customer count"):
        fastmnl.read_log(store.daily, footfall=store.footfall[1:])


def test_day_with_visitors_and_no_sales_counts_as_no_purchases():
    footfall = pd.DataFrame({"date": DATES[:199], "visitors": 100})
    log = fastmnl.read_log(make_daily_log(a=[1, 0] * 100).drop(columns="customers"), footfall=footfall)
    assert fit_weights(log) == pytest.approx({"a": 100 / 19_800})


def test_missing_count_column_error_names_option():
    log = make_daily_log(a=[1, 2]).drop(columns="customers")
    footfall = pd.DataFrame({"date": DATES[:2], "entries": 50})
    with pytest.raises(fastmnl.TableError, match=r"'customers' or 'visitors' .* name it with customers_column="):
        fastmnl.read_log(log, footfall=footfall)
    assert fastmnl.read_log(log, footfall=footfall, customers_column="entries").customers.tolist() == [50, 50]
