"""Count rules on disjoint or nested sets are solved exactly, without branch and bound."""

import tracemalloc

import numpy as np
import pytest

import fastmnl
from fastmnl import Mixture, Rule, optimize
from fastmnl.optimization import mnl_solvers
from tests.support.mixture_instances import compute_feasibility, compute_optimal_revenue, draw_mixture


@pytest.fixture
def _no_search(monkeypatch):
    monkeypatch.setattr(mnl_solvers, "run_branch_and_bound", None)


def draw_laminar_problem(rng):
    item_count = rng.integers(1, 12)
    revenues = rng.integers(-1, 4, item_count) if rng.random() < 0.3 else rng.normal(1, 2, item_count)
    weights = 10.0 ** rng.normal(0, rng.choice([0, 1, 10]), item_count) * (rng.random(item_count) > 0.1)
    labels = rng.integers(0, 8, item_count)
    rules = [
        Rule(per=labels // 4, at_least=rng.integers(2), at_most=rng.integers(2, 6)),
        Rule(labels // 2 == rng.integers(4), at_least=rng.choice([0.5, 1, 2])),
        Rule(1.0 * (labels == rng.integers(8)), at_most=rng.integers(2)),
        Rule(labels < 4, per=labels, at_most=1.5),
        Rule(at_least=rng.integers(4)),
    ]
    conditions = {"capacity": rng.integers(1, item_count + 1), "rules": [rule for rule in rules if rng.random() < 0.6]}
    for extra in {"include": [0]}, {"available": np.r_[True, rng.random(item_count - 1) < 0.8]}, {"min_size": 1}:
        conditions |= extra if rng.random() < 0.3 else {}
    return revenues, weights, conditions


@pytest.mark.usefixtures("_no_search")
def test_laminar_rules_match_brute_force():
    for seed in range(400):
        revenues, weights, conditions = draw_laminar_problem(np.random.default_rng(seed))
        optimum = compute_optimal_revenue(revenues, weights[None], np.ones(1), **conditions)
        if optimum == -np.inf:
            with pytest.raises(fastmnl.InfeasibleError):
                optimize(revenues, weights, **conditions)
            continue
        best = optimize(revenues, weights, **conditions)
        assert compute_feasibility(np.isin(np.arange(revenues.size), best.items)[None] * 1.0, **conditions), seed
        assert best.revenue == pytest.approx(optimum, rel=1e-11, abs=1e-15), seed
        assert (best.proven, best.gap) == (True, 0), seed


@pytest.mark.usefixtures("_no_search")
@pytest.mark.parametrize("as_masks", [False, True])
def test_one_item_from_each_of_many_groups(as_masks):
    rng = np.random.default_rng(0)
    revenues, (weights,), _ = draw_mixture(rng, 50_000, 1)
    members = rng.permutation(50_000).reshape(5000, 10)
    groups = members.argsort(axis=None) // 10
    rules = [Rule(groups == group, at_least=1) for group in range(5000)] if as_masks else Rule(per=groups, at_least=1)
    best = optimize(revenues, weights, rules=rules)
    assert np.unique(groups[best.items]).size == 5000
    # The revenue t is optimal if the maximum total of the scores v (r - t) is t.
    scores = np.sort((weights * (revenues - best.revenue))[members], axis=1)
    assert scores[:, -1].sum() + scores[:, :-1].clip(min=0).sum() == pytest.approx(best.revenue, rel=1e-9)


@pytest.mark.usefixtures("_no_search")
def test_ties_go_to_fewest_items_and_lowest_indices():
    rule = Rule(per=[0, 0, 0, 1, 1, 1], at_least=1)
    assert optimize([12, 5, 9, 3, 3, 3], [1, 1, 0, 1, 1, 1], rules=rule).items.tolist() == [0, 3]


def test_many_disjoint_masks_match_grouped_rule_for_mixture():
    revenues, weights, shares = draw_mixture(np.random.default_rng(0), 60, 3)
    groups, mixture = np.arange(60) % 20, Mixture(weights, shares)
    masks = [Rule(groups == group, at_least=1, at_most=2) for group in range(20)]
    expected = optimize(revenues, mixture, rules=Rule(per=groups, at_least=1, at_most=2), gap=0)
    assert optimize(revenues, mixture, rules=masks, gap=0).items.tolist() == expected.items.tolist()


def test_too_many_crossing_masks_are_refused_without_copies():
    flags = np.random.default_rng(0).random(1_001_000) < 0.3
    rules = [Rule(flags[start : start + 1_000_000], at_most=5) for start in range(1000)]
    tracemalloc.start()
    try:
        with pytest.raises(fastmnl.InputError, match="1,000 rules are too many"):
            optimize(np.ones(1_000_000), np.ones(1_000_000), rules=rules)
        assert tracemalloc.get_traced_memory()[1] < 500e6
    finally:
        tracemalloc.stop()
