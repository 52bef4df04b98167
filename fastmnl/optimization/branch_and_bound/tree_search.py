"""The best-first search that both relaxations share. It runs in rounds, so that two searches can alternate."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from fastmnl._utils.checks import BoolArray
from fastmnl.optimization.branch_and_bound.incumbent import Incumbent
from fastmnl.optimization.branch_and_bound.problem import HIGH, Node, Problem
from fastmnl.optimization.branch_and_bound.reduced_cost_fixing import propagate_constraints
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget


class SearchContext(NamedTuple):
    """What the searches of one problem share."""

    problem: Problem
    incumbent: Incumbent
    budget: WorkBudget
    is_candidate: BoolArray  # shape (item_count,): False once a search has excluded the item at its root


class TreeSearch[Parent](ABC):
    """A priority queue of open nodes, each with the `Parent` data that it inherits."""

    def __init__(self, context: SearchContext, root: Node, parent: Parent) -> None:
        self._problem, self._incumbent, self._budget, self._is_candidate = context
        self._node_count = 0
        self._lifo_counter = count(0, -1)
        self._heap: list[tuple[float, int, float, Node, Parent]] = []
        self._has_unordered_nodes = False
        self._current_bound = float(self._problem.shares @ root.revenue_range[HIGH])
        self._push_node(root, parent)
        self._current_bound = -math.inf

    @abstractmethod
    def estimate_first_work(self, free_count: int) -> float:
        """Estimate the work until the first useful bound, for a root with `free_count` free items."""

    @abstractmethod
    def _process_node(self, node: Node, parent: Parent) -> Iterator[None]:
        """Lower `_current_bound`, and prune `node` or push its children. Yield between rounds."""

    def can_run_round(self) -> bool:
        """Return whether a round can start without overrunning the time limit."""
        return True

    def compute_open_bound(self) -> float:
        """Compute the maximum bound of the open nodes, or -inf if there are none."""
        entries = self._heap if self._has_unordered_nodes else self._heap[:1]
        return max([self._current_bound, *(entry[2] for entry in entries)])

    def run_rounds(self) -> Iterator[None]:
        """Search until no node is open. Yield between rounds, where the caller may stop."""
        while self._heap:
            priority, _, bound, node, parent = heapq.heappop(self._heap)
            self._has_unordered_nodes &= priority == -math.inf
            if not self._incumbent.try_prune(bound):
                self._node_count += 1
                self._current_bound = bound
                yield from self._process_node(node, parent)
                self._current_bound = -math.inf

    def _push_node(self, node: Node, parent: Parent) -> None:
        """Open `node` with the current bound. Until there is an incumbent, the search is depth-first."""
        is_unordered = self._incumbent.items is None
        self._has_unordered_nodes |= is_unordered
        priority = -math.inf if is_unordered else -self._current_bound
        heapq.heappush(self._heap, (priority, next(self._lifo_counter), self._current_bound, node, parent))

    def _propagate_node(self, node: Node) -> Node | None:
        """Apply the shared exclusions and the rules. Return None if `node` is infeasible or has no free item left."""
        problem = self._problem
        fixed = propagate_constraints(problem, node._replace(free=node.free[self._is_candidate[node.free]]))
        self._budget.charge_steps(4 * node.free.size * problem.rows.shape[1] + node.slack.size)
        if fixed is None:
            return None
        if fixed.free.size == 0:
            self._incumbent.update(fixed.included)
            return None
        if self._node_count == 1:
            self._is_candidate[:] = False
            self._is_candidate[fixed.free] = self._is_candidate[fixed.included] = True
        return fixed
