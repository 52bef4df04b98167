"""Fit a latent-class logit to a `SalesLog`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, UnidentifiedError
from fastmnl._utils.option_names import format_option
from fastmnl.data.sales_log import SalesLog
from fastmnl.estimation.latent_class.estimate import estimate_segments
from fastmnl.estimation.latent_class.panel import Panel
from fastmnl.estimation.log_context import (
    add_price_ranges,
    build_fit_notes,
    build_logged_market,
    encode_reference_customer,
)
from fastmnl.estimation.logit.demand import build_choice_data, has_item_identifiers
from fastmnl.estimation.logit.design import select_design
from fastmnl.estimation.logit.likelihood import ChoiceData
from fastmnl.models.segmented_demand import SegmentedDemand


def fit_segmented_demand(
    log: SalesLog,
    features: Sequence[str],
    categories: Sequence[str],
    price_by: str | None,
    segments: int | Iterable[int] | str,
    no_purchase_share: float | None,
    confidence: float,
) -> SegmentedDemand:
    """Fit a `SegmentedDemand`. Without features, each segment has one coefficient per item."""
    if log.people is None and log.buyers is None:
        raise InputError(
            f"segments require panel data, but {log.source} has no person column; set {format_option('person_column')}"
        )
    customers = log.customers.sum()
    notes: list[str] = []
    full_log = log
    log, no_purchase_share = drop_anonymous_no_purchases(log, no_purchase_share)
    if no_purchase_share is not None:
        notes.append(f"assumed a no-purchase share of {no_purchase_share:.1%} in every segment")
    features = features if features or categories else ["item"]
    design = select_design(log, features, categories, price_by, notes, needs_scale=no_purchase_share is not None)
    if not design.names:
        raise InputError("the features have 0 coefficients, but segments require at least 1")
    encoded = design.encode_rows(log.rows)
    person_weights, relative_weights = factor_sample_weights(log)
    choices, fitted_offers = build_choice_data(replace(log, sample_weights=relative_weights), encoded)
    if log.people is None:
        panel, people = _build_buyer_panel(log, choices, encoded.known & fitted_offers[log.offer_of_entry], notes)
    else:
        people, person_of_offer = np.unique(log.people[fitted_offers], return_inverse=True)
        panel = Panel.from_choices(choices, person_of_offer, person_weights[people])
    fit = estimate_segments(panel, design.names, segments, no_purchase_share, confidence)

    offsets = np.zeros(fit.shares.size) if fit.offsets is None else fit.offsets
    has_items = has_item_identifiers(log, design)
    weights = map(
        encode_reference_customer(log, design, encoded).compute_weights, fit.coefficients, offsets, strict=True
    )
    markets = [build_logged_market(full_log, row.__getitem__, has_items=has_items) for row in weights]
    item_weights = np.array([market.weights for market in markets])
    market = add_price_ranges(markets[0]._replace(weights=fit.customer_shares @ item_weights), log, design)
    return SegmentedDemand(
        names=[f"segment {number}: {name}" for number in range(1, fit.shares.size + 1) for name in design.names],
        estimates=fit.coefficients.ravel(),
        standard_errors=fit.standard_errors.ravel(),
        intervals=fit.intervals.reshape(-1, 2),
        log_likelihood=fit.log_likelihood,
        customers=round(customers),
        has_scale=fit.offsets is not None,
        confidence=confidence,
        quantile=fit.quantile,
        notes=[*build_fit_notes(log, no_purchase_share, f"person ({people.size:,})"), *notes, *fit.notes],
        dropped_rows=dict(log.dropped_rows),
        market=market,
        shares=fit.shares,
        customer_shares=fit.customer_shares,
        people=log.get_person_names(people),
        memberships=fit.memberships,
        held_out=fit.held_out,
        covariance=fit.covariance,
        design=design,
        offsets=offsets,
        centers=fit.centers,
        item_weights=item_weights,
    )


def drop_anonymous_no_purchases(log: SalesLog, no_purchase_share: float | None) -> tuple[SalesLog, float | None]:
    """Replace the no-purchases of a panel of buyers by their share, since they only calibrate the scale."""
    if log.people is not None or log.buyers is None or not log.no_purchases.any():
        return log, no_purchase_share
    share = float(log.no_purchases.sum() / log.customers.sum())
    return replace(log, no_purchases=np.zeros_like(log.no_purchases)), share


def factor_sample_weights(log: SalesLog) -> tuple[FloatArray, FloatArray | None]:
    """Factor the normalized sample weights into each person's mean, and each offer's ratio to that mean.

    The first replicates a person, and the second a choice within that person's likelihood.
    """
    if log.people is None or log.sample_weights is None:
        return np.ones(0 if log.people is None else log.people.max() + 1), None
    weights = log.sample_weights / np.average(log.sample_weights, weights=log.customers)
    choice_counts = np.bincount(log.people, log.customers).clip(np.finfo(float).tiny)
    means = np.bincount(log.people, weights * log.customers) / choice_counts
    return means, np.divide(weights, means[log.people], np.ones(weights.size), where=means[log.people] > 0)


def select_buyer_records(
    log: SalesLog, choices: ChoiceData, fitted_entries: BoolArray, notes: list[str]
) -> tuple[IntArray, IntArray, IntArray, IntArray, FloatArray]:
    """Return a point-of-sale log's identified buyers, and each order line's buyer, offer, entry and units."""
    assert log.buyers is not None
    buyers = log.buyers(log.rows)
    is_fitted_record = fitted_entries[buyers.entries]
    if not is_fitted_record.any():
        raise InputError(f"the model requires panel data, but no purchase in {log.source} identifies its buyer")
    people, person_of_record = np.unique(buyers.people[is_fitted_record], return_inverse=True)
    entries = (fitted_entries.cumsum() - 1)[buyers.entries[is_fitted_record]]
    offers = choices.starts.searchsorted(entries, side="right") - 1
    if people.size == entries.size:
        raise UnidentifiedError(f"each buyer in {log.source} has only one order line, so tastes are not identified")
    sample = "" if buyers.multiplicity == 1 else f", one in {buyers.multiplicity} of all"
    notes.append(f"fitted to {entries.size:,} order lines of {people.size:,} identified buyers{sample}")
    units = buyers.units[is_fitted_record].astype(np.float64)
    return people * buyers.multiplicity, person_of_record, offers, entries, units


def _build_buyer_panel(
    log: SalesLog, choices: ChoiceData, fitted_entries: BoolArray, notes: list[str]
) -> tuple[Panel, IntArray]:
    """Build the panel of a point-of-sale log's identified buyers, who share offers. Also return their indices."""
    people, person_of_record, offers, entries, units = select_buyer_records(log, choices, fitted_entries, notes)
    purchases = csr_array((units, (person_of_record, entries)), (people.size, choices.chosen.size))
    visits = csr_array((units, (person_of_record, offers)), (people.size, choices.starts.size - 1))
    panel = Panel(choices.features, choices.starts, purchases, visits, np.ones(people.size), has_outside_option=False)
    return panel, people
