"""A hash index of offers by item set, ignoring order."""

from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import IntArray
from fastmnl.data.offers import NOT_FOUND, Offers
from fastmnl.experiments.splitmix import INCREMENT, mix_bits


class OfferIndex(NamedTuple):
    """A hash table with linear probing."""

    keys: IntArray
    """Shape (offer_count,): the hash of each offer's item set."""
    table: IntArray
    """Per bucket: the first offer with a given item set, or NOT_FOUND. Its length is a power of two."""
    next_duplicate: IntArray
    """Shape (offer_count,): the next offer with the same item set, or NOT_FOUND."""


def build_offer_index(offers: Offers) -> OfferIndex:
    starts, items = offers
    keys, next_duplicate = np.empty(starts.size - 1, np.int64), np.empty(starts.size - 1, np.int64)
    table = np.empty(1 << (2 * starts.size - 1).bit_length(), np.int64)
    _fill_hash_table(starts, items, keys, table, next_duplicate)
    return OfferIndex(keys, table, next_duplicate)


def hash_item_sets(offers: Offers) -> IntArray:
    """Return a hash of each offer that ignores the order of its items, shape (offer_count,).

    The index of ingested sheets saves these hashes, so they must never change.
    """
    return build_offer_index(offers).keys


def hash_item_sequences(offers: Offers) -> IntArray:
    """Return a hash of each offer that depends on the order of its items, shape (offer_count,)."""
    sizes = offers.sizes
    positions = np.arange(offers.items.size) - offers.starts[:-1].repeat(sizes)
    return hash_item_sets(Offers(offers.starts, offers.items + (positions << 32)))


@jit_subroutine
def find_first_duplicate(keys: IntArray, table: IntArray, items: IntArray, start: int, stop: int) -> int:
    """Return the first offer whose item set is items[start:stop], or NOT_FOUND."""
    return table[_find_bucket(_hash_item_set(items, start, stop), keys, table)]


@jit_subroutine
def _hash_item_set(items: IntArray, start: int, stop: int) -> int:
    """Return the sum of the items' SplitMix64 hashes, which is invariant to their order."""
    key = np.uint64(0)
    for entry in range(start, stop):
        key += mix_bits(np.uint64(items[entry] + 1) * INCREMENT)
    return np.int64(key)  # type: ignore[return-value]


@jit_subroutine
def _find_bucket(key: int, keys: IntArray, table: IntArray) -> int:
    bucket = key & (table.size - 1)
    while table[bucket] != NOT_FOUND and keys[table[bucket]] != key:
        bucket = (bucket + 1) & (table.size - 1)
    return bucket


@jit_no_allocation
def _fill_hash_table(
    starts: IntArray, items: IntArray, keys: IntArray, table: IntArray, next_duplicate: IntArray
) -> None:
    for bucket in range(table.size):
        table[bucket] = NOT_FOUND
    for offer in range(keys.size - 1, -1, -1):
        keys[offer] = _hash_item_set(items, starts[offer], starts[offer + 1])
        bucket = _find_bucket(keys[offer], keys, table)
        next_duplicate[offer] = table[bucket]
        table[bucket] = offer
