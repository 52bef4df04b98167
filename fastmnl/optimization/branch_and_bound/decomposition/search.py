"""Branch and bound with the decomposition bound: improve the penalties, fix items by them, and branch on an item."""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from fastmnl.optimization.branch_and_bound.branching import MIN_FRACTIONALITY, branch_on_item
from fastmnl.optimization.branch_and_bound.constraints import ConstraintSet, build_rows
from fastmnl.optimization.branch_and_bound.decomposition.admm import (
    ConsensusSolver,
    DualBound,
    WarmStart,
    estimate_iteration_steps,
)
from fastmnl.optimization.branch_and_bound.enumeration import enumerate_sets
from fastmnl.optimization.branch_and_bound.lagrangian import Multipliers, RelaxedSolution
from fastmnl.optimization.branch_and_bound.local_search import run_local_search
from fastmnl.optimization.branch_and_bound.options import DECOMPOSITION
from fastmnl.optimization.branch_and_bound.problem import HIGH, SIZE_ROW, Node, create_child
from fastmnl.optimization.branch_and_bound.relaxation import find_top_indices
from fastmnl.optimization.branch_and_bound.tree_search import SearchContext, TreeSearch
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget, convert_to_work

_FIRST_ITERATION_COUNT = 50
"""A first useful bound takes about this many iterations."""
_MAX_STORED_BYTES = 500_000_000
"""Once the warm starts of the open nodes could exceed this, further nodes start cold."""
_RELOAD_FRACTION = 0.9
"""Fixed items are removed from the solver once at most this fraction of its items is free."""
_EXTRA_CORE_SIZE = 40
"""Local search moves twice as many items as the consensus holds, and this many more."""
_ROOT_STALL_ROUND_COUNT = 3
_RESERVE_FACTOR = 2.0
"""Iterations stop when the remaining work is this many times that of a bound."""


def compile_kernels() -> None:
    """Compile the decomposition's kernels. Whether a search reaches them depends on its progress."""
    problem, root = build_rows(ConstraintSet(1, 0, np.empty(0, np.int64), np.ones(2, np.bool_), []))
    ConsensusSolver(problem, root, root.included, None, WorkBudget(math.inf, math.inf), threads=1).run_iteration()


