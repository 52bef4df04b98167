"""Ingest a log with a row group per customer in space that does not grow with the customers.

A *block* is the new offers of one table and date. It is ingested as one record per item set, labeled by a checksum of
its labels, so a later table that contains the whole block repeats those records. To detect a part of a block, the
labels with the smallest hashes are kept (a bottom-k sketch).
"""

import base64
import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmnl._utils.checks import BoolArray, IntArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_option
from fastmnl.data.offers import NOT_FOUND, Offers
from fastmnl.experiments.offer_index import hash_item_sets
from fastmnl.experiments.options import SHEETS
from fastmnl.experiments.reports import Reports

type Hashes = NDArray[np.uint64]

_CONTENT_BITS = 12
"""A sketch entry is a label's hash, with its lowest bits replaced by a hash of the counts."""


class LabeledOffers(NamedTuple):
    """Offers in order of date. All fields have one entry per offer."""

    labels: list[str]
    dates: IntArray
    reports: Reports


class Blocks(NamedTuple):
    block_indices: IntArray
    """Per offer: its block in `saved`, or NOT_FOUND."""
    is_duplicate: BoolArray
    """Per offer: whether it repeats an offer of a block that the table has only a part of."""
    saved: list[dict[str, Any]]


def assign_blocks(offers: LabeledOffers, saved: list[dict[str, Any]], source: str, *, add: bool) -> Blocks:
    """Find the `saved` blocks among `offers`, and form new blocks of the other offers where that saves space."""
    label_hashes = np.frombuffer(
        b"".join(hashlib.blake2b(label.encode(), digest_size=8).digest() for label in offers.labels), "<u8"
    )
    block_indices = _find_saved_blocks(label_hashes, saved)
    entries = label_hashes >> _CONTENT_BITS << _CONTENT_BITS | _hash_counts(offers.reports) >> (64 - _CONTENT_BITS)
    is_duplicate = np.zeros(entries.size, np.bool_)
    if not add:
        is_duplicate = _find_partial_overlap(offers.labels, entries, block_indices == NOT_FOUND, saved, source)

    saved = saved.copy()
    set_keys = hash_item_sets(offers.reports.offers)
    is_new = (block_indices == NOT_FOUND) & ~is_duplicate
    for date in np.unique(offers.dates[is_new]).tolist():
        members = np.flatnonzero(is_new & (offers.dates == date))
        if members.size >= SHEETS.min_block_compression * np.unique(set_keys[members]).size:
            block_indices[members] = len(saved)
            checksum = int(label_hashes[members].sum())
            name = f"{offers.labels[members[0]]} to {offers.labels[members[-1]]} #{checksum:x}"
            saved.append({"name": name, "size": members.size, "sum": checksum, "sketch": _encode(entries[members])})
    return Blocks(block_indices, is_duplicate, _truncate_sketches(saved))


def _find_saved_blocks(label_hashes: Hashes, saved: list[dict[str, Any]]) -> IntArray:
    """Match each block to a run of offers with its checksum, in any order."""
    block_indices = np.full(label_hashes.size, NOT_FOUND)
    sums = np.append(np.uint64(0), label_hashes.cumsum())
    for index, block in enumerate(saved):
        size = block["size"]
        for start in np.flatnonzero(sums[size:] - sums[:-size] == block["sum"])[:1].tolist():
            block_indices[start : start + size] = index
    return block_indices


def _hash_counts(reports: Reports) -> Hashes:
    starts, items = reports.offers
    with_outside_option = Offers(
        starts + np.arange(starts.size),
        np.insert(items + 1 + (reports.purchases << 32), starts[1:], reports.no_purchases << 32),
    )
    return hash_item_sets(with_outside_option).view(np.uint64)


def _find_partial_overlap(
    labels: list[str], entries: Hashes, is_unmatched: BoolArray, saved: list[dict[str, Any]], source: str
) -> BoolArray:
    """Return a mask of the unmatched offers that a sketch holds. Raise if the sketches cannot identify all of them."""
    known = np.concatenate([np.empty(0, np.uint64), *(_decode(block["sketch"]) for block in saved)])
    has_known_label = is_unmatched & np.isin(entries >> _CONTENT_BITS, known >> _CONTENT_BITS)
    is_exact = known.size == sum(block["size"] for block in saved)
    is_conflict = has_known_label & ~(is_exact & np.isin(entries, known))
    if is_conflict.any():
        raise TableError(
            f"{source}: {labels[is_conflict.argmax()]!r} has been told before, in a large table of which only the "
            f"totals are kept, and this one has a part of it. Export whole dates or whole earlier tables, or pass "
            f"{format_option('add')} if all of this file is new"
        )
    return has_known_label


def _truncate_sketches(saved: list[dict[str, Any]]) -> list[dict[str, Any]]:
    sketches = [_decode(block["sketch"]) for block in saved]
    if sum(map(len, sketches)) <= SHEETS.sketch_size:
        return saved
    threshold = np.partition(np.concatenate(sketches), SHEETS.sketch_size)[SHEETS.sketch_size]
    return [
        block | {"sketch": _encode(sketch[sketch < threshold])} for block, sketch in zip(saved, sketches, strict=True)
    ]


def _encode(entries: Hashes) -> str:
    return base64.b64encode(entries.astype("<u8").tobytes()).decode()


def _decode(text: str) -> Hashes:
    return np.frombuffer(base64.b64decode(text), "<u8")
