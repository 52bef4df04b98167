"""Run time, scaling, interval coverage and predictive fit of the mixed logit, and the loss from optimizing on draws."""

import json
import time
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import fastmnl
from bench.measure import format_ratio, format_seconds, run_command, run_python, time_call
from fastmnl.estimation.mixed import likelihood
from fastmnl.models.mixed_demand import DrawSample
from tests.support.mixed_logs import DISTRIBUTIONS, FEATURES, get_true_moments, simulate_survey

ELECTRICITY_FEATURES = ["pf", "cl", "loc", "wk", "tod", "seas"]
BRANDS = ["canon", "sony", "nikon", "panasonic"]
OPTIONS = ["pixels", "zoom", "video", "swivel", "wifi"]
CAMERA_DISTRIBUTIONS = dict.fromkeys([*BRANDS, *OPTIONS], "normal") | {"price": "lognormal"}
SURVEYS = {
    "electricity": ({"situation_column": "chid", "person_column": "id"}, dict.fromkeys(ELECTRICITY_FEATURES, "normal")),
    "camera": (
        {"situation_column": ["respondent", "task"], "item_column": "alt", "no_purchase_item": "5"},
        CAMERA_DISTRIBUTIONS,
    ),
    "yogurt": (
        {"situation_column": "obsID", "person_column": "id"},
        {"price": "lognormal", "feat": "normal", "brand": "normal"},
    ),
}
SCALING_SCRIPT = """
import re, sys, time
import fastmnl
from tests.support.mixed_logs import DISTRIBUTIONS, FEATURES, simulate_survey
fastmnl.fit_demand(simulate_survey(100, 0), FEATURES, random_coefficients=DISTRIBUTIONS)
survey = simulate_survey(int(sys.argv[1]), 1)
start = time.perf_counter()
fastmnl.fit_demand(survey, FEATURES, random_coefficients=DISTRIBUTIONS, draw_count=int(sys.argv[2]))
print(time.perf_counter() - start, re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


def build_camera_catalog():
    """Return every brand and set of options at five prices, in hundreds of dollars. Each option adds to the cost."""
    rows = []
    for brand, flags, price in product(BRANDS, product((0, 1), repeat=len(OPTIONS)), (0.79, 1.29, 1.79, 2.29, 2.79)):
        name = " ".join([brand, *(option for option, flag in zip(OPTIONS, flags, strict=True) if flag), str(price)])
        cost = round(0.5 + 0.25 * sum(flags), 2)
        features = {other: int(other == brand) for other in BRANDS} | dict(zip(OPTIONS, flags, strict=True))
        rows.append({"item": name, **features, "price": price, "cost": cost, "revenue": round(price - cost, 2)})
    return pd.DataFrame(rows)


def measure_cpu_time(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def test_speed_against_xlogit(public_data, record_row, benchmark_call, monkeypatch):
    xlogit = pytest.importorskip("xlogit")
    frame = pd.read_csv(public_data / "electricity.csv")
    keywords, distributions = SURVEYS["electricity"]

    def fit_fastmnl():
        log = fastmnl.read_log(frame, **keywords)
        return fastmnl.fit_demand(log, ELECTRICITY_FEATURES, random_coefficients=distributions)

    def fit_peer():
        columns = {"alts": frame["alt"], "ids": frame["chid"], "panels": frame["id"]}
        settings = {"randvars": dict.fromkeys(ELECTRICITY_FEATURES, "n"), "n_draws": 600, "verbose": 0}
        peer.fit(frame[ELECTRICITY_FEATURES], frame["choice"], ELECTRICITY_FEATURES, **columns, **settings)

    (demand, elapsed), peer = benchmark_call("mixed-speed", fit_fastmnl), xlogit.MixedLogit()
    seconds = {"All cores, elapsed": (elapsed, time_call(fit_peer)[1])}
    monkeypatch.setattr(likelihood, "resolve_thread_count", lambda _: 1)
    with threadpool_limits(1):
        seconds["One thread, CPU"] = (
            np.median([measure_cpu_time(fit_fastmnl) for _ in range(5)]),
            measure_cpu_time(fit_peer),
        )
    assert demand.log_likelihood == pytest.approx(-3888.465070, abs=1e-6)
    assert demand.estimates == pytest.approx(peer.coeff_, abs=1e-2)
    for case, (fastmnl_seconds, peer_seconds) in seconds.items():
        times = {"fastmnl": format_seconds(fastmnl_seconds), "xlogit": format_seconds(peer_seconds)}
        row = {"Time": case, **times, "Speedup": format_ratio(peer_seconds / fastmnl_seconds), "Target": "30x"}
        record_row("mixed-speed", row | {"Log-likelihoods": f"{demand.log_likelihood:.6f}, {peer.loglikelihood:.6f}"})


@pytest.mark.speed
@pytest.mark.parametrize(
    ("person_count", "draw_count"), [(1000, 1000), (10_000, 250), (10_000, 1000), (10_000, 4000), (100_000, 1000)]
)
def test_scaling(person_count, draw_count, record_row):
    seconds, kilobytes = map(float, run_python("-c", SCALING_SCRIPT, person_count, draw_count).stdout.split())
    row = {"People": f"{person_count:,}", "Draws": f"{draw_count:,}", "Time": format_seconds(seconds)}
    row["Per person and draw"] = format_seconds(seconds / person_count / draw_count)
    record_row("mixed-scaling", row | {"Peak memory of the process": f"{kilobytes * 1024 / 1e6:,.0f} MB"})
    assert kilobytes * 1024 < 2e9


def test_coverage(record_row):
    truth, replication_count = get_true_moments(correlation=0.4), 300
    fits = [
        fastmnl.fit_demand(
            simulate_survey(500, seed, correlation=0.4), FEATURES, random_coefficients=DISTRIBUTIONS, correlated=True
        )
        for seed in range(replication_count)
    ]
    estimates, (low, high) = np.mean([fit.estimates for fit in fits], 0), np.array([fit.intervals for fit in fits]).T
    values = np.array([truth[name] for name in fits[0].names])
    coverages = ((low <= values[:, None]) & (values[:, None] <= high)).mean(axis=1)
    for name, estimate, coverage in zip(fits[0].names, estimates, coverages, strict=True):
        row = {"Parameter": name, "True": f"{truth[name]:.3f}", "Mean estimate": f"{estimate:.3f}"}
        record_row("mixed-coverage", row | {"Coverage of 95% intervals": f"{coverage:.1%}", "Target": "92%"})
    assert coverages.min() >= 0.92


@pytest.mark.parametrize("name", SURVEYS)
def test_held_out_scores(name, public_data, record_row):
    keywords, distributions = SURVEYS[name]
    training_log, test_log = fastmnl.read_log(public_data / f"{name}.csv", **keywords).split(0.25)
    models = {
        "Plain logit": {},
        "4 latent classes": {"segments": 4},
        "Mixed": {"random_coefficients": distributions},
        "Mixed, correlated": {"random_coefficients": distributions, "correlated": True},
    }
    scores = {
        label: fastmnl.fit_demand(training_log, list(distributions), **arguments).score(test_log)
        for label, arguments in models.items()
    }
    record_row("mixed-held-out", {"Data": name} | {label: f"{score:,.1f}" for label, score in scores.items()})


def test_loss_by_search_draw_count(public_data, record_row):
    """Compare plans from independent draws with the best of them all, on 131,072 other draws."""
    keywords, distributions = SURVEYS["camera"]
    log = fastmnl.read_log(public_data / "camera.csv", **keywords)
    demand = fastmnl.fit_demand(log, list(distributions), random_coefficients=distributions)
    catalog = build_camera_catalog().query("revenue > 0")
    revenues = catalog["revenue"].to_numpy()

    def compute_revenue(fit, items):
        return fastmnl.expected_revenue(revenues[items], fit.build_model(catalog.iloc[items]), np.arange(len(items)))

    reference = replace(demand, _sample=DrawSample(0, 2**17))
    values = {}
    for draw_count, seed, capacity in product((128, 256, 512, 1024), range(10, 14), (4, 8)):
        model = replace(demand, _sample=DrawSample(seed, draw_count)).build_model(catalog)
        plan = fastmnl.optimize(revenues, model, capacity, work_limit=1)
        values[draw_count, seed, capacity] = [
            plan.revenue,
            *(compute_revenue(fit, plan.items) for fit in (demand, reference)),
        ]
    table = pd.DataFrame(values, ["search", "reported", "true"]).T
    table["loss"] = 1 - table["true"] / table["true"].groupby(level=2).transform("max")
    for draw_count, rows in table.groupby(level=0):
        errors = {name: (rows[name] / rows["true"] - 1).abs().mean() for name in ("search", "reported")}
        row = {"Draws": f"{draw_count:,}", "Mean loss": f"{rows.loss.mean():.2%}", "Worst": f"{rows.loss.max():.2%}"}
        row |= {"Error of the value on those draws": f"{errors['search']:.2%}"}
        record_row("mixed-search-draws", row | {"Error of the reported value": f"{errors['reported']:.2%}"})


@pytest.mark.speed
@pytest.mark.parametrize(
    "capacity", [3, 4, 5, 6, pytest.param(8, marks=pytest.mark.xfail(reason="the gap is above the target"))]
)
def test_camera_product_line(capacity, public_data, record_row, tmp_path):
    catalog, demand = tmp_path / "profiles.csv", tmp_path / "demand.npz"
    build_camera_catalog().to_csv(catalog, index=False)
    names = ",".join([*BRANDS, *OPTIONS])
    layout = ["--situation-column", "respondent,task", "--item-column", "alt", "--no-purchase-item", 5]
    model = ["--features", f"{names},price", "--random-coefficients", f"{names},price=lognormal"]
    _, fit_seconds = time_call(run_command, "fit", public_data / "camera.csv", *layout, *model, "--save", demand)
    arguments = [catalog, "--demand", demand, "-k", capacity, "--format", "json"]
    result, seconds = time_call(run_command, "optimize", *arguments)
    plan = json.loads(result.stdout)
    row = {"Capacity": capacity, "fit": format_seconds(fit_seconds), "optimize": format_seconds(seconds)}
    row |= {"Profit per customer": f"{plan['revenue']:.4f}", "Gap": f"{plan['gap']:.2%}", "Target": "1%"}
    record_row("mixed-product-line", row)
    assert plan["gap"] < 0.01
