"""Maximize a nested logit likelihood by Newton's method, with bounds on the dissimilarities.

The likelihood is not concave. Where the Hessian is indefinite, a step uses the expected information (Fisher scoring).
"""

from contextlib import suppress
from typing import Any

import numpy as np
lazy from scipy.linalg.blas import dtrsv
lazy from scipy.optimize import lsq_linear

from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.errors import SolverError
from fastmnl.estimation.logit.information import InformationMatrix
from fastmnl.estimation.logit.likelihood import LikelihoodDerivatives
from fastmnl.estimation.logit.newton import MAX_ITERATIONS, NewtonResult, search_line
from fastmnl.estimation.nested.likelihood import NestedLikelihood
from fastmnl.models.options import DISSIMILARITY_BOUNDS

_MAX_STEP_FACTOR = 3.0
"""A step multiplies or divides a dissimilarity by at most this. The likelihood has a pole at 0."""
_DECREMENT_TOLERANCE = 1e-6
"""The last step is then under 0.001 standard errors, and by quadratic convergence it leaves about the square."""
_BOUND_TOLERANCE = 1e-9
_RIDGE = 1e-10
"""The relative increase of the diagonal that keeps the expected information invertible as probabilities saturate."""
_MIN_INFORMATION_PER_CUSTOMER = 1e-9


def find_identified_dissimilarities(likelihood: NestedLikelihood, information: InformationMatrix) -> BoolArray:
    """Return a mask of the dissimilarities that are identified, given the coefficients and those before them.

    These have a positive pivot in the Schur complement of the coefficients in the expected `information`.
    """
    count = likelihood.feature_count
    matrix = information.matrix
    cross = matrix[count:, :count]
    complement = matrix[count:, count:] - InformationMatrix(matrix[:count, :count]).solve(cross) @ cross.T
    is_identified = np.zeros(len(complement), np.bool_)
    for index, row in enumerate(complement):
        if row[index] > _MIN_INFORMATION_PER_CUSTOMER * likelihood.customers.sum():
            is_identified[index] = True
            complement -= np.outer(row, row / row[index])
    return is_identified


def find_active_bounds(dissimilarities: FloatArray) -> BoolArray:
    """Return a mask of the dissimilarities at each bound, shape (2, dissimilarity_count)."""
    return np.abs(dissimilarities - np.array(DISSIMILARITY_BOUNDS)[:, None]) < _BOUND_TOLERANCE


def maximize_nested_likelihood(
    likelihood: NestedLikelihood, parameters: FloatArray, derivatives: LikelihoodDerivatives
) -> NewtonResult:
    """Find a local maximum from `parameters`, at which the likelihood has `derivatives`.

    The result's information is the observed one at an interior maximum, and otherwise the expected one.
    """
    count = likelihood.feature_count
    for _ in range(MAX_ITERATIONS):
        is_at_bound = find_active_bounds(parameters[count:])
        gradient = derivatives.gradient
        is_blocked = (is_at_bound[0] & (gradient[count:] < 0)) | (is_at_bound[1] & (gradient[count:] > 0))
        step = None
        with suppress(np.linalg.LinAlgError):
            step = _compute_bounded_step(derivatives.information, gradient, parameters[count:], is_blocked)
        is_observed = step is not None and not is_at_bound.any()
        if step is None:
            information = _compute_expected_information(likelihood, parameters)
            step = _compute_bounded_step(information, gradient, parameters[count:], is_blocked)
        if step @ gradient < _DECREMENT_TOLERANCE:
            information = (
                derivatives.information if is_observed else _compute_expected_information(likelihood, parameters)
            )
            return NewtonResult(parameters + step, derivatives, information)
        step, derivatives = search_line(likelihood, parameters, derivatives, step, max_doublings=0)
        parameters = parameters + step
    raise SolverError(
        f"Newton's method did not converge in {MAX_ITERATIONS} iterations; the dissimilarities may be weakly identified"
    )


def _compute_expected_information(likelihood: NestedLikelihood, parameters: FloatArray) -> InformationMatrix:
    matrix = likelihood.evaluate(parameters, is_expected=True).information.matrix
    np.fill_diagonal(matrix, (np.diagonal(matrix) * (1 + _RIDGE)).clip(np.finfo(float).eps))
    return InformationMatrix(matrix)


def _compute_bounded_step(
    information: InformationMatrix, gradient: FloatArray, dissimilarities: FloatArray, is_blocked: BoolArray
) -> FloatArray:
    """Maximize the quadratic model subject to the bounds, without moving the dissimilarities in `is_blocked`.

    Raise `LinAlgError` unless the information of the other parameters is positive definite.
    """
    count = gradient.size - dissimilarities.size
    free: Any = slice(None)
    if is_blocked.any():
        free = np.append(np.arange(count), count + np.flatnonzero(~is_blocked))
    matrix = information.matrix[free][:, free]
    # SciPy's factorization would start a second BLAS thread pool, which competes with NumPy's.
    factor = np.linalg.cholesky(matrix).T
    target = dtrsv(factor, gradient[free], trans=1)
    free_step = dtrsv(factor, target)

    values = dissimilarities[~is_blocked]
    lower = np.maximum(values / _MAX_STEP_FACTOR, DISSIMILARITY_BOUNDS.minimum) - values
    upper = np.minimum(values * _MAX_STEP_FACTOR, DISSIMILARITY_BOUNDS.maximum) - values
    if ((free_step[count:] < lower) | (free_step[count:] > upper)).any():
        # With the coefficients profiled out, the model is a least-squares problem in the factor's trailing block.
        trailing = factor[count:, count:]
        if values.size == 1:
            bounded_step = free_step[count:].clip(lower, upper)
        else:
            bounded_step = lsq_linear(trailing, target[count:], (lower, upper), "bvls").x
        target[count:] = trailing @ bounded_step
        free_step = dtrsv(factor, target)
    step = np.zeros(gradient.size)
    step[free] = free_step
    return step
