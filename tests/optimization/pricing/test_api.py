import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import wrightomega

from fastmnl import InputError, expected_revenue, optimize_prices
from tests.support.oracles import enumerate_feasible_sets


def compute_profit(prices, costs, utilities, sensitivities):
    weights = np.exp(utilities - sensitivities * prices)
    return (prices - costs) @ weights / (1 + weights.sum())


@pytest.mark.parametrize("seed", range(6))
def test_prices_match_numerical_optimum_over_all_sets(seed):
    rng = np.random.default_rng(seed)
    costs = rng.random(5)
    utilities = rng.normal(2, 1.5, 5)
    sensitivities = rng.uniform(0.3, 3, 5)
    options = {"groups": [0, 0, 1, 1, 2], "group_limits": 1, "include": [4]} if seed % 2 else {}
    expected = max(
        -minimize(
            lambda p, *parameters: -compute_profit(p, *parameters),
            costs[s] + 1 / sensitivities[s],
            (costs[s], utilities[s], sensitivities[s]),
        ).fun
        for s in map(list, enumerate_feasible_sets(5, 2, **options))
        if s
    )
    best = optimize_prices(costs, utilities, sensitivities, 2, **options)
    assert best.profit == pytest.approx(expected, rel=1e-6)
    parameters = costs[best.items], utilities[best.items], sensitivities[best.items]
    assert best.profit == pytest.approx(compute_profit(best.prices, *parameters), rel=1e-13)


@pytest.mark.parametrize("level", [-800, -30, 0, 5, 800])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_common_sensitivity_matches_wright_omega(level, unit):
    costs = np.array([1.0, 2, 1]) * unit
    utilities = level + np.array([0.0, 3, 1])
    best = optimize_prices(costs, utilities, 1 / unit, 2, no_purchase_weight=2)
    assert best.items.tolist() == [1, 2]
    expected = unit * wrightomega(level + np.log(np.exp(0) + np.exp(-1)) - np.log(2))
    assert best.profit == pytest.approx(expected, rel=1e-12, abs=0)
    assert best.prices == pytest.approx(costs[1:] + unit + expected, rel=1e-12)


def test_large_catalog_satisfies_profit_equation():
    rng = np.random.default_rng(0)
    costs = rng.random(20_000)
    utilities = rng.normal(3, 2, 20_000)
    sensitivities = rng.lognormal(0, 1, 20_000)
    best = optimize_prices(costs, utilities, sensitivities, 50)
    terms = np.exp(utilities - sensitivities * (costs + best.profit) - 1) / sensitivities
    assert np.sort(terms)[-50:].sum() == pytest.approx(best.profit, rel=1e-11)
    at_price = utilities[best.items] - sensitivities[best.items] * best.prices
    assert expected_revenue(best.prices - costs[best.items], utilities=at_price) == pytest.approx(best.profit)


def test_priced_assortment_converts_to_frame():
    best = optimize_prices([2, 1], [1, 3], 1, capacity=1)
    assert best.names is None
    assert best.to_frame().to_dict("list") == {"item": [1], "price": [pytest.approx(3)]}
    assert "expected profit: 1" in best._repr_html_()


def test_empty_catalog_and_zero_capacity_give_empty_assortment():
    assert optimize_prices([], [], [], 3).profit == 0
    assert optimize_prices([1], [1], 1, 0).items.size == 0


def test_zero_sensitivity_is_rejected():
    with pytest.raises(InputError, match=r"sensitivities\[1\] is 0.0"):
        optimize_prices([1, 1], [0, 0], [1, 0])
