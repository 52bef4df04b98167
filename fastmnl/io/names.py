"""Map the names of items or arms to indices, with Unicode and numeric normalization."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from decimal import Context, Decimal
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InputError, InputTypeError

ABSENT = -1
"""The index returned for a name that is not found."""

_MAX_SUGGESTION_CANDIDATES = 20_000
_QUIET_CONTEXT = Context(traps=[])
"""Text that is not a number parses as NaN, which is several times as fast as raising an exception."""


def normalize_name(name: str) -> str:
    """Apply Unicode NFC normalization and replace no-break spaces, so that identical-looking names compare equal."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", name).replace("\xa0", " ")


def _normalize_names(names: list[str]) -> list[str]:
    return names if all(map(str.isascii, names)) else list(map(normalize_name, names))


def contains_names(values: Any) -> bool:
    """Return whether `values` identifies items by strings. See `resolve_integers` for numbers."""
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OUT":
        return False
    try:
        return isinstance(values, str) or isinstance(next(iter(values), None), str)
    except TypeError:
        return False


def format_label(label: Any) -> str:
    """Return a pandas label as a name. The float 7.0 is the name 7."""
    if isinstance(label, tuple):
        return str(tuple(map(format_label, label)))
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


class Indices(tuple[int, ...]):
    """Marks integers as 0-based indices, where item names such as SKUs are integers too.

    Examples
    --------
    >>> catalog = {"item": [1, 2, 3], "revenue": [9, 8, 7], "weight": [1, 1, 1]}
    >>> fastmnl.optimize(catalog, capacity=1, include=fastmnl.Indices([2])).names
    ['3']
    """

    __slots__ = ()


