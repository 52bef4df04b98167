"""Greedy top-k selection: the feasible set of candidates with the maximum total score.

Scores are never reordered. The selection finds a cutoff and sets excluded scores above it to -inf, so that the set is
always the scores above the cutoff. Ties go to the lower index.
"""

import math

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._jit.float_order import compute_bitwise_midpoint, get_previous_float
from fastmnl._jit.intrinsics import Pointer, count_ones, offset_pointer, prefetch_stream
from fastmnl._jit.ranks import MAX_SHORT_SORT_SIZE, find_approximate_rank
from fastmnl._jit.simd import (
    LANE_COUNT,
    broadcast_scalar,
    load_last_vector,
    load_vector,
    pack_mask,
    reduce_max,
    reduce_min,
    select_lanes,
    store_vector,
)
from fastmnl.optimization.mnl.groups import apply_group_limits
from fastmnl.optimization.mnl.structs import MAX_SCORE, CandidateBuffer, Eligibility

_MAX_STALLS = 2
"""A step stalls if it does not halve the error of the count. After this many stalls, one step bisects."""


@jit_subroutine
def select_top_scores(
    buffer: CandidateBuffer,
    candidate_count: int,
    eligibility: Eligibility,
    capacity: int,
    min_size: int,
    threshold: float,
    cutoff_hint: float,
) -> tuple[float, int]:
    """Score the candidates at `threshold`, and return the cutoff and the size of the optimal set."""
    above_count = score_candidates(buffer, candidate_count, eligibility, min_size, threshold)
    scores = buffer.scores
    padded_count = round_up_to_vectors(candidate_count)

    # Select positive scores, up to the capacity. If they are too few, select the top `min_size` of any sign.
    cutoff = 0.0
    target_count = capacity
    if above_count < min_size:
        cutoff = -MAX_SCORE
        target_count = min_size
        above_count = count_above(scores, padded_count, cutoff)
    if above_count <= target_count:
        return cutoff, above_count
    if candidate_count <= MAX_SHORT_SORT_SIZE:
        # The first unselected score is almost always this one, which the exact counts verify.
        next_score = scores[find_approximate_rank(scores, candidate_count, target_count)]
        missing_count = target_count - count_above(scores, padded_count, next_score)
        if missing_count == 0:
            return next_score, target_count
        below_next = get_previous_float(next_score)
        if missing_count > 0 and count_above(scores, padded_count, below_next) > target_count:
            _drop_excess_ties(scores, padded_count, next_score, keep_count=missing_count)
            return below_next, target_count
    return find_cutoff_at_rank(scores, padded_count, target_count, cutoff, above_count, cutoff_hint), target_count


@jit_force_inline
def round_up_to_vectors(count: int) -> int:
    """Return the smallest multiple of LANE_COUNT that is at least `count`."""
    return (count + LANE_COUNT - 1) // LANE_COUNT * LANE_COUNT


@jit_force_inline
def pad_candidates(buffer: CandidateBuffer, candidate_count: int) -> None:
    """Fill the last vector of candidates with items whose score is -inf at any threshold."""
    store_vector(buffer.revenues, candidate_count, -math.inf)
    store_vector(buffer.weights, candidate_count, 1.0)


@jit_force_inline
def score_candidates(
    buffer: CandidateBuffer, candidate_count: int, eligibility: Eligibility, min_size: int, threshold: float
) -> int:
    """Fill `buffer.scores`, with -inf for the candidates that group limits exclude. Count the positive ones.

    Call `pad_candidates` first.
    """
    positive_count = 0
    for index in range(0, candidate_count, LANE_COUNT):
        prefetch_stream(buffer.revenues, index)
        prefetch_stream(buffer.weights, index)
        scores = (load_vector(buffer.revenues, index) - threshold) * load_vector(buffer.weights, index)
        store_vector(buffer.scores, index, scores)
        positive_count += count_ones(pack_mask(scores > 0.0))
    if eligibility.group_count:
        apply_group_limits(buffer, candidate_count, eligibility, get_min_cutoff(min_size))
        return count_above(buffer.scores, round_up_to_vectors(candidate_count), 0.0)
    return positive_count


@jit_subroutine
def get_min_cutoff(min_size: int) -> float:
    """Return the cutoff that excludes no useful item. Nonpositive scores are useful only with a `min_size`."""
    return -MAX_SCORE if min_size else 0.0


