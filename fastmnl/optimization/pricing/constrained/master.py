"""Maximize a separable function under linear rows, by column generation (Dantzig-Wolfe decomposition).

A column is a solution of one component of the forest. Every row has a penalized slack, so the master is feasible.
"""

import math
from typing import NamedTuple

import highspy
import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.pricing.constrained.forest import maximize_separable
from fastmnl.optimization.pricing.constrained.instance import Instance
from fastmnl.optimization.pricing.constrained.markets import Separable
from fastmnl.optimization.pricing.options import PRICE_SEARCH

SLACK_PENALTY = 1e3
_OPTIMALITY_TOLERANCE = 1e-8
_MIN_VIOLATION = 1e-3
_NO_CUTS = np.empty((0, 2, 2), np.int64)
# Work units, as in `WorkBudget`.
_WORK_PER_ROUND = 2e-4
_WORK_PER_MIP = 0.03
_WORK_PER_MIP_COLUMN = 2e-4


class Relaxation(NamedTuple):
    bound: float
    option_bounds: FloatArray
    """The bound on the solutions with each option."""
    duals: FloatArray
    cuts: IntArray
    """Shape (cut_count, 2, 2). A solution has an option in at most one of a cut's two ranges."""
    masses: FloatArray
    """The fractional solution, by option."""
    solutions: IntArray
    """The columns of each component by decreasing value, a row per rank. The first row is the rounded solution."""


