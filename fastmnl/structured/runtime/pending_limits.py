"""Limit the pending pulls per arm under delayed feedback, in every policy.

An arm's pending pulls are imputed at a lower confidence limit of its mean, or at its minimum reward if it has no
observations. If that would eliminate the arm, it is closed until more rewards arrive. The leading arm stays open.
"""

import math

from fastmnl._jit.decorators import jit_force_inline, jit_inline, jit_subroutine
from fastmnl._utils.wilson import compute_wilson_lower_bound
from fastmnl.structured.runtime.options import PENDING_LIMITS
from fastmnl.structured.runtime.state import Record, Records

NO_ARM = -3
_compute_wilson_lower_bound = jit_force_inline(compute_wilson_lower_bound)


@jit_inline
def apply_pending_limits(arms: Records, counters: Record) -> None:
    """Update the `closed` flags. With few pending pulls, only reopen the arms that were closed."""
    many_pending = counters.round - counters.report_count > PENDING_LIMITS.base_count
    if many_pending or counters.limits_active:
        counters.limits_active = 1.0 if many_pending else 0.0
        _close_arms_at_limit(arms, counters.round)


@jit_subroutine
def _close_arms_at_limit(arms: Records, current_round: float) -> None:
    leader = NO_ARM
    leading_mean = -math.inf
    for x in range(arms.size):
        if arms[x].pulls and not arms[x].paused:
            mean = _compute_pessimistic_mean(arms[x])
            if mean > leading_mean:
                leader = x
                leading_mean = mean
    for x in range(arms.size):
        arm = arms[x]
        arm.closed = arm.paused
        allowance = PENDING_LIMITS.base_count + PENDING_LIMITS.observed_fraction * arm.pulls
        if leader != NO_ARM and x != leader and arm.pending > allowance:
            arm.closed = 1.0 if _is_at_pending_limit(arm, arms[leader], leading_mean, current_round) else arm.paused


@jit_force_inline
def _is_at_pending_limit(arm: Record, leader: Record, leading_mean: float, current_round: float) -> bool:
    """Return whether IMED would stop pulling `arm`, given the imputed rewards."""
    is_new = arm.pulls == 0 and arm.pending < leader.pulls
    if is_new and arm.pending > PENDING_LIMITS.new_arm_fraction * (current_round - arm.first_ask_round):
        return True
    statistic = get_ask_count(arm) * compute_one_sided_kl(arm, _compute_pessimistic_mean(arm), leading_mean)
    return statistic + arm.log_ask_count > leader.log_ask_count


@jit_subroutine
def _compute_pessimistic_mean(arm: Record) -> float:
    """Compute the mean with pending pulls imputed at the Wilson lower limit, which decreases with their count."""
    span = arm.max_reward - arm.min_reward
    if not (arm.pulls and span):
        return arm.min_reward
    if not arm.pending:
        return arm.mean
    proportion = min(max((arm.mean - arm.min_reward) / span, 0.0), 1.0)
    width = (1 + math.log1p(arm.pending / arm.pulls)) / arm.pulls
    lower_limit = _compute_wilson_lower_bound(proportion, width)
    return arm.min_reward + span * (proportion * arm.pulls + lower_limit * arm.pending) / get_ask_count(arm)


@jit_force_inline
def get_ask_count(arm: Record) -> float:
    return arm.pulls + arm.pending


@jit_subroutine
def compute_one_sided_kl(arm: Record, mean: float, target: float) -> float:
    """Compute the Bernoulli KL divergence from `mean` up to `target`, on the arm's reward range."""
    if target >= arm.max_reward:
        return math.inf
    mean = max(mean, arm.min_reward)
    if target <= mean:
        return 0.0
    span = arm.max_reward - arm.min_reward
    p = (mean - arm.min_reward) / span
    q = (target - arm.min_reward) / span
    return (p * math.log(p / q) if p else 0.0) + (1 - p) * math.log((1 - p) / (1 - q))
