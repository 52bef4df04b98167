"""The conic programs of a subproblem."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.structured.bound.conic import ConicProgram, ConicSolution, iter_solutions, to_csc_matrix
from fastmnl.structured.bound.null_space import Subproblem

_MIN_SCALE = 1e-3


def build_dual_program(
    rows: FloatArray, cone_sizes: IntArray, slack: FloatArray, weights: FloatArray, scales: FloatArray
) -> ConicProgram:
    """Build the paper's dual program for one arm, in the primal form that solvers take: max sum(weights * log(slack)).

    The variables are the columns of `rows`, then log(slack / scales) for each weighted row. The rows are the
    target constraint, which the caller fills in; the unweighted rows; and one exponential cone (log, slack, 1) per
    weighted row. The solver's dual solution holds the paper's multipliers.
    """
    log_rows = np.flatnonzero(weights)
    other_rows = np.flatnonzero(weights == 0)
    width = rows.shape[1]
    first_triple = 1 + other_rows.size
    matrix = np.zeros((first_triple + 3 * log_rows.size, width + log_rows.size))
    bounds = np.zeros(len(matrix))

    matrix[0, :width] = 1
    matrix[1:first_triple, :width] = rows[other_rows]
    bounds[1:first_triple] = slack[other_rows]
    np.fill_diagonal(matrix[first_triple::3, width:], -1)
    matrix[first_triple + 1 :: 3, :width] = rows[log_rows] / scales[log_rows, None]
    bounds[first_triple + 1 :: 3] = slack[log_rows] / scales[log_rows]
    bounds[first_triple + 2 :: 3] = 1

    cost = np.append(np.zeros(width), -weights[log_rows])
    cones = cone_sizes.tolist()
    return ConicProgram(
        cost, to_csc_matrix(matrix), bounds, first_triple - sum(cones), cones, exponential_count=log_rows.size
    )


class DualProgram:
    """The dual program for all arms of a subproblem. Only the target constraint on the arm's mean differs."""

    def __init__(
        self, rows: FloatArray, cone_sizes: IntArray, slack: FloatArray, weights: FloatArray, scales: FloatArray
    ) -> None:
        """Build the program on the slacks `slack - rows @ x`. `scales` holds the expected magnitude of each."""
        self._width = rows.shape[1]
        self._is_log_row = weights != 0
        self._unit = weights.max(initial=0) or 1.0
        self._scales = np.maximum(scales, _MIN_SCALE)
        self._program = build_dual_program(rows, cone_sizes, slack, weights / self._unit, self._scales)

    def iter_solutions(
        self, target_row: FloatArray, target_bound: float, solvers: Sequence[str]
    ) -> Iterator[ConicSolution]:
        """Yield solutions with target_row @ x <= target_bound. The multiplier of that constraint comes last."""
        matrix = self._program.matrix
        # The target row is the first entry of each direction's column.
        matrix.data[matrix.indptr[: self._width]] = target_row
        self._program.bounds[0] = target_bound
        for primal, dual, infeasible, solver in iter_solutions(self._program, solvers):
            point = np.zeros(self._width) if infeasible else primal[: self._width]
            yield ConicSolution(point, self._extract_multipliers(dual), infeasible, solver)

    def _extract_multipliers(self, dual: FloatArray) -> FloatArray:
        """Undo the permutation and scaling of the program's rows."""
        first_triple = dual.size - 3 * self._program.exponential_count
        multipliers = np.empty(self._is_log_row.size + 1)
        row_multipliers = multipliers[:-1]
        row_multipliers[~self._is_log_row] = dual[1:first_triple]
        row_multipliers[self._is_log_row] = dual[first_triple + 1 :: 3] / self._scales[self._is_log_row]
        multipliers[-1] = dual[0]
        return multipliers * self._unit


def maximize_linear(
    subproblem: Subproblem, slack: FloatArray, direction: FloatArray, solvers: Sequence[str]
) -> Iterator[ConicSolution]:
    """Maximize direction @ x over the feasible set of `subproblem`."""
    program = ConicProgram(
        -direction, to_csc_matrix(subproblem.matrix), slack, subproblem.linear_count, subproblem.cone_sizes.tolist()
    )
    return iter_solutions(program, solvers)
