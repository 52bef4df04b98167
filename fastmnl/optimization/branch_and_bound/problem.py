"""The problem's arrays, and the nodes of the branch-and-bound tree."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray

LOW = 0
HIGH = 1
"""The indices of the lower and the upper bound in a range."""
SIZE_ROW = 0
"""The row of the cardinality constraint."""
ROUNDING_ERROR = 1e-14
"""The assumed rounding error of a sum, relative to the sum of its terms' magnitudes."""


class Problem(NamedTuple):
    """Maximize the revenue, subject to each row's activity being within its limits. The no-purchase weight is 1.

    A rule has one row, or one per group. So each item has a coefficient in exactly one row of each rule.
    """

    revenues: FloatArray  # shape (item_count,), within ±1
    weights: FloatArray  # shape (item_count, segment_count)
    shares: FloatArray  # shape (segment_count,)
    rows: NDArray[np.int32]  # shape (item_count, rule_count): the row of each coefficient
    coefficients: FloatArray  # shape (item_count, rule_count), of magnitude about 1
    limits: FloatArray  # shape (2, row_count): infinite where there is no limit
    is_gub: BoolArray  # shape (row_count,): True on the rows of one rule, if any, that allows one item per group


class Node(NamedTuple):
    """The sets that contain all of `included` and any of `free`, and that put each segment inside its box."""

    free: IntArray
    included: IntArray
    numerator: FloatArray  # shape (segment_count,): of the included items
    total_weight: FloatArray  # shape (segment_count,): of the included items and the outside option
    slack: FloatArray  # shape (2, row_count): the limits minus the activity of the included items
    revenue_range: FloatArray  # shape (2, segment_count)
    weight_range: FloatArray  # shape (2, segment_count)


def create_root(problem: Problem, free: IntArray, included: IntArray) -> Node:
    """Create the root node, with trivial boxes."""
    segment_count = problem.shares.size
    ones = np.ones(segment_count)
    empty_node = Node(
        free=free,
        included=included[:0],
        numerator=np.zeros(segment_count),
        total_weight=ones,
        slack=problem.limits,
        revenue_range=np.array([-ones, ones]),
        weight_range=np.array([ones, ones * np.inf]),
    )
    return create_child(problem, empty_node, free, included)


def create_child(problem: Problem, node: Node, free: IntArray, newly_included: IntArray) -> Node:
    """Copy `node`, with `newly_included` fixed to 1 and only `free` unfixed."""
    child = Node(
        free=free,
        included=np.concatenate([node.included, newly_included]),
        numerator=node.numerator.copy(),
        total_weight=node.total_weight.copy(),
        slack=node.slack.copy(),
        revenue_range=node.revenue_range.copy(),
        weight_range=node.weight_range.copy(),
    )
    if newly_included.size:
        _add_items(problem, child, newly_included)
    return child


@jit_no_allocation
def _add_items(problem: Problem, node: Node, items: IntArray) -> None:
    # Each node updates its parent's logit sums instead of recomputing them, for speed.
    for item in items:
        for segment in range(problem.shares.size):
            weight = problem.weights[item, segment]
            node.numerator[segment] += problem.revenues[item] * weight
            node.total_weight[segment] += weight
        for rule in range(problem.rows.shape[1]):
            row = problem.rows[item, rule]
            node.slack[LOW, row] -= problem.coefficients[item, rule]
            node.slack[HIGH, row] -= problem.coefficients[item, rule]


def compute_activities(problem: Problem, items: IntArray) -> FloatArray:
    """Compute each row's activity for `items`, shape (row_count,)."""
    totals = np.bincount(problem.rows[items].ravel(), problem.coefficients[items].ravel(), problem.limits.shape[1])
    return totals.astype(np.float64, copy=False)


def is_feasible(problem: Problem, items: IntArray) -> bool:
    totals = compute_activities(problem, items)
    return not ((totals < problem.limits[LOW]) | (totals > problem.limits[HIGH])).any()
