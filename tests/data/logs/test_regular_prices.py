import numpy as np
import pandas as pd
import pytest

import fastmnl
from fastmnl.data.logs.regular_prices import compute_regular_prices


@pytest.mark.parametrize(
    ("prices", "flags", "expected"),
    [
        ([2, 2, 2, 2, 1, 1, 2, 1], None, 2),
        ([2, 2, 2, 2, 2, 2, 9, 2], None, 2),
        ([2, 2, 2, 2, 2, 2, 3, 3], None, 3),
        ([2, 2, 2, 1, 1, 1, 1, 1], None, 1),
        ([2, 2, 1, 1, 1, 1, 1, 1], [0, 0, 1, 1, 1, 1, 1, 1], 2),
        ([2, 2, 2, 2, 2, 2, 2, 1], [1] * 8, 2),
    ],
    ids=["unflagged cuts", "outlier", "increase", "permanent cut", "long promotion", "always flagged"],
)
@pytest.mark.parametrize("days", [None, 7 * np.arange(8)], ids=["numbered", "dated"])
def test_regular_price_of_weekly_series(prices, flags, expected, days):
    order = np.random.default_rng(0).permutation(8)
    is_promoted = np.array(flags or [0] * 8, bool)[order]
    actual = compute_regular_prices(np.array(prices, float)[order], np.ones(8, int), order, days, is_promoted)
    np.testing.assert_equal(actual, [np.nan, expected])


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("no", "yes")])
def test_catalog_has_regular_amounts_averaged_over_stores(labels):
    log = pd.MultiIndex.from_product([["north", "south"], range(1, 21), ["tea", "mate"]]).to_frame(
        index=False, name=["store", "week", "item"]
    )
    is_deal = (log.week > 13) & (log.item == "tea")
    log = log.assign(
        units=30,
        price=np.where(log.store == "north", 4, 5) - is_deal,
        cost=2 - 0.5 * is_deal,
        deal=[labels[flag] for flag in is_deal],
    )
    catalog = fastmnl.read_log(log).catalog("deal")
    assert (catalog.prices.tolist(), catalog.costs.tolist()) == ([4.5, 4.5], [2, 2])
    assert not catalog.table.read_quantities(catalog.rows.require_column("deal")).any()
