"""Quantiles of Student's t distribution. Importing `scipy.special` for them takes longer than most fits.

With n degrees of freedom, the angle arctan(sqrt(n) / |T|) has a density proportional to sin(angle)**(n - 1) on
[0, pi / 2]. For an integer n that is smooth, so Gauss-Legendre quadrature integrates it to rounding error.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

_NODE_COUNT = 48
_MAX_STANDARD_DEVIATIONS = 12
"""The density is negligible at more than this, over sqrt(n), from its mode pi / 2."""
_MAX_ITERATIONS = 100
_TOLERANCE = 1e-7
"""Convergence is quadratic, so a step that corrects this relative error in the probability is the last."""


@cache
def _compute_quadrature_rule() -> tuple[Any, Any]:
    return leggauss(_NODE_COUNT)


def invert_t_tail(probability: float, degrees_of_freedom: Any) -> Any:
    """Return t such that P(|T| > t) = `probability`, for each integer in `degrees_of_freedom`; NaN where that is 0."""
    degrees = np.where(degrees_of_freedom > 0, degrees_of_freedom, np.nan)[..., None]
    nodes, weights = _compute_quadrature_rule()
    min_angle = (np.pi / 2 - _MAX_STANDARD_DEVIATIONS / np.sqrt(degrees)).clip(0)

    def compute_density(angle: Any) -> Any:
        return np.sin(angle) ** (degrees - 1)

    def integrate_density(angle: Any) -> Any:
        radius = (angle - min_angle) / 2
        return radius * (weights * compute_density(min_angle + radius * (nodes + 1))).sum(axis=-1, keepdims=True)

    # The integral is convex, so Newton's method descends monotonically from the mode.
    angle = np.full_like(degrees, np.pi / 2)
    target = probability * integrate_density(angle)
    for _ in range(_MAX_ITERATIONS):
        excess = integrate_density(angle) - target
        angle -= excess / compute_density(angle)
        if not (np.abs(excess) > _TOLERANCE * target).any():
            break
    return (np.sqrt(degrees) / np.tan(angle))[..., 0]
