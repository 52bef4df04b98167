"""Estimate one MNL preference weight per item from arrays of offers and choices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._jit.interrupts import defer_interrupts
from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.estimates import EstimateTable, NamedEstimates
from fastmnl._utils.results import Result
from fastmnl.data.offers import Offers
from fastmnl.estimation.choice_sets import encode_labels
from fastmnl.estimation.covariance import Dependence
from fastmnl.estimation.item_weights.identification import NEVER_OFFERED, UnidentifiedItems
from fastmnl.estimation.item_weights.information import WeightEstimate
from fastmnl.estimation.item_weights.inputs import CountedOffers, RaggedRows, read_choices, read_purchases
from fastmnl.estimation.item_weights.mle import estimate_weights
from fastmnl.estimation.item_weights.separation import find_separated_items
from fastmnl.estimation.item_weights.standard_errors import WeightErrors, compute_weight_errors
from fastmnl.estimation.item_weights.sufficient_statistics import SufficientStatistics, compute_sufficient_statistics
from fastmnl.estimation.item_weights.variances import compute_lognormal_intervals
from fastmnl.estimation.options import SEPARATION
from fastmnl.estimation.purchase_only import compute_purchase_odds
from fastmnl.models.scale import Unscaled

_TOLERANCE = 1e-9
_MIN_UNOFFERED_TO_COMPACT = 10_000
_MAX_LISTED = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class WeightFit(Result, EstimateTable):
    """Estimated preference weights with their standard errors. `optimize` and `Market` accept it as weights.

    Attributes
    ----------
    weights : array, shape (item_count,). Relative to a weight of 1 for the outside option.
    standard_errors : array, shape (item_count,).
    intervals : array, shape (item_count, 2). The confidence interval (low, high) of each weight.
    log_likelihood : the log-likelihood at `weights`.
    customers : the number of customers in the log.
    unidentified : maps each item whose weight is not identified to the reason.
    sales : the sufficient statistics, for `Experiment(past_sales=fit)`; None for a purchase-only log.
    confidence : the level of the confidence intervals.
    clustered_by : the kind and number of clusters of the standard errors, or None.

    Examples
    --------
    >>> fit = fastmnl.fit_weights([[0, 1]], n_items=3, purchases=[[30, 20]], no_purchases=[100])
    >>> fit.weights.round(3), fit.unidentified
    (array([0.3, 0.2, 0. ]), {2: 'never shown'})
    """

    weights: FloatArray
    standard_errors: FloatArray
    intervals: FloatArray = field(repr=False)
    log_likelihood: float
    customers: int
    unidentified: Mapping[int, str]
    sales: SufficientStatistics | None = field(repr=False, compare=False)
    confidence: float = field(default=0.95, repr=False, kw_only=True)
    errors: WeightErrors = field(repr=False, compare=False, kw_only=True)

    @property
    def clustered_by(self) -> str | None:
        """The kind and number of clusters of the standard errors, or None."""
        return self.errors.clustered_by

    def _get_named_estimates(self) -> NamedEstimates:
        column_name = "relative_weight" if isinstance(self.weights, Unscaled) else "weight"
        return NamedEstimates("item", np.arange(self.weights.size), column_name, np.asarray(self.weights))

    def _get_summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"customers": self.customers, "log_likelihood": self.log_likelihood}
        if self.unidentified:
            summary["unidentified"] = self.unidentified
        return summary


def fit_weights(
    offers: RaggedRows,
    choices: ArrayLike | None = None,
    n_items: int | None = None,
    *,
    counts: ArrayLike | None = None,
    purchases: RaggedRows | None = None,
    no_purchases: ArrayLike | None = None,
    no_purchase_share: float | None = None,
    clusters: ArrayLike | None = None,
    confidence: float = 0.95,
) -> WeightFit:
    """Estimate one multinomial logit (MNL) preference weight per item by maximum likelihood.

    An item that was never offered or never bought gets weight 0. One that was always bought has no finite estimate
    (separation), so it gets a pseudo-count of half a no-purchase. `unidentified` lists all of these items.

    Parameters
    ----------
    offers : the choice sets, as one row of item indices each. Rows may differ in length; a 2-D array may be padded with
        -1.
    choices : array, shape (offer_count,). The item chosen from each offer, or -1 for no purchase.
    n_items : the number of items in the catalog. By default, the highest index plus one.
    counts : array, shape (offer_count,). With `choices`, the number of customers per row; 1 by default.
    purchases : instead of `choices`, the purchase count of each item of each offer, shaped like `offers`.
    no_purchases : array, shape (offer_count,). With `purchases`, the customers who chose the outside option.
    no_purchase_share : for a purchase-only log, the market share of the outside option. Without it, such a log
        identifies only the ratios of the weights, and `optimize` rejects them.
    clusters : array, shape (offer_count,). Labels, such as people or weeks, for cluster-robust standard errors. With
        `purchases`, each offer is a cluster by default.
    confidence : the level of the confidence intervals.

    Returns
    -------
    A `WeightFit`.

    Examples
    --------
    >>> fastmnl.fit_weights([[0], [0], [0, 1], [0, 1]], choices=[0, -1, 0, 1]).weights.round(3)
    array([2., 3.])
    >>> fit = fastmnl.fit_weights([[0, 1], [1, 2]], purchases=[[30, 20], [10, 40]], no_purchases=[100, 50])
    >>> fastmnl.optimize([9, 7, 3], fit, capacity=2).items
    array([0, 1])
    """
    if choices is not None and purchases is None:
        if no_purchases is not None:
            raise InputTypeError("no_purchases requires purchases; in choices, -1 denotes no purchase")
        counted = read_choices(offers, choices, counts, n_items)
    elif purchases is not None and choices is None:
        if counts is not None:
            raise InputTypeError("counts requires choices, but purchases was given")
        counted = read_purchases(offers, purchases, no_purchases, n_items)
    else:
        raise InputTypeError("give either choices, or purchases and no_purchases")
    people = None if clusters is None else encode_labels("clusters", clusters, "offers", counted.offers.offer_count)
    dependence = Dependence(offers_are_clusters=purchases is not None, people=people)
    if counted.item_count > 2 * counted.offers.items.size + _MIN_UNOFFERED_TO_COMPACT:
        return _fit_offered_items(counted, no_purchase_share, confidence, dependence)
    return fit_offers(counted, no_purchase_share, confidence, dependence)


def _fit_offered_items(
    counted: CountedOffers, no_purchase_share: float | None, confidence: float, dependence: Dependence
) -> WeightFit:
    """Fit only the offered items, so that the others use no memory until the result is expanded."""
    offers, _, _, item_count = counted
    offered, renumbered = np.unique(offers.items, return_inverse=True)
    compact = counted._replace(offers=Offers(offers.starts, renumbered), item_count=offered.size)
    fit = fit_offers(compact, no_purchase_share, confidence, dependence)
    weights = np.zeros(item_count).view(type(fit.weights))
    weights[offered] = fit.weights
    standard_errors = np.full(item_count, math.inf)
    standard_errors[offered] = fit.standard_errors
    intervals = np.zeros((item_count, 2))
    intervals[:, 1] = math.inf
    intervals[offered] = fit.intervals
    offered_reasons = {int(offered[item]): reason for item, reason in fit.unidentified.items()}
    reasons = UnidentifiedItems(offered_reasons, offered, item_count)
    return replace(
        fit,
        weights=weights,
        standard_errors=standard_errors,
        intervals=intervals,
        unidentified=dict(reasons) if len(reasons) <= _MAX_LISTED else reasons,
        sales=None if fit.sales is None else compute_sufficient_statistics(*counted),
    )


@defer_interrupts
def fit_offers(
    counted: CountedOffers, no_purchase_share: float | None, confidence: float, dependence: Dependence
) -> WeightFit:
    """Run `fit_weights` on validated offers and counts."""
    confidence = checks.check_number("confidence", confidence, above=0, below=1)
    statistics = compute_sufficient_statistics(*counted)
    is_purchase_only = not statistics.no_purchases.any()
    if is_purchase_only and not statistics.purchases.any():
        raise InputError("the log has no customer who was offered an item")
    odds = compute_purchase_odds(no_purchase_share, is_purchase_only=is_purchase_only)

    separated = find_separated_items(statistics, counted.purchases, is_purchase_only=is_purchase_only)
    fit = _estimate_finite_weights(statistics, separated, is_purchase_only=is_purchase_only)
    scale, mean_loadings = _calibrate_scale(fit, statistics.customers, odds) if is_purchase_only else (1.0, None)
    weights = fit.weights * scale

    exposures = np.zeros(counted.item_count)
    log_likelihood = _add_exposures(fit, statistics.customers, statistics.purchases, exposures)
    errors = compute_weight_errors(fit, mean_loadings, counted.purchases, statistics, dependence, confidence)
    standard_errors = weights * np.sqrt(np.abs(errors.variances))
    intervals = compute_lognormal_intervals(weights, errors.margins, quantile=1)

    # For an item with no purchases, the standard error is the weight that one purchase would imply, and the confidence
    # interval is the exact Poisson one.
    never_bought = fit.weights == 0
    with np.errstate(divide="ignore"):
        standard_errors[never_bought] = scale / exposures[never_bought]
    intervals[never_bought, 1] = -math.log(1 - confidence) * standard_errors[never_bought]
    intervals[separated, 1] = math.inf
    if is_purchase_only:
        intervals[separated, 0] = 0

    return WeightFit(
        weights=weights.view(Unscaled) if is_purchase_only and no_purchase_share is None else weights,
        standard_errors=standard_errors,
        intervals=intervals,
        log_likelihood=log_likelihood,
        customers=round(statistics.customers.sum()),
        unidentified=_find_unidentified_items(statistics, separated, exposures, is_purchase_only=is_purchase_only),
        sales=None if is_purchase_only else statistics,
        confidence=confidence,
        errors=errors,
    )


def _estimate_finite_weights(
    statistics: SufficientStatistics, separated: BoolArray, *, is_purchase_only: bool
) -> WeightEstimate:
    """Estimate the weights, with pseudo-counts for those that the data do not identify."""
    pseudo_no_purchases = np.where(separated, SEPARATION.pseudo_count, 0.0)
    pseudo_purchases = np.zeros(separated.size)
    initial_weights = None
    if is_purchase_only:
        # Pseudo-counts on a singleton offer normalize the scale without changing any ratio.
        best_seller = np.argmax(statistics.purchases)
        pseudo_no_purchases[best_seller] = statistics.purchases[best_seller]
        pseudo_purchases = pseudo_no_purchases
        initial_weights = statistics.purchases / statistics.purchases[best_seller]
    return estimate_weights(
        statistics,
        pseudo_purchases=pseudo_purchases,
        pseudo_no_purchases=pseudo_no_purchases,
        no_purchase_weight=0.0 if is_purchase_only else 1.0,
        tolerance=_TOLERANCE,
        initial_weights=initial_weights,
    )


@jit_no_allocation
def _add_exposures(fit: WeightEstimate, customers: IntArray, purchases: FloatArray, exposures: FloatArray) -> float:
    """Accumulate each item's expected purchases per unit weight in `exposures`. Return the log-likelihood."""
    starts, items = fit.offers
    log_likelihood = 0.0
    for offer in range(customers.size):
        if fit.coupling[offer]:
            exposure = math.sqrt(fit.coupling[offer] * customers[offer])
            log_likelihood += customers[offer] * math.log(exposure / customers[offer])
            for entry in range(starts[offer], starts[offer + 1]):
                exposures[items[entry]] += exposure
    for item in range(purchases.size):
        if purchases[item]:
            log_likelihood += purchases[item] * math.log(fit.weights[item])
    return log_likelihood


