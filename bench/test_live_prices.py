"""DualIndex under nonstationary demand, delayed feedback and daily monitoring."""

from functools import partial

import numpy as np
import pytest

from bench.bandit_runs import compute_mean, simulate_runs
from bench.price_scenarios import (
    HELD_OUT_INSTANCES,
    HELD_OUT_SCENARIOS,
    TUNING_SCENARIOS,
    evaluate_policy,
    simulate_days,
)
from fastmnl import structured
from fastmnl.structured.policies.registry import POLICIES

SCENARIOS = TUNING_SCENARIOS | HELD_OUT_SCENARIOS
RUN_COUNT = 100
pytestmark = pytest.mark.filterwarnings("ignore:the rewards contradict")


def format_label(name):
    return name if name in TUNING_SCENARIOS else f"{name} (held out)"


def simulate_run(name, demand_pattern, follow_demand, feedback_options, seed):
    scenario = SCENARIOS[name][demand_pattern]
    policy = scenario.start(follow_demand=follow_demand)
    outcome = evaluate_policy(policy, scenario, np.random.default_rng([2027, seed]), **feedback_options)
    return *outcome, not policy.contradicted


def compute_mean_outcome(pool, name, demand_pattern, follow_demand=True, **feedback_options):
    """Return the mean regret, the misidentification rate, and the fraction of runs that retain the structure."""
    return np.mean(
        list(pool.map(partial(simulate_run, name, demand_pattern, follow_demand, feedback_options), range(RUN_COUNT))),
        axis=0,
    )


@pytest.mark.parametrize("name", SCENARIOS)
def test_nonstationary_demand(record_row, pool, name):
    for demand_pattern, scenario in SCENARIOS[name].items():
        outcomes = {
            "Sequential": compute_mean_outcome(pool, name, demand_pattern),
            "With `follow_demand=False`": compute_mean_outcome(pool, name, demand_pattern, follow_demand=False),
            "Daily batches": compute_mean_outcome(pool, name, demand_pattern, batch=scenario.customers),
        }
        cells = {
            column_name: f"{regret:.1%}, {error_rate:.0%}" for column_name, (regret, error_rate, _) in outcomes.items()
        }
        record_row("nonstationary-demand", {"Scenario": format_label(name), "Demand": demand_pattern} | cells)


@pytest.mark.parametrize("name", SCENARIOS)
def test_delayed_feedback(record_row, pool, name):
    row = {"Scenario": format_label(name)}
    for column_name, feedback_options in {
        "All rewards delayed 3 days": {"delay_days": 3},
        "Sales delayed 3 days": {"sale_delay_days": 3},
        "Sales delayed 3 days, other rewards 1 day": {"sale_delay_days": 2, "delay_days": 1},
    }.items():
        regret, error_rate, retention_rate = compute_mean_outcome(
            pool, name, "stationary", batch=SCENARIOS[name]["stationary"].customers, **feedback_options
        )
        row[column_name] = f"{regret:.1%}, {error_rate:.0%}, {retention_rate:.0%}"
    record_row("delayed-feedback", row)


def compute_new_arm_regret(policy_class, scenario, new_arm, seed):
    """Return the first-day relative regret of an arm that is restored after a week, and that of the whole batch."""
    policy = scenario.start(policy_class, seed=seed)
    policy.pause(new_arm)
    probabilities = scenario.get_probabilities(0)
    structured.simulate(
        policy, np.column_stack([1 - probabilities, probabilities]), 7 * scenario.customers, [2027, seed]
    )
    policy.restore(new_arm)
    shares = np.bincount(policy.ask(scenario.customers), minlength=probabilities.size) / scenario.customers
    losses = shares * (1 - scenario.compute_means(0) / scenario.compute_means(0).max())
    return losses[new_arm], losses.sum()


@pytest.mark.parametrize("name", SCENARIOS)
def test_new_arm_regret(record_row, name):
    scenario = SCENARIOS[name]["stationary"]
    row = {"Scenario": format_label(name)}
    suboptimal_arms = np.flatnonzero(scenario.compute_means(0) < scenario.compute_means(0).max()).tolist()
    for policy_class in POLICIES.values():
        costs = np.array(
            [
                [compute_new_arm_regret(policy_class, scenario, arm, seed) for seed in range(5)]
                for arm in suboptimal_arms
            ]
        )
        row[policy_class.__name__] = f"{costs[..., 0].max():.1%}, {costs[..., 1].mean():.1%}"
    record_row("new-arm", row)


def evaluate_daily_monitoring(name, policy_class, seed):
    scenario = SCENARIOS[name]["stationary"]
    means = scenario.compute_means(0)
    policy = scenario.start(policy_class)
    results = [policy.result() for _ in simulate_days(policy, scenario, np.random.default_rng([2027, seed]))]
    return (
        any(result.best_arm != means.argmax() and not result.in_doubt.size for result in results),
        any(means.max() - means[result.best_arm] > result.stopping_cost for result in results),
        any(((result.intervals[:, 0] > means) | (result.intervals[:, 1] < means)).any() for result in results),
        results[-1].in_doubt.size,
        results[-1].stopping_cost / means.max(),
    )


@pytest.mark.parametrize("policy_class", [structured.DualIndex, structured.DUSA])
@pytest.mark.parametrize("name", SCENARIOS)
def test_daily_monitoring(record_row, pool, name, policy_class):
    false_decision_rate, exceedance_rate, miscoverage_rate, undecided_count, cost = np.mean(
        list(pool.map(partial(evaluate_daily_monitoring, name, policy_class), range(RUN_COUNT))), 0
    )
    row = {
        "Scenario": format_label(name),
        "Policy": policy_class.__name__,
        "Decided and suboptimal": f"{false_decision_rate:.0%}",
    }
    row |= {"Cost above `stopping_cost`": f"{exceedance_rate:.0%}", "Miscoverage": f"{miscoverage_rate:.0%}"}
    record_row(
        "daily-monitoring", row | {"Last day: undecided arms, `stopping_cost`": f"{undecided_count:.1f}, {cost:.1%}"}
    )


@pytest.mark.parametrize("name", HELD_OUT_INSTANCES)
def test_held_out_regret(record_row, pool, name):
    instances = [HELD_OUT_INSTANCES[name](np.random.default_rng([2028, seed])) for seed in range(200)]
    dualindex_regret, thompson_regret = (
        compute_mean(simulate_runs(pool, policy_class, instances, 10**5))
        for policy_class in (structured.DualIndex, structured.Thompson)
    )
    row = {
        "Instances": name,
        "DualIndex": f"{dualindex_regret:.0f}",
        "Thompson": f"{thompson_regret:.0f}",
        "Ratio": f"{dualindex_regret / thompson_regret:.2f}",
    }
    record_row("held-out-regret", row)
