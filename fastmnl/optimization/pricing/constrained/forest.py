"""Maximize a separable function under the pair rules of a forest, by max-sum dynamic programming."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_kernel
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.pricing.constrained.markets import Grid
from fastmnl.optimization.pricing.options import PRICE_SEARCH


class Pairs(NamedTuple):
    """price[first] <= ratio * price[second] + offset, if both items are offered. Ratios are positive."""

    first: IntArray
    second: IntArray
    ratios: FloatArray
    offsets: FloatArray


class Forest(NamedTuple):
    """A window is the range of one item's options that is compatible with a price of an adjacent item."""

    order: IntArray  # parents precede their children
    parents: IntArray  # -1 for a root
    components: IntArray  # by item
    parent_windows: IntArray  # by option, shape (option_count, 2)
    child_windows: IntArray  # by child, and then by the parent's option
    child_offsets: IntArray  # each child's first row of `child_windows`


def build_forest(grid: Grid, pairs: Pairs) -> tuple[Forest, BoolArray]:
    """Return a forest of the pairs, and a mask of the pairs that it leaves out."""
    order, parents, components = _build_trees(grid.starts.size - 1, pairs)
    is_in_forest = (parents[pairs.first] == pairs.second) | (parents[pairs.second] == pairs.first)
    pairs = Pairs._make(values[is_in_forest] for values in pairs)
    starts, option_count = grid.starts, grid.items.size
    window_counts = np.where(parents >= 0, np.diff(starts)[parents], 0)
    offsets = window_counts.cumsum() - window_counts
    # The parent windows, and then the child windows. Each starts as all the prices of the adjacent item.
    neighbors = np.append(parents[grid.items], np.arange(parents.size).repeat(window_counts))
    lows, highs = starts[neighbors] + 1, starts[neighbors + 1]

    def find_windows(options: IntArray, adjacent_items: IntArray) -> IntArray:
        items = grid.items[options]
        child_rows = option_count + offsets[adjacent_items] + options - starts[items]
        return np.where(parents[items] == adjacent_items, options, child_rows)

    (first_pairs, first_options), (second_pairs, second_options) = (_list_options(grid, items) for items in pairs[:2])
    # Complex numbers sort lexicographically, so one search serves all pairs.
    first_keys = first_pairs + 1j * grid.prices[first_options]
    limits = pairs.ratios[second_pairs] * grid.prices[second_options] + pairs.offsets[second_pairs]
    second_keys = second_pairs + 1j * limits
    first_items, second_items = pairs.first[second_pairs], pairs.second[first_pairs]
    allowed_counts = first_keys.searchsorted(second_keys, "right") - first_pairs.searchsorted(second_pairs)
    np.minimum.at(highs, find_windows(second_options, first_items), starts[first_items] + 1 + allowed_counts)
    excluded_counts = second_keys.searchsorted(first_keys) - second_pairs.searchsorted(first_pairs)
    np.maximum.at(lows, find_windows(first_options, second_items), starts[second_items] + 1 + excluded_counts)
    parent_windows, child_windows = np.split(np.column_stack([lows, highs]), [option_count])
    return Forest(order, parents, components, parent_windows, child_windows, offsets), ~is_in_forest


def _build_trees(item_count: int, pairs: Pairs) -> tuple[IntArray, IntArray, IntArray]:
    """Return the fields `order`, `parents` and `components` of a `Forest`, by Kruskal's algorithm."""
    edges = Counter(zip(np.minimum(*pairs[:2]).tolist(), np.maximum(*pairs[:2]).tolist(), strict=True))
    labels, members, neighbors = list(range(item_count)), dict[int, list[int]](), defaultdict(list)
    # An edge with more rules, such as an equality, is the tighter one.
    for (first, second), _ in edges.most_common():
        left, right = (members.get(labels[item], [item]) for item in (first, second))
        if labels[first] != labels[second] and len(left) + len(right) <= PRICE_SEARCH.max_component_size:
            members[labels[second]] = left + right
            for item in left:
                labels[item] = labels[second]
            neighbors[first].append(second)
            neighbors[second].append(first)
    _, roots, components = np.unique(labels, return_index=True, return_inverse=True)
    order, parents = roots.tolist(), [-1] * item_count
    for parent in order:
        for child in neighbors.get(parent, ()):
            if child != parents[parent]:
                order.append(child)
                parents[child] = parent
    return np.array(order), np.array(parents), components


