"""A segment's bundle of sets, and the proximal step of ADMM over their convex hull.

The step maximizes the mean revenue of a distribution over the sets, minus p y + sum(c (y - z)^2) / 2, where y holds the
items' marginal probabilities, p the penalties, z the consensus and c the step sizes. The pairwise Frank-Wolfe method
solves it, and a local search adds new sets. None of this affects the validity of a bound.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmnl._jit.decorators import jit_subroutine
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.decomposition.subproblem import Subproblem, Workspace, collect_candidates

UNUSED = -1
"""The size of a slot that holds no set."""
_MAX_MOVE_COUNT = 10
_MIN_RELATIVE_GAIN = 1e-9


class Bundle(NamedTuple):
    """The sets of one segment. With a further leading axis, those of all segments."""

    sets: NDArray[np.int32]  # shape (slot_count, capacity): indices among the free items
    sizes: IntArray  # shape (slot_count,), as are the next two
    revenues: FloatArray
    probabilities: FloatArray


@jit_subroutine
def get_bundle(bundles: Bundle, segment: int) -> Bundle:
    return Bundle(
        bundles.sets[segment], bundles.sizes[segment], bundles.revenues[segment], bundles.probabilities[segment]
    )


@jit_subroutine
def add_marginals(bundle: Bundle, step_sizes: FloatArray, scale: float, totals: FloatArray) -> None:
    """Add `scale` times each item's step size times its marginal probability to `totals`."""
    for slot in range(bundle.sizes.size):
        if bundle.probabilities[slot] > 0:
            _add_set(bundle, slot, step_sizes, scale * bundle.probabilities[slot], totals)


@jit_subroutine
def _add_set(bundle: Bundle, slot: int, step_sizes: FloatArray, scale: float, totals: FloatArray) -> None:
    for position in range(bundle.sizes[slot]):
        index = np.uint32(bundle.sets[slot, position])
        totals[index] += scale * step_sizes[index]


@jit_subroutine
def compute_set_value(bundle: Bundle, slot: int, penalties: FloatArray) -> float:
    """Compute the revenue minus the penalties of the set in `slot`, or -inf if it is unused."""
    value = -math.inf if bundle.sizes[slot] == UNUSED else bundle.revenues[slot]
    for position in range(bundle.sizes[slot]):
        value -= penalties[np.uint32(bundle.sets[slot, position])]
    return value


@jit_subroutine
def find_extreme_slots(bundle: Bundle, penalties: FloatArray) -> tuple[int, float, int, float]:
    """Return the best slot and its value, and the worst slot with a positive probability and its value."""
    best = worst = 0
    best_value, worst_value = -math.inf, math.inf
    for slot in range(bundle.sizes.size):
        value = compute_set_value(bundle, slot, penalties)
        if value > best_value:
            best, best_value = slot, value
        if value < worst_value and bundle.probabilities[slot] > 0:
            worst, worst_value = slot, value
    return best, best_value, worst, worst_value


@jit_subroutine
def compute_set_sums(subproblem: Subproblem, indices: IntArray, skipped_position: int) -> tuple[float, float]:
    """Compute the numerator and the total weight of `indices` without the one at `skipped_position`."""
    numerator, total_weight = subproblem.numerator, subproblem.total_weight
    for position in range(indices.size):
        if position != skipped_position:
            numerator += subproblem.revenues[indices[position]] * subproblem.weights[indices[position]]
            total_weight += subproblem.weights[indices[position]]
    return numerator, total_weight


@jit_subroutine
def insert_set(
    subproblem: Subproblem, bundle: Bundle, indices: IntArray, step_sizes: FloatArray, gradient: FloatArray
) -> None:
    """Replace the least probable set, or among equals the worst, by `indices`, which inherits its probability."""
    replaced = 0
    min_key = (math.inf, math.inf)
    for slot in range(bundle.sizes.size):
        key = (bundle.probabilities[slot], compute_set_value(bundle, slot, gradient))
        if key < min_key:
            replaced, min_key = slot, key
    _add_set(bundle, replaced, step_sizes, -bundle.probabilities[replaced], gradient)
    for position in range(indices.size):
        bundle.sets[replaced, position] = indices[position]
    bundle.sizes[replaced] = indices.size
    numerator, total_weight = compute_set_sums(subproblem, indices, -1)
    bundle.revenues[replaced] = numerator / total_weight
    _add_set(bundle, replaced, step_sizes, bundle.probabilities[replaced], gradient)


