"""Presolve by bound propagation, for programs whose rows each involve at most two directions.

The target constraint bounds one direction, and each row passes that bound on to its other direction. The objective is
separable, and optimal at 0, so no direction moves further than its implied bound. The rows that imply those bounds are
binding, and form a tree. Substituting them leaves a program in one variable, whose solution is certified against the
full program. `MonotoneDemand` and `Lipschitz` have such rows if there are two outcomes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_inline, jit_no_allocation
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.structured.bound.dual_program import DualProgram
from fastmnl.structured.bound.null_space import CsrMatrix, Subproblem

_ROUNDING_TOLERANCE = 1e-14
_MAX_UPDATES_PER_DIRECTION = 8
"""Propagation is abandoned beyond this average, because a cycle of rows can tighten its bounds indefinitely."""
_DUPLICATE_TOLERANCE = 1e-10
"""Exponential cones whose coefficients differ by less than this fraction are merged."""
_NO_PARENT = -1
_NO_CONES = np.zeros(0, np.int64)


class _Trees(NamedTuple):
    """The tree of binding rows of each program. Each array has shape (program_count, direction_count)."""

    points: FloatArray
    """The implied bound of each direction, or 0."""
    rays: FloatArray
    """The change in each direction per unit of the target's increase, while the rows stay binding."""
    parents: IntArray
    """The binding row that moves each direction, or `_NO_PARENT`."""


class PresolvedPrograms:
    """The programs of `ReducedSpace.pairwise_subproblem`, one per target constraint.

    Target i is `target_rows[i] @ x <= target_bounds[i]`, with a negative bound.
    A solution is a primal point and the multipliers of a full program, with the target's multiplier last.

    Attributes
    ----------
    is_reduced : the mask of the targets that have a reduced program. The others are infeasible or degenerate.
    """

    def __init__(
        self,
        subproblem: Subproblem,
        slack: FloatArray,
        weights: FloatArray,
        target_rows: FloatArray,
        target_bounds: FloatArray,
    ) -> None:
        shape = target_rows.shape
        trees = _Trees(np.zeros(shape), np.zeros(shape), np.full(shape, _NO_PARENT))
        self.is_reduced = np.count_nonzero(target_rows, axis=1) == 1
        queue = np.empty(_MAX_UPDATES_PER_DIRECTION * subproblem.direction_count, np.int64)
        _propagate_targets(
            subproblem.sparse, subproblem.transpose, slack, target_rows, target_bounds, queue, trees, self.is_reduced
        )
        self._subproblem = subproblem
        self._trees = _Trees(*(array[self.is_reduced] for array in trees))
        # A probability depends on one direction, so the first entries of the matrix are one per probability.
        cells = slice(subproblem.cell_count)
        self._columns = subproblem.sparse.columns[cells]
        self._coefficients = subproblem.sparse.values[cells]
        self._weights = weights[cells]
        self._probabilities = slack[cells] - self._trees.points[:, self._columns] * self._coefficients

    def solve_directly(self) -> tuple[FloatArray, FloatArray]:
        """Solve every reduced program in closed form: its target constraint is binding, so the step is 0."""
        return self._trees.points, self._recover_multipliers(self._compute_cell_multipliers())

    def solve_conic(self, solver: str) -> tuple[BoolArray, FloatArray, FloatArray]:
        """Pass every reduced program to a conic `solver`. Return the mask of the solved ones, and their solutions."""
        cell_multipliers = self._compute_cell_multipliers()
        steps = np.full(len(cell_multipliers), np.nan)
        for index, step, cells, factors in self._iter_conic_solutions(solver):
            steps[index] = step
            cell_multipliers[index, cells] *= factors
        is_solved = ~np.isnan(steps)
        points = self._trees.points + steps[:, None] * self._trees.rays
        return is_solved, points[is_solved], self._recover_multipliers(cell_multipliers)[is_solved]

    def _iter_conic_solutions(self, solver: str) -> Iterator[tuple[int, float, IntArray, FloatArray]]:
        """Yield each program's index, its step along the ray, its cells, and the factors on their multipliers."""
        slopes = self._trees.rays[:, self._columns] * self._coefficients
        for index, (slope, probabilities) in enumerate(zip(slopes, self._probabilities, strict=True)):
            cells = np.flatnonzero(slope * self._weights)
            # Relative to its value at the implied bounds, a probability is 1 - ratio * step.
            ratios, groups = _group_duplicates(slope[cells] / probabilities[cells])
            weights = np.bincount(groups, self._weights[cells])
            ones = np.ones(ratios.size)
            program = DualProgram(ratios[:, None], _NO_CONES, ones, weights, scales=ones)
            for point, dual, infeasible, _ in program.iter_solutions(-np.ones(1), 0.0, [solver]):
                if not infeasible:
                    yield index, point[0], cells, (dual[:-1] / weights)[groups]

    def _compute_cell_multipliers(self) -> FloatArray:
        """Compute the derivative of the objective in each probability, at the implied bounds."""
        return self._weights / np.where(self._weights, self._probabilities, 1)

    def _recover_multipliers(self, cell_multipliers: FloatArray) -> FloatArray:
        """Extend the multipliers of the probabilities to the substituted rows and the target (postsolve)."""
        subproblem = self._subproblem
        duals = np.zeros((len(cell_multipliers), subproblem.rows.size + 1))
        duals[:, : subproblem.cell_count] = cell_multipliers
        width = subproblem.direction_count
        _fill_tree_multipliers(
            subproblem.sparse, subproblem.cell_count, self._trees, np.empty(width), np.empty(width, np.int64), duals
        )
        return duals


