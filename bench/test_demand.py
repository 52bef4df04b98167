"""The period model: forecasts of real sales, gains in simulated stores, and run time.

The raw Ta Feng log is read from the path in the environment variable TA_FENG, if that is set.
"""

import os
from functools import partial

import numpy as np
import pandas as pd
import pytest

import fastmnl
from bench import demand_baselines as baselines
from bench.measure import format_ratio, format_seconds, time_call
from tests.support.retail_stores import HELD_OUT_FAMILIES, TUNING_FAMILIES, Family, simulate_retail_store

FEATURES = ["price", "item"]
FIRST_SEED = 1000
RUN_COUNT = 50
MAX_CHANGE = 0.2


def read_ta_feng_lines():
    if "TA_FENG" not in os.environ:
        pytest.skip("TA_FENG does not name the raw Ta Feng log")
    return pd.read_csv(os.environ["TA_FENG"], dtype={"PRODUCT_ID": str}, parse_dates=["TRANSACTION_DT"])


def load_splits(directory, purpose):
    juice, tuna = pd.read_csv(directory / "orange-juice.csv.gz"), pd.read_csv(directory / "tuna.csv")
    daily = pd.read_csv(directory / "ta-feng.csv.gz", dtype={"item": str}, parse_dates=["date"])
    if purpose == "Development":
        return {
            "Orange juice, after week 108": baselines.split_weekly(juice, [108]),
            "Orange juice, after week 134": baselines.split_weekly(juice, [134]),
            "Tuna, 8 origins": baselines.split_weekly(tuna, np.unique(tuna.week)[129:-26:26]),
            "Ta Feng, 20 subclasses": baselines.split_daily(
                rows.drop(columns="category") for _, rows in daily.groupby("category")
            ),
        }
    lines = read_ta_feng_lines()
    footfall = lines.groupby("TRANSACTION_DT").CUSTOMER_ID.nunique()
    subclasses = lines.PRODUCT_SUBCLASS.value_counts().index.difference(daily.category, sort=False)[:20]
    others = [
        baselines.aggregate_order_lines(lines[subclass == lines.PRODUCT_SUBCLASS], footfall) for subclass in subclasses
    ]
    return {
        "Orange juice, after weeks 95 and 115": baselines.split_weekly(juice, [95, 115]),
        "Orange juice, after weeks 127 and 142": baselines.split_weekly(juice, [127, 142]),
        "Tuna, 8 other origins": baselines.split_weekly(tuna, np.unique(tuna.week)[110:-26:26]),
        "Ta Feng, 20 other subclasses": baselines.split_daily(others),
    }


@pytest.mark.parametrize("purpose", ["Development", "Held out"])
def test_forecasts(record_row, public_data, purpose):
    ratios = []
    for name, splits in load_splits(public_data, purpose).items():
        errors = baselines.compute_errors(splits, baselines.forecast_with_fastmnl)
        all_boosting = [
            baselines.compute_errors(splits, baselines.forecast_with_boosting, *settings)
            for settings in baselines.BOOSTING_SETTINGS
        ]
        boosting = np.min(all_boosting, axis=0)
        ratios.append(errors / boosting)
        cells = {"fastmnl": errors, "Boosting": boosting}
        row = {"Splits": purpose, "Data": name} | {
            key: f"{wape:.1%}, {deviance:.3f}" for key, (wape, deviance) in cells.items()
        }
        record_row("demand-forecasts", row | {"Ratio": "{:.2f}, {:.2f}".format(*ratios[-1])})
    means = np.exp(np.log(ratios).mean(axis=0))
    row = {"Splits": purpose, "Data": "Geometric mean", "fastmnl": "", "Boosting": ""}
    record_row("demand-forecasts", row | {"Ratio": "{:.2f}, {:.2f}".format(*means)})


@pytest.mark.parametrize("name", TUNING_FAMILIES | HELD_OUT_FAMILIES)
def test_price_gains(record_row, name):
    runs = []
    for seed in range(FIRST_SEED, FIRST_SEED + RUN_COUNT):
        store = simulate_retail_store((TUNING_FAMILIES | HELD_OUT_FAMILIES)[name], seed)
        demand = fastmnl.fit_demand(store.log, FEATURES)
        plan = fastmnl.optimize_prices(store.catalog, demand, max_change=MAX_CHANGE)
        evaluation = fastmnl.evaluate(store.catalog, demand, plan)
        gain, (low, high) = store.compute_gain(plan), np.divide(evaluation.interval, evaluation.current_revenue)
        is_covered = low - 1e-9 <= gain <= high + 1e-9
        runs.append([evaluation.relative_gain, gain, is_covered, store.compute_attainable_gain(MAX_CHANGE)])
    promised, gain, coverage, attainable = np.mean(runs, axis=0)
    row = {"Store": name, "Tuned on": "yes" if name in TUNING_FAMILIES else "no", "Promised": f"{promised:+.1%}"}
    row |= {"True": f"{gain:+.1%}", "Coverage": f"{coverage:.0%}", "Of the attainable gain": f"{gain / attainable:.0%}"}
    record_row("demand-gains", row)


