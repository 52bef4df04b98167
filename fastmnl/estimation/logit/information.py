"""Solve with the Fisher information matrix of a logit. Every solve is equilibrated, so feature units cancel."""

from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.sparse.linalg import splu

from fastmnl._utils.checks import FloatArray
from fastmnl.estimation.linalg import Matrix, compute_gram_matrix, sum_column_squares, to_dense

_MIN_PIVOT = 1e-3
_SOLVE_COLUMN_COUNT = 16
"""SuperLU strides across all right-hand sides for each pivot, so more at once would exceed the CPU cache."""


class InformationMatrix:
    """A dense information matrix. Solving with a singular one raises `LinAlgError`."""

    def __init__(self, matrix: FloatArray) -> None:
        self.matrix = matrix

    @cached_property
    def diagonal(self) -> FloatArray:
        return np.diagonal(self.matrix)

    @cached_property
    def correlations(self) -> FloatArray:
        """The matrix equilibrated to a unit diagonal."""
        scaled = self.matrix * self._scale
        scaled *= self._scale[:, None]
        return scaled

    @cached_property
    def inverse(self) -> FloatArray:
        inverse: Any = np.linalg.inv(self.correlations)
        inverse *= self._scale
        inverse *= self._scale[:, None]
        return inverse

    def solve(self, vector: FloatArray) -> FloatArray:
        """Solve for `vector`, or for each row of a matrix, without forming the inverse."""
        scaled: Any = np.linalg.solve(self.correlations, (vector * self._scale).T).T
        return scaled * self._scale

    def multiply_by_inverse(self, rows: Matrix) -> FloatArray:
        """Compute `rows` @ inverse."""
        return rows @ self.inverse

    def is_well_conditioned(self) -> bool:
        """Return whether all Cholesky pivots are large. False does not imply that the matrix is singular."""
        return _has_large_pivots(self.correlations)

    @cached_property
    def _scale(self) -> FloatArray:
        return 1 / np.sqrt(self.diagonal)


class SparseInformation(InformationMatrix):
    """The matrix R'R - M'M, for sparse `rows` R and per-situation `means` M. It is formed only on demand."""

    def __init__(self, rows: Matrix, means: Matrix) -> None:
        self._rows = rows
        self._means = means

    @cached_property
    def matrix(self) -> FloatArray:  # type: ignore[override]
        matrix = compute_gram_matrix(self._rows)
        matrix -= compute_gram_matrix(self._means)
        return matrix

    @cached_property
    def diagonal(self) -> FloatArray:
        return sum_column_squares(self._rows) - sum_column_squares(self._means)


class LowRankInformation(SparseInformation):
    """For far fewer situations than features, as in a point-of-sale log with item fixed effects.

    R'R is then nearly diagonal, and M'M has low rank. By the Woodbury identity, the inverse is (R'R)^-1 + P C^-1 P',
    where P = (R'R)^-1 M', and the capacitance matrix C = I - M P has one row per situation.
    """

    @cached_property
    def inverse(self) -> FloatArray:
        size = self.diagonal.size
        inverse = self._solved_means @ np.linalg.solve(self._capacitance, self._solved_means.T)
        for start in range(0, size, _SOLVE_COLUMN_COUNT):
            rows = inverse[start : start + _SOLVE_COLUMN_COUNT]
            rows += self._solve_sparse(np.eye(len(rows), size, start).T).T
        return inverse

    def solve(self, vector: FloatArray) -> FloatArray:
        return self.multiply_by_inverse(np.atleast_2d(vector)).reshape(vector.shape)

    def multiply_by_inverse(self, rows: Matrix) -> FloatArray:
        columns = to_dense(rows).T
        solved = self._solve_sparse(columns)
        solved += self._solved_means @ np.linalg.solve(self._capacitance, self._solved_means.T @ columns)
        return solved.T

    def is_well_conditioned(self) -> bool:
        try:
            squared_pivots = self._factors.U.diagonal()
        except np.linalg.LinAlgError:
            return False
        return bool(squared_pivots.min() > _MIN_PIVOT**2) and _has_large_pivots(self._capacitance)

    @cached_property
    def _row_scale(self) -> FloatArray:
        return 1 / np.sqrt(sum_column_squares(self._rows))[:, None]

    @cached_property
    def _factors(self) -> Any:
        """The sparse LU factorization of the equilibrated R'R. Diagonal pivoting preserves its sparsity."""
        scaled = (self._rows.T @ self._rows) * self._row_scale * self._row_scale.T
        try:
            return splu(scaled.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        except RuntimeError as error:
            raise np.linalg.LinAlgError(str(error)) from error

    def _solve_sparse(self, columns: FloatArray) -> FloatArray:
        solved = np.multiply(columns, self._row_scale, order="F")
        for start in range(0, solved.shape[1], _SOLVE_COLUMN_COUNT):
            chunk = solved[:, start : start + _SOLVE_COLUMN_COUNT]
            chunk[:] = self._factors.solve(chunk)
        solved *= self._row_scale
        return solved

    @cached_property
    def _dense_means(self) -> FloatArray:
        return self._means.toarray()

    @cached_property
    def _solved_means(self) -> FloatArray:
        return self._solve_sparse(self._dense_means.T)

    @cached_property
    def _capacitance(self) -> FloatArray:
        return np.eye(len(self._dense_means)) - self._dense_means @ self._solved_means


def _has_large_pivots(matrix: FloatArray) -> bool:
    try:
        return bool(np.diagonal(np.linalg.cholesky(matrix)).min() > _MIN_PIVOT)
    except np.linalg.LinAlgError:
        return False
