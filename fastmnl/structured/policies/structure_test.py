"""A likelihood-ratio goodness-of-fit test of the structure, at a small significance level."""

import math

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.structured.bound.divergence import compute_log_likelihood_ratio
from fastmnl.structured.bound.projection import Projection
from fastmnl.structured.policies.options import STRUCTURE_TEST
from fastmnl.structured.runtime.state import add_pseudo_counts

_MAX_ITERATIONS = 50
_STALL_RATIO = 0.999


def is_structure_rejected(
    counts: FloatArray, pending: FloatArray, fitted: FloatArray, round_count: float, projection: Projection
) -> bool:
    """Return whether `counts` reject the structure for every possible outcome of the `pending` pulls.

    `fitted` is the constrained fit to `counts`. The fit and the most favorable outcomes are optimized alternately.
    """
    exponent = STRUCTURE_TEST.tail_exponent + math.log1p(math.log(round_count))
    critical_value = _compute_critical_value(counts, fitted, exponent)
    statistic = compute_log_likelihood_ratio(counts, fitted)
    for _ in range(_MAX_ITERATIONS if pending.any() else 0):
        if statistic <= critical_value:
            break
        # Impute each arm's pending pulls to the outcomes whose counts are below their fitted values.
        deficits = np.maximum(fitted * (counts.sum(axis=1) + pending)[:, None] - counts, 0)
        totals = deficits.sum(axis=1)
        completed = counts + deficits * (pending / np.where(totals, totals, 1))[:, None]
        fitted = projection.fit_table(add_pseudo_counts(completed))
        previous = statistic
        statistic = compute_log_likelihood_ratio(completed, fitted)
        if statistic > _STALL_RATIO * previous:
            break
    return statistic > critical_value


def is_structure_accepted(counts: FloatArray, fitted: FloatArray) -> bool:
    """Return whether the observed `counts` are close enough to `fitted` to accept the structure."""
    critical_value = _compute_critical_value(counts, fitted, STRUCTURE_TEST.acceptance_exponent)
    return compute_log_likelihood_ratio(counts, fitted) < critical_value


def _compute_critical_value(counts: FloatArray, fitted: FloatArray, exponent: float) -> float:
    """Return what the statistic exceeds with probability at most about exp(-exponent), by a chi-squared tail bound.

    Twice the statistic is only asymptotically chi-squared. With few pulls, its mean per degree of freedom is up to
    2 log 2, which matters for many arms. Twice Williams's correction bounds that mean.
    """
    pull_counts, arm_degrees = counts.sum(axis=1), counts.shape[1] - 1
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        excess = ((1 / fitted.clip(0)).sum(axis=1) - 1) / (3 * pull_counts * arm_degrees)
    mean = arm_degrees * np.fmin(1 + excess, 2 * math.log(2)).sum() / 2
    return float(mean + math.sqrt(arm_degrees * len(counts) * exponent) + exponent)
