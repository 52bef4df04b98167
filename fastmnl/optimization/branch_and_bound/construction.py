"""The constructive heuristics, revenue-ordered sets and greedy addition: for any model, and as kernels for mixtures."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_reduction, jit_subroutine
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, SIZE_ROW, Node, Problem, create_child
from fastmnl.optimization.branch_and_bound.repair import compute_violation
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget

_INITIAL_PREFIX_SIZE = 4096
_STEPS_PER_EVALUATION = 10
_BLOCK_SIZE = 128
"""Greedy addition updates this many bounds in one vectorized loop, and skips the block if none is high enough."""


class _Candidates(NamedTuple):
    """The free items during greedy addition. Each field has shape (free_count,)."""

    revenues: FloatArray
    probabilities: FloatArray  # upper bounds on the purchase probability, which only falls as the set grows
    bounds: FloatArray  # upper bounds on the gain in revenue, or -inf once added


def order_by_revenue(
    problem: Problem, root: Node, revenues: FloatArray, max_size: float = math.inf
) -> tuple[IntArray, BoolArray]:
    """Return the free items of the highest `revenues` that fit, in descending order, and which prefixes are feasible.

    Entry i of the mask is for the included items and the first i + 1 of these.
    """
    order, keys = root.free, -revenues[root.free]
    size = int(max(min(root.slack[HIGH, SIZE_ROW], order.size, max_size), 0))
    if 0 < size < order.size:
        is_top = keys <= np.partition(keys, size - 1)[size - 1]
        order, keys = order[is_top], keys[is_top]
    order = order[keys.argsort(kind="stable")[:size]]
    is_feasible = np.empty(size, np.bool_)
    _mark_feasible_prefixes(problem, order, root.slack.copy(), is_feasible)
    return order, is_feasible


def find_greedy_set(
    problem: Problem, root: Node, evaluate_additions: Callable[[IntArray, IntArray], FloatArray], budget: WorkBudget
) -> IntArray:
    """Add the best item that fits while that improves the revenue or `min_size` needs it. The set may be infeasible.

    `evaluate_additions(items, candidates)` returns the gain in revenue from adding each candidate to `items`.
    """
    node = root
    while not budget.exhausted:
        is_allowed = np.empty(node.free.size, np.bool_)
        _mark_allowed_additions(problem, node, is_allowed)
        candidates = node.free[is_allowed]
        if candidates.size == 0:
            break
        gains = evaluate_additions(node.included, candidates)
        if gains.max() <= 0 and node.slack[LOW, SIZE_ROW] <= 0:
            break
        best = candidates[gains.argmax(keepdims=True)]
        node = create_child(problem, node, node.free[node.free != best], best)
    return node.included


def find_mixture_prefix(problem: Problem, root: Node, budget: WorkBudget) -> IntArray:
    """Return the best feasible revenue-ordered set under the mixture of `problem`, or else the included items."""
    max_size = _INITIAL_PREFIX_SIZE
    while True:
        order, is_feasible = order_by_revenue(problem, root, problem.revenues, max_size)
        numerator, total_weight = root.numerator.copy(), root.total_weight.copy()
        size = _find_best_prefix(problem, order, is_feasible, numerator, total_weight)
        budget.charge_steps(root.free.size + order.size * (problem.shares.size + problem.rows.shape[1]))
        # Items whose revenue is below that of every segment cannot improve a longer prefix.
        if order.size < max_size or (
            is_feasible[-1] and (problem.revenues[order[-1]] * total_weight <= numerator).all()
        ):
            return np.concatenate([root.included, order[:size]])
        max_size *= 4


def extend_mixture_set(
    problem: Problem,
    root: Node,
    items: IntArray,
    mean_weights: FloatArray,
    min_additions: int,
    max_steps: int,
    budget: WorkBudget,
) -> IntArray:
    """Run `find_greedy_set` from `items`, under the mixture of `problem`. `max_steps` applies after `min_additions`."""
    is_added = np.zeros(problem.revenues.size, np.bool_)
    is_added[items] = True
    is_added = is_added[root.free]
    node = create_child(problem, root, root.free, root.free[is_added])
    bounds, segment_revenues = np.where(is_added, -np.inf, np.inf), node.numerator / node.total_weight
    candidates = _Candidates(problem.revenues[root.free], mean_weights[root.free], bounds)
    budget.charge_steps(_add_greedily(problem, node, min_additions, max_steps, candidates, segment_revenues))
    return np.concatenate([root.included, root.free[bounds == -np.inf]])


@jit_no_allocation
def _add_greedily(
    problem: Problem,
    node: Node,
    min_additions: int,
    max_steps: int,
    candidates: _Candidates,
    segment_revenues: FloatArray,
) -> int:
    """Add items to the sums of `node`, evaluating only those whose bound exceeds the best gain. Return the steps."""
    revenues, probabilities, bounds = candidates
    steps = addition_count = 0
    decrease = 0.0
    while node.slack[HIGH, SIZE_ROW] >= 1 and (addition_count < min_additions or steps < max_steps):
        best_index = -1
        best_gain = -np.inf if node.slack[LOW, SIZE_ROW] > 0 else 0.0
        min_revenue = np.inf
        for segment in range(problem.shares.size):
            min_revenue = min(min_revenue, segment_revenues[segment])
        steps += node.free.size // 2 + problem.shares.size
        for start in range(0, node.free.size, _BLOCK_SIZE):
            end = min(start + _BLOCK_SIZE, node.free.size)
            block = revenues[start:end], probabilities[start:end], bounds[start:end]
            if not _update_bounds(*block, decrease, min_revenue, best_gain):
                continue
            for index in range(start, end):
                if bounds[index] > best_gain:
                    steps += _STEPS_PER_EVALUATION + problem.shares.size + problem.rows.shape[1]
                    item = node.free[index]
                    gain, bounds[index], probabilities[index] = _evaluate_addition(
                        revenues[index], problem.weights[item], problem.shares, segment_revenues, node.total_weight
                    )
                    if gain > best_gain and _is_allowed(problem.rows, problem.coefficients, node.slack, item):
                        best_index, best_gain = index, gain
        if best_index < 0:
            break
        item = node.free[best_index]
        bounds[best_index] = -np.inf
        addition_count += 1
        _subtract_from_slack(problem, node.slack, item)
        _add_to_sums(problem, item, node.numerator, node.total_weight)
        decrease = 0.0
        for segment in range(problem.shares.size):
            revenue = node.numerator[segment] / node.total_weight[segment]
            decrease = max(decrease, segment_revenues[segment] - revenue)
            segment_revenues[segment] = revenue
    return steps


@jit_reduction
def _update_bounds(
    revenues: FloatArray,
    probabilities: FloatArray,
    bounds: FloatArray,
    decrease: float,
    min_revenue: float,
    best_gain: float,
) -> int:
    """Update `bounds` after segment revenues fell by at most `decrease`. Return how many exceed `best_gain`."""
    count = 0
    for index in range(bounds.size):
        margin = revenues[index] - min_revenue
        by_margin = probabilities[index] * (margin if margin > 0 else 0.0)
        by_last_gain = bounds[index] + probabilities[index] * decrease
        bound = by_margin if by_margin < by_last_gain else by_last_gain
        bounds[index] = bound
        count += bound > best_gain
    return count


@jit_reduction
def _evaluate_addition(
    revenue: float, weights: FloatArray, shares: FloatArray, segment_revenues: FloatArray, total_weight: FloatArray
) -> tuple[float, float, float]:
    """Return an item's gain, the sum of its positive terms, and its purchase probability."""
    gain = positive_gain = probability = 0.0
    for segment in range(shares.size):
        term = shares[segment] * weights[segment] / (total_weight[segment] + weights[segment])
        margin = revenue - segment_revenues[segment]
        gain += term * margin
        positive_gain += term * (margin if margin > 0 else 0.0)
        probability += term
    return gain, positive_gain, probability


