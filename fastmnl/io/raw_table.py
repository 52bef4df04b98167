"""The common intermediate form of every table source: column names and Arrow arrays."""

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl.io.arrow import ArrowArray, from_numpy, from_strings

MAX_COLUMNS = 5000
MAX_HEADER_SEARCH_ROWS = 100

NO_MATCH, PARTIAL_MATCH, FULL_MATCH = range(3)
type HeaderScorer = Callable[[Sequence[str]], int]
"""Scores a row of cells as a header: NO_MATCH, PARTIAL_MATCH or FULL_MATCH."""


class ReadOptions(NamedTuple):
    """Options that resolve ambiguities in an input file. See `read_catalog`."""

    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    summary_rows: str | None = None


def check_option(keyword: str, value: str | None, allowed: Sequence[str]) -> None:
    """Raise `InputError` unless `value` is None or one of `allowed`."""
    if value not in (None, *allowed):
        raise InputError(f"{format_option(keyword)} is {value!r}, but must be {' or '.join(map(repr, allowed))}")


class FilePart(NamedTuple):
    """The rows that one file contributes to a table of several files."""

    label: str
    first_row: int
    row_count: int


class RawTable(NamedTuple):
    """An unparsed table. If no header row matched, it has the best candidate's names and no columns."""

    column_names: list[str]
    columns: list[ArrowArray]
    first_row: int = 1
    """The 1-based number of the first data row in the source."""
    separator: str = ""
    """The field delimiter, or "" if the source is not delimited text."""
    categorical_positions: frozenset[int] = frozenset()
    """The columns that the source declares categorical. Others may be dictionary-encoded only to save memory."""
    parts: tuple[FilePart, ...] = ()


def find_header_row(rows: Iterable[list[str]], score_header: HeaderScorer, source: str) -> tuple[int | None, list[str]]:
    """Return the index and the cells of the header row, or None and the row with the most non-empty cells."""
    longest_row: list[str] = []
    header: tuple[int, list[str]] | None = None
    for row_index, cells in enumerate(islice(rows, MAX_HEADER_SEARCH_ROWS)):
        score = score_header(cells)
        if score == FULL_MATCH or (score == PARTIAL_MATCH and header is None):
            header = (row_index, cells)
        if score == FULL_MATCH:
            break
        longest_row = max(longest_row, [cell for cell in cells if cell], key=len)
    if header is not None and len(header[1]) > MAX_COLUMNS:
        raise TableError(f"{source} has {len(header[1]):,} columns, above the limit of {MAX_COLUMNS:,}")
    return header or (None, longest_row)


def build_mixed_column(values: Sequence[Any]) -> ArrowArray:
    """Build a struct array (text, number) from values of mixed types, so that typed numbers are never parsed."""
    typed_values = [float(value) if isinstance(value, numbers.Real) else math.nan for value in values]
    texts = [format_cell(value) for value in values]
    return pa.StructArray.from_arrays(
        [from_strings(texts), from_numpy(np.array(typed_values, float))], ["text", "number"]
    )


def format_cell(cell: object) -> str:
    """Format a cell as text. An integral float has no decimal point, so item 7 is not named 7.0."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    return str(cell)
