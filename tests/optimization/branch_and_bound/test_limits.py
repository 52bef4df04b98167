"""Every limit covers the whole call, and an interrupted search is no worse than the simple heuristics."""

import logging
import math
import time

import highspy
import numpy as np
import pytest

import fastmnl
from fastmnl import Mixture, NestedLogit, Rule, Stability, optimize
from fastmnl.optimization.branch_and_bound import construction, driver
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.stopping_criteria import WorkCounter
from tests.support.limit_instances import (
    OpaqueModel,
    compute_heuristic_revenue,
    draw_covering_rules,
    draw_infeasible_rules,
)
from tests.support.mixture_instances import compute_feasibility, draw_mixture, draw_rules

TINY_LIMIT = 1e-9


class WorkClock:
    """A clock on which each work unit of any search takes one second, and nothing else takes time."""

    def __init__(self):
        self.seconds = 0.0

    def read_seconds(self):
        return self.seconds


@pytest.fixture
def clock(monkeypatch):
    work_clock = WorkClock()

    def charge_clock(counter, name, total):
        work_clock.seconds += total - counter.total
        object.__setattr__(counter, name, total)

    monkeypatch.setattr(WorkCounter, "__setattr__", charge_clock)
    monkeypatch.setattr(time, "monotonic", work_clock.read_seconds)
    # HiGHS has a real clock, and its limit is its run time plus the remaining seconds.
    monkeypatch.setattr(highspy.Highs, "getRunTime", lambda _: math.inf)
    return work_clock


def draw_model(kind, rng, item_count, segment_count):
    revenues, weights, shares = draw_mixture(rng, item_count, segment_count)
    if kind == "nested":
        return revenues, NestedLogit(weights[0], np.arange(item_count) % 5, rng.uniform(0.1, 0.9, 5), [0, 0, 0, 1, 1])
    return revenues, Mixture(weights, shares) if kind == "mixture" else OpaqueModel(Mixture(weights, shares))


@pytest.mark.parametrize("limit", ["work_limit", "time_limit"])
def test_many_segments_match_optimum_for_mean_weights(limit):
    revenues, weights, shares = draw_mixture(np.random.default_rng(0), 100, 20_000)
    mixture = Mixture(weights, shares)
    baseline = fastmnl.expected_revenue(revenues, mixture, optimize(revenues, shares @ weights, 10).items)
    best = optimize(revenues, mixture, 10, **{limit: TINY_LIMIT})
    assert best.upper_bound > best.revenue >= baseline * (1 - 1e-12)


@pytest.mark.parametrize("kind", ["mixture", "nested", "custom"])
@pytest.mark.parametrize("seed", range(6))
def test_interrupted_search_matches_greedy_and_revenue_ordered_sets(kind, seed, monkeypatch):
    monkeypatch.setattr(construction, "_INITIAL_PREFIX_SIZE", 2)
    revenues, model = draw_model(kind, np.random.default_rng(seed), 40, 50)
    capacity = [3, 8, 40][seed % 3]
    best = optimize(revenues, model, capacity, work_limit=TINY_LIMIT)
    assert best.revenue >= compute_heuristic_revenue(revenues, model, capacity) * (1 - 1e-12)
    assert best.upper_bound >= best.revenue


def test_bound_without_search_is_mean_of_segment_optima():
    revenues, weights, shares = draw_mixture(np.random.default_rng(0), 500, 200)
    expected = shares @ [optimize(revenues, row, 10, include=[0]).revenue for row in weights]
    best = optimize(revenues, Mixture(weights, shares), 10, include=[0], work_limit=0.015)
    assert best.upper_bound == pytest.approx(expected)


def test_mean_weights_are_optimized_under_general_rules():
    rng = np.random.default_rng(0)
    revenues, weights, shares = draw_mixture(rng, 60, 5000)
    mixture, rules = Mixture(weights, shares), draw_rules(rng, revenues)
    baseline = fastmnl.expected_revenue(revenues, mixture, optimize(revenues, shares @ weights, rules=rules).items)
    assert optimize(revenues, mixture, rules=rules, work_limit=0.1).revenue >= baseline * (1 - 1e-12)


@pytest.mark.parametrize("kind", ["mixture", "nested", "custom"])
def test_covering_rules_give_feasible_set(kind):
    rng = np.random.default_rng(0)
    revenues, model = draw_model(kind, rng, 500, 1)
    rules = draw_covering_rules(rng, 500, 300, 15)
    best = optimize(revenues, model, 50, rules=rules, work_limit=0.001)
    assert compute_feasibility(np.isin(np.arange(500), best.items)[None] * 1.0, 50, rules)


