"""The reports of each round, merged by item set."""

from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InputError
from fastmnl.experiments.plan import Plan, check_plan
from fastmnl.experiments.reports import Reports, concatenate_reports, merge_duplicate_offers
from fastmnl.io.state.archive import Arrays

_MAX_BUFFERED_REPORTS = 256
"""Reports are merged at this count, so that memory scales with the distinct offers and not with the customers."""


class History(NamedTuple):
    """Every offered assortment of each round, with its counts."""

    reports: Reports
    customers: IntArray
    rounds: IntArray
    """Shape (offer_count,): the index of each offer's round among the rounds that have reports."""
    round_indices: IntArray
    """The index of each of those rounds among all rounds."""


class ReportStore:
    def __init__(self, item_count: int) -> None:
        self.item_count = item_count
        self.round = 0
        """The index of the open round."""
        self._closed: list[Reports] = []
        """The merged reports of the finished rounds, in order."""
        self._offers_by_round: list[int] = []
        self._buffers: dict[int, list[Reports]] = {}
        """All reports of the open round, and of each finished round that has changed since `_closed` was built."""
        self._merged: Reports | None = None
        """The merged reports of all rounds, if none has changed since they were last read."""

    def copy(self) -> ReportStore:
        clone = ReportStore(self.item_count)
        clone.round = self.round
        clone._closed = self._closed.copy()
        clone._offers_by_round = self._offers_by_round.copy()
        clone._buffers = {round_index: parts.copy() for round_index, parts in self._buffers.items()}
        return clone

    def start_round(self) -> None:
        parts = self._buffers.pop(self.round, None)
        self.round += 1
        offer_count = 0
        if parts and self._merged is not None:
            offer_count = self._merged.no_purchases.size - self._closed[0].no_purchases.size
            self._closed = [self._merged]
        elif parts:
            self._closed.append(self._merge_reports(parts))
            offer_count = self._closed[-1].no_purchases.size
        self._offers_by_round.append(offer_count)
        if len(self._closed) > max(_MAX_BUFFERED_REPORTS, self.round // _MAX_BUFFERED_REPORTS):
            self._concatenate_closed()

    def add_reports(self, round_index: int, reports: Reports) -> None:
        parts = self._buffers.get(round_index) or self._open_buffer(round_index)
        parts.append(reports)
        self._merged = None
        if len(parts) > _MAX_BUFFERED_REPORTS:
            parts[:] = [self._merge_reports(parts)]

    def try_amend_round(self, round_index: int, change: Reports) -> bool:
        """Add counts, which may be negative, to a round. If a total would be negative, return False instead."""
        self._merged = None
        parts = self._buffers.get(round_index) or self._open_buffer(round_index)
        total = self._merge_reports([*parts, change])
        if (total.purchases < 0).any() or (total.no_purchases < 0).any():
            return False
        parts[:] = [total]
        return True

    def _open_buffer(self, round_index: int) -> list[Reports]:
        parts = self._buffers[round_index] = []
        if round_index < self.round:
            start = sum(self._offers_by_round[:round_index])
            parts.append(self._concatenate_closed().slice_offers(start, start + self._offers_by_round[round_index]))
        return parts

    def _concatenate_closed(self) -> Reports:
        if len(self._closed) != 1:
            self._closed = [concatenate_reports(self._closed)]
        return self._closed[0]

    def _merge_reports(self, parts: list[Reports]) -> Reports:
        if len(parts) == 1 and parts[0].offers.offer_count == 1:
            return parts[0]
        return merge_duplicate_offers(parts, self.item_count)

    def _flush_closed_buffers(self) -> None:
        """Replace the finished rounds that have a buffer by its merged reports."""
        changed_rounds = sorted(self._buffers.keys() - {self.round})
        if not changed_rounds:
            return
        closed = self._concatenate_closed()
        bounds = np.cumsum([0, *self._offers_by_round]).tolist()
        self._closed = []
        start = 0
        for round_index in changed_rounds:
            reports = self._merge_reports(self._buffers.pop(round_index))
            self._closed += [closed.slice_offers(start, bounds[round_index]), reports]
            self._offers_by_round[round_index] = reports.offers.offer_count
            start = bounds[round_index + 1]
        self._closed.append(closed.slice_offers(start, bounds[-1]))

    def _get_reports(self) -> tuple[Reports, IntArray]:
        """Return the merged reports, and the number of them in each round."""
        self._flush_closed_buffers()
        closed = self._concatenate_closed()
        if self._merged is None:
            parts = self._buffers.get(self.round)
            self._merged = (
                merge_duplicate_offers([closed, *parts], self.item_count, closed.no_purchases.size) if parts else closed
            )
        open_count = self._merged.no_purchases.size - closed.no_purchases.size
        return self._merged, np.array([*self._offers_by_round, open_count])

    def get_history(self) -> History:
        """Return the offers that have customers. The others keep their index, in case their reports return."""
        reports, offer_counts = self._get_reports()
        customers = reports.customers
        if np.count_nonzero(customers) < customers.size:
            has_customers = customers > 0
            offer_counts = np.bincount(np.arange(offer_counts.size).repeat(offer_counts)[has_customers])
            reports, customers = reports.select_offers(has_customers), customers[has_customers]
        round_indices = offer_counts.nonzero()[0]
        return History(
            reports, customers, np.arange(round_indices.size).repeat(offer_counts[round_indices]), round_indices
        )

    def get_saved_arrays(self) -> dict[str, Any]:
        reports, offer_counts = self._get_reports()
        return {
            "told_starts": reports.offers.starts,
            "told_items": reports.offers.items,
            "told_purchases": reports.purchases,
            "told_no_purchases": reports.no_purchases,
            "offers_by_round": offer_counts[:-1],
        }

    def restore(self, saved: Arrays) -> None:
        plan = Plan(saved["told_starts"], saved["told_items"], saved["told_no_purchases"])
        observed = check_plan(plan, self.item_count)
        purchases = checks.check_integers("told_purchases", saved["told_purchases"])
        checks.check_same_length("told_purchases", purchases.size, "told_items", observed.items.size)
        self._offers_by_round = checks.check_integers("offers_by_round", saved["offers_by_round"]).tolist()
        self.round = len(self._offers_by_round)
        closed_count = sum(self._offers_by_round)
        if closed_count > len(observed):
            raise InputError(f"offers_by_round sums to {closed_count}, but only {len(observed)} offers are saved")
        reports = Reports(observed.offers, purchases, observed.customers)
        self._closed = [reports.slice_offers(0, closed_count)]
        if closed_count < len(observed):
            self._buffers[self.round] = [reports.slice_offers(closed_count, len(observed))]
