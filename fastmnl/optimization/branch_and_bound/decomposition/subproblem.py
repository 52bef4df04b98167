"""A valid bound on one segment's maximum of revenue minus penalties, by depth-first branch and bound.

A node restricts the total weight D to an interval [a, b]. For any threshold t,

    N / D = t + (N - t D) / D <= t + max((N - t D) / a, (N - t D) / b).

Both terms are linear in the set, so each is maximized by a top-K selection. The bound is convex in t, and a cutting
plane method minimizes it. A node is split on the interval, or on an item that is far heavier than its width.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.problem import ROUNDING_ERROR

MAX_STEP_FACTOR = 4
"""A subproblem stops after this many times its target steps."""
_MAX_CUT_COUNT = 8
_MAX_SPLIT_DEPTH = 100
_MIN_WEIGHT_RATIO = 6
"""An item is branched on only if its weight is this many times the width of the interval."""
_POLYAK_FACTOR = 1.2
_FILTER_TOLERANCE_RATIO = 15
"""A candidate is dropped only this many tolerances below the best value, which keeps the forced bounds useful."""
_MIN_RELATIVE_WIDTH = 1e-9
_STEPS_PER_SELECTION = 20
_STEPS_PER_SELECTED_ITEM = 10
_NONE = -1


class Subproblem(NamedTuple):
    """Select from `min_size` to `capacity` of a node's free items for one segment."""

    revenues: FloatArray  # shape (free_count,)
    weights: FloatArray  # shape (free_count,)
    numerator: float  # of the included items
    total_weight: float  # of the included items and the outside option
    min_revenue: float  # a lower bound on the revenue of every set
    min_size: int
    capacity: int


class Workspace(NamedTuple):
    """The scratch arrays of one thread. A candidate is a free item that an optimal set may contain."""

    indices: IntArray  # each candidate's index among the free items
    revenues: FloatArray  # of each candidate, as are the next two
    weights: FloatArray
    penalties: FloatArray
    forced_bounds: FloatArray  # of each free item: a bound on the sets that contain it
    best_set: IntArray  # indices among the free items
    path: IntArray  # the items that branching has included
    heap: IntArray  # the selected candidates
    heap_scores: FloatArray
    light_set: IntArray  # the selection whose cut has a positive slope
    heavy_set: IntArray  # the selection whose cut has a negative slope
    marks: IntArray  # of each candidate; zero between uses
    stack: FloatArray  # the open nodes, one `_Node` per row


class _Node(NamedTuple):
    candidate_count: int  # the node's candidates are a prefix of the workspace's
    included_count: int
    numerator: float
    total_weight: float
    penalty: float
    low_weight: float
    high_weight: float
    threshold: float


class _Cut(NamedTuple):
    """The maximum of the linear bound at one end of the interval, as a function of the threshold."""

    value: float
    slope: float
    min_score: float  # forcing in an item with a lower score lowers `value` by the difference
    size: int  # of the selection
    set_value: float  # the selection's true objective


def create_workspace(free_count: int, capacity: int) -> Workspace:
    indices, best_set, path, heap, light_set, heavy_set, marks = np.zeros((7, free_count), np.int64)
    revenues, weights, penalties, forced_bounds, heap_scores = np.empty((5, free_count))
    stack = np.empty((capacity + _MAX_SPLIT_DEPTH, len(_Node._fields)))
    return Workspace(
        indices, revenues, weights, penalties, forced_bounds, best_set, path, heap, heap_scores, light_set, heavy_set,
        marks, stack,
    )  # fmt: skip


@jit_force_inline
def compute_max_gain(subproblem: Subproblem, index: int) -> float:
    """Bound the revenue that the item at `index` adds to any set. Infinite if `min_size` may require the item."""
    weight = subproblem.weights[index]
    gain = weight * (subproblem.revenues[index] - subproblem.min_revenue) / (subproblem.total_weight + weight)
    return math.inf if subproblem.min_size > 0 else gain * (1 + ROUNDING_ERROR)


