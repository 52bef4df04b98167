"""The Kullback-Leibler divergence, in a form that is numerically stable for nearly equal distributions."""

import math

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import FloatArray


@jit_subroutine
def compute_kl_term(probability: float, change: float) -> float:
    """Compute one outcome's term of KL(P, P + change), plus `change`, which sums to 0 and makes it nonnegative."""
    if probability == 0:
        return max(change, 0.0)
    if not change > -probability:
        return math.inf
    return max(change - probability * math.log1p(change / probability), 0.0)


@jit_no_allocation
def compute_log_likelihood_ratio(counts: FloatArray, table: FloatArray) -> float:
    """Compute the log-likelihood ratio of the empirical frequencies against `table` (half the G statistic)."""
    total = 0.0
    for x in range(len(counts)):
        pulls = 0.0
        for o in range(table.shape[1]):
            pulls += counts[x, o]
        if pulls:
            for o in range(table.shape[1]):
                frequency = counts[x, o] / pulls
                total += pulls * compute_kl_term(frequency, table[x, o] - frequency)
    return total
