"""Price optimization under the nested logit: finite price ranges for the search in `optimization.nested`."""

import math

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_option
from fastmnl.models.nested_logit import NestedLogit
from fastmnl.optimization.nested.driver import MIN_LOG_WEIGHT, Pricing, compute_log_scales, run_search
from fastmnl.optimization.pricing.bounds import PriceLimits, format_bound_option
from fastmnl.optimization.problem import PricingProblem, Problem
from fastmnl.optimization.result import PricedAssortment

_MAX_PRICE_RATIO = 1e6
"""With log price, a missing bound is this factor away from the largest cost or bound."""


def solve_nested_prices(problem: PricingProblem) -> PricedAssortment:
    costs, model, sensitivities, price_limits, constraints, available, limits, is_log_price, _ = problem
    costs = checks.check_finite("costs", costs)
    sensitivities = model.check_sensitivities(sensitivities)
    checks.check_elements("sensitivities", sensitivities, sensitivities >= 0, "at least 0")
    infinity = np.full(costs.size, math.inf)
    given = price_limits or PriceLimits(-infinity, infinity, np.empty(0), step=1.0)
    if available.size:
        # An unavailable item may have no feasible price.
        given = given._replace(lower=np.where(available, given.lower, 1), upper=np.where(available, given.upper, 1))
    if is_log_price:
        checks.check_elements("max_prices", given.upper, given.upper > 0, "above 0, as utility is linear in log price")
    if np.isinf(given.upper).any():
        _check_elasticities(problem._replace(sensitivities=sensitivities), np.isinf(given.upper))
    pricing = Pricing(model.utilities, sensitivities, costs, given, is_log_price)
    bounds, is_floored = _tighten_price_bounds(model, pricing)

    def apply_prices(prices: FloatArray) -> NestedLogit:
        return model.shift_utilities(-sensitivities * (np.log(prices) if is_log_price else prices))

    markups = abs(costs) / np.maximum(sensitivities - 1, 0.1) if is_log_price else 1 / np.maximum(sensitivities, 1e-100)
    prices = np.minimum(np.maximum(costs + markups, bounds.lower), bounds.upper)
    prices = bounds.round_down(prices) if bounds.endings.size else prices
    start = Problem(prices - costs, apply_prices(prices), constraints, available, [], limits, threads=1)
    items, best_prices, absolute_gap, proven = run_search(start, pricing._replace(limits=bounds))
    if best_prices is not None:
        prices[items] = best_prices
        prices = bounds.round_down(prices) if bounds.endings.size else prices
    contributions = apply_prices(prices).compute_probabilities(items) * (prices - costs)[items]
    profit = float(contributions.sum())
    # A bound that was not given is beyond any sensible price, so it binds only if profit keeps rising toward it.
    is_relevant = abs(contributions) > 1e-9 * abs(profit)
    for side, is_binding in (
        ("max", (prices >= bounds.upper) & (prices < given.upper)),
        ("min", (prices <= bounds.lower) & is_floored),
    ):
        for item in items[is_binding[items] & is_relevant][:1].tolist():
            raise InputError(
                f"profit has no maximum: it still rises as the price of {problem.describe_item(item)} passes "
                f"{prices[item]:.3g}; set {format_bound_option(side)} or {format_option('max_change')}"
            )
    return PricedAssortment(items, prices[items], profit, upper_bound=profit + absolute_gap, proven=proven)


def _check_elasticities(problem: PricingProblem, is_unbounded: BoolArray) -> None:
    """Raise if an item's profit rises with its price without limit.

    Where an item can be alone in its nest, its elasticity is multiplied by the nest's dissimilarity. Where it can be
    alone in the category, also by the category's.
    """
    model, forced = problem.model, problem.constraints.forced
    elasticities = problem.sensitivities
    if problem.is_log_price:
        has_fixed_weight = model.nest_outside_utilities > -math.inf
        has_fixed_weight[model.nest_indices[forced[~is_unbounded[forced]]]] = True
        factors = np.where(has_fixed_weight, 1, model.dissimilarities)
        factors *= 1 if has_fixed_weight.any() else model.category.dissimilarity
        elasticities = elasticities * factors[model.nest_indices]
    is_inelastic = is_unbounded & (elasticities <= problem.is_log_price) & model.find_sellable_items()
    if is_inelastic.any():
        item = int(is_inelastic.argmax())
        raise InputError(
            f"demand is inelastic: the price elasticity of {problem.describe_item(item)} can be "
            f"{-elasticities[item]:.3g}, so profit rises with its price without limit; "
            f"set {format_bound_option('max')} or {format_option('max_change')}"
        )


def _tighten_price_bounds(model: NestedLogit, pricing: Pricing) -> tuple[PriceLimits, BoolArray]:
    """Return finite bounds that contain the optimal prices, and a mask of the lower bounds that stand for 0."""
    utilities, sensitivities, costs, limits, is_log_price = pricing
    # If items are substitutes, raising the lowest margin gains while it is negative. Above a dissimilarity of 1 a loss
    # leader can pay, and a missing bound is 0.
    if (model.dissimilarities <= 1).all():
        lower = costs + (limits.upper - costs).min(initial=0)
    else:
        lower = np.where(np.isinf(limits.lower), 0, limits.lower)
    lower = lower.clip(limits.lower, limits.upper)
    lower = limits.round_down(lower) if limits.endings.size else lower
    is_floored = (lower <= 0) & is_log_price
    if is_log_price:
        reference = max(costs.max(initial=0), lower.max(initial=0)) or 1.0
        floor = np.minimum(reference / _MAX_PRICE_RATIO, limits.upper)
        lower = np.where(
            is_floored, limits.round_up(np.maximum(floor, 1e-6 * limits.step)) if limits.endings.size else floor, lower
        )
        is_floored &= not limits.endings.size
    # Beyond `upper`, the weight underflows relative to the largest of the nest.
    at_lower = utilities - sensitivities * (np.log(lower) if is_log_price else lower)
    headroom = (at_lower - compute_log_scales(model, model.nest_indices, at_lower)[model.nest_indices]) - MIN_LOG_WEIGHT
    with np.errstate(divide="ignore", over="ignore"):
        distances = np.where(headroom > 0, headroom.clip(1e-300) / sensitivities, 0)
        upper = lower * np.exp(distances) if is_log_price else lower + distances
    if is_log_price:
        upper = np.where(np.isinf(limits.upper), upper.clip(max=reference * _MAX_PRICE_RATIO), upper)
    upper = upper.clip(lower, limits.upper)
    upper = limits.round_down(upper) if limits.endings.size else upper
    return limits._replace(lower=lower, upper=upper), is_floored
