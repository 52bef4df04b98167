"""Compute model-based and cluster-robust standard errors of estimated log-weights."""

from typing import NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl.data.counts import CountArray
from fastmnl.estimation.covariance import (
    Dependence,
    center_gram_matrix,
    clip_variances,
    compute_cluster_robust_covariance,
    compute_repeat_buyer_covariance,
    compute_t_quantiles,
    get_variances,
)
from fastmnl.estimation.item_weights import variances
from fastmnl.estimation.item_weights.information import WeightEstimate
from fastmnl.estimation.item_weights.sufficient_statistics import SufficientStatistics
from fastmnl.estimation.linalg import (
    Matrix,
    build_matrix,
    build_one_hot_matrix,
    compute_gram_matrix,
    sum_column_squares,
)
from fastmnl.estimation.options import COVARIANCE


class WeightErrors(NamedTuple):
    """The sampling uncertainty of the log-weights."""

    variances: FloatArray
    margins: FloatArray
    """The half-width of each confidence interval."""
    covariance: FloatArray
    """The full matrix or, for a large catalog, a 1 x 1 matrix with the covariance common to all pairs of items."""
    quantile: float
    """The critical value for a statistic that depends on all items."""
    clustered_by: str | None


def compute_weight_errors(
    fit: WeightEstimate,
    mean_loadings: FloatArray | None,
    purchases: CountArray,
    statistics: SufficientStatistics,
    dependence: Dependence,
    confidence: float,
) -> WeightErrors:
    """Compute the uncertainty of `fit`. For a purchase-only log, it is relative to the mean with `mean_loadings`."""
    quantile = checks.compute_normal_quantile(confidence)
    is_exact = fit.weights.size <= variances.MAX_EXACT_ITEM_COUNT
    model = _ExactCovariance(fit, mean_loadings) if is_exact else _OneFactorCovariance(fit, mean_loadings, statistics)
    min_variances = get_variances(model.model_based)
    min_margins = quantile * np.sqrt(min_variances)
    robust = None
    if dependence.has_clusters:
        exposures = np.sqrt(fit.coupling * statistics.customers)
        residuals = purchases - fit.weights[fit.offers.items] * np.repeat(exposures, fit.offers.sizes)
        scores = build_matrix(residuals, fit.offers.items, fit.offers.starts, fit.weights.size)
        robust = compute_cluster_robust_covariance(scores, dependence, model.compute_variance)
    if robust is None:
        covariance = model.compute_stored_covariance(None, model.model_based)
        return WeightErrors(min_variances, min_margins, covariance, quantile, None)

    # Only clusters that offered an item inform its variance. If they are too few, use the median design effect of the
    # other items.
    cluster_count = robust.scores.shape[0]
    if cluster_count == fit.offers.offer_count:
        item_clusters = np.bincount(fit.offers.items, minlength=fit.weights.size)
    else:
        item_clusters = (robust.scores != 0).sum(axis=0)
    is_estimable = (item_clusters >= COVARIANCE.min_cluster_count) & (fit.weights > 0) & (min_variances > 0)
    item_clusters = np.where(is_estimable, item_clusters, cluster_count)
    clustered = (
        get_variances(robust.variance) * item_clusters / (item_clusters - 1) * (cluster_count - 1) / cluster_count
    )
    if is_estimable.any():
        design_effect = np.median(clustered[is_estimable] / min_variances[is_estimable])
        clustered = np.where(is_estimable, clustered, min_variances * design_effect)
    variance = clip_variances(robust.variance, clustered)
    if dependence.buyers is not None:
        indicators = build_one_hot_matrix(fit.offers.items, fit.weights.size)
        variance = variance + compute_repeat_buyer_covariance(
            dependence.buyers, indicators, fit.offers.starts, model.compute_purchase_variance
        )

    counts, count_indices = np.unique(item_clusters, return_inverse=True)
    margins = compute_t_quantiles(confidence, counts)[count_indices] * np.sqrt(get_variances(variance).clip(0))
    # A rare item's cluster-robust variance can be small at random, so the model-based one is a lower bound.
    variance = clip_variances(variance, min_variances)
    return WeightErrors(
        variances=get_variances(variance),
        margins=np.maximum(margins, min_margins),
        covariance=model.compute_stored_covariance(robust.scores, variance),
        quantile=float(compute_t_quantiles(confidence, cluster_count)),
        clustered_by=robust.description,
    )


class _ExactCovariance:
    """The covariance from the inverse of the full information matrix."""

    def __init__(self, fit: WeightEstimate, mean_loadings: FloatArray | None) -> None:
        self._influence = variances.invert_information(fit)
        self.model_based = self._influence
        if mean_loadings is not None:
            self._influence = self._influence - mean_loadings @ self._influence
            centered = self._influence - (self._influence @ mean_loadings)[:, None]
            self.model_based = clip_variances(centered, np.zeros(len(centered)))

    def compute_variance(self, scores: Matrix) -> FloatArray:
        if scores.shape[0] < scores.shape[1]:
            return compute_gram_matrix(scores @ self._influence.T)
        return self._influence @ compute_gram_matrix(scores) @ self._influence.T

    def compute_purchase_variance(self, sums: Matrix) -> FloatArray:
        totals = np.asarray(sums.sum(axis=0)).ravel()
        centered = center_gram_matrix(compute_gram_matrix(sums), totals[:-1] / totals[-1])
        return self._influence @ centered @ self._influence.T

    def compute_stored_covariance(self, scores: Matrix | None, variance: FloatArray) -> FloatArray:
        return variance


class _OneFactorCovariance:
    """A one-factor approximation for large catalogs: each error is score / purchases, plus a common factor.

    It is exact if all offers are identical. Otherwise it rescales the sampled model-based variances.
    """

    def __init__(self, fit: WeightEstimate, mean_loadings: FloatArray | None, statistics: SufficientStatistics) -> None:
        customers, item_purchases = statistics.customers, statistics.purchases
        self._purchases = np.where(item_purchases > 0, item_purchases, 1)
        if mean_loadings is None:
            no_purchase_probabilities = np.sqrt(fit.coupling / np.maximum(customers, 1e-300))
            scale_information = max(customers @ (no_purchase_probabilities * (1 - no_purchase_probabilities)), 1e-300)
            self._factor_variance = max(1 / scale_information - 1 / max(item_purchases.sum(), 1), 0)
            self._factor_loadings = np.full(item_purchases.size, self._factor_variance)
            homogeneous_variances = 1 / self._purchases + self._factor_variance
        else:
            self._factor_variance = 0.0
            self._factor_loadings = -mean_loadings / self._purchases
            homogeneous_variances = (1 - 2 * mean_loadings) / self._purchases + mean_loadings**2 @ (1 / self._purchases)
        self.model_based = variances.compute_log_variances(fit, mean_loadings)
        self._scale = self.model_based / homogeneous_variances.clip(1e-300)

    def compute_variance(self, scores: Matrix) -> FloatArray:
        factor = scores @ self._factor_loadings
        specific_variances = sum_column_squares(scores) / self._purchases**2
        return (specific_variances + 2 * (factor @ scores) / self._purchases + factor @ factor) * self._scale

    def compute_purchase_variance(self, sums: Matrix) -> FloatArray:
        return sum_column_squares(sums)[:-1] / self._purchases**2 * self._scale

    def compute_stored_covariance(self, scores: Matrix | None, variance: FloatArray) -> FloatArray:
        if scores is None:
            return np.array([[self._factor_variance]])
        scale_scores = scores @ (self._factor_loadings + 1 / self._purchases.sum())
        return np.array([[max(scale_scores @ scale_scores, self._factor_variance)]])
