"""Fit a mixed logit to a `SalesLog`."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp, ndtr

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import UnidentifiedError
from fastmnl._utils.option_names import format_option
from fastmnl.data.features import Design
from fastmnl.data.sales_log import SalesLog
from fastmnl.estimation.covariance import clip_variances, compute_cluster_robust_covariance, compute_t_quantiles
from fastmnl.estimation.latent_class.demand import drop_anonymous_no_purchases
from fastmnl.estimation.linalg import compute_gram_matrix, sum_rows_by_group
from fastmnl.estimation.log_context import add_price_ranges, build_fit_notes, build_logged_market
from fastmnl.estimation.logit.demand import has_item_identifiers
from fastmnl.estimation.logit.design import select_design
from fastmnl.estimation.logit.information import InformationMatrix
from fastmnl.estimation.mixed.estimate import Optimum, find_mixed_optimum
from fastmnl.estimation.mixed.options import CALIBRATION, SIMULATION
from fastmnl.estimation.mixed.sample import People, Sample, build_sample
from fastmnl.estimation.mixed.specification import MixedSpecification, assign_signs
from fastmnl.estimation.options import COVARIANCE
from fastmnl.estimation.probabilities import compute_choice_probabilities
from fastmnl.estimation.purchase_only import compute_purchase_odds
from fastmnl.models.customers import get_customer
from fastmnl.models.draws import generate_population_draws
from fastmnl.models.mixed_demand import MixedDemand
from fastmnl.models.mixing import MixingDistribution
from fastmnl.models.observed_market import NO_MARKET, ObservedMarket

_ENCODED_ROW_COUNT = 2**18
"""Encoding a large log at once would set the peak memory use."""


def fit_mixed_demand(
    log: SalesLog,
    features: Sequence[str],
    categories: Sequence[str],
    price_by: str | None,
    specification: MixedSpecification,
    no_purchase_share: float | None,
    confidence: float,
) -> MixedDemand:
    """Fit a `MixedDemand`. Without features, there is one coefficient per item."""
    checks.check_number("confidence", confidence, above=0, below=1)
    full_log, notes = log, list[str]()
    log, no_purchase_share = drop_anonymous_no_purchases(log, no_purchase_share)
    odds = compute_purchase_odds(no_purchase_share, is_purchase_only=not log.no_purchases.any())
    features = features if features or categories else ["item"]
    design = select_design(log, features, categories, price_by, notes, needs_scale=no_purchase_share is not None)
    mixing = specification.match_coefficients(design)
    sample = build_sample(log, design, mixing.targets.size, notes)
    mixing = assign_signs(mixing, design, sample.logit.coefficients)
    optimum = find_mixed_optimum(sample, mixing, specification.draw_count, specification.draw_method)
    _check_optimum(optimum, mixing, design)
    parameters = optimum.parameters
    parameter_covariance, cluster_count, clustered_by = _compute_covariance(optimum, sample.people)
    quantile = float(compute_t_quantiles(confidence, cluster_count))
    estimates, jacobian = mixing.compute_moments(parameters), mixing.compute_moment_jacobian(parameters)
    covariance = jacobian @ parameter_covariance @ jacobian.T
    standard_errors = np.sqrt(np.diagonal(covariance).clip(0))

    offset = 0.0
    if no_purchase_share is not None:
        offset = _calibrate_offset(sample, mixing, parameters, odds)
        notes.append("assumed that everyone values the mean purchase equally, relative to the outside option")
    medians = mixing.compute_medians(parameters)
    market, item_features = _summarize_items(full_log, design, medians, offset - float(medians @ sample.center))
    return MixedDemand(
        names=mixing.get_moment_names(design.names),
        estimates=estimates,
        standard_errors=standard_errors,
        intervals=_compute_intervals(mixing, estimates, quantile * standard_errors),
        log_likelihood=optimum.derivatives.log_likelihood,
        customers=round(full_log.customers.sum()),
        has_scale=bool(log.no_purchases.any()) or no_purchase_share is not None,
        confidence=confidence,
        quantile=quantile,
        notes=[
            *build_fit_notes(log, no_purchase_share, clustered_by),
            *notes,
            *_format_price_notes(mixing, design, estimates),
        ],
        dropped_rows=dict(log.dropped_rows),
        market=add_price_ranges(market, log, design),
        covariance=covariance,
        parameters=parameters,
        parameter_covariance=parameter_covariance,
        mixing=mixing,
        people=sample.people.names,
        conditional_means=optimum.derivatives.people.conditional_means[: len(sample.people.names)],
        draw_count=specification.draw_count,
        draw_method=specification.draw_method,
        design=design,
        offset=offset,
        center=sample.center,
        item_features=item_features,
    )


def _check_optimum(optimum: Optimum, mixing: MixingDistribution, design: Design) -> None:
    deviations = np.linalg.norm(mixing.build_factor(optimum.parameters), axis=1)
    for index, deviation in zip(mixing.random_indices, deviations, strict=True):
        if mixing.signs[index] and deviation > SIMULATION.max_log_deviation:
            raise UnidentifiedError(
                f"the log of the coefficient {design.names[index]!r} has a standard deviation of {deviation:.3g}, "
                "which suggests that its sign varies over people; make it normal instead of lognormal"
            )
    if optimum.is_converged:
        return
    # The direction of least curvature is the one that the log does not identify.
    _, directions = np.linalg.eigh(optimum.derivatives.information * np.outer(optimum.scales, optimum.scales))
    name = design.names[mixing.targets[np.abs(directions[:, 0]).argmax()]]
    raise UnidentifiedError(
        f"the simulated likelihood has no finite maximum: the log does not identify the distribution of {name!r}; "
        f"name fewer {format_option('random_coefficients')}, or make lognormal ones normal"
    )


def _compute_covariance(optimum: Optimum, people: People) -> tuple[FloatArray, int, str | None]:
    """Return the cluster-robust covariance of the parameters, the number of clusters, and their description."""
    inverse = InformationMatrix(optimum.derivatives.information).inverse
    scores = sum_rows_by_group(optimum.derivatives.people.scores * people.weights[:, None], people.clusters)
    robust = compute_cluster_robust_covariance(
        scores, people.dependence, lambda rows: inverse @ compute_gram_matrix(rows) @ inverse
    )
    if robust is None:
        return inverse, scores.shape[0], None
    # A standard deviation near 0 has scores near 0, so its sandwich variance vanishes although it is uncertain.
    is_clipped = np.arange(len(inverse)) >= optimum.derivatives.people.conditional_means.shape[1]
    is_clipped |= robust.scores.shape[0] < COVARIANCE.min_unclipped_cluster_count
    covariance = clip_variances(robust.variance, np.diagonal(inverse) * is_clipped)
    return covariance, robust.scores.shape[0], robust.description


def _compute_intervals(mixing: MixingDistribution, estimates: FloatArray, half_widths: FloatArray) -> FloatArray:
    """Return Wald intervals within each moment's range. Those of lognormal means are symmetric in the logarithm."""
    steps = half_widths[:, None] * [-1, 1]
    intervals = estimates[:, None] + steps
    (lognormal,) = mixing.signs.nonzero()
    intervals[lognormal] = estimates[lognormal, None] * np.exp(steps[lognormal] / estimates[lognormal, None])
    _, deviations, correlations = np.split(intervals, np.cumsum([mixing.signs.size, mixing.random_indices.size]))
    deviations.clip(0, out=deviations)
    correlations.clip(-1, 1, out=correlations)
    return intervals


