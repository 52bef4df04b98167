"""Offer sets (choice sets) of any sizes, in compressed sparse row (CSR) format."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_kernel
from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError

NOT_FOUND = -1
"""The index that a validation kernel returns if it finds no invalid element."""


class Offers(NamedTuple):
    """Offer s contains items[starts[s]:starts[s + 1]]. Both arrays are contiguous and of type int64.

    An *entry* is an index into `items`: one item of one offer. Purchase counts have one element per entry.
    Kernels accept an `Offers`, but can access only its two fields.

    Examples
    --------
    >>> offers = Offers.from_rows("offers", [[4, 2], [], [7]])
    >>> offers
    Offers(starts=array([0, 2, 2, 3]), items=array([4, 2, 7]))
    >>> offers.offer_count, offers.sizes, offers.find_offer_index(2)
    (3, array([2, 0, 1]), 2)
    """

    starts: IntArray
    items: IntArray

    @classmethod
    def from_single_offer(cls, items: IntArray) -> Offers:
        """Build one offer that contains all `items`."""
        return cls(np.array([0, items.size]), items)

    @classmethod
    def from_singletons(cls, items: IntArray) -> Offers:
        """Build one single-item offer per element of `items`."""
        return cls(np.arange(items.size + 1), items)

    @classmethod
    def from_sizes(cls, sizes: IntArray, items: IntArray) -> Offers:
        """Split `items` into consecutive offers of the given `sizes`."""
        starts = np.zeros(sizes.size + 1, np.int64)
        sizes.cumsum(out=starts[1:])
        return cls(starts, items)

    @classmethod
    def from_rows(cls, argument: str, rows: Any) -> Offers:
        """Build offers from one row of integers each. `check_offers` validates the item indices."""
        return cls(*flatten_rows(argument, rows))

    @property
    def offer_count(self) -> int:
        """The number of offers."""
        return self.starts.size - 1

    @property
    def sizes(self) -> IntArray:
        """The cardinality of each offer, shape (offer_count,)."""
        return self.starts[1:] - self.starts[:-1]

    def find_offer_index(self, entry: int) -> int:
        """Return the index of the offer that contains `entry`."""
        return int(np.searchsorted(self.starts, entry, side="right")) - 1

    def keep_entries(self, mask: BoolArray) -> Offers:
        """Return the same offers with only the entries where `mask` is True."""
        kept_before = np.append(0, mask.cumsum())
        return Offers(kept_before[self.starts], self.items[mask])


def flatten_rows(argument: str, rows: Any) -> tuple[IntArray, IntArray]:
    """Convert ragged rows of integers to CSR format: offsets of shape (row_count + 1,), and the values."""
    if not hasattr(rows, "__len__"):
        raise InputTypeError(f"{argument} must be a list of rows, not a {type(rows).__name__}")
    if getattr(rows, "ndim", 0) == 2:
        table = checks.check_integers(argument, rows, ndim=2, minimum=None)
        return np.arange(len(table) + 1) * table.shape[1], table.reshape(-1)
    starts = np.zeros(len(rows) + 1, np.int64)
    try:
        np.cumsum(np.fromiter(map(len, rows), np.int64, len(rows)), out=starts[1:])
        rows_are_arrays = starts[-1] > 0 and isinstance(next(iter(rows)), np.ndarray)
        values = np.concatenate(list(rows)) if rows_are_arrays else list(chain.from_iterable(rows))
        return starts, checks.check_integers(argument, values, minimum=None)
    except TypeError, ValueError:
        # Validate the rows individually, so that the error names the invalid row.
        for row_index, row in enumerate(rows):
            checks.check_integers(
                f"{argument}[{row_index}]", sorted(row) if isinstance(row, set) else row, minimum=None
            )
        raise


def check_offers(label: str, offers: Offers, item_count: int) -> None:
    """Reject an item outside range(item_count) or repeated in an offer. `label` has a {} for the offer index."""
    entry = _find_invalid_entry(offers, item_count)
    if entry == NOT_FOUND:
        return
    item = offers.items[entry]
    offer = label.format(offers.find_offer_index(entry))
    if 0 <= item < item_count:
        raise InputError(f"{offer} holds item {item} twice")
    raise InputError(f"{offer} holds item {item}, but the items are numbered 0 to {item_count - 1}")


@jit_kernel
def _find_invalid_entry(offers: Offers, item_count: int) -> int:
    """Return the first invalid entry, or NOT_FOUND. Sorted offers have no duplicates and need no workspace."""
    starts, items = offers
    last_offer_of_item = np.empty(0, np.int64)
    for offer in range(starts.size - 1):
        is_ascending = True
        previous = -1
        for entry in range(starts[offer], starts[offer + 1]):
            if not 0 <= items[entry] < item_count:
                return entry
            is_ascending &= items[entry] > previous
            previous = items[entry]
        if is_ascending:
            continue
        if last_offer_of_item.size == 0:
            last_offer_of_item = np.full(item_count, NOT_FOUND)
        for entry in range(starts[offer], starts[offer + 1]):
            if last_offer_of_item[items[entry]] == offer:
                return entry
            last_offer_of_item[items[entry]] = offer
    return NOT_FOUND