@pytest.mark.parametrize("has_delisted", [False, True])
def test_optimal_assortment_is_not_improved(record_row, has_delisted):
    family, capacity, runs = Family(item_count=200, customers=150, week_count=40, purchase_rate=0.5), 30, []
    for seed in range(FIRST_SEED, FIRST_SEED + RUN_COUNT):
        store = simulate_retail_store(family, seed)
        prices = store.catalog.price.to_numpy()
        catalog = store.catalog.assign(revenue=prices - store.catalog.cost)
        shares = store.compute_shares(prices)
        optimal = fastmnl.optimize(catalog.revenue, shares / (1 - shares.sum()), capacity).items
        catalog["current"] = catalog.index.isin(optimal)
        log = simulate_retail_store(family, seed, catalog.current.to_numpy() | (not has_delisted)).log
        demand = fastmnl.fit_demand(fastmnl.read_log(log, missing_rows="absent"), FEATURES)
        plan = fastmnl.optimize(catalog, demand, capacity)
        evaluation = fastmnl.evaluate(catalog, demand, plan)
        profits = [store.compute_profit(prices, catalog.index.isin(items)) for items in (optimal, plan.items)]
        runs.append([evaluation.relative_gain, profits[1] / profits[0] - 1, evaluation.interval[0] > 0])
    promised, gain, certified = np.mean(runs, axis=0)
    row = {"The other items were": "delisted 6 weeks ago" if has_delisted else "offered until the end"}
    record_row(
        "demand-optimal",
        row | {"Promised": f"{promised:+.1%}", "True": f"{gain:+.1%}", "Certified": f"{certified:.0%}"},
    )


def test_plans_stay_near_observed_sales(record_row):
    lines, gains, ratios, kept_count = read_ta_feng_lines(), [], [], 0
    for subclass in lines.PRODUCT_SUBCLASS.value_counts().index[:30]:
        rows = lines[subclass == lines.PRODUCT_SUBCLASS]
        log = fastmnl.read_log(rows, **baselines.TA_FENG_COLUMNS)
        demand = fastmnl.fit_demand(log, FEATURES)
        plan = fastmnl.optimize_prices(log, demand, 40 if len(log.names) > 40 else None)
        gains.append(fastmnl.evaluate(log, demand, fastmnl.optimize_prices(log, demand)).relative_gain)
        kept_count += not demand.beats_naive
        weeks = (rows.TRANSACTION_DT.max() - rows.TRANSACTION_DT).dt.days // 7
        best_weeks = rows.groupby([weeks, "PRODUCT_ID"]).AMOUNT.sum().groupby("PRODUCT_ID").max()
        for result in (plan, fastmnl.optimize_prices(log, demand)):
            ratios.append((result.probabilities * demand.state.customers[-1].sum() / best_weeks[result.names]).max())
    row = {"Subclasses": "30", "Prices kept by the validation": str(kept_count)}
    row |= {"Promised gain, median and maximum": f"{np.median(gains):+.1%}, {max(gains):+.1%}"}
    record_row("demand-ta-feng", row | {"Largest forecast, over the item's best week": f"{max(ratios):.2f}"})


def test_fit_time(benchmark_call, record_comparison, public_data):
    (split,) = baselines.split_weekly(pd.read_csv(public_data / "orange-juice.csv.gz"), [134])
    _, seconds = benchmark_call("demand-time", partial(baselines.forecast_with_fastmnl, split), rounds=3)
    _, boosting_seconds = time_call(
        lambda: [baselines.forecast_with_boosting(split, *settings) for settings in baselines.BOOSTING_SETTINGS]
    )
    record_comparison("demand-time", "Orange juice, 83 stores", seconds, "four boosting fits", boosting_seconds, 1)


@pytest.mark.parametrize(("dimension", "size"), [("store_count", 20), ("item_count", 40)])
def test_scaling(benchmark_scaling, record_row, dimension, size):
    def prepare_fit(size):
        family = Family(store_count=20, item_count=40, customers=20_000)._replace(**{dimension: size})
        return partial(fastmnl.fit_demand, fastmnl.read_log(simulate_retail_store(family, 0).log), FEATURES)

    seconds, added_bytes = benchmark_scaling("demand-scaling", prepare_fit, size, 10 * size)
    row = {"Ten times the": dimension.replace("_count", "s"), "Time": format_seconds(seconds[1])}
    row |= {"Time ratio": format_ratio(seconds[1] / seconds[0]), "Memory": f"{added_bytes[1] / 1e6:,.0f} MB"}
    record_row("demand-scaling", row | {"Memory ratio": format_ratio(added_bytes[1] / added_bytes[0])})
