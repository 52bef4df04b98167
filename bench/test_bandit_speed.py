"""Run time of the regret lower bound and of the bandit policies."""

import time
from itertools import cycle

import numpy as np
import pytest

from bench.conic_baselines import solve_dual_program
from bench.measure import format_family, format_seconds, measure_median_time, time_call
from bench.numpy_baselines import NumpyOSSB
from bench.price_scenarios import TUNING_SCENARIOS
from fastmnl import structured
from tests.support import bandits


@pytest.mark.parametrize(
    "family", [bandits.draw_lipschitz, bandits.draw_prices, bandits.draw_linear, bandits.draw_dispersion]
)
@pytest.mark.parametrize("arm_count", [10, 20, 50])
def test_lower_bound(benchmark_call, record_comparison, family, arm_count):
    instances = [family(np.random.default_rng([2027, seed]), arm_count) for seed in range(3)]
    bounds, fastmnl_seconds = benchmark_call(
        "bound-speed", lambda: [structured.lower_bound(*instance[:3]) for instance in instances], call_count=3
    )
    baseline_seconds, correct_counts = {"ECOS": 0, "CLARABEL": 0}, {"ECOS": 0, "CLARABEL": 0}
    for instance, bound in zip(instances, bounds, strict=True):
        for solver in baseline_seconds:
            value, duration = time_call(solve_dual_program, instance, bound.deceitful, solver)
            correct_counts[solver] += abs(value - bound.value) <= 1e-3 * bound.value
            baseline_seconds[solver] += duration / 3
    solver = min(baseline_seconds, key=baseline_seconds.get)
    baseline = f"CVXPY with {solver.replace('CLARABEL', 'Clarabel')}, correct on {correct_counts[solver]} of 3"
    record_comparison(
        "bound-speed",
        f"{format_family(family)}, {arm_count} arms",
        fastmnl_seconds,
        baseline,
        baseline_seconds[solver],
        5,
    )


@pytest.mark.parametrize("family", [bandits.draw_lipschitz, bandits.draw_prices, bandits.draw_linear])
@pytest.mark.parametrize("arm_count", [20, 50])
def test_warm_start_refresh(benchmark_call, record_comparison, family, arm_count):
    """The entry is a simulation of 100,000 rounds, and the table has its median refresh."""
    instance, durations = family(np.random.default_rng(2027), arm_count), []

    class TimedDUSA(structured.DUSA):
        def _refresh_multipliers(self):
            start, previous_refresh_count = time.perf_counter(), self.refreshes
            super()._refresh_multipliers()
            if self.refreshes > previous_refresh_count:
                durations.append(time.perf_counter() - start)

    benchmark_call(
        "bandit-speed",
        lambda: structured.simulate(TimedDUSA(*instance[1:3], solver="newton"), instance.probabilities, 10**5, seed=0),
        rounds=3,
    )
    cold_start_seconds = measure_median_time(lambda: structured.lower_bound(*instance[:3]))
    record_comparison(
        "bandit-speed",
        f"a refresh of DUSA, {format_family(family)}, {arm_count} arms",
        np.median(durations),
        "cold-start `lower_bound`",
        cold_start_seconds,
        10,
    )


SOLVER_CALLS = {
    "`lower_bound`": lambda instance, solver: structured.lower_bound(*instance[:3], solver=solver),
    "100,000 rounds of DUSA": lambda instance, solver: structured.simulate(
        structured.DUSA(*instance[1:3], solver=solver), instance.probabilities, 10**5, seed=0
    ),
}


@pytest.mark.parametrize("solver", ["newton", "clarabel", "ecos"])
@pytest.mark.parametrize("name", SOLVER_CALLS)
@pytest.mark.parametrize(
    "family", [bandits.draw_lipschitz, bandits.draw_prices, bandits.draw_linear, bandits.draw_dispersion]
)
def test_solvers(benchmark_call, record_row, family, name, solver):
    instance = family(np.random.default_rng(2027), 20)
    rounds = 15 if name == "`lower_bound`" else 3
    result, seconds = benchmark_call("bandit-solvers", lambda: SOLVER_CALLS[name](instance, solver), rounds=rounds)
    row = {"Case": f"{name}, {format_family(family)}", solver: format_seconds(seconds)}
    if solver == "ecos":
        row["Programs on ECOS"] = f"{result.solver_counts['ecos']} of {sum(result.solver_counts.values())}"
    record_row("bandit-solvers", row, key_columns=["Case"])


