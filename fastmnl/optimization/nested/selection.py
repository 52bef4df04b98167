"""Select the items and prices of one nest that maximize the sum of w (price - cost - slope) minus their penalties."""

import math
from typing import NamedTuple

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._jit.intrinsics import get_pointer
from fastmnl._utils.checks import FloatArray
from fastmnl.optimization.mnl.selection import find_cutoff_at_rank
from fastmnl.optimization.mnl.structs import MAX_SCORE

# The columns of an item table. The last four are used only in a `Nest`. PRICE and WEIGHT hold the latest selection.
UTILITY, COST, SENSITIVITY, LOWER, UPPER, LOWER_WEIGHT, UPPER_WEIGHT, STATUS, PENALTY, PRICE, WEIGHT = range(11)
FREE, INCLUDED, EXCLUDED = range(3)
MIN_WEIGHT = 1e-260
"""Relative to the largest weight of the nest."""
GRID_TOLERANCE = 1e-9


class Nest(NamedTuple):
    """The candidate items of one nest, and its parameters."""

    items: FloatArray  # shape (item_count, WEIGHT + 1)
    scores: FloatArray  # workspace, shape (item_count,)
    endings: FloatArray  # as in `PriceLimits`
    step: float
    is_log_price: bool
    outside_weight: float
    size_limits: FloatArray  # the minimum and the maximum number of items


class Objective(NamedTuple):
    """The parameters of V^(g - 1) (N - threshold * V), for weights relative to exp(log_scale)."""

    dissimilarity: float
    log_scale: float
    threshold: float


class Point(NamedTuple):
    """The totals of a selection, and the arguments of `select_items` that reproduce it."""

    weight: float  # V
    numerator: float  # N
    penalty: float
    size: float
    intercept: float  # N - slope * V, summed by item to avoid cancellation
    slope: float
    penalty_scale: float


@jit_subroutine
def select_items(nest: Nest, slope: float, penalty_scale: float) -> Point:
    """Write each item's PRICE and WEIGHT: NaN and 0 if it is not selected. An infeasible size gives the weight NaN."""
    items, scores = nest.items, nest.scores
    included_count = free_count = positive_count = 0
    for item in range(scores.size):
        scores[item] = -math.inf
        if items[item, STATUS] == EXCLUDED:
            continue
        price, weight = items[item, LOWER], items[item, LOWER_WEIGHT]
        if price < items[item, UPPER]:
            price, weight = _find_best_price(nest, item, items[item, COST] + slope)
        items[item, PRICE], items[item, WEIGHT] = price, weight
        if items[item, STATUS] == INCLUDED:
            included_count += 1
        else:
            score = weight * (price - items[item, COST] - slope) - penalty_scale * items[item, PENALTY]
            scores[item] = min(max(score, -MAX_SCORE / 2), MAX_SCORE / 2)
            free_count += 1
            positive_count += score > 0
    min_count, max_count = int(nest.size_limits[0]) - included_count, int(nest.size_limits[1]) - included_count
    count = min(max(positive_count, min_count), max_count)
    if not max(min_count, 0) <= count <= free_count:
        return Point(math.nan, 0.0, 0.0, 0.0, 0.0, slope, penalty_scale)
    cutoff, above_count = (-MAX_SCORE, free_count) if count > positive_count else (0.0, positive_count)
    if count == 0:
        cutoff = MAX_SCORE
    elif count < above_count:
        cutoff = find_cutoff_at_rank(get_pointer(scores), scores.size, count, cutoff, above_count, math.nan)

    total_weight, numerator, penalty, intercept = nest.outside_weight, 0.0, 0.0, -slope * nest.outside_weight
    for item in range(scores.size):
        if scores[item] > cutoff or items[item, STATUS] == INCLUDED:
            weight, margin = items[item, WEIGHT], items[item, PRICE] - items[item, COST]
            total_weight += weight
            numerator += weight * margin
            penalty += items[item, PENALTY]
            intercept += weight * (margin - slope)
        else:
            items[item, PRICE], items[item, WEIGHT] = math.nan, 0.0
    return Point(total_weight, numerator, penalty, float(included_count + count), intercept, slope, penalty_scale)


@jit_force_inline
def _find_best_price(nest: Nest, item: int, break_even: float) -> tuple[float, float]:
    """Return the feasible price that maximizes weight * (price - break_even), and its weight.

    With elastic demand the objective is unimodal, so a neighbor of its peak is optimal. Otherwise a bound is.
    """
    items = nest.items
    sensitivity, low, high = items[item, SENSITIVITY], items[item, LOWER], items[item, UPPER]
    low_weight, high_weight = items[item, LOWER_WEIGHT], items[item, UPPER_WEIGHT]
    if sensitivity > (1 if nest.is_log_price else 0):
        unconstrained_price = (
            break_even * sensitivity / (sensitivity - 1) if nest.is_log_price else break_even + 1 / sensitivity
        )
        if unconstrained_price <= low:
            return low, low_weight
        if unconstrained_price >= high:
            return high, high_weight
        if nest.endings.size == 0:
            return unconstrained_price, compute_weight(nest, item, unconstrained_price)
        low, high = find_adjacent_prices(nest, unconstrained_price)
        low, high = max(low, items[item, LOWER]), min(high, items[item, UPPER])
        low_weight, high_weight = compute_weight(nest, item, low), compute_weight(nest, item, high)
    if high_weight * (high - break_even) > low_weight * (low - break_even):
        return high, high_weight
    return low, low_weight


@jit_force_inline
def compute_attraction(objective: Objective, weight: float) -> float:
    return math.exp(objective.dissimilarity * (math.log(weight) + objective.log_scale))


@jit_force_inline
def compute_weight(nest: Nest, item: int, price: float) -> float:
    term = math.log(price) if nest.is_log_price else price
    return math.exp(nest.items[item, UTILITY] - nest.items[item, SENSITIVITY] * term)


@jit_subroutine
def find_adjacent_prices(nest: Nest, price: float) -> tuple[float, float]:
    """Return the largest allowed price up to `price`, and the next one. Without endings, both are `price`."""
    below, above = (-math.inf, math.inf) if nest.endings.size else (price, price)
    for index in range(nest.endings.size):
        ending = nest.endings[index]
        floor = math.floor((price - ending) / nest.step + GRID_TOLERANCE) * nest.step + ending
        below, above = max(below, floor), min(above, floor + nest.step)
    return below, above
