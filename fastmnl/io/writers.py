"""Serialize a table as CSV, JSON, Excel or Parquet, with protection against formula injection."""

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa
lazy import xlsxwriter
lazy from pyarrow.parquet import write_table

from fastmnl._utils.errors import InputError
from fastmnl._utils.results import Columns
from fastmnl.io.casting import FORMULA_PREFIX

MAX_EXCEL_ROWS = 2**20 - 1
"""The number of rows below the header."""
_MAX_EXCEL_COLUMNS = 2**14
_MAX_EXCEL_CELL_LENGTH = 2**15 - 1
_NOT_FINITE = {"NaN", "Infinity", "-Infinity"}
_NUMBER_WIDTH = 15
_MAX_WIDTH = 100
"""In characters. Longer text wraps."""


class Sheet(NamedTuple):
    columns: Columns
    name: str | None = None
    number_formats: Mapping[str, Any] | None = None
    """Per numeric column: a format such as "0.0%", or a list with one per row. With None, the sheet is not styled."""


def as_lists(columns: Columns) -> dict[str, list[Any]]:
    return {name: _to_builtin(values) for name, values in columns.items()}


def to_json(columns: Columns, summary: Mapping[str, Any]) -> str:
    """Serialize the entries of `summary`, and one object per row under "rows"."""
    text = json.dumps(_replace_non_finite({**summary, "rows": []}), indent=2)
    # With an indent, `json` uses its slow Python encoder, so the rows are formatted from a template.
    fields = ",\n".join(f"      {json.dumps(name).replace('%', '%%')}: %s" for name in columns)
    template = f"    {{\n{fields}\n    }}"
    cells = map(_as_json, as_lists(columns).values())
    rows = ",\n".join(template % row for row in zip(*cells, strict=True))
    return (text.replace('\n  "rows": []', f'\n  "rows": [\n{rows}\n  ]') if rows else text) + "\n"


def to_delimited(columns: Columns, separator: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerow(map(_escape_formula, columns))
    cells = (values if _are_numbers(values) else map(_escape_formula, values) for values in as_lists(columns).values())
    writer.writerows(zip(*cells, strict=True))
    return text.getvalue()


def to_workbook(columns: Columns) -> bytes:
    return to_sheets([Sheet(columns)])


def to_sheets(sheets: Sequence[Sheet]) -> bytes:
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        for sheet in sheets:
            _write_sheet(book, sheet)
    return content.getvalue()


def _write_sheet(book: xlsxwriter.Workbook, sheet: Sheet) -> None:
    lists, worksheet = as_lists(sheet.columns), book.add_worksheet(sheet.name)
    _check_workbook_limits(lists)
    get_style = cache(lambda **properties: book.add_format({"valign": "top", **properties}))
    for column, (name, values) in enumerate(lists.items()):
        header_style, styles = None, [None] * len(values)
        if sheet.number_formats is not None:
            formats, is_text = sheet.number_formats[name], all(isinstance(cell, str) for cell in values)
            header_style = get_style(bold=True, bottom=1, text_wrap=True, align="left" if is_text else "right")
            if is_text:
                styles = [get_style(text_wrap=max(map(len, values), default=0) > _MAX_WIDTH)] * len(values)
            else:
                styles = [
                    get_style(num_format=each)
                    for each in ([formats] * len(values) if isinstance(formats, str) else formats)
                ]
            width = max(map(len, values), default=0) if is_text else _NUMBER_WIDTH
            worksheet.set_column(column, column, min(max(width, min(len(name), _NUMBER_WIDTH)), _MAX_WIDTH) + 2)
        for row, (cell, style) in enumerate(
            zip([name, *_replace_non_finite(values)], [header_style, *styles], strict=True)
        ):
            if not isinstance(cell, str):
                worksheet.write(row, column, cell, style)
            elif cell.startswith("<r>") and cell.endswith("</r>"):
                # XlsxWriter takes such a string for the XML of rich text, and would not escape it.
                worksheet.write_rich_string(row, column, cell[0], cell[1], cell[2:], *filter(None, [style]))
            else:
                worksheet.write_string(row, column, cell, style)
    worksheet.freeze_panes(1, 0)
    if sheet.number_formats is None:
        worksheet.autofit()


def to_parquet(columns: Columns) -> bytes:
    content = io.BytesIO()
    write_table(pa.table(as_lists(columns)), content)
    return content.getvalue()


def _check_workbook_limits(columns: dict[str, list[Any]]) -> None:
    """Raise `InputError` for a table that exceeds a worksheet. XlsxWriter would truncate it silently."""

    def check_size(size: int, limit: int, subject: str, unit: str) -> None:
        if size > limit:
            raise InputError(
                f"{subject} has {size:,} {unit}, above a workbook's limit of {limit:,}; "
                "write a .csv or .parquet file instead"
            )

    check_size(len(columns), _MAX_EXCEL_COLUMNS, "the table", "columns")
    for name, values in columns.items():
        check_size(len(values), MAX_EXCEL_ROWS, "the table", "rows below its header")
        # Excel counts UTF-16 code units.
        lengths = (len(cell.encode("utf-16-le", "replace")) // 2 for cell in (name, *values) if isinstance(cell, str))
        check_size(max(lengths, default=0), _MAX_EXCEL_CELL_LENGTH, f"a cell of column {name[:80]!r}", "characters")


def _are_numbers(values: list[Any]) -> bool:
    return set(map(type, values)) <= {int, float, bool, type(None)}


def _as_json(values: list[Any]) -> list[str]:
    """Encode each value as JSON. A column of scalars is encoded in one call and then split."""
    if not values or not (_are_numbers(values) or set(map(type, values)) == {str}):
        return [json.dumps(_replace_non_finite(cell)) for cell in values]
    cells = json.dumps(values, separators=("\n", ":"))[1:-1].split("\n")
    return ["null" if cell in _NOT_FINITE else cell for cell in cells]


def _to_builtin(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate. Negative numbers are left unchanged."""
    is_formula = isinstance(cell, str) and FORMULA_PREFIX.match(cell)
    if is_formula and not cell.removeprefix("-").replace(".", "", 1).isdecimal():
        return f"'{cell}"
    return cell


def _replace_non_finite(value: Any) -> Any:
    """Replace infinities and NaN, which JSON cannot represent, with None, recursively."""
    if isinstance(value, Mapping):
        return {key: _replace_non_finite(element) for key, element in value.items()}
    value = _to_builtin(value)
    if isinstance(value, list | tuple):
        return [_replace_non_finite(element) for element in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
