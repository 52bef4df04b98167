"""Simulated latent-class panels, and the coverage of a fit's confidence intervals."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def simulate_panel(seed, coefficients, shares, person_count, task_count, item_count=3, has_outside_option=False):
    """Return a log with the standard normal features price, x1, x2 and so on. A constant, if any, is last."""
    rng = np.random.default_rng(seed)
    shape = (person_count, task_count, item_count)
    tastes = np.array(coefficients)[rng.choice(len(shares), person_count, p=shares)]
    features = rng.normal(size=(*shape, tastes.shape[1]))
    names = ["price", *(f"x{index}" for index in range(1, tastes.shape[1] - has_outside_option))]
    features[..., len(names) :] = 1
    utilities = np.einsum("ntjk,nk->ntj", features, tastes) + rng.gumbel(size=shape)
    outside = rng.gumbel(size=(*shape[:2], 1)) if has_outside_option else -np.inf
    is_chosen = utilities == np.maximum(utilities.max(axis=2, keepdims=True), outside)
    people, tasks, _ = np.indices(shape).reshape(3, -1)
    columns = {name: features[..., index].ravel() for index, name in enumerate(names)}
    return {"person": people, "task": tasks, "chosen": is_chosen.ravel().astype(int), **columns}, names


def match_segments(fit, coefficients):
    """Return the fitted segment that is nearest to each true one."""
    return linear_sum_assignment(((np.array(coefficients)[:, None] - fit.coefficients) ** 2).sum(axis=2))[1]


def compute_coverage(intervals, truth):
    return np.mean((intervals[..., 0] <= truth) & (truth <= intervals[..., 1]))
