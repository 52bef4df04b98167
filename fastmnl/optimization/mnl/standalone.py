"""The MNL solver without the Python interpreter, for C and for users' Numba code."""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_subroutine
from fastmnl._jit.intrinsics import (
    Pointer,
    as_floats,
    fast_max,
    get_address,
    make_null_pointer,
    offset_pointer,
    to_bits,
)
from fastmnl.optimization.mnl import structs
from fastmnl.optimization.mnl.kernel import solve_assortment, solve_ranking
from fastmnl.optimization.mnl.positions import MAX_POSITION_EFFECT, MIN_SCALABLE_EFFECT
from fastmnl.optimization.mnl.rescale import rescale_problem
from fastmnl.optimization.mnl.revenue import compute_set_revenue
from fastmnl.optimization.mnl.structs import (
    Problem,
    compute_buffer_capacity_compiled,
    count_buffer_words_compiled,
    make_default_eligibility,
)

# These are the statuses of fastmnl.h.
OK = 0
BAD_ARGUMENT = 1
BAD_REVENUE = 2
BAD_WEIGHT = 3
BAD_INCLUDE = 4
BAD_GROUP = 5
INFEASIBLE = 6
BAD_EFFECT = 7


class Positions(NamedTuple):
    """The position effects, and the output array for the item at each position. Both are null without positions."""

    effects: Pointer
    ranking: Pointer


@jit_subroutine
def make_no_positions() -> Positions:
    """Create the `Positions` of a problem without position effects."""
    return Positions(make_null_pointer(np.float64), make_null_pointer(np.int64))


@jit_subroutine
def are_effects_valid(effects: Pointer, position_count: int) -> bool:
    """Return whether there is at least one position, and all `effects` are in [0, MAX_POSITION_EFFECT]."""
    is_valid = position_count > 0
    for position in range(position_count):
        is_valid &= 0 <= effects[position] <= MAX_POSITION_EFFECT
    return is_valid


@jit_subroutine
def count_workspace_words(item_count: int, capacity: int, group_count: int) -> int:
    """Count the 8-byte words for `solve_with_rescaling`. The first 2 * item_count are used only for rescaling."""
    max_size = compute_buffer_capacity_compiled(item_count, capacity if capacity < item_count else item_count)
    return 2 * item_count + count_buffer_words_compiled(max_size, group_count)


@jit_subroutine
def solve_capacity_only(
    revenues: Pointer, weights: Pointer, item_count: int, capacity: int, workspace: Pointer, items: Pointer
) -> tuple[int, int, float]:
    """Call `solve_with_rescaling` with a capacity as the only constraint."""
    problem = Problem(
        revenues=revenues,
        weights=weights,
        item_count=item_count,
        capacity=capacity if capacity < item_count else item_count,
        min_size=0,
        no_purchase=1.0,
        eligibility=make_default_eligibility(),
        are_utilities=False,
    )
    return solve_with_rescaling(problem, make_no_positions(), workspace, items)


@jit_subroutine
def solve_with_rescaling(
    problem: Problem, positions: Positions, workspace: Pointer, items: Pointer
) -> tuple[int, int, float]:
    """Solve a float64 problem, rescaling it if necessary, and write the optimal set to `items`.

    Return a status, the size of the set and its revenue. For an invalid value, the size is its index. With
    `positions`, `workspace` needs `count_page_words` more words.
    """
    item_count = problem.item_count
    buffer_space = offset_pointer(workspace, 2 * item_count)
    status, size, revenue = _run_kernel(problem, positions, buffer_space, items, rescaled=False)
    if status != structs.OUT_OF_RANGE:
        return OK if status == structs.SOLVED else INFEASIBLE, size, revenue

    for i in range(item_count):
        if not abs(problem.revenues[i]) < math.inf:
            return BAD_REVENUE, i, 0.0
        if not 0 <= problem.weights[i] < math.inf:
            return BAD_WEIGHT, i, 0.0
    revenues = as_floats(workspace)
    weights = offset_pointer(revenues, item_count)
    anchor = _find_anchor(problem, revenues, weights, buffer_space, items)
    max_effect = 1.0
    for position in range(problem.capacity if get_address(positions.effects) else 0):
        max_effect = fast_max(max_effect, positions.effects[position])
        if anchor > problem.no_purchase and positions.effects[position] < MIN_SCALABLE_EFFECT:
            return BAD_EFFECT, position, 0.0
    eligibility = problem.eligibility
    for i in range(item_count):
        revenues[i] = problem.revenues[i]
        weights[i] = problem.weights[i] if eligibility.mask_size == 0 or eligibility.available[i] else 0.0
    no_purchase = rescale_problem(revenues, weights, item_count, problem.no_purchase, anchor, are_utilities=False)
    scaled_problem = _replace_data(problem, revenues, weights, problem.capacity, no_purchase)
    status, size, _ = _run_kernel(scaled_problem, positions, buffer_space, items, rescaled=True)
    if status != structs.SOLVED:
        return INFEASIBLE, 0, 0.0
    for index in range(size):
        if get_address(positions.effects):
            item = positions.ranking[index]
            weights[item] = positions.effects[index] / max_effect * problem.weights[item]
        else:
            weights[items[index]] = problem.weights[items[index]]
    no_purchase = problem.no_purchase / max_effect
    return OK, size, compute_set_revenue(problem.revenues, weights, items, size, no_purchase, are_utilities=False)


@jit_subroutine
def _find_anchor(problem: Problem, revenues: Pointer, weights: Pointer, buffer_space: Pointer, items: Pointer) -> float:
    """Find the maximum weight in the feasible set of minimum weight (see `rescale`). The pointers are scratch space."""
    min_weight_items = problem.eligibility.forced
    size = problem.eligibility.forced_count
    if problem.min_size > size:
        # With equal weights and a fixed size, the highest revenues are optimal. Bit patterns are monotone in weight.
        for i in range(problem.item_count):
            revenues[i] = -to_bits(abs(problem.weights[i]))
            weights[i] = 1.0
        min_weight_problem = _replace_data(problem, revenues, weights, capacity=problem.min_size, no_purchase=1.0)
        _, size, _ = _run_kernel(min_weight_problem, make_no_positions(), buffer_space, items, rescaled=True)
        min_weight_items = items
    anchor = 0.0
    for index in range(size):
        anchor = fast_max(anchor, problem.weights[min_weight_items[index]])
    return anchor


@jit_subroutine
def _replace_data(problem: Problem, revenues: Pointer, weights: Pointer, capacity: int, no_purchase: float) -> Problem:
    return Problem(
        revenues,
        weights,
        problem.item_count,
        capacity,
        problem.min_size,
        no_purchase,
        problem.eligibility,
        are_utilities=False,
    )


@jit_subroutine
def _run_kernel(
    problem: Problem, positions: Positions, buffer_space: Pointer, items: Pointer, rescaled: bool
) -> tuple[int, int, float]:
    no_contributions = make_null_pointer(np.float64)
    if get_address(positions.effects):
        effects, ranking = positions
        return solve_ranking(
            problem, effects, buffer_space, ranking, items, no_contributions, make_null_pointer(np.int64), rescaled
        )
    return solve_assortment(
        problem, buffer_space, items, no_contributions, bitmasks=make_null_pointer(np.int64), rescaled=rescaled
    )
