import itertools
import tracemalloc

import numpy as np
import pytest

import fastmnl
from fastmnl import InputError, Mixture
from fastmnl.optimization.pricing.mixture import instance
from tests.support.mixture_prices import PriceProblem, create_draws, create_item_sensitivities, create_segments
from tests.support.oracles import enumerate_feasible_sets

RARE_SEGMENT = PriceProblem(
    np.array([1.0, 2]), np.array([[3.0, 1], [1, 2]]), np.array([[1], [0.01]]), np.array([0.998, 0.002])
)


def compute_grid_optimum(problem, axes, **constraints):
    """Return the best profit over all feasible sets and all combinations of the prices in `axes`."""
    return max(
        problem.select_items(items).compute_profits(np.stack(np.meshgrid(*(axes[item] for item in items)), -1)).max()
        if items
        else 0.0
        for items in map(list, enumerate_feasible_sets(len(axes), **constraints))
    )


def check_profit(problem, best):
    assert best.profit == pytest.approx(problem.select_items(best.items).compute_profits(best.prices), rel=1e-10)


def test_rare_insensitive_segment_gets_continuous_optimum():
    best, stepped = RARE_SEGMENT.solve(), RARE_SEGMENT.solve(price_step=0.1)
    optimum = compute_grid_optimum(RARE_SEGMENT, [np.geomspace(1, 1000, 600)] * 2, capacity=2)
    assert best.proven
    assert optimum <= best.profit < optimum * 1.001
    assert best.profit * 0.999 < stepped.profit <= best.profit <= best.upper_bound
    check_profit(RARE_SEGMENT, best)


@pytest.mark.parametrize("seed", range(16))
def test_constrained_prices_and_bound_dominate_dense_grid(seed):
    rng = np.random.default_rng(seed)
    sensitivities = rng.lognormal(-0.5, 1, (3, 1 if seed % 2 else 3)) - 0.3 * (seed % 4 == 0)
    problem = PriceProblem(rng.uniform(1, 5, 3), rng.normal(2, 2, (3, 3)), sensitivities, rng.dirichlet(np.ones(3)))
    lower = rng.uniform(0, 4, 3)
    upper = lower + rng.uniform(0, 15, 3) * (rng.random(3) > 0.2)
    constraints = [{}, {"capacity": 2, "include": [0]}, {"groups": [0, 0, 1], "group_limits": 1}][seed % 3]
    best = problem.solve(min_prices=lower, max_prices=upper, **constraints)
    optimum = compute_grid_optimum(problem, np.linspace(lower, upper, 30).T, **{"capacity": 3} | constraints)
    assert best.proven
    assert optimum - 1e-9 <= best.profit <= best.upper_bound
    assert ((lower[best.items] <= best.prices) & (best.prices <= upper[best.items])).all()
    assert best.items.tolist() in [list(items) for items in enumerate_feasible_sets(3, **{"capacity": 3} | constraints)]
    check_profit(problem, best)


@pytest.mark.parametrize("create", [create_segments, create_item_sensitivities])
@pytest.mark.parametrize("item_count", [500, 3000])
def test_many_items_match_lbfgs(create, item_count):
    problem = create(0, item_count, 5)
    best = problem.solve()
    assert problem.run_multistart(2, 60, max_iteration_count=100) <= best.profit * (1 + 1e-9)
    assert best.profit <= best.upper_bound < 1.3 * best.profit
    assert not best.proven
    assert abs(problem.select_items(best.items).compute_loss_and_gradient(best.prices)[1]).sum() < 1e-4
    check_profit(problem, best)


def test_capacity_with_draws_matches_lbfgs_over_all_sets():
    problem = create_draws(0, 7, 300)
    sets = map(list, itertools.combinations(range(7), 3))
    optimum = max(problem.select_items(items).run_multistart(1, 30) for items in sets)
    best = problem.solve(3, work_limit=0.5)
    assert optimum * (1 - 1e-9) <= best.profit <= best.upper_bound


@pytest.mark.parametrize("limits", [{"endings": 0.99}, {"price_step": 1e-4}, {"endings": [0.49, 0.99], "capacity": 5}])
def test_short_discrete_search_is_no_worse_than_rounding(limits):
    problem = create_segments(1, 300, 5)
    continuous = problem.solve(limits.get("capacity"))
    step = limits.get("price_step") or 1 / np.size(limits["endings"])
    offset = 0 if "price_step" in limits else 0.99
    rounded = np.rint((continuous.prices - offset) / step) * step + offset
    best = problem.solve(work_limit=0.1, **limits)
    assert best.profit >= problem.select_items(continuous.items).compute_profits(rounded) * (1 - 1e-12)
    assert (best.prices - offset) / step == pytest.approx(np.rint((best.prices - offset) / step), abs=1e-6)
    check_profit(problem, best)


