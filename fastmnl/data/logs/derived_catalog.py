"""Derive a catalog from a log, for users who have no separate catalog."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_count
from fastmnl.data.catalog import DEFAULT_ROLES, DISCONTINUED, Catalog, build_catalog
from fastmnl.data.features import is_categorical_column
from fastmnl.data.logs.amounts import MONETARY_ROLES
from fastmnl.data.logs.promotions import read_promotions
from fastmnl.data.logs.regular_prices import compute_regular_prices
from fastmnl.data.row_view import RowView
from fastmnl.io.arrow import from_numpy, from_strings, take_rows
from fastmnl.io.columns import normalize_column_name
from fastmnl.io.raw_table import RawTable
from fastmnl.io.table import Table

_DECIMALS = 9
"""Means are rounded to this many decimals, so that the mean of equal prices is exactly that price."""


class PriceHistory(NamedTuple):
    """What the regular prices of a transaction log require. `stores` and `periods` have one element per entry."""

    stores: IntArray
    periods: IntArray
    days: IntArray | None
    promotion_columns: list[str]


def build_log_catalog(
    rows: RowView,
    names: list[str],
    items: IntArray,
    is_recent: BoolArray,
    column_names: Sequence[str],
    history: PriceHistory | None,
    store_names: list[str] | None = None,
) -> Catalog:
    """Build a catalog from each item's recent entries, or else its last one.

    `rows`, `items` and `is_recent` have one element per log entry. With a `history`, amounts are regular ones. With
    `store_names` too, the catalog has a row per store and item.
    """
    series = items if history is None else history.stores * len(names) + items
    keys, key_count = (items, len(names)) if store_names is None else (series, len(store_names) * len(names))
    last_entries = np.zeros(key_count, np.int64)
    last_entries[keys] = np.arange(keys.size)
    is_offered = np.bincount(keys, minlength=key_count) > 0
    is_used = is_recent.copy()
    is_current = np.bincount(keys[is_used], minlength=key_count) > 0
    notes = []
    if store_names is not None and (is_closed := ~is_current.reshape(-1, len(names)).any(axis=1)).any():
        is_offered &= ~is_closed.repeat(len(names))
        name = store_names[is_closed.argmax()]
        notes.append(f"omitted {format_count(int(is_closed.sum()), 'store')} without recent sales, such as {name!r}")
    is_used[last_entries[is_offered & ~is_current]] = True
    used_rows = rows.select_rows(np.flatnonzero(is_used))

    promotions = {
        rows.require_column(name): read_promotions(rows, name)
        for name in (history.promotion_columns if history else ())
    }

    def compute_item_means(values: FloatArray) -> FloatArray:
        totals = np.bincount(keys[is_used], values, key_count)
        return (totals[is_offered] / np.bincount(keys[is_used], minlength=key_count)[is_offered]).round(_DECIMALS)

    def read_amounts(position: int) -> FloatArray:
        """Return the amount of each used entry: its own, or the regular one of its store and item."""
        if history is None:
            return used_rows.read_numbers(position)
        is_promoted = sum(promotions.values(), np.zeros(items.size)) > 0
        values = rows.read_numbers(position)
        return compute_regular_prices(values, series, history.periods, history.days, is_promoted)[series[is_used]]

    amounts = {}
    is_valid = True
    for role in MONETARY_ROLES:
        position = rows.find_column(role)
        try:
            if position is not None:
                amounts[role] = compute_item_means(read_amounts(position))
        except TableError as error:
            # An invalid price or cost column that the user did not specify must not fail the fit.
            if role == "revenue" or rows.roles[role].is_explicit:
                raise
            is_valid = False
            notes.append(f"omitted the {role} column: {error}")
    if "price" in amounts and "revenue" not in amounts and is_valid:
        amounts["revenue"] = (amounts["price"] - amounts.get("cost", 0)).round(_DECIMALS)
        notes.append(f"assumed that revenue is price{' minus cost' if 'cost' in amounts else ''}")

    row_stores, row_items = np.divmod(np.flatnonzero(is_offered), len(names))
    arrays: dict[str, Any] = {} if store_names is None else {"store": take_rows(from_strings(store_names), row_stores)}
    arrays["item"] = take_rows(from_strings(names), row_items)
    arrays |= {role: from_numpy(values) for role, values in amounts.items()}
    for role, column in rows.roles.items():
        # The next command in a pipeline may receive the same column options.
        if role in arrays and column.is_explicit and normalize_column_name(column.column_names[0]) not in arrays:
            arrays[column.column_names[0]] = arrays[role]
    for name in column_names:
        position = rows.require_column(name)
        if rows.get_role(position) in arrays:
            continue
        entries = last_entries[is_offered]
        if position in promotions:
            entries = np.full(entries.size, promotions[position].argmin())
        if is_categorical_column(rows, position):
            labels = rows.select_rows(entries).require_labels(position)
            arrays[name] = take_rows(labels.texts, labels.codes)
        elif position in promotions:
            arrays[name] = from_numpy(np.zeros(entries.size))
        else:
            arrays[name] = from_numpy(compute_item_means(used_rows.read_numbers(position)))
    if history is not None:
        arrays["current"] = from_numpy(is_current[is_offered].astype(np.uint8))
        if not is_current[is_offered].all():
            arrays[DISCONTINUED.column_names[0]] = from_numpy((~is_current[is_offered]).astype(np.uint8))
    table = Table(RawTable(list(arrays), list(arrays.values())), f"the items of {rows.table.source}")
    return build_catalog(RowView(table, DEFAULT_ROLES), notes, {})