@jit_no_allocation
def _find_best_prefix(
    problem: Problem, order: IntArray, is_feasible: BoolArray, numerator: FloatArray, total_weight: FloatArray
) -> int:
    best_size, best_revenue = 0, -np.inf
    for index in range(order.size):
        revenue = _add_to_sums(problem, order[index], numerator, total_weight)
        if is_feasible[index] and revenue > best_revenue:
            best_size, best_revenue = index + 1, revenue
    return best_size


@jit_reduction
def _add_to_sums(problem: Problem, item: int, numerator: FloatArray, total_weight: FloatArray) -> float:
    """Add `item` to each segment's sums, and return the mixture's revenue."""
    revenue = 0.0
    for segment in range(problem.shares.size):
        numerator[segment] += problem.revenues[item] * problem.weights[item, segment]
        total_weight[segment] += problem.weights[item, segment]
        revenue += problem.shares[segment] * numerator[segment] / total_weight[segment]
    return revenue


@jit_no_allocation
def _mark_feasible_prefixes(problem: Problem, order: IntArray, slack: FloatArray, is_feasible: BoolArray) -> None:
    violated_count = 0
    for row in range(slack.shape[1]):
        violated_count += compute_violation(slack, row, 0.0) > 0
    for index in range(order.size):
        item = order[index]
        for rule in range(problem.rows.shape[1]):
            row = problem.rows[item, rule]
            violated_count -= compute_violation(slack, row, 0.0) > 0
            violated_count += compute_violation(slack, row, problem.coefficients[item, rule]) > 0
        _subtract_from_slack(problem, slack, item)
        is_feasible[index] = violated_count == 0


@jit_no_allocation
def _mark_allowed_additions(problem: Problem, node: Node, is_allowed: BoolArray) -> None:
    for index in range(node.free.size):
        is_allowed[index] = _is_allowed(problem.rows, problem.coefficients, node.slack, node.free[index])


@jit_subroutine
def _is_allowed(rows: np.ndarray, coefficients: FloatArray, slack: FloatArray, item: int) -> bool:
    """Return whether adding `item` increases no row's violation."""
    for rule in range(rows.shape[1]):
        coefficient, row = coefficients[item, rule], rows[item, rule]
        if coefficient > max(slack[HIGH, row], 0.0) or coefficient < min(slack[LOW, row], 0.0):
            return False
    return True


@jit_subroutine
def _subtract_from_slack(problem: Problem, slack: FloatArray, item: int) -> None:
    for rule in range(problem.rows.shape[1]):
        slack[LOW, problem.rows[item, rule]] -= problem.coefficients[item, rule]
        slack[HIGH, problem.rows[item, rule]] -= problem.coefficients[item, rule]
