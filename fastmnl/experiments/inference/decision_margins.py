"""The statistical significance of each item's inclusion in, or exclusion from, the optimal assortment.

An item's *score* is (r - theta) v. Its *threshold* is the score at which its membership changes: the midpoint of the
lowest selected score and the highest score that could replace it, or 0 if no constraint binds.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.experiments.inference.estimate import Posterior
from fastmnl.experiments.inference.model import sum_entries
from fastmnl.experiments.options import GOODNESS_OF_FIT
from fastmnl.experiments.state import ExperimentState

_EPSILON = 1e-300
_SERIES_TOLERANCE = 1e-3


class DecisionMargins(NamedTuple):
    """Statistics of score minus threshold, each of shape (item_count,). Scores are divided by `revenue_scale`."""

    z_scores: FloatArray
    """Absolute values; infinite for an item that is not a candidate."""
    item_shares: FloatArray
    """The share of the variance due to the item's weight. The remainder is due to theta."""
    standard_errors: FloatArray
    theta_shares: FloatArray
    """The share of theta's variance due to the item's weight. The no-purchase counts cause the remainder."""


_GROUP_STATISTICS = np.dtype(
    [(field, np.float64) for field in ("selected", "min_score", "min_weight", "max_score", "max_weight")]
)
"""A group's number of selected items, its lowest-scoring selected candidate, and its highest-scoring unselected one."""


def compute_decision_margins(state: ExperimentState, posterior: Posterior) -> DecisionMargins:
    """Compute each item's distance from its threshold, with delta-method errors that include theta's error."""
    model, overdispersion = posterior.model, posterior.overdispersion
    weights = model.weights
    items = posterior.optimum.items
    advantages = (state.revenues - posterior.optimum.revenue) / state.revenue_scale
    log_variances = posterior.compute_log_variances()
    candidates = state.candidates if posterior.has_empirical_prior else state.candidates & posterior.was_offered
    if state.rules.groups.size:
        groups, limits = state.rules.groups, state.rules.limits
    else:
        groups, limits = np.zeros(weights.size, np.int64), np.array([items.size + 1])

    theta_shares = np.zeros(weights.size)
    theta_variance = _compute_theta_variance(
        items,
        advantages,
        weights,
        log_variances,
        posterior.inputs.sales.no_purchases,
        model.engaged_share,
        overdispersion.ratio,
        overdispersion.relative_variance,
        GOODNESS_OF_FIT.saturation_error if model.is_saturated else 0.0,
        theta_shares,
    )
    extremes = np.zeros(limits.size, _GROUP_STATISTICS)
    _find_extremes(items, advantages, weights, candidates, groups, limits, items.size == state.capacity, extremes)
    margins = DecisionMargins(np.empty(weights.size), np.zeros(weights.size), np.zeros(weights.size), theta_shares)
    _fill_margins(advantages, weights, log_variances, candidates, groups, extremes, theta_variance, *margins[:3])
    return margins


@jit_no_allocation
def _compute_theta_variance(
    items: IntArray,
    advantages: FloatArray,
    weights: FloatArray,
    log_variances: FloatArray,
    no_purchases: FloatArray,
    engaged_share: float,
    dispersion_ratio: float,
    relative_variance: float,
    extra_scale_error: float,
    theta_shares: FloatArray,
) -> float:
    """Return the variance of theta, and fill in the shares of it that are due to the weights of `items`."""
    total_weight = 1 + sum_entries(weights, items, 0, items.size)
    variance = _EPSILON
    scale_error = 0.0
    for index in range(items.size):
        item = items[index]
        gradient = advantages[item] * weights[item] / total_weight
        theta_shares[item] = gradient * gradient * log_variances[item]
        variance += theta_shares[item]
        scale_variance = dispersion_ratio / (no_purchases[item] * engaged_share + 1) + relative_variance
        scale_error += gradient * (math.sqrt(scale_variance) + extra_scale_error)
    variance += scale_error * scale_error
    for index in range(items.size):
        theta_shares[items[index]] /= variance
    return variance


@jit_no_allocation
def _find_extremes(
    items: IntArray,
    advantages: FloatArray,
    weights: FloatArray,
    candidates: BoolArray,
    groups: IntArray,
    limits: IntArray,
    is_full: bool,
    extremes: Any,
) -> None:
    """Fill the zeroed `extremes` with the two items that set each group's threshold. `items` is in ascending order.

    An item of a full group can replace only within it, and others can replace any, if the assortment `is_full`.
    """
    for index in range(limits.size):
        extremes[index].min_score = math.inf
    selected_count = 0
    for item in range(weights.size):
        group = extremes[groups[item]]
        score = advantages[item] * weights[item]
        if selected_count < items.size and items[selected_count] == item:
            selected_count += 1
            group.selected += 1
            if candidates[item] and score < group.min_score:
                group.min_score, group.min_weight = score, weights[item]
        elif score > group.max_score and candidates[item]:
            group.max_score, group.max_weight = score, weights[item]

    min_score = math.inf
    min_weight = max_score = max_weight = 0.0
    for index in range(limits.size):
        group = extremes[index]
        if group.min_score < min_score:
            min_score, min_weight = group.min_score, group.min_weight
        if is_full and group.selected < limits[index] and group.max_score > max_score:
            max_score, max_weight = group.max_score, group.max_weight
    for index in range(limits.size):
        group = extremes[index]
        has_slack = group.selected < limits[index]
        if has_slack:
            group.min_score, group.min_weight = min_score, min_weight
        if has_slack or group.max_score < max_score:
            group.max_score, group.max_weight = max_score, max_weight


@jit_no_allocation
def _fill_margins(
    advantages: FloatArray,
    weights: FloatArray,
    log_variances: FloatArray,
    candidates: BoolArray,
    groups: IntArray,
    extremes: Any,
    theta_variance: float,
    z_scores: FloatArray,
    item_shares: FloatArray,
    standard_errors: FloatArray,
) -> None:
    for item in range(weights.size):
        if not candidates[item]:
            z_scores[item] = math.inf
            continue
        weight = weights[item]
        score = advantages[item] * weight
        group = extremes[groups[item]]
        # The negative slope of a score in theta is its weight, and that of the threshold is the mean of two weights.
        threshold = 0.0
        slope = weight
        if group.max_score > 0 and group.min_score < math.inf:
            threshold = (group.min_score + group.max_score) / 2
            slope -= (group.min_weight + group.max_weight) / 2
        item_variance = (
            _compute_deviance_scale(score, threshold) * log_variances[item] if score > 0 and threshold > 0 else 0.0
        )
        theta_term = (slope * slope + weight * weight * log_variances[item]) * theta_variance
        standard_errors[item] = math.sqrt(item_variance + theta_term) + _EPSILON
        z_scores[item] = abs(score - threshold) / standard_errors[item]
        item_shares[item] = item_variance / (item_variance + theta_term + _EPSILON)


@jit_subroutine
def _compute_deviance_scale(score: float, threshold: float) -> float:
    """Return the squared scale that makes |score - threshold| / scale the root of the gamma deviance."""
    excess = threshold / score - 1
    if abs(excess) < _SERIES_TOLERANCE:
        return score * threshold
    return (threshold - score) ** 2 / (2 * (excess - math.log(threshold / score)))
