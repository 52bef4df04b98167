"""KL-UCB, a baseline that ignores the structure."""

import math

from fastmnl._jit.decorators import jit_force_inline
from fastmnl._utils.checks import FloatArray
from fastmnl.structured.policies.base import Policy
from fastmnl.structured.runtime.pending_limits import NO_ARM, compute_one_sided_kl, get_ask_count
from fastmnl.structured.runtime.rounds import (
    build_kernels,
    is_initializing,
    record_ask,
    scan_open_arms,
    select_required_arm,
)
from fastmnl.structured.runtime.state import Record, Records, view_state

_BISECTION_COUNT = 10
_BELOW_MIN_REWARD = -1.0


@jit_force_inline
def _compute_ucb_index(arm: Record, threshold: float, floor: float) -> float:
    """Compute the maximum mean within a KL divergence of `threshold` / pulls, or `floor` if that is larger."""
    radius = threshold / get_ask_count(arm)
    # Pinsker's inequality bounds the index from above, which avoids the bisection for most arms.
    high = min(arm.sample_mean + (arm.max_reward - arm.min_reward) * math.sqrt(radius / 2), arm.max_reward)
    if not (high > floor and compute_one_sided_kl(arm, arm.sample_mean, floor) < radius):
        return floor
    low = max(arm.sample_mean, floor)
    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        if compute_one_sided_kl(arm, arm.sample_mean, middle) <= radius:
            low = middle
        else:
            high = middle
    return high


@jit_force_inline
def _find_max_index_arm(arms: Records, best: int, threshold: float) -> int:
    """Find the arm with the maximum index. Start with `best`, whose index most often prunes the others."""
    chosen = best
    max_index = _compute_ucb_index(arms[best], threshold, _BELOW_MIN_REWARD)
    for x in range(arms.size):
        if x != best and not arms[x].closed:
            index = _compute_ucb_index(arms[x], threshold, max_index)
            if index > max_index:
                chosen = x
                max_index = index
    return chosen


def _choose_arm(buffer: FloatArray, rng: None) -> int:
    state = view_state(buffer)
    required_arm = select_required_arm(state)
    if required_arm != NO_ARM:
        return required_arm
    best, min_count_arm = scan_open_arms(state.arms)
    if is_initializing(state.arms, best, min_count_arm):
        return record_ask(state, min_count_arm, 1.0)
    return record_ask(state, _find_max_index_arm(state.arms, best, math.log(state.counters.round)), 1.0)


class KLUCB(Policy):
    """KL-UCB (Garivier and Cappé, 2011), with the Bernoulli KL divergence on each arm's reward range.

    See `Policy` for the methods.

    Parameters
    ----------
    rewards : array, shape (arm_count, outcome_count), the reward of each outcome; or a `RewardRange`.
    structure : validated, and then ignored.
    seed : not used: this policy draws no random numbers.
    epsilon : not used.
    names : a distinct name for each arm.
    follow_demand : whether to run change point detection for nonstationary demand. False by default.
    solver : not used.

    Examples
    --------
    >>> policy = structured.KLUCB([[0, 4], [0, 6], [0, 8]], names=["low", "mid", "high"])
    >>> run = structured.simulate(policy, [[0.5, 0.5], [0.55, 0.45], [0.9, 0.1]], horizon=2000, seed=0)
    >>> policy.best_arm
    1
    """

    _key = "klucb"
    _kernels = build_kernels(_choose_arm)
