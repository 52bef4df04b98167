"""A prior of the items' log-weights that accounts for how the current assortment was selected.

A standardized log-weight t has a linear regression on covariates, with errors from a mixture of normal distributions.
An item is current with a probability that is logistic in t and other covariates. This selection equation covers an
arbitrary assortment (slope 0) as well as an optimal one (a sharp threshold). The marginal likelihood is computed by
quadrature, on separate nodes for each item.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.evaluation.options import SHRINKAGE

_MAX_ITERATION_COUNT = 200
_TOLERANCE = 1e-7
_MAX_LOG_DEVIATION = 3.0


class ItemData(NamedTuple):
    """Arrays with one row per item."""

    nodes: FloatArray
    """Equally spaced values of t, shape (item_count, node_count)."""
    log_likelihoods: FloatArray
    """The log-likelihood at each node, up to a constant per item."""
    covariates: FloatArray
    is_current: BoolArray
    selection_covariates: FloatArray
    """The first column is 1."""
    selection_values: FloatArray
    """What selection depends on: `nodes`, or one column of estimates."""

    def select_rows(self, rows: IntArray) -> ItemData:
        return ItemData._make(values[rows] for values in self)


class Posterior(NamedTuple):
    log_evidence: FloatArray
    """The log marginal likelihood of each item."""
    masses: FloatArray
    """The posterior probability of each node."""
    compute_scores: Callable[[FloatArray], FloatArray]
    """Sum the gradient of the log density by the hyperparameters over nodes, with the given weights per node."""


class PriorFit(NamedTuple):
    """Fitted hyperparameters. With a `component_count` of 0 the prior is flat, and only selection is modeled."""

    parameters: FloatArray
    component_count: int
    covariance: FloatArray
    log_likelihood: float


def compute_posterior(data: ItemData, parameters: FloatArray, component_count: int) -> Posterior:
    """`parameters` holds the components' means, log deviations and logits; the slopes; the selection coefficients."""
    sizes = [component_count] * 3 + [data.covariates.shape[1], data.selection_covariates.shape[1]]
    means, log_deviations, logits, slopes, selection, (sharpness,) = np.split(parameters, np.cumsum(sizes))
    signs = np.where(data.is_current, 1.0, -1.0)[:, None]
    log_odds = signs * ((data.selection_covariates @ selection)[:, None] + sharpness * data.selection_values)
    log_selection = np.minimum(log_odds, 0) - np.log1p(np.exp(-np.abs(log_odds)))
    log_densities = data.log_likelihoods + log_selection

    shares, deviations = np.exp(logits - np.logaddexp.reduce(logits)), np.exp(log_deviations)
    residuals = (data.nodes - (data.covariates @ slopes)[:, None] - means[:, None, None]) / deviations[:, None, None]
    by_component = log_densities - residuals**2 / 2 + (np.log(shares) - log_deviations)[:, None, None]
    by_component = by_component if component_count else log_densities[None]
    maxima = by_component.max(axis=(0, 2))
    by_component = np.exp(by_component - maxima[:, None])
    densities = by_component.sum(axis=0)
    totals = densities.sum(axis=1)

    def compute_scores(node_weights: FloatArray) -> FloatArray:
        weights = by_component[:component_count] / densities.clip(1e-300) * node_weights
        masses = weights.sum(axis=2).T
        by_mean = np.einsum("kig,kig->ik", weights, residuals) / deviations
        by_log_deviation = np.einsum("kig,kig,kig->ik", weights, residuals, residuals) - masses
        by_logit = masses - masses.sum(axis=1, keepdims=True) * shares
        by_log_odds = -signs * np.expm1(log_selection) * node_weights
        by_slope = by_mean.sum(axis=1, keepdims=True) * data.covariates
        by_selection = by_log_odds.sum(axis=1, keepdims=True) * data.selection_covariates
        by_sharpness = (by_log_odds * data.selection_values).sum(axis=1, keepdims=True)
        return np.hstack([by_mean, by_log_deviation, by_logit, by_slope, by_selection, by_sharpness])

    return Posterior(maxima + np.log(totals), densities / totals[:, None], compute_scores)


def fit_prior(data: ItemData, sample_weights: FloatArray, component_count: int) -> PriorFit:
    """Maximize the penalized marginal likelihood. The covariance is from the outer products of the scores."""
    regression_size = 3 * component_count + data.covariates.shape[1]
    initial = np.zeros(regression_size + data.selection_covariates.shape[1] + 1)
    initial[:component_count] = np.arange(component_count) - (component_count - 1) / 2
    initial[:component_count] /= 2
    log_deviations = slice(component_count, 2 * component_count)
    selection = slice(regression_size + 1, None)

    def get_penalty_precisions(parameters: FloatArray) -> FloatArray:
        precisions = np.full(parameters.size, SHRINKAGE.hyperprior_deviation**-2)
        precisions[regression_size] = 0
        precisions[selection] = 2 / (SHRINKAGE.selection_scale**2 + parameters[selection] @ parameters[selection])
        return precisions

    # As in restricted maximum likelihood, the deviations gain the degrees of freedom that the regression uses.
    offsets = np.zeros(initial.size)
    offsets[log_deviations] = (1 + data.covariates.shape[1]) / max(component_count, 1) ** 2

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        posterior = compute_posterior(data, parameters, component_count)
        precisions = get_penalty_precisions(parameters)
        penalty = precisions[:regression_size] @ parameters[:regression_size] ** 2 / 2 - np.log(precisions[-1])
        loss = penalty - offsets @ parameters - sample_weights @ posterior.log_evidence
        return loss, precisions * parameters - offsets - sample_weights @ posterior.compute_scores(posterior.masses)

    # The quadrature cannot resolve a component that is narrower than the spacing of the nodes.
    bounds = np.tile([-np.inf, np.inf], (initial.size, 1))
    bounds[log_deviations] = (np.log(np.median(data.nodes[:, 1] - data.nodes[:, 0]).clip(0.05, 1)), _MAX_LOG_DEVIATION)
    options = {"maxiter": _MAX_ITERATION_COUNT, "ftol": _TOLERANCE, "maxcor": 30}
    parameters = minimize(compute_loss, initial, method="L-BFGS-B", jac=True, bounds=bounds, options=options).x

    posterior = compute_posterior(data, parameters, component_count)
    scores = posterior.compute_scores(posterior.masses)
    penalty = np.diag(get_penalty_precisions(parameters))
    inverse = np.linalg.pinv(scores.T * sample_weights @ scores + penalty, hermitian=True)
    covariance = inverse @ (scores.T * sample_weights**2 @ scores + penalty) @ inverse
    return PriorFit(parameters, component_count, covariance, float(sample_weights @ posterior.log_evidence))
