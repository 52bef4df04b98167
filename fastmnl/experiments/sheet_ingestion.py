"""Apply new, corrected and retracted records of tables to the rounds that they belong to."""

from collections import defaultdict
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.data.ingestion_log import IngestionLog, RetractedRecord
from fastmnl.data.offers import NOT_FOUND, Offers, check_offers, flatten_rows
from fastmnl.data.sales_log import SalesLog
from fastmnl.estimation.item_weights.sufficient_statistics import count_customers
from fastmnl.experiments.reports import Reports, concatenate_reports, merge_duplicate_offers
from fastmnl.experiments.rounds import RoundController
from fastmnl.experiments.sheet_labels import RecordRounds
from fastmnl.experiments.sheet_records import METADATA_KEY, SheetRecords, drop_retracted_blocks, list_contents


def ingest_records(
    rounds: RoundController, metadata: dict[str, Any], records: SheetRecords, log: SalesLog, *, add: bool, correct: bool
) -> BoolArray:
    """Count the new and corrected records, and return their mask."""
    state = rounds.state
    if (records.revisions == rounds.revision).any() and rounds.is_plan_stale:
        # The table was written by an ask that replanned, and whose state was not saved.
        rounds.refresh_plan()
    stage = state.observations.round
    ingestion_log = IngestionLog(metadata)
    contents = list_contents(records.reports)
    is_new = ingestion_log.find_new_records(
        records.labels, contents, log.source, add=add, correct=correct, stage=stage, dropped_rows=log.dropped_rows
    )
    count_customers(*records.reports.select_offers(is_new), state.customer_count)
    record_rounds = RecordRounds(records.sheet_index["rounds"])

    # A correction that only adds counts is a running total, and its increment is an ordinary report.
    increments: list[tuple[Reports, int]] = []
    changes = defaultdict(list)
    has_amended_past = False
    replaced = _read_retracted_records(ingestion_log.retracted, state.item_count)
    for old_index, (index, retracted) in enumerate(
        zip(ingestion_log.replacement_indices, ingestion_log.retracted, strict=True)
    ):
        old = replaced.slice_offers(old_index, old_index + 1)
        new = records.reports.slice_offers(index, index + 1)
        round_index = record_rounds.pop_round(old.get_report(0), retracted.stage)
        record_rounds.add_record(new.get_report(0), retracted.stage, round_index)
        change = merge_duplicate_offers([new, old.negate_counts()], state.item_count)
        if change.purchases.min(initial=0) >= 0 and change.no_purchases.min() >= 0 and 0 <= round_index <= stage:
            increments.append((change.slice_offers(0, 1), round_index))
        else:
            changes[round_index].append(change)
        has_amended_past |= round_index < stage
    previous_count = state.customer_count
    if changes:
        rounds.amend_rounds(changes)

    is_first_report = is_new.copy()
    is_first_report[ingestion_log.replacement_indices] = False
    first_reports = records.reports.select_offers(is_first_report)
    ask_rounds = [*_find_label_rounds(rounds, records.revisions[is_first_report]), *(pair[1] for pair in increments)]
    reports = concatenate_reports([first_reports, *(pair[0] for pair in increments)])
    credited_rounds = rounds.record_by_round(reports, np.array(ask_rounds, np.int64))
    for index in np.flatnonzero(credited_rounds[: first_reports.offers.offer_count] != stage).tolist():
        record_rounds.add_record(first_reports.get_report(index), stage, int(credited_rounds[index]))

    if changes or has_amended_past:
        is_running = state.observations.open_round.size > 0 or state.customer_count < previous_count
        rounds.revise_decisions(replan=bool(changes) and is_running)
    rounds.start_round_if_due()
    ingestion_log.store_records()
    offer_count = records.sheet_index["offer_count"] + first_reports.offers.offer_count
    if is_new.any():
        metadata[METADATA_KEY] = records.sheet_index | {"rounds": record_rounds.saved, "offer_count": offer_count}
    return is_new


def _find_label_rounds(rounds: RoundController, revisions: IntArray) -> list[int]:
    plans = rounds.state.observations.plans
    return [
        plans.find_round_of_revision(revision) if 0 <= revision <= rounds.revision else NOT_FOUND
        for revision in revisions.tolist()
    ]


def retract_records(rounds: RoundController, metadata: dict[str, Any], labels: list[str] | None) -> int:
    """Retract the records with `labels`, or else those of the last table. Return their number."""
    ingestion_log = IngestionLog(metadata)
    ingestion_log.take_back(labels)
    index = metadata.get(METADATA_KEY, {})
    record_rounds = RecordRounds(index.get("rounds", {}))
    reports = _read_retracted_records(ingestion_log.retracted, rounds.state.item_count)
    report_list = list(reports.iter_reports())
    offers_by_round = defaultdict(list)
    for offer, retracted in enumerate(ingestion_log.retracted):
        offers_by_round[record_rounds.pop_round(report_list[offer], retracted.stage)].append(offer)
    changes = reports.negate_counts()
    rounds.amend_rounds({key: [changes.take_offers(np.array(offers))] for key, offers in offers_by_round.items()})
    for round_index, offers in offers_by_round.items():
        for offer in offers:
            rounds.state.observations.retractions.add_report(report_list[offer], round_index, exact=True)
    ingestion_log.store_records()
    metadata[METADATA_KEY] = drop_retracted_blocks(index | {"rounds": record_rounds.saved}, metadata)
    return len(ingestion_log.retracted)


def _read_retracted_records(records: list[RetractedRecord], item_count: int) -> Reports:
    """Return the counts of `records`. They are validated, because callers can edit `metadata`."""
    if not records:
        return concatenate_reports([])
    item_rows, purchase_rows, no_purchases = zip(*(record.content for record in records), strict=True)
    offers = Offers.from_rows("items", item_rows)
    check_offers("retracted offer {}", offers, item_count)
    purchase_starts, purchases = flatten_rows("purchases", purchase_rows)
    if not np.array_equal(purchase_starts, offers.starts):
        raise InputError("a retracted offer in metadata has different numbers of items and purchases")
    reports = Reports(
        offers, checks.check_integers("purchases", purchases), checks.check_integers("no_purchases", no_purchases)
    )
    count_customers(*reports)
    return reports
