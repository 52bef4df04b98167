"""The MNL assortment kernel. It does not allocate or raise, and usually reads the catalog once.

A subset of the items gives a warm start for the threshold and the cutoff, one screening pass collects the items above
the cutoff, and Dinkelbach's method solves these candidates. Scores are nonincreasing in the threshold, so the solution
is optimal if its revenue is above the threshold and its entry score is above the cutoff. Otherwise the pass is repeated
from that solution.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._jit.float_order import compute_bitwise_midpoint
from fastmnl._jit.intrinsics import Pointer, get_address, make_null_pointer, offset_pointer, prefetch_stream
from fastmnl.optimization.mnl.dinkelbach import NO_SET, add_tolerance, run_dinkelbach, should_bisect
from fastmnl.optimization.mnl.initialization import get_revenue_lower_bound, reduce_problem, solve_subset
from fastmnl.optimization.mnl.positions import add_positions, count_page_words_compiled, write_ranked_items
from fastmnl.optimization.mnl.prefix import is_presorted, solve_prefix
from fastmnl.optimization.mnl.screening import (
    SIZE_OUT_OF_RANGE,
    compact_candidates,
    get_warm_start_pointer,
    screen_items,
)
from fastmnl.optimization.mnl.selection import get_min_cutoff
from fastmnl.optimization.mnl.structs import (
    INFEASIBLE,
    MAX_REVENUE,
    MAX_SCORE,
    OUT_OF_RANGE,
    SOLVED,
    CandidateBuffer,
    Eligibility,
    Problem,
    ReducedProblem,
    create_candidate_buffer,
    get_weight,
)

_NEWTON_PASSES = 4
_NEAR_UNDERFLOW = 1e-200


class _PassResult(NamedTuple):
    """The result of one screening pass over the catalog."""

    all_in_range: bool  # if False, the other fields are undefined
    proven: bool  # no item that the pass discarded can improve on `best`
    best: float
    size: int  # of the set in `chosen`
    last_threshold: float
    last_cutoff: float
    next_cutoff: float  # for another pass


@jit_subroutine
def solve_assortment(
    problem: Problem, workspace: Pointer, chosen: Pointer, contributions: Pointer, bitmasks: Pointer, rescaled: bool
) -> tuple[int, int, float]:
    """Write the optimal items to `chosen` in ascending order. Return a status, their count and their revenue.

    `contributions` receives each item's part of the revenue. `bitmasks` holds each block's bitmask at the warm start,
    and replaces the first scan. Either may be null. If `rescaled` is true, a revenue near underflow is accepted.
    """
    reduced, all_in_range = reduce_problem(problem)
    if not all_in_range:
        return OUT_OF_RANGE, 0, 0.0
    buffer = create_candidate_buffer(workspace, problem.item_count, problem.capacity, problem.eligibility.group_count)
    status, size = _select_free_items(problem, reduced, buffer, bitmasks, chosen)
    if status != SOLVED:
        return status, 0, 0.0
    size = _merge_forced(chosen, size, problem.eligibility)

    total_weight = problem.no_purchase
    numerator = 0.0
    for index in range(size):
        prefetch_stream(problem.revenues, chosen[index])
        prefetch_stream(problem.weights, chosen[index])
        weight = get_weight(problem, chosen[index])
        total_weight += weight
        item_numerator = weight * problem.revenues[chosen[index]]
        numerator += item_numerator
        if get_address(contributions):
            contributions[index] = item_numerator
    return _compute_result(problem, size, numerator, total_weight, contributions, rescaled)


@jit_subroutine
def solve_ranking(
    problem: Problem,
    effects: Pointer,
    workspace: Pointer,
    ranking: Pointer,
    chosen: Pointer,
    contributions: Pointer,
    bitmasks: Pointer,
    rescaled: bool,
) -> tuple[int, int, float]:
    """Do what `solve_assortment` does under position bias, and write the item at each position to `ranking`.

    `effects` holds `problem.capacity` float64 values in [0, MAX_POSITION_EFFECT]. `workspace` needs
    `count_page_words(problem.capacity)` more words. `contributions` and `bitmasks` may be null.
    """
    reduced, all_in_range = reduce_problem(problem)
    if not all_in_range:
        return OUT_OF_RANGE, 0, 0.0
    reduced = add_positions(problem, reduced, effects, workspace)
    buffer_space = offset_pointer(workspace, count_page_words_compiled(problem.capacity))
    eligibility = problem.eligibility
    buffer = create_candidate_buffer(buffer_space, problem.item_count, problem.capacity, eligibility.group_count)
    status, size = _select_free_items(problem, reduced, buffer, bitmasks, ranking)
    if status != SOLVED:
        return status, 0, 0.0
    size += eligibility.forced_count
    numerator, total_weight = write_ranked_items(problem, workspace, ranking, size, chosen, contributions)
    return _compute_result(problem, size, numerator, total_weight, contributions, rescaled)


@jit_force_inline
def _compute_result(
    problem: Problem, size: int, numerator: float, total_weight: float, contributions: Pointer, rescaled: bool
) -> tuple[int, int, float]:
    """Divide `contributions` by `total_weight`, and return the status, the size and the revenue of a solution."""
    revenue = numerator / total_weight
    if get_address(contributions):
        for index in range(size):
            contributions[index] /= total_weight
    near_underflow = abs(numerator) < _NEAR_UNDERFLOW or abs(revenue) < _NEAR_UNDERFLOW
    if near_underflow and not rescaled and _has_underflow(problem):
        return OUT_OF_RANGE, 0, 0.0
    return SOLVED, size, revenue


@jit_subroutine
def _select_free_items(
    problem: Problem, reduced: ReducedProblem, buffer: CandidateBuffer, bitmasks: Pointer, chosen: Pointer
) -> tuple[int, int]:
    """Repeat screening passes until the set in `chosen` is proven optimal. Return a status and the set's size."""
    min_cutoff = get_min_cutoff(reduced.min_selected)
    if get_address(bitmasks):
        warm_start = get_warm_start_pointer(bitmasks, problem.item_count)
        threshold, cutoff = warm_start[0], warm_start[1]
    else:
        if is_presorted(problem):
            size = solve_prefix(problem, reduced, buffer, add_tolerance(reduced.outside_revenue), min_cutoff, chosen)
            if size != NO_SET:
                return SOLVED, size
        threshold, cutoff, is_tied = solve_subset(problem, reduced, buffer, chosen)
        if is_tied:
            size = solve_prefix(problem, reduced, buffer, threshold, cutoff, chosen)
            if size != NO_SET:
                return SOLVED, size
    best = get_revenue_lower_bound(reduced)
    size = 0
    upper_bound = MAX_REVENUE  # a threshold that no set exceeds
    pass_count = 0
    while True:
        result = _run_pass(problem, reduced, buffer, bitmasks, chosen, threshold, cutoff, best, size)
        if not result.all_in_range:
            return OUT_OF_RANGE, 0
        best = result.best
        size = result.size
        bitmasks = make_null_pointer(np.int64)

        if size < reduced.min_size:
            if result.last_cutoff == min_cutoff:
                return INFEASIBLE, 0
            threshold = result.last_threshold
            cutoff = min_cutoff
            continue
        if result.proven:
            return SOLVED, size

        if pass_count and threshold > add_tolerance(best):
            upper_bound = threshold
        pass_count += 1
        threshold = add_tolerance(best)
        cutoff = result.next_cutoff
        if should_bisect(pass_count, _NEWTON_PASSES) and threshold < upper_bound:
            threshold = compute_bitwise_midpoint(threshold, upper_bound)
            cutoff = min_cutoff


