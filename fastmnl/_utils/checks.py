"""Validate arguments and convert them to arrays and scalars, or raise an error that names the parameter and value."""

import math
import numbers
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmnl._utils.errors import InputError, InputTypeError

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]

_REAL: Any = numbers.Real
_REAL_KINDS = "biuf"
"""NumPy's codes for booleans, signed and unsigned integers, and floats."""
_INT64_LIMIT = 2**63
_MAX_FLOAT_BITS = 1023
_MAX_SHORT_LIST_LENGTH = 64
"""Up to this length, validating a Python list costs less than NumPy's call overhead."""


def check_elements(name: str, values: NDArray[Any], valid: BoolArray, rule: str) -> None:
    """Raise at the first index where `valid` is False: "weights[7] is -1.0, but must be at least 0"."""
    if not valid.all():
        index = np.unravel_index(np.argmin(valid), valid.shape)
        raise InputError(f"{_format_element_name(name, index)} is {values[index]}, but must be {rule}")


def _format_element_name(name: str, index: tuple[Any, ...]) -> str:
    """Format an array element as "weights[2, 7]", and a scalar as `name` alone."""
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def check_numeric(name: str, values: ArrayLike, ndim: int | tuple[int, ...] = 1) -> NDArray[Any]:
    """Return a real-valued array with `ndim` dimensions. An array keeps its dtype, and is not copied."""
    if type(values) is np.ndarray and values.ndim == ndim and values.dtype.kind in _REAL_KINDS:
        return values
    if isinstance(values, np.ndarray) and hasattr(values, "filled"):
        # A masked element becomes NaN, which later checks reject. An isinstance test would import numpy.ma.
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths") from None
    allowed = (ndim,) if isinstance(ndim, int) else ndim
    if array.ndim not in allowed:
        actual = f"shape {array.shape}" if array.ndim else f"a single {type(values).__name__}"
        expected = " or ".join(f"{dimensions}-D" for dimensions in allowed)
        raise InputError(f"{name} must be a {expected} array, not {actual}")
    if array.dtype.kind in _REAL_KINDS:
        return array
    _check_real_objects(name, values)
    return array.astype(np.float64)


def _check_real_objects(name: str, values: ArrayLike) -> None:
    """Raise at the first element that is not a real number in the range of a float, such as the string "2"."""
    for index, value in np.ndenumerate(np.asarray(values, dtype=object)):
        if not isinstance(value, numbers.Number) or isinstance(value, complex):
            raise InputTypeError(f"{_format_element_name(name, index)} is {value!r}, but must be a real number")
        if isinstance(value, int) and value.bit_length() > _MAX_FLOAT_BITS:
            raise InputError(f"{_format_element_name(name, index)} is too large for a float")


def check_finite(
    name: str, values: ArrayLike, ndim: int | tuple[int, ...] = 1, minimum: float = -math.inf
) -> FloatArray:
    """Return contiguous, finite float64 values. The result may alias `values`, so copy it before storing it."""
    array = np.asarray(check_numeric(name, values, ndim), dtype=np.float64, order="C")
    check_elements(name, array, np.isfinite(array), "a finite number")
    if minimum > -math.inf:
        check_elements(name, array, array >= minimum, f"at least {minimum:g}")
    return array


def check_integers(name: str, values: ArrayLike, ndim: int | tuple[int, ...] = 1, minimum: int | None = 0) -> IntArray:
    """Return contiguous int64 values; 3.0 counts as 3."""
    array = check_numeric(name, values, ndim)
    if array.dtype.kind in "fu":  # floats and unsigned integers may not fit
        is_integer = (array == np.floor(array)) & (np.abs(array) < np.float64(_INT64_LIMIT))
        check_elements(name, array, is_integer, "a whole number below 2**63")
    if minimum is not None:
        check_elements(name, array, array >= minimum, f"at least {minimum}")
    return np.asarray(array, dtype=np.int64, order="C")


def check_mask(name: str, values: ArrayLike, ndim: int | tuple[int, ...] = 1) -> BoolArray:
    """Return a contiguous boolean mask; 0 and 1 count as False and True."""
    array = check_numeric(name, values, ndim)
    if array.dtype.kind != "b":
        check_elements(name, array, (array == 0) | (array == 1), "True or False")
    return np.asarray(array, dtype=np.bool_, order="C")


def check_indices(name: str, values: ArrayLike, size: int) -> IntArray:
    """Return distinct indices in range(size), in the given order."""
    array = check_numeric(name, sorted(values) if isinstance(values, set | frozenset) else values)
    if array.dtype.kind == "i" and 0 < array.size <= _MAX_SHORT_LIST_LENGTH:
        indices = array.tolist()
        if min(indices) >= 0 and max(indices) < size and len(set(indices)) == len(indices):
            return np.asarray(array, dtype=np.int64, order="C")
    if array.dtype.kind == "b":
        raise InputTypeError(f"{name} must hold indices, not a boolean mask; use numpy.flatnonzero(mask)")
    array = check_integers(name, array)
    check_elements(name, array, array < size, f"below the number of items, {size}")
    if not (array[1:] > array[:-1]).all():  # Strictly increasing indices are distinct.
        _, first_indices = np.unique(array, return_index=True)
        is_first = np.zeros(array.size, dtype=np.bool_)
        is_first[first_indices] = True
        check_elements(name, array, is_first, "listed only once")
    return array


def check_count(name: str, value: Any, minimum: int = 0) -> int:
    """Return an integer of at least `minimum` that fits in int64; 1e6 counts as 1000000."""
    if type(value) is int and minimum <= value < _INT64_LIMIT:
        return value
    if isinstance(value, bool) or not isinstance(value, _REAL):
        raise InputTypeError(f"{name} is {value!r}, but must be a whole number")
    if not abs(value) < _INT64_LIMIT or value != math.floor(value):
        raise InputError(f"{name} is {value}, but must be a whole number below 2**63")
    if value < minimum:
        raise InputError(f"{name} is {value}, but must be at least {minimum}")
    return math.floor(value)


def check_number(name: str, value: Any, above: float = -math.inf, below: float = math.inf) -> float:
    """Return a finite float in the open interval (`above`, `below`)."""
    is_plain = type(value) in (float, int) and abs(value) < _INT64_LIMIT  # NumPy would take several microseconds.
    result = float(value if is_plain else check_finite(name, value, ndim=0))
    if above < result < below:
        return result
    bounds = [f"{side} {bound:g}" for side, bound in (("above", above), ("below", below)) if math.isfinite(bound)]
    raise InputError(f"{name} is {value}, but must be {' and '.join(bounds)}")


def check_same_length(name: str, length: int, other_name: str, other_length: int) -> None:
    """Raise `InputError` unless `length` equals `other_length`."""
    if length != other_length:
        raise InputError(f"{name} has {length} entries, but {other_name} has {other_length}")


def compute_normal_quantile(confidence: float) -> float:
    """Return the two-sided critical value of the standard normal distribution at the level `confidence`."""
    level = check_number("confidence", confidence, above=0, below=1)
    return NormalDist().inv_cdf((1 + level) / 2)
