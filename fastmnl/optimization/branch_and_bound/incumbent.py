"""The incumbent solution, and the pruning of nodes by bound."""

import math

import numpy as np

from fastmnl._utils.checks import IntArray
from fastmnl.optimization.branch_and_bound.problem import Problem, is_feasible

TIE_TOLERANCE = 1e-12
"""The relative tolerance within which revenues are equal."""
_INITIAL_REVENUE = -2.0


class Incumbent:
    """The best feasible set found. `items` is None until there is one."""

    def __init__(self, problem: Problem, gap: float) -> None:
        self.items: IntArray | None = None
        self.revenue = _INITIAL_REVENUE
        self.pruned_bound = -math.inf
        """The maximum bound of the nodes that were pruned within the gap tolerance."""
        self._problem = problem
        self._gap = gap

    @property
    def cutoff(self) -> float:
        """The revenue that an improving set must exceed."""
        return self.revenue + TIE_TOLERANCE * abs(self.revenue)

    @property
    def margin(self) -> float:
        """The absolute optimality tolerance that corresponds to the requested relative gap."""
        return 0.0 if self.items is None else self._gap * abs(self.revenue) * (1 - 1e-6)

    def update(self, items: IntArray | None) -> bool:
        """Store `items` if the set is feasible and improves on the incumbent. Return whether it was stored."""
        problem = self._problem
        if items is None or not is_feasible(problem, items):
            return False
        # The logit formula of `models/logit.py` is fused with the sum over segments, for speed.
        weights = problem.weights[items]
        revenue = float(problem.shares @ (problem.revenues[items] @ weights / (1 + weights.sum(axis=0))))
        if revenue <= self.revenue:
            return False
        self.items = np.sort(items)
        self.revenue = revenue
        return True

    def try_prune(self, bound: float) -> bool:
        """Return whether a node with `bound` can be pruned. If only the gap tolerance allows it, record the bound."""
        if bound <= self.cutoff:
            return True
        if bound > self.revenue + self.margin:
            return False
        self.pruned_bound = max(self.pruned_bound, bound)
        return True
