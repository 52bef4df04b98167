"""The assortment problems of a chain's stores, and their solution store by store."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError
from fastmnl.models.base import ChoiceModel
from fastmnl.models.mnl import MNL
from fastmnl.optimization.batch import optimize_batch
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.constraints.cardinality import NO_INTEGERS, check_constraints
from fastmnl.optimization.constraints.rules import CheckedRule
from fastmnl.optimization.mnl.entry_points import PADDING
from fastmnl.optimization.problem import Problem
from fastmnl.optimization.stability.arguments import Stability, check_stability
from fastmnl.optimization.stopping_criteria import StoppingCriteria
from fastmnl.optimization.stores import options
from fastmnl.optimization.stores.searches import Execution, allocate_budget, map_searches


class Solution(NamedTuple):
    """An assortment per store. A store that failed has the value -inf, and the bound -inf if it is infeasible."""

    offered: BoolArray  # shape (store_count, column_count)
    values: FloatArray  # the net revenue per customer
    bounds: FloatArray
    failures: dict[int, Exception]


class Outcome(NamedTuple):
    """The best plan that a search found, and an upper bound on the total net revenue."""

    offered: BoolArray
    upper_bound: float
    core: IntArray = NO_INTEGERS


@dataclass(frozen=True, eq=False)
class Chain:
    """Matrices have a row per store and a column per item. A store's model has the columns that the store lists."""

    names: np.ndarray
    rows: IntArray  # the catalog row of each cell, or ABSENT
    revenues: FloatArray
    prices: FloatArray | None  # if they were optimized
    available: BoolArray
    included: BoolArray
    previous: BoolArray  # all available items, if the previous assortments are unknown
    customers: FloatArray
    capacities: IntArray
    weights: FloatArray | None  # of an MNL with a no-purchase weight of 1
    models: np.ndarray | None  # if there are no weights
    build_rules: Callable[[str, IntArray], list[CheckedRule]] | None  # takes a store's name and rows
    min_size: int
    stability: Stability | None
    limits: StoppingCriteria  # the most that one search may use
    execution: Execution
    _problems: dict[int, Problem] = field(default_factory=dict, init=False)

    @property
    def has_side_constraints(self) -> bool:
        return self.build_rules is not None or self.stability is not None

    def select_stores(self, stores: IntArray) -> Self:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        selected: dict[str, Any] = {name: value[stores] for name, value in values if isinstance(value, np.ndarray)}
        return replace(self, **selected)

    def compute_total(self, values: FloatArray) -> float:
        """Return the total of `values` per customer. It is -inf if any is, also for a store without customers."""
        return (
            float(self.customers @ values) if np.isfinite(values).all() else -math.inf if values.min() < 0 else math.inf
        )

    def get_columns(self, store: int) -> IntArray:
        return np.flatnonzero(self.rows[store] >= 0)

    def get_model(self, store: int) -> ChoiceModel:
        if self.weights is not None:
            return MNL(self.weights[store, self.get_columns(store)])
        assert self.models is not None
        return self.models[store]

    def get_problem(self, store: int) -> Problem:
        """Return the store's problem, without its size limits and included items."""
        if store not in self._problems:
            columns = self.get_columns(store)
            revenues, available = self.revenues[store, columns], self.available[store, columns]
            rules = self.build_rules(self.names[store], self.rows[store, columns]) if self.build_rules else []
            stability = None
            if self.stability is not None:
                store_stability = replace(self.stability, previous=self.previous[store, columns])
                stability = check_stability(store_stability, revenues, available)
            constraints = check_constraints(columns.size, None)
            model = self.get_model(store)
            self._problems[store] = Problem(revenues, model, constraints, available, rules, self.limits, 1, stability)
        return self._problems[store]

    def compute_probabilities(self, offered: BoolArray) -> tuple[IntArray, FloatArray]:
        """Return the flat indices of the cells of `offered`, and their choice probabilities."""
        cells = np.flatnonzero(offered)
        if self.weights is not None:
            stores, weights = cells // offered.shape[1], self.weights.ravel()[cells]
            return cells, weights / (1 + np.bincount(stores, weights)[stores])
        items = (np.flatnonzero(row[self.get_columns(store)]) for store, row in enumerate(offered))
        return cells, np.concatenate(
            [self.get_model(store).compute_probabilities(row) for store, row in enumerate(items)]
        )

    def compute_revenues(self, offered: BoolArray) -> FloatArray:
        """Return each store's revenue per customer."""
        cells, probabilities = self.compute_probabilities(offered)
        return np.bincount(cells // offered.shape[1], probabilities * self.revenues.ravel()[cells], len(offered))

    def compute_volumes(self, offered: BoolArray) -> FloatArray:
        """Return each store's units per customer."""
        cells, probabilities = self.compute_probabilities(offered)
        return np.bincount(cells // offered.shape[1], probabilities, len(offered))

    def compute_change_costs(self, offered: BoolArray) -> FloatArray:
        """Return each store's cost per period of changing to `offered`."""
        if self.stability is None:
            return np.zeros(len(offered))
        counts = np.count_nonzero(offered != (self.previous & self.available), axis=1)
        return self.stability.change_cost * self.customers * counts

    @cached_property
    def _is_batchable(self) -> BoolArray:
        """A mask of the stores whose only constraints are feasible size limits and the items that all include."""
        if self.weights is None or self.has_side_constraints:
            return np.zeros(len(self.rows), np.bool_)
        is_batchable = (self.included == self.included.all(axis=0)).all(axis=1)
        if self.min_size:
            is_batchable &= np.minimum(self.available.sum(axis=1), self.capacities) >= self.min_size
        return is_batchable

    def solve(self, budget: WorkBudget, core: IntArray = NO_INTEGERS, start: Solution | None = None) -> Solution:
        """Solve each store with the columns `core` included.

        `start` is the solution for a subset of `core`. Such a call is one of many, and uses only a part of `budget`.
        """
        store_count, column_count = self.rows.shape
        if start is None:
            offered, is_stale = np.zeros(self.rows.shape, np.bool_), np.ones(store_count, np.bool_)
            solution = Solution(offered, np.zeros(store_count), np.zeros(store_count), {})
        else:
            is_stale = ~start.offered[:, core].all(axis=1)
            solution = Solution(start.offered.copy(), start.values.copy(), start.bounds.copy(), {})
            solution.offered[is_stale] = False
        forced = np.union1d(core, np.flatnonzero(self.included.all(axis=0)))
        is_batched = is_stale & self._is_batchable & (self.capacities >= forced.size)
        # A search makes many calls, for which the batch kernel is faster than any executor.
        is_batched &= self.execution.executor is None or start is not None
        for capacity in np.unique(self.capacities[is_batched]).tolist():
            self._solve_batch(np.flatnonzero(is_batched & (self.capacities == capacity)), capacity, forced, solution)
        stores = np.flatnonzero(is_stale & ~is_batched).tolist()
        is_searched = self.weights is None or self.has_side_constraints
        if stores or start is None:
            share = budget if start is None else allocate_budget(budget, options.CORE_SOLVE_FRACTION)
            self._solve_separately(stores, core, solution, share, is_searched, start is None)
        if start is not None:
            np.minimum(solution.bounds, start.bounds, out=solution.bounds)
            budget.work += options.WORK_PER_CALL + options.WORK_PER_CELL * store_count * column_count
            budget.work += len(stores) * options.WORK_PER_STORE
        return solution

    def _solve_batch(self, stores: IntArray, capacity: int, forced: IntArray, solution: Solution) -> None:
        assert self.weights is not None
        selected = slice(None) if stores.size == len(self.rows) else stores
        best = optimize_batch(
            self.revenues[selected],
            self.weights[selected],
            capacity,
            min_size=self.min_size,
            include=forced,
            available=self.available[selected],
            threads=self.execution.threads,
        )
        indices, positions = np.nonzero(best.items != PADDING)
        solution.offered[stores[indices], best.items[indices, positions]] = True
        solution.values[stores] = solution.bounds[stores] = best.revenue

    def _solve_separately(
        self,
        stores: list[int],
        core: IntArray,
        solution: Solution,
        budget: WorkBudget,
        is_searched: bool,
        shows_progress: bool,
    ) -> None:
        tasks = {}
        for store in stores:
            is_forced = self.included[store].copy()
            is_forced[core] = True
            forced = np.flatnonzero(is_forced[self.get_columns(store)])
            tasks[store] = (self.get_problem(store), int(self.capacities[store]), self.min_size, forced)
        executor, threads, progress = self.execution
        # The Python code around the MNL kernel holds the GIL, so threads help only a search.
        execution = Execution(executor, threads if is_searched else 1, progress if shows_progress else None)
        results, failures = map_searches(_solve_store, tasks, self.limits, budget, execution, "Stores")
        for store, (items, solution.values[store], solution.bounds[store]) in results.items():
            solution.offered[store, self.get_columns(store)[items]] = True
        for store, error in failures.items():
            solution.values[store] = -math.inf
            solution.bounds[store] = -math.inf if isinstance(error, InfeasibleError) else math.inf
        solution.failures.update(failures)


def _solve_store(task: tuple[Problem, int, int, IntArray], limits: StoppingCriteria) -> tuple[IntArray, float, float]:
    problem, capacity, min_size, forced = task
    constraints = check_constraints(problem.revenues.size, capacity, min_size, forced)
    # The plan has one log record, in place of one from each `solve`.
    best = problem._replace(constraints=constraints, limits=limits)._run_solver()
    return np.asarray(best.items), best.net_revenue, best.upper_bound
