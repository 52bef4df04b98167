"""Rescale a problem whose values would overflow or underflow, preserving its optimal set.

Every feasible set's total weight is at least the no-purchase weight and at least `anchor`, a lower bound on its maximum
item weight. Relative to the larger of the two, a weight above 1e180 has choice probability 1 and a weight below 1e-300
has probability 0, whatever their exact values, so weights are clipped to that range.
"""

import math

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._jit.intrinsics import Pointer, fast_max, fast_min, get_pointer
from fastmnl._utils.checks import FloatArray
from fastmnl.models.logit import compute_weight_ratio
from fastmnl.optimization.mnl.structs import MIN_OUTSIDE_WEIGHT, exponentiate_utility

_MAX_SCALED_WEIGHT = 1e180
_MIN_SCALED_WEIGHT = 1e-300
_MAX_SCALED_REVENUE = 1e90
_MAX_OUTSIDE_RATIO = 1e80
"""Once the no-purchase weight is this multiple of every item's weight, the optimal set no longer depends on it."""
_LOG_MAX_OUTSIDE_RATIO = math.log(_MAX_OUTSIDE_RATIO)


@jit_subroutine
def rescale_problem(
    revenues: Pointer, preferences: Pointer, item_count: int, no_purchase: float, anchor: float, are_utilities: bool
) -> float:
    """Overwrite valid `revenues` and `preferences` with rescaled revenues and weights. Return the no-purchase weight.

    `no_purchase` and `anchor` are utilities if `are_utilities` is true, and weights otherwise.
    """
    zero_preference = -math.inf if are_utilities else 0.0
    max_revenue = 0.0
    maximum = anchor
    for i in range(item_count):
        if preferences[i] > zero_preference:
            max_revenue = fast_max(max_revenue, abs(revenues[i]))
            if revenues[i] > 0:
                maximum = fast_max(maximum, preferences[i])
    if maximum > zero_preference:
        max_no_purchase = maximum + _LOG_MAX_OUTSIDE_RATIO if are_utilities else maximum * _MAX_OUTSIDE_RATIO
        no_purchase = fast_min(no_purchase, max_no_purchase)

    unit = fast_max(no_purchase, anchor)
    for i in range(item_count):
        if preferences[i] > zero_preference:
            revenues[i] = revenues[i] / max_revenue * _MAX_SCALED_REVENUE if max_revenue else 0.0
            weight = compute_weight_ratio(preferences[i], unit, are_utilities)
            preferences[i] = fast_min(fast_max(weight, _MIN_SCALED_WEIGHT), _MAX_SCALED_WEIGHT)
        else:
            revenues[i] = 0.0
            preferences[i] = 0.0
    return fast_max(compute_weight_ratio(no_purchase, unit, are_utilities), MIN_OUTSIDE_WEIGHT)


@jit_no_allocation
def rescale_arrays(
    revenues: FloatArray, preferences: FloatArray, no_purchase: float, anchor: float, are_utilities: bool
) -> float:
    """Call `rescale_problem` on arrays of shape (item_count,)."""
    return rescale_problem(
        get_pointer(revenues), get_pointer(preferences), revenues.size, no_purchase, anchor, are_utilities
    )


@jit_subroutine
def fill_weights(utilities: Pointer, weights: Pointer, item_count: int) -> None:
    """Exponentiate `utilities` into `weights`."""
    for i in range(item_count):
        weights[i] = exponentiate_utility(utilities[i])
