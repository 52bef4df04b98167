"""Read one Parquet file, with the index that pandas keeps in its metadata."""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from fastmnl._utils.errors import TableError
from fastmnl.io.arrow import copy_to_arrow_buffer, from_numpy, from_strings, is_dictionary_encoded
from fastmnl.io.raw_table import RawTable

_MAX_ENCODED_BYTES_PER_VALUE = 8
"""Text that takes less space in the file has few distinct values."""
_MIN_THREADED_BYTES = 2**20
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def read_parquet(data: bytes, label: str) -> RawTable:
    try:
        try:
            table, schema = _read_columns(data)
        except pa.ArrowNotImplementedError:
            table, schema = _read_with_int128(data)
        range_indexes = _read_range_indexes(table)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise TableError(f"{label} is not a readable Parquet file: {error}") from None
    kept = [index for index, field in enumerate(schema) if not _is_row_number(field)]
    return RawTable(
        [*(schema[index].name for index in kept), *range_indexes],
        [*(_narrow_integers(table.column(index)) for index in kept), *range_indexes.values()],
        categorical_positions=frozenset(new for new, old in enumerate(kept) if is_dictionary_encoded(schema[old])),
    )


def _read_columns(data: bytes) -> tuple[pa.Table, pa.Schema]:
    """Return the table with its low-cardinality text dictionary-encoded, and the schema that the file declares."""
    buffer = copy_to_arrow_buffer(data)
    file = ParquetFile(pa.BufferReader(buffer))
    schema = file.schema_arrow
    text_names = {field.name for field in schema if field.type in (pa.string(), pa.large_string())}
    groups = map(file.metadata.row_group, range(min(1, file.num_row_groups)))
    encoded_names = [
        chunk.path_in_schema
        for group in groups
        for chunk in map(group.column, range(group.num_columns))
        if chunk.path_in_schema in text_names
        and chunk.total_uncompressed_size < _MAX_ENCODED_BYTES_PER_VALUE * chunk.num_values
    ]
    file = ParquetFile(pa.BufferReader(buffer), metadata=file.metadata, read_dictionary=encoded_names)
    return file.read(use_threads=len(data) >= _MIN_THREADED_BYTES), schema


def _read_with_int128(data: bytes) -> tuple[pa.Table, pa.Schema]:
    """Read a file whose embedded Arrow schema has the Int128 of polars, which Arrow rejects, without that schema."""
    head, _, tail = bytes(data).rpartition(b"ARROW:schema")
    table, schema = _read_columns(head + b"ARROW:unused" + tail)
    for index, field in enumerate(schema):
        if getattr(field.type, "tz", None):
            raise ValueError(f"the time zone of column {field.name!r} is unreadable beside an Int128 column; cast that")
        if field.type == pa.binary(16):
            cells = table.column(index).to_pylist()
            texts = [str(int.from_bytes(cell, "little", signed=True)) if cell else "" for cell in cells]
            table = table.set_column(index, field.name, from_strings(texts))
    return table, schema


def _narrow_integers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast int64 to int32 if every value fits. The next file then reuses the reader's larger buffers."""
    with suppress(pa.ArrowInvalid):
        if pa.types.is_int64(column.type):
            return column.cast(pa.int32())
    return column


def _is_row_number(field: pa.Field) -> bool:
    return pa.types.is_integer(field.type) and _UNNAMED_INDEX.fullmatch(field.name) is not None


def _read_range_indexes(table: pa.Table) -> dict[str, Any]:
    """Return each named `RangeIndex` as a column. pandas stores only its start, stop and step."""
    columns = {}
    for index in json.loads((table.schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", []):
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            values = range(index["start"], index["stop"], index["step"])
            # A partition or a filtered copy keeps the metadata of the whole frame.
            if len(values) == len(table):
                columns[str(index["name"])] = from_numpy(np.arange(values.start, values.stop, values.step))
    return columns
