"""Partition a transaction log into offers: one per store and period."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_option
from fastmnl.data.counts import sum_by_group
from fastmnl.data.logs.dates import DateOptions, Periods, read_periods
from fastmnl.data.logs.footfall import FootfallTable, read_customer_counts
from fastmnl.data.logs.schema import ColumnLayout
from fastmnl.data.options import AVAILABILITY, PERIODS
from fastmnl.data.period_log import DAYS_PER_WEEK
from fastmnl.io.arrow import take_in_blocks
from fastmnl.io.table import Table

MAX_SERIES = 20_000_000
"""The maximum of item_count * store_count, and of period_count * store_count."""

_MIN_CELLS = 3_000_000
"""Periods are pooled until items x stores x periods is at most this, or a third of the row count if that is larger."""


class Timeline(NamedTuple):
    """The offers of a transaction log, sorted by store and then by period."""

    offer_of_row: IntArray
    stores: IntArray
    periods: IntArray
    """The period of each offer, shape (offer_count,)."""
    customers: FloatArray | None
    period_names: list[str]
    store_names: list[str] | None
    days: IntArray | None
    """The first day of each period, shape (period_count,)."""
    pool_size: int
    """The number of source periods that each period pools."""
    date_order: str | None

    @property
    def offer_count(self) -> int:
        return self.periods.size

    @property
    def store_starts(self) -> IntArray:
        return np.append(np.flatnonzero(np.diff(self.stores, prepend=-1)), self.offer_count)

    def get_name_formatter(self) -> partial[list[str]]:
        """Return a callable that formats the offer names and references no array with one element per row."""
        return partial(_format_offer_names, self.period_names, self.periods, self.store_names, self.stores)


def build_timeline(
    table: Table, layout: ColumnLayout, footfall: FootfallTable | None, item_count: int, dates: DateOptions
) -> Timeline:
    periods = _split_undated_orders(table, layout) if layout.date is None else read_periods(table, layout.date, dates)
    stores = None
    if layout.store is not None and (footfall is None or footfall.has_stores):
        stores = table.require_labels(layout.store)
    store_names = None if stores is None else stores.get_names()
    store_count = 1 if stores is None else stores.count
    if max(item_count, periods.period_count) * store_count > MAX_SERIES:
        raise TableError(
            f"{table.source} has {item_count:,} items and {periods.period_count:,} periods in {store_count:,} stores, "
            f"above the limit of {MAX_SERIES:,} pairs; "
            f"fit one category or region at a time, with {format_option('where')}"
        )
    if footfall is not None:
        periods = _add_days(periods, footfall.find_zero_sales_days(periods))
    store_periods = periods.codes if stores is None else stores.codes * periods.period_count + periods.codes
    is_open = np.zeros(store_count * periods.period_count, np.bool_)
    is_open[store_periods] = True

    customers = None
    if footfall is not None:
        customers = footfall.compute_counts(store_names, periods).ravel()
        assert layout.date is not None
        table.check_cells(
            ~np.isnan(customers)[store_periods], layout.date, f"has sales, but no customer count in {footfall.source}"
        )
        expected_rows = customers * len(table) / customers[is_open].sum()
        is_open |= (expected_rows > 0) & (expected_rows < AVAILABILITY.min_missing_sales)
    elif layout.customers is not None:
        customers = read_customer_counts(table, layout.customers, store_periods, is_open.size)

    pool_size = _compute_pool_size(item_count * int(is_open.sum()), max(_MIN_CELLS, len(table) // 3), periods)
    open_indices = np.flatnonzero(is_open)
    merged = open_indices - open_indices % periods.period_count % pool_size
    first_indices, offer_of_open = np.unique(merged, return_inverse=True)
    offer_of_store_period: Any = np.zeros(is_open.size, np.int32)
    offer_of_store_period[open_indices] = offer_of_open
    if customers is not None:
        customers = sum_by_group(offer_of_open, customers[open_indices], first_indices.size)
    is_identity = pool_size == 1 and is_open.all()
    return Timeline(
        offer_of_row=store_periods if is_identity else take_in_blocks(offer_of_store_period, store_periods),
        stores=first_indices // periods.period_count,
        periods=first_indices % periods.period_count // pool_size,
        customers=customers,
        period_names=periods.names[::pool_size],
        store_names=store_names,
        days=None if periods.days is None else periods.days[::pool_size],
        pool_size=pool_size,
        date_order=periods.date_order,
    )


def _split_undated_orders(table: Table, layout: ColumnLayout) -> Periods:
    """Split undated orders into blocks, from which standard errors are estimated. A person stays in one block."""
    keys = layout.situations
    if layout.person is not None and not table.find_blanks(layout.person).any():
        keys = [layout.person]
    groups = table.group_by(*keys)
    block_count = min(PERIODS.undated_block_count, groups.group_count)
    names = [f"part {block + 1}" for block in range(block_count)]
    return Periods(groups.codes * block_count // groups.group_count, names, None)


def _add_days(periods: Periods, extra_days: IntArray) -> Periods:
    if periods.days is None or not extra_days.size:
        return periods
    days = np.union1d(periods.days, extra_days)
    are_dates = not periods.names[0].lstrip("-").isdecimal()
    names = (days.astype("datetime64[D]") if are_dates else days).astype(str).tolist()
    return Periods(np.searchsorted(days, periods.days)[periods.codes], names, days, periods.date_order)


def _compute_pool_size(cell_count: int, max_cell_count: int, periods: Periods) -> int:
    """Return the number of periods to pool so that the cells fit `max_cell_count`. Days are pooled into whole weeks."""
    pool_size = math.ceil(cell_count / max_cell_count)
    is_daily = periods.days is not None and np.median(np.diff(periods.days, prepend=0)) == 1
    return DAYS_PER_WEEK * math.ceil(pool_size / DAYS_PER_WEEK) if pool_size > 1 and is_daily else pool_size


def _format_offer_names(
    period_names: list[str], periods: IntArray, store_names: list[str] | None, stores: IntArray
) -> list[str]:
    if store_names is None:
        return [period_names[period] for period in periods]
    return [f"{period_names[period]}/{store_names[store]}" for period, store in zip(periods, stores, strict=True)]
