"""Select a small subset of the catalog as candidates for the warm start."""

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._jit.intrinsics import offset_pointer, prefetch_address
from fastmnl._jit.simd import (
    LANE_COUNT,
    SimdVector,
    broadcast_scalar,
    load_vector,
    reduce_sum,
    select_lanes,
    store_vector,
)
from fastmnl.optimization.mnl.screening import is_eligible, is_in_range, store_candidate
from fastmnl.optimization.mnl.structs import CandidateBuffer, Problem, get_weight

_GOLDEN_RATIO = 0x9E3779B1
"""0.618... as a 32-bit fraction. Its multiples form an aperiodic low-discrepancy sequence."""
_FRACTION_BITS = 32
_FRACTION_MASK = 2**_FRACTION_BITS - 1
_PREFETCH_ITEM_COUNT = 2 * LANE_COUNT
_SQUARING_COUNT = 10


@jit_subroutine
def select_stratified_sample(problem: Problem, buffer: CandidateBuffer, stride: int) -> int:
    """Append one item from each stratum of `stride` items, at aperiodic offsets. Return the candidate count."""
    size = 0
    for stratum in range(problem.item_count // stride):
        fraction = (stratum * _GOLDEN_RATIO) & _FRACTION_MASK
        size = _append_if_eligible(problem, buffer, size, stratum * stride + (fraction * stride >> _FRACTION_BITS))
    return size


@jit_subroutine
def select_block_maxima(
    problem: Problem, buffer: CandidateBuffer, column_count: int, row_count: int, threshold: float
) -> int:
    """View the catalog as a matrix, and append the top-scoring item of each column. Return the candidate count.

    `column_count` is a multiple of LANE_COUNT. Only about `row_count` evenly spaced rows are read.
    """
    best_row_starts = buffer.scores
    step = column_count * (problem.item_count // (column_count * row_count) or 1)
    for column in range(0, column_count, LANE_COUNT):
        best_score = best_row_start = row_start = broadcast_scalar(0.0)
        item = column
        while item + LANE_COUNT <= problem.item_count:
            prefetch_address(offset_pointer(problem.revenues, item + _PREFETCH_ITEM_COUNT))
            prefetch_address(offset_pointer(problem.weights, item + _PREFETCH_ITEM_COUNT))
            score = estimate_scores(problem, item, threshold)
            best_row_start = select_lanes(score > best_score, row_start, best_row_start)
            best_score = select_lanes(score > best_score, score, best_score)
            row_start += step
            item += step
        store_vector(best_row_starts, column, best_row_start)

    size = 0
    for column in range(column_count):
        size = _append_if_eligible(problem, buffer, size, int(best_row_starts[column]) + column)
    return size


@jit_subroutine
def estimate_prefix_revenue(problem: Problem) -> float:
    """Return the revenue of the first whole vectors of items that fit in the capacity. Invalid values may give NaN."""
    numerator = total_weight = broadcast_scalar(0.0)
    for start in range(0, problem.capacity - LANE_COUNT + 1, LANE_COUNT):
        weights = _estimate_weights(problem, start)
        numerator += weights * load_vector(problem.revenues, start)
        total_weight += weights
    return reduce_sum(numerator) / (problem.no_purchase + reduce_sum(total_weight))


@jit_force_inline
def estimate_scores(problem: Problem, start: int, threshold: float) -> SimdVector:
    """Return the scores of the items from `start` on, or 0 where unavailable. They are approximate for utilities."""
    return (load_vector(problem.revenues, start) - threshold) * _estimate_weights(problem, start)


@jit_force_inline
def _estimate_weights(problem: Problem, start: int) -> SimdVector:
    weights = load_vector(problem.weights, start)
    if problem.are_utilities:
        # exp(u) is the limit of (1 + u / n) ** n.
        weights = weights * (1 / (1 << _SQUARING_COUNT)) + 1.0
        weights = select_lanes(weights > 0.5, weights, 0.0)
        for _ in range(_SQUARING_COUNT):
            weights = weights * weights
    if problem.eligibility.mask_size:
        return select_lanes(load_vector(problem.eligibility.available, start) > 0, weights, 0.0)
    return weights


@jit_force_inline
def _append_if_eligible(problem: Problem, buffer: CandidateBuffer, size: int, item: int) -> int:
    """Append `item` if it is eligible and in range, without branching. Return the new candidate count."""
    revenue = problem.revenues[item]
    weight = get_weight(problem, item)
    store_candidate(buffer, size, item, revenue, weight)
    return size + (is_in_range(revenue, weight) & is_eligible(problem.eligibility, item))
