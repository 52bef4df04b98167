"""Correct an experiment's counts for delayed feedback.

If one outcome is reported later than the other, the recent rounds are right-censored: their purchase odds are wrong by
an unknown factor, while their purchases still compare the items without bias. The settled rounds determine that factor,
and the no-purchase counts of the censored rounds are imputed from it by EM.
"""

from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.estimation.item_weights.sufficient_statistics import SufficientStatistics
from fastmnl.experiments.delays import NO_PURCHASE, SALE, OutcomeCounts
from fastmnl.experiments.inference.model import add_by_item, sum_by_offer
from fastmnl.experiments.inference.prior import GammaPrior, fit_empirical_bayes_prior
from fastmnl.experiments.inference.reassignment import reassign_late_outcome
from fastmnl.experiments.inference.round_levels import (
    bound_mean_level,
    fit_round_levels,
    has_censored_level,
    has_outstanding_corrections,
)
from fastmnl.experiments.offer_index import hash_item_sets
from fastmnl.experiments.options import DELAY, PRIOR
from fastmnl.experiments.plan import Plan
from fastmnl.experiments.report_store import History
from fastmnl.experiments.reports import Reports, concatenate_reports
from fastmnl.experiments.state import ExperimentState

_EM_STEPS = 4
_UNBOUNDED_FACTOR = 1e9
_EPSILON = 1e-100


class Censoring(NamedTuple):
    """The uncertainty that outstanding reports add."""

    settled_share: float = 1.0
    """The share of the customers whose no-purchase counts are observed, and not imputed."""
    odds_bounds: tuple[float, float] = (1.0, 1.0)
    """The minimum and maximum factor on all weights that the outstanding reports may imply."""
    imputed_customers: int = 0
    """The net number of no-purchases that were added."""


class CorrectedCounts(NamedTuple):
    history: History
    sales: SufficientStatistics
    censoring: Censoring = Censoring()


