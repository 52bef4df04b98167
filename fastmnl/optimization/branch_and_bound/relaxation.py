"""The LP relaxation of a node. HiGHS supplies the multipliers, and `compute_lagrangian_bound` turns them into a bound.

A segment's (t, D) is a convex combination of the corners of its box. Three corners are columns, and the lower corner
is the slack of their convexity constraint. Two linking rows tie them to the items, both scaled to [0, 1] over the box:

    (D - D_low) / (D_high - D_low)    and    (N - t_low D) / ((t_high - t_low) D_high).
"""

import math
from typing import Any

import highspy
import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.lagrangian import Multipliers, RelaxedSolution, compute_lagrangian_bound
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, Node, Problem
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget

INITIAL_COLUMN_COUNT = 400
"""A node with more free items starts with this many columns, and adds others by column generation."""
HIGHS_OPTIONS: dict[str, Any] = {"presolve": "off", "simplex_scale_strategy": 0, "simplex_dual_edge_weight_strategy": 1}
"""Suited to many small linear programs."""

_CORNER_COUNT = 3
_AT_HIGH_WEIGHT = np.array([1.0, 0.0, 1.0])
_AT_HIGH_REVENUE = np.array([0.0, 1.0, 1.0])
_ROWS_PER_SEGMENT = 3
_MIN_RELATIVE_WIDTH = 1e-7
_MAX_COEFFICIENT = 1e9
_REDUCED_COST_TOLERANCE = 1e-7
_COLUMNWISE = int(highspy.MatrixFormat.kColwise)
_MINIMIZE = int(highspy.ObjSense.kMinimize)


