"""Fit the period model to a log."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_argument
from fastmnl.data.logs.regular_prices import compute_regular_prices
from fastmnl.data.period_log import DAYS_PER_WEEK, PeriodLog
from fastmnl.data.sales_log import SalesLog
from fastmnl.estimation.nested.demand import Nests
from fastmnl.estimation.period import kernels
from fastmnl.estimation.period.history import PreparedLog, prepare_log
from fastmnl.estimation.period.options import HISTORY, PRIOR, VALIDATION
from fastmnl.estimation.period.regression import Means
from fastmnl.estimation.period.validation import Selection, compute_deviances, select_specification
from fastmnl.models.observed_market import ObservedMarket
from fastmnl.models.period.demand import MarketState, PeriodDemand
from fastmnl.models.period.parameters import CHAIN, MIN_DISSIMILARITY, Parameters, Posterior
from fastmnl.models.period.terms import LEVEL, LOG_PRICE, STORE_TERM_COUNT, format_term_names

_TINY = 1e-300


def fit_period_demand(
    log: SalesLog,
    features: Sequence[str],
    categories: Sequence[str],
    nests: Nests | None,
    no_purchase_share: float | None,
    confidence: float,
) -> PeriodDemand:
    assert isinstance(log, PeriodLog)
    quantile = checks.compute_normal_quantile(confidence)
    if no_purchase_share is not None:
        checks.check_number("no_purchase_share", no_purchase_share, above=0, below=1)
    if not (log.customers > 0).all() and log.counts_no_purchases:
        log = log.select_offers(log.customers > 0)
    if (count := np.unique(log.periods).size) < VALIDATION.min_fitted_period_count:
        raise InputError(
            f"{log.source} has {count} periods, but the period model needs {VALIDATION.min_fitted_period_count}; "
            f"fit with {format_argument('model', 'mnl')}"
        )
    prepared = prepare_log(log, features, categories, nests, no_purchase_share)
    selection = select_specification(prepared.history)
    means = selection.regression.compute_means(selection.coefficients)
    state = _build_state(log, prepared, selection)
    parameters = _build_parameters(prepared, selection, means, state)
    posterior = _build_posterior(selection, means)
    names, estimates, covariance = _summarize_coefficients(prepared, selection, parameters, posterior)
    errors = np.sqrt(covariance.diagonal())
    history, validation = prepared.history, _summarize_validation(selection)
    log_likelihoods = kernels.compute_log_likelihoods(history.units, means.units, selection.variances.dispersion)
    price_ranges = np.vstack([prepared.price_ranges, [prepared.price_ranges.min(), prepared.price_ranges.max()]])
    levels = parameters.coefficients[:, LEVEL] + parameters.store_effects[CHAIN, :, LEVEL]
    return PeriodDemand(
        names=names,
        estimates=estimates,
        standard_errors=errors,
        intervals=estimates[:, None] + quantile * np.outer(errors, [-1, 1]),
        log_likelihood=float(log_likelihoods.sum()),
        customers=round(log.customers.sum()),
        has_scale=True,
        confidence=confidence,
        quantile=quantile,
        notes=[*log.notes, *_iter_notes(prepared, parameters, validation, no_purchase_share)],
        dropped_rows=dict(log.dropped_rows),
        market=ObservedMarket(prepared.item_names, np.exp(levels) * (state.presence[CHAIN] > 0), price_ranges),
        covariance=covariance,
        validation=validation,
        inputs=prepared.inputs,
        parameters=parameters,
        posterior=posterior,
        state=state._replace(price_floors=_compute_price_floors(prepared, parameters, levels)),
        unsold=prepared.unsold,
    )


def _build_state(log: PeriodLog, prepared: PreparedLog, selection: Selection) -> MarketState:
    history, regression = prepared.history, selection.regression
    panel, shape = history.panel, regression.memory.shape[:2]
    recent_counts = np.bincount(regression.series, panel.repeat_by_entry(log.is_recent), math.prod(shape))
    presence = recent_counts.reshape(shape) / np.bincount(panel.stores, log.is_recent, shape[0]).clip(1)[:, None]

    weekdays = panel.times.astype(np.int64) % DAYS_PER_WEEK * regression.specification.has_weekdays
    cells = panel.stores * DAYS_PER_WEEK + weekdays
    totals, counts = (
        np.bincount(cells, regression.discounts * values, shape[0] * DAYS_PER_WEEK).reshape(shape[0], -1)
        for values in (panel.customers, 1)
    )
    store_means = totals.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True).clip(_TINY)
    is_closed = regression.specification.has_weekdays & (np.ptp(panel.times) >= DAYS_PER_WEEK) & ~counts.any(axis=0)
    customers = np.where(counts > 0, totals / counts.clip(_TINY), store_means * ~is_closed)

    is_promoted = panel.features[:, : history.promotion_count].any(axis=1)
    prices = np.exp(panel.log_prices) * prepared.inputs.base_prices[panel.items]
    regular = np.full(math.prod(shape), np.nan)
    regular[: regression.series.max() + 1] = compute_regular_prices(
        prices, regression.series, regression.entry_periods, log.days, is_promoted
    )
    regular = regular.reshape(shape).round(9)
    is_carried = np.where(presence.any(axis=0), presence > 0, ~np.isnan(regular))
    chain_prices = np.nanmedian(np.where(is_carried, regular, np.nan), axis=0)
    chain_memory = np.nanmean(np.where(is_carried[..., None], regression.memory, np.nan), axis=0)
    return MarketState(
        store_names=log.store_names or [],
        axis=prepared.axis,
        customers=np.vstack([customers, customers[presence.any(axis=1)].mean(axis=0)]),
        presence=np.vstack([presence, presence.max(axis=0)]),
        regular_prices=np.vstack([np.where(np.isnan(regular), chain_prices, regular), chain_prices]),
        memory=np.concatenate([regression.memory, chain_memory[None]]),
        price_floors=np.empty(0),
    )


def _build_parameters(prepared: PreparedLog, selection: Selection, means: Means, state: MarketState) -> Parameters:
    regression, coefficients = selection.regression, selection.coefficients
    period_effect = regression.compute_mean_period_effect(coefficients)
    item_coefficients = regression.compute_item_coefficients(coefficients)[:, : regression.kept_term_count].copy()
    item_coefficients[:, LEVEL] += period_effect
    effects = coefficients.series + coefficients.stores[:, None]

    # The chain sells a current item where it is now carried, and would sell any other in every store.
    presence = state.presence[:CHAIN]
    traffic = state.customers[:CHAIN].mean(axis=1) * presence.any(axis=1)
    sales = traffic[:, None] * np.where(presence.any(axis=0), presence > 0, 1) * np.exp(effects[..., LEVEL])
    chain_effects = np.log(sales.sum(axis=0) / traffic.sum()), np.average(effects[..., LOG_PRICE], 0, sales)
    totals = np.vstack([means.nest_totals, np.average(means.nest_totals, 0, traffic)])
    totals = totals * math.exp(period_effect)
    rates = totals.sum(axis=1)
    substitution, category, dissimilarity = regression.get_shape_parameters(coefficients).tolist()
    specification = regression.specification
    return Parameters(
        specification=specification,
        coefficients=item_coefficients,
        store_effects=np.concatenate([effects, np.column_stack(chain_effects)[None]]),
        calendar=coefficients.shared[regression.term_count : regression.shape_indices.start],
        is_transient=regression.is_transient[: regression.kept_term_count],
        transient_substitution=substitution,
        category_dissimilarity=category,
        dissimilarity=dissimilarity,
        nests=prepared.history.nests[specification.nest_column],
        nest_names=prepared.nest_names[specification.nest_column],
        # A nest that a store never carried has no mean there.
        nest_totals=np.where(totals > 0, totals, totals[CHAIN]).clip(_TINY),
        purchase_rates=np.where(rates > 0, rates, rates[CHAIN]),
        has_footfall=prepared.history.has_footfall,
    )


def _build_posterior(selection: Selection, means: Means) -> Posterior:
    regression, variances = selection.regression, selection.variances
    scores, weights = regression.compute_derivatives(means, variances)
    # The period effects are noise to the other coefficients, so the clustered scores must include them.
    scores += weights * selection.coefficients.periods[regression.entry_periods]
    system = regression.build_system(means, scores, weights, variances)
    design_effects = variances.design_effects
    prior = regression.build_prior(design_effects)
    store_variances = np.zeros((regression.history.store_count + 1, *selection.coefficients.series.shape[1:]))
    if regression.history.store_count > 1:
        for term in range(STORE_TERM_COUNT):
            information = regression.sum_by_series(term, scores, weights)[1]
            store_variances[:CHAIN, :, term] = 1 / (information + 1 / variances.series[term])
    elasticity_error = PRIOR.elasticity_misspecification * abs(selection.coefficients.shared[LOG_PRICE])
    kept = slice(regression.kept_term_count)
    return Posterior(
        shared_covariance=system.compute_shared_covariance(prior, regression.expand_design_effects(design_effects)),
        loadings=(np.eye(*system.regressions.shape[1:]) - system.regressions)[:, kept],
        attributes=regression.history.attributes,
        item_covariances=(system.item_covariances * np.sqrt(np.outer(design_effects, design_effects)))[:, kept, kept],
        store_variances=store_variances,
        misspecification=np.array([elasticity_error, *[PRIOR.dissimilarity_misspecification] * 2]),
    )


def _compute_price_floors(prepared: PreparedLog, parameters: Parameters, levels: FloatArray) -> FloatArray:
    """Return the price at which each item's long-run forecast reaches its best week. `levels` are at base prices."""
    panel, item_count = prepared.history.panel, levels.size
    weeks = np.unique((panel.times.max() - panel.times) // DAYS_PER_WEEK, return_inverse=True)[1]
    sales = np.bincount(
        panel.repeat_by_entry(weeks) * item_count + panel.items, prepared.history.units, (weeks.max() + 1) * item_count
    )
    max_rates = (sales.reshape(-1, item_count) / np.bincount(weeks, panel.customers).clip(_TINY)[:, None]).max(axis=0)
    elasticities = parameters.get_elasticities(CHAIN, np.arange(item_count)).clip(max=-MIN_DISSIMILARITY)
    return prepared.inputs.base_prices * np.exp((np.log(max_rates) - levels) / elasticities)


def _summarize_coefficients(
    prepared: PreparedLog, selection: Selection, parameters: Parameters, posterior: Posterior
) -> tuple[list[str], FloatArray, FloatArray]:
    """Return the names, the estimates and the covariance of the shared coefficients, in the units of the log."""
    regression, inputs = selection.regression, prepared.inputs
    term_names = format_term_names(inputs.feature_names, len(inputs.promotion_names))
    scales = dict(zip(inputs.design.names, inputs.scaling[1], strict=True))
    rows = [(inputs.price.names[0], LOG_PRICE, float(np.average(prepared.prices, weights=prepared.history.units)))]
    rows += [(name, index, scales.get(name, 1)) for index, name in enumerate(term_names) if index != LEVEL]
    shape_names = ["transient substitution", "category dissimilarity", "dissimilarity"][
        : 2 + (len(parameters.nest_names) > 1)
    ]
    rows += [(name, index, 1) for index, name in enumerate(shape_names, regression.shape_indices.start)]
    names, indices, divisors = zip(*rows, strict=True)
    estimates = selection.coefficients.shared[list(indices)] / divisors
    return list(names), estimates, posterior.shared_covariance[np.ix_(indices, indices)] / np.outer(divisors, divisors)


def _summarize_validation(selection: Selection) -> dict[str, float]:
    units, total = selection.units, max(selection.units.sum(), 1)
    summary = {}
    for prefix, forecasts in (("", selection.forecasts), ("naive_", selection.naive_forecasts)):
        summary[f"{prefix}wape"] = float(np.abs(units - forecasts).sum() / total)
        summary[f"{prefix}deviance"] = float(
            compute_deviances(units, forecasts, selection.variances.dispersion).sum() / total
        )
    return summary


def _iter_notes(
    prepared: PreparedLog, parameters: Parameters, validation: dict[str, float], no_purchase_share: float | None
) -> Iterator[str]:
    specification = parameters.specification
    parts = {
        f"promotions from {', '.join(prepared.inputs.promotion_names)}": prepared.inputs.promotion_names,
        f"nests by {specification.nest_column}": specification.nest_column,
        "weekdays": specification.has_weekdays,
        "seasons": specification.harmonic_count,
        f"a half-life of {specification.half_life:g} days for old periods": specification.half_life < math.inf,
    }
    yield ", ".join(["fitted the period model, with log price, a reference price", *filter(parts.get, parts)])
    yield (
        f"on held-out periods, the error (WAPE) per item, store and period is {validation['wape']:.0%}, "
        f"against {validation['naive_wape']:.0%} for the recent mean"
    )
    yield from prepared.notes
    if not parameters.has_footfall and no_purchase_share is None:
        yield (
            f"without footfall, figures per customer assume a no-purchase share of {HISTORY.no_purchase_share:g}; "
            "forecasts, plans and relative gains do not depend on it"
        )
