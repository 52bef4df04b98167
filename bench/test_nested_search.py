"""Assortments and prices under the nested logit: against the MNL solver, NumPy and SciPy."""

from functools import partial

import numpy as np
import pytest
from scipy.optimize import minimize

import fastmnl
from bench.measure import format_ratio, format_seconds, measure_median_time, time_call
from tests.support.nested_instances import load_public_instance

NEST_COUNT = 100


def draw_uniform(rng, item_count):
    return rng.uniform(1, 10, item_count), rng.uniform(0, 1, item_count)


def draw_price_sensitive(rng, item_count):
    revenues = rng.lognormal(0, 0.5, item_count)
    return revenues, np.exp(rng.normal(size=item_count) - 2 * revenues)


def draw_small_weights(rng, item_count):
    return rng.uniform(1, 10, item_count), rng.lognormal(size=item_count) / 1e4


def draw_pareto(rng, item_count):
    return rng.gamma(8, 1, item_count), rng.pareto(1.5, item_count) / 1e6


def draw_correlated(rng, item_count):
    revenues = rng.uniform(2, 20, item_count)
    return revenues, rng.lognormal(0, 0.2, item_count) / (100 * revenues**2)


FAMILIES = {"uniform": draw_uniform, "price-sensitive": draw_price_sensitive, "small weights": draw_small_weights}
HELD_OUT_FAMILIES = {"Pareto weights (held out)": draw_pareto, "weight falls with revenue (held out)": draw_correlated}
"""These were not used to develop the solver. Their nests have unequal sizes, and dissimilarities from 0.2."""


def draw_problem(family, item_count):
    """Return the revenues, the weights, and a function that builds the nested logit."""
    rng = np.random.default_rng(1000)
    revenues, weights = (FAMILIES | HELD_OUT_FAMILIES)[family](rng, item_count)
    if family in FAMILIES:
        nests, min_dissimilarity = rng.integers(NEST_COUNT, size=item_count), 0.3
    else:
        nests, min_dissimilarity = rng.choice(NEST_COUNT, item_count, p=rng.dirichlet(np.ones(NEST_COUNT))), 0.2
    dissimilarities = rng.uniform(min_dissimilarity, 1, NEST_COUNT)
    return revenues, weights, partial(fastmnl.NestedLogit, weights, nests, dissimilarities)


def find_hull(revenues, weights, threshold, limit):
    """Return (V, N) for the top `limit` items by w (r - slope), at every slope above `threshold`, by quickhull."""

    def select_point(slope):
        scores = weights * (revenues - slope)
        items = np.argpartition(-scores, limit)[:limit] if limit < scores.size else np.arange(scores.size)
        items = items[scores[items] > 0]
        return weights[items].sum(), weights[items] @ revenues[items]

    points = [(0.0, 0.0), select_point(threshold)]
    edges = [tuple(points)]
    while edges:
        left, right = edges.pop()
        if right[0] > left[0]:
            point = select_point((right[1] - left[1]) / (right[0] - left[0]))
            if left[0] * (1 + 1e-12) < point[0] < right[0] * (1 - 1e-12):
                points.append(point)
                edges += [(left, point), (point, right)]
    return np.array(points)


def solve_dinkelbach(revenues, model, limit):
    """Solve a nested logit with g <= 1 and a limit per nest. The hulls are computed once, above a lower bound."""
    weights = model.weights
    members = [np.flatnonzero(model.nest_indices == nest) for nest in range(NEST_COUNT)]
    top_items = np.array([items[revenues[items].argmax()] for items in members])
    revenue = fastmnl.expected_revenue(revenues, model, top_items)
    terms = []
    for items, dissimilarity in zip(members, model.dissimilarities, strict=True):
        items = items[revenues[items] > revenue]
        totals, numerators = find_hull(revenues[items], weights[items], revenue, limit).T
        terms.append((totals**dissimilarity * numerators / totals.clip(1e-300), totals**dissimilarity))
    while True:
        best = [(a[index := (a - revenue * b).argmax()], b[index]) for a, b in terms]
        numerator, attraction = np.sum(best, axis=0)
        if numerator / (1 + attraction) <= revenue:
            return revenue
        revenue = numerator / (1 + attraction)


