"""Best-first search that proves that no revenue A / h(B) exceeds a target just above the incumbent.

On an interval of B, the secant of the concave h lies below it (Falk and Soland, 1969), so a node is pruned if
A - threshold * B cannot exceed the secant's cutoff. For the plain nested logit h is linear, and this is Dinkelbach's
method. A node whose constraints leave a duality gap is split by a nest's size or by an item.
"""

import heapq
import math
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np

from fastmnl.optimization.branch_and_bound.incumbent import TIE_TOLERANCE
from fastmnl.optimization.branch_and_bound.problem import ROUNDING_ERROR
from fastmnl.optimization.nested.instance import (
    Domain,
    DualPoint,
    Subproblem,
    compute_denominator,
    compute_denominator_slope,
)
from fastmnl.optimization.nested.lagrangian import Relaxed, branch_on_item, relax_rows, relax_size
from fastmnl.optimization.nested.nest_search import ATTRACTION, NUMERATOR, OPEN_COUNT, OUTSIDE_WEIGHT
from fastmnl.optimization.nested.selection import COST, EXCLUDED, INCLUDED, LOWER, LOWER_WEIGHT, UPPER
from fastmnl.optimization.stopping_criteria import StoppingCriteria

_EXACT_WORK = 0.5
"""Until this much work is done, or a tenth of the limit, the search ignores the gap tolerance."""
_CONTINUOUS_TOLERANCE = 1e-6
"""The relative gap that counts as exact if prices are continuous. Their first-order conditions then refine them."""
_REFINEMENT_COUNT = 8
_NEST_TOLERANCE_FRACTION = 0.2
_INITIAL_NODE_LIMIT = 2000
_MAX_PART_WIDTH = 0.9
"""A part of a split interval with more than this fraction of its width in log B is bisected."""


class _Node(NamedTuple):
    bound: float
    domain: Domain
    low: float  # the interval of B
    high: float
    attraction: float  # the B of the parent's solution
    warm_start: Any = None


