"""Embedding, serving, compilation and command-line benchmarks."""

import ctypes
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import psutil
import pytest

import fastmnl
from bench.measure import format_ratio, format_seconds, measure_median_time, run_command, run_python, time_call
from bench.numba_baseline import solve_heap_dinkelbach
from fastmnl.c.build import build_c
from fastmnl.choice_learn import MNLAssortmentOptimizer
from tests.conftest import EXAMPLES
from tests.support import catalogs
from tests.support.logs import simulate_sales_log
from tests.support.oracles import solve_linear_program

FIRST_CALL = "import fastmnl; fastmnl.optimize([1, 2], [1, 1], 1)"
PROBLEMS = np.array([catalogs.draw_retail(np.random.default_rng(seed), 100) for seed in range(1000)])


BASELINE_NAME = "Numba Dinkelbach, from `@njit` code"


@numba.njit
def sum_baseline_revenues(problems):
    return sum([solve_heap_dinkelbach(problem[0], problem[1], 10)[1] for problem in problems])


@pytest.fixture
def benchmark_embedded(benchmark_against_baseline):
    """Return a function that times `solve_all`, a compiled loop over PROBLEMS, against the baseline's loop."""

    def run_benchmark(case, solve_all):
        baseline = partial(sum_baseline_revenues, PROBLEMS)
        benchmark_against_baseline("embedded", case, solve_all, BASELINE_NAME, baseline, call_count=len(PROBLEMS))

    return run_benchmark


@pytest.mark.parametrize("cpu", [None, "generic"])
def test_from_c(benchmark_embedded, tmp_path, cpu):
    build_c(tmp_path, cpu)
    library, source = tmp_path / "time_c.so", Path(__file__).with_name("time_c.c")
    inputs = [source, f"-I{tmp_path}", tmp_path / "libfastmnl.a"]
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", *inputs, "-o", library], check=True)
    sizes = map(ctypes.c_int64, (len(PROBLEMS), 100, 10))
    solve_all = partial(ctypes.CDLL(library).solve_catalogs, ctypes.c_void_p(PROBLEMS.ctypes.data), *sizes)
    assert solve_all() == 0
    benchmark_embedded(f"from C{', `--cpu generic`' * bool(cpu)}, N = 100, K = 10", solve_all)


def test_from_numba(benchmark_embedded):
    @numba.njit
    def sum_revenues(problems):
        return sum([fastmnl.optimize(problem[0], problem[1], 10).revenue for problem in problems])

    benchmark_embedded("from `@njit` code, N = 100, K = 10", partial(sum_revenues, PROBLEMS))


def test_choice_learn_optimizer(benchmark_against_baseline):
    revenues, weights = catalogs.draw_retail(np.random.default_rng(0), 1000)
    benchmark_against_baseline(
        "embedded",
        "`MNLAssortmentOptimizer`, N = 1,000, K = 10",
        lambda: MNLAssortmentOptimizer("or-tools", weights, revenues, 10).solve(),
        "HiGHS linear program",
        lambda: solve_linear_program(revenues, weights, 10, min_size=10),
    )


def test_two_threads(benchmark_call, record_row):
    revenues, weights = catalogs.draw_retail(np.random.default_rng(0), 10**5)

    solver = fastmnl.Solver(revenues, 100)

    def solve_repeatedly(_):
        for _ in range(2000):
            solver(weights)

    with ThreadPoolExecutor(2) as threads:
        _, two_thread_seconds = benchmark_call(
            "serving", lambda: list(threads.map(solve_repeatedly, range(2))), call_count=2000, rounds=7
        )
        one_thread_seconds = measure_median_time(partial(solve_repeatedly, 0), min_call_count=7) / 2000
    record_row(
        "serving",
        {
            "Measure": "throughput of two threads over one, on one `Solver`, N = 100,000",
            "Result": format_ratio(2 * one_thread_seconds / two_thread_seconds),
            "Target": "1.7x",
        },
    )


@pytest.mark.speed
def test_latency_and_memory_growth(record_row):
    durations, process, problems = np.ones(10**6), psutil.Process(), [tuple(problem) for problem in PROBLEMS]
    fastmnl.optimize(*problems[0], 10)
    initial_bytes = process.memory_info().rss
    for call in range(durations.size):
        start = time.perf_counter()
        fastmnl.optimize(*problems[call % 1000], 10)
        durations[call] = time.perf_counter() - start
    growth, (median, p99) = process.memory_info().rss - initial_bytes, np.percentile(durations, [50, 99])
    record_row(
        "serving",
        {
            "Measure": "memory growth over a million calls, N = 100",
            "Result": f"{growth / 1e6:.1f} MB",
            "Target": "flat",
        },
    )
    latency = f"{format_ratio(p99 / median)} ({format_seconds(p99)}, {format_seconds(median)})"
    record_row(
        "serving", {"Measure": "p99 over median latency in those calls", "Result": latency, "Target": "at most 3x"}
    )


