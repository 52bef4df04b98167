"""Run the MNL kernel on one validated problem, and map its status to a result, a rescaled retry or an error."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError, InputError
from fastmnl._utils.threads import resolve_thread_count, run_in_chunks
from fastmnl.models.logit import fill_probabilities
from fastmnl.optimization.constraints.cardinality import ALL_AVAILABLE, NO_INTEGERS, Constraints, check_constraints
from fastmnl.optimization.mnl import large_sets
from fastmnl.optimization.mnl.entry_points import get_bitmask_kernel, get_solver_kernel
from fastmnl.optimization.mnl.positions import MIN_SCALABLE_EFFECT, count_page_words
from fastmnl.optimization.mnl.rescale import rescale_arrays
from fastmnl.optimization.mnl.revenue import compute_expected_revenue
from fastmnl.optimization.mnl.screening import is_sparse
from fastmnl.optimization.mnl.structs import BLOCK_SIZE, INFEASIBLE, MAX_REVENUE, MAX_WEIGHT, MIN_OUTSIDE_WEIGHT, SOLVED
from fastmnl.optimization.position_effects import NO_EFFECTS, apply_position_effects
from fastmnl.optimization.weights import (
    as_kernel_floats,
    check_preferences,
    exponentiate_utilities,
    get_preferences_name,
)

type Solution = tuple[IntArray, float, FloatArray, IntArray | None]
"""The optimal items, their revenue, each one's contribution to it, and with positions their ranking."""

# Threads help only when the catalog is large relative to the capacity.
_MIN_THREADED_ITEM_COUNT = 2**21
_MIN_THREADED_ITEMS_PER_CAPACITY = 100
_MIN_LARGE_SET_ITEM_COUNT = 2**18
_MAX_UNUSED_CAPACITY = 64
"""An output array with more unused capacity, and at most half full, is copied so that results stay small."""

# Attribute lookups on the NumPy module would cost 5% of a small solve.
_empty = np.empty
_WORD = np.dtype(np.int64)
_FLOAT = np.dtype(np.float64)


def find_optimal_set(
    revenues: NDArray[Any],
    preferences: NDArray[Any],
    no_purchase: float,
    constraints: Constraints,
    available: BoolArray,
    are_utilities: bool = False,
    threads: int | None = None,
) -> tuple[IntArray, float]:
    """Return the optimal items and their revenue. The caller has validated lengths and constraints, but not values."""
    revenues = as_kernel_floats("revenues", revenues)
    preferences = as_kernel_floats(get_preferences_name(are_utilities), preferences)
    mask = checks.check_mask("available", available)
    return solve_packed(revenues, preferences, no_purchase, constraints, mask, are_utilities, threads)[:2]


