"""Advance an experiment's rounds as customers are asked, reported and retracted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from fastmnl._utils.checks import IntArray
from fastmnl.data.offers import NOT_FOUND
from fastmnl.estimation.item_weights.sufficient_statistics import count_customers
from fastmnl.experiments.methods.base import Method
from fastmnl.experiments.options import DELAY, SCHEDULE
from fastmnl.experiments.plan import build_empty_plan
from fastmnl.experiments.reports import Reports, concatenate_reports
from fastmnl.experiments.state import ExperimentState


@dataclass
class RoundController:
    state: ExperimentState
    method: Method
    revision: int = 0
    """Increases whenever the outstanding offers may have changed."""

    @property
    def is_done(self) -> bool:
        state = self.state
        observations = state.observations
        return state.customer_count >= state.budget or (observations.open_round.is_over and not self.is_plan_stale)

    @property
    def is_plan_stale(self) -> bool:
        """Whether the plan rests on retracted reports. It is replaced at the next ask, unless they return first."""
        observations = self.state.observations
        retractions = observations.retractions
        return retractions.customers > 0 and (
            retractions.exact_count > 0 or retractions.customers > SCHEDULE.max_shortfall * observations.open_round.size
        )

    def refresh_plan(self) -> None:
        """Make the plan current before an ask."""
        observations = self.state.observations
        if observations.retractions.customers and self.is_plan_stale:
            # The revision is unchanged, so that a process that does not save this ask writes the same labels.
            self.revise_decisions(replan=True)
        elif observations.delays.asked[-1] >= observations.open_round.ask_limit:
            self._end_fully_asked_round()

    def count_asks(self, customers: int) -> None:
        observations = self.state.observations
        observations.delays.asked[-1] += customers
        # Other rounds wait for the next ask, because a prompt report may still complete them.
        if observations.open_round.follows_asks and observations.delays.asked[-1] >= observations.open_round.ask_limit:
            self._end_fully_asked_round()

    def _end_fully_asked_round(self) -> None:
        """End the round if there is a new report, or if reports are known to be delayed."""
        observations = self.state.observations
        open_round, delays = observations.open_round, observations.delays
        if open_round.size and (open_round.follows_asks or delays.clock > delays.start_times[-1]):
            open_round.is_over = True
            self.revision += 1
            self.start_round()

    def finish(self) -> None:
        """End the experiment, whose remaining customers have all been asked."""
        if self.state.observations.open_round.size:
            self.revision += 1
            self.state.observations.start_round(build_empty_plan(), self.revision)

    def record(self, reports: Reports, ask_round: int = NOT_FOUND) -> None:
        state = self.state
        customer_count = state.observations.record(reports, count_customers(*reports, state.customer_count), ask_round)
        state.customer_count += customer_count
        if customer_count:
            self.revision += 1

    def record_by_round(self, reports: Reports, ask_rounds: IntArray) -> IntArray:
        """Record `reports` in `ask_rounds`, shape (offer_count,). Return those, with NOT_FOUND inferred."""
        customer_count = int(count_customers(*reports, self.state.customer_count).sum())
        rounds = self.state.observations.record_by_round(reports, ask_rounds)
        self.state.customer_count += customer_count
        self.revision += customer_count > 0
        return rounds

    def retract(self, reports: Reports, ask_round: int) -> None:
        customer_count = int(count_customers(*reports).sum())
        if customer_count:
            self.state.observations.retract(reports, ask_round)
            self.state.customer_count -= customer_count
            self.revision += 1

    def amend_rounds(self, changes: Mapping[int, list[Reports]]) -> None:
        """Atomically add counts, which may be negative, to rounds. `changes` is keyed by round index."""
        state = self.state
        observations = state.observations.copy()
        for round_index, parts in changes.items():
            observations.amend_round(round_index, concatenate_reports(parts))
        state.observations = observations
        state.customer_count += sum(int(change.customers.sum()) for parts in changes.values() for change in parts)
        self.revision += 1

    def revise_decisions(self, *, replan: bool) -> None:
        """Discard the decisions that rest on counts before a correction, and if `replan`, the open round's plan."""
        self.method.reset_decisions(self.state)
        if replan:
            self.start_round()

    def start_round_if_due(self) -> None:
        # Late reports do not reopen a finished experiment.
        if self.is_done and self.state.observations.open_round.size:
            self.start_round()

    def replan_round(self) -> None:
        self.revision += 1
        self.revise_decisions(replan=True)

    def start_round(self) -> None:
        state = self.state
        observations = state.observations
        delays = observations.delays
        if delays.has_asks:
            state.pending_count, response_rate = delays.estimate_pending(
                delays.find_settled_rounds(state.outcome_counts)
            )
            if response_rate > DELAY.min_full_response_rate:
                state.pending_count, response_rate = delays.count_unreported(), 1.0
        observations.start_round(self.method.plan_next_round(state), self.revision)
        if delays.has_asks:
            open_round = observations.open_round
            open_round.ask_limit = math.ceil(min(open_round.size, state.remaining_budget) / response_rate)
            open_round.follows_asks = state.pending_count > 0
