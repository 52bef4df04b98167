"""Vectorized NumPy baselines."""

import numpy as np
from scipy.optimize import linprog


def solve_dinkelbach(revenues, weights, capacity, groups=None, group_limit=None):
    """Solve the cardinality-constrained MNL assortment problem by Dinkelbach's method. Return items and revenue."""
    threshold, best_items = 0.0, np.empty(0, int)
    while True:
        scores = (revenues - threshold) * weights
        if groups is None:
            top_items = np.argpartition(scores, -capacity)[-capacity:]
        else:
            top_items = select_top_per_group(scores, groups, group_limit)
            if top_items.size > capacity:
                top_items = top_items[np.argpartition(scores[top_items], -capacity)[-capacity:]]
        top_items = top_items[scores[top_items] > 0]
        offered_weights = weights[top_items]
        revenue = revenues[top_items] @ offered_weights / (1 + offered_weights.sum())
        if revenue <= threshold * (1 + 1e-14):
            return np.sort(best_items), threshold
        threshold, best_items = revenue, top_items


def select_top_per_group(scores, groups, limit):
    """Return the indices of the `limit` largest positive scores of each group."""
    if limit == 1:
        group_maxima = np.zeros(groups.max() + 1)
        np.maximum.at(group_maxima, groups, scores)
        return np.flatnonzero((scores == group_maxima[groups]) & (scores > 0))
    positive = np.flatnonzero(scores > 0)
    order = positive[np.lexsort((-scores[positive], groups[positive]))]
    labels = groups[order]
    return order[np.arange(order.size) - np.searchsorted(labels, labels) < limit]


def solve_pricing_newton(costs, utilities, sensitivities, capacity):
    """Return the optimal MNL profit, by Newton's method on its fixed-point equation."""
    profit, utilities_at_cost = 0.0, utilities - sensitivities * costs - 1
    while True:
        terms = np.exp(utilities_at_cost - sensitivities * profit) / sensitivities
        top_items = np.argpartition(terms, -capacity)[-capacity:]
        step = (terms[top_items].sum() - profit) / (1 + terms[top_items] @ sensitivities[top_items])
        profit += step
        if step <= 1e-13 * profit:
            return profit


def fit_logit_newton(features, size, chosen):
    """Fit a conditional logit by Newton's method. Every choice set has `size` alternatives."""
    choice_sets, counts = features.reshape(-1, size, features.shape[1]), chosen.reshape(-1, size)
    coefficients = np.zeros(features.shape[1])
    while True:
        utilities = choice_sets @ coefficients
        probabilities = np.exp(utilities - utilities.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        centered = (choice_sets - np.einsum("sa,saf->sf", probabilities, choice_sets)[:, None]).reshape(features.shape)
        gradient = counts.ravel() @ centered
        step = np.linalg.solve((centered * probabilities.reshape(-1, 1)).T @ centered, gradient)
        coefficients += step
        if step @ gradient < 1e-10:
            return coefficients


def fit_weights_mm(offers, choices, item_count):
    """Fit preference weights by the MM algorithm (Hunter, 2004), without standard errors."""
    purchases, weights = np.bincount(choices[choices >= 0], minlength=item_count), np.ones(item_count)
    while True:
        exposures = np.repeat(1 / (1 + weights[offers].sum(axis=1)), offers.shape[1])
        weights, previous_weights = purchases / np.bincount(offers.ravel(), exposures, item_count), weights
        if np.abs(weights - previous_weights).max() <= 1e-6 * weights.max():
            return weights


class NumpyOSSB:
    """OSSB for Bernoulli arms. Each round computes the rates in closed form or, given `distances`, by an LP."""

    def __init__(self, arm_count, distances=None):
        self.pulls, self.successes, self.exploration_count, self.distances = (
            np.ones(arm_count),
            np.full(arm_count, 0.5),
            0,
            distances,
        )

    def ask(self):
        means = self.successes / self.pulls
        best_arm = means.argmax()
        is_suboptimal = means < means[best_arm]
        if not is_suboptimal.any():
            return self.pulls.argmin()
        alternative_means = (
            means[best_arm]
            if self.distances is None
            else np.maximum(means, means[best_arm] - self.distances[is_suboptimal])
        )
        divergences = means * np.log(means / alternative_means) + (1 - means) * np.log(
            (1 - means) / (1 - alternative_means)
        )
        rates = is_suboptimal / (divergences + 1e-12)
        if self.distances is not None:
            rates = linprog(means[best_arm] - means, -divergences, -np.ones(len(divergences))).x
        progress = self.pulls / (rates * np.log(self.pulls.sum()) + 1e-12)
        if progress.min() >= 1:
            return best_arm
        self.exploration_count += 1
        return self.pulls.argmin() if self.pulls.min() <= 0.001 * self.exploration_count else progress.argmin()

    def tell(self, arm, reward):
        self.pulls[arm] += 1
        self.successes[arm] += reward
