"""Solve segments separately with the MNL kernel, for a bound where the limits allow no search."""

from contextlib import suppress

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError
from fastmnl.optimization.branch_and_bound.constraints import ConstraintSet
from fastmnl.optimization.branch_and_bound.incumbent import TIE_TOLERANCE
from fastmnl.optimization.branch_and_bound.problem import Problem
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.constraints.cardinality import check_constraints
from fastmnl.optimization.mnl.driver import solve_packed

_STEPS_PER_ITEM = 4
_SEGMENTS_PER_CHARGE = 4
"""This many kernel calls take as long as the one call that `charge_steps` assumes."""


def solve_without_rules(revenues: FloatArray, weights: FloatArray, conditions: ConstraintSet) -> tuple[IntArray, float]:
    """Return the optimal items and revenue of an MNL under all `conditions` but the rules."""
    forced = conditions.forced if conditions.forced.size else None
    constraints = check_constraints(revenues.size, conditions.capacity, conditions.min_size, forced)
    return solve_packed(revenues, weights, 1.0, constraints, conditions.available, False, threads=1)[:2]


def bound_by_segment(problem: Problem, conditions: ConstraintSet, budget: WorkBudget) -> float:
    """Bound the revenue by each segment's own optimum, or by the maximum item revenue once `budget` is exhausted."""
    bounds = np.full(problem.shares.size, problem.revenues.max(initial=0, where=conditions.available))
    with suppress(InfeasibleError):
        for segment, weights in enumerate(problem.weights.T):
            if budget.exhausted:
                break
            if segment % _SEGMENTS_PER_CHARGE == 0:
                budget.charge_steps(_STEPS_PER_ITEM * _SEGMENTS_PER_CHARGE * weights.size)
            _, bounds[segment] = solve_without_rules(problem.revenues, weights.copy(), conditions)
    return float(problem.shares @ (bounds + TIE_TOLERANCE * np.abs(bounds)))
