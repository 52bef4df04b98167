"""Validate the arguments of `fit_weights`, and convert them to counts per entry and per offer."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils import checks
from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InputError
from fastmnl.data.offers import NOT_FOUND, Offers, check_offers, flatten_rows

type RaggedRows = ArrayLike | Collection[ArrayLike | Collection[int]]
"""Rows of integers, which may differ in length."""

MAX_ITEMS = 100_000_000

_PADDING = -1
"""Marks an unused element in a 2-D array of offers."""
_NO_PURCHASE = -1
"""Denotes the outside option in `choices`."""


class CountedOffers(NamedTuple):
    """Validated offers, with `purchases` per entry and `no_purchases` per offer."""

    offers: Offers
    purchases: IntArray
    no_purchases: IntArray
    item_count: int


def read_choices(
    rows: RaggedRows, choices: ArrayLike, counts: ArrayLike | None, item_count: int | None
) -> CountedOffers:
    """Read offers with one choice each, made by `counts` customers (1 by default)."""
    offers = Offers.from_rows("offers", rows)
    if _is_padded(rows, offers):
        offers = _remove_padding(offers)
    item_count = _check_items(offers, item_count)

    choices = checks.check_integers("choices", choices, minimum=_NO_PURCHASE)
    checks.check_same_length("choices", choices.size, "offers", offers.offer_count)
    counts = np.ones(choices.size, np.int64) if counts is None else checks.check_integers("counts", counts)
    checks.check_same_length("counts", counts.size, "offers", offers.offer_count)

    purchases = np.zeros(offers.items.size, np.int64)
    row = _fill_purchases(offers, choices, counts, purchases)
    if row != NOT_FOUND:
        raise InputError(f"choices[{row}] is item {choices[row]}, which is not in offers[{row}]")
    return CountedOffers(offers, purchases, np.where(choices == _NO_PURCHASE, counts, 0), item_count)


def read_purchases(
    rows: RaggedRows, purchase_rows: RaggedRows, no_purchases: ArrayLike | None, item_count: int | None
) -> CountedOffers:
    """Read offers with a purchase count per item. `no_purchases` defaults to zeros."""
    offers = Offers.from_rows("offers", rows)
    purchases = _flatten_purchases(purchase_rows, offers)
    if no_purchases is None:
        no_purchases = np.zeros(offers.offer_count, np.int64)
    no_purchases = checks.check_integers("no_purchases", no_purchases)

    if _is_padded(rows, offers):
        is_item = offers.items != _PADDING
        checks.check_elements(
            "purchases, flattened, ", purchases, is_item | (purchases == 0), "0 where offers is padded"
        )
        purchases = purchases[is_item]
        offers = _remove_padding(offers)
    return CountedOffers(offers, purchases, no_purchases, _check_items(offers, item_count))


def _is_padded(rows: RaggedRows, offers: Offers) -> bool:
    return getattr(rows, "ndim", 0) == 2 and offers.items.min(initial=0) == _PADDING


def _remove_padding(offers: Offers) -> Offers:
    """Remove the padding from `offers`, which must all have the same size."""
    is_item = offers.items != _PADDING
    return Offers.from_sizes(is_item.reshape(offers.offer_count, -1).sum(axis=1), offers.items[is_item])


def _check_items(offers: Offers, item_count: int | None) -> int:
    """Validate the item indices and return `item_count`, by default the highest index plus one."""
    item_count = (
        int(offers.items.max(initial=-1)) + 1 if item_count is None else checks.check_count("n_items", item_count)
    )
    if item_count > MAX_ITEMS:
        raise InputError(f"n_items is {item_count}, but must be at most {MAX_ITEMS:,}; number the items from 0")
    check_offers("offers[{}]", offers, item_count)
    return item_count


def _flatten_purchases(rows: RaggedRows, offers: Offers) -> IntArray:
    """Return the purchase count of each entry of `offers`. An error message names the invalid row."""
    starts, purchases = flatten_rows("purchases", rows)
    checks.check_same_length("purchases", starts.size - 1, "offers", offers.offer_count)
    misaligned = starts[1:] != offers.starts[1:]
    if misaligned.any():
        row = int(misaligned.argmax())
        checks.check_same_length(
            f"purchases[{row}]", starts[row + 1] - starts[row], f"offers[{row}]", offers.sizes[row]
        )
    negative = purchases < 0
    if negative.any():
        row = offers.find_offer_index(int(negative.argmax()))
        row_slice = slice(starts[row], starts[row + 1])
        checks.check_elements(f"purchases[{row}]", purchases[row_slice], ~negative[row_slice], "at least 0")
    return purchases


@jit_no_allocation
def _fill_purchases(offers: Offers, choices: IntArray, counts: IntArray, purchases: IntArray) -> int:
    """Write each row's count to its chosen entry. Return the first row whose choice is not offered, or NOT_FOUND."""
    starts, items = offers
    for row in range(choices.size):
        valid = choices[row] == _NO_PURCHASE
        for entry in range(starts[row], starts[row + 1]):
            # Branchless, because the chosen entry is unpredictable.
            is_choice = items[entry] == choices[row]
            purchases[entry] = counts[row] * is_choice
            valid |= is_choice
        if not valid:
            return row
    return NOT_FOUND
