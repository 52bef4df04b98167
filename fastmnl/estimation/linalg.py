"""Linear algebra on dense NumPy arrays and sparse SciPy matrices.

Small products avoid BLAS, whose threads busy-wait afterward on the cores that the kernels need.
"""

from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.data.counts import sum_by_group

type Matrix = Any
"""A 2-D array, or a `scipy.sparse.csr_array`."""

_MIN_DENSITY = 0.15
"""At this density or above, a sparse matrix is multiplied faster in dense form."""
_MIN_BLAS_OPERATIONS = 10**6
_MAX_SERIAL_BLAS_CELLS = 2**17
"""OpenBLAS multiplies a matrix of this size by a vector on the calling thread."""
_BLOCK_CELLS = 2**22


def multiply_vector(matrix: Matrix, vector: FloatArray) -> FloatArray:
    """Compute `matrix` @ `vector`."""
    avoids_blas = isinstance(matrix, np.ndarray) and matrix.size > _MAX_SERIAL_BLAS_CELLS
    return np.einsum("ij,j->i", matrix, vector) if avoids_blas else matrix @ vector


def take_matrix_rows(matrix: Matrix, rows: IntArray) -> Matrix:
    """Return matrix[rows]. For short dense rows, `take` is several times faster than indexing."""
    return matrix.take(rows, axis=0) if isinstance(matrix, np.ndarray) else matrix[rows]


def to_dense(matrix: Matrix) -> FloatArray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def compute_gram_matrix(matrix: Matrix) -> FloatArray:
    """Compute `matrix`.T @ `matrix`, as a dense array."""
    if isinstance(matrix, np.ndarray):
        return (
            np.einsum("ij,ik->jk", matrix, matrix)
            if matrix.size * matrix.shape[1] < _MIN_BLAS_OPERATIONS
            else matrix.T @ matrix
        )
    row_count, width = matrix.shape
    product = np.zeros((width, width))
    if matrix.nnz < _MIN_DENSITY * row_count * width:
        _add_outer_products(*_get_csr_arrays(matrix), product)
        return product
    block_rows = max(width, _BLOCK_CELLS // width)
    for first in range(0, row_count, block_rows):
        product += compute_gram_matrix(matrix[first : first + block_rows].toarray())
    return product


def sum_column_squares(matrix: Matrix) -> FloatArray:
    """Return the sum of squares of each column."""
    if isinstance(matrix, np.ndarray):
        return np.einsum("ij,ij->j", matrix, matrix)
    return sum_by_group(matrix.indices, matrix.data**2, matrix.shape[1])


def build_csr_matrix(values: FloatArray, columns: IntArray, starts: IntArray, width: int) -> Matrix:
    """Build a CSR matrix with `width` columns, whose row s holds values[starts[s]:starts[s + 1]]."""
    return csr_array((values, columns, starts), shape=(starts.size - 1, width))


def build_matrix(values: FloatArray, columns: IntArray, starts: IntArray, width: int) -> Matrix:
    """Build the matrix of `build_csr_matrix`, in dense form if that is no larger. No row may repeat a column."""
    row_count = starts.size - 1
    if row_count * width * values.itemsize > values.nbytes + columns.nbytes:
        return build_csr_matrix(values, columns, starts, width)
    matrix = np.zeros((row_count, width))
    cells = np.repeat(np.arange(row_count) * width, np.diff(starts))
    cells += columns
    matrix.ravel()[cells] = values
    return matrix


def sum_rows_by_offer(matrix: Matrix, row_weights: FloatArray, starts: IntArray) -> Matrix:
    """Return the weighted sum of each offer's rows, shape (offer_count, column_count)."""
    if isinstance(matrix, np.ndarray):
        return build_csr_matrix(row_weights, np.arange(row_weights.size), starts, row_weights.size) @ matrix
    width = matrix.shape[1]
    capacity = min(matrix.nnz, width * (starts.size - 1))
    values = np.empty(capacity)
    columns = np.empty(capacity, np.int64)
    ends = np.zeros(starts.size, np.int64)
    _sum_sparse_rows(*_get_csr_arrays(matrix), row_weights, starts, np.full(width, -1), values, columns, ends)
    return build_csr_matrix(values[: ends[-1]], columns[: ends[-1]], ends, width)


def scale_rows(matrix: Matrix, factors: FloatArray) -> Matrix:
    """Multiply each row of the sparse `matrix` by its entry in `factors`."""
    values = np.repeat(factors, np.diff(matrix.indptr))
    values *= matrix.data
    return build_csr_matrix(values, matrix.indices, matrix.indptr, matrix.shape[1])


def sum_rows_by_group(matrix: Matrix, groups: IntArray) -> Matrix:
    """Return the sum of each group's rows, shape (group_count, column_count)."""
    group_count = int(groups.max()) + 1
    if not isinstance(matrix, np.ndarray):
        return build_one_hot_matrix(groups, group_count).T.tocsr() @ matrix
    sums = np.zeros((group_count, matrix.shape[1]))
    _add_dense_rows(np.ascontiguousarray(matrix), groups.astype(np.int64), sums)
    return sums


def build_one_hot_matrix(codes: IntArray, width: int) -> Matrix:
    return build_csr_matrix(np.ones(codes.size), codes, np.arange(codes.size + 1), width)


def _get_csr_arrays(matrix: Matrix) -> tuple[FloatArray, IntArray, IntArray]:
    """Return the CSR data, indices and indptr, with int64 indices so that each kernel compiles once."""
    csr = matrix.tocsr()
    return csr.data, csr.indices.astype(np.int64, copy=False), csr.indptr.astype(np.int64, copy=False)


@jit_no_allocation
def _add_dense_rows(matrix: FloatArray, groups: IntArray, sums: FloatArray) -> None:
    for row in range(groups.size):
        group = groups[row]
        for column in range(matrix.shape[1]):
            sums[group, column] += matrix[row, column]


# SciPy's general sparse product is several times slower than these two kernels.
@jit_no_allocation
def _add_outer_products(values: FloatArray, columns: IntArray, row_starts: IntArray, product: FloatArray) -> None:
    for row in range(row_starts.size - 1):
        # Unsigned indices avoid Numba's negative-index check.
        cells = range(np.uint64(row_starts[row]), np.uint64(row_starts[row + 1]))
        for first in cells:
            product_row = product[np.uint64(columns[first])]
            value = values[first]
            for second in cells:
                product_row[np.uint64(columns[second])] += value * values[second]


@jit_no_allocation
def _sum_sparse_rows(
    values: FloatArray,
    columns: IntArray,
    row_starts: IntArray,
    row_weights: FloatArray,
    offer_starts: IntArray,
    column_positions: IntArray,
    sums: FloatArray,
    sum_columns: IntArray,
    sum_starts: IntArray,
) -> None:
    """Write the CSR arrays `sums`, `sum_columns` and `sum_starts`. `column_positions` is scratch, initially -1."""
    size = 0
    for offer in range(offer_starts.size - 1):
        for row in range(offer_starts[offer], offer_starts[offer + 1]):
            for cell in range(row_starts[row], row_starts[row + 1]):
                column = columns[cell]
                if column_positions[column] < sum_starts[offer]:
                    column_positions[column] = size
                    sum_columns[size] = column
                    sums[size] = 0.0
                    size += 1
                sums[column_positions[column]] += row_weights[row] * values[cell]
        sum_starts[offer + 1] = size
