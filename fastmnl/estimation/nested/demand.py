"""Fit a nested logit to a `SalesLog`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.option_names import format_option
from fastmnl.data.catalog import Catalog
from fastmnl.data.counts import sum_by_group
from fastmnl.data.features import EncodedFeatures
from fastmnl.data.sales_log import SalesLog
from fastmnl.estimation.log_context import (
    add_price_ranges,
    build_dependence,
    build_fit_notes,
    build_logged_market,
    encode_reference_customer,
)
from fastmnl.estimation.logit.demand import build_choice_data, encode_log, has_item_identifiers
from fastmnl.estimation.logit.design import select_design
from fastmnl.estimation.nested.estimate import NestedEstimate, estimate_nested_logit
from fastmnl.estimation.nested.newton import find_active_bounds
from fastmnl.io.columns import Column
from fastmnl.io.names import ABSENT, Names, format_label
from fastmnl.models.nested_demand import NestedDemand, Nesting
from fastmnl.models.options import DISSIMILARITY_BOUNDS

type Nests = str | Mapping[Any, Any]
"""The name of a log column, or the nest of each item by name."""


def fit_nested_demand(
    log: SalesLog,
    features: Sequence[str],
    categories: Sequence[str],
    price_by: str | None,
    nests: Nests,
    no_purchase_share: float | None,
    confidence: float,
    common_dissimilarity: bool,
) -> NestedDemand:
    notes: list[str] = []
    nesting = build_nesting(log, nests)
    nest_count = len(nesting.names)
    entry_nests = nesting.find_entry_nests(log)
    if (is_unnested := entry_nests == nest_count).any():
        items = np.unique(log.offers.items[is_unnested])
        notes.append(f"{items.size:,} items, such as {log.get_item_names()[items[0]]!r}, are in no nest")
    features = features if features or categories else ["item"]
    design = select_design(log, features, categories, price_by, notes, needs_scale=no_purchase_share is not None)
    encoded = encode_log(log, design, price_by, notes)
    choices, fitted_offers = build_choice_data(log, encoded)
    dependence = build_dependence(log, fitted_offers, encoded.known)
    # Items in no nest are equivalent to a last nest with the dissimilarity 1.
    requested = np.append(np.zeros(nest_count, np.int64) if common_dissimilarity else np.arange(nest_count), ABSENT)
    fitted_nests = entry_nests[encoded.known & fitted_offers[log.offer_of_entry]]
    estimate = estimate_nested_logit(
        choices, fitted_nests, requested, design.names, dependence, no_purchase_share, confidence
    )

    fit, nest_parameters = estimate.fit, estimate.nest_parameters
    offset = fit.offset or 0.0
    dissimilarities = np.append(fit.coefficients[encoded.width :], 1.0)[nest_parameters]
    market_features = encode_reference_customer(log, design, encoded)
    utilities = (market_features.multiply_vector(fit.coefficients) + offset) / dissimilarities[entry_nests]
    weights = np.exp(utilities, where=market_features.known, out=np.zeros(utilities.size))
    market = build_logged_market(log, weights.__getitem__, has_items=has_item_identifiers(log, design))
    labels = [f"dissimilarity:{nesting.names[nest]}" for nest in np.flatnonzero(nest_parameters != ABSENT)]
    if common_dissimilarity and labels:
        labels = ["dissimilarity"]
    notes += _iter_dissimilarity_notes(estimate, nesting.names, labels)
    return NestedDemand(
        names=design.names + labels,
        estimates=fit.coefficients,
        standard_errors=fit.standard_errors,
        intervals=fit.intervals,
        log_likelihood=fit.log_likelihood,
        customers=round(log.customers.sum()),
        has_scale=choices.has_outside_option or no_purchase_share is not None,
        confidence=confidence,
        quantile=fit.quantile,
        notes=[*build_fit_notes(log, no_purchase_share, fit.clustered_by), *notes],
        dropped_rows=dict(log.dropped_rows),
        market=add_price_ranges(market, log, design),
        covariance=fit.covariance,
        design=design,
        offset=offset,
        center=estimate.center,
        nesting=nesting,
        dissimilarity_indices=nest_parameters,
        mean_features=_compute_mean_features(encoded, log.get_weighted_counts()[0], entry_nests, nest_count + 1),
    )


def find_nests(column_name: str, log: SalesLog, catalog: Catalog) -> Nests:
    """Return the `nests` for a column of `log`, or else of `catalog`."""
    column = Column((column_name,))
    if log.rows.table.find_column(column) is not None:
        return column_name
    if (position := catalog.table.find_column(column)) is None:
        raise InputError(
            f"{format_option('nests')} names {column_name!r}, "
            f"which is a column of neither {log.source} nor {catalog.table.source}"
        )
    labels = catalog.rows.require_labels(position)
    names = labels.get_names()
    return {item: names[code] for item, code in zip(catalog.names, labels.codes.tolist(), strict=True)}


def build_nesting(log: SalesLog, nests: Nests) -> Nesting:
    if isinstance(nests, str):
        position = log.rows.require_column(nests)
        column_name = log.rows.table.column_names[position]
        codes, texts = log.rows.require_labels(position)
        labels = texts.to_pylist()
        names = sorted(labels[code] for code in np.flatnonzero(np.bincount(codes)))
        if log.names is None:
            return Nesting(names, column_name, [], np.empty(0, np.int64))
        last_nests = np.full(len(log.names), len(names))
        last_nests[log.offers.items] = Names(names).find_indices(labels)[codes]
        return Nesting(names, column_name, log.names, last_nests)

    if not hasattr(nests, "items"):
        raise InputTypeError(f"nests must be a column name or a dict from item to nest, not a {type(nests).__name__}")
    nest_by_item = {}
    for item, nest in nests.items():
        # Only NaN compares unequal to itself.
        if nest is None or nest != nest or not np.isscalar(nest):
            raise InputError(f"nests[{item!r}] is {nest!r}, but must be the name of that item's nest")
        nest_by_item[format_label(item)] = format_label(nest)
    if (Names(nest_by_item).find_indices(log.get_item_names()) == ABSENT).all():
        raise InputError(
            f"{format_option('nests')} has none of the items in {log.source}, such as {log.get_item_names()[0]!r}"
        )
    names = sorted(set(nest_by_item.values()))
    return Nesting(names, None, list(nest_by_item), Names(names).find_indices(nest_by_item.values()))


def _compute_mean_features(
    encoded: EncodedFeatures, purchases: FloatArray, nests: IntArray, nest_count: int
) -> FloatArray:
    """Return the features of each nest's mean purchase, shape (nest_count, feature_count)."""
    sold = np.flatnonzero(purchases != 0)
    shares = purchases[sold] / sum_by_group(nests, purchases, nest_count)[nests[sold]]
    cells = nests[sold, None] * encoded.width + encoded.columns.take(sold, axis=0)
    values = encoded.values.take(sold, axis=0) * shares[:, None]
    sums = sum_by_group(cells.ravel(), values.ravel(), nest_count * encoded.width)
    return sums.reshape(nest_count, encoded.width)


