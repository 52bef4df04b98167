"""Classify the rows of a transaction log as sales, refunds, or rows that are neither and are dropped."""

from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.errors import TableError
from fastmnl.data.logs.schema import ColumnLayout, LogOptions
from fastmnl.io.casting import Labels, is_text
from fastmnl.io.number_parsing import may_contain_negative
from fastmnl.io.table import Table


class SalesRows(NamedTuple):
    """The rows that are kept, and the number of dropped rows by reason."""

    table: Table
    units: FloatArray
    """The quantity of each row, negative for a refund, shape (row_count,)."""
    dropped_rows: dict[str, int]


def read_sales_rows(table: Table, layout: ColumnLayout, options: LogOptions) -> SalesRows:
    """Read the quantities. A refund has a negative quantity or a negative price."""
    assert layout.item is not None
    if layout.chosen is None:
        units = np.ones(len(table))
    else:
        units = table.read_quantities(layout.chosen, minimum=-np.inf, blank=None if layout.situations else 0)
    has_only_sales = bool(units.min() > 0)
    prices = _read_prices(table, options, only_if_negative=has_only_sales and layout.person is None)
    if prices is None and has_only_sales:
        return SalesRows(table, units, {})
    if prices is not None and (is_refund := prices < 0).any():
        units = np.where(is_refund, -np.abs(units), units)
    elif prices is not None and has_only_sales and prices.all():
        return SalesRows(table, units, {})

    items = table.require_labels(layout.item)
    is_unsold = ~_find_rows_of_items(items, units > 0) & ~options.find_no_purchase_rows(table, layout.item)
    masks = {}
    if prices is not None:
        masks["inventory adjustment"] = _find_adjustments(table, layout, items, units, prices)
    masks["item with only refunds"] = is_unsold & _find_rows_of_items(items, units < 0)
    if layout.situations and layout.available is None:
        masks["order line with quantity 0"] = units == 0
    if prices is not None:
        masks["item without sales or price"] = is_unsold & ~_find_rows_of_items(items, prices > 0)

    is_kept = np.ones(len(table), np.bool_)
    dropped_rows = {}
    for reason, mask in masks.items():
        if row_count := int(np.count_nonzero(mask & is_kept)):
            dropped_rows[reason] = row_count
            is_kept &= ~mask
    return SalesRows(table.filter_rows(is_kept), units[is_kept] if dropped_rows else units, dropped_rows)


def _read_prices(table: Table, options: LogOptions, *, only_if_negative: bool) -> FloatArray | None:
    """Return the prices, with NaN for blanks, or None. `only_if_negative` skips parsing text that has no minus sign."""
    position = table.find_column(options.roles["price"])
    if position is None:
        return None
    array = table.get_array(position)
    if only_if_negative and is_text(array) and not may_contain_negative(array):
        return None
    try:
        return table.read_numbers(position, blank=np.nan)
    except TableError:
        # Unparsable prices raise an error later, and only if they are used.
        return None


def _find_adjustments(
    table: Table, layout: ColumnLayout, items: Labels, units: FloatArray, prices: FloatArray
) -> BoolArray:
    """Return a mask of write-offs and stock corrections: a priced item moves with no payment and no customer.

    Without a person column, a positive quantity at price 0 is a giveaway, and counts as a sale.
    """
    if layout.person is None:
        is_adjustment = (prices == 0) & (units < 0)
    else:
        is_adjustment = ((prices == 0) & (units != 0)) | (np.isnan(prices) & (units < 0))
        rows = np.flatnonzero(is_adjustment)
        if rows.size:
            is_adjustment[rows] = table.select_rows(rows).find_blanks(layout.person)
    return is_adjustment & _find_rows_of_items(items, prices > 0)


def _find_rows_of_items(items: Labels, mask: BoolArray) -> BoolArray:
    """Return a mask of all rows of the items that have some row in `mask`."""
    is_selected = np.zeros(items.count, np.bool_)
    is_selected[items.codes[mask]] = True
    return is_selected[items.codes]
