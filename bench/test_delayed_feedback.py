"""Price tests under delayed feedback, daily noise and drift, and the size of their state."""

import time
from functools import partial

import numpy as np
import pytest

from bench.delay_scenarios import (
    HELD_OUT_SCENARIOS,
    PROMPT,
    TUNING_SCENARIOS,
    DelayedThompson,
    DelayOutcome,
    evaluate_run,
)
from bench.measure import format_seconds
from fastmnl import structured
from fastmnl.structured.policies.registry import POLICIES

SCENARIOS = TUNING_SCENARIOS | HELD_OUT_SCENARIOS
RUN_COUNT = 40
FIRST_SEED = 2000
"""The constants were tuned with lower seeds."""
CASES = [
    (name, with_times)
    for name, scenario in SCENARIOS.items()
    for with_times in ([True] if scenario.sale_delays == PROMPT else [True, False])
]


def evaluate_named_run(name, policy_class, with_times, seed):
    return evaluate_run(SCENARIOS[name], policy_class, seed, with_times=with_times)


def compute_mean_outcome(pool, name, policy_class, with_times, run_count=RUN_COUNT):
    seeds = range(FIRST_SEED, FIRST_SEED + run_count)
    outcomes = list(pool.map(partial(evaluate_named_run, name, policy_class, with_times), seeds))
    return DelayOutcome(*np.mean(outcomes, axis=0))


@pytest.mark.parametrize(("name", "with_times"), CASES)
def test_price_scenario(record_row, pool, name, with_times):
    outcome, baseline = (
        compute_mean_outcome(pool, name, policy_class, with_times)
        for policy_class in (structured.DualIndex, DelayedThompson)
    )
    row = {
        "Scenario": name if name in TUNING_SCENARIOS else f"{name} (held out)",
        "Ask times": "yes" if with_times else "no",
        "Regret": f"{outcome.regret:.1%}",
        "Ratio to Thompson": f"{outcome.regret / baseline.regret:.2f}",
        "Final loss; Thompson's": f"{outcome.final_loss:.1%}; {baseline.final_loss:.1%}",
        "False alarms": f"{outcome.has_false_alarm:.0%}",
        "Intervals hold: last day, every week": f"{outcome.intervals_hold:.0%}, {outcome.intervals_hold_weekly:.0%}",
        "`stopping_cost` holds": f"{outcome.cost_holds:.0%}, {outcome.cost_holds_weekly:.0%}",
    }
    record_row("event-time", row)


@pytest.mark.parametrize("policy_class", [value for value in POLICIES.values() if value is not structured.DualIndex])
def test_other_policies_under_conversion_window(record_row, pool, policy_class):
    row = {"Policy": policy_class.__name__}
    for column_name, with_times in {"With ask times": True, "Without": False}.items():
        outcome = compute_mean_outcome(pool, "7-day window, 15%", policy_class, with_times, run_count=20)
        rates = f"{outcome.has_false_alarm:.0%}, {outcome.intervals_hold:.0%}"
        row[column_name] = f"{outcome.regret:.1%}, {outcome.final_loss:.1%}, {rates}"
    record_row("event-time-policies", row)


def test_state_size(record_row, tmp_path):
    scenario = SCENARIOS["prompt, 15%"]
    policy, rng, path = scenario.start(), np.random.default_rng(0), tmp_path / "state.npz"
    sheet_size = 50_000
    for sheet_count in range(1, 201):
        sheet = structured.ask_sheet(policy, sheet_size)
        arms = np.array(sheet["arm"], int)
        rewards = scenario.prices[arms] * (rng.random(sheet_size) < scenario.get_probabilities(0)[arms])
        structured.tell_sheet(policy, sheet | {"reward": rewards})
        if sheet_count in (2, 20, 200):
            policy.save(path)
            start = time.process_time()
            loaded = structured.Policy.load(path)
            structured.tell_sheet(loaded, structured.ask_sheet(loaded) | {"reward": [0]})
            loaded.save(path)
            row = {
                "Pulls through sheets": f"{sheet_count * sheet_size:,}",
                "State": f"{path.stat().st_size / 1000:,.0f} kB",
                "Load, one more pull, save": format_seconds(time.process_time() - start),
            }
            record_row("sheet-state", row)
    assert path.stat().st_size < 10**6
