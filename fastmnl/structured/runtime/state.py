"""The state of a policy. Rewards and means are normalized to [0, 1].

It is stored in one float buffer, because Numba unboxes one plain array much faster than several, or than records.
`view_state` creates named views of the buffer, in Python and in kernels. A kernel then reads `arms[x].pulls`, and
Python reads `arms["pulls"]`.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmnl._jit.decorators import jit_inline
from fastmnl._jit.views import create_view
from fastmnl._utils.checks import FloatArray
from fastmnl.io.state.schema import Key
from fastmnl.structured.runtime.options import PRIOR

type Record = Any
type Records = NDArray[Any]

NEVER = -1.0
"""The `log_ask_count` of an arm with no asks, and the `tuned_at` of a test whose scale is stale."""

# Each of these three maps a saved key to a field name. The keys are part of the file format.
COUNTER_KEYS = {
    "round": "round",  # the number of pulls, observed or pending
    "reports": "report_count",  # the number of reported rewards
    "explorations": "explorations",  # the number of exploration rounds
    "best": "best",  # the best arm when the tests' intercepts were last computed
    "next_audit": "next_safeguard",  # the round at which the safeguard is due
    "next_fit": "next_fit",  # the `report_count` at which a fit of the structure is due
    "tick": "tick",  # the number of calls of `ask`
    "asked_at": "asked_at",  # `report_count` at the last ask
    "next_update": "next_update",  # the round at which the effective counts are estimated again
    "follows_demand": "follows_demand",  # 1 if change detection is enabled
    "is_censored": "is_censored",  # 1 if delays depend on the outcome, so that only an update can use a new report
    "is_adjusted": "is_adjusted",  # 1 if the effective counts differ from the observed ones
    "uses_curve": "uses_curve",  # 1 once a batch was planned from the posterior of the demand curve
    "stale_count": "stale_count",  # the retracted or backdated reports that the effective counts do not reflect
    "pooled_at": "pooled_at",  # `report_count` when the counts were last pooled
    "suspect": "poor_fit",  # 1 if the structure fits poorly, but is not rejected
    "on_trial": "limits_active",  # 1 if arms may be closed by the limit on pending pulls
    "recheck_arm": "recheck_arm",  # the arm selected for forced resampling
    "recheck_until": "recheck_until",  # the ask count at which its resampling ends
    "refreshed_at": "refreshed_at",  # `report_count` at the last multiplier refresh
    "solved_round": "solved_round",  # `round` at the last solve of DUSA's paper variant
    "regret_to_refresh": "regret_budget",  # the exploration regret that remains until the next refresh
    "epsilon": "epsilon",
}
ARM_KEYS = {
    "pulls": "pulls",  # the sum of its `counts`
    "pending": "pending",  # the number of asks that are not yet in its `counts`
    "unreported": "unreported",  # the number of asks without a reported reward; `pending`, unless `is_censored`
    "log_asked": "log_ask_count",  # log(pulls + pending)
    "mean": "mean",  # the mean under `table`, which uses the structure
    "own_mean": "sample_mean",  # the mean of this arm's `counts`
    "lowest": "min_reward",  # its minimum reward
    "highest": "max_reward",  # its maximum reward
    "changed": "changed",  # 1 if its terms in the tests are stale
    "rate": "rate",  # its target number of pulls per unit of log(round)
    "first_asked": "first_ask_round",  # the round of its first ask
    "rechecked": "recheck_count",  # its forced resampling pulls since it was last the best arm
    "paused": "paused",  # 1 if the caller has paused it
    "closed": "closed",  # 1 if it cannot be selected: it is paused, or at its limit on pending pulls
}
TEST_KEYS = {
    "alpha": "alpha",  # the multiplier of the constraint mean >= best mean; 0 before the first solve
    "constant": "constant",  # -h'z
    "scale": "scale",  # the factor on all of the multipliers, the paper's rho
    "intercept": "intercept",  # the part of the dual function that is independent of the best arm
    "tuned_at": "tuned_at",  # `report_count` when the scale was last optimized
}
COUNTER_DTYPE = np.dtype([(field, float) for field in COUNTER_KEYS.values()], align=True)
ARM_DTYPE = np.dtype([(field, float) for field in ARM_KEYS.values()], align=True)
TEST_DTYPE = np.dtype([(field, float) for field in TEST_KEYS.values()], align=True)
_FLOAT = np.dtype(float)
_HEADER_SIZE = 3
"""The buffer starts with the numbers of arms, outcomes and tests."""


class PolicyState(NamedTuple):
    """Views of one buffer.

    A structured policy has two information tests per arm: test y holds arm y's stored multipliers, and test arm_count +
    y those that are optimal without a structure. Other policies have no tests.
    """

    counters: Record
    arms: Records
    tests: Records
    weights: Annotated[FloatArray, Key("memory_weights")]
    """Shape (arm_count,): the sample size of each row of `table`, including pseudo-counts."""
    rewards: Annotated[FloatArray, Key("memory_rewards")]
    """Shape (arm_count, outcome_count), like the next four."""
    observed: Annotated[FloatArray, Key("memory_told")]
    """The number of reports of each outcome."""
    counts: Annotated[FloatArray, Key("memory_counts")]
    """The effective counts. They equal `observed`, unless corrected for change points or delayed feedback."""
    table: Annotated[FloatArray, Key("memory_table")]
    """The estimated probabilities."""
    fitted_counts: Annotated[FloatArray, Key("memory_fitted_counts")]
    """`table` times `weights`."""
    costs: Annotated[FloatArray, Key("memory_loads")]
    """Shape (test_count, arm_count, outcome_count): each test's multipliers. See `bound.dual_function`."""
    terms: Annotated[FloatArray, Key("memory_terms")]
    """Shape (test_count, arm_count): each arm's term in each test's dual function, at the current scale."""
    cuts: Annotated[FloatArray, Key("memory_cuts")]
    """Shape (test_count / 2, arm_count): the increase in each arm's distance per pull of each arm, or 0 if negligible.
    """


