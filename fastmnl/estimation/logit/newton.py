"""Maximize a conditional logit likelihood by Newton's method, or name the features that are not identified."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import SolverError, UnidentifiedError
from fastmnl.estimation.linalg import multiply_vector, to_dense
from fastmnl.estimation.logit.information import InformationMatrix
from fastmnl.estimation.logit.likelihood import ChoiceData, LikelihoodDerivatives
from fastmnl.estimation.logit.separation import certify_finite_maximum, find_separating_direction

_MAX_FEATURE_VALUE = 1e100
_MAGNITUDE_SAMPLE_SIZE = 64
"""The number of rows sampled to estimate the magnitude of each feature."""
_COLLINEAR_EIGENVALUE = 1e-11
_MIN_REPORTED_LOADING = 1e-4
"""An error message names a feature if its loading in the unidentified direction exceeds this."""
_MAX_REPORTED_FEATURES = 12

MAX_ITERATIONS = 200
_SEPARATION_CHECK_ITERATION = 30
_DECREMENT_TOLERANCE = 1e-10
_DECREASE_TOLERANCE = 1e-12
"""The relative and absolute decrease in log-likelihood that the line search accepts as rounding error."""
_INITIAL_MAX_STEP_NORM = 10.0
"""The maximum utility change per standard deviation of a feature. It doubles with each iteration."""
_CURVATURE_CONDITION = 0.3
"""If this fraction of the directional derivative remains after a step, the line search tries longer steps."""
_MAX_DOUBLINGS = 8
_MAX_VARIANCE_INFLATION = 1e8
"""Once a feature's information has decreased by this factor, rounding error can mask a divergent coefficient."""

_MAX_WARM_START_ITERATIONS = 6
_WARM_START_DECREMENT_TOLERANCE = 0.1
_WARM_START_UTILITY_TOLERANCE = 0.005
"""Convergence is quadratic: after a step that changes utility differences by this, the next is about its square."""


class Objective(Protocol):
    def evaluate(self, coefficients: FloatArray, /) -> LikelihoodDerivatives: ...


class Likelihood(Protocol):
    choices: ChoiceData
    variation_tolerance: float
    """Relative variation of a feature below this is rounding error."""

    def evaluate(self, coefficients: FloatArray, *, with_scores: bool = False) -> LikelihoodDerivatives: ...


class NewtonResult(NamedTuple):
    coefficients: FloatArray
    derivatives: LikelihoodDerivatives
    information: InformationMatrix
    """Evaluated before the last step."""


def maximize_likelihood(likelihood: Likelihood, names: Sequence[str]) -> NewtonResult:
    """Maximize `likelihood` by Newton's method with a line search, starting at zero."""
    choices = likelihood.choices
    coefficients = np.zeros(len(names))
    derivatives = likelihood.evaluate(coefficients)
    if not np.isfinite(derivatives.information.diagonal).all():
        # Any invalid value makes the information non-finite, so valid features need no separate validation pass.
        values = choices.features if isinstance(choices.features, np.ndarray) else choices.features.data
        checks.check_elements("features", values, np.abs(values) < _MAX_FEATURE_VALUE, "a finite number below 1e100")
    customers = choices.chosen.sum() + choices.no_purchases.sum()
    root_information = np.sqrt(derivatives.information.diagonal.clip(0))
    feature_scales = root_information / math.sqrt(customers)
    _check_variation(feature_scales / likelihood.variation_tolerance, choices, names)
    _check_collinearity(derivatives.information, names)

    has_maximum = False
    for iteration in range(MAX_ITERATIONS):
        step = _compute_newton_step(derivatives)
        has_converged = step is None or step @ derivatives.gradient < _DECREMENT_TOLERANCE
        if step is not None and has_converged and certify_finite_maximum(choices, coefficients, step):
            inverse = derivatives.information.inverse
            is_ill_conditioned = not (
                np.abs(np.diagonal(inverse)) * root_information**2 < _MAX_VARIANCE_INFLATION
            ).all()
            if is_ill_conditioned and not has_maximum:
                _check_separation(choices, names)
            return NewtonResult(coefficients + step, derivatives, derivatives.information)
        if (has_converged or iteration == _SEPARATION_CHECK_ITERATION) and not has_maximum:
            _check_separation(choices, names)
            has_maximum = True
        if step is None:
            # The previous step was too long, and saturated some probabilities at 0 or 1.
            coefficients /= 2
            derivatives = likelihood.evaluate(coefficients)
            continue
        step *= min(1, _INITIAL_MAX_STEP_NORM * 2.0**iteration / np.abs(step * feature_scales).max())
        step, derivatives = search_line(likelihood, coefficients, derivatives, step)
        coefficients += step
    raise SolverError(f"Newton's method did not converge in {MAX_ITERATIONS} iterations; features may be too extreme")


