"""Estimate the revenue of the recommended assortment, corrected for selection bias and model misspecification."""

import math
from statistics import NormalDist

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.estimation.item_weights.variances import compute_covariance_with
from fastmnl.experiments.inference.decision_margins import DecisionMargins
from fastmnl.experiments.inference.estimate import Posterior
from fastmnl.experiments.inference.model import compute_round_shares, sum_by_offer
from fastmnl.experiments.options import REVENUE_BIAS
from fastmnl.experiments.report_store import History
from fastmnl.experiments.state import ExperimentState
from fastmnl.optimization.choice import expected_revenue

_EPSILON = 1e-100
_MAX_Z_SCORE = 40.0


def estimate_revenue(
    state: ExperimentState, posterior: Posterior, items: IntArray, margins: DecisionMargins, confidence: float
) -> tuple[float, tuple[float, float]]:
    """Return the bias-corrected revenue per customer of `items`, and its confidence interval."""
    predicted = _predict_mean_revenue(state, posterior, items)
    upward_bias = _estimate_upward_bias(state, posterior, items, margins)
    tail = (1 - confidence) / 2
    margin = (
        -NormalDist().inv_cdf(tail)
        * _compute_standard_error(state, posterior, items)
        * math.sqrt(posterior.overdispersion.ratio)
    )
    low = predicted - margin - upward_bias
    # With few purchases the error is multiplicative, so the interval is skewed upward.
    skew = 1 + min(margin / abs(predicted), 1) if predicted else 1
    high = predicted + skew * margin + _estimate_shrinkage_bias(state, posterior, items)

    # Spike-and-slab prior: the model is exact or has a normal bias. The similar offers update both parts.
    residual, error = _compute_local_residual(state, posterior, items)
    variance = error**2 * posterior.overdispersion.ratio
    # A barely detectable bias is as probable as a large one.
    bias_deviation = min(
        REVENUE_BIAS.max_bias_std, REVENUE_BIAS.bias_std_ratio * max(math.sqrt(variance), abs(residual), _EPSILON)
    )
    reliability = 1 / (1 + variance / bias_deviation**2)
    has_failed = posterior.overdispersion.ratio > 1 or posterior.model.is_saturated
    bias_probability = 1.0 if has_failed else _compute_misspecification_probability(residual, variance, reliability)
    if bias_probability > 2 * tail:
        center = predicted + abs(predicted) * reliability * residual
        deviation = abs(predicted) * bias_deviation * math.sqrt(1 - reliability)
        bias_margin = -NormalDist().inv_cdf(tail / bias_probability) * deviation
        low = min(low, center - bias_margin)
        high = max(high, center + bias_margin)

    estimate = predicted + abs(predicted) * bias_probability * reliability * residual
    if posterior.has_empirical_prior:
        estimate -= min(REVENUE_BIAS.correction_share * upward_bias, REVENUE_BIAS.max_correction * abs(predicted))
    low, high = _widen_for_pending(posterior, items, low, high)
    min_revenue = float(state.revenues[items].min(initial=0))
    max_revenue = float(state.revenues[items].max(initial=0))
    estimate, low, high = (min(max(float(value), min_revenue), max_revenue) for value in (estimate, low, high))
    return estimate, (low, high)


def _widen_for_pending(posterior: Posterior, items: IntArray, low: float, high: float) -> tuple[float, float]:
    """Extend the interval to the revenues at the bounds on the weights' common factor."""
    odds = posterior.model.weights[items].sum()
    ratios = [factor * (1 + odds) / (1 + factor * odds) for factor in posterior.censoring.odds_bounds]
    return min(low * ratio for ratio in ratios), max(high * ratio for ratio in ratios)


def _predict_mean_revenue(state: ExperimentState, posterior: Posterior, items: IntArray) -> float:
    model = posterior.model
    revenue = model.engaged_share * expected_revenue(state.revenues, model.weights, items)
    if model.round_effects is None:
        return revenue
    odds = model.weights[items].sum()
    relative_conversions = model.round_effects * (1 + odds) / (1 + model.round_effects * odds)
    return revenue * float(relative_conversions @ compute_round_shares(posterior.inputs.history, model))


def _compute_misspecification_probability(residual: float, variance: float, reliability: float) -> float:
    log_odds = math.log(REVENUE_BIAS.bias_probability / (1 - REVENUE_BIAS.bias_probability))
    if 0 < variance < math.inf:
        log_odds += (reliability * residual**2 / variance + math.log(max(1 - reliability, _EPSILON))) / 2
    return 1 / (1 + math.exp(-max(log_odds, -_MAX_Z_SCORE)))


def _compute_gradient(state: ExperimentState, weights: FloatArray, items: IntArray) -> FloatArray:
    """Return the gradient of the revenue of `items` in their log-weights, divided by `revenue_scale`."""
    revenue = expected_revenue(state.revenues, weights, items)
    return (state.revenues[items] - revenue) / state.revenue_scale * weights[items] / (1 + weights[items].sum())


