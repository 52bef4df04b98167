"""Convert a table of results to the records that the ingestion log deduplicates."""

from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import IntArray
from fastmnl.data.ingestion_log import IngestionLog
from fastmnl.data.offers import NOT_FOUND, Offers
from fastmnl.data.sales_log import SalesLog
from fastmnl.experiments.customer_blocks import LabeledOffers, assign_blocks
from fastmnl.experiments.offer_index import hash_item_sets
from fastmnl.experiments.options import SHEETS
from fastmnl.experiments.reports import Reports
from fastmnl.experiments.sheet_labels import parse_revisions, split_dates, unify_dated_labels
from fastmnl.io.names import Names

METADATA_KEY = "sheet_index"
"""The entry of an experiment's `metadata` that supplements its ingestion log."""


class SheetRecords(NamedTuple):
    labels: list[str]
    reports: Reports
    """With the items in the order of the log."""
    revisions: IntArray
    """Per record: the revision in its label, or NOT_FOUND."""
    record_of_offer: IntArray
    """Per offer of the table: its record, or NOT_FOUND if it is already known to be a duplicate."""
    sheet_index: dict[str, Any]
    """The new value of `metadata[METADATA_KEY]`, if the records are ingested."""


def list_contents(reports: Reports) -> list[Any]:
    """Return each offer as `IngestionLog` stores it: the sorted items, their purchases, and the no-purchase count."""
    (starts, items), purchases, no_purchases = _sort_items(reports)
    item_list, purchase_list = items.tolist(), purchases.tolist()
    return [
        (item_list[start:stop], purchase_list[start:stop], no_purchase_count)
        for (start, stop), no_purchase_count in zip(pairwise(starts.tolist()), no_purchases.tolist(), strict=True)
    ]


def _sort_items(reports: Reports) -> Reports:
    offers = reports.offers
    order = np.lexsort((offers.items, np.arange(offers.offer_count).repeat(offers.sizes)))
    return Reports(Offers(offers.starts, offers.items[order]), reports.purchases[order], reports.no_purchases)


def build_records(log: SalesLog, names: Names, metadata: dict[str, Any], *, add: bool = False) -> SheetRecords:
    """Return a record per offer; or once there are many, per item set of each block of offers."""
    reports = Reports(*log.reindex_items(names), np.rint(log.no_purchases).astype(np.int64))
    index = {"dates": {}, "rounds": {}, "blocks": [], "offer_count": 0} | metadata.get(METADATA_KEY, {})
    keys = split_dates(log)
    label_dates = dict(index["dates"])
    labels = log.offer_names()
    unified = unify_dated_labels(labels, keys, label_dates, add=add)
    # A table that release 0.2.0 added is known only by its own labels.
    if unified != labels and (
        not add or IngestionLog(metadata).find_new_records(labels, list_contents(reports), log.source, add=True).any()
    ):
        labels = unified
    records = SheetRecords(labels, reports, parse_revisions(labels), np.arange(len(labels)), index)
    is_large = index["offer_count"] + len(labels) > SHEETS.max_separate_offers
    if not log.by_period and (index["blocks"] or (is_large and _can_form_block(reports.offers))):
        records = _aggregate_blocks(records, log, keys, metadata, add=add)
        # Only the offers that remain separate records need their dates.
        separate_labels = set(records.labels)
        kept = {undated for label, (undated, _) in zip(labels, keys, strict=True) if label in separate_labels}
        label_dates = {label: dates for label, dates in label_dates.items() if label in kept or label in index["dates"]}
    return records._replace(sheet_index=records.sheet_index | {"dates": label_dates})


def _can_form_block(offers: Offers) -> bool:
    """Return whether any item set is repeated as often as the sets of a block must be on average."""
    _, repeats = np.unique(hash_item_sets(offers), return_counts=True)
    return bool(repeats.max(initial=0) >= SHEETS.min_block_compression)


