"""The expected revenue of a given set, for weights of any magnitude.

It fuses the formula of `models/logit.py` with the sum, so that neither a call from Python nor one from C allocates.
"""

import math

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._jit.intrinsics import Pointer, get_pointer
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.models.logit import compute_weight_ratio, find_max_preference


@jit_no_allocation
def compute_expected_revenue(
    revenues: FloatArray, preferences: FloatArray, items: IntArray, no_purchase_weight: float, are_utilities: bool
) -> float:
    """Compute the expected revenue of `items`. The result is not finite if one of their values is invalid."""
    no_purchase = math.log(no_purchase_weight) if are_utilities else no_purchase_weight
    return compute_set_revenue(
        get_pointer(revenues), get_pointer(preferences), get_pointer(items), items.size, no_purchase, are_utilities
    )


@jit_subroutine
def compute_set_revenue(
    revenues: Pointer, preferences: Pointer, items: Pointer, size: int, no_purchase: float, are_utilities: bool
) -> float:
    """Compute the expected revenue from pointers. `no_purchase` is a utility if `are_utilities`, else a weight."""
    unit = find_max_preference(preferences, items, size, no_purchase, are_utilities)
    # With weights that sum to at most 1, the numerator cannot overflow either.
    scale = 1 / (size + 1)
    total_weight = compute_weight_ratio(no_purchase, unit, are_utilities) * scale
    numerator = 0.0
    for index in range(size):
        item = items[index]
        weight = compute_weight_ratio(preferences[item], unit, are_utilities) * scale
        total_weight += weight
        numerator += weight * revenues[item]
    return numerator / total_weight
