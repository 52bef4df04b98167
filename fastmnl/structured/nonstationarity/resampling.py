"""Forced resampling of the most-pulled arm, in case a rise in demand explains why another arm overtook it.

If demand rises while an arm with few pulls is explored, that arm takes all the traffic. It has too few earlier
observations to reveal the change, and the arm that has enough is no longer pulled.
"""

import numpy as np

from fastmnl.structured.nonstationarity.options import RECHECK
from fastmnl.structured.runtime.state import PolicyState


def plan_recheck(state: PolicyState, expected_pulls: float) -> None:
    """Give the most-pulled arm a fraction of `expected_pulls` if its mean is significantly below the best mean."""
    arms = state.arms
    active = (arms["paused"] == 0) & (arms["pulls"] > 0)
    best = np.where(active, arms["mean"], -np.inf).argmax()
    x = (arms["pulls"] * active).argmax()
    incumbent = arms[x]
    state.counters["recheck_until"] = 0
    arms["recheck_count"][best] = 0
    shifted_mean = incumbent["mean"] - incumbent["min_reward"]
    variance = state.table[x] @ (state.rewards[x] - incumbent["mean"]) ** 2
    statistic = incumbent["pulls"] * (arms["mean"][best] - incumbent["mean"]) ** 2 / 2
    has_budget = incumbent["recheck_count"] * shifted_mean**2 < RECHECK.max_sales * variance
    if active[x] and statistic > RECHECK.threshold * variance and has_budget:
        extra = RECHECK.traffic_fraction * min(expected_pulls, incumbent["pulls"])
        incumbent["recheck_count"] += extra
        state.counters["recheck_arm"] = x
        state.counters["recheck_until"] = incumbent["pulls"] + incumbent["pending"] + extra
