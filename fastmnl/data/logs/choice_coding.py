"""Detect how a log encodes the choice: as an indicator, a count, an item name or an index."""

from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_option
from fastmnl.data.counts import CountArray
from fastmnl.data.options import FORMAT_DETECTION
from fastmnl.io.casting import Labels
from fastmnl.io.columns import normalize_column_name
from fastmnl.io.names import Names
from fastmnl.io.table import GroupIndex, Table, find_codes

_CHOICE_COLUMN_NAMES = ("chosen", "choice")


class CountFrequencies(NamedTuple):
    """The numbers of rows, zeros and ones in a column of sales."""

    rows: int
    zeros: int
    ones: int

    @classmethod
    def from_counts(cls, counts: CountArray) -> CountFrequencies:
        return cls(counts.size, int(np.count_nonzero(counts == 0)), int(np.count_nonzero(counts == 1)))

    @property
    def has_explicit_zeros(self) -> bool:
        return self.zeros > FORMAT_DETECTION.min_zeros_per_one * self.ones

    @property
    def has_mostly_zeros(self) -> bool:
        return self.zeros >= FORMAT_DETECTION.min_unchosen_fraction * self.rows

    @property
    def is_binary(self) -> bool:
        return self.zeros > 0 and self.zeros + self.ones == self.rows


def decode_choice_labels(
    table: Table, chosen: int, item: int | None, offers: GroupIndex, no_purchase_item: str
) -> BoolArray | None:
    """Return a mask of the chosen rows if each offer repeats the chosen name or index on all rows; otherwise None."""
    choices = table.read_labels(chosen)
    sizes = offers.sum_by_group()
    if sizes.max() < 2 or not offers.matches_first_row(choices.codes).all():
        return None
    is_count = try_read_quantities(table, chosen) is not None
    if is_count and (choices.count < 2 or not _may_name_items(table, chosen, offers)):
        return None

    is_chosen = np.zeros(len(table), np.bool_)
    if item is not None:
        items = table.require_labels(item)
        is_chosen = Names(items.get_names()).find_indices(choices.get_names())[choices.codes] == items.codes
    if is_count and not is_chosen.any():
        is_chosen = _decode_choice_indices(table.read_quantities(chosen, blank=0), offers)
    if not is_chosen.any():
        return None
    is_valid = (offers.sum_by_group(is_chosen) > 0)[offers.codes] | find_no_purchase_choices(choices, no_purchase_item)
    problem = f"is not an item of its situation; if it means no purchase, set {format_option('no_purchase_item')}"
    table.check_cells(is_valid, chosen, problem)
    return is_chosen


def find_no_purchase_choices(choices: Labels, no_purchase_item: str) -> BoolArray:
    """Return a mask of the rows that chose the outside option."""
    is_no_purchase = np.array([name.casefold() == "none" for name in choices.get_names()])
    is_no_purchase |= np.arange(choices.count) == find_codes(choices, [no_purchase_item])
    return is_no_purchase[choices.codes]


def check_choice_counts(table: Table, chosen: int, offers: GroupIndex, counts: FloatArray) -> None:
    """Reject a choice column that contains category codes, ranks or ratings: one pattern repeats in every offer."""
    sizes = offers.sum_by_group()
    max_code = max(sizes.max(), FORMAT_DETECTION.max_rating)
    if offers.group_count < FORMAT_DETECTION.min_pattern_offer_count or sizes.min() < 2 or counts.max() > max_code:
        return
    location = table.describe_column(chosen)
    advice = "use 1 for the chosen item and 0 for the others"
    ones = offers.sum_by_group(counts == 1)
    twos = offers.sum_by_group(counts == 2)
    if (ones + twos == sizes).all() and ((ones == 1).all() or (twos == 1).all()):
        raise TableError(f"{location}: the values are only 1 and 2, and either could mark the choice; {advice}")
    unranked = offers.sum_by_group(counts == 0).astype(np.int64)
    if (sizes - unranked).min() > 1 and _are_ranks(counts, offers, sizes, unranked):
        raise TableError(f"{location}: the values rank the items of each situation, and ranks are not counts; {advice}")
    is_rating = offers.group_count >= FORMAT_DETECTION.min_rating_offer_count and not unranked.any() and np.ptp(counts)
    if is_rating and has_choice_name(table, chosen):
        raise TableError(f"{location}: the values are small and never 0, which indicates codes or ratings; {advice}")


def _are_ranks(counts: FloatArray, offers: GroupIndex, sizes: IntArray, unranked: IntArray) -> bool:
    """Return whether the `counts` of each offer are a permutation of `unranked` zeros and 1, 2, 3 and so on."""
    indices = np.arange(counts.size) - np.repeat(sizes.cumsum() - sizes, sizes)
    ranks = (indices + 1 - np.repeat(unranked, sizes)).clip(0)
    return np.array_equal(counts[np.lexsort((counts, offers.codes))], ranks)


def has_choice_name(table: Table, chosen: int) -> bool:
    """Return whether the column name denotes a choice and not a quantity."""
    return normalize_column_name(table.column_names[chosen]) in _CHOICE_COLUMN_NAMES


def compute_within_offer_indices(offers: IntArray) -> tuple[IntArray, IntArray]:
    """Return the 0-based index of each row within its offer, and the permutation that sorts the rows by offer."""
    order = np.argsort(offers, kind="stable")
    indices = np.empty(order.size, np.int64)
    indices[order] = np.arange(order.size) - np.searchsorted(offers[order], offers[order])
    return indices, order


def try_read_quantities(table: Table, chosen: int) -> FloatArray | None:
    """Parse the choice column as quantities, or return None if it is not numeric."""
    try:
        return table.read_quantities(chosen, minimum=-np.inf, blank=0)
    except TableError:
        return None


def _may_name_items(table: Table, chosen: int, offers: GroupIndex) -> bool:
    """Rule out constant counts, which are common if most orders have one line or most offers have no sales."""
    has_many_offers = offers.group_count >= 2 * FORMAT_DETECTION.min_pattern_offer_count
    return offers.sum_by_group().min() > 1 and (has_choice_name(table, chosen) or has_many_offers)


def _decode_choice_indices(numbers: FloatArray, offers: GroupIndex) -> BoolArray:
    """Decode `numbers` as indices within each offer. They are 0-based only if 0 occurs and the offer size does not."""
    indices, _ = compute_within_offer_indices(offers.codes)
    is_zero_based = numbers.min() == 0 and numbers.max() < offers.sum_by_group().max()
    return numbers == (indices if is_zero_based else indices + 1)
