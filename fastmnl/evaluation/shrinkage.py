"""Empirical Bayes shrinkage of estimated weights, which removes the selection bias of an optimized proposal.

An optimizer prefers the items whose weights were overestimated. A posterior mean is unaffected by any selection on the
same data, so the correction needs no knowledge of how the proposal was chosen.
"""

from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.evaluation.options import SHRINKAGE
from fastmnl.evaluation.weight_prior import ItemData, PriorFit, compute_posterior, fit_prior
from fastmnl.models.weight_estimates import WeightEstimates

_NODES = np.linspace(-5, 5, 41)
"""In posterior standard deviations under a diffuse prior."""
_NEWTON_STEP_COUNT = 8
_CHUNK_SIZE = 4096
_MIN_LOG_ERROR = 1e-6
_MIN_RELATIVE_MARGIN = 0.01
"""Before a logarithm is taken, margins are clipped to this fraction of their mean magnitude."""


class ShrunkenWeights(NamedTuple):
    """Posterior mean weights, and the parts of the uncertainty of their logarithms. Arrays have one row per item."""

    estimates: FloatArray
    weights: FloatArray
    error_factors: FloatArray
    """The fraction of each estimate's error that remains."""
    residual_variances: FloatArray
    """The rest of the posterior variance, which is independent between items."""
    hyperparameter_jacobian: FloatArray
    hyperparameter_covariance: FloatArray

    def propagate_gradient(self, gradient: FloatArray) -> FloatArray:
        """Convert a gradient by these log-weights to one by the estimated ones. Items are on the last axis."""
        kept = gradient * self.error_factors
        # An error that is common to all items moves the prior mean, and so is not shrunk.
        shares = self.error_factors / self.error_factors.sum()
        return kept + (gradient - kept).sum(axis=-1, keepdims=True) * shares

    def compute_prior_variance(self, gradient: FloatArray) -> float:
        """Return the variance that the prior adds to a function with this gradient by the log-weights."""
        by_parameter = gradient @ self.hyperparameter_jacobian
        hyperparameter_variance = by_parameter @ self.hyperparameter_covariance @ by_parameter
        return float(gradient**2 @ self.residual_variances + hyperparameter_variance)


