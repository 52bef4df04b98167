"""Maximize V^(g - 1) (N - t V) minus the item penalties in each nest, by depth-first search over intervals of V.

A selection at a slope gives a line above all points (V, N) of the nest, and so a bound over an interval. The slope is
that of the chord between two points on either side, so the search walks the upper convex hull. For g <= 1, without
penalties, a nonnegative optimum is a vertex of the hull, and nothing else is needed. Otherwise an edge may stay above
the incumbent, and the search branches on the size or on an item in which its two vertices differ.

Penalties enter a selection divided by x = V^(g - 1). Its value is convex in x, so interpolation between the two ends of
the interval bounds it.
"""

import math

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_kernel, jit_subroutine
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.nested.selection import (
    COST,
    EXCLUDED,
    FREE,
    INCLUDED,
    LOWER,
    LOWER_WEIGHT,
    MIN_WEIGHT,
    PENALTY,
    PRICE,
    STATUS,
    UPPER,
    UPPER_WEIGHT,
    WEIGHT,
    Nest,
    Objective,
    Point,
    compute_attraction,
    compute_weight,
    find_adjacent_prices,
    select_items,
)
from fastmnl.optimization.nested.sweep import SWEEP_SHAPE, can_sweep, sweep_nest

DISSIMILARITY, LOG_SCALE, OUTSIDE_WEIGHT, LAST_REVENUE, LAST_SCALE = range(5)
"""The columns of the nest table. Weights are relative to exp(LOG_SCALE). The last N / V and 1 / x are a warm start."""
NUMERATOR, ATTRACTION, SIZE, VALUE, BOUND, OPEN_COUNT = range(6)
"""The columns of the results. NUMERATOR is A_n, VALUE is the objective, and OPEN_COUNT counts unexplored nodes."""

# A row of the stack: an interval of V, the restriction of an item, if any, and a point on either side of the interval.
# A slope marks a node with a new restriction, whose points are not yet known.
_LOW, _HIGH, _BOUND, _DEPTH, _ITEM, _STATUS, _LOWER, _UPPER, _SLOPE, _MIN_SIZE, _MAX_SIZE, _LEFT = range(12)
_RIGHT = _LEFT + len(Point._fields)
STACK_WIDTH = _RIGHT + len(Point._fields)
_EXTREME_SLOPE = 1e280
_EXTREME_PENALTY_SCALE = 1e-100
"""With these, a selection minimizes or maximizes V, and penalties decide only for items of weight 0."""
_MAX_PENALTY_SCALE = 1e150
_MAX_SLACK_RATIO = 16
"""An interval is bisected only if a few bisections can prune it, which needs a slack below this times the deficit."""
_WEIGHT_TOLERANCE = 1e-13
_ROUNDING_ERROR = 4e-16


