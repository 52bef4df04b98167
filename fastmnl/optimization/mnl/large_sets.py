"""Variable fixing for large catalogs whose optimal set holds a large fraction of the items.

A sample estimates the cutoff at any threshold, and a few Dinkelbach steps bring the threshold close to the optimum. An
item is then fixed to 1 if its score exceeds the upper bound on the cutoff at the upper bound on the threshold, and
fixed to 0 if it is below the lower bound at the lower bound. Only the remaining items are solved exactly. The solution
is optimal if its own threshold and cutoff lie within those bounds.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastmnl._jit.decorators import compile_signature, get_readonly_array_type
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.mnl.options import LARGE_SETS
from fastmnl.optimization.mnl.screening import is_in_range

MIN_SET_FRACTION = 1 / 8
"""If the set is a smaller fraction of the catalog, the ordinary kernel is as fast."""

_FIRST_SAMPLE_SIZE = 128
"""Enough to detect a small optimal set, which is the usual case."""
_SAMPLE_SIZE = 4096
_SAMPLE_POSITIONS = np.arange(_SAMPLE_SIZE) + np.arange(_SAMPLE_SIZE) * (math.sqrt(5) - 1) / 2 % 1
"""One position per stratum, in units of the stratum size. Multiples of the golden ratio are aperiodic."""
_MAX_PASSES = 8
_NEAR_UNDERFLOW = 1e-100
_FASTMATH_FLAGS = {"reassoc"}
"""Allows sums to vectorize, and keeps the NaN checks."""

CardinalitySolver = Callable[[FloatArray, FloatArray, int, float], tuple[IntArray, float]]
"""Maps (revenues, weights, capacity, no_purchase_weight) to the optimal items and their revenue."""


class _Bounds(NamedTuple):
    low_threshold: float
    high_threshold: float
    low_cutoff: float
    high_cutoff: float


class _Kernels(NamedTuple):
    sum_selected: Any
    fix_items: Any
    write_output: Any


def solve_large_set(
    revenues: FloatArray, weights: FloatArray, capacity: int, no_purchase: float, solve: CardinalitySolver
) -> tuple[IntArray, float, FloatArray, None] | None:
    """Return what `driver.solve_packed` does under a capacity alone, or None if fixing does not apply or fails."""
    bounds = _estimate_bounds(revenues, weights, capacity, no_purchase, solve)
    if bounds is None:
        return None
    offered = np.empty(revenues.size, np.bool_)
    is_unfixed = np.empty(revenues.size, np.bool_)
    kernels = compile_kernels()
    fixed_count, weight, numerator = kernels.fix_items(revenues, weights, *bounds, offered, is_unfixed)
    free_capacity = capacity - fixed_count
    if free_capacity < 0:
        return None

    # Merge the fixed items into the outside option, and measure revenues relative to its revenue.
    outside_weight = no_purchase + weight
    outside_revenue = numerator / outside_weight
    unfixed = np.flatnonzero(is_unfixed)
    unfixed_revenues = revenues[unfixed]
    unfixed_weights = weights[unfixed]
    selected, gain = solve(unfixed_revenues - outside_revenue, unfixed_weights, free_capacity, outside_weight)
    revenue = outside_revenue + gain
    if not _is_proven(bounds, revenue, (unfixed_revenues - revenue) * unfixed_weights, selected, free_capacity):
        return None

    offered[unfixed[selected]] = True
    size = fixed_count + selected.size
    items, contributions = np.empty(size, np.int64), np.empty(size)
    total_weight = outside_weight + unfixed_weights[selected].sum()
    kernels.write_output(revenues, weights, offered, total_weight, items, contributions)
    return items, revenue, contributions, None


def _estimate_bounds(
    revenues: FloatArray, weights: FloatArray, capacity: int, no_purchase: float, solve: CardinalitySolver
) -> _Bounds | None:
    """Estimate bounds on the threshold and the cutoff. Return None if the set is small or a value is out of range."""
    for sample_size in (_FIRST_SAMPLE_SIZE, _SAMPLE_SIZE):
        stride = revenues.size / sample_size
        sample = (_SAMPLE_POSITIONS[:sample_size] * stride).astype(np.int64)
        sample_revenues = revenues[sample]
        sample_weights = weights[sample]
        valid, *_ = compile_kernels().sum_selected(sample_revenues, sample_weights, 0.0, 0.0)
        if not valid:
            return None
        rank = capacity / stride
        selected, threshold = solve(sample_revenues, sample_weights, math.ceil(rank), no_purchase / stride)
        if selected.size < MIN_SET_FRACTION * sample_size:
            return None

    def estimate_cutoff(rank: float) -> float:
        scores = (sample_revenues - threshold) * sample_weights
        below = _SAMPLE_SIZE - 1 - int(rank)
        return 0.0 if below < 0 else max(np.partition(scores, below)[below], 0.0)

    for _ in range(_MAX_PASSES):
        cutoff = estimate_cutoff(rank)
        valid, size, weight, numerator = compile_kernels().sum_selected(revenues, weights, threshold, cutoff)
        if not valid:
            return None
        # The sample's cutoff selects too few or too many items, whose scores are all close to the cutoff.
        previous = threshold
        threshold = (numerator + (capacity - size) * cutoff) / (no_purchase + weight)
        if not (threshold > _NEAR_UNDERFLOW and numerator > _NEAR_UNDERFLOW):
            return None
        if abs(threshold - previous) < LARGE_SETS.final_step * threshold:
            break
    margin = LARGE_SETS.threshold_margin * threshold
    spread = LARGE_SETS.cutoff_z_score * math.sqrt(rank * max(1 - rank / _SAMPLE_SIZE, 0) + 1)
    low_cutoff, high_cutoff = estimate_cutoff(rank + spread), estimate_cutoff(rank - spread)
    return _Bounds(threshold - margin, threshold + margin, low_cutoff, high_cutoff)


def _is_proven(bounds: _Bounds, revenue: float, scores: FloatArray, selected: IntArray, free_capacity: int) -> bool:
    """Return whether `revenue` is within `bounds`, and a cutoff within `bounds` separates the `selected` scores."""
    if not bounds.low_threshold < revenue < bounds.high_threshold:
        return False
    if selected.size < free_capacity:
        return bounds.low_cutoff == 0
    min_selected = scores[selected].min(initial=math.inf)
    max_unselected = np.delete(scores, selected).max(initial=-math.inf)
    return bool(bounds.low_cutoff <= min_selected and max_unselected <= bounds.high_cutoff)


@cache
def compile_kernels() -> _Kernels:
    """Compile the kernels that scan the catalog."""
    floats = get_readonly_array_type(np.float64)
    scalar = types.float64
    mask_out = types.boolean[::1]
    return _Kernels(
        sum_selected=compile_signature(_sum_selected, floats, floats, scalar, scalar, fastmath=_FASTMATH_FLAGS),
        fix_items=compile_signature(
            _fix_items, floats, floats, *[scalar] * len(_Bounds._fields), mask_out, mask_out, fastmath=_FASTMATH_FLAGS
        ),
        write_output=compile_signature(
            _write_output,
            floats,
            floats,
            get_readonly_array_type(np.bool_),
            scalar,
            types.int64[::1],
            types.float64[::1],
        ),
    )


def _sum_selected(
    revenues: FloatArray, weights: FloatArray, threshold: float, cutoff: float
) -> tuple[bool, int, float, float]:
    """Return whether all values are in range, and the count, weight and numerator of the items above `cutoff`."""
    valid = True
    size = 0
    total_weight = 0.0
    numerator = 0.0
    for item in range(revenues.size):
        valid &= is_in_range(revenues[item], weights[item])
        above = (revenues[item] - threshold) * weights[item] > cutoff
        weight = weights[item] if above else 0.0
        size += above
        total_weight += weight
        numerator += weight * revenues[item]
    return valid, size, total_weight, numerator


def _fix_items(
    revenues: FloatArray,
    weights: FloatArray,
    low_threshold: float,
    high_threshold: float,
    low_cutoff: float,
    high_cutoff: float,
    fixed: BoolArray,
    unfixed: BoolArray,
) -> tuple[int, float, float]:
    """Fill the masks `fixed` and `unfixed`. Return the count, total weight and numerator of the items fixed to 1."""
    size = 0
    total_weight = 0.0
    numerator = 0.0
    for item in range(revenues.size):
        revenue = revenues[item]
        weight = weights[item]
        is_fixed = (revenue - high_threshold) * weight > high_cutoff
        fixed[item] = is_fixed
        unfixed[item] = ((revenue - low_threshold) * weight > low_cutoff) & ~is_fixed
        weight = weight if is_fixed else 0.0
        size += is_fixed
        total_weight += weight
        numerator += weight * revenue
    return size, total_weight, numerator


def _write_output(
    revenues: FloatArray,
    weights: FloatArray,
    offered: BoolArray,
    total_weight: float,
    items: IntArray,
    contributions: FloatArray,
) -> None:
    """Write the offered items and their contributions. The loop is branchless: it overwrites the other items."""
    inverse_weight = 1 / total_weight
    index = 0
    item = 0
    while index < items.size:
        items[index] = item
        contributions[index] = revenues[item] * weights[item] * inverse_weight
        index += offered[item]
        item += 1
