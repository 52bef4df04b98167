"""A price grid with a bound on how far its optimum can be below the optimum over continuous prices.

Round each price at random to an end of its cell, so that its mean is unchanged. For a cell of width h, the expected
loss is at most h**2 / 8 times the largest value of minus the second derivative of the profit. In one segment, with
the profit t, and for an item with the margin m, the sensitivity b and the purchase probability P, that is

    2 b P (1 - P) + b**2 P (1 - 2 P) (t - m).

The loss is a sum of terms times purchase probabilities, so its maximum is the optimum of an MNL assortment problem.
"""

import math

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.optimization.pricing.mixture.instance import Instance, compute_weight

_MAX_UTILITY = 200.0
_BISECTION_COUNT = 10
_BISECTION_RANGE = 1e-8


def build_adaptive_grid(
    instance: Instance, segment_optima: FloatArray, target_error: float, max_size: int
) -> tuple[IntArray, FloatArray] | None:
    """Return the item and price of each point of a grid with about `target_error`, or None if it exceeds `max_size`."""
    items, prices = np.empty(max_size, np.int64), np.empty(max_size)
    size = _fill_grid(instance, segment_optima, target_error, items, prices)
    return None if size < 0 else (items[:size], prices[:size])


@jit_no_allocation
def _fill_grid(
    instance: Instance, segment_optima: FloatArray, target_error: float, items: IntArray, prices: FloatArray
) -> int:
    """Step through each item's price range. Return the number of points, or -1 if they do not fit."""
    size = 0
    for item in range(instance.costs.size):
        price = instance.lower[item]
        while instance.is_available[item]:
            if size == items.size:
                return -1
            items[size], prices[size] = item, price
            size += 1
            if price >= instance.upper[item]:
                break
            curvature, max_width, margin = 0.0, math.inf, price - instance.costs[item]
            for segment in range(instance.shares.size):
                sensitivity = instance.sensitivities[item, segment]
                weight = compute_weight(instance.utilities[item, segment] - sensitivity * price)
                # As if every item had this weight, since the errors of the items add up.
                probability = min(instance.costs.size * weight, 1.0)
                distance = max(segment_optima[segment] - margin, margin / 8 * (weight > 1), 0.0)
                curvature += (
                    instance.shares[segment] * probability * abs(sensitivity) * (2 + abs(sensitivity) * distance)
                )
                if probability == 1 or sensitivity < 0:
                    max_width = min(max_width, 1 / abs(sensitivity))
            price = min(price + min(math.sqrt(8 * target_error / curvature), max_width), instance.upper[item])
    return size


def compute_discretization_error(
    instance: Instance, segment_optima: FloatArray, items: IntArray, prices: FloatArray
) -> float:
    """Return an upper bound on the continuous optimum minus that of the grid, which contains each price bound."""
    cells = np.flatnonzero(items[1:] == items[:-1])
    if cells.size == 0:
        return 0.0
    cell_items, left, right = items[cells], prices[cells, None], prices[cells + 1, None]
    sensitivities, costs = instance.sensitivities[cell_items], instance.costs[cell_items, None]
    left_utilities, right_utilities = (instance.utilities[cell_items] - sensitivities * end for end in (left, right))
    max_utilities = np.maximum(left_utilities, right_utilities)
    if max_utilities.max() > _MAX_UTILITY:
        return math.inf
    # Above P = 1/2, (2 P - 1) (m - t) is at most 1/8 of m minus the segment's profit without the item.
    min_profit = (instance.lower - instance.costs).min(where=instance.is_available, initial=0)
    distances = np.maximum(segment_optima - (left - costs), (max_utilities > 0) * (right - costs - min_profit) / 8)
    errors = (right - left) ** 2 / 8 * (2 * sensitivities.clip(0) + sensitivities**2 * distances)
    numerators, min_weights = errors * np.exp(max_utilities), np.exp(np.minimum(left_utilities, right_utilities))
    starts = np.flatnonzero(np.diff(cell_items, prepend=-1))

    def compute_excess(error: FloatArray | float) -> FloatArray:
        """Return a value per segment. The larger of it and `error` bounds that segment's loss."""
        return np.maximum.reduceat(numerators - error * min_weights, starts).clip(0).sum(axis=0)

    upper = compute_excess(0.0)
    lower = np.minimum(upper, errors.max(axis=0)) * _BISECTION_RANGE
    for _ in range(_BISECTION_COUNT):
        middle = np.sqrt(lower) * np.sqrt(upper)
        excess = compute_excess(middle)
        lower, upper = np.where(excess > middle, middle, lower), np.minimum(upper, np.maximum(middle, excess))
    return float(instance.shares @ upper)
