"""Detect the format of a log from its column names and data, and dispatch to the reader for that format."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import TableSource
from fastmnl.data.ingestion_log import EmptySheetError
from fastmnl.data.logs.amounts import AmountBasis
from fastmnl.data.logs.choice_coding import (
    CountFrequencies,
    check_choice_counts,
    decode_choice_labels,
    has_choice_name,
    try_read_quantities,
)
from fastmnl.data.logs.dates import DateOptions
from fastmnl.data.logs.footfall import FootfallTable
from fastmnl.data.logs.long_format import find_offer_keys, read_long_format
from fastmnl.data.logs.pivot import accept_pivoted_header, unpivot_table
from fastmnl.data.logs.roles import RoleResolver, build_column_spec
from fastmnl.data.logs.schema import ColumnLayout, LogOptions, MissingRows, drop_missing, find_layout
from fastmnl.data.logs.transactions import read_transactions
from fastmnl.data.logs.wide_format import SITUATION_COLUMN_NAME, detect_wide_layout, reshape_to_long
from fastmnl.data.options import FORMAT_DETECTION
from fastmnl.data.sales_log import NO_PURCHASE, SalesLog
from fastmnl.data.schema import Schema, SchemaSource, get_read_options, merge_schema
from fastmnl.io import columns
from fastmnl.io.columns import as_column_names
from fastmnl.io.filters import RowFilter
from fastmnl.io.table import Table, read_table


def read_log(
    source: TableSource,
    *,
    schema: SchemaSource = None,
    situation_column: str | Sequence[str] | None = None,
    item_column: str | None = None,
    chosen_column: str | None = None,
    customers_column: str | None = None,
    date_column: str | Sequence[str] | None = None,
    store_column: str | None = None,
    person_column: str | None = None,
    sample_weight_column: str | None = None,
    revenue_column: str | None = None,
    price_column: str | None = None,
    cost_column: str | None = None,
    available_column: str | None = None,
    status_column: str | None = None,
    statuses: Mapping[Any, str] | None = None,
    ignore_columns: str | Sequence[str] | None = None,
    footfall: TableSource | None = None,
    where: RowFilter = None,
    no_purchase_item: str = NO_PURCHASE,
    alternatives: Sequence[str] | None = None,
    missing_rows: MissingRows | None = None,
    amounts: AmountBasis | None = None,
    layout: str | None = None,
    pivot_columns: Sequence[str] | None = None,
    date_order: str | None = None,
    time_zone: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    summary_rows: str | None = None,
) -> SalesLog:
    """Read choice data: the offered items and the purchases. The log's `notes` list the reader's assumptions.

    The format is detected:

    - transactions: order lines or sales by period, with date, item and quantity, and optionally store and customers;
    - long format: one row per offer and item, with the columns situation, item and chosen;
    - wide format: one row per choice, with the columns choice, price_a, price_b and so on;
    - a pivoted table of sales: one column per period, or one per item.

    A column without a role that could change the result, such as a status or a store, raises `TableError`.

    Parameters
    ----------
    source : the path of a CSV, Excel or Parquet file; a pandas, polars or Arrow frame; or a dict of columns.
    schema : a `Schema`, or the path of a saved one, with defaults for the other arguments; see `inspect_table`.
    situation_column : the name of the column, or columns, that identify a choice situation (an offer or an order).
    item_column, chosen_column, customers_column : the names of the columns with the items, the sales or choices, and
        the customer count of each offer, if not the defaults.
    date_column, store_column, person_column, sample_weight_column : likewise. A date may span several columns, such as
        ["year", "week"].
    status_column : the name of the column of order statuses or event types, if it is not status or event_type.
    statuses : the meaning of each value of `status_column`: "sale", "refund" (of an earlier sale) or "ignore".
    ignore_columns : the names of columns that get no role and are not checked. They can still be features.
    revenue_column, price_column, cost_column, available_column : as for `read_catalog`.
    footfall : a table of customer traffic per date, and optionally per store.
    where : the rows to keep, as "kind=tea", "store!=9", a list of those, or a dict such as {"kind": ["tea", "mate"]}.
    no_purchase_item : the name of the item, or the choice, that denotes the outside option.
    alternatives : for wide format with numeric choices, the item names in the order of their numbers.
    missing_rows : the meaning of an item without a row in some period: "zero" sales, "absent" from the assortment, or
        "infer" from its sales rate. The default is "infer", unless the log has explicit zeros.
    amounts : whether prices, costs and revenues are per "unit" or a line "total", or one of those per column, as
        in "price=unit,cost=total". By default this is inferred.
    layout : "long" (transactions or long format), "wide", "period_columns" or "item_columns"; by default inferred.
    pivot_columns : the names of the columns with sales in a pivoted table.
    date_order : "dmy", "mdy" or "ymd", for dates such as 03/04/25. By default it is inferred.
    time_zone : the stores' time zone, such as "America/New_York". Timestamps of the log and of `footfall` are
        converted to it, from UTC if they have no offset.
    decimal, sheet, encoding, summary_rows : as for `read_catalog`.

    Returns
    -------
    A `SalesLog`.

    Examples
    --------
    >>> fastmnl.read_log("examples/sales.csv")
    SalesLog(12 items, 1,200 offers, ... purchases)
    >>> fastmnl.read_log("examples/till.csv", footfall="examples/footfall.csv")
    SalesLog(12 items, 120 offers, ... purchases)
    """
    settings = merge_schema(
        schema,
        "log",
        situation_column=situation_column,
        item_column=item_column,
        chosen_column=chosen_column,
        customers_column=customers_column,
        date_column=date_column,
        store_column=store_column,
        person_column=person_column,
        sample_weight_column=sample_weight_column,
        revenue_column=revenue_column,
        price_column=price_column,
        cost_column=cost_column,
        available_column=available_column,
        status_column=status_column,
        statuses=statuses,
        ignore_columns=ignore_columns,
        where=where,
        alternatives=alternatives,
        missing_rows=missing_rows,
        amounts=amounts,
        layout=layout,
        pivot_columns=pivot_columns,
        date_order=date_order,
        time_zone=time_zone,
        decimal=decimal,
        sheet=sheet,
        encoding=encoding,
        summary_rows=summary_rows,
        no_purchase_item=None if no_purchase_item == NO_PURCHASE else str(no_purchase_item),
    )
    return parse_log(read_log_table(source, settings, has_footfall=footfall is not None), settings, footfall)[0]


def as_log(
    source: TableSource, schema: SchemaSource = None, ignore_columns: str | Sequence[str] | None = None
) -> SalesLog:
    if not isinstance(source, SalesLog):
        return read_log(source, schema=schema, ignore_columns=ignore_columns)
    if schema is not None:
        raise InputError("schema is given, but the log is a SalesLog that was already read; pass it to read_log")
    return source


def read_log_table(source: TableSource, schema: Schema, *, has_footfall: bool) -> Table:
    """Read the table. It must have a choice column or an item column: order lines and surveys may each omit one."""
    spec = build_column_spec(schema, has_footfall=has_footfall)
    chosen_or_item = spec.chosen._replace(column_names=(*spec.chosen.column_names, *spec.roles["item"].column_names))
    required = [
        spec.chosen if spec.chosen.is_explicit else accept_pivoted_header(chosen_or_item, spec),
        *spec.get_explicit_columns(),
    ]
    likely = [columns.SITUATION, spec.date, columns.ORDER]
    table = read_table(source, "log", required, get_read_options(schema), likely)
    if not len(table):
        raise EmptySheetError(f"{table.source} has a header but no rows")
    return table


def parse_log(table: Table, schema: Schema, footfall: TableSource | None) -> tuple[SalesLog, RoleResolver]:
    """Return the log in `table`, and the resolver that has recorded the role of each column."""
    resolver = RoleResolver(schema, table.column_names, has_footfall=footfall is not None)
    options = LogOptions(
        resolver.spec.roles,
        NO_PURCHASE if schema.no_purchase_item is None else schema.no_purchase_item,
        schema.amounts,
        cast(MissingRows | None, schema.missing_rows),
        DateOptions(schema.date_order, schema.time_zone),
        schema.layout,
    )
    table = resolver.resolve_date(resolver.select_rows(table))
    traffic = None
    if footfall is not None:
        # The footfall table may use the log's column names, unless they were inferred.
        spec = build_column_spec(schema, has_footfall=False)
        traffic = FootfallTable(footfall, spec, get_read_options(schema), options.dates, resolver.date_parts)
    pivot = unpivot_table(table, resolver.spec, schema.layout, as_column_names(schema.pivot_columns))
    log = _dispatch_format(table if pivot is None else pivot.table, resolver, options, traffic)
    if pivot is not None:
        log = pivot.annotate_log(log)
    for role in options.roles:
        log.rows.find_column(role)
    log = replace(log, notes=(*resolver.notes, *log.notes), layout_keywords=resolver.get_layout_keywords())
    return log.with_dropped_rows(resolver.dropped_rows), resolver


def _dispatch_format(
    table: Table, resolver: RoleResolver, options: LogOptions, footfall: FootfallTable | None
) -> SalesLog:
    spec = resolver.spec
    alternatives = as_column_names(resolver.schema.alternatives)
    layout = find_layout(table, spec)
    is_wide = options.layout == "wide"
    if layout.chosen is not None and options.layout != "long" and (is_wide or alternatives or layout.item is None):
        may_be_wide = is_wide or _has_one_row_per_offer(table, layout, layout.chosen)
        wide = detect_wide_layout(table, layout.chosen, alternatives, options.no_purchase_item) if may_be_wide else None
        if wide is not None:
            resolver.check_columns(table, layout, is_transaction_log=False)
            table = resolver.apply_refunds(table, layout, is_transaction_log=False)
            table = reshape_to_long(table, wide, layout.chosen, options.no_purchase_item)
            situations = [columns.make_named_column(SITUATION_COLUMN_NAME)]
            layout = find_layout(table, replace(spec, situations=situations))
            log = _read_completed_offers(table, layout, replace(options, no_purchase_item=NO_PURCHASE), footfall)
            # An unavailable item is a group of cells, and not a source row.
            return replace(log, dropped_rows={}).with_decisions(layout="wide", alternatives=wide.items)
    if alternatives or is_wide:
        keyword = "alternatives" if alternatives else "layout"
        raise InputError(
            f"{format_option(keyword)} requires wide format (one row per choice), but {table.source} is not"
        )

    table = resolver.drop_totals(table, layout)
    if layout.item is not None and layout.keys == [layout.item] and table.read_labels(layout.item).count == len(table):
        # A report of total sales per item is a single offer.
        table.require_column(spec.chosen)  # before the added column can appear in the error message
        table = table.with_columns({SITUATION_COLUMN_NAME: np.ones(len(table), np.int64)})
        layout = find_layout(table, spec)
    resolver.check_offer_keys(table, layout)
    if layout.chosen is not None and not layout.are_orders and (layout.situations or layout.date is None):
        table, options = _recode_choices(table, layout, options)
        layout = find_layout(table, spec)
    is_transaction_log = _is_transaction_log(table, layout, options, has_explicit_situations=bool(spec.situations))
    resolver.check_columns(table, layout, is_transaction_log=is_transaction_log)
    table = resolver.apply_refunds(table, layout, is_transaction_log=is_transaction_log)
    layout = find_layout(table, spec)
    if is_transaction_log:
        if layout.sample_weight is not None or (footfall is not None and layout.date is None):
            problem = "sample weights" if footfall is None else f"{format_option('footfall')} without dates"
            raise TableError(f"{table.source} is a transaction log, which does not support {problem}")
        log = read_transactions(table, layout, options, footfall)
    else:
        log = _read_completed_offers(table, layout, options, footfall)
    return log.with_decisions(layout="long")


def _has_one_row_per_offer(table: Table, layout: ColumnLayout, chosen: int) -> bool:
    keys = drop_missing(*layout.situations, layout.person, layout.date, layout.store)
    if not layout.situations or table.group_by(*keys).group_count == len(table):
        return True
    counts = try_read_quantities(table, chosen)
    return counts is None or not CountFrequencies.from_counts(counts).is_binary


def _recode_choices(table: Table, layout: ColumnLayout, options: LogOptions) -> tuple[Table, LogOptions]:
    """Recode choices given by name or index as 0/1 indicators, and reject ambiguous codes."""
    assert layout.chosen is not None
    offers = table.group_by(*find_offer_keys(table, layout))
    is_chosen = decode_choice_labels(table, layout.chosen, layout.item, offers, options.no_purchase_item)
    if is_chosen is None:
        if layout.customers is None:
            check_choice_counts(
                table, layout.chosen, offers, table.read_quantities(layout.chosen, minimum=-np.inf, blank=0)
            )
        return table, options
    has_no_purchase_rows = (
        layout.item is not None and table.find_rows_named(layout.item, options.no_purchase_item).any()
    )
    if not has_no_purchase_rows and table.find_rows_named(layout.chosen, options.no_purchase_item).any():
        options = replace(options, no_purchase_item=NO_PURCHASE)
    return table.with_columns({table.column_names[layout.chosen]: is_chosen}, dropped=[layout.chosen]), options


def _is_transaction_log(
    table: Table, layout: ColumnLayout, options: LogOptions, *, has_explicit_situations: bool
) -> bool:
    """Return whether the log records only purchases, so that the offer sets must be inferred."""
    if layout.item is None or not (layout.situations or layout.date is not None):
        return False
    if layout.chosen is None:
        return layout.are_orders or not layout.situations
    counts = table.read_quantities(layout.chosen, minimum=-np.inf, blank=np.nan)
    frequencies = CountFrequencies.from_counts(counts)
    counts_customers = (
        layout.customers is not None or table.find_rows_named(layout.item, options.no_purchase_item).any()
    )
    if not layout.situations:
        if frequencies.is_binary and not counts_customers:
            return table.group_by(*find_offer_keys(table, layout)).sum_by_group(counts).max() > 1
        return not (has_explicit_situations and frequencies.has_explicit_zeros and options.missing_rows is None)
    if options.missing_rows == "absent":
        return False
    if frequencies.has_explicit_zeros:
        # Order lines may have a quantity of 0 too, but a choice set has several rows, and most are zeros.
        may_be_lines = layout.are_orders and not counts_customers and not has_choice_name(table, layout.chosen)
        is_specified = options.missing_rows is not None
        return may_be_lines and (is_specified or not frequencies.has_mostly_zeros or _are_baskets(table, layout))
    if layout.are_orders or options.missing_rows is not None:
        return True
    if not counts_customers:
        has_single_units = frequencies.ones >= FORMAT_DETECTION.min_single_unit_rows
        return not np.isnan(counts).any() and (has_single_units or _are_baskets(table, layout))
    if frequencies.ones < FORMAT_DETECTION.min_single_unit_rows_with_customers or layout.customers is None:
        return False
    customers = table.read_labels(layout.customers).codes
    period_keys = drop_missing(layout.date, layout.store)
    if layout.date is not None and table.group_by(*period_keys).matches_first_row(customers).all():
        return True
    raise TableError(
        f"{table.source} has {frequencies.ones:,} rows with one sale and no zeros, so it lists only purchases. If its "
        f"offers are periods, specify {format_option('date_column')}; otherwise add the rows with zero sales, "
        f"or set {format_option('missing_rows')} to absent if there were none"
    )


def _are_baskets(table: Table, layout: ColumnLayout) -> bool:
    """Return whether many groups have one row. Without an outside option, such offers would be uninformative."""
    sizes = table.group_by(*layout.situations).sum_by_group()
    return sizes.size > 2 and bool(np.mean(sizes == 1) > FORMAT_DETECTION.min_single_line_fraction)


def _read_completed_offers(
    table: Table, layout: ColumnLayout, options: LogOptions, footfall: FootfallTable | None
) -> SalesLog:
    """Read a long-format log, without the offers whose choice cells are all blank."""
    if footfall is not None or options.missing_rows not in (None, "absent"):
        keyword = "missing_rows" if footfall is None else "footfall"
        raise InputError(f"{format_option(keyword)} requires a transaction log, but {table.source} lists its offers")
    if layout.chosen is None:
        table.raise_missing_column(columns.CHOSEN)
    situations = find_offer_keys(table, layout)
    offers = table.group_by(*situations)
    has_results = offers.sum_by_group(~table.find_blanks(layout.chosen)) > 0
    if not has_results.any():
        raise EmptySheetError(f"{table.source} has no results in column {table.column_names[layout.chosen]!r}")
    completed = table.filter_rows(has_results[offers.codes])
    log = read_long_format(completed, layout, situations, options)
    return log.with_dropped_rows({"offer without results": len(table) - len(completed)})
