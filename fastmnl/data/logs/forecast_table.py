"""Read the table of a forecast: rows in the layout of a log, without sales."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputTypeError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import TableSource
from fastmnl.data.catalog import DEFAULT_ROLES, Catalog
from fastmnl.data.log_layout import LogLayout
from fastmnl.data.logs.date_parts import combine_date_parts
from fastmnl.data.logs.dates import DateOptions, Periods, read_periods
from fastmnl.data.logs.footfall import FootfallTable, read_customer_counts
from fastmnl.data.logs.long_format import find_offer_keys
from fastmnl.data.logs.roles import build_column_spec, find_named_date_parts
from fastmnl.data.logs.schema import ColumnLayout, drop_missing, find_layout
from fastmnl.data.offers import Offers
from fastmnl.data.period_log import PeriodLog, describe_periods
from fastmnl.data.row_view import RowView
from fastmnl.data.sales_log import NO_PURCHASE, SalesLog
from fastmnl.data.schema import Schema, SchemaSource, get_read_options, mark_ignored_columns, merge_schema
from fastmnl.io import columns
from fastmnl.io.columns import Column, as_column_names, make_named_column
from fastmnl.io.filters import filter_table
from fastmnl.io.names import ABSENT, Names
from fastmnl.io.table import Table, read_table

_DATE_ORDERS = ("dmy", "mdy", "ymd")


class UnknownNameNote(str):
    """A note on names that the fit lacks. They may be misspelled, so a call that returns no notes warns of them."""


@dataclass(frozen=True, eq=False)
class ForecastTable:
    """The rows of a table, grouped into offers. Offers by period are sorted by store and then by period."""

    source_table: Table
    table: Table  # with a column that combines the parts of the date, if it has several
    roles: dict[str, Column]
    layout: ColumnLayout
    periods: Periods | None
    offer_of_row: IntArray
    first_rows: IntArray  # per offer, as are the customers
    customers: FloatArray | None
    is_no_purchase: BoolArray  # per row, as is is_offered
    is_offered: BoolArray

    @property
    def has_situations(self) -> bool:
        """Whether each offer is a choice situation, which lists all of its alternatives."""
        return bool(self.layout.situations) or self.layout.person is not None

    def describe_unknown_names(
        self, position: int | None, known_names: list[str], outcome: str, mask: BoolArray
    ) -> list[UnknownNameNote]:
        """Return a note, if any of the rows in `mask` has a label in column `position` that is not in `known_names`."""
        if position is None:
            return []
        labels, names = self.table.read_labels(position), Names(known_names)
        rows = np.flatnonzero(mask & (names.find_indices(labels.get_names()) == ABSENT)[labels.codes])
        if not rows.size:
            return []
        name = labels.get_names()[labels.codes[rows[0]]]
        return [
            UnknownNameNote(
                f"{self.table.describe_column(position)}: {rows.size:,} rows have a name without logged sales, such as "
                f"{name!r}, and get {outcome}{names.format_suggestion(name)}"
            )
        ]

    def build_offers(self) -> Offers:
        """Return the offers, whose items are the rows of the table."""
        rows = np.flatnonzero(self.is_offered)
        offers = self.offer_of_row[rows]
        sizes = np.bincount(offers, minlength=self.first_rows.size)
        return Offers.from_sizes(sizes, rows[np.argsort(offers, kind="stable")])

    def build_catalog(self, mask: BoolArray) -> Catalog:
        """Return a catalog with one row, whose item may repeat, for each row in `mask`."""
        table = self.table.filter_rows(mask)
        if self.layout.item is None:
            table = table.with_columns({"item": np.arange(len(table))})
        return Catalog(RowView(table, DEFAULT_ROLES | self.roles))

    def build_period_log(self, offers: Offers) -> PeriodLog:
        """Return `offers` as a log without purchases."""
        layout, periods = self.layout, self.periods or Periods(np.zeros(len(self.table), np.int64), [""], None)
        items = self.table.require_labels(self.table.require_column(self.roles["item"]))
        stores = None if layout.store is None else self.table.require_labels(layout.store)
        store_codes = np.zeros(len(self.table), np.int64) if stores is None else stores.codes
        return PeriodLog(
            names=items.get_names(),
            offers=Offers(offers.starts, items.codes[offers.items].astype(np.int64)),
            purchases=np.zeros(offers.items.size),
            no_purchases=np.zeros(offers.offer_count) if self.customers is None else self.customers,
            counts_no_purchases=self.customers is not None,
            rows=RowView(self.table, self.roles, offers.items),
            offer_names=list,
            stores=store_codes[self.first_rows].astype(np.int64),
            periods=periods.codes[self.first_rows].astype(np.int64),
            days=periods.days,
            store_names=None if stores is None else stores.get_names(),
            period_names=periods.names,
            date_column=None if layout.date is None else self.table.column_names[layout.date],
        )


def read_forecast_table(
    source: TableSource,
    log_layout: LogLayout,
    footfall: TableSource | None,
    schema: SchemaSource,
    keywords: Mapping[str, Any],
) -> ForecastTable:
    """Read `source`. A column's name is that in `keywords` or `schema`, or else the log's, or else a default one."""
    if isinstance(source, SalesLog):
        raise InputTypeError("table is a SalesLog, whose entries are not rows; pass its source table, or call score")
    requested = merge_schema(schema, "log", **keywords)
    source_table = _read_source(source, requested, log_layout)
    settings = _merge_log_keywords(requested, log_layout, source_table)
    spec = build_column_spec(settings, has_footfall=footfall is not None)
    table, parts = source_table, find_named_date_parts(source_table, settings.date_column)
    part_names = [table.column_names[part] for part in parts]
    if len(parts) > 1:
        spec = replace(spec, date=columns.DATE.with_name("+".join(part_names)))
        table = combine_date_parts(table, parts, "+".join(part_names))
    layout = find_layout(table, replace(spec, chosen=spec.chosen._replace(is_explicit=False)))
    if log_layout.period_kind is not None:
        layout = replace(layout, situations=[], person=None)
    if log_layout.has_price_totals and layout.chosen is not None and settings.amounts != "unit":
        raise TableError(
            f"the log's prices are line totals, and {table.source} has sales too, but a forecast needs unit prices; "
            f"if it has those, set {format_option('amounts')} to unit"
        )

    dates = DateOptions(settings.date_order, settings.time_zone)
    periods = None if layout.date is None else _read_unambiguous_periods(table, layout.date, dates, log_layout)
    offer_of_row, first_rows = _group_offers(table, layout, periods)
    customers = None
    if footfall is not None:
        if periods is None or layout.date is None:
            table.raise_missing_column(spec.date)
        footfall_spec = build_column_spec(settings, has_footfall=False)
        traffic = FootfallTable(footfall, footfall_spec, get_read_options(requested), dates, part_names)
        customers = _read_footfall(table, layout, periods, traffic)[first_rows]
    elif layout.customers is not None:
        customers = read_customer_counts(table, layout.customers, offer_of_row, first_rows.size)

    is_no_purchase = np.zeros(len(table), np.bool_)
    if layout.item is not None:
        is_no_purchase = table.find_rows_named(layout.item, settings.no_purchase_item or NO_PURCHASE)
    is_offered = ~is_no_purchase
    if layout.available is not None:
        is_offered[~is_no_purchase] = table.filter_rows(~is_no_purchase).read_availability(layout.available)
    if not is_offered.any():
        raise TableError(f"{table.source} has no available item")
    return ForecastTable(
        source_table,
        table,
        spec.roles,
        layout,
        periods,
        offer_of_row,
        first_rows,
        customers,
        is_no_purchase,
        is_offered,
    )


def _read_source(source: TableSource, requested: Schema, log_layout: LogLayout) -> Table:
    def find_names(column: Column) -> tuple[str, ...]:
        names = (getattr(requested, column.keyword), log_layout.keywords.get(column.keyword))
        return (*(name for value in names for name in as_column_names(value)), *column.column_names)

    # A survey may have no item column.
    keys = [columns.LOGGED_ITEM] if log_layout.period_kind else [columns.LOGGED_ITEM, columns.SITUATION, columns.PERSON]
    required = Column(tuple(dict.fromkeys(name for key in keys for name in find_names(key))), "item_column")
    if isinstance(source, Catalog):
        table = source.table
    else:
        table = read_table(source, "table", [required], get_read_options(requested), [Column(find_names(columns.DATE))])
    if not len(table):
        raise TableError(f"{table.source} has a header but no rows")
    return filter_table(mark_ignored_columns(table, requested, []), requested.where)


def _merge_log_keywords(requested: Schema, log_layout: LogLayout, table: Table) -> Schema:
    """Complete `requested` with the log's keywords, except for the columns that `table` lacks."""
    inherited = {
        keyword: value
        for keyword, value in log_layout.keywords.items()
        if not keyword.endswith("_column")
        or all(make_named_column(name).find_indices(table.column_names) for name in as_column_names(value))
    }
    return Schema(**inherited | requested.to_dict())


