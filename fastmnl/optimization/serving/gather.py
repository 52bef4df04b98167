"""Subroutines that copy a request's candidates out of the catalog, and map a solution back to catalog indices."""

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._jit.intrinsics import Pointer, count_leading_zeros, make_pointer, offset_pointer, prefetch_address
from fastmnl._jit.raw_vectors import FLOAT32, INT32, RawVector
from fastmnl.optimization.mnl.rescale import fill_weights
from fastmnl.optimization.serving.packing import Settings

HASH_WORDS_PER_ITEM = 4
"""The hash table has a power of two of slots, at least twice and at most this many times the number of items."""
_HASH_MULTIPLIER = -0x61C8864680B583EB
"""2**64 over the golden ratio, as an int64 (Fibonacci hashing)."""
_EMPTY_SLOT = -1
_CACHE_LINE_BYTES = 64
_MAX_PREFETCHED_BYTES = 4096


@jit_subroutine
def prefetch_vector(floats: RawVector) -> None:
    """Start loading the first `floats`, so that their cache misses overlap with other work."""
    byte_count = min(floats.size * (4 if floats.element_type == FLOAT32 else 8), _MAX_PREFETCHED_BYTES)
    for line in range(byte_count // _CACHE_LINE_BYTES):
        prefetch_address(make_pointer(floats.address + line * _CACHE_LINE_BYTES, np.uint8))


@jit_subroutine
def copy_weights(preferences: RawVector, are_utilities: bool, weights: Pointer) -> None:
    """Convert float32 or float64 `preferences` to float64 weights."""
    count = preferences.size
    singles = make_pointer(preferences.address, np.float32)
    doubles = make_pointer(preferences.address, np.float64)
    if are_utilities and preferences.element_type == FLOAT32:
        fill_weights(singles, weights, count)
    elif are_utilities:
        fill_weights(doubles, weights, count)
    elif preferences.element_type == FLOAT32:
        for i in range(count):
            weights[i] = singles[i]
    else:
        for i in range(count):
            weights[i] = doubles[i]


@jit_subroutine
def copy_indices(candidates: RawVector, item_count: int, items: Pointer) -> bool:
    """Convert int32 or int64 `candidates` to int64. Return whether all are in range(item_count)."""
    if candidates.element_type == INT32:
        return _copy_in_range(make_pointer(candidates.address, np.int32), candidates.size, item_count, items)
    return _copy_in_range(make_pointer(candidates.address, np.int64), candidates.size, item_count, items)


@jit_force_inline
def _copy_in_range(source: Pointer, count: int, item_count: int, items: Pointer) -> bool:
    sign_bits = np.int64(0)
    for i in range(count):
        item = np.int64(source[i])
        items[i] = item
        sign_bits |= item | (item_count - 1 - item)
    return bool(sign_bits >= 0)


@jit_subroutine
def gather_values(values: Pointer, items: Pointer, count: int, gathered: Pointer) -> None:
    for i in range(count):
        gathered[i] = values[items[i]]


@jit_subroutine
def find_forced(settings: Settings, items: Pointer, count: int, forced: Pointer) -> bool:
    """Write the positions of the forced items in `items` to `forced`. Return whether their number is as expected."""
    found_count = 0
    for i in range(count):
        # This binary search is branchless.
        low = 0
        length = settings.forced_count
        while length > 1:
            half = length >> 1
            low += half * (settings.forced[low + half] <= items[i])
            length -= half
        if settings.forced[low] == items[i]:
            forced[found_count] = i
            found_count += 1
    return found_count == settings.forced_count


@jit_subroutine
def renumber_groups(settings: Settings, groups: Pointer, count: int, capacities: Pointer, table: Pointer) -> int:
    """Renumber the catalog's `groups` from 0 in place, write their `capacities`, and return their number.

    The solver's time then does not depend on the catalog's number of groups. `table` is scratch space.
    """
    shift = count_leading_zeros(2 * count - 1)
    slot_mask = (1 << (64 - shift)) - 1
    for slot in range(slot_mask + 1):
        table[slot] = _EMPTY_SLOT
    labels = capacities  # until the capacities overwrite them
    group_count = 0
    for i in range(count):
        slot = (groups[i] * _HASH_MULTIPLIER >> shift) & slot_mask
        while table[slot] != _EMPTY_SLOT and labels[table[slot]] != groups[i]:
            slot = (slot + 1) & slot_mask
        if table[slot] == _EMPTY_SLOT:
            table[slot] = group_count
            labels[group_count] = groups[i]
            group_count += 1
        groups[i] = table[slot]
    gather_values(settings.group_capacities, labels, group_count, capacities)
    return group_count


@jit_subroutine
def count_occurrences(chosen: Pointer, size: int, items: Pointer, count: int) -> int:
    """Count the entries of `items` that are among the distinct items `chosen`."""
    total = 0
    for index in range(size):
        for i in range(count):
            total += items[i] == chosen[index]
    return total


@jit_subroutine
def sort_solution(chosen: Pointer, contribution_bits: Pointer, size: int, scratch: Pointer) -> bool:
    """Sort `chosen` and its contributions by item. Return False if an item repeats. `scratch` has 2 * size words.

    Counting each item's rank is quadratic but branchless, and is faster than a comparison sort for a small set.
    """
    unsorted_bits = offset_pointer(scratch, size)
    for index in range(size):
        scratch[index] = chosen[index]
        unsorted_bits[index] = contribution_bits[index]
    rank_sum = 0
    for index in range(size):
        rank = 0
        for other in range(size):
            rank += scratch[other] < scratch[index]
        chosen[rank] = scratch[index]
        contribution_bits[rank] = unsorted_bits[index]
        rank_sum += rank
    return 2 * rank_sum == size * (size - 1)
