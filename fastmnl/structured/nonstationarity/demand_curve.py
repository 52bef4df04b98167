"""A Gaussian process posterior of the demand curve of a price test, from which `DualIndex` plans large batches.

A batch is committed before any of its rewards is seen, so each price should borrow strength from its neighbors and from
earlier regimes. The log purchase probability is a Gaussian process in the price. The posterior is a Laplace
approximation, averaged over hypotheses on its roughness and on how the curve has changed, weighted by their evidence.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.structured.nonstationarity.history import History
from fastmnl.structured.nonstationarity.options import DEMAND_CURVE
from fastmnl.structured.nonstationarity.pooling import cluster_epochs

MAX_PRICE_COUNT = 40
"""The run time grows with the cube of the number of prices."""
_MAX_NEWTON_STEP_COUNT = 12
_STEP_TOLERANCE = 0.05
_MAX_PROBABILITY = 0.9
"""Caps the probability in the binomial variance, which must stay positive."""


class CurvePosterior(NamedTuple):
    """A Gaussian mixture for the log mean rewards at current demand. The first axis is the hypothesis."""

    weights: FloatArray
    log_means: FloatArray
    covariances: FloatArray
    is_reshaped: bool
    """Whether the data favor another shape before the last change point, as against another level alone."""

    @property
    def means(self) -> FloatArray:
        return np.exp(self.weights @ self.log_means)

    def compute_limits(self) -> FloatArray:
        """Compute the range of the means that the plausible hypotheses allow, shape (2, arm_count)."""
        is_plausible = self.weights >= DEMAND_CURVE.min_plausible_weight
        margins = DEMAND_CURVE.limit_z_score * np.sqrt(np.einsum("hxx->hx", self.covariances).clip(min=0))
        lower, upper = (self.log_means - margins)[is_plausible], (self.log_means + margins)[is_plausible]
        return np.exp([lower.min(axis=0), upper.max(axis=0)])

    def compute_shares(self, is_active: BoolArray) -> FloatArray:
        """Compute each arm's share of a batch. It decays with the log-likelihood ratio against the arm being best."""
        hypotheses = np.arange(self.weights.size)
        best = np.where(is_active, self.log_means, -np.inf).argmax(axis=1)
        variances = np.einsum("hxx->hx", self.covariances)
        gaps = self.log_means[hypotheses, best, None] - self.log_means
        gap_variances = variances + variances[hypotheses, best, None] - 2 * self.covariances[hypotheses, best]
        distances = gaps**2 / np.maximum(2 * gap_variances, np.finfo(float).eps)
        shares = is_active * np.exp(
            -distances - DEMAND_CURVE.bonus_factor * np.minimum(distances, DEMAND_CURVE.bonus_cap)
        )
        return self.weights @ (shares / shares.sum(axis=1, keepdims=True))


class _Blocks(NamedTuple):
    """Groups of periods with one regime and similar age. Block 0 is the present, and has no periods."""

    membership: FloatArray
    """Shape (block_count, period_count): 1 if the block has the period."""
    regimes: IntArray
    ages: FloatArray
    """As fractions of the test's pulls."""


def compute_prior_shares(prices: FloatArray, is_active: BoolArray) -> FloatArray:
    """Compute the prior probability that each active price is the closest to the best one."""
    log_prices, ranks = np.unique(np.log(prices[is_active]), return_inverse=True)
    probabilities = np.ones(1)
    if log_prices.size > 1:
        z_scores = DEMAND_CURVE.range_z_score * (2 * (log_prices - log_prices[0]) / np.ptp(log_prices) - 1)
        probabilities = np.diff([0, *map(NormalDist().cdf, (z_scores[1:] + z_scores[:-1]) / 2), 1])
    shares = np.zeros(prices.size)
    shares[is_active] = probabilities[ranks]
    return shares


