"""The compiled steps that all policies share: recording asks and rewards, batch planning and simulation."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_inline, jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.structured.nonstationarity.options import DELAY
from fastmnl.structured.runtime.pending_limits import NO_ARM, apply_pending_limits, get_ask_count
from fastmnl.structured.runtime.state import NEVER, PolicyState, Record, Records, view_state

INVERSE_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
"""Its multiples modulo 1 are a low-discrepancy sequence."""
REFRESH = -1
"""Returned in place of an arm: run an update of the counts or a multiplier refresh in Python, then ask again."""
EXPLOIT = -2
"""Returned in place of an exploration arm: pull the best arm."""


class PolicyKernels(NamedTuple):
    """A policy's compiled entry points: for one ask, for `simulate_rounds` and for `plan_pulls`."""

    choose_arm: Callable[..., int]
    simulate_rounds: Callable[..., int]
    plan_pulls: Callable[..., int]


def build_kernels(choose_arm: Callable[..., int]) -> PolicyKernels:
    """Build the kernels around `choose_arm(buffer, rng)`, which records an ask and returns the arm, or REFRESH."""
    choose = jit_no_allocation(choose_arm)

    def run_simulation(buffer: FloatArray, rng: Any, thresholds: FloatArray, draws: FloatArray, pulls: IntArray) -> int:
        return simulate_rounds(choose, buffer, rng, thresholds, draws, pulls)

    def plan_batch(buffer: FloatArray, rng: Any, repeat_fraction: float, planned: IntArray) -> int:
        return plan_pulls(choose, buffer, rng, repeat_fraction, planned)

    # The cache finds a kernel's source dependencies through its module's imports.
    run_simulation.__module__ = plan_batch.__module__ = choose_arm.__module__
    return PolicyKernels(choose, jit_no_allocation(run_simulation), jit_no_allocation(plan_batch))


@jit_inline
def simulate_rounds(
    choose: Any, buffer: FloatArray, rng: Any, thresholds: FloatArray, draws: FloatArray, pulls: IntArray
) -> int:
    """Play one round per uniform draw, stopping early if a refresh is due. Return the number of rounds played.

    An arm's outcome is the number of its `thresholds` that the draw reaches (inverse transform sampling).
    """
    for played in range(draws.size):
        arm = choose(buffer, rng)
        if arm == REFRESH:
            return played
        outcome = 0
        for column in range(thresholds.shape[1]):
            outcome += draws[played] >= thresholds[arm, column]
        record_reward(buffer, arm, outcome, 1.0)
        pulls[arm] += 1
    return draws.size


@jit_inline
def plan_pulls(choose: Any, buffer: FloatArray, rng: Any, repeat_fraction: float, planned: IntArray) -> int:
    """Fill `planned` with arms, stopping early if a refresh is due. Return the number of entries filled.

    Each choice is repeated for `repeat_fraction` of the arm's ask count, or of the remaining entries if they are fewer.
    """
    state = view_state(buffer)
    counters = state.counters
    filled = 0
    while filled < planned.size:
        explorations = counters.explorations
        regret_budget = counters.regret_budget
        x = choose(buffer, rng)
        if x == REFRESH:
            break
        repeats = int(repeat_fraction * min(get_ask_count(state.arms[x]), planned.size - filled - 1))
        if repeats:
            record_ask(state, x, float(repeats))
            counters.explorations += repeats * (counters.explorations - explorations)
            counters.regret_budget += repeats * (counters.regret_budget - regret_budget)
        for _ in range(1 + repeats):
            planned[filled] = x
            filled += 1
    return filled


def interleave_batch(totals: IntArray) -> IntArray:
    """Return `totals[x]` pulls of each arm x, spread evenly."""
    planned = np.empty(totals.sum(), np.int64)
    # A stride coprime to the size visits every position once.
    stride = round(planned.size * INVERSE_GOLDEN_RATIO)
    while math.gcd(stride, planned.size) > 1:
        stride += 1
    _interleave_pulls(totals, stride, planned)
    return planned


@jit_no_allocation
def _interleave_pulls(totals: IntArray, stride: int, planned: IntArray) -> None:
    """Write `totals[x]` pulls of each arm x to `planned` at a `stride` coprime to its size."""
    position = 0
    for x in range(totals.size):
        for _ in range(totals[x]):
            planned[position] = x
            position += stride
            if position >= planned.size:
                position -= planned.size


