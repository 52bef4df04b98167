"""Purchase-only logs, such as point-of-sale data, identify the ratios of the weights but not their scale."""

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError


def compute_purchase_odds(no_purchase_share: float | None, *, is_purchase_only: bool) -> float:
    """Compute the purchases per no-purchase, or return 1 if `no_purchase_share` is None."""
    if no_purchase_share is None:
        return 1.0
    if not is_purchase_only:
        raise InputError(
            f"no_purchase_share is {no_purchase_share}, but applies only to purchase-only logs, "
            "and this log records no-purchases"
        )
    return 1 / checks.check_number("no_purchase_share", no_purchase_share, above=0, below=1) - 1


def compute_offset(odds: float, customers: FloatArray, log_sums: FloatArray) -> FloatArray:
    """Compute the intercept at which the purchase odds are `odds`. Situations are on the last axis of both arrays.

    At an intercept of 0, a situation has customers / exp(log_sum) unobserved no-purchases. The sum is shifted, because
    `log_sums` depend on the features' origins and may overflow the exponential.
    """
    shifts = log_sums.min(axis=-1, where=customers > 0, initial=np.inf)
    no_purchases = (customers * np.exp((shifts[..., None] - log_sums).clip(max=0))).sum(axis=-1)
    return np.log(odds * no_purchases / customers.sum(axis=-1)) - shifts
