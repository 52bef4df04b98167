"""Compute the log-likelihood of a nested logit, with its analytic gradient and information matrix.

The parameters are the coefficients, then the dissimilarities g. A *branch* is the rows of one nest in one situation.
Row j has the conditional probability q = softmax(utility / g) in its branch, and a branch has the probability
Q = softmax(g * inclusive value) in its situation.

All derivatives are moments of the *augmented features* a: a row's features, and -log q in the column of its nest's
dissimilarity. With m the mean of a under q, the gradient of log q is (a - m) / g, and that of log Q is m minus the mean
of m under Q.
"""

import math
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, hstack

from fastmnl._jit.decorators import jit_force_inline, jit_no_allocation
from fastmnl._jit.intrinsics import Pointer, get_pointer, offset_pointer
from fastmnl._jit.simd import LANE_COUNT, SimdVector, broadcast_scalar, load_last_vector, load_vector, store_vector
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.threads import run_in_chunks
from fastmnl.data.counts import sum_by_group
from fastmnl.estimation.linalg import (
    Matrix,
    build_csr_matrix,
    compute_gram_matrix,
    multiply_vector,
    scale_rows,
    sum_rows_by_offer,
)
from fastmnl.estimation.logit.information import InformationMatrix
from fastmnl.estimation.logit.likelihood import ChoiceData, LikelihoodDerivatives, compute_chunk_size
from fastmnl.estimation.nested.branches import Branches
from fastmnl.estimation.probabilities import compute_choice_probabilities
from fastmnl.io.names import ABSENT

_MAX_DENSE_DISSIMILARITY_COUNT = 24
"""With more, most of the augmented features are 0, and sparse storage is faster."""


class NestedProbabilities(NamedTuple):
    """The two levels of the model at one parameter vector."""

    dissimilarities: FloatArray
    """g, per branch."""
    conditional: FloatArray
    """q, per row."""
    surprisals: FloatArray
    """-log q, per row."""
    marginal: FloatArray
    """Q, per branch."""
    log_sums: FloatArray
    """The log of the denominator of Q, per situation."""
    log_likelihood: float


class _Weights(NamedTuple):
    """The weights of the moments that make up the derivatives. The first two are per row, the others per branch."""

    residuals: FloatArray
    """The gradient is the sum of residual * a."""
    cross: FloatArray
    """The information has the sum of cross * a in the row, and again in the column, of each dissimilarity."""
    within: FloatArray
    """The weight in the information of the covariance of a under q."""
    between: FloatArray
    """The expected purchases: the weight of the squared deviation of m from its mean."""


