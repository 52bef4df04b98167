"""A shortcut for a catalog whose first candidates are optimal: one that is sorted, or has many ties at the top.

Screening with a conservative cutoff would copy every tied item. Here the cutoff is the exact entry score of the prefix.
"""

import math

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._jit.intrinsics import Pointer, make_null_pointer
from fastmnl._jit.simd import LANE_COUNT, pack_mask
from fastmnl.optimization.mnl.dinkelbach import NO_SET, add_tolerance, run_dinkelbach
from fastmnl.optimization.mnl.initialization import get_revenue_lower_bound
from fastmnl.optimization.mnl.sampling import estimate_scores
from fastmnl.optimization.mnl.screening import screen_items
from fastmnl.optimization.mnl.structs import CandidateBuffer, Problem, ReducedProblem

_MAX_PRESORTED_CAPACITY = 256
"""A larger capacity often does not bind, so a warm start costs less than the whole prefix."""


@jit_force_inline
def is_presorted(problem: Problem) -> bool:
    """Return whether the scores around index `capacity` are nonincreasing, which is rare by chance."""
    if not (problem.capacity <= _MAX_PRESORTED_CAPACITY and problem.item_count > max(problem.capacity, LANE_COUNT)):
        return False
    start = min(max(problem.capacity - LANE_COUNT // 2, 0), problem.item_count - LANE_COUNT - 1)
    return pack_mask(estimate_scores(problem, start, 0.0) < estimate_scores(problem, start + 1, 0.0)) == 0


@jit_subroutine
def solve_prefix(
    problem: Problem, reduced: ReducedProblem, buffer: CandidateBuffer, threshold: float, cutoff: float, chosen: Pointer
) -> int:
    """Solve the first `capacity` items above `cutoff`. Return the size of `chosen` if it is optimal, or else NO_SET."""
    capacity = reduced.capacity
    if capacity == 0 or problem.eligibility.group_count:
        return NO_SET
    no_bitmasks = make_null_pointer(np.int64)
    start, count = screen_items(problem, _resize_buffer(buffer, capacity - 1), 0, 0, threshold, cutoff, no_bitmasks)
    if count <= 0:
        return NO_SET
    if count > capacity:
        start = buffer.items[capacity]
        count = capacity
    lower_bound = get_revenue_lower_bound(reduced)
    optimum = run_dinkelbach(
        buffer, count, problem.eligibility, reduced, threshold, math.nan, lower_bound, chosen, is_estimate=False
    )
    above_best = add_tolerance(optimum.revenue)
    if optimum.size == NO_SET or threshold > above_best or cutoff > optimum.entry_score:
        return NO_SET
    _, count = screen_items(problem, _resize_buffer(buffer, 0), start, 0, above_best, optimum.entry_score, no_bitmasks)
    return NO_SET if count else optimum.size


@jit_force_inline
def _resize_buffer(buffer: CandidateBuffer, max_size: int) -> CandidateBuffer:
    return CandidateBuffer(max_size, *buffer[1:])