@jit_kernel
def solve_nests(
    items: FloatArray,
    statuses: np.ndarray,
    penalties: FloatArray,
    starts: IntArray,
    nests: FloatArray,
    size_limits: IntArray,
    is_selected: BoolArray,
    endings: FloatArray,
    step: float,
    is_log_price: bool,
    threshold: float,
    tolerances: tuple[float, float],
    node_limit: int,
    stack: FloatArray,
    prices: FloatArray,
    results: FloatArray,
) -> int:
    """Fill `results` and `prices` (NaN if not offered) for the selected nests. Return the number of item visits.

    `tolerances` holds the relative and the absolute optimality tolerance of each nest.
    """
    max_count = 0
    for index in range(is_selected.size):
        max_count = max(max_count, starts[index + 1] - starts[index])
    candidates, indices = np.empty((max_count, WEIGHT + 1)), np.empty(max_count, np.int64)
    scores, best_prices, weights = np.empty(max_count), np.empty(max_count), np.empty(max_count)
    trail, node_size_limits, table = np.empty((len(stack), 4)), np.empty(2), np.empty(SWEEP_SHAPE)
    visit_count = 0
    for index in range(is_selected.size):
        if not is_selected[index]:
            continue
        start, end = starts[index], starts[index + 1]
        dissimilarity, outside_weight = nests[index, DISSIMILARITY], nests[index, OUTSIDE_WEIGHT]
        objective = Objective(dissimilarity, nests[index, LOG_SCALE], threshold)
        root, result = stack[0], results[index]
        root[_SLOPE] = dissimilarity * threshold + (1 - dissimilarity) * nests[index, LAST_REVENUE]
        root[_MIN_SIZE], root[_MAX_SIZE] = size_limits[0, index], size_limits[1, index]
        min_scale = -1.0
        if dissimilarity <= 1 and outside_weight == 0 and root[_MIN_SIZE] <= 0:
            columns = (items[start:end], statuses[start:end], penalties[start:end])
            min_scale = _bound_penalty_scale(
                *columns, objective, root[_SLOPE], nests[index, LAST_SCALE], root[_MAX_SIZE]
            )
        count = 0
        for item in range(start, end):
            prices[item] = math.nan
            max_score = items[item, LOWER_WEIGHT] * (items[item, UPPER] - items[item, COST] - threshold)
            if statuses[item] != EXCLUDED and (min_scale < 0 or max_score > min_scale * penalties[item]):
                for column in range(STATUS):
                    candidates[count, column] = items[item, column]
                candidates[count, STATUS], candidates[count, PENALTY] = statuses[item], penalties[item]
                indices[count] = item
                count += 1
        nest = Nest(candidates, scores[:count], endings, step, is_log_price, outside_weight, node_size_limits)
        if min_scale >= 0 and can_sweep(nest):
            numerator, attraction, size, set_count = sweep_nest(nest, objective, root[_MAX_SIZE], table, best_prices)
            result[NUMERATOR], result[ATTRACTION], result[SIZE], result[OPEN_COUNT] = numerator, attraction, size, 0
            result[VALUE] = result[BOUND] = numerator - threshold * attraction - size * candidates[0, PENALTY]
            visit_count += 4 * set_count
        else:
            workspaces = (stack, trail, weights, best_prices, result)
            visit_count += _search_nest(nest, objective, tolerances, node_limit, *workspaces) * (count + 10)
        if result[ATTRACTION] > 0:
            weight = math.exp(math.log(result[ATTRACTION]) / dissimilarity - objective.log_scale)
            nests[index, LAST_REVENUE] = result[NUMERATOR] / result[ATTRACTION]
            nests[index, LAST_SCALE] = weight / result[ATTRACTION]
        for candidate in range(count if result[VALUE] > -math.inf else 0):
            prices[indices[candidate]] = best_prices[candidate]
    return visit_count


@jit_subroutine
def _bound_penalty_scale(
    items: FloatArray,
    statuses: np.ndarray,
    penalties: FloatArray,
    objective: Objective,
    slope: float,
    scale: float,
    max_size: float,
) -> float:
    """Return a lower bound on 1 / x at the optimum of a nest that can be empty, or -1 if screening is not valid.

    For g <= 1, an item adds at most x w (r - t) to a positive objective, which must exceed its penalty. A selection at
    `slope` and `scale` gives a value that the optimum reaches, and so a minimum V.
    """
    dissimilarity, log_scale, threshold = objective
    weight = gain = penalty = max_gain = size = 0.0
    min_penalty = math.inf
    for item in range(statuses.size):
        if statuses[item] == INCLUDED or penalties[item] < 0:
            return -1.0
        margin = items[item, UPPER] - items[item, COST]
        max_gain, min_penalty = max(max_gain, margin - threshold), min(min_penalty, penalties[item])
        if items[item, UPPER_WEIGHT] * (margin - slope) > scale * penalties[item] and statuses[item] == FREE:
            weight += items[item, UPPER_WEIGHT]
            gain += items[item, UPPER_WEIGHT] * (margin - threshold)
            penalty += penalties[item]
            size += 1
    value = compute_attraction(objective, weight) * gain / weight - penalty if weight and size <= max_size else 0.0
    min_attraction = (max(value, 0.0) + min_penalty) / max_gain
    if not 0 < min_attraction < math.inf:
        return 0.0
    return math.exp(math.log(min_attraction) * (1 / dissimilarity - 1) - log_scale) * (1 - 1e-9)


