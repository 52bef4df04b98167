"""Price optimization subject to bounds and price endings."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize

import fastmnl


def compute_profit(prices, costs, utilities, sensitivities):
    weights = np.exp(utilities - sensitivities * prices)
    return (prices - costs) @ weights / (1 + weights.sum())


@pytest.mark.parametrize("seed", range(25))
def test_endings_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    costs, utilities, sensitivities = rng.uniform(1, 5, 4), rng.normal(2, 3, 4), rng.uniform(0.3, 2, 4)
    current_prices = rng.uniform(2, 6, 4)
    include = [0] * (seed % 2)
    grids = [
        [p for p in np.arange(0.49, 20, 0.5).round(2) if abs(p / current - 1) <= 0.25] for current in current_prices
    ]
    best = -np.inf
    for prices in product(*([None, *grid] for grid in grids)):
        items = [item for item, price in enumerate(prices) if price is not None]
        if len(items) <= 3 and set(include) <= set(items):
            offered_prices = np.array([prices[item] for item in items])
            best = max(best, compute_profit(offered_prices, costs[items], utilities[items], sensitivities[items]))
    limits = {"current_prices": current_prices, "max_change": 0.25, "endings": [0.49, 0.99]}
    result = fastmnl.optimize_prices(costs, utilities, sensitivities, 3, include=include, **limits)
    assert result.profit == pytest.approx(best, rel=1e-12)
    assert all(price in grids[item] for item, price in zip(result.items, result.prices, strict=True))


@pytest.mark.parametrize("seed", range(10))
def test_bounded_prices_match_numerical_optimum(seed):
    rng = np.random.default_rng(seed)
    problem = (rng.uniform(1, 3, 5), rng.normal(3, 1, 5), rng.uniform(0.5, 1.5, 5))
    low = rng.uniform(2, 5, 5)
    high = low + rng.uniform(0, 2, 5)
    result = fastmnl.optimize_prices(*problem, include=range(5), min_prices=low, max_prices=high)
    expected = minimize(
        lambda prices: -compute_profit(prices, *problem), low, bounds=np.column_stack([low, high]), tol=1e-14
    )
    assert result.profit == pytest.approx(-expected.fun, rel=1e-9)
    assert result.prices == pytest.approx(expected.x, abs=1e-4)


@pytest.mark.parametrize("utility", [-20, 3, 800, 1e6])
def test_inactive_bounds_preserve_profit(utility):
    problem = ([1, 2, 3], [utility, utility - 1, utility + 2], [1, 0.999, 1.001], 2)
    free, bounded = fastmnl.optimize_prices(*problem), fastmnl.optimize_prices(*problem, min_prices=0)
    assert bounded.profit == pytest.approx(free.profit, rel=1e-9)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"endings": 99}, 299),
        ({"endings": 9}, 279),
        ({"price_step": 25}, 275),
        ({"endings": 0.09, "price_step": 0.1}, 277.79),
    ],
)
def test_endings_and_step_define_price_grid(limits, expected):
    assert fastmnl.optimize_prices([177.8], [-30], 0.01, **limits).prices.tolist() == [expected]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"min_prices": [1, 5], "max_prices": 4}, "no price satisfies all price limits for item 1"),
        ({"min_prices": 2, "max_prices": 2.9, "endings": 0.99}, "for item 0"),
        ({"max_prices": [1, np.nan]}, r"max_prices\[1\] is nan"),
        ({"max_change": 0.1}, "go together"),
        ({"max_change": 10, "current_prices": [1, 1]}, "a fraction from 0 to 1"),
        ({"endings": 0.99, "price_step": 0.5}, "below price_step"),
    ],
)
def test_invalid_price_limits_name_the_cause(limits, message):
    with pytest.raises(fastmnl.InputError, match=message):
        fastmnl.optimize_prices([1, 1], [1, 1], 1, **limits)