def shrink_weights(
    estimates: WeightEstimates, is_current: BoolArray, margins: FloatArray, current_revenue: float
) -> ShrunkenWeights | None:
    """Return the posterior of the weights, or None if too few items have estimates or there is nothing to adjust."""
    weights, errors, is_posterior = estimates
    is_estimated = (weights > 0) & (errors > 0) & np.isfinite(errors)
    rows = np.flatnonzero(is_estimated | ((weights == 0) & np.isfinite(errors) & (not is_posterior)))
    has_selection = 0 < np.count_nonzero(is_current[rows]) < rows.size
    if np.count_nonzero(is_estimated) < SHRINKAGE.min_item_count or (is_posterior and not has_selection):
        return None

    likelihood = _build_likelihood(weights[rows], errors[rows], is_posterior)
    minimum = _MIN_RELATIVE_MARGIN * np.abs(margins[rows]).mean() or 1.0
    log_margins = np.log(margins[rows].clip(minimum))
    # An optimal assortment holds the items with the largest weight * (margin - current_revenue).
    log_surpluses = np.log((margins[rows] - current_revenue).clip(minimum))
    covariates = _standardize_columns(log_margins, margins[rows])[:, : 0 if is_posterior else None]
    selection_covariates = np.column_stack([np.ones(rows.size), _standardize_columns(log_margins, log_surpluses)])

    def build_data(chunk: IntArray, *, is_selected_on_estimates: bool) -> ItemData:
        nodes, log_likelihoods = likelihood.build_quadrature(chunk)
        values = likelihood.modes[chunk, None] if is_selected_on_estimates else nodes
        return ItemData(
            nodes, log_likelihoods, covariates[chunk], is_current[rows[chunk]], selection_covariates[chunk], values
        )

    sample, sample_weights = _sample_by_stratum(is_current[rows])
    component_count = min(max(rows.size // SHRINKAGE.items_per_component, 1), SHRINKAGE.max_component_count)
    component_count *= not is_posterior
    # An assortment that was selected on the same estimates adds no information about the true weights.
    fit = fit_prior(build_data(sample, is_selected_on_estimates=True), sample_weights, component_count)
    is_selected_on_estimates = True
    if has_selection:
        informed = fit_prior(build_data(sample, is_selected_on_estimates=False), sample_weights, component_count)
        evidence = (fit.log_likelihood - informed.log_likelihood) / sample_weights.mean()
        if evidence < SHRINKAGE.min_log_likelihood_ratio:
            fit, is_selected_on_estimates = informed, False

    chunks = np.array_split(np.arange(rows.size), -(-rows.size // _CHUNK_SIZE))
    moments = [
        _compute_moments(build_data(chunk, is_selected_on_estimates=is_selected_on_estimates), fit, likelihood.scale)
        for chunk in chunks
    ]
    means, variances, jacobian = map(np.concatenate, zip(*moments, strict=True))
    result = ShrunkenWeights(
        weights,
        weights.copy(),
        (weights > 0).astype(np.float64),
        np.zeros(weights.size),
        np.zeros((weights.size, fit.parameters.size)),
        fit.covariance,
    )
    ratios = (variances * likelihood.precisions).clip(max=1)
    result.weights[rows] = means * np.exp(likelihood.center)
    result.hyperparameter_jacobian[rows] = jacobian
    if is_posterior:
        # The mean of the given lognormal posterior exceeds its median by this factor, also without selection.
        result.weights[rows] *= np.exp(-0.5 / likelihood.precisions)
        result.error_factors[rows] = np.sqrt(ratios)
    else:
        result.error_factors[rows] = ratios
        result.residual_variances[rows] = variances * (1 - ratios)
    return result


class _Likelihood(NamedTuple):
    """Each item's likelihood of t = (log-weight - center) / scale: quasi-Poisson, or normal for a posterior."""

    precisions: FloatArray
    """The inverse variance of the estimated log-weight, which is the effective number of sales."""
    log_exposures: FloatArray
    """The logarithm of the expected effective sales at t = 0."""
    modes: FloatArray
    """The estimate of t, with half a sale for an item that has none."""
    center: float
    scale: float
    is_normal: bool

    def build_quadrature(self, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the nodes of `rows`, and the log-likelihood at each."""
        counts, log_exposures = self.precisions[rows, None], self.log_exposures[rows, None]
        if self.is_normal:
            nodes = self.modes[rows, None] + _NODES / np.sqrt(counts) / self.scale
            return nodes, np.broadcast_to(-(_NODES**2) / 2, nodes.shape)
        prior_precision = (2 * self.scale) ** -2
        modes = self.modes[rows, None] * self.scale
        for _ in range(_NEWTON_STEP_COUNT):
            means = np.exp(log_exposures + modes)
            modes = modes + ((counts - means - prior_precision * modes) / (means + prior_precision)).clip(-2, 2)
        steps = _NODES / np.sqrt(means + prior_precision)
        log_likelihoods = counts * steps - np.exp(log_exposures + modes) * np.expm1(steps)
        return (modes + steps) / self.scale, log_likelihoods


def _build_likelihood(weights: FloatArray, errors: FloatArray, is_normal: bool) -> _Likelihood:
    is_sold = weights > 0
    log_weights = np.log(weights[is_sold])
    counts = np.zeros(weights.size)
    counts[is_sold] = (errors[is_sold] / weights[is_sold]).clip(_MIN_LOG_ERROR, 1 / _MIN_LOG_ERROR) ** -2
    # The standard error of a weight of 0 is the weight that one sale would give, or 0 if that is unknown.
    log_exposures = np.full(weights.size, np.median(np.log(counts[is_sold]) - log_weights))
    log_exposures[errors > 0] = -np.log(errors[errors > 0])
    log_exposures[is_sold] = np.log(counts[is_sold]) - log_weights
    modes = np.log(np.where(is_sold, counts, 0.5)) - log_exposures

    # A moment estimate of the prior standardizes the log-weights.
    noise_variance = np.median(1 / counts[is_sold])
    reliabilities = 1 / (noise_variance + 1 / np.where(is_sold, counts, 0.5)) ** 0.5
    reliabilities = reliabilities.clip(max=np.median(reliabilities))
    center = float(np.average(modes, weights=reliabilities**2))
    variance = np.average((modes - center) ** 2, weights=reliabilities**2)
    scale = float(np.sqrt(max(variance - noise_variance, noise_variance / 16)))
    return _Likelihood(counts, log_exposures + center, (modes - center) / scale, center, scale, is_normal)


def _compute_moments(data: ItemData, fit: PriorFit, scale: float) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the posterior mean weights, their squared coefficients of variation, and d log(mean) / d parameters."""
    posterior = compute_posterior(data, fit.parameters, fit.component_count)
    weights = np.exp(scale * data.nodes)
    means = (posterior.masses * weights).sum(axis=1)
    deviations = weights / means[:, None] - 1
    variances = (posterior.masses * deviations**2).sum(axis=1)
    return means, variances, posterior.compute_scores(posterior.masses * deviations)


def _standardize_columns(*columns: FloatArray) -> FloatArray:
    """Stack the columns that vary, with mean 0 and variance 1."""
    matrix = np.column_stack(columns)
    matrix = matrix[:, ~np.isclose(matrix, matrix[0], rtol=1e-9, atol=0).all(axis=0)]
    return (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)


def _sample_by_stratum(is_current: BoolArray) -> tuple[IntArray, FloatArray]:
    """Return a seeded sample of the current items and of the others, and its inverse probability weights."""
    rng = np.random.default_rng(0)
    strata = [np.flatnonzero(is_current), np.flatnonzero(~is_current)]
    samples = [rng.permutation(stratum)[: SHRINKAGE.max_sample_size] for stratum in strata]
    weights = [stratum.size / max(sample.size, 1) for stratum, sample in zip(strata, samples, strict=True)]
    return np.concatenate(samples), np.repeat(weights, [sample.size for sample in samples])
