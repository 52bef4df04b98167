"""Branch and bound over the (item, price) pairs of a grid, with at most one price per item."""

import math

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.models.mixture import Mixture
from fastmnl.optimization.branch_and_bound.constraints import ConstraintSet, combine_constraints
from fastmnl.optimization.branch_and_bound.driver import run_branch_and_bound
from fastmnl.optimization.constraints.cardinality import Constraints
from fastmnl.optimization.constraints.rules import CheckedRule
from fastmnl.optimization.pricing.mixture.instance import Instance, Solution, evaluate_solution
from fastmnl.optimization.stopping_criteria import StoppingCriteria


def search_grid(
    instance: Instance,
    constraints: Constraints,
    grid: tuple[IntArray, FloatArray],
    start: Solution,
    criteria: StoppingCriteria,
) -> tuple[Solution, float, bool]:
    """Return the best solution found, an upper bound for the grid, and whether the search reached `criteria.gap`.

    `grid` holds the item and price of each point. The items that are not offered keep their prices in `start`.
    """
    items, prices = grid
    utilities = instance.utilities[items] - instance.sensitivities[items] * prices[:, None]
    conditions = combine_constraints(instance.costs.size, constraints, instance.is_available, [])
    result = run_branch_and_bound(
        prices - instance.costs[items],
        Mixture(utilities=utilities.T, shares=instance.shares),
        _expand_constraints(conditions, items),
        criteria,
    )
    all_prices = start.prices.copy()
    all_prices[items[result.items]] = prices[result.items]
    return evaluate_solution(instance, items[result.items], all_prices), result.upper_bound, result.proven


def _expand_constraints(conditions: ConstraintSet, items: IntArray) -> ConstraintSet:
    """Map item constraints to the grid points of `items`. A forced item requires one of its prices."""
    item_count = conditions.available.size
    ones = np.ones(items.size)
    is_forced = np.isin(np.arange(item_count), conditions.forced)
    one_price_rule = CheckedRule(
        "one price per item", ones, items, range(item_count), np.where(is_forced, 1, -math.inf), np.ones(item_count)
    )
    rules = [rule._replace(amounts=ones, groups=np.asarray(rule.groups)[items]) for rule in conditions.rules]
    return conditions._replace(forced=conditions.forced[:0], available=ones > 0, rules=[one_price_rule, *rules])
