"""Uniform allocation, and the MNL-Bandit Thompson sampling and UCB of Agrawal, Avadhanula, Goyal and Zeevi.

The last two minimize regret. Their papers change the assortment after each no-purchase; here it changes once per round.
An item's no-purchase count is the papers' number of epochs.
"""

import math
from abc import abstractmethod

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.experiments.inference.censoring import correct_for_delays
from fastmnl.experiments.methods.base import BatchedMethod
from fastmnl.experiments.methods.packing import build_uniform_plan, count_min_assortments, randomize_positions
from fastmnl.experiments.options import BASELINE
from fastmnl.experiments.plan import Plan, build_single_offer_plan
from fastmnl.experiments.state import ExperimentState


class UniformAllocation(BatchedMethod):
    """Offers every candidate equally often."""

    @staticmethod
    def get_default_rounds(item_count: int, capacity: int) -> int:
        return 1

    def plan_round(self, state: ExperimentState, customers: int) -> Plan:
        candidates = state.candidates
        min_customers = count_min_assortments(state, candidates)
        plan = build_uniform_plan(state, candidates, min(max(customers, min_customers), state.remaining_budget))
        return randomize_positions(plan, state.rng)


class _RegretMinimizer(BatchedMethod):
    """Makes one offer per round: the optimal assortment for optimistic or sampled weights."""

    @staticmethod
    def get_default_rounds(item_count: int, capacity: int) -> int:
        return max(BASELINE.min_rounds, BASELINE.rounds_per_assortment * math.ceil(item_count / capacity))

    @abstractmethod
    def compute_exploration_weights(self, state: ExperimentState, no_purchases: FloatArray) -> FloatArray: ...

    def plan_round(self, state: ExperimentState, customers: int) -> Plan:
        no_purchases = state.observations.no_purchases
        if state.observations.delays.has_late_reports:
            no_purchases = correct_for_delays(state, approximate=True).sales.no_purchases
        optimum = state.optimize_assortment(self.compute_exploration_weights(state, no_purchases))
        return build_single_offer_plan(state.rng.permutation(optimum.items), customers)


class ThompsonSampling(_RegretMinimizer):
    def compute_exploration_weights(self, state: ExperimentState, no_purchases: FloatArray) -> FloatArray:
        """Draw weights v such that 1 / (1 + v) has its Beta(1 + no_purchases, 1 + purchases) posterior."""
        draws = state.rng.standard_gamma(1 + np.array([state.observations.purchases, no_purchases]))
        return draws[0] / draws[1]


class UpperConfidenceBound(_RegretMinimizer):
    def compute_exploration_weights(self, state: ExperimentState, no_purchases: FloatArray) -> FloatArray:
        epochs = np.maximum(no_purchases, 1)
        mean = state.observations.purchases / epochs
        width = BASELINE.ucb_constant * math.log(math.sqrt(epochs.size) * max(state.customer_count, 1) + 1) / epochs
        return mean + np.sqrt(mean * width) + width
