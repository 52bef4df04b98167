"""Two-sample tests of the arms' sales. They are stratified by arm, so the allocation of pulls does not bias them."""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_no_allocation
from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl.structured.nonstationarity.options import CHANGE_DETECTION, POOLING

_NEWTON_STEP_COUNT = 8
_STEP_TOLERANCE = 1e-4
_MAX_LOG_ODDS = 50.0


class SalesCounts(NamedTuple):
    """Arrays of shape (..., arm_count). A large reward counts as several sales: see `compute_sale_weights`."""

    pulls: FloatArray
    sales: FloatArray


def count_sales(counts: FloatArray, sale_weights: FloatArray) -> SalesCounts:
    """Sum `counts`, shape (..., arm_count, outcome_count), into pulls and sales."""
    return SalesCounts(counts @ np.ones(sale_weights.shape[1]), np.einsum("...xo,xo->...x", counts, sale_weights))


def replace_pulls(counts: FloatArray, is_sale: BoolArray, pulls: FloatArray) -> FloatArray:
    """Keep the sales in `counts`, and set the no-sales, even to negative values, so that the totals are `pulls`."""
    sales = counts * is_sale
    # Several outcomes may have the minimum reward. They keep their proportions.
    proportions = np.where(is_sale, 0, counts.clip(min=0) + np.finfo(float).eps)
    return sales + proportions * ((pulls - sales.sum(axis=-1)) / proportions.sum(axis=-1))[..., None]


def compute_sale_weights(rewards: FloatArray, counts: FloatArray) -> FloatArray:
    """Compute each outcome's reward above its arm's minimum, scaled so that the sum has a binomial variance.

    With two outcomes the weights are 0 and 1.
    """
    shifted = rewards - rewards.min(axis=1, keepdims=True)
    reward_sums = (counts + POOLING.pseudo_count) * shifted
    squares = (reward_sums * shifted).sum(axis=1)
    return shifted * (reward_sums.sum(axis=1) / np.where(squares, squares, 1))[:, None]


@jit_no_allocation
def find_change_point(
    pulls: FloatArray, sales: FloatArray, errors: FloatArray, first: int, last: int
) -> tuple[int, float]:
    """Find the most significant change point between rows `first` and `last`. Return its row and test statistic.

    The arrays have shape (row_count, arm_count), and `pulls` and `sales` are cumulative. The statistic is on the scale
    of a log-likelihood ratio, for all arms (Cochran-Mantel-Haenszel) or for a single arm. It excludes any difference
    that `errors`, the bounds on the errors of the cumulative sales, could explain.
    """
    arm_count = pulls.shape[1]
    bonferroni_penalty = math.log(arm_count)
    best_row = first
    max_statistic = 0.0
    for row in range(first + 1, last):
        total_excess = 0.0
        total_error = 0.0
        total_variance = 0.0
        deviation_sum = 0.0
        statistic = max_statistic
        for x in range(arm_count):
            before = pulls[row, x] - pulls[first, x]
            after = pulls[last, x] - pulls[row, x]
            if before > 0 and after > 0:
                rate = (sales[last, x] - sales[first, x]) / (before + after)
                variance = rate * (1 - rate) * before * after / (before + after)
                if variance > 0:
                    excess = sales[last, x] - sales[row, x] - rate * after
                    error = errors[row, x] + (errors[last, x] * before + errors[first, x] * after) / (before + after)
                    unexplained = max(abs(excess) - error, 0.0)
                    statistic = _maximize_bennett_exponent(statistic, unexplained, variance, bonferroni_penalty)
                    total_excess += excess
                    total_error += error
                    total_variance += variance
                    deviation_sum += math.sqrt(variance)
        allowance = math.sqrt(CHANGE_DETECTION.bias_free_arm_count * total_variance)
        unexplained = abs(total_excess) - CHANGE_DETECTION.selection_bias * max(deviation_sum - allowance, 0.0)
        statistic = _maximize_bennett_exponent(statistic, max(unexplained - total_error, 0.0), total_variance, 0.0)
        if statistic > max_statistic:
            best_row = row
            max_statistic = statistic
    return best_row, max_statistic


