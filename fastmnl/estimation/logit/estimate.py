"""Estimate conditional logit coefficients and their covariance from validated choice data."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import FastmnlError
from fastmnl._utils.threads import resolve_thread_count
from fastmnl.estimation.covariance import (
    Dependence,
    RobustCovariance,
    center_gram_matrix,
    clip_variances,
    compute_cluster_robust_covariance,
    compute_repeat_buyer_covariance,
    compute_t_quantiles,
)
from fastmnl.estimation.linalg import Matrix, compute_gram_matrix, multiply_vector
from fastmnl.estimation.logit.likelihood import ChoiceData, DenseLikelihood
from fastmnl.estimation.logit.newton import Likelihood, NewtonResult, maximize_from_sample, maximize_likelihood
from fastmnl.estimation.logit.sparse_likelihood import build_likelihood
from fastmnl.estimation.options import COVARIANCE
from fastmnl.estimation.probabilities import compute_choice_probabilities
from fastmnl.estimation.purchase_only import compute_offset, compute_purchase_odds

_MIN_SUBSAMPLED_SITUATIONS = 30_000
_SUBSAMPLE_STRIDE = 10
_SUBSAMPLE_BLOCK_COUNT = 50

type PurchaseScores = Callable[[], tuple[Matrix, FloatArray]]
"""Returns `rows` and `means`. A purchase's score is its row with a 1 appended, centered by `center_gram_matrix`."""


class LogitEstimate(NamedTuple):
    coefficients: FloatArray
    covariance: FloatArray
    quantile: float
    """The critical value: the half-width of a confidence interval, in standard errors."""
    log_likelihood: float
    offset: float | None
    """The intercept that normalizes the outside option's utility to 0; None if it is not identified."""
    clustered_by: str | None

    @property
    def standard_errors(self) -> FloatArray:
        return np.sqrt(np.diagonal(self.covariance))

    @property
    def intervals(self) -> FloatArray:
        return self.coefficients[:, None] + self.quantile * self.standard_errors[:, None] * [-1, 1]


def estimate_logit(
    choices: ChoiceData,
    names: Sequence[str],
    dependence: Dependence,
    no_purchase_share: float | None,
    confidence: float,
    threads: int | None = None,
) -> LogitEstimate:
    """Estimate the coefficients by Newton's method. Every situation must have a row and a customer."""
    odds = compute_purchase_odds(no_purchase_share, is_purchase_only=not choices.has_outside_option)
    optimum = find_logit_optimum(choices, names, resolve_thread_count(threads), with_scores=dependence.has_clusters)

    offset = 0.0 if choices.has_outside_option else None
    if no_purchase_share is not None:
        utilities = multiply_vector(choices.features, optimum.coefficients)
        _, log_sums = compute_choice_probabilities(utilities, choices.starts, has_outside_option=False, out=utilities)
        offset = float(compute_offset(odds, choices.count_customers(), log_sums))

    def factor_purchase_scores() -> tuple[Matrix, FloatArray]:
        return choices.features, choices.chosen @ choices.features / choices.chosen.sum()

    return build_estimate(optimum, offset, dependence, confidence, choices.starts, factor_purchase_scores)


def find_logit_optimum(choices: ChoiceData, names: Sequence[str], threads: int, *, with_scores: bool) -> NewtonResult:
    """Maximize the conditional logit likelihood, or raise an error that names the unidentified features."""
    likelihood = build_likelihood(choices, threads)
    optimum = _try_warm_start(likelihood, names, with_scores=with_scores)
    if optimum is None:
        optimum = maximize_likelihood(likelihood, names)
        if with_scores:
            optimum = optimum._replace(derivatives=likelihood.evaluate(optimum.coefficients, with_scores=True))
    return optimum


def build_estimate(
    optimum: NewtonResult,
    offset: float | None,
    dependence: Dependence,
    confidence: float,
    starts: IntArray,
    factor_purchase_scores: PurchaseScores,
) -> LogitEstimate:
    """Add the covariance to `optimum`. If `dependence` has clusters, it is cluster-robust and needs the scores."""
    covariance, quantile, clustered_by = optimum.information.inverse, checks.compute_normal_quantile(confidence), None
    if dependence.has_clusters and (
        robust := _compute_robust_covariance(optimum, dependence, starts, factor_purchase_scores)
    ):
        covariance, cluster_scores, clustered_by = robust
        quantile = float(compute_t_quantiles(confidence, cluster_scores.shape[0]))
    log_likelihood = optimum.derivatives.log_likelihood
    return LogitEstimate(optimum.coefficients, covariance, quantile, log_likelihood, offset, clustered_by)


def _try_warm_start(likelihood: Likelihood, names: Sequence[str], *, with_scores: bool) -> NewtonResult | None:
    """Maximize a large dense likelihood from a subsample's optimum. Return None if inapplicable or on failure."""
    if isinstance(likelihood, DenseLikelihood) and likelihood.choices.starts.size > _MIN_SUBSAMPLED_SITUATIONS:
        sample = likelihood.choices.select_subsample(_SUBSAMPLE_STRIDE, _SUBSAMPLE_BLOCK_COUNT)
        # The fit to the full data raises the error again if it is not specific to the subsample.
        with suppress(FastmnlError):
            start = maximize_likelihood(DenseLikelihood(sample, likelihood.threads), names).coefficients
            return maximize_from_sample(likelihood, sample, start, with_scores=with_scores)
    return None


def _compute_robust_covariance(
    optimum: NewtonResult, dependence: Dependence, starts: IntArray, factor_purchase_scores: PurchaseScores
) -> RobustCovariance | None:
    """Compute the cluster-robust covariance of the coefficients, or return None if no clustering applies."""
    information = optimum.information
    inverse = information.inverse

    def compute_sandwich(score_covariance: FloatArray) -> FloatArray:
        """Compute information^-1 @ `score_covariance` @ information^-1."""
        return information.multiply_by_inverse(information.multiply_by_inverse(score_covariance).T)

    def compute_variance(scores: Matrix) -> FloatArray:
        if scores.shape[0] < scores.shape[1]:
            return compute_gram_matrix(information.multiply_by_inverse(scores))
        return compute_sandwich(compute_gram_matrix(scores))

    robust = compute_cluster_robust_covariance(optimum.derivatives.scores, dependence, compute_variance)
    if robust is None:
        return None

    covariance = robust.variance
    if dependence.buyers is not None:
        rows, means = factor_purchase_scores()

        def compute_purchase_variance(sums: Matrix) -> FloatArray:
            return compute_sandwich(center_gram_matrix(compute_gram_matrix(sums), means))

        covariance += compute_repeat_buyer_covariance(dependence.buyers, rows, starts, compute_purchase_variance)
    # Synthetic data that fit the model exactly have zero score variance.
    is_degenerate = np.diagonal(covariance) < 1e-6 * np.diagonal(inverse)
    if robust.scores.shape[0] < COVARIANCE.min_unclipped_cluster_count or is_degenerate.any():
        covariance = clip_variances(covariance, np.diagonal(inverse))
    return robust._replace(variance=covariance)
