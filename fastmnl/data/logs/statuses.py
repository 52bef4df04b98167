"""Apply a status map: each value of a status or event type column is a sale, a refund, or a row to ignore."""

from collections.abc import Mapping, Sequence

import numpy as np

from fastmnl._utils.checks import BoolArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_argument, format_option
from fastmnl.data.column_hints import NON_SALE_VALUE
from fastmnl.data.column_profile import format_values
from fastmnl.io.columns import CHOSEN
from fastmnl.io.table import Table

_MAX_EXAMPLE_COUNT = 4


def drop_ignored_statuses(table: Table, position: int, statuses: Mapping[str, str]) -> tuple[Table, dict[str, int]]:
    """Return the rows that are sales or refunds, and the number of dropped rows per reason."""
    meanings = _map_values(table, position, statuses)
    labels = table.read_labels(position)
    is_ignored = meanings == "ignore"
    if is_ignored.all():
        raise TableError(f"{table.describe_column(position)}: {format_option('statuses')} maps every value to ignore")
    if not is_ignored.any():
        return table, {}
    counts = zip(labels.get_names(), np.bincount(labels.codes).tolist(), is_ignored, strict=True)
    dropped = {f"{table.column_names[position]} is {value or 'blank'}": count for value, count, drop in counts if drop}
    return table.filter_rows(~is_ignored[labels.codes]), dropped


def find_refund_rows(table: Table, position: int, statuses: Mapping[str, str]) -> BoolArray:
    if "refund" not in statuses.values():
        return np.zeros(len(table), np.bool_)
    return (_map_values(table, position, statuses) == "refund")[table.read_labels(position).codes]


def negate_refund_quantities(table: Table, chosen: int | None, is_refund: BoolArray) -> Table:
    """Make the quantities of the rows `is_refund` negative. Without the column `chosen`, add one unit per row."""
    if chosen is None:
        return table.with_columns({CHOSEN.column_names[0]: np.where(is_refund, -1.0, 1.0)})
    if not is_refund.any():
        return table
    units = table.read_quantities(chosen, minimum=-np.inf, blank=np.nan)
    return table.with_columns({table.column_names[chosen]: np.where(is_refund, -np.abs(units), units)}, [chosen])


def format_status_options(column_name: str, values: Sequence[str]) -> str:
    """Format the options that map `values`, as an example for an error message."""
    example = {value: "ignore" if NON_SALE_VALUE.matches(value) else "sale" for value in values[:_MAX_EXAMPLE_COUNT]}
    statuses = format_argument("statuses", example) if example else format_option("statuses")
    return f"{format_argument('status_column', column_name)} and {statuses} (each to sale, refund or ignore)"


def _map_values(table: Table, position: int, statuses: Mapping[str, str]) -> np.ndarray:
    """Return the meaning of each label of the column. Values match in any case, and all must be in `statuses`."""
    by_value = {value.strip().casefold(): meaning for value, meaning in statuses.items()}
    values = table.read_label_names(position)
    if unmapped := [value for value in values if value.casefold() not in by_value]:
        raise TableError(
            f"{table.describe_column(position)} has values that are not mapped ({format_values(unmapped)}); "
            f"map them with {format_status_options(table.column_names[position], unmapped)}"
        )
    return np.array([by_value[value.casefold()] for value in values])
