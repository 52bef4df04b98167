"""Estimate current regular prices from price histories that include promotions."""

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.data.options import REGULAR_PRICES


def compute_regular_prices(
    prices: FloatArray, series: IntArray, periods: IntArray, days: IntArray | None, is_promoted: BoolArray
) -> FloatArray:
    """Return the regular price at the end of each series, shape (series.max() + 1,). An empty series gets NaN.

    It is an upper quantile of the last prices that are not flagged as promoted. Unflagged promotions and discounts
    only lower a price, so the quantile ignores them until they last, and it also ignores a single high value. Costs,
    which trade deals lower, can be passed as `prices`.

    `prices`, `series` (an item, or a store and item), `periods` and `is_promoted` have one element per observation.
    `days` is as in `SalesLog`.
    """
    series_count = int(series.max()) + 1
    is_always_promoted = np.bincount(series[~is_promoted], minlength=series_count) == 0
    rows = np.flatnonzero(~is_promoted | is_always_promoted[series])
    rows = rows[np.argsort(series[rows] * (int(periods.max()) + 1) + periods[rows], kind="stable")]
    last_indices = np.bincount(series[rows]).cumsum()[series[rows]] - 1
    ages = last_indices - np.arange(rows.size)
    if days is None:
        is_recent = ages < REGULAR_PRICES.period_count
    else:
        dates = days[periods[rows]]
        is_recent = (dates[last_indices] - dates < REGULAR_PRICES.day_count) | (ages < REGULAR_PRICES.min_period_count)
    rows = rows[is_recent]

    sorted_prices = np.append(prices[rows[np.lexsort((prices[rows], series[rows]))]], np.nan)
    counts = np.bincount(series[rows], minlength=series_count)
    ranks = np.ceil(REGULAR_PRICES.quantile * (counts - 1)).astype(np.int64)
    return sorted_prices[np.where(counts > 0, counts.cumsum() - counts + ranks, -1)]
