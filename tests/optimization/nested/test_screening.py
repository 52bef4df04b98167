"""The working set of a large catalog: against brute force, and against the search on all items."""

import numpy as np
import pytest

import fastmnl
from fastmnl.optimization.nested import screening
from tests.support.nested_instances import draw_case, enumerate_optimum


def find_minimal_working_set(screen, items, revenue):
    return items, items, 0.0


@pytest.mark.parametrize("limits", [{}, {"work_limit": 1e-4}])
@pytest.mark.parametrize("find_working_set", [screening.Screen.find_working_set, find_minimal_working_set])
def test_screened_optimum_matches_enumeration(monkeypatch, find_working_set, limits):
    monkeypatch.setattr(screening, "MIN_ITEM_COUNT", 0)
    monkeypatch.setattr(screening.Screen, "find_working_set", find_working_set)
    for seed in range(200):
        rng = np.random.default_rng(seed)
        case = draw_case(rng, 10, max_dissimilarity=1.0)
        weights = case.weights * rng.choice([1, 0.01, rng.lognormal(0, 15)])
        category = case.category._replace(dissimilarity=1)
        case = case._replace(weights=weights, outside_weights=0 * case.outside_weights, category=category)
        revenues = rng.uniform(rng.choice([-3, 0, 9]), 10, 10).round(rng.choice([0, 9]))
        options = {"capacity": int(rng.integers(1, 6)), "available": rng.random(10) < rng.choice([0.8, 1])}
        optimum = enumerate_optimum(case, revenues[None], weights[None], options)
        result = fastmnl.optimize(revenues, case.build_model(), **options, **limits)
        assert result.items.size <= options["capacity"], seed
        assert options["available"][result.items].all(), seed
        assert result.upper_bound >= optimum * (1 - 1e-9), seed
        if not limits:
            assert result.proven, seed
            assert result.revenue == pytest.approx(optimum, rel=1e-9, abs=0), seed


@pytest.mark.parametrize("seed", range(12))
def test_working_set_matches_search_on_all_items(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    item_count, nest_count, capacity = 5000, rng.choice([3, 40]), int(rng.choice([10, 200]))
    revenues, weights = rng.lognormal(0, rng.choice([0, 0.5]), item_count), rng.pareto(2, item_count) / 1000
    model = fastmnl.NestedLogit(weights, rng.integers(nest_count, size=item_count), rng.uniform(0.2, 1, nest_count))
    screened = fastmnl.optimize(revenues, model, capacity, gap=0)
    monkeypatch.setattr(screening, "MIN_ITEM_COUNT", item_count + 1)
    assert screened.proven
    assert screened.revenue == pytest.approx(fastmnl.optimize(revenues, model, capacity, gap=0).revenue, rel=1e-10)


def test_overflowing_weights_match_enumeration(monkeypatch):
    monkeypatch.setattr(screening, "MIN_ITEM_COUNT", 0)
    rng = np.random.default_rng(0)
    utilities, revenues = rng.uniform(710, 740, 10), rng.uniform(9, 10, 10)
    model = fastmnl.NestedLogit(utilities=utilities, nests=np.arange(10) % 3, dissimilarities=0.001)
    optimum = max(fastmnl.expected_revenue(revenues, model, [i, j]) for i in range(10) for j in range(i))
    assert fastmnl.optimize(revenues, model, 2).revenue == pytest.approx(optimum, rel=1e-10)


@pytest.mark.parametrize("find_working_set", [screening.Screen.find_working_set, find_minimal_working_set])
@pytest.mark.parametrize("column", ["sensitivity", "log_price_sensitivity"])
def test_screened_prices_match_search_on_all_items(monkeypatch, find_working_set, column):
    monkeypatch.setattr(screening.Screen, "find_working_set", find_working_set)
    for seed in range(15):
        rng = np.random.default_rng(seed)
        nests, costs = rng.integers(3, size=40), rng.uniform(rng.choice([0, 1]), 3, 40)
        catalog = {"item": [f"item {index}" for index in range(40)], "cost": costs, "nest": nests}
        catalog |= {"dissimilarity": rng.uniform(0.2, 1, 3)[nests], "base_utility": rng.normal(size=40)}
        catalog[column] = rng.uniform(0.5, 4, 40)
        options = {"capacity": int(rng.integers(1, 9)), "min_prices": 0.5, "max_prices": 2 * costs + 2}
        options |= {"endings": [0.49, 0.99]} if seed % 2 else {}
        results = []
        for min_item_count in (0, 41):
            monkeypatch.setattr(screening, "MIN_ITEM_COUNT", min_item_count)
            results.append(fastmnl.optimize_prices(catalog, **options))
        assert results[0].proven, seed
        assert results[0].profit == pytest.approx(results[1].profit, rel=1e-6), seed
