"""Solve a small nest with fixed prices and one penalty per item, by enumeration of the only sets that can be optimal.

For g <= 1 and u = 0, a positive optimum of any size is a prefix of the order by w (r - slope), at the slope
t + (1 - g) (N / V - t). As the slope rises, adjacent items swap, and each swap changes one prefix (a kinetic sort).
"""

import math

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._utils.checks import FloatArray
from fastmnl.optimization.nested.selection import (
    COST,
    LOWER,
    LOWER_WEIGHT,
    PENALTY,
    UPPER,
    Nest,
    Objective,
    compute_attraction,
)

MAX_SWEEP_COUNT = 80
"""The sweep takes cubic time, so the search on the convex hull is faster for more items."""

# The rows of the workspace, which has a column per position. The totals are those of the items before the position.
_ITEM, _WEIGHT, _MARGIN, _CROSSING, _TOTAL_WEIGHT, _TOTAL_NUMERATOR = range(6)
SWEEP_SHAPE = (_TOTAL_NUMERATOR + 1, MAX_SWEEP_COUNT + 1)


@jit_force_inline
def can_sweep(nest: Nest) -> bool:
    """Return whether the items are few, and have fixed prices and the same positive penalty."""
    items = nest.items
    is_valid = 0 < nest.scores.size <= MAX_SWEEP_COUNT and items[0, PENALTY] > 0
    for item in range(nest.scores.size if is_valid else 0):
        is_valid &= items[item, LOWER] == items[item, UPPER] and items[item, PENALTY] == items[0, PENALTY]
    return is_valid


@jit_subroutine
def sweep_nest(
    nest: Nest, objective: Objective, max_size: float, table: FloatArray, best_prices: FloatArray
) -> tuple[float, float, float, int]:
    """Fill `best_prices`, and return the optimum's A_n, B_n and size, and the number of sets evaluated.

    Every item must be free, with a positive weight and a margin above the threshold. The empty set must be feasible.
    """
    items, count, threshold = nest.items, nest.scores.size, objective.threshold
    min_margin, max_margin = math.inf, -math.inf
    for item in range(count):
        margin = items[item, LOWER] - items[item, COST]
        min_margin, max_margin, best_prices[item] = min(min_margin, margin), max(max_margin, margin), math.nan
        table[_ITEM, item], table[_WEIGHT, item], table[_MARGIN, item] = item, items[item, LOWER_WEIGHT], margin
    # N / V is between the extreme margins.
    min_slope = threshold + (1 - objective.dissimilarity) * (min_margin - threshold)
    slope_range = (1 - objective.dissimilarity) * (max_margin - min_margin)
    for item in range(1, count):
        position = item - 1
        while position >= 0 and _get_score(table, position, min_slope) < _get_score(table, position + 1, min_slope):
            _swap_with_next(table, position)
            position -= 1
    for position in range(count - 1):
        _update_crossing(table, position, min_slope)

    table[_TOTAL_WEIGHT, 0] = table[_TOTAL_NUMERATOR, 0] = 0.0
    best_value = best_numerator = best_attraction = best_size = 0.0
    set_count = 0
    while True:
        position = set_count
        if set_count >= count:
            position, crossing = -1, slope_range
            for index in range(count - 1):
                if table[_CROSSING, index] < crossing:
                    position, crossing = index, table[_CROSSING, index]
            if position < 0:
                return best_numerator, best_attraction, best_size, set_count
            _swap_with_next(table, position)
            for index in range(max(position - 1, 0), min(position + 2, count - 1)):
                _update_crossing(table, index, min_slope)
        set_count += 1
        size = position + 1
        weight = table[_TOTAL_WEIGHT, position] + table[_WEIGHT, position]
        numerator = table[_TOTAL_NUMERATOR, position] + table[_WEIGHT, position] * table[_MARGIN, position]
        table[_TOTAL_WEIGHT, size], table[_TOTAL_NUMERATOR, size] = weight, numerator
        attraction = compute_attraction(objective, weight)
        value = attraction * (numerator / weight - threshold) - size * items[0, PENALTY]
        if value > best_value and size <= max_size:
            best_value, best_size = value, float(size)
            best_numerator, best_attraction = attraction * (numerator / weight), attraction
            for index in range(count):
                item = int(table[_ITEM, index])
                best_prices[item] = items[item, LOWER] if index < size else math.nan


@jit_force_inline
def _get_score(table: FloatArray, position: int, slope: float) -> float:
    return table[_WEIGHT, position] * (table[_MARGIN, position] - slope)


@jit_force_inline
def _swap_with_next(table: FloatArray, position: int) -> None:
    for row in range(_CROSSING):
        table[row, position], table[row, position + 1] = table[row, position + 1], table[row, position]


@jit_force_inline
def _update_crossing(table: FloatArray, position: int, slope: float) -> None:
    """Store the increase of `slope` at which the next item overtakes the one at `position`."""
    weight_difference = table[_WEIGHT, position] - table[_WEIGHT, position + 1]
    score_difference = _get_score(table, position, slope) - _get_score(table, position + 1, slope)
    table[_CROSSING, position] = score_difference / weight_difference if weight_difference > 0 else math.inf