@jit_subroutine
def run_frank_wolfe(bundle: Bundle, step_sizes: FloatArray, gradient: FloatArray, iteration_count: int) -> tuple[float, int]:
    """Move probability from the worst set to the best, and update `gradient`, p + c (y - z).

    Return the best set's value before the last move, and the step count.
    """
    best_value = -math.inf
    for iteration in range(iteration_count):
        best, best_value, worst, worst_value = find_extreme_slots(bundle, gradient)
        difference = best_value - worst_value
        if not difference > _MIN_RELATIVE_GAIN * abs(bundle.revenues[best]):
            return best_value, (iteration + 1) * bundle.sets.size // 2
        # The objective is quadratic, so the slope after moving all of the probability gives the exact step.
        moved = bundle.probabilities[worst]
        _add_set(bundle, best, step_sizes, moved, gradient)
        _add_set(bundle, worst, step_sizes, -moved, gradient)
        overshoot = compute_set_value(bundle, worst, gradient) - compute_set_value(bundle, best, gradient)
        if overshoot > 0:
            returned = moved * overshoot / (overshoot + difference)
            _add_set(bundle, best, step_sizes, -returned, gradient)
            _add_set(bundle, worst, step_sizes, returned, gradient)
            moved -= returned
        bundle.probabilities[best] += moved
        bundle.probabilities[worst] -= moved
    return best_value, iteration_count * bundle.sets.size // 2


@jit_subroutine
def search_new_set(
    subproblem: Subproblem, bundle: Bundle, penalties: FloatArray, workspace: Workspace, rotation: int
) -> tuple[int, float, int]:
    """Improve a set of the bundle by exchanges and additions. `rotation` selects the set and the first exchange.

    Return the size of the result, which is in `workspace.best_set`, its value and the step count.
    """
    slot = rotation % bundle.sizes.size
    while bundle.probabilities[slot] == 0:
        slot = (slot + 1) % bundle.sizes.size
    size = bundle.sizes[slot]
    indices = workspace.best_set
    for position in range(size):
        indices[position] = bundle.sets[slot, position]
        workspace.marks[indices[position]] = 1
    count = collect_candidates(subproblem, penalties, workspace)
    steps = penalties.size + count
    exchange_count = min(size, _MAX_MOVE_COUNT)
    for move in range(exchange_count + _MAX_MOVE_COUNT):
        is_exchange = move < exchange_count
        if not is_exchange and size == subproblem.capacity:
            break
        position = (rotation + move) % size if is_exchange else size
        numerator, total_weight = compute_set_sums(subproblem, indices[:size], position)
        value = numerator / total_weight if size - is_exchange >= subproblem.min_size else -math.inf
        if is_exchange:
            workspace.marks[indices[position]] = 0
        added = _find_best_addition(workspace, count, numerator, total_weight, value)
        steps += count + size
        if added >= 0:
            indices[position] = added
            workspace.marks[added] = 1
            size += not is_exchange
        elif is_exchange:
            size -= 1
            indices[position] = indices[size]
        else:
            break
    numerator, total_weight = compute_set_sums(subproblem, indices[:size], -1)
    value = numerator / total_weight
    for index in indices[:size]:
        workspace.marks[index] = 0
        value -= penalties[index]
    return size, value, steps


@jit_subroutine
def _find_best_addition(workspace: Workspace, count: int, numerator: float, total_weight: float, floor: float) -> int:
    """Return the unmarked item whose addition gives the highest revenue minus its penalty above `floor`, or -1."""
    values = workspace.heap_scores
    for position in range(count):
        weight = workspace.weights[position]
        revenue = (numerator + workspace.revenues[position] * weight) / (total_weight + weight)
        values[position] = revenue - workspace.penalties[position]
    best = -1
    for position in range(count):
        if values[position] > floor and workspace.marks[workspace.indices[position]] == 0:
            best, floor = workspace.indices[position], values[position]
    return best