class Search:
    """The search from `root`, in which B is 0 or within `attraction_range`. `subproblem` has the incumbent.

    `penalty` is an estimate of the capacity's multiplier, or 0.
    """

    def __init__(
        self,
        subproblem: Subproblem,
        root: Domain,
        attraction_range: tuple[float, float],
        limits: StoppingCriteria,
        penalty: float,
    ) -> None:
        self.subproblem, self._root, self._limits = subproblem, root, limits
        instance = subproblem.instance
        self._category = instance.category
        self._relax: Any = relax_size if instance.rows is None else relax_rows
        self._max_margin = float((instance.items[:, UPPER] - instance.items[:, COST]).max(initial=0))
        self._has_price_ranges = bool((instance.items[:, LOWER] < instance.items[:, UPPER]).any())
        self._is_continuous = self._has_price_ranges and not instance.endings.size
        has_forced_weight = instance.items[root.statuses == INCLUDED, LOWER_WEIGHT].any()
        self._allows_zero_attraction = not (has_forced_weight or instance.nests[:, OUTSIDE_WEIGHT].any())
        self._pruned_bound = -math.inf
        self._heap: list[tuple[float, int, _Node]] = []
        self._lifo_counter = count(0, -1)
        low, high = attraction_range
        bound = self._max_margin * high / compute_denominator(self._category, high)
        self._push_node(_Node(bound, root, low, high, high, penalty or None))
        self._root_dual, self._root_target = DualPoint(0.0, 0.0, math.inf), -math.inf
        subproblem.node_limit = _INITIAL_NODE_LIMIT

    def solve_root(self) -> DualPoint:
        """Search until the root is pruned or split, or the budget is exhausted. Return its last relaxation."""
        while self._heap and self._heap[0][2].domain is self._root and not self.subproblem.budget.exhausted:
            self._process_node(heapq.heappop(self._heap)[2])
        if self._root_dual.gap > 0:
            # The sets that this relaxation lets screening drop are only known to be below its target.
            self._pruned_bound = max(self._pruned_bound, self._root_target)
        return self._root_dual

    def run(self) -> float:
        """Search until no node is open or the budget is exhausted. Return an upper bound on the revenue."""
        subproblem, budget = self.subproblem, self.subproblem.budget
        while self._heap:
            self._process_node(heapq.heappop(self._heap)[2])
            budget.report_progress(self._limits.progress, lambda: (subproblem.revenue, self._compute_bound()))
            if budget.exhausted:
                break
        if self._is_continuous:
            self._refine_prices()
        return self._compute_bound()

    def _compute_bound(self) -> float:
        return max(self._pruned_bound, self.subproblem.revenue, self._heap[0][2].bound if self._heap else -math.inf)

    def _push_node(self, node: _Node) -> None:
        heapq.heappush(self._heap, (-node.bound, next(self._lifo_counter), node))

    def _get_gap_tolerance(self) -> float:
        limits = self._limits
        gap = max(limits.gap * (1 - 1e-6), TIE_TOLERANCE)
        if self.subproblem.budget.work >= min(_EXACT_WORK, 0.1 * limits.work, 0.1 * limits.seconds):
            return gap
        return min(gap, _CONTINUOUS_TOLERANCE if self._is_continuous else TIE_TOLERANCE)

    def _process_node(self, node: _Node) -> None:
        subproblem, category, gap = self.subproblem, self._category, self._get_gap_tolerance()
        target = subproblem.revenue + gap * abs(subproblem.revenue)
        if node.bound <= target:
            self._pruned_bound = max(self._pruned_bound, node.bound)
            return
        # The revenue is at most max_margin * B^lambda / v0, so a smaller B cannot improve on the incumbent.
        low, high = node.low, node.high
        if subproblem.revenue > 0 and category.dissimilarity < 1:
            odds = subproblem.revenue * category.no_purchase_weight / self._max_margin
            low = min(max(low, math.exp(min(math.log(odds) / category.dissimilarity, 700))), high)
        subproblem.threshold, cutoff = self._linearize(target, low, high, node.attraction)
        tolerance, nest_count = _NEST_TOLERANCE_FRACTION * gap, len(subproblem.instance.nests)
        subproblem.tolerances = (
            tolerance,
            tolerance * abs(target) * compute_denominator(category, low) / max(nest_count, 1),
        )
        relaxed: Relaxed = self._relax(subproblem, node.domain, cutoff, node.warm_start)
        attraction = relaxed.totals[ATTRACTION]
        rounding_error = ROUNDING_ERROR * (abs(relaxed.totals[NUMERATOR]) + abs(subproblem.threshold) * attraction)
        excess = relaxed.bound - cutoff
        if node.domain is self._root:
            self._root_dual = DualPoint(subproblem.threshold, relaxed.penalty, max(excess, 0.0))
            self._root_target = target
        if excess <= rounding_error:
            self._pruned_bound = max(self._pruned_bound, min(target, self._bound_revenue(relaxed.bound, low, high)))
            return
        bound = min(node.bound, self._bound_revenue(relaxed.bound, low, high))
        node = _Node(bound, node.domain, low, high, attraction or node.attraction, relaxed.warm_start)
        secant_error = target * compute_denominator(category, attraction) - subproblem.threshold * attraction - cutoff
        if relaxed.totals[OPEN_COUNT]:
            self._raise_node_limit()
            self._push_node(node)
        elif target > 0 and category.dissimilarity < 1 and low < attraction < high and secant_error > excess / 2:
            self._split_interval(node, relaxed.bound, subproblem.revenue * (1 + gap))
        elif subproblem.revenue > target:
            self._push_node(node)
        elif children := relaxed.children or branch_on_item(node.domain, subproblem.instance.items[:, LOWER_WEIGHT]):
            for domain in children:
                self._push_node(node._replace(domain=domain))
        elif self._has_price_ranges and subproblem.is_feasible(node.domain.statuses == INCLUDED):
            # With fixed prices the only set was evaluated, but a choice of prices may remain.
            self._pruned_bound = max(self._pruned_bound, bound)

    def _split_interval(self, node: _Node, intercept: float, target: float) -> None:
        """Split the interval at the solution's B, and drop the part around it where the line proves the target."""
        low_slack, slack, high_slack = (
            target * compute_denominator(self._category, attraction)
            - intercept
            - self.subproblem.threshold * attraction
            for attraction in (node.low, node.attraction, node.high)
        )
        for end, end_slack in ((node.low, low_slack), (node.high, high_slack)):
            inner = node.attraction
            if slack > 0:
                # The slack is concave in B, so it is nonnegative wherever its chord is.
                self._pruned_bound = max(self._pruned_bound, target)
                if end_slack >= 0:
                    continue
                inner = end + (inner - end) * (end_slack / (end_slack - slack))
            edges = sorted([end, inner])
            if abs(math.log(inner) - math.log(end)) > _MAX_PART_WIDTH * (math.log(node.high) - math.log(node.low)):
                edges.insert(1, math.sqrt(end) * math.sqrt(inner))
            for low, high in pairwise(edges):
                self._push_node(node._replace(low=low, high=high))

    def _linearize(self, target: float, low: float, high: float, attraction: float) -> tuple[float, float]:
        """Return the slope and the intercept of a line below target * h(B): a secant or, if negative, a tangent."""
        category = self._category
        if category.dissimilarity == 1:
            return target * category.saturation, target * category.no_purchase_weight
        if target > 0 and high > low * (1 + 1e-8):
            slope = (compute_denominator(category, high) - compute_denominator(category, low)) / (high - low)
        else:
            low = min(max(attraction, low), high)
            slope = compute_denominator_slope(category, low)
        return target * slope, target * (compute_denominator(category, low) - slope * low)

    def _bound_revenue(self, intercept: float, low: float, high: float) -> float:
        """Return a bound on A / h(B), for A <= intercept + threshold * B. A positive ratio is quasiconvex in B."""
        numerators = [intercept + self.subproblem.threshold * attraction for attraction in (low, high)]
        denominators = [compute_denominator(self._category, attraction) for attraction in (low, high)]
        if max(numerators) < 0 <= intercept and self._allows_zero_attraction:
            return 0.0
        if max(numerators) < 0 and self._category.dissimilarity < 1:
            return max(numerators) / denominators[1]
        return max(numerators[0] / denominators[0], numerators[1] / denominators[1])

    def _raise_node_limit(self) -> None:
        """Allow the nests more nodes, but no more than the remaining budget pays for."""
        subproblem, budget = self.subproblem, self.subproblem.budget
        remaining = min(budget.remaining_work, 1e6)
        affordable = subproblem.convert_to_nodes(remaining / 2)
        subproblem.node_limit = max(min(4 * subproblem.node_limit, affordable), _INITIAL_NODE_LIMIT)

    def _refine_prices(self) -> None:
        """Solve the incumbent's first-order condition threshold = revenue * h'(B), by the secant method."""
        subproblem = self.subproblem
        if (solution := subproblem.best) is None:
            return
        statuses = np.where(np.isnan(solution.prices), EXCLUDED, INCLUDED).astype(np.int8)
        domain = self._root._replace(statuses=statuses)
        subproblem.tolerances, subproblem.node_limit = (0.0, 0.0), _INITIAL_NODE_LIMIT
        attraction = float(solution.results[:, ATTRACTION].sum())
        previous = None
        for iteration in range(_REFINEMENT_COUNT):
            if not attraction:
                return
            threshold = subproblem.revenue * compute_denominator_slope(self._category, attraction)
            if iteration:
                residual = threshold - subproblem.threshold
                if abs(residual) <= 1e-7 * abs(threshold):
                    return
                if previous is not None and residual != previous[1]:
                    threshold -= residual * (1 + (subproblem.threshold - previous[0]) / (residual - previous[1]))
                previous = subproblem.threshold, residual
            subproblem.threshold = threshold
            solution = subproblem.solve(domain, subproblem.no_penalties)
            totals = solution.results.sum(axis=0).tolist()
            subproblem.update_incumbent(solution, totals)
            attraction = totals[ATTRACTION]
