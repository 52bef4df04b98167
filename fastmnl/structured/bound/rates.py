"""The covering linear program for the exploration rates of minimum regret that satisfy a set of cuts."""

from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.errors import SolverError
from fastmnl.structured.bound.conic import ConicProgram, iter_solutions, to_csc_matrix
from fastmnl.structured.bound.solvers import get_conic_solvers

_MIN_COEFFICIENT = 1e-12
_ACCURACY = 1e-5
_MAX_DIRECT_SIZE = 40_000
"""A program with more coefficients than this is solved by row and column generation."""
_MIN_BATCH_SIZE = 20

type _Covering = tuple[FloatArray, FloatArray, FloatArray]


class RateSolution(NamedTuple):
    rates: FloatArray
    """Rates that satisfy every cut, shape (arm_count,)."""
    lower: float
    """A certified lower bound on the optimal value."""
    contributions: FloatArray
    """Each cut's contribution to `lower`, shape (cut_count,)."""


def solve_rate_program(cuts: FloatArray, demands: FloatArray, gaps: FloatArray, solver: str) -> RateSolution:
    """Minimize gaps @ rates subject to cuts @ rates >= demands > 0. Arms with a zero gap get a zero rate."""
    arms = np.flatnonzero((gaps > 0) & cuts.any(axis=0))
    # Scale to information per unit of regret, with row maxima of 1, which is well conditioned even near a tie.
    matrix = cuts[:, arms] / gaps[arms]
    row_maxima = matrix.max(axis=1)
    matrix = matrix / row_maxima[:, None]
    demands = demands / row_maxima
    solve = _solve_by_generation if matrix.size > _MAX_DIRECT_SIZE else _solve_covering
    regrets, contributions, _ = solve(matrix, demands, solver)
    rates = np.zeros(gaps.size)
    rates[arms] = regrets / gaps[arms]
    return RateSolution(rates, float(contributions.sum()), contributions)


def _solve_covering(matrix: FloatArray, demands: FloatArray, solver: str) -> _Covering:
    """Minimize sum(x) with matrix @ x >= demands and x >= 0. Return x, the rows' contributions and the duals."""
    unit = demands.max()
    arm_count = matrix.shape[1]
    rows = np.concatenate([np.where(matrix > _MIN_COEFFICIENT, matrix, 0), np.eye(arm_count)])
    program = ConicProgram(
        np.ones(arm_count), to_csc_matrix(-rows), np.append(-demands / unit, np.zeros(arm_count)), len(rows)
    )
    for solution in iter_solutions(program, get_conic_solvers(solver)):
        duals = np.maximum(solution.dual[: demands.size], 0)
        regrets, contributions = _certify_covering(np.maximum(solution.primal, 0) * unit, duals, matrix, demands)
        if regrets.sum() <= contributions.sum() * (1 + _ACCURACY):
            return regrets, contributions, duals
    raise SolverError("no solver could solve the linear program for the rates")


def _solve_by_generation(matrix: FloatArray, demands: FloatArray, solver: str) -> _Covering:
    """Solve by row and column generation, which is fast because few cuts bind and few arms are pulled."""
    rows = np.zeros(demands.size, np.bool_)
    columns = np.zeros(matrix.shape[1], np.bool_)
    regrets = np.zeros(columns.size)
    duals = np.zeros(rows.size)
    while True:
        active = rows.sum() + columns.sum()
        _add_violated_entries(rows, demands - matrix @ regrets)
        _add_violated_entries(columns, duals @ matrix - 1)
        columns[matrix[rows].argmax(axis=1)] = True
        if rows.sum() + columns.sum() == active:
            return _solve_covering(matrix, demands, solver)
        regrets[columns], _, duals[rows] = _solve_covering(matrix[np.ix_(rows, columns)], demands[rows], solver)
        feasible, contributions = _certify_covering(regrets, duals, matrix, demands)
        if feasible.sum() <= contributions.sum() * (1 + _ACCURACY):
            return feasible, contributions, duals


def _add_violated_entries(active: BoolArray, violations: FloatArray) -> None:
    """Activate the entries with the largest positive `violations`: a minimum batch, or half the active count."""
    candidates = np.flatnonzero(~active & (violations > 0))
    active[candidates[np.argsort(-violations[candidates])[: max(_MIN_BATCH_SIZE, active.sum() // 2)]]] = True


def _certify_covering(
    regrets: FloatArray, duals: FloatArray, matrix: FloatArray, demands: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return a feasible primal solution, and each row's contribution to a certified lower bound."""
    # Cover each constraint's residual, left by the solver's rounding, with the arm of the largest coefficient.
    extra = np.zeros(regrets.size)
    np.maximum.at(extra, matrix.argmax(axis=1), demands - matrix @ regrets)
    # Scaled to dual feasibility, the duals certify a lower bound.
    return regrets + extra, duals * demands / ((duals @ matrix).max() or 1.0)