@jit_subroutine
def _search_nest(
    nest: Nest,
    objective: Objective,
    tolerances: tuple[float, float],
    node_limit: int,
    stack: FloatArray,
    trail: FloatArray,
    saved_prices: FloatArray,
    best_prices: FloatArray,
    result: FloatArray,
) -> int:
    """Fill `result` and `best_prices`, and return the node count. `trail` is the undo log of item restrictions."""
    dissimilarity, _, threshold = objective
    min_weight, max_gain, min_penalty, has_penalties = _summarize_items(nest, threshold)
    result[NUMERATOR] = result[ATTRACTION] = result[SIZE] = 0.0
    result[VALUE] = bound = -math.inf
    stack[0, _LOW], stack[0, _HIGH], stack[0, _BOUND], stack[0, _DEPTH] = min_weight, math.inf, math.inf, 0
    stack[0, _ITEM] = -1
    size, depth, node_count = 1, 0, 0
    while size and node_count < node_limit and max(size, depth) + 2 < len(stack):
        size -= 1
        node = stack[size]
        if node[_BOUND] <= _get_cutoff(result, threshold, tolerances):
            bound = max(bound, node[_BOUND])
            continue
        node_count += 1
        while depth > node[_DEPTH]:
            depth -= 1
            _restrict_item(nest, int(trail[depth, 0]), trail[depth, 1], trail[depth, 2], trail[depth, 3])
        if node[_ITEM] >= 0:
            item = int(node[_ITEM])
            trail[depth, 0], trail[depth, 1] = item, nest.items[item, STATUS]
            trail[depth, 2], trail[depth, 3] = nest.items[item, LOWER], nest.items[item, UPPER]
            _restrict_item(nest, item, node[_STATUS], node[_LOWER], node[_UPPER])
            depth += 1
        nest.size_limits[0], nest.size_limits[1] = node[_MIN_SIZE], node[_MAX_SIZE]
        slope = node[_SLOPE]
        is_new = not math.isnan(slope)
        node[_DEPTH], node[_ITEM], node[_SLOPE] = depth, -1, math.nan
        if is_new:
            left = _evaluate_point(nest, objective, _EXTREME_SLOPE, _EXTREME_PENALTY_SCALE, best_prices, result)
            if math.isnan(left.weight):
                continue
            _store_point(node, _LEFT, left)
            right = _evaluate_point(nest, objective, -_EXTREME_SLOPE, _EXTREME_PENALTY_SCALE, best_prices, result)
            _store_point(node, _RIGHT, right)
        left, right = _load_point(node, _LEFT), _load_point(node, _RIGHT)
        low, high = max(node[_LOW], left.weight), min(node[_HIGH], right.weight)
        min_attraction = (result[VALUE] + min_penalty) / max_gain
        if max_gain > 0 and min_attraction > 0:
            low = max(low, math.exp(math.log(min_attraction) / dissimilarity - objective.log_scale) * (1 - 1e-9))
        if low > high * (1 + _WEIGHT_TOLERANCE):
            continue
        node[_LOW], node[_HIGH] = low, high

        low_scale = high_scale = 0.0
        if has_penalties:
            low_scale = min(low / compute_attraction(objective, low), _MAX_PENALTY_SCALE)
            high_scale = min(high / compute_attraction(objective, high), _MAX_PENALTY_SCALE)
        scale = math.sqrt(low_scale) * math.sqrt(high_scale)
        width = right.weight - left.weight
        if not is_new:
            rise = right.numerator - left.numerator - scale * (right.penalty - left.penalty)
            slope = rise / width if width > 0 else threshold
        point = _evaluate_point(nest, objective, slope, max(low_scale, high_scale), best_prices, result)
        intercept, constant = point.intercept, -point.penalty
        min_size, max_size = min(left.size, right.size), max(left.size, right.size)
        if low_scale != high_scale:
            small, large = min(low_scale, high_scale), max(low_scale, high_scale)
            other = _evaluate_point(nest, objective, slope, small, best_prices, result)
            excess = other.intercept - point.intercept - small * (other.penalty - point.penalty)
            increase = max(min(excess / (1 - small / large), other.intercept - point.intercept), 0.0)
            intercept, constant = intercept + increase, constant - increase / large
            if min_size == max_size:
                min_size, max_size = min(point.size, other.size), max(point.size, other.size)
            if other.intercept - scale * other.penalty > point.intercept - scale * point.penalty:
                point = other
        line_bound, maximizer = _maximize_on_line(objective, slope, intercept, low, high)
        line_bound += constant
        node[_BOUND] = min(node[_BOUND], line_bound)
        if node[_BOUND] <= _get_cutoff(result, threshold, tolerances):
            bound = max(bound, node[_BOUND])
            continue

        sibling = stack[size + 1]
        for column in range(STACK_WIDTH):
            sibling[column] = node[column]
        if has_penalties and not is_new and max_size == min_size + 1:
            # A fraction of an item would pay only that fraction of its penalty.
            node[_MAX_SIZE], sibling[_MIN_SIZE] = min_size, max_size
            node[_SLOPE] = sibling[_SLOPE] = slope
            size += 2
            continue
        if low * (1 + _WEIGHT_TOLERANCE) < point.weight < high * (1 - _WEIGHT_TOLERANCE):
            # The side toward which the objective rises goes on top.
            is_left_better = dissimilarity * threshold + (1 - dissimilarity) * point.numerator / point.weight > slope
            first, second = (sibling, node) if is_left_better else (node, sibling)
            first[_HIGH] = second[_LOW] = point.weight
            _store_point(first, _RIGHT, point)
            _store_point(second, _LEFT, point)
            for child in (first, second):
                child_bound = _maximize_on_line(objective, slope, intercept, child[_LOW], child[_HIGH])[0] + constant
                child[_BOUND] = min(child[_BOUND], child_bound)
            size += 2
            continue
        # The bound exceeds the incumbent because of the chord itself, a point above it, or the interpolation in x.
        fraction, attraction = (maximizer - left.weight) / width, compute_attraction(objective, maximizer)
        chord_value = attraction * (
            (left.numerator + fraction * (right.numerator - left.numerator)) / maximizer - threshold
        )
        slack = line_bound - chord_value + left.penalty + fraction * (right.penalty - left.penalty)
        line_value = point.numerator - left.numerator - slope * (point.weight - left.weight)
        line_value -= scale * (point.penalty - left.penalty)
        deficit = result[VALUE] - line_bound + slack  # of the chord, below the incumbent
        is_loose = slack > 0.3 * (line_bound - result[VALUE])
        side, replaced = (_LEFT, left) if point.weight <= low * (1 + _WEIGHT_TOLERANCE) else (_RIGHT, right)
        is_distinct = point.weight != replaced.weight or point.numerator != replaced.numerator
        is_distinct |= point.penalty != replaced.penalty
        if is_new or (is_loose and is_distinct and line_value * attraction > 0.1 * slack * maximizer):
            _store_point(node, side, point)
            size += 1
        elif abs(low_scale / high_scale - 1) > 0.01 and 0 < slack < _MAX_SLACK_RATIO * deficit:
            node[_HIGH] = sibling[_LOW] = math.sqrt(low) * math.sqrt(high)
            size += 2
        elif has_penalties and min_size < max_size:
            node[_MAX_SIZE] = (min_size + max_size) // 2
            sibling[_MIN_SIZE] = node[_MAX_SIZE] + 1
            node[_SLOPE] = sibling[_SLOPE] = slope
            size += 2
        elif _branch_on_item(nest, left, right, saved_prices, node, sibling):
            node[_SLOPE] = sibling[_SLOPE] = slope
            size += 2
        else:
            bound = max(bound, node[_BOUND])
    for index in range(size):
        bound = max(bound, stack[index, _BOUND])
    result[BOUND], result[OPEN_COUNT] = max(bound, result[VALUE]), size
    return node_count


