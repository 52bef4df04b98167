"""Random mixture instances with side constraints, and an enumeration oracle."""

import numpy as np

import fastmnl


def draw_mixture(rng, item_count, segment_count):
    """Draw lognormal prices, and per-segment coefficients for price and four features."""
    prices = rng.lognormal(0, 0.5, item_count)
    utilities = rng.normal(0, 0.7, (segment_count, 4)) @ rng.normal(size=(4, item_count))
    sensitivities = rng.uniform(0.3, 1.5, (segment_count, 1))
    return prices, np.exp(utilities - sensitivities * prices - 1.5), rng.dirichlet(np.full(segment_count, 3))


def draw_rules(rng, prices):
    """Draw a space constraint and five more: on private labels, imports, refrigeration, low prices and a supplier."""
    item_count = prices.size
    return [
        fastmnl.Rule(rng.uniform(2, 12, item_count), at_most=120),
        fastmnl.Rule(rng.random(item_count) < 0.2, at_least=6),
        fastmnl.Rule(rng.random(item_count) < 0.3, at_most=4),
        fastmnl.Rule(rng.random(item_count), at_most=8),
        fastmnl.Rule(prices < 0.8, at_least=3),
        fastmnl.Rule(rng.random(item_count) < 0.4, at_most=7),
    ]


def enumerate_subsets(item_count):
    return (np.arange(2**item_count)[:, None] >> np.arange(item_count) & 1).astype(float)


def compute_revenues(sets, revenues, weights, shares):
    return (sets @ (weights * revenues).T / (1 + sets @ weights.T)) @ shares


def compute_feasibility(
    sets, capacity=None, rules=(), min_size=0, include=(), available=None, groups=None, group_limits=None
):
    item_count = sets.shape[1]
    rules = [
        *rules,
        fastmnl.Rule(at_least=min_size, at_most=max(item_count if capacity is None else capacity, min_size)),
    ]
    if groups is not None:
        rules.append(fastmnl.Rule(per=groups, at_most=group_limits))
    is_feasible = sets[:, list(include)].all(axis=1)
    if available is not None:
        is_feasible &= ~sets[:, ~available].any(axis=1)
    for rule in rules:
        amounts = np.ones(item_count) if rule.amounts is None else np.asarray(rule.amounts, float)
        labels = np.zeros(item_count) if rule.per is None else np.asarray(rule.per)
        for label in set(labels):
            totals = sets @ (amounts * (labels == label))
            is_feasible &= rule.at_most is None or totals <= rule.at_most + 1e-10
            is_feasible &= rule.at_least is None or totals >= rule.at_least - 1e-10
    return is_feasible


def compute_optimal_revenue(revenues, weights, shares, capacity=None, **constraints):
    """Return the optimal revenue by enumeration, or -inf if no assortment is feasible."""
    sets = enumerate_subsets(len(revenues))
    sets = sets[compute_feasibility(sets, capacity, **constraints)]
    return compute_revenues(sets, revenues, weights, shares).max(initial=-np.inf)


def draw_uniform(rng, item_count, segment_count, no_purchase_weight):
    """Draw revenues from U(1, 3) and weights from U(0, 1), after Sen, Atamturk and Kaminsky (2018)."""
    weights = rng.random((segment_count, item_count)) / no_purchase_weight
    return rng.uniform(1, 3, item_count), weights, np.full(segment_count, 1 / segment_count)


def draw_sparse(rng, item_count, segment_count):
    """Draw the uniform family with a no-purchase weight of 1, in which each segment considers only 11 items."""
    revenues, weights, shares = draw_uniform(rng, item_count, segment_count, 1)
    return revenues, weights * (rng.random(weights.shape).argsort(axis=1) < 11), shares


def draw_conjoint(rng, item_count, segment_count):
    """Draw a mixed logit with large heterogeneity, on profiles with a brand, six binary features and a price."""
    brands = np.eye(4)[rng.integers(0, 4, item_count)]
    features = rng.integers(0, 2, (item_count, 6))
    prices = rng.choice(np.linspace(1.0, 3.5, 6), item_count)
    brand_effects = rng.normal(1, 1.5, (segment_count, 4)) + rng.normal(0, 2.5, (segment_count, 1))
    part_worths = rng.normal(rng.uniform(0.3, 1.3, 6), rng.uniform(0.7, 1.5, 6), (segment_count, 6))
    sensitivities = rng.lognormal(0.9, 0.6, (segment_count, 1))
    utilities = brand_effects @ brands.T + part_worths @ features.T - sensitivities * prices
    return prices - 0.4 - 0.15 * features.sum(axis=1), np.exp(utilities), np.full(segment_count, 1 / segment_count)