class Relaxation:
    """The LP relaxation of one node, with a column for each free item at `indices`."""

    def __init__(
        self, solver: highspy.Highs, problem: Problem, node: Node, indices: IntArray, budget: WorkBudget
    ) -> None:
        self._solver = solver
        self._problem = problem
        self._node = node
        self._indices = indices
        self._budget = budget
        self._low_revenue = node.revenue_range[LOW].copy()
        low_weight, high_weight = node.weight_range
        min_width = _MIN_RELATIVE_WIDTH * np.abs(node.revenue_range).max(axis=0) + np.finfo(float).tiny ** 0.5
        self._revenue_span = np.maximum(node.revenue_range[HIGH] - self._low_revenue, min_width)
        self._weight_span = np.maximum(high_weight - low_weight, _MIN_RELATIVE_WIDTH * high_weight)
        self._numerator_span = self._revenue_span * high_weight
        self._pass_model()

    def maximize(self) -> RelaxedSolution:
        """Solve the relaxation by column generation, and bound the node's revenue."""
        node = self._node
        shares = self._problem.shares
        reduced_costs = np.empty(node.free.size)
        while True:
            solution, multipliers = self._run_simplex()
            bound = compute_lagrangian_bound(self._problem, node, multipliers, reduced_costs)
            self._budget.charge_steps(reduced_costs.size * (shares.size + self._problem.rows.shape[1]))
            if solution is None and bound < 0:
                return RelaxedSolution(-math.inf, multipliers, reduced_costs, reduced_costs, shares)
            if not self._budget.can_afford_lp(2 * self._nonzero_count) or not self._add_columns(reduced_costs):
                break
        fractions = np.zeros(node.free.size)
        if solution is None or not math.isfinite(bound):
            multipliers = self._make_zero_multipliers(shares)
            bound = compute_lagrangian_bound(self._problem, node, multipliers, reduced_costs)
            return RelaxedSolution(bound, multipliers, reduced_costs, fractions, self._low_revenue)
        values = np.array(solution.col_value)
        corners = values[: _CORNER_COUNT * shares.size].reshape(-1, _CORNER_COUNT)
        fractions[self._indices] = values[corners.size :]
        revenues = self._low_revenue + self._revenue_span * (corners @ _AT_HIGH_REVENUE)
        return RelaxedSolution(bound, multipliers, reduced_costs, fractions, revenues)

    def _pass_model(self) -> None:
        node = self._node
        segment_count = self._problem.shares.size
        corner_count = _CORNER_COUNT * segment_count
        # The rows are the segments' total weights, their numerators, their convexity constraints, and then the rules.
        corner_rows = np.empty((segment_count, _CORNER_COUNT, _ROWS_PER_SEGMENT), np.int32)
        corner_rows[:] = np.arange(_ROWS_PER_SEGMENT * segment_count).reshape(-1, segment_count).T[:, None]
        corner_entries = np.empty(corner_rows.shape)
        corner_entries[:, :, 0] = -_AT_HIGH_WEIGHT
        corner_entries[:, :, 1] = -_AT_HIGH_REVENUE
        corner_entries[:, 1, 1] = -node.weight_range[LOW] / node.weight_range[HIGH]
        corner_entries[:, :, 2] = 1.0
        item_rows, item_entries = self._build_item_columns(self._indices)

        linking_values = np.concatenate(
            [
                (node.weight_range[LOW] - node.total_weight) / self._weight_span,
                (self._low_revenue * node.total_weight - node.numerator) / self._numerator_span,
            ]
        )
        lower = np.concatenate([linking_values, np.zeros(segment_count), node.slack[LOW]])
        upper = np.concatenate([linking_values, np.ones(segment_count), node.slack[HIGH]])
        objective_spans = self._problem.shares * self._revenue_span
        self._objective_scale = objective_spans.sum()
        column_count = corner_count + self._indices.size
        costs = np.zeros(column_count)
        costs[:corner_count] = np.outer(objective_spans / -self._objective_scale, _AT_HIGH_REVENUE).ravel()
        self._nonzero_count = corner_rows.size + item_rows.size
        starts = np.concatenate(
            [
                np.arange(0, corner_rows.size, _ROWS_PER_SEGMENT, dtype=np.int32),
                np.arange(corner_rows.size, self._nonzero_count, item_rows.shape[1], dtype=np.int32),
            ]
        )
        self._solver.passModel(
            column_count,
            lower.size,
            self._nonzero_count,
            _COLUMNWISE,
            _MINIMIZE,
            0.0,
            costs,
            np.zeros(column_count),
            np.ones(column_count),
            lower,
            upper,
            starts,
            np.concatenate([corner_rows.ravel(), item_rows.ravel()]),
            np.concatenate([corner_entries.ravel(), item_entries.ravel()]),
            np.zeros(column_count, np.int32),
        )

    def _build_item_columns(self, indices: IntArray) -> tuple[np.ndarray, FloatArray]:
        """Return the row indices and the coefficients of the columns of the free items at `indices`."""
        problem = self._problem
        items = self._node.free[indices]
        weights = problem.weights[items]
        segment_count = problem.shares.size
        margins = problem.revenues[items, None] - self._low_revenue
        entries = np.hstack(
            [weights / self._weight_span, weights * margins / self._numerator_span, problem.coefficients[items]]
        )
        rows = np.empty(entries.shape, np.int32)
        rows[:, : 2 * segment_count] = np.arange(2 * segment_count)
        rows[:, 2 * segment_count :] = problem.rows[items] + _ROWS_PER_SEGMENT * segment_count
        return rows, entries.clip(-_MAX_COEFFICIENT, _MAX_COEFFICIENT, out=entries)

    def _add_columns(self, reduced_costs: FloatArray) -> bool:
        """Add columns for the items with the largest positive reduced costs. Return whether any was added."""
        if self._indices.size == reduced_costs.size:
            return False
        is_improving = reduced_costs > _REDUCED_COST_TOLERANCE * self._objective_scale
        is_improving[self._indices] = False
        indices = np.flatnonzero(is_improving)
        if indices.size == 0:
            return False
        indices = indices[find_top_indices(reduced_costs[indices], max(INITIAL_COLUMN_COUNT, self._indices.size // 2))]
        rows, entries = self._build_item_columns(indices)
        zeros = np.zeros(indices.size)
        starts = np.arange(0, rows.size, rows.shape[1], dtype=np.int32)
        self._solver.addCols(indices.size, zeros, zeros, zeros + 1, rows.size, starts, rows.ravel(), entries.ravel())
        self._indices = np.concatenate([self._indices, indices])
        self._nonzero_count += rows.size
        return True

    def _run_simplex(self) -> tuple[highspy.HighsSolution | None, Multipliers]:
        """Run HiGHS. Without a solution, the multipliers are for a zero objective, and may be a Farkas certificate."""
        solver = self._solver
        shares = self._problem.shares
        # The iteration limit returns control to Python, which handles Ctrl-C and charges the work budget.
        solver.setOptionValue("simplex_iteration_limit", self._budget.get_iteration_limit(self._nonzero_count))
        if (seconds := self._budget.remaining_seconds) < math.inf:
            # HiGHS compares its limit with the total time of all runs.
            solver.setOptionValue("time_limit", solver.getRunTime() + seconds)
        while True:
            solver.run()
            _, pivots = solver.getInfoValue("simplex_iteration_count")
            self._budget.charge_lp(self._nonzero_count, int(pivots))
            if solver.getModelStatus() != highspy.HighsModelStatus.kIterationLimit or self._budget.exhausted:
                break
        if solver.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
            _, has_ray, ray = solver.getDualRay()  # type: ignore[attr-defined]
            if has_ray and ray.any():
                return None, self._unscale_duals(0 * shares, ray / np.abs(ray).max())
        else:
            solution = solver.getSolution()
            if solution.dual_valid:
                return solution, self._unscale_duals(shares, np.array(solution.row_dual))
        return None, self._make_zero_multipliers(0 * shares)

    def _unscale_duals(self, shares: FloatArray, row_duals: FloatArray) -> Multipliers:
        """Convert HiGHS's duals to multipliers, undoing the scaling of the rows and of the objective."""
        segment_count = shares.size
        duals = row_duals * self._objective_scale
        numerator = duals[segment_count : 2 * segment_count] / self._numerator_span
        total_weight = numerator * self._low_revenue - duals[:segment_count] / self._weight_span
        rows = -duals[_ROWS_PER_SEGMENT * segment_count :]
        rows[np.isinf(np.where(rows > 0, self._node.slack[HIGH], self._node.slack[LOW]))] = 0.0
        return Multipliers(shares, numerator, total_weight, rows)

    def _make_zero_multipliers(self, shares: FloatArray) -> Multipliers:
        zeros = np.zeros(shares.size)
        return Multipliers(shares, zeros, zeros, np.zeros(self._node.slack.shape[1]))


def find_top_indices(scores: FloatArray, count: int) -> IntArray:
    """Return the indices of the `count` largest scores, in ascending order."""
    if scores.size <= count:
        return np.arange(scores.size)
    return np.sort(scores.argpartition(-count)[-count:])
