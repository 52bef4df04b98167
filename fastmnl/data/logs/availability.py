"""Infer item availability (stock-outs, listings and delistings) from a log that records only purchases.

A *series* is the sales of one item in one store, by period. A *gap* is a run of its periods with zero sales. Each gap
is tested against the item's sales rate under a gamma-Poisson model. A plausible gap counts as zero sales. A significant
gap is a stock-out or, at either end of the series, a time when the item was not listed.

Overdispersed demand also gives gaps. The test is therefore conservative, and allows for bursts and persistent shocks,
unless its significant gaps are too many for chance. In such a log, a more powerful test finds the stock-outs.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.data.counts import CountArray, sum_by_group
from fastmnl.data.options import AVAILABILITY


class SalesMatrix(NamedTuple):
    """Sales by item and offer. Offers are sorted by store, and then by period."""

    sales: FloatArray
    """The estimated number of separate purchases, shape (item_count, offer_count)."""
    store_starts: IntArray
    customers: FloatArray | None
    has_order_lines: bool
    """Whether the log has one row per purchase. If not, a row's units may all belong to one customer."""


class Availability(NamedTuple):
    is_available: BoolArray
    """Shape (item_count, offer_count)."""
    stockout_count: int
    """The number of periods in which an item was unavailable between two of its sales."""
    partially_listed_count: int
    """The number of items that were listed late, delisted early or never listed in some store."""


class _Gaps(NamedTuple):
    """Zero-sales runs. Each covers the slice starts:stops of the flattened sales matrix."""

    starts: IntArray
    stops: IntArray
    series: IntArray
    is_leading: BoolArray
    """Whether the gap is at the start of its series."""
    is_trailing: BoolArray


class _SeriesSums(NamedTuple):
    """Sums over the offers with sales, each of shape (item_count, store_count). A rate is sales over exposure."""

    sales: FloatArray
    exposure: FloatArray
    scaled_squares: FloatArray
    pair_counts: FloatArray
    """The number of pairs of consecutive offers with sales. The remaining fields are sums over those pairs."""
    first_rates: FloatArray
    second_rates: FloatArray
    rate_products: FloatArray


class _ItemMoments(NamedTuple):
    """Sums over the offers with sales, each of shape (item_count,)."""

    totals: FloatArray
    scaled_squares: FloatArray
    """The sum of squared sales over exposure."""
    selling_period_counts: IntArray


def infer_availability(matrix: SalesMatrix, periods: IntArray) -> Availability:
    """Infer availability per store and chain-wide, which has more power for slow-moving items.

    `periods` is the period index of each offer, shape (offer_count,).
    """
    by_store = _infer_series_availability(matrix)
    if matrix.store_starts.size == 2:
        return by_store
    known_periods, periods = np.unique(periods, return_inverse=True)
    sales = np.zeros((len(matrix.sales), known_periods.size))
    for first, stop in pairwise(matrix.store_starts):
        sales[:, periods[first:stop]] += matrix.sales[:, first:stop]
    customers = None if matrix.customers is None else sum_by_group(periods, matrix.customers, known_periods.size)
    chain_matrix = SalesMatrix(sales, np.array([0, known_periods.size]), customers, matrix.has_order_lines)
    chain_wide = _infer_series_availability(chain_matrix)
    return Availability(
        is_available=by_store.is_available & chain_wide.is_available[:, periods],
        stockout_count=max(by_store.stockout_count, chain_wide.stockout_count),
        partially_listed_count=max(by_store.partially_listed_count, chain_wide.partially_listed_count),
    )