def _calibrate_scale(fit: WeightEstimate, buyers: IntArray, odds: float) -> tuple[float, FloatArray]:
    """Return the factor on the weights at which the model's purchase odds equal `odds`, and the mean loadings.

    The calibration fixes the mean of the log-weights under those loadings, so standard errors are relative to it.
    """
    # An offer's exposure, buyers / total weight, equals its expected number of unobserved no-purchases.
    implied_no_purchases = np.sqrt(fit.coupling * buyers).sum()
    couplings = np.bincount(fit.offers.items, np.repeat(fit.coupling, fit.offers.sizes), fit.weights.size)
    return odds * implied_no_purchases / buyers.sum(), fit.weights * couplings / implied_no_purchases


def _find_unidentified_items(
    statistics: SufficientStatistics, separated: BoolArray, exposures: FloatArray, *, is_purchase_only: bool
) -> dict[int, str]:
    """Map each item whose weight is not identified to the reason."""
    items = np.flatnonzero(separated | (statistics.purchases == 0))
    if not items.size:
        return {}
    separation_reason = "not compared" if is_purchase_only else "always bought"
    no_sale_reasons = np.where(exposures[items] > 0, "never bought", NEVER_OFFERED)
    reasons = np.where(separated[items], separation_reason, no_sale_reasons)
    return dict(zip(items.tolist(), reasons.tolist(), strict=True))
