"""Convert a log to the arrays that the period model is fitted to."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_argument, format_option
from fastmnl.data.column_hints import Hint
from fastmnl.data.features import Design, Feature, build_design, split_interaction
from fastmnl.data.logs.promotions import find_promotion_columns
from fastmnl.data.period_log import PeriodLog, TimeAxis
from fastmnl.estimation.nested.demand import Nests, build_nesting
from fastmnl.estimation.period.options import HISTORY, VALIDATION
from fastmnl.estimation.period.regression import SalesHistory
from fastmnl.io import columns
from fastmnl.models.period.demand import UnsoldItems
from fastmnl.models.period.inputs import Inputs
from fastmnl.models.period.terms import Panel

_NEST_NAME = Hint(r"(?:\w+ )?(?:brand|manufacturer|size|flavou?r|kind|subcategory|tier|nest|marke|marque)(?: \w+)?")
_NO_NESTS = "category"
"""The name of the only nest of a model without nests."""


class PreparedLog(NamedTuple):
    history: SalesHistory
    inputs: Inputs
    axis: TimeAxis
    prices: FloatArray  # per entry
    price_ranges: FloatArray  # shape (item_count, 2)
    item_names: list[str]
    nest_names: dict[str | None, list[str]]
    unsold: UnsoldItems
    notes: list[str]


def _select_design(log: PeriodLog, features: Sequence[str], categories: Sequence[str]) -> Design:
    """Return the design of price and the features, without items, stores and promotions: the model has those anyway."""
    rows = log.rows
    if interactions := [name for name in features if len(split_interaction(rows, name)) > 1]:
        raise InputError(
            f"the period model has no interactions such as {interactions[0]!r}; omit {format_option('model')}"
        )
    known = {rows.find_column("item"), rows.table.find_column(columns.STORE)}
    known |= {rows.require_column(name) for name in find_promotion_columns(log)}
    if rows.find_column("price") not in {rows.require_column(name) for name in features}:
        features = ["price", *features]
    features, categories = (
        [name for name in names if rows.require_column(name) not in known] for names in (features, categories)
    )
    return build_design(rows, features, categories)


def prepare_log(
    log: PeriodLog,
    features: Sequence[str],
    categories: Sequence[str],
    nests: Nests | None,
    no_purchase_share: float | None,
) -> PreparedLog:
    """Return the history of the items that were sold at a positive price. Stores and periods keep their numbers."""
    design = _select_design(log, features, categories)
    if design.price is None:
        raise InputError(f"the period model needs a numeric price, but {log.source} has none")
    prices = log.rows.read_numbers(design.price.find_column_index(log.rows))
    is_sold, has_sales = (
        np.bincount(log.offers.items, sales, len(log.get_item_names())) > 0
        for sales in (log.purchases * (prices > 0), log.purchases)
    )
    if not is_sold.any():
        raise InputError(f"the period model needs positive prices, but no sale in {log.source} has one")
    is_kept = is_sold[log.offers.items]
    offers = log.offers.keep_entries(is_kept)
    rows = log.rows if is_kept.all() else log.rows.select_rows(np.flatnonzero(is_kept))
    items = (is_sold.cumsum() - 1)[offers.items]
    units = log.purchases[is_kept].astype(np.float64)
    item_entries = np.zeros(is_sold.sum(), np.int64)
    item_entries[items] = np.arange(items.size)

    prices = prices[is_kept]
    is_priced = (prices > 0) & (units > 0)
    quantiles = _compute_item_quantiles(prices[is_priced], items[is_priced])

    varying, constant = list[Feature](), list[Feature]()
    for feature in design.features:
        if feature is not design.price:
            encoded = Design([feature]).encode_rows(rows)
            is_constant = all(
                (values[item_entries][items] == values).all() for values in (encoded.columns, encoded.values)
            )
            (constant if is_constant else varying).append(feature)
    promotion_names = find_promotion_columns(log)
    if (count := len(Design(varying).names) + len(promotion_names)) > HISTORY.max_feature_count:
        raise InputError(
            f"the features that vary over time have {count:,} columns, but the period model takes at most "
            f"{HISTORY.max_feature_count}; drop some, or fit with {format_argument('model', 'mnl')}"
        )
    scaling = _compute_scaling(Design(varying).encode_rows(rows).to_dense())
    inputs = Inputs(Design([design.price]), promotion_names, Design(varying), scaling, quantiles[:, 1].copy())
    # Margins, and so the items that a plan prefers, depend on the price level: the prior of an item's level must too.
    attributes = Design(constant).encode_rows(rows.select_rows(item_entries)).to_dense()
    attributes = np.column_stack([attributes, np.log(inputs.base_prices)])
    means, deviations = _compute_scaling(attributes)

    axis = TimeAxis.from_log(log)
    customers = _count_customers(log, no_purchase_share)
    log_prices = inputs.compute_log_prices(prices, items)
    panel = Panel(
        offers.starts, log.stores, axis.compute_times(log), customers, items, log_prices, inputs.read_features(rows)
    )
    nestings = _find_nestings(log, nests, np.flatnonzero(is_kept)[item_entries])
    limited_units = _limit_bulk_orders(units, items)
    history = SalesHistory(
        panel=panel,
        units=limited_units,
        periods=log.periods,
        period_length=axis.period_length,
        store_count=len(log.store_names or [None]),
        promotion_count=len(promotion_names),
        has_footfall=log.counts_no_purchases,
        attributes=(attributes - means) / deviations,
        nests={column: indices for column, (_, indices) in nestings.items()},
    )
    item_names = list(compress(log.get_item_names(), is_sold))
    nest_names = {column: names for column, (names, _) in nestings.items()}
    notes = []
    if count := int((has_sales & ~is_sold).sum()):
        name = log.get_item_names()[(has_sales & ~is_sold).argmax()]
        notes.append(f"left out {count:,} items, such as {name!r}, that never sold at a positive price")
    if count := int((limited_units < units).sum()):
        notes.append(
            f"capped the largest sales of {count:,} items at {HISTORY.max_sales_ratio:g} times their next largest"
        )
    exposures = np.bincount(log.offers.items, customers[log.offer_of_entry], is_sold.size)[~has_sales]
    unsold = UnsoldItems(list(compress(log.get_item_names(), ~has_sales)), exposures)
    return PreparedLog(history, inputs, axis, prices, quantiles[:, ::2], item_names, nest_names, unsold, notes)


def _compute_item_quantiles(prices: FloatArray, items: IntArray) -> FloatArray:
    """Return a low, the median and a high price of each item, shape (item_count, 3)."""
    order = np.argsort(items + prices / (2 * prices.max()))
    counts = np.bincount(items)
    trimmed = (HISTORY.price_quantile * counts).astype(np.int64)
    ranks = np.column_stack([trimmed, counts // 2, counts - 1 - trimmed])
    return prices[order[(counts.cumsum() - counts)[:, None] + ranks]].round(9)


def _limit_bulk_orders(units: FloatArray, items: IntArray) -> FloatArray:
    """Cap each item's largest sales at a multiple of its next largest, so that one order cannot set its level."""
    counts = np.bincount(items)
    maxima, runners_up = np.zeros((2, counts.size))
    np.maximum.at(maxima, items, units)
    is_unique_maximum = (units == maxima[items]) & (np.bincount(items, units == maxima[items]) == 1)[items]
    np.maximum.at(runners_up, items, units * ~is_unique_maximum)
    limits = np.where(counts >= VALIDATION.min_period_count, HISTORY.max_sales_ratio * runners_up.clip(1), np.inf)
    return np.minimum(units, limits[items])


