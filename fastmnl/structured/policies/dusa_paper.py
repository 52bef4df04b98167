"""DUSA as published by Van Parys and Golrezaei. docs/methods.md lists the completions that make it well defined.

N is the vector of pull counts, t the round, s the number of exploration rounds, and eta the vector of rates. The two
main steps are `information_test.run_information_test` and `bound.cutting_planes.solve_dual_program`.
"""

import math

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._utils.checks import FloatArray
from fastmnl.structured.policies.information_test import run_information_test
from fastmnl.structured.runtime.pending_limits import NO_ARM, get_ask_count
from fastmnl.structured.runtime.rounds import (
    REFRESH,
    build_kernels,
    is_initializing,
    record_ask,
    scan_open_arms,
    select_required_arm,
)
from fastmnl.structured.runtime.state import Record, Records, view_state


def _choose_arm(buffer: FloatArray, rng: None) -> int:
    """Exploit if the information test passes. Otherwise request a solve of the dual program, and then explore."""
    state = view_state(buffer)
    counters = state.counters
    required_arm = select_required_arm(state)
    if required_arm != NO_ARM:
        return required_arm
    best, min_count_arm = scan_open_arms(state.arms)
    if is_initializing(state.arms, best, min_count_arm):
        return record_ask(state, min_count_arm, 1.0)
    # After a solve the round is an exploration round, even if the new multipliers would pass the test.
    if counters.solved_round != counters.round:
        if run_information_test(state, best):
            return record_ask(state, best, 1.0)
        if counters.report_count != counters.refreshed_at:
            return REFRESH
    counters.explorations += 1
    if should_force_exploration(state.arms[min_count_arm], counters):
        return record_ask(state, min_count_arm, 1.0)
    return record_ask(state, _track_rates(state.arms, best), 1.0)


@jit_force_inline
def should_force_exploration(min_count_arm: Record, counters: Record) -> bool:
    """Return whether min N <= epsilon s / (1 + log(1 + s))."""
    s = counters.explorations
    return get_ask_count(min_count_arm) <= counters.epsilon * s / (1 + math.log1p(s))


@jit_subroutine
def _track_rates(arms: Records, best: int) -> int:
    """Return the arm that minimizes N / eta, or the best arm if that has no more pulls."""
    selected = best
    minimum_ratio = math.inf
    for x in range(arms.size):
        ratio = get_ask_count(arms[x]) / arms[x].rate
        if ratio < minimum_ratio and not arms[x].closed:
            selected = x
            minimum_ratio = ratio
    return best if get_ask_count(arms[best]) <= get_ask_count(arms[selected]) else selected


PAPER_KERNELS = build_kernels(_choose_arm)
