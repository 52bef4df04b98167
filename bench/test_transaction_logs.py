"""From transaction logs to an assortment: revenue loss, confidence interval coverage and run time."""

import re
import shutil
import time
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import fastmnl
from bench.measure import format_seconds, run_python
from tests.support.transaction_logs import (
    FIRST_DAY,
    draw_lognormal,
    draw_long_tail,
    draw_slow_movers,
    simulate_priced_panel,
    simulate_store,
)

SCENARIOS = {
    "long tail": lambda rng: simulate_store(rng, draw_long_tail),
    "lognormal": lambda rng: simulate_store(rng, draw_lognormal),
    "mostly slow movers": lambda rng: simulate_store(rng, draw_slow_movers),
    "long tail, weekly demand shocks": lambda rng: simulate_store(rng, draw_long_tail, shock_sigma=0.3),
    "lognormal, four stores of 125 visitors": lambda rng: simulate_store(
        rng, draw_lognormal, store_count=4, visitor_count=125
    ),
    "lognormal, 50% listed late and 15% out of stock": lambda rng: simulate_store(
        rng, draw_lognormal, late_listing_rate=0.5, stockout_rate=0.15
    ),
}
CAPACITY = 30


@pytest.mark.parametrize("name", SCENARIOS)
def test_revenue_loss(record_row, name):
    losses = {"Daily sales, visitor counts": [], "Order lines, a no-purchase share": [], "Missing rows as zeros": []}
    for seed in range(100, 110):
        rng = np.random.default_rng(seed)
        store = SCENARIOS[name](rng)
        no_purchase_share = 1 - store.daily.quantity.sum() / store.footfall.visitors.sum()
        demands = [
            fastmnl.fit_demand(fastmnl.read_log(store.daily, footfall=store.footfall)),
            fastmnl.fit_demand(store.lines(rng), no_purchase_share=no_purchase_share),
            fastmnl.fit_demand(fastmnl.read_log(store.daily, footfall=store.footfall, missing_rows="zero")),
        ]
        optimal_revenue = fastmnl.optimize(store.catalog, capacity=CAPACITY).revenue
        for method_losses, demand in zip(losses.values(), demands, strict=True):
            assortment = fastmnl.optimize(store.catalog[["item", "revenue"]], demand, CAPACITY)
            method_losses.append(1 - fastmnl.expected_revenue(store.catalog, items=assortment.names) / optimal_revenue)
    record_row(
        "transaction-loss",
        {"Scenario": name}
        | {column_name: f"{np.mean(method_losses):.2%}" for column_name, method_losses in losses.items()},
    )


def simulate_daily_sales(rng, day_count=182, visitor_count=2000, shock_sigma=0.3):
    """Simulate daily sales of six items, with weekly prices and weekly utility shocks."""
    weeks = (np.arange(day_count) + rng.integers(7)) // 7
    prices = rng.uniform(1, 3, (weeks.max() + 1, 6)).round(2)[weeks]
    weights = 0.2 * np.exp(rng.normal(0, shock_sigma, (weeks.max() + 1, 6))[weeks] - prices)
    probabilities = np.column_stack([weights, np.ones(day_count)]) / (1 + weights.sum(axis=1, keepdims=True))
    quantities = rng.multinomial(visitor_count, probabilities)[:, :6]
    log = {"day": np.repeat(range(day_count), 6), "item": list("abcdef") * day_count, "price": prices.ravel()}
    return pd.DataFrame(log).assign(units=quantities.ravel(), customers=visitor_count)


def is_covered(demand, true_values):
    low, high = demand.intervals.T
    return (low < true_values) & (true_values < high)


