"""Branch and bound with the box relaxation: tighten a node until it stalls, and branch on an item or a box."""

import math
from collections.abc import Generator, Iterator
from itertools import count
from typing import NamedTuple

import highspy
import numpy as np

from fastmnl._utils.checks import IntArray
from fastmnl.optimization.branch_and_bound.bound_tightening import tighten_bounds
from fastmnl.optimization.branch_and_bound.branching import Brancher, BranchType
from fastmnl.optimization.branch_and_bound.cardinality_bounds import apply_cardinality_bounds
from fastmnl.optimization.branch_and_bound.enumeration import enumerate_sets
from fastmnl.optimization.branch_and_bound.lagrangian import Multipliers, RelaxedSolution, compute_lagrangian_bound
from fastmnl.optimization.branch_and_bound.local_search import run_local_search
from fastmnl.optimization.branch_and_bound.options import BRANCHING
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, SIZE_ROW, Node, Problem, create_child
from fastmnl.optimization.branch_and_bound.reduced_cost_fixing import fix_by_reduced_costs
from fastmnl.optimization.branch_and_bound.relaxation import (
    HIGHS_OPTIONS,
    INITIAL_COLUMN_COUNT,
    Relaxation,
    find_top_indices,
)
from fastmnl.optimization.branch_and_bound.tree_search import SearchContext, TreeSearch
from fastmnl.optimization.branch_and_bound.work_budget import convert_to_work, estimate_lp_work

_MAX_ENUMERATION_SIZE = 60
"""The maximum number of free items at which a mixture's node is enumerated."""
_MIN_ENUMERATION_STEPS = 200_000
_MAX_EXACT_SIZE = 24
"""With at most this many free items, enumeration ignores the gap tolerance."""
_MIN_SCREENING_SIZE = 2000
_TIGHTENING_PASS_COUNT = 2
_CORE_SIZE = 150
"""Local search first moves only this many items: the fractional ones, then those of smallest absolute reduced cost."""
_MAX_FULL_MOVE_STEPS = 3e7
"""Local search then continues over all items, if a move takes at most this many steps."""
_NEIGHBORHOOD_RADIUS = 0.1
"""Otherwise the relaxation is solved again, in boxes of this relative radius around the set."""
_EARLY_NODE_COUNT = 20
_HEURISTIC_PERIOD = 10
_INITIAL_REVENUE_FRACTION = 0.9
"""Without multipliers, items are ranked as if each segment attained this fraction of its own optimum."""
_FIRST_ROUND_COUNT = 4
_PIVOTS_PER_SEGMENT = 4
_STEPS_PER_ENTRY = 200
"""A round takes about this many steps per item and segment, besides its linear program."""


class _Parent(NamedTuple):
    """What an open node inherits."""

    multipliers: Multipliers | None = None
    branch_type: BranchType | None = None


