"""The entry point of price optimization for a mixture: local search, and then bounds while the gap is too large."""

import math

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, SolverError
from fastmnl._utils.option_names import format_option
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.pricing.bounds import (
    MAX_GRID_SIZE,
    PriceLimits,
    build_price_grid,
    count_grid_points,
    format_bound_option,
)
from fastmnl.optimization.pricing.mixture.discretization import build_adaptive_grid, compute_discretization_error
from fastmnl.optimization.pricing.mixture.instance import STEPS_PER_WEIGHT, Instance, Solution, build_instance
from fastmnl.optimization.pricing.mixture.multistart import LocalSearch
from fastmnl.optimization.pricing.mixture.segment_optima import compute_segment_optima
from fastmnl.optimization.pricing.options import MIXTURE_SEARCH
from fastmnl.optimization.problem import PricingProblem
from fastmnl.optimization.result import PricedAssortment
from fastmnl.optimization.stopping_criteria import Progress, compute_relative_gap, log_fallback
lazy from fastmnl.optimization.pricing.mixture.grid import search_grid

_MAX_GRID_ENTRY_COUNT = 10_000_000
"""The maximum of a grid's size times the number of segments, which bounds the memory use."""
_ERROR_PASS_COUNT = 15
"""The cost of `compute_discretization_error`, in weights per grid entry."""
_ROUNDING_ERROR = 1e-12


def solve_mixture_prices(problem: PricingProblem) -> PricedAssortment:
    if problem.is_log_price:
        raise problem.model._build_unsupported_error("a response to log price")
    search = _Search(problem)
    search.run()
    items, prices, _ = search.best
    model = problem.model.select_items(items)
    model = model.shift_utilities(-problem.model.check_sensitivities(problem.sensitivities)[:, items] * prices[items])
    profit = float(model.compute_probabilities(np.arange(items.size)) @ (prices - problem.costs)[items])
    upper_bound = profit + search.absolute_gap
    return PricedAssortment(items, prices[items], profit, upper_bound=upper_bound, proven=search.is_proven)


