"""Track the outstanding offers of the current round, and detect its end."""

import copy
from typing import Any

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.data.offers import NOT_FOUND
from fastmnl.experiments.offer_index import build_offer_index, find_first_duplicate
from fastmnl.experiments.options import SCHEDULE
from fastmnl.experiments.plan import Plan, build_plan, check_plan, split_proportionally
from fastmnl.experiments.reports import Reports
from fastmnl.io.names import Names
from fastmnl.io.state.archive import Arrays

# What `count_reports` requires of each report, relative to the planned offers.
ANY_OFFER = 0
SAME_SET = 1
SAME_ORDER = 2


class OpenRound:
    """A round ends when its planned customers are observed, or when each of its offers has a final report.

    Reports are final unless they are partial: an offer is reported twice before the others, or visitor by visitor.
    Where asks are counted, it also ends when `ask_limit` customers have been asked.
    """

    def __init__(self, plan: Plan) -> None:
        self.offers = plan.offers
        self.planned = plan.customers
        offer_count = plan.customers.size
        self.observed = np.zeros(offer_count, np.int64)
        self.size = int(np.add.reduce(plan.customers))
        self.remaining = self.size
        """The number of customers outstanding. Customers of unplanned offers reduce it too."""
        self.is_over = self.remaining == 0
        self.ask_limit = self.size
        self.follows_asks = False
        """Whether earlier asks were pending at its start. If not, late reports measure the traffic, and fill it."""
        self._is_reported = np.zeros(offer_count, np.bool_)
        self._unreported_count = offer_count
        self._has_partial_reports = False
        self._index = build_offer_index(self.offers)

    def copy(self) -> OpenRound:
        clone = copy.copy(self)
        clone.observed, clone._is_reported = self.observed.copy(), self._is_reported.copy()
        return clone

    def get_outstanding_plan(self, remaining_budget: int, names: Names | None, round_index: int) -> Plan:
        outstanding = self.planned - self.observed
        if self.size > remaining_budget:
            outstanding = np.maximum(outstanding, 0)
            if np.add.reduce(outstanding) > remaining_budget:
                outstanding = split_proportionally(remaining_budget, outstanding)
        return build_plan(self.offers, outstanding, names, round_index)

    def count_reports(
        self, reports: Reports, customers: IntArray, required_match: int, position_score: FloatArray
    ) -> int:
        """Count `reports` against the plan and update `position_score` in place. Return the number of customers.

        If a report fails `required_match`, count none and return NOT_FOUND.
        """
        total, first_report_count, has_partial_reports = _match_reports(
            *reports.offers,
            reports.purchases,
            customers,
            *self.offers,
            *self._index,
            self.planned,
            self.observed,
            self._is_reported,
            required_match,
            position_score,
        )
        if total == NOT_FOUND:
            return total
        self.remaining = max(self.remaining - total, 0)
        self._unreported_count -= first_report_count
        self._has_partial_reports |= has_partial_reports
        if self.remaining == 0:
            self.is_over = True
        elif self._unreported_count == 0 and not self._has_partial_reports:
            self.is_over = self.size - self.remaining >= SCHEDULE.min_observed_share * self.size
            if not self.is_over:
                self._set_reported(self.observed >= self.planned)
        return total

    def count_late_customers(self, customer_count: int) -> None:
        if not self.follows_asks:
            self.remaining = max(self.remaining - customer_count, 0)
            self.is_over |= self.remaining == 0

    def _set_reported(self, reported: BoolArray) -> None:
        self._is_reported[:] = reported
        self._unreported_count = int(np.count_nonzero(~reported))

    def get_saved_arrays(self) -> dict[str, Any]:
        return {
            "plan_starts": self.offers.starts,
            "plan_items": self.offers.items,
            "plan_customers": self.planned,
            "plan_told": self.observed,
            "plan_reported": self._is_reported,
            "round_left": np.array(self.remaining),
            "round_in_parts": np.array(self._has_partial_reports),
            "round_ask_limit": np.array(self.ask_limit),
            "round_follows_asks": np.array(self.follows_asks),
        }

    @classmethod
    def from_saved_arrays(cls, saved: Arrays, item_count: int) -> OpenRound:
        self = cls(check_plan(Plan(saved["plan_starts"], saved["plan_items"], saved["plan_customers"]), item_count))
        self.observed[:] = checks.check_integers("plan_told", saved["plan_told"])
        self._set_reported(checks.check_mask("plan_reported", saved["plan_reported"]))
        self._has_partial_reports = bool(saved["round_in_parts"])
        self.remaining = checks.check_count("round_left", saved["round_left"].item())
        self.is_over = self.remaining == 0
        self.ask_limit = checks.check_count("round_ask_limit", saved["round_ask_limit"].item())
        self.follows_asks = bool(saved["round_follows_asks"])
        if self.remaining > np.maximum(self.planned - self.observed, 0).sum():
            raise InputError(f"round_left is {self.remaining}, which exceeds the outstanding customers of the plan")
        return self


