"""Solve the interior-point normal equations, which are banded if constraints link only adjacent arms."""

import math

from fastmnl._jit.decorators import jit_subroutine
from fastmnl._jit.intrinsics import Pointer, compute_dot_product, offset_pointer

_PIVOT_TOLERANCE = 1e-15


@jit_subroutine
def solve_banded(matrix: Pointer, band_starts: Pointer, width: int, vector: Pointer) -> None:
    """Solve by in-place Cholesky factorization of a lower triangle whose row i starts at band_starts[i].

    `vector` receives the solution. The diagonal of the factor is stored inverted.
    """
    for i in range(width):
        row = offset_pointer(matrix, i * width)
        first = band_starts[i]
        for j in range(first, i):
            other = offset_pointer(matrix, j * width)
            start = max(first, band_starts[j])
            row[j] = (
                row[j] - compute_dot_product(offset_pointer(row, start), offset_pointer(other, start), j - start)
            ) * other[j]
        band = offset_pointer(row, first)
        pivot = row[i] - compute_dot_product(band, band, i - first)
        # A numerically zero pivot sets its component of the step to 0.
        row[i] = 1 / math.sqrt(pivot) if pivot > _PIVOT_TOLERANCE * row[i] else 0.0
        vector[i] = (vector[i] - compute_dot_product(band, offset_pointer(vector, first), i - first)) * row[i]
    for i in range(width - 1, -1, -1):
        row = offset_pointer(matrix, i * width)
        vector[i] *= row[i]
        for j in range(band_starts[i], i):
            vector[j] -= row[j] * vector[i]
