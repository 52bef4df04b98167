"""The logit formula, for weights or utilities of any magnitude: both are scaled by the largest in the offer set."""

import math

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._jit.intrinsics import MIN_EXPONENT, Pointer, fast_exp, get_pointer
from fastmnl._utils.checks import FloatArray, IntArray


@jit_no_allocation
def fill_probabilities(
    preferences: FloatArray, items: IntArray, no_purchase_weight: float, are_utilities: bool, probabilities: FloatArray
) -> float:
    """Write the probability of each of `items`. Return the log of the total weight, or NaN for an invalid input."""
    no_purchase = math.log(no_purchase_weight) if are_utilities else no_purchase_weight
    scale = find_max_preference(get_pointer(preferences), get_pointer(items), items.size, no_purchase, are_utilities)
    total_weight = compute_weight_ratio(no_purchase, scale, are_utilities)
    for index in range(items.size):
        probabilities[index] = compute_weight_ratio(preferences[items[index]], scale, are_utilities)
        total_weight += probabilities[index]
    for index in range(items.size):
        probabilities[index] /= total_weight
    return math.log(total_weight) + (scale if are_utilities else math.log(scale))


def compute_logit_probabilities(
    preferences: FloatArray, starts: IntArray, no_purchase_weight: float = 1.0, *, are_utilities: bool
) -> tuple[FloatArray, FloatArray]:
    """Return each entry's probability and each offer set's log total weight. `starts` delimits the offer sets."""
    preferences = np.array(preferences, np.float64, order="C")
    log_totals = np.empty(len(starts) - 1)
    indices = np.arange(preferences.size)
    _fill_batch(preferences.ravel(), np.asarray(starts), indices, no_purchase_weight, are_utilities, log_totals)
    return preferences, log_totals


@jit_no_allocation
def _fill_batch(
    values: FloatArray,
    starts: IntArray,
    indices: IntArray,
    no_purchase_weight: float,
    are_utilities: bool,
    log_totals: FloatArray,
) -> None:
    """Overwrite the preferences in `values` with probabilities."""
    for offer in range(log_totals.size):
        entries = values[starts[offer] : starts[offer + 1]]
        items = indices[: entries.size]
        log_totals[offer] = fill_probabilities(entries, items, no_purchase_weight, are_utilities, entries)


@jit_subroutine
def find_max_preference(
    preferences: Pointer, items: Pointer, size: int, no_purchase: float, are_utilities: bool
) -> float:
    """Return the largest preference among `items` and the outside option, or NaN if one of them is invalid."""
    maximum = no_purchase
    valid = True
    for index in range(size):
        preference = preferences[items[index]]
        valid &= (preference < math.inf) & (are_utilities | (preference >= 0))
        maximum = preference if preference > maximum else maximum
    return maximum if valid else math.nan


@jit_subroutine
def compute_weight_ratio(preference: float, scale: float, are_utilities: bool) -> float:
    """Return the ratio of two weights, which are both passed as weights or both as utilities."""
    if are_utilities:
        difference = preference - scale
        return 0.0 if difference < MIN_EXPONENT else fast_exp(difference)
    return preference / scale