@jit_subroutine
def _summarize_items(nest: Nest, threshold: float) -> tuple[float, float, float, bool]:
    """Return a nonempty set's minimum V, maximum N / V - t and minimum penalty, and whether there are penalties."""
    min_weight, max_margin = (nest.outside_weight, 0.0) if nest.outside_weight else (math.inf, -math.inf)
    min_penalty, total_bonus, has_penalties = math.inf, 0.0, False
    for item in range(nest.scores.size):
        row = nest.items[item]
        if row[LOWER_WEIGHT] > 0:
            min_weight = min(min_weight, max(row[UPPER_WEIGHT], MIN_WEIGHT))
        max_margin = max(max_margin, row[UPPER] - row[COST])
        min_penalty, total_bonus = min(min_penalty, row[PENALTY]), total_bonus + min(row[PENALTY], 0.0)
        has_penalties |= row[PENALTY] != 0
    return min_weight, max_margin - threshold, total_bonus if total_bonus else min_penalty, has_penalties


@jit_force_inline
def _get_cutoff(result: FloatArray, threshold: float, tolerances: tuple[float, float]) -> float:
    magnitude = abs(result[NUMERATOR]) + abs(threshold) * result[ATTRACTION]
    return result[VALUE] + max((tolerances[0] + _ROUNDING_ERROR) * magnitude, tolerances[1])


