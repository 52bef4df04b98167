"""Bound a linear objective subject to profits @ x >= target and sizes @ x <= capacity.

A GUB (generalized upper bound) set is a group of which at most one item may be offered, such as one product at several
prices. If there are none, each item is its own GUB set.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_subroutine
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.problem import ROUNDING_ERROR, Node, Problem

_MAX_ITERATIONS = 5
"""The number of multipliers tried for the profit constraint. Each gives a valid bound."""


class Knapsack(NamedTuple):
    # Shape (free_count,):
    base_profits: FloatArray  # from the multipliers of all segments
    profits: FloatArray  # with one segment's term replaced by its McCormick plane
    sizes: FloatArray
    objective: FloatArray
    gubs: IntArray
    # Shape (gub_count,):
    gub_sizes: FloatArray  # the minimum size of its items
    scores: FloatArray  # the maximum linear combination of objective and profit among its items
    active_ratios: FloatArray  # scratch space for quickselect
    active_sizes: FloatArray
    representatives: IntArray  # the item with that score


def create_knapsack(problem: Problem, node: Node) -> Knapsack:
    """Allocate a knapsack for the node's free items, and index their GUB sets."""
    gubs = np.arange(node.free.size)
    gub_count = gubs.size
    if problem.is_gub.any():
        rows = problem.rows[node.free]
        distinct, inverse = np.unique(rows[problem.is_gub[rows]], return_inverse=True)
        if distinct.size < gub_count:
            gubs = inverse
            gub_count = distinct.size
    base_profits, profits, sizes, objective = np.empty((4, gubs.size))
    gub_sizes, scores, active_ratios, active_sizes = np.full((4, gub_count), math.inf)
    representatives = np.arange(gub_count)
    return Knapsack(
        base_profits, profits, sizes, objective, gubs, gub_sizes, scores, active_ratios, active_sizes, representatives
    )


@jit_subroutine
def fill_gub_sizes(knapsack: Knapsack) -> None:
    """Fill `gub_sizes`. Call this after `sizes` is filled."""
    for index in range(knapsack.sizes.size):
        if knapsack.sizes[index] < knapsack.gub_sizes[knapsack.gubs[index]]:
            knapsack.gub_sizes[knapsack.gubs[index]] = knapsack.sizes[index]


@jit_subroutine
def compute_objective_bound(knapsack: Knapsack, target: float, capacity: float) -> float:
    """Bound the objective over the sets whose profit reaches `target`. Return -inf if there are none.

    For any multiplier p >= 0, the maximum of objective + p (profit - target) is a Lagrangian bound, convex in p. The
    next p is where the lines of the best known solutions on either side of `target` intersect.
    """
    bound, low_objective, low_profit = _solve_continuous(knapsack, 1.0, 0.0, capacity)
    if low_profit >= target:
        return bound
    max_profit, high_objective, high_profit = _solve_continuous(knapsack, 0.0, 1.0, capacity)
    if max_profit < target:
        return -math.inf
    for _ in range(_MAX_ITERATIONS):
        price = (low_objective - high_objective) / (high_profit - low_profit)
        if not 0 < price < math.inf:
            break
        value, objective, profit = _solve_continuous(knapsack, 1.0, price, capacity)
        value += ROUNDING_ERROR * abs(price * target) - price * target
        if value < bound:
            bound = value
        if not low_profit < profit < high_profit:
            break
        if profit < target:
            low_objective = objective
            low_profit = profit
        else:
            high_objective = objective
            high_profit = profit
    return bound


@jit_subroutine
def _solve_continuous(knapsack: Knapsack, alpha: float, beta: float, capacity: float) -> tuple[float, float, float]:
    """Solve the continuous knapsack problem for the combination alpha * objective + beta * profit.

    Return a bound on the combination, and the objective and the profit of the fractional solution that attains it.
    """
    _select_representatives(knapsack, alpha, beta)
    # At a dual price of 0, the solution holds the GUB sets with positive scores. As the price passes a set's ratio,
    # a set of positive size leaves and a set of negative size enters.
    excess = -capacity
    active_count = 0
    for gub in range(knapsack.scores.size):
        score = knapsack.scores[gub]
        size = knapsack.gub_sizes[gub]
        knapsack.active_ratios[active_count] = score / size
        knapsack.active_sizes[active_count] = abs(size)
        excess += size * (score > 0)
        active_count += (size != 0) & ((score > 0) == (size > 0))
    price = _find_critical_ratio(knapsack.active_ratios, knapsack.active_sizes, active_count, excess)

    bound = price * capacity
    magnitude = abs(bound)
    objective = 0.0
    profit = 0.0
    residual = capacity
    critical = -1
    for gub in range(knapsack.scores.size):
        size = knapsack.gub_sizes[gub]
        index = knapsack.representatives[gub]
        net = knapsack.scores[gub] - price * size
        selected = 1.0 if net > 0 else 0.0
        bound += selected * net
        magnitude += selected * (abs(alpha * knapsack.objective[index]) + abs(knapsack.scores[gub]))
        objective += selected * knapsack.objective[index]
        profit += selected * knapsack.profits[index]
        residual -= selected * size
        if abs(net) < ROUNDING_ERROR * abs(price * size):
            critical = gub
    if critical >= 0:
        fraction = residual / knapsack.gub_sizes[critical]
        objective += fraction * knapsack.objective[knapsack.representatives[critical]]
        profit += fraction * knapsack.profits[knapsack.representatives[critical]]
    return bound + ROUNDING_ERROR * magnitude, objective, profit


@jit_subroutine
def _select_representatives(knapsack: Knapsack, alpha: float, beta: float) -> None:
    """Represent each GUB set by its item with the maximum score."""
    if knapsack.scores.size == knapsack.sizes.size:
        for index in range(knapsack.sizes.size):
            knapsack.scores[index] = alpha * knapsack.objective[index] + beta * knapsack.profits[index]
        return
    for gub in range(knapsack.scores.size):
        knapsack.scores[gub] = -math.inf
    for index in range(knapsack.sizes.size):
        score = alpha * knapsack.objective[index] + beta * knapsack.profits[index]
        gub = knapsack.gubs[index]
        if score > knapsack.scores[gub]:
            knapsack.scores[gub] = score
            knapsack.representatives[gub] = index


@jit_subroutine
def _find_critical_ratio(ratios: FloatArray, sizes: FloatArray, count: int, excess: float) -> float:
    """Find by quickselect the minimum ratio at which the cumulative size covers `excess`. Overwrites both arrays."""
    price = 0.0
    while count > 0 and excess > 0:
        pivot = ratios[count // 2]
        below = 0.0
        level = 0.0
        for index in range(count):
            below += sizes[index] * (ratios[index] < pivot)
            level += sizes[index] * (ratios[index] == pivot)
        side = -1.0
        if below < excess:
            price = pivot
            excess -= below + level
            side = 1.0
        kept = 0
        for index in range(count):
            ratio = ratios[index]
            ratios[kept] = ratio
            sizes[kept] = sizes[index]
            kept += side * ratio > side * pivot
        count = kept
    return price
