"""Pack exposure shares into feasible assortments, and randomize the positions of their items.

Packing uses McNaughton's wrap-around rule on a grid. Each column is an assortment, and there is one row for each unit
of capacity that the forced items leave.
"""

import math

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._jit.intrinsics import fast_max
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.data.offers import Offers
from fastmnl.experiments.inference.model import sum_by_offer
from fastmnl.experiments.options import POSITION
from fastmnl.experiments.plan import Plan, build_plan, split_proportionally
from fastmnl.experiments.state import ExperimentState

_MIN_COLUMNS = 8
_RESCALING_STEPS = 4


def count_min_assortments(state: ExperimentState, is_requested: BoolArray) -> int:
    """Return the minimum number of feasible assortments that cover the candidates in `is_requested`."""
    requested_count = np.count_nonzero(is_requested)
    if not requested_count:
        return 0
    offer_count = math.ceil(requested_count / state.free_capacity)
    rules = state.rules
    if rules.groups.size:
        sizes = np.bincount(rules.groups[is_requested], minlength=rules.limits.size)
        offer_count = max(
            offer_count, math.ceil((sizes / np.maximum(rules.get_remaining_limits(state.forced), 1)).max())
        )
    return offer_count


def build_uniform_plan(state: ExperimentState, is_requested: BoolArray, customers: int) -> Plan:
    """Offer the requested candidates equally often, in the minimum number of assortments."""
    items = np.flatnonzero(is_requested)
    offer_count = count_min_assortments(state, is_requested)
    if state.rules.groups.size:
        # Round-robin assignment in group order spreads each group evenly over the assortments.
        items = items[np.argsort(state.rules.groups[items], kind="stable")]
        offer_indices = np.arange(items.size) % offer_count
        offers = Offers.from_sizes(np.bincount(offer_indices), items[np.argsort(offer_indices, kind="stable")])
    else:
        offers = Offers(np.arange(offer_count + 1, dtype=np.int64) * items.size // offer_count, items)
    return build_plan(_add_forced_items(offers, state.forced), split_proportionally(customers, np.ones(offer_count)))


def pack_assortments(
    state: ExperimentState, items: IntArray, shares: FloatArray, weights: FloatArray, customers: int
) -> Plan:
    """Return a plan that gives `items` their `shares` of the round's exposure. `weights` has shape (item_count,)."""
    max_size = min(state.free_capacity, items.size)
    groups = np.zeros(items.size, np.int64)
    limits = np.array([max_size])
    if state.rules.groups.size:
        order = np.argsort(state.rules.groups[items], kind="stable")
        items = items[order]
        groups = state.rules.groups[items]
        limits = np.minimum(state.rules.get_remaining_limits(state.forced), max_size)
        shares = _rescale_to_limits(shares[order], groups, limits)

    column_count = min(max(_MIN_COLUMNS, 2 * items.size // max_size), customers)
    cells = np.empty(column_count * max_size, np.int64)
    starts, offered, repeats = np.zeros(column_count + 1, np.int64), np.empty_like(cells), np.zeros(column_count)
    cell_count = _fill_cells(items, shares, groups, limits, column_count, state.rng.random(), cells)
    offer_count = _read_columns(cells[:cell_count], starts, offered, repeats)
    offers = _add_forced_items(Offers(starts[: offer_count + 1], offered[: starts[offer_count]]), state.forced)
    # A high-weight assortment needs more customers to give its items the same exposure.
    costs = repeats[:offer_count] * (1.0 + sum_by_offer(offers, weights))
    return build_plan(offers, split_proportionally(customers, costs))


def _rescale_to_limits(shares: FloatArray, groups: IntArray, limits: IntArray) -> FloatArray:
    """Scale down the groups whose shares exceed their `limits`, and redistribute the excess to the others."""
    total = shares.sum()
    for _ in range(_RESCALING_STEPS):
        shares = np.minimum(shares * total / shares.sum(), 1)
        group_shares = np.bincount(groups, shares, limits.size)
        shares *= np.minimum(limits[groups] / group_shares[groups], 1)
    return shares


@jit_no_allocation
def _fill_cells(
    items: IntArray,
    shares: FloatArray,
    groups: IntArray,
    limits: IntArray,
    column_count: int,
    offset: float,
    cells: IntArray,
) -> int:
    """Fill `cells` with `items` row by row, giving each its share of one row. Return the number of filled cells.

    No item spans more than one row's length, and no group more than its limit of rows, so every column is feasible.
    Shares are rounded by systematic sampling from `offset`.
    """
    total = 0.0
    for position in range(shares.size):
        total += shares[position]
    offset = fast_max(offset, 1 - total * column_count + 1e-9)
    filled = 0
    group_end = 0
    for position in range(shares.size):
        if position == 0 or groups[position] != groups[position - 1]:
            group_end = min(filled + limits[groups[position]] * column_count, cells.size)
        offset += shares[position] * column_count
        taken = min(min(int(offset), column_count), group_end - filled)
        offset -= int(offset)
        for _ in range(taken):
            cells[filled] = items[position]
            filled += 1
    return filled


@jit_no_allocation
def _read_columns(cells: IntArray, starts: IntArray, offered: IntArray, repeats: FloatArray) -> int:
    """Write the grid's distinct columns as offers, and their multiplicities to the zeroed `repeats`. Count them."""
    column_count = repeats.size
    offer_count = 0
    entry_count = 0
    for column in range(min(column_count, cells.size)):
        is_repeat = column > 0 and (cells.size - column - 1) // column_count == (cells.size - column) // column_count
        for cell in range(column, cells.size, column_count):
            is_repeat = is_repeat and cells[cell] == cells[cell - 1]
        if not is_repeat:
            for cell in range(column, cells.size, column_count):
                offered[entry_count] = cells[cell]
                entry_count += 1
            offer_count += 1
            starts[offer_count] = entry_count
        repeats[offer_count - 1] += 1
    return offer_count


def _add_forced_items(offers: Offers, forced: IntArray) -> Offers:
    if not forced.size:
        return offers
    items = np.insert(offers.items, offers.starts[:-1].repeat(forced.size), np.tile(forced, offers.offer_count))
    return Offers(offers.starts + np.arange(offers.starts.size) * forced.size, items)


def randomize_positions(plan: Plan, rng: np.random.Generator, conversion: float = POSITION.initial_conversion) -> Plan:
    """Shuffle each offer's items, to average out position bias.

    An offer with enough expected purchases at the rate `conversion` is counterbalanced: split into two halves in
    opposite orders.
    """
    starts = np.empty(2 * plan.starts.size, np.int64)
    items = np.empty(2 * plan.items.size, np.int64)
    customers = np.empty(2 * plan.customers.size, np.int64)
    draws = rng.random(plan.items.size)
    count = _shuffle_offers(plan.starts, plan.items, plan.customers, conversion, draws, starts, items, customers)
    return Plan(starts[: count + 1], items[: starts[count]], customers[:count])


@jit_no_allocation
def _shuffle_offers(
    starts: IntArray,
    items: IntArray,
    customers: IntArray,
    conversion: float,
    draws: FloatArray,
    new_starts: IntArray,
    new_items: IntArray,
    new_customers: IntArray,
) -> int:
    """Write a Fisher-Yates shuffle of each offer, followed by its reverse if it is split. Return the offer count."""
    new_starts[0] = 0
    count = 0
    for offer in range(customers.size):
        size = starts[offer + 1] - starts[offer]
        start = new_starts[count]
        for position in range(size):
            entry = starts[offer] + position
            other = start + int(draws[entry] * (position + 1))
            new_items[start + position] = new_items[other]
            new_items[other] = items[entry]
        new_customers[count] = customers[offer]
        count += 1
        new_starts[count] = start + size
        if size > 1 and customers[offer] * conversion >= POSITION.min_purchases * size:
            for position in range(size):
                new_items[start + size + position] = new_items[start + size - 1 - position]
            new_customers[count] = customers[offer] // 2
            new_customers[count - 1] -= new_customers[count]
            count += 1
            new_starts[count] = start + 2 * size
    return count
