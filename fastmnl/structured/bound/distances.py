"""Dist(eta, y): the minimum weighted KL divergence to a table in the structure in which arm y is optimal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import SolverError
from fastmnl.structured.bound.certificates import (
    FEASIBILITY_TOLERANCE,
    Candidates,
    Multipliers,
    ProblemData,
    certify_multipliers,
    certify_tables,
    compute_dual_bounds,
)
from fastmnl.structured.bound.dual_program import DualProgram, maximize_linear
from fastmnl.structured.bound.interior_point import TargetConstraints, solve_interior_point
from fastmnl.structured.bound.null_space import ReducedSpace, Subproblem
from fastmnl.structured.bound.presolve import PresolvedPrograms
from fastmnl.structured.bound.solvers import NEWTON, get_conic_solvers
from fastmnl.structured.conic_form import compute_violations

DISTANCE_TOLERANCE = 1e-3
"""The relative gap between the bounds on a distance at which a refresh stops."""
TIE_TOLERANCE = 1e-9
"""An arm whose gap is at most this is tied with the best arm, and needs no program."""
_DECEIT_MARGIN = 1e-6
"""A table certifies that an arm is deceitful if the arm's mean exceeds the best mean by this margin."""
_MIN_REWARD_MARGIN = 1e-12
_MIN_INCREASE = 1e-13
_ABSOLUTE_TOLERANCE = 1e-9
_NEWTON_ACCURACY_FACTOR = 10
"""Newton's method only estimates its error, so its tolerance is divided by this factor."""
_INITIAL_ACCURACY = 1e-4
_WEIGHT_THRESHOLDS = (1e-2, 1e-4, 1e-6)
"""Successive fractions of the maximum weight above which an arm's probabilities are fixed."""


class _StoppingRule(NamedTuple):
    """Stop when the relative gap between the bounds is at most `accuracy`, or the lower bound reaches `cutoff`."""

    accuracy: float
    cutoff: float


