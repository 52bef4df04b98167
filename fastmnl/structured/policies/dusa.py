"""DUSA, from Van Parys and Golrezaei, "Optimal Learning for Structured Bandits"."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.decorators import jit_inline, jit_subroutine
from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.typing import Labels, Seed
from fastmnl.structured.bound.cutting_planes import solve_dual_program
from fastmnl.structured.bound.distances import DISTANCE_TOLERANCE, TIE_TOLERANCE, DistanceSolver
from fastmnl.structured.bound.projection import Projection
from fastmnl.structured.bound.rates import solve_rate_program
from fastmnl.structured.bound.solvers import SolverName
from fastmnl.structured.constraints import Structure
from fastmnl.structured.policies.dusa_paper import PAPER_KERNELS, should_force_exploration
from fastmnl.structured.policies.exploration import choose_structured_arm
from fastmnl.structured.policies.information_test import run_incremental_information_test
from fastmnl.structured.policies.options import SAFEGUARDED_DUSA
from fastmnl.structured.policies.structured_policy import StructuredPolicy
from fastmnl.structured.reward_range import RewardRange
from fastmnl.structured.runtime.pending_limits import get_ask_count
from fastmnl.structured.runtime.rounds import EXPLOIT, PolicyKernels, build_kernels
from fastmnl.structured.runtime.state import PolicyState, Record, Records

_MIN_EXTRA_PULLS = 0.01
"""Smaller values are rounding errors of the linear program."""
_MAX_ITERATIONS = 30
"""The limit on cutting-plane iterations per solve of the paper variant."""


@jit_inline
def _select_exploration_arm(state: PolicyState, best: int, min_count_arm: int) -> int:
    """Return EXPLOIT if every arm passes the information test, and otherwise the arm to explore."""
    threshold = (1 + state.counters.epsilon) * math.log(state.counters.round)
    failing = run_incremental_information_test(
        state, best, min_distance=threshold, min_index=math.inf, bonus_cap=SAFEGUARDED_DUSA.bonus_cap
    )
    if failing == EXPLOIT:
        return EXPLOIT
    return _track_rates(state.arms, state.counters, state.cuts[failing], failing, best, min_count_arm)


@jit_subroutine
def _track_rates(arms: Records, counters: Record, cut: FloatArray, failing: int, best: int, min_count_arm: int) -> int:
    """Select the arm furthest below its target rate among those in `cut`, or else the `failing` arm."""
    if should_force_exploration(arms[min_count_arm], counters):
        return min_count_arm
    log_round = math.log(counters.round)
    chosen = failing
    min_progress = 1.0
    for x in range(arms.size):
        progress = get_ask_count(arms[x]) / (arms[x].rate * log_round)
        if progress < min_progress and cut[x] > 0 and x != best and not arms[x].closed:
            chosen = x
            min_progress = progress
    return best if arms[best].log_ask_count <= arms[chosen].log_ask_count else chosen


def _choose_arm(buffer: FloatArray, rng: None) -> int:
    return choose_structured_arm(_select_exploration_arm, buffer)


_KERNELS = {"safeguarded": build_kernels(_choose_arm), "paper": PAPER_KERNELS}


class DUSA(StructuredPolicy):
    """DUSA (Van Parys and Golrezaei): exploit while every information test passes, else track the optimal rates.

    See `Policy` for the methods.

    Parameters
    ----------
    rewards : array, shape (arm_count, outcome_count), the reward of each outcome; or a `RewardRange`.
    structure : known constraints on the arms, such as `MonotoneDemand()`. By default, none.
    seed : not used: this policy draws no random numbers.
    epsilon : the margin of the information test, and the rate of forced exploration.
    names : a distinct name for each arm.
    follow_demand : whether to run change point detection for nonstationary demand. False by default.
    solver : "ecos", "clarabel" or "newton", for the dual programs; "auto" selects the fastest, the Newton kernel.
    variant : "paper" runs the published algorithm, which requires epsilon < 1 / arms, assumes the structure, and solves
        in every exploration round. "safeguarded" solves less often, tracks only informative arms, and tests the
        structure.

    Examples
    --------
    >>> policy = structured.DUSA([[0, 4], [0, 6], [0, 8]], structured.MonotoneDemand())
    >>> run = structured.simulate(policy, [[0.5, 0.5], [0.55, 0.45], [0.9, 0.1]], horizon=2000, seed=0)
    >>> policy.best_arm
    1
    """

    _key = "dusa"

    def __init__(
        self,
        rewards: ArrayLike | RewardRange,
        structure: Structure | None = None,
        seed: Seed = None,
        *,
        epsilon: float = 0.001,
        names: Labels | None = None,
        follow_demand: bool | None = None,
        solver: SolverName = "ecos",
        variant: Literal["safeguarded", "paper"] = "safeguarded",
    ) -> None:
        self._set_variant(variant)
        super().__init__(
            rewards, structure, seed, epsilon=epsilon, names=names, follow_demand=follow_demand, solver=solver
        )

    @property
    def variant(self) -> str:
        """The algorithm that runs: "safeguarded" or "paper".

        Examples
        --------
        >>> structured.DUSA([[0, 4], [0, 6]], variant="paper").variant
        'paper'
        """
        return self._variant

    @property
    def _kernels(self) -> PolicyKernels:  # type: ignore[override]
        # A lookup, because an instance attribute would be copied and serialized with the policy.
        return _KERNELS[self._variant]

    def _set_variant(self, variant: str) -> None:
        if not isinstance(variant, str) or variant not in _KERNELS:
            raise InputError(f"variant is {variant!r}, but must be 'safeguarded' or 'paper'")
        self._variant = variant

    @property
    def _is_paper_variant(self) -> bool:
        return self._variant == "paper"

    def _check_structure(self) -> None:
        super()._check_structure()
        epsilon, arm_count = self._state.counters["epsilon"], len(self._rewards)
        if self._is_paper_variant and epsilon >= 1 / arm_count:
            raise InputError(f"epsilon is {epsilon:g}, but variant='paper' requires epsilon < 1 / {arm_count} arms")

    def _is_exploring(self) -> bool:
        return self._is_paper_variant or super()._is_exploring()

    def _should_solve(self) -> bool:
        return self._is_paper_variant or super()._should_solve()

    def _refresh_multipliers(self) -> None:
        super()._refresh_multipliers()
        self._state.counters["solved_round"] = self._state.counters["round"]

    def _test_structure(self, fitted: FloatArray, projection: Projection) -> None:
        if not self._is_paper_variant:
            super()._test_structure(fitted, projection)

    def _find_best_arms(self, means: FloatArray) -> BoolArray:
        return (
            np.abs(means - means.max()) <= TIE_TOLERANCE if self._is_paper_variant else super()._find_best_arms(means)
        )

    def _solve_programs(self, distances: DistanceSolver, weights: FloatArray, threshold: float) -> None:
        """Update the multipliers and the rates. The paper variant uses an epsilon-optimal solution for both."""
        if self._is_paper_variant:
            distances.certify_fixed_arms(weights)
            tolerance = max(self._state.counters["epsilon"], DISTANCE_TOLERANCE)
            rates = solve_dual_program(
                distances, weights, threshold, tolerance=tolerance, max_iterations=_MAX_ITERATIONS
            )
            self._state.arms["rate"] = rates
            distances.solve_distances(rates, distances.has_cut, DISTANCE_TOLERANCE)
            return
        solved = self._solve_near_failing_arms(distances, weights, threshold)
        cuts = distances.cuts
        self._state.cuts[:] = np.where(
            cuts > SAFEGUARDED_DUSA.min_information_ratio * cuts.max(axis=1, keepdims=True), cuts, 0
        )
        self._update_rates(distances, solved, weights, threshold)

    def _update_rates(
        self, distances: DistanceSolver, solved: BoolArray, weights: FloatArray, threshold: float
    ) -> None:
        """Solve the linear program for the missing information only, because past pulls are a sunk cost."""
        arms = self._state.arms
        cuts = distances.cuts
        deficits = (1 + self._state.counters["epsilon"]) * threshold - cuts @ weights
        has_deficit = solved & (deficits > 0) & cuts.any(axis=1)
        arms["rate"] = 0
        if not has_deficit.any():
            return
        self.conic_solves += 1
        costs = np.maximum(distances.gaps, TIE_TOLERANCE)
        extra_pulls = solve_rate_program(cuts[has_deficit], deficits[has_deficit], costs, self._solver).rates
        log_round = max(threshold - 1, 1)
        arms["rate"] = np.where(extra_pulls > _MIN_EXTRA_PULLS, weights + extra_pulls, 0) / log_round
