"""Experiments under delayed feedback: simple regret, revenue error, coverage and state size."""

import io
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import fastmnl
from tests.support import catalogs, experiment_scenarios
from tests.support.late_reports import (
    AT_ONCE,
    CORRECTIONS,
    LATE_SALES,
    PROMPT,
    WINDOW,
    WITHIN_A_WEEK,
    DelayScenario,
    build_fixed_delay,
    evaluate_delayed_run,
)

LONG_TAIL = tuple(np.diff(np.log(np.arange(1, 17))) / np.log(16))
"""Delays of up to 14 days, with probabilities that fall as 1 / delay."""
TWO_PEAKS = (0.5, 0, 0, 0, 0.1, 0.3, 0.1)

SCENARIOS = {
    "No delay": PROMPT,
    "Sales 0 to 6 days late": LATE_SALES,
    "The same, with no-purchases after a 7-day window": WINDOW,
    "No-purchases corrected into sales": CORRECTIONS,
    "Late sales; demand halves": replace(LATE_SALES, trend=0.5),
    "A window; daily noise of 25%": replace(WINDOW, daily_sigma=0.25),
}
HELD_OUT_SCENARIOS = {
    "Sales at once; a 14-day window in 30 days": DelayScenario(
        AT_ONCE, build_fixed_delay(14), day_count=30, daily_customers=2000
    ),
    "Sales up to 14 days late; 200 items": DelayScenario(
        LONG_TAIL, family=experiment_scenarios.draw_long_tail, item_count=200, capacity=10, day_count=40
    ),
    "Every report 3 days late; daily noise of 15%": DelayScenario(
        build_fixed_delay(3), build_fixed_delay(3), family=catalogs.draw_lognormal, daily_sigma=0.15
    ),
    "Sales exactly 5 days late; 25 items; 8 rounds": DelayScenario(
        build_fixed_delay(5), item_count=25, capacity=4, rounds=8
    ),
    "A 3-day window; demand rises by half; 40 rounds": DelayScenario(
        (0.6, 0.3, 0.1), build_fixed_delay(3), item_count=100, daily_customers=10_000, rounds=40, trend=1.5
    ),
    "Corrections with two peaks; drift and noise": DelayScenario(
        TWO_PEAKS, corrects_no_purchases=True, family=experiment_scenarios.draw_premium, trend=0.7, daily_sigma=0.15
    ),
    "A 7-day window; 1,000 items; 40 customers each": DelayScenario(
        WITHIN_A_WEEK,
        build_fixed_delay(7),
        family=experiment_scenarios.draw_bestsellers,
        item_count=1000,
        capacity=20,
        daily_customers=2000,
    ),
}
FIRST_RUN = 1000
"""Earlier runs were used in tuning."""
RUN_COUNTS = {"lists": 30, "offers": 30, "sorted lists": 30, "sheets": 20, "visitors": 20}


def evaluate_runs(pool, scenario, reporter, method, run_count):
    """Return the interim and the final outcomes, each as a dict of arrays."""
    runs = range(FIRST_RUN, FIRST_RUN + run_count)
    outcomes = pool.map(partial(evaluate_delayed_run, scenario, reporter, method), runs, chunksize=10)
    return [{key: np.array([run[key] for run in stage]) for key in stage[0]} for stage in zip(*outcomes, strict=True)]


@pytest.mark.parametrize("name", SCENARIOS | HELD_OUT_SCENARIOS)
def test_delayed_feedback(record_row, pool, name):
    scenario = (SCENARIOS | HELD_OUT_SCENARIOS)[name]
    _, equal = evaluate_runs(pool, scenario, "offers", "equal", max(RUN_COUNTS.values()))
    for reporter in RUN_COUNTS if scenario in (LATE_SALES, WINDOW) else ("lists", "offers"):
        run_count = RUN_COUNTS[reporter]
        interim, final = evaluate_runs(pool, scenario, reporter, "adaptive", run_count)
        row = {
            "Scenario": name,
            "Tuned on": "yes" if name in SCENARIOS else "no",
            "Reports by": reporter,
            "Runs": run_count,
            "Loss": f"{final['loss'].mean():.3%}",
            "`equal` loses": f"{equal['loss'][:run_count].mean():.3%}",
            "Revenue bias": f"{final['error'].mean():+.1%}",
            "Absolute error": f"{np.abs(final['error']).mean():.1%}",
            "Coverage": f"{final['covered'].mean():.0%}",
            "Interim bias": f"{interim['error'].mean():+.1%}",
            "Interim coverage": f"{interim['covered'].mean():.0%}",
        }
        record_row("late-reports", row)


def build_offer_sheet(experiment, market, customers):
    plan = experiment.ask()
    counts = [market.show(offer.items, offer.customers * customers // plan.customers.sum() + 1) for offer in plan]
    return fastmnl.ask_sheet(experiment) | {"purchases": np.concatenate([np.append(*pair) for pair in counts])}


def build_customer_log(experiment, market, customers):
    """Return a row per customer and offered item, with unique visit numbers."""
    parts = []
    for offer in experiment.ask(customers):
        purchases, no_purchases = market.show(offer.items, offer.customers)
        choices = np.repeat(np.append(offer.items, -1), np.append(purchases, no_purchases))
        parts.append((np.full(offer.customers, offer.items.size), np.tile(offer.items, offer.customers), choices))
    sizes, items, choices = map(np.concatenate, zip(*parts, strict=True))
    visits = np.arange(market.customers - sizes.size, market.customers).repeat(sizes)
    return {"visit": visits, "item": items, "chosen": (items == choices.repeat(sizes)).astype(int)}


@pytest.mark.parametrize(
    ("case", "build_table", "table_count", "capacity"),
    [("200 sheets of offers", build_offer_sheet, 200, 8), ("50 logs of single customers", build_customer_log, 50, 2)],
)
def test_state_size(record_row, case, build_table, table_count, capacity):
    revenues, weights = catalogs.draw_retail(np.random.default_rng(2027), 60)
    market = fastmnl.Market(revenues, weights, seed=0)
    experiment = fastmnl.Experiment(revenues, capacity, 10**7, seed=0)
    while not experiment.done:
        fastmnl.tell_sheet(experiment, build_table(experiment, market, 10**7 // table_count))
    state = io.BytesIO()
    experiment.save(state)
    row = {"Reports": case, "Customers": f"{experiment.customers:,}", "State": f"{state.tell() / 1000:,.0f} kB"}
    record_row("experiment-state", row)
