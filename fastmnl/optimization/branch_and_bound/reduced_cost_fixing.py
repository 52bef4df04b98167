"""Variable fixing, by constraint propagation and by reduced costs."""

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, Node, Problem, create_child


def propagate_constraints(problem: Problem, node: Node) -> Node | None:
    """Fix the items whose value the rows' activity bounds imply. Return None if some row is infeasible."""
    may_include, may_exclude = np.ones((2, node.free.size), np.bool_)
    if not _mark_feasible_values(problem, node, np.zeros_like(node.slack), may_include, may_exclude):
        return None
    still_free = may_include & may_exclude
    return node if still_free.all() else create_child(problem, node, node.free[still_free], node.free[~may_exclude])


def fix_by_reduced_costs(
    problem: Problem, node: Node, reduced_costs: FloatArray, bound_gap: float
) -> tuple[Node, BoolArray]:
    """Fix the items whose absolute reduced cost is at least `bound_gap`. Also return the mask of the rest."""
    still_free = np.abs(reduced_costs) < bound_gap
    return create_child(problem, node, node.free[still_free], node.free[~still_free & (reduced_costs > 0)]), still_free


@jit_subroutine
def add_activity_bounds(problem: Problem, items: IntArray, activity: FloatArray) -> None:
    """Add the minimum and maximum activity of `items` to `activity`, shape (2, row_count)."""
    for item in items:
        for rule in range(problem.rows.shape[1]):
            coefficient = problem.coefficients[item, rule]
            activity[HIGH if coefficient > 0 else LOW, problem.rows[item, rule]] += coefficient


@jit_no_allocation
def _mark_feasible_values(
    problem: Problem, node: Node, activity: FloatArray, may_include: BoolArray, may_exclude: BoolArray
) -> bool:
    add_activity_bounds(problem, node.free, activity)
    for row in range(activity.shape[1]):
        if activity[LOW, row] > node.slack[HIGH, row] or activity[HIGH, row] < node.slack[LOW, row]:
            return False
    for index in range(node.free.size):
        for rule in range(problem.rows.shape[1]):
            row = problem.rows[node.free[index], rule]
            coefficient = problem.coefficients[node.free[index], rule]
            may_raise = abs(coefficient) <= node.slack[HIGH, row] - activity[LOW, row]
            may_lower = abs(coefficient) <= activity[HIGH, row] - node.slack[LOW, row]
            may_include[index] &= may_raise if coefficient > 0 else may_lower
            may_exclude[index] &= may_lower if coefficient > 0 else may_raise
        if not may_include[index] and not may_exclude[index]:
            return False
    return True
