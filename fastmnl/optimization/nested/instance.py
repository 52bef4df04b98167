"""The arrays of a nested logit problem, its incumbent, and the call of the kernel."""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.models.nested_logit import Category
from fastmnl.optimization.branch_and_bound.incumbent import TIE_TOLERANCE
from fastmnl.optimization.branch_and_bound.problem import Problem, is_feasible
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.nested.nest_search import ATTRACTION, NUMERATOR, OPEN_COUNT, SIZE, STACK_WIDTH, solve_nests

_STEPS_PER_VISIT = 8
_SPARE_STACK_SIZE = 1000


class Instance(NamedTuple):
    """The items that presolve keeps, sorted by nest. See `selection` and `nest_search` for the tables' columns."""

    items: FloatArray
    starts: IntArray  # shape (nest_count + 1,)
    nest_indices: IntArray
    nests: FloatArray
    category: Category
    endings: FloatArray
    step: float
    is_log_price: bool
    min_size: int
    capacity: int
    rows: Problem | None  # the linear constraints, if there are any besides the size


class Domain(NamedTuple):
    """The sets that a node of the search allows."""

    statuses: np.ndarray  # FREE, INCLUDED or EXCLUDED for each item
    size_limits: IntArray  # shape (2, nest_count)


class Solution(NamedTuple):
    """The output of `solve_nests`."""

    prices: FloatArray  # NaN for the items that are not offered
    results: FloatArray  # a row per nest


class DualPoint(NamedTuple):
    """The arguments of a Lagrangian bound on A - threshold * B, and its excess over the cutoff."""

    threshold: float
    penalty: float  # per item
    gap: float


def compute_denominator[Value: (float, FloatArray)](category: Category, attraction: Value) -> Value:
    """Return h(B)."""
    return category.no_purchase_weight * attraction ** (1 - category.dissimilarity) + category.saturation * attraction


def compute_denominator_slope(category: Category, attraction: float) -> float:
    """Return h'(B), for B > 0."""
    no_purchase_weight, dissimilarity, saturation = category
    return no_purchase_weight * (1 - dissimilarity) * attraction**-dissimilarity + saturation


class Subproblem:
    """Maximize A - threshold * B minus item penalties, by nest. Feasible solutions update the incumbent."""

    def __init__(self, instance: Instance, budget: WorkBudget, revenue: float) -> None:
        self.instance = instance
        self.budget = budget
        self.revenue = revenue
        self.best: Solution | None = None
        """The incumbent, or None while it is the solution that gave `revenue`."""
        self.threshold = 0.0
        self.tolerances = (0.0, 0.0)
        self.node_limit = 1
        self.no_penalties = np.zeros(len(instance.items))
        self._best_size = math.inf
        self._all_nests = np.ones(len(instance.nests), np.bool_)
        self._stack = np.empty((2 * np.diff(instance.starts).max(initial=0) + _SPARE_STACK_SIZE, STACK_WIDTH))

    def solve(
        self, domain: Domain, penalties: FloatArray, start: Solution | None = None, is_selected: BoolArray | None = None
    ) -> Solution:
        """Solve all nests, or overwrite the selected ones in `start`."""
        items, starts, _, nests, _, endings, step, is_log_price = self.instance[:8]
        solution = start or Solution(np.empty(len(items)), np.empty((len(nests), OPEN_COUNT + 1)))
        is_selected = self._all_nests if is_selected is None else is_selected
        problem = (items, domain.statuses, penalties, starts, nests, domain.size_limits, is_selected)
        settings = (endings, step, is_log_price, self.threshold, self.tolerances, self.node_limit)
        visit_count = solve_nests(*problem, *settings, self._stack, *solution)
        self.budget.charge_steps(_STEPS_PER_VISIT * visit_count + len(items))
        return solution

    def convert_to_nodes(self, work: float) -> int:
        """Return the number of nodes in every nest that `work` pays for."""
        instance = self.instance
        return self.budget.convert_to_steps(work) // (
            _STEPS_PER_VISIT * (len(instance.items) + 10 * len(instance.nests))
        )

    def is_feasible(self, is_offered: BoolArray) -> bool:
        instance = self.instance
        if instance.rows is not None:
            return is_feasible(instance.rows, np.flatnonzero(is_offered))
        return instance.min_size <= int(is_offered.sum()) <= instance.capacity

    def update_incumbent(self, solution: Solution, totals: list[float]) -> bool:
        """Return whether `solution`, with the column sums `totals`, is feasible. Of equal revenues, fewer items win."""
        instance = self.instance
        if not instance.min_size <= totals[SIZE] <= instance.capacity:
            return False
        if instance.rows is not None and not self.is_feasible(~np.isnan(solution.prices)):
            return False
        attraction = totals[ATTRACTION]
        revenue = totals[NUMERATOR] / compute_denominator(instance.category, attraction) if attraction else 0.0
        is_better = revenue > self.revenue
        if math.isclose(revenue, self.revenue, rel_tol=TIE_TOLERANCE):
            is_better = totals[SIZE] <= self._best_size
        if is_better:
            self.best, self._best_size, self.revenue = solution, totals[SIZE], max(revenue, self.revenue)
        return True
