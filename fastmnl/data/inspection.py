"""Report how a table is read, and record every inferred decision in a `Schema`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from fastmnl._utils.errors import TableError
from fastmnl._utils.results import Columns, Tabular
from fastmnl._utils.typing import TableSource
from fastmnl.data.catalog import DEFAULT_ROLES, NON_NUMERIC_ROLES, parse_catalog, read_catalog_table
from fastmnl.data.column_profile import TableProfile
from fastmnl.data.logs.amounts import MONETARY_ROLES
from fastmnl.data.logs.entries import AggregatedView, LongFormatView
from fastmnl.data.logs.reader import parse_log, read_log_table
from fastmnl.data.logs.relevance import Verdict
from fastmnl.data.logs.roles import build_column_spec
from fastmnl.data.sales_log import SalesLog
from fastmnl.data.schema import Schema, SchemaSource, as_schema, find_kinds, merge_schema
from fastmnl.io import columns
from fastmnl.io.columns import as_column_names
from fastmnl.io.raw_table import check_option
from fastmnl.io.table import Table

_NUMERIC_KEYWORDS = (
    *("chosen_column", "customers_column", "sample_weight_column", "price_column", "cost_column", "revenue_column"),
    *("weight_column", "utility_column", "sensitivity_column"),
)


@dataclass(frozen=True, eq=False)
class Inspection(Tabular):
    """How a table is read, as `inspect_table` returns it. `to_dict` has a row per source column.

    Attributes
    ----------
    schema : the resolved `Schema`, which repeats these decisions on another export.
    roles : the role of each source column that has one, by column name.
    reasons : for each other column, why it needs no role.
    row_count : the number of non-blank source rows.
    dropped_rows : the number of rows that were left out, by reason.
    totals : figures to compare with the source system, such as the units sold and the first and last period.
    notes : the assumptions made by the reader, one string each.

    Examples
    --------
    >>> inspection = fastmnl.inspect_table("examples/catalog.csv")
    >>> inspection.schema.kind, inspection.roles["cost"], inspection.kept_row_count
    ('catalog', 'cost', 12)
    """

    schema: Schema
    roles: dict[str, str]
    reasons: dict[str, str]
    row_count: int
    dropped_rows: dict[str, int]
    totals: dict[str, Any]
    notes: tuple[str, ...]

    @property
    def kept_row_count(self) -> int:
        """The number of source rows that are used."""
        return self.row_count - sum(self.dropped_rows.values())

    def to_dict(self) -> Columns:
        """Return the columns column, role and reason, with a row per source column."""
        names = [*self.roles, *self.reasons]
        return {
            "column": names,
            "role": [self.roles.get(name) for name in names],
            "reason": [self.reasons.get(name) for name in names],
        }

    def _get_summary(self) -> Mapping[str, Any]:
        counts = {"row_count": self.row_count, "kept_row_count": self.kept_row_count}
        details = {"dropped_rows": self.dropped_rows, "totals": self.totals, "notes": list(self.notes)}
        return {"schema": self.schema.to_dict(), **counts, **details}


def inspect_table(
    source: TableSource,
    kind: Literal["log", "catalog"] | None = None,
    *,
    schema: SchemaSource = None,
    footfall: TableSource | None = None,
    **options: str | bool | Sequence[str] | Mapping[Any, Any] | None,
) -> Inspection:
    """Read a log or a catalog, and report each column's role, the rows kept and dropped, and totals.

    Parameters
    ----------
    source : a path or a frame, as for `read_log`.
    kind : "log" or "catalog". By default, a table with items but no period, offer or sales is a catalog.
    schema, footfall : as for `read_log`.
    **options : the other keyword arguments of `read_log` or `read_catalog`.

    Returns
    -------
    An `Inspection`. Input that the reader rejects raises the same error here.

    Examples
    --------
    >>> inspection = fastmnl.inspect_table("examples/till.csv")
    >>> inspection.roles
    {'date': 'date', 'item': 'item', 'quantity': 'chosen', 'price': 'price'}
    >>> inspection.schema.save("till.toml")
    >>> fastmnl.read_log("examples/till.csv", schema="till.toml")
    SalesLog(12 items, 120 offers, ... purchases)
    """
    schema = None if schema is None else as_schema(schema)
    options = {key: value for key, value in options.items() if value is not None}
    is_ladder = bool(options.pop("ladder", False))
    known_kind = (
        kind or (schema and schema.kind) or ("log" if footfall is not None else "catalog" if is_ladder else None)
    )
    check_option("kind", known_kind, ("log", "catalog"))
    kinds = [known_kind] if known_kind else find_kinds(options, ("log", "catalog"))
    settings = merge_schema(schema, kinds[0], **options)
    if settings.kind == "catalog":
        return _inspect_catalog(read_catalog_table(source, settings), settings, is_ladder=is_ladder)
    table = read_log_table(source, settings, has_footfall=footfall is not None)
    if "catalog" in kinds and _is_catalog(table, settings):
        return _inspect_catalog(table, replace(settings, kind="catalog"), is_ladder=False)
    return _inspect_log(table, settings, footfall)


def _is_catalog(table: Table, schema: Schema) -> bool:
    """Return whether the table has distinct items with amounts, and no column that only a log has."""
    spec = build_column_spec(schema, has_footfall=False)
    item = table.find_column(spec.roles["item"])
    log_columns = (spec.chosen, spec.date, columns.SITUATION, columns.ORDER)
    if item is None or any(column.find_indices(table.column_names) for column in log_columns):
        return False
    amounts = [spec.roles.get(role, column) for role, column in DEFAULT_ROLES.items() if role not in NON_NUMERIC_ROLES]
    has_amounts = any(column.find_indices(table.column_names) for column in amounts)
    return has_amounts and 2 * table.read_labels(item).count > len(table)


def _inspect_catalog(table: Table, schema: Schema, *, is_ladder: bool) -> Inspection:
    catalog = parse_catalog(table, schema, ladder=is_ladder)
    role_columns: dict[str, list[str]] = {}
    totals: dict[str, Any] = {"item_count": len(catalog), "available_count": int(catalog.available.sum())}
    for role, column in catalog.rows.roles.items():
        if (position := catalog.rows.find_column(role)) is None:
            continue
        role_columns[column.keyword] = [table.column_names[position]]
        if role not in NON_NUMERIC_ROLES:
            totals[f"{role}_sum"] = float(np.nansum(catalog.table.read_numbers(position, blank=np.nan)))
    roles = _get_roles(table, role_columns)
    # The roles utility and base_utility share one keyword, which would assign a column to both.
    if schema.utility_column is None:
        role_columns.pop("utility_column", None)
    resolved = _pin_columns(schema, table, catalog.table, role_columns)
    reasons = _get_reasons(catalog.table, table.column_names, roles, {}, "passed through")
    return Inspection(resolved, roles, reasons, len(table), catalog.dropped_rows, totals, catalog.notes)


def _inspect_log(table: Table, schema: Schema, footfall: TableSource | None) -> Inspection:
    log, resolver = parse_log(table, schema, footfall)
    decisions = log.decisions
    role_columns = {key: names for key, names in resolver.role_columns.items() if set(names) <= {*table.column_names}}
    role_columns |= {key: [name] for key, name in decisions.items() if key.endswith("_column")}
    if not log.by_period and decisions["layout"] == "long":
        decisions["missing_rows"] = "absent" if "situation_column" in role_columns else None
    verdicts = resolver.verdicts
    status_name = next((name for name, verdict in verdicts.items() if verdict.sale_values), None)
    if status_name is not None and "status_column" not in role_columns:
        role_columns["status_column"] = [status_name]
        decisions["statuses"] = dict.fromkeys(verdicts[status_name].sale_values, "sale")
    roles = _get_roles(table, role_columns)
    ignored = [name for name, verdict in verdicts.items() if not verdict.is_provisional and name not in roles]
    decisions["ignore_columns"] = [*dict.fromkeys(as_column_names(schema.ignore_columns) + ignored)]
    resolved = _pin_columns(replace(schema, **decisions), table, log.rows.table, role_columns)
    reasons = _get_reasons(log.rows.table, table.column_names, roles, verdicts, "reshaped to rows")
    return Inspection(resolved, roles, reasons, len(table), log.dropped_rows, _compute_log_totals(log), log.notes)


def _pin_columns(schema: Schema, source: Table, parsed: Table, role_columns: Mapping[str, Sequence[str]]) -> Schema:
    """Return `schema` with the header of `source`, the roles, and the decimal mark of the `parsed` rows."""
    pinned: dict[str, Any] = {key: names[0] if len(names) == 1 else names for key, names in role_columns.items()}
    numeric_names = {name for key in _NUMERIC_KEYWORDS for name in role_columns.get(key, ())}
    decimal = schema.decimal or _find_decimal_mark(parsed, numeric_names, role_columns.get("chosen_column", ()))
    return replace(schema, known_columns=[name for name in source.column_names if name], decimal=decimal, **pinned)


def _find_decimal_mark(table: Table, names: set[str], quantity_names: Sequence[str]) -> str | None:
    """Return the only decimal mark that reproduces the numbers of the columns `names`, or None."""
    sample = TableProfile(table).sample
    marks = {".", ","}
    for position, name in enumerate(table.column_names):
        if name not in names:
            continue
        read = Table.read_quantities if name in quantity_names else Table.read_numbers
        with suppress(TableError):
            expected = read(sample, position, -np.inf, np.nan)
            matching = set()
            for mark in marks:
                with suppress(TableError):
                    if np.array_equal(read(sample.with_decimal(mark), position, -np.inf, np.nan), expected, True):
                        matching.add(mark)
            marks = matching
    return marks.pop() if len(marks) == 1 else None


def _get_roles(table: Table, role_columns: Mapping[str, Sequence[str]]) -> dict[str, str]:
    roles = {name: key.removesuffix("_column") for key, names in role_columns.items() for name in names}
    return {name: roles[name] for name in table.column_names if name in roles}


def _get_reasons(
    table: Table, header: Iterable[str], roles: Mapping[str, str], verdicts: Mapping[str, Verdict], default: str
) -> dict[str, str]:
    reasons = {name: verdict.reason for name, verdict in verdicts.items()} | dict.fromkeys(
        table.ignored_names, "ignored"
    )
    return {name: reasons.get(name, default) for name in header if name and name not in roles}


def _compute_log_totals(log: SalesLog) -> dict[str, Any]:
    totals: dict[str, Any] = {} if log.names is None else {"item_count": len(log.names)}
    totals |= {"offer_count": log.offers.offer_count, "units": log.purchases.sum().item()}
    if log.counts_no_purchases:
        totals["customers"] = log.customers.sum().item()
    if log.by_period and log.periods is not None:
        names = log.offer_names()
        totals |= {"first_offer": names[log.periods.argmin()], "last_offer": names[log.periods.argmax()]}
    lines = log.rows.lines if isinstance(log.rows, AggregatedView) else log.rows
    assert isinstance(lines, LongFormatView)
    for role in MONETARY_ROLES:
        # An invalid column raises its error only where it is used.
        with suppress(TableError):
            if (position := lines.find_column(role)) is not None:
                amounts = np.nansum(lines.read_row_values(position) * lines.units.clip(0))
                totals[f"{role}_times_gross_units"] = round(float(amounts), 6)
    return totals