class BoxSearch(TreeSearch[_Parent]):
    """The search with the box relaxation, from a root whose boxes are finite."""

    def __init__(self, context: SearchContext, root: Node, solver: highspy.Highs) -> None:
        super().__init__(context, root, _Parent())
        self._solver = solver
        for name, value in HIGHS_OPTIONS.items():
            solver.setOptionValue(name, value)
        self._brancher = Brancher(context.problem)
        column_size = 2 * context.problem.shares.size + context.problem.rows.shape[1]
        self._nonzero_count = column_size * min(root.free.size, INITIAL_COLUMN_COUNT)

    def can_run_round(self) -> bool:
        # The setup of a linear program cannot be interrupted.
        return estimate_lp_work(self._nonzero_count, 0) <= self._budget.remaining_seconds

    def estimate_first_work(self, free_count: int) -> float:
        segment_count = self._problem.shares.size
        lp_work = estimate_lp_work(self._nonzero_count, _PIVOTS_PER_SEGMENT * segment_count)
        return _FIRST_ROUND_COUNT * (lp_work + convert_to_work(_STEPS_PER_ENTRY * free_count * segment_count))

    def _process_node(self, node: Node, parent: _Parent) -> Iterator[None]:
        incumbent = self._incumbent
        parent_bound = self._current_bound
        tightened = yield from self._tighten_node(node, parent.multipliers)
        if parent.branch_type is not None:
            bound_gap = 0.0 if tightened is None else self._current_bound - incumbent.revenue
            closed_fraction = 1 - bound_gap / (parent_bound - incumbent.revenue) if bound_gap else 1.0
            self._brancher.record_progress(parent.branch_type, closed_fraction)
        if tightened is not None:
            node, relaxed = tightened
            # Without an incumbent, spatial branching would prune nothing.
            cutoff = -math.inf if incumbent.items is None else incumbent.cutoff
            branch_type, children = self._brancher.branch(node, relaxed, cutoff)
            for child in children:
                self._push_node(child, _Parent(relaxed.multipliers, branch_type))

    def _tighten_node(
        self, node: Node, multipliers: Multipliers | None
    ) -> Generator[None, None, tuple[Node, RelaxedSolution] | None]:
        """Lower the current node's bound in rounds. Return the reduced node and its relaxation, or None if pruned."""
        incumbent = self._incumbent
        runs_heuristic = self._node_count < _EARLY_NODE_COUNT or self._node_count % _HEURISTIC_PERIOD == 0
        may_screen = self._problem.shares.size == 1
        for round_number in count():
            yield
            work_before = self._budget.work
            prepared = self._presolve_node(node, after_branching=round_number == 0 and multipliers is not None)
            if prepared is None:
                break
            node = prepared
            if not self.can_run_round():
                continue
            indices = self._select_initial_columns(node, multipliers)
            relaxed = Relaxation(self._solver, self._problem, node, indices, self._budget).maximize()
            if relaxed.bound <= incumbent.cutoff:
                break
            multipliers = relaxed.multipliers
            if incumbent.items is None or self._node_count == 1 or (runs_heuristic and round_number == 0):
                self._run_primal_heuristic(node, relaxed)
            if may_screen and node.free.size > _MIN_SCREENING_SIZE and incumbent.items is not None:
                self._current_bound = min(self._current_bound, relaxed.bound)
                screened = None if incumbent.try_prune(self._current_bound) else self._screen_items(node, multipliers)
                if screened is None:
                    break
                node = screened
                may_screen = False
                continue
            reduced = self._reduce_node(node, relaxed)
            if reduced is None:
                break
            node, latest = reduced
            previous_gap = self._current_bound - incumbent.cutoff
            stalled = latest.bound - incumbent.cutoff >= BRANCHING.stall_ratio * previous_gap
            self._current_bound = min(self._current_bound, latest.bound)
            round_work = self._budget.work - work_before
            if self._try_enumeration(node, latest, stalled, round_work) or incumbent.try_prune(self._current_bound):
                break
            if stalled or self._budget.exhausted:
                return node, latest._replace(bound=relaxed.bound)
        return None

    def _presolve_node(self, node: Node, after_branching: bool) -> Node | None:
        """Propagate the rules, and after branching the cardinality bounds. Return None if infeasible or fully fixed."""
        problem = self._problem
        fixed = self._propagate_node(node)
        if fixed is None:
            return None
        if after_branching and fixed.free.size <= INITIAL_COLUMN_COUNT:
            apply_cardinality_bounds(problem, fixed, self._budget)
        is_empty = any((bounds[LOW] > bounds[HIGH]).any() for bounds in (fixed.revenue_range, fixed.weight_range))
        return None if is_empty else fixed

    def _select_initial_columns(self, node: Node, multipliers: Multipliers | None) -> IntArray:
        if node.free.size <= INITIAL_COLUMN_COUNT:
            return np.arange(node.free.size)
        problem = self._problem
        reduced_costs = np.empty(node.free.size)
        compute_lagrangian_bound(problem, node, multipliers or _estimate_multipliers(problem, node), reduced_costs)
        improving_count = 0 if multipliers is None else np.count_nonzero(reduced_costs > 0)
        column_count = INITIAL_COLUMN_COUNT + int(min(improving_count, node.slack[HIGH, SIZE_ROW]))
        return find_top_indices(reduced_costs, column_count)

    def _run_primal_heuristic(self, node: Node, relaxed: RelaxedSolution) -> None:
        offered = relaxed.fractions > 0.5
        is_fractional = (relaxed.fractions > 0) & (relaxed.fractions < 1)
        in_core = np.zeros(offered.size, np.bool_)
        in_core[find_top_indices(is_fractional - np.abs(relaxed.reduced_costs), _CORE_SIZE)] = True
        core = create_child(self._problem, node, node.free[in_core], node.free[offered & ~in_core])
        items = run_local_search(self._problem, core, offered[in_core], self._budget)
        is_improvement = self._incumbent.update(items)
        # While the boxes are loose, the relaxation is a poor predictor of which items are missing.
        steps = items.size * node.free.size * self._problem.shares.size
        if is_improvement and self._problem.shares.size > 1 and not in_core.all():
            if steps <= _MAX_FULL_MOVE_STEPS:
                self._incumbent.update(run_local_search(self._problem, node, np.isin(node.free, items), self._budget))
            elif not self._budget.exhausted and self.can_run_round():
                self._search_neighborhood(node, items, relaxed.multipliers)

    def _search_neighborhood(self, node: Node, items: IntArray, multipliers: Multipliers) -> None:
        """Run a large neighborhood search. In small boxes around `items`, the relaxation is nearly exact."""
        offered = create_child(self._problem, node, node.free[:0], np.setdiff1d(items, node.included))
        revenues = offered.numerator / offered.total_weight
        sides = np.array([[-_NEIGHBORHOOD_RADIUS], [_NEIGHBORHOOD_RADIUS]])
        neighborhood = node._replace(
            revenue_range=revenues + sides * np.abs(revenues), weight_range=offered.total_weight * (1 + sides)
        )
        indices = np.union1d(self._select_initial_columns(node, multipliers), np.flatnonzero(np.isin(node.free, items)))
        relaxed = Relaxation(self._solver, self._problem, neighborhood, indices, self._budget).maximize()
        if relaxed.bound > self._incumbent.revenue + self._incumbent.margin:
            self._run_primal_heuristic(node, relaxed)

    def _screen_items(self, node: Node, multipliers: Multipliers) -> Node | None:
        """Screen the large catalog of a single segment. Return None if no improving set remains.

        A set's revenue exceeds t exactly when N - t D > 0, which is linear, so no bound tightening is needed first. A
        revenue range from t to the maximum makes that the LP's objective.
        """
        incumbent = self._incumbent
        while not self._budget.exhausted and self.can_run_round():
            cutoff = incumbent.cutoff
            widened = node._replace(revenue_range=np.array([[cutoff], [1.0]]))
            indices = self._select_initial_columns(node, multipliers)
            relaxed = Relaxation(self._solver, self._problem, widened, indices, self._budget).maximize()
            if relaxed.bound <= cutoff:
                return None
            multipliers = relaxed.multipliers
            self._run_primal_heuristic(node, relaxed)
            node, _ = fix_by_reduced_costs(self._problem, node, relaxed.reduced_costs, relaxed.bound - cutoff)
            if incumbent.cutoff == cutoff or node.free.size <= _MIN_SCREENING_SIZE:
                break
        apply_cardinality_bounds(self._problem, node, self._budget)
        return node

    def _reduce_node(self, node: Node, relaxed: RelaxedSolution) -> tuple[Node, RelaxedSolution] | None:
        """Alternate reduced-cost fixing and bound tightening, with fixed multipliers. Return None if the node is
        pruned.
        """
        problem = self._problem
        cutoff = self._incumbent.cutoff
        bound, multipliers, reduced_costs, fractions, revenues = relaxed
        for passes_left in range(_TIGHTENING_PASS_COUNT, -1, -1):
            if bound <= cutoff:
                return None
            node, still_free = fix_by_reduced_costs(problem, node, reduced_costs, bound - cutoff)
            reduced_costs = reduced_costs[still_free]
            fractions = fractions[still_free]
            if passes_left == 0 or self._budget.exhausted:
                break
            if not tighten_bounds(problem, node, multipliers, reduced_costs, cutoff, self._budget):
                return None
            bound = compute_lagrangian_bound(problem, node, multipliers, reduced_costs)
        if node.free.size == 0:
            self._incumbent.update(node.included)
            return None
        return node, RelaxedSolution(bound, multipliers, reduced_costs, fractions, revenues)

    def _try_enumeration(self, node: Node, relaxed: RelaxedSolution, stalled: bool, round_work: float) -> bool:
        """Try enumeration, with work proportional to `round_work`. Return whether that solved the node."""
        incumbent = self._incumbent
        if node.free.size > _MAX_ENUMERATION_SIZE and not (stalled and self._problem.shares.size == 1):
            return False
        margin = 0.0 if node.free.size <= _MAX_EXACT_SIZE else incumbent.margin
        steps = max(_MIN_ENUMERATION_STEPS, self._budget.convert_to_steps(round_work / 4))
        items, complete = enumerate_sets(self._problem, node, relaxed, incumbent.revenue, margin, steps, self._budget)
        incumbent.update(items)
        bound = min(self._current_bound, incumbent.revenue + min(margin, incumbent.margin))
        return complete and incumbent.try_prune(bound)


def _estimate_multipliers(problem: Problem, node: Node) -> Multipliers:
    numerator = problem.shares / node.weight_range[HIGH]
    total_weight = numerator * _INITIAL_REVENUE_FRACTION * node.revenue_range[HIGH]
    return Multipliers(problem.shares, numerator, total_weight, np.zeros(node.slack.shape[1]))
