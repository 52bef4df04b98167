"""Type aliases that public signatures share."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Frame(Protocol):
    """A pandas, polars, Dask or Arrow frame, or a polars `LazyFrame`."""

    @property
    def columns(self) -> Iterable[object]: ...


class BatchReader(Protocol):
    """An Arrow `RecordBatchReader`."""

    def read_all(self) -> Frame: ...


class ByName:
    """Marks an object that identifies its items by name, and so must never be read by position."""


type Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""A file, a directory of files, or a list of those."""
type TableSource = Paths | IO[bytes] | IO[str] | Frame | BatchReader | Mapping[Any, object] | ByName
"""Paths, "-" for standard input, an open file, a frame, a stream, a dict of columns, or a catalog, log or demand."""
type RandomSource = np.random.SeedSequence | np.random.BitGenerator | np.random.Generator
type Seed = int | Sequence[int] | np.integer | NDArray[np.integer] | RandomSource | None
"""Any argument of `numpy.random.default_rng`."""
type Items = ArrayLike | Iterable[str] | Iterable[int]
"""One or several items or arms, by name or by index; for availability, also a boolean mask."""
type Labels = Iterable[object]
"""One distinct label per item or arm. Each is converted to a name by `str`."""
type GroupLimits = ArrayLike | Mapping[Any, int]
"""One limit for all groups, one per group index, or one per group name."""
type ColumnNames = str | Sequence[str]