class DistanceSolver:
    """Computes lower and upper bounds on the distances of one probability table.

    Attributes
    ----------
    lower, upper : arrays, shape (arm_count,), the dual and primal bounds at the last weights.
    cuts : cuts[y, x] is KL(P(x), Q(x)) for the last table Q found for y. It bounds y's distance for any weights.
    gaps : array, shape (arm_count,), the suboptimality gaps.
    reachable : the mask of the arms that are not fixed and have a reward above the best mean.
    conic_solves : the number of programs passed to a conic solver.
    solver : the solver that gets each dual program first.
    solver_counts : the number of dual programs that each solver has answered.
    """

    def __init__(
        self,
        space: ReducedSpace,
        table: FloatArray,
        rewards: FloatArray,
        best: BoolArray,
        multipliers: Multipliers,
        solver: str,
    ) -> None:
        """Initialize for a `table` that satisfies the structure up to rounding. `space` must fix the `best` arms.

        `multipliers` are updated in place.
        """
        means = (table * rewards).sum(axis=1)
        best_mean = means[best].max()
        self.gaps = np.where(best, 0, np.maximum(best_mean - means, 0))
        form = space.form
        slack = form.compute_slack(table)
        self._problem = ProblemData(
            table=table,
            rewards=rewards,
            best_mean=best_mean,
            gaps=self.gaps,
            slack=np.append(table, slack + compute_violations(slack, form.cone_sizes)),
            matrix=space.sparse_form,
            equalities=form.equalities,
            equality_multipliers=space.equality_multipliers,
        )
        self._space = space
        self._multipliers = multipliers
        self._best = best
        arm_count = len(table)
        self._scales = np.ones(arm_count)
        self.lower = np.zeros(arm_count)
        self.upper = np.full(arm_count, np.inf)
        self.cuts = np.zeros((arm_count, arm_count))
        self.reachable = space.movable & (rewards.max(axis=1) > best_mean + _MIN_REWARD_MARGIN)
        self.conic_solves = 0
        self.solver = solver
        self.solver_counts = Counter[str]()
        self._conic_solvers = get_conic_solvers(solver)

    @property
    def has_cut(self) -> BoolArray:
        """The mask of the arms for which the last solve found a deceitful table."""
        return self.upper < np.inf

    def compute_lower_bounds(self, weights: FloatArray, arms: IntArray, cutoff: float) -> FloatArray:
        """Compute lower bounds on the distances of `arms` from the stored multipliers, at least up to `cutoff`."""
        weights = np.where(self._best, np.inf, weights)
        return compute_dual_bounds(
            self._multipliers,
            self._problem.table,
            self._problem.best_mean,
            weights,
            arms,
            scales=self._scales,
            cutoff=cutoff,
        )

    def solve_distances(
        self, weights: FloatArray, requested: BoolArray, accuracy: float, cutoff: float = np.inf
    ) -> BoolArray:
        """Bound the distances of the `requested` arms to `accuracy`, or above `cutoff`. Return the mask of failures.

        The selected solver runs first, on the presolved and then the full programs, and the others only on unconverged
        arms. Newton's method cannot enforce a
        second-order cone, so if there is one, a conic solver finds an arm's initial multipliers.
        """
        stopping = _StoppingRule(accuracy, cutoff)
        self.lower[requested] = 0
        self.upper[requested] = np.inf
        self._solve_presolved(np.flatnonzero(requested), weights)
        fallbacks = [name for name in self._conic_solvers if name != self.solver]
        for arms, subproblem in self._group_by_subproblem(requested & self._is_unconverged(stopping)):
            if self.solver != NEWTON:
                self._solve_conic(subproblem, arms, weights, [self.solver])
            elif subproblem.cone_sizes.size:
                self._solve_conic(subproblem, arms[self._multipliers.alphas[arms] == 0], weights, fallbacks)
            arms = arms[self._is_unconverged(stopping)[arms]]
            if arms.size:
                self._solve_newton(subproblem, arms, weights, accuracy / _NEWTON_ACCURACY_FACTOR)
                arms = arms[self._is_unconverged(stopping)[arms]]
                self._solve_conic(subproblem, arms, weights, fallbacks, stopping=stopping)
        if (requested & self._is_unconverged(stopping)).any():
            self._solve_with_fixed_arms(weights, requested, stopping)
        return requested & self._is_unconverged(stopping)

    def find_unconverged(self, accuracy: float) -> BoolArray:
        """Return the mask of the arms whose last bounds have a relative gap above `accuracy`."""
        return self._is_unconverged(_StoppingRule(accuracy, np.inf))

    def find_deceitful(self, weights: FloatArray) -> BoolArray:
        """Return the mask of the arms whose means can exceed the best mean, and initialize their multipliers."""
        self._solve_presolved(np.flatnonzero(self.reachable), weights, margin=_DECEIT_MARGIN)
        deceitful = self.has_cut
        for arms, subproblem in self._group_by_subproblem(self.reachable & ~deceitful):
            if self.solver == NEWTON and not subproblem.cone_sizes.size:
                self._solve_newton(subproblem, arms, weights, _INITIAL_ACCURACY, margin=_DECEIT_MARGIN)
            else:
                self._solve_conic(subproblem, arms, weights, self._conic_solvers, margin=_DECEIT_MARGIN)
            deceitful[arms] = self.has_cut[arms]
            for arm in arms[~deceitful[arms]]:
                deceitful[arm] = self._is_deceitful(subproblem, arm)
        return deceitful

    def certify_fixed_arms(self, weights: FloatArray) -> None:
        """Store multipliers that prove that an arm whose mean the equalities fix is not deceitful: alpha 1, z 0."""
        arms = np.flatnonzero(~self._space.movable & ~self._best)
        if arms.size:
            subproblem = self._space.build_subproblem(np.ones_like(self._best))
            candidates = Candidates(arms, points=np.zeros((arms.size, 0)), duals=np.ones((arms.size, 1)))
            self._certify_multipliers(subproblem, candidates, weights)

    def _group_by_subproblem(self, selected: BoolArray) -> Iterator[tuple[IntArray, Subproblem]]:
        """Yield each subproblem that has `selected` arms, after those arms. With none, no subproblem is built."""
        for members, subproblem in self._space.subproblems if selected.any() else ():
            if (arms := members[selected[members]]).size:
                yield arms, subproblem

    def _is_unconverged(self, stopping: _StoppingRule) -> BoolArray:
        """Return the mask of the arms whose bounds do not satisfy `stopping`."""
        return self.lower < np.minimum(stopping.cutoff, (1 - stopping.accuracy) * self.upper - _ABSOLUTE_TOLERANCE)

    def _solve_with_fixed_arms(self, weights: FloatArray, requested: BoolArray, stopping: _StoppingRule) -> None:
        """Solve with the arms of large weight fixed. Near a tie they barely move, but spoil the conditioning."""
        for threshold in _WEIGHT_THRESHOLDS:
            fixed = self._best | (weights > threshold * weights.max())
            arms = np.flatnonzero(requested & self._is_unconverged(stopping) & ~fixed)
            if arms.size:
                self._solve_conic(
                    self._space.build_subproblem(fixed), arms, weights, self._conic_solvers, stopping=stopping
                )

    def _solve_presolved(self, arms: IntArray, weights: FloatArray, margin: float = 0.0) -> None:
        """Solve the programs that presolve can reduce, with the selected solver."""
        subproblem = self._space.pairwise_subproblem
        if subproblem is None or not arms.size:
            return
        targets = self._build_targets(subproblem, arms, weights, margin)
        slack = self._problem.slack[subproblem.rows]
        row_weights = self._compute_row_weights(subproblem, weights)
        programs = PresolvedPrograms(subproblem, slack, row_weights, targets.rows, targets.bounds)
        arms = arms[programs.is_reduced]
        if self.solver == NEWTON:
            points, duals = programs.solve_directly()
        else:
            self.conic_solves += arms.size
            is_solved, points, duals = programs.solve_conic(self.solver)
            arms = arms[is_solved]
        if arms.size:
            self.solver_counts[self.solver] += arms.size
            self._certify_candidates(subproblem, Candidates(arms, points, duals), weights, margin)

    def _build_targets(
        self, subproblem: Subproblem, arms: IntArray, weights: FloatArray, margin: float
    ) -> TargetConstraints:
        increases = np.maximum(self.gaps[arms] + margin, _MIN_INCREASE)
        # Pinsker's inequality gives the initial estimate of each distance.
        losses = 2 * weights[arms] * increases**2
        return TargetConstraints(-self._compute_gradients(subproblem, arms), -increases, losses)

    def _solve_newton(
        self, subproblem: Subproblem, arms: IntArray, weights: FloatArray, accuracy: float, margin: float = 0.0
    ) -> None:
        targets = self._build_targets(subproblem, arms, weights, margin)
        slack = self._problem.slack[subproblem.rows]
        row_weights = self._compute_row_weights(subproblem, weights)
        points, duals = solve_interior_point(subproblem, slack, row_weights, targets, accuracy)
        self.solver_counts[NEWTON] += arms.size
        self._certify_candidates(subproblem, Candidates(arms, points, duals), weights, margin)

    def _solve_conic(
        self,
        subproblem: Subproblem,
        arms: IntArray,
        weights: FloatArray,
        solvers: Sequence[str],
        *,
        stopping: _StoppingRule | None = None,
        margin: float = 0.0,
    ) -> None:
        """Solve for means `margin` above the best mean. With `stopping`, try the next solver on unconverged arms."""
        if not (arms.size and subproblem.matrix.size):
            return
        slack = self._problem.slack[subproblem.rows]
        row_weights = self._compute_row_weights(subproblem, weights)
        program = DualProgram(subproblem.matrix, subproblem.cone_sizes, slack, row_weights, scales=slack)
        self.conic_solves += arms.size
        rows = zip(arms, self._compute_gradients(subproblem, arms), strict=True)
        attempts = {arm: program.iter_solutions(-row, -self.gaps[arm] - margin, solvers) for arm, row in rows}
        while solutions := {arm: solution for arm in arms if (solution := next(attempts[arm], None))}:
            self.solver_counts.update(solution.solver for solution in solutions.values())
            points = np.array([solution.primal for solution in solutions.values()])
            duals = np.array([solution.dual for solution in solutions.values()])
            self._certify_candidates(subproblem, Candidates(np.array(list(solutions)), points, duals), weights, margin)
            if stopping is None:
                return
            arms = arms[self._is_unconverged(stopping)[arms]]

    def _certify_candidates(
        self, subproblem: Subproblem, candidates: Candidates, weights: FloatArray, margin: float = 0.0
    ) -> None:
        """Tighten the bounds to those that `candidates` certify."""
        self._certify_multipliers(subproblem, candidates, weights)
        bounds, cuts = certify_tables(self._problem, subproblem, candidates, weights, margin)
        is_improved = bounds < self.upper[candidates.arms]
        improved = candidates.arms[is_improved]
        self.upper[improved] = bounds[is_improved]
        self.cuts[improved] = cuts[is_improved]

    def _is_deceitful(self, subproblem: Subproblem, arm: int) -> bool:
        """Maximize the mean of `arm`. A feasible point proves that it is deceitful, and multipliers disprove it."""
        direction = self._compute_gradients(subproblem, np.array([arm]))[0]
        slack = self._problem.slack[subproblem.rows]
        self.conic_solves += 1
        for point, dual, infeasible, _ in maximize_linear(subproblem, slack, direction, self._conic_solvers):
            if infeasible:
                continue
            residual = np.abs(dual @ subproblem.matrix - direction).sum()
            dual_error = residual + compute_violations(dual, subproblem.cone_sizes).sum()
            if slack @ dual + dual_error <= self.gaps[arm] + 3 * FEASIBILITY_TOLERANCE:
                return False
            violation = compute_violations(slack - subproblem.matrix @ point, subproblem.cone_sizes).max()
            if violation <= FEASIBILITY_TOLERANCE and direction @ point > self.gaps[arm]:
                return True
        raise SolverError(f"no solver could determine whether arm {arm} is deceitful")

    def _certify_multipliers(self, subproblem: Subproblem, candidates: Candidates, weights: FloatArray) -> None:
        weights = np.where(self._best, np.inf, weights)
        certify_multipliers(self._problem, subproblem, candidates, weights, self._multipliers, self.lower)
        self._scales[candidates.arms] = 1

    def _compute_row_weights(self, subproblem: Subproblem, weights: FloatArray) -> FloatArray:
        """Compute the objective weight on the log of each slack of `subproblem`."""
        return subproblem.map_to_rows(weights[:, None] * self._problem.table)

    def _compute_gradients(self, subproblem: Subproblem, arms: IntArray) -> FloatArray:
        """Compute the gradient of the mean of each of `arms`, shape (arms.size, direction_count)."""
        rewards = self._problem.rewards
        return np.einsum("yo,yod->yd", rewards[arms], subproblem.basis.reshape(*rewards.shape, -1)[arms])
