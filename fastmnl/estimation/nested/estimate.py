"""Estimate a nested logit and its covariance from validated choice data, by full-information maximum likelihood."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import hstack

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.threads import resolve_thread_count
from fastmnl.estimation.covariance import Dependence
from fastmnl.estimation.linalg import Matrix, build_one_hot_matrix, scale_rows, take_matrix_rows
from fastmnl.estimation.logit.estimate import LogitEstimate, build_estimate, find_logit_optimum
from fastmnl.estimation.logit.likelihood import ChoiceData
from fastmnl.estimation.logit.newton import NewtonResult
from fastmnl.estimation.nested.branches import group_branches
from fastmnl.estimation.nested.likelihood import NestedLikelihood, NestedProbabilities
from fastmnl.estimation.nested.newton import (
    find_active_bounds,
    find_identified_dissimilarities,
    maximize_nested_likelihood,
)
from fastmnl.estimation.options import NESTED
from fastmnl.estimation.purchase_only import compute_offset, compute_purchase_odds
from fastmnl.io.names import ABSENT


class NestedEstimate(NamedTuple):
    fit: LogitEstimate
    """Its coefficients end with the dissimilarities. Without a scale, its offset is that of a no-purchase share 0.5."""
    nest_parameters: IntArray
    """Each nest's index among the dissimilarities, or ABSENT if its dissimilarity is fixed at 1."""
    unidentified_nests: IntArray
    """The nests that offer several alternatives, but whose dissimilarity is not identified."""
    center: FloatArray
    """The negated gradient of the offset by the parameters."""


def estimate_nested_logit(
    choices: ChoiceData,
    nests: IntArray,
    nest_parameters: IntArray,
    names: Sequence[str],
    dependence: Dependence,
    no_purchase_share: float | None,
    confidence: float,
) -> NestedEstimate:
    """Estimate from the conditional logit's optimum, whose search reports the features that are not identified.

    `nests` has each row's nest. Nests with equal `nest_parameters` share a dissimilarity, and ABSENT fixes it at 1.
    """
    odds = compute_purchase_odds(no_purchase_share, is_purchase_only=not choices.has_outside_option)
    threads = resolve_thread_count(None)
    coefficients = find_logit_optimum(choices, names, threads, with_scores=False).coefficients
    branches, order = group_branches(choices.starts, nests)
    choices = choices._replace(features=take_matrix_rows(choices.features, order), chosen=choices.chosen[order])

    has_alternatives = np.bincount(branches.nests, np.diff(branches.row_starts) > 1, nest_parameters.size) > 0
    candidates = _renumber_parameters(np.where(has_alternatives, nest_parameters, ABSENT))
    nest_parameters = candidates
    # Each pass ends the loop, or fixes more dissimilarities at 1.
    while True:
        likelihood = NestedLikelihood(choices, branches, nest_parameters, threads)
        start = np.append(coefficients, np.ones(likelihood.dissimilarity_count))
        derivatives = likelihood.evaluate(start, is_expected=True)
        is_identified = find_identified_dissimilarities(likelihood, derivatives.information)
        if is_identified.all():
            optimum = maximize_nested_likelihood(likelihood, start, derivatives)
            is_identified = ~_find_divergent_dissimilarities(optimum, coefficients.size)
            if is_identified.all():
                break
        is_kept = np.append(is_identified, False)[nest_parameters]
        nest_parameters = _renumber_parameters(np.where(is_kept, nest_parameters, ABSENT))
    probabilities = likelihood.compute_probabilities(optimum.coefficients)

    offset, center = 0.0, np.zeros(start.size)
    if not choices.has_outside_option:
        offset = float(compute_offset(odds, likelihood.customers, probabilities.log_sums))
        center = _compute_center(likelihood, probabilities)
    if (buyers := dependence.buyers) is not None:
        dependence = dependence._replace(buyers=buyers._replace(entries=np.argsort(order)[buyers.entries]))
    factor_scores = partial(_factor_purchase_scores, likelihood, probabilities)
    fit = build_estimate(optimum, offset, dependence, confidence, choices.starts, factor_scores)
    return NestedEstimate(fit, nest_parameters, np.flatnonzero((nest_parameters == ABSENT) & (candidates >= 0)), center)


def _find_divergent_dissimilarities(optimum: NewtonResult, feature_count: int) -> BoolArray:
    """Return a mask of the estimates that run to infinity, or that exceed 1 without differing significantly from 0.

    The likelihood is nearly flat in them, but they would predict that another item multiplies its nest's sales.
    """
    values = optimum.coefficients[feature_count:]
    variances = np.diagonal(optimum.information.inverse)[feature_count:]
    return find_active_bounds(values)[1] | ((values > 1) & (values**2 < NESTED.z_threshold**2 * variances))


def _renumber_parameters(nest_parameters: IntArray) -> IntArray:
    """Number the values other than ABSENT consecutively from 0."""
    return np.unique(np.append(ABSENT, nest_parameters), return_inverse=True)[1][1:] + ABSENT


def _compute_center(likelihood: NestedLikelihood, probabilities: NestedProbabilities) -> FloatArray:
    """Average the gradients of the situations' log-sums, weighted by their unobserved no-purchases."""
    branches = likelihood.branches
    no_purchases = likelihood.customers * np.exp(probabilities.log_sums.min() - probabilities.log_sums)
    branch_weights = (no_purchases / no_purchases.sum())[branches.situations] * probabilities.marginal
    return likelihood.sum_augmented_features(probabilities, branch_weights[branches.of_row] * probabilities.conditional)


def _factor_purchase_scores(
    likelihood: NestedLikelihood, probabilities: NestedProbabilities
) -> tuple[Matrix, FloatArray]:
    """Approximate the score of a purchase in the form of `PurchaseScores`, which is sparse.

    The score is (a - m) / g + m - (the mean of m), and each mean is replaced by the one over the log's purchases.
    """
    branches, chosen = likelihood.branches, likelihood.choices.chosen
    rows = likelihood.build_augmented_features(probabilities)
    nests = build_one_hot_matrix(branches.nests[branches.of_row], int(branches.nests.max()) + 1)
    nest_means = (scale_rows(nests, chosen).T @ rows).toarray() / (chosen @ nests).clip(np.finfo(float).tiny)[:, None]
    inverses = 1 / probabilities.dissimilarities[branches.of_row]
    columns = hstack([scale_rows(rows, inverses), scale_rows(nests, inverses - 1)], format="csr")
    return columns, np.vstack([nest_means, chosen @ rows / chosen.sum()])
