"""Fit the MNL model to an experiment's counts, with two optional extensions.

A *round effect* multiplies all weights of one round, as a weekend does. It is fitted as an extra item in each of the
round's offers, which represents the outside option. The *engaged share* is the fraction of visitors who follow the
model. The others never buy (zero inflation).
"""

from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.data.offers import Offers
from fastmnl.estimation.item_weights.information import WeightEstimate
from fastmnl.estimation.item_weights.mle import estimate_weights
from fastmnl.estimation.item_weights.sufficient_statistics import SufficientStatistics
from fastmnl.experiments.inference.prior import GammaPrior
from fastmnl.experiments.options import PRIOR
from fastmnl.experiments.report_store import History

_MIN_NO_PURCHASE_SHARE = 0.01


class FitInputs(NamedTuple):
    """The data, prior and convergence tolerance of a fit."""

    sales: SufficientStatistics
    history: History
    """The leading offers of `sales`. The remaining ones are undated."""
    prior: GammaPrior
    tolerance: float


class FittedModel(NamedTuple):
    fit: WeightEstimate
    """Over the items, followed by each round's outside option if there are round effects."""
    weights: FloatArray
    """Shape (item_count,): at the customer-weighted mean round effect."""
    odds: FloatArray
    """Shape (offer_count,): an engaged visitor's purchase odds."""
    round_effects: FloatArray | None
    """Shape (round_count + 1,), with undated sales last, relative to the mean. None without round effects."""
    engaged_share: float
    is_saturated: bool = False
    """Whether high-weight assortments convert significantly less than the MNL model predicts."""


def fit_model(
    inputs: FitInputs, *, with_round_effects: bool = False, engaged_share: float = 1.0, start: FittedModel | None = None
) -> FittedModel:
    """Fit the weights. With `engaged_share` below 1, run one EM step from `start`, or from a moment estimate."""
    sales = inputs.sales
    if engaged_share < 1:
        sales = _estimate_engaged_sales(inputs, engaged_share, start)
    if with_round_effects:
        return _fit_round_effects(inputs, sales, engaged_share)
    fit = _estimate_weights(sales, inputs.prior, 1.0, inputs.tolerance)
    return FittedModel(fit, fit.weights, sum_by_offer(sales.offers, fit.weights), None, engaged_share)


def _estimate_weights(
    sales: SufficientStatistics, prior: GammaPrior, no_purchase_weight: float, tolerance: float
) -> WeightEstimate:
    # Engaged customers have fractional counts, and one dtype avoids compiling the fit twice.
    return estimate_weights(
        SufficientStatistics(sales.offers, sales.customers.astype(np.float64), *sales[2:]),
        pseudo_purchases=prior.purchases,
        pseudo_no_purchases=prior.no_purchases,
        no_purchase_weight=no_purchase_weight,
        tolerance=tolerance,
    )


def _fit_round_effects(inputs: FitInputs, sales: SufficientStatistics, engaged_share: float) -> FittedModel:
    history = inputs.history
    item_count = sales.purchases.size
    dated_count = history.rounds.size
    round_count = history.round_indices.size + 1
    rounds = np.append(history.rounds, np.full(sales.offers.offer_count - dated_count, round_count - 1))
    buyers = np.bincount(history.rounds, history.customers - history.reports.no_purchases, round_count)
    buyers[-1] = sales.purchases.sum() - buyers.sum()
    no_purchases = np.maximum(np.bincount(rounds, sales.customers, round_count) - buyers, 0)

    starts, items = sales.offers
    augmented = SufficientStatistics(
        offers=Offers(starts + np.arange(starts.size), np.insert(items, starts[1:], item_count + rounds)),
        customers=sales.customers,
        singleton_customers=np.pad(sales.singleton_customers, (0, round_count)),
        purchases=np.append(sales.purchases, no_purchases),
        no_purchases=np.append(sales.no_purchases, no_purchases),
    )
    pseudo_counts = np.full(round_count, 2 / PRIOR.round_effect_std**2)
    prior = GammaPrior(
        np.append(inputs.prior.purchases, pseudo_counts), np.append(inputs.prior.no_purchases, pseudo_counts)
    )
    fit = _estimate_weights(augmented, prior, 0.0, inputs.tolerance)

    weights = fit.weights[:item_count]
    round_effects = 1 / fit.weights[item_count:]
    mean_effect = round_effects[history.rounds] @ history.customers / history.customers.sum()
    odds = sum_by_offer(sales.offers, weights) * round_effects[rounds]
    return FittedModel(fit, weights * mean_effect, odds, round_effects / mean_effect, engaged_share)


def compute_round_shares(history: History, model: FittedModel) -> FloatArray:
    """Return each round's share of the experiment's customers."""
    if model.round_effects is None:
        return np.ones(1)
    return np.bincount(history.rounds, history.customers, model.round_effects.size) / history.customers.sum()


def _estimate_engaged_sales(inputs: FitInputs, engaged_share: float, start: FittedModel | None) -> SufficientStatistics:
    """Run the E-step: remove the expected visitors who never buy. There must be no undated sales."""
    sales = inputs.sales
    reports = inputs.history.reports
    buyers = sales.customers - reports.no_purchases
    if start is None:
        no_purchase_counts = np.maximum(
            engaged_share * sales.customers - buyers, _MIN_NO_PURCHASE_SHARE * engaged_share * reports.no_purchases
        )
    else:
        engaged_no_purchase = engaged_share / (1 + start.odds)
        no_purchase_counts = reports.no_purchases * engaged_no_purchase / (engaged_no_purchase + 1 - engaged_share)
    no_purchases = np.zeros(sales.no_purchases.size)
    add_by_item(*sales.offers, no_purchase_counts, no_purchases)
    return sales._replace(customers=buyers + no_purchase_counts, no_purchases=no_purchases)


def sum_by_offer(offers: Offers, item_values: FloatArray) -> FloatArray:
    """Return the sum of `item_values` over each offer, shape (offer_count,)."""
    starts, items = offers
    totals = np.empty(starts.size - 1)
    _fill_offer_sums(starts, items, item_values, totals)
    return totals


@jit_no_allocation
def _fill_offer_sums(starts: IntArray, items: IntArray, item_values: FloatArray, totals: FloatArray) -> None:
    for offer in range(totals.size):
        totals[offer] = sum_entries(item_values, items, starts[offer], starts[offer + 1])


@jit_subroutine
def sum_entries(item_values: FloatArray, items: IntArray, start: int, stop: int) -> float:
    """Return the sum of `item_values` over items[start:stop]."""
    total = 0.0
    for entry in range(start, stop):
        total += item_values[items[entry]]
    return total


@jit_no_allocation
def add_by_item(starts: IntArray, items: IntArray, offer_values: FloatArray, item_totals: FloatArray) -> None:
    """Add `offer_values`, which may cover only the leading offers, to the totals of their items."""
    for offer in range(offer_values.size):
        for entry in range(starts[offer], starts[offer + 1]):
            item_totals[items[entry]] += offer_values[offer]
