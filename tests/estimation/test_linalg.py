"""Dense and sparse matrices give the same results."""

import numpy as np
import pytest

from fastmnl.estimation.linalg import build_matrix, sum_rows_by_group, to_dense


@pytest.mark.parametrize(("density", "is_dense"), [(0.1, False), (0.9, True)])
def test_build_matrix_and_sum_rows_by_group(density, is_dense):
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(40, 7)) * (rng.random((40, 7)) < density)
    rows, columns = expected.nonzero()
    matrix = build_matrix(expected[rows, columns], columns, rows.searchsorted(np.arange(41)), 7)
    assert isinstance(matrix, np.ndarray) == is_dense
    np.testing.assert_array_equal(to_dense(matrix), expected)

    groups = rng.permutation(40) % 6
    expected_sums = [expected[groups == group].sum(axis=0) for group in range(6)]
    np.testing.assert_allclose(to_dense(sum_rows_by_group(matrix, groups)), expected_sums, atol=1e-12)
