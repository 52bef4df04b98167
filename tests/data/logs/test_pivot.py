"""Tables with a column per period or per item."""

import numpy as np
import pandas as pd
import pytest

import fastmnl

DATES = pd.date_range("2024-12-25", periods=14)
SALES = pd.DataFrame(np.random.default_rng(0).poisson([20, 9, 14], (14, 3)), columns=["tea", "mate", "cola330"])
SALES.loc[:6, "mate"] = 0
EXPECTED = [
    (period, item, SALES[item][period]) for period in range(14) for item in sorted(SALES) if SALES[item][period]
]
HEADERS = {
    "day numbers": [f"d_{day}" for day in range(1, 15)],
    "ISO dates": DATES.strftime("%Y-%m-%d"),
    "local dates": DATES.strftime("%d.%m.%Y"),
    "timestamps": DATES,
    "weeks": [f"KW {week}" for week in range(1, 15)],
    "plain numbers": range(1, 15),
    "months": pd.date_range("2024-01-01", periods=14, freq="MS").strftime("%b %Y"),
}


def list_entries(source, **options):
    """Return the (period, item, purchases) entries. Reading again with the log's decisions must not change them."""
    log = fastmnl.read_log(source, **options)
    assert fastmnl.read_log(source, **options | log.decisions).to_frame().equals(log.to_frame())
    return sorted(zip(log.periods[log.offer_of_entry], log.to_dict()["item"], log.purchases, strict=True))


def save_table(table, path):
    if path.suffix == ".parquet":
        table.rename(columns=str).to_parquet(path)
    else:
        (table.to_csv if path.suffix == ".csv" else table.to_excel)(path, index=False)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize("header", HEADERS)
def test_period_columns_are_read_with_totals_and_attributes(header, suffix, tmp_path):
    table = SALES.set_axis(HEADERS[header]).T
    table.loc["Total"] = table.sum()
    table = table.assign(Total=table.sum(axis=1), brand="Acme").reset_index(names="Product")
    path = save_table(table, tmp_path / f"sales{suffix}")
    assert list_entries(path) == EXPECTED
    assert fastmnl.read_log(path).dropped_rows == {"summary row": 1}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_item_columns_are_read_with_totals_and_blanks(suffix, tmp_path):
    table = SALES.set_axis(DATES.astype(str)).assign(Total=lambda table: table.sum(axis=1))
    table.loc["Grand Total"] = table.sum()
    table = table.replace(0, np.nan).assign(year=2025, weather="dry").reset_index(names="Date")
    assert list_entries(save_table(table, tmp_path / f"sales{suffix}")) == EXPECTED


def test_stores_and_customers_match_long_format():
    by_item = pd.concat([SALES.assign(date=DATES, store="N"), (2 * SALES).assign(date=DATES, store="S")])
    long_table = by_item.melt(["date", "store"], var_name="item", value_name="units")
    by_period = long_table.pivot(index=["item", "store"], columns="date", values="units").reset_index()
    assert list_entries(by_item) == list_entries(by_period) == list_entries(long_table)
    assert fastmnl.read_log(by_item.assign(customers=500)).customers.tolist() == [500] * 28


def test_pivot_columns_select_the_sales():
    table = SALES.assign(date=DATES, humidity=0.4)
    with pytest.raises(fastmnl.TableError, match=r"'humidity'; list the columns with sales in pivot_columns="):
        fastmnl.read_log(table)
    assert list_entries(table, pivot_columns=list(SALES)) == EXPECTED


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"date": [1, 1, 2], "code": [7, 8, 7], "amount": [3, 4, 5]}, {}, "name it with item_column="),
        ({"item": ["a"], "s1": [1], "s2": [2], "p1": [3], "p2": [4]}, {}, "several series of columns"),
        ({"item": ["a", "Visitors"], "w1": [1, 50], "w2": [2, 60]}, {}, "'Visitors' is not an item"),
        ({"item": ["a", "b"], "w1": [1, "many"], "w2": [2, 6]}, {}, "row 2, column 'w1': 'many'"),
        ({"date": [1], "item": ["a"], "qty": [1]}, {"layout": "item_columns"}, "is not a pivoted table"),
    ],
)
def test_invalid_table_error_names_cause(table, options, message):
    with pytest.raises(fastmnl.TableError, match=message):
        fastmnl.read_log(table, **options)
