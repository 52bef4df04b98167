"""Independent oracles for the assortment problem: enumeration in exact arithmetic, and a linear program."""

from collections import Counter
from fractions import Fraction
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.optimize import linprog


def compute_exact_revenue(revenues, weights, items, no_purchase_weight=1.0):
    weighted_revenue = sum(Fraction(revenues[i]) * Fraction(weights[i]) for i in items)
    return weighted_revenue / (Fraction(no_purchase_weight) + sum(Fraction(weights[i]) for i in items))


def is_feasible(items, capacity, min_size=0, include=(), available=None, groups=None, group_limits=None):
    if not (min_size <= len(items) <= capacity and set(include) <= set(items)):
        return False
    if available is not None and not all(available[i] for i in items):
        return False
    group_counts = Counter(groups[i] for i in items) if groups is not None else {}
    return all(
        group_counts[group] <= (group_limits[group] if np.ndim(group_limits) else group_limits)
        for group in group_counts
    )


def enumerate_feasible_sets(item_count, capacity, **constraints):
    subsets = (
        subset for size in range(min(item_count, capacity) + 1) for subset in combinations(range(item_count), size)
    )
    return [items for items in subsets if is_feasible(items, capacity, **constraints)]


def solve_by_enumeration(revenues, weights, capacity, no_purchase_weight=1.0, **constraints):
    """Return the optimal revenue as a Fraction, or None if no assortment is feasible."""
    sets = enumerate_feasible_sets(len(revenues), capacity, **constraints)
    return max((compute_exact_revenue(revenues, weights, items, no_purchase_weight) for items in sets), default=None)


def solve_linear_program(
    revenues, weights, capacity, min_size=0, include=(), available=None, groups=None, group_limits=None
):
    """Return the LP optimum. Variable i is x_i / (1 + sum of v x), and the last is 1 / (1 + sum of v x)."""
    item_count = len(revenues)
    ones, identity = np.ones((1, item_count)), sparse.eye_array(item_count, format="csr")
    rows = [(identity, np.ones(item_count) if available is None else available * 1.0), (ones, [capacity])]
    if min_size:
        rows.append((-ones, [-min_size]))
    if len(include):
        rows.append((-identity[include], -np.ones(len(include))))
    if groups is not None:
        membership = sparse.csr_array((np.ones(item_count), (groups, np.arange(item_count))))
        rows.append((membership, np.broadcast_to(group_limits, membership.shape[:1])))
    matrix = sparse.block_array([[sparse.csr_array(left), -np.reshape(right, (-1, 1))] for left, right in rows])
    normalization_row = np.append(weights, 1)[None]
    solution = linprog(-np.append(revenues * weights, 0), matrix, np.zeros(matrix.shape[0]), normalization_row, [1])
    return -solution.fun if solution.success else None


def is_certified_optimal(
    revenues, weights, revenue, capacity, min_size=0, include=(), available=None, groups=None, group_limits=None
):
    """Return whether a greedy pass at a threshold just above `revenue` proves that no assortment exceeds it."""
    threshold = revenue + 1e-11 * abs(revenue) + 1e-200
    scores = (revenues - threshold) * weights
    selected_items, group_counts = list(include), Counter(groups[i] for i in include) if groups is not None else None
    for item in np.argsort(-scores):
        if len(selected_items) == capacity or (scores[item] <= 0 and len(selected_items) >= min_size):
            break
        if item in include or (available is not None and not available[item]):
            continue
        if groups is not None:
            group = groups[item]
            if group_counts[group] >= (group_limits[group] if np.ndim(group_limits) else group_limits):
                continue
            group_counts[group] += 1
        selected_items.append(item)
    return scores[selected_items].sum() <= threshold
