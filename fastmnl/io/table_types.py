"""Distinguish tables from arrays without importing the table readers."""

import os
from collections.abc import Mapping
from typing import Any

from fastmnl._utils.typing import ByName

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".xlsx", ".xls", ".ods", ".gz", ".bz2", ".zst", ".zip")


def is_table(value: Any) -> bool:
    """Return whether `value` is a catalog, a log, or a source from which one can be read."""
    if type(value) in (list, tuple):
        return len(value) > 0 and _is_path(value[0]) and all(map(_is_path, value))
    if isinstance(value, str | os.PathLike | Mapping | ByName):
        return True
    return hasattr(type(value), "columns") or hasattr(type(value), "read") or hasattr(type(value), "read_all")


def _is_path(element: Any) -> bool:
    """Distinguish a path in a list from the name of an item or a column, which may equal that of a file."""
    if isinstance(element, str):
        return element.lower().endswith(_TABLE_SUFFIXES) or (os.sep in element and os.path.exists(element))
    return hasattr(element, "__fspath__")