def _read_unambiguous_periods(table: Table, position: int, options: DateOptions, log_layout: LogLayout) -> Periods:
    """Read periods of the log's kind. A forecast has too few dates to infer their order from their range."""
    periods = read_periods(table, position, options)
    kind = describe_periods(periods.names, periods.days)
    if log_layout.period_kind not in (None, kind):
        table.raise_cell_error(0, position, f"is among {kind}, but the log has {log_layout.period_kind}")
    if options.date_order is not None or periods.date_order is None:
        return periods
    for order in _DATE_ORDERS:
        try:
            other = read_periods(table, position, replace(options, date_order=order))
        except TableError:
            continue
        assert periods.days is not None
        assert other.days is not None
        problem = f"is a date in the orders {periods.date_order} and {order}; set {format_option('date_order')}"
        table.check_cells(periods.days[periods.codes] == other.days[other.codes], position, problem)
    return periods


def _group_offers(table: Table, layout: ColumnLayout, periods: Periods | None) -> tuple[IntArray, IntArray]:
    """Return the offer of each row and the first row of each offer, and reject an item that an offer has twice."""
    if layout.situations or layout.person is not None:
        keys = table.group_by(*find_offer_keys(table, layout)).codes
    else:
        keys = np.zeros(len(table), np.int64)
        if layout.store is not None:
            keys += table.require_labels(layout.store).codes
        if periods is not None:
            keys = keys * periods.period_count + periods.codes
    _, first_rows, offers = np.unique(keys, return_index=True, return_inverse=True)
    if layout.item is not None:
        items = table.require_labels(layout.item)
        is_first = np.zeros(len(table), np.bool_)
        is_first[np.unique(offers * items.count + items.codes, return_index=True)[1]] = True
        positions = drop_missing(*layout.situations, layout.person, layout.date, layout.store)
        scope = " and ".join(repr(table.column_names[position]) for position in positions)
        problem = f"is listed twice for the same {scope}" if scope else "is listed twice"
        if layout.date is None and not layout.situations:
            problem += f"; if the rows are of several periods, specify {format_option('date_column')}"
        table.check_cells(is_first, layout.item, problem)
    return offers, first_rows


def _read_footfall(table: Table, layout: ColumnLayout, periods: Periods, footfall: FootfallTable) -> FloatArray:
    """Return the customers of each row's store and period."""
    assert layout.date is not None
    stores = None if layout.store is None else table.require_labels(layout.store)
    if stores is not None and stores.count > 1 and not footfall.has_stores:
        raise TableError(f"{table.source} has {stores.count:,} stores, but {footfall.source} has no column 'store'")
    counts = footfall.compute_counts(None if stores is None else stores.get_names(), periods)
    customers = counts[0 if stores is None else stores.codes, periods.codes]
    table.check_cells(~np.isnan(customers), layout.date, f"has no customer count in {footfall.source}")
    return customers
