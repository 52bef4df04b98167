"""Read a `RawTable` from a data frame, a dict of columns or an Arrow stream."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from fastmnl._utils.errors import InputTypeError, TableError
from fastmnl.io.arrow import ArrowArray, is_dictionary_encoded
from fastmnl.io.raw_table import RawTable, build_mixed_column


def read_frame(frame: Any, label: str) -> RawTable:
    """Read `frame`. A lazy frame is computed, and a stream is consumed."""
    if hasattr(type(frame), "__dask_graph__"):
        frame = frame.compute()
    if hasattr(type(frame), "collect_schema") and hasattr(type(frame), "collect"):
        frame = frame.collect()
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        # pandas: named index levels become columns.
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(levels) if levels else frame
        column_names, columns = list(frame), [_convert_pandas_series(series) for _, series in frame.items()]
    elif isinstance(frame, Mapping):
        column_names, columns = list(frame), list(map(_convert_values, frame.values()))
    elif hasattr(type(frame), "get_columns"):
        column_names, columns = frame.columns, list(map(_convert_polars_series, frame.get_columns()))
    else:
        table = _read_stream(frame, label)
        column_names, columns = table.column_names, table.columns
    if len({len(column) for column in columns}) > 1:
        raise TableError(f"{label} has columns of different lengths")
    categorical = frozenset(index for index, column in enumerate(columns) if is_dictionary_encoded(column))
    return RawTable(list(map(str, column_names)), columns, categorical_positions=categorical)


def _read_stream(frame: Any, label: str) -> pa.Table:
    if not hasattr(frame, "__arrow_c_stream__"):
        raise InputTypeError(f"{label} must be a path, a list of paths or a data frame, not a {type(frame).__name__}")
    try:
        return pa.table(frame)
    except (pa.ArrowException, OSError) as error:
        raise TableError(f"{label} is not a readable Arrow stream: {error}") from None


def _convert_pandas_series(series: Any) -> ArrowArray:
    """Arrow probes a series for several protocols, which takes longer than converting its NumPy array."""
    is_numeric = isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf"
    return _convert_values(series.to_numpy() if is_numeric else series)


def _convert_values(values: Any) -> ArrowArray:
    with suppress(pa.ArrowException, TypeError, OverflowError):
        array = pa.array(values, from_pandas=True)
        # Extension types, such as pandas periods, can be formatted only by the library that defines them.
        if not isinstance(array.type, pa.BaseExtensionType):
            return array
    return build_mixed_column(list(values))


def _convert_polars_series(series: Any) -> ArrowArray:
    """Arrow has no 128-bit integers, and polars exports Python objects as their addresses."""
    if not series.dtype.is_object():
        with suppress(pa.ArrowException):
            return pa.chunked_array(series)
    return build_mixed_column(series.to_list())
