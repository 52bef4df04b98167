"""Tables of several files: partitioned directories and lists of paths."""

from pathlib import Path

import pandas as pd
import pytest

import fastmnl
from fastmnl.io.table_types import is_table

LOG = pd.DataFrame(
    [
        (f"2026-05-{day:02}", store, item, multiplier * (10 + day % 3))
        for day in range(1, 9)
        for store in ("007", "New York/5th")
        for item, multiplier in (("tea", 3), ("mate", 1))
    ],
    columns=["date", "store", "item", "quantity"],
)


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)


def get_sales(log):
    offers = [name for name, size in zip(log.offer_names(), log.offers.sizes, strict=True) for _ in range(size)]
    return sorted(zip(offers, [log.names[item] for item in log.offers.items], log.purchases.tolist(), strict=True))


@pytest.mark.parametrize("keys", [["date"], ["store", "date"], ["item"]])
def test_partitioned_parquet_matches_frame(tmp_path, keys):
    LOG.to_parquet(tmp_path, partition_cols=keys)
    write_files(tmp_path, {"_SUCCESS": "", ".part-0.crc": "x", "_temporary/part-0": "x"})
    expected = get_sales(fastmnl.read_log(LOG))
    assert get_sales(fastmnl.read_log(tmp_path)) == expected
    assert get_sales(fastmnl.read_log(sorted(map(str, tmp_path.rglob("*.parquet"))))) == expected


def test_long_parquet_files_with_nulls_and_repeated_text_match_frame(tmp_path):
    """Each file has its own dictionary, and the short one has none."""
    frame = pd.concat([LOG] * 50, ignore_index=True).assign(order=range(1600), comment=["gift", None] * 800)
    for name, part in {"a": frame[:801], "b": frame[801:1599][::-1], "c": frame[1599:]}.items():
        part.to_parquet(tmp_path / f"{name}.parquet", row_group_size=500)
    assert get_sales(fastmnl.read_log(tmp_path)) == get_sales(fastmnl.read_log(frame))
    long_files = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    assert get_sales(fastmnl.read_log(long_files)) == get_sales(fastmnl.read_log(frame[:1599]))


def test_command_reads_directory_and_rejects_output_inside_it(cli):
    LOG.to_parquet("sales", partition_cols=["date"])
    arguments = ["fit", "sales", "--no-purchase-share", 0.5]
    assert cli(*arguments, as_json=True)["weights"] == pytest.approx([0.75, 0.25], rel=0.01)
    assert "inside the input directory" in cli(*arguments, "-o", "sales/fitted.csv", fails=True)


def test_files_may_differ_in_format_column_order_and_type(tmp_path):
    pd.DataFrame({"item": [1], "revenue": [9], "weight": [1]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"weight": [2.0], "item": [2**60 + 1], "revenue": [8.125]}).to_parquet(tmp_path / "b.parquet")
    write_files(tmp_path, {"c.csv": "Item;Weight;Revenue\nx;1;7,5\n"})
    assert fastmnl.read_catalog([tmp_path / "a.parquet", tmp_path / "b.parquet"]).revenues.tolist() == [9, 8.125]
    assert fastmnl.read_catalog(tmp_path).revenues.tolist() == [9, 8.125, 7.5]
    assert fastmnl.optimize(sorted(map(str, tmp_path.iterdir()))).names == ["1", str(2**60 + 1), "x"]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"a.csv": "item,revenue\na,1\n", "b.csv": "item,revenue\nb,1\nc,x\n"}, "b.csv, row 3, column 'revenue'"),
        ({"a.csv": "item,revenue\na,1\n", "b.csv": "item,price\nb,1\n"}, "must have the same columns"),
        ({"a.csv": "item,revenue\na,1\n", "notes.txt": "Exported on Monday\n"}, "notes.txt has the columns"),
        ({"a.csv": "item,revenue\na,1\n", "b.csv": "item;revenue\nb;1\n"}, "different delimiters"),
        ({"item=__HIVE_DEFAULT_PARTITION__/a.csv": "revenue\n1\n"}, "column 'item': the cell is empty"),
        ({"a.csv": "item,revenue\na,1\n", "_delta_log/0.json": "{}"}, "may include deleted rows"),
        ({"_SUCCESS": ""}, "has no data files"),
    ],
)
def test_invalid_directory_is_rejected(tmp_path, contents, message):
    write_files(tmp_path, contents)
    with pytest.raises(fastmnl.TableError, match=message):
        fastmnl.read_catalog(tmp_path).revenues.sum()


def test_repeated_file_is_rejected(tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(fastmnl.TableError, match="twice"):
        fastmnl.read_log([tmp_path, tmp_path / "log.csv"])


def test_list_of_names_is_not_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"tea/part-0": "x"})
    assert not any(map(is_table, [[], [1.0], ["tea"], ["1/2 pint"], ["a.csv", "tea"]]))
    assert all(map(is_table, [["tea/part-0"], [Path("tea")], ("a.csv", "b.PARQUET")]))