def test_fixed_prices_give_optimal_assortment():
    problem = create_segments(2, 12, 3)
    prices = problem.costs + 3
    weights = Mixture(utilities=problem.utilities - problem.sensitivities * prices, shares=problem.shares)
    best, expected = (
        problem.solve(4, min_prices=prices, max_prices=prices),
        fastmnl.optimize(prices - problem.costs, weights, 4),
    )
    assert best.proven
    assert best.items.tolist() == expected.items.tolist()


@pytest.mark.parametrize("level", [-30, 0, 800, 1e9])
@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_identical_segments_match_mnl_at_any_scale(level, unit):
    costs, utilities, sensitivities = (
        unit * np.array([1, 2, 3]),
        level + np.array([0, 3, 1]),
        np.array([1, 2, 0.5]) / unit,
    )
    expected = fastmnl.optimize_prices(costs, utilities, sensitivities, 2)
    best = fastmnl.optimize_prices(costs, Mixture(utilities=[utilities] * 2), sensitivities, 2)
    assert best.proven
    assert best.profit == pytest.approx(expected.profit, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("sensitivity", "message"),
    [
        (-0.1, "in 1 of 500 segments, so prices need max_prices"),
        (0, "need max_prices"),
        (1e-3, "near 0"),
        (1e-30, "near 0"),
    ],
)
def test_extreme_draw_needs_maximum_price(sensitivity, message):
    problem = create_draws(0, 5, 500)
    problem.sensitivities[0] = sensitivity
    with pytest.raises(InputError, match=message):
        problem.solve()
    best = problem.solve(max_prices=20, work_limit=0.3)
    assert best.profit >= problem.run_lbfgs(bounds=[(0, 20)] * 5)[0] * (1 - 1e-9)
    assert best.prices.max() < 20


def test_sensitivity_without_demand_is_ignored():
    mixture = Mixture(utilities=[[3, 1, 5], [-np.inf, 2, 5], [1, 1, 1]], shares=[1, 1, 0])
    sensitivities = [[1, 1, -1], [-1, 0.5, 1], [0, 0, 0]]
    best = fastmnl.optimize_prices([1, 1, 1], mixture, sensitivities, available=[True, True, False])
    problem = PriceProblem(np.ones(2), mixture.utilities[:2, :2], np.array([[1], [0.5]]), np.full(2, 0.5))
    assert best.profit == pytest.approx(problem.run_multistart(4, 20))


def test_empty_problems_give_empty_assortment():
    assert RARE_SEGMENT.solve(0).items.size == 0
    assert fastmnl.optimize_prices([1, 2], Mixture(np.zeros((2, 2))), 1).items.size == 0
    assert RARE_SEGMENT.solve(max_prices=0.5).upper_bound == 0
    assert fastmnl.optimize_prices([], Mixture(np.ones((2, 0))), 1).profit == 0


def test_memory_is_proportional_to_input_or_input_is_rejected(monkeypatch):
    problem = create_draws(0, 1000, 300)
    problem.select_items([0, 1]).solve(work_limit=1e-3)
    tracemalloc.start()
    best = problem.solve(max_prices=30, work_limit=0.1)
    max_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # For 10,000 items and 1,000 segments, this is under 1 GB.
    assert max_bytes < 12 * problem.utilities.nbytes
    check_profit(problem, best)
    monkeypatch.setattr(instance, "MAX_ENTRY_COUNT", 1000)
    with pytest.raises(InputError, match="1,000 items with 300 segments are too many"):
        problem.solve()


@pytest.mark.parametrize("limit", [{"work_limit": 1e-9}, {"time_limit": 1e-9}])
def test_exhausted_limit_gives_feasible_prices_and_log_record(limit, caplog):
    problem = create_draws(0, 300, 1000)
    best = problem.solve(10, endings=0.99, **limit)
    assert (best.items.size, best.proven, best.upper_bound) == (10, False, np.inf)
    assert best.prices % 1 == pytest.approx(0.99)
    assert [record.name for record in caplog.records if "not proven" in record.message] == ["fastmnl"]
    check_profit(problem, best)


def test_progress_reports_bounds_of_continuous_problem_and_stops_search():
    states = []
    best = create_segments(1, 30, 5).solve(3, progress=lambda state: states.append(state) or True)
    assert len(states) == 1
    assert states[0].revenue <= best.profit * (1 + 1e-12)
    assert best.upper_bound <= states[0].upper_bound * (1 + 1e-12)
