"""The schema of a log: the requested columns and options, and the resolved column indices."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fastmnl._utils.checks import BoolArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_option
from fastmnl.data.logs.amounts import AmountBasis, parse_amount_bases
from fastmnl.data.logs.dates import DateOptions, contains_dates
from fastmnl.data.sales_log import NO_PURCHASE
from fastmnl.io import columns
from fastmnl.io.casting import contains_only_integers
from fastmnl.io.columns import Column
from fastmnl.io.names import Names
from fastmnl.io.raw_table import check_option
from fastmnl.io.table import Table

type MissingRows = Literal["infer", "zero", "absent"]

_MIN_INTEGER_DATE = 19_000_000
"""An integer is a date only in the format YYYYMMDD."""


@dataclass(frozen=True)
class ColumnSpec:
    """The specification of each log column, with the user's names or the defaults."""

    situations: list[Column]
    """Empty unless the user specified `situation_column`."""
    chosen: Column
    customers: Column
    date: Column
    store: Column
    person: Column
    sample_weight: Column
    roles: dict[str, Column]
    """The columns that catalogs also have: item, price and so on."""

    def get_explicit_columns(self) -> list[Column]:
        others = [self.chosen, self.customers, self.date, self.store, self.person, self.sample_weight]
        return [column for column in (*self.situations, *others) if column.is_explicit]


@dataclass(frozen=True)
class LogOptions:
    """The arguments of `read_log` that determine how rows are interpreted."""

    roles: dict[str, Column]
    no_purchase_item: str
    amount_basis: AmountBasis | None
    missing_rows: MissingRows | None
    dates: DateOptions
    layout: str | None

    def __post_init__(self) -> None:
        parse_amount_bases(self.amount_basis)
        check_option("layout", self.layout, ("long", "wide", "period_columns", "item_columns"))
        check_option("missing_rows", self.missing_rows, ("infer", "zero", "absent"))

    def find_no_purchase_rows(self, table: Table, item: int | None) -> BoolArray:
        """Return a mask of the rows that count the outside option. A user-specified name must occur."""
        rows = np.zeros(len(table), np.bool_) if item is None else table.find_rows_named(item, self.no_purchase_item)
        if self.no_purchase_item != NO_PURCHASE and not rows.any():
            item_names = Names([] if item is None else table.read_labels(item).get_names())
            raise InputError(
                f"{format_option('no_purchase_item')} names {self.no_purchase_item!r}, which is not an item of "
                f"{table.source}{item_names.format_suggestion(self.no_purchase_item)}"
            )
        return rows


@dataclass(frozen=True)
class ColumnLayout:
    """The index of each column, or None if the log does not have it."""

    situations: list[int]
    """The columns that identify an offer or an order, apart from the date and the store."""
    are_orders: bool
    """Whether their names denote orders, such as order, basket or receipt."""
    item: int | None
    chosen: int | None
    customers: int | None
    available: int | None
    date: int | None
    store: int | None
    person: int | None
    sample_weight: int | None

    @property
    def keys(self) -> list[int]:
        """The key columns of a row. High-cardinality order numbers are omitted if the log has dates."""
        situations = [] if self.are_orders and self.date is not None else self.situations
        return drop_missing(self.item, *situations, self.date, self.store)


def find_layout(table: Table, spec: ColumnSpec) -> ColumnLayout:
    date = table.find_column(spec.date)
    store = table.find_column(spec.store)
    situations = [table.require_column(column) for column in spec.situations]
    if not situations:
        situations = drop_missing(table.find_column(columns.SITUATION), table.find_column(columns.ORDER))[:1]
    for position in situations:
        name = table.column_names[position]
        if not spec.date.is_explicit and (columns.DATE.matches_name(name) or _is_date_column(table, position)):
            date = position
    situations = [position for position in situations if position not in (date, store)]
    return ColumnLayout(
        situations=situations,
        are_orders=any(columns.ORDER.matches_name(table.column_names[position]) for position in situations),
        item=table.find_column(spec.roles["item"]),
        chosen=table.find_column(spec.chosen),
        customers=table.find_column(spec.customers),
        available=table.find_column(spec.roles["available"]),
        date=date,
        store=store,
        person=table.find_column(spec.person),
        sample_weight=table.find_column(spec.sample_weight),
    )


def _is_date_column(table: Table, position: int) -> bool:
    """Return `contains_dates`, without parsing the serial numbers that identify most offers."""
    first = table.get_array(position)[:1]
    if contains_only_integers(first) and any(number < _MIN_INTEGER_DATE for number in first.to_pylist()):
        return False
    return contains_dates(table, position)


def drop_missing(*positions: Any) -> list[int]:
    """Return the distinct `positions` that are not None, in order."""
    return [position for position in dict.fromkeys(positions) if position is not None]
