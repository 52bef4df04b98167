"""Run time of the estimators and experiments, and scaling of time and memory."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xlogit

import fastmnl
from bench.measure import format_ratio, format_seconds
from bench.numpy_baselines import fit_logit_newton, fit_weights_mm, solve_dinkelbach
from tests.support import catalogs
from tests.support.logs import simulate_logit_log, simulate_sales_log
from tests.support.paper_sar import run_fb_mnl_sar


def fit_xlogit(features, situations, chosen, size):
    model, names = xlogit.MultinomialLogit(), [f"x{j}" for j in range(features.shape[1])]
    model.fit(features, chosen, names, np.tile(np.arange(size), len(chosen) // size), situations, verbose=0)
    return model.coeff_


@pytest.mark.parametrize("baseline", ["xlogit", "NumPy Newton"])
def test_logit(benchmark_against_baseline, baseline):
    log = simulate_logit_log(np.random.default_rng(2027), np.linspace(-1, 1, 8), 100_000, 10)
    fit_baseline = (
        (lambda: fit_xlogit(*log, 10)) if baseline == "xlogit" else (lambda: fit_logit_newton(log[0], 10, log[2]))
    )
    assert fastmnl.fit_logit(*log).coefficients == pytest.approx(fit_baseline(), abs=1e-3)
    case = "`fit_logit`, 100,000 situations x 10 alternatives x 8 features"
    benchmark_against_baseline(
        "fit", case, lambda: fastmnl.fit_logit(*log), baseline, fit_baseline, 10 if baseline == "xlogit" else 2
    )


def test_logit_with_clusters(benchmark_against_baseline):
    log = simulate_logit_log(np.random.default_rng(2027), np.linspace(-1, 1, 8), 100_000, 10)
    person_indices = log[1] // 20
    case = "The same, with standard errors clustered by 5,000 people"
    benchmark_against_baseline(
        "fit", case, lambda: fastmnl.fit_logit(*log, clusters=person_indices), "xlogit", lambda: fit_xlogit(*log, 10)
    )


def test_yogurt(benchmark_against_baseline, public_data):
    yogurt = pd.read_csv(public_data / "yogurt.csv")
    features = pd.get_dummies(yogurt[["price", "feat", "brand"]], drop_first=True).to_numpy(float)
    log = features, yogurt.obsID.to_numpy(), yogurt.choice.to_numpy()
    benchmark_against_baseline(
        "fit", "`fit_logit`, yogurt panel", lambda: fastmnl.fit_logit(*log), "xlogit", lambda: fit_xlogit(*log, 4), 3
    )


@pytest.mark.parametrize(("item_count", "offer_count"), [(20, 2000), (10_000, 10**6)])
def test_weights(benchmark_against_baseline, item_count, offer_count):
    rng = np.random.default_rng(2027)
    log = (*simulate_sales_log(rng, rng.lognormal(-1, 1, item_count), offer_count, 5), item_count)
    assert fastmnl.fit_weights(*log).weights == pytest.approx(fit_weights_mm(*log), rel=1e-3)
    case = f"`fit_weights`, {offer_count:,} offers of 5 from {item_count:,} items"
    benchmark_against_baseline(
        "fit", case, lambda: fastmnl.fit_weights(*log), "NumPy MM, no standard errors", lambda: fit_weights_mm(*log), 2
    )


def test_sar(benchmark_against_baseline):
    problem = (*catalogs.draw_uniform(np.random.default_rng(2027), 1000), 10, 10**7)
    benchmark_against_baseline(
        "experiment-speed",
        "`identify` with `sar`, N = 1,000, K = 10",
        lambda: fastmnl.identify(fastmnl.Market(*problem[:2], seed=0), *problem[2:], "sar"),
        "reference implementation in Python",
        lambda: run_fb_mnl_sar(problem[0], problem[1].tolist(), *problem[2:], np.random.default_rng(0)),
        30,
    )


def test_market(benchmark_against_baseline):
    revenues, weights = catalogs.draw_uniform(np.random.default_rng(2027), 10**5)
    market = fastmnl.Market(revenues, weights, 0)
    plan = fastmnl.Plan(np.arange(0, 10**5 + 1, 10), np.arange(10**5), np.full(10**4, 1000))
    rng = np.random.default_rng(0)

    def draw_multinomials():
        offered_weights = np.column_stack([weights.reshape(-1, 10), np.ones(len(plan))])
        return rng.multinomial(plan.customers, offered_weights / offered_weights.sum(axis=1, keepdims=True))

    benchmark_against_baseline(
        "experiment-speed",
        "`Market.show_all`, 10,000 assortments of 10",
        lambda: market.show_all(plan),
        "NumPy multinomial",
        draw_multinomials,
        2,
    )


@pytest.mark.parametrize("method_name", ["ask", "ask_one"])
def test_live_experiment(benchmark_call, record_row, method_name):
    revenues, _ = catalogs.draw_retail(np.random.default_rng(2027), 100)
    experiment = fastmnl.Experiment(revenues, 10, 10**9, seed=0)
    zero_purchases = np.zeros(10, np.int64)
    ask = experiment.ask_one if method_name == "ask_one" else lambda: experiment.ask()[0]
    _, seconds = benchmark_call("experiment-speed", lambda: experiment.tell(ask().items, zero_purchases, 1))
    case = f"a live `{method_name}` and `tell`, N = 100"
    record_row("experiment-speed", {"Case": case, "fastmnl": format_seconds(seconds)})


def test_hardness(benchmark_against_baseline):
    revenues, weights = catalogs.draw_uniform(np.random.default_rng(2027), 10**6)

    def compute_hardness_by_sorting():
        theta, ranks = solve_dinkelbach(revenues, weights, 10)[1], np.arange(1, 10**6 + 1)
        scores = np.sort((revenues - theta) * weights)[::-1]
        gaps = np.append(scores[:10] - scores[10], scores[9] - scores[10:])
        return (ranks / np.sort(gaps) ** 2).max(), (ranks / np.sort(np.abs(revenues - theta)) ** 2).max()

    benchmark_against_baseline(
        "experiment-speed",
        "`hardness`, N = 1,000,000",
        lambda: fastmnl.hardness(revenues, weights, 10),
        "NumPy",
        compute_hardness_by_sorting,
    )


def prepare_identify(size, method="adaptive", budget=None, feature_count=0):
    rng = np.random.default_rng(2027)
    revenues, weights = catalogs.draw_retail(rng, size)
    options = {"rounds": 20, "features": rng.standard_normal((size, feature_count)) if feature_count else None}
    budget = budget or size * 10**4
    return lambda: fastmnl.identify(fastmnl.Market(revenues, weights, seed=0), 100, budget, method, **options)


def prepare_weight_fit(size):
    rng = np.random.default_rng(2027)
    return partial(fastmnl.fit_weights, *simulate_sales_log(rng, rng.lognormal(-1, 1, 10**5), size, 5))


def prepare_logit_fit(size):
    return partial(fastmnl.fit_logit, *simulate_logit_log(np.random.default_rng(2027), np.linspace(-1, 1, 8), size, 10))


def draw_uniform_rows(*shape):
    return np.random.default_rng(2027).random(shape)


SCALINGS = {
    "`identify`, N = 1e5 to 1e6, T = 1e4 N": (prepare_identify, 10**5, 10**6),
    "`identify` with 20 features, N = 1e5 to 1e6, T = 1e4 N": (
        partial(prepare_identify, feature_count=20),
        10**5,
        10**6,
    ),
    "`identify` with `sar`, N = 1e5 to 1e6, T = 1e4 N": (partial(prepare_identify, method="sar"), 10**5, 10**6),
    "`identify`, N = 1e4, T = 1e8 to 1e14": (lambda budget: prepare_identify(10**4, budget=budget), 10**8, 10**14),
    "`fit_weights`, 1e6 to 1e7 offers of 5, from 1e5 items": (prepare_weight_fit, 10**6, 10**7),
    "`fit_logit`, 1e5 to 1e6 situations": (prepare_logit_fit, 10**5, 10**6),
    "`optimize`, N = 1e7 to 1e8": (
        lambda size: partial(fastmnl.optimize, *draw_uniform_rows(2, size), 100),
        10**7,
        10**8,
    ),
    "`optimize_batch`, 1e5 to 1e6 customers, N = 100": (
        lambda size: partial(fastmnl.optimize_batch, draw_uniform_rows(100), draw_uniform_rows(size, 100), 10),
        10**5,
        10**6,
    ),
    "`optimize_prices`, N = 1e6 to 1e7": (
        lambda size: partial(fastmnl.optimize_prices, *draw_uniform_rows(2, size), 1.0, 10),
        10**6,
        10**7,
    ),
}


@pytest.mark.parametrize("case", SCALINGS)
def test_scaling(benchmark_scaling, record_row, case):
    (small_seconds, large_seconds), (small_bytes, large_bytes) = benchmark_scaling("scaling", *SCALINGS[case])
    growth = format_ratio(large_seconds / small_seconds)
    row = {"Case": case, "Time": f"{format_seconds(small_seconds)} to {format_seconds(large_seconds)} ({growth})"}
    record_row("scaling", row | {"Memory added": f"{small_bytes / 1e6:,.0f} to {large_bytes / 1e6:,.0f} MB"})
