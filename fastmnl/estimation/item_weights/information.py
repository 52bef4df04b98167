"""Solve with the Fisher information matrix of the log-weights, matrix-free."""

from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_kernel, jit_subroutine
from fastmnl._jit.intrinsics import compute_dot_product, get_pointer
from fastmnl._utils.checks import FloatArray
from fastmnl.data.offers import Offers

_MAX_ITERATIONS = 2000


class WeightEstimate(NamedTuple):
    """Weights v and their information matrix, diag(expected_purchases) - sum over offers of coupling * v v'.

    Each term of the sum restricts v to the offer's items. An item of weight 0 has 1 on the diagonal, which keeps the
    matrix invertible.
    """

    offers: Offers
    weights: FloatArray
    expected_purchases: FloatArray
    """Shape (item_count,): summed over `offers`, plus the information from singleton offers, which is diagonal."""
    coupling: FloatArray
    """Shape (offer_count,): customers / total weight**2, the coefficient of the offer's rank-one term."""
    information: FloatArray
    """Shape (item_count,): the diagonal of the information matrix."""


@jit_kernel
def solve_information(
    fit: WeightEstimate, right_hand_side: FloatArray, relative_tolerance: float, solution: FloatArray
) -> None:
    """Solve information @ `solution` = `right_hand_side` by Jacobi-preconditioned conjugate gradients.

    Stop when the residual norm has decreased by the factor `relative_tolerance`.
    """
    item_count = right_hand_side.size
    residual = right_hand_side.copy()
    direction = np.zeros(item_count)
    product = np.empty(item_count)
    preconditioned = np.empty(item_count)
    solution.fill(0.0)

    previous_norm = 0.0
    target_norm = 0.0
    for iteration in range(_MAX_ITERATIONS):
        for item in range(item_count):
            preconditioned[item] = residual[item] / fit.information[item]
        norm = compute_dot_product(get_pointer(residual), get_pointer(preconditioned), item_count)
        if iteration == 0:
            target_norm = norm * relative_tolerance**2
        if norm <= target_norm:
            break

        beta = norm / previous_norm if iteration else 0.0
        previous_norm = norm
        for item in range(item_count):
            direction[item] = preconditioned[item] + beta * direction[item]
        _multiply_information(fit, direction, product, scratch=preconditioned)
        curvature = compute_dot_product(get_pointer(direction), get_pointer(product), item_count)
        if not curvature > 0:
            break

        step_size = norm / curvature
        for item in range(item_count):
            solution[item] += step_size * direction[item]
            residual[item] -= step_size * product[item]


@jit_subroutine
def _multiply_information(fit: WeightEstimate, vector: FloatArray, product: FloatArray, scratch: FloatArray) -> None:
    """Set `product` to information @ `vector`. This dominates the run time of a large fit."""
    starts = get_pointer(fit.offers.starts)
    items = get_pointer(fit.offers.items)
    weighted = get_pointer(scratch)
    coupled = get_pointer(product)
    for item in range(vector.size):
        weighted[item] = fit.weights[item] * vector[item]
        coupled[item] = 0.0
    for offer in range(fit.coupling.size):
        total = 0.0
        for entry in range(starts[offer], starts[offer + 1]):
            total += weighted[items[entry]]
        total *= fit.coupling[offer]
        for entry in range(starts[offer], starts[offer + 1]):
            coupled[items[entry]] += total
    for item in range(vector.size):
        product[item] = fit.expected_purchases[item] * vector[item] - fit.weights[item] * product[item]
