"""The conversion level of each round, and what the settled rounds predict for the later ones.

A *level* is the log-ratio of a round's buyers to their expectation given its no-purchases. Censoring shifts it, but so
do a trend and daily noise in demand.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.experiments.delays import NO_PURCHASE
from fastmnl.experiments.options import DELAY, PRIOR
from fastmnl.experiments.report_store import History


class RoundLevels(NamedTuple):
    totals: FloatArray
    """Shape (3, round_count): the buyers, their expectation, and the no-purchases."""
    times: FloatArray
    """Shape (round_count,): the share of the customers that precede the middle of each round."""
    reference_count: int
    """The number of leading rounds that are taken as complete."""
    variance: float
    """The variance of their levels, in excess of the sampling variance."""
    slope: float
    """Their linear trend in `times`."""
    is_slope_significant: bool


def fit_round_levels(history: History, odds: FloatArray, reference_count: int) -> RoundLevels:
    no_purchases = history.reports.no_purchases
    counts = (history.customers - no_purchases, no_purchases * odds, no_purchases)
    totals = np.array([np.bincount(history.rounds, values) for values in counts])
    sizes = totals[0] + totals[2]
    times = (sizes.cumsum() - sizes / 2) / sizes.sum()

    levels, variances = _compute_levels(totals[:, :reference_count])
    weights = 1 / (variances + DELAY.min_level_std**2)
    weights /= weights.sum()
    deviations = levels - weights @ levels
    offsets = times[:reference_count] - weights @ times[:reference_count]
    variance = float(weights @ deviations**2)
    slope, is_significant = 0.0, False
    if reference_count > 2:
        slope = float(weights @ (offsets * deviations) / (weights @ offsets**2))
        explained = slope**2 * float(weights @ offsets**2)
        is_significant = explained * (reference_count - 2) > DELAY.trend_z**2 * (variance - explained)
    excess_variance = max(variance - float(weights @ variances), 0.0)
    return RoundLevels(totals, times, reference_count, excess_variance, slope, is_significant)


def _compute_levels(totals: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the levels and their sampling variances."""
    buyers, expected, no_purchases = totals + PRIOR.pseudo_count
    return np.log(buyers / expected), 1 / buyers + 1 / no_purchases


def has_censored_level(levels: RoundLevels, late_outcome: int) -> bool:
    """Test whether the last rounds lack more of `late_outcome` than the trend and noise of earlier rounds explain."""
    count = levels.reference_count
    if count == levels.times.size:
        return False
    sign = 1 if late_outcome == NO_PURCHASE else -1
    totals = levels.totals.copy()
    if levels.is_slope_significant and sign * levels.slope > 0:
        totals[1] *= np.exp(levels.slope * (levels.times - levels.times[count - 1]))
    # The last reference rounds are closest in time, so that a drift matters least.
    recent = totals[:, :count][:, -DELAY.reference_round_count :]
    reference, reference_variance = _compute_levels(recent.sum(axis=1))
    suffixes, suffix_variances = _compute_levels(totals[:, : count - 1 : -1].cumsum(axis=1))
    level_variance = max(levels.variance, DELAY.min_level_std**2) * (1 + 1 / recent.shape[1])
    z_scores = sign * (suffixes - reference) / np.sqrt(suffix_variances + reference_variance + level_variance)
    return bool(z_scores.max() > DELAY.censoring_z)


def has_outstanding_corrections(levels: RoundLevels, corrections: IntArray) -> bool:
    """Test whether the last rounds have too few `corrections` of no-purchases into sales, shape (round_count,).

    These change no customer count, so none is pending. Their share of the buyers does not depend on the level, so this
    test keeps its power under drift and noise in demand.
    """
    count, buyers = levels.reference_count, levels.totals[0]
    shares = corrections[:count] / np.maximum(buyers[:count], 1)
    expected = np.median(shares[-DELAY.reference_round_count :]) * buyers[count:][::-1].cumsum()
    observed = corrections[count:][::-1].cumsum()
    is_significant = expected - observed > DELAY.censoring_z * np.sqrt(expected)
    return bool((is_significant & (observed < DELAY.max_correction_share * expected)).any())


def bound_mean_level(levels: RoundLevels, settled_share: float) -> tuple[float, float]:
    """Return the range of the mean odds over all rounds, relative to that over the reference rounds."""
    counts = (levels.reference_count, max(levels.times.size - levels.reference_count, 1))
    margin = DELAY.trend_z * (1 - settled_share) * math.sqrt(levels.variance * sum(1 / count for count in counts))
    # A trend that is too noisy to be significant still shifts the mean.
    shift = levels.slope * (1 - settled_share) / 2
    return math.exp(min(shift, 0) - margin), math.exp(max(shift, 0) + margin)