@pytest.mark.parametrize("family", FAMILIES | HELD_OUT_FAMILIES)
@pytest.mark.parametrize("constraint", ["10 per nest", "capacity 100", "capacity 1,000"])
def test_large_catalog_against_mnl(benchmark_call, record_row, family, constraint):
    revenues, weights, build_model = draw_problem(family, 100_000)
    model = build_model()
    options = {"groups": model.nest_indices, "group_limits": 10}
    if constraint.startswith("capacity"):
        options = {"capacity": int(constraint.split()[1].replace(",", ""))}
    solve = partial(fastmnl.optimize, revenues, **options)
    result, seconds = benchmark_call("nested-scale", partial(solve, model))
    assert result.proven
    mnl_seconds = measure_median_time(partial(solve, weights))
    row = {"Catalog": family, "Constraint": constraint, "Nested logit": format_seconds(seconds)}
    row |= {"MNL": format_seconds(mnl_seconds), "Ratio": format_ratio(seconds / mnl_seconds), "Target": "50x"}
    row["With model construction"] = format_seconds(measure_median_time(lambda: solve(build_model())))
    record_row("nested-scale", row)


@pytest.mark.parametrize("family", FAMILIES)
def test_limits_per_nest_against_numpy(benchmark_against_baseline, family):
    revenues, _, build_model = draw_problem(family, 100_000)
    model = build_model()
    solve = partial(fastmnl.optimize, revenues, model, groups=model.nest_indices, group_limits=10)
    baseline = partial(solve_dinkelbach, revenues, model, 10)
    assert solve().revenue == pytest.approx(baseline(), rel=1e-10)
    benchmark_against_baseline("nested-peers", f"100,000 items, {family}, 10 per nest", solve, "NumPy", baseline)


@pytest.mark.parametrize("item_count", [12, 200])
def test_prices_against_scipy(benchmark_against_baseline, item_count):
    rng = np.random.default_rng(1000)
    costs, sensitivities = rng.uniform(1, 3, item_count), rng.uniform(1, 2, item_count)
    model = fastmnl.NestedLogit(rng.lognormal(2, 1, item_count), np.arange(item_count) % 3, [0.5, 0.7, 0.9], 0.5)
    items = np.arange(item_count)
    solve = partial(fastmnl.optimize_prices, costs, model, sensitivities, include=items, max_prices=3 * costs)

    def compute_loss(prices):
        priced = model.shift_utilities(-sensitivities * prices)
        probabilities = priced.compute_probabilities(items)
        gradient = probabilities - sensitivities * priced.compute_revenue_gradient(items, prices - costs)[0]
        return -probabilities @ (prices - costs), -gradient

    bounds = np.transpose([costs, 3 * costs])
    baseline = partial(minimize, compute_loss, 2 * costs, jac=True, bounds=bounds, method="L-BFGS-B")
    assert solve().proven
    assert solve().profit >= -baseline().fun * (1 - 1e-9)
    benchmark_against_baseline("nested-peers", f"Prices of {item_count} items", solve, "L-BFGS-B, unproven", baseline)


@pytest.mark.parametrize("capacity", [100, 1000])
def test_prices_with_capacity(benchmark_call, record_row, capacity):
    rng = np.random.default_rng(1000)
    costs, sensitivities = rng.uniform(1, 3, 12_000), rng.uniform(1, 2, 12_000)
    nests, dissimilarities = rng.integers(NEST_COUNT, size=12_000), rng.uniform(0.3, 1, NEST_COUNT)
    model = fastmnl.NestedLogit(rng.lognormal(size=12_000), nests, dissimilarities)
    solve = partial(fastmnl.optimize_prices, costs, model, sensitivities, capacity=capacity)
    result, seconds = benchmark_call("nested-prices", solve)
    assert result.proven
    record_row("nested-prices", {"Capacity": f"{capacity:,}", "Time": format_seconds(seconds)})


def test_public_instances(benchmark_call, record_row, public_data):
    with np.load(public_data / "nested.npz") as data:
        problems = [(load_public_instance(data, name), data[f"{name}/optimum"]) for name in data["names"]]
    runs, seconds = benchmark_call(
        "nested-public",
        lambda: [(*time_call(fastmnl.optimize, **arguments), optimum) for arguments, optimum in problems],
        call_count=len(problems),
    )
    proven_count = sum(result.proven and result.revenue >= optimum * (1 - 1e-10) for result, _, optimum in runs)
    row = {"Instances": str(len(runs)), "Proven optimal": str(proven_count)}
    row |= {"Total": format_seconds(seconds * len(runs)), "Slowest": format_seconds(max(run[1] for run in runs))}
    record_row("nested-public", row)
    assert proven_count == len(runs)
