"""`Solver` matches `optimize` on each of its code paths."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
import pytest

from fastmnl import FastmnlError, InfeasibleError, Mixture, Rule, Solver, choice_probabilities, fit_demand, optimize
from tests.conftest import EXAMPLES
from tests.optimization.random_problems import draw_constraints
from tests.support import catalogs


def get_result_or_error(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except FastmnlError as error:
        return type(error), str(error)


@pytest.mark.parametrize("family", catalogs.FAMILIES)
def test_solver_matches_optimize(family):
    rng = np.random.default_rng(0)
    for _ in range(60):
        item_count = int(10 ** rng.uniform(0, 4.2))
        revenues, weights = family(rng, item_count)
        capacity = int(rng.choice([0, 1, 10, item_count]))
        options = draw_constraints(rng, item_count, capacity) | {"no_purchase_weight": rng.choice([1, 0.01, 1e-200])}
        request = {"available": options.pop("available", None), "weights": weights}
        if rng.random() < 0.3:
            with np.errstate(divide="ignore"):
                request["utilities"] = np.log(request.pop("weights")) * rng.choice([1, 300])
        expected = get_result_or_error(optimize, revenues, capacity=capacity, **request, **options)
        assert get_result_or_error(Solver(revenues, capacity, **options), **request) == expected


ONES = np.ones(4)
REQUESTS = [
    {},
    {"weights": ONES, "utilities": ONES},
    {"weights": np.ones(3)},
    {"weights": np.ones(5)},
    {"weights": np.ones((4, 1))},
    {"weights": np.array(1.0)},
    {"weights": np.array([1, 1, np.nan, 1])},
    {"weights": np.array([1, -1.0, 1, 1])},
    {"weights": np.ma.masked_equal([1.0, 2, 3, 4], 2)},
    {"utilities": np.array([1, np.inf, 1, 1])},
    {"weights": np.arange(8.0)[::2]},
    {"weights": np.arange(4.0)[::-1]},
    {"weights": np.arange(4)},
    {"weights": np.arange(4, dtype=np.float32)},
    {"weights": np.arange(4, dtype=">f8")},
    {"weights": np.broadcast_to(1.0, 4)},
    {"weights": [1, 2, 3, 4]},
    {"weights": ONES, "available": np.array([True, True, True, False])},
    {"weights": ONES, "available": np.array([True, True])},
    {"weights": ONES, "available": np.empty(0, bool)},
    {"weights": ONES, "available": np.ones((4, 1), bool)},
    {"weights": ONES, "available": np.array([False, True] * 4)[1::2]},
    {"weights": ONES, "available": np.array([0, 1, 1, 1], np.int8)},
    {"weights": ONES, "available": [0, 2, 1, 1]},
]


@pytest.mark.parametrize("request_", REQUESTS)
def test_solver_matches_optimize_on_unusual_and_invalid_requests(request_):
    expected = get_result_or_error(optimize, [9, 8, 7, 6], capacity=2, include=[3], **request_)
    assert get_result_or_error(Solver([9, 8, 7, 6], 2, include=[3]), **request_) == expected


def test_constructor_rejects_invalid_catalog():
    with pytest.raises(FastmnlError, match=r"revenues\[1\] is nan"):
        Solver([1, np.nan], 1)
    with pytest.raises(InfeasibleError, match="include holds 2"):
        Solver([1, 2], 1, include=[0, 1])


@pytest.mark.parametrize("item_count", [50, 100_000])
def test_solver_is_isolated_from_mutated_arguments_and_results(item_count):
    revenues, weights = catalogs.draw_retail(np.random.default_rng(0), item_count)
    groups = np.arange(item_count) % 7
    expected = optimize(revenues, weights, 5, groups=groups, group_limits=1)
    solver = Solver(revenues, 5, groups=groups, group_limits=1)
    revenues[:] = 0
    groups[:] = 10**9
    first = solver(weights)
    solver(weights).items[:] = 0
    solver(weights[::-1].copy())
    assert first == expected
    assert pickle.loads(pickle.dumps(solver))(weights) == expected


@pytest.mark.parametrize("item_count", [300, 30_000])
def test_solver_is_thread_safe(item_count):
    rng = np.random.default_rng(0)
    solver = Solver(rng.random(item_count), 10)
    requests = list(rng.random((40, item_count))) * 10
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(solver, requests)) == list(map(solver, requests))


def test_series_are_aligned_by_label():
    solver = Solver(pd.Series({"a": 10, "b": 8, "c": 3}), 2)
    assert solver(pd.Series({"c": 1.0, "b": 0.5, "a": 0.2})) == optimize([10, 8, 3], [0.2, 0.5, 1], 2)


def test_catalog_items_are_identified_by_name():
    catalog = pd.read_csv(EXAMPLES / "catalog.csv").assign(available=lambda table: table["item"] != "Matcha")
    options = {"include": "Rooibos", "groups": "kind", "group_limits": 1}
    solver = Solver(catalog, 3, **options)
    available_names = [name for name in catalog["item"] if name != "Earl Grey"]
    for weights in (fit_demand(EXAMPLES / "sales.csv"), catalog["weight"].to_numpy(), None):
        for available in (None, available_names):
            expected = optimize(catalog, weights, 3, available=available, **options)
            best = solver(weights, available)
            assert (best.names, best.revenue) == (expected.names, expected.revenue)
            assert "Matcha" not in best.names
            assert best.contributions == pytest.approx(expected.contributions)
            assert best.by_contribution() == expected.by_contribution()
            assert sorted(best.by_contribution()) == sorted(best.to_dict()["item"])


def test_rules_and_mixtures_are_delegated_to_optimize():
    revenues = np.array([10.0, 9, 4])
    rules = [Rule([2, 3, 1], at_most=3)]
    mixture = Mixture([[1, 1, 1], [0, 0.1, 3]])
    for weights, options in ((np.ones(3), {"rules": rules}), (mixture, {}), (mixture, {"rules": rules})):
        best = Solver(revenues, 2, no_purchase_weight=2, **options)(weights)
        assert best == optimize(revenues, weights, 2, no_purchase_weight=2, **options)
        assert best.contributions.sum() == pytest.approx(best.revenue)


@pytest.mark.parametrize(("item_count", "capacity"), [(0, 3), (40, 5), (500, 500), (50_000, 10), (50_000, 50_000)])
@pytest.mark.parametrize("scale", [1, 1e250])
def test_contributions_ignore_later_weight_mutation(item_count, capacity, scale):
    revenues, weights = catalogs.draw_retail(np.random.default_rng(0), item_count)
    weights *= scale
    include = [item_count - 1] if item_count else None
    results = [Solver(revenues, capacity, include=include)(weights), optimize(revenues, weights, capacity)]
    expected = [revenues[best.items] * choice_probabilities(weights, best.items) for best in results]
    weights[:] = 0
    for best, contributions in zip(results, expected, strict=True):
        assert pickle.loads(pickle.dumps(best)).contributions == pytest.approx(contributions, rel=1e-12)
        assert best.by_contribution() == best.items[np.argsort(-contributions)].tolist()


@pytest.mark.parametrize(
    "weights", [request["weights"] for request in REQUESTS if len(request) == 1 and "weights" in request]
)
def test_optimize_fast_path_matches_general_path(weights):
    pairs = [(np.array([9.0, 8, 7, 6]), weights), (weights, ONES), (ONES, ONES)]
    for pair, capacity in product(pairs, [-1, 0, 2, 2.0, 2.5, True, 10**30, None]):
        assert get_result_or_error(optimize, *pair, capacity) == get_result_or_error(
            optimize, *pair, capacity, threads=1
        )