def maximize_from_sample(
    likelihood: Likelihood, sample: ChoiceData, start: FloatArray, *, with_scores: bool
) -> NewtonResult | None:
    """Maximize `likelihood` from `start`, the optimum for `sample`, whose existence implies a finite maximum.

    Return None unless a few undamped Newton steps converge.
    """
    coefficients = start.copy()
    for iteration in range(_MAX_WARM_START_ITERATIONS):
        derivatives = likelihood.evaluate(coefficients, with_scores=with_scores and iteration > 0)
        step = _compute_newton_step(derivatives)
        if step is None:
            return None
        coefficients += step
        squared_decrement = float(step @ derivatives.gradient)
        if (
            iteration
            and squared_decrement < _WARM_START_DECREMENT_TOLERANCE
            and np.ptp(multiply_vector(sample.features, step)) < _WARM_START_UTILITY_TOLERANCE
        ):
            at_maximum = derivatives._replace(log_likelihood=derivatives.log_likelihood + squared_decrement / 2)
            return NewtonResult(coefficients, at_maximum, derivatives.information)
    return None


def _compute_newton_step(derivatives: LikelihoodDerivatives) -> FloatArray | None:
    """Compute the Newton step, or return None if the information matrix is singular."""
    if not derivatives.information.diagonal.min() > 1e-300:
        return None
    try:
        step = derivatives.information.solve(derivatives.gradient)
    except np.linalg.LinAlgError:
        return None
    return step if np.isfinite(step).all() and step @ derivatives.gradient > -_DECREMENT_TOLERANCE else None


def search_line(
    likelihood: Objective,
    coefficients: FloatArray,
    start: LikelihoodDerivatives,
    step: FloatArray,
    max_doublings: int = _MAX_DOUBLINGS,
) -> tuple[FloatArray, LikelihoodDerivatives]:
    """Halve `step` until the log-likelihood does not decrease, or double it while the derivative stays positive."""
    min_log_likelihood = start.log_likelihood * (1 + _DECREASE_TOLERANCE) - _DECREASE_TOLERANCE
    while not (derivatives := likelihood.evaluate(coefficients + step)).log_likelihood >= min_log_likelihood:
        step = step / 2
    if derivatives.gradient @ step > _CURVATURE_CONDITION * (start.gradient @ step):
        for _ in range(max_doublings):
            trial = likelihood.evaluate(coefficients + 2 * step)
            if not trial.gradient @ step > 0:
                break
            step = 2 * step
            derivatives = trial
    return step, derivatives


def _check_variation(max_magnitudes: FloatArray, choices: ChoiceData, names: Sequence[str]) -> None:
    """Raise if a feature is constant within situations, or exceeds `max_magnitudes`, so that it varies by rounding."""
    sample = abs(choices.features[:: math.ceil(choices.chosen.size / _MAGNITUDE_SAMPLE_SIZE)])
    constant = max_magnitudes <= to_dense(sample).max(axis=0)
    if constant.any():
        name = names[int(constant.argmax())]
        raise UnidentifiedError(
            f"{name} never varies within a situation, so its coefficient is not identified; drop it"
        )


def _check_collinearity(information: InformationMatrix, names: Sequence[str]) -> None:
    """Raise if a linear combination of features is constant within situations."""
    if information.is_well_conditioned():
        return
    eigenvalues, eigenvectors = np.linalg.eigh(information.correlations)
    if eigenvalues[0] < _COLLINEAR_EIGENVALUE:
        involved = _format_involved_features(eigenvectors[:, 0], names)
        raise UnidentifiedError(
            f"these features are collinear, so their coefficients are not identified; drop one: {involved}"
        )


def _check_separation(choices: ChoiceData, names: Sequence[str]) -> None:
    direction = find_separating_direction(choices)
    if direction is not None:
        raise UnidentifiedError(
            "some choices are predicted perfectly (separation), as when an item is never or always bought, by: "
            f"{_format_involved_features(direction, names)}; the coefficient has no finite estimate, "
            "so drop that feature or those rows"
        )


def _format_involved_features(combination: FloatArray, names: Sequence[str]) -> str:
    involved = [names[feature] for feature in np.flatnonzero(np.abs(combination) > _MIN_REPORTED_LOADING).tolist()]
    omitted_count = len(involved) - _MAX_REPORTED_FEATURES
    return ", ".join(involved[:_MAX_REPORTED_FEATURES]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
