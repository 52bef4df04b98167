"""OSSB, from Combes, Magureanu and Proutiere, "Minimal Exploration in Structured Stochastic Bandits"."""

import math

import numpy as np

from fastmnl._jit.decorators import jit_inline
from fastmnl._utils.checks import FloatArray
from fastmnl.structured.bound.cutting_planes import solve_dual_program
from fastmnl.structured.bound.distances import TIE_TOLERANCE, DistanceSolver
from fastmnl.structured.policies.exploration import choose_structured_arm
from fastmnl.structured.policies.structured_policy import StructuredPolicy
from fastmnl.structured.runtime.pending_limits import get_ask_count
from fastmnl.structured.runtime.rounds import EXPLOIT, build_kernels
from fastmnl.structured.runtime.state import PolicyState

_TOLERANCE = 0.02
_MAX_ITERATIONS = 10


@jit_inline
def _select_exploration_arm(state: PolicyState, best: int, min_count_arm: int) -> int:
    """Select the arm furthest below its target rate. Targets are capped at the best arm's ask count."""
    arms = state.arms
    counters = state.counters
    if counters.refreshed_at == 0:
        # There are no rates yet. Exploration triggers the refresh that computes them.
        return min_count_arm
    threshold = (1 + counters.epsilon) * math.log(counters.round)
    chosen = EXPLOIT
    min_progress = 1.0
    for x in range(arms.size):
        progress = get_ask_count(arms[x]) / min(arms[x].rate * threshold, get_ask_count(arms[best]))
        if progress < min_progress and x != best and not arms[x].closed:
            chosen = x
            min_progress = progress
    if chosen != EXPLOIT and get_ask_count(arms[min_count_arm]) <= counters.epsilon * counters.explorations:
        return min_count_arm
    return chosen


def _choose_arm(buffer: FloatArray, rng: None) -> int:
    return choose_structured_arm(_select_exploration_arm, buffer)


class OSSB(StructuredPolicy):
    """OSSB (Combes, Magureanu and Proutiere): pull each arm up to its optimal rate times log t, with no test.

    See `Policy` for the methods.

    Parameters
    ----------
    rewards : array, shape (arm_count, outcome_count), the reward of each outcome; or a `RewardRange`.
    structure : known constraints on the arms, such as `MonotoneDemand()`. By default, none.
    seed : not used: this policy draws no random numbers.
    epsilon : the margin on the rates, and the rate of forced exploration.
    names : a distinct name for each arm.
    follow_demand : whether to run change point detection for nonstationary demand. False by default.
    solver : "ecos", "clarabel" or "newton", for the dual programs; "auto" selects the fastest, the Newton kernel.

    Examples
    --------
    >>> policy = structured.OSSB([[0, 4], [0, 6], [0, 8]], structured.MonotoneDemand())
    >>> run = structured.simulate(policy, [[0.5, 0.5], [0.55, 0.45], [0.9, 0.1]], horizon=2000, seed=0)
    >>> policy.best_arm
    1
    """

    _key = "ossb"
    _kernels = build_kernels(_choose_arm)

    def _should_solve(self) -> bool:
        """Return True: the rates need a solve even without a structure."""
        return True

    def _solve_programs(self, distances: DistanceSolver, weights: FloatArray, threshold: float) -> None:
        """Find the rates of the lower bound for the estimated table."""
        rates = solve_dual_program(distances, weights, threshold, tolerance=_TOLERANCE, max_iterations=_MAX_ITERATIONS)
        self._state.arms["rate"] = np.where(distances.gaps > TIE_TOLERANCE, rates, np.inf)
