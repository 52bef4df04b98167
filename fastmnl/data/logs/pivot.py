"""Reshape a pivoted table of sales, with a column per period or per item, to a row per period and item."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_count, format_option
from fastmnl.data.logs.choice_coding import try_read_quantities
from fastmnl.data.logs.dates import are_dates, contains_dates, replace_month_names
from fastmnl.data.logs.schema import ColumnSpec, drop_missing
from fastmnl.data.options import FORMAT_DETECTION
from fastmnl.data.sales_log import SalesLog
from fastmnl.data.summary_labels import classify_labels
from fastmnl.data.summary_rows import drop_log_totals
from fastmnl.io import columns
from fastmnl.io.arrow import from_numpy, from_strings
from fastmnl.io.columns import Column, make_named_column, normalize_column_name
from fastmnl.io.table import Table

_QUANTITY_COLUMN_NAME = "chosen"
"""The default name with the highest priority, so that no other column takes the role."""
_ITEM_ALIASES = Column(("item_id", "item_name", "sku", "product", "product_id", "product_name", "article"))
_MONETARY_NAME = re.compile(r"(?:^|[\W_])(?:price|cost|revenue)")
_COVARIATE_NAME = re.compile(
    r"(?:is_)?(?:year|quarter|month|week|weekday|weekend|day|day_of_week|dow|hour|holiday|promo|promotion|open|"
    r"temp|temperature|rain|id|index|unnamed.*|)"
)


class UnpivotedTable(NamedTuple):
    """A pivoted table in long format, and how it was read."""

    table: Table
    layout: str
    item_names: list[str] | None
    """The columns that were read as items. Columns of periods change with each export, so they are not recorded."""
    notes: list[str]
    summary_row_count: int
    item_column: str | None = None

    def annotate_log(self, log: SalesLog) -> SalesLog:
        """Add the notes, decisions and dropped source rows to the `log` that was read from `table`."""
        log = replace(log, notes=(*self.notes, *log.notes), dropped_rows={})
        log = log.with_dropped_rows({"summary row": self.summary_row_count})
        return log.with_decisions(layout=self.layout, pivot_columns=self.item_names, item_column=self.item_column)


def accept_pivoted_header(required: Column, spec: ColumnSpec) -> Column:
    """Return a specification that matches the column `required`, or else the header of a pivoted table."""

    class PivotedHeader(Column):
        def find_indices(self, column_names: Sequence[str]) -> list[int]:
            return required.find_indices(column_names) or ([0] if _is_pivoted_header(column_names, spec) else [])

    return PivotedHeader(*required)


def unpivot_table(
    table: Table, spec: ColumnSpec, layout: str | None, pivot_columns: Sequence[str]
) -> UnpivotedTable | None:
    """Reshape `table` if it is pivoted, and otherwise return None. `layout` and `pivot_columns` override detection."""
    is_specified = layout in ("period_columns", "item_columns") or bool(pivot_columns)
    item = table.find_column(spec.roles["item"])
    chosen = table.find_column(spec.chosen)
    may_be_pivoted = layout is None and chosen is None and not spec.situations
    may_be_pivoted &= all(table.find_column(column) is None for column in (columns.SITUATION, columns.ORDER))
    result = None
    if is_specified or may_be_pivoted:
        date = table.find_column(spec.date)
        if date is None and item is None and contains_dates(table.select_rows(np.arange(1)), 0):
            date = 0
        positions = [table.require_column(make_named_column(name)) for name in pivot_columns]
        if layout == "period_columns" or (layout != "item_columns" and date is None):
            result = _unpivot_periods(table, spec, item, positions or _find_period_columns(table))
        elif date is not None and item is None:
            result = _unpivot_items(table, spec, date, positions or _find_item_columns(table, spec, date, is_specified))
    if result is None and is_specified:
        raise TableError(
            f"{table.source} is not a pivoted table, as {format_option('layout' if layout else 'pivot_columns')} "
            "specifies: that has an item column and a column per period, or a date column and a column per item"
        )
    if result is None and item is None and chosen is None:
        table.raise_missing_column(spec.roles["item"] if table.find_column(spec.date) is not None else spec.chosen)
    return result


def _is_pivoted_header(cells: Sequence[str], spec: ColumnSpec) -> bool:
    """Return whether `cells` are a date column and item names, or a series of periods, and not a title or data."""
    if spec.date.find_indices(cells):
        names = [cell for cell in cells if re.search(r"[^\W\d]|^\d{3,}$", cell) and not _has_role(cell, spec)]
        return len(names) > 1
    return any(
        len(positions) >= max(FORMAT_DETECTION.min_period_column_count, len(cells) / 3)
        and (template not in ("#", "#.#", "#,#", "-#") or _ITEM_ALIASES.find_indices(cells))
        for template, positions in _group_by_template(cells).items()
    )


def _has_role(name: str, spec: ColumnSpec) -> bool:
    roles = (spec.date, spec.store, spec.customers, columns.CUSTOMERS, spec.person, *spec.roles.values())
    return any(role.matches_name(name) for role in roles)


def _group_by_template(names: Sequence[str]) -> dict[str, list[int]]:
    """Group the indices of the names that differ only in their numbers or months, such as d_1 and d_2."""
    groups: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        template, number_count = re.subn(r"\d+", "#", replace_month_names(name.strip().casefold()))
        if number_count:
            groups.setdefault(template, []).append(position)
    return groups


def _find_period_columns(table: Table) -> list[int]:
    """Return the one series of period columns, or no columns. Dates in several formats are one series."""
    dates: list[int] = []
    series = []
    for positions in _group_by_template(table.column_names).values():
        names = from_strings([table.column_names[position] for position in positions])
        if are_dates(names):
            dates += positions
        elif len(positions) > 1 and not classify_labels(names).all():
            series.append(positions)
    if len(dates) > 1:
        return sorted(dates)
    if len(series) > 1:
        first, second = (table.column_names[positions[0]] for positions in series[:2])
        raise TableError(
            f"{table.source} has several series of columns, such as {first!r} and {second!r}; "
            f"list those with sales in {format_option('pivot_columns')}"
        )
    return series[0] if series and not _MONETARY_NAME.search(table.column_names[series[0][0]].casefold()) else []


def _find_item_columns(table: Table, spec: ColumnSpec, date: int, is_specified: bool) -> list[int]:
    """Return the numeric columns without another role, or no columns if the table does not have a row per period."""
    names = [normalize_column_name(name) for name in table.column_names]
    if not is_specified:
        keys = [table.read_labels(key).codes for key in drop_missing(date, table.find_column(spec.store))]
        if any(map(_MONETARY_NAME.search, names)) or np.unique(keys, axis=1).shape[1] < len(table):
            return []
    positions = [
        position
        for position, name in enumerate(names)
        if position != date
        and not _has_role(table.column_names[position], spec)
        and not _COVARIATE_NAME.fullmatch(name)
        and table.is_numeric(position)
    ]
    is_summary = classify_labels(from_strings([table.column_names[position] for position in positions])) > 0
    is_fractional = np.array([_has_fractions(table, position) for position in positions], np.bool_)
    if not is_specified and len(set(is_fractional[~is_summary])) > 1:
        name = table.column_names[positions[np.argmax(is_fractional & ~is_summary)]]
        raise TableError(
            f"{table.source} has a column per item, but only some have fractions, such as {name!r}; "
            f"list the columns with sales in {format_option('pivot_columns')}"
        )
    return positions if len(positions) > 1 else []


def _has_fractions(table: Table, position: int) -> bool:
    quantities = try_read_quantities(table, position)
    return quantities is not None and bool((quantities % 1).any())


def _unpivot_periods(table: Table, spec: ColumnSpec, item: int | None, positions: list[int]) -> UnpivotedTable | None:
    if not positions:
        return None
    store = table.find_column(spec.store)
    others = sorted(set(range(len(table.column_names))) - {*positions, store})
    is_summary = classify_labels(from_strings([table.column_names[position] for position in others])) > 0
    summaries = [
        position for position, flag in zip(others, is_summary, strict=True) if flag and table.is_numeric(position)
    ]
    if item is None:
        candidates = [position for position in others if position not in summaries]
        item = candidates[0] if len(candidates) == 1 else table.find_column(_ITEM_ALIASES)
    if item is None:
        table.raise_missing_column(spec.roles["item"])
    labels = table.read_labels(item)
    is_item = np.array([not columns.CUSTOMERS.matches_name(name) for name in labels.get_names()])
    advice = f"drop it with {format_option('where')}, and pass the counts as {format_option('footfall')}"
    table.check_cells(is_item[labels.codes], item, f"is not an item; {advice}")
    if not spec.roles["item"].matches_name(table.column_names[item]):
        table = table.with_columns({"item": table.get_array(item)})
        summaries.append(item)
    keys = drop_missing(item, store)
    result = _melt_columns(table, "period_columns", positions, keys, summaries)
    return result._replace(item_column=table.column_names[item]) if item in summaries else result


def _unpivot_items(table: Table, spec: ColumnSpec, date: int, positions: list[int]) -> UnpivotedTable | None:
    if not positions:
        return None
    replaced = []
    if not spec.date.matches_name(table.column_names[date]):
        table = table.with_columns({"date": table.get_array(date)})
        replaced.append(date)
    return _melt_columns(table, "item_columns", positions, drop_missing(date, table.find_column(spec.store)), replaced)


def _melt_columns(
    table: Table, layout: str, positions: list[int], keys: list[int], dropped: list[int]
) -> UnpivotedTable:
    """Stack the columns `positions` without the summary rows of `keys`. A blank cell gives no row."""
    names = [table.column_names[position] for position in positions]
    if len(set(names)) < len(names):
        name = next(name for name in names if names.count(name) > 1)
        raise TableError(f"{table.source} has {names.count(name)} columns named {name!r}; rename one")
    quantities: FloatArray = np.column_stack(
        [table.read_quantities(position, minimum=-np.inf, blank=np.nan) for position in positions]
    )
    # The last two columns are temporary: the index and the total of each row.
    width = len(table.column_names)
    indexed = table.with_columns({"index": np.arange(len(table)), "total": np.nansum(quantities, axis=1)})
    kept, notes = drop_log_totals(indexed, keys, width + 1)
    kept_rows = kept.read_numbers(width).astype(np.int64)
    rows, indices = np.nonzero(~np.isnan(quantities)[kept_rows])
    if not rows.size:
        raise TableError(f"{table.source} has no sales in the columns {names[0]!r} to {names[-1]!r}")
    rows = kept_rows[rows]
    has_items = layout == "item_columns"
    added = {
        "item" if has_items else "date": pa.DictionaryArray.from_arrays(
            from_numpy(indices.astype(np.int32)), from_strings(names)
        ),
        _QUANTITY_COLUMN_NAME: quantities[rows, indices],
    }
    long_table = table.select_rows(rows).with_columns(added, dropped=[*positions, *dropped])
    note = f"read {format_count(len(names), 'column')} as {'items' if has_items else 'periods'}: "
    note += ", ".join(names)[:300] if has_items else f"{names[0]} to {names[-1]}"
    return UnpivotedTable(long_table, layout, names if has_items else None, [note, *notes], len(table) - len(kept))
