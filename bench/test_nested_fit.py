"""Run time, scaling and interval coverage of the nested logit estimator. A peer that is not installed is skipped."""

import shutil
import subprocess
from functools import partial

import numpy as np
import pandas as pd
import pytest

import fastmnl
from bench.measure import format_ratio, format_seconds, measure_median_time
from tests.support.nested_logs import simulate_nested_log

DATA_SETS = {
    "Swissmetro": ("swissmetro.csv.gz", ["asc_train", "asc_car", "time", "cost"]),
    "HC": ("hc.csv", ["ich", "och", "icca", "occa", "inc_room", "inc_cooling", "int_cooling"]),
}
MLOGIT_SCRIPT = """
suppressMessages(library(mlogit))
arguments <- commandArgs(TRUE)
frame <- read.csv(arguments[1])
fit_model <- function() {
  choices <- dfidx(frame, idx = c("situation", "item"))
  nests <- lapply(split(frame$item, frame$nest), unique)
  model <- mlogit(as.formula(paste("chosen ~", arguments[2], "| 0")), choices, nests = nests, un.nest.el = TRUE)
  vcov(model)
  logLik(model)
}
cat(format(as.numeric(fit_model()), digits = 12), median(replicate(5, system.time(fit_model())[["elapsed"]])))
"""


def measure_mlogit(path, features):
    """Return the log-likelihood, and the seconds from a data frame to standard errors, measured inside R."""
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(mlogit)"], capture_output=True).returncode
    ):
        pytest.skip("R with mlogit is not installed")
    command = ["Rscript", "-e", MLOGIT_SCRIPT, path, "+".join(features)]
    return map(float, subprocess.run(command, check=True, capture_output=True, text=True).stdout.split())


def measure_larch(path, features):
    larch = pytest.importorskip("larch")
    frame = pd.read_csv(path)
    frame["code"] = frame["item"].factorize()[0] + 1

    def fit_model():
        choices = frame.set_index(["situation", "code"])[[*features, "chosen"]]
        choices = larch.Dataset.dc.from_idca(choices, fill_missing=0)
        model = larch.Model(choices, compute_engine="numba")
        first, *others = (larch.P(feature) * larch.X(feature) for feature in features)
        model.utility_ca = sum(others, first)
        model.choice_ca_var = "chosen"
        if "_avail_" in choices:
            model.availability_ca_var = "_avail_"
        for nest, codes in frame.groupby("nest").code.unique().items():
            if len(codes) > 1:
                model.graph.new_node(parameter="dissimilarity", children=codes.tolist(), name=nest)
        log_likelihood = model.maximize_loglike(quiet=True).loglike
        model.calculate_parameter_covariance()
        return log_likelihood

    return fit_model(), measure_median_time(fit_model)


@pytest.mark.filterwarnings("ignore:::larch")
@pytest.mark.parametrize(("peer", "measure_peer"), [("mlogit", measure_mlogit), ("larch", measure_larch)])
@pytest.mark.parametrize("name", DATA_SETS)
def test_public_data(benchmark_call, record_comparison, public_data, name, peer, measure_peer):
    file_name, features = DATA_SETS[name]
    peer_log_likelihood, peer_seconds = measure_peer(public_data / file_name, features)
    frame = pd.read_csv(public_data / file_name)

    def fit_model():
        return fastmnl.fit_demand(frame, features, nests="nest", common_dissimilarity=True)

    demand, seconds = benchmark_call("nested-fit", fit_model)
    assert -1e-6 < demand.log_likelihood - peer_log_likelihood < 0.05
    case = f"{name}, {len(frame):,} rows"
    record_comparison("nested-fit", case, seconds, peer, peer_seconds, 20)


@pytest.mark.parametrize(("item_count", "offered_share", "offer_count"), [(10, 0.7, 20_000), (1000, 0.02, 5000)])
def test_scaling(benchmark_scaling, record_row, item_count, offered_share, offer_count):
    def draw_log(seed):
        rng = np.random.default_rng(seed)
        log = simulate_nested_log(rng, np.linspace(0.3, 0.9, 5), offer_count, item_count, 100, offered_share)
        return log.assign(offer=log.offer + seed * offer_count)

    def prepare_fit(log_count):
        log = fastmnl.read_log(pd.concat(map(draw_log, range(log_count))))
        return partial(fastmnl.fit_demand, log, ["price", "item"], nests="brand")

    seconds, added_bytes = benchmark_scaling("nested-fit-scaling", prepare_fit, 1, 10)
    row = {"Case": f"{item_count:,} item constants, {item_count * offered_share * offer_count:,.0f} rows"}
    row |= {"Time": format_seconds(seconds[0]), "Memory": f"{added_bytes[0] / 1e6:,.0f} MB"}
    row |= {"Time, 10x the rows": format_ratio(seconds[1] / seconds[0])}
    record_row("nested-fit-scaling", row | {"Memory, 10x the rows": format_ratio(added_bytes[1] / added_bytes[0])})


@pytest.mark.parametrize(
    ("case", "offer_count", "customers", "dropped_columns"),
    [
        ("2,000 choices", 2000, 1, []),
        ("100 offers with counts", 100, 200, []),
        ("The same, purchase-only", 100, 200, ["customers"]),
    ],
)
def test_interval_coverage(record_row, case, offer_count, customers, dropped_columns):
    rng, expected = np.random.default_rng(2027), np.array([-1, 0.4, 0.8])
    is_covered = []
    for _ in range(1000):
        log = simulate_nested_log(rng, expected[1:], offer_count, customers=customers).drop(columns=dropped_columns)
        low, high = fastmnl.fit_demand(log, ["price", "item"], nests="brand").intervals[[0, -2, -1]].T
        is_covered.append((low <= expected) & (expected <= high))
    rates = np.mean(is_covered, axis=0)
    assert rates == pytest.approx([0.95] * 3, abs=0.03)
    columns = ("Price", "Dissimilarity 0.4", "Dissimilarity 0.8")
    record_row(
        "nested-fit-coverage", {"Log": case} | {name: f"{rate:.1%}" for name, rate in zip(columns, rates, strict=True)}
    )