@pytest.mark.parametrize("case", ["daily sales", "weekly sales", "people", "people and weeks"])
def test_coverage_of_effects(record_row, case):
    """The model is misspecified, so the target is the pseudo-true value: the estimate from a log 100 times as large."""
    rng = np.random.default_rng(2027)

    def draw_log(scale=1):
        if "people" in case:
            panel = simulate_priced_panel(rng, week_sigma=0.3 if "weeks" in case else 0)
            return panel(people=150 * scale, weeks=26 * scale)
        log = simulate_daily_sales(rng, day_count=182 * scale)
        if case == "daily sales":
            return log
        return log[log.day % 7 == 0].assign(week=log.day // 7).drop(columns="day")

    true_values = fastmnl.fit_demand(draw_log(100), ["price", "item"], model="mnl").estimates
    covered = np.array(
        [is_covered(fastmnl.fit_demand(draw_log(), ["price", "item"], model="mnl"), true_values) for _ in range(1000)]
    )
    shock_level = {"people": "person", "people and weeks": "person and week"}.get(case, "week")
    log = "choices of 150 people in 26 weeks" if "people" in case else f"{case} of 6 items in 26 weeks"
    row = {
        "Log": log,
        "Demand varies by": shock_level,
        "Estimate": "price effect",
        "Coverage": f"{covered[:, 0].mean():.1%}",
    }
    record_row("fit-coverage", row)
    record_row("fit-coverage", row | {"Estimate": "item effects", "Coverage": f"{covered[:, 1:].mean():.1%}"})


@pytest.mark.parametrize("has_stockouts", [False, True])
def test_coverage_of_weights(record_row, has_stockouts):
    covered = []
    for seed in range(100, 110):
        rng = np.random.default_rng(seed)
        store = simulate_store(
            rng,
            draw_lognormal,
            shock_sigma=0.3,
            late_listing_rate=0.2 * has_stockouts,
            stockout_rate=0.05 * has_stockouts,
        )
        demand = fastmnl.fit_demand(fastmnl.read_log(store.daily, footfall=store.footfall))
        covered += is_covered(demand, store.catalog.set_index("item").weight[demand.names].to_numpy()).tolist()
    log = "transaction log of 300 items" + (", with late listings and stockouts" if has_stockouts else "")
    record_row(
        "fit-coverage",
        {"Log": log, "Demand varies by": "week", "Estimate": "weights", "Coverage": f"{np.mean(covered):.1%}"},
    )


def write_transactions(directory, line_count, item_count, store_count, file_format):
    """Write catalog.csv, and a log as one CSV file or as Parquet partitioned by date. Return the log's name."""
    rng = np.random.default_rng(2027)
    weights = draw_long_tail(rng, item_count)
    items = rng.choice(item_count, line_count, p=weights / weights.sum())
    names = pa.array([f"SKU{index:06}" for index in range(item_count)])
    prices = rng.lognormal(1.5, 0.5, item_count).round(2)
    dates = pa.array((FIRST_DAY + np.arange(365)).astype(str))
    days = np.sort(rng.integers(0, 365, line_count))
    lines = {"date": dates.take(days), "order": np.arange(line_count) // 3}
    if store_count > 1:
        lines["store"] = rng.integers(0, store_count, line_count)
    lines |= {"item": names.take(items), "quantity": rng.choice([1, 1, 1, 2, 3], line_count), "price": prices[items]}
    pa.csv.write_csv(pa.table({"item": names, "revenue": prices}), directory / "catalog.csv")
    if file_format == "parquet":
        table = pa.table(lines).drop_columns("date")
        for date, (start, stop) in zip(dates, pairwise(np.searchsorted(days, np.arange(366))), strict=True):
            partition = directory / "transactions" / f"date={date}"
            partition.mkdir(parents=True)
            pa.parquet.write_table(table[start:stop], partition / "part-0.parquet")
        return "transactions"
    pa.csv.write_csv(pa.table(lines), directory / "transactions.csv", pa.csv.WriteOptions(quoting_style="none"))
    return "transactions.csv"


def measure_process(script, directory):
    """Run `script` in a subprocess. Return its wall and CPU seconds, including startup, and its peak RSS bytes."""
    report = "import time; print(time.process_time(), open('/proc/self/status').read())"
    start = time.perf_counter()
    output = run_python("-c", f"{script}\n{report}", cwd=directory).stdout
    seconds = time.perf_counter() - start
    return seconds, float(output.split()[0]), int(re.search(r"VmHWM:\s+(\d+)", output)[1]) * 1024


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("line_count", "item_count", "store_count"), [(10**6, 300, 1), (10**7, 300, 1), (10**7, 5000, 1), (10**7, 1000, 20)]
)
def test_file_to_assortment_time(
    benchmark_call, record_row, tmp_path, line_count, item_count, store_count, file_format
):
    log_name = write_transactions(tmp_path, line_count, item_count, store_count, file_format)
    fastmnl_script = (
        f"import fastmnl; demand = fastmnl.fit_demand({log_name!r}, no_purchase_share=0.7); "
        "fastmnl.optimize('catalog.csv', demand, 50)"
    )
    pandas_script = f"import pandas; pandas.read_{file_format}({log_name!r}).groupby(['date', 'item']).quantity.sum()"
    runs = []
    benchmark_call("transaction-speed", lambda: runs.append(measure_process(fastmnl_script, tmp_path)), rounds=3)
    seconds, cpu_seconds, memory = np.median(runs, axis=0)
    pandas_runs = [measure_process(pandas_script, tmp_path) for _ in runs]
    pandas_seconds, pandas_cpu_seconds, pandas_memory = np.median(pandas_runs, axis=0)
    shutil.rmtree(tmp_path)
    record_row(
        "transaction-speed",
        {
            "Lines, items, stores": f"{line_count:,}; {item_count:,}; {store_count}",
            "Format": "CSV" if file_format == "csv" else "Parquet, by date",
            "File to assortment": format_seconds(seconds),
            "pandas read and groupby": format_seconds(pandas_seconds),
            "Ratio": f"{seconds / pandas_seconds:.2f}",
            "CPU time ratio": f"{cpu_seconds / pandas_cpu_seconds:.2f}",
            "Memory": f"{memory / 1e9:.2f} GB",
            "pandas memory": f"{pandas_memory / 1e9:.2f} GB",
        },
    )
