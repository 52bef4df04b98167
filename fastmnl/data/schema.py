"""The schema of a table: the arguments of its reader, which can be saved as TOML and reused."""

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from fastmnl._utils.errors import InputError, InputTypeError, TableError
from fastmnl._utils.files import write_atomically
from fastmnl._utils.option_names import format_option
from fastmnl.io.columns import Column, OptionalColumnName, as_column_names, make_named_column
from fastmnl.io.filters import normalize_filter
from fastmnl.io.names import Names
from fastmnl.io.raw_table import ReadOptions, check_option, format_cell
from fastmnl.io.table import Table
from fastmnl.io.toml import format_toml

type SchemaSource = Schema | str | os.PathLike[str] | None
"""A `Schema`, or the path of a saved one."""

FORMAT_VERSION = 1

_FILE_KEYS = ("decimal", "sheet", "encoding", "summary_rows")
_ITEM_KEYS = (
    *("item_column", "revenue_column", "price_column", "cost_column", "available_column"),
    *("where", "ignore_columns", "known_columns", *_FILE_KEYS),
)
_KEYS_BY_KIND = {
    "log": (
        *_ITEM_KEYS,
        *("layout", "situation_column", "chosen_column", "customers_column", "date_column", "store_column"),
        *("person_column", "sample_weight_column", "status_column", "statuses", "no_purchase_item", "alternatives"),
        *("pivot_columns", "missing_rows", "amounts", "date_order", "time_zone"),
    ),
    "catalog": (*_ITEM_KEYS, "weight_column", "utility_column", "sensitivity_column"),
    "arms": _FILE_KEYS,
    "results": (*_FILE_KEYS, "count_column", "visitors_column", "conversions_column", "where", "ignore_columns"),
    "respondents": _FILE_KEYS,
}
_LIST_KEYS = ("situation_column", "date_column", "alternatives", "pivot_columns", "ignore_columns", "known_columns")


