"""Top-K-EST and Positive-EST, Algorithms 1 and 2 of FB-MNL-SAR. Each call runs one round.

Theta is the optimal revenue.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_kernel, jit_no_allocation
from fastmnl._jit.intrinsics import get_pointer
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.experiments.optimum import solve_positive_weights
from fastmnl.experiments.options import SAR
from fastmnl.io.state.schema import Key
from fastmnl.optimization.mnl.selection import find_cutoff_at_rank
from fastmnl.optimization.mnl.structs import MAX_SCORE, count_buffer_words_compiled

REJECTED, PENDING, ACCEPTED = range(3)

CLOCK_KEYS = {"round": "round", "budget": "budget", "waiting": "waiting", "cap_exceeded": "cap_exceeded"}
"""Each saved key, with its field of `CLOCK`."""
CLOCK = np.dtype([(field, np.int64) for field in CLOCK_KEYS.values()])
"""`waiting` is true after a round's offers are made and before its decision."""


type ItemCounts = tuple[FloatArray, FloatArray]
"""The total purchases and no-purchases, each of shape (item_count,)."""


class SarProblem(NamedTuple):
    """The constants of a run, which are derived from the experiment and not saved."""

    revenues: FloatArray
    """Scaled to [0, 1], as in the paper."""
    first_steps: IntArray
    sample_sizes: IntArray
    """Shape (round_count,): T_tau, the cumulative customers per pending item."""
    available_count: int
    capacity: int
    weight_cap: float
    last_theta: FloatArray
    """Shape (1,): the warm start of the next round's search for theta."""


class SarState(NamedTuple):
    """The decisions and confidence bounds of a run."""

    clock: Any
    """A CLOCK array of shape (1,)."""
    status: Annotated[IntArray, Key("status")]
    offered: Annotated[IntArray, Key("offered")]
    """Shape (item_count,): the cumulative planned customers."""
    gaps: Annotated[FloatArray, Key("gaps")]
    lower: Annotated[FloatArray, Key("lower")]
    """Shape (item_count,): the lower confidence bounds of the weights."""
    upper: Annotated[FloatArray, Key("upper")]
    tie_breakers: Annotated[BoolArray, Key("coins")]
    """One fair coin flip per step of Positive-EST, drawn in advance."""


class RevenueInterval(NamedTuple):
    """The confidence interval of theta."""

    low: float
    high: float


@jit_kernel
def run_top_k_est(problem: SarProblem, progress: SarState, counts: ItemCounts, removal_count: int) -> bool:
    """Run a round of Top-K-EST (Algorithm 1): accept or reject the `removal_count` items with the largest score gaps.

    Return whether the top K are known.
    """
    theta = _update_intervals(problem, progress, counts)
    status = progress.status
    pending = _find_by_status(status, PENDING)
    open_count = problem.capacity - _find_by_status(status, ACCEPTED).size
    if 0 < open_count < pending.size:
        in_top, gaps = _compute_score_gaps(progress, problem.revenues, theta, pending, open_count)
        removed = _mark_largest(gaps, removal_count)
        pending_count = pending.size
        for index, item in enumerate(pending):
            progress.gaps[item] = gaps[index]
            if removed[index]:
                status[item] = ACCEPTED if in_top[index] else REJECTED
                open_count -= in_top[index]
                pending_count -= 1
        if 0 < open_count < pending_count:
            return False
    for item in pending:
        if status[item] == PENDING:
            status[item] = ACCEPTED if open_count else REJECTED
    return True


@jit_kernel
def run_positive_est(
    problem: SarProblem, progress: SarState, counts: ItemCounts, removal_count: int, tie_breakers: BoolArray
) -> None:
    """Run a round of Positive-EST (Algorithm 2): accept or reject the items whose revenues are farthest from theta."""
    theta = _update_intervals(problem, progress, counts)
    pending = _find_by_status(progress.status, PENDING)
    gaps = np.empty(pending.size)
    for index, item in enumerate(pending):
        gaps[index] = max(problem.revenues[item] - theta.high, theta.low - problem.revenues[item], 0.0)
        progress.gaps[item] = gaps[index]
    removed = _mark_largest(gaps, removal_count)
    removed_count = 0
    for index, item in enumerate(pending):
        if removed[index]:
            revenue = problem.revenues[item]
            is_accepted = revenue > 0 and (
                revenue >= theta.high or (revenue > theta.low and tie_breakers[removed_count])
            )
            progress.status[item] = ACCEPTED if is_accepted else REJECTED
            removed_count += 1


