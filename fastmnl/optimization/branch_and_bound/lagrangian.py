"""The Lagrangian bound, which is valid for any multipliers.

For a set in the node, and any multipliers a_k, b_k and m_j,

    sum(share_k t_k) <= sum over segments of  share_k t_k - a_k (t_k D_k - N0_k) + b_k (D_k - D0_k)
                      + sum over rows of      m_j slack_j
                      + sum over free items of  x_i c_i,

where c_i = sum(v_ki (a_k r_i - b_k)) - sum(m_j A_ji) is the reduced cost, A holds the rules' coefficients, and N0
and D0 are those of the included items. A segment's term is maximal at a corner of its box. Inaccurate multipliers
give a weak bound, but never an invalid one.
"""

import math
from typing import NamedTuple

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import FloatArray
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, ROUNDING_ERROR, Node, Problem


class Multipliers(NamedTuple):
    """The objective sum(shares t), and the Lagrange multipliers that bound it."""

    shares: FloatArray  # shape (segment_count,): the problem's, or zeros, for which a bound < 0 proves infeasibility
    numerator: FloatArray  # shape (segment_count,): a
    total_weight: FloatArray  # shape (segment_count,): b
    rows: FloatArray  # shape (row_count,): m, positive for an upper limit and negative for a lower limit


class RelaxedSolution(NamedTuple):
    """The solution of a node's LP relaxation."""

    bound: float  # -inf if the node is proven infeasible
    multipliers: Multipliers
    reduced_costs: FloatArray  # of each free item
    fractions: FloatArray  # of each free item, from 0 to 1
    revenues: FloatArray  # each segment's revenue in the relaxation


@jit_no_allocation
def compute_lagrangian_bound(
    problem: Problem, node: Node, multipliers: Multipliers, reduced_costs: FloatArray
) -> float:
    """Fill `reduced_costs`, shape (free_count,), and return the Lagrangian bound, with an allowance for rounding."""
    bound = 0.0
    for segment in range(problem.shares.size):
        a = multipliers.numerator[segment]
        b = multipliers.total_weight[segment]
        bound += compute_segment_term(node, segment, multipliers.shares[segment], a, b)
    for row in range(multipliers.rows.size):
        if multipliers.rows[row] != 0:
            term = multipliers.rows[row] * node.slack[HIGH if multipliers.rows[row] > 0 else LOW, row]
            bound += term + ROUNDING_ERROR * abs(term)
    for index in range(node.free.size):
        item = node.free[index]
        reduced_cost = 0.0
        magnitude = 0.0
        for segment in range(problem.shares.size):
            revenue_term = multipliers.numerator[segment] * problem.revenues[item]
            reduced_cost += problem.weights[item, segment] * (revenue_term - multipliers.total_weight[segment])
            magnitude += problem.weights[item, segment] * (abs(revenue_term) + abs(multipliers.total_weight[segment]))
        for rule in range(problem.rows.shape[1]):
            dual_term = multipliers.rows[problem.rows[item, rule]] * problem.coefficients[item, rule]
            reduced_cost -= dual_term
            magnitude += abs(dual_term)
        reduced_costs[index] = reduced_cost + ROUNDING_ERROR * magnitude
        if reduced_costs[index] > 0:
            bound += reduced_costs[index]
    return bound


@jit_subroutine
def compute_segment_term(node: Node, segment: int, share: float, a: float, b: float) -> float:
    """Compute the maximum of a segment's Lagrangian term over its box."""
    maximum = -math.inf
    for revenue_side in range(2):
        for weight_side in range(2):
            revenue = node.revenue_range[revenue_side, segment]
            weight = node.weight_range[weight_side, segment]
            objective = share * revenue
            term = objective - a * (revenue * weight - node.numerator[segment])
            term += b * (weight - node.total_weight[segment])
            magnitude = abs(objective) + abs(a * revenue * weight) + abs(a * node.numerator[segment]) + abs(b * weight)
            if term + ROUNDING_ERROR * magnitude > maximum:
                maximum = term + ROUNDING_ERROR * magnitude
    return maximum