def solve_packed(
    revenues: NDArray[Any],
    preferences: NDArray[Any],
    no_purchase: float,
    constraints: Constraints,
    available: BoolArray,
    are_utilities: bool,
    threads: int | None,
    rescaled: bool = False,
    skip_large_sets: bool = False,
    effects: FloatArray = NO_EFFECTS,
) -> Solution:
    """Run `find_optimal_set` on outputs of `as_kernel_floats`. Also return the contributions and the ranking.

    `skip_large_sets` prevents recursion, because `large_sets` solves its subproblems with this function.
    With `effects`, `constraints` comes from `limit_to_positions`.
    """
    weights = preferences
    # If few items pass screening, then exponentiating only those saves most of the time.
    defers_exponential = are_utilities and is_sparse(revenues.size, constraints.capacity)
    if are_utilities and not defers_exponential:
        weights = _empty(preferences.size)
        exponentiate_utilities(preferences, weights)
    if len(revenues) >= _MIN_LARGE_SET_ITEM_COUNT and not (
        rescaled or skip_large_sets or effects.size or defers_exponential
    ):
        solution = _try_large_set(revenues, weights, no_purchase, constraints, available)
        if solution:
            return solution
    bitmasks = NO_INTEGERS
    if len(revenues) >= _MIN_THREADED_ITEM_COUNT and not effects.size:
        bitmasks = _compute_bitmasks_in_parallel(
            revenues, weights, no_purchase, constraints, available, defers_exponential, threads
        )

    # Numba unboxes plain arguments much faster than a named tuple, so the kernel builds the `Problem`.
    capacity, min_size, forced, groups, group_capacities, buffer_word_count = constraints
    segment_count = 2
    if effects.size:
        segment_count = 4
        buffer_word_count += count_page_words(capacity)
    output = _empty(segment_count * capacity, _WORD)
    status, size, revenue = get_solver_kernel(revenues.dtype, weights.dtype)(
        revenues,
        weights,
        capacity,
        min_size,
        no_purchase,
        available,
        forced,
        groups,
        group_capacities,
        defers_exponential,
        effects,
        bitmasks,
        _empty(buffer_word_count, _WORD),
        output,
        rescaled,
    )
    if status == SOLVED:
        if capacity - size > _MAX_UNUSED_CAPACITY and 2 * size <= capacity:
            output = output.reshape(segment_count, capacity)[:, :size].flatten()
        middle = output.size // 2
        ranking = output[middle // 2 : middle // 2 + size] if effects.size else None
        return output[:size], revenue, output[middle : middle + size].view(_FLOAT), ranking
    if status == INFEASIBLE:
        causes = {"available": not available.all(), "group_limits": group_capacities.size}
        names = " and ".join(name for name, applies in causes.items() if applies)
        raise InfeasibleError(f"min_size is {min_size}, but fewer items can be offered, given {names}")
    return _solve_rescaled(revenues, preferences, no_purchase, constraints, available, are_utilities, effects)


def _try_large_set(
    revenues: NDArray[Any], weights: NDArray[Any], no_purchase: float, constraints: Constraints, available: BoolArray
) -> Solution | None:
    """Solve with `large_sets`, or return None if it does not apply or fails."""
    capacity, min_size, forced, groups, _, _ = constraints
    is_capacity_only = not (min_size or forced.size or groups.size or available.size)
    is_float64 = revenues.dtype == weights.dtype == np.float64
    is_supported = is_capacity_only and is_float64 and MIN_OUTSIDE_WEIGHT <= no_purchase <= MAX_WEIGHT
    if not is_supported or capacity < large_sets.MIN_SET_FRACTION * revenues.size:
        return None
    return large_sets.solve_large_set(revenues, weights, capacity, no_purchase, _solve_subproblem)


def _solve_subproblem(
    revenues: FloatArray, weights: FloatArray, capacity: int, no_purchase: float
) -> tuple[IntArray, float]:
    constraints = check_constraints(revenues.size, capacity)
    return solve_packed(
        revenues, weights, no_purchase, constraints, ALL_AVAILABLE, are_utilities=False, threads=1, skip_large_sets=True
    )[:2]


def _compute_bitmasks_in_parallel(
    revenues: NDArray[Any],
    weights: NDArray[Any],
    no_purchase: float,
    constraints: Constraints,
    available: BoolArray,
    are_utilities: bool,
    threads: int | None,
) -> IntArray:
    """Run the first screening pass in parallel, for catalogs at which one core's memory bandwidth is the limit.

    Return each block's bitmask and then their threshold and cutoff, or an empty array if threads would not help.
    """
    capacity, min_size, forced, groups, group_capacities, buffer_word_count = constraints
    threads = resolve_thread_count(threads)
    if threads == 1 or revenues.size < _MIN_THREADED_ITEMS_PER_CAPACITY * capacity:
        return NO_INTEGERS
    problem = (revenues, weights, capacity, min_size, no_purchase, available, forced, groups, group_capacities)
    block_count = math.ceil(revenues.size / BLOCK_SIZE)
    bitmasks = np.empty(block_count + 2, _WORD)
    fill_bitmasks = get_bitmask_kernel(revenues.dtype, weights.dtype)

    def screen_chunk(start: int, stop: int) -> None:
        workspace = np.empty(capacity + buffer_word_count, _WORD)
        fill_bitmasks(*problem, are_utilities, bitmasks, workspace, start, stop)

    run_in_chunks(screen_chunk, element_count=block_count, chunk_size=math.ceil(block_count / threads), threads=threads)
    return bitmasks


def _solve_rescaled(
    revenues: NDArray[Any],
    preferences: NDArray[Any],
    no_purchase: float,
    constraints: Constraints,
    available: BoolArray,
    are_utilities: bool,
    effects: FloatArray,
) -> Solution:
    """Handle OUT_OF_RANGE: raise an error if a value is invalid, or else solve a rescaled copy."""
    scaled_revenues = checks.check_finite("revenues", revenues).copy()
    check_preferences(preferences, are_utilities)
    scaled_weights = preferences.astype(np.float64)
    zero_preference = -math.inf if are_utilities else 0.0
    if available.size:
        scaled_weights[~available] = zero_preference

    anchor = scaled_weights[_find_min_weight_set(scaled_weights, constraints, available)].max(initial=zero_preference)
    scaled_no_purchase = math.log(no_purchase) if are_utilities else no_purchase
    if anchor > scaled_no_purchase and effects.min(initial=1) < MIN_SCALABLE_EFFECT:
        raise InputError(
            f"position_effects holds {effects.min()}, which together with include or min_size needs weights of at most "
            f"{MAX_WEIGHT:g} (utilities of {math.log(MAX_WEIGHT):.0f}) and revenues of at most {MAX_REVENUE:g}"
        )
    scaled_no_purchase = rescale_arrays(scaled_revenues, scaled_weights, scaled_no_purchase, anchor, are_utilities)
    items, _, _, ranking = solve_packed(
        scaled_revenues,
        scaled_weights,
        scaled_no_purchase,
        constraints,
        available,
        are_utilities=False,
        threads=1,
        rescaled=True,
        effects=effects,
    )
    offered = items
    if ranking is not None:
        preferences = apply_position_effects(preferences, ranking, effects, are_utilities)
        revenues, offered, are_utilities = revenues[ranking], ranking.argsort(), True
    probabilities = np.empty(items.size)
    fill_probabilities(preferences, offered, no_purchase, are_utilities, probabilities)
    revenue = compute_expected_revenue(revenues, preferences, offered, no_purchase, are_utilities)
    return items, revenue, probabilities * revenues[offered], ranking


def _find_min_weight_set(preferences: FloatArray, constraints: Constraints, available: BoolArray) -> IntArray:
    """Find the feasible set of minimum weight. Its maximum weight is a lower bound on that of every feasible set."""
    if constraints.min_size <= constraints.forced.size:
        return constraints.forced
    # With equal weights and a fixed size, the optimal set has the highest revenues: here, the lowest weight ranks.
    _, ranks = np.unique(preferences, return_inverse=True)
    items, _ = find_optimal_set(
        revenues=-ranks.astype(np.float64),
        preferences=np.ones(ranks.size),
        no_purchase=1.0,
        constraints=constraints._replace(capacity=constraints.min_size),
        available=available,
        threads=1,
    )
    return items
