"""Fit a conditional logit to the features of a `SalesLog`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from fastmnl._utils.checks import BoolArray
from fastmnl._utils.errors import FastmnlError, InputError
from fastmnl.data.features import MAX_LEVELS, Design, EncodedFeatures
from fastmnl.data.sales_log import SalesLog
from fastmnl.estimation.log_context import (
    add_price_ranges,
    build_dependence,
    build_fit_notes,
    build_logged_market,
    encode_reference_customer,
)
from fastmnl.estimation.logit.design import add_price_interactions, flatten_imputed_prices, select_design
from fastmnl.estimation.logit.estimate import estimate_logit
from fastmnl.estimation.logit.likelihood import NO_OUTSIDE_OPTION, ChoiceData
from fastmnl.estimation.logit.price_score_test import find_price_heterogeneity
from fastmnl.estimation.options import PRICE
from fastmnl.io.columns import normalize_column_name
from fastmnl.models.feature_demand import FeatureDemand

MAX_EFFECTS = MAX_LEVELS + 1000

_MIN_SPARSE_EXTRA_COLUMNS = 24
"""With this many more coefficients than features, most of the design matrix is 0, and sparse storage is faster."""
_POSITIONAL_COLUMN_NAMES = ("alt", "alternative")


def fit_feature_demand(
    log: SalesLog,
    features: Sequence[str],
    categories: Sequence[str],
    price_by: str | None,
    no_purchase_share: float | None,
    confidence: float,
    *,
    common_price: bool,
) -> FeatureDemand:
    notes: list[str] = []
    design = select_design(log, features, categories, price_by, notes, needs_scale=no_purchase_share is not None)
    fit = partial(_fit_design, log, no_purchase_share=no_purchase_share, confidence=confidence, price_by=price_by)
    demand, deviating_items = fit(design, notes)
    if common_price or not deviating_items:
        return demand

    # A few items can bias the common coefficient enough to mask others, so the remaining items are retested.
    refined = None
    item = design.find_by_role("item")
    assert item is not None
    with suppress(FastmnlError):
        for _ in range(PRICE.max_refit_count):
            refined, newly_deviating = fit(
                add_price_interactions(design, log, item.name, [], allowed_levels=deviating_items), []
            )
            if newly_deviating <= deviating_items:
                break
            deviating_items |= newly_deviating
    return replace(demand, refined=refined, notes=[*demand.notes, _format_refinement_note(refined)])


def _format_refinement_note(refined: FeatureDemand | None) -> str:
    price = refined.design.price if refined else None
    if price is None or price.by is None or not price.by.levels:
        return "one price effect does not fit all items, but item-specific price coefficients are not identified"
    levels = price.by.levels
    return (
        f"one price effect does not fit all items, so {len(levels):,} of them, such as {levels[0]!r}, get separate "
        "price coefficients for assortment and price optimization"
    )


def _fit_design(
    log: SalesLog,
    design: Design,
    notes: list[str],
    *,
    no_purchase_share: float | None,
    confidence: float,
    price_by: str | None,
) -> tuple[FeatureDemand, set[str]]:
    """Fit `design`. Also return the items for which the score test rejects the common price coefficient."""
    encoded = encode_log(log, design, price_by, notes)
    choices, fitted_offers = build_choice_data(log, encoded)
    dependence = build_dependence(log, fitted_offers, encoded.known)
    fit = estimate_logit(choices, design.names, dependence, no_purchase_share, confidence)

    offset = fit.offset or 0.0
    weights = encode_reference_customer(log, design, encoded).compute_weights(fit.coefficients, offset)
    market = build_logged_market(log, weights.__getitem__, has_items=has_item_identifiers(log, design))
    mean_purchase = choices.chosen @ choices.features / choices.chosen.sum()
    demand = FeatureDemand(
        names=design.names,
        estimates=fit.coefficients,
        standard_errors=fit.standard_errors,
        intervals=fit.intervals,
        log_likelihood=fit.log_likelihood,
        customers=round(log.customers.sum()),
        has_scale=fit.offset is not None,
        confidence=confidence,
        quantile=fit.quantile,
        notes=[*build_fit_notes(log, no_purchase_share, fit.clustered_by), *notes],
        dropped_rows=dict(log.dropped_rows),
        market=add_price_ranges(market, log, design),
        covariance=fit.covariance,
        design=design,
        offset=offset,
        center=np.zeros(encoded.width) if choices.has_outside_option else mean_purchase,
    )
    if (price_index := _find_common_price(design, price_by)) is None:
        return demand, set()
    entries = encoded.known & fitted_offers[log.offer_of_entry]
    prices = encoded.values[entries, price_index]
    deviating_items = find_price_heterogeneity(choices, fit.coefficients, log.offers.items[entries], prices, dependence)
    item_names = log.get_item_names()
    return demand, {item_names[item] for item in deviating_items}


def encode_log(log: SalesLog, design: Design, price_by: str | None, notes: list[str]) -> EncodedFeatures:
    """Encode the entries of `log`, without the price variation that imputation makes uninformative."""
    if not 0 < len(design.names) <= MAX_EFFECTS:
        raise InputError(f"the features have {len(design.names):,} coefficients, but must have 1 to {MAX_EFFECTS:,}")
    encoded = design.encode_rows(log.rows)
    if log.by_period and (price_index := _find_common_price(design, price_by)) is not None:
        encoded.values[:, price_index] = flatten_imputed_prices(log, encoded.values[:, price_index], notes)
    return encoded


def _find_common_price(design: Design, price_by: str | None) -> int | None:
    """Return the feature index of price, if items with fixed effects share its coefficient by default."""
    price = design.price if price_by is None and design.find_by_role("item") else None
    return None if price is None else design.features.index(price)


def build_choice_data(log: SalesLog, encoded: EncodedFeatures) -> tuple[ChoiceData, BoolArray]:
    """Build the likelihood's input, and a mask of the offers in it: those with a customer and a known item."""
    purchases, no_purchases = log.get_weighted_counts()
    offer_of_entry = log.offer_of_entry
    sizes = np.bincount(offer_of_entry[encoded.known], minlength=log.offers.offer_count)
    fitted = (sizes > 0) & (np.bincount(offer_of_entry, purchases, sizes.size) + no_purchases > 0)
    if not purchases.any():
        raise InputError(f"{log.source} has no purchases")
    entries = encoded.known & fitted[offer_of_entry]
    is_sparse = encoded.width >= encoded.values.shape[1] + _MIN_SPARSE_EXTRA_COLUMNS
    matrix = encoded.to_sparse() if is_sparse else encoded.to_dense()
    choices = ChoiceData(
        features=matrix if entries.all() else matrix[np.flatnonzero(entries)],
        starts=np.append(0, sizes[fitted].cumsum()),
        chosen=purchases[entries].astype(np.float64),
        no_purchases=no_purchases[fitted].astype(np.float64) if no_purchases.any() else NO_OUTSIDE_OPTION,
    )
    return choices, fitted


def has_item_identifiers(log: SalesLog, design: Design) -> bool:
    """Return whether the item column identifies products. In a survey, "alternative 2" is only a position."""
    column_index = log.rows.find_column("item")
    if column_index is None or design.find_by_role("item"):
        return column_index is not None
    return normalize_column_name(log.rows.table.column_names[column_index]) not in _POSITIONAL_COLUMN_NAMES
