"""The exact MNL solver for lower and upper limits on a laminar family of sets: Dinkelbach's method (1967).

At a revenue threshold t, the best assortment maximizes the sum of the scores v (r - t). Within each set that sum is
concave in the number of items, so a greedy selection from the leaves to the root is exact: a set commits to the best
items that its lower limit needs, and passes on to its parent only as many others as its upper limit allows.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.constraints.laminar import ROOT, LaminarFamily, find_sets_with_minimum

_INFEASIBLE = -1
_THRESHOLD_MARGIN = 1e-13
"""A threshold is this fraction above the incumbent's revenue, which may round to that of an item of dominant weight."""


class _Workspace(NamedTuple):
    has_minimum: BoolArray  # shape (set_count,): whether a lower limit may need an item whose score is not positive
    scores: FloatArray  # shape (item_count,)
    pools: IntArray  # each set's optional items, from its index in `starts`
    pool_sizes: IntArray  # shape (set_count,)
    committed_counts: IntArray  # shape (set_count,)
    selected: IntArray


def maximize_revenue(revenues: FloatArray, weights: FloatArray, family: LaminarFamily) -> IntArray | None:
    """Return the optimal items in ascending order, or None if infeasible. The no-purchase weight is 1."""
    workspace = _Workspace(
        find_sets_with_minimum(family),
        np.empty(revenues.size),
        np.empty(family.starts[-1], np.int64),
        np.empty_like(family.parents),
        np.empty_like(family.parents),
        np.empty_like(family.free),
    )
    tree = family.free, family.leaves, family.order, family.parents, family.starts, family.limits
    best, best_revenue, threshold = None, -math.inf, 0.0
    while True:
        np.multiply(weights, revenues - threshold, out=workspace.scores)
        size = _select_items(*tree, workspace)
        if size == _INFEASIBLE:
            return None
        items = np.sort(np.concatenate([family.forced, workspace.selected[:size]]))
        offered = weights[items]
        revenue = float((offered * revenues[items]).sum() / (1 + offered.sum()))
        if revenue <= best_revenue:
            # On a tie, the last selection omits the items that add no revenue.
            return items if math.isclose(revenue, best_revenue, rel_tol=1e-15) else best
        best, best_revenue, threshold = items, revenue, revenue + _THRESHOLD_MARGIN * abs(revenue)


@jit_no_allocation
def _select_items(
    free: IntArray,
    leaves: IntArray,
    order: IntArray,
    parents: IntArray,
    starts: IntArray,
    limits: IntArray,
    workspace: _Workspace,
) -> int:
    """Write the free items of the maximum total score to `selected`. Return their number, or `_INFEASIBLE`."""
    has_minimum, scores, pools, pool_sizes, committed_counts, selected = workspace
    for index in order:
        pool_sizes[index] = 0
        committed_counts[index] = 0
    for item in free:
        leaf = leaves[item]
        if scores[item] > 0 or has_minimum[leaf]:
            pools[starts[leaf] + pool_sizes[leaf]] = item
            pool_sizes[leaf] += 1
    size = 0
    for index in order[::-1]:
        pool = pools[starts[index] : starts[index] + pool_sizes[index]]
        needed = max(limits[0, index] - committed_counts[index], 0)
        allowed = min(limits[1, index] - committed_counts[index], pool.size)
        if needed > allowed:
            return _INFEASIBLE
        _partition_items(pool, allowed, scores)
        _partition_items(pool[:allowed], needed, scores)
        parent = parents[index]
        committed_counts[parent] += committed_counts[index] + needed
        for rank in range(allowed):
            if rank < needed or (index == ROOT and scores[pool[rank]] > 0):
                selected[size] = pool[rank]
                size += 1
            elif index != ROOT:
                pools[starts[parent] + pool_sizes[parent]] = pool[rank]
                pool_sizes[parent] += 1
    return size


@jit_subroutine
def _partition_items(items: IntArray, count: int, scores: FloatArray) -> None:
    """Move the `count` items of the highest scores to the front, by quickselect. Ties go to the lowest indices."""
    low, high = 0, items.size
    while low < count < high:
        # A hashed position keeps sorted and periodic inputs from taking quadratic time.
        position = low + (high * 2654435761 + low * 40503) // 128 % (high - low)
        pivot = items[position]
        items[position] = items[high - 1]
        split = low
        for index in range(low, high - 1):
            item = items[index]
            items[index] = items[split]
            items[split] = item
            split += (scores[item] > scores[pivot]) | ((scores[item] == scores[pivot]) & (item < pivot))
        items[high - 1] = items[split]
        items[split] = pivot
        if split < count:
            low = split + 1
        else:
            high = split
