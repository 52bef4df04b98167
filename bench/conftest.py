"""Fixtures that time fastmnl with pytest-benchmark and collect the tables and plots of the docs.

`pytest bench` prints the tables. `pytest bench --write-docs` also writes each one into the page of docs/ that
holds `<!-- table:NAME -->` and `<!-- /table -->`, updates the README's headline figures, and saves the plots in
docs/img/. `-m speed` selects the tests that use the `benchmark` fixture, and `-m statistical` the others.
"""

import math
import multiprocessing
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import pytest

from bench.headlines import build_headline_rows
from bench.measure import MemoryMeter, format_ratio, format_seconds, measure_median_time, time_call
from bench.tables import DOCS, format_markdown_table, write_table
from tests.conftest import public_data  # noqa: F401

TABLES = defaultdict(list)
TARGET_COLUMN = "Target"
"""The name of a column that is printed, but omitted from the docs."""
MIN_ROUND_COUNT = 3
MIN_ROUND_SECONDS = 1e-3


class Timing(NamedTuple):
    result: Any
    seconds: float
    """The median time of one call."""


class PerCallTimer:
    """A clock for pytest-benchmark that gives the time per call of a function that loops over `call_count` inputs."""

    call_count = 1

    def __call__(self):
        return time.perf_counter() / self.call_count


TIMER_KEY = pytest.StashKey[PerCallTimer]()


def pytest_addoption(parser):
    parser.addoption("--write-docs", action="store_true", help="write the tables and plots into docs/")


def pytest_configure(config):
    config.addinivalue_line("markers", "speed: measures run time, and needs an idle machine")
    config.addinivalue_line("markers", "statistical: measures the quality of results, and times nothing")
    if config.getoption("--write-docs") and config.getoption("benchmark_disable"):
        raise pytest.UsageError("--write-docs needs the timings that --benchmark-disable skips")


def pytest_itemcollected(item):
    is_timed = "benchmark" in item.fixturenames or item.get_closest_marker("speed")
    item.add_marker("speed" if is_timed else "statistical")
    if "benchmark_call" in item.fixturenames:
        item.stash[TIMER_KEY] = PerCallTimer()
        item.add_marker(pytest.mark.benchmark(timer=item.stash[TIMER_KEY]), append=False)


@pytest.fixture
def benchmark_call(benchmark, request):
    """Return a function that times `function` as this test's one pytest-benchmark entry, and returns a `Timing`.

    `setup` runs untimed before each call, and returns a tuple of arguments. `call_count` is the number of calls that
    `function` makes in a loop. A slow function should set `rounds`, which skips the warm-up and calibration calls.
    """

    def run_benchmark(table, function, *, setup=None, call_count=1, rounds=None):
        def call_with_setup():
            return function(*setup()) if setup else function()

        if benchmark.disabled:
            result, seconds = time_call(benchmark, call_with_setup)
            return Timing(result, seconds / call_count)
        iterations = 1
        if rounds is None:
            call_with_setup()
            seconds = time_call(call_with_setup)[1]
            iterations = 1 if setup else math.ceil(MIN_ROUND_SECONDS / seconds)
            max_seconds = float(request.config.getoption("benchmark_max_time"))
            rounds = max(MIN_ROUND_COUNT, int(max_seconds / (seconds * iterations)))
        benchmark.group = table
        request.node.stash[TIMER_KEY].call_count = call_count
        result = benchmark.pedantic(
            function, setup=setup and (lambda: (setup(), {})), rounds=rounds, iterations=iterations
        )
        return Timing(result, benchmark.stats["median"])

    return run_benchmark


@pytest.fixture
def record_row():
    """Return a function that appends `row`, a dict from column name to text, to the named table.

    With `key_columns`, the row is merged into an earlier one that is equal in those columns.
    """

    def append_row(table, row, key_columns=()):
        for earlier_row in TABLES[table] if key_columns else ():
            if all(earlier_row[name] == row[name] for name in key_columns):
                earlier_row.update(row)
                return
        TABLES[table].append(row)

    return append_row


@pytest.fixture
def record_comparison(benchmark, record_row):
    """Return a function that appends a table row with the seconds of `benchmark_call` and those of a baseline."""

    def append_comparison(table, case, fastmnl_seconds, baseline_name, baseline_seconds, target=None):
        benchmark.extra_info.setdefault("baseline_seconds", {})[baseline_name] = baseline_seconds
        record_row(table, _build_comparison_row(case, fastmnl_seconds, baseline_name, baseline_seconds, target))

    return append_comparison


@pytest.fixture
def benchmark_against_baseline(benchmark_call, record_comparison):
    """Return a function that times `function` and `baseline`, each of which makes `call_count` calls."""

    def run_benchmark(table, case, function, baseline_name, baseline, target=None, call_count=1, rounds=None):
        seconds = benchmark_call(table, function, call_count=call_count, rounds=rounds).seconds
        record_comparison(table, case, seconds, baseline_name, measure_median_time(baseline) / call_count, target)

    return run_benchmark


@pytest.fixture
def benchmark_scaling(benchmark_call):
    """Return a function that measures `prepare(size)()` at two sizes, of which the first is this test's entry.

    It returns the seconds and the added peak bytes at each size. The second size is called once.
    """

    def run_benchmark(table, prepare, small_size, large_size):
        meter = MemoryMeter()
        small_seconds = benchmark_call(table, prepare(small_size), setup=meter.reset, rounds=MIN_ROUND_COUNT).seconds
        small_bytes = meter.read_added_bytes()
        function = prepare(large_size)
        meter.reset()
        large_seconds = time_call(function)[1]
        return (small_seconds, large_seconds), (small_bytes, meter.read_added_bytes())

    return run_benchmark


def _build_comparison_row(case, fastmnl_seconds, baseline_name, baseline_seconds, target):
    row = {
        "Case": case,
        "fastmnl": format_seconds(fastmnl_seconds),
        "Baseline": baseline_name,
        "Baseline time": format_seconds(baseline_seconds),
    }
    return row | {
        "Speedup": format_ratio(baseline_seconds / fastmnl_seconds),
        TARGET_COLUMN: f"{target:,g}x" if target else "",
    }


@pytest.fixture
def pool():
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.fixture
def plot_directory(request, tmp_path):
    return DOCS / "img" if request.config.getoption("--write-docs") else tmp_path


def pytest_terminal_summary(terminalreporter, config):
    for name, rows in TABLES.items():
        terminalreporter.write(f"\n{name}\n{format_markdown_table(rows)}")
    if config.getoption("--write-docs"):
        for name, rows in TABLES.items():
            write_table(name, [row | {TARGET_COLUMN: ""} for row in rows])
        write_table("headlines", build_headline_rows())