def _aggregate_blocks(
    records: SheetRecords, log: SalesLog, keys: list[tuple[str, str]], metadata: dict[str, Any], *, add: bool
) -> SheetRecords:
    """Replace the offers that are not separate records of the ingestion log by the totals of their blocks."""
    labels, reports, revisions, _, index = records
    probe = IngestionLog(metadata)
    is_unknown = probe.find_new_records(labels, list_contents(reports), log.source, add=add, correct=not add)
    is_dropped = ~is_unknown & add
    is_unknown[probe.replacement_indices] = False
    dates = np.zeros(len(labels), np.int64) if log.periods is None else log.periods
    order = np.flatnonzero(is_unknown)[np.argsort(dates[is_unknown], kind="stable")]
    full_labels = ["/".join(filter(None, keys[offer])) for offer in order.tolist()]
    offers = LabeledOffers(full_labels, dates[order], reports.take_offers(order))
    blocks = assign_blocks(offers, index["blocks"], log.source, add=add)
    block_indices = np.full(len(labels), NOT_FOUND)
    block_indices[order] = blocks.block_indices
    is_dropped[order] = blocks.is_duplicate

    # A separate record has a key of its own. Records are in order of their blocks, as a grown table needs under `add`.
    is_separate = block_indices == NOT_FOUND
    set_keys = hash_item_sets(reports.offers)
    columns = [np.where(is_separate, len(blocks.saved) + np.arange(len(labels)), block_indices), revisions, set_keys]
    kept = np.flatnonzero(~is_dropped)
    _, first_indices, groups = np.unique(np.column_stack(columns)[kept], True, True, axis=0)
    first_offers = kept[first_indices]
    record_of_offer = np.full(len(labels), NOT_FOUND)
    record_of_offer[kept] = groups
    record_labels = [
        labels[offer]
        if is_separate[offer]
        else f"{blocks.saved[block_indices[offer]]['name']}-{(set_keys[offer] ^ revisions[offer]) % 2**32:x}"
        for offer in first_offers.tolist()
    ]
    totals = _sum_groups(reports.take_offers(kept), groups, first_indices)
    first_labels = dict(zip(block_indices[first_offers].tolist(), record_labels, strict=True))
    saved = [{"label": first_labels.get(number)} | block for number, block in enumerate(blocks.saved)]
    return SheetRecords(record_labels, totals, revisions[first_offers], record_of_offer, index | {"blocks": saved})


def _sum_groups(reports: Reports, groups: IntArray, first_indices: IntArray) -> Reports:
    """Sum the offers of each group, which have the same items, in the item order of the group's first offer."""
    totals = reports.take_offers(first_indices)
    offers = totals.offers
    ascending = _sort_items(reports)
    sizes = reports.offers.sizes
    ranks = np.arange(ascending.purchases.size) - reports.offers.starts[:-1].repeat(sizes)
    entry_by_rank = np.lexsort((offers.items, np.arange(offers.offer_count).repeat(offers.sizes)))
    purchases, no_purchases = np.zeros_like(totals.purchases), np.zeros_like(totals.no_purchases)
    np.add.at(purchases, entry_by_rank[offers.starts[groups].repeat(sizes) + ranks], ascending.purchases)
    np.add.at(no_purchases, groups, reports.no_purchases)
    return Reports(offers, purchases, no_purchases)


def drop_retracted_blocks(index: dict[str, Any], metadata: dict[str, Any]) -> dict[str, Any]:
    """Return `index` without the blocks whose records the ingestion log in `metadata` no longer has."""
    blocks = index.get("blocks", [])
    probe = IngestionLog(metadata)
    # No record is empty, so exactly the known labels are listed as replaced.
    probe.find_new_records([block["label"] for block in blocks], [()] * len(blocks), "", add=False, correct=True)
    return index | {"blocks": list(compress(blocks, np.isin(np.arange(len(blocks)), probe.replacement_indices)))}