@jit_force_inline
def record_ask(state: PolicyState, x: int, count: float) -> int:
    """Record `count` pending pulls of arm x, and return x."""
    arm = state.arms[x]
    if arm.log_ask_count <= NEVER:
        arm.first_ask_round = state.counters.round
    arm.pending += count
    arm.unreported += count
    arm.log_ask_count = math.log(get_ask_count(arm))
    state.counters.round += count
    state.counters.tick += 1
    state.counters.asked_at = state.counters.report_count
    return x


@jit_no_allocation
def record_batch(buffer: FloatArray, totals: IntArray) -> None:
    """Add `totals[x]` pulls of each arm x to the last ask."""
    state = view_state(buffer)
    tick = state.counters.tick
    for x in range(totals.size):
        if totals[x]:
            record_ask(state, x, float(totals[x]))
    state.counters.tick = tick


@jit_no_allocation
def record_reward(buffer: FloatArray, x: int, outcome: int, count: float) -> None:
    """Record `count` pulls of arm x with one outcome. Those that were not pending also advance the round."""
    state = view_state(buffer)
    arm = state.arms[x]
    unrequested = max(count - arm.unreported, 0.0)
    arm.unreported -= count - unrequested
    state.counters.round += unrequested
    state.counters.report_count += count
    state.observed[x, outcome] += count
    if state.counters.is_censored:
        return

    arm.pulls += count
    arm.pending -= count - unrequested
    if unrequested:
        arm.log_ask_count = math.log(arm.pulls + arm.pending)
    state.weights[x] += count
    state.counts[x, outcome] += count
    state.fitted_counts[x, outcome] += count

    inverse_weight = 1 / state.weights[x]
    mean = 0.0
    reward_sum = 0.0
    for o in range(state.table.shape[1]):
        state.table[x, o] = state.fitted_counts[x, o] * inverse_weight
        mean += state.table[x, o] * state.rewards[x, o]
        reward_sum += state.counts[x, o] * state.rewards[x, o]
    arm.mean = mean
    arm.sample_mean = reward_sum / arm.pulls
    arm.changed = 1.0


@jit_no_allocation
def record_rewards(buffer: FloatArray, arms: IntArray, outcomes: IntArray, counts: FloatArray) -> None:
    """Call `record_reward` for each entry of three arrays of equal length."""
    for i in range(arms.size):
        if counts[i]:
            record_reward(buffer, arms[i], outcomes[i], counts[i])


@jit_force_inline
def is_update_due(counters: Record) -> bool:
    """Return whether the effective counts must be estimated again. From Python, call `is_update_due.py_func`."""
    # A period ends only between a tell and an ask, so the order within a batch is irrelevant.
    if counters["round"] < counters["next_update"] or counters["report_count"] == counters["asked_at"]:
        return counters["stale_count"] != 0 and not counters["is_censored"]
    is_delayed = counters["round"] - counters["report_count"] > DELAY.pending_threshold
    return is_delayed or counters["follows_demand"] + counters["is_adjusted"] + abs(counters["stale_count"]) > 0


@jit_inline
def select_required_arm(state: PolicyState) -> int:
    """Begin an ask: return REFRESH if an update is due, or an arm due for resampling, or else NO_ARM.

    This also applies the limits on pending pulls.
    """
    counters = state.counters
    if is_update_due(counters):
        return REFRESH
    apply_pending_limits(state.arms, counters)
    x = int(counters.recheck_arm)
    if get_ask_count(state.arms[x]) < counters.recheck_until and not state.arms[x].paused:
        return record_ask(state, x, 1.0)
    return NO_ARM


@jit_subroutine
def scan_open_arms(arms: Records) -> tuple[int, int]:
    """Find, among the open arms, the observed arm with the best mean (or NO_ARM) and the arm with the fewest asks.

    A tie for the best mean goes to the arm with fewer asks.
    """
    best = NO_ARM
    best_mean = -math.inf
    min_count_arm = NO_ARM
    min_log_count = math.inf
    for x in range(arms.size):
        arm = arms[x]
        if arm.closed:
            continue
        if arm.log_ask_count < min_log_count:
            min_count_arm = x
            min_log_count = arm.log_ask_count
        if (
            arm.mean >= best_mean
            and arm.pulls
            and (arm.mean > best_mean or arm.log_ask_count < arms[best].log_ask_count)
        ):
            best = x
            best_mean = arm.mean
    return best, min_count_arm


@jit_force_inline
def is_initializing(arms: Records, best: int, min_count_arm: int) -> bool:
    """Return whether the initial round robin continues: until every arm has an ask, and one has a reward."""
    return arms[min_count_arm].log_ask_count <= NEVER or best == NO_ARM
