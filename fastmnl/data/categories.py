"""Split a log or a catalog by a column, such as the category or the store, into parts that can be sent to workers."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.option_names import format_argument, has_cli_option_names
from fastmnl._utils.typing import ByName, TableSource
from fastmnl.data.catalog import Catalog
from fastmnl.data.row_view import RowView
from fastmnl.data.schema import Schema
from fastmnl.io.casting import merge_case_variants
from fastmnl.io.columns import Column, make_named_column
from fastmnl.io.filters import filter_table, find_filtered_columns
from fastmnl.io.names import ABSENT, Names
from fastmnl.io.table import Table
lazy from fastmnl.data.logs.reader import read_log_table
lazy from fastmnl.data.logs.roles import RoleResolver
lazy from fastmnl.data.logs.schema import find_layout

FITTED_BY = "fitted_by"
"""The column of a combined fitted catalog that names the column whose values have separate models."""


class LogParts(NamedTuple):
    """The unparsed rows of each category, with the schema that reads them as `where` would."""

    by: str
    parts: dict[str, tuple[Table, Schema]]
    column_names: list[str]
    notes: list[str]
    dropped_rows: dict[str, int]


def split_log(source: TableSource, by: str, schema: Schema, *, has_footfall: bool) -> LogParts:
    if isinstance(source, ByName):
        raise InputTypeError(f"source is a {type(source).__name__}, but must be a file or a frame, to split by {by!r}")
    table = read_log_table(source, schema, has_footfall=has_footfall)
    position = _require_key_column(table, by)
    filtered_positions = {position, *find_filtered_columns(table, schema.where)}
    filtered = filter_table(table, schema.where)
    # A grand total belongs to no category.
    resolver = RoleResolver(schema, table.column_names, has_footfall=has_footfall)
    layout = find_layout(filtered, resolver.spec)
    kept = resolver.drop_totals(filtered, replace(layout, situations=[position, *layout.situations]))
    parts = {}
    for key, rows in _group_rows(kept, position).items():
        part = kept.copy_rows(rows)
        where = {table.column_names[index]: part.read_label_names(index) for index in sorted(filtered_positions)}
        parts[key] = part, replace(schema, where=where)
    dropped_rows = {"filtered out": len(table) - len(filtered), **resolver.dropped_rows}
    return LogParts(table.column_names[position], parts, table.column_names, resolver.notes, dropped_rows)


def split_catalog(catalog: Catalog, by: str) -> dict[str, Catalog]:
    """Return the rows of each category, without the notes of the whole catalog."""
    is_fitted = catalog.table.find_column(Column((FITTED_BY,))) is not None
    parts = {}
    for key, rows in _group_rows(catalog.table, _require_key_column(catalog.table, by)).items():
        table = catalog.table.copy_rows(rows)
        if is_fitted:
            # The columns that only the models of other categories have.
            blank = [position for position in range(len(table.column_names)) if table.find_blanks(position).all()]
            table = table.with_columns({}, blank)
        excluded = None if catalog.excluded is None else catalog.excluded[rows]
        parts[key] = Catalog(RowView(table, catalog.rows.roles), excluded=excluded)
    return parts


def match_keys[Value](keys: Iterable[str], values: Mapping[Any, Value]) -> dict[str, Value]:
    """Return the entries of `values` for `keys`, which another table may spell in another case, or as 007 for 7."""
    keys, entries = list(keys), list(values.values())
    indices = Names(str(name).lower() for name in values).find_indices([key.lower() for key in keys])
    return {key: entries[index] for key, index in zip(keys, indices, strict=True) if index != ABSENT}


def check_single_model(catalog: Catalog) -> None:
    """Reject a fitted catalog whose rows come from the models of several categories."""
    if (position := catalog.table.find_column(Column((FITTED_BY,)))) is not None:
        get_single_key(catalog, catalog.table.read_label_names(position)[0], catalog.table.source)


def get_single_key(catalog: Catalog, by: str, source: str) -> str:
    """Return the only value of the column `by`. `source` names what has a model for each value."""
    key, *others = _group_rows(catalog.table, _require_key_column(catalog.table, by))
    if others:
        function = "`optimize --by`" if has_cli_option_names() else "optimize_categories"
        raise InputError(
            f"{source} has a separate model for each {by}; select one with {format_argument('where', f'{by}={key}')}, "
            f"or plan all assortments with {function}"
        )
    return key


def _require_key_column(table: Table, by: str) -> int:
    if not isinstance(by, str):
        raise InputTypeError(f"by is {by!r}, but must be a column name")
    return table.require_column(make_named_column(by))


def _group_rows(table: Table, position: int) -> dict[str, IntArray]:
    """Return the rows of each label, in order of first appearance. Labels that differ only in case are the same."""
    labels = merge_case_variants(table.require_labels(position))
    groups = np.split(np.argsort(labels.codes, kind="stable"), np.bincount(labels.codes).cumsum()[:-1])
    return dict(zip(labels.get_names(), groups, strict=True))
