"""Maximize the simulated likelihood of a mixed logit by a trust-region Newton method."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from fastmnl._utils.blas_limit import limit_blas_threads
from fastmnl._utils.checks import FloatArray
from fastmnl.estimation.mixed.likelihood import Derivatives, SimulatedLikelihood
from fastmnl.estimation.mixed.options import SIMULATION
from fastmnl.estimation.mixed.sample import Sample
from fastmnl.models.mixing import MixingDistribution

_RELATIVE_ROUNDING = 1e-13


class Optimum(NamedTuple):
    parameters: FloatArray
    derivatives: Derivatives
    is_converged: bool
    scales: FloatArray
    """Per parameter: about the change that moves utilities within a choice set by 1."""


def find_mixed_optimum(sample: Sample, mixing: MixingDistribution, draw_count: int, draw_method: str) -> Optimum:
    """Start from the optimum of the plain logit, with few draws, and finish with `draw_count`."""
    chunks, weights, logit = sample.chunks, sample.people.weights, sample.logit
    choice_count = sum(
        weights[people.start : people.stop] @ np.add.reduceat(choices.counts, choices.person_starts[:-1])
        for people, choices in chunks
    )
    # These units make the search invariant to those of the features.
    units = np.sqrt(choice_count / logit.information.diagonal)
    scales = np.where(mixing.signs, 1, units)[mixing.targets]
    magnitudes = np.maximum(np.abs(logit.coefficients), units / math.sqrt(choice_count))
    start = SIMULATION.initial_deviation * scales
    start[: units.size] = np.where(mixing.signs, np.log(magnitudes), logit.coefficients)
    start[units.size :] *= np.equal(*mixing.factor_indices)

    with limit_blas_threads():
        if draw_count > 2 * SIMULATION.coarse_draw_count:
            likelihood = SimulatedLikelihood(chunks, weights, mixing, SIMULATION.coarse_draw_count, draw_method)
            if (coarse := _maximize(likelihood, start, scales, SIMULATION.coarse_tolerance)).is_converged:
                start = mixing.normalize_signs(coarse.parameters)
        likelihood = SimulatedLikelihood(chunks, weights, mixing, draw_count, draw_method)
        return _maximize(likelihood, start, scales, SIMULATION.tolerance)


def _maximize(likelihood: SimulatedLikelihood, start: FloatArray, scales: FloatArray, tolerance: float) -> Optimum:
    @lru_cache(maxsize=2)
    def evaluate(point: tuple[float, ...]) -> Derivatives:
        return likelihood.evaluate(scales * point)

    def stop_if_converged(point: FloatArray) -> None:
        if _is_converged(evaluate(tuple(point)), tolerance):
            raise StopIteration

    result: Any = minimize(
        lambda point: -evaluate(tuple(point)).log_likelihood,
        start / scales,
        method="trust-exact",
        jac=lambda point: -evaluate(tuple(point)).gradient * scales,
        hess=lambda point: evaluate(tuple(point)).information * np.outer(scales, scales),
        callback=stop_if_converged,
        options={"gtol": np.finfo(float).tiny, "maxiter": SIMULATION.max_iteration_count},
    )
    derivatives = evaluate(tuple(result.x))
    return Optimum(result.x * scales, derivatives, _is_converged(derivatives, tolerance), scales)


def _is_converged(derivatives: Derivatives, tolerance: float) -> bool:
    """Return whether the likelihood is concave, and a Newton step would gain less than `tolerance` or rounding."""
    with suppress(np.linalg.LinAlgError):
        gain = derivatives.gradient @ cho_solve(cho_factor(derivatives.information), derivatives.gradient) / 2
        return bool(gain <= max(tolerance, -derivatives.log_likelihood * _RELATIVE_ROUNDING))
    return False