def _compute_scaling(matrix: FloatArray) -> FloatArray:
    """Return the mean and the scale of each column. The scale of a column from 0 to 1, such as a dummy, is 1."""
    is_scaled = ((matrix < 0) | (matrix > 1)).any(axis=0) & (np.ptp(matrix, axis=0) > 0)
    return np.array([matrix.mean(axis=0), np.where(is_scaled, matrix.std(axis=0), 1)])


def _count_customers(log: PeriodLog, no_purchase_share: float | None) -> FloatArray:
    """Return the footfall of each offer, or else a constant for each store."""
    customers = log.customers.astype(np.float64)
    if log.counts_no_purchases:
        return customers
    means = np.bincount(log.stores, customers) / np.bincount(log.stores).clip(1)
    return means[log.stores] / (1 - (HISTORY.no_purchase_share if no_purchase_share is None else no_purchase_share))


def _find_nestings(
    log: PeriodLog, nests: Nests | None, item_entries: IntArray
) -> dict[str | None, tuple[list[str], IntArray]]:
    """Return the nest names and each item's nest: for `nests`, or else for no nests and for each suitable column."""

    def read_nesting(source: Nests) -> tuple[list[str], IntArray]:
        nesting = build_nesting(log, source)
        entry_nests = nesting.find_entry_nests(log)[item_entries]
        # An item in no nest is a nest of its own.
        labels = [*nesting.names, *log.get_item_names()]
        entry_nests = entry_nests + (entry_nests == len(nesting.names)) * log.offers.items[item_entries]
        used, indices = np.unique(entry_nests, return_inverse=True)
        return [labels[index] for index in used], indices

    if nests is not None:
        return {nests if isinstance(nests, str) else "nests": read_nesting(nests)}
    nestings: dict[str | None, tuple[list[str], IntArray]] = {
        None: ([_NO_NESTS], np.zeros(item_entries.size, np.int64))
    }
    table = log.rows.table
    for name in filter(_NEST_NAME.matches, table.column_names):
        with suppress(TableError):
            if len(nestings) <= HISTORY.max_nest_candidate_count and name not in table.ignored_names:
                nesting = read_nesting(name)
                if 1 < len(nesting[0]) < item_entries.size:
                    nestings[name] = nesting
    return nestings
