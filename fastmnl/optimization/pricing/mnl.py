"""Price optimization under the MNL: by the profit equation or, with price limits, by Dinkelbach's method (1967)."""

from itertools import count

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl.optimization.mnl.driver import find_optimal_set, solve_packed
from fastmnl.optimization.pricing import profit_equation
from fastmnl.optimization.pricing.bounds import PriceLimits
from fastmnl.optimization.pricing.options import PRICING
from fastmnl.optimization.problem import PricingProblem
from fastmnl.optimization.result import PricedAssortment
from fastmnl.optimization.weights import as_kernel_doubles

_DOMINANT_NO_PURCHASE_WEIGHT = 1e100
"""With this no-purchase weight, the optimal assortment maximizes the sum of revenues under the constraints."""
_RELATIVE_TOLERANCE = 1e-14
"""A smaller relative increase in profit is no improvement."""


def solve_mnl_prices(problem: PricingProblem) -> PricedAssortment:
    costs, model, sensitivities, limits, constraints, mask, _, is_log_price, _ = problem
    if is_log_price:
        raise model._build_unsupported_error("a response to log price")
    item_count, utilities, no_purchase = costs.size, model.utilities, model.outside_weight
    given_sensitivities = as_kernel_doubles("sensitivities", sensitivities, ndim=(0, 1))
    checks.check_same_length("utilities", utilities.size, "costs", item_count)
    if given_sensitivities.ndim:
        checks.check_same_length("sensitivities", given_sensitivities.size, "costs", item_count)

    sensitivities = given_sensitivities.reshape(-1)
    # One allocation serves all three: for a large catalog, separate ones are released to the OS on every call.
    log_terms, ranking_keys, ones = np.empty((3, item_count))
    if not profit_equation.fill_log_terms(costs, utilities, sensitivities, no_purchase, log_terms):
        _raise_invalid_input(costs, utilities, given_sensitivities)
    if limits is not None:
        return _solve_bounded_prices(problem._replace(sensitivities=sensitivities), limits)
    ones.fill(1.0)
    # Take the largest terms at the current profit, solve the profit equation for them, and repeat while it improves.
    # The assortment solver selects the terms, with their ranking keys as revenues and with unit weights.
    best_items, best_profit = None, 0.0
    while True:
        profit_equation.fill_ranking_keys(log_terms, sensitivities, best_profit, ranking_keys)
        items = solve_packed(
            ranking_keys, ones, _DOMINANT_NO_PURCHASE_WEIGHT, constraints, mask, are_utilities=False, threads=1
        )[0]
        profit = profit_equation.solve_profit_equation(log_terms, sensitivities, items, best_profit)
        if best_items is not None and profit <= best_profit * (1 + _RELATIVE_TOLERANCE):
            prices = profit_equation.compute_optimal_prices(costs, sensitivities, best_items, best_profit)
            return PricedAssortment(best_items, prices, best_profit, upper_bound=best_profit)
        best_items, best_profit = items, profit


def _raise_invalid_input(costs: FloatArray, utilities: FloatArray, sensitivities: FloatArray) -> None:
    """Raise an error that names the value that the kernel rejected."""
    positive = sensitivities >= profit_equation.MIN_SENSITIVITY
    checks.check_elements("sensitivities", sensitivities, positive, "above 0, or the optimal price is infinite")
    checks.check_finite("utilities", utilities)
    checks.check_finite("sensitivities", sensitivities.reshape(-1))
    checks.check_finite("costs", costs)
    with np.errstate(over="ignore"):
        utilities_at_cost = utilities - sensitivities * costs
    in_range = abs(utilities_at_cost) < profit_equation.MAX_UTILITY
    checks.check_elements("(utilities - sensitivities * costs)", utilities_at_cost, in_range, "within ±1e12")


def _solve_bounded_prices(problem: PricingProblem, limits: PriceLimits) -> PricedAssortment:
    """Solve `problem` exactly by Dinkelbach's method. Items without a feasible price must be unavailable.

    A profit t is attainable if and only if, for some assortment and prices, the sum of (price - cost - t) * weight is
    at least t * no_purchase_weight. For a fixed t the prices are separable by item, and the assortment solver selects
    the items. Their profit is the next t.
    """
    costs, model, sensitivities, _, constraints, available, *_ = problem
    utilities, no_purchase = model.utilities, model.outside_weight
    base_prices = costs + 1 / sensitivities

    def solve_subproblem(profit: float) -> PricedAssortment:
        prices = limits.select_best_prices(base_prices + profit, sensitivities)
        at_prices = utilities - sensitivities * prices
        items, attained = find_optimal_set(
            prices - costs, at_prices, no_purchase, constraints, available, are_utilities=True
        )
        return PricedAssortment(items, prices[items], attained, upper_bound=attained)

    best = solve_subproblem(0.0)
    step_size = 0.0
    for iteration in count(1):
        candidate = solve_subproblem(best.profit)
        gain = candidate.profit - best.profit
        if gain <= _RELATIVE_TOLERANCE * abs(best.profit):
            break
        best = candidate
        if iteration >= PRICING.unaccelerated_iteration_count:
            step_size = max(step_size, gain)
            extrapolated = solve_subproblem(best.profit + PRICING.step_growth * step_size)
            step_size *= (
                PRICING.step_growth if extrapolated.profit > best.profit + step_size else PRICING.step_shrinkage
            )
            best = max(best, extrapolated, key=lambda priced: priced.profit)
    return candidate
