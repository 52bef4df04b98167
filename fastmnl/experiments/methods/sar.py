"""FB-MNL-SAR, Algorithm 3 of Fang, "Fixed-Budget Pure Exploration in Multinomial Logit Bandits".

`sar_steps` has Top-K-EST and Positive-EST. docs/methods.md lists the completions of steps that the paper leaves
undefined.
"""

import math
from typing import Any

import numpy as np

from fastmnl._jit.decorators import jit_kernel
from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, warn_caller
from fastmnl.data.offers import Offers
from fastmnl.estimation.item_weights.sufficient_statistics import add_to_totals
from fastmnl.experiments.market import Market
from fastmnl.experiments.methods import sar_steps
from fastmnl.experiments.methods.base import Method, MethodSettings
from fastmnl.experiments.methods.sar_steps import ACCEPTED, PENDING, REJECTED, ItemCounts, SarProblem, SarState
from fastmnl.experiments.multinomial import draw_sales
from fastmnl.experiments.plan import Plan, build_empty_plan
from fastmnl.experiments.state import ExperimentState
from fastmnl.io.state.archive import Arrays
from fastmnl.io.state.schema import serialize_fields
from fastmnl.optimization.adapter import is_model

_ITEM_ROUNDS_PER_CALL = 2**22
"""A compiled simulation returns to Python after this much work, so that Ctrl-C is handled."""


def compute_schedule(item_count: int, capacity: int, budget: int, rounds: int) -> tuple[IntArray, IntArray]:
    """Return each round's first step tau - 1 (followed by item_count + capacity), and its sample size T_tau.

    With item_count + capacity rounds, this is line 1 of Algorithm 3. Fewer rounds each take several steps, so that the
    number of remaining steps falls geometrically.
    """
    step_count = item_count + capacity
    if rounds >= step_count:
        first_steps = np.arange(step_count + 1)
    else:
        second_phase_rounds = round(rounds * math.log(capacity + 1) / math.log(step_count + 1))
        second_phase_rounds = min(max(second_phase_rounds, 1), rounds - 1)
        first_remaining = np.geomspace(step_count + 1, capacity + 1, rounds - second_phase_rounds + 1)
        second_remaining = np.geomspace(capacity + 1, 1, second_phase_rounds + 1)
        first_steps = np.unique(step_count + 1 - np.rint(np.append(first_remaining, second_remaining)).astype(np.int64))
    remaining_steps = step_count - first_steps[:-1]
    harmonic = math.fsum(np.diff(first_steps) / remaining_steps)
    sample_sizes = np.ceil((budget - item_count) / (harmonic * remaining_steps))
    return first_steps, np.maximum(sample_sizes, 1).astype(np.int64)