@jit_subroutine
def _evaluate_point(
    nest: Nest, objective: Objective, slope: float, penalty_scale: float, best_prices: FloatArray, result: FloatArray
) -> Point:
    """Run `select_items`, and update the incumbent."""
    point = select_items(nest, slope, penalty_scale)
    attraction = compute_attraction(objective, point.weight)
    mean_revenue = point.numerator / point.weight if point.weight else 0.0
    value = attraction * (mean_revenue - objective.threshold) - point.penalty
    if value > result[VALUE]:
        result[NUMERATOR], result[ATTRACTION], result[VALUE] = attraction * mean_revenue, attraction, value
        result[SIZE] = point.size
        for item in range(nest.scores.size):
            best_prices[item] = nest.items[item, PRICE]
    return point


@jit_subroutine
def _maximize_on_line(
    objective: Objective, slope: float, intercept: float, low: float, high: float
) -> tuple[float, float]:
    """Return the maximum of the objective on N = intercept + slope V, for V from `low` to `high`, and its V."""
    dissimilarity, _, threshold = objective
    stationary = intercept * (1 - dissimilarity) / (dissimilarity * (slope - threshold))
    maximum, maximizer = -math.inf, low
    for weight in (low, high, stationary):
        if weight == low or low < weight <= high:
            value = compute_attraction(objective, weight) * (slope - threshold + intercept / weight)
            if value > maximum:
                maximum, maximizer = value, weight
    return maximum, maximizer


@jit_subroutine
def _branch_on_item(
    nest: Nest, left: Point, right: Point, left_prices: FloatArray, first: FloatArray, second: FloatArray
) -> bool:
    """Restrict the item whose weight differs most between two points. Return whether there is one."""
    items = nest.items
    select_items(nest, left.slope, left.penalty_scale)
    for item in range(nest.scores.size):
        left_prices[item] = items[item, PRICE]
    select_items(nest, right.slope, right.penalty_scale)
    best, max_difference = -1, -1.0
    for item in range(nest.scores.size):
        price, other_price = left_prices[item], items[item, PRICE]
        if math.isnan(price) != math.isnan(other_price) or abs(price - other_price) > 1e-12 * abs(price):
            difference = abs(items[item, WEIGHT] - (0.0 if math.isnan(price) else compute_weight(nest, item, price)))
            if items[item, PENALTY] != 0 and math.isnan(price) != math.isnan(other_price):
                # This also settles a penalty, so it precedes a difference in price, as weights are at most 1.
                difference += 1
            if difference > max_difference:
                best, max_difference = item, difference
    if best < 0:
        return False
    for node in (first, second):
        node[_ITEM], node[_STATUS], node[_LOWER], node[_UPPER] = best, INCLUDED, items[best, LOWER], items[best, UPPER]
    if items[best, STATUS] == FREE:
        first[_STATUS] = EXCLUDED
    else:
        first[_UPPER], second[_LOWER] = find_adjacent_prices(nest, (left_prices[best] + items[best, PRICE]) / 2)
    return True


@jit_subroutine
def _restrict_item(nest: Nest, item: int, status: float, lower: float, upper: float) -> None:
    row = nest.items[item]
    row[STATUS], row[LOWER], row[UPPER] = status, lower, upper
    row[LOWER_WEIGHT], row[UPPER_WEIGHT] = compute_weight(nest, item, lower), compute_weight(nest, item, upper)


@jit_force_inline
def _store_point(node: FloatArray, start: int, point: Point) -> None:
    for index, value in enumerate(point):
        node[start + index] = value


@jit_force_inline
def _load_point(node: FloatArray, start: int) -> Point:
    row = node[start:]
    return Point(row[0], row[1], row[2], row[3], row[4], row[5], row[6])