@jit_subroutine
def collect_candidates(subproblem: Subproblem, penalties: FloatArray, workspace: Workspace) -> int:
    """Copy the items whose gain can exceed their penalty to `workspace`, and return their count."""
    for index in range(penalties.size):
        workspace.heap_scores[index] = compute_max_gain(subproblem, index) - penalties[index]
    count = 0
    for index in range(penalties.size):
        workspace.indices[count] = index
        count += workspace.heap_scores[index] > 0
    for position in range(count):
        index = workspace.indices[position]
        workspace.revenues[position] = subproblem.revenues[index]
        workspace.weights[position] = subproblem.weights[index]
        workspace.penalties[position] = penalties[index]
    return count


@jit_subroutine
def bound_subproblem(
    subproblem: Subproblem,
    penalties: FloatArray,
    workspace: Workspace,
    known_value: float,
    tolerance: float,
    target_steps: float,
) -> tuple[float, int, int]:
    """Return an upper bound, the size of `workspace.best_set` (-1 if no set exceeds `known_value`) and the step count.

    Also fill `workspace.forced_bounds`. Nodes are pruned within `tolerance` of the best value. The tolerance grows
    after `target_steps`, and is infinite from `MAX_STEP_FACTOR` times that.
    """
    candidate_count = collect_candidates(subproblem, penalties, workspace)
    max_penalty = 0.0
    for position in range(candidate_count):
        max_penalty = max(max_penalty, abs(workspace.penalties[position]))
    workspace.forced_bounds[:] = -math.inf
    numerator, total_weight = subproblem.numerator, subproblem.total_weight
    root = _Node(candidate_count, 0, numerator, total_weight, 0.0, 0.0, math.inf, numerator / total_weight)
    open_count = _push_node(workspace, 0, root)
    best_value = known_value
    best_size = _NONE
    bound = -math.inf
    steps = 2 * penalties.size
    while open_count > 0:
        open_count -= 1
        node = _clip_interval(subproblem, workspace, _read_node(workspace, open_count))
        steps += 4 * node.candidate_count + _STEPS_PER_SELECTION
        if node.low_weight > node.high_weight:
            continue
        step_ratio = max(steps / target_steps, 1.0)
        margin = tolerance * step_ratio**4 if step_ratio < MAX_STEP_FACTOR else math.inf
        node, low_cut, high_cut, branch_position, best_value, best_size, cut_steps = _minimize_bound(
            subproblem, workspace, node, best_value, best_size, margin
        )
        steps += cut_steps
        node_bound = max(low_cut.value, high_cut.value)
        width = node.high_weight - node.low_weight
        is_narrow = width <= _MIN_RELATIVE_WIDTH * node.high_weight
        splits_interval = not is_narrow and (
            branch_position == _NONE or workspace.weights[branch_position] < _MIN_WEIGHT_RATIO * width
        )
        is_leaf = (
            not node_bound > best_value + margin
            or open_count + 2 > len(workspace.stack)
            or (branch_position == _NONE and is_narrow)
        )
        cutoff = best_value - _FILTER_TOLERANCE_RATIO * tolerance
        if is_leaf:
            bound = max(bound, node_bound)
            _filter_candidates(workspace, node, low_cut, high_cut, math.inf)
        elif splits_interval:
            count = _filter_candidates(workspace, node, low_cut, high_cut, cutoff)
            open_count = _split_interval(workspace, open_count, node, count)
        else:
            open_count = _split_on_item(workspace, open_count, node, low_cut, high_cut, branch_position, cutoff)
    allowance = 2 * ROUNDING_ERROR * subproblem.capacity * max_penalty
    bound = max(bound, best_value) + allowance
    for index in range(penalties.size):
        gain = compute_max_gain(subproblem, index) - penalties[index]
        forced_bound = workspace.forced_bounds[index] + allowance if gain > 0 else bound + gain * (1 - ROUNDING_ERROR)
        workspace.forced_bounds[index] = min(forced_bound, bound)
    return bound, best_size, steps


@jit_subroutine
def _push_node(workspace: Workspace, open_count: int, node: _Node) -> int:
    row = workspace.stack[open_count]
    row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7] = node
    return open_count + 1


@jit_subroutine
def _read_node(workspace: Workspace, position: int) -> _Node:
    row = workspace.stack[position]
    return _Node(int(row[0]), int(row[1]), row[2], row[3], row[4], row[5], row[6], row[7])