@jit_force_inline
def _maximize_bennett_exponent(statistic: float, excess: float, variance: float, penalty: float) -> float:
    """Return max(statistic, Bennett's exponent - penalty). Unlike a normal tail bound, it holds for rare sales."""
    if excess * excess <= 2 * variance * (statistic + penalty):
        return statistic
    size = abs(excess)
    return max(statistic, (variance + size) * math.log1p(size / variance) - size - penalty)


def compute_difference_statistic(first: SalesCounts, second: SalesCounts) -> float:
    """Compute the test statistic for a difference in demand between two periods."""
    totals = np.zeros((2, 3, first.pulls.size))
    totals[:, 1:] = np.array(first)[:, None]
    totals[:, 2] += second
    return find_change_point(totals[0], totals[1], np.zeros_like(totals[0]), 0, 2)[1]


def estimate_level_ratio(old: SalesCounts, new: SalesCounts) -> float:
    """Estimate the ratio of the new level to the old by the Mantel-Haenszel estimator."""
    pulls = old.pulls + new.pulls
    fractions = np.divide(new.pulls, pulls, out=np.zeros(pulls.size), where=pulls > 0)
    return float((new.sales @ (1 - fractions) + POOLING.pseudo_count) / (old.sales @ fractions + POOLING.pseudo_count))


def fit_regime_levels(periods: SalesCounts) -> FloatArray:
    """Fit each row's level, relative to the first, in the Poisson regression sales = pulls x level x arm rate.

    The joint fit compares arms only within a period, and weights each period by its information about them.
    """
    first = SalesCounts(periods.pulls[0], periods.sales[0])
    start = -np.log([estimate_level_ratio(SalesCounts(*period), first) for period in zip(*periods, strict=True)])
    log_levels = fit_log_levels(periods, start, np.full(start.size, POOLING.level_penalty))
    return np.exp(log_levels - log_levels[0])


def fit_log_levels(periods: SalesCounts, start: FloatArray, penalties: FloatArray) -> FloatArray:
    """Fit that regression by Newton's method, with ridge `penalties` on the log levels' distances from `start`."""
    log_levels = start.copy()
    arm_sales = periods.sales.sum(axis=0)
    for _ in range(_NEWTON_STEP_COUNT):
        exposure = periods.pulls * np.exp(log_levels)[:, None]
        fractions = exposure / np.maximum(exposure.sum(axis=0), np.finfo(float).tiny)
        expected = fractions * arm_sales
        gradient = (periods.sales - expected).sum(axis=1) - penalties * (log_levels - start)
        information = np.diag(expected.sum(axis=1) + penalties) - expected @ fractions.T
        step = np.linalg.solve(information, gradient).clip(-1, 1)
        log_levels += step
        if np.abs(step).max() < _STEP_TOLERANCE:
            break
    return log_levels


def compute_shape_prior(ratio: float, other_regime_count: int) -> float:
    """Compute the prior weight, in [0, 1], of a shape change given a level change by the factor `ratio`.

    It decreases with `other_regime_count`: if level changes are frequent, one more is weak evidence.
    """
    return min((math.log(ratio) / POOLING.large_log_ratio) ** 2, 1.0) / math.sqrt(other_regime_count)


def compute_same_shape_probability(old: SalesCounts, new: SalesCounts, other_regime_count: int) -> float:
    """Compute the posterior probability that two periods differ only in level."""
    ratio = estimate_level_ratio(old, new)
    exposure = new.pulls * ratio
    total = old.pulls + exposure
    fractions = np.divide(exposure, total, out=np.zeros(total.size), where=total > 0)
    sales = old.sales + new.sales
    excess = new.sales - sales * fractions
    no_sale = 1 - sales / np.maximum(old.pulls + new.pulls, 1)
    variance = sales * fractions * (1 - fractions) * no_sale
    # The most informative arm determines the fitted level, so it carries no information about the shape.
    others = np.arange(variance.size) != variance.argmax()
    variance_ratio = 1 + variance[others] * POOLING.shape_deviation**2
    terms = (excess[others] * POOLING.shape_deviation) ** 2 / variance_ratio - np.log(variance_ratio)
    log_bayes_factor = terms.sum() / 2
    prior_odds = POOLING.shape_odds * max(compute_shape_prior(ratio, other_regime_count), POOLING.min_shape_weight)
    return 1 / (1 + prior_odds * math.exp(min(log_bayes_factor, _MAX_LOG_ODDS)))
