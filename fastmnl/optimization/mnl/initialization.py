"""Initialization: the reduced problem of the free items, and a warm start for the threshold and the cutoff."""

import math

from fastmnl._jit.decorators import jit_subroutine
from fastmnl._jit.intrinsics import Pointer, get_address
from fastmnl._jit.simd import LANE_COUNT
from fastmnl.optimization.mnl.dinkelbach import (
    NO_SET,
    WARM_START_MARGIN,
    DinkelbachResult,
    add_tolerance,
    run_dinkelbach,
)
from fastmnl.optimization.mnl.options import WARM_START
from fastmnl.optimization.mnl.sampling import estimate_prefix_revenue, select_block_maxima, select_stratified_sample
from fastmnl.optimization.mnl.screening import is_in_range
from fastmnl.optimization.mnl.selection import get_min_cutoff
from fastmnl.optimization.mnl.structs import (
    MAX_REVENUE,
    MAX_SCORE,
    MAX_WEIGHT,
    MIN_OUTSIDE_WEIGHT,
    CandidateBuffer,
    Problem,
    ReducedProblem,
    get_weight,
    make_reduced_problem,
)

_MAX_BLOCK_MAXIMA_CAPACITY = 256
"""Above this capacity, a sample gives as good a warm start as block maxima."""
_EXTRA_COLUMN_COUNT = 12
"""The number of block maxima is about 2 * capacity plus this."""
_MIN_ROWS = 2
"""Block maxima help only if each is the maximum of at least this many items."""
_SCAN_SIZE_FACTOR = 10
"""Block maxima are selected from about this many times sqrt(item_count * capacity) items."""
_FIRST_ROUND_ROWS = 8
_MIN_TWO_ROUND_SIZE = 40_000
"""The value of item_count * capacity from which block maxima are selected in two rounds."""
_MIN_EXTRAPOLATED_STRIDE = 4
"""The block maxima are also solved as a sample if at most one row in this many was read."""
_MIN_SPARSE_STRIDE = 16
_MIN_SAMPLED_ITEM_COUNT = 400
"""A smaller catalog is solved faster without a sample."""
_SAMPLE_SIZE_FACTOR = 4
"""The sample holds about this many times sqrt(item_count) items."""
_MAX_SAMPLE_ATTEMPTS = 2
_MAX_SMALL_ITEM_COUNT = 2000
"""Up to this size, a repeated pass costs little, so the cutoff has half the relative margin."""


@jit_subroutine
def reduce_problem(problem: Problem) -> tuple[ReducedProblem, bool]:
    """Merge the forced items into the outside option. Also return whether their values are all in range."""
    forced_count = problem.eligibility.forced_count
    all_in_range = MIN_OUTSIDE_WEIGHT <= problem.no_purchase <= MAX_WEIGHT
    total_weight = problem.no_purchase
    numerator = 0.0
    for index in range(forced_count):
        item = problem.eligibility.forced[index]
        revenue = problem.revenues[item]
        weight = get_weight(problem, item)
        all_in_range &= is_in_range(revenue, weight)
        total_weight += weight
        numerator += weight * revenue
    reduced = make_reduced_problem(
        capacity=problem.capacity - forced_count,
        min_size=problem.min_size - forced_count if problem.min_size > forced_count else 0,
        outside_weight=total_weight,
        outside_revenue=numerator / total_weight,
    )
    return reduced, all_in_range


@jit_subroutine
def get_revenue_lower_bound(reduced: ReducedProblem) -> float:
    """Return the revenue without free items, or a value below all revenues if that set may not be an offer."""
    return -MAX_SCORE if reduced.min_size or get_address(reduced.page) else reduced.outside_revenue


@jit_subroutine
def compute_warm_start(
    problem: Problem, reduced: ReducedProblem, buffer: CandidateBuffer, scratch: Pointer
) -> tuple[float, float]:
    """Solve a subset of the items, and return conservative estimates of the optimal threshold and cutoff."""
    threshold, cutoff, _ = solve_subset(problem, reduced, buffer, scratch)
    return threshold, cutoff


@jit_subroutine
def solve_subset(
    problem: Problem, reduced: ReducedProblem, buffer: CandidateBuffer, scratch: Pointer
) -> tuple[float, float, bool]:
    """Return what `compute_warm_start` does, and whether all the selected scores of the subset are tied."""
    threshold = add_tolerance(reduced.outside_revenue)
    if reduced.capacity == 0:
        return threshold, MAX_SCORE, False

    eligibility = problem.eligibility
    column_count = (2 * reduced.capacity + _EXTRA_COLUMN_COUNT) // LANE_COUNT * LANE_COUNT
    is_top_k = not (reduced.min_size | eligibility.group_count)
    if is_top_k and reduced.capacity <= _MAX_BLOCK_MAXIMA_CAPACITY and problem.item_count >= _MIN_ROWS * column_count:
        optimum = _solve_block_maxima(problem, reduced, buffer, column_count, threshold, scratch)
    elif problem.item_count >= _MIN_SAMPLED_ITEM_COUNT:
        optimum = _solve_sample(problem, reduced, buffer, threshold, scratch)
    else:
        if is_top_k and not (eligibility.forced_count or get_address(reduced.page)):
            estimate = estimate_prefix_revenue(problem) * (1 - WARM_START_MARGIN)
            threshold = estimate if threshold < estimate <= MAX_REVENUE else threshold
        return threshold, get_min_cutoff(reduced.min_selected), False
    if optimum.size == NO_SET:
        return threshold, get_min_cutoff(reduced.min_selected), False

    estimate = optimum.revenue - WARM_START_MARGIN * abs(optimum.revenue)
    if estimate > threshold or reduced.min_selected:
        threshold = estimate
    cutoff = optimum.safe_cutoff
    if cutoff > 0 and problem.item_count <= _MAX_SMALL_ITEM_COUNT:
        cutoff = math.sqrt(cutoff) * math.sqrt(optimum.entry_score)
    return threshold, cutoff, _is_tied(optimum)