def test_row_weights_find_cover_below_greedy_size():
    rng = np.random.default_rng(0)
    revenues, model = draw_model("mixture", rng, 500, 1)
    rules = draw_covering_rules(rng, 500, 300, 15)
    uncovered, greedy_size = np.array([rule.amounts for rule in rules]), 0
    while uncovered.size:
        uncovered, greedy_size = uncovered[~uncovered[:, uncovered.sum(axis=0).argmax()]], greedy_size + 1
    best = optimize(revenues, model, greedy_size - 1, rules=rules, progress=lambda state: state.revenue > 0)
    assert compute_feasibility(np.isin(np.arange(500), best.items)[None] * 1.0, greedy_size - 1, rules)


@pytest.mark.parametrize("kind", ["mixture", "nested", "custom"])
def test_diagnosis_of_infeasibility_keeps_time_limit(kind, clock):
    rng = np.random.default_rng(0)
    revenues, model = draw_model(kind, rng, 100, 1)
    reports = []
    with pytest.raises(fastmnl.InfeasibleError, match="more constraints together") as error_info:
        optimize(
            revenues, model, 10, rules=draw_infeasible_rules(rng, 100, 200), time_limit=0.2, progress=reports.append
        )
    assert clock.seconds <= 0.25
    assert len(str(error_info.value)) < 300
    assert reports
    assert all(math.isnan(report.revenue) for report in reports)


def test_conflict_among_many_rules_is_irreducible():
    rng = np.random.default_rng(0)
    rules = [Rule(rng.random(30), at_most=20) for _ in range(200)]
    rules[50], rules[170] = Rule(np.full(30, 2), at_least=10), Rule(np.full(30, 3), at_most=12)
    with pytest.raises(
        fastmnl.InfeasibleError, match=r"meets rules\[50\] \(at least 10\) and rules\[170\] .* together$"
    ):
        optimize(np.ones(30), np.ones(30), rules=rules)


@pytest.mark.parametrize("kind", ["mixture", "nested", "custom"])
@pytest.mark.parametrize("variant", ["capacity", "rules", "stability"])
def test_nested_searches_share_time_limit(kind, variant, clock):
    rng = np.random.default_rng(0)
    revenues, model = draw_model(kind, rng, 500, 200)
    options = {
        "capacity": {},
        "rules": {"rules": draw_rules(rng, revenues)},
        "stability": {"stability": Stability(np.arange(20), change_cost=0.001)},
    }[variant]
    best = optimize(revenues, model, 30, time_limit=0.02, **options)
    assert clock.seconds <= 0.025
    assert best.revenue > 0


def test_large_catalog_keeps_time_limit(clock):
    revenues, model = draw_model("mixture", np.random.default_rng(0), 100_000, 10)
    best = optimize(revenues, model, 20, time_limit=0.01)
    assert clock.seconds <= 0.0125
    mean_optimum = optimize(revenues, model.shares @ model.weights, 20)
    assert best.revenue >= fastmnl.expected_revenue(revenues, model, mean_optimum.items)


def test_validation_counts_against_time_limit(clock, monkeypatch):
    def generate_rules():
        clock.seconds += 1
        yield Rule(at_most=10)

    monkeypatch.setattr(driver, "BranchAndBound", None)
    revenues, model = draw_model("mixture", np.random.default_rng(0), 500, 5)
    assert not optimize(revenues, model, rules=generate_rules(), time_limit=1).proven


def test_nested_budget_charges_its_parent(clock):
    budget = WorkBudget(work_limit=4, time_limit=10)
    nested = budget.allocate_budget(0.5)
    nested.work += 2
    assert nested.exhausted
    assert (budget.work, budget.remaining_work, budget.remaining_seconds) == (2, 2, 8)


@pytest.mark.parametrize("kind", ["mixture", "nested", "custom"])
def test_unproven_search_is_logged_once(kind, caplog):
    rng = np.random.default_rng(0)
    revenues, model = draw_model(kind, rng, 200, 20)
    best = optimize(revenues, model, 30, rules=draw_rules(rng, revenues), work_limit=0.002)
    ((logger_name, level, message),) = caplog.record_tuples
    assert (logger_name, level) == ("fastmnl", logging.WARNING)
    assert f"a gap of {best.gap:.2%}" in message


def test_fallback_is_logged_and_proof_is_not(caplog):
    assert optimize([2, 1], Mixture([[1, 2], [2, 1]])).proven
    assert not caplog.records
    optimize([2, 1], NestedLogit(utilities=[2000, 0], nests=[0, 0], dissimilarities=0.5))
    optimize([2, 1], utilities=[2000, 0], stability=Stability([1], max_additions=1))
    first, second = caplog.messages
    assert first.startswith("falling back to local search: the utilities are out of range")
    assert second.startswith("falling back to the general search")
