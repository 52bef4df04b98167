"""Dinkelbach's method (1967) on the candidates: raise the threshold to the best revenue until it converges."""

import math
from typing import NamedTuple

from fastmnl._jit.decorators import jit_subroutine
from fastmnl._jit.float_order import compute_bitwise_midpoint
from fastmnl._jit.intrinsics import Pointer, fast_max, fast_min, get_address, prefetch_stream
from fastmnl._jit.simd import LANE_COUNT, broadcast_scalar, load_vector, reduce_min, reduce_sum, select_lanes
from fastmnl.optimization.mnl.options import WARM_START
from fastmnl.optimization.mnl.positions import rank_candidates, write_ranking
from fastmnl.optimization.mnl.selection import pad_candidates, select_top_scores
from fastmnl.optimization.mnl.structs import (
    MAX_REVENUE,
    MAX_SCORE,
    CandidateBuffer,
    Eligibility,
    ReducedProblem,
    Selection,
)

NO_SET = -1
WARM_START_MARGIN = 1e-9
"""The relative decrease of an initial estimate, so that rounding cannot put it above the optimum."""

_RELATIVE_TOLERANCE = 2.0**-46
"""The relative tolerance within which revenues are equal."""
_ABSOLUTE_TOLERANCE = 1e-300
_NEWTON_STEPS = 10


class DinkelbachResult(NamedTuple):
    """The result of `run_dinkelbach`."""

    revenue: float  # the incumbent, from these candidates or from earlier ones
    size: int  # of the set written to `chosen`, or NO_SET
    entry_score: float  # what a non-candidate must exceed at `add_tolerance(revenue)` to improve the set
    safe_cutoff: float  # a conservative estimate of the entry score of the whole catalog


@jit_subroutine
def add_tolerance(revenue: float) -> float:
    """Return the threshold that tests `revenue` for optimality.

    At `revenue` itself, rounding can give an item of very large weight a score that masks all better sets.
    """
    return revenue + (_RELATIVE_TOLERANCE * abs(revenue) + _ABSOLUTE_TOLERANCE)


@jit_subroutine
def should_bisect(step: int, newton_steps: int) -> bool:
    """Alternate with bisection after `newton_steps`: Newton stalls if weights span hundreds of orders of magnitude."""
    return step >= newton_steps and step % 2 == 0


@jit_subroutine
def run_dinkelbach(
    buffer: CandidateBuffer,
    candidate_count: int,
    eligibility: Eligibility,
    reduced: ReducedProblem,
    threshold: float,
    cutoff_hint: float,
    best: float,
    chosen: Pointer,
    is_estimate: bool,
) -> DinkelbachResult:
    """Search the candidates, starting at `threshold`, for a set with a revenue of at least `best`.

    If `is_estimate` is true, the search may stop near the optimum, and then leaves `chosen` undefined.
    """
    pad_candidates(buffer, candidate_count)
    upper_bound = MAX_REVENUE  # a threshold that no set exceeds
    best_threshold = math.nan
    step = 0
    while True:
        iterate, revenue, gain = _solve_subproblem(
            buffer, candidate_count, eligibility, reduced, threshold, cutoff_hint
        )
        if iterate.size < reduced.min_size:
            return DinkelbachResult(best, NO_SET, entry_score=-MAX_SCORE, safe_cutoff=-MAX_SCORE)
        if gain <= 0:
            if threshold == add_tolerance(best):
                break
            upper_bound = threshold
        if revenue > best:
            best = revenue
            best_threshold = threshold
        step += 1
        threshold = add_tolerance(best)
        if should_bisect(step, _NEWTON_STEPS) and threshold < upper_bound:
            threshold = compute_bitwise_midpoint(threshold, upper_bound)
        # At the optimum the scores sum to (best - outside_revenue) * outside_weight, and the cutoff tends to stay
        # proportional to that sum.
        score_ratio = (best - reduced.outside_revenue) * reduced.outside_weight / iterate.total_score
        cutoff_hint = iterate.cutoff * score_ratio
        if is_estimate and gain > 0 and WARM_START.converged_score_ratio < score_ratio <= 1:
            entry_score, safe_cutoff = _compute_entry_score(iterate, reduced)
            if entry_score >= 0:
                return DinkelbachResult(best, iterate.size, entry_score * score_ratio, safe_cutoff * score_ratio)

    entry_score, safe_cutoff = _compute_entry_score(iterate, reduced)
    below_best = best - _RELATIVE_TOLERANCE * abs(best)
    if revenue < below_best:
        if math.isnan(best_threshold):
            return DinkelbachResult(best, NO_SET, entry_score, safe_cutoff)
        # An item whose weight makes the set's revenue round to its own has just left, so lower the threshold.
        iterate, revenue, gain = _solve_subproblem(
            buffer, candidate_count, eligibility, reduced, below_best, cutoff_hint
        )
        if gain <= 0:
            iterate, revenue, gain = _solve_subproblem(
                buffer, candidate_count, eligibility, reduced, best_threshold, cutoff_hint
            )
    if get_address(reduced.page):
        write_ranking(reduced, eligibility.forced_count, iterate.size, chosen)
    else:
        _write_set(buffer, iterate, chosen)
    return DinkelbachResult(best, iterate.size, entry_score, safe_cutoff)


