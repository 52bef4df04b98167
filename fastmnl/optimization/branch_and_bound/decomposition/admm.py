"""The penalties of one node, and the ADMM iteration that improves them.

Segments are processed in chunks whose size depends only on the problem, and the chunks' totals are added in order. So
neither the result nor the work depends on the number of threads.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.threads import run_in_chunks
from fastmnl.optimization.branch_and_bound.decomposition import passes
from fastmnl.optimization.branch_and_bound.decomposition.bundle import UNUSED, Bundle
from fastmnl.optimization.branch_and_bound.decomposition.master import (
    build_rows,
    compute_master_bound,
    project_onto_rows,
)
from fastmnl.optimization.branch_and_bound.decomposition.subproblem import MAX_STEP_FACTOR, create_workspace
from fastmnl.optimization.branch_and_bound.options import DECOMPOSITION
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, ROUNDING_ERROR, SIZE_ROW, Node, Problem
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget

_STEPS_PER_CHUNK = 200_000
_MAX_CHUNK_COUNT = 16
_MAX_WORKSPACE_ITEMS = 1_000_000
"""Each chunk has about 20 scratch values per item, so very many items get fewer chunks."""
_STEPS_PER_CALL = 200_000
_MAX_BUNDLE_ENTRIES = 20_000_000
_STEPS_PER_ITERATION = 30_000
_STEPS_PER_LOAD = 60_000
"""The cost of the Python code of an iteration, and of loading a node."""


class WarmStart(NamedTuple):
    """The state from which a node's descendants start."""

    free: IntArray
    penalties: FloatArray  # shape (segment_count, free_count)
    bundles: Bundle
    consensus: FloatArray  # shape (free_count,): the fractional solution
    row_multipliers: FloatArray
    reference_weights: FloatArray  # shape (segment_count,): the total weights at the incumbent of the cold start


class DualBound(NamedTuple):
    """The Lagrangian bound for the current penalties."""

    bound: float
    bounds_if_included: FloatArray  # shape (free_count,)
    bounds_if_excluded: FloatArray  # shape (free_count,)


