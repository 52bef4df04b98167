"""Nested logit assortments against brute force and published optima."""

import numpy as np
import pytest

import fastmnl
from tests.support.nested_instances import (
    draw_case,
    draw_constraints,
    enumerate_optimum,
    find_feasible,
    load_public_instance,
)


def check_random_problem(seed, **limits):
    rng = np.random.default_rng(seed)
    case = draw_case(rng, int(rng.integers(2, 10)))
    count = case.nests.size
    revenues = rng.uniform(rng.choice([0, -3, -10]), rng.choice([1, 10]), count).round(rng.choice([0, 9]))
    options = draw_constraints(rng, case.nests, has_rules=True)
    optimum = enumerate_optimum(case, revenues[None], case.weights[None], options)
    if optimum is None:
        with pytest.raises(fastmnl.InfeasibleError):
            fastmnl.optimize(revenues, case.build_model(), **options)
        return
    result = fastmnl.optimize(revenues, case.build_model(), **options, **limits)
    is_offered = np.isin(np.arange(count), result.items)
    assert find_feasible(is_offered[None], options)[0], seed
    assert result.revenue == pytest.approx(case.compute_probabilities(case.weights * is_offered) @ revenues), seed
    assert result.upper_bound >= optimum - 1e-9 * abs(optimum) - 1e-12, seed
    assert result.proven == (result.gap <= 1e-4), seed
    if not limits:
        assert result.proven, seed
        assert result.revenue == pytest.approx(optimum, rel=1e-9, abs=1e-12), seed


def test_optimum_matches_enumeration():
    for seed in range(400):
        check_random_problem(seed)


@pytest.mark.parametrize("limits", [{"work_limit": 1e-4}, {"gap": 1e-4, "work_limit": 2e-3}])
def test_bound_is_valid_when_search_stops(limits):
    for seed in range(150):
        check_random_problem(seed, **limits)


def test_public_instances_are_proven(public_data):
    with np.load(public_data / "nested.npz") as data:
        assert data["names"].size == 64
        for name in data["names"]:
            result = fastmnl.optimize(**load_public_instance(data, name))
            assert result.proven, name
            assert result.revenue == pytest.approx(data[f"{name}/optimum"], rel=1e-10), name


@pytest.mark.parametrize("options", [{}, {"capacity": 40}, {"capacity": 900, "min_size": 800}])
def test_unit_dissimilarities_match_mnl(options):
    rng = np.random.default_rng(0)
    revenues, weights = rng.uniform(1, 10, 3000), rng.lognormal(size=3000) / 100
    result = fastmnl.optimize(revenues, fastmnl.NestedLogit(weights, rng.integers(20, size=3000), 1), **options)
    assert result.items.tolist() == fastmnl.optimize(revenues, weights, **options).items.tolist()


def test_rule_per_nest_matches_enumeration():
    rng = np.random.default_rng(1)
    for _ in range(20):
        case = draw_case(rng, 9)
        nests = np.unique(case.nests)
        revenues, minimum = rng.uniform(-2, 10, 9), min(np.bincount(case.nests)[nests].min(), 2)
        rule = fastmnl.Rule(per=case.nests, at_least=dict.fromkeys(nests.tolist(), minimum), at_most=3)
        offers = (np.arange(2**9)[:, None] >> np.arange(9)) & 1
        counts = offers @ (case.nests[:, None] == nests)
        offers = offers[((counts >= minimum) & (counts <= 3)).all(axis=1)]
        optimum = (case.compute_probabilities(offers * case.weights) @ revenues).max()
        assert fastmnl.optimize(revenues, case.build_model(), rules=rule).revenue == pytest.approx(optimum)


@pytest.mark.parametrize(("dissimilarity", "offset"), [(0.002, 0), (0.05, 0), (0.05, 200), (0.5, 1000), (0.5, -50)])
def test_extreme_utilities_match_enumeration(dissimilarity, offset):
    rng = np.random.default_rng(2)
    utilities, revenues = (rng.uniform(-2, 2, 8) + offset) / dissimilarity, rng.uniform(1, 10, 8)
    model = fastmnl.NestedLogit(utilities=utilities, nests=np.arange(8) % 3, dissimilarities=dissimilarity)
    offers = [np.flatnonzero((mask >> np.arange(8)) & 1) for mask in range(2**8)]
    optimum = max(fastmnl.expected_revenue(revenues, model, items) for items in offers if items.size <= 4)
    result = fastmnl.optimize(revenues, model, 4)
    assert result.proven
    assert result.revenue == pytest.approx(optimum, rel=1e-9, abs=0)


def test_progress_stops_search():
    rng = np.random.default_rng(3)
    model = fastmnl.NestedLogit(rng.lognormal(size=300) / 300, rng.integers(8, size=300), 0.6, 0.05)
    revenues, widths = rng.uniform(1, 10, 300), 2 * rng.integers(10, 30, 300)
    reports = []

    def stop_search(progress):
        reports.append(progress)
        return True

    result = fastmnl.optimize(revenues, model, rules=fastmnl.Rule(widths, at_most=1201), gap=0, progress=stop_search)
    assert len(reports) == 1
    assert not result.proven
    assert reports[0].revenue == pytest.approx(result.revenue)
    assert result.revenue < result.upper_bound < 1.05 * result.revenue


def test_infeasible_rule_is_named():
    model = fastmnl.NestedLogit([1, 2, 3], [0, 0, 1], 0.5)
    with pytest.raises(fastmnl.InfeasibleError, match="a capacity of 1 and space"):
        fastmnl.optimize([1, 2, 3], model, 1, rules=fastmnl.Rule([1, 2, 2], at_least=3, name="space"))


def test_empty_catalog_and_zero_capacity():
    assert fastmnl.optimize([], fastmnl.NestedLogit([], [], 0.5)).revenue == 0
    assert fastmnl.optimize([1, 2], fastmnl.NestedLogit([1, 1], [0, 1], 0.5), 0).items.size == 0


def test_weights_of_many_magnitudes_are_proven():
    rng = np.random.default_rng(4)
    for _ in range(100):
        case = draw_case(rng, 9)._replace(weights=rng.lognormal(rng.choice([-20, 0, 20]), rng.choice([0, 15]), 9))
        revenues = rng.lognormal(0, rng.choice([0.01, 3]), 9) * rng.choice([1e-6, 1e6])
        options = draw_constraints(rng, case.nests, has_rules=True)
        if (optimum := enumerate_optimum(case, revenues[None], case.weights[None], options)) is not None:
            result = fastmnl.optimize(revenues, case.build_model(), **options)
            assert result.proven
            assert result.revenue == pytest.approx(optimum, rel=1e-9, abs=0)