class IndexArray(np.ndarray[Any, np.dtype[np.int64]]):
    """The array form of `Indices`, which results use where item names are integers too. Slices keep the mark."""

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Arithmetic drops the mark: `items + 1` may well be SKUs."""
        return np.asarray(array)[()] if return_scalar else np.asarray(array)


def mark_indices(indices: IntArray, has_collisions: bool) -> IntArray:
    return indices.view(IndexArray) if has_collisions else indices


def build_index_pattern(item_count: int) -> str:
    """Return a regular expression that matches every name that `Names.find_indices` may read as an index."""
    return rf"^\+?0*\d{{1,{len(str(item_count))}}}(?:\.0*)?(?:[eE][+-]?\d+)?$"


def resolve_integers(
    argument: str, items: Any, item_count: int, find: Callable[[Sequence[str]], IntArray], has_collisions: bool = True
) -> Any:
    """Return indices for `items`, which are integers. `find` gives the index of each name, or ABSENT.

    They are names if all are names and some cannot be indices. An index that names another item is an error, unless it
    is marked by `Indices` or `IndexArray`. `has_collisions=False` skips that search.
    """
    if isinstance(items, Indices | IndexArray):
        return items
    values = np.asarray(checks.check_numeric(argument, sorted(items) if isinstance(items, Set) else items, (0, 1)))
    if values.dtype.kind == "b" or not values.size:
        return items
    is_index = (values >= 0) & (values < item_count)
    if not has_collisions and is_index.all():
        return items
    names = [format_label(value) for value in values.ravel().tolist()]
    found = find(names).reshape(values.shape)
    if not is_index.all():
        return items if ABSENT in found else found
    is_ambiguous = (found != ABSENT) & (found != values)
    if is_ambiguous.any():
        name = names[is_ambiguous.argmax()]
        raise InputError(
            f"{argument} holds {name}, which is ambiguous: it is an index, and also the name of another item; "
            f"pass {name!r} for the name, or fastmnl.Indices([{name}]) for the index"
        )
    return items


def resolve_items(argument: str, items: Any, item_count: int, get_names: Callable[[], Names]) -> Any:
    """Return indices for `items`, which are names or integers. The caller checks their range and uniqueness."""
    if contains_names(items):
        return get_names().require_indices(argument, items).view(IndexArray)
    indices = resolve_integers(argument, items, item_count, lambda names: get_names().find_indices(names))
    return items if indices is items else indices.view(IndexArray)


class Names:
    """An ordered set of names, with lookup of the index by name.

    Examples
    --------
    >>> names = Names(["Mug", "007", "Cap"])
    >>> names.find_indices(["Cap", "7", "Pen"])
    array([ 2,  1, -1])
    >>> names.get_names([2, 0])
    ['Cap', 'Mug']
    """

    def __init__(self, names: Iterable[Any], argument: str = "names") -> None:
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise InputTypeError(f"{argument} must be a list of names, not a {type(names).__name__}")
        self._names = list(map(str, names))
        keys = _normalize_names(self._names)
        # In reverse order, the first of equal names sets the index.
        self._index_by_name = dict(zip(reversed(keys), reversed(range(len(keys))), strict=True))
        if len(self._index_by_name) < len(keys):
            index = next(index for index, key in enumerate(keys) if self._index_by_name[key] != index)
            raise InputError(f"{argument}[{index}] is {self._names[index]!r}, but that name is already taken")

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def get_names(self, indices: Any) -> list[str]:
        return [self._names[index] for index in np.asarray(indices).tolist()]

    def find_indices(self, names: Iterable[str]) -> IntArray:
        """Return the index of each name, or ABSENT.

        A spreadsheet saves 007 as 7, so a numeric string also matches the unique name with the same value.
        """
        keys = _normalize_names(list(names))
        found = np.fromiter(map(self._index_by_name.get, keys, repeat(ABSENT)), np.int64, len(keys))
        if (missing := np.flatnonzero(found == ABSENT).tolist()) and self._index_by_value:
            found[missing] = [self._index_by_value.get(_parse_decimal(keys[index]), ABSENT) for index in missing]
        return found

    def require_indices(self, argument: str, names: Any) -> IntArray:
        """Return the indices of one or several names, in the given order. Raise `InputError` for an unknown name."""
        name_list = [names] if isinstance(names, str) else list(names)
        for name in name_list:
            if not isinstance(name, str):
                raise InputTypeError(f"{argument} mixes names with {name!r}; give only names, or only indices")
        found = self.find_indices(name_list)
        if (found == ABSENT).any():
            unknown_name = str(name_list[int(found.argmin())])
            raise InputError(
                f"{argument} holds {unknown_name!r}, which is not a known name{self.format_suggestion(unknown_name)}"
            )
        return found

    def format_suggestion(self, unknown_name: str) -> str:
        """Return an error message suffix that suggests the closest name, or "" if none is close."""
        candidates = {_fold_name(name): name for name in self._names[:_MAX_SUGGESTION_CANDIDATES]}
        close_matches = difflib.get_close_matches(_fold_name(unknown_name), candidates, n=1)
        return f"; did you mean {candidates[close_matches[0]]!r}?" if close_matches else ""

    @cached_property
    def has_collisions(self) -> bool:
        """Whether some name may be the index of another item."""
        pattern = re.compile(build_index_pattern(len(self)))
        return any(pattern.match(name) and name != str(index) for index, name in enumerate(self._names))

    @cached_property
    def _index_by_value(self) -> dict[Decimal | None, int]:
        indices: dict[Decimal | None, int] = {}
        for index, name in enumerate(self._names):
            value = _parse_decimal(name)
            if value is not None:
                indices[value] = ABSENT if value in indices else index
        return indices


def _fold_name(name: str) -> str:
    """Remove differences of case and character width."""
    return unicodedata.normalize("NFKC", name).casefold()


def _parse_decimal(name: str) -> Decimal | None:
    """Parse `name` as an exact decimal, or return None. A float would drop the last digits of a long barcode."""
    value = Decimal(name, _QUIET_CONTEXT)
    return value if value.is_finite() else None
