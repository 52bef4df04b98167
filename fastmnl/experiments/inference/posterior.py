"""Posterior summaries of the weights: intervals, draws and the expected value of perfect information."""

import math
from collections.abc import Iterator

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.estimation.item_weights.variances import compute_log_variances, compute_lognormal_intervals
from fastmnl.experiments.inference.estimate import Posterior
from fastmnl.experiments.inference.model import compute_round_shares
from fastmnl.experiments.state import ExperimentState

_MAX_EXACT_ITEMS = 400
_TOTAL_ITEM_DRAWS = 400_000
_MIN_DRAWS = 2
_MAX_DRAWS = 200
_BATCH_ITEM_DRAWS = 2**14


def compute_weight_intervals(state: ExperimentState, posterior: Posterior, quantile: float) -> FloatArray:
    """Return the weights' confidence intervals at the normal `quantile`, shape (item_count, 2)."""
    model = posterior.model
    sales = posterior.inputs.sales
    prior = posterior.inputs.prior
    if state.item_count > _MAX_EXACT_ITEMS:
        # The variance of log(purchases / no_purchases), an upper bound on that of the fit.
        no_purchases = model.engaged_share * sales.no_purchases + np.maximum(
            prior.no_purchases * posterior.has_empirical_prior, 0.5 / state.capacity
        )
        variances = 1 / (sales.purchases + np.where(prior.purchases, prior.purchases, 0.5)) + 1 / no_purchases
    elif model.round_effects is None:
        variances = compute_log_variances(model.fit)
    else:
        mean_effect = np.append(np.zeros(state.item_count), compute_round_shares(posterior.inputs.history, model))
        variances = compute_log_variances(model.fit, mean_effect)[: state.item_count]
    log_errors = np.sqrt(variances * posterior.overdispersion.ratio + posterior.overdispersion.relative_variance)

    if posterior.has_empirical_prior:
        intervals = _compute_gamma_intervals(model.weights, log_errors, quantile)
    else:
        intervals = compute_lognormal_intervals(model.weights, log_errors, quantile)
        intervals[~posterior.was_offered, 1] = math.inf
    intervals *= posterior.censoring.odds_bounds
    intervals[sales.purchases == 0, 0] = 0
    return intervals


def _compute_gamma_intervals(means: FloatArray, relative_errors: FloatArray, quantile: float) -> FloatArray:
    """Approximate gamma quantiles by the Wilson-Hilferty cube-root transform, which fails at high skewness.

    Exact quantiles would import `scipy.special`, which adds 0.25 s to a command.
    """
    thirds = np.minimum(relative_errors, 2)[:, None] / 3
    roots = np.maximum(1 - thirds**2 + thirds * [-quantile, quantile], 0)
    intervals = means[:, None] * roots**3
    intervals[:, 1] = np.maximum(intervals[:, 1], means * (1 + quantile * relative_errors))
    return intervals


def iter_posterior_weights(posterior: Posterior, rng: np.random.Generator, draw_count: int) -> Iterator[FloatArray]:
    """Yield weights from independent gamma approximations of their posteriors, each of shape (item_count,)."""
    weights = posterior.model.weights
    shapes = 1 / posterior.compute_log_variances()
    batch_size = max(_BATCH_ITEM_DRAWS // weights.size, 1)
    for start in range(0, draw_count, batch_size):
        yield from weights * rng.standard_gamma(shapes, (min(batch_size, draw_count - start), weights.size)) / shapes


def compute_perfect_gain(state: ExperimentState, weights: FloatArray, items: IntArray) -> float:
    """Return the revenue per customer that replacing `items` by the optimum for `weights` gains."""
    return max(state.optimize_assortment(weights).revenue - state.compute_revenue(weights, items), 0.0)


def estimate_evpi(state: ExperimentState, posterior: Posterior, items: IntArray) -> float:
    """Estimate the expected value of perfect information (EVPI) per customer, with a fixed seed."""
    draw_count = min(max(_TOTAL_ITEM_DRAWS // state.item_count, _MIN_DRAWS), _MAX_DRAWS)
    draws = iter_posterior_weights(posterior, np.random.default_rng(0), draw_count)
    mean_gain = sum(compute_perfect_gain(state, weights, items) / draw_count for weights in draws)
    return posterior.model.engaged_share * mean_gain
