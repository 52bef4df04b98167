"""Baselines for mixtures and side constraints: a mixed-integer linear program (MILP) on HiGHS, and EM in NumPy."""

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.special import logsumexp


def solve_mixture_milp(revenues, weights, shares, capacity, rules=(), time_limit=120):
    """Solve the MILP formulation of the mixture problem. Return the incumbent's revenue and the dual bound.

    The variables are x for each item, then for each segment y = 1 / (1 + offered weight) and z = x y for each item. The
    four McCormick inequalities of each z use the bounds on y conditional on x = 1 and x = 0.
    """
    segment_count, item_count = weights.shape
    eye = sparse.eye_array(item_count)
    blocks, lower, upper = [], [], []
    for segment, segment_weights in enumerate(weights):
        sorted_weights = np.sort(segment_weights)[::-1]
        min_y_if_offered = 1 / (
            1 + sorted_weights[: capacity - 1].sum() + np.minimum(segment_weights, sorted_weights[capacity - 1])
        )
        min_y_if_excluded = 1 / (
            1 + sorted_weights[: capacity + 1].sum() - np.maximum(segment_weights, sorted_weights[capacity])
        )
        z = sparse.hstack([np.zeros((item_count, 1)), eye])
        y_minus_z = sparse.hstack([np.ones((item_count, 1)), -eye])
        rows = [
            (np.zeros((1, item_count)), np.r_[1, segment_weights][None], [1], [1]),
            (sparse.diags_array(-1 / (1 + segment_weights)), z, np.full(item_count, -np.inf), np.zeros(item_count)),
            (sparse.diags_array(-min_y_if_offered), z, np.zeros(item_count), np.full(item_count, np.inf)),
            (eye, y_minus_z, np.full(item_count, -np.inf), np.ones(item_count)),
            (sparse.diags_array(min_y_if_excluded), y_minus_z, min_y_if_excluded, np.full(item_count, np.inf)),
        ]
        for x_block, segment_block, low, high in rows:
            segment_blocks = [
                sparse.csr_array(segment_block) if other == segment else None for other in range(segment_count)
            ]
            blocks.append([sparse.csr_array(x_block), *segment_blocks])
            lower += list(low)
            upper += list(high)
    for amounts, low, high in [
        (np.ones(item_count), None, capacity),
        *((rule.amounts, rule.at_least, rule.at_most) for rule in rules),
    ]:
        blocks.append([sparse.csr_array(np.asarray(amounts, float)[None]), *[None] * segment_count])
        lower.append(-np.inf if low is None else low)
        upper.append(np.inf if high is None else high)
    objective = np.r_[
        np.zeros(item_count), np.c_[np.zeros(segment_count), shares[:, None] * weights * revenues].ravel()
    ]
    solution = milp(
        -objective,
        constraints=LinearConstraint(sparse.block_array(blocks), lower, upper),
        integrality=np.arange(objective.size) < item_count,
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 1e-4, "time_limit": time_limit},
    )
    return (-np.inf, np.inf) if solution.x is None else (-solution.fun, -solution.mip_dual_bound)


def solve_dinkelbach_milp(revenues, weights, capacity, rules):
    """Solve a single-segment problem by Dinkelbach's method, with one knapsack MILP per iteration."""
    rows = [LinearConstraint(np.ones(revenues.size), 0, capacity)]
    for rule in rules:
        low = -np.inf if rule.at_least is None else rule.at_least
        rows.append(LinearConstraint(1.0 * rule.amounts, low, np.inf if rule.at_most is None else rule.at_most))
    threshold = 0.0
    while True:
        is_offered = milp(
            (threshold - revenues) * weights, constraints=rows, integrality=1, bounds=Bounds(0, 1)
        ).x.round()
        revenue = revenues * weights @ is_offered / (1 + weights @ is_offered)
        if revenue <= threshold * (1 + 1e-4):
            return max(revenue, threshold)
        threshold = revenue


def fit_latent_class_em(choice_sets, choices, person_indices, pooled_coefficients, memberships):
    """Fit a latent class logit by EM from `memberships`, and return the log-likelihood.

    Each M-step takes one Newton step. Stop when an iteration gains less than 1e-4. `choice_sets` has shape
    (situation_count, alternative_count, feature_count).
    """
    situation_count, _, feature_count = choice_sets.shape
    features = choice_sets.reshape(-1, feature_count)
    chosen_features = choice_sets[np.arange(situation_count), choices]
    coefficients = np.tile(pooled_coefficients, (len(memberships), 1))

    def compute_probabilities(segment_coefficients):
        utilities = (features @ segment_coefficients).reshape(situation_count, -1)
        weights = np.exp(utilities - utilities.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    probabilities = [compute_probabilities(segment_coefficients) for segment_coefficients in coefficients]
    previous_log_likelihood = -np.inf
    while True:
        log_joint = []
        for segment, members in enumerate(memberships):
            weights = members[person_indices]
            means = np.einsum("sa,saf->sf", probabilities[segment], choice_sets)
            expected = (probabilities[segment] * weights[:, None]).reshape(-1, 1)
            information = (features * expected).T @ features - (means * weights[:, None]).T @ means
            coefficients[segment] += np.linalg.solve(information, weights @ (chosen_features - means))
            probabilities[segment] = compute_probabilities(coefficients[segment])
            chosen = probabilities[segment][np.arange(situation_count), choices]
            log_joint.append(np.bincount(person_indices, np.log(chosen)) + np.log(members.mean()))
        person_log_likelihoods = logsumexp(log_joint, axis=0)
        memberships = np.exp(log_joint - person_log_likelihoods)
        if not person_log_likelihoods.sum() - previous_log_likelihood > 1e-4:
            return person_log_likelihoods.sum()
        previous_log_likelihood = person_log_likelihoods.sum()
