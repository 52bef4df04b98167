"""Nested logit prices against brute force on price grids, and against first-order conditions."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize

import fastmnl
from fastmnl.models.nest_columns import export_nested_columns
from fastmnl.models.nested_logit import Category
from fastmnl.models.prediction import PriceResponse
from tests.support.nested_instances import NestedCase, draw_case, draw_constraints, enumerate_optimum, find_feasible


def optimize_case(case, costs, sensitivities, is_log_price, **options):
    """Price through the exported columns, which is the public way to a log-price response."""
    model = case.build_model()
    if not is_log_price:
        return fastmnl.optimize_prices(costs, model, sensitivities, **options)
    response = PriceResponse(model, sensitivities, np.zeros((2, costs.size)), is_log_price=True)
    columns = {name: values for name, values in export_nested_columns(model, response).items() if "logged" not in name}
    return fastmnl.optimize_prices(
        {"item": [f"item {i}" for i in range(costs.size)], "cost": costs, **columns}, **options
    )


def check_random_problem(seed, *, has_steps):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 6))
    case = draw_case(rng, count)
    case = case._replace(weights=5 * case.weights + 0.1)
    is_log_price = rng.random() < 0.5
    costs, sensitivities = rng.uniform(0, 4, count), rng.uniform(0.2, 4 if is_log_price else 1.5, count)
    lower = rng.integers(1, 5, count) - 0.01
    upper = lower + rng.integers(0, 5, count)
    options = draw_constraints(rng, case.nests, has_rules=False)

    def compute_weights(prices):
        return case.weights * np.exp(-sensitivities * (np.log(prices) if is_log_price else prices))

    grid = np.minimum(lower + np.arange(5)[:, None], upper)
    optimum = enumerate_optimum(case, grid - costs, compute_weights(grid), options)
    if optimum is None:
        return
    limits = {"min_prices": lower, "max_prices": upper, "endings": 0.99 if has_steps else None}
    result = optimize_case(case, costs, sensitivities, is_log_price, **options, **limits)
    prices, is_offered = lower.copy(), np.isin(np.arange(count), result.items)
    prices[result.items] = result.prices
    assert find_feasible(is_offered[None], options)[0], seed
    assert ((prices >= lower - 1e-9) & (prices <= upper + 1e-9)).all(), seed
    assert result.proven or optimum < 0, seed
    if has_steps and result.proven:
        assert result.profit == pytest.approx(optimum, rel=1e-9, abs=1e-12), seed
    # No grid point and no nearby prices exceed the bound.
    nearby = (prices + (not has_steps) * rng.normal(0, 0.05, (200, count))).clip(lower, upper)
    trials = np.vstack([prices, nearby])
    profits = (case.compute_probabilities(compute_weights(trials) * is_offered) * (trials - costs)).sum(axis=1)
    assert result.profit == pytest.approx(profits[0]), seed
    best = max(optimum, profits.max())
    assert result.upper_bound >= best - 1e-9 * abs(best), seed
    assert not result.proven or result.profit >= best - 1e-6 * abs(best), seed


@pytest.mark.parametrize("has_steps", [True, False])
def test_optimum_matches_enumeration(has_steps):
    for seed in range(200):
        check_random_problem(seed, has_steps=has_steps)


@pytest.mark.parametrize("options", [{}, {"capacity": 3}, {"endings": [0.49, 0.99]}, {"price_step": 0.25}])
def test_unit_dissimilarities_match_mnl(options):
    rng = np.random.default_rng(0)
    costs, utilities, sensitivities = rng.uniform(1, 3, 8), rng.normal(2, 1, 8), rng.uniform(0.5, 2, 8)
    model = fastmnl.NestedLogit(utilities=utilities, nests=np.arange(8) % 3, dissimilarities=1)
    result, expected = (
        fastmnl.optimize_prices(costs, demand, sensitivities, **options) for demand in (model, utilities)
    )
    assert result.items.tolist() == expected.items.tolist()
    assert result.prices == pytest.approx(expected.prices, rel=1e-6)


@pytest.mark.parametrize("is_log_price", [True, False])
def test_unbounded_prices_match_local_optimizer(is_log_price):
    rng = np.random.default_rng(1)
    for _ in range(25):
        case = draw_case(rng, 5, max_dissimilarity=1.0)
        category = case.category._replace(dissimilarity=max(case.category.dissimilarity, 0.6))
        case = case._replace(
            weights=case.weights + 1, dissimilarities=case.dissimilarities.clip(0.5), category=category
        )
        costs, sensitivities = rng.uniform(0.5, 1, 5), rng.uniform(4, 6, 5)

        def compute_loss(prices, case=case, costs=costs, sensitivities=sensitivities):
            weights = case.weights * np.exp(-sensitivities * (np.log(prices) if is_log_price else prices))
            return -np.log(case.compute_probabilities(weights) @ (prices - costs))

        result = optimize_case(case, costs, sensitivities, is_log_price, include=np.arange(5))
        local = minimize(compute_loss, 2 * costs, bounds=[(cost + 1e-3, 50) for cost in costs], tol=1e-14)
        assert result.proven
        assert result.profit >= np.exp(-local.fun) * (1 - 1e-9)
        assert abs(approx_fprime(result.prices, compute_loss)).max() < 1e-4


def make_isoelastic_case(dissimilarity):
    return NestedCase(np.ones(1), np.zeros(1, int), np.ones(1), np.zeros(1), Category(1, dissimilarity, 0))


def test_isoelastic_price_is_lerner_markup():
    # The elasticity is 0.5 * 6, so the price is 3 / (3 - 1) times the cost.
    result = optimize_case(make_isoelastic_case(0.5), np.array([2.0]), np.array([6.0]), is_log_price=True)
    assert result.prices == pytest.approx([3], rel=1e-6)


@pytest.mark.parametrize(("dissimilarity", "sensitivity"), [(1, 0.8), (0.4, 2)])
def test_inelastic_demand_needs_upper_bound(dissimilarity, sensitivity):
    arguments = (make_isoelastic_case(dissimilarity), np.array([2.0]), np.array([sensitivity]), True)
    assert optimize_case(*arguments, max_prices=7).prices.tolist() == [7]
    with pytest.raises(fastmnl.InputError, match=r"elasticity of 'item 0' can be -0\.8.*max_prices"):
        optimize_case(*arguments)


def test_free_item_with_elastic_demand_needs_lower_bound():
    with pytest.raises(fastmnl.InputError, match=r"no maximum.*min_prices"):
        optimize_case(make_isoelastic_case(1), np.zeros(1), np.array([2.0]), is_log_price=True)


def test_negative_sensitivity_is_rejected():
    with pytest.raises(fastmnl.InputError, match=r"sensitivities\[1\] is -1"):
        fastmnl.optimize_prices([1, 1], fastmnl.NestedLogit([1, 1], [0, 0], 0.5), [1, -1])