def make_round_function(policy, means):
    rewards = cycle((np.random.default_rng(0).random((1009, means.size)) < means).astype(float).tolist())

    def play_round():
        arm = policy.ask()
        policy.tell(arm, next(rewards)[arm])

    return play_round


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("policy_class", [structured.DUSA, structured.DualIndex])
@pytest.mark.parametrize("family", [bandits.draw_lipschitz, bandits.draw_unstructured])
def test_rounds(benchmark_call, record_comparison, policy_class, family, is_live):
    instance = family(np.random.default_rng(2027), 20)
    distances, baseline = None, "NumPy OSSB, closed form"
    if family is bandits.draw_lipschitz:
        positions = instance.structure.positions
        distances, baseline = (
            instance.structure.constant * np.abs(positions - positions[:, None]),
            "NumPy OSSB, linear program",
        )
    baseline_seconds = measure_median_time(
        make_round_function(NumpyOSSB(20, distances), instance.means), min_call_count=300
    )
    if is_live:
        policy = policy_class(*instance[1:3])
        structured.simulate(policy, instance.probabilities, 10**5, seed=0)
        case, timing = (
            "a live ask and tell",
            benchmark_call("bandit-speed", make_round_function(policy, instance.means)),
        )
    else:
        case = "one of 1,000,000 simulated rounds"
        timing = benchmark_call(
            "bandit-speed",
            lambda: structured.simulate(policy_class(*instance[1:3]), instance.probabilities, 10**6, seed=0),
            call_count=10**6,
            rounds=3,
        )
    case += f", {policy_class.__name__}, {format_family(family)}, 20 arms"
    record_comparison("bandit-speed", case, timing.seconds, baseline, baseline_seconds, 5 if is_live else 50)


@pytest.mark.parametrize("policy_class", [structured.DualIndex, structured.Thompson])
def test_batch_ask(benchmark_call, record_comparison, policy_class):
    scenario = TUNING_SCENARIOS["nine prices"]["stationary"]
    probabilities = scenario.get_probabilities(0)
    rng = np.random.default_rng(0)
    policy, pending_batches = scenario.start(policy_class, seed=0), []

    def tell_pending_batches():
        while pending_batches:
            arms = np.asarray(pending_batches.pop())
            policy.tell(arms, outcome=rng.random(arms.size) < probabilities[arms])
        return ()

    def time_single_asks():
        tell_pending_batches()
        return time_call(lambda: pending_batches.append([policy.ask() for _ in range(10_000)]))[1]

    timing = benchmark_call(
        "bandit-speed", lambda: pending_batches.append(policy.ask(10_000)), setup=tell_pending_batches, rounds=28
    )
    policy, pending_batches = scenario.start(policy_class, seed=0), []
    baseline_seconds = np.median([time_single_asks() for _ in range(28)])
    case = f"`ask(10_000)`, {policy_class.__name__}, 9 prices"
    record_comparison("bandit-speed", case, timing.seconds, "10,000 single asks", baseline_seconds, 5)


@pytest.mark.parametrize("arm_count", [200, 1000])
def test_large_linear_bound(benchmark_call, record_row, arm_count):
    rng = np.random.default_rng(2027)
    features = np.column_stack([np.ones(arm_count), rng.normal(size=(arm_count, 9))])
    scores = features @ rng.normal(size=10)
    instance = bandits.make_bernoulli_instance(
        0.15 + 0.7 * (scores - scores.min()) / np.ptp(scores), structured.Linear(features)
    )
    bound, seconds = benchmark_call("large-bound", lambda: structured.lower_bound(*instance[:3]), rounds=3)
    row = {"Arms": f"{arm_count:,}", "Time": format_seconds(seconds), "Status": bound.status, "Gap": f"{bound.gap:.0e}"}
    record_row("large-bound", row)