class Master:
    """Maximize the first of `functions` while the others are nonnegative, over the options of `domain`."""

    def __init__(
        self, instance: Instance, solver: highspy.Highs, budget: WorkBudget, functions: Separable, domain: BoolArray
    ) -> None:
        self._instance, self._solver, self._budget, self._domain = instance, solver, budget, domain
        self._functions = functions
        self._constants = np.concatenate([functions.constants[1:], instance.constants])
        self._components = components = instance.forest.components
        self._order = components.argsort(kind="stable")
        self._starts = components[self._order].searchsorted(np.arange(components.max() + 1))
        self._cuts = _NO_CUTS
        # The columns, in the order of the model: the components that each mask selects from its solution.
        self._solutions: IntArray = np.empty((0, components.size), np.int64)
        self._masks: BoolArray = np.empty((0, self._starts.size), np.bool_)

    def _start_model(self, solutions: IntArray) -> None:
        """Build the rows, with the distinct columns of `solutions` that lie in the domain."""
        lower = np.concatenate([-self._constants, -np.ones(len(self._cuts)), ones := np.ones(self._starts.size)])
        row_count, solver = lower.size - ones.size, self._solver
        upper, indices = np.append(np.full(row_count, math.inf), ones), np.arange(row_count, dtype=np.int32)
        solver.clearModel()
        solver.addRows(lower.size, lower, upper, 0, np.zeros(lower.size, np.int32), indices[:0], ones[:0])
        slack = np.ones(row_count)
        solver.addCols(
            row_count, SLACK_PENALTY * slack, 0 * slack, math.inf * slack, row_count, indices, indices, slack
        )
        self._solutions, self._masks = solutions[:0], self._masks[:0]
        self._add_columns(solutions, np.logical_and.reduceat(self._domain[solutions[:, self._order]], self._starts, 1))

    def _add_columns(self, solutions: IntArray, masks: BoolArray) -> int:
        """Add the new columns of each solution for the components of its mask, and return their number."""
        instance, grid, old_count = self._instance, self._instance.grid, len(self._solutions)
        all_solutions, all_masks = np.vstack([self._solutions, solutions]), np.vstack([self._masks, masks])
        is_equal = (solutions[:, None] == all_solutions)[:, :, self._order]
        is_earlier = np.tri(len(solutions), len(all_solutions), old_count - 1, dtype=np.bool_)[:, :, None]
        masks = masks & ~(np.logical_and.reduceat(is_equal, self._starts, 2) & all_masks & is_earlier).any(axis=1)
        solutions, masks = solutions[masks.any(axis=1)], masks[masks.any(axis=1)]
        self._solutions, self._masks = np.vstack([self._solutions, solutions]), np.vstack([self._masks, masks])
        if (count := int(masks.sum())) == 0:
            return 0
        by_offer = instance.offer_rows[:, None, :-1] * grid.is_offered[solutions]
        entries = np.concatenate([self._functions.coefficients[:, solutions], by_offer])
        totals = np.add.reduceat(entries[:, :, self._order], self._starts, 2)[:, masks]
        rows, columns = totals[1:].nonzero()
        # A pair or a cut has a term for each of its two items, and a convexity row has one for its component.
        starts, ends = self._cuts.T
        paired, cut = solutions[:, instance.row_items], solutions[:, grid.items[starts]]
        by_pair = instance.by_price * grid.prices[paired] + instance.by_offer * grid.is_offered[paired]
        terms = np.concatenate([by_pair, -1.0 * ((starts <= cut) & (cut < ends))], axis=2)
        owners = self._components[np.hstack([instance.row_items, grid.items[starts]])]
        is_used, column_indices = masks[:, owners] & (terms != 0), masks.cumsum().reshape(masks.shape) - 1
        convexity_rows = len(totals) - 1 + terms.shape[2] + masks.nonzero()[1]
        values = np.concatenate([totals[1:][rows, columns], terms[is_used], np.ones(count)])
        rows = np.concatenate([rows, len(totals) - 1 + is_used.nonzero()[2], convexity_rows])
        columns = np.concatenate([columns, column_indices[:, owners][is_used], np.arange(count)])
        row_count = self._solver.getNumRow()
        keys, inverse = np.unique(columns * row_count + rows, return_inverse=True)
        offsets, indices = keys.searchsorted(np.arange(count) * row_count), keys % row_count
        matrix = keys.size, offsets.astype(np.int32), indices.astype(np.int32), np.bincount(inverse, values)
        self._solver.addCols(count, -totals[0], np.zeros(count), np.full(count, math.inf), *matrix)
        return count

    def _solve_subproblem(self, duals: FloatArray) -> tuple[float, IntArray, FloatArray, FloatArray]:
        """Return the Lagrangian bound, its solution, the value of each component, and the max-marginals."""
        instance, grid, (coefficients, constants) = self._instance, self._instance.grid, self._functions
        first_pair = constants.size - 1 + len(instance.offer_rows)
        by_pair, by_cut = duals[first_pair : self._constants.size], duals[self._constants.size :]
        scores = coefficients[0] + duals[: constants.size - 1] @ coefficients[1:]
        if duals[constants.size - 1 : self._constants.size].any():
            by_price, by_offer = (
                np.bincount(instance.row_items.ravel(), (by_pair * terms).ravel(), self._components.size)
                for terms in (instance.by_price, instance.by_offer)
            )
            by_offer = by_offer + duals[constants.size - 1 : first_pair] @ instance.offer_rows[:, :-1]
            scores += by_price[grid.items] * grid.prices + by_offer[grid.items] * grid.is_offered
        if by_cut.any():
            steps = np.bincount(self._cuts.ravel(), np.outer(by_cut, [1, -1, 1, -1]).ravel(), scores.size + 1)
            scores -= steps.cumsum()[:-1]
        solution, marginals = maximize_separable(grid, instance.forest, np.where(self._domain, scores, -math.inf))
        values = marginals[solution[self._order[self._starts]]]
        self._budget.charge_steps(40 * scores.size + 100 * duals.size + instance.offer_rows.size)
        constant = constants[0] + duals[: self._constants.size] @ self._constants + by_cut.sum()
        return float(constant + values.sum()), solution, values, marginals

    def solve(self, cutoff: float, start: Relaxation | None) -> Relaxation | None:
        """Return the relaxation, or None if its bound is at most `cutoff`. Reuse the cuts and columns of `start`."""
        duals, solutions = np.zeros(self._constants.size), self._solutions
        if start is not None:
            duals, self._cuts, solutions = start.duals, start.cuts, start.solutions
        for _ in range(PRICE_SEARCH.max_separation_count):
            if (relaxation := self._generate_columns(cutoff, duals, solutions)) is None:
                return None
            cuts = self._separate_cuts(relaxation)
            if cuts.size == 0 or self._budget.exhausted:
                break
            duals, self._cuts = np.append(relaxation.duals, np.zeros(len(cuts))), np.vstack([self._cuts, cuts])
            solutions = self._solutions
        assert relaxation is not None
        is_kept = (relaxation.duals > 0) | (np.arange(relaxation.duals.size) < self._constants.size)
        return relaxation._replace(
            duals=relaxation.duals[is_kept], cuts=relaxation.cuts[is_kept[self._constants.size :]]
        )

    def _generate_columns(self, cutoff: float, duals: FloatArray, solutions: IntArray) -> Relaxation | None:
        solver, best_duals = self._solver, duals
        best = bound, solution, values, _ = self._solve_subproblem(duals)
        if not bound > cutoff:
            return None
        self._start_model(np.vstack([solutions, solution]))
        for _ in range(PRICE_SEARCH.max_round_count):
            solver.run()
            result = solver.getSolution()
            self._budget.work += _WORK_PER_ROUND
            self._budget.charge_lp(solver.getNumNz(), int(solver.getInfoValue("simplex_iteration_count")[1]))
            if not result.dual_valid:
                break
            row_duals = np.array(result.row_dual)
            duals = row_duals[: duals.size].clip(0)
            latest = bound, solution, values, _ = self._solve_subproblem(duals)
            if not bound > cutoff:
                return None
            if bound < best[0]:
                best, best_duals = latest, duals
            is_improving = values + row_duals[duals.size :] > _OPTIMALITY_TOLERANCE
            if self._budget.exhausted or self._add_columns(solution[None], is_improving[None]) == 0:
                break
        bound, _, values, marginals = best
        option_bounds = marginals + (bound - values)[self._components[self._instance.grid.items]]
        return Relaxation(bound, option_bounds, best_duals, self._cuts, *self._read_solution(result))

    def _separate_cuts(self, relaxation: Relaxation) -> IntArray:
        """Return the most violated clique inequality of each pair outside the forest.

        If the first item has a given price or a higher one, the second has none of the prices that are too low for it.
        """
        grid, (first, second, ratios, offsets) = self._instance.grid, self._instance.left_out_pairs
        if first.size == 0:
            return _NO_CUTS
        options = relaxation.solutions[:, first]
        # Complex numbers sort lexicographically. An absence sorts with the options of the item before it.
        keys = grid.items - 0.5 * ~grid.is_offered + 1j * grid.prices
        ends = keys.searchsorted(second + 1j * (grid.prices[options] - offsets) / ratios)
        cuts = np.stack(np.broadcast_arrays(options, grid.starts[first + 1], grid.starts[second] + 1, ends), axis=-1)
        totals = np.append(0, relaxation.masses.cumsum())[cuts] @ [-1, 1, -1, 1] * grid.is_offered[options]
        pairs = np.flatnonzero(totals.max(axis=0) > 1 + _MIN_VIOLATION)
        return cuts[totals.argmax(axis=0)[pairs], pairs].reshape(-1, 2, 2)

    def _read_solution(self, result: highspy.HighsSolution) -> tuple[FloatArray, IntArray]:
        solutions, masks = self._solutions, self._masks
        values = result.col_value[self._solver.getNumRow() - self._starts.size :] if result.value_valid else []
        weights = np.full(masks.shape, -1.0)
        weights[masks] = np.append(values, np.zeros(masks.sum() - len(values)))
        weights = weights[:, self._components]
        masses = np.bincount(solutions.ravel(), weights.clip(0).ravel(), self._domain.size)
        ranks = weights.argsort(axis=0, kind="stable")[::-1][: PRICE_SEARCH.reused_column_count]
        return masses, np.take_along_axis(solutions, ranks, axis=0)

    def solve_integer(self) -> IntArray:
        """After `solve`, return the best solution that consists of the generated columns."""
        solver = self._solver
        columns = np.arange(solver.getNumRow() - self._starts.size, solver.getNumCol(), dtype=np.int32)
        solver.changeColsIntegrality(columns.size, columns, np.ones(columns.size, np.uint8))
        solver.run()
        self._budget.work += _WORK_PER_MIP + _WORK_PER_MIP_COLUMN * columns.size
        return self._read_solution(solver.getSolution())[1][0]
