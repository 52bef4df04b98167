"""The simple heuristics that bound a mixture's interrupted search from below, and when they run."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError
from fastmnl.optimization.branch_and_bound.constraints import ConstraintSet
from fastmnl.optimization.branch_and_bound.construction import extend_mixture_set, find_mixture_prefix
from fastmnl.optimization.branch_and_bound.incumbent import Incumbent
from fastmnl.optimization.branch_and_bound.local_search import run_local_search
from fastmnl.optimization.branch_and_bound.problem import HIGH, SIZE_ROW, Node, Problem, create_root, is_feasible
from fastmnl.optimization.branch_and_bound.repair import count_steps_per_move, repair_set
from fastmnl.optimization.branch_and_bound.segment_optima import solve_without_rules
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.constraints.laminar import build_laminar_family
from fastmnl.optimization.mnl.laminar import maximize_revenue
from fastmnl.optimization.stopping_criteria import DEFAULT_GAP

_GUARANTEED_GREEDY_SIZE = 50_000_000
"""Greedy addition ignores the limits until item_count * segment_count * addition_count reaches this."""
_GUARANTEED_REPAIR_STEPS = 6_000_000
_GUARANTEED_MOVES_PER_ITEM = 2
"""Without an incumbent, the greedy cover ignores the limits for that many steps, or these moves per offered item."""
_BUDGET_FRACTION = 0.25
_MAX_WORK = 1.0
"""Beyond those guarantees, a heuristic takes at most `_BUDGET_FRACTION` of the remaining work, and at most this."""
_MIN_DELAY = 0.05
_MAX_DELAY = 0.5
_DELAY_PER_ENTRY = 2e-8
"""The heuristics wait for about ten times their own work, so they cannot slow a proof by more than a tenth."""
_MIN_REMAINING_WORK = 0.25
_MIN_HARD_SEGMENT_COUNT = 16
"""They do not wait with less work remaining, or with this many segments, where a quick proof is unlikely."""


class Heuristics:
    """Update `incumbent` once with the optimum for the mean weights, the revenue-ordered sets and the greedy set.

    `run_search` is the branch and bound, which the mean weights need under general rules.
    """

    def __init__(
        self,
        problem: Problem,
        root: Node,
        conditions: ConstraintSet,
        incumbent: Incumbent,
        budget: WorkBudget,
        run_search: Callable[[Problem, Node, ConstraintSet, Incumbent, WorkBudget], float],
    ) -> None:
        self._problem, self._root, self._conditions = problem, root, conditions
        self._incumbent, self._budget, self._run_search = incumbent, budget, run_search
        self._has_run = False
        self.is_infeasible = False
        """Whether the count rules alone were found to be infeasible."""
        self._max_size = int(np.clip(root.slack[HIGH, SIZE_ROW], 0, root.free.size))
        entry_count = root.free.size * (problem.shares.size + problem.rows.shape[1]) * self._max_size
        self._delay = min(_MIN_DELAY + _DELAY_PER_ENTRY * entry_count, _MAX_DELAY)

    def run_if_due(self) -> None:
        is_hard = self._problem.shares.size >= _MIN_HARD_SEGMENT_COUNT
        if is_hard or self._budget.work >= self._delay or self._budget.remaining_work < _MIN_REMAINING_WORK:
            self.run()

    def run(self) -> None:
        if self._has_run:
            return
        self._has_run = True
        problem, root, incumbent = self._problem, self._root, self._incumbent
        relaxed = self._solve_count_rules()
        if relaxed is None:
            self.is_infeasible = True
            return
        incumbent.update(relaxed)
        incumbent.update(find_mixture_prefix(problem, root, self._budget))
        greedy = self._extend_set(root.included, is_guaranteed=True)
        incumbent.update(greedy)
        if not (is_feasible(problem, relaxed) and is_feasible(problem, greedy)):
            # The greedy cover needs the fewest items, and the relaxed optimum is the closest to a good set.
            self._repair_set(root.included, _GUARANTEED_REPAIR_STEPS if incumbent.items is None else 0)
            self._repair_set(relaxed, min_steps=0)
        min_work = _MIN_REMAINING_WORK if incumbent.items is None else 0.0
        if problem.shares.size > 1 and not is_feasible(problem, relaxed) and self._budget.remaining_work > min_work:
            incumbent.update(self._search_mean_weights())
        self.improve_incumbent(self._allocate_budget(_BUDGET_FRACTION))

    def improve_incumbent(self, budget: WorkBudget) -> None:
        """Run local search from the incumbent, within `budget`."""
        if (items := self._incumbent.items) is not None and not budget.exhausted:
            self._incumbent.update(run_local_search(self._problem, self._root, np.isin(self._root.free, items), budget))

    @cached_property
    def _mean_weights(self) -> FloatArray:
        return np.einsum("ik,k->i", self._problem.weights, self._problem.shares)

    def _solve_count_rules(self) -> IntArray | None:
        """Return the optimum for the mean weights under a laminar subset of the rules, or None if it is infeasible."""
        revenues, conditions = self._problem.revenues, self._conditions
        if not any(rule.is_count for rule in conditions.rules):
            with suppress(InfeasibleError):
                return solve_without_rules(revenues, self._mean_weights, conditions)[0]
        return maximize_revenue(revenues, self._mean_weights, build_laminar_family(conditions))

    def _search_mean_weights(self) -> IntArray | None:
        """Return the best set that a nested search finds for the mean weights, under all rules."""
        problem = self._problem._replace(weights=self._mean_weights.reshape(-1, 1), shares=np.ones(1))
        incumbent = Incumbent(problem, DEFAULT_GAP)
        incumbent.update(self._incumbent.items)
        root = create_root(problem, self._root.free, self._root.included)
        self._run_search(problem, root, self._conditions, incumbent, self._allocate_budget(2 * _BUDGET_FRACTION))
        return incumbent.items

    def _repair_set(self, start: IntArray, min_steps: int) -> None:
        problem, root = self._problem, self._root
        steps_per_move = count_steps_per_move(problem, root)
        max_moves = max(
            self._allocate_budget(_BUDGET_FRACTION).remaining_steps // steps_per_move,
            min(min_steps // steps_per_move, _GUARANTEED_MOVES_PER_ITEM * self._max_size),
        )
        items = repair_set(problem, root, start, self._mean_weights * problem.revenues, max_moves, self._budget)
        if items is not None:
            self._incumbent.update(self._extend_set(items, is_guaranteed=False))

    def _extend_set(self, items: IntArray, is_guaranteed: bool) -> IntArray:
        min_additions = _GUARANTEED_GREEDY_SIZE // max(self._problem.weights.size, 1) if is_guaranteed else 0
        max_steps = self._allocate_budget(_BUDGET_FRACTION).remaining_steps
        return extend_mixture_set(
            self._problem, self._root, items, self._mean_weights, min_additions, max_steps, self._budget
        )

    def _allocate_budget(self, fraction: float) -> WorkBudget:
        return self._budget.allocate_budget(fraction, _MAX_WORK)
