"""`Mixture` and `Rule` as arguments of `optimize`, the evaluation functions and simulated markets."""

import numpy as np
import pandas as pd
import pytest

import fastmnl
from fastmnl import Mixture, Rule, optimize
from fastmnl.choice_learn import LatentClassAssortmentOptimizer, LatentClassPricingOptimizer, MNLAssortmentOptimizer
from tests.support import mixture_instances


def test_series_and_frames_are_aligned_by_label():
    revenues = pd.Series({"a": 10, "b": 4, "c": 9})
    mixture = Mixture(pd.DataFrame({"c": [0, 0], "b": [1, 3], "a": [1, 0]}))
    widths = pd.Series({"c": 1, "b": 1, "a": 5})
    assert optimize(revenues, mixture, rules=Rule(widths, at_most=2)).items.tolist() == [1]
    assert fastmnl.expected_revenue(revenues, mixture, [0]) == 2.5
    assert fastmnl.choice_probabilities(mixture, ["a"]).tolist() == [0.25]


def test_mixture_probabilities_and_revenue_average_segments():
    revenues, weights, shares = mixture_instances.draw_mixture(np.random.default_rng(2), 9, 3)
    items = [7, 2, 4]
    per_segment = [fastmnl.choice_probabilities(row, items, no_purchase_weight=2.0) for row in weights]
    for mixture in (Mixture(weights, 50 * shares), Mixture(utilities=np.log(weights), shares=shares)):
        assert fastmnl.choice_probabilities(mixture, items, no_purchase_weight=2.0) == pytest.approx(
            shares @ per_segment
        )
        revenue = fastmnl.expected_revenue(revenues, mixture, items, no_purchase_weight=2.0)
        assert revenue == pytest.approx(shares @ per_segment @ revenues[items])
    reweighted = optimize(revenues, Mixture(weights, shares), 3, no_purchase_weight=4.0)
    assert reweighted.revenue == pytest.approx(
        mixture_instances.compute_optimal_revenue(revenues, weights / 4, shares, 3)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Rule([1, 2]), "needs at_most"),
        (lambda: Rule([1, 2], at_least=3, at_most=2), "at least 3 and at most 2"),
        (lambda: Rule([1, 2], at_most=np.nan), "at_most is nan"),
        (lambda: optimize([1, 2], [1, 1], rules=[Rule([1], at_most=1)]), r"rules\[0\].amounts has 1 entries"),
        (lambda: optimize([1, 2], [1, 1], rules=[Rule([1, np.nan], at_most=1)]), r"amounts\[1\] is nan"),
        (lambda: optimize([1, 2], [1, 1], rules=[Rule("width", at_most=1)]), "came as arrays"),
        (lambda: optimize([1, 2], [1, 1], rules=[([1, 1], 2)]), "must be a Rule"),
        (lambda: optimize([1, 2], [1, 1], rules=Rule(per=["a", "b"], at_most={"c": 1})), "group 'c'"),
        (lambda: optimize([1, 2], [1, 1], rules=Rule(per=[0, 2], at_least=[1, 1, 1])), "no item is in"),
        (lambda: optimize([1, 2], [1, -1], rules=Rule(at_most=1)), r"weights\[1\] is -1"),
        (lambda: optimize([1, np.inf], Mixture([[1, 1], [1, 2]])), r"revenues\[1\] is inf"),
        (lambda: optimize([1, 2, 3], Mixture([[1, 1], [1, 2]])), "2 entries, but revenues has 3"),
        (lambda: optimize([1, 2], [1, 1], gap=-1), "gap is -1"),
        (lambda: optimize([1, 2], [1, 1], time_limit=0), "time_limit is 0"),
        (lambda: optimize(np.ones(9), Mixture(utilities=[np.arange(9) * 99] * 2)), "the limit is 230"),
        (lambda: Mixture([1, 2]), "2-D"),
        (lambda: Mixture([[1, 2], [1, np.nan]]), r"weights\[1, 1\] is nan"),
        (lambda: Mixture([[1, 2]], [0.5, 0.5]), "1 segments"),
        (lambda: Mixture([[1], [2]], [0, 0]), "all 0"),
        (lambda: Mixture([[1], [2]], [2, -1]), r"shares\[1\] is -1"),
        (lambda: MNLAssortmentOptimizer("cplex", [1], [1], 1), "solver is 'cplex'"),
        (lambda: LatentClassAssortmentOptimizer("gurobi", [1], [[1, 1]], [1], 1), "itemwise_values has 1"),
        (lambda: LatentClassPricingOptimizer("gurobi", [1], [[[1, 1]]], [[1]], 1), "each price"),
    ],
)
def test_invalid_input_error_names_cause(call, message):
    with pytest.raises(fastmnl.FastmnlError, match=message):
        call()


def test_market_purchases_follow_mixture_probabilities():
    revenues, weights, shares = mixture_instances.draw_mixture(np.random.default_rng(6), 6, 3)
    mixture = Mixture(5 * weights, shares, names=list("abcdef"))
    market = fastmnl.Market({"item": list("fedcba"), "revenue": revenues[::-1]}, mixture, seed=0)
    purchases, _ = market.show(["e", "a", "c"], 10**9)
    assert purchases / 1e9 == pytest.approx(fastmnl.choice_probabilities(mixture, [4, 0, 2]), abs=1e-4)
    assert market.expected_income / 1e9 == pytest.approx(fastmnl.expected_revenue(revenues, mixture, [4, 0, 2]))


def test_experiment_regret_uses_mixture_revenue():
    revenues, weights, shares = mixture_instances.draw_mixture(np.random.default_rng(6), 6, 3)
    mixture = Mixture(weights, shares)
    result = fastmnl.identify(fastmnl.Market(revenues, mixture, seed=0), 2, 300)
    revenue = fastmnl.expected_revenue(revenues, mixture, result.items)
    assert result.revenue_lost == pytest.approx(
        mixture_instances.compute_optimal_revenue(revenues, weights, shares, 2) - revenue, abs=1e-9
    )


def test_every_experiment_method_runs_on_mixture_market():
    market = fastmnl.Market([9, 8, 1], fastmnl.Mixture([[1, 0.1, 1], [0.1, 1, 1]]), seed=0)
    for method in ("adaptive", "sar", "equal", "thompson", "ucb"):
        assert fastmnl.identify(market, 2, 3000, method, rounds=1 if method == "equal" else 5).items.tolist() == [0, 1]
