"""Simulated logs, shared by the tests and the benchmarks."""

import numpy as np


def simulate_sales_log(rng, weights, offer_count, offer_size):
    """Return offers of `offer_size` distinct random items, and the MNL choice from each (-1 for no purchase)."""
    steps = rng.integers(1, len(weights) // offer_size + 1, (offer_count, offer_size))
    offers = (rng.integers(len(weights), size=(offer_count, 1)) + steps.cumsum(axis=1)) % len(weights)
    cumulative_weights = weights[offers].cumsum(axis=1)
    positions = (cumulative_weights < rng.random((offer_count, 1)) * (1 + cumulative_weights[:, -1:])).sum(axis=1)
    return offers, np.where(positions < offer_size, offers[np.arange(offer_count), positions % offer_size], -1)


def simulate_logit_log(rng, coefficients, situation_count, offer_size):
    """Return the features, situation indices and choice indicators of a long-format logit log."""
    features = rng.normal(size=(situation_count * offer_size, len(coefficients)))
    utilities = (features @ coefficients + rng.gumbel(size=len(features))).reshape(situation_count, offer_size)
    chosen = utilities == utilities.max(axis=1, keepdims=True)
    return features, np.repeat(np.arange(situation_count), offer_size), chosen.ravel().astype(int)
