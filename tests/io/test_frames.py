"""Data frames, lazy frames and streams, and columns of unusual types."""

import io
import uuid
from datetime import timedelta
from decimal import Decimal

import dask.dataframe
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

import fastmnl

CATALOG = {"item": ["a", "b", "c"], "revenue": [9.0, 8.0, 1.0], "weight": [1.0, 2.0, 1.0]}
LOG = {"week": [1, 1, 2, 2, 3, 3], "item": ["a", "b"] * 3, "quantity": [30, 10, 33, 11, 27, 9]}
LAZY_SOURCES = {
    "LazyFrame": pl.LazyFrame,
    "Dask": lambda columns: dask.dataframe.from_pandas(pd.DataFrame(columns), npartitions=2),
    "RecordBatchReader": lambda columns: pa.table(columns).to_reader(max_chunksize=2),
}


def write_parquet(frame):
    content = io.BytesIO()
    if isinstance(frame, pa.Table):
        pa.parquet.write_table(frame, content)
    else:
        (frame.to_parquet if isinstance(frame, pd.DataFrame) else frame.write_parquet)(content)
    return io.BytesIO(content.getvalue())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", LAZY_SOURCES)
def test_lazy_source_is_read_by_every_entry_point(name):
    build_source = LAZY_SOURCES[name]
    assert fastmnl.optimize(build_source(CATALOG)).names == ["a", "b"]
    assert fastmnl.Solver(build_source(CATALOG))().revenue == pytest.approx(25 / 4)
    assert fastmnl.optimize(CATALOG, build_source(CATALOG)).names == ["a", "b"]
    assert fastmnl.expected_revenue(build_source(CATALOG), items=["a"]) == pytest.approx(4.5)
    evaluation = fastmnl.evaluate(build_source(CATALOG), proposal=build_source({"item": ["a", "b"]}))
    assert evaluation.gain == pytest.approx(25 / 4 - 26 / 5)
    assert fastmnl.fit_demand(build_source(LOG), no_purchase_share=0.5).weights == pytest.approx([0.75, 0.25], rel=0.01)


IDENTIFIERS = [uuid.UUID(int=index * 7**40) for index in (1, 2, 3)]


@pytest.mark.parametrize(
    "build_source",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda columns: write_parquet(pa.table(columns)),
        lambda columns: write_parquet(pd.DataFrame(columns)),
    ],
)
def test_uuid_items_have_canonical_names(build_source):
    assert fastmnl.optimize(build_source(CATALOG | {"item": IDENTIFIERS})).names == list(map(str, IDENTIFIERS[:2]))


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 16, 2), pd.Index([7, 3, 5]), pd.Index(["x", "y", "z"])])
def test_pandas_index_in_parquet_is_a_column(index):
    frame = pd.DataFrame(CATALOG).drop(columns="item").set_index(index.rename("item"))
    assert fastmnl.read_catalog(write_parquet(frame)).names == list(map(str, index))


def test_parquet_keeps_only_declared_columns_and_categories():
    frame = pd.DataFrame(CATALOG, index=[7, 3, 5]).assign(size=pd.Categorical(["1", "2", "1"]), width=["1", "2", "1"])
    table = fastmnl.read_catalog(write_parquet(frame)).table
    assert table.column_names == list(frame)
    assert [table.is_category(3), table.is_category(4)] == [True, False]


UNUSED_VALUES = {
    "list": [[1], [], None],
    "struct": [{"x": 1}, {"x": 2}, None],
    "duration": [timedelta(days=1), timedelta(0), None],
    "binary": [b"\xff", b"\xfe", None],
    "decimal": [Decimal("1.5"), Decimal(2), None],
    "null": [None] * 3,
}
UNUSED_SOURCES = {
    f"{name}-{build_frame.__module__}": (build_frame, values)
    for name, values in UNUSED_VALUES.items()
    for build_frame in (pd.DataFrame, pl.DataFrame, pa.table)
} | {"Int128": (pl.DataFrame, pl.Series([2**100, 1, None], dtype=pl.Int128))}


@pytest.mark.parametrize("is_parquet", [False, True])
@pytest.mark.parametrize("name", UNUSED_SOURCES)
def test_unused_column_has_no_effect(name, is_parquet):
    build_frame, values = UNUSED_SOURCES[name]

    def build_source(columns):
        frame = build_frame(columns | {"extra": values})
        return write_parquet(frame) if is_parquet else frame

    best = fastmnl.optimize(build_source(CATALOG))
    assert best.to_dict()["item"] == ["a", "b"]
    with_blank_row = {"item": ["a", "b", None], "revenue": [9, 8, None], "weight": [1, 2, None]}
    assert fastmnl.optimize(build_source(with_blank_row)).names == ["a", "b"]
    log = {"week": [1, 1, 2], "item": ["a", "b", "a"], "quantity": [3, 1, 4]}
    assert fastmnl.read_log(build_source(log)).purchases.sum() == 8


def test_unused_list_column_is_exported_as_text(cli):
    pa.parquet.write_table(pa.table(CATALOG | {"tags": [["x"], [], ["y", "z"]]}), "catalog.parquet")
    pd.DataFrame(LOG).to_csv("log.csv", index=False)
    result = cli("fit", "log.csv", "--catalog", "catalog.parquet", "--no-purchase-share", 0.5, as_json=True)
    assert [row["tags"] for row in result["rows"]] == ["['x']", "", "['y', 'z']"]


def test_list_column_is_rejected_as_items():
    with pytest.raises(fastmnl.TableError, match="column 'item': expected names, not list"):
        fastmnl.optimize(CATALOG | {"item": [["a"], ["b"], ["a", "b"]]})
