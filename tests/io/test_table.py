"""Every source format, and the errors for invalid tables."""

import io
from pathlib import Path

import pandas as pd
import pytest

from tests.io.sample_tables import CLEAN, NAMES, build_workbook

EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
REVENUE = (1299.5 * 0.02 + 40 + 2350.75 * 0.011 + 38 + 70) / 1.221
FRAME = pd.read_csv(io.StringIO(CLEAN), dtype={"item": str}, keep_default_na=False)
ROWS = [list(FRAME.columns), *FRAME.to_numpy().tolist()]
FORMATS = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows-1252": EUROPEAN.replace("1299,5", "1.299,50 €").replace("\n", "\r\n").encode("cp1252"),
    "UTF-8 signs": EUROPEAN.replace("1299,5", "1.299,50\u202f€").encode(),
    "UTF-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac lines": CLEAN.replace("\n", "\r").encode(),
    "header variants": CLEAN.replace("item,revenue,weight", " ITEM ,Revenue ($),Weight").encode(),
    "title and blank rows": ("Spring range, 2027\n\n" + CLEAN.replace("\n", "\n\n,,\n")).encode(),
    "currency": CLEAN.replace("1299.5", '"$1,299.50"').replace("2350.75", "2 350.75").replace("0.05", "5%").encode(),
    "typed by hand": CLEAN.replace(",", ", ").replace("800", '"800"').replace("0.04", "0.04,").encode(),
    "Excel": build_workbook(notes=[["read me"]], range=[["Spring range"], [], *ROWS]),
    "Parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_matches_clean_csv(cli, monkeypatch, form):
    Path("catalog").write_bytes(FORMATS[form])
    result = cli("optimize", "catalog", as_json=True)
    assert result["items"] == NAMES
    assert result["revenue"] == pytest.approx(REVENUE)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FORMATS[form])))
    assert cli("optimize", "-", as_json=True) == result


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item;revenue;weight\na;1,234;1\n", "row 2, column 'revenue': '1,234' could have a decimal mark or"),
        ("item;revenue;weight\na;1.234;1\n", "row 2, column 'revenue': '1.234' could have a decimal mark or"),
        ("Title\nitem,revenue,weight\n\na,1,1\nb,x,1\n", "row 5, column 'revenue': 'x' is not a number"),
        ("item,revenue,weight\na,1,-1\n", "row 2, column 'weight': '-1' must be at least 0"),
        ("item,revenue,weight\na,1\n", "row 2, column 'weight': the cell is empty"),
        ("item,revenue,weight\na,1,nan\n", "row 2, column 'weight': 'nan' is not a finite"),
        ("item,revenue,weight\na,1,5,1\n", "row 2: the row has 4 fields"),
        ('revenue,weight,item\n1,1,"a\n2,2,b\n', "row 2: an unclosed quotation mark"),
        ("item,revenue,weight\na,$1,1\nb,£1,1\n", "row 3, column 'revenue': '£1' has a different currency"),
        ("item,revenue,weight\na,1,1\na,2,1\n", "row 3, column 'item': 'a' is listed twice"),
        ("item,revenue,weight\na,1,1\nTotal,3,4\n", "row 3, column 'item': 'Total' looks like a row of totals"),
        ("item,revenue,Revenue,weight\na,1,1,1\n", "2 columns named 'revenue'"),
        ("item,revenue,weight,utility\na,1,1,1\n", "choose with --weight-column"),
        ("sku,revenue,weight\na,1,1\n", "no column 'item' (it has: sku, revenue, weight); name it with --item-column"),
        ("item,revenue\na,1\n", "no column 'weight' or 'utility'"),
        ("item,revenue,weight\n", "no items"),
        ("item,revenue,Weight [lb]\na,1,1\n", "looks like what the items weigh"),
        ("item,revenue,weight,Weight unit\na,1,1,kg\n", "beside weight_unit, this looks like what the items weigh"),
        ("", "is empty"),
        (b"\x89PNG\0\0", "is not a table"),
        (b"PAR1 cut short", "not a readable Parquet file"),
        (FORMATS["Excel"][:200], "not a readable workbook"),
        (build_workbook(old=ROWS, new=ROWS), "choose one with --sheet"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_errors_name_the_file_row_and_column(cli, content, message):
    Path("catalog.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    error = cli("optimize", "catalog.csv", fails=True)
    assert error.startswith("error: catalog.csv")
    assert message in error
