"""Confidence sequences by betting (Waudby-Smith and Ramdas): time-uniform bounds on means, under adaptive sampling.

Bet a constant fraction of wealth, at fair odds, on each reward exceeding m. If the mean is m, wealth is a martingale,
and ever reaches 1 / error_rate with probability at most `error_rate` (Ville's inequality). The same holds for a
mixture.
"""

import math

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.structured.options import CONFIDENCE_SEQUENCE

_BISECTION_COUNT = 32


def compute_lower_limits(counts: FloatArray, rewards: FloatArray, error_rate: float) -> FloatArray:
    """Compute each arm's lower confidence limit, from `counts` and `rewards` of shape (arm_count, outcome_count)."""
    min_rewards = rewards.min(axis=1)
    shifted = rewards - min_rewards[:, None]
    rejected = np.zeros(len(counts))
    accepted = (counts * shifted).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    fractions = np.array(CONFIDENCE_SEQUENCE.bet_fractions)
    threshold = math.log(fractions.size / error_rate)
    # Importing SciPy's root finders would add 0.35 s to a command.
    for _ in range(_BISECTION_COUNT):
        middle = (rejected + accepted) / 2
        returns = shifted / np.where(middle, middle, 1)[:, None] - 1
        log_wealth = (counts * np.log1p(fractions[:, None, None] * returns)).sum(axis=2)
        is_rejected = np.logaddexp.reduce(log_wealth) >= threshold
        rejected = np.where(is_rejected, middle, rejected)
        accepted = np.where(is_rejected, accepted, middle)
    return min_rewards + rejected


def compute_limits(counts: FloatArray, rewards: FloatArray, error_rate: float) -> FloatArray:
    """Compute the lower and upper limits, shape (2, arm_count). Each fails with probability at most `error_rate`."""
    lower, negated_upper = np.split(
        compute_lower_limits(np.tile(counts, (2, 1)), np.vstack([rewards, -rewards]), error_rate), 2
    )
    return np.array([lower, -negated_upper])
