"""The optimal revenue as a function of the capacity, which `NamedAssortment.plot` draws.

A result must not keep a large problem alive, so it holds only a shortlist of the most promising items.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError, SolverError
from fastmnl.optimization.adapter import is_mnl
from fastmnl.optimization.constraints.cardinality import resize_constraints
from fastmnl.optimization.mnl.driver import find_optimal_set
from fastmnl.optimization.problem import Problem
from fastmnl.optimization.ranking import solve_with_positions
from fastmnl.optimization.stopping_criteria import DEFAULT_WORK_LIMIT, check_stopping_criteria
from fastmnl.optimization.subproblem import RestrictableRule, restrict_constraints

_MAX_POINT_COUNT = 60
_MIN_SHORTENED_ITEM_COUNT = 1000
_SHORTLIST_SIZE_FACTOR = 3
"""Each solve that contributes to the shortlist has this multiple of the curve's maximum capacity."""
_NO_PURCHASE_FACTORS = (1.0, 4.0, 30.0)
"""A heavier outside option lowers the revenue threshold, as a smaller capacity does."""


class CapacityCurve(NamedTuple):
    """A problem, and the capacities at which to solve it."""

    problem: Problem
    effects: FloatArray | None
    capacities: list[int]
    is_shortlist: bool

    @property
    def label(self) -> str:
        return f"optimum of the best {self.problem.revenues.size:,} items" if self.is_shortlist else "optimum"

    def compute_revenues(self) -> dict[int, float]:
        """Return the optimal revenue at each feasible capacity."""
        revenues = {}
        problem, item_count = self.problem, self.problem.revenues.size
        for capacity in self.capacities:
            # Rules may be infeasible at the smallest capacities.
            with suppress(InfeasibleError, SolverError):
                constraints = resize_constraints(problem.constraints, item_count, min(capacity, item_count))
                revenues[capacity] = solve_with_positions(
                    problem._replace(constraints=constraints), self.effects
                ).revenue
        return revenues


def prepare_capacity_curve(problem: Problem, effects: FloatArray | None, items: IntArray) -> CapacityCurve:
    """Return the curve around the solution `items` of `problem`."""
    item_count = problem.revenues.size
    min_capacity = max(problem.constraints.min_size, problem.constraints.forced.size)
    max_capacity = min(item_count, max(2 * items.size, min_capacity + 10))
    point_count = min(_MAX_POINT_COUNT, max_capacity - min_capacity + 1)
    capacities = np.linspace(min_capacity, max_capacity, point_count).round().astype(int).tolist()
    limits = check_stopping_criteria(problem.limits.gap, work_limit=DEFAULT_WORK_LIMIT / point_count)
    problem = problem._replace(limits=limits)
    size = _SHORTLIST_SIZE_FACTOR * max_capacity
    is_shortlist = item_count > max(_MIN_SHORTENED_ITEM_COUNT, len(_NO_PURCHASE_FACTORS) * size)
    if is_shortlist:
        problem = _restrict_problem(problem, _select_shortlist(problem, items, size))
    return CapacityCurve(problem, effects, capacities, is_shortlist)


def _select_shortlist(problem: Problem, items: IntArray, size: int) -> IntArray:
    """Return `items`, any previous plan, and optimal sets of `size` items for an MNL that approximates the model."""
    revenues, model = problem.revenues, problem.model
    if is_mnl(model):
        preferences, are_utilities, no_purchase = model.preferences, model.are_utilities, model.outside_weight
    else:
        alone = model.compute_batch_probabilities(np.arange(revenues.size + 1), np.arange(revenues.size))
        preferences, are_utilities, no_purchase = alone / (1 - alone).clip(1e-9), False, 1.0
    constraints = resize_constraints(problem.constraints, revenues.size, size)
    parts = [items] if problem.stability is None else [items, problem.stability.previous]
    for factor in _NO_PURCHASE_FACTORS:
        arguments = (factor * no_purchase, constraints, problem.available, are_utilities, problem.threads)
        parts.append(find_optimal_set(revenues, preferences, *arguments)[0])
    return np.unique(np.concatenate(parts))


def _restrict_problem(problem: Problem, items: IntArray) -> Problem:
    if (stability := problem.stability) is not None:
        previous = np.searchsorted(items, stability.previous)
        stability = stability._replace(previous=previous, is_previous=stability.is_previous[items])
    return problem._replace(
        revenues=problem.revenues[items],
        model=problem.model.select_items(items),
        constraints=restrict_constraints(problem.constraints, items),
        available=problem.available[items] if problem.available.size else problem.available,
        rules=[RestrictableRule.from_rule(rule).restrict_items(items) for rule in problem.rules],
        stability=stability,
    )
