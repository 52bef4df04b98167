"""Null-space parameterization of the probability tables in a structure, with some arms fixed.

A table is origin + basis @ x. The basis preserves each arm's sum and every equality, so only inequalities remain. They
decompose into independent subproblems that share no direction.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_matrix
lazy from scipy.sparse.csgraph import connected_components

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.structured.conic_form import ConicForm

ZERO = 1e-11
"""A coefficient or singular value below this tolerance is treated as 0."""


class CsrMatrix(NamedTuple):
    """A compressed sparse row matrix: row i has the entries from starts[i] up to starts[i + 1]."""

    starts: IntArray
    columns: IntArray
    values: FloatArray

    @classmethod
    def from_dense(cls, dense: FloatArray | BoolArray) -> CsrMatrix:
        rows, columns = np.nonzero(dense)
        starts = np.searchsorted(rows, np.arange(len(dense) + 1))
        return cls(starts, columns.copy(), dense[rows, columns].astype(np.float64, copy=False))


class Subproblem:
    """A subset of the directions of a `ReducedSpace`, with the rows that depend on them.

    Attributes
    ----------
    rows : the row indices in the space. The first `cell_count` are probabilities; the first `linear_count` are linear.
    matrix, sparse : the slacks at x are those at the origin minus matrix @ x.
    basis : array, shape (arm_count * outcome_count, direction_count), the change in the table per direction.
    """

    def __init__(self, space: ReducedSpace, directions: IntArray) -> None:
        matrix = space.matrix[:, directions]
        used = np.asarray(matrix.any(axis=1))
        cones = [cone for cone in space.cones if used[cone].any()]
        for cone in cones:
            used[cone] = True
        self.rows = np.flatnonzero(used)
        self.matrix = matrix[used]
        self.sparse = CsrMatrix.from_dense(self.matrix)
        self.basis = -matrix[: space.cell_count]
        self.cone_sizes = np.array([cone.stop - cone.start for cone in cones], np.int64)
        self.direction_count = directions.size
        self.cell_count = int(np.count_nonzero(used[: space.cell_count]))
        self.linear_count = self.rows.size - int(self.cone_sizes.sum())

    @cached_property
    def transpose(self) -> CsrMatrix:
        return CsrMatrix.from_dense(self.matrix.T)

    def map_to_rows(self, table: FloatArray) -> FloatArray:
        """Map one value per cell to the rows of the subproblem, with 0 for rows that are not probabilities."""
        values = np.zeros(self.rows.size)
        values[: self.cell_count] = table.ravel()[self.rows[: self.cell_count]]
        return values


class ReducedSpace:
    """The feasible directions of a structure, with the probabilities of the `fixed` arms held constant.

    Attributes
    ----------
    matrix : the decrease in each slack per direction. Its rows are the probabilities, then the rows of `form`.
    sparse_form : `form.matrix`, in compressed rows.
    cones : the slice of those rows for each cone.
    movable : the mask of the arms that some direction changes.
    """

    def __init__(self, form: ConicForm, shape: tuple[int, ...], fixed: BoolArray) -> None:
        self.form = form
        self.sparse_form = CsrMatrix.from_dense(form.matrix)
        self._is_free_cell = np.repeat(~fixed, shape[1])
        self.cell_count = self._is_free_cell.size
        basis = _compute_null_space(form.equalities.reshape(-1, *shape), fixed)
        self.matrix = np.concatenate([-basis, form.matrix @ basis])
        self.matrix[np.abs(self.matrix) < ZERO] = 0
        self._moves_arm = np.asarray(self.matrix[: self.cell_count].reshape(*shape, -1).any(axis=1))
        self.movable = self._moves_arm.any(axis=1)
        ends = self.cell_count + form.linear_count + np.cumsum(form.cone_sizes)
        self.cones = [slice(end - size, end) for end, size in zip(ends, form.cone_sizes, strict=True)]

    def build_subproblem(self, fixed: BoolArray) -> Subproblem:
        """Build the subproblem of all directions that leave the `fixed` arms unchanged."""
        return Subproblem(self, np.flatnonzero(~self._moves_arm[fixed].any(axis=0)))

    @cached_property
    def pairwise_subproblem(self) -> Subproblem | None:
        """The subproblem of all directions, if each probability depends on one, and each other row is linear in two."""
        entry_counts = np.count_nonzero(self.matrix, axis=1)
        if self.cones or entry_counts[: self.cell_count].max() != 1 or entry_counts.max() > 2:
            return None
        return Subproblem(self, np.arange(self.matrix.shape[1]))

    @cached_property
    def subproblems(self) -> list[tuple[IntArray, Subproblem]]:
        """The pairs (arms, subproblem). Directions that share an arm, a row or a cone are in the same subproblem."""
        in_row = self.matrix[self.cell_count :] != 0
        in_cone = [self.matrix[cone].any(axis=0) for cone in self.cones]
        labels = _find_column_components(np.vstack([self._moves_arm, in_row, *in_cone]))
        subproblems = []
        for label in np.unique(labels):
            directions = np.flatnonzero(labels == label)
            arms = np.flatnonzero(self._moves_arm[:, directions].any(axis=1))
            subproblems.append((arms, Subproblem(self, directions)))
        return subproblems

    @cached_property
    def equality_multipliers(self) -> FloatArray:
        """The matrix that maps a dual residual on the free arms to the equality multipliers that cancel it."""
        return np.ascontiguousarray(np.linalg.pinv(self.form.equalities * self._is_free_cell, ZERO).T)


def _compute_null_space(equalities: FloatArray, fixed: BoolArray) -> FloatArray:
    """Compute a null-space basis, by columns, of `equalities`, shape (row_count, arm_count, outcome_count).

    Single-arm directions that enter no equality come first; they keep the matrices sparse.
    """
    directions, is_coupled = _build_arm_directions(equalities, np.flatnonzero(~fixed))
    coupled = directions[is_coupled]
    if coupled.size:
        _, singular_values, rotation = np.linalg.svd(equalities.reshape(len(equalities), -1) @ coupled.T)
        rank = np.count_nonzero(singular_values > ZERO)
        coupled = rotation[rank:] @ coupled
    return np.concatenate([directions[~is_coupled], coupled]).T


def _build_arm_directions(equalities: FloatArray, free: IntArray) -> tuple[FloatArray, BoolArray]:
    """Build each free arm's zero-sum directions, rotated so that few enter an equality, and the mask of those few."""
    equality_count, arm_count, outcome_count = equalities.shape
    zero_sum_basis = np.linalg.svd(np.ones((1, outcome_count)))[2][1:]
    moves = zero_sum_basis
    is_coupled = np.zeros((free.size, outcome_count - 1), np.bool_)
    if equality_count and is_coupled.size:
        effects = equalities[:, free].transpose(1, 0, 2) @ zero_sum_basis.T
        _, singular_values, rotation = np.linalg.svd(effects, full_matrices=equality_count < outcome_count)
        moves = rotation @ zero_sum_basis
        is_coupled[:, : singular_values.shape[1]] = singular_values > ZERO
    directions = np.zeros((free.size, outcome_count - 1, arm_count, outcome_count))
    directions[np.arange(free.size), :, free] = moves
    return directions.reshape(is_coupled.size, arm_count * outcome_count), is_coupled.ravel()


def _find_column_components(incidence: BoolArray) -> IntArray:
    """Label the connected components of the columns, where columns that share a row are adjacent."""
    # The bipartite graph has a node per row, then a node per column, and two directed edges per entry.
    row_count, column_count = incidence.shape
    by_row = CsrMatrix.from_dense(incidence)
    by_column = CsrMatrix.from_dense(incidence.T)
    starts = np.append(by_row.starts[:-1], by_column.starts + by_row.starts[-1]).astype(np.int32)
    ends = np.append(by_row.columns + row_count, by_column.columns).astype(np.int32)
    graph = csr_matrix((np.ones(ends.size), ends, starts), shape=(row_count + column_count, row_count + column_count))
    # In a symmetric graph the strong components are the components, and SciPy need not transpose it.
    return connected_components(graph, connection="strong")[1][row_count:]
