"""The compiled round of a structured policy: explore, exploit, or request a refresh."""

import math
from typing import Any

from fastmnl._jit.decorators import jit_inline, jit_subroutine
from fastmnl._utils.checks import FloatArray
from fastmnl.structured.policies.options import SAFEGUARD
from fastmnl.structured.runtime.pending_limits import NO_ARM, compute_one_sided_kl
from fastmnl.structured.runtime.rounds import (
    EXPLOIT,
    REFRESH,
    is_initializing,
    record_ask,
    scan_open_arms,
    select_required_arm,
)
from fastmnl.structured.runtime.state import Record, Records, view_state

_TOP_PRIORITY_INDEX = -1.0
"""A safeguard index below all others."""


@jit_inline
def choose_structured_arm(select_exploration_arm: Any, buffer: FloatArray) -> int:
    """Return an arm or REFRESH. `select_exploration_arm(state, best, min_count_arm)` returns an arm or EXPLOIT."""
    state = view_state(buffer)
    required_arm = select_required_arm(state)
    if required_arm != NO_ARM:
        return required_arm
    best, min_count_arm = scan_open_arms(state.arms)
    if is_initializing(state.arms, best, min_count_arm):
        arm = min_count_arm
    elif state.counters.report_count >= state.counters.next_fit:
        arm = REFRESH
    else:
        arm = _resolve_choice(state.arms, state.counters, best, select_exploration_arm(state, best, min_count_arm))
    return REFRESH if arm == REFRESH else record_ask(state, arm, 1.0)


@jit_subroutine
def _resolve_choice(arms: Records, counters: Record, best: int, requested: int) -> int:
    """Exploit if neither the policy nor the safeguard requests an arm. Otherwise explore, or refresh first if due."""
    if requested == EXPLOIT and counters.round >= counters.next_safeguard:
        requested = _select_safeguard_arm(arms, counters, best)
    if requested == EXPLOIT:
        return best
    if counters.regret_budget <= 0 and counters.report_count > counters.refreshed_at:
        return REFRESH
    counters.explorations += 1
    counters.regret_budget -= arms[best].mean - arms[requested].mean
    return requested


@jit_subroutine
def _select_safeguard_arm(arms: Records, counters: Record, best: int) -> int:
    """Select an arm by its unstructured IMED index, so that a misspecified structure cannot hide a better arm."""
    best_mean = arms[best].mean
    selected = EXPLOIT
    threshold = SAFEGUARD.poor_fit_threshold if counters.poor_fit else SAFEGUARD.threshold
    min_index = threshold * math.log(1 + math.log(counters.round))
    for x in range(arms.size):
        arm = arms[x]
        if arm.closed or arm.log_ask_count >= arms[best].log_ask_count:
            continue
        if arm.sample_mean > best_mean and arm.pending <= arm.pulls:
            index = _TOP_PRIORITY_INDEX
        else:
            index = arm.pulls * compute_one_sided_kl(arm, arm.sample_mean, best_mean) + arm.log_ask_count
        if index < min_index:
            selected = x
            min_index = index
    counters.next_safeguard = SAFEGUARD.interval_growth * counters.round if selected == EXPLOIT else 0.0
    return selected
