"""Fit a demand model to a log, with items and features identified by name."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, TypedDict, Unpack, overload

import numpy as np

from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import ColumnNames, TableSource
from fastmnl.data.log_layout import LogLayout
from fastmnl.data.logs.reader import as_log
from fastmnl.data.sales_log import SalesLog
from fastmnl.data.sample_weights import SampleWeights, apply_sample_weights
from fastmnl.data.schema import SchemaSource
from fastmnl.estimation.item_weights.api import fit_offers
from fastmnl.estimation.item_weights.inputs import CountedOffers
from fastmnl.estimation.log_context import build_dependence, build_fit_notes, build_logged_market
from fastmnl.estimation.logit.demand import fit_feature_demand
from fastmnl.estimation.model_selection import ModelRequest, has_segments
from fastmnl.io.columns import as_column_names
from fastmnl.models.demand import Demand
from fastmnl.models.feature_demand import FeatureDemand
from fastmnl.models.item_demand import ItemDemand
lazy from fastmnl.estimation.latent_class.demand import fit_segmented_demand
lazy from fastmnl.estimation.mixed.demand import fit_mixed_demand
lazy from fastmnl.estimation.mixed.specification import RandomCoefficients, check_specification
lazy from fastmnl.estimation.nested.demand import Nests, fit_nested_demand
lazy from fastmnl.estimation.period.demand import fit_period_demand
lazy from fastmnl.models.mixed_demand import MixedDemand
lazy from fastmnl.models.nested_demand import NestedDemand
lazy from fastmnl.models.period.demand import PeriodDemand
lazy from fastmnl.models.segmented_demand import SegmentedDemand

DEFAULT_DRAW_COUNT = 600
DEFAULT_DRAW_METHOD = "halton"


class _FitKeywords(TypedDict, total=False):
    """The keywords of `fit_demand` that do not affect the type of its result."""

    model: str
    common_price: bool
    no_purchase_share: float | None
    sample_weights: SampleWeights | None
    competitors: bool
    holdout: float | None
    confidence: float
    schema: SchemaSource


class _FeatureKeywords(_FitKeywords, total=False):
    categories: ColumnNames | None
    price_by: str | None


class _MixedKeywords(_FeatureKeywords, total=False):
    correlated: bool
    draw_count: int
    draw_method: str


@overload
def fit_demand(
    log: SalesLog | TableSource, features: None = None, segments: Literal[1] = 1, **keywords: Unpack[_FitKeywords]
) -> ItemDemand: ...
@overload
def fit_demand(
    log: SalesLog | TableSource, features: ColumnNames, segments: Literal[1] = 1, **keywords: Unpack[_FeatureKeywords]
) -> FeatureDemand | PeriodDemand: ...
@overload
def fit_demand(
    log: SalesLog | TableSource,
    features: ColumnNames | None = None,
    *,
    segments: Literal[2, 3, 4, 5, 6, 7, 8] | Iterable[int] | str,
    **keywords: Unpack[_FeatureKeywords],
) -> SegmentedDemand: ...
@overload
def fit_demand(
    log: SalesLog | TableSource,
    features: ColumnNames | None = None,
    *,
    nests: Nests,
    common_dissimilarity: bool = False,
    **keywords: Unpack[_FeatureKeywords],
) -> NestedDemand | PeriodDemand: ...
@overload
def fit_demand(
    log: SalesLog | TableSource,
    features: ColumnNames | None = None,
    *,
    random_coefficients: RandomCoefficients,
    **keywords: Unpack[_MixedKeywords],
) -> MixedDemand: ...
@overload
def fit_demand(
    log: SalesLog | TableSource,
    features: ColumnNames | None = None,
    segments: int | Iterable[int] | str = 1,
    *,
    nests: Nests | None = None,
    common_dissimilarity: bool = False,
    random_coefficients: RandomCoefficients | None = None,
    **keywords: Unpack[_MixedKeywords],
) -> Demand: ...
def fit_demand(
    log: SalesLog | TableSource,
    features: ColumnNames | None = None,
    segments: int | Iterable[int] | str = 1,
    *,
    model: str = "auto",
    nests: Nests | None = None,
    common_dissimilarity: bool = False,
    random_coefficients: RandomCoefficients | None = None,
    correlated: bool = False,
    draw_count: int = DEFAULT_DRAW_COUNT,
    draw_method: str = DEFAULT_DRAW_METHOD,
    categories: ColumnNames | None = None,
    price_by: str | None = None,
    common_price: bool = False,
    no_purchase_share: float | None = None,
    sample_weights: SampleWeights | None = None,
    competitors: bool = True,
    holdout: float | None = None,
    confidence: float = 0.95,
    schema: SchemaSource = None,
) -> Demand:
    """Estimate a multinomial, conditional, nested, latent-class or mixed logit, or a model of sales by period.

    Standard errors are cluster-robust: by person if the log identifies people, and by period or offer if it has counts.

    Parameters
    ----------
    log : a `SalesLog`, or any source that `read_log` accepts.
    features : the columns whose coefficients are estimated, instead of one preference weight per item. A categorical
        column is dummy coded, with its alphabetically first value as the reference level. An intercept is added if the
        log has no-purchases. "income:price" is the interaction of two columns, one of which may be person-level.
    segments : the number of latent classes, each with separate coefficients; the log must identify people. Given
        several numbers, or "auto" for 1 to 8, cross-validation by person selects one. See `fit_segments`.
    model : "period" for the hierarchical model of sales by period (see `PeriodDemand`), "nested" for the nested logit,
        "mixed" for the mixed logit, or "mnl" for the plain or latent-class logit. "auto" is "mixed" if
        `random_coefficients` is given; else "period" for a transaction log of eight or more periods whose features are
        price and item, with any others; else "nested" if `nests` is given; and else "mnl".
    nests : the log column with each item's nest, or a dict from item name to nest. Items that it lacks are in no nest.
        Without features, a nested logit has a constant per item.
    common_dissimilarity : whether all nests share one dissimilarity, instead of one each.
    random_coefficients : for a mixed logit, "normal" or "lognormal" by the name of each feature whose coefficient
        varies over people; or only the names, for normal ones. A name may also be that of one coefficient, such as
        "constant" or "brand=Acme". A lognormal coefficient has the sign that it has in the plain logit.
    correlated : whether the random coefficients have a full covariance matrix, instead of being independent.
    draw_count : the number of draws per person that simulate the likelihood of a mixed logit.
    draw_method : their kind, "halton" or "sobol".
    categories : additional features whose numbers are categorical codes, such as sizes.
    price_by : the column of items or item groups to interact with price, for one price coefficient per value.
    common_price : whether to keep one price coefficient for all items even if a score test rejects it. By default, the
        deviating items then get separate coefficients in the demand's `refined`.
    no_purchase_share : for a purchase-only log, the market share of the outside option. Without it, such a log
        identifies only the ratios of a logit's weights, and `optimize` rejects them. The period model estimates the
        category's response instead, and uses this share only to define a customer.
    sample_weights : the log column with each choice situation's survey weight, or a dict from person ID to weight.
    competitors : whether logged items that are absent from a catalog remain in the choice set as competitors.
    holdout : the fraction of the log on which to validate a fit to the remainder; see `SalesLog.split`. The demand's
        `holdout` is the `Score`. The returned demand is still fitted to the full log.
    confidence : the level of the confidence intervals.
    schema : as for `read_log`.

    Returns
    -------
    An `ItemDemand`; with features, a `FeatureDemand`; with nests, a `NestedDemand`; with segments, a
    `SegmentedDemand`; with random coefficients, a `MixedDemand`; for the period model, a `PeriodDemand`.

    Examples
    --------
    >>> demand = fastmnl.fit_demand("examples/sales.csv")
    >>> fastmnl.optimize("examples/catalog.csv", demand, 2).names
    ['Earl Grey', ...]
    """
    request = ModelRequest(
        model, has_segments(segments), nests, common_dissimilarity, price_by, common_price, random_coefficients
    )
    request.check()
    specification = None
    if random_coefficients is not None:
        specification = check_specification(random_coefficients, correlated, draw_count, draw_method)
    elif (correlated, draw_count, draw_method) != (False, DEFAULT_DRAW_COUNT, DEFAULT_DRAW_METHOD):
        options = ", ".join(map(format_option, ("correlated", "draw_count", "draw_method")))
        raise InputError(f"{options} apply only to a mixed logit; give {format_option('random_coefficients')}")
    log = as_log(log, schema)
    if sample_weights is not None:
        log = apply_sample_weights(log, sample_weights)
    if no_purchase_share is not None and log.no_purchases.any():
        raise InputError(
            f"{format_option('no_purchase_share')} is {no_purchase_share}, but applies only to purchase-only logs, "
            f"and {log.source} records no-purchases"
        )
    feature_names = as_column_names(features)
    category_names = as_column_names(categories)
    design_arguments = (feature_names, category_names, price_by)
    model = request.select_model(log, feature_names, category_names)

    def fit_model(training_log: SalesLog, segments: int | Iterable[int] | str) -> Demand:
        if model == "period":
            return fit_period_demand(training_log, feature_names, category_names, nests, no_purchase_share, confidence)
        if model == "nested":
            assert nests is not None
            return fit_nested_demand(
                training_log, *design_arguments, nests, no_purchase_share, confidence, common_dissimilarity
            )
        if specification is not None:
            return fit_mixed_demand(training_log, *design_arguments, specification, no_purchase_share, confidence)
        if has_segments(segments):
            return fit_segmented_demand(training_log, *design_arguments, segments, no_purchase_share, confidence)
        if feature_names or category_names or price_by is not None:
            return fit_feature_demand(
                training_log, *design_arguments, no_purchase_share, confidence, common_price=common_price
            )
        return _fit_item_demand(training_log, no_purchase_share, confidence)

    def fit(training_log: SalesLog, segments: int | Iterable[int] | str) -> Demand:
        return replace(fit_model(training_log, segments), layout=LogLayout.from_log(training_log, no_purchase_share))

    demand = fit(log, segments)
    if holdout is not None:
        training_log, test_log = log.split(holdout)
        demand = replace(demand, holdout=fit(training_log, demand._get_segment_count()).score(test_log))
    return demand if competitors else demand._drop_competitors()


def _fit_item_demand(log: SalesLog, no_purchase_share: float | None, confidence: float) -> ItemDemand:
    names = log.get_item_names()
    counted = CountedOffers(log.offers, *log.get_weighted_counts(), len(names))
    fit = fit_offers(counted, no_purchase_share, confidence, build_dependence(log))
    notes = build_fit_notes(log, no_purchase_share, fit.clustered_by)
    if fit.unidentified:
        notes.append(f"the weights of {len(fit.unidentified):,} items are not identified")
    weights = np.asarray(fit.weights)
    return ItemDemand(
        names=names,
        estimates=weights,
        standard_errors=fit.standard_errors,
        intervals=fit.intervals,
        log_likelihood=fit.log_likelihood,
        customers=fit.customers,
        has_scale=no_purchase_share is not None or bool(log.no_purchases.any()),
        confidence=fit.confidence,
        quantile=fit.errors.quantile,
        notes=notes,
        dropped_rows=dict(log.dropped_rows),
        market=build_logged_market(log, lambda entries: weights[log.offers.items[entries]]),
        log_covariance=fit.errors.covariance,
        unidentified={names[item]: reason for item, reason in fit.unidentified.items()},
    )
