"""Export an input column to an output table without changing its meaning."""

from typing import Any

import numpy as np
import pyarrow as pa

from fastmnl._utils.errors import TableError
from fastmnl.io.arrow import match_regex
from fastmnl.io.casting import is_text
from fastmnl.io.number_parsing import match_ambiguous_numbers, parse_float_literals
from fastmnl.io.table import Table

_IDENTIFIER_PATTERN = r"^0\d|[eE]|^\+|^\d{16}"


def export_column(table: Table, position: int, *, is_amount: bool, as_written: bool) -> Any:
    """Return a column as text, or as numbers if that is lossless. `is_amount` means that it is known to be numeric.

    With `as_written`, text stays text, unless one of its numbers would not round-trip next to float literals.
    """
    labels = table.read_labels(position)
    if not table.is_numeric(position) or table.is_category(position):
        return table.read_text(position)
    try:
        numbers = table.read_numbers(position, blank=np.nan)
    except TableError:
        if pa.types.is_floating((array := table.get_array(position)).type) and not is_amount:
            # An infinite standard error or bound is still a number.
            return np.array(array.to_pylist(), np.float64)
        if is_amount and match_ambiguous_numbers(labels.texts).any():
            raise
        return table.read_text(position)
    is_text_column = is_text(table.get_array(position))
    plain = parse_float_literals(labels.texts, ".")
    round_trips = plain is not None and np.array_equal(plain[labels.codes], numbers)
    if is_text_column and not is_amount and (round_trips or not match_ambiguous_numbers(labels.texts).any()):
        is_identifier = match_regex(labels.texts, _IDENTIFIER_PATTERN).any() or np.unique(numbers).size < labels.count
        if as_written or is_identifier or match_regex(labels.texts, r"^\d*$").all():
            return table.read_text(position)
    if as_written and round_trips:
        return table.read_text(position)
    is_blank = np.isnan(numbers)
    return np.where(is_blank, None, numbers) if is_blank.any() else numbers.copy()  # type: ignore[call-overload]
