"""One pass over the items, which moves each to its best candidate price, or adds, drops or swaps it.

Unlike a gradient step, a move can reach another local maximum, such as a price for a different segment.
"""

from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_reduction, jit_subroutine
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.constraints.cardinality import Constraints
from fastmnl.optimization.pricing.mixture.instance import (
    STEPS_PER_WEIGHT,
    Instance,
    SegmentSums,
    Solution,
    allocate_sums,
    compute_profit,
    compute_weight,
    evaluate_solution,
)

_CHUNK_ENTRY_COUNT = 1_000_000
"""The number of weights that the kernel processes between two checks of the budget."""
_NONE = -1
_ROUNDING_ERROR = 1e-15


class _State(NamedTuple):
    """The current solution. The first `counts[0]` elements of `members` are its items."""

    members: IntArray
    counts: IntArray  # the number of members, the remaining capacity, and that of each group
    groups: IntArray  # each item's index into `counts`
    rows: IntArray  # each item's index into `members`, or `_NONE`
    prices: FloatArray
    weights: FloatArray  # shape (capacity, segment_count), aligned with `members`
    sums: SegmentSums
    trial_weights: FloatArray  # shape (candidate_count, segment_count)


def sweep_items(
    instance: Instance,
    constraints: Constraints,
    start: Solution,
    candidates: FloatArray,
    is_continuous: bool,
    budget: WorkBudget,
) -> Solution:
    """Return a solution at least as good as `start`. `candidates` holds feasible prices, with a row per item.

    If `is_continuous`, the best candidate of an item is refined by a fixed-point step.
    """
    item_count, segment_count = instance.utilities.shape
    size, capacity = start.items.size, constraints.capacity
    rows = np.full(item_count, _NONE)
    rows[start.items] = np.arange(size)
    groups, group_capacities = np.zeros(item_count, np.int64), np.array([capacity])
    if constraints.group_capacities.size:
        groups, group_capacities = constraints.groups, constraints.group_capacities
    group_sizes = np.bincount(groups[(rows != _NONE) & ~instance.is_forced], minlength=group_capacities.size)
    state = _State(
        np.append(start.items, np.zeros(capacity - size, np.int64)),
        np.append([size, capacity - size], group_capacities - group_sizes),
        groups + 2,
        rows,
        start.prices.copy(),
        np.empty((capacity, segment_count)),
        allocate_sums(instance),
        np.empty((candidates.shape[1] + 1, segment_count)),
    )
    compute_profit(instance, start.items, start.prices[start.items], state.weights[:size], state.sums)
    # The offered items come first, so that the capacity of the dropped ones is free for the others.
    order = np.append(start.items, np.flatnonzero(instance.is_available & (rows == _NONE)))
    while order.size:
        visited_count, entry_count = _visit_items(instance, state, candidates, order, is_continuous)
        budget.charge_steps(STEPS_PER_WEIGHT * entry_count)
        order = order[visited_count:]
        if budget.exhausted:
            break
    # The updated sums can lose precision, so the result is evaluated anew.
    result = evaluate_solution(instance, np.flatnonzero(rows != _NONE), state.prices)
    return result if result.profit >= start.profit else start


@jit_no_allocation
def _visit_items(
    instance: Instance, state: _State, candidates: FloatArray, order: IntArray, is_continuous: bool
) -> tuple[int, int]:
    """Apply the best move of the first items of `order`. Return their number and that of the weights processed."""
    counts, entry_count = state.counts, 0
    for visited_count, item in enumerate(order):
        if entry_count > _CHUNK_ENTRY_COUNT:
            return visited_count, entry_count
        entry_count += 2 * state.trial_weights.size
        if state.rows[item] != _NONE:
            _remove_member(instance, state, item)
        gain = _optimize_price(instance, state, item, candidates[item], is_continuous)
        if not (gain > 0 or instance.is_forced[item]):
            continue
        if counts[1] > 0 and (counts[state.groups[item]] > 0 or instance.is_forced[item]):
            _add_member(instance, state, item)
            continue
        entry_count += counts[0] * instance.shares.size // 2 + 2 * state.trial_weights.size
        replaced = _find_replaced_member(instance, state, item)
        if replaced != _NONE:
            _remove_member(instance, state, replaced)
            _fill_weights(instance, state, replaced, state.prices[replaced], 0)
            loss = _compute_gain(instance, state, replaced, state.prices[replaced], 0)
            is_better = _optimize_price(instance, state, item, candidates[item], is_continuous) > loss
            if not is_better:
                _fill_weights(instance, state, replaced, state.prices[replaced], 0)
            _add_member(instance, state, item if is_better else replaced)
    return order.size, entry_count


