"""Maximum-likelihood estimation of MNL weights by Newton-CG, for fits and experiments.

The log-likelihood is concave in the log-weights. Conjugate gradients (CG) solve for each Newton step with matrix-vector
products, so time and memory are linear in the size of the log.

An offer's *exposure* is its customer count divided by its total weight, including the outside option. An item's
expected purchases from the offer are its weight times that exposure.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._jit.intrinsics import compute_dot_product, fast_exp, get_pointer
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import SolverError
from fastmnl.estimation.item_weights.information import WeightEstimate, solve_information
from fastmnl.estimation.item_weights.sufficient_statistics import SufficientStatistics

_MAX_ITERATIONS = 200

# A fit whose tolerance exceeds _COARSE_TOLERANCE uses the coarse CG tolerance.
_COARSE_TOLERANCE = 1e-3
_COARSE_CG_TOLERANCE = 1e-2
_FINE_CG_TOLERANCE = 1e-4

# Step norms are the maximum absolute change in a log-weight.
_MAX_STEP_NORM = 4.0
_SAFE_STEP_NORM = 0.25
"""Within this norm, the Hessian changes too little for a step to overshoot."""
_MIN_STEP_NORM = 1e-9
"""With very large counts, rounding error in the gradient keeps even a step of this norm above any tolerance."""


class _Counts(NamedTuple):
    """The counts of `SufficientStatistics` that enter the likelihood, including pseudo-counts."""

    customers: IntArray
    singleton_counts: FloatArray
    purchases: FloatArray
    no_purchase_weight: float


def estimate_weights(
    statistics: SufficientStatistics,
    *,
    pseudo_purchases: FloatArray,
    pseudo_no_purchases: FloatArray,
    no_purchase_weight: float,
    tolerance: float,
    initial_weights: FloatArray | None = None,
) -> WeightEstimate:
    """Estimate the weights by Newton-CG. An item with no purchases or pseudo-purchases gets weight 0.

    `pseudo_purchases` and `pseudo_no_purchases`, shape (item_count,), count as singleton offers and keep the estimates
    finite. `no_purchase_weight` applies to the observed offers: 1, or 0 for a purchase-only log. Iteration stops when
    the squared Newton decrement, the squared step length in standard errors, is at most `tolerance`.
    `initial_weights` must be positive for exactly the items with purchases or pseudo-purchases, and are overwritten.
    """
    purchases = statistics.purchases + pseudo_purchases
    no_purchases = statistics.no_purchases + pseudo_no_purchases
    singleton_counts = statistics.singleton_customers + pseudo_purchases + pseudo_no_purchases
    counts = _Counts(statistics.customers, singleton_counts, purchases, no_purchase_weight)

    item_count = purchases.size
    # Purchases / no-purchases is a consistent initial estimate.
    no_purchases[no_purchases == 0] = 0.5
    fit = WeightEstimate(
        offers=statistics.offers,
        weights=purchases / no_purchases if initial_weights is None else initial_weights,
        expected_purchases=np.empty(item_count),
        coupling=np.empty(statistics.customers.size),
        information=np.empty(item_count),
    )
    gradient = np.empty(item_count)
    step = np.empty(item_count)
    changes = np.empty(item_count)
    cg_tolerance = _COARSE_CG_TOLERANCE if tolerance > _COARSE_TOLERANCE else _FINE_CG_TOLERANCE

    _compute_derivatives(fit, counts, gradient)
    for _ in range(_MAX_ITERATIONS):
        solve_information(fit, gradient, cg_tolerance, step)
        squared_decrement = _search_line(fit, counts, gradient, step, changes)
        _compute_derivatives(fit, counts, gradient)
        if squared_decrement <= tolerance:
            return fit
    raise SolverError(
        f"Newton's method did not converge in {_MAX_ITERATIONS} iterations; the counts may be too extreme"
    )


@jit_no_allocation
def _compute_derivatives(fit: WeightEstimate, counts: _Counts, gradient: FloatArray) -> None:
    """Fill `gradient` and the information matrix of `fit`, at `fit.weights`."""
    starts = get_pointer(fit.offers.starts)
    items = get_pointer(fit.offers.items)
    weights = get_pointer(fit.weights)
    expected = get_pointer(fit.expected_purchases)
    information = get_pointer(fit.information)

    # Accumulate both per unit of the item's weight.
    for item in range(gradient.size):
        expected[item] = 0.0
        information[item] = 0.0
    for offer in range(counts.customers.size):
        total_weight = counts.no_purchase_weight
        for entry in range(starts[offer], starts[offer + 1]):
            total_weight += weights[items[entry]]
        inverse = 1 / total_weight if total_weight else 0.0
        exposure = counts.customers[offer] * inverse
        coupling = exposure * inverse
        fit.coupling[offer] = coupling
        for entry in range(starts[offer], starts[offer + 1]):
            item = items[entry]
            expected[item] += exposure
            information[item] += coupling * (total_weight - weights[item])

    for item in range(gradient.size):
        weight = weights[item]
        no_purchase_probability = 1 / (1 + weight)
        singleton_purchases = counts.singleton_counts[item] * weight * no_purchase_probability
        singleton_information = singleton_purchases * no_purchase_probability
        gradient[item] = counts.purchases[item] - weight * expected[item] - singleton_purchases
        expected[item] = weight * expected[item] + singleton_information if weight else 1.0
        information[item] = weight * information[item] + singleton_information if weight else 1.0


@jit_no_allocation
def _search_line(
    fit: WeightEstimate, counts: _Counts, gradient: FloatArray, step: FloatArray, changes: FloatArray
) -> float:
    """Update the weights by backtracking line search along `step`. Return the squared Newton decrement."""
    weights = fit.weights
    step_norm = 0.0
    for item in range(step.size):
        step_norm = max(step_norm, abs(step[item]))

    step_size = min(1.0, _MAX_STEP_NORM / step_norm)
    while True:
        for item in range(step.size):
            changes[item] = weights[item] * (fast_exp(step_size * step[item]) - 1)
        if step_size * step_norm <= _SAFE_STEP_NORM or _compute_gain(fit, counts, step, step_size, changes) > 0:
            break
        step_size /= 2

    for item in range(step.size):
        weights[item] += changes[item]
    squared_decrement = compute_dot_product(get_pointer(gradient), get_pointer(step), step.size)
    return squared_decrement if step_norm > _MIN_STEP_NORM else 0.0


@jit_subroutine
def _compute_gain(
    fit: WeightEstimate, counts: _Counts, step: FloatArray, step_size: float, changes: FloatArray
) -> float:
    """Compute the log-likelihood increase from `step_size` * `step`, which adds `changes` to the weights.

    It sums log-ratios, because subtracting two log-likelihoods would cause catastrophic cancellation.
    """
    starts, items = fit.offers
    gain = step_size * compute_dot_product(get_pointer(counts.purchases), get_pointer(step), step.size)
    for item in range(step.size):
        if changes[item]:
            gain -= counts.singleton_counts[item] * math.log1p(changes[item] / (1 + fit.weights[item]))
    for offer in range(counts.customers.size):
        total_weight = counts.no_purchase_weight
        total_change = 0.0
        for entry in range(starts[offer], starts[offer + 1]):
            total_weight += fit.weights[items[entry]]
            total_change += changes[items[entry]]
        if total_weight:
            gain -= counts.customers[offer] * math.log1p(total_change / total_weight)
    return gain
