"""The MNL kernel's entry points from Python, compiled on first use for each pair of float types.

Each takes plain arrays and scalars, which Numba unboxes fastest, and builds a `Problem` of pointers from them.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from fastmnl._jit.decorators import (
    compile_signature,
    get_readonly_array_type,
    get_unchecked_entry_point,
    jit_subroutine,
)
from fastmnl._jit.intrinsics import Pointer, as_floats, get_pointer, make_null_pointer, offset_pointer
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.mnl.initialization import compute_warm_start, reduce_problem
from fastmnl.optimization.mnl.kernel import solve_assortment, solve_ranking
from fastmnl.optimization.mnl.screening import get_warm_start_pointer, screen_block
from fastmnl.optimization.mnl.structs import BLOCK_SIZE, SOLVED, Eligibility, Problem, create_candidate_buffer

PADDING = -1
"""The value that pads a row with fewer items than the capacity."""

_INTEGERS_IN = get_readonly_array_type(np.int64)
_INTEGERS_OUT = types.int64[::1]


@cache
def get_solver_kernel(revenue_type: Any, weight_type: Any) -> Callable[..., tuple[int, int, float]]:
    """Return `_solve_one`, compiled for these dtypes. It does not check the types of its arguments."""
    effects = get_readonly_array_type(np.float64)
    kernel = _compile_entry_point(
        _solve_one, revenue_type, weight_type, effects=effects, output=_INTEGERS_OUT, rescaled=types.boolean
    )
    return get_unchecked_entry_point(kernel)


@cache
def get_bitmask_kernel(revenue_type: Any, weight_type: Any) -> Callable[..., None]:
    """Return `_fill_bitmasks`, compiled for these dtypes."""
    return _compile_entry_point(_fill_bitmasks, revenue_type, weight_type, start=types.int64, stop=types.int64)


@cache
def get_batch_kernel(revenue_type: Any, weight_type: Any) -> Callable[..., None]:
    """Return `_solve_rows`, compiled for these dtypes."""
    return _compile_entry_point(
        _solve_rows,
        revenue_type,
        weight_type,
        ndim=2,
        first_row=types.int64,
        stop_row=types.int64,
        no_purchase=get_readonly_array_type(np.float64, ndim=2),
        capacities=_INTEGERS_IN,
        offsets=_INTEGERS_IN,
        effects=get_readonly_array_type(np.float64),
        best_items=types.int64[:, ::1],
        rankings=types.int64[:, ::1],
        best_revenues=types.float64[::1],
    )


def _compile_entry_point(
    entry: Callable[..., Any], revenue_type: Any, weight_type: Any, ndim: int = 1, **extra_types: Any
) -> Callable[..., Any]:
    """Compile an entry point, with the type of each argument looked up by its name."""
    argument_types = {
        "revenues": get_readonly_array_type(revenue_type, ndim),
        "weights": get_readonly_array_type(weight_type, ndim),
        "capacity": types.int64,
        "min_size": types.int64,
        "no_purchase": types.float64,
        "available": get_readonly_array_type(np.bool_, ndim),
        "forced": _INTEGERS_IN,
        "groups": _INTEGERS_IN,
        "group_capacities": _INTEGERS_IN,
        "are_utilities": types.boolean,
        "bitmasks": _INTEGERS_OUT,
        "workspace": _INTEGERS_OUT,
        **extra_types,
    }
    return compile_signature(entry, *(argument_types[name] for name in inspect.signature(entry).parameters))


def _solve_one(
    revenues: FloatArray,
    weights: FloatArray,
    capacity: int,
    min_size: int,
    no_purchase: float,
    available: BoolArray,
    forced: IntArray,
    groups: IntArray,
    group_capacities: IntArray,
    are_utilities: bool,
    effects: FloatArray,
    bitmasks: IntArray,
    workspace: IntArray,
    output: IntArray,
    rescaled: bool,
) -> tuple[int, int, float]:
    """Solve for one customer. Each half of `output` has one segment of `capacity` words, or two with `effects`.

    The first half receives the items and any ranking. The second receives the items' contributions.
    """
    eligibility = _build_eligibility(
        get_pointer(available), available.size, forced, get_pointer(groups), group_capacities
    )
    problem = Problem(
        get_pointer(revenues),
        get_pointer(weights),
        revenues.size,
        capacity,
        min_size,
        no_purchase,
        eligibility,
        are_utilities,
    )
    chosen = get_pointer(output)
    contributions = as_floats(offset_pointer(chosen, output.size >> 1))
    block_bitmasks = get_pointer(bitmasks) if bitmasks.size else make_null_pointer(np.int64)
    if effects.size:
        ranking = offset_pointer(chosen, capacity)
        return solve_ranking(
            problem,
            get_pointer(effects),
            get_pointer(workspace),
            ranking,
            chosen,
            contributions,
            block_bitmasks,
            rescaled,
        )
    return solve_assortment(problem, get_pointer(workspace), chosen, contributions, block_bitmasks, rescaled)


def _fill_bitmasks(
    revenues: FloatArray,
    weights: FloatArray,
    capacity: int,
    min_size: int,
    no_purchase: float,
    available: BoolArray,
    forced: IntArray,
    groups: IntArray,
    group_capacities: IntArray,
    are_utilities: bool,
    bitmasks: IntArray,
    workspace: IntArray,
    start: int,
    stop: int,
) -> None:
    """Fill `bitmasks[start:stop]`. Every thread computes the same warm start, and the first one appends it."""
    eligibility = _build_eligibility(
        get_pointer(available), available.size, forced, get_pointer(groups), group_capacities
    )
    problem = Problem(
        get_pointer(revenues),
        get_pointer(weights),
        revenues.size,
        capacity,
        min_size,
        no_purchase,
        eligibility,
        are_utilities,
    )
    reduced, all_in_range = reduce_problem(problem)
    if not all_in_range:
        return
    buffer = create_candidate_buffer(
        offset_pointer(get_pointer(workspace), capacity), problem.item_count, capacity, eligibility.group_count
    )
    threshold, cutoff = compute_warm_start(problem, reduced, buffer, scratch=get_pointer(workspace))
    if start == 0:
        warm_start = get_warm_start_pointer(get_pointer(bitmasks), problem.item_count)
        warm_start[0] = threshold
        warm_start[1] = cutoff
    for block in range(start, stop):
        bitmasks[block] = screen_block(problem, block * BLOCK_SIZE, threshold, cutoff, expects_none=False)


def _solve_rows(
    first_row: int,
    stop_row: int,
    revenues: FloatArray,
    weights: FloatArray,
    no_purchase: FloatArray,
    available: BoolArray,
    capacities: IntArray,
    offsets: IntArray,
    min_size: int,
    forced: IntArray,
    groups: IntArray,
    group_capacities: IntArray,
    effects: FloatArray,
    workspace: IntArray,
    best_items: IntArray,
    rankings: IntArray,
    best_revenues: FloatArray,
) -> None:
    """Solve for the customers in range(first_row, stop_row). `weights` holds only their rows.

    The other matrices have one row per customer, or one shared row. Unless `offsets` is empty, all rows are ragged and
    concatenated, as is `groups`. Unless `capacities` is empty, each row has one. An unsolved row gets a NaN revenue.
    `rankings` is written only if there are `effects`.
    """
    width = best_items.shape[1]
    is_ragged = offsets.size > 0
    first_start = offsets[first_row] if is_ragged else first_row * weights.shape[1]
    for row in range(first_row, stop_row):
        start = offsets[row] if is_ragged else row * weights.shape[1]
        shared_start = start if is_ragged else 0
        capacity = capacities[row] if capacities.size else width
        if capacity < min_size or capacity < forced.size:
            best_revenues[row] = np.nan
            continue
        row_available = offset_pointer(get_pointer(available), start if len(available) > 1 else shared_start)
        row_groups = offset_pointer(get_pointer(groups), shared_start)
        problem = Problem(
            revenues=offset_pointer(get_pointer(revenues), start if len(revenues) > 1 else shared_start),
            weights=offset_pointer(get_pointer(weights), start - first_start),
            item_count=offsets[row + 1] - start if is_ragged else weights.shape[1],
            capacity=capacity,
            min_size=min_size,
            no_purchase=no_purchase[row if len(no_purchase) > 1 else 0, 0],
            eligibility=_build_eligibility(row_available, available.size, forced, row_groups, group_capacities),
            are_utilities=False,
        )
        chosen = offset_pointer(get_pointer(best_items), row * width)
        contributions = make_null_pointer(np.float64)
        bitmasks = make_null_pointer(np.int64)
        if effects.size:
            ranking = offset_pointer(get_pointer(rankings), row * width)
            status, size, revenue = solve_ranking(
                problem, get_pointer(effects), get_pointer(workspace), ranking, chosen, contributions, bitmasks, False
            )
            for index in range(size, width):
                ranking[index] = PADDING
        else:
            status, size, revenue = solve_assortment(
                problem, get_pointer(workspace), chosen, contributions, bitmasks, rescaled=False
            )
        best_revenues[row] = revenue if status == SOLVED else np.nan
        for index in range(size, width):
            chosen[index] = PADDING


@jit_subroutine
def _build_eligibility(
    available: Pointer, mask_size: int, forced: IntArray, groups: Pointer, group_capacities: IntArray
) -> Eligibility:
    return Eligibility(
        available=available,
        mask_size=mask_size,
        forced=get_pointer(forced),
        forced_count=forced.size,
        groups=groups,
        group_capacities=get_pointer(group_capacities),
        group_count=group_capacities.size,
    )