@jit_subroutine
def find_cutoff_at_rank(
    scores: Pointer, candidate_count: int, rank: int, low: float, low_count: int, hint: float
) -> float:
    """Find a cutoff with `rank` scores above it, given a cutoff `low` with more. `hint` is an estimate, or NaN.

    The secant method on vectorized counts narrows the bracket [low, high]. It is safeguarded by bisection over the
    floats' bit patterns, which bounds the number of counting passes.
    """
    high = MAX_SCORE
    high_count = 0
    # In a tail, the square root of the count is closer to linear in the cutoff.
    target_root = math.sqrt(rank)
    last_root = math.sqrt(low_count)
    last_cutoff = low
    cutoff = hint
    min_error = candidate_count
    stall_count = 0
    while True:
        is_off_by_one = low_count == rank + 1 or high_count == rank - 1
        if is_off_by_one or stall_count >= _MAX_STALLS or not low < cutoff < high:
            # Shrink the bracket to the scores inside it, and choose the cutoff from them.
            minimum, maximum = _find_extremes(scores, candidate_count, low, high)
            if minimum == maximum:
                _drop_excess_ties(scores, candidate_count, maximum, keep_count=rank - high_count)
                return get_previous_float(maximum)
            if low_count == rank + 1:
                cutoff = minimum
            elif high_count == rank - 1:
                cutoff = get_previous_float(maximum)
            elif stall_count >= _MAX_STALLS:
                cutoff = compute_bitwise_midpoint(minimum, maximum)
                stall_count = 0
            else:
                low_root = math.sqrt(low_count)
                cutoff = minimum + (maximum - minimum) * (low_root - target_root) / (low_root - math.sqrt(high_count))
            low = get_previous_float(minimum)
            high = maximum

        above_count = count_above(scores, candidate_count, cutoff)
        if above_count == rank:
            return cutoff
        if above_count > rank:
            low = cutoff
            low_count = above_count
        else:
            high = cutoff
            high_count = above_count
        error = abs(above_count - rank)
        stall_count += 2 * error > min_error
        min_error = error if error < min_error else min_error

        root = math.sqrt(above_count)
        secant_step = (target_root - root) * (cutoff - last_cutoff) / (root - last_root)
        last_cutoff = cutoff
        last_root = root
        cutoff += secant_step


@jit_force_inline
def count_above(scores: Pointer, candidate_count: int, cutoff: float) -> int:
    """Count the `scores` that exceed `cutoff`."""
    above_count = 0
    in_vectors = candidate_count // LANE_COUNT * LANE_COUNT
    for index in range(0, in_vectors, LANE_COUNT):
        above_count += count_ones(pack_mask(load_vector(scores, index) > cutoff))
    if in_vectors < candidate_count:
        above_count += count_ones(pack_mask(load_last_vector(scores, in_vectors, candidate_count, -math.inf) > cutoff))
    return above_count


@jit_subroutine
def _find_extremes(scores: Pointer, candidate_count: int, low: float, high: float) -> tuple[float, float]:
    """Return the minimum and the maximum of the scores in (low, high]."""
    minimum = broadcast_scalar(MAX_SCORE)
    maximum = broadcast_scalar(-MAX_SCORE)
    for index in range(0, candidate_count, LANE_COUNT):
        score = (
            load_vector(scores, index)
            if index + LANE_COUNT <= candidate_count
            else load_last_vector(scores, index, candidate_count, -math.inf)
        )
        minimum = select_lanes((score > low) & (score < minimum), score, minimum)
        maximum = select_lanes((score <= high) & (score > maximum), score, maximum)
    return reduce_min(minimum), reduce_max(maximum)


@jit_subroutine
def _drop_excess_ties(scores: Pointer, candidate_count: int, tied: float, keep_count: int) -> None:
    """Set the scores that equal `tied` to -inf, except for the first `keep_count`."""
    first_dropped = 0
    while keep_count >= LANE_COUNT:
        score = load_vector(scores, first_dropped)
        keep_count -= count_ones(pack_mask((score >= tied) & (score <= tied)))
        first_dropped += LANE_COUNT
    while keep_count:
        keep_count -= scores[first_dropped] == tied
        first_dropped += 1
    tail = offset_pointer(scores, first_dropped)
    for index in range(candidate_count - first_dropped):
        # A conditional assignment would compile to a masked store, which is slow on some processors.
        tail[index] -= math.inf if tail[index] == tied else 0.0
