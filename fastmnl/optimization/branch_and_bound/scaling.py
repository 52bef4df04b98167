"""Rescale revenues and extreme weights, so that their products neither overflow nor underflow."""

import math

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError
from fastmnl.models.mixture import Mixture

_MAX_WEIGHT = 1e100
_NEGLIGIBLE_LOG_RATIO = 50.0
"""A weight whose logarithm is this far below another's does not change their floating-point sum."""


def scale_revenues(revenues: FloatArray) -> tuple[FloatArray, int]:
    """Return `revenues` scaled to within ±1, and the exponent of the power of two that restores them."""
    exponent = math.frexp(np.abs(revenues).max(initial=0))[1]
    return np.ldexp(revenues, -exponent), exponent


def scale_weights(mixture: Mixture) -> tuple[FloatArray, float]:
    """Return weights relative to a no-purchase weight of 1, and the factor that restores the original revenues.

    Up to that factor, every set's revenue is preserved to machine precision.
    """
    with np.errstate(over="ignore"):
        weights = mixture.weights
    if 1 / _MAX_WEIGHT < weights.max(initial=0) < _MAX_WEIGHT:
        return weights, 1.0

    utilities = mixture.utilities
    max_utility = utilities.max(initial=-math.inf)
    if max_utility == -math.inf:
        return weights, 1.0
    if max_utility < 0:
        # Purchase probabilities are so small that revenue is proportional to the weights.
        shift = -_NEGLIGIBLE_LOG_RATIO - max_utility
        return np.exp(utilities + shift), math.exp(-shift)
    return np.exp([_compress_gaps(row) for row in utilities]), 1.0


def _compress_gaps(utilities: FloatArray) -> FloatArray:
    """Reduce each gap between positive utilities to one at which the lower weight is still negligible."""
    is_positive = utilities > 0
    levels, level_of_item = np.unique(utilities[is_positive], return_inverse=True)
    new_levels = np.minimum(np.diff(levels, prepend=0.0), _NEGLIGIBLE_LOG_RATIO).cumsum()
    if new_levels.max(initial=0) > math.log(_MAX_WEIGHT):
        raise InputError(
            f"a segment's utilities reach {levels[-1]:g} above the outside option; with rules or segments the limit is "
            f"{math.log(_MAX_WEIGHT):.0f}, where a gap between two items counts as at most {_NEGLIGIBLE_LOG_RATIO:g}"
        )
    compressed = utilities.copy()
    compressed[is_positive] = new_levels[level_of_item]
    return compressed
