"""Price optimization under a mixture of nested logits, by the grid search that also serves price rules."""

from fastmnl.optimization.pricing.bounds import PriceArguments
from fastmnl.optimization.pricing.nested import solve_nested_prices
from fastmnl.optimization.pricing.planning import plan_array_prices
from fastmnl.optimization.problem import PricingProblem
from fastmnl.optimization.result import PricedAssortment


def solve_nested_mixture_prices(problem: PricingProblem) -> PricedAssortment:
    """Without price endings, the grid is not the user's problem, so its bound and its proof are not reported."""
    arguments = PriceArguments()
    if (limits := problem.price_limits) is not None:
        arguments = PriceArguments(limits.lower, limits.upper)
        if limits.endings.size:
            arguments = arguments._replace(endings=limits.endings, price_step=limits.step)
    plan = plan_array_prices(problem, None, [], arguments, is_free=True)
    if arguments.endings is not None:
        return PricedAssortment(plan.items, plan.prices, plan.profit, upper_bound=plan.upper_bound, proven=plan.proven)
    upper_bound = max(_compute_discrimination_bound(problem), plan.profit)
    return PricedAssortment(plan.items, plan.prices, plan.profit, upper_bound=upper_bound, proven=False)


def _compute_discrimination_bound(problem: PricingProblem) -> float:
    """Bound the profit by that of separate prices for each customer type."""
    bounds: list[float] = []
    for model, sensitivities in zip(problem.model.models, problem.sensitivities, strict=True):
        if problem.price_limits is not None and (sensitivities <= 0).any():
            bounds.append((problem.price_limits.upper - problem.costs).max(initial=0))
        else:
            bounds.append(solve_nested_prices(problem._replace(model=model, sensitivities=sensitivities)).upper_bound)
    return float(problem.model.shares @ bounds)