@jit_force_inline
def _swap_candidates(workspace: Workspace, first: int, second: int) -> None:
    workspace.indices[first], workspace.indices[second] = workspace.indices[second], workspace.indices[first]
    workspace.revenues[first], workspace.revenues[second] = workspace.revenues[second], workspace.revenues[first]
    workspace.weights[first], workspace.weights[second] = workspace.weights[second], workspace.weights[first]
    workspace.penalties[first], workspace.penalties[second] = workspace.penalties[second], workspace.penalties[first]


@jit_subroutine
def _clip_interval(subproblem: Subproblem, workspace: Workspace, node: _Node) -> _Node:
    """Drop the candidates that exceed the interval, and clip it to the attainable weights. Empty if infeasible."""
    capacity = subproblem.capacity - node.included_count
    count = node.candidate_count if capacity > 0 else 0
    weight_limit = node.high_weight * (1 + ROUNDING_ERROR) - node.total_weight
    weight_sum = max_weight = 0.0
    for position in range(count - 1, -1, -1):
        weight = workspace.weights[position]
        if weight > weight_limit:
            count -= 1
            _swap_candidates(workspace, position, count)
        else:
            weight_sum += weight
            max_weight = max(max_weight, weight)
    low = max(node.low_weight, node.total_weight * (1 - ROUNDING_ERROR))
    high = min(node.high_weight, (node.total_weight + min(weight_sum, capacity * max_weight)) * (1 + ROUNDING_ERROR))
    if node.included_count + count < subproblem.min_size:
        high = 0.0
    return _Node(count, node.included_count, node.numerator, node.total_weight, node.penalty, low, high, node.threshold)


@jit_subroutine
def _minimize_bound(
    subproblem: Subproblem, workspace: Workspace, node: _Node, best_value: float, best_size: int, margin: float
) -> tuple[_Node, _Cut, _Cut, int, float, int, int]:
    """Minimize the node's bound over the threshold, until it is within `margin` of `best_value` or cannot be.

    Return the node with its best threshold, the cuts at both ends, the candidate to branch on, the updated
    `best_value` and `best_size`, and the step count.
    """
    threshold = best_threshold = node.threshold
    best_low = best_high = low_cut = cut = _Cut(math.inf, 0.0, 0.0, 0, 0.0)
    light_slope = light_intercept = heavy_slope = heavy_intercept = 0.0
    light_size = heavy_size = steps = 0
    for _ in range(_MAX_CUT_COUNT):
        for side in range(2):
            low_cut = cut
            cut = _select_items(subproblem, workspace, node, threshold, node.high_weight if side else node.low_weight)
            steps += node.candidate_count + _STEPS_PER_SELECTED_ITEM * cut.size + _STEPS_PER_SELECTION
            if cut.set_value > best_value:
                best_value = cut.set_value
                best_size = _store_best_set(workspace, node.included_count, cut.size)
            if side == 0 or cut.value > low_cut.value:
                # Where the low end's cut is not the maximum, it is still a valid cut.
                if cut.slope > 0:
                    light_slope, light_intercept, light_size = cut.slope, cut.value - cut.slope * threshold, cut.size
                    _copy_prefix(workspace.heap, workspace.light_set, cut.size)
                else:
                    heavy_slope, heavy_intercept, heavy_size = cut.slope, cut.value - cut.slope * threshold, cut.size
                    _copy_prefix(workspace.heap, workspace.heavy_set, cut.size)
        top_cut = cut if cut.value > low_cut.value else low_cut
        if top_cut.value < max(best_low.value, best_high.value):
            best_low, best_high, best_threshold = low_cut, cut, threshold
        excess = max(best_low.value, best_high.value) - best_value - margin
        if not excess > 0 or top_cut.slope == 0:
            break
        if light_slope > 0 > heavy_slope:
            threshold = (heavy_intercept - light_intercept) / (light_slope - heavy_slope)
            if light_intercept + light_slope * threshold - best_value - margin > excess / 2:
                break
        else:
            # Overshoot the Polyak step, to bracket the minimum.
            threshold -= _POLYAK_FACTOR * (top_cut.value - best_value) / top_cut.slope
    position = _find_heaviest_difference(workspace, light_size, heavy_size)
    count, included_count, numerator, total_weight, penalty, low, high, _ = node
    node = _Node(count, included_count, numerator, total_weight, penalty, low, high, best_threshold)
    return node, best_low, best_high, position, best_value, best_size, steps