def fit_demand_curve(history: History, prices: FloatArray) -> CurvePosterior:
    """Fit the posterior to `history`, whose arms pay 0 or their price."""
    pulls, sales = history.totals.pulls.clip(min=0), history.totals.sales
    blocks = _group_periods(history, pulls.sum(axis=1))
    # The prior mean is exponential demand whose best price is the average one.
    relative_prices = prices / prices.mean()
    prior_mean = np.log((sales.sum() + 1) / (pulls.sum(axis=0) @ np.exp(-relative_prices) + 1)) - relative_prices
    priors, log_weights = _build_priors(
        blocks, prices, reference_price=prices @ (pulls.sum(axis=0) + 1) / (pulls + 1 / len(pulls)).sum()
    )

    # All hypotheses share one linearization, at the mode under their average covariance.
    average_prior = priors.mean(axis=0)
    identity = np.eye(len(average_prior))
    offsets = np.zeros(len(identity))
    for _ in range(_MAX_NEWTON_STEP_COUNT):
        rates = np.exp(prior_mean + offsets.reshape(-1, prices.size))
        score, information = _linearize(blocks.membership, rates, pulls, sales, history.variances)
        score += information @ offsets
        step = average_prior @ np.linalg.solve(identity + information @ average_prior, score) - offsets
        if np.abs(step).max() < _STEP_TOLERANCE:
            break
        offsets += step.clip(-1, 1)

    systems = identity + priors @ information
    solutions = np.linalg.solve(
        systems, np.concatenate([(priors @ score)[..., None], priors[..., : prices.size]], axis=2)
    )
    log_evidences = (solutions[..., 0] @ score - np.linalg.slogdet(systems)[1]) / 2
    weights = np.exp(log_weights + log_evidences - log_evidences.max())
    # The changes are in the order of `_build_priors`: level, drift, and then any of shape.
    level, _, *shapes = np.logaddexp.reduce(log_evidences.reshape(len(DEMAND_CURVE.roughness), -1))
    is_reshaped = bool(shapes and shapes[0] - level > DEMAND_CURVE.min_shape_evidence)
    present = solutions[:, : prices.size]
    return CurvePosterior(
        weights / weights.sum(), np.log(prices) + prior_mean + present[..., 0], present[..., 1:], is_reshaped
    )


def _group_periods(history: History, sizes: FloatArray) -> _Blocks:
    epoch_regimes = cluster_epochs(history).epoch_regimes if history.change_points else [0]
    regimes = history.expand_epochs(np.array(epoch_regimes))
    ages = 1 - (sizes.cumsum() - sizes / 2) / sizes.sum()
    keys = regimes + (regimes.max() + 1) * (ages * DEMAND_CURVE.age_group_count).astype(int)
    membership = (np.unique(keys[sizes > 0])[: DEMAND_CURVE.max_block_count, None] == keys) * 1.0
    block_ages = membership @ (sizes * ages) / (membership @ sizes)
    return _Blocks(
        np.vstack([np.zeros(sizes.size), membership]),
        np.append(0, regimes[membership.argmax(axis=1)]),
        np.append(0, block_ages),
    )


def _build_priors(blocks: _Blocks, prices: FloatArray, reference_price: float) -> tuple[FloatArray, FloatArray]:
    """Build each hypothesis' covariance of the log rates by block and arm, and its log prior weight."""
    options = DEMAND_CURVE
    # An integrated Wiener process in each direction from the middle price, which is the prior of a cubic spline.
    positions = (prices - prices.mean()) / np.ptp(prices)
    near, far = (combine.outer(abs(positions), abs(positions)) for combine in (np.minimum, np.maximum))
    spline = near**2 * (3 * far - near) / 6 * (np.outer(positions, positions) > 0)
    identity = np.eye(prices.size)
    line = 1 + np.outer(positions, positions) * (np.ptp(prices) / prices.mean()) ** 2
    curves = np.array([line + bend**2 * spline + noise**2 * identity for bend, noise in options.roughness])
    # A change in the willingness to pay moves each log rate by its elasticity, which grows with the price.
    elasticities = (prices / reference_price) ** options.elasticity_exponent
    shape = options.shift_deviation**2 * np.outer(elasticities, elasticities) + options.reshape_deviation**2 * curves[1]

    regimes = blocks.regimes
    is_same_regime = (regimes[:, None] == regimes) & (regimes > 0)
    level = np.full_like(shape, options.level_deviation**2)
    steady = np.kron(is_same_regime, level)
    changes = [steady, steady / 4 + np.kron(np.outer(blocks.ages, blocks.ages), shape)]
    odds = [1, options.drift_odds]
    # The shape differs in all other regimes, or in all but the latest.
    for first in range(1, min(int(regimes.max()), 2) + 1):
        is_reshaped = is_same_regime & (regimes >= first)
        changes.append(steady + np.kron(is_reshaped, shape - level))
        odds.append(options.shape_odds / regimes.max())
    priors = np.tile(curves, (1, regimes.size, regimes.size))[:, None] + np.array(changes)
    return priors.reshape(-1, *steady.shape), np.tile(np.log(odds), len(curves))


def _linearize(
    membership: FloatArray, rates: FloatArray, pulls: FloatArray, sales: FloatArray, variances: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Compute the score and Fisher information of the blocks' log `rates`, with the period effects integrated out."""
    period_rates = membership.T @ rates
    precisions = 1 / (1 - np.minimum(period_rates, _MAX_PROBABILITY))
    residuals = (sales - pulls * period_rates) * precisions
    information = pulls * period_rates * precisions
    loadings = information * (variances / (1 + variances * information.sum(axis=1)))[:, None]
    score = membership @ (residuals - loadings * residuals.sum(axis=1, keepdims=True))
    # Each row of these has one period's values in the columns of its block.
    left, right = (
        (membership.T[:, :, None] * values[:, None]).reshape(len(pulls), -1) for values in (loadings, information)
    )
    return score.ravel(), np.diag(right.sum(axis=0)) - left.T @ right
