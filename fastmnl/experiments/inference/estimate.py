"""Fit the posterior of the weights, and optimize the assortment for its point estimate."""

from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._jit.intrinsics import fast_max, fast_min
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.estimation.item_weights.sufficient_statistics import SufficientStatistics
from fastmnl.experiments.inference.censoring import Censoring, correct_for_delays
from fastmnl.experiments.inference.goodness_of_fit import Overdispersion, correct_lack_of_fit, estimate_overdispersion
from fastmnl.experiments.inference.model import FitInputs, FittedModel, add_by_item, fit_model, sum_entries
from fastmnl.experiments.inference.prior import GammaPrior, fit_empirical_bayes_prior
from fastmnl.experiments.optimum import Optimum
from fastmnl.experiments.options import PRIOR
from fastmnl.experiments.state import ExperimentState

_FINAL_TOLERANCE = 1e-4
_FINAL_TOLERANCE_PER_ITEM = 1e-7
_APPROXIMATE_TOLERANCE_PER_ITEM = 0.05
_MAX_TESTED_ENTRIES = 100_000
"""An approximate fit to more entries skips the goodness-of-fit tests, which would dominate its run time."""
_SCALING_STEPS = 2


class Posterior(NamedTuple):
    inputs: FitInputs
    model: FittedModel
    was_offered: BoolArray
    """Shape (item_count,): whether any customer was offered the item."""
    optimum: Optimum
    """The optimal assortment, with its revenue per engaged visitor."""
    has_empirical_prior: bool
    """Whether the prior is the empirical Bayes prior, and not the flat prior."""
    censoring: Censoring
    conversion: float
    """The purchases per customer of the fitted offers."""
    overdispersion: Overdispersion = Overdispersion()
    """A ratio of 1 until `add_overdispersion` estimates it."""

    def add_overdispersion(self) -> Posterior:
        """Return a copy with the estimated overdispersion. It is not tested under the flat prior.

        Imputed counts add no information, so the variances are inflated to those of the settled rounds alone.
        """
        estimate = estimate_overdispersion(self.inputs, self.model) if self.has_empirical_prior else Overdispersion()
        return self._replace(overdispersion=estimate._replace(ratio=estimate.ratio / self.censoring.settled_share))

    def compute_log_variances(self) -> FloatArray:
        """Return the conditional variance of each log-weight, inflated for overdispersion."""
        information = self.model.fit.information[: self.model.weights.size]
        return self.overdispersion.ratio / information + self.overdispersion.relative_variance


def fit_posterior(state: ExperimentState, *, empirical_prior: bool, approximate: bool = False) -> Posterior:
    """Fit the weights under the empirical Bayes or flat prior. An `approximate` fit suffices to plan a round."""
    history, sales, censoring = correct_for_delays(state, approximate=approximate)
    exposures = np.empty(state.item_count)
    starts, items = sales.offers
    conversion = _estimate_exposures(starts, items, *sales[1:], np.empty(sales.customers.size), exposures)
    was_offered = exposures > 0.0
    empirical_prior = empirical_prior and bool(np.count_nonzero(was_offered))
    if empirical_prior:
        prior = fit_empirical_bayes_prior(sales.purchases, exposures, state.log_revenues, state.features)
    else:
        prior = _build_flat_prior(sales, was_offered)

    if approximate:
        tolerance = max(1.0, _APPROXIMATE_TOLERANCE_PER_ITEM * state.item_count)
    else:
        tolerance = max(_FINAL_TOLERANCE, _FINAL_TOLERANCE_PER_ITEM * state.item_count)
    inputs = FitInputs(sales, history, prior, tolerance)
    model = fit_model(inputs)
    # The flat prior's pseudo-counts would themselves cause a lack of fit.
    if empirical_prior and (not approximate or sales.offers.items.size <= _MAX_TESTED_ENTRIES):
        model = correct_lack_of_fit(inputs, model)
    optimum = state.optimize_assortment(model.weights)
    return Posterior(inputs, model, was_offered, optimum, empirical_prior, censoring, conversion)


@jit_no_allocation
def _estimate_exposures(
    starts: IntArray,
    items: IntArray,
    customers: IntArray,
    singleton_customers: FloatArray,
    purchases: FloatArray,
    no_purchases: FloatArray,
    offer_values: FloatArray,
    exposures: FloatArray,
) -> float:
    """Fill `exposures` from the fields of `SufficientStatistics`, and return the purchases per customer.

    An exposure depends only on the total weights of the item's offers, so crude weights suffice. The prior inherits
    their scale, so they are rescaled to match the observed number of buyers. `offer_values` is scratch.
    """
    # Weight the items equally, because the most frequently offered ones are not representative.
    purchase_sum = no_purchase_sum = buyers = singleton_sum = 0.0
    min_inverse = 1.0
    for item in range(purchases.size):
        inverse_count = 1 / (purchases[item] + no_purchases[item] + 1)
        min_inverse = fast_min(min_inverse, inverse_count)
        purchase_sum += purchases[item] * inverse_count
        no_purchase_sum += no_purchases[item] * inverse_count
        buyers += purchases[item]
        singleton_sum += singleton_customers[item]
    smoothing = PRIOR.pseudo_count * min_inverse
    pseudo_no_purchases = PRIOR.pseudo_count * (no_purchase_sum + smoothing) / (purchase_sum + smoothing)
    weights = exposures
    for item in range(purchases.size):
        weights[item] = (purchases[item] + PRIOR.pseudo_count) / (no_purchases[item] + pseudo_no_purchases)

    odds = offer_values
    no_purchase_count = -buyers
    for offer in range(customers.size):
        odds[offer] = sum_entries(weights, items, starts[offer], starts[offer + 1])
        no_purchase_count += customers[offer]
    scale = 1.0
    for _ in range(_SCALING_STEPS if buyers and no_purchase_count > 0 and not singleton_sum else 0):
        expected_no_purchases = expected_buyers = 0.0
        for offer in range(customers.size):
            exposure = customers[offer] / (1 + scale * odds[offer])
            expected_no_purchases += exposure
            expected_buyers += exposure * scale * odds[offer]
        scale *= buyers / no_purchase_count * expected_no_purchases / expected_buyers

    for item in range(purchases.size):
        exposures[item] = singleton_customers[item] / (1 + scale * weights[item])
    for offer in range(customers.size):
        offer_values[offer] = customers[offer] / (1 + scale * odds[offer])
    add_by_item(starts, items, offer_values, exposures)
    return buyers / fast_max(buyers + no_purchase_count, 1.0)


def _build_flat_prior(sales: SufficientStatistics, was_offered: BoolArray) -> GammaPrior:
    """Return pseudo-counts that keep estimates finite: half a purchase and one no-purchase (less for large weights)."""
    ratios = (sales.purchases + PRIOR.pseudo_count) / (sales.no_purchases + PRIOR.pseudo_count)
    mean_weight = float(ratios @ was_offered) / max(int(was_offered.sum()), 1)
    return GammaPrior(np.where(was_offered, PRIOR.pseudo_count, 0.0), was_offered / max(mean_weight, 1))
