"""Branch and bound for mixtures and linear constraints, checked against brute force."""

import os

import numpy as np
import pytest

import fastmnl
from fastmnl import Mixture, Rule, optimize
from fastmnl.optimization.branch_and_bound import box_search, tree
from fastmnl.optimization.branch_and_bound.decomposition.search import DecompositionSearch
from tests.conftest import run_python
from tests.support import mixture_instances

SEEDS = range(int(os.environ.get("FASTMNL_SEARCH_SEEDS", 150)))


def draw_problem(seed):
    rng = np.random.default_rng(seed)
    item_count = rng.integers(1, 13)
    segments = rng.integers(1, 6)
    revenues = [
        rng.uniform(1, 10, item_count),
        rng.normal(1, 3, item_count),
        -rng.random(item_count),
        rng.integers(0, 3, item_count),
    ][seed % 4]
    weights = 10.0 ** rng.normal(0, rng.choice([0.3, 1, 3, 10]), (segments, item_count))
    weights *= rng.random((segments, item_count)) > rng.choice([0, 0.4])
    if seed % 5 == 0:
        weights = weights[:, rng.integers(0, min(item_count, 3), item_count)]
    widths = rng.uniform(1, 5, item_count).round(1)
    rules = [
        Rule(widths, at_most=rng.uniform(0.2, 0.7) * widths.sum()),
        Rule(rng.random(item_count) < 0.5, at_least=rng.integers(1, 3)),
        Rule(rng.normal(size=item_count), at_least=-0.5, at_most=rng.uniform(-0.5, 2)),
        Rule(per=rng.integers(0, 3, item_count), at_least=1, at_most=3),
        Rule(widths, per=rng.integers(0, 3, item_count), at_most=6),
    ]
    conditions = {
        "capacity": rng.integers(item_count // 3 + 1, item_count + 1),
        "rules": [rule for rule in rules if rng.random() < 0.3],
    }
    extras = [
        {"min_size": rng.integers(0, conditions["capacity"] + 1)},
        {"include": [0]},
        {"available": np.r_[True, rng.random(item_count - 1) < 0.8]},
        {"groups": rng.integers(0, 4, item_count), "group_limits": rng.integers(1, 3)},
    ]
    for extra in extras:
        conditions |= extra if rng.random() < 0.25 else {}
    return revenues, weights, rng.dirichlet(np.ones(segments)), conditions


@pytest.fixture(params=["default", "no enumeration", "bounds only", "decomposition", "decomposition bounds only"])
def enabled_components(request, monkeypatch):
    """Disable enumeration and local search in turn, because on small problems they would mask an invalid bound."""
    if request.param != "default":
        index = -1 if request.param.startswith("decomposition") else 0
        monkeypatch.setattr(
            tree.BranchAndBound,
            "_select_search",
            lambda self: self._searches[0 if self._context.incumbent.items is None else index],
        )
        monkeypatch.setattr(DecompositionSearch, "_try_enumeration", lambda *_: False)
        monkeypatch.setattr(box_search.BoxSearch, "_try_enumeration", lambda *_: False)
        monkeypatch.setattr(box_search, "_MIN_SCREENING_SIZE", 3)
        monkeypatch.setattr(box_search, "_CORE_SIZE", 2)
        monkeypatch.setattr(box_search, "_MAX_FULL_MOVE_STEPS", 0)
    if request.param.endswith("bounds only"):
        monkeypatch.setattr(DecompositionSearch, "_run_primal_heuristic", lambda *_: None)
        monkeypatch.setattr(box_search.BoxSearch, "_run_primal_heuristic", lambda *_: None)
        monkeypatch.setattr(box_search, "INITIAL_COLUMN_COUNT", 2)


def test_branch_and_bound_matches_brute_force(enabled_components):
    for seed in SEEDS:
        revenues, weights, shares, conditions = draw_problem(seed)
        optimum = mixture_instances.compute_optimal_revenue(revenues, weights, shares, **conditions)
        if optimum == -np.inf:
            with pytest.raises(fastmnl.InfeasibleError):
                optimize(revenues, Mixture(weights, shares), **conditions)
            continue
        gap = [0, 1e-4, 0.05][seed % 3]
        best = optimize(revenues, Mixture(weights, shares), gap=gap, **conditions)
        offered = np.isin(np.arange(revenues.size), best.items)[None] * 1.0
        rounding = 1e-11 * abs(optimum)
        assert mixture_instances.compute_feasibility(offered, **conditions), seed
        assert best.revenue == pytest.approx(
            mixture_instances.compute_revenues(offered, revenues, weights, shares)[0], rel=1e-11
        ), seed
        assert best.upper_bound >= optimum - rounding, seed
        assert best.proven, seed
        assert best.gap <= gap, seed


def test_truncated_search_is_unproven_with_valid_bound():
    revenues, weights, shares = mixture_instances.draw_mixture(np.random.default_rng(0), 200, 10)
    mixture = Mixture(weights, shares)
    short = optimize(revenues, mixture, 20, work_limit=0.01)
    longer = optimize(revenues, mixture, 20, work_limit=0.2)
    assert not short.proven
    assert "proven=False" in repr(short)
    assert short.upper_bound >= longer.upper_bound >= longer.revenue >= short.revenue
    assert short.gap == pytest.approx(short.upper_bound / short.revenue - 1)
    assert short == optimize(revenues, mixture, 20, work_limit=0.01)
    assert not optimize(revenues, mixture, 20, time_limit=1e-6).proven


def test_progress_callback_can_stop_search():
    revenues, weights, shares = mixture_instances.draw_conjoint(np.random.default_rng(0), 200, 40)
    reports = []
    best = optimize(
        revenues, Mixture(weights, shares), 10, progress=lambda state: reports.append(state) or len(reports) == 2
    )
    first, second = reports
    assert first.revenue <= best.revenue * (1 + 1e-12) < best.upper_bound <= first.upper_bound
    assert 0 < first.used < second.used < 0.1


def test_group_limits_as_rules_match_mnl_kernel():
    rng = np.random.default_rng(1)
    revenues, (weights,), _ = mixture_instances.draw_mixture(rng, 3000, 1)
    groups = rng.integers(0, 8, 3000)
    exact = optimize(revenues, weights, 15, groups=groups, group_limits=2)
    searched = optimize(revenues, weights, 15, rules=[Rule(groups == group, at_most=2) for group in range(8)], gap=0)
    assert searched.items.tolist() == exact.items.tolist()
    duplicated = optimize(revenues, Mixture([weights, weights]), 15, groups=groups, group_limits=2, gap=0)
    assert duplicated.items.tolist() == exact.items.tolist()
    assert (exact.upper_bound, exact.gap, exact.proven) == (exact.revenue, 0, True)


def test_mnl_problems_do_not_import_highs():
    run_python("""
        import sys, fastmnl
        fastmnl.optimize([3, 2], fastmnl.Mixture([[1, 1], [2, 2]], [0, 1]), 1, rules=[], gap=0.1)
        fastmnl.optimize([3, 2], [1, 1], rules=fastmnl.Rule(per=["a", "a"], at_most=1))
        assert not {"highspy", "pyarrow"} & set(sys.modules)
    """)


def test_public_instances_are_proven_optimal(public_data):
    with np.load(public_data / "mixtures.npz") as data:
        for name in {key.split("/")[0] for key in data}:
            best = optimize(data[f"{name}/revenues"], Mixture(data[f"{name}/weights"], data[f"{name}/shares"]))
            assert best.proven
            assert best.revenue >= data[f"{name}/best"] - 1e-8, name


@pytest.mark.parametrize(
    ("revenues", "model", "capacity", "items", "revenue"),
    [
        ([1, 3, 9], {"utilities": [800, 799, -800]}, 2, [1], 3),
        ([1, 3, 9], {"utilities": [-800, -801, -900]}, 1, [1], 0),
        ([7.3, 20], {"weights": [7e20, 10]}, 2, [1], 200 / 11),
        ([1, 3], {"weights": [1e300, 1e299]}, 2, [1], 3),
        ([1e300, 3e300], {"weights": [1e-300, 1e-300]}, 1, [1], 3),
        ([5, 5, 5, 5], {"weights": [1, 1, 1, 1]}, 2, [0, 1], 10 / 3),
        ([10, 5, 9], {"weights": [1, 1, 0]}, 3, [0], 5),
        ([-1, 0], {"weights": [1, 1]}, 2, [], 0),
        ([1, 2], {"weights": [1, 1]}, 0, [], 0),
        ([], {"weights": []}, 3, [], 0),
    ],
)
def test_search_handles_extreme_values_and_ties(revenues, model, capacity, items, revenue):
    duplicated = Mixture(**{name: np.array([row, row]) for name, row in model.items()})
    slack = [Rule(-np.ones(len(revenues)), at_most=1)]
    for best in (optimize(revenues, duplicated, capacity), optimize(revenues, capacity=capacity, rules=slack, **model)):
        assert best.items.tolist() == items
        assert best.revenue == pytest.approx(revenue) == best.upper_bound


def test_rule_limit_tolerates_decimal_rounding():
    assert optimize([5, 5], [0.1, 0.1], rules=Rule([0.1, 0.2], at_most=0.3)).items.tolist() == [0, 1]
    assert optimize([5, 6], [0.1, 0.1], rules=Rule([0.1, 0.2], at_most=0.29999)).items.tolist() == [1]