@jit_kernel
def _update_intervals(problem: SarProblem, progress: SarState, counts: ItemCounts) -> RevenueInterval:
    """Update the weights' confidence intervals, and return that of theta. Both algorithms start with this."""
    clock = progress.clock[0]
    clock.cap_exceeded = clock.cap_exceeded or _is_cap_exceeded(counts, problem.weight_cap)
    _update_weight_intervals(progress, counts, problem.capacity, math.inf if clock.cap_exceeded else problem.weight_cap)
    theta = compute_theta_interval(progress, problem.revenues, problem.capacity, guess=problem.last_theta[0])
    problem.last_theta[0] = theta.low
    return theta


@jit_no_allocation
def _is_cap_exceeded(counts: ItemCounts, weight_cap: float) -> bool:
    """Return whether a likelihood-ratio test finds any weight above `weight_cap`."""
    purchases, no_purchases = counts
    for item in range(purchases.size):
        purchase_count = purchases[item]
        no_purchase_count = no_purchases[item]
        if purchase_count > weight_cap * no_purchase_count:
            scale = (1 + weight_cap) / (purchase_count + no_purchase_count)
            log_ratio = purchase_count * math.log(purchase_count * scale / weight_cap)
            if no_purchase_count:
                log_ratio += no_purchase_count * math.log(no_purchase_count * scale)
            if log_ratio > SAR.cap_log_ratio:
                return True
    return False


@jit_no_allocation
def _update_weight_intervals(progress: SarState, counts: ItemCounts, capacity: int, weight_cap: float) -> None:
    """Run lines 4 to 6 of both algorithms. A rejected item gets weight 0, which excludes it from every optimum."""
    purchases, no_purchases = counts
    for item in range(purchases.size):
        if progress.status[item] == PENDING:
            if no_purchases[item]:
                weight = min(purchases[item] / no_purchases[item], weight_cap)
            else:
                weight = weight_cap if weight_cap < math.inf else 2 * purchases[item] + 1
            half_width = max(progress.gaps[item], 0.0) / (8 * capacity)
            progress.lower[item] = max(weight - half_width, 0.0)
            progress.upper[item] = min(weight + half_width, weight_cap)
        elif progress.status[item] == REJECTED:
            progress.lower[item] = 0.0
            progress.upper[item] = 0.0


@jit_kernel
def compute_theta_interval(progress: SarState, revenues: FloatArray, capacity: int, guess: float) -> RevenueInterval:
    """Return the optimal revenues at the lower and at the upper weight bounds. `guess` is a warm start."""
    workspace = np.empty(capacity + count_buffer_words_compiled(revenues.size, 0), np.int64)
    _, low = solve_positive_weights(revenues, progress.lower, capacity, guess, workspace)
    _, high = solve_positive_weights(revenues, progress.upper, capacity, low, workspace)
    return RevenueInterval(low, high)


@jit_kernel
def _compute_score_gaps(
    progress: SarState, revenues: FloatArray, theta: RevenueInterval, pending: IntArray, open_count: int
) -> tuple[BoolArray, FloatArray]:
    """Return whether each pending item's upper score ranks in the top `open_count` (the paper's M), and its gap."""
    lower_scores = np.empty(pending.size)
    upper_scores = np.empty(pending.size)
    for index, item in enumerate(pending):
        min_advantage = revenues[item] - theta.high
        max_advantage = revenues[item] - theta.low
        lower_scores[index] = min(progress.lower[item] * min_advantage, progress.upper[item] * min_advantage)
        upper_scores[index] = max(progress.lower[item] * max_advantage, progress.upper[item] * max_advantage)
    in_top = _mark_largest(upper_scores, open_count)

    best_excluded_upper = -math.inf
    worst_included_upper = math.inf
    worst_included_lower = 0.0
    for index in range(pending.size):
        if not in_top[index]:
            best_excluded_upper = max(best_excluded_upper, upper_scores[index])
        elif upper_scores[index] <= worst_included_upper:
            worst_included_upper = upper_scores[index]
            worst_included_lower = lower_scores[index]

    gaps = np.empty(pending.size)
    for index in range(pending.size):
        gaps[index] = (
            lower_scores[index] - best_excluded_upper if in_top[index] else worst_included_lower - upper_scores[index]
        )
    return in_top, gaps


@jit_kernel
def _find_by_status(status: IntArray, requested_status: int) -> IntArray:
    items = np.empty(status.size + 1, np.int64)
    size = 0
    for item in range(status.size):
        # Branchless compaction avoids an unpredictable branch.
        items[size] = item
        size += status[item] == requested_status
    return items[:size]


@jit_kernel
def _mark_largest(values: FloatArray, count: int) -> BoolArray:
    """Return a mask of the `count` largest values. Ties go to the lowest index."""
    scores = values.copy()
    marked = np.ones(values.size, np.bool_)
    if count < values.size:
        threshold = find_cutoff_at_rank(get_pointer(scores), scores.size, count, -MAX_SCORE, scores.size, math.nan)
        for index in range(scores.size):
            marked[index] = scores[index] > threshold
    return marked
