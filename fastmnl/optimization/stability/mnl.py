"""The MNL's exact solver under limits on additions, removals and changes: Dinkelbach's method (1967).

At a revenue threshold t, the best set adds the new items of the highest scores v (r - t) and removes the previous items
of the lowest. Its total score is concave in the numbers of both, so the best numbers follow from the marginal gains.
"""

import math
from contextlib import suppress

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.mnl.structs import MAX_REVENUE
from fastmnl.optimization.problem import Problem
from fastmnl.optimization.result import Assortment
from fastmnl.optimization.stability.arguments import CheckedStability
from fastmnl.optimization.stability.search import ChangeCountSearch, Solution, solve_stable
from fastmnl.optimization.stopping_criteria import log_fallback
from fastmnl.optimization.weights import check_preferences

_STEPS_PER_ITEM = 4
_MAX_UTILITY = 400.0
"""Within this magnitude, relative to the outside option, no score overflows."""
_THRESHOLD_MARGIN = 1e-14
"""A threshold is this fraction above the incumbent's revenue, which may round to that of an item of dominant weight."""


def solve_stable_mnl(problem: Problem, stability: CheckedStability) -> Assortment:
    """Solve exactly. Groups, rules, extreme values and the diagnosis of infeasibility need the general search."""
    model, revenues = problem.model, checks.check_finite("revenues", problem.revenues)
    check_preferences(model.preferences, model.are_utilities)
    utilities = model.utilities.astype(np.float64) - math.log(model.outside_weight)
    is_in_range = utilities.max(initial=0) < _MAX_UTILITY and np.abs(revenues).max(initial=0) < MAX_REVENUE
    if not is_in_range:
        log_fallback("the general search for a stable plan", "the utilities or revenues are out of range")
    elif not problem.rules and not problem.constraints.groups.size:
        problem = problem._replace(revenues=revenues)
        search = ChangeCountSearch(problem, stability, gap=0.0)
        budget = WorkBudget.from_criteria(problem.limits)
        with suppress(InfeasibleError):
            search.run(_Dinkelbach(problem, stability, np.exp(utilities), budget).solve, lambda: budget.exhausted)
            result = search.build_result()
            result.__dict__["searched"] = not result.proven
            return result
    return solve_stable(problem, stability)


class _Dinkelbach:
    def __init__(self, problem: Problem, stability: CheckedStability, weights: FloatArray, budget: WorkBudget) -> None:
        self._budget = budget
        self._revenues, self._weights, self._threshold = problem.revenues, weights, 0.0
        self._forced = forced = problem.constraints.forced
        is_free = problem.available.copy() if problem.available.size else np.ones(weights.size, np.bool_)
        is_free[forced] = False
        self._new, self._old = (
            np.flatnonzero(is_free & mask) for mask in (~stability.is_previous, stability.is_previous)
        )
        self._forced_addition_count = int(np.count_nonzero(~stability.is_previous[forced]))
        self._max_additions = min(stability.max_additions - self._forced_addition_count, self._new.size)
        self._max_removals = min(stability.max_removals, self._old.size)
        size = forced.size + self._old.size
        self._min_growth, self._max_growth = problem.constraints.min_size - size, problem.constraints.capacity - size

    def solve(self, max_changes: int) -> Solution:
        """Start from the threshold of the last call."""
        additions = np.arange(min(self._max_additions, self._max_growth + self._max_removals) + 1)
        min_removals = np.maximum(additions - self._max_growth, 0)
        max_removals = np.minimum(additions - self._min_growth, max_changes - self._forced_addition_count - additions)
        counts = np.array([additions, min_removals, np.minimum(max_removals, self._max_removals)])
        counts = counts[:, counts[1] <= counts[2]]
        if not counts.size:
            raise InfeasibleError
        best = Solution(additions[:0], -math.inf, -math.inf)
        while True:
            items = self._select_items(*counts)
            self._budget.charge_steps(_STEPS_PER_ITEM * self._weights.size)
            weights = self._weights[items]
            revenue = float(weights @ self._revenues[items] / (1 + weights.sum()))
            if revenue <= best.revenue:
                return best
            best, self._threshold = Solution(items, revenue, revenue), revenue + _THRESHOLD_MARGIN * abs(revenue)

    def _select_items(self, additions: IntArray, min_removals: IntArray, max_removals: IntArray) -> IntArray:
        """Maximize the total score. Each feasible number of `additions` has its range of removals."""
        scores = self._weights * (self._revenues - self._threshold)
        new = self._new
        if 0 < 100 * additions[-1] < new.size:
            new = new[scores[new] >= np.partition(scores[new], -additions[-1])[-additions[-1]]]
        new, old = new[np.argsort(-scores[new], kind="stable")], self._old[np.argsort(scores[self._old], kind="stable")]
        old_scores = np.append(scores[old], 0.0)
        removals = np.minimum(np.maximum(np.count_nonzero(old_scores < 0), min_removals), max_removals)
        # One more addition changes the removals by at most one. Cumulative sums would lose the small scores.
        steps = removals[1:] - removals[:-1]
        gains = scores[new[additions[:-1]]] - steps * old_scores[np.minimum(removals[1:], removals[:-1])]
        index = np.count_nonzero(gains > 0)
        return np.sort(np.concatenate([self._forced, new[: additions[index]], old[removals[index] :]]))
