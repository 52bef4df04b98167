"""Combine several files into one table: a list of paths, or a directory with Hive partitions such as store=3/."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from fastmnl._utils.errors import TableError
from fastmnl._utils.files import PathLike
from fastmnl.io.arrow import ArrowArray, from_numpy, from_strings
from fastmnl.io.casting import as_mixed_column, is_text, normalize_array_type
from fastmnl.io.columns import normalize_column_name
from fastmnl.io.raw_table import FilePart, RawTable

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_TRANSACTION_LOG_DIRECTORIES = {"_delta_log", ".hoodie"}


def list_files(paths: Sequence[PathLike], label: str) -> list[Path]:
    """Return the non-empty files of `paths` in order, with each directory replaced by its data files."""
    files: dict[str, Path] = {}
    for file in (file for path in paths for file in _iter_files(Path(path))):
        if files.setdefault(os.path.realpath(file), file) is not file:
            raise TableError(f"{label} includes the file {file} twice")
    nonempty_files = [file for file in files.values() if file.stat().st_size or not file.is_file()]
    if not nonempty_files:
        raise TableError(f"{label} has no data files")
    return nonempty_files


def _iter_files(path: Path) -> Iterator[Path]:
    """Skip hidden files and metadata such as _SUCCESS, as Spark and Arrow do."""
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if child.name in _TRANSACTION_LOG_DIRECTORIES:
            raise TableError(
                f"{path} has a transaction log ({child.name}), so its files may include deleted rows; "
                "read it with its own library and pass the frame, or export it"
            )
        if not child.name.startswith((".", "_", "~$")) or ("=" in child.name and child.is_dir()):
            yield from _iter_files(child)


def parse_partitions(file: Path) -> dict[str, str]:
    """Return the key and the value of each directory key=value in the path `file`."""
    pairs = (part.split("=", 1) for part in file.parent.parts if "=" in part)
    return {unquote(key): "" if value == _NULL_PARTITION else unquote(value) for key, value in pairs}


def add_partition_columns(raw_table: RawTable, file: Path) -> RawTable:
    """Append a text column for each partition key of `file`, unless the file has that column."""
    values = parse_partitions(file)
    file_column_names = set(map(normalize_column_name, raw_table.column_names))
    added = {name: value for name, value in values.items() if normalize_column_name(name) not in file_column_names}
    if not (added and raw_table.columns):
        return raw_table
    codes = from_numpy(np.zeros(len(raw_table.columns[0]), np.int8))
    columns = [pa.DictionaryArray.from_arrays(codes, from_strings([value]), safe=False) for value in added.values()]
    return raw_table._replace(column_names=[*raw_table.column_names, *added], columns=[*raw_table.columns, *columns])


def concatenate_tables(raw_tables: Sequence[RawTable], files: Sequence[Path]) -> RawTable:
    """Concatenate the tables of `files`, matching their columns by name."""
    first = raw_tables[0]
    columns_by_file = list(map(_index_columns, raw_tables))
    for file, raw_table, columns in zip(files, raw_tables, columns_by_file, strict=True):
        if columns.keys() != columns_by_file[0].keys() or bool(raw_table.columns) != bool(first.columns):
            raise TableError(
                f"{file} has the columns {', '.join(raw_table.column_names)[:300]}, but {files[0]} has "
                f"{', '.join(first.column_names)[:300]}; the files of one table must have the same columns"
            )
    if not first.columns:
        return first
    separators = {raw_table.separator: file for file, raw_table in zip(files, raw_tables, strict=True)}
    separators.pop("", None)
    if len(separators) > 1:
        raise TableError(
            f"{' and '.join(map(str, separators.values()))} have different delimiters, so their decimal marks may "
            "differ too; export them in one format"
        )
    return first._replace(
        columns=[_concatenate_arrays([columns[key] for columns in columns_by_file]) for key in columns_by_file[0]],
        separator=next(iter(separators), ""),
        parts=tuple(
            FilePart(str(file), raw_table.first_row, len(raw_table.columns[0]))
            for file, raw_table in zip(files, raw_tables, strict=True)
        ),
    )


def _index_columns(raw_table: RawTable) -> dict[tuple[str, int], ArrowArray]:
    """Key each column by its name and the occurrence of that name. The unit stays: Price ($) is not Price (€)."""
    occurrences: Counter[str] = Counter()
    columns = {}
    for index, name in enumerate(name.strip().casefold() for name in raw_table.column_names):
        occurrences[name] += 1
        columns[name, occurrences[name]] = raw_table.columns[index] if raw_table.columns else None
    return columns


def _concatenate_arrays(arrays: list[ArrowArray]) -> ArrowArray:
    """Concatenate `arrays` without copying, after casting them to a common type if their types differ."""
    if len({array.type for array in arrays}) > 1:
        arrays = _cast_to_common_type(list(map(normalize_array_type, arrays)))
    return pa.chunked_array([chunk for array in arrays for chunk in getattr(array, "chunks", [array])], arrays[0].type)


def _cast_to_common_type(arrays: list[ArrowArray]) -> list[ArrowArray]:
    if all(map(is_text, arrays)):
        return [array.cast(pa.string()) for array in arrays]
    with suppress(pa.ArrowException):
        schema = pa.unify_schemas([pa.schema([("", array.type)]) for array in arrays], promote_options="permissive")
        return [array.cast(schema[0].type) for array in arrays]
    return list(map(as_mixed_column, arrays))
