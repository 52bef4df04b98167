"""Find a feasible set by tabu search over single additions and removals, with the row weights of the breakout method.

Each move is the one, among those that help a violated row, that most reduces the weighted violation. So from the empty
set this is the greedy set cover. Where no move reduces the violation, the weights of the violated rows grow.
"""

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, Node, Problem, compute_activities, is_feasible
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget

_MAX_MOVES_PER_ITEM = 20
_MIN_REDUCTION = 1e-12
_TABU_TENURE = 3
"""The number of moves during which an item's last move is not reversed."""


def repair_set(
    problem: Problem, root: Node, items: IntArray, priorities: FloatArray, max_moves: int, budget: WorkBudget
) -> IntArray | None:
    """Return a feasible set near `items`, or None if `max_moves` find none. Ties go to the higher `priorities`."""
    if is_feasible(problem, items):
        return items
    is_offered = np.zeros(problem.revenues.size, np.bool_)
    is_offered[items] = True
    activities = compute_activities(problem, items)
    max_moves = min(max_moves, _MAX_MOVES_PER_ITEM * root.free.size)
    move_count = _apply_moves(
        problem,
        root.free,
        priorities,
        max_moves,
        is_offered,
        activities,
        np.ones(activities.size),
        np.zeros(is_offered.size, np.int64),
    )
    budget.charge_steps(move_count * count_steps_per_move(problem, root))
    items = np.flatnonzero(is_offered)
    return items if is_feasible(problem, items) else None


def count_steps_per_move(problem: Problem, root: Node) -> int:
    return root.free.size * problem.rows.shape[1] + problem.limits.shape[1]


@jit_no_allocation
def _apply_moves(
    problem: Problem,
    free: IntArray,
    priorities: FloatArray,
    max_moves: int,
    is_offered: BoolArray,
    activities: FloatArray,
    row_weights: FloatArray,
    tabu_ends: IntArray,
) -> int:
    """Update the last four arguments until the set is feasible. Return the number of moves."""
    for move in range(max_moves):
        best_item, best_reduction, best_priority = -1, -np.inf, -np.inf
        for item in free:
            sign = -1.0 if is_offered[item] else 1.0
            reduction, is_helpful = 0.0, False
            for rule in range(problem.rows.shape[1]):
                coefficient = problem.coefficients[item, rule]
                if coefficient != 0:
                    row = problem.rows[item, rule]
                    before = compute_violation(problem.limits, row, activities[row])
                    after = compute_violation(problem.limits, row, activities[row] + sign * coefficient)
                    reduction += row_weights[row] * (before - after)
                    is_helpful |= after < before
            if not is_helpful or move < tabu_ends[item]:
                continue
            is_tie = reduction >= best_reduction - _MIN_REDUCTION and sign * priorities[item] > best_priority
            if reduction > best_reduction + _MIN_REDUCTION or is_tie:
                best_item, best_reduction, best_priority = item, reduction, sign * priorities[item]
        is_violated = False
        for row in range(activities.size):
            if compute_violation(problem.limits, row, activities[row]) > 0:
                is_violated = True
                row_weights[row] += best_reduction < _MIN_REDUCTION
        if not is_violated:
            return move + 1
        if best_item >= 0:
            sign = -1.0 if is_offered[best_item] else 1.0
            is_offered[best_item] = sign > 0
            tabu_ends[best_item] = move + _TABU_TENURE
            for rule in range(problem.rows.shape[1]):
                activities[problem.rows[best_item, rule]] += sign * problem.coefficients[best_item, rule]
    return max_moves


@jit_subroutine
def compute_violation(limits: FloatArray, row: int, activity: float) -> float:
    """Compute the distance of `activity` from the limits of `row`."""
    return max(activity - limits[HIGH, row], limits[LOW, row] - activity, 0.0)
