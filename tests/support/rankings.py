"""Random problems with position effects, and their solution by enumeration."""

import itertools

import numpy as np


def draw_effects(rng, position_count):
    """Draw decreasing, unsorted or tied effects. The tied ones include zeros."""
    effects = rng.random(position_count) * 2 if rng.random() < 0.6 else rng.integers(0, 3, position_count) / 2
    return -np.sort(-effects) if rng.random() < 0.5 else effects


def draw_ranking_problem(rng):
    """Return the revenues, weights, effects and constraints of a small problem, which may be infeasible."""
    item_count = int(rng.integers(1, 7))
    revenues = rng.normal(1, 1.5, item_count) if rng.random() < 0.7 else rng.integers(-1, 4, item_count) * 1.0
    weights = rng.lognormal(0, 1.5, item_count) if rng.random() < 0.7 else rng.integers(0, 3, item_count) * 1.0
    options = [
        {"capacity": int(rng.integers(0, 5))},
        {"min_size": int(rng.integers(0, 4))},
        {"include": rng.permutation(item_count)[: rng.integers(1, 3)]},
        {"available": rng.random(item_count) < 0.8},
        {"groups": rng.integers(0, 3, item_count), "group_limits": rng.integers(0, 3, 3)},
    ]
    constraints = {name: value for option in options if rng.random() < 0.3 for name, value in option.items()}
    return revenues, weights, draw_effects(rng, rng.integers(1, 5)), constraints


def compute_ranking_revenue(revenues, weights, ranking, effects):
    biased_weights = [weights[item] * effect for item, effect in zip(ranking, effects, strict=False)]
    numerator = sum(revenues[item] * weight for item, weight in zip(ranking, biased_weights, strict=True))
    return numerator / (1 + sum(biased_weights))


def enumerate_rankings(
    revenues, weights, effects, capacity=None, min_size=0, include=(), available=None, groups=None, group_limits=None
):
    """Return the revenue of every feasible ranking."""
    items = range(len(revenues)) if available is None else np.flatnonzero(available).tolist()
    max_size = len(effects) if capacity is None else min(capacity, len(effects))
    return {
        ranking: compute_ranking_revenue(revenues, weights, ranking, effects)
        for size in range(min_size, max_size + 1)
        for subset in itertools.combinations(items, size)
        if set(include) <= set(subset)
        and (groups is None or (np.bincount(groups[list(subset)], minlength=len(group_limits)) <= group_limits).all())
        for ranking in itertools.permutations(subset)
    }
