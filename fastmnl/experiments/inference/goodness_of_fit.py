"""Goodness-of-fit tests of the MNL model, and the extensions that correct a lack of fit.

The significance levels are strict, so that the tests rarely change the recommendation if the MNL model holds.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._jit.intrinsics import fast_max
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.estimation.item_weights.information import solve_information
from fastmnl.experiments.inference.model import FitInputs, FittedModel, add_by_item, fit_model, sum_by_offer
from fastmnl.experiments.options import GOODNESS_OF_FIT
from fastmnl.experiments.reports import Reports

_SOLVE_TOLERANCE = 1e-3
_EPSILON = 1e-300
_MIN_MARGIN = 0.02
_INVERSE_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_SEARCH_TOLERANCE = 0.3


class Overdispersion(NamedTuple):
    """The variance of the counts in excess of the multinomial variance."""

    ratio: float = 1.0
    """The dispersion parameter: Pearson's statistic over its degrees of freedom, or 1 without evidence of excess."""
    relative_variance: float = 0.0
    """The relative variance of a count's expectation, which does not fall with the sample size."""
    is_significant: bool = False
    """Whether the excess is significant enough to report in a note."""


class _Residuals(NamedTuple):
    """The residuals of the buyer counts. Each field has shape (dated_offer_count,)."""

    values: FloatArray
    """Observed minus expected buyers."""
    variances: FloatArray
    """The binomial variances."""
    prior_biases: FloatArray
    """The residuals under a slightly misspecified prior. With many items they exceed the noise."""


def correct_lack_of_fit(inputs: FitInputs, model: FittedModel) -> FittedModel:
    """Return `model`, extended by an engaged share or by round effects where a test rejects it."""
    history = inputs.history
    if np.add.reduce(history.customers - history.reports.no_purchases) < GOODNESS_OF_FIT.min_buyers:
        return model
    residuals = _compute_residuals(inputs, model)
    extended = _fit_engaged_share(inputs, model, residuals)
    if _has_round_effects(inputs, residuals if extended is model else _compute_residuals(inputs, extended)):
        model = fit_model(inputs, with_round_effects=True)
        return _fit_engaged_share(inputs, model, _compute_residuals(inputs, model))
    return extended


def _compute_outcome_probabilities(odds: Any, engaged_share: float) -> tuple[Any, Any]:
    """Return P(purchase) and P(no purchase), computed separately to avoid cancellation."""
    return engaged_share * odds / (1 + odds), 1 - engaged_share + engaged_share / (1 + odds)


_compute_outcome_probabilities_compiled = jit_subroutine(_compute_outcome_probabilities)


def _compute_residuals(inputs: FitInputs, model: FittedModel) -> _Residuals:
    history = inputs.history
    offer_count = history.rounds.size
    residuals = _Residuals(np.empty(offer_count), np.empty(offer_count), np.empty(offer_count))
    _fill_residuals(
        *history.reports.offers,
        history.customers,
        history.reports.no_purchases,
        model.odds,
        model.engaged_share,
        model.weights,
        inputs.prior.purchases,
        model.fit.information,
        *residuals,
    )
    return residuals


@jit_no_allocation
def _fill_residuals(
    starts: IntArray,
    items: IntArray,
    customers: IntArray,
    no_purchases: IntArray,
    odds: FloatArray,
    engaged_share: float,
    weights: FloatArray,
    pseudo_purchases: FloatArray,
    information: FloatArray,
    values: FloatArray,
    variances: FloatArray,
    prior_biases: FloatArray,
) -> None:
    for offer in range(values.size):
        purchase_rate, no_purchase_rate = _compute_outcome_probabilities_compiled(odds[offer], engaged_share)
        values[offer] = customers[offer] * no_purchase_rate - no_purchases[offer]
        variances[offer] = customers[offer] * purchase_rate * no_purchase_rate
        total_weight = prior_weight = 0.0
        for entry in range(starts[offer], starts[offer + 1]):
            item = items[entry]
            total_weight += weights[item]
            prior_weight += weights[item] / (1 + weights[item]) * pseudo_purchases[item] / information[item]
        prior_share = prior_weight / fast_max(total_weight, _EPSILON)
        prior_biases[offer] = GOODNESS_OF_FIT.prior_error * variances[offer] * prior_share


