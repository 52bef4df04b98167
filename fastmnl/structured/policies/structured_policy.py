"""The refresh step of a structured policy: fit the probability table, and solve the dual programs again."""

import math
from collections import Counter
from contextlib import suppress
from functools import cached_property

import numpy as np

from fastmnl._jit.interrupts import defer_interrupts
from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.errors import SolverError, warn_caller
from fastmnl.structured.bound.certificates import Multipliers, compute_dual_bounds
from fastmnl.structured.bound.distances import DISTANCE_TOLERANCE, TIE_TOLERANCE, DistanceSolver
from fastmnl.structured.bound.null_space import ReducedSpace
from fastmnl.structured.bound.projection import Projection
from fastmnl.structured.conic_form import ConicForm
from fastmnl.structured.constraints import build_conic_form
from fastmnl.structured.options import CONFIDENCE_SEQUENCE
from fastmnl.structured.policies.base import Policy
from fastmnl.structured.policies.options import MULTIPLIER_REFRESH, STRUCTURE_TEST
from fastmnl.structured.policies.structure_test import is_structure_accepted, is_structure_rejected
from fastmnl.structured.result import compute_advantage_bounds
from fastmnl.structured.runtime.state import PolicyState, add_pseudo_counts, compute_empirical_table, set_table
from fastmnl.structured.tables import normalize_rewards

_MIN_REGRET_BUDGET = 1e-9
"""Prevents an immediate second refresh while the estimated regret is 0."""
_MIN_BOUND_RATIO = 0.9
_BOUND_TOLERANCE = 0.01
"""Unconverged bounds are usable if lower >= _MIN_BOUND_RATIO * upper - _BOUND_TOLERANCE."""
_PAUSED_COST = 1e3
"""Replaces the gap of a paused arm, so that the optimal rates do not use it."""
_SPACE_CACHE_SIZE = 4
_BISECTION_COUNT = 16


