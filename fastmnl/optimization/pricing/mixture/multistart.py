"""The primal heuristic: local search from the optimal solutions of several segments."""

import math

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.constraints.cardinality import Constraints
from fastmnl.optimization.mnl.driver import find_optimal_set
from fastmnl.optimization.pricing.bounds import PriceLimits
from fastmnl.optimization.pricing.mixture.ascent import ascend
from fastmnl.optimization.pricing.mixture.coordinate_search import sweep_items
from fastmnl.optimization.pricing.mixture.instance import (
    Instance,
    Solution,
    allocate_sums,
    compute_profit,
    evaluate_solution,
)
from fastmnl.optimization.pricing.options import MIXTURE_SEARCH

_START_QUANTILES = np.array([4, 0, 8, 2, 6, 1, 7, 3, 5]) / 8
"""The segments that give the starts, as quantiles of their optimal markup: the median and the extremes come first."""
_MIN_SENSITIVITY = 1e-100


class LocalSearch:
    """Local search for `instance`. `segment_optima` holds each segment's optimal profit, or inf if it is unknown."""

    def __init__(
        self, instance: Instance, constraints: Constraints, segment_optima: FloatArray, budget: WorkBudget
    ) -> None:
        self._instance, self._constraints, self._budget = instance, constraints, budget
        self._optima = np.where(np.isinf(segment_optima), 0, segment_optima)
        markups = self._optima + instance.costs.size / instance.sensitivities.sum(axis=0).clip(_MIN_SENSITIVITY)
        ranks = np.rint(_START_QUANTILES * (markups.size - 1)).astype(np.int64)
        self._segments = markups.argsort(kind="stable")[list(dict.fromkeys(ranks))]
        self._base_prices = instance.costs + 1 / instance.sensitivities.T[self._segments].clip(_MIN_SENSITIVITY)

    def run_starts(self) -> Solution:
        """Return the best local maximum over continuous prices."""
        instance, constraints, budget = self._instance, self._constraints, self._budget
        is_constrained = constraints.capacity < instance.costs.size or constraints.group_capacities.size
        solutions: list[Solution] = []
        for segment, prices in zip(self._segments, self._compute_segment_prices(self._optima), strict=True):
            utilities = instance.utilities[:, segment] - instance.sensitivities[:, segment] * prices
            items, _ = find_optimal_set(
                prices - instance.costs, utilities, 1.0, constraints, instance.is_available, True
            )
            solutions.append(self.improve(evaluate_solution(instance, items.copy(), prices)))
            is_enough = len(solutions) >= MIXTURE_SEARCH.min_start_count and not is_constrained
            if budget.exhausted or (is_enough and budget.work > MIXTURE_SEARCH.start_work):
                break
        return self.refine(max(solutions, key=lambda solution: solution.profit))

    def refine(self, solution: Solution) -> Solution:
        return ascend(self._instance, solution, MIXTURE_SEARCH.final_tolerance, self._budget)

    def improve(self, solution: Solution) -> Solution:
        """Alternate between ascent and coordinate search, while that gains."""
        instance, budget, tolerance = self._instance, self._budget, MIXTURE_SEARCH.start_tolerance
        solution = ascend(instance, solution, tolerance, budget)
        for _ in range(MIXTURE_SEARCH.max_round_count):
            if budget.exhausted:
                break
            candidates = self._compute_segment_prices(self._compute_segment_profits(solution.items, solution.prices))
            swept = sweep_items(instance, self._constraints, solution, candidates.T.copy(), True, budget)
            if swept.profit - solution.profit <= tolerance * abs(solution.profit):
                return swept
            solution = ascend(instance, swept, tolerance, budget)
        return solution

    def round_prices(self, solution: Solution, limits: PriceLimits) -> Solution:
        """Round the prices of `solution` to the endings of `limits`, and improve them by coordinate search."""
        instance, budget = self._instance, self._budget

        def find_neighbors(prices: FloatArray) -> FloatArray:
            prices = prices.clip(instance.lower, instance.upper)
            return np.vstack([limits.round_down(prices), limits.round_up(prices)]).clip(instance.lower, instance.upper)

        below, above = find_neighbors(solution.prices)
        nearest = np.where(solution.prices - below <= above - solution.prices, below, above)
        roundings = [evaluate_solution(instance, solution.items, prices) for prices in (nearest, below, above)]
        solution = max(roundings, key=lambda rounded: rounded.profit)
        offsets = np.array([[-1e-6], [1e-6]]) * limits.step
        for _ in range(MIXTURE_SEARCH.max_round_count):
            previous_profit = solution.profit
            targets = self._compute_segment_prices(self._compute_segment_profits(solution.items, solution.prices))
            candidates = find_neighbors(np.vstack([solution.prices + offsets, targets]))
            solution = sweep_items(instance, self._constraints, solution, candidates.T.copy(), False, budget)
            if budget.exhausted or math.isclose(solution.profit, previous_profit):
                break
        return solution

    def _compute_segment_prices(self, profits: FloatArray) -> FloatArray:
        """Return the prices that satisfy one segment's first-order condition at its profit, with a row per start."""
        return (self._base_prices + profits[self._segments, None]).clip(self._instance.lower, self._instance.upper)

    def _compute_segment_profits(self, items: IntArray, prices: FloatArray) -> FloatArray:
        sums = allocate_sums(self._instance)
        compute_profit(self._instance, items, prices[items], np.empty((items.size, sums.profits.size)), sums)
        return sums.profits