class ConsensusSolver:
    """ADMM on `node`, from `warm_start`, or without one from the marginal revenues at the feasible set `items`.

    `state` is updated in place. Once the budget is exhausted, it is undefined and no method returns a bound.
    """

    def __init__(
        self,
        problem: Problem,
        node: Node,
        items: IntArray,
        warm_start: WarmStart | None,
        budget: WorkBudget,
        threads: int,
    ) -> None:
        self._budget = budget
        self._threads = threads
        self._iteration_count = 0
        segment_count, free_count = problem.shares.size, node.free.size
        capacity = int(min(node.slack[HIGH, SIZE_ROW], free_count))
        min_size = int(max(node.slack[LOW, SIZE_ROW], 0))
        slot_count = min(max(_MAX_BUNDLE_ENTRIES // (segment_count * capacity), 2), DECOMPOSITION.slot_count)
        is_offered = np.isin(node.free, items)
        start_set = np.argsort(~is_offered, kind="stable")[: min(max(is_offered.sum(), min_size), capacity)]
        old = warm_start or _create_cold_start(problem, node, items, is_offered)
        old_columns = np.searchsorted(old.free, node.free)
        new_indices = np.full(old.free.size, -1)
        new_indices[old_columns] = np.arange(free_count)
        penalties = np.empty((segment_count, free_count))
        bundles = _create_bundles(segment_count, slot_count, capacity)
        self.state = WarmStart(
            node.free, penalties, bundles, old.consensus[old_columns], old.row_multipliers.copy(), old.reference_weights
        )
        revenues = problem.revenues[node.free]
        reference_revenues = np.abs(node.revenue_range).max(axis=0)
        self._revenue_scale = float(problem.shares @ reference_revenues) + np.finfo(float).tiny ** 0.5
        self._segments = passes.Segments(
            problem.shares, node.numerator, node.total_weight, old.reference_weights, reference_revenues, revenues,
            np.empty_like(penalties), penalties, float(revenues.min()), min_size, capacity,
        )  # fmt: skip
        self._rows = build_rows(problem, node)
        self._shifts = np.empty(0)
        self._lift_fraction = 1.0 if warm_start is None else DECOMPOSITION.lift_fraction

        steps = 6 * free_count + 4 * slot_count * capacity
        max_chunk_count = min(math.ceil(_MAX_WORKSPACE_ITEMS / free_count), _MAX_CHUNK_COUNT)
        self._chunk_size = max(math.ceil(_STEPS_PER_CHUNK / steps), math.ceil(segment_count / max_chunk_count))
        self._workspaces = [
            (create_workspace(free_count, capacity), np.empty((2, free_count)))
            for _ in range(0, segment_count, self._chunk_size)
        ]
        arguments = problem.weights, node.free, start_set, old.bundles, new_indices, old.penalties, old_columns

        def load_range(start: int, stop: int) -> tuple[int, int]:
            stop = min(stop, start + math.ceil(_STEPS_PER_CALL / steps))
            passes.load_segments(self._segments, bundles, *arguments, start, stop)
            return stop, (stop - start) * steps // 2

        budget.charge_steps(_STEPS_PER_LOAD)
        self._run_pass(load_range)

    def get_segment_set(self, segment: int) -> IntArray:
        """Return the most probable set of `segment`, as indices among the free items."""
        bundles = self.state.bundles
        slot = bundles.probabilities[segment].argmax()
        return bundles.sets[segment, slot, : bundles.sizes[segment, slot]].astype(np.int64)

    def run_iteration(self, tolerance: float = math.nan) -> DualBound | None:
        """Run one iteration. With a `tolerance`, return the bound, computed to about that absolute accuracy."""
        budget, state = self._budget, self.state
        self._iteration_count += 1
        iteration = passes.Iteration(
            self._iteration_count,
            state.consensus,
            self._shifts,
            DECOMPOSITION.min_step_size * self._revenue_scale,
            tolerance / self._revenue_scale,
        )
        target_steps = DECOMPOSITION.subproblem_steps + DECOMPOSITION.subproblem_steps_per_item * state.free.size
        chunk_totals = np.zeros((len(self._workspaces), passes.TOTAL_COUNT, state.free.size))
        bounds = np.empty(len(state.penalties))

        def update_range(start: int, stop: int) -> tuple[int, int]:
            chunk = start // self._chunk_size
            return passes.update_segments(
                self._segments, state.bundles, iteration, *self._workspaces[chunk], chunk_totals[chunk], bounds,
                start, stop, _STEPS_PER_CALL, float(min(target_steps, budget.remaining_steps / MAX_STEP_FACTOR + 1)),
            )  # fmt: skip

        if not self._run_pass(update_range):
            return None
        totals = chunk_totals.sum(axis=0)
        dual_bound = None if math.isnan(tolerance) else self._compute_bound(totals, bounds)
        inverse_metric = 1 / totals[passes.METRIC]
        point = totals[passes.TARGET] * inverse_metric
        steps = project_onto_rows(self._rows, state.row_multipliers, point, inverse_metric)
        budget.charge_steps(steps + _STEPS_PER_ITERATION + chunk_totals.size // 2)
        point.clip(0, 1, out=state.consensus)
        # An item at 0 can bear higher penalties at no cost to the master problem.
        self._shifts = state.consensus + self._lift_fraction * np.minimum(point, 0)
        self._lift_fraction = DECOMPOSITION.lift_fraction
        return dual_bound

    def _compute_bound(self, totals: FloatArray, bounds: FloatArray) -> DualBound:
        master_bound, reduced_costs = compute_master_bound(
            self._rows, self.state.row_multipliers, totals[passes.PENALTY], totals[passes.MAGNITUDE]
        )
        terms = self._segments.shares * bounds
        bound = float(master_bound + terms.sum() + ROUNDING_ERROR * (abs(master_bound) + np.abs(terms).sum()))
        if_included = bound + np.minimum(reduced_costs, 0) - totals[passes.LOSS] * (1 - ROUNDING_ERROR)
        return DualBound(bound, if_included, bound - np.maximum(reduced_costs, 0))

    def _run_pass(self, process_range: Callable[[int, int], tuple[int, int]]) -> bool:
        """Process every segment. `process_range(start, stop)` returns where it stopped, and its step count.

        Return False if the budget ran out. Work is charged afterward, so only time can interrupt a pass.
        """
        step_counts = []
        unfinished_chunks = []

        def process_chunk(start: int, stop: int) -> None:
            while start < stop and not self._budget.exhausted:
                start, steps = process_range(start, stop)
                step_counts.append(steps)
            if start < stop:
                unfinished_chunks.append(start)

        run_in_chunks(process_chunk, self._segments.shares.size, self._chunk_size, self._threads)
        self._budget.charge_steps(sum(step_counts))
        return not unfinished_chunks


def estimate_iteration_steps(segment_count: int, free_count: int) -> int:
    """Estimate the steps of an iteration, with its part of the bounds."""
    return _STEPS_PER_ITERATION + segment_count * (12 * free_count + 3000)


def _create_cold_start(problem: Problem, node: Node, items: IntArray, is_offered: BoolArray) -> WarmStart:
    """Create a state without penalties or sets, whose consensus is `items`."""
    bundles = _create_bundles(problem.shares.size, 0, 0)
    total_weights = 1 + problem.weights[items].sum(axis=0)
    return WarmStart(
        node.free,
        np.empty((0, 0)),
        bundles,
        is_offered.astype(np.float64),
        np.zeros(node.slack.shape[1]),
        total_weights,
    )


def _create_bundles(segment_count: int, slot_count: int, capacity: int) -> Bundle:
    shape = segment_count, slot_count
    return Bundle(np.empty((*shape, capacity), np.int32), np.full(shape, UNUSED), np.zeros(shape), np.zeros(shape))
