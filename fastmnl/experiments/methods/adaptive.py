"""Adaptive allocation: spend each round on the weights that contribute most to the misidentification probability."""

import math

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._jit.intrinsics import fast_exp, fast_max, fast_min
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.experiments.inference.decision_margins import compute_decision_margins
from fastmnl.experiments.inference.estimate import Posterior, fit_posterior
from fastmnl.experiments.methods.allocation import allocate_exposure
from fastmnl.experiments.methods.base import BatchedMethod
from fastmnl.experiments.methods.packing import (
    build_uniform_plan,
    count_min_assortments,
    pack_assortments,
    randomize_positions,
)
from fastmnl.experiments.options import ADAPTIVE
from fastmnl.experiments.plan import Plan, build_single_offer_plan, concatenate_plans
from fastmnl.experiments.state import ExperimentState

_MAX_Z_SCORE = 30.0
_MIN_RISK = 1e-9
_NEGLIGIBLE_SHARE = 0.01


class AdaptiveAllocation(BatchedMethod):
    uses_empirical_prior = True

    @staticmethod
    def get_default_rounds(item_count: int, capacity: int) -> int:
        return ADAPTIVE.rounds

    @staticmethod
    def get_min_budget(state: ExperimentState) -> int:
        return 1

    def get_growth_exponent(self, state: ExperimentState) -> float:
        """With few customers per item, early rounds must be larger to be informative."""
        return (
            ADAPTIVE.sparse_exponent
            if state.budget < ADAPTIVE.sparse_budget * state.item_count
            else super().get_growth_exponent(state)
        )

    def plan_round(self, state: ExperimentState, customers: int) -> Plan:
        if state.observations.is_empty:
            return randomize_positions(build_uniform_plan(state, state.candidates, customers), state.rng)

        posterior = fit_posterior(state, empirical_prior=True, approximate=True)
        incumbent_customers = _count_incumbent_customers(state, customers) if posterior.optimum.items.size else 0
        plan = _plan_exploration(state, posterior, customers - incumbent_customers)
        if incumbent_customers:
            plan = concatenate_plans(plan, build_single_offer_plan(posterior.optimum.items, incumbent_customers))
        return randomize_positions(plan, state.rng, posterior.conversion)


def _count_incumbent_customers(state: ExperimentState, customers: int) -> int:
    """Return the customers for the incumbent assortment, which links the rounds and lets its revenue be observed."""
    if customers == state.remaining_budget:
        return min(round(ADAPTIVE.final_incumbent_share * state.budget), customers // 2)
    return (
        math.floor(ADAPTIVE.incumbent_share * customers)
        if state.spent_budget >= ADAPTIVE.incumbent_start * state.budget
        else 0
    )


def _plan_exploration(state: ExperimentState, posterior: Posterior, customers: int) -> Plan:
    model = posterior.model
    z_scores, item_shares, _, theta_shares = compute_decision_margins(state, posterior)
    candidates = state.candidates
    explores = customers >= ADAPTIVE.exploration_threshold * count_min_assortments(state, candidates)
    items, risks = np.empty(candidates.size, np.int64), item_shares
    size, scale_risk = _compute_risks(z_scores, risks, theta_shares, candidates, posterior.was_offered, explores, items)
    items, risks = items[:size], risks[:size]
    weights = model.weights[items]
    exposures = model.fit.information[items] / weights
    incumbent = posterior.optimum.items
    no_purchases = posterior.inputs.sales.no_purchases[incumbent].sum() / max(incumbent.size, 1) + 1
    engaged_count = customers * model.engaged_share
    if (forced := state.forced).size:
        # For the candidates, the forced items are part of the outside option.
        outside_weight = 1 + model.weights[forced].sum()
        weights, engaged_count = weights / outside_weight, engaged_count / outside_weight
    max_size = min(state.free_capacity, size)
    shares = np.empty(size)
    allocate_exposure(
        risks,
        weights,
        exposures,
        scale_risk,
        no_purchases,
        max_size,
        engaged_count,
        np.empty(size),
        np.empty(size),
        shares,
    )
    (offered,) = shares.nonzero()
    items, shares = items[offered], shares[offered]
    if state.observations.has_position_effect:
        items, shares = _add_padding_items(state, posterior, items, shares)
    return pack_assortments(state, items, shares, model.weights, customers)


def _add_padding_items(
    state: ExperimentState, posterior: Posterior, items: IntArray, shares: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Pad the assortments to the incumbent's size with the lowest-weight items, which cannibalize least.

    Under position bias an item gets more attention in a small assortment, which would bias its weight upward.
    """
    spare_capacity = posterior.optimum.items.size - state.forced.size - shares.sum()
    is_unused = state.candidates
    is_unused[items] = False
    unused = np.flatnonzero(is_unused)
    padding_count = min(math.ceil(spare_capacity), unused.size)
    if spare_capacity < _NEGLIGIBLE_SHARE or not padding_count:
        return items, shares
    lowest_weight_items = unused[np.argpartition(posterior.model.weights[unused], padding_count - 1)[:padding_count]]
    padding_shares = np.minimum(spare_capacity - np.arange(padding_count), 1)
    return np.append(items, lowest_weight_items), np.append(shares, padding_shares)


@jit_no_allocation
def _compute_risks(
    z_scores: FloatArray,
    item_shares: FloatArray,
    theta_shares: FloatArray,
    candidates: BoolArray,
    was_offered: BoolArray,
    explores: bool,
    items: IntArray,
) -> tuple[int, float]:
    """Attribute the misidentification risk to its sources. If `explores`, every unoffered candidate is at risk.

    Write the candidates with non-negligible risk to `items`, and the risks due to their weights over `item_shares`.
    Return their number, and the risk due to the common scale of the weights, which the no-purchase counts determine.
    """
    nearest = 0
    for item in range(z_scores.size):
        if explores and candidates[item] and not was_offered[item]:
            z_scores[item] = fast_min(z_scores[item], 1.0)
            item_shares[item] = 1.0
        if z_scores[item] < z_scores[nearest]:
            nearest = item

    # When all z-scores are large, a normal tail would give the whole round to one item.
    width = fast_max(ADAPTIVE.min_tail_width, z_scores[nearest] / 2)
    risks = item_shares
    theta_risk = 0.0
    for item in range(z_scores.size):
        scaled = fast_min(z_scores[item] / width, _MAX_Z_SCORE)
        error_probability = fast_exp(-0.5 * scaled * scaled)
        risks[item] *= error_probability
        theta_risk += error_probability - risks[item]
    risks[nearest] += 2 * _MIN_RISK

    size = 0
    scale_share = 1.0
    for item in range(z_scores.size):
        risk = risks[item] + theta_risk * theta_shares[item]
        if risk > _MIN_RISK and candidates[item]:
            items[size] = item
            risks[size] = risk
            scale_share -= theta_shares[item]
            size += 1
    return size, fast_max(theta_risk * scale_share, 0.0)
