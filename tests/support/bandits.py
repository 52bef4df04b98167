"""Random structured bandit instances with reference lower bounds, shared by the tests and the benchmarks."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linprog
from scipy.special import rel_entr

from fastmnl import structured


class Instance(NamedTuple):
    probabilities: np.ndarray
    rewards: np.ndarray
    structure: Any
    closed_form: float | None = None

    @property
    def means(self):
        return (self.probabilities * self.rewards).sum(axis=1)


def compute_kl(p, q):
    """Compute the Bernoulli KL divergence, in a form that stays accurate when `p` is close to `q`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        near = -p * np.log1p((q - p) / p) - (1 - p) * np.log1p((p - q) / (1 - p))
    return np.where((p > 0) & (p < 1), near, rel_entr(p, q) + rel_entr(1 - p, 1 - q))


def make_bernoulli_instance(success_probabilities, structure, closed_form=None, prices=1.0):
    rewards = np.zeros((len(success_probabilities), 2))
    rewards[:, 1] = prices
    return Instance(
        np.column_stack([1 - success_probabilities, success_probabilities]), rewards, structure, closed_form
    )


def solve_covering_program(rows, gaps, with_rates=False):
    """Minimize gaps @ rates subject to rows @ rates >= 1 and rates >= 0."""
    if not len(rows):
        return 0.0
    information_per_regret = np.array(rows)[:, gaps > 0] / gaps[gaps > 0]
    row_maxima = information_per_regret.max(axis=1)
    solution, rates = (
        linprog(
            np.ones(information_per_regret.shape[1]), -information_per_regret / row_maxima[:, None], -1 / row_maxima
        ),
        np.zeros(gaps.size),
    )
    rates[gaps > 0] = solution.x / gaps[gaps > 0]
    return (solution.fun, rates) if with_rates else solution.fun


def make_unstructured_instance(means):
    gaps = means.max() - means
    return make_bernoulli_instance(
        means, structured.Unstructured(), (gaps[gaps > 0] / compute_kl(means[gaps > 0], means.max())).sum()
    )


def make_lipschitz_instance(means, positions, constant):
    gaps = means.max() - means
    lower_bounds = means.max() - constant * np.abs(positions - positions[:, None])
    rows = [compute_kl(means, np.maximum(means, lower_bounds[arm])) for arm in np.flatnonzero(gaps)]
    return make_bernoulli_instance(means, structured.Lipschitz(positions, constant), solve_covering_program(rows, gaps))


def make_price_instance(success_probabilities, prices):
    means, best_arm = success_probabilities * prices, np.argmax(success_probabilities * prices)
    rows = [
        compute_kl(success_probabilities, np.maximum(success_probabilities, required_probability))
        * (np.arange(success_probabilities.size) <= arm)
        for arm, required_probability in enumerate(means[best_arm] / prices)
        if arm != best_arm
        and required_probability < 1
        and (arm < best_arm or required_probability < success_probabilities[best_arm])
    ]
    return make_bernoulli_instance(
        success_probabilities,
        structured.MonotoneDemand(),
        solve_covering_program(rows, means[best_arm] - means),
        prices,
    )


def draw_unstructured(rng, arm_count):
    return make_unstructured_instance(rng.uniform(0.05, 0.95, arm_count))


def draw_lipschitz(rng, arm_count):
    positions, constant = np.sort(rng.random(arm_count)), rng.uniform(0.3, 3)
    walk = np.cumsum(constant * np.diff(positions, prepend=0) * rng.uniform(-1, 1, arm_count))
    return make_lipschitz_instance(
        np.clip(0.5 + walk - walk.mean(), 0.02, 0.98 - 1e-3 * positions), positions, constant + 1e-3
    )


def draw_prices(rng, arm_count):
    return make_price_instance(
        np.sort(rng.uniform(0.02, 0.9, arm_count))[::-1], np.sort(rng.uniform(0.1, 1, arm_count))
    )


def draw_linear(rng, arm_count):
    features = np.column_stack(
        [np.ones(arm_count), rng.normal(size=(arm_count, min(arm_count - 1, rng.integers(2, 5))))]
    )
    scores = features[:, 1:] @ rng.normal(size=features.shape[1] - 1)
    return make_bernoulli_instance(0.15 + 0.7 * (scores - scores.min()) / np.ptp(scores), structured.Linear(features))


def draw_concave(rng, arm_count):
    positions = (np.arange(arm_count) + rng.uniform(0, 0.8, arm_count)) / arm_count
    return make_bernoulli_instance(
        0.8 - 0.7 * np.abs(positions - rng.random()) ** rng.uniform(1, 2), structured.Concave(positions)
    )


def draw_convex(rng, arm_count):
    positions = (np.arange(arm_count) + rng.uniform(0, 0.8, arm_count)) / arm_count
    return make_bernoulli_instance(
        0.1 + 0.8 * np.abs(positions - rng.random()) ** rng.uniform(1, 2), structured.Convex(positions)
    )


def draw_dispersion(rng, arm_count):
    probabilities, rewards = rng.dirichlet(np.ones(5), arm_count), np.tile(np.linspace(0, 1, 5), (arm_count, 1))
    ratios = (probabilities * rewards**2).sum(axis=1) / (probabilities * rewards).sum(axis=1)
    return Instance(probabilities, rewards, structured.Dispersion(ratios + rng.uniform(0, 0.2, arm_count)))


def draw_intersection(rng, arm_count):
    probabilities, rewards, limits, _ = draw_dispersion(rng, arm_count)
    means, points = (probabilities * rewards).sum(axis=1), rng.random(arm_count)
    points = means + 0.3 * points
    max_slope = np.abs(np.diff(means[np.argsort(points)]) / np.diff(np.sort(points))).max()
    total = structured.LinearConstraint(np.ones(arm_count), upper=means.sum() + 0.05)
    return Instance(probabilities, rewards, limits & structured.Lipschitz(points, 1.2 * max_slope) & total)


def draw_ball(rng, arm_count):
    means = rng.uniform(0.3, 0.7, arm_count)
    center = means + rng.normal(0, 0.05, arm_count)
    return make_bernoulli_instance(
        means, structured.ConeConstraint(np.eye(arm_count), center, 1.3 * np.linalg.norm(means - center))
    )


CLOSED_FORM_FAMILIES = [draw_unstructured, draw_lipschitz, draw_prices]
NUMERICAL_FAMILIES = [draw_linear, draw_concave, draw_convex, draw_dispersion, draw_intersection, draw_ball]


def make_tent_instance(arm_count=17):
    positions = np.linspace(0, 1, arm_count)
    return make_lipschitz_instance(0.8 - 0.5 * np.abs(positions - positions[arm_count // 2]), positions, 0.5)


def make_logistic_price_instance(arm_count=17):
    prices = np.linspace(0.2, 1, arm_count)
    return make_price_instance(0.5 / (1 + np.exp(6 * (prices - 0.45))), prices)
