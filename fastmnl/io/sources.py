"""Read a `RawTable` from paths, a file object or a data frame. All table input goes through this module."""

import mmap
import os
import sys
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from fastmnl._utils.errors import TableError
from fastmnl._utils.files import PathLike
from fastmnl._utils.typing import TableSource
from fastmnl.io.delimited import read_delimited
from fastmnl.io.frames import read_frame
from fastmnl.io.partitions import add_partition_columns, concatenate_tables, list_files, parse_partitions
from fastmnl.io.raw_table import HeaderScorer, RawTable, ReadOptions
lazy from fastmnl.io.parquet import read_parquet
lazy from fastmnl.io.workbook import ARCHIVE_ERRORS, read_workbook

MAX_BYTES = 2_000_000_000
_MIN_MMAP_BYTES = 2**25
"""Larger files are memory-mapped, because a copy would be a significant part of the read time."""
_PARQUET_MAGIC = b"PAR1"
_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def describe_source(source: TableSource, kind: str) -> str:
    """Return the label of `source` in messages. An in-memory source is "the `kind`"."""
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else os.fspath(source)
    if paths := _get_paths(source):
        return os.fspath(paths[0]) if len(paths) == 1 else f"the {kind} ({paths[0]} to {paths[-1]})"
    return f"the {kind}"


def read_raw_table(source: TableSource, label: str, score_header: HeaderScorer, read_options: ReadOptions) -> RawTable:
    if paths := _get_paths(source):
        return _read_files(list_files(paths, label), label, score_header, read_options)
    if isinstance(source, str | os.PathLike) or hasattr(type(source), "read"):
        return _read_file(source, label, score_header, read_options)
    return read_frame(source, label)


def _get_paths(source: Any) -> Sequence[PathLike]:
    """Return the paths of a source that has several files, which is a directory or a list; otherwise none."""
    if isinstance(source, str | os.PathLike):
        return [source] if source != "-" and os.path.isdir(source) else []
    is_path_list = isinstance(source, list | tuple) and all(isinstance(path, str | os.PathLike) for path in source)
    return source if is_path_list else []


def _read_files(files: list[Path], label: str, score_header: HeaderScorer, read_options: ReadOptions) -> RawTable:
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise TableError(f"{label} is larger than the limit of {MAX_BYTES // 10**9} GB")

    def read_part(file: Path) -> RawTable:
        partition_names = list(parse_partitions(file))
        raw_table = _read_file(file, str(file), lambda cells: score_header([*cells, *partition_names]), read_options)
        return add_partition_columns(raw_table, file)

    with ThreadPoolExecutor(pa.cpu_count()) as executor:
        return concatenate_tables(list(executor.map(read_part, files)), files)


def _read_file(source: Any, label: str, score_header: HeaderScorer, read_options: ReadOptions) -> RawTable:
    data = _read_bytes(source, label)
    if data[:4] in _WORKBOOK_MAGICS:
        return read_workbook(bytes(data), label, score_header, read_options.sheet)
    if read_options.sheet is not None:
        raise TableError(f"{label} is not a workbook, so it has no sheet {read_options.sheet!r}")
    if data[:4] == _PARQUET_MAGIC:
        return read_parquet(data, label)
    return read_delimited(data, label, score_header, read_options.encoding)


def _read_bytes(source: Any, label: str) -> Any:
    if source == "-":
        source = sys.stdin.buffer
    if not isinstance(source, str | os.PathLike):
        return _read_with_size_limit(source, label)
    suffix = Path(source).suffix.lower()
    with open(source, "rb") as file:
        try:
            if suffix == ".zip":
                return _read_single_zip_member(file, label)
            if suffix in _COMPRESSIONS:
                return _read_with_size_limit(pa.CompressedInputStream(file, _COMPRESSIONS[suffix]), label)
        except ARCHIVE_ERRORS as error:
            raise TableError(f"{label} cannot be decompressed: {error}") from None
        if _MIN_MMAP_BYTES <= os.fstat(file.fileno()).st_size <= MAX_BYTES:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return _read_with_size_limit(file, label)


def _read_single_zip_member(file: BinaryIO, label: str) -> bytes:
    archive = zipfile.ZipFile(file)
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(members) != 1:
        raise TableError(f"{label} contains {len(members)} files, but must contain 1; extract the table first")
    return _read_with_size_limit(archive.open(members[0]), label)


def _read_with_size_limit(file: Any, label: str) -> bytes:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise TableError(f"{label} is larger than the limit of {MAX_BYTES // 10**9} GB")
    return data.encode() if isinstance(data, str) else data