def _has_round_effects(inputs: FitInputs, residuals: _Residuals) -> bool:
    """Run a chi-squared test of homogeneity on buyers per round. Undated sales form one more, balancing round."""
    rounds = inputs.history.rounds
    statistic, df = 0.0, -(inputs.sales.offers.offer_count == rounds.size)
    for residual, variance, bias in zip(*[np.bincount(rounds, values).tolist() for values in residuals], strict=True):
        if variance >= GOODNESS_OF_FIT.min_variance:
            statistic += residual * residual / (variance + bias * bias)
            df += 1
    return _compute_chi_squared_z_score(statistic, df) > GOODNESS_OF_FIT.critical_z


def _compute_chi_squared_z_score(statistic: float, df: float) -> float:
    """Return the Wilson-Hilferty z-score of `statistic`. Importing `scipy.special` would add 0.25 s per command."""
    if df < 1:
        return 0.0
    variance = 2 / (9 * df)
    return ((statistic / df) ** (1 / 3) - 1 + variance) / math.sqrt(variance)


def _fit_engaged_share(inputs: FitInputs, model: FittedModel, residuals: _Residuals) -> FittedModel:
    """Fit the share of engaged visitors by profile likelihood, if the score test finds saturation."""
    history = inputs.history
    if _compute_saturation_score(inputs, model, residuals) < GOODNESS_OF_FIT.saturation_z:
        return model
    model = model._replace(is_saturated=True)
    if inputs.sales.offers.offer_count > history.rounds.size or inputs.sales.singleton_customers.any():
        # Undated sales have no buyer counts per offer, so the share is not identifiable from them.
        return model

    conversions = model.odds / (1 + model.odds)
    order = np.argsort(conversions)
    cumulative = history.customers[order].cumsum()
    high_conversion = conversions[
        order[np.searchsorted(cumulative, GOODNESS_OF_FIT.conversion_quantile * cumulative[-1])]
    ]
    fits = [(_compute_log_likelihood(inputs, model), model)]

    def evaluate_log_likelihood(log_margin: float) -> float:
        """Fit the share that exceeds the highest conversion rates by the relative margin exp(log_margin)."""
        engaged_share = min(high_conversion * (1 + math.exp(log_margin)), 1.0)
        fit_step = partial(
            fit_model, inputs, with_round_effects=model.round_effects is not None, engaged_share=engaged_share
        )
        fitted = fit_step(start=fit_step())  # Two EM steps.
        fits.append((_compute_log_likelihood(inputs, fitted), fitted))
        return fits[-1][0]

    max_margin = max(1 / high_conversion - 1, 2 * _MIN_MARGIN)
    _run_golden_section_search(evaluate_log_likelihood, math.log(_MIN_MARGIN), math.log(max_margin))
    return max(fits, key=lambda pair: pair[0])[1]._replace(is_saturated=True)


def _run_golden_section_search(function: Callable[[float], float], low: float, high: float) -> None:
    """Evaluate `function` at points that converge to its maximum. Importing SciPy would take longer than this."""
    inner = low + _INVERSE_GOLDEN_RATIO * (high - low)
    inner_value = function(inner)
    while abs(high - low) > _SEARCH_TOLERANCE:
        other = low + high - inner
        other_value = function(other)
        if other_value > inner_value:
            inner, other = other, inner
            inner_value = other_value
        if other < inner:
            low = other
        else:
            high = other