class StructuredPolicy(Policy):
    """A policy that refreshes its multipliers in exploration rounds, on the schedule of `RefreshOptions`.

    The structure is also fitted on the schedule of `StructureTestOptions`; the next exploration then refreshes them.
    """

    _has_tests = True

    def _initialize_state(self, rewards: FloatArray, form: ConicForm) -> None:
        super()._initialize_state(rewards, form)
        vars(self).pop("_projection", None)
        self._space_cache: dict[bytes, ReducedSpace] = {}

    def _check_structure(self) -> None:
        _ = self._projection

    @cached_property
    def _projection(self) -> Projection | None:
        """The constrained estimator, which rejects an infeasible structure. A loaded policy builds it on demand."""
        return None if self._form.is_unconstrained else Projection(self._form, self._rewards.shape, self._solver)

    @defer_interrupts
    def _refresh_multipliers(self) -> None:
        counters = self._state.counters
        exploring = self._is_exploring()
        try:
            self._fit_structure()
            if exploring and self._should_solve():
                self.refreshes += 1
                self._update_multipliers()
        except SolverError as error:
            self.failures.append((int(counters["report_count"]), str(error)))
        finally:
            # Invalidate the cached test terms, even after a KeyboardInterrupt.
            set_table(self._state, self._state.table)
        growth = STRUCTURE_TEST.rejected_fit_growth if self.contradicted else STRUCTURE_TEST.fit_growth
        counters["next_fit"] = max(growth * counters["report_count"], counters["report_count"] + 1)
        counters["regret_budget"] = 0
        if exploring:
            counters["refreshed_at"] = counters["report_count"]
            means = self._state.arms["mean"]
            gaps = means[_is_candidate(self._state)].max() - means
            regret = self._state.arms["pulls"].copy() @ gaps.clip(min=0)
            counters["regret_budget"] = MULTIPLIER_REFRESH.regret_growth * regret + _MIN_REGRET_BUDGET

    def _is_exploring(self) -> bool:
        """Return whether exploration requested this refresh, and not the schedule of structure tests."""
        return self._state.counters["report_count"] < self._state.counters["next_fit"]

    def _should_solve(self) -> bool:
        """Return whether a solve is needed. Without a structure, the optimal multipliers have a closed form."""
        return not (self.contradicted or self._form.is_unconstrained)

    def _fit_structure(self) -> None:
        """Replace the table by the constrained maximum-likelihood estimate: early tables violate the structure."""
        if not self._projection:
            return
        state = self._state
        fitted = self._projection.fit_table(add_pseudo_counts(state.counts))
        self._test_structure(fitted, self._projection)
        if not self.contradicted:
            set_table(state, fitted)

    def _test_structure(self, fitted: FloatArray, projection: Projection) -> None:
        """Drop or restore the structure by a likelihood-ratio test of the `fitted` table."""
        state = self._state
        is_accepted = is_structure_accepted(state.counts, fitted)
        if self.contradicted:
            if is_accepted:
                self._set_contradicted(False)
        elif not is_accepted and self._is_structure_rejected(projection):
            self._set_contradicted(True)
            set_table(state, compute_empirical_table(state.counts))
            warn_caller("the rewards contradict the structure, so the policy ignores it until they agree again")
        state.counters["poor_fit"] = not (is_accepted or self.contradicted)

    def _is_structure_rejected(self, projection: Projection) -> bool:
        """Return whether the counts reject the structure by more than delays and period effects could explain."""
        history = self._estimate_history()
        fractions = history.compute_effective_fractions(np.ones(len(history.counts), np.bool_))[1]
        counts = self._state.counts * fractions[:, None]
        fitted = projection.fit_table(add_pseudo_counts(counts))
        # By convexity, a common factor of further sales cannot restore a structure that also allows no sales at all.
        no_sale_table = ~self._is_sale / (~self._is_sale).sum(axis=1, keepdims=True)
        excludes_zero = self._form.compute_violation(no_sale_table) > TIE_TOLERANCE
        unresolved = history.count_unresolved(with_backlog=excludes_zero) * fractions
        return is_structure_rejected(counts, unresolved, fitted, self._state.counters["round"], projection)

    def _set_contradicted(self, contradicted: bool) -> None:
        """Set `contradicted`, and clear all state that depends on whether the structure is used."""
        self.contradicted = contradicted
        self._space_cache = {}
        self._state.tests[: len(self._rewards)] = 0
        self._state.cuts[:] = 0

    def _estimate_table(self, counts: FloatArray) -> FloatArray:
        if self._projection and not self.contradicted:
            with suppress(SolverError):
                return self._projection.fit_table(add_pseudo_counts(counts))
        return compute_empirical_table(counts)

    def _bound_advantages(self, counts: FloatArray, best: int, best_margin: float, error_rate: float) -> FloatArray:
        """Bound each arm's mean by bisection, for the value at which its dual bound reaches the rejection threshold."""
        state = self._state
        arm_count = len(counts)
        solved = np.flatnonzero(state.tests["alpha"][:arm_count])
        advantages = np.full(arm_count, np.inf)
        if not solved.size:
            return advantages
        multipliers = _get_stored_multipliers(state)
        table = self._estimate_table(counts)
        weights = add_pseudo_counts(counts).sum(axis=1)
        means = (table * state.rewards).sum(axis=1)
        accepted = means.copy()
        upper = state.arms["max_reward"].copy()
        threshold = CONFIDENCE_SEQUENCE.mixture_penalty - math.log(error_rate)
        scales = np.ones(arm_count)
        for _ in range(_BISECTION_COUNT):
            middle = (accepted + upper) / 2
            is_rejected = np.zeros(arm_count, np.bool_)
            bounds = compute_dual_bounds(multipliers, table, middle, weights, solved, scales=scales, cutoff=threshold)
            is_rejected[solved] = bounds > threshold
            upper = np.where(is_rejected, middle, upper)
            accepted = np.where(is_rejected, accepted, middle)
        unit = normalize_rewards(self._rewards)[1]
        advantages[solved] = compute_advantage_bounds(means * unit, upper * unit, best, best_margin)[solved]
        return advantages

    def _update_multipliers(self) -> None:
        """Run `_solve_programs` from the stored multipliers, and keep its improvements even if it fails."""
        state = self._state
        arm_count = state.arms.size
        best = self._find_best_arms(np.where(_is_candidate(state), state.arms["mean"], -np.inf))
        tests = state.tests[:arm_count]
        multipliers = _get_stored_multipliers(state)
        distances = DistanceSolver(
            self._get_reduced_space(best), state.table, state.rewards, best, multipliers, self._solver
        )
        paused = state.arms["paused"] > 0
        distances.reachable &= ~paused
        distances.gaps[paused] = _PAUSED_COST
        try:
            self._solve_programs(
                distances, weights=np.where(best, 0, state.weights), threshold=math.log(state.counters["round"]) + 1
            )
        finally:
            self.conic_solves += distances.conic_solves
            self.solver_counts = dict(Counter(self.solver_counts) + distances.solver_counts)
            tests["alpha"] = multipliers.alphas
            tests["constant"] = multipliers.constants
            tests["scale"] = multipliers.alphas > 0

    def _find_best_arms(self, means: FloatArray) -> BoolArray:
        """Return the mask of the arms whose probabilities a deceitful table must keep."""
        return np.arange(means.size) == means.argmax()

    def _get_reduced_space(self, best: BoolArray) -> ReducedSpace:
        """Return the space that fixes the `best` arms. Recent ones are cached, because the best arm changes often."""
        key = best.tobytes()
        if key not in self._space_cache:
            if len(self._space_cache) == _SPACE_CACHE_SIZE:
                del self._space_cache[next(iter(self._space_cache))]
            form = build_conic_form(None, self._rewards) if self.contradicted else self._form
            self._space_cache[key] = ReducedSpace(form, self._rewards.shape, best)
        return self._space_cache[key]

    def _solve_programs(self, distances: DistanceSolver, weights: FloatArray, threshold: float) -> None:
        """Solve the policy's programs. `threshold` is the distance that a test will require by the next refresh."""
        self._solve_near_failing_arms(distances, weights, threshold)

    def _solve_near_failing_arms(self, distances: DistanceSolver, weights: FloatArray, threshold: float) -> BoolArray:
        """Solve for the arms whose tests may fail before the next refresh. Return the mask of those with a cut."""
        cutoff = MULTIPLIER_REFRESH.safety_factor * threshold
        bounds = distances.compute_lower_bounds(weights, np.arange(weights.size), cutoff)
        near_failing = distances.reachable & (bounds < cutoff) & (distances.gaps > TIE_TOLERANCE)
        failed = distances.solve_distances(weights, near_failing, DISTANCE_TOLERANCE, cutoff=cutoff)
        failed &= distances.lower < _MIN_BOUND_RATIO * distances.upper - _BOUND_TOLERANCE
        if failed.any():
            raise SolverError(f"no solver could find the distances of arms {np.flatnonzero(failed).tolist()}")
        return near_failing & distances.has_cut


def _get_stored_multipliers(state: PolicyState) -> Multipliers:
    """Return the multipliers as contiguous arrays for kernels. Only `costs` is a view of `state`."""
    arm_count = state.arms.size
    tests = state.tests[:arm_count]
    return Multipliers(state.costs[:arm_count], tests["alpha"].copy(), tests["constant"].copy())


def _is_candidate(state: PolicyState) -> BoolArray:
    """Return the mask of the arms among which the kernel selects the best arm."""
    return (state.arms["pulls"] > 0) & (state.arms["closed"] == 0)