class _Search:
    """The best solution found, and an upper bound for the problem as posed."""

    def __init__(self, problem: PricingProblem) -> None:
        self._problem, self._criteria = problem, problem.limits
        self._budget = WorkBudget.from_criteria(problem.limits)
        limits = problem.price_limits
        self._endings = limits if limits is not None and limits.endings.size else None
        instance = build_instance(problem)
        self._is_unbounded = np.isinf(instance.upper)
        self._optima = compute_segment_optima(instance, problem.constraints, self._budget)
        ceilings = _compute_price_ceilings(instance, self._optima)
        if self._endings is not None:
            ceilings = self._endings.round_up(ceilings)
        self._instance = instance._replace(upper=ceilings.clip(instance.lower, instance.upper))
        self._upper_bound = float(instance.shares @ self._optima)
        self._local_search = LocalSearch(self._instance, problem.constraints, self._optima, self._budget)
        self.best = self._make_feasible(self._local_search.run_starts())

    @property
    def absolute_gap(self) -> float:
        difference = self._upper_bound - self.best.profit
        return difference if difference > _ROUNDING_ERROR * abs(self.best.profit) else 0.0

    @property
    def is_proven(self) -> bool:
        return compute_relative_gap(self.best.profit, self.best.profit + self.absolute_gap) <= self._criteria.gap

    @property
    def _is_finished(self) -> bool:
        return self.is_proven or self._budget.exhausted

    def run(self) -> None:
        self._check_outliers()
        self._budget.report_progress(self._criteria.progress, lambda: (self.best.profit, self._upper_bound))
        if self._is_finished:
            return
        if (grid := self._build_posed_grid()) is None:
            self._search_adaptive_grids()
        else:
            self._search_grid(grid, error=0.0, gap=self._criteria.gap, fraction=1.0)
        self._check_outliers()

    def _make_feasible(self, solution: Solution) -> Solution:
        return solution if self._endings is None else self._local_search.round_prices(solution, self._endings)

    def _compute_max_grid_size(self, fraction: float) -> int:
        """Return the size of the largest grid that is worth a search with `fraction` of the remaining work."""
        segment_count = self._instance.shares.size
        size_per_work = min(MIXTURE_SEARCH.points_per_work_unit, MIXTURE_SEARCH.entries_per_work_unit / segment_count)
        size = size_per_work * fraction * self._budget.remaining_work
        return int(min(size, MAX_GRID_SIZE, _MAX_GRID_ENTRY_COUNT / segment_count))

    def _build_posed_grid(self) -> tuple[IntArray, FloatArray] | None:
        """Return all feasible prices, if the endings or fixed prices leave few enough."""
        instance, items = self._instance, np.flatnonzero(self._instance.is_available)
        if np.array_equal(instance.lower, instance.upper):
            return items, instance.lower[items]
        if self._endings is None:
            return None
        limits = PriceLimits(instance.lower[items], instance.upper[items], self._endings.endings, self._endings.step)
        if count_grid_points(limits) > self._compute_max_grid_size(1.0):
            return None
        indices, prices = build_price_grid(limits)
        return items[indices], prices

    def _search_adaptive_grids(self) -> None:
        """Bound the continuous problem on ever finer grids, while each search completes."""
        instance, budget = self._instance, self._budget
        # A time limit asks for a search of that length. The default work limit does not.
        fraction = MIXTURE_SEARCH.bound_fraction if self._criteria.seconds == math.inf else 1.0
        max_size = self._compute_max_grid_size(fraction)
        if np.count_nonzero(instance.is_available) * MIXTURE_SEARCH.min_points_per_item > max_size:
            return
        scale = abs(self.best.profit)
        min_error, previous_error, calibration = self._criteria.gap * scale / 2, math.inf, 1.0
        while not self._is_finished:
            target = max(self.absolute_gap / MIXTURE_SEARCH.refinement_factor, min_error) * calibration
            while not (grid := build_adaptive_grid(instance, self._optima, target, max_size)):
                target *= 2
                if not 0 < target < self.absolute_gap * calibration:
                    return
            error = compute_discretization_error(instance, self._optima, *grid)
            budget.charge_steps(_ERROR_PASS_COUNT * STEPS_PER_WEIGHT * grid[0].size * instance.shares.size)
            if not 0 < error < 0.8 * min(previous_error, self.absolute_gap):
                return
            gap = max(self._criteria.gap - 1.01 * error / scale, error / scale / 2)
            if not self._search_grid(grid, error, gap, fraction):
                return
            previous_error, calibration = error, target / error

    def _search_grid(self, grid: tuple[IntArray, FloatArray], error: float, gap: float, fraction: float) -> bool:
        """Search a grid whose optimum is at most `error` below the posed one. Return whether it reached `gap`."""

        def forward_progress(state: Progress) -> bool:
            upper_bound = max(min(self._upper_bound, state.upper_bound + error), self.best.profit)
            profit = self.best.profit if error else float(np.fmax(self.best.profit, state.revenue))
            self._budget.send_progress(self._criteria.progress, profit, upper_bound)
            return self._budget.exhausted

        criteria = self._budget.allocate_criteria(fraction, gap, self._criteria.progress and forward_progress)
        try:
            solution, bound, is_complete = search_grid(
                self._instance, self._problem.constraints, grid, self.best, criteria
            )
        except (InputError, SolverError) as reason:
            log_fallback("local search", reason)
            return False
        self._upper_bound = min(self._upper_bound, bound + error)
        if error:
            solution = self._make_feasible(self._local_search.refine(self._local_search.improve(solution)))
        self.best = max(self.best, solution, key=lambda candidate: candidate.profit)
        return is_complete

    def _check_outliers(self) -> None:
        """Raise if a price without a maximum is optimal only for segments whose sensitivity is near 0.

        The draws of a mixed logit can be arbitrarily near 0. Such a price would depend on the sample of draws alone.
        """
        instance, (items, prices, _) = self._instance, self.best
        items = items[self._is_unbounded[items]]
        sensitivities = instance.sensitivities[items]
        means = sensitivities.mean(axis=0) if items.size else instance.shares
        order = means.argsort()
        median = means[order[instance.shares[order].cumsum().searchsorted(0.5)]]
        quantile = means[order[int(MIXTURE_SEARCH.outlier_fraction * means.size)]]
        is_outlier = means < max(quantile / MIXTURE_SEARCH.outlier_ratio, median / MIXTURE_SEARCH.median_ratio)
        if not is_outlier.any():
            return
        optima = np.where(np.isinf(self._optima), 0, self._optima)
        ceilings = instance.costs[items] + (optima + 1 / sensitivities)[:, ~is_outlier].max(axis=1)
        ceilings += 0 if self._endings is None else self._endings.step
        for item in items[prices[items] > np.maximum(ceilings, instance.lower[items])][:1].tolist():
            raise InputError(
                f"the optimal price of {self._problem.describe_item(item)}, {prices[item]:.3g}, depends on "
                f"{np.count_nonzero(is_outlier):,} of {means.size:,} segments whose price sensitivity is near 0 "
                f"({means.min():.3g}, against a median of {median:.3g}); "
                f"set {format_bound_option('max')} or {format_option('max_change')}"
            )


def _compute_price_ceilings(instance: Instance, segment_optima: FloatArray) -> FloatArray:
    """Return the price of each item above which every segment's profit decreases, or inf."""
    with np.errstate(divide="ignore", over="ignore"):
        markups = 1 / instance.sensitivities.clip(0)
    markups += segment_optima
    return instance.costs + markups.max(axis=1)
