"""Validation of preference weights and utilities.

`preferences` denotes either the MNL's weights or its utilities, which are their logarithms. The accompanying flag
`are_utilities` distinguishes the two.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._jit.intrinsics import get_pointer
from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputTypeError
from fastmnl.models.scale import reject_unscaled
from fastmnl.optimization.mnl.rescale import fill_weights

# Looked up once, because a small solve takes only a few microseconds.
_ARRAY = np.ndarray
_FLOAT64 = np.dtype(np.float64)
_FLOAT32 = np.dtype(np.float32)
_CONTIGUOUS_AND_ALIGNED = 0x101
"""The bits of NumPy's flags NPY_ARRAY_C_CONTIGUOUS and NPY_ARRAY_ALIGNED."""


def as_kernel_floats(name: str, values: Any, ndim: int | tuple[int, ...] = 1) -> NDArray[Any]:
    """Return contiguous float64 or float32 values, copying only if needed. The kernel validates the values."""
    if type(values) is not _ARRAY or values.ndim != ndim:
        values = checks.check_numeric(name, reject_unscaled(name, values), ndim)
    dtype = values.dtype
    is_float = dtype is _FLOAT64 or dtype is _FLOAT32
    if is_float and values.flags.num & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED:
        return values
    return np.require(values, _FLOAT32 if dtype == _FLOAT32 else _FLOAT64, ["C", "A"])


def as_kernel_doubles(name: str, values: Any, ndim: int | tuple[int, ...] = 1) -> FloatArray:
    return as_kernel_floats(name, values, ndim).astype(np.float64, copy=False)


def resolve_preferences(weights: Any, utilities: Any, ndim: int | tuple[int, ...] = 1) -> tuple[NDArray[Any], bool]:
    """Return the one of `weights` and `utilities` that is not None, and whether it is `utilities`."""
    if utilities is None:
        if weights is None:
            raise InputTypeError("give either weights or utilities")
        return as_kernel_floats("weights", weights, ndim), False
    if weights is not None:
        raise InputTypeError("give either weights or utilities, not both")
    return as_kernel_floats("utilities", utilities, ndim), True


def get_preferences_name(are_utilities: bool) -> str:
    """Return the parameter name for error messages."""
    return "utilities" if are_utilities else "weights"


def check_preferences(preferences: NDArray[Any], are_utilities: bool) -> None:
    """Raise at the first invalid value. Kernels only detect that one exists; this slower pass locates it."""
    if are_utilities:
        valid = preferences < math.inf
        checks.check_elements("utilities", preferences, valid, "a finite number, or -inf for an item never bought")
    else:
        checks.check_finite("weights", preferences, preferences.ndim, minimum=0)


def check_weights(weights: Any) -> FloatArray:
    """Return float64 weights that are finite, at least 0 and on a known scale."""
    return checks.check_finite("weights", reject_unscaled("weights", weights), minimum=0)


def check_no_purchase_weight(weight: Any) -> float:
    """Return `no_purchase_weight` as a finite, positive float."""
    if type(weight) is float and 0 < weight < math.inf:
        return weight
    return checks.check_number("no_purchase_weight", weight, above=0)


@jit_no_allocation
def exponentiate_utilities(utilities: FloatArray, weights: FloatArray) -> None:
    """Call `fill_weights` from Python, on contiguous arrays."""
    fill_weights(get_pointer(utilities), get_pointer(weights), utilities.size)
