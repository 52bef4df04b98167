"""Maximize the revenue minus a cost per change, by branch and bound over the number of changes.

The optimal revenue with at most k changes is nondecreasing in k. So a bound on it at the upper end of an interval of
change counts, minus the cost at the lower end, bounds the net revenue of every assortment in the interval.
"""

import heapq
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InfeasibleError, SolverError
from fastmnl.models.registry import ASSORTMENT_SOLVERS, get_solver
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.problem import Problem
from fastmnl.optimization.result import Assortment, build_searched_assortment
from fastmnl.optimization.stability.arguments import CheckedStability
from fastmnl.optimization.stopping_criteria import Progress
lazy from fastmnl.optimization.branch_and_bound.black_box import solve_black_box
lazy from fastmnl.optimization.branch_and_bound.constraints import build_rows, combine_constraints
lazy from fastmnl.optimization.branch_and_bound.problem import is_feasible

_TIE_TOLERANCE = 1e-12
_PROOF_TOLERANCE = 1e-9
"""The fraction of the revenue by which a solver's bound may exceed a proven optimum."""
_WORK_PER_SOLVE = 1e-3
_MIN_TIME_RATIO = 0.8
"""A solve has overrun if it leaves less than this multiple of its own time limit, which is half of what remained."""
_MIN_BUDGET_FRACTION = 1 / 64
"""The search ends when less than this fraction of the work limit or time limit remains."""


class Solution(NamedTuple):
    """The best assortment under a limit on the number of changes, and a bound on the revenue under that limit."""

    items: IntArray
    revenue: float
    upper_bound: float


class ChangeCountSearch:
    """The incumbent, and the open intervals of change counts as a heap of (-net bound, low, high, revenue bound)."""

    def __init__(self, problem: Problem, stability: CheckedStability, gap: float) -> None:
        self.problem, self.stability, self._gap = problem, stability, gap
        self.best: Solution | None = None
        self.net_revenue = self._closed_bound = -math.inf
        self.max_changes = min(stability.max_additions, problem.constraints.capacity) + stability.max_removals
        self._intervals: list[tuple[float, int, int, float]] = []
        self._push_interval(0, self.max_changes, float(problem.revenues.max(initial=0)))

    @property
    def upper_bound(self) -> float:
        return max(self.net_revenue, self._closed_bound, -self._intervals[0][0] if self._intervals else -math.inf)

    def get_net_revenue(self) -> float:
        """Return the incumbent's net revenue, or NaN if there is none."""
        return self.net_revenue if self.best else math.nan

    def run(self, solve: Callable[[int], Solution], is_exhausted: Callable[[], bool]) -> None:
        """`solve(max_changes)` raises `InfeasibleError`, or `SolverError` if it ends without an assortment.

        The first two solves always run, so that an interrupted search offers more than the previous plan.
        """
        cost, solve_count = self.stability.change_cost, 0
        while self._intervals and (self.best is None or solve_count < 2 or not is_exhausted()):
            _, low, high, bound = self._intervals[0]
            if self.best and bound - cost * low <= self.net_revenue + self._gap * abs(self.net_revenue):
                return
            if self.best and cost * high > bound - self.net_revenue:
                high = max(low, math.floor((bound - self.net_revenue) / cost))
            # The previous plan comes first, so that it wins ties. Then the loosest limit bounds all the others.
            limit = low if solve_count == 0 else high if solve_count == 1 else (low + high) // 2
            solve_count += 1
            closed_from, limit_bound = low, -math.inf
            try:
                solution = solve(limit)
            except (InfeasibleError, SolverError) as error:
                if self.best is None and limit == high:
                    raise
                limit_bound = bound if isinstance(error, SolverError) else limit_bound
            else:
                change_count = self.stability.count_changes(solution.items)
                closed_from, limit_bound = max(low, change_count if cost else 0), min(solution.upper_bound, bound)
                if solution.revenue - cost * change_count > self.net_revenue + _TIE_TOLERANCE * abs(solution.revenue):
                    self.best, self.net_revenue = solution, solution.revenue - cost * change_count
            heapq.heappop(self._intervals)
            self._closed_bound = max(self._closed_bound, limit_bound - cost * closed_from)
            self._push_interval(low, closed_from - 1, limit_bound)
            self._push_interval(limit + 1, high, bound)

    def build_result(self) -> Assortment:
        assert self.best is not None
        revenues, model = self.problem.revenues, self.problem.model
        excess = self.upper_bound - self.net_revenue
        excess = excess if excess > 2 * _TIE_TOLERANCE * abs(self.best.revenue) else 0.0
        proven = excess <= self._gap * abs(self.net_revenue) + _PROOF_TOLERANCE * abs(self.best.revenue)
        return build_searched_assortment(self.best.items, revenues, model, excess, proven=proven)

    def _push_interval(self, low: int, high: int, bound: float) -> None:
        if low <= high:
            heapq.heappush(self._intervals, (self.stability.change_cost * low - bound, low, high, bound))


