import numpy as np
import pytest

from fastmnl.optimization.pricing.mixture.discretization import compute_discretization_error
from fastmnl.optimization.pricing.mixture.instance import Instance
from tests.support.mixture_prices import PriceProblem


@pytest.mark.parametrize("seed", range(40))
def test_error_covers_loss_of_coarse_grid(seed):
    rng = np.random.default_rng(seed)
    sensitivities = rng.lognormal(0, 0.7, (3, 2)) - 0.5 * (seed % 3 == 0)
    problem = PriceProblem(
        rng.uniform(1, 3, 2), rng.normal(seed % 8, 2, (3, 2)), sensitivities, rng.dirichlet(np.ones(3))
    )
    coarse, dense = (np.linspace(1, 12, size) for size in (rng.integers(4, 40), 150))
    coarse_prices, dense_prices = (np.stack(np.meshgrid(axis, axis), -1) for axis in (coarse, dense))
    optima = np.array([problem._replace(shares=shares).compute_profits(dense_prices).max() for shares in np.eye(3)])
    ones = np.ones(2, np.bool_)
    instance = Instance(
        problem.utilities.T, sensitivities.T, problem.shares, problem.costs, 1.0 * ones, 12.0 * ones, ones, ones
    )
    error = compute_discretization_error(instance, 1.01 * optima, np.repeat([0, 1], coarse.size), np.tile(coarse, 2))
    assert problem.compute_profits(dense_prices).max() <= problem.compute_profits(coarse_prices).max() + error