@jit_subroutine
def _run_pass(
    problem: Problem,
    reduced: ReducedProblem,
    buffer: CandidateBuffer,
    bitmasks: Pointer,
    chosen: Pointer,
    threshold: float,
    cutoff: float,
    best: float,
    size: int,
) -> _PassResult:
    """Scan the catalog once, to improve on the `size` items in `chosen`, whose revenue is `best`.

    Whenever the buffer fills, it is solved and compacted, and the threshold and the cutoff increase.
    """
    eligibility = problem.eligibility
    position = 0
    candidate_count = 0
    group_discard_threshold = math.inf  # the lowest threshold at which group limits discarded candidates
    while True:
        position, candidate_count = screen_items(
            problem, buffer, position, candidate_count, threshold, cutoff, bitmasks
        )
        if candidate_count == SIZE_OUT_OF_RANGE:
            all_in_range = proven = False
            return _PassResult(all_in_range, proven, best, size, threshold, cutoff, next_cutoff=cutoff)
        optimum = run_dinkelbach(
            buffer, candidate_count, eligibility, reduced, threshold, cutoff, best, chosen, is_estimate=False
        )
        best = optimum.revenue
        if optimum.size != NO_SET:
            size = optimum.size
        above_best = add_tolerance(best)
        if position >= problem.item_count:
            break
        if above_best > threshold:
            threshold = above_best
        if eligibility.group_count and threshold < group_discard_threshold:
            group_discard_threshold = threshold
        candidate_count, cutoff = compact_candidates(buffer, candidate_count, eligibility, reduced, threshold, cutoff)

    # An item that its group's limit excludes at one threshold may be selected at a higher one.
    discarded_nothing = cutoff == -MAX_SCORE and group_discard_threshold == math.inf
    discarded_safely = threshold <= above_best <= group_discard_threshold
    proven = cutoff <= optimum.entry_score and (discarded_safely or discarded_nothing)
    all_in_range = True
    return _PassResult(all_in_range, proven, best, size, threshold, cutoff, next_cutoff=optimum.safe_cutoff)


@jit_subroutine
def _merge_forced(chosen: Pointer, size: int, eligibility: Eligibility) -> int:
    """Merge the forced items into the ascending `chosen`, in place and from the end. Return its new size."""
    free_remaining = size
    forced_remaining = eligibility.forced_count
    while forced_remaining:
        if free_remaining and chosen[free_remaining - 1] > eligibility.forced[forced_remaining - 1]:
            free_remaining -= 1
            chosen[free_remaining + forced_remaining] = chosen[free_remaining]
        else:
            forced_remaining -= 1
            chosen[free_remaining + forced_remaining] = eligibility.forced[forced_remaining]
    return size + eligibility.forced_count


@jit_subroutine
def _has_underflow(problem: Problem) -> bool:
    """Return whether some item's revenue * weight is so small that its score may have underflowed to 0."""
    found = False
    for i in range(problem.item_count):
        revenue = 1.0 * abs(problem.revenues[i])  # as a float64
        weight = get_weight(problem, i)
        found |= (revenue > 0) & (weight > 0) & ((revenue < _NEAR_UNDERFLOW) | (revenue * weight < _NEAR_UNDERFLOW))
    return found
