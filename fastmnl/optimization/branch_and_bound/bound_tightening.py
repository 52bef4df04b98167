"""Optimality-based bound tightening (OBBT): narrow each segment's box, using the incumbent.

The multipliers bound the other segments' revenue by a linear function of the set. This segment's revenue is bounded by
the McCormick plane through a corner (t', D') of its box, t <= t' + (N - t' D) / D', which is exact along the two edges
that meet there. So every improving set satisfies one linear inequality. The multipliers aggregate the rules into a
second one, the surrogate constraint. Each bound then moves to the optimum of a continuous knapsack problem with these
two rows, which is far cheaper than a linear program.
"""

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import FloatArray
from fastmnl.optimization.branch_and_bound.cardinality_bounds import split_segments
from fastmnl.optimization.branch_and_bound.knapsack import (
    Knapsack,
    compute_objective_bound,
    create_knapsack,
    fill_gub_sizes,
)
from fastmnl.optimization.branch_and_bound.lagrangian import Multipliers, compute_segment_term
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, ROUNDING_ERROR, SIZE_ROW, Node, Problem
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget

_STEPS_PER_ITEM = 100
"""The approximate cost of one pass, in steps per item and segment."""


def tighten_bounds(
    problem: Problem, node: Node, multipliers: Multipliers, reduced_costs: FloatArray, cutoff: float, budget: WorkBudget
) -> bool:
    """Tighten the node's boxes in place. Return whether it may still contain a set with a revenue above `cutoff`."""
    knapsack = create_knapsack(problem, node)
    for segments in split_segments(problem, _STEPS_PER_ITEM * node.free.size, budget):
        if not _tighten_segments(problem, node, multipliers, reduced_costs, knapsack, cutoff, segments.start, segments.stop):
            return False
    return True


@jit_subroutine
def _build_surrogate_constraint(
    problem: Problem, node: Node, row_multipliers: FloatArray, reduced_costs: FloatArray, knapsack: Knapsack
) -> float:
    """Fill the knapsack's sizes, and its profits without the rules' dual terms. Return the surrogate capacity.

    The knapsack enforces the GUB rows itself. If no other row has a multiplier, the size row is the surrogate.
    """
    capacity = 0.0
    any_binds = False
    for row in range(row_multipliers.size):
        if row_multipliers[row] < 0 or (row_multipliers[row] > 0 and not problem.is_gub[row]):
            term = row_multipliers[row] * node.slack[HIGH if row_multipliers[row] > 0 else LOW, row]
            capacity += term + ROUNDING_ERROR * abs(term)
            any_binds = True
    for index in range(node.free.size):
        dual_term = 0.0
        size = 0.0
        for rule in range(problem.rows.shape[1]):
            row = problem.rows[node.free[index], rule]
            term = row_multipliers[row] * problem.coefficients[node.free[index], rule]
            dual_term += term
            if term < 0 or not problem.is_gub[row]:
                size += term - ROUNDING_ERROR * abs(term)
        knapsack.base_profits[index] = reduced_costs[index] + dual_term
        knapsack.sizes[index] = size if any_binds else 1.0
    fill_gub_sizes(knapsack)
    return capacity if any_binds else node.slack[HIGH, SIZE_ROW]


@jit_no_allocation
def _tighten_segments(
    problem: Problem, node: Node, multipliers: Multipliers, reduced_costs: FloatArray, knapsack: Knapsack, cutoff: float, start: int, stop: int,
) -> bool:
    free_count = node.free.size
    capacity = _build_surrogate_constraint(problem, node, multipliers.rows, reduced_costs, knapsack)
    total_term = 0.0
    for segment in range(problem.shares.size):
        a = multipliers.numerator[segment]
        b = multipliers.total_weight[segment]
        total_term += compute_segment_term(node, segment, problem.shares[segment], a, b)

    for segment in range(start, stop):
        share = problem.shares[segment]
        a = multipliers.numerator[segment]
        b = multipliers.total_weight[segment]
        current_term = compute_segment_term(node, segment, share, a, b)
        other_terms = total_term - current_term + ROUNDING_ERROR * abs(current_term)
        for side in range(2):
            direction = 1.0 if side == HIGH else -1.0
            corner_revenue = node.revenue_range[side, segment]
            plane_a = share / node.weight_range[side, segment]
            plane_b = plane_a * corner_revenue
            target = cutoff - other_terms - compute_segment_term(node, segment, share, plane_a, plane_b)
            error = ROUNDING_ERROR * (abs(a) + abs(b) + abs(plane_a) + abs(plane_b))
            for index in range(free_count):
                item = node.free[index]
                weight = problem.weights[item, segment]
                change = (plane_a - a) * problem.revenues[item] - (plane_b - b) + error
                knapsack.profits[index] = knapsack.base_profits[index] + weight * change
                knapsack.objective[index] = direction * weight
            extent = compute_objective_bound(knapsack, target, capacity)
            bound = node.total_weight[segment] * (1 + direction * ROUNDING_ERROR) + direction * extent
            if direction * bound < direction * node.weight_range[side, segment]:
                node.weight_range[side, segment] = bound
            if node.weight_range[LOW, segment] > node.weight_range[HIGH, segment]:
                return False

            for index in range(free_count):
                knapsack.objective[index] *= problem.revenues[node.free[index]] - corner_revenue
            extent = compute_objective_bound(knapsack, target, capacity)
            extent += direction * (node.numerator[segment] - corner_revenue * node.total_weight[segment])
            if extent < 0:
                step = extent / node.weight_range[HIGH, segment] + ROUNDING_ERROR * abs(corner_revenue)
                node.revenue_range[side, segment] += direction * step
            if node.revenue_range[LOW, segment] > node.revenue_range[HIGH, segment]:
                return False
        total_term = other_terms + compute_segment_term(node, segment, share, a, b)
    return True
