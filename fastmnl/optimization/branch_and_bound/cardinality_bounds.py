"""The bounds on each segment's revenue and total weight that the cardinality constraint implies."""

from collections.abc import Iterator

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, ROUNDING_ERROR, SIZE_ROW, Node, Problem
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget

_STEPS_PER_ITEM = 30
_MAX_ITERATIONS = 30
_TOLERANCE = 1e-6
"""The relative step size at which Dinkelbach's method stops."""
_TIME_FRACTION = 0.25
_MAX_RANGE_SECONDS = 0.05
"""A range of segments takes at most `_TIME_FRACTION` of the remaining time, and at most this."""


def split_segments(problem: Problem, steps_per_segment: int, budget: WorkBudget) -> Iterator[slice]:
    """Yield and charge consecutive ranges of segments, each short enough to keep the time limit. Stop at the limit."""
    start, segment_count = 0, problem.shares.size
    while start < segment_count and budget.remaining_seconds > 0:
        max_steps = budget.convert_to_steps(min(budget.remaining_seconds * _TIME_FRACTION, _MAX_RANGE_SECONDS))
        stop = min(start + max(max_steps // max(steps_per_segment, 1), 1), segment_count)
        budget.charge_steps(steps_per_segment * (stop - start))
        yield slice(start, stop)
        start = stop


def apply_cardinality_bounds(problem: Problem, node: Node, budget: WorkBudget) -> None:
    """Intersect the node's boxes with the range that each segment can attain independently, until the time limit."""
    capacity = int(np.clip(node.slack[HIGH, SIZE_ROW], 0, node.free.size))
    min_size = int(np.clip(node.slack[LOW, SIZE_ROW], 0, capacity))
    revenues = problem.revenues[node.free]
    for segments in split_segments(problem, _STEPS_PER_ITEM * node.free.size, budget):
        weights = np.ascontiguousarray(problem.weights[node.free, segments].T)
        numerator, total_weight = node.numerator[segments], node.total_weight[segments]
        rows = np.arange(len(weights))[:, None]
        min_weight = total_weight + weights[rows, _find_top_indices(-weights, min_size)].sum(axis=1)
        max_weight = total_weight + weights[rows, _find_top_indices(weights, capacity)].sum(axis=1)
        weight_range = node.weight_range[:, segments]
        _intersect_ranges(weight_range, min_weight * (1 - ROUNDING_ERROR), max_weight * (1 + ROUNDING_ERROR))

        max_revenue = _compute_revenue_bound(revenues, weights, numerator, total_weight, capacity)
        if revenues.min(initial=0) >= 0 and numerator.min() >= 0:
            min_revenue = numerator / max_weight * (1 - ROUNDING_ERROR)
        else:
            min_revenue = -_compute_revenue_bound(-revenues, weights, -numerator, total_weight, capacity)
        _intersect_ranges(node.revenue_range[:, segments], min_revenue, max_revenue)


def _intersect_ranges(ranges: FloatArray, low: FloatArray, high: FloatArray) -> None:
    np.maximum(ranges[LOW], low, out=ranges[LOW])
    np.minimum(ranges[HIGH], high, out=ranges[HIGH])


def _find_top_indices(scores: FloatArray, count: int) -> IntArray:
    """Return the indices of each row's `count` largest scores, shape (segment_count, count)."""
    if count == 0:
        return np.empty((len(scores), 0), np.int64)
    return scores.argpartition(-count, axis=1)[:, -count:]


def _compute_revenue_bound(
    revenues: FloatArray, weights: FloatArray, numerator: FloatArray, total_weight: FloatArray, capacity: int
) -> FloatArray:
    """Bound each segment's revenue with up to `capacity` more items from above, by Dinkelbach's method."""
    segments = np.arange(len(weights))[:, None]
    best = numerator / total_weight
    upper_bound = np.maximum(best, revenues.max(initial=-1))
    for _ in range(_MAX_ITERATIONS):
        # A target slightly above the best revenue keeps an item of very large weight from stalling the iteration.
        target = best + _TOLERANCE * np.abs(best)
        scores = weights * (revenues - target[:, None])
        top = _find_top_indices(scores, capacity)
        selected = weights[segments, top] * (scores[segments, top] > 0)
        attained = (numerator + (selected * revenues[top]).sum(axis=1)) / (total_weight + selected.sum(axis=1))
        converged = attained <= target
        if converged.all():
            break
        best = np.where(converged, best, attained)
    return np.where(converged, np.minimum(target, upper_bound), upper_bound) + ROUNDING_ERROR * np.abs(best)
