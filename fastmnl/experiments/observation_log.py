"""The observations of an experiment. Each belongs to the round that planned its offer, whenever it is reported."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.data.offers import NOT_FOUND
from fastmnl.estimation.item_weights.sufficient_statistics import SufficientStatistics, add_to_totals
from fastmnl.experiments.delays import DelayStatistics, OutcomeCounts
from fastmnl.experiments.offer_index import hash_item_sets
from fastmnl.experiments.open_round import ANY_OFFER, SAME_ORDER, SAME_SET, OpenRound
from fastmnl.experiments.options import POSITION
from fastmnl.experiments.plan import Plan, build_empty_plan, build_plan, check_plan, concatenate_plans
from fastmnl.experiments.plan_archive import PlanArchive
from fastmnl.experiments.report_store import History, ReportStore
from fastmnl.experiments.reports import Reports
from fastmnl.experiments.retractions import Retractions
from fastmnl.io.state.archive import Arrays

_NOT_RECORDED_MESSAGE = "these counts cannot be retracted, because the experiment has not recorded them"


class ObservationLog:
    """Per-item totals, and the reports that they sum.

    *Undated* sales precede the experiment, or come from a file of release 0.1.0. Only their customer counts are known
    per offer.
    """

    def __init__(self, item_count: int) -> None:
        self.purchases = np.zeros(item_count)
        self.no_purchases = np.zeros(item_count)
        self.past_purchases = np.zeros(item_count)
        self.singleton_customers = np.zeros(item_count)
        """Shape (item_count,): the customers who were offered only that item, if `aggregates_singletons`."""
        self.aggregates_singletons = False
        """Whether single-item offers are only summed, for a method that makes too many to store."""
        self.undated = build_empty_plan()
        self.open_round = OpenRound(build_empty_plan())
        self.store = ReportStore(item_count)
        self.plans = PlanArchive()
        self.delays = DelayStatistics()
        self.retractions = Retractions()
        # Over the offers that were made in both orders: the sum of the purchases' offsets from the middle position,
        # and its variance.
        self._position_score = np.zeros(2)

    @property
    def round(self) -> int:
        """The index of the open round."""
        return self.store.round

    @property
    def is_empty(self) -> bool:
        return not (np.count_nonzero(self.no_purchases) or np.count_nonzero(self.purchases))

    @property
    def has_position_effect(self) -> bool:
        """Whether a z-test finds position bias: more purchases at one end of an assortment."""
        position_score, variance = self._position_score.tolist()
        return position_score**2 > POSITION.critical_z**2 * variance

    def copy(self) -> ObservationLog:
        clone = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray | OpenRound | ReportStore | PlanArchive | DelayStatistics | Retractions):
                setattr(clone, name, value.copy())
        return clone

    def start_round(self, plan: Plan, revision: int = 0) -> None:
        if self.aggregates_singletons:
            self.plans.discard_last_plan()
        if self.open_round.size or self.delays.reported[-1] or self.retractions.rounds_by_key:
            self.store.start_round()
            self.plans.append_round()
            self.delays.start_round()
        if self.retractions.rounds_by_key:
            self.retractions = Retractions()
        self.plans.set_last_plan(plan, revision)
        self.open_round = OpenRound(plan)

    def record(self, reports: Reports, customers: IntArray, ask_round: int = NOT_FOUND) -> int:
        """Add validated `reports`, taking ownership of their arrays. Return the number of customers.

        Their round is inferred if `ask_round` is NOT_FOUND.
        """
        if not self.retractions.rounds_by_key and ask_round in (NOT_FOUND, self.store.round):
            required_match = ANY_OFFER
            if ask_round == NOT_FOUND:
                self.plans.has_inferred_rounds = True
                required_match = SAME_ORDER if self.plans.preserves_order else SAME_SET
            if (total := self._record_in_open_round(reports, customers, required_match)) != NOT_FOUND:
                return total
        self.record_by_round(reports, np.full(customers.size, ask_round))
        return int(customers.sum())

    def _record_in_open_round(self, reports: Reports, customers: IntArray, required_match: int) -> int:
        total = self.open_round.count_reports(reports, customers, required_match, self._position_score)
        if total != NOT_FOUND:
            self._add_counts(self.store.round, reports)
            self.delays.clock += total
            self.delays.reported[-1] += total
        return total

    def record_by_round(self, reports: Reports, ask_rounds: IntArray) -> IntArray:
        """Add validated `reports` to `ask_rounds`, shape (offer_count,). Return those, with NOT_FOUND inferred."""
        rounds = ask_rounds.copy()
        is_new = np.ones(rounds.size, np.bool_)
        if self.retractions.rounds_by_key:
            for index, ask_round in enumerate(ask_rounds.tolist()):
                if (round_index := self.retractions.pop_round(reports.get_report(index), ask_round)) != NOT_FOUND:
                    rounds[index], is_new[index] = round_index, False
        for index in np.flatnonzero(rounds == NOT_FOUND).tolist():
            rounds[index] = self._infer_round(reports.get_report(index).items)

        is_on_time = is_new & (rounds == self.round)
        if is_on_time.any():
            on_time = reports.select_offers(is_on_time)
            self._record_in_open_round(on_time, on_time.customers, ANY_OFFER)
        late_count = int(reports.customers[is_new & ~is_on_time].sum())
        self.delays.clock += late_count
        self.open_round.count_late_customers(late_count)
        if late_count and not self.delays.has_late_reports and self.delays.has_asks:
            # The open round was planned as if the unreported customers were lost.
            self.open_round.is_over = True
        for round_index in set(rounds[~is_on_time].tolist()):
            selected = reports.select_offers(~is_on_time & (rounds == round_index))
            self._add_counts(round_index, selected)
            self.delays.add_reports(round_index, _count_outcomes(selected))
        return rounds

    def _infer_round(self, items: IntArray) -> int:
        self.plans.has_inferred_rounds = True
        round_index = self.plans.infer_round(items)
        if round_index != NOT_FOUND:
            return round_index
        # The earlier plans of single items are not kept.
        return max(self.round - 1, 0) if self.aggregates_singletons and items.size == 1 else self.round

    def _add_counts(self, round_index: int, reports: Reports) -> None:
        add_to_totals(*reports, self.purchases, self.no_purchases)
        kept = _aggregate_singletons(reports, self.singleton_customers) if self.aggregates_singletons else reports
        if kept.no_purchases.size:
            self.store.add_reports(round_index, kept)

    def retract(self, reports: Reports, ask_round: int) -> None:
        """Atomically remove the counts of one offer from `ask_round`, or from the likeliest round that has them."""
        change = reports.negate_counts()
        for round_index in self._iter_possible_rounds(reports) if ask_round == NOT_FOUND else [ask_round]:
            if self._try_amend_round(round_index, change):
                self.retractions.add_report(reports.get_report(0), round_index, exact=False)
                return
        raise InputError(_NOT_RECORDED_MESSAGE)

    def _iter_possible_rounds(self, reports: Reports) -> Iterator[int]:
        yield self._infer_round(reports.offers.items)
        history = self.store.get_history()
        has_same_set = hash_item_sets(history.reports.offers) == hash_item_sets(reports.offers)
        yield from history.round_indices[history.rounds[has_same_set]][::-1].tolist()

    def amend_round(self, round_index: int, change: Reports) -> None:
        """Add counts, which may be negative, to a round."""
        if not (0 <= round_index <= self.round and self._try_amend_round(round_index, change)):
            raise InputError(_NOT_RECORDED_MESSAGE)

    def _try_amend_round(self, round_index: int, change: Reports) -> bool:
        stored, singleton_customers = change, self.singleton_customers
        if self.aggregates_singletons:
            # These offers are not stored, so only the totals can validate the change.
            singleton_customers = singleton_customers.copy()
            stored = _aggregate_singletons(change, singleton_customers)
            totals = (self.purchases.copy(), self.no_purchases.copy())
            add_to_totals(*change, *totals)
            if any((counts < 0).any() for counts in (*totals, singleton_customers)):
                return False
        if not self.store.try_amend_round(round_index, stored):
            return False
        add_to_totals(*change, self.purchases, self.no_purchases)
        self.singleton_customers = singleton_customers
        self.delays.add_reports(round_index, _count_outcomes(change))
        return True

    def add_past_sales(self, sales: SufficientStatistics) -> None:
        self.purchases += sales.purchases
        self.past_purchases += sales.purchases
        self.no_purchases += sales.no_purchases
        self.undated = build_plan(sales.offers, sales.customers)

    def get_sufficient_statistics(self, history: History) -> SufficientStatistics:
        """Return the likelihood's sufficient statistics: the offers of `history`, then the undated ones."""
        offers, customers = history.reports.offers, history.customers
        if self.undated.customers.size:
            plan = concatenate_plans(Plan(*offers, customers), self.undated)
            offers, customers = plan.offers, plan.customers
        return SufficientStatistics(offers, customers, self.singleton_customers, self.purchases, self.no_purchases)

    def append_items(self, added_count: int) -> None:
        padded = (np.pad(totals, (0, added_count)) for totals in self._get_item_totals().values())
        self.purchases, self.no_purchases, self.past_purchases, self.singleton_customers = padded
        self.store.item_count += added_count

    def _get_item_totals(self) -> dict[str, FloatArray]:
        """Return the arrays that have an entry per item, by saved key."""
        return {
            "purchases": self.purchases,
            "declines": self.no_purchases,
            "past_purchases": self.past_purchases,
            "shown_alone": self.singleton_customers,
        }

    def get_saved_arrays(self) -> dict[str, Any]:
        arrays = self._get_item_totals() | {
            "tilt": self._position_score,
            "undated_starts": self.undated.starts,
            "undated_items": self.undated.items,
            "undated_customers": self.undated.customers,
        }
        for part in (self.store, self.open_round, self.plans, self.delays, self.retractions):
            arrays |= part.get_saved_arrays()
        return arrays

    def restore(self, saved: Arrays) -> None:
        """Load the `saved` arrays and validate them, because kernels do not check bounds."""
        item_count = self.purchases.size
        for key, totals in self._get_item_totals().items():
            totals[:] = checks.check_finite(key, saved[key], minimum=0)
        self._position_score[:] = checks.check_finite("tilt", saved["tilt"])
        undated = Plan(saved["undated_starts"], saved["undated_items"], saved["undated_customers"])
        self.undated = check_plan(undated, item_count)
        self.open_round = OpenRound.from_saved_arrays(saved, item_count)
        self.store.restore(saved)
        self.plans.restore(saved, item_count, self.round + 1)
        self.delays.restore(saved, self.round + 1)
        self.retractions.restore(saved, self.round + 1)


def _aggregate_singletons(reports: Reports, singleton_customers: FloatArray) -> Reports:
    """Add the single-item offers to `singleton_customers`, and return the other reports."""
    starts, items = reports.offers
    is_singleton = reports.offers.sizes == 1
    entries = starts[:-1][is_singleton]
    np.add.at(singleton_customers, items[entries], reports.purchases[entries] + reports.no_purchases[is_singleton])
    return reports.select_offers(~is_singleton)


def _count_outcomes(reports: Reports) -> OutcomeCounts:
    return OutcomeCounts(int(reports.purchases.sum()), int(reports.no_purchases.sum()))
