"""Names in output files and in the terminal."""

import csv
import io
from pathlib import Path

import openpyxl
import pytest

import fastmnl
from fastmnl.io.writers import to_workbook
from tests.io.sample_tables import CLEAN, NAMES


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
def test_names_round_trip_as_text(cli, suffix):
    Path("catalog.csv").write_text(CLEAN, "utf-8")
    cli("optimize", "catalog.csv", "-o", f"best.{suffix}")
    assert cli("optimize", f"best.{suffix}", as_json=True)["items"] == NAMES
    if suffix == "xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook("best.xlsx").active["A"]} == {"s"}
    if suffix == "csv":
        assert [row[0] for row in csv.reader(Path("best.csv").read_text("utf-8-sig").splitlines())][-1] == "'=SUM(A1)"


def test_terminal_output_escapes_control_sequences(cli):
    Path("catalog.csv").write_text("item,revenue,weight\n\x1b[2J[bold]x,1,1\n")
    assert "\\x1b[2J[bold]x" in cli("optimize", "catalog.csv")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"note": ["x" * 32_768]}, "column 'note' has 32,768 characters"),
        ({"note": ["\N{TEACUP WITHOUT HANDLE}" * 16_384]}, "32,768 characters"),
        ({"x" * 32_768: [1]}, "32,768 characters"),
        ({str(index): [1] for index in range(16_385)}, "16,385 columns"),
        ({"count": [1] * 2**20}, "1,048,576 rows"),
    ],
)
def test_workbook_above_a_limit_is_rejected(columns, message):
    with pytest.raises(fastmnl.InputError, match=message):
        to_workbook(columns)


def test_workbook_at_the_limits_is_complete(monkeypatch):
    monkeypatch.setattr("fastmnl.io.writers.MAX_EXCEL_ROWS", 1)
    columns = {str(index): [index] for index in range(16_383)} | {"note": ["x" * 32_767]}
    header, row = openpyxl.load_workbook(io.BytesIO(to_workbook(columns))).active.values
    assert dict(zip(header, ([cell] for cell in row), strict=True)) == columns