def _infer_series_availability(matrix: SalesMatrix) -> Availability:
    item_count, offer_count = matrix.sales.shape
    store_count = matrix.store_starts.size - 1
    selling_period_counts = np.count_nonzero(matrix.sales, axis=1)
    offer_exposure = _compute_offer_exposure(matrix, selling_period_counts)
    gaps = _find_gaps(matrix)
    cumulative_exposure = np.append(0, offer_exposure.cumsum())
    first_offers = gaps.starts % offer_count
    lengths = gaps.stops - gaps.starts
    gap_exposure = cumulative_exposure[first_offers + lengths] - cumulative_exposure[first_offers]

    sums = _SeriesSums(*np.zeros((len(_SeriesSums._fields), item_count, store_count)))
    _accumulate_series_sums(matrix.sales, matrix.store_starts, offer_exposure, sums)
    series_sales, selling_exposure = sums.sales.ravel(), sums.exposure.ravel()
    moments = _ItemMoments(sums.sales.sum(axis=1).clip(1e-9), sums.scaled_squares.sum(axis=1), selling_period_counts)
    is_lumpy = _find_lumpy_items(matrix, moments.selling_period_counts, gaps)
    gap_items = gaps.series // store_count
    shock_variance = _estimate_shock_variance(sums)
    shared_shock_counts = np.minimum(lengths, AVAILABILITY.shock_period_count) - 1
    # Items are listed and delisted on any day, so the length penalty is smaller for a gap at either end.
    length_penalty = np.where(gaps.is_leading | gaps.is_trailing, np.log(lengths) / 3, np.log(lengths))
    threshold = AVAILABILITY.min_negative_log_p_value + np.where(gaps.is_leading & gaps.is_trailing, 0, length_penalty)

    is_interior = ~(gaps.is_leading | gaps.is_trailing)

    def test_gaps(*, is_conservative: bool) -> tuple[FloatArray, IntArray]:
        """Return the -log p-value of each gap, and its margin in periods."""
        # Initialize all interior gaps as zero sales. That gives the lowest rate, and so the largest p-values.
        counted_fractions = is_interior.astype(np.float64)
        for _ in range(AVAILABILITY.iteration_count):
            counted_exposure = gap_exposure * counted_fractions
            exposure = selling_exposure + np.bincount(gaps.series, counted_exposure, item_count * store_count)
            item_exposure = exposure.reshape(item_count, store_count).sum(axis=1)
            # The correction is -log P(no sale) / mean: the effective number of independent purchases per sale.
            if is_conservative:
                periods = moments.selling_period_counts + sum_by_group(
                    gap_items, lengths * counted_fractions, item_count
                )
                # Poisson purchases of geometric size (Pólya-Aeppli) give more zeros than a negative binomial.
                correction = 2 / (1 + _estimate_dispersion(moments, item_exposure, periods))
                # Periods that share a demand shock add their covariances to the dispersion of a gap's total.
                autocovariance = shock_variance * moments.totals / periods.clip(1)
                variance_inflation = 1 + shared_shock_counts * (autocovariance * correction / 2)[gap_items]
            else:
                # A negative binomial, fitted to the nonzero sales, so that stock-outs do not inflate its dispersion.
                dispersion = _estimate_dispersion(moments, sums.exposure.sum(axis=1), moments.selling_period_counts)
                correction = np.log(dispersion) / (dispersion - 1)
                variance_inflation = np.ones(1)
            correction = np.where(is_lumpy, moments.selling_period_counts / moments.totals, correction)
            series_purchases = series_sales * np.repeat(correction, store_count)
            item_purchases = np.repeat(moments.totals * correction, store_count)
            pseudo_counts = (item_purchases - series_purchases).clip(0, AVAILABILITY.max_pseudo_count)
            gap_purchases = (series_purchases + pseudo_counts)[gaps.series].clip(1e-9)
            exposure += pseudo_counts * np.repeat(item_exposure, store_count) / item_purchases.clip(1e-9)
            other_exposure = (exposure[gaps.series] - counted_exposure).clip(1e-9)
            # Under the gamma posterior of the rate, P(no sale) is a power of the exposure share outside the gap.
            scores = (gap_purchases - 1) * np.log1p(gap_exposure / other_exposure) / variance_inflation
            scores *= (item_purchases >= AVAILABILITY.min_purchase_count)[gaps.series]
            margins = _compute_gap_margins(gap_purchases / other_exposure * gap_exposure / lengths, lengths)
            counted_fractions = np.where(scores > threshold, margins * (1 + is_interior) / lengths, 1)
            counted_fractions[(scores > threshold) & gaps.is_leading & gaps.is_trailing] = 0
        return scores, margins

    scores, margins = test_gaps(is_conservative=True)
    significant_scores = scores[is_interior & (scores > threshold)]
    if _has_stockouts(significant_scores, selling_period_counts.sum()):
        powerful_scores, powerful_margins = test_gaps(is_conservative=False)
        gap_count = np.count_nonzero(is_interior & (powerful_scores > threshold))
        if significant_scores.size >= AVAILABILITY.min_confirmed_fraction * gap_count:
            scores, margins = powerful_scores, powerful_margins
    is_unavailable = scores > threshold
    starts = (gaps.starts + margins * ~gaps.is_leading)[is_unavailable]
    stops = (gaps.stops - margins * ~gaps.is_trailing)[is_unavailable]
    is_interior = is_interior[is_unavailable]
    partially_listed = np.unique(starts[~is_interior] // offer_count)
    is_available = _build_complement_mask(starts, stops, matrix.sales.shape)
    return Availability(is_available, int((stops - starts)[is_interior].sum()), partially_listed.size)


def _compute_offer_exposure(matrix: SalesMatrix, selling_period_counts: IntArray) -> FloatArray:
    """Return the exposure of each offer: its customers, or else the sales of its sold items relative to their means."""
    if matrix.customers is not None:
        return matrix.customers
    mean_sales = matrix.sales.sum(axis=1) / selling_period_counts.clip(1)
    return matrix.sales.sum(axis=0) / np.einsum("i,ij->j", mean_sales, matrix.sales != 0).clip(1e-9)


@jit_no_allocation
def _accumulate_series_sums(sales: FloatArray, store_starts: IntArray, exposure: FloatArray, sums: _SeriesSums) -> None:
    for item in range(sales.shape[0]):
        for store in range(store_starts.size - 1):
            previous_rate = 0.0
            for offer in range(store_starts[store], store_starts[store + 1]):
                rate = sales[item, offer] / (exposure[offer] if exposure[offer] > 1e-9 else 1e-9)
                if rate:
                    sums.sales[item, store] += sales[item, offer]
                    sums.exposure[item, store] += exposure[offer]
                    sums.scaled_squares[item, store] += sales[item, offer] * rate
                    if previous_rate:
                        sums.pair_counts[item, store] += 1
                        sums.first_rates[item, store] += previous_rate
                        sums.second_rates[item, store] += rate
                        sums.rate_products[item, store] += previous_rate * rate
                previous_rate = rate


def _find_gaps(matrix: SalesMatrix) -> _Gaps:
    item_count, offer_count = matrix.sales.shape
    series_starts = (np.arange(item_count)[:, None] * offer_count + matrix.store_starts[:-1]).ravel()
    is_zero = matrix.sales.ravel() == 0
    is_boundary = np.zeros(is_zero.size + 1, np.bool_)
    is_boundary[series_starts] = True
    is_boundary[-1] = True
    starts = np.flatnonzero(is_zero & (is_boundary[:-1] | ~np.roll(is_zero, 1)))
    stops = np.flatnonzero(is_zero & (is_boundary[1:] | ~np.roll(is_zero, -1))) + 1
    series = np.searchsorted(series_starts, starts, side="right") - 1
    return _Gaps(starts, stops, series, is_leading=is_boundary[starts], is_trailing=is_boundary[stops])


def _estimate_dispersion(moments: _ItemMoments, exposure: FloatArray, period_counts: CountArray) -> FloatArray:
    """Return each item's Pearson variance-to-mean ratio, above 1, over periods that include all of its sales."""
    pearson_statistic = moments.scaled_squares * exposure / moments.totals - moments.totals
    return (pearson_statistic / (period_counts - 1).clip(1)).clip(1 + 1e-9)


def _has_stockouts(scores: FloatArray, test_count: int) -> bool:
    """Return whether the Benjamini-Hochberg procedure confirms half of the significant gaps.

    `scores` are their -log p-values. A gap may start after each of the `test_count` periods with sales.
    """
    if not scores.size:
        return False
    expected_count = test_count * np.exp(-np.median(scores))
    return bool(expected_count <= AVAILABILITY.false_discovery_rate * scores.size / 2)


def _estimate_shock_variance(sums: _SeriesSums) -> FloatArray:
    """Estimate each item's variance of persistent demand shocks: the lag-1 autocovariance of its relative sales rate.

    Only nonzero sales enter `sums`, so that stock-outs do not count as shocks.
    """
    independent_products = (sums.first_rates * sums.second_rates / sums.pair_counts.clip(1)).sum(axis=1)
    return (sums.rate_products.sum(axis=1) / independent_products.clip(1e-300) - 1).clip(0)


def _find_lumpy_items(matrix: SalesMatrix, periods: IntArray, gaps: _Gaps) -> BoolArray:
    """Return a mask of the items whose sales in each of their `periods` with sales are probably one bulk purchase."""
    item_count = matrix.sales.shape[0]
    store_count = matrix.store_starts.size - 1
    if matrix.has_order_lines:
        return np.zeros(item_count, np.bool_)
    is_interior = ~(gaps.is_leading | gaps.is_trailing)
    gap_items = gaps.series[is_interior] // store_count
    zero_periods = np.bincount(gap_items, (gaps.stops - gaps.starts)[is_interior], item_count)
    is_isolated = np.bincount(gap_items, minlength=item_count) >= (periods - 1) / 2
    is_lumpy = is_isolated & (periods < AVAILABILITY.max_lumpy_fraction * (periods + zero_periods))
    is_lumpy |= (periods <= 1) & (matrix.sales.shape[1] >= AVAILABILITY.min_offer_count)
    return is_lumpy


def _compute_gap_margins(sales_rate: FloatArray, lengths: IntArray) -> IntArray:
    """Return the periods at each end of a gap in which the item still counts as available: its mean waiting time."""
    with np.errstate(over="ignore", divide="ignore"):
        mean_wait = 1 / np.expm1(sales_rate)
    return np.minimum(mean_wait + 0.5, (lengths - 1) // 2).astype(np.int64)


def _build_complement_mask(starts: IntArray, stops: IntArray, shape: tuple[int, ...]) -> BoolArray:
    """Return a mask of `shape` that is False in the disjoint flat slices starts:stops."""
    changes = np.zeros(shape[0] * shape[1] + 1, np.int8)
    changes[starts] += 1
    changes[stops] -= 1
    return (changes[:-1].cumsum(dtype=np.int8) == 0).reshape(shape)
