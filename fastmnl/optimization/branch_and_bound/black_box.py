"""Optimize a model known only by `compute_probabilities`: heuristics, local search, and enumeration if cheap."""

import math
from functools import partial, reduce
from itertools import accumulate, combinations, takewhile

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import SolverError
from fastmnl.models.mnl import MNL
from fastmnl.optimization.branch_and_bound.constraints import build_rows, combine_constraints
from fastmnl.optimization.branch_and_bound.construction import find_greedy_set, order_by_revenue
from fastmnl.optimization.branch_and_bound.incumbent import TIE_TOLERANCE
from fastmnl.optimization.branch_and_bound.problem import HIGH, SIZE_ROW, is_feasible
from fastmnl.optimization.branch_and_bound.work_budget import HEURISTIC_SECONDS, HEURISTIC_WORK, WorkBudget
from fastmnl.optimization.mnl_solvers import solve_mnl
from fastmnl.optimization.problem import Problem
from fastmnl.optimization.result import Assortment, build_searched_assortment
from fastmnl.optimization.stopping_criteria import DEFAULT_GAP, DEFAULT_WORK_LIMIT, WorkCounter, compute_relative_gap

_WORK_PER_SET = 5e-5
_MAX_ENUMERATION_WORK = 1e5
_SURROGATE_SCALES = (1.0, 1e-3, 1e3)
"""Local search starts from the optima of MNLs with these no-purchase weights, which differ in size and revenue."""

type _Candidate = tuple[float, list[int]]
"""An offer set's net revenue, -inf if it is infeasible, and its items in ascending order."""


def solve_black_box(problem: Problem) -> Assortment:
    """Optimize any model, even a non-regular one. Until enumeration ends, the bound is the maximum item revenue."""
    counter = problem.limits.counter or WorkCounter()
    search = _BlackBoxSearch(problem._replace(limits=problem.limits._replace(counter=counter)))
    for start in search.find_starts():
        search.run_local_search(start)
    is_enumerated = search.run_enumeration()
    revenue, items = search.best[0], np.array(search.best[1], np.int64)
    upper_bound = revenue if is_enumerated else search.upper_bound
    proven = compute_relative_gap(revenue, upper_bound) <= problem.limits.gap
    return build_searched_assortment(items, search.revenues, problem.model, upper_bound - revenue, proven=proven)


