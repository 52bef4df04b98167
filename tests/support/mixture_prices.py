"""Pricing problems for mixtures, and oracles that share no code with the package."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

import fastmnl


class PriceProblem(NamedTuple):
    costs: np.ndarray
    utilities: np.ndarray  # shape (segment_count, item_count)
    sensitivities: np.ndarray  # broadcasts to the shape of `utilities`
    shares: np.ndarray

    def solve(self, capacity=None, **options):
        mixture = fastmnl.Mixture(utilities=self.utilities, shares=self.shares)
        return fastmnl.optimize_prices(self.costs, mixture, self.sensitivities, capacity, **options)

    def select_items(self, items):
        sensitivities = np.broadcast_to(self.sensitivities, self.utilities.shape)[:, items]
        return PriceProblem(self.costs[items], self.utilities[:, items], sensitivities, self.shares)

    def compute_profits(self, prices):
        """Return the profit of each price vector on the last axis of `prices`. NaN marks an absent item."""
        prices = np.asarray(prices)[..., None, :]
        weights = np.nan_to_num(np.exp(self.utilities - self.sensitivities * prices))
        return ((weights * np.nan_to_num(prices - self.costs)).sum(axis=-1) / (1 + weights.sum(axis=-1))) @ self.shares

    def compute_loss_and_gradient(self, prices):
        weights = np.exp(self.utilities - self.sensitivities * prices)
        probabilities = weights / (1 + weights.sum(axis=1, keepdims=True))
        margins = prices - self.costs
        profits = probabilities @ margins
        gradient = self.shares @ (probabilities * (1 - self.sensitivities * (margins - profits[:, None])))
        return -self.shares @ profits, -gradient

    def run_lbfgs(self, start=None, bounds=None, max_iteration_count=15_000):
        """Return the profit and prices from SciPy's L-BFGS-B, by default from the markup of the mean sensitivity."""
        start = self.costs + 1 / (self.shares @ self.sensitivities) if start is None else start
        options = {"method": "L-BFGS-B", "bounds": bounds, "options": {"maxiter": max_iteration_count}}
        with np.errstate(over="ignore", invalid="ignore"):
            result = minimize(self.compute_loss_and_gradient, start, jac=True, **options)
        return -result.fun, result.x

    def run_multistart(self, start_count, max_markup, **options):
        """Return the best profit from L-BFGS-B, over starts with a common markup and with independent markups."""
        rng = np.random.default_rng(0)
        sizes = [self.costs.size if index % 2 else 1 for index in range(start_count)]
        starts = [self.costs + max_markup * np.exp(rng.uniform(-4, 0, size)) for size in sizes]
        bounds = np.column_stack([self.costs, self.costs + max_markup])
        return max(self.run_lbfgs(start, bounds, **options)[0] for start in starts)


def create_segments(seed, item_count, segment_count, spread=0.5):
    """Return latent classes with independent utilities, and lognormal sensitivities with the deviation `spread`."""
    rng = np.random.default_rng(seed)
    costs, sensitivities = rng.uniform(1, 5, item_count), rng.lognormal(-0.5, spread, (segment_count, 1))
    utilities = rng.normal(0, 1.5, (segment_count, item_count)) + sensitivities * costs
    return PriceProblem(costs, utilities, sensitivities, rng.dirichlet(np.full(segment_count, 2.0)))


def create_draws(seed, item_count, draw_count, spread=0.5):
    """Return the draws of a mixed logit with four normal coefficients and a lognormal price coefficient."""
    rng = np.random.default_rng(seed)
    features = rng.normal(0, 1, (item_count, 4))
    costs = 3 + 0.4 * features.sum(axis=1).clip(-5, 5)
    utilities = 2 + rng.normal(0.3, 0.6, (draw_count, 4)) @ features.T
    sensitivities = rng.lognormal(-0.5, spread, (draw_count, 1))
    return PriceProblem(costs, utilities, sensitivities, np.full(draw_count, 1 / draw_count))


def create_item_sensitivities(seed, item_count, segment_count):
    """Return latent classes whose sensitivities also differ by item, with high purchase probabilities."""
    rng = np.random.default_rng(seed)
    sensitivities = rng.uniform(0.2, 2, (segment_count, 1)) * rng.uniform(0.6, 1.5, (segment_count, item_count))
    utilities = rng.uniform(0, 8, (segment_count, item_count))
    return PriceProblem(
        rng.uniform(0.5, 3, item_count), utilities, sensitivities, rng.dirichlet(np.ones(segment_count))
    )