@jit_subroutine
def _copy_prefix(source: IntArray, destination: IntArray, size: int) -> None:
    for position in range(size):
        destination[position] = source[position]


@jit_subroutine
def _store_best_set(workspace: Workspace, included_count: int, selected_count: int) -> int:
    _copy_prefix(workspace.path, workspace.best_set, included_count)
    for position in range(selected_count):
        workspace.best_set[included_count + position] = workspace.indices[workspace.heap[position]]
    return included_count + selected_count


@jit_subroutine
def _find_heaviest_difference(workspace: Workspace, light_size: int, heavy_size: int) -> int:
    """Return the heaviest candidate that is in exactly one of the light set and the heavy set, or -1."""
    light_set, heavy_set = workspace.light_set[:light_size], workspace.heavy_set[:heavy_size]
    for selection in (light_set, heavy_set):
        for position in selection:
            workspace.marks[position] += 1
    heaviest = _NONE
    for selection in (light_set, heavy_set):
        for position in selection:
            is_heavier = heaviest == _NONE or workspace.weights[position] > workspace.weights[heaviest]
            if workspace.marks[position] == 1 and is_heavier:
                heaviest = position
            workspace.marks[position] = 0
    return heaviest


@jit_subroutine
def _select_items(subproblem: Subproblem, workspace: Workspace, node: _Node, threshold: float, weight: float) -> _Cut:
    """Maximize t + (N - t D) / `weight` minus the penalties, for t = `threshold`. The selection is in the heap."""
    capacity = subproblem.capacity - node.included_count
    min_size = subproblem.min_size - node.included_count
    scale = 1 / weight
    size = _select_top_scores(workspace, node.candidate_count, threshold, scale, capacity, 0.0)
    min_score = workspace.heap_scores[0] if size == capacity and size > 0 else 0.0
    if size < min_size:
        size = _select_top_scores(workspace, node.candidate_count, threshold, scale, min_size, -math.inf)
        min_score = workspace.heap_scores[0]
    numerator, total_weight, penalty = node.numerator, node.total_weight, node.penalty
    magnitude = abs(numerator)
    for position in workspace.heap[:size]:
        term = workspace.revenues[position] * workspace.weights[position]
        numerator += term
        magnitude += abs(term)
        total_weight += workspace.weights[position]
        penalty += workspace.penalties[position]
    slope = 1 - total_weight * scale
    allowance = ROUNDING_ERROR * (magnitude * scale + abs(threshold) * (1 + total_weight * scale))
    value = numerator * scale + slope * threshold - penalty + allowance
    if size < min_size or not math.isfinite(value):
        return _Cut(math.inf, 0.0, 0.0, 0, -math.inf)
    return _Cut(value, slope, min_score, size, numerator / total_weight - penalty)


@jit_force_inline
def _compute_score(workspace: Workspace, position: np.uint64, threshold: float, scale: float) -> float:
    margin = workspace.revenues[position] - threshold
    return workspace.weights[position] * margin * scale - workspace.penalties[position]


