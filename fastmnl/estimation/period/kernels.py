"""The passes over the entries of one Newton iteration.

`scores` and `weights` are the first derivative, and minus the second, of the log-likelihood by each entry's log mean.
"""

import math

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_kernel, jit_no_allocation, jit_reduction
from fastmnl._jit.intrinsics import get_pointer, offset_pointer, prefetch_address
from fastmnl._utils.checks import FloatArray, IntArray

_BUFFER_SIZE = 96
"""The entries whose regressors are multiplied at once. They fit in the CPU's first-level cache."""
_PREFETCH_ENTRY_COUNT = 8
_CACHE_LINE_FLOATS = 8


@jit_kernel
def compute_derivatives(
    units: FloatArray, means: FloatArray, discounts: FloatArray, dispersion: float
) -> tuple[FloatArray, FloatArray]:
    """Return the negative binomial scores and weights. The larger of observed and expected information damps a step."""
    scores, weights = np.empty(units.size), np.empty(units.size)
    for entry in range(units.size):
        factor = 1 / (1 + dispersion * means[entry])
        scores[entry] = discounts[entry] * (units[entry] - means[entry]) * factor
        weights[entry] = discounts[entry] * means[entry] * factor * max((1 + dispersion * units[entry]) * factor, 1.0)
    return scores, weights


@jit_kernel
def compute_log_likelihoods(units: FloatArray, means: FloatArray, dispersion: float) -> FloatArray:
    """Return each entry's negative binomial log-likelihood, for the variance mean + dispersion * mean^2."""
    size = 1 / dispersion
    values = np.empty(units.size)
    for entry in range(units.size):
        count, odds = units[entry], dispersion * means[entry]
        values[entry] = -(size + count) * math.log1p(odds)
        if count > 0:
            values[entry] += math.lgamma(count + size) - math.lgamma(size) - math.lgamma(count + 1)
            values[entry] += count * math.log(odds)
    return values


@jit_kernel
def sum_derivatives(
    groups: IntArray, group_count: int, terms: FloatArray, term: int, scores: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the gradient and the information of one coefficient of the column `term` per group."""
    gradient, information = np.zeros(group_count), np.zeros(group_count)
    for entry in range(groups.size):
        group, value = np.uint64(groups[entry]), terms[entry, term]
        gradient[group] += scores[entry] * value
        information[group] += weights[entry] * value * value
    return gradient, information


@jit_no_allocation
def subtract_steps(
    groups: IntArray, steps: FloatArray, terms: FloatArray, term: int, scores: FloatArray, weights: FloatArray
) -> None:
    """Update `scores` to first order, after each group's coefficient of the column `term` has moved by its step."""
    for entry in range(groups.size):
        scores[entry] -= weights[entry] * steps[np.uint64(groups[entry])] * terms[entry, term]


@jit_kernel
def sum_normal_equations(
    item_starts: IntArray,
    entries: IntArray,
    offers: IntArray,
    blocks: IntArray,
    terms: FloatArray,
    offer_terms: FloatArray,
    groups: IntArray,
    group_terms: FloatArray,
    scores: FloatArray,
    weights: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return each item's information matrix, and its gradient in each of `blocks`.

    `entries` is sorted by item, `offers` holds their offers, and `item_starts` delimits the items in both. An entry's
    regressors are its `terms`, its offer's `offer_terms`, and the row of `group_terms` that `groups` gives.
    """
    item_count, term_count = item_starts.size - 1, terms.shape[1]
    first_group_term = term_count + offer_terms.shape[1]
    width = first_group_term + group_terms.shape[1]
    information = np.zeros((item_count, width, width))
    gradients = np.zeros((item_count, blocks.max() + 1, width))
    padded_width = (width + 3) // 4 * 4
    buffer, products = np.zeros((padded_width, _BUFFER_SIZE)), np.empty((padded_width, padded_width))
    for item in range(item_count):
        size = 0
        products[:] = 0
        for position in range(item_starts[item], item_starts[item + 1]):
            entry, offer = np.uint64(entries[position]), np.uint64(offers[position])
            # In a large catalog, one item's entries are too far apart for the CPU to prefetch them.
            upcoming = entries[min(position + _PREFETCH_ENTRY_COUNT, entries.size - 1)]
            for index in range(0, term_count + _CACHE_LINE_FLOATS - 1, _CACHE_LINE_FLOATS):
                prefetch_address(offset_pointer(get_pointer(terms), upcoming * term_count + index))
            if weights[entry] > 0:
                gradient, factors = gradients[item, blocks[offer]], (scores[entry], math.sqrt(weights[entry]))
                _add_regressors(terms[entry], 0, *factors, gradient, buffer, size)
                _add_regressors(offer_terms[offer], term_count, *factors, gradient, buffer, size)
                _add_regressors(group_terms[groups[entry]], first_group_term, *factors, gradient, buffer, size)
                size += 1
            if size == _BUFFER_SIZE or position == item_starts[item + 1] - 1:
                _add_gram_matrix(buffer, size, products)
                size = 0
        for first in range(width):
            for second in range(first + 1):
                information[item, first, second] = information[item, second, first] = products[first, second]
    return information, gradients


@jit_force_inline
def _add_regressors(
    values: FloatArray, start: int, score: float, scale: float, gradient: FloatArray, buffer: FloatArray, column: int
) -> None:
    """Add the regressors from the index `start` to `gradient`, and write them, scaled, to a column of `buffer`."""
    for index in range(values.size):
        regressor = np.uint64(start + index)
        gradient[regressor] += score * values[index]
        buffer[regressor, np.uint64(column)] = scale * values[index]


@jit_reduction
def _add_gram_matrix(rows: FloatArray, size: int, products: FloatArray) -> None:
    """Add the dot products of the first `size` elements of `rows` to the lower triangle of `products`.

    A block of 2 x 4 sums stays in registers, which is three times as fast as one sum at a time.
    """
    for first in range(0, len(rows), 2):
        for second in range(0, first + 1, 4):
            sum_00 = sum_01 = sum_02 = sum_03 = sum_10 = sum_11 = sum_12 = sum_13 = 0.0
            for index in range(np.uint64(size)):
                upper, lower = rows[first, index], rows[first + 1, index]
                sum_00, sum_10 = sum_00 + upper * rows[second, index], sum_10 + lower * rows[second, index]
                sum_01, sum_11 = sum_01 + upper * rows[second + 1, index], sum_11 + lower * rows[second + 1, index]
                sum_02, sum_12 = sum_02 + upper * rows[second + 2, index], sum_12 + lower * rows[second + 2, index]
                sum_03, sum_13 = sum_03 + upper * rows[second + 3, index], sum_13 + lower * rows[second + 3, index]
            for offset in range(4):
                products[first, second + offset] += (sum_00, sum_01, sum_02, sum_03)[offset]
                products[first + 1, second + offset] += (sum_10, sum_11, sum_12, sum_13)[offset]
