"""Compute MNL choice probabilities (the softmax of `models/logit.py`) in a vectorized kernel, for the estimators."""

import math

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._jit.intrinsics import fast_exp
from fastmnl._utils.checks import FloatArray, IntArray


def compute_choice_probabilities(
    utilities: FloatArray, starts: IntArray, *, has_outside_option: bool, out: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Compute the choice probability of each entry, and the log-sum-exp of the utilities of each offer.

    The outside option has utility 0. `out` may alias `utilities`.
    """
    probabilities = np.empty(utilities.size) if out is None else out
    max_utilities = np.empty(starts.size - 1)
    totals = np.empty(starts.size - 1)
    _fill_probabilities(
        utilities, starts, 0.0 if has_outside_option else -math.inf, probabilities, max_utilities, totals
    )
    log_sums = np.log(totals, out=totals)
    log_sums += max_utilities
    return probabilities, log_sums


@jit_no_allocation
def _fill_probabilities(
    utilities: FloatArray,
    starts: IntArray,
    outside_utility: float,
    probabilities: FloatArray,
    max_utilities: FloatArray,
    totals: FloatArray,
) -> None:
    """Fill the last three arrays. `totals` is relative to exp(`max_utilities`), which prevents overflow."""
    # Unsigned indices avoid Numba's negative-index check.
    for offer in range(max_utilities.size):
        entries = range(np.uint64(starts[offer]), np.uint64(starts[offer + 1]))
        max_utility = outside_utility
        for entry in entries:
            max_utility = max(max_utility, utilities[entry])
        for entry in entries:
            probabilities[entry] = utilities[entry] - max_utility
        max_utilities[offer] = max_utility
    # Separate loops let the compiler vectorize the exponential.
    for entry in range(probabilities.size):
        probabilities[entry] = fast_exp(probabilities[entry])
    for offer in range(max_utilities.size):
        totals[offer] = fast_exp(outside_utility - max_utilities[offer])
    for offer in range(max_utilities.size):
        entries = range(np.uint64(starts[offer]), np.uint64(starts[offer + 1]))
        total = totals[offer]
        for entry in entries:
            total += probabilities[entry]
        inverse_total = 1 / total
        for entry in entries:
            probabilities[entry] *= inverse_total
        totals[offer] = total
