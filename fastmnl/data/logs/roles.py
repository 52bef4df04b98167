"""The schema step of a log: filter its rows, assign the roles of its columns, and check the columns without a role."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl.data.column_profile import Grouping, TableProfile
from fastmnl.data.logs.amounts import MONETARY_ROLES
from fastmnl.data.logs.choice_coding import CountFrequencies
from fastmnl.data.logs.date_parts import combine_date_parts, find_date_parts, find_unnamed_date
from fastmnl.data.logs.dates import DateOptions
from fastmnl.data.logs.relevance import RelevanceChecker, Verdict, raise_problems
from fastmnl.data.logs.schema import ColumnLayout, ColumnSpec, drop_missing, find_layout
from fastmnl.data.logs.statuses import drop_ignored_statuses, find_refund_rows, negate_refund_quantities
from fastmnl.data.schema import Schema, is_known_column, mark_ignored_columns
from fastmnl.data.summary_rows import drop_log_totals
from fastmnl.io import columns
from fastmnl.io.columns import as_column_names
from fastmnl.io.filters import filter_table, find_filtered_columns
from fastmnl.io.table import Table


def build_column_spec(schema: Schema, *, has_footfall: bool) -> ColumnSpec:
    """Return the specification of each role. For a date in several columns, it names the last of them."""
    date = columns.DATE
    if names := as_column_names(schema.date_column):
        date = columns.Column(tuple(dict.fromkeys([names[-1], names[-1].split(",")[-1].strip()])), date.keyword, True)
    return ColumnSpec(
        situations=[columns.SITUATION.with_name(name) for name in as_column_names(schema.situation_column)],
        chosen=columns.CHOSEN.with_name(schema.chosen_column),
        customers=columns.Column(()) if has_footfall else columns.CUSTOMERS.with_name(schema.customers_column),
        date=date,
        store=columns.STORE.with_name(schema.store_column),
        person=columns.PERSON.with_name(schema.person_column),
        sample_weight=columns.SAMPLE_WEIGHT.with_name(schema.sample_weight_column),
        roles={
            "item": columns.LOGGED_ITEM.with_name(schema.item_column),
            "revenue": columns.REVENUE.with_name(schema.revenue_column),
            "price": columns.PRICE.with_name(schema.price_column),
            "cost": columns.COST.with_name(schema.cost_column),
            "available": columns.OFFERED.with_name(schema.available_column),
        },
    )


def find_named_date_parts(table: Table, date_column: str | Sequence[str] | None) -> list[int]:
    """Return the columns that `date_column` names. A name that is not in the header may list several, with commas."""
    return [
        table.require_column(columns.DATE.with_name(part.strip()))
        for name in as_column_names(date_column)
        for part in ([name] if columns.make_named_column(name).find_indices(table.column_names) else name.split(","))
    ]


class RoleResolver:
    """Resolves a `Schema` against one table, and records the decisions.

    Attributes
    ----------
    role_columns : the source columns of each role, by keyword, after `check_columns`.
    verdicts : the result for each column without a role, by name.
    dropped_rows : the number of source rows that were dropped, by reason.
    """

    def __init__(self, schema: Schema, header: Sequence[str], *, has_footfall: bool) -> None:
        self.schema = schema
        self.spec = build_column_spec(schema, has_footfall=has_footfall)
        self._has_footfall = has_footfall
        self.header = list(header)
        self.date_parts: list[str] = []
        self.role_columns: dict[str, list[str]] = {}
        self.verdicts: dict[str, Verdict] = {}
        self.dropped_rows: dict[str, int] = {}
        self.notes: list[str] = []
        has_statuses = schema.status_column is not None or schema.statuses is not None
        self._status = columns.STATUS.with_name(schema.status_column) if has_statuses else None

    def select_rows(self, table: Table) -> Table:
        """Apply the ignored columns, the row filter and the status map."""
        spec = self.spec
        roles = [spec.chosen, spec.customers, spec.date, spec.store, spec.person, spec.sample_weight]
        roles += [*spec.roles.values(), *(() if spec.situations else (columns.SITUATION, columns.ORDER))]
        table = mark_ignored_columns(table, self.schema, roles)
        filtered = filter_table(table, self.schema.where)
        self.dropped_rows["filtered out"] = len(table) - len(filtered)
        if self._status is None:
            return filtered
        position = filtered.require_column(self._status)
        if "" in filtered.read_label_names(position):
            # A row of totals has no status, and includes the rows that are dropped next.
            filtered = self.drop_totals(filtered, find_layout(filtered, spec))
        table, dropped_rows = drop_ignored_statuses(filtered, position, self.schema.statuses or {})
        self.dropped_rows |= dropped_rows
        if dropped_rows:
            reasons = ", ".join(f"{reason} ({count:,})" for reason, count in dropped_rows.items())
            self.notes.append(f"dropped the rows in which {reasons}")
        return table

    def drop_totals(self, table: Table, layout: ColumnLayout) -> Table:
        if layout.chosen is None:
            return table
        kept, notes = drop_log_totals(table, layout.keys, layout.chosen)
        self.notes += notes
        self.dropped_rows["summary row"] = self.dropped_rows.get("summary row", 0) + len(table) - len(kept)
        return kept

    def resolve_date(self, table: Table) -> Table:
        """Set `spec.date` if the date has several parts or an unusual name. Return the table with that column."""
        parts = find_named_date_parts(table, self.schema.date_column)
        if not parts:
            parts = self._infer_date(table)
            if parts:
                self.notes.append(
                    f"read the date from {' and '.join(repr(table.column_names[part]) for part in parts)}"
                )
        if not parts:
            return table
        self.date_parts = [table.column_names[part] for part in parts]
        name = "+".join(self.date_parts)
        if len(parts) == 1 and self.spec.date.is_explicit:
            return table
        self.spec = replace(self.spec, date=columns.DATE.with_name(name))
        return combine_date_parts(table, parts, name) if len(parts) > 1 else table

    def _infer_date(self, table: Table) -> list[int]:
        layout = find_layout(table, self.spec)
        if (layout.item is None and layout.chosen is not None) or (layout.situations and not layout.are_orders):
            return []
        assigned = self._find_assigned_positions(table, replace(layout, date=None))
        candidates = [
            position
            for position in _find_other_positions(table, assigned)
            if is_known_column(self.schema, table.column_names[position])
        ]
        if candidates in ([], [layout.date]):
            return []
        profile = TableProfile(table)
        parts = find_date_parts(profile, candidates, layout.item)
        if layout.date is not None:
            is_part = table.column_names[layout.date].casefold() in ("day", "week", "month", "period")
            if parts and self._has_footfall and layout.date == parts[-1]:
                # A footfall table need not repeat the parts that the last one determines.
                periods = Grouping(profile.read_codes(layout.date))
                is_part = not all(periods.determines(profile.read_codes(part)) for part in parts)
            return parts if is_part else []
        counts = None if layout.chosen is None else profile.read_numbers(layout.chosen)
        if layout.chosen is not None and (counts is None or CountFrequencies.from_counts(counts).is_binary):
            return []
        if parts or layout.item is None:
            return parts
        return drop_missing(find_unnamed_date(profile, candidates, layout.item))

    def check_offer_keys(self, table: Table, layout: ColumnLayout) -> None:
        """Raise an error that names the missing role if no column can separate the offers."""
        if layout.situations or layout.date is not None or layout.store is not None or layout.chosen is None:
            return
        if layout.person is None or table.find_blanks(layout.person).any():
            raise TableError(
                f"{table.source} has no column 'situation' or 'date' (it has: {', '.join(self.header)[:300]}); name "
                f"the period with {format_option('date_column')}, or the offer or the order with "
                f"{format_option('situation_column')}"
            )

    def check_columns(self, table: Table, layout: ColumnLayout, *, is_transaction_log: bool) -> None:
        """Record the roles, and raise `TableError` if a column without a role could change the result."""
        self.role_columns = self._name_role_columns(table, layout)
        positions = _find_other_positions(table, self._find_assigned_positions(table, layout))
        positions = [position for position in positions if table.column_names[position] in self.header]
        if not positions:
            return
        checker = RelevanceChecker(
            TableProfile(table),
            layout,
            DateOptions(self.schema.date_order),
            amount_positions=drop_missing(*(table.find_column(self.spec.roles[role]) for role in MONETARY_ROLES)),
            filtered_positions=find_filtered_columns(table, self.schema.where),
            is_quantity_explicit=self.spec.chosen.is_explicit,
        )
        check = checker.check_transaction_column if is_transaction_log else checker.check_offer_column
        verdicts = {position: check(position) for position in positions}
        raise_problems(table, verdicts)
        self.verdicts = {table.column_names[position]: verdict for position, verdict in verdicts.items()}

    def apply_refunds(self, table: Table, layout: ColumnLayout, *, is_transaction_log: bool) -> Table:
        """Return the table with negative quantities in the rows whose status is a refund."""
        position = None if self._status is None else table.find_column(self._status)
        if position is None:
            return table
        is_refund = find_refund_rows(table, position, self.schema.statuses or {})
        if is_transaction_log:
            return negate_refund_quantities(table, layout.chosen, is_refund)
        if is_refund.any():
            raise InputError(f"{format_option('statuses')} has a refund, but {table.source} is not a transaction log")
        return table.with_ignored_names({*table.ignored_names, table.column_names[position]})

    def get_layout_keywords(self) -> dict[str, Any]:
        """Return the arguments of `read_log` that a table of later offers shares with the log."""
        names = {key: found[0] if len(found) == 1 else found for key, found in self.role_columns.items()}
        names.pop("status_column", None)
        return names | {"time_zone": self.schema.time_zone, "no_purchase_item": self.schema.no_purchase_item}

    def _name_role_columns(self, table: Table, layout: ColumnLayout) -> dict[str, list[str]]:
        positions = {column.keyword: [table.find_column(column)] for column in self.spec.roles.values()}
        positions |= {
            "chosen_column": [layout.chosen],
            "situation_column": [*layout.situations],
            "date_column": [layout.date],
            "store_column": [layout.store],
            "person_column": [layout.person],
            "customers_column": [layout.customers],
            "sample_weight_column": [layout.sample_weight],
            "status_column": [None if self._status is None else table.find_column(self._status)],
        }
        names = {key: [table.column_names[index] for index in drop_missing(*found)] for key, found in positions.items()}
        return {
            key: found
            for key, found in (names | {"date_column": self.date_parts or names["date_column"]}).items()
            if found
        }

    def _find_assigned_positions(self, table: Table, layout: ColumnLayout) -> set[int]:
        names = {name for found in self._name_role_columns(table, layout).values() for name in found}
        return {position for position, name in enumerate(table.column_names) if name in names}


def _find_other_positions(table: Table, assigned: set[int]) -> list[int]:
    """Return the named columns that are neither in `assigned` nor ignored."""
    return [
        position
        for position, name in enumerate(table.column_names)
        if name and position not in assigned and name not in table.ignored_names
    ]
