"""Families of random catalogs, shared by the tests and the benchmarks. Each returns (revenues, weights)."""

import numpy as np


def draw_uniform(rng, item_count):
    return rng.random(item_count), rng.random(item_count)


def draw_retail(rng, item_count):
    revenues = rng.uniform(0.2, 1, item_count)
    return revenues, np.minimum(1, np.exp(-2 * revenues - 2.3 + 0.7 * rng.standard_normal(item_count)))


def draw_lognormal(rng, item_count):
    return rng.lognormal(3, 1, item_count), rng.lognormal(-5, 2, item_count)


def draw_market_shares(rng, item_count):
    """Draw weights that sum to about 1, so that the cardinality constraint always binds."""
    return rng.uniform(1, 100, item_count), rng.exponential(1 / item_count, item_count)


def draw_ascending(rng, item_count):
    return np.sort(rng.random(item_count)), np.sort(rng.random(item_count))


def draw_descending(rng, item_count):
    return tuple(np.ascontiguousarray(values[::-1]) for values in draw_ascending(rng, item_count))


def draw_tied(rng, item_count):
    return rng.integers(1, 6, item_count) * 1.0, rng.integers(1, 6, item_count) / 10


def draw_identical(rng, item_count):
    return np.full(item_count, 2.5), np.full(item_count, 0.1)


def draw_losses(rng, item_count):
    """Draw mostly negative margins, with 30% of the weights zero."""
    return rng.normal(-2, 1, item_count), rng.random(item_count) * (rng.random(item_count) < 0.7)


def draw_geometric(rng, item_count):
    """Draw weights that fall over 160 orders of magnitude as revenue rises: the worst case for Dinkelbach's method."""
    revenues = rng.uniform(1, 2, item_count)
    return revenues, 10.0 ** (150 - 160 * (revenues - 1))


FAMILIES = [
    draw_uniform,
    draw_retail,
    draw_lognormal,
    draw_market_shares,
    draw_ascending,
    draw_descending,
    draw_tied,
    draw_identical,
    draw_losses,
    draw_geometric,
]
