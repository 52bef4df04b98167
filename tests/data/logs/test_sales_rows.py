"""Rows of a transaction log that are not sales, and their counts in `dropped_rows`."""

import pandas as pd
import pytest

import fastmnl

COLUMN_NAMES = ["invoice", "day", "item", "units", "price", "household"]
SALES = pd.DataFrame(
    [(day, day, item, 2, price, f"H{day % 4}") for day in range(30) for item, price in (("pen", 1.25), ("ink", 3.15))],
    columns=COLUMN_NAMES,
)


def append_rows(*rows):
    return pd.concat([SALES, pd.DataFrame([(99, 29, *row) for row in rows], columns=COLUMN_NAMES)])


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ([("pen", -40, 0, None), ("ink", 500, 0, None), ("ink", -3, None, None)], "inventory adjustment"),
        ([("Voucher", -1, 5, "H1"), ("Voucher", 1, -5, "H2")], "item with only refunds"),
        ([("pen", 0, 1.25, "H1")] * 40, "order line with quantity 0"),
    ],
)
def test_dropped_rows_are_counted_and_do_not_change_the_log(rows, reason):
    log = fastmnl.read_log(append_rows(*rows))
    assert log.dropped_rows == {reason: len(rows)}
    assert log.to_frame().equals(fastmnl.read_log(SALES).to_frame())
    assert log.catalog().prices.tolist() == [1.25, 3.15]


def test_write_off_is_dropped_without_person_column():
    log = fastmnl.read_log(append_rows(("pen", -40, 0, None)).drop(columns="household"))
    assert (log.purchases.sum(), log.dropped_rows) == (120, {"inventory adjustment": 1})


def test_giveaways_and_refunds_of_customers_are_kept():
    log = fastmnl.read_log(append_rows(("pen", 5, 0, "H1"), ("ink", -1, 3.15, "H1"), ("ink", 2, -3.15, "H2")))
    assert (log.purchases.sum(), log.dropped_rows) == (122, {})


def test_item_without_sales_or_price_does_not_hide_other_prices():
    log = fastmnl.read_log(append_rows(("nib", 0, 0, None)).drop(columns="invoice"))
    assert log.dropped_rows == {"item without sales or price": 1}
    assert log.catalog().prices.tolist() == [1.25, 3.15]


def test_long_format_counts_unavailable_items_and_offers_without_results():
    table = {"offer": [1, 1, 2, 2], "item": list("abab"), "chosen": [1, 0, None, None], "available": [1, 0, 1, 1]}
    assert fastmnl.read_log(table).dropped_rows == {"offer without results": 2, "item not available": 1}
