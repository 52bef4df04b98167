"""Stable assortments over weekly reruns, ragged batches, and fits of many categories on a Dask cluster."""

import os
import signal
from contextlib import nullcontext
from functools import partial

import numpy as np
import pandas as pd
import pytest

import fastmnl
from bench.dask_cluster import start_dask_client
from bench.measure import format_seconds
from tests.support import catalogs

RERUN_COUNT = 26
CAPACITY = 6
COST_FRACTIONS = [0, 0.001, 0.0025, 0.005, 0.01]
"""The cost of one change, as a fraction of the first plan's profit per customer."""


def test_weekly_reruns(public_data, record_row):
    """Each week, refit to the last 52 weeks and plan the chain's assortment at the regular prices and costs."""
    sales = pd.read_csv(public_data / "orange-juice.csv.gz")
    fitted = []
    for week in range(sales.week.max() - RERUN_COUNT, sales.week.max() + 1):
        log = fastmnl.read_log(sales[sales.week.between(week - 51, week)])
        fitted.append(fastmnl.fit_demand(log, ["price", "item", "deal", "feat"]).apply(log))
    first, *optima = [fastmnl.optimize(catalog, capacity=CAPACITY) for catalog in fitted]
    change_counts = []
    for fraction in [*COST_FRACTIONS, None]:
        options = (
            {"max_additions": 0, "max_removals": 0} if fraction is None else {"change_cost": fraction * first.revenue}
        )
        plans = [first]
        for catalog in fitted[1:]:
            plans.append(
                fastmnl.optimize(catalog, capacity=CAPACITY, stability=fastmnl.Stability(plans[-1], **options))
            )
        assert all(plan.proven for plan in plans)
        counts = [len(plan.changes.added + plan.changes.removed) for plan in plans[1:]]
        losses = [1 - plan.revenue / optimum.revenue for plan, optimum in zip(plans[1:], optima, strict=True)]
        change_counts.append(sum(counts))
        row = {"Cost per change": "never change" if fraction is None else f"{fraction:.2%}"}
        row |= {"Weeks with a change": str(np.count_nonzero(counts)), "Additions and removals": str(sum(counts))}
        record_row("stability", row | {"Mean loss": f"{np.mean(losses):.2%}", "Worst week": f"{max(losses):.2%}"})
    assert change_counts[-2] < change_counts[0]


@pytest.mark.parametrize(("item_count", "capacity"), [(500, 20), (10_000, 50)])
def test_stable_solve(item_count, capacity, benchmark_against_baseline):
    rng = np.random.default_rng(0)
    revenues, weights = catalogs.draw_retail(rng, item_count)
    previous = fastmnl.optimize(revenues, weights * rng.lognormal(0, 0.5, item_count), capacity)
    stability = fastmnl.Stability(previous, change_cost=0.02 * previous.revenue / capacity)

    def solve(**options):
        return fastmnl.optimize(revenues, weights, capacity, stability=stability, **options)

    # A redundant rule selects the search that other models use.
    search = partial(solve, rules=fastmnl.Rule(at_most=capacity))
    searched = search()
    assert searched.net_revenue - 1e-9 <= solve().net_revenue <= searched.upper_bound + 1e-9
    case = f"{item_count:,} items, capacity {capacity}"
    benchmark_against_baseline("stable-solve", case, solve, "general search", search)


@pytest.mark.parametrize("form", ["lists", "offsets"])
@pytest.mark.parametrize("max_length", [40, 1000])
def test_ragged_rows(max_length, form, benchmark_against_baseline):
    rng = np.random.default_rng(0)
    rows = [catalogs.draw_retail(rng, length) for length in rng.integers(1, max_length, 10_000)]
    revenues, weights = map(list, zip(*rows, strict=True))
    capacities = rng.integers(1, 20, len(rows)).tolist()
    offsets, concatenated = np.cumsum([0, *map(len, weights)]), [*map(np.concatenate, (revenues, weights))]
    calls = {
        "lists": lambda: fastmnl.optimize_batch(revenues, weights, capacities),
        "offsets": lambda: fastmnl.optimize_batch(*concatenated, capacities, offsets=offsets),
    }

    def run_loop():
        return [*map(fastmnl.optimize, revenues, weights, capacities, strict=True)]

    assert calls[form]().revenue.tolist() == [best.revenue for best in run_loop()]
    case = f"10,000 rows of under {max_length:,} items, as {form}"
    benchmark_against_baseline("ragged", case, calls[form], "loop over `optimize`", run_loop)


def fit_categories(directory, **options):
    return fastmnl.fit_demands(directory / "ta-feng.csv.gz", "category", ["price", "item"], per_item=True, **options)


@pytest.mark.parametrize(("label", "threads"), [("serial", 1), ("2 threads", 2), ("2 Dask workers", None)])
def test_category_fit_time(benchmark_call, record_row, public_data, label, threads):
    with nullcontext() if threads else start_dask_client() as client:
        fit = partial(fit_categories, public_data, threads=threads, executor=client)
        demands, seconds = benchmark_call("categories", fit, rounds=3)
    assert (len(demands), demands.failures) == (20, {})
    record_row("categories", {"Fit of 20 categories": label, "Time": format_seconds(seconds)})


def test_categories_match_serial_run_when_a_worker_is_killed(public_data):
    def plan_categories(progress=None, **options):
        demands = fit_categories(public_data, progress=progress, **options)
        return demands, fastmnl.optimize_categories(demands.catalog, demands, 10, **options)

    expected = plan_categories(threads=1)
    assert plan_categories(threads=2) == expected
    with start_dask_client() as client:
        process_ids = [min(client.run(os.getpid).values())]

        def kill_worker(finished_count, _):
            if finished_count == 3:
                os.kill(process_ids.pop(), signal.SIGKILL)

        assert plan_categories(kill_worker, executor=client) == expected
    assert not process_ids
