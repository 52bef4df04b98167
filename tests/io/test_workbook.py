"""Excel workbooks."""

import io
import zipfile

import openpyxl
import pandas as pd
import pytest

import fastmnl
from tests.io.sample_tables import build_workbook

HEADER = ["item", "revenue", "weight"]


def test_typed_numbers_are_not_parsed_as_text():
    mixed = io.BytesIO(build_workbook(store=[HEADER, ["a", 1.125, 1], ["b", "2,50", 1]]))
    assert fastmnl.read_catalog(mixed).revenues.tolist() == [1.125, 2.5]
    parquet = io.BytesIO(pd.DataFrame({"item": ["a"], "revenue": [1.125]}).to_parquet())
    assert fastmnl.read_catalog(parquet, decimal=",").revenues.tolist() == [1.125]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["b", "#N/A", 1], "row 3, column 'revenue': '#N/A' is not a number"),
        (["#REF!", "#REF!", "#REF!"], "row 3, column 'item': '#REF!' is a spreadsheet error"),
        (["b", "=1+1", 1], "row 3, column 'revenue': the formula has no stored value"),
    ],
)
def test_error_values_and_uncached_formulas_are_rejected(row, message):
    with pytest.raises(fastmnl.TableError, match=message):
        fastmnl.optimize(io.BytesIO(build_workbook(store=[HEADER, ["a", 1, 1], row])))


def test_hidden_sheet_and_oversized_range_are_rejected(tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(build_workbook(store=[HEADER, ["a", 1, 1]])))
    book["store"].sheet_state = "hidden"
    book.save(tmp_path / "hidden.xlsx")
    with pytest.raises(fastmnl.TableError, match="only on the hidden sheet 'store'"):
        fastmnl.read_catalog(tmp_path / "hidden.xlsx")
    book.active["XFD1048576"] = 1
    book.save(tmp_path / "stray.xlsx")
    with pytest.raises(fastmnl.TableError, match="extends to cell XFD1048576"):
        fastmnl.read_catalog(tmp_path / "stray.xlsx")
    assert fastmnl.read_catalog(tmp_path / "stray.xlsx", sheet="store").names == ["a"]


@pytest.mark.parametrize("compression", [None, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD])
def test_damaged_archive_raises_table_error(tmp_path, compression):
    """Invert bytes throughout a workbook or a .zip file. The damage is either harmless or reported."""
    path = tmp_path / ("catalog.xlsx" if compression is None else "catalog.zip")
    if compression is None:
        path.write_bytes(build_workbook(store=[HEADER, ["a", 3, 1]]))
    else:
        with zipfile.ZipFile(path, "w", compression) as archive:
            archive.writestr("catalog.csv", "item,revenue,weight\na,3,1\n")
    content = path.read_bytes()
    error_count = 0
    for index in range(0, len(content), 1 + len(content) // 300):
        path.write_bytes(content[:index] + bytes([content[index] ^ 255]) + content[index + 1 :])
        try:
            assert fastmnl.read_catalog(path).revenues.tolist() == [3]
        except fastmnl.TableError:
            error_count += 1
    assert error_count > 20