@jit_no_allocation
def _match_reports(
    starts: IntArray,
    items: IntArray,
    purchases: IntArray,
    customers: IntArray,
    plan_starts: IntArray,
    plan_items: IntArray,
    keys: IntArray,
    table: IntArray,
    next_duplicate: IntArray,
    planned: IntArray,
    observed: IntArray,
    reported: BoolArray,
    required_match: int,
    position_score: FloatArray,
) -> tuple[int, int, bool]:
    """Return the customer count, the number of offers reported for the first time, and whether reports are partial."""
    for report in range(0 if required_match == ANY_OFFER else customers.size):
        offer = find_first_duplicate(keys, table, items, starts[report], starts[report + 1])
        while required_match == SAME_ORDER and offer != NOT_FOUND:
            if _has_same_order(offer, items, starts[report], plan_starts, plan_items):
                break
            offer = next_duplicate[offer]
        if offer == NOT_FOUND:
            return NOT_FOUND, 0, False

    total = 0
    first_report_count = 0
    has_partial_reports = False
    for report in range(customers.size):
        total += customers[report]
        first = find_first_duplicate(keys, table, items, starts[report], starts[report + 1])
        if first == NOT_FOUND:
            continue
        match, same_order = _find_best_match(
            first, items, starts[report], plan_starts, plan_items, next_duplicate, reported
        )
        if same_order and next_duplicate[first] != NOT_FOUND:
            _add_position_score(purchases, starts[report], starts[report + 1], position_score)
        has_partial_reports |= reported[match] and observed[match] < planned[match]
        has_partial_reports |= customers[report] == 1 and planned[match] > 2
        first_report_count += not reported[match]
        reported[match] = True
        observed[match] += customers[report]

        # A report may aggregate the offers that differ only in their order.
        other = first
        while other != NOT_FOUND:
            transferred = min(observed[match] - planned[match], planned[other] - observed[other])
            if transferred > 0:
                observed[match] -= transferred
                observed[other] += transferred
                if 2 * observed[other] > planned[other]:
                    first_report_count += not reported[other]
                    reported[other] = True
            other = next_duplicate[other]
    return total, first_report_count, has_partial_reports


@jit_subroutine
def _find_best_match(
    first: int,
    items: IntArray,
    start: int,
    plan_starts: IntArray,
    plan_items: IntArray,
    next_duplicate: IntArray,
    reported: BoolArray,
) -> tuple[int, bool]:
    """Return the planned offer for a report, and whether its order matches. Prefer unreported, then same-order ones."""
    best = first
    best_rank = -1
    best_in_order = False
    offer = first
    while offer != NOT_FOUND:
        same_order = _has_same_order(offer, items, start, plan_starts, plan_items)
        rank = 2 * (not reported[offer]) + same_order
        if rank > best_rank:
            best = offer
            best_rank = rank
            best_in_order = same_order
        offer = next_duplicate[offer]
    return best, best_in_order


@jit_subroutine
def _has_same_order(offer: int, items: IntArray, start: int, plan_starts: IntArray, plan_items: IntArray) -> bool:
    same_order = True
    for position in range(plan_starts[offer + 1] - plan_starts[offer]):
        same_order = same_order and plan_items[plan_starts[offer] + position] == items[start + position]
    return same_order


@jit_subroutine
def _add_position_score(purchases: IntArray, start: int, stop: int, position_score: FloatArray) -> None:
    """Add the purchases' offsets from the middle position, and their null variance, to `position_score`."""
    for entry in range(start, stop):
        offset = ((start + stop - 1) / 2 - entry) / (stop - start)
        position_score[0] += purchases[entry] * offset
        position_score[1] += purchases[entry] * offset**2
