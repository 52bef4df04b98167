"""Count types and helpers that logs and estimators share."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmnl._utils.checks import FloatArray, IntArray

type CountArray = NDArray[Any]
"""Integers, or floats if some count is fractional: goods sold by weight, or estimated traffic."""


class PurchaseRecords(NamedTuple):
    """The person, log entry and quantity of each order line, as arrays of shape (line_count,)."""

    people: IntArray
    entries: IntArray
    units: FloatArray
    multiplicity: int
    """The inverse sampling rate: the number of people that each sampled person represents."""


def cast_integral_counts(counts: FloatArray) -> CountArray:
    """Cast `counts` to int64 if that is lossless."""
    integers = counts.astype(np.int64)
    return integers if np.array_equal(integers, counts) else counts


def sum_by_group(groups: IntArray, values: NDArray[Any] | None, group_count: int) -> FloatArray:
    """Return the sum of `values` per group, or the group sizes if `values` is None, shape (group_count,)."""
    return np.bincount(groups, values, group_count)  # type: ignore[return-value]
