"""Run time of `Solver` requests with candidates, against slicing by hand and calling a Numba solver."""

from functools import lru_cache

import numpy as np
import pandas as pd
import pytest

import fastmnl
from bench.measure import format_family
from bench.numba_baseline import solve_heap_dinkelbach, solve_ranking_dinkelbach

CANDIDATE_COUNT = 500
CAPACITY = 10
REQUEST_COUNT = 2000
EFFECTS = 1 / np.log2(np.arange(CAPACITY) + 2)
BY_HAND = "slicing, `numpy.exp`, Numba Dinkelbach"


# The fast path was tuned on lognormal revenues with normal scores, and profiled on `draw_ranked_grocery`.
def draw_marketplace(rng, item_count):
    """Return heavy-tailed revenues, and a function that draws scores, which fall with the revenue."""
    revenues = 5 * (1 + rng.pareto(2.5, item_count))
    return revenues, lambda items: rng.gumbel(-3, 0.7, items.size) - 0.8 * np.log(revenues[items])


def draw_ranked_grocery(rng, item_count):
    """Return small margins, some negative, and scores in descending order, as a retrieval stage returns them."""
    return rng.gamma(2, 0.5, item_count) - 0.2, lambda items: -np.sort(-rng.logistic(-5, 0.6, items.size))


def draw_ranked_ads(rng, item_count):
    """Return bids in whole cents, and the logits of click-through rates in descending order."""
    bids = np.ceil(100 * rng.exponential(0.8, item_count)) / 100
    return bids, lambda items: -np.sort(-np.log(rng.beta(2, 80, items.size)))


def draw_requests(family, item_count, count=REQUEST_COUNT):
    rng = np.random.default_rng(2027)
    revenues, draw_scores = family(rng, item_count)
    candidates = [rng.choice(item_count, CANDIDATE_COUNT, replace=False) for _ in range(count)]
    return revenues, [(items, draw_scores(items).astype(np.float32)) for items in candidates]


def build_names(item_count):
    return [f"SKU-{index:07}" for index in range(item_count)]


@pytest.fixture
def benchmark_requests(benchmark_against_baseline):
    """Return a function that times `serve` and `baseline`, each over all of `requests`, which are pairs."""

    def run_benchmark(case, requests, serve, baseline_name, baseline, target):
        def make_loop(function):
            def serve_all():
                for first, second in requests:
                    function(first, second)

            return serve_all

        loops = (make_loop(serve), baseline_name, make_loop(baseline))
        benchmark_against_baseline("serving-requests", case, *loops, target, call_count=len(requests))

    return run_benchmark


@pytest.mark.parametrize("item_count", [10**3, 10**5, 10**6, 10**7])
@pytest.mark.parametrize("family", [draw_marketplace, draw_ranked_grocery, draw_ranked_ads])
def test_by_index(benchmark_requests, family, item_count):
    revenues, requests = draw_requests(family, item_count)
    solver = fastmnl.Solver(revenues, CAPACITY)

    def serve(items, scores):
        return solver(utilities=scores, candidates=items).items

    def serve_by_hand(items, scores):
        return items[solve_heap_dinkelbach(revenues[items], np.exp(scores), CAPACITY)[0]]

    assert all(serve(*request).tolist() == sorted(serve_by_hand(*request)) for request in requests[:20])
    case = f"by index, {format_family(family)}, N = {item_count:,}"
    benchmark_requests(case, requests, serve, BY_HAND, serve_by_hand, target=2)


@pytest.mark.parametrize("item_count", [10**3, 10**7])
@pytest.mark.parametrize("family", [draw_marketplace, draw_ranked_grocery, draw_ranked_ads])
def test_with_positions(benchmark_requests, family, item_count):
    revenues, requests = draw_requests(family, item_count)
    solver = fastmnl.Solver(revenues, position_effects=EFFECTS)

    def serve(items, scores):
        return solver(utilities=scores, candidates=items).ranking

    def serve_by_hand(items, scores):
        return items[solve_ranking_dinkelbach(revenues[items], np.exp(scores), EFFECTS)[0]]

    assert all(serve(*request).tolist() == serve_by_hand(*request).tolist() for request in requests[:20])
    case = f"with positions, {format_family(family)}, N = {item_count:,}"
    benchmark_requests(case, requests, serve, BY_HAND, serve_by_hand, target=2)