def _compute_standard_error(state: ExperimentState, posterior: Posterior, items: IntArray) -> float:
    """Return the delta-method standard error of the revenue of `items`."""
    model = posterior.model
    gradient = np.zeros(model.fit.weights.size)
    gradient[items] = _compute_gradient(state, model.weights, items)
    if model.round_effects is not None:
        gradient[state.item_count :] = -gradient.sum() * compute_round_shares(posterior.inputs.history, model)
    variance = max(float(gradient @ compute_covariance_with(model.fit, gradient)), 0)
    if posterior.has_empirical_prior:
        # The fit treats the prior as independent data per item, but its scale is estimated from the same customers.
        sales = posterior.inputs.sales
        buyers = sales.purchases.sum()
        customers = sales.customers.sum() + sales.singleton_customers.sum()
        scale_variance = 1 / (buyers + 1) + 1 / (max(model.engaged_share * customers - buyers, 0) + 1)
        variance = max(variance, gradient[items].sum() ** 2 * scale_variance)
    return model.engaged_share * math.sqrt(variance) * state.revenue_scale


def _estimate_upward_bias(
    state: ExperimentState, posterior: Posterior, items: IntArray, margins: DecisionMargins
) -> float:
    """Estimate the selection bias (winner's curse) of `items`, plus the bias of a flat prior's pseudo-counts."""
    weights = posterior.model.weights
    densities = np.exp(-0.5 * np.minimum(margins.z_scores, _MAX_Z_SCORE) ** 2) / math.sqrt(2 * math.pi)
    selection_bias = margins.standard_errors * margins.item_shares * densities / (1 + weights[items].sum())
    if posterior.has_empirical_prior:
        return (
            REVENUE_BIAS.empirical_factor
            * selection_bias[items].sum()
            * state.revenue_scale
            * posterior.model.engaged_share
        )
    pseudo_counts = posterior.inputs.prior.purchases[items]
    pseudo_count_shares = pseudo_counts / np.maximum(posterior.inputs.sales.purchases[items] + pseudo_counts, _EPSILON)
    total = (
        REVENUE_BIAS.flat_factor * selection_bias.sum() + _compute_gradient(state, weights, items) @ pseudo_count_shares
    )
    return total * state.revenue_scale * posterior.model.engaged_share


def _estimate_shrinkage_bias(state: ExperimentState, posterior: Posterior, items: IntArray) -> float:
    """Estimate the downward bias from shrinking best sellers, if the weights have a heavier tail than the prior."""
    if not posterior.has_empirical_prior:
        return 0.0
    model = posterior.model
    prior = posterior.inputs.prior
    weights = model.weights[items]
    shrinkage = (
        (prior.no_purchases[items] * weights - prior.purchases[items]) / (1 + weights) / model.fit.information[items]
    )
    bias = float(_compute_gradient(state, model.weights, items) @ np.maximum(shrinkage, 0))
    return REVENUE_BIAS.shrinkage_share * max(bias, 0) * state.revenue_scale * model.engaged_share


def _compute_local_residual(state: ExperimentState, posterior: Posterior, items: IntArray) -> tuple[float, float]:
    """Return observed over predicted revenue minus 1, and its standard error, for the offers that overlap `items`."""
    history = posterior.inputs.history
    model = posterior.model
    offers = history.reports.offers
    is_selected = np.zeros(state.item_count)
    is_selected[items] = 1
    totals = sum_by_offer(offers, model.weights)
    common = sum_by_offer(offers, model.weights * is_selected)
    is_similar = common > REVENUE_BIAS.min_overlap * (totals + model.weights[items].sum() - common)
    similar = history.reports.select_offers(is_similar)
    revenues = state.revenues / state.revenue_scale
    odds = model.odds[: offers.offer_count][is_similar]
    probability_per_weight = model.engaged_share * odds / (1 + odds) / totals[is_similar]
    means = probability_per_weight * sum_by_offer(similar.offers, revenues * model.weights)
    squares = probability_per_weight * sum_by_offer(similar.offers, revenues**2 * model.weights)
    customers = history.customers[is_similar]
    predicted = float(customers @ means)
    if not predicted:
        return 0.0, math.inf
    observed = float(revenues[similar.offers.items] @ similar.purchases)
    error = math.sqrt(max(float(customers @ (squares - means**2)), 0)) / abs(predicted)
    return (observed - predicted) / abs(predicted), min(error, 1e100)


def count_assortment_customers(state: ExperimentState, history: History, items: IntArray) -> int:
    """Count the customers who were offered exactly `items`."""
    offers = history.reports.offers
    overlaps = sum_by_offer(offers, np.bincount(items, minlength=state.item_count).astype(np.float64))
    count = int(history.customers[(offers.sizes == items.size) & (overlaps == items.size)].sum())
    return count + int(state.observations.singleton_customers[items[0]]) if items.size == 1 else count
