"""Offers with their observed counts."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils.checks import BoolArray, IntArray
from fastmnl.data.offers import NOT_FOUND, Offers
from fastmnl.experiments.offer_index import build_offer_index
from fastmnl.experiments.plan import concatenate_offers
from fastmnl.optimization.constraints.cardinality import NO_INTEGERS

_MERGED = -2


class Report(NamedTuple):
    """One offer of `Reports`."""

    items: IntArray
    purchases: IntArray
    no_purchases: int

    @property
    def customers(self) -> int:
        return sum(self.purchases.tolist()) + self.no_purchases


class Reports(NamedTuple):
    offers: Offers
    purchases: IntArray
    """Shape (entry_count,)."""
    no_purchases: IntArray
    """Shape (offer_count,)."""

    @property
    def customers(self) -> IntArray:
        """Purchases plus no-purchases, shape (offer_count,)."""
        cumulative = np.zeros(self.purchases.size + 1, np.int64)
        np.add.accumulate(self.purchases, out=cumulative[1:])
        bounds = cumulative[self.offers.starts]
        return bounds[1:] - bounds[:-1] + self.no_purchases

    def get_report(self, index: int) -> Report:
        entries = slice(self.offers.starts[index], self.offers.starts[index + 1])
        return Report(self.offers.items[entries], self.purchases[entries], int(self.no_purchases[index]))

    def iter_reports(self) -> Iterator[Report]:
        bounds = pairwise(self.offers.starts.tolist())
        for (start, stop), no_purchase_count in zip(bounds, self.no_purchases.tolist(), strict=True):
            yield Report(self.offers.items[start:stop], self.purchases[start:stop], no_purchase_count)

    def negate_counts(self) -> Reports:
        return Reports(self.offers, -self.purchases, -self.no_purchases)

    def slice_offers(self, start: int, stop: int) -> Reports:
        starts = self.offers.starts[start : stop + 1]
        entries = slice(starts[0], starts[-1])
        offers = Offers(starts - starts[0], self.offers.items[entries])
        return Reports(offers, self.purchases[entries], self.no_purchases[start:stop])

    def take_offers(self, indices: IntArray) -> Reports:
        sizes = self.offers.sizes[indices]
        entries = (self.offers.starts[indices] - (sizes.cumsum() - sizes)).repeat(sizes) + np.arange(sizes.sum())
        offers = Offers.from_sizes(sizes, self.offers.items[entries])
        return Reports(offers, self.purchases[entries], self.no_purchases[indices])

    def select_offers(self, kept: BoolArray) -> Reports:
        """Return the reports where the mask `kept`, shape (offer_count,), is True."""
        if kept.all():
            return self
        sizes = self.offers.sizes
        entries = kept.repeat(sizes)
        offers = Offers.from_sizes(sizes[kept], self.offers.items[entries])
        return Reports(offers, self.purchases[entries], self.no_purchases[kept])


_NO_REPORTS = Reports(Offers.from_singletons(NO_INTEGERS), NO_INTEGERS, NO_INTEGERS)


def concatenate_reports(parts: Sequence[Reports]) -> Reports:
    """Concatenate `parts` into new arrays."""
    parts = parts or [_NO_REPORTS]
    purchases = np.concatenate([part.purchases for part in parts])
    no_purchases = np.concatenate([part.no_purchases for part in parts])
    return Reports(concatenate_offers([part.offers for part in parts]), purchases, no_purchases)


def merge_duplicate_offers(parts: Sequence[Reports], item_count: int, kept_count: int = 0) -> Reports:
    """Concatenate `parts`, with one report per item set, in order of first occurrence.

    The first `kept_count` offers are not merged with any other.
    """
    reports = concatenate_reports(parts)
    (starts, items), purchases, no_purchases = reports
    next_duplicate = build_offer_index(Offers(starts[kept_count:], items)).next_duplicate
    scratch = np.empty(item_count, np.int64)
    count = _sum_duplicates(starts, items, purchases, no_purchases, kept_count, next_duplicate, scratch)
    if count == no_purchases.size:
        return reports
    size = starts[count]
    return Reports(Offers(starts[: count + 1], items[:size]), purchases[:size], no_purchases[:count])


@jit_no_allocation
def _sum_duplicates(
    starts: IntArray,
    items: IntArray,
    purchases: IntArray,
    no_purchases: IntArray,
    kept_count: int,
    next_duplicate: IntArray,
    entry_indices: IntArray,
) -> int:
    """Compact the offers from `kept_count`, which `next_duplicate` indexes, by item set. Return the new offer count."""
    count = kept_count
    size = starts[count]
    for first in range(kept_count, no_purchases.size):
        other = next_duplicate[first - kept_count]
        if other == _MERGED:
            continue
        start = size
        for entry in range(starts[first], starts[first + 1]):
            items[size] = items[entry]
            purchases[size] = purchases[entry]
            if other != NOT_FOUND:
                entry_indices[items[size]] = size
            size += 1
        starts[count] = start
        no_purchases[count] = no_purchases[first]
        while other != NOT_FOUND:
            for entry in range(starts[kept_count + other], starts[kept_count + other + 1]):
                target = entry_indices[items[entry]]
                # Always true, unless two sets share a hash.
                if start <= target < size:
                    purchases[target] += purchases[entry]
            no_purchases[count] += no_purchases[kept_count + other]
            following = next_duplicate[other]
            next_duplicate[other] = _MERGED
            other = following
        count += 1
    starts[count] = size
    return count
