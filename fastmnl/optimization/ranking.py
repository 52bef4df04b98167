"""The optimal assortment and ranking under the MNL with position bias."""

from typing import Any

from numpy.typing import NDArray

from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.errors import InputError
from fastmnl.optimization.constraints.cardinality import Constraints, check_constraints
from fastmnl.optimization.constraints.rules import CheckedRule
from fastmnl.optimization.mnl.driver import solve_packed
from fastmnl.optimization.position_effects import compute_ranking_probabilities, limit_to_positions, require_mnl
from fastmnl.optimization.result import Assortment
lazy from fastmnl.optimization.mnl_solvers import are_group_limits
lazy from fastmnl.optimization.problem import Problem


def find_optimal_ranking(
    revenues: NDArray[Any],
    preferences: NDArray[Any],
    no_purchase: float,
    constraints: Constraints,
    available: BoolArray,
    are_utilities: bool,
    effects: FloatArray,
) -> Assortment:
    """Solve a problem with the arguments of `solve_packed`, and `effects` from `check_position_effects`."""
    constraints = limit_to_positions(constraints, revenues.size, effects.size)
    problem = (revenues, preferences, no_purchase, constraints, available, are_utilities)
    return Assortment(*solve_packed(*problem, threads=1, effects=effects))


def check_position_rules(constraints: Constraints, rules: list[CheckedRule]) -> None:
    if rules and (constraints.groups.size or not are_group_limits(rules)):
        raise InputError(
            "position_effects cannot be combined with rules, except for one maximum number of items per group"
        )


def solve_with_positions(problem: Problem, effects: FloatArray | None) -> Assortment:
    """Solve `problem` under `effects`, if there are any."""
    if effects is None:
        return problem.solve()
    model = require_mnl(problem.model)
    if problem.stability is not None:
        raise InputError("position_effects cannot be combined with stability")
    constraints = problem.constraints
    if rules := problem.rules:
        check_position_rules(constraints, rules)
        item_count = problem.revenues.size
        group_limits = rules[0].at_most.clip(max=item_count)
        constraints = check_constraints(item_count, *constraints[:3], rules[0].groups, group_limits)
    return find_optimal_ranking(
        problem.revenues,
        model.preferences,
        model.outside_weight,
        constraints,
        problem.available,
        model.are_utilities,
        effects,
    )


def compute_item_probabilities(model: Any, result: Assortment, effects: FloatArray | None) -> FloatArray:
    """Return the purchase probability of each of `result.items`, at its position if there are `effects`."""
    if effects is None or result.ranking is None:
        return model.compute_probabilities(result.items)
    return compute_ranking_probabilities(model, result.ranking, effects)[result.ranking.argsort()]
