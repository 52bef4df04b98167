"""Implicit enumeration of a node, pruned by the Lagrangian bound.

A set's revenue is below the Lagrangian bound by at least the absolute reduced cost of each item on which it differs
from the relaxation, plus each row's multiplier times its unused slack. A depth-first search accumulates these
penalties, and backtracks once they exceed the gap between the bound and the incumbent.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.lagrangian import RelaxedSolution
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, Node, Problem
from fastmnl.optimization.branch_and_bound.reduced_cost_fixing import add_activity_bounds
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget

_STEPS_PER_RULE = 4


class _SearchState(NamedTuple):
    """The free items in search order, and the state of the depth-first search at each depth."""

    items: IntArray
    reduced_costs: FloatArray
    row_multipliers: FloatArray
    branch_counts: IntArray  # how many of each item's two branches have been visited
    offered: BoolArray
    best_offered: BoolArray
    bounds: FloatArray  # before branching on each item
    numerator: FloatArray  # shape (free_count + 1, segment_count): row j sums the first j offered items
    total_weight: FloatArray
    activity: FloatArray  # shape (2, row_count): the minimum and maximum activity of the free items


def enumerate_sets(
    problem: Problem,
    node: Node,
    relaxed: RelaxedSolution,
    revenue: float,
    margin: float,
    max_steps: int,
    budget: WorkBudget,
) -> tuple[IntArray | None, bool]:
    """Return the best set above `revenue`, or None, and whether the enumeration was completed.

    A complete enumeration has missed no set that exceeds the best revenue by more than `margin`.
    """
    order = np.argsort(-np.abs(relaxed.reduced_costs), kind="stable")
    free_count = order.size
    state = _SearchState(
        items=node.free[order],
        reduced_costs=relaxed.reduced_costs[order],
        row_multipliers=relaxed.multipliers.rows,
        branch_counts=np.zeros(free_count + 1, np.int64),
        offered=np.zeros(free_count, np.bool_),
        best_offered=np.zeros(free_count, np.bool_),
        bounds=np.full(free_count + 1, relaxed.bound),
        numerator=np.empty((free_count + 1, problem.shares.size)),
        total_weight=np.empty((free_count + 1, problem.shares.size)),
        activity=np.zeros_like(node.slack),
    )
    state.numerator[0] = node.numerator
    state.total_weight[0] = node.total_weight
    max_steps = min(max_steps, budget.remaining_steps)
    best, steps = _search_depth_first(problem, node, state, revenue, margin, max_steps)
    budget.charge_steps(steps)
    items = np.concatenate([node.included, state.items[state.best_offered]]) if best > revenue else None
    return items, steps < max_steps


@jit_no_allocation
def _search_depth_first(
    problem: Problem, node: Node, state: _SearchState, best: float, margin: float, max_steps: int
) -> tuple[float, int]:
    """Return the best revenue and the step count. The logit sums are updated incrementally here, for speed."""
    segment_count = problem.shares.size
    add_activity_bounds(problem, state.items, state.activity)
    for row in range(state.row_multipliers.size):
        state.bounds[0] -= _compute_slack_penalty(node, state, row)
    if not state.bounds[0] > best + margin:
        return best, 0

    steps = 0
    depth = 0
    offered_count = 0
    while steps < max_steps:
        if depth == state.items.size:
            steps += segment_count
            revenue = 0.0
            for segment in range(segment_count):
                numerator = state.numerator[offered_count, segment]
                revenue += problem.shares[segment] * numerator / state.total_weight[offered_count, segment]
            if revenue > best:
                best = revenue
                for index in range(depth):
                    state.best_offered[index] = state.offered[index]
        elif state.branch_counts[depth] < 2:
            is_first_branch = state.branch_counts[depth] == 0
            state.branch_counts[depth] += 1
            bound = state.bounds[depth] - (0.0 if is_first_branch else abs(state.reduced_costs[depth]))
            if bound <= best + margin:
                continue
            item = state.items[depth]
            include = is_first_branch == (state.reduced_costs[depth] > 0)
            steps += _STEPS_PER_RULE * (1 + problem.rows.shape[1])
            bound -= _fix_item(problem, node, state, item, include, 1.0)
            if not bound > best + margin:
                _fix_item(problem, node, state, item, include, -1.0)
                continue
            if include:
                steps += segment_count
                for segment in range(segment_count):
                    weight = problem.weights[item, segment]
                    term = problem.revenues[item] * weight
                    state.numerator[offered_count + 1, segment] = state.numerator[offered_count, segment] + term
                    state.total_weight[offered_count + 1, segment] = state.total_weight[offered_count, segment] + weight
                offered_count += 1
            state.offered[depth] = include
            depth += 1
            state.bounds[depth] = bound
            state.branch_counts[depth] = 0
            continue
        if depth == 0:
            return best, min(steps, max_steps - 1)
        depth -= 1
        offered_count -= state.offered[depth]
        _fix_item(problem, node, state, state.items[depth], state.offered[depth], -1.0)
    return best, steps


@jit_subroutine
def _fix_item(problem: Problem, node: Node, state: _SearchState, item: int, include: bool, direction: float) -> float:
    """Fix `item` to `include`, or undo that if `direction` is -1. Return the increase in the penalty."""
    penalty = 0.0
    for rule in range(problem.rows.shape[1]):
        row = problem.rows[item, rule]
        change = problem.coefficients[item, rule] if include else -problem.coefficients[item, rule]
        penalty -= _compute_slack_penalty(node, state, row)
        state.activity[LOW if change > 0 else HIGH, row] += direction * change
        penalty += _compute_slack_penalty(node, state, row)
    return penalty


@jit_subroutine
def _compute_slack_penalty(node: Node, state: _SearchState, row: int) -> float:
    """Compute the multiplier times the unavoidable slack of `row`, or infinity if the row is infeasible."""
    if state.activity[LOW, row] > node.slack[HIGH, row] or state.activity[HIGH, row] < node.slack[LOW, row]:
        return math.inf
    multiplier = state.row_multipliers[row]
    if multiplier == 0:
        return 0.0
    side = HIGH if multiplier > 0 else LOW
    penalty = multiplier * (node.slack[side, row] - state.activity[side, row])
    return penalty if penalty > 0 else 0.0
