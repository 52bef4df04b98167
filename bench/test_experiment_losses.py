"""Simple regret of experiments from 2 customers per item, and confidence interval coverage under misspecification."""

from functools import partial

import numpy as np
import pytest

import fastmnl
from bench.measure import format_family
from fastmnl.experiments.methods.registry import METHODS
from fastmnl.plots import plot_losses
from tests.support import experiment_scenarios

FAMILIES = experiment_scenarios.TUNING_FAMILIES | experiment_scenarios.HELD_OUT_FAMILIES
SIZES = {100: (10, 100), 2000: (20, 16), 100_000: (100, 1)}
"""Maps the item count to the capacity and the run count."""
CUSTOMERS_PER_ITEM = (2, 10, 100, 10_000)


def format_percent(fraction):
    return f"{100 * fraction:.2g}" if 1e-5 <= fraction < 0.1 else f"{100 * abs(fraction):.0f}"


def compute_mean_loss(pool, family, item_count, capacity, budget, method, run_count, features=None):
    evaluate_run = partial(
        experiment_scenarios.evaluate_on_market, family, item_count, capacity, budget, method, features=features
    )
    return np.mean(list(pool.map(evaluate_run, range(run_count))))


@pytest.mark.parametrize("item_count", SIZES)
@pytest.mark.parametrize("name", FAMILIES)
def test_losses(record_row, pool, name, item_count):
    capacity, run_count = SIZES[item_count]
    row = {
        "Family": name,
        "Tuned on": "yes" if name in experiment_scenarios.TUNING_FAMILIES else "no",
        "N": f"{item_count:,}",
    }
    for customers_per_item in CUSTOMERS_PER_ITEM:
        losses = [
            compute_mean_loss(
                pool, FAMILIES[name], item_count, capacity, item_count * customers_per_item, method, run_count
            )
            for method in ("adaptive", "equal", "thompson")
        ]
        row[f"{customers_per_item:,} per item"] = " / ".join(map(format_percent, losses))
    record_row("losses", row)


def test_loss_plot(pool, plot_directory):
    item_count, capacity, run_count = 20_000, 50, 3
    panels = {}
    for name in ("long tail", "bimodal"):
        panels[f"{name}, N = {item_count:,}, K = {capacity}"] = {
            method: {
                customers_per_item: compute_mean_loss(
                    pool, FAMILIES[name], item_count, capacity, item_count * customers_per_item, method, run_count
                )
                for customers_per_item in (2, 10, 50, 250, 1250)
            }
            for method in METHODS
        }
    plot_losses(panels, plot_directory / "loss.png")


@pytest.mark.parametrize(
    "family",
    [experiment_scenarios.draw_six_features, experiment_scenarios.draw_brands, experiment_scenarios.draw_embeddings],
)
def test_features(record_row, pool, family):
    compute_loss = partial(compute_mean_loss, pool, family, 2000, 20)
    row = {
        "Family": format_family(family),
        "Tuned on": "yes" if family is experiment_scenarios.draw_six_features else "no",
    }
    for column_name, features in {"No features": None, "True features": "true", "20 noise features": "noise"}.items():
        row[column_name] = f"{compute_loss(5000, 'adaptive', 200, features):.1%}"
    row["Noise features, T = 1e12"] = f"{abs(compute_loss(10**12, 'adaptive', 10, 'useless')):.4%}"
    record_row("features", row)


@pytest.mark.parametrize("name", experiment_scenarios.SCENARIOS | experiment_scenarios.HELD_OUT_SCENARIOS)
def test_inference_under_misspecification(record_row, pool, name):
    scenario = (experiment_scenarios.SCENARIOS | experiment_scenarios.HELD_OUT_SCENARIOS)[name]
    # The first 100 runs were used in tuning.
    outcomes = list(pool.map(partial(experiment_scenarios.evaluate_scenario, scenario), range(100, 300), chunksize=10))
    means = {key: np.mean([outcome[key] for outcome in outcomes]) for key in outcomes[0]}
    row = {
        "Scenario": name,
        "Tuned on": "yes" if name in experiment_scenarios.SCENARIOS else "no",
        "Decided": f"{means['decided']:.0%}",
        "Decided and suboptimal": f"{means['decided and suboptimal']:.1%}",
        "Miscoverage": f"{means['miscoverage']:.1%}",
        "Revenue bias": f"{means['bias']:+.1%}",
        "Revenue loss": f"{means['loss']:.2%}",
        "Lack of fit detected": f"{means['lack of fit']:.0%}",
    }
    record_row("misspecification", row)


def evaluate_revenue_estimate(family, item_count, capacity, budget, run):
    rng = np.random.default_rng([2027, run])
    revenues, weights = family(rng, item_count)
    result = fastmnl.identify(fastmnl.Market(revenues, weights, rng), capacity, budget, seed=rng)
    true_revenue = fastmnl.expected_revenue(revenues, weights, result.items)
    return result.revenue / true_revenue - 1, result.revenue_interval[0] <= true_revenue <= result.revenue_interval[1]


@pytest.mark.parametrize("name", FAMILIES)
def test_revenue_estimate_at_small_budgets(record_row, pool, name):
    row = {"Family": name}
    for item_count, capacity, customers_per_item, run_count in (
        (100, 10, 2, 100),
        (2000, 20, 2, 40),
        (2000, 20, 10, 40),
    ):
        evaluate_run = partial(
            evaluate_revenue_estimate, FAMILIES[name], item_count, capacity, item_count * customers_per_item
        )
        bias, coverage = np.mean(list(pool.map(evaluate_run, range(run_count))), axis=0)
        row[f"N = {item_count:,}, T = {item_count * customers_per_item:,}"] = f"{bias:+.1%}, {coverage:.0%}"
    record_row("revenue-bias", row)