@pytest.mark.parametrize("item_count", [10**3, 10**6])
def test_by_name(benchmark_requests, item_count):
    revenues, requests = draw_requests(draw_marketplace, item_count, count=500)
    names = build_names(item_count)
    solver = fastmnl.Solver({"item": names, "revenue": revenues}, CAPACITY)
    index_by_name = {name: index for index, name in enumerate(names)}
    # As in a parsed request, the names are new string objects.
    requests = [([f"SKU-{item:07}" for item in items], scores) for items, scores in requests]
    benchmark_requests(
        f"by name, N = {item_count:,}",
        requests,
        lambda candidates, scores: solver(utilities=scores, candidates=candidates),
        "the dictionary look-ups alone",
        lambda candidates, _: [index_by_name[name] for name in candidates],
        target=0.5,
    )


@lru_cache(1)
def fit_personal_demand():
    rng = np.random.default_rng(2027)
    log = pd.DataFrame({"visit": np.arange(2000).repeat(5), "item": [*"abcde"] * 2000})
    log = log.assign(price=rng.uniform(2, 9, len(log)), quality=rng.normal(size=len(log)))
    log["income"] = rng.lognormal(0, 0.4, 2000).repeat(5)
    utilities = (log.quality + (0.2 * log.income - 0.6) * log.price).to_numpy().reshape(-1, 5)
    chosen = (np.pad(utilities, ((0, 0), (0, 1))) + rng.gumbel(size=(2000, 6))).argmax(axis=1)
    log["chosen"] = (chosen[:, None] == np.arange(5)).ravel().astype(int)
    return fastmnl.fit_demand(log, ["price", "quality", "income:price"])


@pytest.mark.parametrize("sets_prices", [False, True])
def test_customer_features(benchmark_requests, sets_prices):
    item_count, demand, rng = 10**5, fit_personal_demand(), np.random.default_rng(2027)
    prices, costs = rng.uniform(4, 9, item_count), rng.uniform(1, 3, item_count)
    quality, revenues = rng.normal(-2, 1, item_count), prices - costs
    catalog = {"item": build_names(item_count), "price": prices, "cost": costs, "quality": quality}
    solver = fastmnl.Solver(catalog, CAPACITY, demand=demand)
    coefficients = dict(zip(demand.names, demand.coefficients.tolist(), strict=True))
    base_utilities = coefficients["constant"] + coefficients["quality"] * quality
    candidates = [rng.choice(item_count, CANDIDATE_COUNT, replace=False) for _ in range(REQUEST_COUNT)]
    requests = [(items, (rng.lognormal(0, 0.4), prices[items] * rng.uniform(0.8, 1))) for items in candidates]

    def serve(items, request):
        income, new_prices = request
        features = {"price": new_prices} if sets_prices else None
        return solver(candidates=items, customer={"income": income}, item_features=features).names

    def serve_by_hand(items, request):
        income, new_prices = request
        slope = coefficients["price"] + coefficients["income:price"] * income
        utilities = base_utilities[items] + slope * (new_prices if sets_prices else prices[items])
        margins = new_prices - costs[items] if sets_prices else revenues[items]
        chosen = items[solve_heap_dinkelbach(margins, np.exp(utilities), CAPACITY)[0]]
        return [catalog["item"][item] for item in chosen.tolist()]

    assert all(serve(*request) == sorted(serve_by_hand(*request)) for request in requests[:20])
    case = f"a customer's features{' and prices' * sets_prices}, N = {item_count:,}"
    benchmark_requests(case, requests, serve, f"NumPy utilities, {BY_HAND}", serve_by_hand, target=1)


def test_ragged_batch(benchmark_against_baseline):
    revenues, requests = draw_requests(draw_marketplace, 10**6, count=10_000)
    lengths = np.random.default_rng(2027).integers(100, CANDIDATE_COUNT, len(requests))
    rows = [(items[:length], scores[:length]) for (items, scores), length in zip(requests, lengths, strict=True)]
    candidates, utilities = zip(*rows, strict=True)
    solver = fastmnl.Solver(revenues, CAPACITY)
    benchmark_against_baseline(
        "serving-requests",
        "a batch with 100 to 500 candidates each, N = 1,000,000",
        lambda: solver.solve_batch(utilities=utilities, candidates=candidates),
        f"a loop of {BY_HAND}",
        lambda: [items[solve_heap_dinkelbach(revenues[items], np.exp(scores), CAPACITY)[0]] for items, scores in rows],
        call_count=len(rows),
    )
