"""The nested logit likelihood and its derivatives."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from fastmnl.estimation.linalg import to_dense
from fastmnl.estimation.logit.likelihood import NO_OUTSIDE_OPTION, ChoiceData
from fastmnl.estimation.nested.branches import group_branches
from fastmnl.estimation.nested.likelihood import NestedLikelihood
from tests.support.nested_logs import compute_nested_probabilities

NESTS = np.array([0, 1, 2, 0, 3, 1, 2, 0, 3])
NEST_PARAMETERS = np.array([0, 1, -1, 0])
PARAMETERS = np.array([0.5, -0.8, 0.2, 0.4, 1.7])


def differentiate(function, point, step=1e-6):
    return np.array([(function(point + shift) - function(point - shift)) / (2 * step) for shift in step * np.eye(5)])


@pytest.mark.parametrize("to_matrix", [np.asarray, csr_array])
@pytest.mark.parametrize("has_outside_option", [False, True])
def test_derivatives_match_finite_differences(to_matrix, has_outside_option):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(30, 9, 3)) * (rng.random((30, 9, 3)) < 0.7)
    is_offered = (rng.random((30, 9)) < 0.6) | (np.arange(9) == 4)
    counts = rng.poisson(1, (30, 10)) * np.c_[is_offered, np.full(30, has_outside_option)].astype(float)
    starts = np.append(0, is_offered.sum(axis=1).cumsum())
    branches, order = group_branches(starts, NESTS[is_offered.nonzero()[1]])

    def build_likelihood(counts):
        no_purchases = counts[:, -1].copy() if has_outside_option else NO_OUTSIDE_OPTION
        choices = ChoiceData(
            to_matrix(features[is_offered][order]), starts, counts[:, :-1][is_offered][order], no_purchases
        )
        return NestedLikelihood(choices, branches, NEST_PARAMETERS, threads=1)

    def compute_probabilities(parameters):
        utilities = np.where(is_offered, features @ parameters[:3], -np.inf)
        dissimilarities = np.append(parameters[3:], 1)[NEST_PARAMETERS]
        probabilities = compute_nested_probabilities(utilities, NESTS, dissimilarities, has_outside_option)
        return np.c_[probabilities, 1 - probabilities.sum(axis=1)]

    def compute_log_likelihoods(parameters):
        return (counts * np.log(compute_probabilities(parameters).clip(1e-300))).sum(axis=1)

    likelihood = build_likelihood(counts)
    derivatives = likelihood.evaluate(PARAMETERS)
    scores = differentiate(compute_log_likelihoods, PARAMETERS).T
    hessian = differentiate(lambda parameters: likelihood.evaluate(parameters).gradient, PARAMETERS)
    assert derivatives.log_likelihood == pytest.approx(compute_log_likelihoods(PARAMETERS).sum())
    assert to_dense(derivatives.scores) == pytest.approx(scores, abs=1e-5)
    assert derivatives.gradient == pytest.approx(scores.sum(axis=0), rel=1e-6)
    assert derivatives.information.matrix == pytest.approx(-hessian, rel=1e-6)
    at_expectation = build_likelihood(compute_probabilities(PARAMETERS) * counts.sum(axis=1, keepdims=True))
    expected = at_expectation.evaluate(PARAMETERS).information.matrix
    assert likelihood.evaluate(PARAMETERS, is_expected=True).information.matrix == pytest.approx(expected)


@pytest.mark.parametrize("feature_count", [1, 6, 7, 8, 9, 17])
def test_dense_kernel_matches_sparse_derivatives_across_simd_vectors(feature_count):
    rng = np.random.default_rng(feature_count)
    features, chosen = rng.normal(size=(45, feature_count)), rng.poisson(1, 45).astype(float)
    starts = np.arange(0, 46, 9)
    branches, _ = group_branches(starts, np.tile(NESTS, 5))
    parameters = np.append(rng.normal(size=feature_count) / 3, PARAMETERS[3:])
    dense, sparse = (
        NestedLikelihood(ChoiceData(matrix, starts, chosen, np.ones(5)), branches, NEST_PARAMETERS, 1).evaluate(
            parameters
        )
        for matrix in (features, csr_array(features))
    )
    assert dense.gradient == pytest.approx(sparse.gradient)
    assert dense.information.matrix == pytest.approx(sparse.information.matrix)
    assert dense.scores == pytest.approx(to_dense(sparse.scores))