def _compute_saturation_score(inputs: FitInputs, model: FittedModel, residuals: _Residuals) -> float:
    """Return the z-score of Rao's score test. Visitors who never buy lower the log-odds in proportion to the odds."""
    odds = model.odds[: residuals.values.size]
    covariances = residuals.variances * odds
    # Subtract the projection on the fitted weights from the variance (the efficient score).
    fit = model.fit
    item_count = model.weights.size
    gradient = np.zeros(fit.weights.size)
    offers = inputs.history.reports.offers
    totals = sum_by_offer(offers, fit.weights)
    add_by_item(*offers, covariances / np.maximum(totals, _EPSILON), gradient)
    gradient *= fit.weights
    if model.round_effects is not None:
        gradient[item_count:] = -np.bincount(inputs.history.rounds, covariances, model.round_effects.size)
    total_variance = covariances.dot(odds)
    projection = np.empty(gradient.size)
    solve_information(fit, gradient, _SOLVE_TOLERANCE, projection)
    variance = total_variance - gradient.dot(projection) + residuals.prior_biases.dot(odds) ** 2
    return -float(residuals.values.dot(odds)) / math.sqrt(variance) if variance > 1e-6 * total_variance else 0.0


def _compute_log_likelihood(inputs: FitInputs, model: FittedModel) -> float:
    """Return the joint log-likelihood of purchase incidence and item choice."""
    sales = inputs.sales
    no_purchase_counts = inputs.history.reports.no_purchases
    buyers = sales.customers - no_purchase_counts
    has_buyers = buyers > 0
    purchase_rates, no_purchase_rates = _compute_outcome_probabilities(model.odds, model.engaged_share)
    totals = sum_by_offer(sales.offers, model.weights)
    has_sold = sales.purchases > 0
    choices = sales.purchases[has_sold] @ np.log(model.weights[has_sold])
    return float(
        choices
        + buyers[has_buyers] @ np.log(purchase_rates[has_buyers] / totals[has_buyers])
        + no_purchase_counts @ np.log(no_purchase_rates)
    )


def estimate_overdispersion(inputs: FitInputs, model: FittedModel) -> Overdispersion:
    """Run Pearson's chi-squared test on each offer's buyer count and on its split among the items."""
    reports = inputs.history.reports
    residuals = _compute_residuals(inputs, model)
    statistic, df, variance_sum = _compute_pearson_statistic(
        reports, residuals.values, residuals.variances, model.weights, model.fit.information
    )
    if model.round_effects is not None:
        df -= model.round_effects.size - 2
    z_score = _compute_chi_squared_z_score(statistic, df)
    if z_score < GOODNESS_OF_FIT.dispersion_z or statistic < GOODNESS_OF_FIT.min_dispersion * df:
        return Overdispersion()
    return Overdispersion(
        statistic / df, (statistic - df) / variance_sum, is_significant=z_score > GOODNESS_OF_FIT.critical_z
    )


@jit_no_allocation
def _compute_pearson_statistic(
    reports: Reports, residuals: FloatArray, variances: FloatArray, weights: FloatArray, information: FloatArray
) -> tuple[float, float, float]:
    """Return the statistic, its leverage-adjusted degrees of freedom, and their sum weighted by the variances."""
    (starts, items), purchases, _ = reports
    statistic = 0.0
    df = 0.0
    variance_sum = 0.0
    for offer in range(residuals.size):
        total_weight = 0.0
        buyers = 0.0
        for entry in range(starts[offer], starts[offer + 1]):
            total_weight += weights[items[entry]]
            buyers += purchases[entry]
        offer_leverage = 0.0
        for entry in range(starts[offer], starts[offer + 1]):
            share = weights[items[entry]] / total_weight
            offer_leverage += variances[offer] * share * share / information[items[entry]]
            variance = buyers * share * (1 - share)
            if variance >= GOODNESS_OF_FIT.min_variance:
                # Dividing by the expectation, not the variance, accounts for the fixed sum of the counts.
                residual_share = (1 - share) * max(1 - variance / information[items[entry]], 0.0)
                statistic += (purchases[entry] - buyers * share) ** 2 / (buyers * share)
                df += residual_share
                variance_sum += residual_share * variance
        if variances[offer] >= GOODNESS_OF_FIT.min_variance:
            residual_share = max(1 - offer_leverage, 0.0)
            statistic += residuals[offer] ** 2 / variances[offer]
            df += residual_share
            variance_sum += residual_share * variances[offer]
    return statistic, df, variance_sum