CATALOG = EXAMPLES / "catalog.csv"
ARMS = EXAMPLES / "prices.csv"
COMMANDS = {
    "optimize": ["optimize", CATALOG, "-k", 4],
    "optimize with rules": ["optimize", CATALOG, "-k", 4, "--space-column", "price", "--space-limit", 11],
    "price": ["price", "costs.csv", "-k", 2, "--sensitivity", 0.35],
    "fit": ["fit", EXAMPLES / "sales.csv"],
    "simulate": ["simulate", CATALOG, "-k", 4, "--budget", 2000, "--runs", 2],
    "simulate --method sar": ["simulate", CATALOG, "-k", 4, "--budget", 2000, "--runs", 2, "--method", "sar"],
    "experiment new": ["experiment", "new", "new.npz", CATALOG, "-k", 4, "--budget", 2000, "--force"],
    "experiment tell": ["experiment", "tell", "test.npz", EXAMPLES / "sales.csv"],
    "experiment result": ["experiment", "result", "observed.npz"],
    "bandit bound": ["bandit", "bound", ARMS, "--structure", "monotone"],
    "bandit simulate": ["bandit", "simulate", ARMS, "--structure", "monotone", "--horizon", 500, "--runs", 1],
    "build-c": ["build-c", "build"],
    "warmup": ["warmup"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_compile_time(benchmark_call, record_row, tmp_path, name):
    """The entry is the command with a warm cache. The first run, on a copy of the package, compiles."""
    shutil.copytree(Path(fastmnl.__file__).parent, tmp_path / "fastmnl", ignore=shutil.ignore_patterns("*.nbc"))
    environment = os.environ | {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path)}
    run = partial(run_command, *COMMANDS[name], cwd=tmp_path, env=environment)
    (tmp_path / "costs.csv").write_text("item,cost,base_utility\na,1,0.5\nb,2,1\nc,3,1\n")

    def save_experiments():
        experiment = fastmnl.Experiment(CATALOG, 4, 20_000)
        experiment.save(tmp_path / "test.npz")
        experiment.tell_all(experiment.ask(), *fastmnl.Market(CATALOG).show_all(experiment.ask()))
        experiment.save(tmp_path / "observed.npz")
        return ()

    save_experiments()
    _, cold_seconds = time_call(run)
    _, warm_seconds = benchmark_call("compiling", run, setup=save_experiments, rounds=3)
    row = {"Command": f"`{name}`", "Cold cache": format_seconds(cold_seconds)}
    record_row("compiling", row | {"Warm cache": format_seconds(warm_seconds)})


def test_first_call(benchmark_against_baseline, tmp_path):
    (tmp_path / "one_line.py").write_text("import numba\n@numba.njit(cache=True)\ndef add(x): return x + 1\nadd(1)\n")
    baseline = "a one-line cached Numba function"
    benchmark_against_baseline(
        "commands",
        "a first `optimize` in a new process",
        lambda: run_python("-c", FIRST_CALL),
        baseline,
        lambda: run_python(tmp_path / "one_line.py"),
        0.5,
    )


def make_csv_baseline(path):
    return "importing Numba and `pandas.read_csv`", lambda: run_python(
        "-c", f"import numba, pandas; pandas.read_csv({str(path)!r})"
    )


@pytest.mark.parametrize(("row_count", "command"), [(100, "optimize"), (10**6, "optimize"), (10**6, "price")])
def test_catalog_commands(benchmark_against_baseline, tmp_path, row_count, command):
    revenues, weights = catalogs.draw_retail(np.random.default_rng(0), row_count)
    columns = (
        {"revenue": revenues.round(2), "weight": weights}
        if command == "optimize"
        else {"cost": revenues, "utility": weights}
    )
    pd.DataFrame({"item": [f"SKU{row}" for row in range(row_count)], **columns}).to_csv(
        path := tmp_path / "in.csv", index=False
    )
    run_fastmnl = partial(run_command, command, path, "-k", 10, *["--sensitivity", 1] * (command == "price"))
    benchmark_against_baseline(
        "commands",
        f"`fastmnl {command}`, {row_count:,} rows",
        run_fastmnl,
        *make_csv_baseline(path),
        0.67 if (row_count, command) == (10**6, "optimize") else None,
    )


def test_fit_command(benchmark_against_baseline, tmp_path):
    rng = np.random.default_rng(0)
    offers, choices = simulate_sales_log(rng, rng.lognormal(-1, 1, 1000), 200_000, 5)
    log = {
        "visit": np.arange(offers.size) // 5,
        "item": offers.ravel(),
        "chosen": (offers == choices[:, None]).ravel() * 1,
    }
    pd.DataFrame(log).to_csv(path := tmp_path / "log.csv", index=False)
    benchmark_against_baseline(
        "commands", "`fastmnl fit`, 1,000,000 rows", partial(run_command, "fit", path), *make_csv_baseline(path)
    )


@pytest.mark.parametrize(
    ("command", "table", "options"),
    [("experiment", "catalog", ["-k", 4, "--budget", 9999]), ("bandit", "prices", ["--structure", "monotone"])],
)
def test_ask_commands(benchmark_against_baseline, tmp_path, command, table, options):
    path, state = EXAMPLES / f"{table}.csv", tmp_path / "test.npz"
    run_command(command, "new", state, path, *options)
    benchmark_against_baseline(
        "commands", f"`fastmnl {command} ask`", partial(run_command, command, "ask", state), *make_csv_baseline(path)
    )


def test_help(benchmark_against_baseline):
    benchmark_against_baseline(
        "commands",
        "`fastmnl --help`",
        partial(run_command, "--help"),
        "importing Numba and pandas",
        lambda: run_python("-c", "import numba, pandas"),
    )
