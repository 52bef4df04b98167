"""Simulated logs of a nested logit, with an oracle for its probabilities."""

import numpy as np
import pandas as pd


def compute_nested_probabilities(utilities, nests, dissimilarities, outside_weight=1.0):
    """Apply McFadden's formula to `utilities`, shape (situation_count, item_count). -inf is an absent item."""
    weights = np.exp(utilities / dissimilarities[nests])
    totals = weights @ (nests[:, None] == np.arange(len(dissimilarities)))
    attractions = totals**dissimilarities
    marginal = attractions / (outside_weight + attractions.sum(axis=1, keepdims=True))
    return weights / totals.clip(1e-300)[:, nests] * marginal[:, nests]


def simulate_nested_log(rng, dissimilarities, situation_count, item_count=6, customers=1, offered_share=0.7):
    """Draw counts with the price coefficient -1 and a no-purchase option. Item k is in nest k % nest_count."""
    dissimilarities = np.array(dissimilarities, float)
    nests = np.arange(item_count) % dissimilarities.size
    prices = rng.uniform(1, 3, (situation_count, item_count)).round(2)
    is_offered = rng.random(prices.shape) < offered_share
    utilities = np.where(is_offered, np.linspace(0.5, 1.5, item_count) - prices, -np.inf)
    probabilities = compute_nested_probabilities(utilities, nests, dissimilarities)
    counts = rng.multinomial(customers, np.pad(probabilities * (1 - 1e-12), ((0, 0), (0, 1))))
    situations, items = np.nonzero(is_offered)
    columns = {
        "offer": situations,
        "item": np.array([f"item {item}" for item in range(item_count)])[items],
        "brand": np.array([f"brand {nest}" for nest in nests])[items],
        "price": prices[is_offered],
        "purchases": counts[:, :-1][is_offered],
    }
    return pd.DataFrame(columns | {"customers": customers})