def _calibrate_offset(sample: Sample, mixing: MixingDistribution, parameters: FloatArray, odds: float) -> float:
    """Find the offset at which the unobserved no-purchases of the logged offers give the purchase `odds`."""
    features, starts, *_ = sample.offers
    shares, center = sample.offers.count_customers() / sample.offers.count_customers().sum(), sample.center
    normals = generate_population_draws(CALIBRATION.draw_count, mixing.random_indices.size, seed=0)
    log_sums = np.array(
        [
            compute_choice_probabilities(features @ values - values @ center, starts, has_outside_option=False)[1]
            for values in mixing.compute_coefficients(parameters, normals)
        ]
    )

    def compute_log_ratio(offset: float) -> float:
        """Return the log of the implied over the given no-purchases per purchase. It decreases with `offset`."""
        no_purchases, purchases = (logsumexp(log_expit(sign * (log_sums + offset)), axis=0) for sign in (-1, 1))
        return logsumexp(no_purchases - purchases, b=shares) + np.log(odds)

    return brentq(compute_log_ratio, np.log(odds) - log_sums.max() - 1, np.log(odds) - log_sums.min() + 1, xtol=1e-6)


def _summarize_items(
    log: SalesLog, design: Design, coefficients: FloatArray, offset: float
) -> tuple[ObservedMarket, FloatArray]:
    """Return the reference customer's market at `coefficients`, and each item's mean features over recent customers."""
    if log.names is None or not has_item_identifiers(log, design):
        return NO_MARKET, np.empty((0, coefficients.size))
    design, items = design.select_customer(get_customer(design)), log.offers.items
    customers = (log.customers * log.is_recent)[log.offer_of_entry]
    shares = customers / np.bincount(items, customers).clip(np.finfo(float).tiny)[items]
    weights, means = np.empty(items.size), np.zeros((len(log.names), coefficients.size))
    for entries in np.array_split(np.arange(items.size), 1 + items.size // _ENCODED_ROW_COUNT):
        encoded = design.encode_rows(log.rows.select_rows(entries))
        weights[entries] = encoded.compute_weights(coefficients, offset)
        np.add.at(means, (items[entries, None], encoded.columns), shares[entries, None] * encoded.values)
    return build_logged_market(log, weights.__getitem__), means


def _format_price_notes(mixing: MixingDistribution, design: Design, estimates: FloatArray) -> list[str]:
    names = () if design.price is None else design.price.names
    for position, index in enumerate(mixing.random_indices, start=mixing.signs.size):
        share = ndtr(estimates[index] / estimates[position])
        if design.names[index] in names and not mixing.signs[index] and share > SIMULATION.noted_positive_share:
            return [
                f"{share:.0%} of people get a positive coefficient of {design.names[index]!r}; lognormal avoids that"
            ]
    return []