@jit_subroutine
def _is_tied(optimum: DinkelbachResult) -> bool:
    return optimum.safe_cutoff > optimum.entry_score * (1 - 2 * WARM_START_MARGIN) > 0


@jit_subroutine
def _solve_block_maxima(
    problem: Problem,
    reduced: ReducedProblem,
    buffer: CandidateBuffer,
    column_count: int,
    threshold: float,
    scratch: Pointer,
) -> DinkelbachResult:
    """Solve the block maxima. For large problems, a first round over a few rows sets the threshold of their scores."""
    max_row_count = int(_SCAN_SIZE_FACTOR * math.sqrt(problem.item_count * reduced.capacity) / column_count) + _MIN_ROWS
    row_count = _FIRST_ROUND_ROWS if problem.item_count * reduced.capacity >= _MIN_TWO_ROUND_SIZE else max_row_count
    lower_bound = get_revenue_lower_bound(reduced)
    while True:
        size = select_block_maxima(problem, buffer, column_count, row_count, threshold)
        optimum = run_dinkelbach(
            buffer, size, problem.eligibility, reduced, threshold, math.nan, lower_bound, scratch, is_estimate=True
        )
        if optimum.size > 1 and _is_tied(optimum):
            return optimum
        if row_count >= max_row_count:
            break
        row_count = max_row_count
        threshold = add_tolerance(optimum.revenue)

    stride = problem.item_count // (column_count * row_count)
    if stride < _MIN_EXTRAPOLATED_STRIDE or reduced.capacity < 2 * WARM_START.size_offset:
        return optimum
    # The rows are a small sample, so a scaled-down problem is closer to the optimum, unless a few items dominate it.
    scaled = _scale_to_sample(reduced, stride, reduced.capacity / stride, group_count=0)
    estimate = run_dinkelbach(
        buffer, size, problem.eligibility, scaled, threshold, math.nan, lower_bound, scratch, is_estimate=True
    )
    if estimate.safe_cutoff > WARM_START.min_entry_ratio * estimate.entry_score > 0:
        return estimate
    if stride < _MIN_SPARSE_STRIDE:
        return optimum
    # The unread rows hold about `stride` items above the entry score for each one here, which is margin enough.
    safe_cutoff = max(optimum.safe_cutoff, optimum.entry_score * WARM_START.sparse_entry_ratio)
    return DinkelbachResult(optimum.revenue, optimum.size, optimum.entry_score, safe_cutoff)


@jit_subroutine
def _solve_sample(
    problem: Problem, reduced: ReducedProblem, buffer: CandidateBuffer, threshold: float, scratch: Pointer
) -> DinkelbachResult:
    """Solve a stratified sample as a scaled-down problem, with extra capacity."""
    stride = int(math.sqrt(problem.item_count) / _SAMPLE_SIZE_FACTOR)
    size = select_stratified_sample(problem, buffer, stride)
    expected_size = reduced.capacity / stride
    eligibility = problem.eligibility
    lower_bound = get_revenue_lower_bound(reduced)
    attempt_count = 0
    while True:
        scaled = _scale_to_sample(reduced, stride, expected_size, eligibility.group_count)
        optimum = run_dinkelbach(
            buffer,
            size,
            eligibility,
            scaled,
            threshold,
            cutoff_hint=math.nan,
            best=lower_bound,
            chosen=scratch,
            is_estimate=True,
        )
        attempt_count += 1
        is_converged = optimum.size == NO_SET or scaled.capacity == reduced.capacity or optimum.size >= expected_size
        if is_converged or attempt_count == _MAX_SAMPLE_ATTEMPTS:
            return optimum
        # If the capacity is not binding, the sampling error depends on the size of the sample's solution instead.
        expected_size = optimum.size + 0.5


@jit_subroutine
def _scale_to_sample(reduced: ReducedProblem, stride: int, expected_size: float, group_count: int) -> ReducedProblem:
    """Scale the problem to a sample of one item in `stride`, which holds about `expected_size` optimal items."""
    if get_address(reduced.page):
        return reduced
    upper_size = expected_size + WARM_START.size_z_score * math.sqrt(expected_size) + WARM_START.size_offset
    capacity = int(reduced.capacity * upper_size / (expected_size * stride))
    # Group limits cannot be scaled, so the problem is left unscaled if they are likely to bind.
    limits_bind = 0 < group_count < 2 * reduced.capacity
    if limits_bind or capacity > reduced.capacity:
        capacity = reduced.capacity
    scale = capacity / reduced.capacity
    min_size = int(scale * reduced.min_size + 0.5)
    if min_size == 0 and scale * reduced.min_size > 0:
        min_size = 1
    return make_reduced_problem(capacity, min_size, scale * reduced.outside_weight, reduced.outside_revenue)