def _iter_dissimilarity_notes(estimate: NestedEstimate, nest_names: list[str], labels: list[str]) -> Iterator[str]:
    """Yield a note for each kind of problem. `labels` names the estimated dissimilarities."""
    if (unidentified := estimate.unidentified_nests).size:
        yield (
            f"the dissimilarity of {_format_examples(nest_names, unidentified)} is not identified, and is fixed at 1: "
            "the offer sets and features vary too little within and across nests"
        )
    if not labels:
        yield "no dissimilarity is estimated, so the model is a plain logit"
        return
    values: FloatArray = estimate.fit.coefficients[-len(labels) :]
    low, high = estimate.fit.intervals[-len(labels) :].T
    problems: dict[str, BoolArray] = {
        "above 1, which is inconsistent with utility maximization, so consider other nests": values > 1,
        f"at the minimum of {DISSIMILARITY_BOUNDS.minimum:g}, so the nest's items are nearly perfect substitutes, "
        "and the confidence intervals are approximate": find_active_bounds(values)[0],
        "weakly identified, with a confidence interval that covers 0 to 1": (low <= 0) & (high >= 1),
    }
    for problem, mask in problems.items():
        if mask.any():
            yield f"{_format_examples(labels, np.flatnonzero(mask))}: {problem}"


def _format_examples(names: list[str], indices: IntArray) -> str:
    return repr(names[indices[0]]) + (f" and {len(indices) - 1:,} more" if len(indices) > 1 else "")