def solve_stable(problem: Problem, stability: CheckedStability) -> Assortment:
    """Solve for any model, with the limits on changes as rules for its solver."""
    problem = problem._replace(revenues=checks.check_finite("revenues", problem.revenues))
    solve_model = get_solver(ASSORTMENT_SOLVERS, problem.model, "optimize")
    if solve_model is solve_black_box:
        # Without bounds no interval could be pruned, so local search and enumeration count the cost themselves.
        return solve_black_box(problem._replace(rules=[*problem.rules, *stability.build_rules(problem.revenues.size)]))
    limits, search = problem.limits, ChangeCountSearch(problem, stability, problem.limits.gap)
    budget = WorkBudget.from_criteria(limits)
    # With a cost per change, a solve gets half of the gap and of the remaining limits, because other solves follow.
    fraction = 0.5 if stability.change_cost else 1.0

    has_overrun = False

    def solve(max_changes: int) -> Solution:
        nonlocal has_overrun
        is_limited = max_changes < search.max_changes
        if is_limited and max_changes == 0:
            return _evaluate_previous_plan(problem, stability)

        def report_progress(state: Progress) -> bool:
            # The solve's own incumbent has at most `max_changes` changes.
            revenue = state.revenue - stability.change_cost * max_changes
            revenue = float(np.fmax(search.get_net_revenue(), revenue))
            budget.send_progress(limits.progress, revenue, search.upper_bound)
            return budget.exhausted

        progress = None if limits.progress is None else report_progress
        criteria = budget.allocate_criteria(fraction, limits.gap * fraction, progress)
        rules = [*problem.rules, *stability.build_rules(max_changes if is_limited else problem.revenues.size)]
        subproblem = problem._replace(rules=rules, limits=criteria, stability=None)
        budget.work += _WORK_PER_SOLVE
        try:
            result = solve_model(subproblem)
        finally:
            # A solve that overran its share did so in steps that ignore the limit, which the next one repeats.
            has_overrun = budget.remaining_seconds < _MIN_TIME_RATIO * criteria.seconds
            budget.report_progress(limits.progress, lambda: (search.get_net_revenue(), search.upper_bound))
        return Solution(result.items, result.revenue, result.upper_bound)

    search.run(solve, lambda: has_overrun or budget.exhausted or 1 - budget.used < _MIN_BUDGET_FRACTION)
    return search.build_result()


def _evaluate_previous_plan(problem: Problem, stability: CheckedStability) -> Solution:
    """Solve for no changes. A solver would spend the limits on diagnosing an infeasible plan."""
    items = np.flatnonzero(stability.is_previous)
    conditions = combine_constraints(problem.revenues.size, problem.constraints, problem.available, problem.rules)
    if not (stability.is_previous[conditions.forced].all() and is_feasible(build_rows(conditions)[0], items)):
        raise InfeasibleError
    revenue = float(problem.model.compute_probabilities(items) @ problem.revenues[items])
    return Solution(items, revenue, revenue)
