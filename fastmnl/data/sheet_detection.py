"""Detect a sheet of offers or pulls with results entered, without loading its experiment or policy."""

from collections.abc import Sequence
from pathlib import Path

from fastmnl._utils.errors import TableError
from fastmnl.io.columns import make_named_column
from fastmnl.io.raw_table import FULL_MATCH, NO_MATCH, ReadOptions
from fastmnl.io.sources import read_raw_table
from fastmnl.io.table import Table

_RESULT_OF_LABEL = {"offer": "purchases", "pull": "reward"}
"""The result column that goes with the label column of each sheet type."""
_BINARY_MAGICS = (b"PK", b"PAR1", b"\xd0\xcf", b"\x1f\x8b", b"BZh", b"\x28\xb5")
"""The magic numbers of workbooks, Parquet and compressed files."""
_HEAD_BYTES = 2**16


def is_filled_sheet(path: Path) -> bool:
    """Return whether a file has a sheet's header, and either some results or an error that prevents parsing them."""
    if not _may_be_sheet(path):
        return False
    has_header = False

    def score_header(cells: Sequence[str]) -> int:
        nonlocal has_header
        is_header = _find_result_column(cells) is not None
        has_header |= is_header
        return FULL_MATCH if is_header else NO_MATCH

    try:
        table = Table(read_raw_table(path, str(path), score_header, ReadOptions()), str(path))
        position = _find_result_column(table.column_names)
        return position is not None and not table.find_blanks(position).all()
    except TableError:
        return has_header


def _find_result_column(column_names: Sequence[str]) -> int | None:
    for label, result in _RESULT_OF_LABEL.items():
        positions = make_named_column(result).find_indices(column_names)
        if positions and make_named_column(label).find_indices(column_names):
            return positions[0]
    return None


def _may_be_sheet(path: Path) -> bool:
    """Screen the head of the file, so that a large output file is not parsed in full before it is overwritten."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    # Without its zero bytes, UTF-16 reads as ASCII.
    text = head.replace(b"\0", b"").lower()
    pairs = ((label.encode(), result.encode()) for label, result in _RESULT_OF_LABEL.items())
    return head.startswith(_BINARY_MAGICS) or any(label in text and result in text for label, result in pairs)