class _BlackBoxSearch:
    def __init__(self, problem: Problem) -> None:
        self.revenues = checks.check_finite("revenues", problem.revenues)
        conditions = combine_constraints(self.revenues.size, problem.constraints, problem.available, problem.rules)
        self._rows, root = build_rows(conditions)
        self._root, self._is_available = root, conditions.available
        self._free, self._forced = root.free.tolist(), root.included.tolist()
        self._problem = problem
        self._budget = WorkBudget.from_criteria(problem.limits)
        self.upper_bound = float(self.revenues[conditions.available].max(initial=0))
        self.best: _Candidate = (-math.inf, [])

    def find_starts(self) -> list[IntArray]:
        """Run the simple heuristics, from the cheapest. Return the distinct feasible sets, from the best."""
        problem, root, limits = self._problem, self._root, self._problem.limits
        budget = WorkBudget.from_criteria(
            limits._replace(work=max(limits.work, HEURISTIC_WORK), seconds=max(limits.seconds, HEURISTIC_SECONDS))
        )
        starts = [self._evaluate_set(self._forced.copy())]
        if problem.stability is not None:
            starts.append(
                self._evaluate_set(np.union1d(problem.stability.is_previous.nonzero(), root.included).tolist())
            )
        order, is_feasible_prefix = order_by_revenue(self._rows, root, self.revenues)
        # The prefixes get at most half of the limits, because there may be as many as there are items.
        prefix_budget = budget.allocate_budget(0.5)
        sizes = takewhile(lambda _: self._can_continue(prefix_budget), np.flatnonzero(is_feasible_prefix) + 1)
        prefixes = (self._evaluate_set([*self._forced, *order[:size].tolist()]) for size in sizes)
        starts.append(reduce(_select_better, prefixes, starts[0]))
        weights = self._fit_weights(budget.allocate_budget(0.5))
        starts.append(self._solve_surrogate(weights, _SURROGATE_SCALES[0], budget))
        greedy = find_greedy_set(self._rows, root, partial(self._evaluate_additions, budget), budget)
        starts.append(self._evaluate_set(greedy.tolist()))
        for scale in _SURROGATE_SCALES[1:]:
            if not self._budget.exhausted:
                starts.append(self._solve_surrogate(weights, scale, self._budget))
        ranked = (tuple(items) for revenue, items in sorted(starts, reverse=True) if revenue > -math.inf)
        return [np.array(items, np.int64) for items in dict.fromkeys(ranked)]

    def _can_continue(self, budget: WorkBudget) -> bool:
        return not (budget.exhausted or self._budget.stopped)

    def _fit_weights(self, budget: WorkBudget) -> FloatArray:
        """Return the MNL weights that match single-item offers, or 0 for the items that `budget` does not reach."""
        weights = np.zeros(self.revenues.size)
        for item in takewhile(lambda _: self._can_continue(budget), np.argsort(-self.revenues, kind="stable")):
            if self._is_available[item]:
                self._budget.work += _WORK_PER_SET
                (probability,) = self._problem.model.compute_probabilities(np.array([item]))
                weights[item] = probability / max(1 - probability, 1e-3)
        return weights

    def _solve_surrogate(self, weights: FloatArray, no_purchase_weight: float, budget: WorkBudget) -> _Candidate:
        """Evaluate the optimum of an MNL. Its solver reports infeasibility."""
        problem = self._problem
        progress = self._budget.relay_progress(problem.limits.progress)
        limits = budget.allocate_criteria(1 / len(_SURROGATE_SCALES), DEFAULT_GAP, progress)
        try:
            result = solve_mnl(
                problem._replace(model=MNL(weights, no_purchase_weight=no_purchase_weight), limits=limits)
            )
        except SolverError:
            if self.best[0] == -math.inf:
                raise
            return self.best
        return self._evaluate_set(result.items.tolist())

    def _evaluate_additions(self, budget: WorkBudget, items: IntArray, candidates: IntArray) -> FloatArray:
        """Return the gain from adding each of `candidates` to `items`, or -inf for those after `budget` ends."""
        gains, offered = np.full(candidates.size, -math.inf), items.tolist()
        for index, item in takewhile(lambda _: self._can_continue(budget), enumerate(candidates.tolist())):
            gains[index] = self._compute_revenue(np.array(sorted([*offered, item])))
        return gains - self._compute_revenue(np.sort(items))

    def run_local_search(self, start: IntArray) -> None:
        """Apply the best addition, or else the first improving removal or swap, until no move improves."""
        current = self._evaluate_set(start.tolist())
        while not self._budget.exhausted:
            previous, offered = current, set(current[1])
            additions = [[item] for item in self._free if item not in offered]
            removals = sorted(offered.difference(self._forced))
            for removed in [None, *removals]:
                kept = [item for item in previous[1] if item != removed]
                for added in [[], *additions]:
                    if self._budget.exhausted:
                        return
                    current = _select_better(current, self._evaluate_set(kept + added))
                if current is not previous:
                    break
            else:
                return

    def run_enumeration(self) -> bool:
        """Evaluate every set if the limits allow for their number. Return whether that was completed."""
        limits = self._problem.limits
        work = limits.work - self._budget.work if limits.work < math.inf else max(limits.seconds, DEFAULT_WORK_LIMIT)
        max_size = min(int(self._rows.limits[HIGH, SIZE_ROW]) - len(self._forced), len(self._free))
        sizes = range(max(self._problem.constraints.min_size - len(self._forced), 0), max_size + 1)
        max_set_count = min(work, _MAX_ENUMERATION_WORK) / _WORK_PER_SET
        if any(count > max_set_count for count in accumulate(math.comb(len(self._free), size) for size in sizes)):
            return False
        for size in sizes:
            for items in combinations(self._free, size):
                if self._budget.exhausted:
                    return False
                self._evaluate_set([*self._forced, *items])
        return True

    def _evaluate_set(self, items: list[int]) -> _Candidate:
        """Compute the revenue of `items`, and update the incumbent."""
        items.sort()
        indices = np.array(items, np.int64)
        if not is_feasible(self._rows, indices):
            self._budget.work += _WORK_PER_SET
            return -math.inf, items
        candidate = self._compute_revenue(indices), items
        self.best = _select_better(self.best, candidate)
        self.upper_bound = max(self.upper_bound, candidate[0])
        return candidate

    def _compute_revenue(self, items: IntArray) -> float:
        """Compute the net revenue of `items`, which may be infeasible, and report progress."""
        problem, best_revenue = self._problem, self.best[0] if self.best[0] > -math.inf else math.nan
        self._budget.work += _WORK_PER_SET
        self._budget.report_progress(problem.limits.progress, lambda: (best_revenue, self.upper_bound))
        stability = problem.stability
        cost = 0.0 if stability is None else stability.change_cost * stability.count_changes(items)
        return float(problem.model.compute_probabilities(items) @ self.revenues[items]) - cost


def _select_better(first: _Candidate, second: _Candidate) -> _Candidate:
    """Break ties as the MNL solver does: by fewer items, and then by lower indices."""
    if math.isclose(first[0], second[0], rel_tol=TIE_TOLERANCE):
        return second if (len(second[1]), second[1]) < (len(first[1]), first[1]) else first
    return second if second[0] > first[0] else first