@jit_inline
def view_state(buffer: FloatArray) -> PolicyState:
    """Create the named views of `buffer`. From Python, call `get_state_views`."""
    arm_count = int(buffer[0])
    outcome_count = int(buffer[1])
    test_count = int(buffer[2])
    counters, start = create_view(buffer, _HEADER_SIZE, (1,), COUNTER_DTYPE)
    arms, start = create_view(buffer, start, (arm_count,), ARM_DTYPE)
    tests, start = create_view(buffer, start, (test_count,), TEST_DTYPE)
    weights, start = create_view(buffer, start, (arm_count,), _FLOAT)
    rewards, start = create_view(buffer, start, (arm_count, outcome_count), _FLOAT)
    observed, start = create_view(buffer, start, (arm_count, outcome_count), _FLOAT)
    counts, start = create_view(buffer, start, (arm_count, outcome_count), _FLOAT)
    table, start = create_view(buffer, start, (arm_count, outcome_count), _FLOAT)
    fitted_counts, start = create_view(buffer, start, (arm_count, outcome_count), _FLOAT)
    costs, start = create_view(buffer, start, (test_count, arm_count, outcome_count), _FLOAT)
    terms, start = create_view(buffer, start, (test_count, arm_count), _FLOAT)
    cuts, start = create_view(buffer, start, (test_count // 2, arm_count), _FLOAT)
    return PolicyState(
        counters[0], arms, tests, weights, rewards, observed, counts, table, fitted_counts, costs, terms, cuts
    )


def get_state_views(buffer: FloatArray) -> PolicyState:
    """Run `view_state` as plain Python."""
    return view_state.py_func(buffer)  # type: ignore[attr-defined]


def create_buffer(rewards: FloatArray, *, with_tests: bool) -> FloatArray:
    """Create the state buffer of a policy with no observations, for `rewards` in [0, 1]."""
    arm_count, outcome_count = rewards.shape
    test_count = 2 * arm_count if with_tests else 0
    record_bytes = COUNTER_DTYPE.itemsize + arm_count * ARM_DTYPE.itemsize + test_count * TEST_DTYPE.itemsize
    table_size = arm_count + 5 * rewards.size
    test_size = test_count * (rewards.size + arm_count) + test_count // 2 * arm_count
    buffer = np.zeros(_HEADER_SIZE + record_bytes // _FLOAT.itemsize + table_size + test_size)
    buffer[:_HEADER_SIZE] = arm_count, outcome_count, test_count

    state = get_state_views(buffer)
    state.rewards[:] = rewards
    state.arms["log_ask_count"] = NEVER
    state.arms["min_reward"] = rewards.min(axis=1)
    state.arms["max_reward"] = rewards.max(axis=1)
    set_table(state, np.full(rewards.shape, 1 / outcome_count))
    if with_tests:
        # Without a structure z is 0, so the only costs are -alpha times the arm's rewards.
        arms = np.arange(arm_count)
        state.tests["alpha"][arm_count:] = 1
        state.costs[arm_count + arms, arms] = -rewards
    return buffer


def set_counts(state: PolicyState, counts: FloatArray) -> None:
    """Replace the effective counts. The structure is fitted to them at the next ask."""
    pulls = counts.sum(axis=1)
    state.counts[:] = counts
    state.arms["pulls"] = pulls
    state.arms["sample_mean"] = (counts * state.rewards).sum(axis=1) / np.where(pulls, pulls, 1)
    update_ask_counts(state)
    set_table(state, compute_empirical_table(counts))
    state.counters["next_fit"] = 0


def update_ask_counts(state: PolicyState) -> None:
    """Recompute the fields that derive from the observed pulls, pending pulls and paused arms."""
    arms = state.arms
    ask_counts = arms["pulls"] + arms["pending"]
    arms["log_ask_count"] = np.where(ask_counts > 0, np.log(np.maximum(ask_counts, 1)), NEVER)
    arms["closed"] = arms["paused"]
    state.counters["report_count"] = state.observed.sum()
    state.counters["round"] = state.counters["report_count"] + arms["unreported"].sum()
    state.counters["next_safeguard"] = 0
    state.counters["recheck_until"] = 0


def add_pseudo_counts(counts: FloatArray) -> FloatArray:
    return counts + PRIOR.pseudo_count / counts.shape[1]


def compute_empirical_table(counts: FloatArray) -> FloatArray:
    """Compute each arm's outcome frequencies, smoothed by the prior and ignoring the structure."""
    smoothed = add_pseudo_counts(counts)
    return smoothed / smoothed.sum(axis=1, keepdims=True)


def set_table(state: PolicyState, table: FloatArray) -> None:
    """Replace the estimate. Later rewards update it as if the earlier counts had matched `table` exactly."""
    state.table[:] = table
    state.weights[:] = state.arms["pulls"] + PRIOR.pseudo_count
    state.fitted_counts[:] = table * state.weights[:, None]
    state.arms["mean"] = (table * state.rewards).sum(axis=1)
    state.arms["changed"] = 1
    state.tests["tuned_at"] = NEVER