class NestedLikelihood:
    """The log-likelihood of `choices`, whose rows are in the order of `branches`.

    `nest_parameters` has each nest's index among the dissimilarities, or ABSENT if its dissimilarity is fixed at 1.
    """

    def __init__(self, choices: ChoiceData, branches: Branches, nest_parameters: IntArray, threads: int) -> None:
        self.choices = choices
        self.branches = branches
        self.feature_count = choices.features.shape[1]
        self.dissimilarity_count = int(nest_parameters.max()) + 1
        self.customers = choices.count_customers()
        self._threads = threads
        self._nest_count = nest_parameters.size
        self._branch_parameters = nest_parameters[branches.nests]
        self._branch_purchases = sum_by_group(branches.of_row, choices.chosen, branches.nests.size)
        self._branch_customers = self.customers[branches.situations]
        self._is_dense = (
            isinstance(choices.features, np.ndarray) and self.dissimilarity_count <= _MAX_DENSE_DISSIMILARITY_COUNT
        )

    def compute_probabilities(self, parameters: FloatArray) -> NestedProbabilities:
        branches = self.branches
        dissimilarities = np.concatenate((parameters[self.feature_count :], [1.0]))[self._branch_parameters]
        utilities = multiply_vector(self.choices.features, parameters[: self.feature_count])
        utilities /= dissimilarities.take(branches.of_row)
        conditional, inclusive_values = compute_choice_probabilities(
            utilities, branches.row_starts, has_outside_option=False
        )
        surprisals = inclusive_values.take(branches.of_row) - utilities
        inclusive_values *= dissimilarities
        marginal, log_sums = compute_choice_probabilities(
            inclusive_values, branches.situation_starts, has_outside_option=self.choices.has_outside_option
        )
        log_likelihood = (
            np.einsum("i,i", self._branch_purchases, inclusive_values)
            - np.einsum("i,i", self.customers, log_sums)
            - np.einsum("i,i", self.choices.chosen, surprisals)
        )
        return NestedProbabilities(dissimilarities, conditional, surprisals, marginal, log_sums, float(log_likelihood))

    def evaluate(self, parameters: FloatArray, *, is_expected: bool = False) -> LikelihoodDerivatives:
        """Evaluate the log-likelihood and its derivatives and scores at `parameters`.

        The information is the negated Hessian, or with `is_expected` its expectation, which is never indefinite.
        """
        probabilities = self.compute_probabilities(parameters)
        weights = self._compute_weights(probabilities, is_expected=is_expected)
        compute_derivatives = self._compute_dense_derivatives if self._is_dense else self._compute_sparse_derivatives
        gradient, information, cross, scores = compute_derivatives(probabilities, weights)
        information[self.feature_count :] += cross
        information[:, self.feature_count :] += cross.T
        return LikelihoodDerivatives(probabilities.log_likelihood, gradient, InformationMatrix(information), scores)

    def build_augmented_features(self, probabilities: NestedProbabilities) -> Matrix:
        """Build the sparse matrix of a, shape (row_count, parameter_count)."""
        surprisals = self._spread_by_dissimilarity(probabilities.surprisals)
        return hstack([csr_array(self.choices.features), surprisals], format="csr")

    def sum_augmented_features(self, probabilities: NestedProbabilities, row_weights: FloatArray) -> FloatArray:
        """Return the sum of `row_weights` * a, shape (parameter_count,)."""
        bins = self._branch_parameters[self.branches.of_row] - ABSENT
        surprisal_sums = sum_by_group(bins, row_weights * probabilities.surprisals, self.dissimilarity_count + 1)
        return np.append(multiply_vector(self.choices.features.T, row_weights), surprisal_sums[1:])

    def _spread_by_dissimilarity(self, values: FloatArray) -> Matrix:
        """Build the sparse matrix that has each row's value in the column of its dissimilarity, if that is free."""
        columns = self._branch_parameters[self.branches.of_row]
        is_free = columns != ABSENT
        starts = np.append(0, is_free.cumsum())
        return build_csr_matrix(values[is_free], columns[is_free], starts, self.dissimilarity_count)

    def _compute_weights(self, probabilities: NestedProbabilities, *, is_expected: bool) -> _Weights:
        row_count, branch_count = self.choices.chosen.size, self._branch_purchases.size
        weights = _Weights(np.empty(row_count), np.empty(row_count), np.empty(branch_count), np.empty(branch_count))
        counts = (self.choices.chosen, self.branches.row_starts, self._branch_purchases, self._branch_customers)
        _fill_weights(*counts, probabilities, is_expected, weights)
        return weights

    def _compute_sparse_derivatives(
        self, probabilities: NestedProbabilities, weights: _Weights
    ) -> tuple[FloatArray, FloatArray, FloatArray, Any]:
        """Use uncentered moments, since centering would fill in the zeros."""
        branches = self.branches
        rows = self.build_augmented_features(probabilities)
        branch_means = sum_rows_by_offer(rows, probabilities.conditional, branches.row_starts)
        situation_means = sum_rows_by_offer(branch_means, probabilities.marginal, branches.situation_starts)
        information = np.zeros((rows.shape[1], rows.shape[1]))
        _add_weighted_gram_matrix(information, rows, weights.within[branches.of_row] * probabilities.conditional)
        _add_weighted_gram_matrix(information, branch_means, weights.between - weights.within)
        _add_weighted_gram_matrix(information, situation_means, -self.customers)
        cross = (self._spread_by_dissimilarity(weights.cross).T @ rows).toarray()
        scores = sum_rows_by_offer(rows, weights.residuals, self.choices.starts)
        return weights.residuals @ rows, information, cross, scores

    def _compute_dense_derivatives(
        self, probabilities: NestedProbabilities, weights: _Weights
    ) -> tuple[FloatArray, FloatArray, FloatArray, Any]:
        width = self.feature_count + self.dissimilarity_count
        stride = math.ceil(width / LANE_COUNT) * LANE_COUNT
        indicators = np.zeros((self.dissimilarity_count + 2, stride))
        indicators[1:-1, self.feature_count : width] = np.eye(self.dissimilarity_count)
        indicators[-1, : self.feature_count] = 1
        scores = np.empty((self.customers.size, width))
        chunk_results: dict[int, FloatArray] = {}

        def accumulate_chunk(first: int, stop: int) -> None:
            moments = chunk_results[first] = _allocate_aligned(width + self.dissimilarity_count + 1, stride)
            workspace = _allocate_aligned(3 + self._nest_count, stride)
            model = (self.choices, self.branches, self._branch_parameters, self.customers, probabilities, weights)
            _accumulate_moments(*model, indicators, first, stop, workspace, moments, scores)

        run_in_chunks(accumulate_chunk, self.customers.size, compute_chunk_size(self.choices), self._threads)
        moments: Any = sum(chunk_results[first][:, :width] for first in sorted(chunk_results))
        return moments[-1], moments[:width], moments[width:-1], scores


