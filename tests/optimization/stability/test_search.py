"""Assortments under a `Stability`, against enumeration."""

import numpy as np
import pytest

import fastmnl
from fastmnl import Stability
from tests.support.oracles import compute_exact_revenue, enumerate_feasible_sets


class WrappedModel(fastmnl.ChoiceModel):
    def __init__(self, model):
        self.model, self.item_count = model, model.item_count

    def compute_probabilities(self, items):
        return self.model.compute_probabilities(items)


def draw_model(rng, kind, item_count):
    weights = rng.lognormal(-1, 1, (2, item_count))
    if kind == "mnl":
        return weights[0] * rng.choice([0, 1, 1, 1, 1, 1e25 if rng.random() < 0.2 else 1], item_count)
    if kind == "nested":
        return fastmnl.NestedLogit(weights[0], np.arange(item_count) % 2, rng.uniform(0.2, 1, 2))
    return {
        "grouped": weights[0],
        "mixture": fastmnl.Mixture(weights),
        "custom": WrappedModel(fastmnl.Mixture(weights)),
    }[kind]


def check_random_problem(seed, kind, **limits):
    rng = np.random.default_rng(seed)
    item_count = int(rng.integers(2, 8))
    revenues, model = rng.uniform(-1, 10, item_count).round(rng.choice([0, 6])), draw_model(rng, kind, item_count)
    capacity, available = int(rng.integers(item_count + 1)), rng.random(item_count) < 0.9
    options = {"available": available, "min_size": int(rng.integers(capacity + 1)) * int(rng.random() < 0.3)}
    options["include"] = np.flatnonzero(available & (rng.random(item_count) < 0.1))[:capacity]
    if kind == "grouped":
        options |= {"groups": rng.integers(3, size=item_count), "group_limits": 2}
    previous = np.flatnonzero(rng.random(item_count) < 0.4)
    kept, cost = {item for item in previous if available[item]}, rng.choice([0, 0.01, 0.1, 0.5, 5])
    max_additions, max_removals = rng.choice([None, None, None, 0, 1, 2], 2)
    stability = Stability(previous, max_additions=max_additions, max_removals=max_removals, change_cost=cost)

    def compute_revenue(items):
        if isinstance(model, np.ndarray):
            return float(compute_exact_revenue(revenues, model, items))
        return model.compute_probabilities(np.array(items, int)) @ revenues[list(items)] if items else 0.0

    net_revenues = {
        items: compute_revenue(items) - cost * len(kept ^ set(items))
        for items in enumerate_feasible_sets(item_count, capacity, **options)
        if (max_additions is None or len(set(items) - kept) <= max_additions)
        and (max_removals is None or len(kept - set(items)) <= max_removals)
    }
    if not net_revenues:
        with pytest.raises(fastmnl.InfeasibleError):
            fastmnl.optimize(revenues, model, capacity, stability=stability, **options)
        return
    best = fastmnl.optimize(revenues, model, capacity, stability=stability, **options, **limits)
    items, optimum = best.items.tolist(), max(net_revenues.values())
    assert best.net_revenue == pytest.approx(net_revenues[tuple(items)], abs=1e-9)
    assert best.revenue == pytest.approx(compute_revenue(items), abs=1e-9)
    assert best.upper_bound >= optimum - 1e-9
    assert best.changes.previous_revenue == pytest.approx(compute_revenue(sorted(kept)), abs=1e-9)
    assert (best.changes.added, best.changes.removed) == (
        sorted({*items} - {*previous}),
        sorted({*previous} - {*items}),
    )
    assert best.proven or "work_limit" in limits
    assert not best.proven or best.net_revenue >= optimum - limits.get("gap", 1e-4) * abs(optimum) - 1e-9


@pytest.mark.parametrize(
    ("kind", "count"), {"mnl": 600, "grouped": 60, "mixture": 80, "nested": 80, "custom": 40}.items()
)
def test_optimum_matches_enumeration(kind, count):
    for seed in range(count):
        check_random_problem(seed, kind, gap=0)


@pytest.mark.parametrize("limits", [{"work_limit": 0.015}, {"gap": 0.1}])
def test_bound_is_valid_when_search_stops_early(limits):
    for seed in range(50):
        check_random_problem(seed, "mixture", **limits)


def test_large_mnl_matches_general_search():
    rng = np.random.default_rng(0)
    revenues, weights = rng.uniform(1, 10, 1500), rng.lognormal(-3, 1, 1500)
    stability = Stability(np.arange(10), max_additions=8, change_cost=0.06)
    best = fastmnl.optimize(revenues, weights, 12, stability=stability)
    searched = fastmnl.optimize(revenues, weights, rules=fastmnl.Rule(at_most=12), stability=stability, gap=0)
    assert (best.searched, searched.searched) == (False, True)
    assert best.changes == searched.changes


def test_previous_plan_wins_ties():
    assert fastmnl.optimize([5, 5, 5], [1, 1, 1], 1, stability=Stability([2])).items.tolist() == [2]


def test_infeasible_limit_is_named():
    with pytest.raises(fastmnl.InfeasibleError, match="a capacity of 1 and the items kept under max_removals"):
        fastmnl.optimize([3, 2, 1], [1, 1, 1], 1, stability=Stability([0, 1, 2], max_removals=1))


@pytest.mark.parametrize(
    ("previous", "options", "message"),
    [
        (None, {}, "previous must hold"),
        ([3], {}, "previous"),
        ([True], {}, "previous has 1"),
        ([0], {"change_cost": -1}, "change_cost is -1"),
        ([0], {"max_additions": 1.5}, "max_additions is 1.5"),
    ],
)
def test_invalid_arguments_are_rejected(previous, options, message):
    with pytest.raises(fastmnl.FastmnlError, match=message):
        fastmnl.optimize([3, 2, 1], [1, 1, 1], stability=Stability(previous, **options))