@jit_subroutine
def _solve_subproblem(
    buffer: CandidateBuffer,
    candidate_count: int,
    eligibility: Eligibility,
    reduced: ReducedProblem,
    threshold: float,
    cutoff_hint: float,
) -> tuple[Selection, float, float]:
    """Return the offer with the maximum total score at `threshold`, its revenue and its gain.

    The gain is above 0 exactly when the revenue is above the threshold.
    """
    if get_address(reduced.page):
        selection = rank_candidates(buffer, candidate_count, eligibility, reduced, threshold, cutoff_hint)
    else:
        cutoff, size = select_top_scores(
            buffer, candidate_count, eligibility, reduced.capacity, reduced.min_size, threshold, cutoff_hint
        )
        selection = _sum_selected(buffer, candidate_count, cutoff, size)
    gain = selection.total_score + (reduced.outside_revenue - threshold) * reduced.outside_weight
    weight = selection.total_weight + reduced.outside_weight
    # A small step from the threshold is more precise than the ratio of sums; a large one can cancel.
    revenue = threshold + gain / weight
    if not abs(revenue - threshold) < 0.5 * abs(threshold):
        revenue = (selection.numerator + reduced.outside_revenue * reduced.outside_weight) / weight
    return selection, revenue, gain


@jit_subroutine
def _sum_selected(buffer: CandidateBuffer, candidate_count: int, cutoff: float, size: int) -> Selection:
    """Sum over the `size` candidates above `cutoff`."""
    total_score = broadcast_scalar(0.0)
    total_weight = broadcast_scalar(0.0)
    numerator = broadcast_scalar(0.0)
    min_score = broadcast_scalar(MAX_SCORE)
    for index in range(0, candidate_count, LANE_COUNT):
        prefetch_stream(buffer.revenues, index)
        prefetch_stream(buffer.weights, index)
        score = load_vector(buffer.scores, index)
        weight = load_vector(buffer.weights, index)
        is_selected = score > cutoff
        total_score += select_lanes(is_selected, score, 0.0)
        total_weight += select_lanes(is_selected, weight, 0.0)
        numerator += select_lanes(is_selected, weight * load_vector(buffer.revenues, index), 0.0)
        min_score = select_lanes(is_selected & (score < min_score), score, min_score)
    score_sum = reduce_sum(total_score)
    return Selection(
        cutoff, size, score_sum, reduce_sum(total_weight), reduce_sum(numerator), size, score_sum, reduce_min(min_score)
    )


@jit_subroutine
def _compute_entry_score(optimum: Selection, reduced: ReducedProblem) -> tuple[float, float]:
    """Return the candidates' entry score, and a cutoff that is likely to be below the catalog's entry score."""
    if reduced.capacity == 0:
        return MAX_SCORE, MAX_SCORE
    if optimum.selected_count < reduced.min_selected:
        return -MAX_SCORE, -MAX_SCORE
    is_below_capacity = optimum.selected_count < reduced.capacity
    entry = 0.0 if is_below_capacity and optimum.min_score >= 0 else optimum.min_score
    if entry > 0:
        # The margin grows with the spread of the selected scores, as heavy tails raise the entry score's variance.
        mean_score = optimum.selected_score / optimum.selected_count
        fraction = fast_max(entry / mean_score, 1 - WARM_START.entry_z_score / math.sqrt(optimum.selected_count))
        return entry, entry * fast_min(fraction, 1.0) * (1 - WARM_START_MARGIN)
    if reduced.min_selected:
        return entry, WARM_START.negative_entry_factor * entry - _ABSOLUTE_TOLERANCE
    return entry, 0.0


@jit_subroutine
def _write_set(buffer: CandidateBuffer, iterate: Selection, chosen: Pointer) -> None:
    """Write the latest iterate's items to `chosen`. The loop is branchless: it overwrites unselected items."""
    written_count = 0
    index = 0
    while written_count < iterate.size:
        chosen[written_count] = buffer.items[index]
        written_count += buffer.scores[index] > iterate.cutoff
        index += 1