def _group_duplicates(values: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the distinct `values`, up to rounding, and the index of each value among them."""
    ordered = np.sort(values)
    is_first = np.ones(values.size, np.bool_)
    is_first[1:] = ordered[1:] - ordered[:-1] > _DUPLICATE_TOLERANCE * np.abs(ordered[1:])
    distinct = ordered[is_first]
    return distinct, distinct.searchsorted(values, side="right") - 1


@jit_no_allocation
def _propagate_targets(
    matrix: CsrMatrix,
    transpose: CsrMatrix,
    slack: FloatArray,
    target_rows: FloatArray,
    target_bounds: FloatArray,
    queue: IntArray,
    trees: _Trees,
    is_reduced: BoolArray,
) -> None:
    for index in range(is_reduced.size):
        if is_reduced[index]:
            tree = _Trees(trees.points[index], trees.rays[index], trees.parents[index])
            root = 0
            while not target_rows[index, root]:
                root += 1
            tree.points[root] = target_bounds[index] / target_rows[index, root]
            tree.rays[root] = -1 / target_rows[index, root]
            queue[0] = root
            is_reduced[index] = _propagate_bounds(matrix, transpose, slack, queue, tree)


@jit_inline
def _propagate_bounds(
    matrix: CsrMatrix, transpose: CsrMatrix, slack: FloatArray, queue: IntArray, tree: _Trees
) -> bool:
    """Propagate breadth-first from the direction `queue[0]`. Return whether that reached a feasible point."""
    head = 0
    tail = 1
    while head < tail:
        source = queue[head]
        head += 1
        for position in range(transpose.starts[source], transpose.starts[source + 1]):
            row = transpose.columns[position]
            decrease = transpose.values[position] * tree.points[source]
            if decrease <= 0:
                continue
            _, entry = _find_entries(matrix, row, source)
            if entry == matrix.starts[row + 1]:
                # The row has no other direction. It must stay slack, because it may be a probability.
                if decrease >= slack[row]:
                    return False
                continue
            other = matrix.columns[entry]
            other_decrease = matrix.values[entry] * tree.points[other]
            if decrease + other_decrease > slack[row] + _ROUNDING_TOLERANCE:
                if other_decrease > 0 or other == queue[0] or tail == queue.size:
                    return False
                tree.points[other] = (slack[row] - decrease) / matrix.values[entry]
                tree.rays[other] = -transpose.values[position] * tree.rays[source] / matrix.values[entry]
                tree.parents[other] = row
                queue[tail] = other
                tail += 1
    return True


@jit_no_allocation
def _fill_tree_multipliers(
    matrix: CsrMatrix, cell_count: int, trees: _Trees, gradient: FloatArray, child_counts: IntArray, duals: FloatArray
) -> None:
    """Solve the stationarity conditions from the leaves to the root: each binding row cancels its child's gradient."""
    for index in range(len(duals)):
        dual = duals[index]
        parents = trees.parents[index]
        for direction in range(parents.size):
            gradient[direction] = 0.0
            child_counts[direction] = 0
        for cell in range(cell_count):
            direction = matrix.columns[cell]
            gradient[direction] += dual[cell] * matrix.values[cell]
            dual[-1] += dual[cell] * matrix.values[cell] * trees.rays[index, direction]
        for direction in range(parents.size):
            if parents[direction] != _NO_PARENT:
                _, parent_entry = _find_entries(matrix, parents[direction], direction)
                child_counts[matrix.columns[parent_entry]] += 1
        for leaf in range(parents.size):
            direction = leaf
            while child_counts[direction] == 0 and parents[direction] != _NO_PARENT:
                row = parents[direction]
                entry, parent_entry = _find_entries(matrix, row, direction)
                dual[row] = -gradient[direction] / matrix.values[entry]
                child_counts[direction] = -1
                direction = matrix.columns[parent_entry]
                gradient[direction] += dual[row] * matrix.values[parent_entry]
                child_counts[direction] -= 1


@jit_inline
def _find_entries(matrix: CsrMatrix, row: int, direction: int) -> tuple[int, int]:
    """Return the positions of `direction`'s entry in `row`, and of the other entry, or else of the row's end."""
    first = matrix.starts[row]
    return (first, first + 1) if matrix.columns[first] == direction else (first + 1, first)
