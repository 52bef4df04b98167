"""Break ties between sets of equal revenue, as the MNL solver does."""

import numpy as np

from fastmnl._utils.checks import BoolArray, IntArray
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, Node, Problem, compute_activities


def break_ties(problem: Problem, root: Node, items: IntArray) -> IntArray:
    """Remove the items that add no revenue and that no rule requires. Of identical items, keep the lowest indices."""
    is_offered = np.zeros(problem.revenues.size, np.bool_)
    is_offered[items] = True
    _drop_redundant_items(problem, is_offered, root.free[is_offered[root.free]])
    _select_lowest_indices(problem, is_offered, root.free)
    return np.flatnonzero(is_offered)


def _drop_redundant_items(problem: Problem, is_offered: BoolArray, optional: IntArray) -> None:
    """Remove the items for which, in each segment, the weight is 0 or the revenue equals the segment's revenue."""
    # The scaled `Problem` is not a `ChoiceModel`, so the logit formula is inlined.
    weights = problem.weights[is_offered]
    segment_revenues = problem.revenues[is_offered] @ weights / (1 + weights.sum(axis=0))
    optional_weights = problem.weights[optional]
    # An item of very large weight determines its segment's revenue, and may equal it only by rounding.
    is_moderate = optional_weights <= 1 / np.sqrt(np.finfo(float).eps)
    matches = is_moderate & (problem.revenues[optional, None] == segment_revenues)
    totals = compute_activities(problem, np.flatnonzero(is_offered))
    for item in optional[((optional_weights == 0) | matches).all(axis=1)][::-1]:
        rows = problem.rows[item]
        reduced_totals = totals[rows] - problem.coefficients[item]
        if ((problem.limits[LOW, rows] <= reduced_totals) & (reduced_totals <= problem.limits[HIGH, rows])).all():
            totals[rows] = reduced_totals
            is_offered[item] = False


def _select_lowest_indices(problem: Problem, is_offered: BoolArray, free: IntArray) -> None:
    offered = free[is_offered[free]]
    if offered.size == 0:
        return
    revenues = np.sort(problem.revenues[offered])
    free = free[problem.revenues[free] >= revenues[0]]
    nearest = revenues.searchsorted(problem.revenues[free]).clip(max=offered.size - 1)
    similar = free[revenues[nearest] == problem.revenues[free]]
    similar = (
        similar[np.isin(problem.weights[similar, 0], problem.weights[offered, 0])]
        if similar.size > offered.size
        else offered
    )
    if similar.size == offered.size:
        return
    attributes = np.column_stack(
        [array[similar] for array in (problem.revenues, problem.weights, problem.rows, problem.coefficients)]
    )
    _, classes, sizes = np.unique(attributes, axis=0, return_inverse=True, return_counts=True)
    classes = classes.ravel()
    order = classes.argsort(kind="stable")
    rank_in_class = np.arange(similar.size) - np.repeat(sizes.cumsum() - sizes, sizes)
    is_offered[similar[order]] = rank_in_class < np.bincount(classes, is_offered[similar])[classes[order]]
