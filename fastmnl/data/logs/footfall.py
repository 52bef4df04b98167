"""Customer traffic (footfall), from a column of the log or from a separate table."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.typing import TableSource
from fastmnl.data.logs.date_parts import combine_date_parts
from fastmnl.data.logs.dates import DateOptions, Periods, read_periods
from fastmnl.data.logs.schema import ColumnSpec, drop_missing
from fastmnl.data.summary_rows import drop_log_totals
from fastmnl.io.columns import CUSTOMERS, Column
from fastmnl.io.names import ABSENT, Names
from fastmnl.io.raw_table import ReadOptions
from fastmnl.io.table import Table, read_table


def read_customer_counts(table: Table, position: int, offers: IntArray, offer_count: int) -> FloatArray:
    """Return the customer count per offer, or NaN for an offer without rows. An offer's non-blank rows must agree."""
    customers = table.read_quantities(position, blank=np.nan)
    is_filled = ~np.isnan(customers)
    by_offer = np.full(offer_count, np.nan)
    # The last write to a repeated index wins, so the reversed order keeps each offer's first value.
    by_offer[offers[is_filled][::-1]] = customers[is_filled][::-1]
    per_row = by_offer[offers]
    table.check_cells(~np.isnan(per_row), position, "is not a number")
    table.check_cells((customers == per_row) | ~is_filled, position, "differs from the offer's first row")
    return by_offer


class FootfallTable:
    """A table of customer counts per period, and optionally per store. Hourly counts are summed."""

    def __init__(
        self,
        source: TableSource,
        spec: ColumnSpec,
        read_options: ReadOptions,
        dates: DateOptions,
        date_parts: Sequence[str],
    ) -> None:
        """`date_parts` names the date columns of the log. They are combined here too, if the table has them all."""
        self._date_options = dates
        customers = _make_optional_column(spec.customers, (*CUSTOMERS.column_names, "visits", "sessions"))
        date = _make_optional_column(
            spec.date, (*date_parts[-1:], "date", "day", "week", "month", "period", "timestamp")
        )
        table = read_table(source, "footfall", [date, customers], read_options._replace(sheet=None))
        self._date = table.require_column(date)
        parts = drop_missing(*(table.find_column(Column((name,))) for name in date_parts))
        if len(parts) == len(date_parts) > 1:
            self._date = len(table.column_names)
            table = combine_date_parts(table, parts, "+".join(date_parts))
        self._store = table.find_column(_make_optional_column(spec.store, ("store",)))
        self._customers = table.require_column(customers)
        self._table, _ = drop_log_totals(table, drop_missing(self._date, self._store), self._customers)
        rows = self._table.group_by(*drop_missing(self._date, self._store))
        self._table.check_cells(rows.matches_first_row(np.arange(len(self._table))), self._date, "is listed twice")
        self.source = table.source
        self.has_stores = self._store is not None

    @cached_property
    def _periods(self) -> Periods:
        return read_periods(self._table, self._date, self._date_options)

    def compute_counts(self, stores: list[str] | None, periods: Periods) -> FloatArray:
        """Return counts of shape (store_count, period_count), NaN where missing. `stores=None` gives one total row."""
        days = self._periods.days
        if days is not None and periods.days is not None and _get_spacing(days) < _get_spacing(periods.days) // 2:
            raise TableError(f"{self.source} has shorter periods than the log; sum its counts over the log's periods")
        period_codes = Names(periods.names).find_indices(self._periods.names)[self._periods.codes]
        store_codes = np.zeros(len(self._table), np.int64)
        if stores is not None and self._store is not None:
            labels = self._table.require_labels(self._store)
            store_codes = Names(stores).find_indices(labels.get_names())[labels.codes]

        is_known = (period_codes != ABSENT) & (store_codes != ABSENT)
        store_count = 1 if stores is None else len(stores)
        cells = (store_codes * periods.period_count + period_codes)[is_known]
        cell_count = store_count * periods.period_count
        counts = np.bincount(cells, self._table.read_quantities(self._customers)[is_known], cell_count)
        return np.where(np.bincount(cells, minlength=cell_count) > 0, counts, np.nan).reshape(store_count, -1)

    def find_zero_sales_days(self, periods: Periods) -> IntArray:
        """Return the days within the log's date range that have a customer count but no sales."""
        days = self._periods.days
        if days is None or periods.days is None or _get_spacing(periods.days) > 2 * _get_spacing(days) + 1:
            return np.empty(0, np.int64)
        is_in_range = (days > periods.days[0]) & (days < periods.days[-1])
        return np.setdiff1d(days[is_in_range], periods.days)


def _make_optional_column(column: Column, default_names: tuple[str, ...]) -> Column:
    """Return an optional column that matches the log's name for it, or one of `default_names`."""
    return Column(tuple(dict.fromkeys((*column.column_names, *default_names))), column.keyword)


def _get_spacing(days: IntArray) -> int:
    """Return the minimum number of days between consecutive periods."""
    return int(np.diff(days).min(initial=10**9))