@jit_subroutine
def _select_top_scores(
    workspace: Workspace, candidate_count: int, threshold: float, scale: float, capacity: int, floor: float
) -> int:
    """Select up to `capacity` candidates with the top scores above `floor`. A full selection is a min-heap."""
    size = 0
    for position in range(candidate_count):
        score = _compute_score(workspace, np.uint64(position), threshold, scale)
        if not score > floor:
            continue
        if size == capacity:
            _sift_down(workspace, size, 0, position, score)
        else:
            workspace.heap[size] = position
            workspace.heap_scores[size] = score
            size += 1
            if size < capacity:
                continue
            for parent in range(size // 2 - 1, -1, -1):
                _sift_down(workspace, size, parent, workspace.heap[parent], workspace.heap_scores[parent])
        floor = workspace.heap_scores[0]
    return size


@jit_force_inline
def _sift_down(workspace: Workspace, size: int, parent: int, position: int, score: float) -> None:
    """Replace the heap's entry `parent` by the candidate at `position`, and restore the heap order."""
    heap, scores = workspace.heap, workspace.heap_scores
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        child += child + 1 < size and scores[child + 1] < scores[child]
        if scores[child] >= score:
            break
        heap[parent], scores[parent] = heap[child], scores[child]
        parent = child
    heap[parent], scores[parent] = position, score


@jit_subroutine
def _filter_candidates(workspace: Workspace, node: _Node, low_cut: _Cut, high_cut: _Cut, cutoff: float) -> int:
    """Drop the candidates whose forced bound is at most `cutoff`, and return the remaining count.

    The sets with a dropped candidate are not visited again, so they enter the forced bounds of all candidates here.
    """
    count = node.candidate_count
    scales = 1 / node.low_weight, 1 / node.high_weight
    dropped_low = dropped_high = -math.inf
    for position in range(count - 1, -1, -1):
        low_loss, high_loss = _compute_losses(workspace, position, node.threshold, scales, low_cut, high_cut)
        low, high = low_cut.value - low_loss, high_cut.value - high_loss
        if max(low, high) <= cutoff:
            dropped_low, dropped_high = max(dropped_low, low), max(dropped_high, high)
            _raise_forced_bound(workspace, position, max(low, high))
            count -= 1
            if count != position:
                _swap_candidates(workspace, position, count)
    if count < node.candidate_count:
        for position in range(count):
            low_loss, high_loss = _compute_losses(workspace, position, node.threshold, scales, low_cut, high_cut)
            _raise_forced_bound(workspace, position, max(dropped_low - low_loss, dropped_high - high_loss))
    return count


@jit_force_inline
def _compute_losses(
    workspace: Workspace, position: int, threshold: float, scales: tuple[float, float], low_cut: _Cut, high_cut: _Cut
) -> tuple[float, float]:
    """Compute the reduced costs of forcing in a candidate, at both ends. They add up over several candidates."""
    low_score = _compute_score(workspace, np.uint64(position), threshold, scales[0])
    high_score = _compute_score(workspace, np.uint64(position), threshold, scales[1])
    return max(low_cut.min_score - low_score, 0.0), max(high_cut.min_score - high_score, 0.0)


@jit_force_inline
def _raise_forced_bound(workspace: Workspace, position: int, bound: float) -> None:
    index = np.uint64(workspace.indices[np.uint64(position)])
    workspace.forced_bounds[index] = max(workspace.forced_bounds[index], bound)


@jit_subroutine
def _split_interval(workspace: Workspace, open_count: int, node: _Node, count: int) -> int:
    _, included_count, numerator, total_weight, penalty, low, high, threshold = node
    middle = math.sqrt(low) * math.sqrt(high)
    for child_low, child_high in ((middle, high), (low, middle)):
        child = _Node(count, included_count, numerator, total_weight, penalty, child_low, child_high, threshold)
        open_count = _push_node(workspace, open_count, child)
    return open_count


@jit_subroutine
def _split_on_item(
    workspace: Workspace, open_count: int, node: _Node, low_cut: _Cut, high_cut: _Cut, position: int, cutoff: float
) -> int:
    """Push the children without and with the candidate at `position`, whose other candidates are filtered."""
    count, included_count, numerator, total_weight, penalty, low, high, threshold = node
    weight = workspace.weights[position]
    new_numerator = numerator + workspace.revenues[position] * weight
    new_penalty = penalty + workspace.penalties[position]
    workspace.path[included_count] = workspace.indices[position]
    workspace.forced_bounds[workspace.indices[position]] = math.inf
    _swap_candidates(workspace, position, count - 1)
    rest = _Node(count - 1, included_count, numerator, total_weight, penalty, low, high, threshold)
    count = _filter_candidates(workspace, rest, low_cut, high_cut, cutoff)
    down = _Node(count, included_count, numerator, total_weight, penalty, low, high, threshold)
    up = _Node(count, included_count + 1, new_numerator, total_weight + weight, new_penalty, low, high, threshold)
    return _push_node(workspace, _push_node(workspace, open_count, down), up)