class DecompositionSearch(TreeSearch[WarmStart | None]):
    """The search with the decomposition bound. It needs an incumbent before its first round."""

    def __init__(self, context: SearchContext, root: Node, threads: int) -> None:
        super().__init__(context, root, None)
        self._threads = threads
        self._round_count = 0
        self._bound_work = 0.0
        self._iteration_work = convert_to_work(estimate_iteration_steps(context.problem.shares.size, root.free.size))

    def can_run_round(self) -> bool:
        # Loading a node takes up to about one iteration, of which a part cannot be interrupted.
        return self._iteration_work <= self._budget.remaining_seconds

    def estimate_first_work(self) -> float:
        return _FIRST_ITERATION_COUNT * self._iteration_work

    def _process_node(self, node: Node, parent: WarmStart | None) -> Iterator[None]:
        incumbent = self._incumbent
        is_root = self._node_count == 1
        solver = None
        bounds: list[float] = []
        while True:
            yield
            fixed = self._propagate_node(node)
            while fixed is not None and fixed.free.size < node.free.size:
                node, fixed = fixed, self._propagate_node(fixed)
            if fixed is None or self._try_enumeration(node):
                return
            # The root's first rounds are erratic, and all other nodes inherit its penalties.
            lag = _ROOT_STALL_ROUND_COUNT if is_root else 1
            if solver is not None and len(bounds) >= 2 * lag and self._is_stalled(bounds, lag):
                self._branch(node, solver.state)
                return
            if solver is None or node.free.size <= _RELOAD_FRACTION * solver.state.free.size:
                warm_start = parent if solver is None else solver.state
                solver, loaded = self._create_solver(node, warm_start), node
            dual_bound = self._run_round(solver)
            if dual_bound is None:
                continue
            bounds.append(dual_bound.bound)
            self._current_bound = min(self._current_bound, dual_bound.bound)
            self._run_primal_heuristic(loaded, solver)
            reduced = None if incumbent.try_prune(self._current_bound) else self._fix_items(node, loaded, dual_bound)
            if reduced is None:
                return
            node = reduced
            gap = self._current_bound - incumbent.revenue
            if gap < DECOMPOSITION.suspension_ratio * (self.compute_open_bound() - incumbent.revenue):
                self._push_node(node, self._limit_memory(solver.state))
                return

    def _create_solver(self, node: Node, warm_start: WarmStart | None) -> ConsensusSolver:
        problem, incumbent = self._problem, self._incumbent
        assert incumbent.items is not None
        if self._round_count == 0:
            # The marginal revenues are good penalties only at a good set.
            incumbent.update(run_local_search(problem, node, np.isin(node.free, incumbent.items), self._budget))
        return ConsensusSolver(problem, node, incumbent.items, warm_start, self._budget, self._threads)

    def _run_round(self, solver: ConsensusSolver) -> DualBound | None:
        """Improve the penalties and compute their bound. Return None if the budget ran out."""
        budget, incumbent = self._budget, self._incumbent
        self._round_count += 1
        start_work = budget.work
        for iteration_count in count(1):
            solver.run_iteration()
            work = budget.work - start_work
            is_complete = iteration_count >= DECOMPOSITION.min_round_length and work >= self._bound_work
            if is_complete or budget.remaining_work <= _RESERVE_FACTOR * (self._bound_work or work):
                break
        gap = self._current_bound - incumbent.revenue
        dual_bound = solver.run_iteration(max(DECOMPOSITION.tolerance_fraction * gap, incumbent.margin / 2))
        self._bound_work = budget.work - start_work - work
        return dual_bound

    def _is_stalled(self, bounds: list[float], lag: int) -> bool:
        """Return whether the last `lag` of `bounds` closed too little of the gap."""
        revenue = self._incumbent.revenue
        return not min(bounds) - revenue < DECOMPOSITION.stall_ratio * (min(bounds[:-lag]) - revenue)

    def _fix_items(self, node: Node, loaded: Node, dual_bound: DualBound) -> Node | None:
        """Fix each item whose other value can be pruned. `node` is a restriction of `loaded`, which has the bound."""
        incumbent = self._incumbent
        columns = np.searchsorted(loaded.free, node.free)
        bounds = np.array([dual_bound.bounds_if_included[columns], dual_bound.bounds_if_excluded[columns]])
        is_pruned = bounds <= max(incumbent.cutoff, incumbent.revenue + incumbent.margin)
        incumbent.try_prune(bounds.max(initial=-math.inf, where=is_pruned))
        is_excluded, is_included = is_pruned
        if (is_excluded & is_included).any():
            return None
        return create_child(self._problem, node, node.free[~is_excluded & ~is_included], node.free[is_included])

    def _branch(self, node: Node, state: WarmStart) -> None:
        """Branch on the most fractional item, or if there is none on one that the consensus offers."""
        consensus = state.consensus[np.searchsorted(state.free, node.free)]
        fractionality = np.minimum(consensus, 1 - consensus) + MIN_FRACTIONALITY * consensus
        for child in branch_on_item(self._problem, node, int(fractionality.argmax())):
            self._push_node(child, self._limit_memory(state))

    def _limit_memory(self, state: WarmStart) -> WarmStart | None:
        byte_count = sum(array.nbytes for array in (state.penalties, *state.bundles))
        return state if len(self._heap) * byte_count <= _MAX_STORED_BYTES else None

    def _run_primal_heuristic(self, node: Node, solver: ConsensusSolver) -> None:
        """Run local search on the items of the consensus, in turn from its rounding and from one segment's set."""
        problem, consensus = self._problem, solver.state.consensus
        size = max(round(consensus.sum()), 1)
        if self._round_count % 2:
            start = find_top_indices(consensus, size)
        else:
            start = solver.get_segment_set(self._round_count // 2 % problem.shares.size)
        core = np.union1d(find_top_indices(consensus, 2 * size + _EXTRA_CORE_SIZE), start)
        restricted = node._replace(free=node.free[core])
        self._incumbent.update(run_local_search(problem, restricted, np.isin(core, start), self._budget))

    def _try_enumeration(self, node: Node) -> bool:
        """Enumerate the sets of `node` if that is cheaper than its bound. Return whether that solved it."""
        segment_count, free_count = self._problem.shares.size, node.free.size
        max_steps = _FIRST_ITERATION_COUNT * estimate_iteration_steps(segment_count, free_count)
        set_count = 0
        for size in range(int(min(node.slack[HIGH, SIZE_ROW], free_count)) + 1):
            set_count += math.comb(free_count, size)
            if set_count * (segment_count + 4 * free_count * self._problem.rows.shape[1]) > max_steps:
                return False
        zeros = np.zeros(free_count)
        multipliers = Multipliers(zeros, zeros, zeros, np.zeros(node.slack.shape[1]))
        relaxed = RelaxedSolution(self._current_bound, multipliers, zeros, zeros, zeros)
        incumbent = self._incumbent
        items, is_complete = enumerate_sets(
            self._problem, node, relaxed, incumbent.revenue, 0.0, 4 * max_steps, self._budget
        )
        incumbent.update(items)
        return is_complete
