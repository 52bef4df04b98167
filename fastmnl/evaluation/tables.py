"""Tabulate comparisons by item."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmnl._utils.results import Columns
from fastmnl.data.sales_log import NO_PURCHASE
from fastmnl.evaluation.outcomes import Comparison

_MIN_SHARE = 1e-100
"""An item without buyers still has diversion ratios."""


def tabulate_items(comparisons: Sequence[Comparison]) -> Columns:
    """Return a row per comparison and item in either of its assortments."""
    has_prices = any(before.price_steps.any() or after.price_steps.any() for _, before, after, *_ in comparisons)
    has_delistings = any((before.offered & ~after.offered).any() for _, before, after, *_ in comparisons)
    parts = [_tabulate_comparison(comparison, has_prices, has_delistings) for comparison in comparisons]
    table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {name: values if values.dtype == np.float64 else values.tolist() for name, values in table.items()}


def _tabulate_comparison(comparison: Comparison, has_prices: bool, has_delistings: bool) -> dict[str, Any]:
    matched, before, after, _, customers = comparison
    rows = np.flatnonzero(before.offered | after.offered)
    was_offered, is_offered = before.offered[rows], after.offered[rows]
    repriced = (before.price_steps != after.price_steps)[rows]
    table: dict[str, Any] = {"item": np.array(matched.catalog.get_names_at(rows), object)}
    table["change"] = np.select([~is_offered, ~was_offered, repriced], ["delisted", "added", "repriced"], "kept")
    if has_prices:
        table["current_price"] = np.where(was_offered, before.catalog.prices[rows], np.array(None))
        table["proposed_price"] = np.where(is_offered, after.catalog.prices[rows], np.array(None))
    table["current_share"] = before.market_shares[rows]
    table["proposed_share"] = after.market_shares[rows]
    table["gain"] = customers * (after.market_shares * after.margins - before.market_shares * before.margins)[rows]
    if has_delistings:
        table["demand_kept"], table["mostly_to"] = np.full((2, rows.size), None, object)
    if not is_offered.all():
        substitutes = comparison.find_substitutes(1)
        table["demand_kept"][~is_offered] = substitutes.recapture_rates.tolist()
        if substitutes.items.size:
            table["mostly_to"][~is_offered] = matched.catalog.get_names_at(substitutes.items[:, 0])
    return table


def compute_destinations(comparisons: Sequence[Comparison], count: int) -> dict[str, dict[str, float]]:
    """Return the `count` largest diversion ratios of each delisted item, as a mean over its buyers in all stores."""
    buyers, retained = defaultdict[str, float](float), defaultdict[str, float](float)
    diverted = defaultdict[str, Any](Counter)
    for comparison in comparisons:
        matched, before, after, _, customers = comparison
        if not (rows := np.flatnonzero(before.offered & ~after.offered)).size:
            continue
        # A substitute that is minor in one store may be a main one in the chain.
        substitutes = comparison.find_substitutes(count if len(comparisons) == 1 else after.items.size)
        names, weights = matched.catalog.names, (customers * before.market_shares[rows]).clip(_MIN_SHARE)
        weights = weights if len(comparisons) > 1 else np.ones(rows.size)
        for row, weight, items, ratios, kept in zip(rows, *(a.tolist() for a in (weights, *substitutes)), strict=True):
            buyers[names[row]] += weight
            retained[names[row]] += weight * kept
            diverted[names[row]].update(
                {names[item]: weight * ratio for item, ratio in zip(items, ratios, strict=True)}
            )
    return {
        name: {substitute: units / total for substitute, units in diverted[name].most_common(count)}
        | {NO_PURCHASE: 1 - retained[name] / total}
        for name, total in buyers.items()
    }
