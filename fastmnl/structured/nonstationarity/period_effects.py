"""Random period effects: noise in the level of demand that is common to all arms, and independent between periods."""

import math

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import FloatArray
from fastmnl.structured.nonstationarity.options import PERIOD_EFFECTS

_BISECTION_COUNT = 20
_MAX_VARIANCE = 1.0
_CLIP = PERIOD_EFFECTS.clip_variance
_TAIL = math.erfc(math.sqrt(_CLIP / 2))
_DENSITY_TERM = math.sqrt(2 * _CLIP / math.pi) * math.exp(-_CLIP / 2)
_CLIPPED_MEAN = 1 - _TAIL - _DENSITY_TERM + _CLIP * _TAIL
_CLIPPED_VARIANCE = 3 * (1 - _TAIL) - (_CLIP + 3) * _DENSITY_TERM + _CLIP**2 * _TAIL - _CLIPPED_MEAN**2
"""The moments of min(z^2, _CLIP) for a standard normal z."""


def estimate_level_variance(
    pulls: FloatArray, sales: FloatArray, known_variances: FloatArray, change_points: tuple[int, ...]
) -> float:
    """Estimate the variance of the log level beyond `known_variances`, or return 0 if it is not significant.

    `pulls` and `sales` have shape (period_count, arm_count). The estimate is robust to change points, because it is
    Huber's scale estimate from the differences between adjacent periods.
    """
    epochs = np.zeros(len(pulls))
    variance = _solve_level_variance(_compute_differences(pulls, sales, known_variances, epochs))
    min_period_count = max(PERIOD_EFFECTS.min_period_count, PERIOD_EFFECTS.min_epoch_length * len(change_points))
    if variance and change_points and len(pulls) > min_period_count:
        # Noise would also show within the epochs, if they are long enough.
        epochs[list(change_points)] = 1
        if not _solve_level_variance(_compute_differences(pulls, sales, known_variances, epochs.cumsum())):
            return 0.0
    return variance


def estimate_excess_variance(pulls: FloatArray, sales: FloatArray, known_variances: FloatArray) -> tuple[float, int]:
    """Estimate the same variance by moments, with no test and no clipping. Also return its degrees of freedom."""
    squares, variances = _compute_differences(pulls, sales, known_variances, np.zeros(len(pulls))).T
    excess = (squares / variances - 1).sum()
    return float(excess / (2 / variances).sum()) if excess > 0 else 0.0, squares.size


def _compute_differences(
    pulls: FloatArray, sales: FloatArray, known_variances: FloatArray, epochs: FloatArray
) -> FloatArray:
    """Compute a row per pair of adjacent periods in one epoch: their squared log ratio, and its sampling variance."""
    differences = np.empty((len(pulls), 2))
    return differences[: _fill_differences(pulls, sales, known_variances, epochs, differences)]


@jit_no_allocation
def _fill_differences(
    pulls: FloatArray, sales: FloatArray, known_variances: FloatArray, epochs: FloatArray, differences: FloatArray
) -> int:
    size = 0
    previous = 0
    for row in range(1, len(pulls)):
        excess = 0.0
        information = 0.0
        variance = 0.0
        for x in range(pulls.shape[1]):
            before, after = pulls[previous, x], pulls[row, x]
            if before > 0 and after > 0:
                rate = min(max((sales[previous, x] + sales[row, x]) / (before + after), 0.0), 1.0)
                weight = before * after / (before + after)
                excess += (sales[row, x] / after - sales[previous, x] / before) * weight
                information += rate * weight
                variance += rate * (1 - rate) * weight
        if variance > 0 and epochs[previous] == epochs[row]:
            differences[size, 0] = (excess / information) ** 2
            differences[size, 1] = variance / information**2 + known_variances[previous] + known_variances[row]
            size += 1
        if pulls[row].any():
            previous = row
    return size


@jit_no_allocation
def _solve_level_variance(differences: FloatArray) -> float:
    if _sum_excess(differences, 0.0) <= PERIOD_EFFECTS.min_z_score * math.sqrt(_CLIPPED_VARIANCE * len(differences)):
        return 0.0
    low, high = 0.0, _MAX_VARIANCE
    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        if _sum_excess(differences, middle) > 0 and _is_median_plausible(differences, middle):
            low = middle
        else:
            high = middle
    return low


@jit_subroutine
def _is_median_plausible(differences: FloatArray, level_variance: float) -> bool:
    """Return whether most differences are large enough for `level_variance`. Frequent change points fail this."""
    count = 0
    for row in range(len(differences)):
        count += differences[row, 0] > PERIOD_EFFECTS.min_median * (differences[row, 1] + 2 * level_variance)
    return 2 * count >= len(differences)


@jit_subroutine
def _sum_excess(differences: FloatArray, level_variance: float) -> float:
    """Sum the clipped squares of the standardized differences, minus their expectation, without the first outliers."""
    total = 0.0
    outlier_count = 0
    for row in range(len(differences)):
        square = differences[row, 0] / (differences[row, 1] + 2 * level_variance)
        if square > _CLIP and outlier_count < PERIOD_EFFECTS.outlier_count and not level_variance:
            outlier_count += 1
        else:
            total += min(square, _CLIP) - _CLIPPED_MEAN
    return total
