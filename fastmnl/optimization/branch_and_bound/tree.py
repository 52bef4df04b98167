"""Branch and bound, as a portfolio of two searches that share an incumbent. The lower of their bounds holds.

The box relaxation is best for a few segments and the decomposition for many, but the crossover depends on the data.
So each round goes to the search that, at its measured progress per unit of work, would first halve the best gap.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

import highspy
import numpy as np

from fastmnl._utils.threads import resolve_thread_count
from fastmnl.optimization.branch_and_bound.box_search import BoxSearch
from fastmnl.optimization.branch_and_bound.decomposition.search import DecompositionSearch
from fastmnl.optimization.branch_and_bound.incumbent import Incumbent
from fastmnl.optimization.branch_and_bound import options
from fastmnl.optimization.branch_and_bound.problem import Node, Problem
from fastmnl.optimization.branch_and_bound.tree_search import SearchContext, TreeSearch
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget


class _MeasuredSearch:
    """A search, with its bound as a function of its own work."""

    def __init__(self, search: TreeSearch[Any], root: Node) -> None:
        self.search = search
        self.first_work = search.estimate_first_work(root.free.size)
        self.work = 0.0
        self.bound = search.compute_open_bound()
        self._rounds = search.run_rounds()
        self._history = [(0.0, self.bound)]

    def run_round(self, budget: WorkBudget) -> None:
        work_before = budget.work
        next(self._rounds, None)
        self.work += budget.work - work_before
        self.bound = self.search.compute_open_bound()
        if self.bound < self._history[-1][1]:
            self._history.append((self.work, self.bound))

    def estimate_work(self, revenue: float, target_gap: float) -> float:
        """Estimate the work until the bound is within `target_gap` of `revenue`.

        The gap is assumed to keep falling exponentially, as over the second half of the work so far.
        """
        if self.work < self.first_work:
            return self.first_work - self.work
        _, old_bound = self._history[bisect_right(self._history, (self.work / 2, math.inf)) - 1]
        gap = self.bound - revenue
        progress = math.log((old_bound - revenue) / gap)
        return self.work / 2 * math.log(gap / target_gap) / progress if progress > 0 else math.inf


class BranchAndBound:
    """The search from a root whose boxes are finite. It updates `incumbent` in place."""

    def __init__(
        self,
        problem: Problem,
        root: Node,
        incumbent: Incumbent,
        budget: WorkBudget,
        solver: highspy.Highs,
        threads: int | None = None,
    ) -> None:
        self._context = context = SearchContext(problem, incumbent, budget, np.ones(problem.revenues.size, np.bool_))
        self._searches = [_MeasuredSearch(BoxSearch(context, root, solver), root)]
        if problem.shares.size > 1:
            self._searches.append(_MeasuredSearch(DecompositionSearch(context, root, resolve_thread_count(threads)), root))

    def compute_open_bound(self) -> float:
        """Compute the maximum bound of the open nodes, or -inf if there are none."""
        return min(measured.bound for measured in self._searches)

    def run(self, report: Callable[[], None]) -> None:
        """Search until the gap is closed or the budget is exhausted. Call `report` before every round."""
        _, incumbent, budget, _ = self._context
        while True:
            report()
            if budget.exhausted or incumbent.try_prune(self.compute_open_bound()):
                return
            # The decomposition starts from a feasible set.
            eligible = self._searches[:1] if incumbent.items is None else self._searches
            eligible = [measured for measured in eligible if measured.search.can_run_round()]
            if not eligible:
                return
            (eligible[0] if len(eligible) == 1 else self._select_search()).run_round(budget)

    def _select_search(self) -> _MeasuredSearch:
        _, incumbent, budget, _ = self._context
        if options.PORTFOLIO.force is not None:
            return self._searches[options.PORTFOLIO.force]
        total_work = sum(measured.work for measured in self._searches)
        for measured in self._searches:
            if max(measured.work, measured.first_work) < options.PORTFOLIO.min_share * total_work:
                return measured
        target_gap = (self.compute_open_bound() - incumbent.revenue) / 2

        remaining_work = budget.remaining_work

        def rank_search(measured: _MeasuredSearch) -> tuple[float, float, float]:
            # If neither search can reach the target within the limits, the lower bound decides.
            work = min(measured.estimate_work(incumbent.revenue, target_gap), remaining_work)
            return work, measured.bound, measured.first_work

        return min(self._searches, key=rank_search)
