"""The data structures and status codes that the MNL kernels share."""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._jit.intrinsics import Pointer, as_floats, fast_exp, get_address, make_null_pointer, offset_pointer
from fastmnl._jit.simd import LANE_COUNT

SOLVED = 0
OUT_OF_RANGE = 1
"""A value is invalid, or is valid but must first be rescaled (see `rescale`)."""
INFEASIBLE = 2

# Within these bounds no score, and no sum of scores, overflows.
MAX_REVENUE = 1e100
MAX_WEIGHT = 1e190
MIN_OUTSIDE_WEIGHT = 1e-100
MAX_SCORE = 1e295

BLOCK_SIZE = 64
"""The number of items screened at once, one per bit of a bitmask."""


class Eligibility(NamedTuple):
    """The constraints on which items may be selected. If a count is 0, the pointers above it must not be read."""

    available: Pointer
    mask_size: int
    forced: Pointer  # ascending
    forced_count: int
    groups: Pointer
    group_capacities: Pointer  # each group's limit minus its forced items
    group_count: int


@jit_subroutine
def make_default_eligibility() -> Eligibility:
    """Create an `Eligibility` in which every item is available, and none is forced or in a group."""
    null_pointer = make_null_pointer(np.int64)
    return Eligibility(
        available=make_null_pointer(np.uint8),
        mask_size=0,
        forced=null_pointer,
        forced_count=0,
        groups=null_pointer,
        group_capacities=null_pointer,
        group_count=0,
    )


class Problem(NamedTuple):
    """One customer's problem, with max(forced_count, min_size) <= capacity <= item_count."""

    revenues: Pointer
    weights: Pointer  # utilities if `are_utilities`
    item_count: int
    capacity: int
    min_size: int
    no_purchase: float
    eligibility: Eligibility
    are_utilities: bool


@jit_force_inline
def get_weight(problem: Problem, item: int) -> float:
    """Return the weight of `item` as a float64."""
    preference = 1.0 * problem.weights[item]
    return exponentiate_utility(preference) if problem.are_utilities else preference


@jit_force_inline
def exponentiate_utility(utility: float) -> float:
    """Return the weight of `utility`. The kernel reports the weight of an extreme utility as out of range."""
    weight = fast_exp(utility)
    return max(utility, 0.0) if abs(utility) == math.inf else weight


class ReducedProblem(NamedTuple):
    """The problem over the free items. Without positions, the forced items are merged into the outside option."""

    capacity: int
    min_size: int
    min_selected: int  # the number of top scores that matter whatever their sign: `min_size`, or more for fillers
    outside_weight: float
    outside_revenue: float
    page: Pointer  # the workspace of `positions`, or null


@jit_subroutine
def make_reduced_problem(capacity: int, min_size: int, outside_weight: float, outside_revenue: float) -> ReducedProblem:
    """Create a `ReducedProblem` without positions."""
    return ReducedProblem(capacity, min_size, min_size, outside_weight, outside_revenue, make_null_pointer(np.int64))


class Selection(NamedTuple):
    """The solution of the parametric subproblem at one threshold."""

    cutoff: float
    size: int  # the number of free items offered
    total_score: float  # this and the next two are sums over the offer, with any position effects
    total_weight: float
    numerator: float
    selected_count: int  # this and the next two describe the selected top scores, which include unused fillers
    selected_score: float
    min_score: float


class CandidateBuffer(NamedTuple):
    """The candidates, in ascending order of item index, and the scratch space of `groups.apply_group_limits`."""

    max_size: int  # the buffer is full beyond this size, although one more block always fits
    items: Pointer
    revenues: Pointer
    weights: Pointer
    scores: Pointer
    heap_scores: Pointer  # the groups' heaps, concatenated
    heap_indices: Pointer  # the candidate index of each entry of `heap_scores`
    group_counts: Pointer  # all zero between uses
    group_heap_starts: Pointer
    group_entry_scores: Pointer


_ITEM_ARRAY_COUNT = 4
_HEAP_ARRAY_COUNT = 2
_GROUP_ARRAY_COUNT = 3
_PADDING = BLOCK_SIZE + 2 * LANE_COUNT
"""Beyond `max_size`, an array holds one more block and one vector of padding, and is rounded to whole vectors."""
_WORD_BYTES = 8


def compute_buffer_capacity(item_count: int, capacity: int) -> int:
    """Compute the buffer's `max_size`. Half of it always holds a solution, and all of it a sample."""
    return min(item_count, 3 * capacity + 8 * int(math.sqrt(item_count)) + BLOCK_SIZE)


def count_buffer_words(max_size: int, group_count: int) -> int:
    """Count the 8-byte words that the arrays of a `CandidateBuffer` occupy."""
    array_count = _ITEM_ARRAY_COUNT + _HEAP_ARRAY_COUNT if group_count else _ITEM_ARRAY_COUNT
    return array_count * (max_size + _PADDING) + _GROUP_ARRAY_COUNT * group_count + LANE_COUNT


compute_buffer_capacity_compiled = jit_subroutine(compute_buffer_capacity)
count_buffer_words_compiled = jit_subroutine(count_buffer_words)


@jit_subroutine
def create_candidate_buffer(workspace: Pointer, item_count: int, capacity: int, group_count: int) -> CandidateBuffer:
    """Partition a workspace of `count_buffer_words` words into the arrays of a `CandidateBuffer`."""
    max_size = compute_buffer_capacity_compiled(item_count, capacity)
    length = (max_size + _PADDING) // LANE_COUNT * LANE_COUNT
    # Align the arrays: loading a vector that straddles two cache lines takes twice as long.
    workspace = offset_pointer(workspace, -(get_address(workspace) // _WORD_BYTES) % LANE_COUNT)
    floats = as_floats(workspace)
    group_arrays = offset_pointer(workspace, (_ITEM_ARRAY_COUNT + _HEAP_ARRAY_COUNT) * length)
    for group in range(group_count):
        group_arrays[group] = 0
    return CandidateBuffer(
        max_size=max_size,
        items=workspace,
        revenues=offset_pointer(floats, length),
        weights=offset_pointer(floats, 2 * length),
        scores=offset_pointer(floats, 3 * length),
        heap_scores=offset_pointer(floats, 4 * length),
        heap_indices=offset_pointer(workspace, 5 * length),
        group_counts=group_arrays,
        group_heap_starts=offset_pointer(group_arrays, group_count),
        group_entry_scores=as_floats(offset_pointer(group_arrays, 2 * group_count)),
    )
