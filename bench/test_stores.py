"""Plans for a chain: speed against pandas, optimality gaps, brute force, and a Dask cluster."""

import os
import signal
from functools import partial

import pytest

import fastmnl
from bench.dask_cluster import start_dask_client
from bench.measure import format_seconds, measure_median_time
from tests.support import chains

STORE_COUNT, ITEM_COUNT, CAPACITY, CORE_SIZE = 5000, 500, 20, 12
MAX_CORE_GAP = 0.005


@pytest.mark.parametrize("string_names", [True, False])
def test_frame_to_named_assortments(string_names, benchmark_call, record_row):
    frame = chains.build_chain_frame(STORE_COUNT, ITEM_COUNT, 0, string_names=string_names)
    _, seconds = benchmark_call(
        "stores-speed",
        lambda: [best.names for best in fastmnl.optimize_stores(frame, capacity=CAPACITY).assortments.values()],
    )
    baseline_seconds = measure_median_time(lambda: frame.groupby(["store", "item"]).sum())
    row = {"Names": "strings" if string_names else "integers", "fastmnl": format_seconds(seconds)}
    row |= {"pandas groupby": format_seconds(baseline_seconds), "Time ratio": f"{seconds / baseline_seconds:.2f}"}
    record_row("stores-speed", row | {"Target": "at most 2"})


@pytest.mark.parametrize("family", [*chains.FAMILIES, "independent"])
def test_core_gaps(family, benchmark_call, record_row):
    frame = chains.build_chain_frame(STORE_COUNT, ITEM_COUNT, 1, family)
    solve = partial(fastmnl.optimize_stores, frame, capacity=CAPACITY)
    plan, seconds = benchmark_call("stores-gaps", partial(solve, core_size=CORE_SIZE), rounds=3)
    row = {"Family": family, "Cost of the core": f"{1 - plan.total_revenue / solve().total_revenue:.2%}"}
    row |= {"Core gap": f"{plan.gap:.3%}", "Core time": format_seconds(seconds)}
    record_row("stores-gaps", row | {"Target": f"core gap at most {MAX_CORE_GAP:.1%}"}, key_columns=["Family"])
    # The relaxation itself is too weak where the stores have nothing in common.
    assert plan.gap <= MAX_CORE_GAP or family == "independent"


@pytest.mark.parametrize("family", [*chains.FAMILIES, "independent"])
def test_cluster_gaps(family, benchmark_call, record_row):
    frame = chains.build_chain_frame(STORE_COUNT, ITEM_COUNT, 1, family)
    solve = partial(fastmnl.optimize_stores, frame, capacity=CAPACITY, max_assortments=5)
    plan, seconds = benchmark_call("stores-gaps", solve, rounds=3)
    row = {"Family": family, "Gap with 5 assortments": f"{plan.gap:.1%}", "Time": format_seconds(seconds)}
    record_row("stores-gaps", row, key_columns=["Family"])


@pytest.mark.parametrize("family", [*chains.FAMILIES, "independent"])
def test_default_plans_match_brute_force(family):
    for seed in range(100, 120):
        frame = chains.build_chain_frame(5, 9, seed, family).assign(capacity=4)
        _, subsets, values = chains.enumerate_store_values(frame)
        expected = chains.find_best_core_total(subsets, values, 3), chains.find_best_cluster_total(values, 2)
        plans = fastmnl.optimize_stores(frame, core_size=3), fastmnl.optimize_stores(frame, max_assortments=2)
        assert [plan.total_revenue for plan in plans] == pytest.approx(expected, rel=1e-9)
        assert [plan.upper_bound for plan in plans] == pytest.approx(expected, rel=1e-9)


def test_dask_matches_serial_run_when_a_worker_is_killed(public_data):
    log = fastmnl.read_log(public_data / "orange-juice.csv.gz")
    demand = fastmnl.fit_demand(log, ["price", "item"])
    keywords = {"capacity": 9, "price_zones": "store", "max_change": 0.1, "endings": 0.09, "price_step": 0.1}
    expected = fastmnl.optimize_stores(log, demand, threads=1, **keywords)
    with start_dask_client() as client:
        process_ids = [min(client.run(os.getpid).values())]

        def kill_worker(finished_count, _):
            if finished_count and process_ids:
                os.kill(process_ids.pop(), signal.SIGKILL)

        plan = fastmnl.optimize_stores(log, demand, executor=client, progress=kill_worker, **keywords)
    assert not process_ids
    assert plan == expected
    assert plan.to_frame().equals(expected.to_frame())
