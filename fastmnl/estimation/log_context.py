"""Derive a fit's dependence structure, notes and observed market from its log."""

from collections.abc import Callable

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.option_names import format_option
from fastmnl.data.features import Design, EncodedFeatures
from fastmnl.data.sales_log import SalesLog
from fastmnl.estimation.covariance import Dependence
from fastmnl.estimation.options import PRICE
from fastmnl.models.observed_market import NO_MARKET, ObservedMarket


def build_dependence(log: SalesLog, offers: BoolArray | None = None, entries: BoolArray | None = None) -> Dependence:
    """Build the dependence structure of `log`, restricted to the masks `offers` and `entries` if given."""
    kept = slice(None) if offers is None else offers
    buyers = None if log.buyers is None else log.buyers(log.rows)
    if buyers is not None and offers is not None and entries is not None:
        entries = entries & offers[log.offer_of_entry]
        is_kept_record = entries[buyers.entries]
        renumbered = (entries.cumsum() - 1)[buyers.entries[is_kept_record]]
        buyers = buyers._replace(
            people=buyers.people[is_kept_record], entries=renumbered, units=buyers.units[is_kept_record]
        )
    return Dependence(
        offers_are_clusters=log._has_counts or log.sample_weights is not None,
        people=None if log.people is None else log.people[kept],
        periods=None if log.periods is None else log.periods[kept],
        days=log.days,
        buyers=buyers if buyers is not None and buyers.units.size else None,
    )


def build_fit_notes(log: SalesLog, no_purchase_share: float | None, clustered_by: str | None) -> list[str]:
    notes = list(log.notes)
    if clustered_by is not None:
        notes.append(
            f"errors are clustered by {clustered_by}" + (", and allow for repeat buyers" if log.buyers else "")
        )
    elif log._has_counts or log.people is not None:
        notes.append("standard errors assume independent choices: too few offers or people for clustering")
    if no_purchase_share is None and not log.no_purchases.any():
        advice = format_option("no_purchase_share") + (f" or {format_option('footfall')}" if log.by_period else "")
        notes.append(f"the log is purchase-only, so only relative weights are identified; to optimize, give {advice}")
    return notes


def encode_reference_customer(log: SalesLog, design: Design, encoded: EncodedFeatures) -> EncodedFeatures:
    """Return `encoded` for the population's reference customer, whose weights an `ObservedMarket` holds."""
    if design.population is None:
        return encoded
    return design.select_customer(design.population.reference).encode_rows(log.rows)


def build_logged_market(
    log: SalesLog, get_weights: Callable[[IntArray], FloatArray], *, has_items: bool = True
) -> ObservedMarket:
    """Build the market of each item's mean weight over recent customers, counting 0 where it was not offered."""
    if not has_items or log.names is None:
        return NO_MARKET
    customers = log.customers * log.is_recent
    entry_customers = np.repeat(customers, log.offers.sizes)
    entries = np.flatnonzero(entry_customers)
    totals = np.bincount(log.offers.items[entries], get_weights(entries) * entry_customers[entries], len(log.names))
    return NO_MARKET._replace(names=log.names, weights=totals / max(customers.sum(), 1e-300))


def add_price_ranges(market: ObservedMarket, log: SalesLog, design: Design) -> ObservedMarket:
    """Return `market` with its observed price ranges, if `design` has a numeric price."""
    if design.price is None:
        return market
    prices = log.rows.read_numbers(design.price.find_column_index(log.rows))
    is_observed = (prices <= PRICE.max_price_ratio * prices[log.purchases > 0].max()) & (log.customers > 0)[
        log.offer_of_entry
    ]
    is_observed |= log.purchases > 0
    ranges = np.tile([np.inf, -np.inf], (len(market.names) + 1, 1))
    if market.names:
        np.minimum.at(ranges[:, 0], log.offers.items[is_observed], prices[is_observed])
        np.maximum.at(ranges[:, 1], log.offers.items[is_observed], prices[is_observed])
    ranges[np.isinf(ranges[:, 0])] = (prices[is_observed].min(), prices[is_observed].max())
    return market._replace(prices=ranges.round(9))
