"""The optimizers of `fastmnl.choice_learn`, checked against brute force."""

import itertools

import numpy as np
import pytest

from fastmnl import Rule
from fastmnl.choice_learn import LatentClassAssortmentOptimizer, LatentClassPricingOptimizer, MNLAssortmentOptimizer
from tests.support import mixture_instances
from tests.support.oracles import solve_by_enumeration


def test_choice_learn_latent_class_optimizer_matches_brute_force():
    rng = np.random.default_rng(3)
    values, weights, shares = mixture_instances.draw_mixture(rng, 9, 3)
    widths = rng.uniform(1, 3, 9)
    outside = rng.uniform(0.5, 2, (3, 1))
    optimizer = LatentClassAssortmentOptimizer("Gurobi", shares, np.hstack([outside, weights]), [0.2, *values], 4, True)
    optimizer.add_maximal_capacity_constraint(widths, 6)
    optimizer.add_minimal_capacity_constraint(values < 1, 2)
    offered, revenue = optimizer.solve()
    rules = [Rule(widths, at_most=6), Rule(values < 1, at_least=2)]
    assert revenue == pytest.approx(
        0.2 + mixture_instances.compute_optimal_revenue(values - 0.2, weights / outside, shares, 4, rules=rules)
    )
    assert (offered[0], optimizer.status) == (1, 2)
    assert mixture_instances.compute_feasibility(offered[None, 1:], 4, rules)


def test_choice_learn_pricing_optimizer_matches_brute_force():
    price_grids = [[2, 3, 5], [1, 4], [6], [3, 7]]
    intercepts = np.random.default_rng(4).normal(1, 1, (2, 4))
    slopes = [0.3, 0.9]

    def compute_revenue(prices):
        weights = np.exp(intercepts - np.outer(slopes, prices)) * np.sign(prices)
        return [0.4, 0.6] @ (weights @ prices / (1 + weights.sum(axis=1)))

    utilities = [[np.exp(intercepts[k, i] - slopes[k] * np.array(price_grids[i])) for i in range(4)] for k in range(2)]
    optimizer = LatentClassPricingOptimizer("or-tools", [0.4, 0.6], utilities, price_grids, 3)
    optimizer.add_minimal_capacity_constraint([0, 0, 0, 1], 1)
    prices, revenue = optimizer.solve()
    choices = [
        choice
        for choice in itertools.product(*([0, *price_grid] for price_grid in price_grids))
        if choice[3] and 0 in choice
    ]
    assert tuple(prices) == max(choices, key=compute_revenue)
    assert (revenue, optimizer.status) == (pytest.approx(compute_revenue(prices)), 0)


@pytest.mark.parametrize("size", [0, 3, 5, None])
def test_choice_learn_mnl_optimizer_matches_enumeration(size):
    values = np.array([9, 1, 4, 8, 0.5])
    utilities = np.array([0.3, 2, 1, 0.4, 1])
    offered, revenue = MNLAssortmentOptimizer("or-tools", utilities, values, size).solve()
    limits = {"capacity": 5} if size is None else {"capacity": size, "min_size": size}
    assert revenue == pytest.approx(float(solve_by_enumeration(values, utilities, **limits)))
    assert revenue == pytest.approx((offered * utilities) @ values / (1 + offered @ utilities))
    assert size in (None, offered.sum())

    offered, revenue = MNLAssortmentOptimizer("gurobi", [2, *utilities], [3, *values], size, True).solve()
    assert offered[0] == 1
    assert revenue == pytest.approx(
        3 + float(solve_by_enumeration(values - 3, utilities, no_purchase_weight=2, **limits))
    )
    assert revenue == pytest.approx((offered * [2, *utilities]) @ [3, *values] / (offered @ [2, *utilities]))


@pytest.mark.parametrize(("solver", "optimal_status"), [("or-tools", 0), ("gurobi", 2)])
def test_choice_learn_mnl_optimizer_reports_status(solver, optimal_status):
    optimizer = MNLAssortmentOptimizer(solver, [1, 2], [3, 4], 1)
    assert (optimizer.solver, optimizer.status) == (solver, None)
    optimizer.solve()
    assert optimizer.status == optimal_status


@pytest.mark.parametrize("start", [0, 1])
def test_choice_learn_latent_class_attributes_include_outside_option(start):
    utilities, values = [[1, 2, 3], [1, 4, 5]], [0, 6, 7]
    given_utilities = [row[start:] for row in utilities]
    optimizer = LatentClassAssortmentOptimizer("gurobi", [0.5, 0.5], given_utilities, values[start:], 1, not start)
    assert (optimizer.class_utilities.tolist(), optimizer.itemwise_values.tolist()) == (utilities, values)
    assert optimizer.solver == "gurobi"

    utilities, values = [[1], [2, 3], [4]], [[0], [5, 6], [7]]
    optimizer = LatentClassPricingOptimizer("gurobi", [1], [utilities[start:]], values[start:], 1, not start)
    assert [entry.tolist() for entry in optimizer.class_utilities[0]] == utilities
    assert [entry.tolist() for entry in optimizer.itemwise_values] == values
