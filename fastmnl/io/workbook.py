"""Read a worksheet with Calamine, and mark formula cells that have no cached value."""

import io
import lzma
import re
import zipfile
import zlib
from compression.zstd import ZstdError
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_option
from fastmnl.io.raw_table import HeaderScorer, RawTable, build_mixed_column, find_header_row, format_cell

MAX_CELLS = 50_000_000
NOT_CALCULATED = "#NOT CALCULATED"
"""The placeholder for a formula without a cached value. Like a spreadsheet error value, it raises when it is read."""
ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    ZstdError,
    EOFError,
    OSError,
    RuntimeError,
    UnicodeError,
)
"""What `zipfile` raises for a damaged, encrypted or unsupported archive."""

_MAX_UNCOMPRESSED_BYTES = 4_000_000_000
_CELL_START = rb'<(?:\w+:)?c\b[^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>'
_FILLED_CELL = re.compile(_CELL_START + rb"\s*<(?!/)")
_FORMULA_CELL = re.compile(_CELL_START + rb"\s*<(?:\w+:)?f\b(?:[^>]*/>|[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?")


def read_workbook(data: bytes, label: str, score_header: HeaderScorer, sheet: str | None) -> RawTable:
    """Read `sheet`, or by default the only visible sheet with a matching header."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheet_xml, needs_recalculation = _read_sheet_xml(data)
        if sheet is not None and sheet not in book.sheet_names:
            raise TableError(f"{label} has no sheet {sheet!r} (it has: {', '.join(book.sheet_names)})")

        def read_sheet(name: str) -> RawTable:
            location = f"{label}, sheet {name!r}"
            _check_sheet_size(sheet_xml.get(name, b""), location)
            worksheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows: Any = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
            _mark_uncalculated(rows, sheet_xml.get(name, b""), needs_recalculation)
            return _build_raw_table(rows, location, score_header)

        if sheet is not None:
            return read_sheet(sheet)
        sheets = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
        visible = {entry.name: read_sheet(entry.name) for entry in sheets if entry.visible == SheetVisibleEnum.Visible}
        scores = {
            name: score_header(raw_table.column_names) for name, raw_table in visible.items() if raw_table.columns
        }
        best_sheets = [name for name, score in scores.items() if score == max(scores.values())]
        if len(best_sheets) > 1:
            raise TableError(
                f"{label} has several sheets with these columns ({', '.join(best_sheets)}); "
                f"choose one with {format_option('sheet')}"
            )
        if best_sheets:
            return visible[best_sheets[0]]
        for entry in sheets:
            if entry.name not in visible and read_sheet(entry.name).columns:
                raise TableError(
                    f"{label} has these columns only on the hidden sheet {entry.name!r}; "
                    f"to use it, name it with {format_option('sheet')}"
                )
        return max(visible.values(), key=lambda raw_table: len(raw_table.column_names), default=RawTable([], []))
    except (*ARCHIVE_ERRORS, CalamineError, ElementTree.ParseError, KeyError, StopIteration) as error:
        raise TableError(f"{label} is not a readable workbook: {error}") from None


def _build_raw_table(rows: list[list[Any]], location: str, score_header: HeaderScorer) -> RawTable:
    position, column_names = find_header_row(
        ([format_cell(cell) for cell in row] for row in rows), score_header, location
    )
    if position is None:
        return RawTable(column_names, [])
    body = [[cell.value if type(cell) is CellError else cell for cell in row] for row in rows[position + 1 :]]
    columns = [build_mixed_column([row[index] for row in body]) for index in range(len(column_names))]
    return RawTable(column_names, columns, first_row=position + 2)


def _read_sheet_xml(data: bytes) -> tuple[dict[str, bytes], bool]:
    """Return the XML of each sheet of an .xlsx file, and whether the file requests a full recalculation on load."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return {}, False
    archive = zipfile.ZipFile(io.BytesIO(data))
    if "xl/workbook.xml" not in archive.namelist():
        return {}, False
    if sum(member.file_size for member in archive.infolist()) > _MAX_UNCOMPRESSED_BYTES:
        raise zipfile.BadZipFile(f"its uncompressed size exceeds the limit of {_MAX_UNCOMPRESSED_BYTES // 10**9} GB")
    workbook = archive.read("xl/workbook.xml")
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    paths = {link.get("Id"): str(PurePosixPath("/xl", link.get("Target", "")))[1:] for link in relationships}
    sheet_xml = {}
    for entry in ElementTree.fromstring(workbook).iterfind(".//{*}sheet"):
        relationship_id = next(value for key, value in entry.items() if key.endswith("}id"))
        sheet_xml[entry.get("name", "")] = archive.read(paths[relationship_id])
    return sheet_xml, b'fullCalcOnLoad="1"' in workbook


def _check_sheet_size(xml: bytes, location: str) -> None:
    """Limit the used range. Calamine allocates it densely, so one stray cell could exhaust memory."""
    cells = _FILLED_CELL.findall(xml)
    if not cells:
        return
    last_column = max({letters for letters, _ in cells}, key=_parse_column_letters)
    last_row = max(int(digits) for _, digits in cells)
    if _parse_column_letters(last_column) * last_row > MAX_CELLS:
        raise TableError(
            f"{location} extends to cell {last_column.decode()}{last_row}, above the limit of {MAX_CELLS:,} cells; "
            f"clear the stray cells, or choose another sheet with {format_option('sheet')}"
        )


def _mark_uncalculated(rows: list[list[Any]], xml: bytes, needs_recalculation: bool) -> None:
    """Mark the formulas without a cached value. Libraries that write formulas store no value, or 0 for all of them."""
    formulas = _FORMULA_CELL.finditer(xml) if b"f>" in xml else ()
    cached_values = {(match[1], int(match[2])): match[3] or b"" for match in formulas if b't="str"' not in match[0]}
    are_placeholders = needs_recalculation and set(cached_values.values()) <= {b"", b"0"}
    for (letters, row), value in cached_values.items():
        column = _parse_column_letters(letters)
        if (are_placeholders or not value) and row <= len(rows) and column <= len(rows[row - 1]):
            rows[row - 1][column - 1] = NOT_CALCULATED


def _parse_column_letters(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = number * 26 + letter - ord("A") + 1
    return number
