"""Detect separation: items whose weights have no finite maximum-likelihood estimate.

The comparison graph has an edge from each chosen alternative to the others in its offer. A weight is finite only if its
item is strongly connected to the reference (Ford, 1957). The reference is the outside option or, in a purchase-only
log, the best seller.
"""

from typing import Any

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from fastmnl._utils.checks import BoolArray, IntArray
from fastmnl.estimation.item_weights.sufficient_statistics import SufficientStatistics


def find_separated_items(
    statistics: SufficientStatistics, entry_purchases: IntArray, *, is_purchase_only: bool
) -> BoolArray:
    """Return a mask of the purchased items that are not strongly connected to the reference."""
    # An item with both purchases and no-purchases has edges to and from the outside option.
    candidates = (statistics.purchases > 0) & (statistics.no_purchases == 0)
    if not candidates.any():
        return candidates
    if is_purchase_only and _are_all_sold_with_best_seller(statistics, entry_purchases):
        return np.zeros_like(candidates)
    item_count = statistics.purchases.size
    graph = _build_comparison_graph(statistics, entry_purchases, candidates, is_purchase_only=is_purchase_only)
    _, components = connected_components(graph, connection="strong")
    reference = np.argmax(statistics.purchases) if is_purchase_only else item_count
    return candidates & (components[:item_count] != components[reference])


def _are_all_sold_with_best_seller(statistics: SufficientStatistics, entry_purchases: IntArray) -> bool:
    """Return whether each purchased item sold in some offer in which the best seller also sold.

    Two such items have edges in both directions. This is a fast path for most point-of-sale logs.
    """
    is_chosen = entry_purchases > 0
    best_entries = np.flatnonzero(is_chosen & (statistics.offers.items == np.argmax(statistics.purchases)))
    has_best_seller = np.zeros(statistics.offers.offer_count, np.bool_)
    has_best_seller[np.searchsorted(statistics.offers.starts, best_entries, side="right") - 1] = True
    is_connected = np.zeros(statistics.purchases.size, np.bool_)
    is_connected[statistics.offers.items[is_chosen & np.repeat(has_best_seller, statistics.offers.sizes)]] = True
    return bool(is_connected[statistics.purchases > 0].all())


def _build_comparison_graph(
    statistics: SufficientStatistics, entry_purchases: IntArray, candidates: BoolArray, *, is_purchase_only: bool
) -> Any:
    """Build a sparse directed graph whose nodes are the items, the outside option and the offers, in that order.

    A chosen item points to its offer, and the offer to its items, so there are at most two such edges per entry.
    """
    offers = statistics.offers
    outside_node = statistics.purchases.size
    node_count = outside_node + 1 + offers.offer_count
    offer_nodes = np.repeat(np.arange(outside_node + 1, node_count, dtype=np.int32), offers.sizes)

    is_chosen = entry_purchases > 0
    is_candidate_entry = candidates[offers.items] & np.repeat(statistics.customers > 0, offers.sizes)
    rejected_items = np.flatnonzero(statistics.no_purchases)
    edges: list[tuple[Any, Any]] = [
        (offers.items[is_chosen], offer_nodes[is_chosen]),
        (offer_nodes[is_candidate_entry], offers.items[is_candidate_entry]),
        (np.full(rejected_items.size, outside_node), rejected_items),
    ]
    if not is_purchase_only:
        sold = np.flatnonzero(statistics.purchases)
        edges.append((sold, np.full(sold.size, outside_node)))

    sources, targets = (np.concatenate(endpoints, dtype=np.int32) for endpoints in zip(*edges, strict=True))
    return coo_array((np.ones(sources.size, bool), (sources, targets)), shape=(node_count, node_count))
