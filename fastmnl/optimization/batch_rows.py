"""The validated rows of `optimize_batch`: rectangular matrices, or ragged rows that are concatenated."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.optimization.constraints.cardinality import NO_INTEGERS, Constraints

_ROW_TYPES = (list, tuple, np.ndarray)


class Batch(NamedTuple):
    """Matrices with one row per customer or one shared row. Ragged rows are concatenated into one."""

    revenues: NDArray[Any]
    preferences: NDArray[Any]
    are_utilities: bool
    no_purchase: FloatArray  # one column
    available: BoolArray
    constraints: Constraints  # with the maximum capacity
    capacities: IntArray  # shape (customer_count,), each at most its row's length; or empty if that is shared
    offsets: IntArray  # shape (customer_count + 1,): where each ragged row starts; or empty
    effects: FloatArray | None  # of the positions

    @property
    def customer_count(self) -> int:
        return self.offsets.size - 1 if self.offsets.size else len(self.preferences)

    def get_row(self, values: Any, row: int) -> Any:
        """Return the part of `values` for one customer. They have a row each, or are shared or concatenated."""
        if has_rows(values):
            if len(values) > 1:
                return getattr(values, "iloc", values)[row]
            values = getattr(values, "iloc", values)[0]
        is_concatenated = self.offsets.size and values is not None and len(values) == self.offsets[-1]
        return values[self.offsets[row] : self.offsets[row + 1]] if is_concatenated else values


def has_rows(values: Any) -> bool:
    return getattr(values, "ndim", 1) == 2 or is_nested(values)


def is_nested(values: Any) -> bool:
    """Return whether `values` is a list of rows."""
    if not (isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.dtype == object)):
        return False
    return len(values) > 0 and (isinstance(values[0], _ROW_TYPES) or hasattr(values[0], "iloc"))


def check_offsets(offsets: Any) -> IntArray:
    offsets = checks.check_integers("offsets", offsets)
    if not offsets.size or offsets[0] != 0 or (np.diff(offsets) < 0).any():
        raise InputError("offsets must start at 0 and never decrease")
    return offsets


def find_offsets(name: str, preferences: Any, offsets: Any, groups: Any) -> IntArray:
    """Return the validated offsets of ragged rows, or an empty array if the rows are rectangular."""
    if offsets is not None:
        return check_offsets(offsets)
    if not is_nested(preferences):
        return NO_INTEGERS
    lengths = measure_rows(name, preferences)
    is_rectangular = (lengths == lengths[0]).all() and not is_nested(groups)
    return NO_INTEGERS if is_rectangular else np.concatenate([[0], lengths.cumsum()])


def concatenate_rows(name: str, values: Any, offsets: IntArray) -> Any:
    """Return `values`, a list of rows or already concatenated, as one array with an element per entry of `offsets`."""
    if is_nested(values):
        lengths, expected = measure_rows(name, values), np.diff(offsets)
        if lengths.size != expected.size:
            raise InputError(f"{name} has {lengths.size} rows, but there are {expected.size} customers")
        if (lengths != expected).any():
            row = (lengths != expected).argmax()
            raise InputError(f"{name}[{row}] has {lengths[row]} entries, but that row has {expected[row]} items")
        # An empty list would turn integers or booleans into floats.
        rows = list(values) if lengths.all() else [row for row in values if len(row)]
        try:
            values = np.concatenate(rows or [np.empty(0, np.bool_ if name == "available" else np.int64)])
        except ValueError:
            raise InputError(f"each row of {name} must be one-dimensional") from None
    if values is not None and np.shape(values) != (offsets[-1],):
        raise InputError(f"{name} has the shape {np.shape(values)}, but the ragged rows have {offsets[-1]} entries")
    return values


def measure_rows(name: str, rows: Any) -> IntArray:
    try:
        return np.fromiter(map(len, rows), np.int64, len(rows))
    except TypeError:
        raise InputError(f"{name} mixes rows with numbers") from None