@jit_subroutine
def _optimize_price(instance: Instance, state: _State, item: int, candidates: FloatArray, is_continuous: bool) -> float:
    """Set the best price of `item`, which is not offered, and return the gain from adding it.

    Its weights at that price end up in row 0 of `state.trial_weights`.
    """
    trial_weights, prices = state.trial_weights, state.prices
    for index in range(trial_weights.shape[0]):
        price = candidates[index - 1] if index else prices[item]
        for segment in range(instance.shares.size):
            utility = instance.utilities[item, segment] - instance.sensitivities[item, segment] * price
            trial_weights[index, segment] = utility - state.sums.shifts[segment]
    entries = trial_weights.reshape(-1)
    for entry in range(entries.size):
        entries[entry] = compute_weight(entries[entry])
    best_gain = _compute_gain(instance, state, item, prices[item], 0)
    for index in range(1, trial_weights.shape[0] + is_continuous):
        if index < trial_weights.shape[0]:
            price, source = candidates[index - 1], index
        else:
            price, source = _compute_fixed_point_step(instance, state, item), 1
            _fill_weights(instance, state, item, price, source)
        gain = _compute_gain(instance, state, item, price, source)
        if gain > best_gain:
            best_gain, prices[item] = gain, price
            for segment in range(instance.shares.size):
                trial_weights[0, segment] = trial_weights[source, segment]
    return best_gain


@jit_subroutine
def _fill_weights(instance: Instance, state: _State, item: int, price: float, index: int) -> None:
    for segment in range(instance.shares.size):
        utility = instance.utilities[item, segment] - instance.sensitivities[item, segment] * price
        state.trial_weights[index, segment] = compute_weight(utility - state.sums.shifts[segment])


@jit_reduction
def _compute_gain(instance: Instance, state: _State, item: int, price: float, index: int) -> float:
    """Return the gain from adding `item` at `price`, with the weights in row `index` of `state.trial_weights`."""
    gain, margin = 0.0, price - instance.costs[item]
    for segment in range(instance.shares.size):
        weight = state.trial_weights[index, segment]
        probability = weight / (state.sums.total_weights[segment] + weight)
        gain += instance.shares[segment] * probability * (margin - state.sums.profits[segment])
    return gain


@jit_reduction
def _compute_fixed_point_step(instance: Instance, state: _State, item: int) -> float:
    """Return the price that solves the first-order condition of `item` at its current purchase probabilities."""
    slope, response, margin = 0.0, 1e-300, state.prices[item] - instance.costs[item]
    for segment in range(instance.shares.size):
        weight, sensitivity = state.trial_weights[0, segment], instance.sensitivities[item, segment]
        probability = weight / (state.sums.total_weights[segment] + weight)
        sales = instance.shares[segment] * probability
        slope += sales * (1 - sensitivity * (1 - probability) * (margin - state.sums.profits[segment]))
        response += sales * abs(sensitivity)
    return min(max(state.prices[item] + slope / response, instance.lower[item]), instance.upper[item])


@jit_reduction
def _find_replaced_member(instance: Instance, state: _State, item: int) -> int:
    """Return the member whose replacement by `item` is feasible and most profitable, or `_NONE`."""
    group, margin = state.groups[item], state.prices[item] - instance.costs[item]
    best_member, best_gain = _NONE, 0.0
    for row in range(state.counts[0]):
        member = state.members[row]
        if instance.is_forced[member] or (state.counts[group] == 0 and state.groups[member] != group):
            continue
        gain, member_margin = 0.0, state.prices[member] - instance.costs[member]
        for segment in range(instance.shares.size):
            added, removed = state.trial_weights[0, segment], state.weights[row, segment]
            profit = state.sums.profits[segment]
            total_weight = _subtract_weight(state.sums.total_weights[segment], removed) + added
            change = added * (margin - profit) - removed * (member_margin - profit)
            gain += instance.shares[segment] * change / total_weight
        if best_member == _NONE or gain > best_gain:
            best_member, best_gain = member, gain
    return best_member


@jit_subroutine
def _subtract_weight(total_weight: float, weight: float) -> float:
    """Return the difference, or its rounding error if that is larger, so that it stays positive."""
    return max(total_weight - weight, total_weight * _ROUNDING_ERROR)


@jit_subroutine
def _remove_member(instance: Instance, state: _State, item: int) -> None:
    row, last = state.rows[item], state.counts[0] - 1
    _, total_weights, profits = state.sums
    margin = state.prices[item] - instance.costs[item]
    for segment in range(profits.size):
        weight = state.weights[row, segment]
        total_weights[segment] = _subtract_weight(total_weights[segment], weight)
        profits[segment] -= weight * (margin - profits[segment]) / total_weights[segment]
        state.weights[row, segment] = state.weights[last, segment]
    state.members[row] = state.members[last]
    state.rows[state.members[last]] = row
    state.rows[item] = _NONE
    _update_counts(instance, state, item, -1)


@jit_subroutine
def _add_member(instance: Instance, state: _State, item: int) -> None:
    """Add `item` with the weights in row 0 of `state.trial_weights`."""
    _, total_weights, profits = state.sums
    margin, row = state.prices[item] - instance.costs[item], state.counts[0]
    for segment in range(profits.size):
        weight = state.weights[row, segment] = state.trial_weights[0, segment]
        total_weights[segment] += weight
        profits[segment] += weight * (margin - profits[segment]) / total_weights[segment]
    state.members[row], state.rows[item] = item, row
    _update_counts(instance, state, item, 1)


@jit_subroutine
def _update_counts(instance: Instance, state: _State, item: int, change: int) -> None:
    state.counts[0] += change
    state.counts[1] -= change
    if not instance.is_forced[item]:
        state.counts[state.groups[item]] -= change
