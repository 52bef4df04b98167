"""A literal reference implementation of FB-MNL-SAR, in the paper's notation, completed as in docs/methods.md."""

import math

import numpy as np


def compute_optimal_revenue(revenues, weights, items, capacity):
    theta = 0.0
    while True:
        top_items = sorted(items, key=lambda i: (theta - revenues[i]) * weights[i])[:capacity]
        top_items = [i for i in top_items if revenues[i] > theta]
        revenue = sum(revenues[i] * weights[i] for i in top_items) / (1 + sum(weights[i] for i in top_items))
        if revenue <= theta:
            return theta
        theta = revenue


def run_fb_mnl_sar(revenues, true_weights, capacity, budget, rng):
    """Return the assortment and each item's offer count. n is the item count, k the capacity, r the scaled revenues."""
    n, k = len(revenues), capacity
    r = (np.array(revenues) / max(revenues)).tolist()
    harmonic = math.fsum(1 / i for i in range(1, n + k + 1))
    offer_counts, no_purchase_counts, low, high = [0] * n, [0] * n, [0.0] * n, [1.0] * n

    def explore_pending(tau, pending, accepted, gaps):
        target_count = math.ceil((budget - n) / (harmonic * (n + k + 1 - tau)))
        for i in pending:
            if target_count > offer_counts[i]:
                purchase_count = rng.binomial(target_count - offer_counts[i], true_weights[i] / (1 + true_weights[i]))
                no_purchase_counts[i] += target_count - offer_counts[i] - purchase_count
                offer_counts[i] = target_count
            weight = (
                min((offer_counts[i] - no_purchase_counts[i]) / no_purchase_counts[i], 1)
                if no_purchase_counts[i]
                else 1
            )
            half_width = max(gaps[i], 0) / (8 * k)
            low[i], high[i] = max(weight - half_width, 0), min(weight + half_width, 1)
        return compute_optimal_revenue(r, low, accepted + pending, k), compute_optimal_revenue(
            r, high, accepted + pending, k
        )

    # Algorithm 1: Top-K-EST
    accepted, pending, remaining_capacity, gaps = [], list(range(n)), k, [1.0] * n
    for tau in range(1, n + 1):
        theta_low, theta_high = explore_pending(tau, pending, accepted, gaps)
        if remaining_capacity < len(pending):
            score_low = {i: min(low[i] * (r[i] - theta_high), high[i] * (r[i] - theta_high)) for i in pending}
            score_high = {i: max(low[i] * (r[i] - theta_low), high[i] * (r[i] - theta_low)) for i in pending}
            sigma = sorted(pending, key=lambda i: -score_high[i])
            for rank, i in enumerate(sigma):
                is_in_top_k = rank < remaining_capacity
                gaps[i] = (
                    score_low[i] - score_high[sigma[remaining_capacity]]
                    if is_in_top_k
                    else score_low[sigma[remaining_capacity - 1]] - score_high[i]
                )
            removed = max(pending, key=lambda i: gaps[i])
            pending.remove(removed)
            if removed in sigma[:remaining_capacity]:
                accepted.append(removed)
                remaining_capacity -= 1
        if remaining_capacity in (0, len(pending)):
            accepted += pending[:remaining_capacity]
            break

    # Algorithm 2: Positive-EST
    accepted, pending, gaps = [], sorted(accepted), [0.0] * n
    for kappa in range(n + 1, n + k + 1):
        theta_low, theta_high = explore_pending(kappa, pending, accepted, gaps)
        for i in pending:
            gaps[i] = r[i] - theta_high if r[i] >= theta_high else theta_low - r[i] if r[i] <= theta_low else 0
        removed = max(pending, key=lambda i: gaps[i])
        pending.remove(removed)
        if r[removed] >= theta_high:
            accepted.append(removed)
        elif r[removed] > theta_low:
            return None, offer_counts  # The paper randomizes here.
    return sorted(accepted), offer_counts
