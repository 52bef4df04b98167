"""Filter the rows of a table by equality conditions, for example to one category of a transaction log."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_option
from fastmnl.io.columns import as_column_names, make_named_column
from fastmnl.io.raw_table import format_cell
from fastmnl.io.table import Table

type RowFilter = str | Sequence[str] | Mapping[str, Any] | None
"""Conditions "column=value" or "column!=value", or a mapping from column names to the value or values to keep."""


def filter_table(table: Table, where: RowFilter) -> Table:
    """Keep the rows that have an included value in each column that lists any, and no excluded value."""
    by_column: dict[int, list[tuple[str, bool]]] = {}
    for name, value, is_included in _parse_conditions(where):
        by_column.setdefault(table.require_column(make_named_column(name)), []).append((value, is_included))
    if not by_column:
        return table

    is_kept = np.ones(len(table), np.bool_)
    for position, conditions in by_column.items():
        labels = table.read_labels(position)
        values, include_flags = zip(*conditions, strict=True)
        is_allowed = np.full(labels.count, not any(include_flags))
        is_allowed[table.require_codes(position, values, "where")] = include_flags
        is_kept &= is_allowed[labels.codes]
    if not is_kept.any():
        raise InputError(f"no row of {table.source} meets all the conditions of {format_option('where')}")
    return table.filter_rows(is_kept)


def find_filtered_columns(table: Table, where: RowFilter) -> set[int]:
    return {table.require_column(make_named_column(name)) for name, _, _ in _parse_conditions(where)}


def normalize_filter(where: RowFilter) -> RowFilter:
    """Validate `where`, and return an equivalent filter of strings only, or None if it has no conditions."""
    conditions = _parse_conditions(where)
    if not isinstance(where, Mapping):
        return tuple(as_column_names(where)) or None
    return {key: tuple(value for name, value, _ in conditions if name == key) for key in where} or None


def _parse_conditions(where: RowFilter) -> list[tuple[str, str, bool]]:
    """Return (column_name, value, is_included) for each condition."""
    if isinstance(where, Mapping):
        value_lists = {name: np.atleast_1d(values).tolist() for name, values in where.items()}
        return [(name, format_cell(value), True) for name, values in value_lists.items() for value in values]
    conditions = []
    for text in as_column_names(where):
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"{format_option('where')} is {text!r}, but must have the form kind=tea or store!=9")
        conditions.append((name.removesuffix("!").strip(), value.strip(), not name.endswith("!")))
    return conditions