def correct_for_delays(state: ExperimentState, *, approximate: bool) -> CorrectedCounts:
    """Return the counts to fit. Without evidence of a delay, they are the reported ones.

    An `approximate` fit ignores outstanding corrections that do not show in the level, which barely affects a plan.
    """
    observations = state.observations
    delays = observations.delays
    history = observations.store.get_history()
    late_outcome = state.late_outcome
    if late_outcome is None and not delays.has_asks:
        return CorrectedCounts(history, observations.get_sufficient_statistics(history))

    counts = state.outcome_counts
    is_settled = delays.find_settled_rounds(counts)
    is_settled[-1] &= observations.open_round.is_over
    pending_count = delays.estimate_pending(is_settled).customers
    if not is_settled.any():
        late_outcome = delays.find_late_outcome(counts, pending_count)
    if late_outcome is None or not history.rounds.size:
        is_unbiased = late_outcome is None and is_settled.any()
        censoring = Censoring(odds_bounds=_bound_odds(counts, counts, 0 if is_unbiased else pending_count))
        return CorrectedCounts(history, observations.get_sufficient_statistics(history), censoring)

    odds = sum_by_offer(history.reports.offers, _estimate_weights(observations.purchases, observations.no_purchases))
    history = reassign_late_outcome(history, observations.plans.find_ambiguous_sets(), late_outcome, odds)
    is_settled = is_settled[history.round_indices]
    levels = fit_round_levels(history, odds, int(is_settled.sum()) or max(is_settled.size // 2, 1))
    corrections = np.array(delays.corrections)[history.round_indices]
    awaits_corrections = not approximate and late_outcome == SALE and has_outstanding_corrections(levels, corrections)
    if pending_count <= DELAY.min_pending_share * counts[late_outcome]:
        pending_count = 0
    if (
        not pending_count
        and not awaits_corrections
        and counts.no_purchases
        and (delays.is_complete or not has_censored_level(levels, late_outcome))
    ):
        return CorrectedCounts(history, observations.get_sufficient_statistics(history))

    history, sales, censoring = _impute_censored_rounds(state, history, is_settled, late_outcome, pending_count)
    if is_settled.any():
        bounds = bound_mean_level(levels, censoring.settled_share)
    elif pending_count:
        fitted = counts._replace(no_purchases=counts.no_purchases + censoring.imputed_customers)
        bounds = _bound_odds(counts, fitted, pending_count)
    else:
        bounds = (0.0, 1.0) if late_outcome == NO_PURCHASE else (1.0, _UNBOUNDED_FACTOR)
    return CorrectedCounts(history, sales, censoring._replace(odds_bounds=bounds))


def _estimate_weights(purchases: FloatArray, no_purchases: FloatArray) -> FloatArray:
    """Return crude weights: purchases over no-purchases, shrunk to their mean."""
    mean_weight = (purchases.sum() + PRIOR.pseudo_count) / (no_purchases.sum() + PRIOR.pseudo_count)
    return np.asarray((purchases + PRIOR.pseudo_count) / (no_purchases + PRIOR.pseudo_count / mean_weight))


def _impute_censored_rounds(
    state: ExperimentState, history: History, is_settled: BoolArray, late_outcome: int, pending_count: int
) -> CorrectedCounts:
    """Impute from the settled rounds; or else from the pending customers; or else from the first round."""
    observations = state.observations
    counts = state.outcome_counts
    is_reference = is_settled.copy()
    target_odds = None
    if not is_settled.any() and pending_count:
        completed = np.add(counts, pending_count * (np.arange(2) == late_outcome))
        target_odds = completed[SALE] / completed[NO_PURCHASE]
    else:
        is_reference[0] = True
    history, planned = _add_unreported_offers(history, *observations.plans.get_offers(), ~is_reference)
    reports = history.reports
    buyers = history.customers - reports.no_purchases
    is_imputed = ~is_reference[history.rounds]

    def sum_no_purchases(by_offer: FloatArray) -> FloatArray:
        totals = observations.no_purchases.copy()
        add_by_item(*reports.offers, by_offer - reports.no_purchases, totals)
        return np.maximum(totals, 0)

    def estimate_odds(purchases: FloatArray, no_purchases: FloatArray, prior: GammaPrior) -> FloatArray:
        weights = (purchases + prior.purchases) / (no_purchases + prior.no_purchases)
        return np.maximum(sum_by_offer(reports.offers, weights), _EPSILON)

    if target_odds is None:
        imputed = reports.no_purchases * (1.0 - is_imputed)
        censored_purchases = reports.purchases * is_imputed.repeat(reports.offers.sizes)
        purchases = observations.purchases - np.bincount(reports.offers.items, censored_purchases, state.item_count)
    else:
        imputed = planned * (buyers.sum() / target_odds / max(planned.sum(), 1))
        purchases = observations.purchases
    exposures = sum_no_purchases(imputed)
    if exposures.any():
        prior = fit_empirical_bayes_prior(purchases, exposures, state.log_revenues, state.features)
        for _ in range(_EM_STEPS):
            odds = estimate_odds(purchases, exposures, prior)
            imputed = np.where(is_imputed, _impute_no_purchases(history, planned, odds), reports.no_purchases)
            if target_odds is not None:
                imputed *= buyers.sum() / target_odds / max(imputed.sum(), _EPSILON)
            purchases, exposures = observations.purchases, sum_no_purchases(imputed)

    rounded = np.diff(np.rint(imputed.cumsum()), prepend=0).astype(np.int64)
    history = history._replace(reports=reports._replace(no_purchases=rounded), customers=buyers + rounded)
    sales = observations.get_sufficient_statistics(history)._replace(
        no_purchases=sum_no_purchases(rounded.astype(np.float64))
    )
    added_count = int(rounded.sum() - reports.no_purchases.sum())
    settled_share = history.customers[~is_imputed].sum() / history.customers.sum() if is_settled.any() else 1.0
    return CorrectedCounts(history, sales, Censoring(float(settled_share), imputed_customers=added_count))


def _add_unreported_offers(
    history: History, plan: Plan, plan_rounds: IntArray, is_censored: BoolArray
) -> tuple[History, IntArray]:
    """Add the planned offers of censored rounds that have no report yet. Also return each offer's planned customers."""
    is_selected = np.isin(plan_rounds, history.round_indices[is_censored])
    empty = Reports(plan.offers, np.zeros_like(plan.items), np.zeros_like(plan.customers)).select_offers(is_selected)
    reports = concatenate_reports([history.reports, empty])
    rounds = np.append(history.rounds, history.round_indices.searchsorted(plan_rounds[is_selected]))
    _, first_indices, groups = np.unique(hash_item_sets(reports.offers) + rounds, True, True)
    planned = np.bincount(groups[history.rounds.size :], plan.customers[is_selected], first_indices.size)
    is_first = first_indices[groups] == np.arange(groups.size)
    reports = reports.select_offers(is_first)
    extended = History(reports, reports.customers, rounds[is_first], history.round_indices)
    return extended, planned[groups[is_first]].astype(np.int64)


def _impute_no_purchases(history: History, planned: IntArray, odds: FloatArray) -> FloatArray:
    """Return no-purchase counts under which each round's buyers equal their expectation.

    A surplus is thinned. A deficit is filled in proportion to the plan, or to the buyers of an offer that has many.
    """
    rounds = history.rounds
    no_purchases = history.reports.no_purchases
    buyers = history.customers - no_purchases
    round_buyers = np.bincount(rounds, buyers) + PRIOR.pseudo_count
    completion = (np.bincount(rounds, no_purchases * odds) / round_buyers)[rounds]
    shares = planned / (1 + odds)
    expected = shares * (round_buyers / np.maximum(np.bincount(rounds, shares * odds), _EPSILON))[rounds]
    pseudo_count = DELAY.plan_pseudo_count * (planned > 0)
    complete = (buyers + pseudo_count) / (odds + pseudo_count / np.maximum(expected, _EPSILON))
    return np.asarray(no_purchases / np.maximum(completion, 1) + np.maximum(1 - completion, 0) * complete)


def _bound_odds(reported: OutcomeCounts, fitted: OutcomeCounts, pending_count: int) -> tuple[float, float]:
    """Return the factors on the odds of `fitted` if no pending customer buys, and if all do (Manski bounds)."""
    if not pending_count:
        return 1.0, 1.0
    buyers, no_purchases = (count + PRIOR.pseudo_count for count in reported)
    fitted_odds = (fitted.buyers + PRIOR.pseudo_count) / (fitted.no_purchases + PRIOR.pseudo_count)
    low, high = buyers / (no_purchases + pending_count), (buyers + pending_count) / no_purchases
    return min(low / fitted_odds, 1.0), max(high / fitted_odds, 1.0)
