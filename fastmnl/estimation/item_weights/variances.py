"""Compute the variances of estimated log-weights: the diagonal of the inverse information matrix.

*Loadings* are the coefficients of a linear function of the log-weights, shape (item_count,).
"""

import math

import numpy as np

from fastmnl._jit.decorators import jit_kernel
from fastmnl._utils.checks import FloatArray
from fastmnl.estimation.item_weights.information import WeightEstimate, solve_information
from fastmnl.estimation.linalg import build_matrix, compute_gram_matrix

MAX_EXACT_ITEM_COUNT = 1000
"""Up to this item count the matrix is inverted. Above it, the variances are Monte Carlo estimates."""

_MAX_KERNEL_OFFER_SIZE = 100
_RIDGE = 1e-13
"""Added to the unit diagonal. It replaces the information lost to rounding when no-purchases are very rare."""
_COVARIANCE_CG_TOLERANCE = 1e-7
_MAX_LOG_MARGIN = 500
"""Prevents overflow in the upper confidence bound."""

_MIN_DRAWS = 4
_MAX_DRAWS = 128
_DRAW_CG_TOLERANCE = 1e-4
_MONTE_CARLO_TOLERANCE = 0.05
"""Sampling stops when the variances have about this relative error."""


def compute_lognormal_intervals(weights: FloatArray, log_errors: FloatArray, quantile: float) -> FloatArray:
    """Compute confidence intervals, shape (item_count, 2), from Wald intervals on the log-weights."""
    margins = np.minimum(quantile * log_errors, _MAX_LOG_MARGIN)
    return weights[:, None] * np.exp(margins[:, None] * [-1, 1])


def compute_covariance_with(fit: WeightEstimate, loadings: FloatArray) -> FloatArray:
    """Compute the covariance of each log-weight with `loadings` @ log-weights."""
    covariances = np.empty(loadings.size)
    solve_information(fit, loadings, _COVARIANCE_CG_TOLERANCE, covariances)
    return covariances


def compute_log_variances(fit: WeightEstimate, mean_loadings: FloatArray | None = None) -> FloatArray:
    """Compute the variance of each log-weight, minus `mean_loadings` @ log-weights if those are given."""
    if fit.weights.size > MAX_EXACT_ITEM_COUNT:
        return _estimate_variances_by_sampling(fit, mean_loadings)
    variances = np.abs(np.diagonal(invert_information(fit)))
    if mean_loadings is None:
        return variances
    mean_covariances = compute_covariance_with(fit, mean_loadings)
    return np.maximum(variances - 2 * mean_covariances + mean_loadings @ mean_covariances, 0)


def invert_information(fit: WeightEstimate) -> FloatArray:
    """Invert the information matrix, equilibrated to a unit diagonal so that the weights' magnitudes cancel."""
    scale = 1 / np.sqrt(fit.information)
    scaled_weights = fit.weights * scale
    if fit.offers.sizes.max(initial=0) > _MAX_KERNEL_OFFER_SIZE:
        roots = np.repeat(np.sqrt(fit.coupling), fit.offers.sizes)
        couplings = compute_gram_matrix(build_matrix(roots, fit.offers.items, fit.offers.starts, fit.weights.size))
    else:
        couplings = _sum_pair_couplings(fit)
    matrix = -couplings * scaled_weights * scaled_weights[:, None]
    np.fill_diagonal(matrix, 1 + _RIDGE)
    return np.linalg.inv(matrix) * scale * scale[:, None]


@jit_kernel
def _sum_pair_couplings(fit: WeightEstimate) -> FloatArray:
    """Sum, for each pair of items, the couplings of the offers that include both."""
    starts, items = fit.offers
    couplings = np.zeros((fit.weights.size, fit.weights.size))
    for offer in range(fit.coupling.size):
        offered = items[starts[offer] : starts[offer + 1]]
        for first in offered:
            for second in offered:
                couplings[first, second] += fit.coupling[offer]
    return couplings


def _estimate_variances_by_sampling(fit: WeightEstimate, mean_loadings: FloatArray | None) -> FloatArray:
    """Estimate the variances by Rao-Blackwellized Monte Carlo, with a fixed seed.

    An item's conditional variance given the other weights is exact. Draws estimate only the variance induced by the
    other weights' errors. That is small in most logs, so few draws are needed.
    """
    rng = np.random.default_rng(0)
    item_count = fit.weights.size
    conditional_variances = (1 if mean_loadings is None else (1 - mean_loadings) ** 2) / fit.information
    errors = np.empty(item_count)
    induced_squares = np.zeros(item_count)
    for draw_count in range(1, _MAX_DRAWS + 1):
        gradient = _draw_gradient(fit, rng)
        solve_information(fit, gradient, _DRAW_CG_TOLERANCE, errors)
        induced = errors - gradient / fit.information
        if mean_loadings is not None:
            induced -= mean_loadings @ errors - mean_loadings * gradient / fit.information
        induced_squares += induced**2
        sampled_fraction = np.mean(induced_squares / (induced_squares + draw_count * conditional_variances))
        if draw_count >= _MIN_DRAWS and sampled_fraction * math.sqrt(2 / draw_count) < _MONTE_CARLO_TOLERANCE:
            break
    return conditional_variances + induced_squares / draw_count


@jit_kernel
def _draw_gradient(fit: WeightEstimate, rng: np.random.Generator) -> FloatArray:
    """Draw a random gradient with mean 0 whose covariance is the information matrix."""
    starts, items = fit.offers
    weights = fit.weights
    residual_variances = fit.expected_purchases.copy()
    gradient = np.zeros(weights.size)

    # Multinomial noise among an offer's items, which sums to 0 over the offer.
    for offer in range(fit.coupling.size):
        offered = items[starts[offer] : starts[offer + 1]]
        offered_weight = 0.0
        for item in offered:
            offered_weight += weights[item]
        scale = math.sqrt(fit.coupling[offer] * offered_weight)
        total_noise = 0.0
        for item in offered:
            sign = 1.0 if rng.random() < 0.5 else -1.0
            noise = scale * math.sqrt(weights[item]) * sign
            gradient[item] += noise
            total_noise += noise
            residual_variances[item] -= noise * noise
        if offered_weight:
            for item in offered:
                gradient[item] -= total_noise * weights[item] / offered_weight

    # The residual variance is independent across items.
    for item in range(gradient.size):
        if weights[item]:
            gradient[item] += math.sqrt(max(residual_variances[item], 0.0)) * rng.standard_normal()
    return gradient
