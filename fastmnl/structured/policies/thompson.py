"""Thompson sampling, a baseline that ignores the structure."""

import numpy as np

from fastmnl._jit.interrupts import defer_interrupts
from fastmnl._utils.checks import FloatArray
from fastmnl.structured.policies.base import Policy
from fastmnl.structured.runtime.pending_limits import NO_ARM
from fastmnl.structured.runtime.rounds import build_kernels, record_ask, select_required_arm
from fastmnl.structured.runtime.state import view_state

_BELOW_MIN_REWARD = -1.0


def _choose_arm(buffer: FloatArray, rng: np.random.Generator) -> int:
    """Sample each arm's Dirichlet posterior, as normalized gamma variates, and select the maximum mean."""
    state = view_state(buffer)
    required_arm = select_required_arm(state)
    if required_arm != NO_ARM:
        return required_arm
    chosen = 0
    max_mean = _BELOW_MIN_REWARD
    for x in range(state.arms.size):
        if state.arms[x].closed:
            continue
        total = 0.0
        reward_sum = 0.0
        for o in range(state.counts.shape[1]):
            draw = rng.standard_gamma(1 + state.counts[x, o])
            total += draw
            reward_sum += draw * state.rewards[x, o]
        if reward_sum > max_mean * total:
            chosen = x
            max_mean = reward_sum / total
    return record_ask(state, chosen, 1.0)


class Thompson(Policy):
    """Thompson sampling, with a uniform prior on each arm's probabilities.

    See `Policy` for the methods.

    Parameters
    ----------
    rewards : array, shape (arm_count, outcome_count), the reward of each outcome; or a `RewardRange`.
    structure : validated, and then ignored.
    seed : the seed of the posterior samples; any argument of `numpy.random.default_rng`.
    epsilon : not used.
    names : a distinct name for each arm.
    follow_demand : whether to run change point detection for nonstationary demand. False by default.
    solver : not used.

    Examples
    --------
    >>> policy = structured.Thompson([[0, 4], [0, 6], [0, 8]], seed=0)
    >>> run = structured.simulate(policy, [[0.5, 0.5], [0.55, 0.45], [0.9, 0.1]], horizon=2000, seed=0)
    >>> policy.best_arm
    1
    """

    _key = "thompson"
    _kernels = build_kernels(_choose_arm)
    _is_randomized = True

    # Numba calls back into Python to unbox the generator, and a KeyboardInterrupt must not be raised there.
    ask = defer_interrupts(Policy.ask)
