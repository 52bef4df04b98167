"""Convert the candidates of a request, which are names or indices, to indices of the catalog."""

import struct
from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, Literal

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl.data.series import format_labels
from fastmnl.io.names import ABSENT, IndexArray, Indices, contains_names, normalize_name

type CandidateType = Literal["index", "name"] | None

_MAX_DIGIT_COUNT = 40
_UNORDERED_TYPES = (str, set, frozenset, dict)
_WORD = np.dtype(np.int64)


class ItemIndex:
    """The rows of a catalog by name. Unlike `Names`, it takes constant time for an unknown name.

    `names` is a list, a pandas index, or None. `candidate_type` says what integer candidates are.
    """

    def __init__(self, item_count: int, names: Any, candidate_type: CandidateType) -> None:
        if candidate_type not in (None, "index", "name"):
            raise InputError(f"candidate_type is {candidate_type!r}, but must be 'index', 'name' or None")
        if candidate_type == "name" and names is None:
            raise InputError("candidate_type is 'name', but revenues is neither a catalog nor a Series with names")
        self._item_count = item_count
        self._names = names
        self._candidate_type = candidate_type
        if isinstance(names, list) and candidate_type != "index":
            _ = self._has_collisions  # Builds the hash tables, so that the first request does not.

    def find_candidates(self, candidates: Any) -> tuple[IntArray, list[Any]]:
        """Return the index of each candidate, or ABSENT, and the unknown candidates."""
        if type(candidates) is np.ndarray and candidates.dtype.kind == "i" and candidates.ndim == 1:
            return self._find_integers(np.ascontiguousarray(candidates, _WORD))
        if isinstance(candidates, _UNORDERED_TYPES) or not hasattr(candidates, "__len__"):
            raise InputTypeError(
                f"candidates is a {type(candidates).__name__}, but must be a list or an array of names or indices"
            )
        if isinstance(candidates, (Indices, IndexArray)):
            return self._check_range(_as_integers(candidates)), []
        values = as_sequence(candidates)
        if contains_names(values):
            return self._look_up("candidates", values, self._row_by_name)
        if self._candidate_type == "name" and isinstance(values, list):
            return self._look_up("candidates", values, self._row_by_number)
        return self._find_integers(_as_integers(values))

    def _find_integers(self, integers: IntArray) -> tuple[IntArray, list[Any]]:
        if self._candidate_type == "name" or (self._candidate_type is None and self._are_names(integers)):
            return self._look_up("candidates", integers.tolist(), self._row_by_number)
        return self._check_range(integers), []

    def find_available(self, available: Any) -> tuple[IntArray, list[Any]]:
        """Return the distinct, ascending rows of the names in `available`, and the unknown names."""
        names = [available] if isinstance(available, str) else list(as_sequence(available))
        repeated_rows: list[int] = []
        if names and (repeated := self._tables[1]):
            repeated_rows = [row for name in names for row in repeated.get(name, ())]
            names = [name for name in names if name not in repeated]
        rows, unknown = self._look_up("available", names, self._row_by_name if names else {})
        rows = np.sort(np.concatenate([rows, np.array(repeated_rows, np.int64)]))
        return rows[np.diff(rows, prepend=ABSENT) != 0], unknown

    def describe_item(self, row: int) -> str:
        return str(row) if self._names is None else repr(str(self._names[row]))

    def _are_names(self, integers: IntArray) -> bool:
        """Return whether `integers` are names. The result never depends on a guess between two catalog items."""
        if self._names is None or not (self._row_by_number or self._has_collisions) or not integers.size:
            return False
        if self._has_collisions:
            raise InputError(
                "candidates holds integers, which is ambiguous: some item names are the indices of other items; "
                "give the Solver candidate_type='name' or candidate_type='index', or pass the names as strings"
            )
        is_index = (integers >= 0) & (integers < self._item_count)
        return not is_index.any() or any(number in self._row_by_number for number in integers[~is_index].tolist())

    def _check_range(self, indices: IntArray) -> IntArray:
        # As unsigned integers, negative indices are the largest. `argmax` has a third of the overhead of `max`.
        if indices.size and not 0 <= indices[indices.view(np.uint64).argmax()] < self._item_count:
            is_valid = (indices >= 0) & (indices < self._item_count)
            checks.check_elements("candidates", indices, is_valid, f"an index from 0 to {self._item_count - 1}")
        return indices

    def _look_up(self, argument: str, keys: Sequence[Any], table: dict[Any, int]) -> tuple[IntArray, list[Any]]:
        try:
            # These calls loop in C, and take half the time of `numpy.array` on a list comprehension.
            return np.frombuffer(struct.pack(f"{len(keys)}q", *itemgetter(*keys)(table)), _WORD), []
        except KeyError, TypeError:  # An unknown or unhashable key, or fewer than two keys.
            pass
        try:
            rows = np.array([table.get(key, ABSENT) for key in keys], _WORD)
        except TypeError:
            raise InputTypeError(f"{argument} must be one-dimensional") from None
        for index in np.flatnonzero(rows == ABSENT).tolist():
            rows[index] = self._find_variant(argument, keys[index], is_text=table is self._row_by_name)
        return rows, [keys[index] for index in np.flatnonzero(rows == ABSENT).tolist()]

    def _find_variant(self, argument: str, key: Any, *, is_text: bool) -> int:
        """Return the row of a name that differs from `key` by Unicode normalization or leading zeros, or ABSENT."""
        if not isinstance(key, str if is_text else int | np.integer):
            raise InputTypeError(f"{argument} mixes names with {key!r}; give only strings, or only integers")
        name = normalize_name(str(key))
        if name in self._tables[1]:
            raise InputError(f"{argument} holds {name!r}, which is on several rows of the catalog; pass row indices")
        return self._row_by_name.get(name, self._row_by_number.get(_parse_integer(name), ABSENT))

    @cached_property
    def _tables(self) -> tuple[dict[str, int], dict[str, list[int]]]:
        """The row of each name that occurs once, and the rows of each repeated name, as in a price ladder."""
        if self._names is None:
            raise InputTypeError("items are given by name, but revenues is neither a catalog nor a Series with names")
        names = self._names if isinstance(self._names, list) else format_labels(self._names)
        names = list(map(normalize_name, names))
        row_by_name = dict(zip(names, range(len(names)), strict=True))
        repeated: dict[str, list[int]] = {}
        if len(row_by_name) < len(names):
            for row, name in enumerate(names):
                if row_by_name[name] != row:
                    repeated.setdefault(name, []).append(row)
            for name, rows in repeated.items():
                rows.append(row_by_name.pop(name))
        return row_by_name, repeated

    @cached_property
    def _row_by_name(self) -> dict[str, int]:
        return self._tables[0]

    @cached_property
    def _row_by_number(self) -> dict[int | None, int]:
        """The row of each integer name. The number 7 names "7", or else the only name such as "007"."""
        rows: dict[int | None, int] = {}
        for name in filter(str.isdecimal, self._row_by_name):
            if (number := _parse_integer(name)) is not None:
                rows[number] = self._row_by_name.get(str(number), ABSENT) if number in rows else self._row_by_name[name]
        return {number: row for number, row in rows.items() if row != ABSENT} if ABSENT in rows.values() else rows

    @cached_property
    def _has_collisions(self) -> bool:
        """Whether some name is the index of another item."""
        repeated = ((_parse_integer(name), ABSENT) for name in self._tables[1])
        pairs = (pair for source in (self._row_by_number.items(), repeated) for pair in source)
        return any(number is not None and number < self._item_count and number != row for number, row in pairs)


def as_sequence(values: Any) -> Any:
    """Return `values` as a list, a tuple or a numeric array."""
    if isinstance(values, list | tuple):
        return values
    array = np.asarray(values if hasattr(values, "__array__") else list(values))
    return array.tolist() if array.dtype.kind in "OUT" else array


def _as_integers(candidates: Any) -> IntArray:
    array = checks.check_numeric("candidates", candidates)
    if array.dtype.kind == "b":
        raise InputTypeError("candidates must hold names or indices, not a boolean mask; pass a mask as available")
    return checks.check_integers("candidates", array, minimum=None)


def _parse_integer(name: str) -> int | None:
    return int(name) if name.isdecimal() and len(name) <= _MAX_DIGIT_COUNT else None
