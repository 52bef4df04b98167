"""Format text for a terminal, with control characters escaped."""

import re
import sys
from collections.abc import Mapping
from itertools import repeat
from typing import Any

lazy from rich.cells import cell_len

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_MAX_ROUNDED_NUMBER = 1e6
"""A number of this magnitude or more is printed in full."""


def escape_control_characters(text: str) -> str:
    return text if text.isprintable() else _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_to_stderr(text: str) -> None:
    """Print a line to standard error, so that it stays out of a pipe."""
    print(escape_control_characters(text), file=sys.stderr)


def format_table(columns: Mapping[str, list[Any]], summary: Mapping[str, Any], digits: int) -> str:
    """Format a table, followed by the scalars of `summary` to `digits` significant digits."""
    padded = [_align_column(column_name, values) for column_name, values in columns.items()]
    lines = [*map(str.rstrip, map("  ".join, zip(*padded, strict=True)))]
    scalars = {name: value for name, value in summary.items() if not isinstance(value, list | dict)}
    if lines and scalars:
        lines.append("")
    lines += [f"{name.replace('_', ' ')}: {_format_cell(value, digits)}" for name, value in scalars.items()]
    return "\n".join(lines) + "\n"


def _align_column(column_name: str, values: list[Any]) -> list[str]:
    """Left-align text, and right-align numbers."""
    cell_types = {*map(type, values)} - {type(None)}
    cells = [escape_control_characters(column_name), *_format_cells(values, cell_types)]
    is_text = any(issubclass(cell_type, str | bool) for cell_type in cell_types)
    if is_text and not all(map(str.isascii, cells)):
        return _align_to_display_width(cells)
    return [*map(str.ljust if is_text else str.rjust, cells, repeat(max(map(len, cells))))]


def _format_cells(values: list[Any], cell_types: set[type]) -> list[str]:
    """Apply `_format_cell`. A column of plain text or of small numbers needs no function call per cell."""
    if cell_types == {str} and all(map(str.isprintable, filter(None, values))):
        return [value or "" for value in values]
    if cell_types == {float} and max(map(abs, filter(None, values)), default=0) < _MAX_ROUNDED_NUMBER:
        return ["" if value is None else f"{value:.6g}" for value in values]
    return [*map(_format_cell, values)]


def _align_to_display_width(cells: list[str]) -> list[str]:
    """In a terminal, an East Asian character has width 2, and a combining accent has width 0."""
    widths = [*map(cell_len, cells)]
    max_width = max(widths)
    return [cell + " " * (max_width - width) for cell, width in zip(cells, widths, strict=True)]


def _format_cell(cell: Any, digits: int = 6) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, tuple):
        return " to ".join(map(_format_cell, cell))
    if isinstance(cell, float):
        return format(cell, f".{digits}g" if abs(cell) < _MAX_ROUNDED_NUMBER else ".15g")
    return "" if cell is None else escape_control_characters(str(cell))
