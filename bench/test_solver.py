"""Run time of the MNL assortment and pricing solvers on arrays."""

from itertools import cycle
from statistics import geometric_mean

import numpy as np
import pytest

import fastmnl
from bench.measure import format_family, format_ratio, format_seconds, measure_median_times
from bench.numba_baseline import solve_heap_dinkelbach, solve_ranking_dinkelbach
from bench.numpy_baselines import solve_dinkelbach, solve_pricing_newton
from bench.streams import STREAMS, draw_bestsellers, draw_embeddings, draw_hotels, get_request_count
from tests.support import catalogs
from tests.support.oracles import solve_linear_program

NUMPY = "NumPy Dinkelbach"
NUMBA = "Numba Dinkelbach"


def draw_catalog(family, item_count):
    return family(np.random.default_rng(2027), item_count)


def draw_catalogs(family, item_count, count=None):
    rng = np.random.default_rng(2027)
    return [family(rng, item_count) for _ in range(count or get_request_count(item_count))]


@pytest.fixture
def benchmark_on_problems(benchmark_against_baseline):
    """Return a function that times `function` and `baseline`, each over all of `problems`."""

    def run_benchmark(table, case, problems, function, baseline_name, baseline, target=None):
        def make_loop(function):
            def solve_all():
                for problem in problems:
                    function(*problem)

            return solve_all

        benchmark_against_baseline(
            table, case, make_loop(function), baseline_name, make_loop(baseline), target, call_count=len(problems)
        )

    return run_benchmark


def make_request_loop(function, requests):
    def solve_all():
        for weights in requests:
            function(weights)

    return solve_all


@pytest.fixture
def time_streams(benchmark_call):
    """Return a function that times a Numba baseline, a `Solver` and `optimize` on (revenues, requests) pairs.

    It returns the seconds per request, shape (3, len(streams)). The `Solver` on all streams is the test's entry.
    """

    def run_benchmark(table, streams, capacity, effects=None):
        peer, limit = (solve_heap_dinkelbach, capacity) if effects is None else (solve_ranking_dinkelbach, effects)
        optimize = fastmnl.optimize
        solver_loops, seconds = [], []
        for revenues, requests in streams:
            solver = fastmnl.Solver(revenues, capacity, position_effects=effects)
            for weights in requests[:8]:
                assert solver(weights).revenue == pytest.approx(peer(revenues, weights, limit)[1])

            # Each loop makes its call directly, because a wrapper would add 5% to the baseline's time.
            def run_baseline(revenues=revenues, requests=requests):
                for weights in requests:
                    peer(revenues, weights, limit)

            def run_optimize(revenues=revenues, requests=requests):
                for weights in requests:
                    optimize(revenues, weights, capacity, position_effects=effects)

            solver_loops.append(make_request_loop(solver, requests))
            loop_seconds = measure_median_times(run_baseline, solver_loops[-1], run_optimize, min_call_count=5)
            seconds.append(np.array(loop_seconds) / len(requests))
        call_count = sum(len(requests) for _, requests in streams)
        benchmark_call(table, lambda: [loop() for loop in solver_loops], call_count=call_count, rounds=5)
        return np.transpose(seconds)

    return run_benchmark


def draw_streams(item_count):
    return [stream(np.random.default_rng(2027), item_count) for stream in STREAMS]


def build_speedup_row(item_count, capacity, seconds):
    baseline_seconds, solver_seconds, optimize_seconds = seconds
    return {
        "N": f"{item_count:,}",
        "K": f"{capacity:,}",
        NUMBA: format_seconds(geometric_mean(baseline_seconds)),
        "`Solver`": format_seconds(geometric_mean(solver_seconds)),
        "Speedup of `Solver`": format_speedups(baseline_seconds / solver_seconds),
        "Speedup of `optimize`": format_speedups(baseline_seconds / optimize_seconds),
    }


def format_speedups(speedups):
    return f"{format_ratio(geometric_mean(speedups))} ({format_ratio(min(speedups))} to {format_ratio(max(speedups))})"


@pytest.mark.parametrize(
    ("item_count", "capacity", "target"),
    [
        (3, 2, 1),
        (10, 5, 1),
        (30, 5, 1),
        (30, 10, 1),
        (100, 10, 2),
        (100, 95, 2),
        (1000, 10, 2),
        (1000, 990, 2),
        (10**4, 10, 2),
        (10**4, 100, 2),
        (10**5, 100, 2),
        (10**6, 10, 4),
        (10**6, 100, 4),
        (10**6, 10**4, 4),
    ],
)
def test_request_streams(record_row, time_streams, item_count, capacity, target):
    seconds = time_streams("solver", draw_streams(item_count), capacity)
    record_row("solver", build_speedup_row(item_count, capacity, seconds) | {"Target": f"{target}x, {target / 2}x"})


