"""The design matrix of the prior's regression of log-weights on log-revenues and features."""

import numpy as np

from fastmnl._jit.decorators import jit_subroutine
from fastmnl._jit.intrinsics import allocate_stack, as_floats, compute_dot_product, get_pointer, offset_pointer
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.experiments.features import Features

INTERCEPT = 0
REVENUE = 1
_FIRST_FEATURE = 2
_CHUNK_ROWS = 256
"""The dense columns of this many rows stay in the CPU cache."""


class DesignMatrix:
    """A matrix with a row per sampled item: dense columns, then one indicator column per categorical level.

    The dense columns are the intercept, the log-revenue and the feature scores. A *block* is a set of coefficients that
    share a prior variance: those of the scores, or those of one categorical feature.
    """

    def __init__(self, log_revenues: FloatArray, features: Features | None, items: IntArray) -> None:
        self._features = features
        sampled = log_revenues[items]
        self._centered = log_revenues - sampled.sum() / items.size
        score_count = 0 if features is None else features.scores.shape[1]
        self.size = self._dense_count = _FIRST_FEATURE + score_count
        self.dense_columns = np.empty((self.size, items.size))
        """Shape (dense_count, row_count)."""
        self.dense_columns[INTERCEPT] = 1.0
        self.dense_columns[REVENUE] = self._centered[items]
        self.level_columns = np.empty((items.size, 0), np.int64)
        """Shape (row_count, category_count): the indicator columns that are 1 in each row."""
        self.blocks: list[tuple[slice, int]] = []
        """Each block's columns, with the number of them that are nonzero in one row."""
        self._level_starts: list[int] = []
        if features is None:
            return

        self.dense_columns[_FIRST_FEATURE:] = features.scores[items].T
        if score_count:
            self.blocks.append((slice(_FIRST_FEATURE, self.size), score_count))
        for levels in features.levels.values():
            self._level_starts.append(self.size)
            self.blocks.append((slice(self.size, self.size + len(levels) + 1), 1))
            self.size += len(levels) + 1
        self.level_columns = np.add(features.codes[items], np.array(self._level_starts, np.int64), order="C")

    def predict(self, coefficients: FloatArray) -> FloatArray:
        """Return the linear predictor of every catalog item, shape (item_count,)."""
        predicted = coefficients[INTERCEPT] + coefficients[REVENUE] * self._centered
        if self._features is not None:
            predicted += self._features.scores @ coefficients[_FIRST_FEATURE : self._dense_count].astype(np.float32)
            for category, start in enumerate(self._level_starts):
                predicted += coefficients[start + self._features.codes[:, category]]
        return predicted

    def compute_prediction_variances(self, covariance: FloatArray) -> FloatArray:
        """Approximate the variance of `predict`, with unit squared scores and no covariances between features."""
        centered = self._centered
        if self._features is None:
            (intercept_variance, mixed), (_, slope_variance) = covariance.tolist()
            return intercept_variance + centered * (2 * mixed + centered * slope_variance)
        diagonal = covariance.diagonal()
        variances = diagonal[_FIRST_FEATURE : self._dense_count].sum() + centered**2 * diagonal[REVENUE]
        for category, start in enumerate(self._level_starts):
            variances += diagonal[start + self._features.codes[:, category]]
        return variances


@jit_subroutine
def multiply_design(
    dense_columns: FloatArray, level_columns: IntArray, coefficients: FloatArray, product: FloatArray
) -> None:
    """Set `product` to X @ `coefficients`, where X is the `DesignMatrix` with these columns."""
    for row in range(product.size):
        product[row] = 0.0
        for category in range(level_columns.shape[1]):
            product[row] += coefficients[level_columns[row, category]]
    for column in range(dense_columns.shape[0]):
        coefficient = coefficients[column]
        for row in range(product.size):
            product[row] += coefficient * dense_columns[column, row]


@jit_subroutine
def add_normal_equations(
    dense_columns: FloatArray,
    level_columns: IntArray,
    values: FloatArray,
    weights: FloatArray,
    vector: FloatArray,
    matrix: FloatArray,
) -> None:
    """Add X' `values` to `vector`, and X' diag(`weights`) X to the diagonal `matrix`."""
    dense_count, row_count = dense_columns.shape
    weighted = as_floats(allocate_stack(_CHUNK_ROWS))
    for start in range(0, row_count, _CHUNK_ROWS):
        length = min(_CHUNK_ROWS, row_count - start)
        for column in range(dense_count):
            chunk = offset_pointer(get_pointer(dense_columns), column * row_count + start)
            vector[column] += compute_dot_product(chunk, offset_pointer(get_pointer(values), start), length)
            for row in range(length):
                weighted[row] = chunk[row] * weights[start + row]
            for other in range(column + 1):
                matrix[column, other] += compute_dot_product(
                    weighted, offset_pointer(chunk, (other - column) * row_count), length
                )

    for row in range(row_count):
        for category in range(level_columns.shape[1]):
            column = level_columns[row, category]
            vector[column] += values[row]
            for other in range(dense_count):
                matrix[column, other] += weights[row] * dense_columns[other, row]
            for other in range(category + 1):
                matrix[column, level_columns[row, other]] += weights[row]
    for column in range(vector.size):
        for other in range(column):
            matrix[other, column] = matrix[column, other]