def _allocate_aligned(row_count: int, stride: int) -> FloatArray:
    """Return zeros whose SIMD vectors do not cross cache lines, which would double the time of each update."""
    buffer = np.zeros(row_count * stride + LANE_COUNT)
    start = -(buffer.ctypes.data // buffer.itemsize) % LANE_COUNT
    return buffer[start : start + row_count * stride].reshape(row_count, stride)


def _add_weighted_gram_matrix(total: FloatArray, rows: Matrix, weights: FloatArray) -> None:
    """Add rows' diag(`weights`) rows to `total`, for sparse `rows` and weights of either sign."""
    for add, magnitudes in ((np.add, weights), (np.subtract, -weights)):
        selected = np.flatnonzero(magnitudes > 0)
        if selected.size:
            add(total, compute_gram_matrix(scale_rows(rows[selected], np.sqrt(magnitudes[selected]))), out=total)


@jit_no_allocation
def _fill_weights(
    chosen: FloatArray,
    row_starts: IntArray,
    branch_purchases: FloatArray,
    branch_customers: FloatArray,
    probabilities: NestedProbabilities,
    is_expected: bool,
    weights: _Weights,
) -> None:
    for branch in range(branch_purchases.size):
        inverse = 1 / probabilities.dissimilarities[branch]
        purchases = branch_purchases[branch]
        expected = branch_customers[branch] * probabilities.marginal[branch]
        branch_residual = purchases - expected
        weights.between[branch] = expected
        weights.within[branch] = (
            expected * inverse if is_expected else purchases * inverse - branch_residual
        ) * inverse
        # Unsigned indices avoid Numba's negative-index check.
        for row in range(np.uint64(row_starts[branch]), np.uint64(row_starts[branch + 1])):
            within_residual = (chosen[row] - purchases * probabilities.conditional[row]) * inverse
            weights.residuals[row] = within_residual + branch_residual * probabilities.conditional[row]
            weights.cross[row] = 0.0 if is_expected else within_residual * inverse


@jit_no_allocation
def _accumulate_moments(
    choices: ChoiceData,
    branches: Branches,
    branch_parameters: IntArray,
    customers: FloatArray,
    probabilities: NestedProbabilities,
    weights: _Weights,
    indicators: FloatArray,
    first: int,
    stop: int,
    workspace: FloatArray,
    moments: FloatArray,
    scores: FloatArray,
) -> None:
    """Fill scores[first:stop], and add to `moments`: the rows of the information, the cross terms and the gradient.

    Row p - ABSENT of `indicators` is 1 in the column of dissimilarity p, and the last row in those of the features.
    The rows of `indicators`, `workspace` and `moments` are padded to whole SIMD vectors.

    Every moment is centered, so that features far from 0 lose no precision.
    """
    width = scores.shape[1]
    stride = workspace.shape[1]
    row_starts, chosen = get_pointer(branches.row_starts), get_pointer(choices.chosen)
    conditional, surprisals = get_pointer(probabilities.conditional), get_pointer(probabilities.surprisals)
    feature_mask = offset_pointer(get_pointer(indicators), indicators.size - stride)
    information = get_pointer(moments)
    gradient = offset_pointer(information, moments.size - stride)
    deviation = get_pointer(workspace)
    score = offset_pointer(deviation, stride)
    situation_mean = offset_pointer(score, stride)
    for situation in range(first, stop):
        first_branch, stop_branch = branches.situation_starts[situation], branches.situation_starts[situation + 1]
        _fill_zeros(score, stride)
        _fill_zeros(situation_mean, stride)
        outside_customers = customers[situation]
        for branch in range(first_branch, stop_branch):
            first_row, stop_row = row_starts[branch], row_starts[branch + 1]
            parameter = branch_parameters[branch]
            indicator = offset_pointer(get_pointer(indicators), (parameter - ABSENT) * stride)
            mean = offset_pointer(situation_mean, (1 + branch - first_branch) * stride)
            for offset in range(0, stride, LANE_COUNT):
                total = broadcast_scalar(0.0)
                for row in range(first_row, stop_row):
                    features = _load_features(choices.features, row, offset, feature_mask)
                    augmented = features + load_vector(indicator, offset) * surprisals[row]
                    total = total + augmented * conditional[row]
                store_vector(mean, offset, total)
            _add_scaled(situation_mean, probabilities.marginal[branch], mean, stride)
            outside_customers -= weights.between[branch]
            if stop_row - first_row == 1:
                continue
            for row in range(first_row, stop_row):
                for offset in range(0, stride, LANE_COUNT):
                    features = _load_features(choices.features, row, offset, feature_mask)
                    augmented = features + load_vector(indicator, offset) * surprisals[row]
                    store_vector(deviation, offset, augmented - load_vector(mean, offset))
                if parameter != ABSENT:
                    cross = offset_pointer(information, (width + parameter) * stride)
                    _add_scaled(cross, weights.cross[row], deviation, stride)
                _add_scaled(score, weights.residuals[row], deviation, stride)
                _add_outer_product(information, weights.within[branch] * conditional[row], deviation, width, stride)

        for branch in range(first_branch, stop_branch):
            mean = offset_pointer(situation_mean, (1 + branch - first_branch) * stride)
            for offset in range(0, stride, LANE_COUNT):
                store_vector(deviation, offset, load_vector(mean, offset) - load_vector(situation_mean, offset))
            _add_outer_product(information, weights.between[branch], deviation, width, stride)
            purchases = 0.0
            for row in range(row_starts[branch], row_starts[branch + 1]):
                purchases += chosen[row]
            _add_scaled(score, purchases, deviation, stride)
        if choices.no_purchases.size:
            _add_outer_product(information, outside_customers, situation_mean, width, stride)
            _add_scaled(score, -choices.no_purchases[situation], situation_mean, stride)
        _add_scaled(gradient, 1.0, score, stride)
        for column in range(width):
            scores[situation, column] = score[column]

    for row in range(width):
        for column in range(row):
            moments[column, row] = moments[row, column]


@jit_force_inline
def _load_features(features: FloatArray, row: int, offset: int, feature_mask: Pointer) -> SimdVector:
    """Load a vector of a row's features, from the column `offset`. `feature_mask` zeroes those of the next rows."""
    start = row * features.shape[1] + offset
    if start + LANE_COUNT <= features.size:
        return load_vector(get_pointer(features), start) * load_vector(feature_mask, offset)
    if start < features.size:
        return load_last_vector(get_pointer(features), start, features.size, 0.0) * load_vector(feature_mask, offset)
    return broadcast_scalar(0.0)


@jit_force_inline
def _fill_zeros(vector: Pointer, size: int) -> None:
    for offset in range(0, size, LANE_COUNT):
        store_vector(vector, offset, 0.0)


@jit_force_inline
def _add_scaled(total: Pointer, factor: float, vector: Pointer, size: int) -> None:
    """Update `size` elements, rounded up to whole SIMD vectors."""
    for offset in range(0, size, LANE_COUNT):
        store_vector(total, offset, load_vector(total, offset) + load_vector(vector, offset) * factor)


@jit_force_inline
def _add_outer_product(matrix: Pointer, weight: float, vector: Pointer, size: int, stride: int) -> None:
    """Update the lower triangle. The upper triangle is left undefined."""
    for offset in range(0, size, LANE_COUNT):
        weighted = load_vector(vector, offset) * weight
        for row in range(offset, size):
            cell = row * stride + offset
            store_vector(matrix, cell, load_vector(matrix, cell) + weighted * vector[row])