@dataclass(frozen=True, repr=False)
class Schema:
    """How to read a table. `inspect_table` infers one, and the readers accept it, or its path, as `schema`.

    Attributes
    ----------
    kind : "log", "catalog", "arms", "respondents", or "results" for the rewards of a bandit.
    known_columns : the header of the inspected table. If it is set, no other column gets a role by inference.

    Every other attribute is the keyword argument of the kind's reader with the same name, or None.

    Examples
    --------
    >>> schema = fastmnl.Schema("log", chosen_column="n", status_column="state", statuses={"ok": "sale", "x": "ignore"})
    >>> schema.save("orders.toml")
    >>> orders = {"day": [1, 1, 2], "item": ["Mug", "Cap", "Mug"], "n": [3, 2, 4], "state": ["ok", "ok", "x"]}
    >>> fastmnl.read_log(orders, schema="orders.toml")
    SalesLog(2 items, 1 offers, 5 purchases)
    """

    kind: str
    layout: str | None = None
    item_column: str | None = None
    chosen_column: str | None = None
    situation_column: str | Sequence[str] | None = None
    date_column: str | Sequence[str] | None = None
    store_column: str | None = None
    person_column: str | None = None
    customers_column: str | None = None
    sample_weight_column: str | None = None
    available_column: str | None = None
    price_column: str | None = None
    cost_column: str | None = None
    revenue_column: str | None = None
    weight_column: str | None = None
    utility_column: str | None = None
    sensitivity_column: str | None = None
    count_column: str | None = None
    visitors_column: str | None = None
    conversions_column: str | None = None
    status_column: str | None = None
    statuses: Mapping[Any, str] | None = None
    where: str | Sequence[str] | Mapping[str, Any] | None = None
    ignore_columns: str | Sequence[str] | None = None
    known_columns: Sequence[str] | None = None
    no_purchase_item: str | None = None
    alternatives: Sequence[str] | None = None
    pivot_columns: Sequence[str] | None = None
    missing_rows: str | None = None
    amounts: str | None = None
    date_order: str | None = None
    time_zone: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    summary_rows: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in list(_KEYS_BY_KIND):
            raise InputError(f"kind is {self.kind!r}, but must be {' or '.join(map(repr, _KEYS_BY_KIND))}")
        for key, value in self.to_dict().items():
            if key not in ("kind", *_KEYS_BY_KIND[self.kind]):
                raise InputError(f"{format_option(key)} does not apply to a table of kind {self.kind!r}")
            object.__setattr__(self, key, _normalize_value(key, value))

    def __repr__(self) -> str:
        return f"Schema({', '.join(f'{key}={value!r}' for key, value in self.to_dict().items())})"

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes that are not None, by name."""
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the schema to `path` as TOML, atomically."""
        with write_atomically(Path(path)) as file:
            file.write(format_toml({"version": FORMAT_VERSION, **self.to_dict()}).encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the TOML file at `path`. An unknown key or version raises `InputError`."""
        try:
            document = tomllib.loads(Path(path).read_text("utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise InputError(f"{path} is not a schema in TOML format: {error}") from None
        version = document.pop("version", None)
        if version != FORMAT_VERSION:
            found = "no version" if version is None else f"version {version!r}"
            raise InputError(f"{path} has {found}, but this release reads schemas with version = {FORMAT_VERSION}")
        keys = [field.name for field in fields(cls)]
        for key in document:
            if key not in keys:
                raise InputError(f"{path} has the unknown key {key!r}{Names(keys).format_suggestion(key)}")
        try:
            return cls(document.pop("kind", None), **document)
        except (InputError, InputTypeError) as error:
            raise InputError(f"{path}: {error}") from None


def as_schema(source: Schema | str | os.PathLike[str]) -> Schema:
    if not isinstance(source, Schema | str | os.PathLike):
        raise InputTypeError(f"schema must be a Schema or a path, not a {type(source).__name__}")
    return source if isinstance(source, Schema) else Schema.load(source)


def find_kinds(keys: Iterable[str], kinds: Sequence[str]) -> list[str]:
    """Return the `kinds` that accept all of `keys`, or else the first one, whose `Schema` then reports a key."""
    return [kind for kind in kinds if set(keys) <= set(_KEYS_BY_KIND[kind])] or [kinds[0]]


def merge_schema(source: SchemaSource, kind: str, **arguments: Any) -> Schema:
    """Return the schema with the `arguments` that are not None. `statuses` and `ignore_columns` extend its values."""
    explicit = Schema(kind, **arguments)
    if source is None:
        return explicit
    schema = as_schema(source)
    if schema.kind != kind:
        raise InputError(f"{format_option('schema')} has kind {schema.kind!r}, but the table is read as {kind!r}")
    ignored = [*map(OptionalColumnName, as_column_names(schema.ignore_columns)), *(explicit.ignore_columns or ())]
    statuses = {**(schema.statuses or {}), **(explicit.statuses or {})}
    merged: dict[str, Any] = {"ignore_columns": ignored or None, "statuses": statuses or None}
    return replace(schema, **explicit.to_dict() | merged)


def merge_read_options(kind: str, schema: SchemaSource = None, **arguments: Any) -> ReadOptions:
    """Return the file options of `merge_schema`, for a table whose columns have fixed names."""
    return get_read_options(merge_schema(schema, kind, **arguments))


def get_read_options(schema: Schema) -> ReadOptions:
    return ReadOptions(schema.decimal, schema.sheet, schema.encoding, schema.summary_rows)


def mark_ignored_columns(table: Table, schema: Schema, roles: Iterable[Column]) -> Table:
    """Exclude the ignored columns from inference, and reject a new column whose name would give it one of `roles`."""
    ignored: set[str] = set()
    for name in as_column_names(schema.ignore_columns):
        indices = make_named_column(name).find_indices(table.column_names)
        if not indices and not isinstance(name, OptionalColumnName):
            table.raise_missing_column(make_named_column(name))
        ignored.update(table.column_names[index] for index in indices)
    table = table.with_ignored_names(ignored)
    if schema.known_columns is None:
        return table
    for role in roles:
        position = None if role.is_explicit else table.find_column(role)
        if position is not None and not is_known_column(schema, table.column_names[position]):
            raise TableError(
                f"{table.describe_column(position)} is not in the schema; name it with "
                f"{format_option(role.keyword)} to use it, or with {format_option('ignore_columns')}"
            )
    return table


def is_known_column(schema: Schema, name: str) -> bool:
    """Return whether inference may give the column `name` a role."""
    return schema.known_columns is None or bool(make_named_column(name).find_indices(schema.known_columns))


def _normalize_value(key: str, value: Any) -> Any:
    """Validate one attribute, and convert it to the form that a saved schema has. An empty value becomes None."""
    if key == "where":
        return normalize_filter(value)
    if key in _LIST_KEYS and isinstance(value, Iterable):
        names = tuple(as_column_names(value))
        return names[0] if len(names) == 1 and key.endswith("_column") else names or None
    if key == "statuses" and isinstance(value, Mapping):
        for meaning in value.values():
            check_option(key, meaning or "", ("sale", "refund", "ignore"))
        return {format_cell(status): meaning for status, meaning in value.items()} or None
    if key == "statuses" or not isinstance(value, str):
        expected = "a mapping from values to sale, refund or ignore" if key == "statuses" else "a string"
        raise InputTypeError(f"{format_option(key)} is {value!r}, but must be {expected}")
    return value
