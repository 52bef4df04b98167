"""The primal heuristic: local search with add, drop and swap moves. An infeasible set is first repaired."""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.problem import Node, Problem
from fastmnl.optimization.branch_and_bound.repair import compute_violation
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget

_NONE = -1
"""The sentinel for a move that adds or drops no item."""
_MIN_GAIN = 1e-13
_FEASIBILITY_TOLERANCE = 1e-13
_MAX_MOVES_PER_ITEM = 3


class _SetSums(NamedTuple):
    """Scratch space for the sums over a set. The kernels update these logit sums themselves, to evaluate moves fast."""

    numerator: FloatArray
    total_weight: FloatArray
    activity: FloatArray  # of each row


def run_local_search(problem: Problem, node: Node, offered: BoolArray, budget: WorkBudget) -> IntArray:
    """Return a local optimum, starting from the free items in the mask `offered`, shape (free_count,)."""
    offered = offered.copy()
    sums = _SetSums(np.empty_like(node.numerator), np.empty_like(node.numerator), np.empty(node.slack.shape[1]))
    for _ in range(_MAX_MOVES_PER_ITEM * offered.size):
        steps = _apply_best_move(problem, node, offered, sums, budget.remaining_steps)
        budget.charge_steps(abs(steps))
        if steps <= 0 or budget.exhausted:
            break
    return np.concatenate([node.included, node.free[offered]])


@jit_no_allocation
def _apply_best_move(problem: Problem, node: Node, offered: BoolArray, sums: _SetSums, max_steps: int) -> int:
    """Apply the move that minimizes the constraint violation, and then maximizes the revenue.

    Swaps are tried only if no addition improves the set, and only until `max_steps`. Return the step count, negated if
    no move improves the set.
    """
    best_violation = math.inf
    best_revenue = -math.inf
    best_drop = _NONE
    best_add = _NONE
    steps = 0
    for drop in range(_NONE, offered.size):
        if drop != _NONE and not offered[drop]:
            continue
        base_violation = _fill_sums(problem, node, offered, drop, sums)
        steps += offered.size * (problem.shares.size + problem.rows.shape[1]) + sums.activity.size
        for add in range(_NONE, offered.size):
            if add != _NONE and offered[add]:
                continue
            violation = base_violation
            if add != _NONE:
                for rule in range(problem.rows.shape[1]):
                    row = problem.rows[node.free[add], rule]
                    new_activity = sums.activity[row] + problem.coefficients[node.free[add], rule]
                    violation += compute_violation(node.slack, row, new_activity) - compute_violation(
                        node.slack, row, sums.activity[row]
                    )
            if violation > best_violation + _FEASIBILITY_TOLERANCE:
                continue
            revenue = 0.0
            for segment in range(problem.shares.size):
                weight = 0.0 if add == _NONE else problem.weights[node.free[add], segment]
                numerator = sums.numerator[segment] + weight * problem.revenues[node.free[add]]
                revenue += problem.shares[segment] * numerator / (sums.total_weight[segment] + weight)
            if violation < best_violation - _FEASIBILITY_TOLERANCE or revenue - best_revenue > _MIN_GAIN * abs(revenue):
                best_violation = violation
                best_revenue = revenue
                best_drop = drop
                best_add = add
        if (drop == _NONE and best_add != _NONE) or steps >= max_steps:
            break
    if best_drop != _NONE:
        offered[best_drop] = False
    if best_add != _NONE:
        offered[best_add] = True
    return -steps if best_drop == _NONE and best_add == _NONE else steps


@jit_subroutine
def _fill_sums(problem: Problem, node: Node, offered: BoolArray, drop: int, sums: _SetSums) -> float:
    """Fill `sums` for the set without `drop`, and return its violation. Subtracting `drop` could cancel badly."""
    for segment in range(problem.shares.size):
        sums.numerator[segment] = node.numerator[segment]
        sums.total_weight[segment] = node.total_weight[segment]
    for row in range(sums.activity.size):
        sums.activity[row] = 0.0
    for index in range(offered.size):
        if offered[index] and index != drop:
            item = node.free[index]
            for segment in range(problem.shares.size):
                sums.numerator[segment] += problem.revenues[item] * problem.weights[item, segment]
                sums.total_weight[segment] += problem.weights[item, segment]
            for rule in range(problem.rows.shape[1]):
                sums.activity[problem.rows[item, rule]] += problem.coefficients[item, rule]
    violation = 0.0
    for row in range(sums.activity.size):
        violation += compute_violation(node.slack, row, sums.activity[row])
    return violation