class SuccessiveAcceptReject(Method):
    """Offers one item at a time, and permanently accepts or rejects one item per step."""

    min_rounds = 2

    def __init__(self, state: ExperimentState, settings: MethodSettings) -> None:
        super().__init__(state, settings)
        if state.rules.is_constrained or state.features is not None:
            raise InputError("method is 'sar', the paper's method, which takes no features, include or groups")
        state.observations.aggregates_singletons = True
        self.reset_decisions(state)

    @staticmethod
    def get_default_rounds(item_count: int, capacity: int) -> int:
        return item_count + min(capacity, item_count)

    @staticmethod
    def get_min_budget(state: ExperimentState) -> int:
        return int(np.count_nonzero(state.available)) + 1

    def reset_decisions(self, state: ExperimentState) -> None:
        """Restart the algorithm on the remaining budget. The observations are kept."""
        self._progress = SarState(
            clock=np.zeros(1, sar_steps.CLOCK),
            status=np.where(state.available, PENDING, REJECTED).astype(np.int64),
            offered=np.zeros(state.item_count, np.int64),
            gaps=np.ones(state.item_count),
            lower=np.ones(state.item_count),
            upper=np.ones(state.item_count),
            tie_breakers=state.rng.random(min(state.capacity, state.item_count)) < 0.5,
        )
        self._progress.clock["budget"] = state.remaining_budget
        self._build_problem(state)

    def _build_problem(self, state: ExperimentState) -> None:
        available_count = int(np.count_nonzero(state.available))
        capacity = min(state.capacity, available_count)
        revenues = np.maximum(state.revenues, 0) / max(state.revenues.max(), 1e-300)
        first_steps, sample_sizes = compute_schedule(
            available_count, capacity, self._progress.clock[0]["budget"], self.settings.rounds
        )
        weight_cap = self.settings.weight_cap
        self._problem = SarProblem(
            revenues, first_steps, sample_sizes, available_count, capacity, weight_cap, last_theta=np.zeros(1)
        )

    def plan_next_round(self, state: ExperimentState) -> Plan:
        observations = state.observations
        if state.awaits_no_purchases and state.remaining_budget:
            # Every estimate is infinite, so sample all items again instead of deciding.
            self.reset_decisions(state)
        while True:
            items, customers = _find_next_offers(
                self._problem, self._progress, (observations.purchases, observations.no_purchases)
            )
            if not items.size:
                return build_empty_plan()
            _mark_offered(self._progress, items, customers)
            # With the budget spent, the remaining decisions are made on the existing data.
            if state.remaining_budget:
                return Plan(*Offers.from_singletons(items), customers)

    def simulate_rounds(self, state: ExperimentState, market: Market) -> None:
        """Simulate the rounds that fit in the budget in compiled code, because there are item_count + capacity."""
        if is_model(market.weights):
            return  # The compiled rounds simulate only an MNL.
        observations = state.observations
        purchases = observations.purchases.copy()
        no_purchases = observations.no_purchases.copy()
        rounds = max(_ITEM_ROUNDS_PER_CALL // state.item_count, 1)
        arguments = (self._problem, self._progress, (purchases, no_purchases))
        customers, income = _simulate_rounds(
            *arguments, market.revenues, market.weights, market._root_stream, state.remaining_budget, rounds
        )
        market._add_to_totals(customers, income)

        purchase_counts = purchases - observations.purchases
        state.customer_count += customers
        observations.singleton_customers += purchase_counts + (no_purchases - observations.no_purchases)
        observations.purchases = purchases
        observations.no_purchases = no_purchases

    def get_accepted_items(self, state: ExperimentState) -> IntArray | None:
        if state.late_outcome is not None or state.observations.retractions.customers:
            return None  # The decisions were made on other counts than the current ones.
        clock = self._progress.clock[0]
        if clock["cap_exceeded"]:
            warn_caller(
                f"some weights are significantly above weight_cap={self.settings.weight_cap:g}, so the result is the "
                "optimal assortment for the estimated weights and not that of FB-MNL-SAR"
            )
            return None
        finished = clock["round"] == self._problem.sample_sizes.size
        return np.flatnonzero(self._progress.status == ACCEPTED) if finished else None

    def get_saved_arrays(self) -> dict[str, Any]:
        clock = {key: self._progress.clock[field] for key, field in sar_steps.CLOCK_KEYS.items()}
        parts = serialize_fields(self._progress) | clock
        return {f"sar_{name}": values for name, values in parts.items()}

    def restore(self, saved: Arrays, state: ExperimentState) -> None:
        for name, values in self.get_saved_arrays().items():
            check = checks.check_finite if values.dtype.kind == "f" else checks.check_integers
            values[:] = check(name, saved[name]).reshape(values.shape)
        self._build_problem(state)


@jit_kernel
def _find_next_offers(problem: SarProblem, progress: SarState, counts: ItemCounts) -> tuple[IntArray, IntArray]:
    """Make the decisions that the data allow. Return the items and customers that the next one needs, if any."""
    clock = progress.clock[0]
    items = np.empty(progress.status.size, np.int64)
    customers = np.empty(progress.status.size, np.int64)
    size = 0
    while size == 0 and clock.round < problem.sample_sizes.size:
        if clock.waiting:
            _run_decision_round(problem, progress, counts)
            clock.waiting = False
            continue
        sample_size = problem.sample_sizes[clock.round]
        for item in range(progress.status.size):
            if progress.status[item] == PENDING and progress.offered[item] < sample_size:
                items[size] = item
                customers[size] = sample_size - progress.offered[item]
                size += 1
        clock.waiting = size == 0
    return items[:size], customers[:size]


@jit_kernel
def _mark_offered(progress: SarState, items: IntArray, customers: IntArray) -> None:
    progress.clock[0].waiting = True
    for index in range(items.size):
        progress.offered[items[index]] += customers[index]


@jit_kernel
def _run_decision_round(problem: SarProblem, progress: SarState, counts: ItemCounts) -> None:
    """Run one round of Algorithm 3: Top-K-EST until the top K are known, and then Positive-EST."""
    clock = progress.clock[0]
    step = problem.first_steps[clock.round]
    clock.round += 1
    removal_count = problem.first_steps[clock.round] - step
    if step >= problem.available_count:
        tie_breakers = progress.tie_breakers[step - problem.available_count :]
        sar_steps.run_positive_est(problem, progress, counts, removal_count, tie_breakers)
    elif sar_steps.run_top_k_est(problem, progress, counts, removal_count):
        # The second phase starts with the top K pending.
        for item in range(progress.status.size):
            progress.status[item] = PENDING if progress.status[item] == ACCEPTED else REJECTED
            progress.gaps[item] = 0.0
        while problem.first_steps[clock.round] < problem.available_count:
            clock.round += 1


@jit_kernel
def _simulate_rounds(
    problem: SarProblem,
    progress: SarState,
    counts: ItemCounts,
    revenues: FloatArray,
    weights: FloatArray,
    root_stream: IntArray,
    budget: int,
    rounds: int,
) -> tuple[int, float]:
    """Simulate at most `rounds` rounds. Return the number of customers and their expected revenue."""
    purchase_counts = np.empty(progress.status.size, np.int64)
    starts = np.arange(progress.status.size + 1)
    customer_count = 0
    income = 0.0
    for _ in range(rounds):
        items, remaining = _find_next_offers(problem, progress, counts)
        if not items.size or customer_count + remaining.sum() > budget:
            break
        _mark_offered(progress, items, remaining)
        customers, expected = draw_sales(revenues, weights, starts, items, root_stream, purchase_counts, remaining)
        add_to_totals(Offers(starts, items), purchase_counts, remaining, counts[0], counts[1])
        customer_count += customers
        income += expected
    return customer_count, income
