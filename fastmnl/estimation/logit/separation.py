"""Detect complete or quasi-complete separation (Albert and Anderson, 1984) in a conditional logit.

The likelihood has no maximum if, along some direction of the coefficients, no chosen row loses utility relative to
another row of its situation, and some gain. A linear program finds such a direction or proves that none exists.
"""

from typing import Any

import numpy as np
lazy from highspy import HighsModelStatus
lazy from scipy.sparse import csr_array, hstack, vstack

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import SolverError
from fastmnl.estimation.linalg import multiply_vector
from fastmnl.estimation.logit.likelihood import ChoiceData
lazy from fastmnl._utils.highs import open_solver

_MAX_RELATIVE_CHANGE = 0.5
_MIN_PROBABILITY = 1e-100
"""Rows of lower probability add no information, so a certificate without them also holds with them."""
_TOLERANCE = 1e-9
_ROWS_PER_ITERATION = 200


def certify_finite_maximum(choices: ChoiceData, coefficients: FloatArray, newton_step: FloatArray) -> bool:
    """Return whether `newton_step` certifies that a maximum exists. It does near the maximum.

    The probabilities, updated to first order by a Newton step, satisfy the first-order conditions exactly. If they all
    remain positive, Stiemke's lemma implies that no separating direction exists.
    """
    changes = multiply_vector(choices.features, newton_step)
    if max(changes.max(), 0) - min(changes.min(), 0) < _MAX_RELATIVE_CHANGE:
        return True
    probabilities = choices.compute_probabilities(coefficients)
    means = np.add.reduceat(probabilities * changes, choices.starts[:-1])
    relative_changes = changes - np.repeat(means, np.diff(choices.starts))
    min_change = relative_changes[probabilities > _MIN_PROBABILITY].min(initial=0)
    return min(min_change, -means.max() if choices.has_outside_option else 0) > -_MAX_RELATIVE_CHANGE


def find_separating_direction(choices: ChoiceData) -> FloatArray | None:
    """Find the separating direction of minimum L1 norm in scaled features, or return None if there is none.

    Few constraints are active, so the linear program uses constraint generation: it adds those that its solution
    violates.
    """
    constraints = _build_constraint_matrix(choices)
    total = np.asarray(constraints.sum(axis=0)).ravel()
    if np.abs(total).max() < _TOLERANCE:
        return None
    normalization_row = csr_array(total[None] / np.abs(total).max())
    feature_count = total.size
    is_active = np.zeros(constraints.shape[0], np.bool_)
    while True:
        rows = vstack([normalization_row, constraints[np.flatnonzero(is_active)]])
        lower_bounds = np.append(1, np.zeros(rows.shape[0] - 1))
        # The variables are the positive parts of the direction, then its negative parts.
        solution = _minimize_sum(hstack([rows, -rows], format="csr"), lower_bounds)
        if solution is None:
            return None
        direction = solution[:feature_count] - solution[feature_count:]
        direction /= np.abs(direction).max()
        margins = constraints @ direction
        violated = np.flatnonzero((margins < -_TOLERANCE) & ~is_active)
        if not violated.size:
            return direction
        is_active[violated[np.argsort(margins[violated])[: _ROWS_PER_ITERATION + feature_count]]] = True


def _minimize_sum(matrix: Any, lower_bounds: FloatArray) -> FloatArray | None:
    """Minimize sum(x) subject to x >= 0 and `matrix` @ x >= `lower_bounds`. Return None if that is infeasible."""
    # SciPy's `linprog` bundles a separate HiGHS, with no public option to limit its threads.
    row_count, column_count = matrix.shape
    with open_solver() as solver:
        solver.addVars(column_count, np.zeros(column_count), np.full(column_count, np.inf))
        solver.changeColsCost(column_count, np.arange(column_count, dtype=np.int32), np.ones(column_count))
        upper_bounds = np.full(row_count, np.inf)
        solver.addRows(
            row_count, lower_bounds, upper_bounds, matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data
        )
        solver.run()
        status = solver.getModelStatus()
        if status == HighsModelStatus.kInfeasible:
            return None
        if status != HighsModelStatus.kOptimal or solver.getNumRow() != row_count:
            reason = solver.modelStatusToString(status)
            raise SolverError(f"the linear program that tests for separation failed: {reason}")
        return np.array(solver.getSolution().col_value)


def _build_constraint_matrix(choices: ChoiceData) -> Any:
    """Build the sparse, row-scaled matrix A of feature differences in the constraints A @ direction >= 0."""
    features = csr_array(choices.features)
    situation_count = choices.starts.size - 1
    situations = np.repeat(np.arange(situation_count), np.diff(choices.starts))
    chosen = choices.chosen > 0
    if choices.has_outside_option:
        features = vstack([features, csr_array((situation_count, features.shape[1]))], format="csr")
        situations = np.append(situations, np.arange(situation_count))
        chosen = np.append(chosen, choices.no_purchases > 0)
    chosen_rows = np.full(situation_count, -1)
    chosen_rows[situations[chosen]] = np.flatnonzero(chosen)
    rows = np.flatnonzero(chosen_rows[situations] >= 0)
    differences = features[chosen_rows[situations[rows]]] - features[rows]
    # Two chosen rows of one situation give an equality constraint.
    constraints = vstack([differences, -differences[np.flatnonzero(chosen[rows])]], format="csc")
    constraints.eliminate_zeros()
    for values in np.split(constraints.data, constraints.indptr[1:-1]):
        if values.size:
            values /= np.median(np.abs(values))
    constraints = csr_array(constraints)
    sizes = np.diff(constraints.indptr)
    if constraints.nnz:
        constraints.data /= np.repeat(
            np.maximum.reduceat(np.abs(constraints.data), constraints.indptr[:-1][sizes > 0]), sizes[sizes > 0]
        )
    return constraints