@pytest.mark.parametrize(("item_count", "capacity"), [(3, 2), (100, 10), (100, 95), (1000, 10), (10**6, 100)])
def test_held_out_stream(record_row, time_streams, item_count, capacity):
    streams = [draw_hotels(np.random.default_rng(seed), item_count) for seed in range(3)]
    seconds = time_streams("solver-held-out", streams, capacity)
    record_row("solver-held-out", build_speedup_row(item_count, capacity, seconds))


@pytest.mark.parametrize(("item_count", "position_count"), [(100, 10), (500, 10), (500, 30), (10**5, 10)])
def test_positions(record_row, time_streams, item_count, position_count):
    effects = 1 / np.log2(np.arange(position_count) + 2)
    seconds = time_streams("solver-positions", draw_streams(item_count), position_count, effects)
    record_row("solver-positions", build_speedup_row(item_count, position_count, seconds) | {"Target": "2x"})


def sort_by_revenue(revenues, requests):
    order = np.argsort(revenues)
    return revenues[order], [weights[order] for weights in requests]


def sort_by_weight(revenues, requests):
    return revenues, [-np.sort(-weights) for weights in requests]


def sort_best_first(revenues, requests):
    return -np.sort(-revenues), sort_by_weight(revenues, requests)[1]


def round_to_three_levels(revenues, requests):
    def round_values(values):
        return np.quantile(values, [1 / 6, 1 / 2, 5 / 6])[np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values)]

    return round_values(revenues), list(map(round_values, requests))


def make_identical(revenues, requests):
    return np.full_like(revenues, revenues.mean()), [np.full_like(weights, weights.mean()) for weights in requests]


ORDERS = {
    "rising revenues": sort_by_revenue,
    "falling weights": sort_by_weight,
    "both falling": sort_best_first,
    "three revenues and weights": round_to_three_levels,
    "identical items": make_identical,
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("item_count", "capacity"), [(20, 5), (100, 10), (1000, 10), (1000, 900), (10**5, 100)])
def test_order_and_ties(record_row, time_streams, order, item_count, capacity):
    streams = [ORDERS[order](revenues, requests[:500]) for revenues, requests in draw_streams(item_count)]
    row = build_speedup_row(item_count, capacity, time_streams("solver-order", streams, capacity))
    record_row("solver-order", {"Input": order, **row, "Target": "1x"})


