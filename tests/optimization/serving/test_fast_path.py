"""The kernel that builds its own result: reference counts, memory, threads, and the limits of what it serves."""

import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastmnl
from fastmnl.optimization.serving.fast_path import RESULT_OBJECTS, solve_arrays
from fastmnl.optimization.serving.request import MAX_ITEM_COUNT
from tests.support import catalogs
from tests.support.oracles import is_certified_optimal


def solve_without_fast_path(revenues, weights, capacity, effects=None):
    return fastmnl.optimize(revenues, weights, capacity, position_effects=effects, threads=1)


@pytest.mark.parametrize("effects", [None, np.array([1.0, 0.5, 0.7])])
@pytest.mark.parametrize("item_count", [1, 9, 40, 300, 5000])
def test_result_equals_that_of_general_path(item_count, effects):
    rng = np.random.default_rng(item_count)
    for capacity in (0, 1, 10, item_count - 1, item_count + 1, None):
        revenues, weights = catalogs.draw_retail(rng, item_count)
        best = solve_arrays(revenues, weights, capacity, effects)
        expected = solve_without_fast_path(revenues, weights, capacity, effects)
        assert best == expected == pickle.loads(pickle.dumps(best))
        assert best.contributions.tolist() == expected.contributions.tolist()
        assert (best.items.dtype, best.items.flags.owndata, type(best.revenue)) == (np.int64, True, float)


@pytest.mark.parametrize("item_count", [MAX_ITEM_COUNT, MAX_ITEM_COUNT + 1])
def test_capacity_is_unlimited_on_both_sides_of_size_limit(item_count):
    assert fastmnl.optimize(np.ones(item_count), np.full(item_count, 1e-6)).items.size == item_count


def test_calls_leak_no_reference_and_no_memory():
    revenues, weights = catalogs.draw_retail(np.random.default_rng(0), 5000)
    solvers = [fastmnl.Solver(revenues), fastmnl.Solver(revenues, position_effects=[1.0, 0.5])]
    candidates = np.arange(20)
    watched = [*RESULT_OBJECTS, weights, candidates, np.dtype(np.int64)]

    def serve_requests():
        for solver in solvers * 100:
            solver(weights)
            solver(weights[:20], candidates=candidates)
            assert solve_arrays(revenues, -weights, None, None) is None

    serve_requests()
    reference_counts = list(map(sys.getrefcount, watched))
    tracemalloc.start()
    try:
        serve_requests()
        leaked_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert list(map(sys.getrefcount, watched)) == reference_counts
    assert leaked_bytes < 2000  # One float per call would be 9,600 bytes.


@pytest.mark.parametrize("item_count", [50, 3000])
def test_concurrent_results_equal_serial_results(item_count):
    rng = np.random.default_rng(0)
    solver = fastmnl.Solver(rng.uniform(1, 9, item_count))
    requests = list(rng.random((400, item_count)) / item_count)
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(solver, requests)) == list(map(solver, requests))


@pytest.mark.parametrize(("item_count", "capacity"), [(100, 95), (1000, 900), (20_000, 1), (20_000, 30)])
@pytest.mark.parametrize("better_count", [0, 3, 200])
def test_ties_with_few_better_items(item_count, capacity, better_count):
    rng = np.random.default_rng(0)
    revenues, weights = np.ones(item_count), np.full(item_count, 0.1 / capacity)
    revenues[rng.integers(item_count, size=better_count)] += 1e-9
    best = solve_arrays(revenues, weights, capacity, None)
    assert best.items.tolist() == sorted(np.argsort(-revenues, kind="stable")[:capacity])
    assert is_certified_optimal(revenues, weights, best.revenue, capacity)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -1.0])
@pytest.mark.parametrize(("item_count", "capacity"), [(30, 20), (1000, 10), (20_000, 10)])
def test_invalid_weight_is_rejected_at_any_index(item_count, capacity, value):
    for revenue in (0.0, 1.0):
        for index in (0, 7, item_count // 2, item_count - 1):
            revenues, weights = np.ones(item_count), np.ones(item_count)
            revenues[index], weights[index] = revenue, value
            with pytest.raises(fastmnl.InputError, match=rf"weights\[{index}\]"):
                fastmnl.optimize(revenues, weights, capacity)
