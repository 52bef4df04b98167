"""Sample complexity and confidence interval coverage. Each run draws a new catalog, so rates average over a family."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest

import fastmnl
from bench.measure import format_family, format_ratio
from fastmnl._utils.wilson import compute_wilson_interval
from fastmnl.plots import plot_errors
from tests.conftest import PUBLIC_DATA
from tests.support import catalogs
from tests.support.experiment_scenarios import draw_bestsellers
from tests.support.logs import simulate_logit_log, simulate_sales_log

# Each method's run count, and the budget multiplier that makes its error rates overlap with the default method's.
METHODS = {"adaptive": (400, 1), "sar": (300, 16), "equal": (1000, 4), "thompson": (200, 4), "ucb": (60, 16)}


def load_car_market(rng, item_count):
    cars = pd.read_csv(PUBLIC_DATA / "cars-1990.csv")
    return cars.revenue.to_numpy(), cars.weight.to_numpy()


def is_suboptimal(family, item_count, capacity, budget, method, run):
    revenues, weights = family(np.random.default_rng([2027, run]), item_count)
    experiment = fastmnl.Experiment(revenues, capacity, budget, method, [budget, run])
    experiment.simulate(fastmnl.Market(revenues, weights, [run, budget, 1]))
    with warnings.catch_warnings(action="ignore"):
        true_revenue = fastmnl.expected_revenue(revenues, weights, experiment.best_items())
    return true_revenue < fastmnl.optimize(revenues, weights, capacity).revenue * (1 - 1e-12)


def compute_error_curve(pool, family, item_count, capacity, method, budgets, run_count=None):
    """Return the error rate at each budget. Stop after the first rate below 0.07, which the ratios do not use."""
    run_count, curve = run_count or METHODS[method][0], []
    for budget in budgets:
        if curve and curve[-1].rate < 0.07:
            break
        rate = np.mean(
            list(
                pool.map(
                    partial(is_suboptimal, family, item_count, capacity, budget, method), range(run_count), chunksize=20
                )
            )
        )
        curve.append(
            fastmnl.ErrorRate(budget, rate, compute_wilson_interval(rate, run_count, 1.96), np.nan, np.nan, run_count)
        )
    return curve


def format_budget_ratio(baseline_curve, default_curve):
    """Format the geometric mean budget ratio of two error curves, over their common error rates in [0.07, 0.45]."""
    curves = [
        (np.minimum.accumulate([point.rate for point in curve])[::-1], np.log([point.budget for point in curve])[::-1])
        for curve in (baseline_curve, default_curve)
    ]
    levels = np.geomspace(
        max(0.07, *(rates[0] for rates, _ in curves)), min(0.45, *(rates[-1] for rates, _ in curves)), 9
    )
    first, second = (np.interp(levels, *curve) for curve in curves)
    return format_ratio(np.exp(np.mean(first - second))) if levels[0] < levels[-1] else "no overlap"


def test_sample_complexity(record_row, pool, plot_directory):
    families = {
        "retail": (catalogs.draw_retail, 100, 10, 15_000, "yes"),
        "uniform": (catalogs.draw_uniform, 100, 10, 1000, "yes"),
        "1990 car market": (load_car_market, 131, 10, 150_000, "with noise added"),
        "bestsellers": (draw_bestsellers, 60, 8, 1000, "no"),
        "market shares": (catalogs.draw_market_shares, 200, 5, 4000, "no"),
        "uniform, capacity never binds": (catalogs.draw_uniform, 40, 40, 60, "no"),
    }
    panels = {}
    for name, (family, item_count, capacity, min_budget, tuned) in families.items():
        if family is load_car_market and not PUBLIC_DATA.is_dir():
            continue
        # The uniform family's error rate falls slowly with the budget, so its ratios are sensitive to noise.
        run_multiplier = 5 if name == "uniform" else 1
        curves = {
            method: compute_error_curve(
                pool,
                family,
                item_count,
                capacity,
                method,
                [min_budget * factor * 4**step for step in range(5 if factor > 1 else 6)],
                run_multiplier * run_count,
            )
            for method, (run_count, factor) in METHODS.items()
            if method != "ucb" or name in ("retail", "uniform")
        }
        row = {"Family": f"{name}, N = {item_count}, K = {capacity}", "Tuned on": tuned}
        row |= {
            f"`{method}`": format_budget_ratio(curves[method], curves["adaptive"])
            for method in ("sar", "thompson", "equal")
        }
        asymptotic_error = compute_error_curve(pool, family, item_count, capacity, "adaptive", [10**14], run_count=50)[
            0
        ]
        record_row("sample-complexity", row | {"Default's error rate at T = 1e14": f"{asymptotic_error.rate:.3f}"})
        if "ucb" in curves:
            panels[f"{name}, N = {item_count}, K = {capacity}"] = curves
    plot_errors(panels, plot_directory / "error.png")


def compute_coverage(family, budget, run):
    revenues, weights = family(np.random.default_rng([2027, run]), 100)
    result = fastmnl.identify(fastmnl.Market(revenues, weights, [run, 1]), 10, budget, seed=run)
    (low, high), true_revenue = result.weight_intervals.T, fastmnl.expected_revenue(revenues, weights, result.items)
    return np.mean((low <= weights) & (weights <= high)), result.revenue_interval[
        0
    ] <= true_revenue <= result.revenue_interval[1]


@pytest.mark.parametrize("family", [catalogs.draw_uniform, catalogs.draw_retail, draw_bestsellers])
@pytest.mark.parametrize("budget", [10**4, 10**6])
def test_experiment_intervals(record_row, pool, family, budget):
    weights, revenue = np.mean(
        list(pool.map(partial(compute_coverage, family, budget), range(400), chunksize=50)), axis=0
    )
    case = f"`Experiment`, {format_family(family)}, N = 100, T = {budget:,}"
    record_row("coverage", {"Case": case, "Weights or coefficients": f"{weights:.1%}", "Revenue": f"{revenue:.1%}"})


@pytest.mark.parametrize(("item_count", "offer_count", "log_count"), [(20, 2000, 500), (20_000, 2_000_000, 1)])
def test_weight_intervals(record_row, item_count, offer_count, log_count):
    rng = np.random.default_rng(2027)
    weights = rng.lognormal(-1, 1, item_count)
    low, high = np.transpose(
        [
            fastmnl.fit_weights(*simulate_sales_log(rng, weights, offer_count, 5), item_count).intervals
            for _ in range(log_count)
        ],
        (2, 0, 1),
    )
    coverage = np.mean((low <= weights) & (weights <= high))
    record_row(
        "coverage",
        {
            "Case": f"`fit_weights`, {item_count:,} items, {offer_count:,} offers",
            "Weights or coefficients": f"{coverage:.1%}",
        },
    )


def test_logit_intervals(record_row):
    rng, true_coefficients = np.random.default_rng(2027), np.array([1, -0.5, 0, 0.2])
    low, high = np.transpose(
        [fastmnl.fit_logit(*simulate_logit_log(rng, true_coefficients, 1000, 5)).intervals for _ in range(1000)],
        (2, 0, 1),
    )
    coverage = np.mean((low <= true_coefficients) & (true_coefficients <= high))
    record_row(
        "coverage", {"Case": "`fit_logit`, 4 features, 1,000 situations", "Weights or coefficients": f"{coverage:.1%}"}
    )
