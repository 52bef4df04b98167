"""Maximum-likelihood estimation of the probability table, subject to a structure."""

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError, SolverError
from fastmnl.structured.bound.certificates import FEASIBILITY_TOLERANCE
from fastmnl.structured.bound.dual_program import DualProgram, maximize_linear
from fastmnl.structured.bound.interior_point import TargetConstraints, solve_interior_point
from fastmnl.structured.bound.null_space import ZERO, ReducedSpace
from fastmnl.structured.bound.solvers import get_conic_solvers
from fastmnl.structured.conic_form import ConicForm, compute_violations

_EMPTY = "the structure is empty: no probability table satisfies all of its constraints"
_ACCURACY = 1e-4
"""The absolute tolerance of Newton's method on the log-likelihood."""
_ABSOLUTE_TOLERANCE = 0.1
_RELATIVE_TOLERANCE = 1e-3
"""A solution is accepted if its duality gap is within these two tolerances."""
_MIN_PROBABILITY = 1e-14


class Projection:
    """Fits tables within one structure. The constructor raises `InputError` if the structure is infeasible."""

    def __init__(self, form: ConicForm, shape: tuple[int, ...], solver: str) -> None:
        self._solvers = get_conic_solvers(solver)
        arm_count, outcome_count = shape
        fixed = np.zeros(arm_count, np.bool_)
        self._shape = shape
        self._subproblem = ReducedSpace(form, shape, fixed).build_subproblem(fixed)
        # The origin is the projection of the uniform table onto the equalities.
        self._origin = 1 / outcome_count + np.linalg.lstsq(form.equalities, form.levels, rcond=ZERO)[0]
        slack = np.append(self._origin, form.compute_slack(self._origin))
        self._slack = slack[self._subproblem.rows]
        # Relax the nonnegativity constraints, so that an outcome that the structure excludes has a finite logarithm.
        self._slack[: self._subproblem.cell_count] += FEASIBILITY_TOLERANCE
        if self._is_empty(form, compute_violations(slack, form.cone_sizes)):
            raise InputError(_EMPTY)

    def _is_empty(self, form: ConicForm, violations: FloatArray) -> bool:
        """Test for infeasibility, given the origin's `violations`. Call a solver only if a move could remove them."""
        residuals = form.equalities @ self._origin - form.levels
        fixed_violations = np.append(np.delete(violations, self._subproblem.rows), residuals)
        if np.abs(fixed_violations).max(initial=0) > FEASIBILITY_TOLERANCE:
            return True
        if violations.max() <= FEASIBILITY_TOLERANCE:
            return False
        objective = np.zeros(self._subproblem.direction_count)
        solution = next(maximize_linear(self._subproblem, self._slack, objective, self._solvers), None)
        return solution is not None and solution.infeasible

    def fit_table(self, counts: FloatArray) -> FloatArray:
        """Fit the maximum-likelihood table to positive `counts`, by Newton's method or else by a conic solver."""
        subproblem = self._subproblem
        weights = subproblem.map_to_rows(counts)
        # This is a distance program with the trivial target constraint 0 <= 1.
        zero_row = np.zeros(subproblem.direction_count)
        mean_count = counts.sum() / counts.size
        trivial_target = TargetConstraints(rows=zero_row[None], bounds=np.ones(1), losses=np.array([mean_count]))
        points, duals = solve_interior_point(subproblem, self._slack, weights, trivial_target, _ACCURACY / mean_count)
        if self._is_optimal(points[0], duals[0, :-1], weights):
            return self._build_table(points[0])

        frequencies = subproblem.map_to_rows(counts / counts.sum(axis=1, keepdims=True))
        program = DualProgram(subproblem.matrix, subproblem.cone_sizes, self._slack, weights, frequencies)
        for point, dual, infeasible, _ in program.iter_solutions(zero_row, 1, self._solvers):
            if not infeasible and self._is_optimal(point, dual[:-1], weights):
                return self._build_table(point)
        raise SolverError("no solver could fit the structure to the data")

    def _is_optimal(self, point: FloatArray, dual: FloatArray, weights: FloatArray) -> bool:
        """Return whether `point` is feasible and `dual` certifies that it is nearly optimal."""
        slack = self._slack - self._subproblem.matrix @ point
        if not compute_violations(slack, self._subproblem.cone_sizes).max(initial=0) <= FEASIBILITY_TOLERANCE:
            return False
        dual_residual = np.abs(dual @ self._subproblem.matrix).max(initial=0)
        if dual_residual > _RELATIVE_TOLERANCE * np.abs(dual).max(initial=0):
            return False
        duality_gap = abs(slack @ dual - weights.sum())
        return bool(duality_gap <= _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * weights.sum())

    def _build_table(self, point: FloatArray) -> FloatArray:
        table = np.maximum(self._origin + self._subproblem.basis @ point, _MIN_PROBABILITY).reshape(self._shape)
        return table / table.sum(axis=1, keepdims=True)