@pytest.mark.parametrize(
    ("item_count", "capacity", "group_count", "limit"),
    [
        (100, 10, 20, 1),
        (100, 10, 10, 2),
        (10**4, 100, 20, 2),
        (10**4, 100, 2000, 1),
        (10**6, 100, 20, 1),
        (10**6, 100, 1000, 2),
        (10**6, 10**4, 200_000, 1),
    ],
)
def test_groups(benchmark_on_problems, item_count, capacity, group_count, limit):
    problems = draw_catalogs(catalogs.draw_retail, item_count, count=min(200, max(2, 10**6 // item_count)))
    groups = np.random.default_rng(1).integers(group_count, size=item_count)

    def run_fastmnl(revenues, weights):
        return fastmnl.optimize(revenues, weights, capacity, groups=groups, group_limits=limit)

    def run_baseline(revenues, weights):
        return solve_dinkelbach(revenues, weights, capacity, groups, limit)

    assert run_fastmnl(*problems[0]).revenue == pytest.approx(run_baseline(*problems[0])[1])
    case = f"N = {item_count:,}, K = {capacity:,}, {limit} each from {group_count:,} groups"
    benchmark_on_problems("solver-groups", case, problems, run_fastmnl, NUMPY, run_baseline, 5)


@pytest.mark.parametrize(("item_count", "capacity"), [(100, 10), (10**6, 100)])
def test_numpy(benchmark_on_problems, item_count, capacity):
    revenues, requests = draw_embeddings(np.random.default_rng(2027), item_count)
    problems = [(revenues, weights, capacity) for weights in requests]
    benchmark_on_problems(
        "solver-other",
        f"`optimize`, N = {item_count:,}, K = {capacity}",
        problems,
        fastmnl.optimize,
        NUMPY,
        solve_dinkelbach,
        5,
    )


@pytest.mark.parametrize("stream", [draw_bestsellers, draw_embeddings])
def test_large_capacity(benchmark_on_problems, stream):
    """The weights are normalized so that the cardinality constraint binds."""
    revenues, requests = stream(np.random.default_rng(2027), 10**6)
    problems = [(revenues, weights / weights.sum(), 500_000) for weights in requests[:4]]
    assert fastmnl.optimize(*problems[0]).items.size == 500_000
    benchmark_on_problems(
        "solver-other",
        f"`optimize`, N = 1,000,000, K = 500,000, {format_family(stream)}",
        problems,
        fastmnl.optimize,
        NUMPY,
        solve_dinkelbach,
        5,
    )


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize(
    ("dtype", "keyword"), [("float64", "weights"), ("float32", "weights"), ("float32", "utilities")]
)
def test_against_memory_bandwidth(benchmark_against_baseline, stream, dtype, keyword):
    revenues, requests = stream(np.random.default_rng(2027), 10**7)
    revenues = revenues.astype(dtype)
    transform = np.asarray if keyword == "weights" else lambda weights: np.log(weights + 1e-30)
    inputs = cycle([transform(weights).astype(dtype) for weights in requests[:4]])
    benchmark_against_baseline(
        "solver-other",
        f"`optimize`, {dtype} {keyword}, N = 10,000,000, K = 100, {format_family(stream)}",
        lambda: fastmnl.optimize(revenues, capacity=100, **{keyword: next(inputs)}),
        "one read (dot product)",
        lambda: revenues @ next(inputs),
        1 / 1.5,
    )


@pytest.mark.parametrize("item_count", [1000, 10_000])
def test_linear_program(benchmark_against_baseline, item_count):
    revenues, weights = draw_catalog(catalogs.draw_uniform, item_count)
    benchmark_against_baseline(
        "solver-other",
        f"`optimize`, N = {item_count:,}, K = 10",
        lambda: fastmnl.optimize(revenues, weights, 10),
        "HiGHS linear program",
        lambda: solve_linear_program(revenues, weights, 10),
        1000,
    )


@pytest.mark.parametrize("item_count", [100, 10**6])
def test_utilities(benchmark_on_problems, item_count):
    revenues, requests = draw_embeddings(np.random.default_rng(2027), item_count)
    solver = fastmnl.Solver(revenues, 10)
    benchmark_on_problems(
        "solver-other",
        f"`Solver` with utilities, N = {item_count:,}, K = 10",
        [(np.log(weights),) for weights in requests],
        lambda utilities: solver(utilities=utilities),
        f"`numpy.exp`, {NUMBA}",
        lambda utilities: solve_heap_dinkelbach(revenues, np.exp(utilities), 10),
    )


@pytest.mark.parametrize("item_count", [100, 10**6])
def test_availability(benchmark_on_problems, item_count):
    rng = np.random.default_rng(2027)
    revenues, requests = draw_embeddings(rng, item_count)
    solver = fastmnl.Solver(revenues, 10)
    benchmark_on_problems(
        "solver-other",
        f"`Solver` with 70% available, N = {item_count:,}, K = 10",
        [(weights, rng.random(item_count) < 0.7) for weights in requests],
        lambda weights, available: solver(weights, available=available),
        f"masked weights, {NUMBA}",
        lambda weights, available: solve_heap_dinkelbach(revenues, weights * available, 10),
    )


def test_batch(benchmark_against_baseline):
    revenues, requests = draw_embeddings(np.random.default_rng(2027), 100)
    weights = np.tile(requests, (5, 1))
    benchmark_against_baseline(
        "solver-other",
        "`optimize_batch`, 10,000 customers, N = 100, K = 10",
        lambda: fastmnl.optimize_batch(revenues, weights, 10),
        f"loop over {NUMBA}",
        lambda: [solve_heap_dinkelbach(revenues, row, 10) for row in weights],
    )


@pytest.mark.parametrize("item_count", [100, 10**6])
def test_prices(benchmark_on_problems, item_count):
    rng = np.random.default_rng(1)
    count = min(200, max(2, 10**6 // item_count))
    problems = [
        (rng.random(item_count), rng.normal(size=item_count), rng.uniform(0.5, 2, item_count), 10) for _ in range(count)
    ]
    assert fastmnl.optimize_prices(*problems[0]).profit == pytest.approx(solve_pricing_newton(*problems[0]))
    case = f"`optimize_prices`, N = {item_count:,}, K = 10"
    benchmark_on_problems(
        "solver-other", case, problems, fastmnl.optimize_prices, "NumPy Newton", solve_pricing_newton, 2
    )


@pytest.mark.parametrize("size", [10, 10**5])
def test_expected_revenue(benchmark_against_baseline, size):
    revenues, weights = draw_catalog(catalogs.draw_uniform, 10 * size)
    items = np.arange(0, 10 * size, 10)

    def compute_with_numpy():
        offered_weights = weights[items]
        return revenues[items] @ offered_weights / (1 + offered_weights.sum())

    case = f"`expected_revenue` of {size:,} items"
    benchmark_against_baseline(
        "solver-other",
        case,
        lambda: fastmnl.expected_revenue(revenues, weights, items),
        "NumPy formula, unchecked",
        compute_with_numpy,
    )
