"""The kernels of `optimize_prices`, which solve the fixed-point equation profit = sum of the items' terms.

An item's term is exp(a - b (cost + profit) - 1) / (b no_purchase_weight), for its utility a and sensitivity b. Terms
overflow and underflow, so they are stored as `log_terms`, their logarithms at a profit of 0. `sensitivities` has shape
(item_count,), or (1,) for a common value.
"""

import math

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_kernel, jit_no_allocation, jit_subroutine
from fastmnl._jit.intrinsics import fast_exp, fast_max
from fastmnl._utils.checks import FloatArray, IntArray

MAX_UTILITY = 1e12
MIN_SENSITIVITY = 1e-200

_ROOT_TOLERANCE = 1e-15
_NEWTON_ITERATION_COUNT = 8


@jit_no_allocation
def fill_log_terms(
    costs: FloatArray, utilities: FloatArray, sensitivities: FloatArray, no_purchase: float, log_terms: FloatArray
) -> bool:
    """Write the log of each item's term at a profit of 0. Return whether all inputs are valid."""
    offset = 1 + math.log(no_purchase)
    valid = True
    for item in range(costs.size):
        sensitivity = _get_sensitivity(item, sensitivities)
        utility_at_cost = utilities[item] - sensitivity * costs[item]
        valid &= (abs(utility_at_cost) < MAX_UTILITY) & (sensitivity >= MIN_SENSITIVITY)
        log_terms[item] = utility_at_cost - math.log(sensitivity) - offset
    return valid


@jit_no_allocation
def fill_ranking_keys(
    log_terms: FloatArray, sensitivities: FloatArray, profit: float, ranking_keys: FloatArray
) -> None:
    """Write keys in (0, 1] that order the items like their terms at `profit`, and that never underflow."""
    maximum = -math.inf
    for item in range(log_terms.size):
        ranking_keys[item] = log_terms[item] - _get_sensitivity(item, sensitivities) * profit
        maximum = fast_max(maximum, ranking_keys[item])
    for item in range(log_terms.size):
        ranking_keys[item] = 1 / (1 + (maximum - ranking_keys[item]))


@jit_no_allocation
def solve_profit_equation(log_terms: FloatArray, sensitivities: FloatArray, items: IntArray, profit: float) -> float:
    """Solve the profit equation for `items`, starting from a `profit` below the root.

    The log-sum-exp is convex in the profit, so solving the equation exactly for its tangent converges from below.
    """
    if items.size == 0:
        return profit
    while True:
        maximum = -math.inf
        for item in items:
            maximum = fast_max(maximum, log_terms[item] - _get_sensitivity(item, sensitivities) * profit)
        total = 0.0
        weighted_total = 0.0
        for item in items:
            sensitivity = _get_sensitivity(item, sensitivities)
            term = fast_exp(log_terms[item] - sensitivity * profit - maximum)
            total += term
            weighted_total += term * sensitivity
        slope = weighted_total / total
        root = _compute_wright_omega(maximum + math.log(total * slope) + slope * profit) / slope
        if not root > profit * (1 + _ROOT_TOLERANCE):
            return profit
        profit = root


@jit_kernel
def compute_optimal_prices(costs: FloatArray, sensitivities: FloatArray, items: IntArray, profit: float) -> FloatArray:
    """Return the price of each of `items`, given the `profit` that solves their equation."""
    prices = np.empty(items.size)
    for index, item in enumerate(items):
        prices[index] = costs[item] + 1 / _get_sensitivity(item, sensitivities) + profit
    return prices


@jit_force_inline
def _get_sensitivity(item: int, sensitivities: FloatArray) -> float:
    return sensitivities[item if sensitivities.size > 1 else 0]


@jit_subroutine
def _compute_wright_omega(x: float) -> float:
    """Return the root w of w + log w = x, by Newton's method on log w, which converges from above."""
    log_root = math.log(x) if x > 1 else x
    for _ in range(_NEWTON_ITERATION_COUNT):
        root = math.exp(log_root)
        log_root -= (root + log_root - x) / (root + 1)
    return math.exp(log_root)
