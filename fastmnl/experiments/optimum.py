"""The optimal assortment of a small catalog under a cardinality constraint alone.

An experiment solves it thousands of times. Dinkelbach's method without the screening passes of `optimize` has less call
overhead, and compiles in a third of the time.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._jit.intrinsics import get_pointer, offset_pointer
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.mnl.dinkelbach import run_dinkelbach
from fastmnl.optimization.mnl.revenue import compute_set_revenue
from fastmnl.optimization.mnl.structs import (
    count_buffer_words,
    create_candidate_buffer,
    make_default_eligibility,
    make_reduced_problem,
)

_MAX_ITEM_COUNT = 1000
"""With more items, screening saves more time than the call overhead."""
_MAX_MAGNITUDE = 1e90
"""Revenues and weights between this and its reciprocal need no rescaling."""
_OUT_OF_RANGE = -1


class Optimum(NamedTuple):
    items: IntArray
    revenue: float
    proven: bool = True


def try_solve_unscreened(
    revenues: FloatArray, weights: FloatArray, available: BoolArray, capacity: int
) -> Optimum | None:
    """Return the optimum, or None if the item count or a magnitude requires `optimize`."""
    if revenues.size > _MAX_ITEM_COUNT:
        return None
    capacity = min(capacity, revenues.size)
    workspace = np.empty(capacity + count_buffer_words(revenues.size, 0), np.int64)
    size, revenue = _solve_available(revenues, weights, available, capacity, np.empty(revenues.size), workspace)
    return None if size == _OUT_OF_RANGE else Optimum(workspace[:size].copy(), revenue)


@jit_no_allocation
def _solve_available(
    revenues: FloatArray,
    weights: FloatArray,
    available: BoolArray,
    capacity: int,
    eligible_weights: FloatArray,
    workspace: IntArray,
) -> tuple[int, float]:
    for item in range(revenues.size):
        revenue, weight = revenues[item], weights[item]
        is_eligible = available[item] and revenue > 0 and weight != 0
        if is_eligible and not (_is_in_range(revenue) and _is_in_range(weight)):
            return _OUT_OF_RANGE, 0.0
        eligible_weights[item] = weight if is_eligible else 0.0
    return solve_positive_weights(revenues, eligible_weights, capacity, 0.0, workspace)


@jit_subroutine
def _is_in_range(value: float) -> bool:
    return 1 / _MAX_MAGNITUDE < value < _MAX_MAGNITUDE


@jit_subroutine
def solve_positive_weights(
    revenues: FloatArray, weights: FloatArray, capacity: int, guess: float, workspace: IntArray
) -> tuple[int, float]:
    """Return the size and revenue of the optimal set of the items with positive weights. `guess` is a warm start.

    `workspace` has capacity + count_buffer_words(item_count, 0) words, and receives the set at its start.
    """
    optimal_items = get_pointer(workspace)
    buffer = create_candidate_buffer(
        offset_pointer(optimal_items, capacity), item_count=revenues.size, capacity=revenues.size, group_count=0
    )
    size = 0
    for item in range(revenues.size):
        buffer.items[size] = item
        buffer.revenues[size] = revenues[item]
        buffer.weights[size] = weights[item]
        size += weights[item] > 0
    problem = make_reduced_problem(capacity=capacity, min_size=0, outside_weight=1.0, outside_revenue=0.0)
    optimum = run_dinkelbach(
        buffer,
        size,
        make_default_eligibility(),
        problem,
        guess,
        cutoff_hint=math.nan,
        best=0.0,
        chosen=optimal_items,
        is_estimate=False,
    )
    # Recompute the revenue, so that its rounding does not depend on `guess`.
    return optimum.size, compute_set_revenue(
        get_pointer(revenues), get_pointer(weights), optimal_items, optimum.size, 1.0, are_utilities=False
    )
