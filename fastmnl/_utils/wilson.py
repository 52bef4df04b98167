"""The score confidence interval of a binomial proportion (Wilson, 1927)."""

import math


def compute_wilson_lower_bound(proportion: float, z_squared_per_trial: float) -> float:
    """Return the lower bound, given z**2 / trial_count for a normal quantile z. Kernels also compile this."""
    variance = z_squared_per_trial * (proportion * (1 - proportion) + z_squared_per_trial / 4)
    return (proportion + z_squared_per_trial / 2 - math.sqrt(variance)) / (1 + z_squared_per_trial)


def compute_wilson_interval(proportion: float, trial_count: int, quantile: float) -> tuple[float, float]:
    """Return the two-sided interval for a normal `quantile`, clipped to contain `proportion` despite rounding."""
    low, high_complement = (
        min(max(compute_wilson_lower_bound(value, quantile**2 / trial_count), 0.0), value)
        for value in (proportion, 1 - proportion)
    )
    return low, max(1 - high_complement, proportion)
