"""The kernels and the block elimination of the period model, against dense linear algebra and SciPy."""

import numpy as np
import pytest
from scipy import stats

from fastmnl.estimation.period import kernels
from fastmnl.estimation.period.anderson import find_fixed_point
from fastmnl.estimation.period.hierarchy import ItemSystem, NormalPrior
from fastmnl.estimation.period.validation import compute_deviances
from fastmnl.models.period.parameters import Posterior

ITEM_COUNT, TERM_COUNT, OFFER_COUNT, WIDTH, ATTRIBUTE_COUNT = 4, 3, 105, 6, 2
SHARED_COUNT = WIDTH + ATTRIBUTE_COUNT


def compute_reference_log_likelihoods(units, means, dispersion):
    return stats.nbinom.logpmf(units, 1 / dispersion, 1 / (1 + dispersion * means))


@pytest.mark.parametrize("dispersion", [1e-4, 0.3, 5.0])
def test_likelihood_score_and_deviance_match_scipy(dispersion):
    rng = np.random.default_rng(0)
    means, discounts = rng.lognormal(1, 1.5, 50), rng.random(50)
    units = rng.poisson(means).astype(float)
    expected = compute_reference_log_likelihoods(units, means, dispersion)
    np.testing.assert_allclose(kernels.compute_log_likelihoods(units, means, dispersion), expected, rtol=1e-7)
    saturated = compute_reference_log_likelihoods(units, units.clip(1e-12), dispersion)
    np.testing.assert_allclose(compute_deviances(units, means, dispersion), 2 * (saturated - expected), atol=1e-6)
    above, below = (
        compute_reference_log_likelihoods(units, means * np.exp(step), dispersion) for step in (1e-4, -1e-4)
    )
    scores = kernels.compute_derivatives(units, means, discounts, dispersion)[0]
    np.testing.assert_allclose(scores, discounts * (above - below) / 2e-4, atol=1e-4)


class DenseProblem:
    """A random problem, with one design matrix for the shared coefficients and then all the items' deviations."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        items, offers = np.tile(np.arange(ITEM_COUNT), OFFER_COUNT), np.arange(OFFER_COUNT).repeat(ITEM_COUNT)
        terms = np.column_stack([np.ones(items.size), rng.normal(size=(items.size, TERM_COUNT - 1))])
        offer_terms, nest_terms = rng.normal(size=(OFFER_COUNT, 2)), rng.normal(size=items.size)
        attributes = rng.normal(size=(ITEM_COUNT, ATTRIBUTE_COUNT))
        scores, weights = rng.normal(size=items.size), rng.random(items.size)
        self.prior = NormalPrior(rng.normal(size=SHARED_COUNT), rng.random(SHARED_COUNT))
        self.shared, self.deviations = rng.normal(size=SHARED_COUNT), rng.normal(size=(ITEM_COUNT, TERM_COUNT))
        entries = np.argsort(items, kind="stable")
        starts, item_precisions = np.arange(ITEM_COUNT + 1) * OFFER_COUNT, rng.random(TERM_COUNT) + 0.5
        design = (
            np.arange(OFFER_COUNT) // 35,
            terms,
            offer_terms,
            np.arange(items.size),
            nest_terms[:, None],
            scores,
            weights,
        )
        self.system = ItemSystem(
            *kernels.sum_normal_equations(starts, entries, offers[entries], *design), attributes, item_precisions
        )

        by_item = (np.eye(ITEM_COUNT)[items, :, None] * terms[:, None]).reshape(items.size, -1)
        matrix = np.column_stack([terms, offer_terms[offers], nest_terms, attributes[items], by_item])
        precisions = np.append(self.prior.precisions, np.tile(item_precisions, ITEM_COUNT))
        self.hessian = matrix.T * weights @ matrix + np.diag(precisions)
        self.gradient = matrix.T @ scores - precisions * np.append(self.shared - self.prior.means, self.deviations)


@pytest.mark.parametrize("seed", range(3))
def test_newton_step_matches_dense_solve(seed):
    problem = DenseProblem(seed)
    bounds = np.array([[-np.inf], [np.inf]]).repeat(SHARED_COUNT, axis=1)
    steps = np.append(*problem.system.solve(problem.shared, problem.deviations, problem.prior, bounds))
    np.testing.assert_allclose(steps, np.linalg.solve(problem.hessian, problem.gradient))

    bounds[1, 4] = problem.shared[4] + steps[4] - 0.5
    steps = np.append(*problem.system.solve(problem.shared, problem.deviations, problem.prior, bounds))
    assert problem.shared[4] + steps[4] == pytest.approx(bounds[1, 4])
    np.testing.assert_allclose(np.delete(problem.hessian @ steps - problem.gradient, 4), 0, atol=1e-9)


def test_posterior_factors_match_dense_covariance():
    problem = DenseProblem(3)
    system, covariance = problem.system, np.linalg.inv(problem.hessian)
    shared_covariance = covariance[:SHARED_COUNT, :SHARED_COUNT]
    loadings = np.eye(TERM_COUNT, WIDTH) - system.regressions
    posterior = Posterior(
        shared_covariance,
        loadings,
        system.attributes,
        system.item_covariances,
        np.zeros((1, ITEM_COUNT, 2)),
        np.zeros(3),
    )
    rng = np.random.default_rng(4)
    by_item, by_shape = rng.normal(size=(ITEM_COUNT, TERM_COUNT)), rng.normal(size=2)
    gradient = np.concatenate([by_item.sum(axis=0), [0], by_shape, by_item[:, 0] @ system.attributes, by_item.ravel()])
    variance = posterior.compute_variance({0: by_item}, by_shape)
    assert variance == pytest.approx(gradient @ covariance @ gradient)
    robust = system.compute_shared_covariance(problem.prior, np.ones(SHARED_COUNT))
    assert np.linalg.eigvalsh(robust - shared_covariance).min() > -1e-12


def test_anderson_acceleration_solves_slow_linear_iteration():
    rates, calls = np.array([0.99, 0.9, 0.2]), []

    def update(point):
        calls.append(point)
        return rates * point + (1 - rates) * [1, -0.5, 2]

    np.testing.assert_allclose(find_fixed_point(update, np.zeros(3), 1e-7), [1, -0.5, 2], atol=1e-4)
    assert len(calls) < 20