def _list_options(grid: Grid, items: IntArray) -> tuple[IntArray, IntArray]:
    """Return each priced option of `items`: the index into `items`, and the option."""
    counts = np.diff(grid.starts)[items] - 1
    indices = np.arange(items.size).repeat(counts)
    return indices, np.arange(indices.size) + (grid.starts[items + 1] - counts.cumsum())[indices]


def maximize_separable(grid: Grid, forest: Forest, scores: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return a best solution, and for each option the best total of its component with that option."""
    solution, marginals = np.empty_like(forest.order), scores.copy()
    order, parents, _, parent_windows, child_windows, offsets = forest
    messages, workspace, queue = np.empty(len(child_windows)), np.empty(scores.size), np.empty(scores.size, np.int64)
    _run_max_sum(
        grid.starts,
        order,
        parents,
        parent_windows,
        child_windows,
        offsets,
        marginals,
        solution,
        messages,
        workspace,
        queue,
    )
    return solution, marginals


@jit_kernel
def _run_max_sum(
    starts: IntArray,
    order: IntArray,
    parents: IntArray,
    parent_windows: IntArray,
    child_windows: IntArray,
    offsets: IntArray,
    beliefs: FloatArray,
    solution: IntArray,
    messages: FloatArray,
    workspace: FloatArray,
    queue: IntArray,
) -> None:
    for position in range(order.size - 1, -1, -1):
        item = order[position]
        parent = parents[item]
        if parent >= 0:
            first, count, offset = starts[parent], starts[parent + 1] - starts[parent], offsets[item]
            _fill_window_maxima(beliefs, starts[item], starts[item + 1], child_windows, offset, count, messages, queue)
            for index in range(count):
                beliefs[first + index] += messages[offset + index]
    for item in order:
        parent, start, end = parents[item], starts[item], starts[item + 1]
        low, high = start, end
        if parent >= 0 and solution[parent] > starts[parent]:
            window = offsets[item] + solution[parent] - starts[parent]
            low, high = child_windows[window, 0], child_windows[window, 1]
        solution[item] = start
        for option in range(low, high):
            if beliefs[option] > beliefs[solution[item]]:
                solution[item] = option
        if parent >= 0:
            for option in range(starts[parent], starts[parent + 1]):
                message = messages[offsets[item] + option - starts[parent]]
                workspace[option] = beliefs[option] - message if message > -math.inf else message
            _fill_window_maxima(
                workspace, starts[parent], starts[parent + 1], parent_windows, start, end - start, workspace, queue
            )
            for option in range(start, end):
                beliefs[option] += workspace[option]


@jit_kernel
def _fill_window_maxima(
    values: FloatArray,
    start: int,
    end: int,
    windows: IntArray,
    offset: int,
    count: int,
    out: FloatArray,
    queue: IntArray,
) -> None:
    """Write the maxima of one item's `values` over `count` ascending windows. An absence is compatible with all."""
    out[offset] = values[start]
    for option in range(start, end):
        if values[option] > out[offset]:
            out[offset] = values[option]
    head, tail, option = 0, 0, start + 1
    for index in range(offset + 1, offset + count):
        while option < windows[index, 1]:
            while tail > head and values[queue[tail - 1]] <= values[option]:
                tail -= 1
            queue[tail] = option
            tail += 1
            option += 1
        while head < tail and queue[head] < windows[index, 0]:
            head += 1
        out[index] = values[queue[head]] if head < tail and values[queue[head]] > values[start] else values[start]
