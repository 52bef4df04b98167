"""Request streams. Each generator returns the revenues, and a weight vector per request."""

import numpy as np

_TOTAL_WEIGHT_COUNT = 10**6
_MAX_REQUEST_COUNT = 2000
_MIN_REQUEST_COUNT = 8


def get_request_count(item_count):
    """Return enough requests to defeat branch prediction and, for large catalogs, the CPU cache."""
    return min(_MAX_REQUEST_COUNT, max(_MIN_REQUEST_COUNT, _TOTAL_WEIGHT_COUNT // item_count))


def draw_bestsellers(rng, item_count):
    """Draw prices ending in .99, and Zipf market shares with lognormal noise per request."""
    revenues = np.ceil(rng.lognormal(2.5, 0.6, item_count)) - 0.01
    shares = 1 / rng.permutation(np.arange(1, item_count + 1))
    shares /= shares.sum()
    return revenues, [shares * rng.lognormal(0, 0.8, item_count) for _ in range(get_request_count(item_count))]


def draw_embeddings(rng, item_count):
    """Draw recommender scores: the inner product of item and customer embeddings, minus a price effect."""
    revenues = rng.gamma(4, 10, item_count)
    vectors = rng.standard_normal((item_count, 8)) / np.sqrt(8)
    return revenues, [
        np.exp(vectors @ rng.standard_normal(8) - revenues / 40 - 2.5) for _ in range(get_request_count(item_count))
    ]


def draw_grocery(rng, item_count):
    """Draw small margins, some negative. In each request, 30% of the weights are zero."""
    revenues = rng.gamma(2, 0.5, item_count) - 0.2
    return revenues, [
        rng.beta(0.7, 25, item_count) * (rng.random(item_count) < 0.7) for _ in range(get_request_count(item_count))
    ]


def draw_hotels(rng, item_count):
    """Draw commissions in five star classes, and weights from a quality, a price effect and a distance per request."""
    stars = rng.integers(1, 6, item_count)
    prices, locations = 40 * stars * rng.weibull(4, item_count) + 25, rng.random(item_count)
    return 0.15 * prices, [
        np.exp(0.5 * stars - prices / rng.uniform(50, 150) - 4 * np.abs(locations - rng.random()) - 3)
        for _ in range(get_request_count(item_count))
    ]


# These were profiled while the solver was optimized. `draw_hotels` was not.
STREAMS = [draw_bestsellers, draw_embeddings, draw_grocery]
