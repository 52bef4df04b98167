"""Compute each person's simulated log-likelihood with its analytic first and second derivatives.

A *block* holds one value for each of `BLOCK_SIZE` draws. Every inner loop runs over a block, so it vectorizes, and the
workspace stays in the cache whatever the draw count. Blocks are combined by a running log-sum-exp.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._jit.intrinsics import Pointer, fast_exp, fast_max, fast_min, get_pointer, offset_pointer
from fastmnl._jit.simd import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    reduce_max,
    reduce_sum,
    select_lanes,
    store_vector,
)
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.models.mixing import MAX_LOG_COEFFICIENT

BLOCK_SIZE = 5 * LANE_COUNT
"""It divides the usual draw counts, such as 200, 600 and 1,000."""
_MAX_UTILITY_DIFFERENCE = 300.0
_MAX_PRODUCT = 1e150
"""A product below this bound stays finite when multiplied by one more sum of clipped exponentials."""

_jit_block_operation = partial(jit_subroutine, forceinline=True, fastmath={"contract"})


class Differences(NamedTuple):
    """Choices as CSR matrices. A row holds the features of a rejected alternative minus those of the chosen one."""

    person_starts: IntArray  # into the choices
    counts: FloatArray  # per choice: how often the person made it
    choice_starts: IntArray  # into the rows
    row_starts: IntArray  # into `columns` and `values`
    columns: Any  # int32, ascending within a row
    values: FloatArray
    active_starts: IntArray  # per choice, into `active_columns`
    active_columns: Any  # int32, ascending: the columns in which any row of the choice is nonzero


class Parameters(NamedTuple):
    """The parameter values, with the arrays of their `MixingDistribution`."""

    values: FloatArray
    targets: IntArray
    sources: IntArray
    signs: FloatArray


class PersonResults(NamedTuple):
    """Arrays with a row per person."""

    log_likelihoods: FloatArray
    scores: FloatArray
    conditional_means: FloatArray


class Workspace(NamedTuple):
    """Arrays of blocks, except the last."""

    normals: FloatArray  # (1, z)
    coefficients: FloatArray
    gradients: FloatArray  # of a draw's log-likelihood, by the coefficients
    curvatures: FloatArray  # the packed lower triangle of its Hessian
    means: FloatArray  # of one choice's rows, under its probabilities
    probabilities: FloatArray  # of those rows
    derivatives: FloatArray  # of each parameter's target coefficient
    log_likelihoods: FloatArray
    products: FloatArray  # of the reciprocal probabilities that `log_likelihoods` does not include yet
    weights: FloatArray  # the likelihoods, relative to the person's largest so far
    scratch: FloatArray
    person_hessian: FloatArray


def allocate_workspace(choices: Differences, parameters: Parameters) -> Workspace:
    size, parameter_count = parameters.signs.size, parameters.values.size
    counts = [int(parameters.sources.max()) + 1, size, size, size * (size + 1) // 2, size]
    counts += [int(np.diff(choices.choice_starts).max()), parameter_count, 1, 1, 1, 1]
    buffer = np.empty(sum(counts) * BLOCK_SIZE + LANE_COUNT)
    # An unaligned vector may span two cache lines.
    blocks = buffer[-buffer.ctypes.data // buffer.itemsize % LANE_COUNT :][: sum(counts) * BLOCK_SIZE]
    arrays = np.split(blocks.reshape(-1, BLOCK_SIZE), np.cumsum(counts[:-1]))
    return Workspace._make([*arrays, np.empty((parameter_count, parameter_count))])


@jit_no_allocation
def simulate_people(
    choices: Differences,
    person_weights: FloatArray,
    draws: FloatArray,
    parameters: Parameters,
    work: Workspace,
    results: PersonResults,
    hessian: FloatArray,
) -> None:
    """Fill `results`, which must be zero, and add the weighted Hessian to the lower triangle of `hessian`.

    `draws` has shape (random_count, person_count, draw_count).
    """
    draw_count = draws.shape[2]
    for person in range(person_weights.size):
        scores, means = results.scores[person], results.conditional_means[person]
        work.person_hessian[:] = 0
        maximum, total = -math.inf, 0.0
        for first in range(0, draw_count, BLOCK_SIZE):
            size = min(BLOCK_SIZE, draw_count - first)
            _start_block(draws, person, first, size, parameters, work)
            for choice in range(choices.person_starts[person], choices.person_starts[person + 1]):
                _add_probabilities(choices, choice, work)
                _add_derivatives(choices, choice, work)
            _flush_products(work, 1.0)
            previous_maximum, maximum = maximum, _fill_weights(work, size, maximum)
            decay = math.exp(previous_maximum - maximum)
            total = total * decay + _sum_products(_get_block(work.weights, 0), _get_block(work.normals, 0))
            _accumulate_block(parameters, work, decay, scores, means)

        results.log_likelihoods[person] = maximum + math.log(total / draw_count)
        for index in range(means.size):
            means[index] /= total
        for row in range(scores.size):
            scores[row] /= total
            for column in range(row + 1):
                second_derivative = work.person_hessian[row, column] / total - scores[row] * scores[column]
                hessian[row, column] += person_weights[person] * second_derivative


@jit_subroutine
def _start_block(
    draws: FloatArray, person: int, first: int, size: int, parameters: Parameters, work: Workspace
) -> None:
    """Compute the coefficients of `size` draws, padded with zero draws, and reset the sums over choices."""
    _fill_blocks(work.normals, 0.0)
    _fill_block(_get_block(work.normals, 0), 1.0)
    for dimension in range(len(draws)):
        source, target = get_pointer(draws[dimension, person]), _get_block(work.normals, dimension + 1)
        for lane in range(size):
            target[lane] = source[first + lane]
    _fill_blocks(work.coefficients, 0.0)
    for index, value in enumerate(parameters.values):
        target = _get_block(work.coefficients, parameters.targets[index])
        _add_scaled(target, _get_block(work.normals, parameters.sources[index]), value)
    for index, sign in enumerate(parameters.signs):
        if sign:
            _exponentiate(_get_block(work.coefficients, index), BLOCK_SIZE, MAX_LOG_COEFFICIENT, sign)
    _fill_blocks(work.gradients, 0.0)
    _fill_blocks(work.curvatures, 0.0)
    _fill_blocks(work.log_likelihoods, 0.0)
    _fill_blocks(work.products, 1.0)


@jit_subroutine
def _add_probabilities(choices: Differences, choice: int, work: Workspace) -> None:
    """Fill the probabilities of the rejected alternatives, and include that of the chosen one in the likelihood."""
    row_starts, columns, values = get_pointer(choices.row_starts), get_pointer(choices.columns), choices.values
    first_row = choices.choice_starts[choice]
    row_count = choices.choice_starts[choice + 1] - first_row
    totals, products = _get_block(work.scratch, 0), _get_block(work.products, 0)
    for row in range(row_count):
        block = _get_block(work.probabilities, row)
        _fill_block(block, 0.0)
        for entry in range(row_starts[first_row + row], row_starts[first_row + row + 1]):
            _add_scaled(block, _get_block(work.coefficients, columns[entry]), get_pointer(values)[entry])
    _exponentiate(get_pointer(work.probabilities), row_count * BLOCK_SIZE, _MAX_UTILITY_DIFFERENCE, 1.0)
    _fill_block(totals, 1.0)
    for row in range(row_count):
        _add_scaled(totals, _get_block(work.probabilities, row), 1.0)

    # A logarithm costs as much as the rest of a choice, so one is taken per product of many probabilities.
    count = choices.counts[choice]
    if count != 1:
        _flush_products(work, 1.0)
    _multiply(products, products, totals)
    if count != 1 or _find_maximum(products) > _MAX_PRODUCT:
        _flush_products(work, count)
    _invert(work.scratch)
    for row in range(row_count):
        block = _get_block(work.probabilities, row)
        _multiply(block, block, totals)


@jit_subroutine
def _add_derivatives(choices: Differences, choice: int, work: Workspace) -> None:
    """Subtract the mean of the choice's rows from the gradients, and their covariance from the curvatures."""
    row_starts, columns = get_pointer(choices.row_starts), get_pointer(choices.columns)
    values, active = get_pointer(choices.values), get_pointer(choices.active_columns)
    first_active, stop_active = choices.active_starts[choice], choices.active_starts[choice + 1]
    count, first_row = choices.counts[choice], choices.choice_starts[choice]
    for index in range(first_active, stop_active):
        _fill_block(_get_block(work.means, active[index]), 0.0)
    for row in range(first_row, choices.choice_starts[choice + 1]):
        probabilities = _get_block(work.probabilities, row - first_row)
        for entry in range(row_starts[row], row_starts[row + 1]):
            _add_scaled(_get_block(work.means, columns[entry]), probabilities, values[entry])
            factor = -count * values[entry]
            for other in range(row_starts[row], entry + 1):
                _add_scaled(_get_curvature(work, columns[entry], columns[other]), probabilities, factor * values[other])
    for index in range(first_active, stop_active):
        mean = _get_block(work.means, active[index])
        _add_scaled(_get_block(work.gradients, active[index]), mean, -count)
        for other in range(first_active, index + 1):
            curvature = _get_curvature(work, active[index], active[other])
            _add_product(curvature, mean, _get_block(work.means, active[other]), count)


@jit_subroutine
def _flush_products(work: Workspace, exponent: float) -> None:
    log_likelihoods, products = _get_block(work.log_likelihoods, 0), _get_block(work.products, 0)
    for lane in range(BLOCK_SIZE):
        log_likelihoods[lane] -= exponent * math.log(products[lane])
        products[lane] = 1.0


@jit_subroutine
def _fill_weights(work: Workspace, size: int, maximum: float) -> float:
    """Fill the weights, with 0 for the padding after `size` draws. Return the updated `maximum` log-likelihood."""
    log_likelihoods, weights = _get_block(work.log_likelihoods, 0), _get_block(work.weights, 0)
    for lane in range(size):
        maximum = fast_max(maximum, log_likelihoods[lane])
    _fill_block(weights, -maximum)
    _add_scaled(weights, log_likelihoods, 1.0)
    _exponentiate(weights, size, _MAX_UTILITY_DIFFERENCE, 1.0)
    for lane in range(size, BLOCK_SIZE):
        weights[lane] = 0.0
    return maximum


@jit_subroutine
def _accumulate_block(
    parameters: Parameters, work: Workspace, decay: float, scores: FloatArray, means: FloatArray
) -> None:
    """Multiply the person's sums by `decay`, and add the block's derivatives of the likelihood by the parameters."""
    weights, scratch = _get_block(work.weights, 0), _get_block(work.scratch, 0)
    for index, sign in enumerate(parameters.signs):
        coefficients, gradients = _get_block(work.coefficients, index), _get_block(work.gradients, index)
        means[index] = means[index] * decay + _sum_products(weights, coefficients)
        for other in range(index + 1):
            _add_product(_get_curvature(work, index, other), gradients, _get_block(work.gradients, other), 1.0)
        if sign:
            # The exponential's second derivative is the product of its first derivatives, divided by its value.
            _multiply(scratch, coefficients, _get_block(work.normals, 0))
            _invert(work.scratch)
            _add_product(_get_curvature(work, index, index), gradients, scratch, 1.0)
    targets = get_pointer(parameters.targets)
    for row in range(scores.size):
        target, derivatives = targets[row], _get_block(work.derivatives, row)
        slopes = _get_block(work.coefficients, target) if parameters.signs[target] else _get_block(work.normals, 0)
        _multiply(derivatives, slopes, _get_block(work.normals, parameters.sources[row]))
        _multiply(scratch, derivatives, weights)
        scores[row] = scores[row] * decay + _sum_products(scratch, _get_block(work.gradients, target))
        sums = get_pointer(work.person_hessian[row])
        for column in range(row + 1):
            curvature = _get_curvature(work, max(target, targets[column]), min(target, targets[column]))
            term = _sum_triple_products(scratch, _get_block(work.derivatives, column), curvature)
            sums[column] = sums[column] * decay + term


@_jit_block_operation
def _get_block(blocks: FloatArray, index: int) -> Pointer:
    return offset_pointer(get_pointer(blocks), index * BLOCK_SIZE)


@_jit_block_operation
def _get_curvature(work: Workspace, row: int, column: int) -> Pointer:
    return _get_block(work.curvatures, (row * (row + 1) >> 1) + column)


@_jit_block_operation
def _fill_block(block: Pointer, value: float) -> None:
    for lane in range(0, BLOCK_SIZE, LANE_COUNT):
        store_vector(block, lane, value)


@_jit_block_operation
def _fill_blocks(blocks: FloatArray, value: float) -> None:
    for index in range(len(blocks)):
        _fill_block(_get_block(blocks, index), value)


@_jit_block_operation
def _exponentiate(values: Pointer, length: int, bound: float, factor: float) -> None:
    for index in range(length):
        values[index] = factor * fast_exp(fast_max(fast_min(values[index], bound), -bound))


@_jit_block_operation
def _invert(blocks: FloatArray) -> None:
    values = get_pointer(blocks)
    # LLVM would unroll a loop of constant length into scalar divisions.
    for index in range(blocks.size):
        values[index] = 1 / values[index]


@_jit_block_operation
def _multiply(target: Pointer, first: Pointer, second: Pointer) -> None:
    for lane in range(0, BLOCK_SIZE, LANE_COUNT):
        store_vector(target, lane, load_vector(first, lane) * load_vector(second, lane))


@_jit_block_operation
def _add_scaled(target: Pointer, source: Pointer, factor: float) -> None:
    for lane in range(0, BLOCK_SIZE, LANE_COUNT):
        store_vector(target, lane, load_vector(target, lane) + load_vector(source, lane) * factor)


@_jit_block_operation
def _add_product(target: Pointer, first: Pointer, second: Pointer, factor: float) -> None:
    for lane in range(0, BLOCK_SIZE, LANE_COUNT):
        product = load_vector(first, lane) * load_vector(second, lane)
        store_vector(target, lane, load_vector(target, lane) + product * factor)


@_jit_block_operation
def _sum_products(first: Pointer, second: Pointer) -> float:
    total = broadcast_scalar(0.0)
    for lane in range(0, BLOCK_SIZE, LANE_COUNT):
        total += load_vector(first, lane) * load_vector(second, lane)
    return reduce_sum(total)


@_jit_block_operation
def _sum_triple_products(first: Pointer, second: Pointer, third: Pointer) -> float:
    total = broadcast_scalar(0.0)
    for lane in range(0, BLOCK_SIZE, LANE_COUNT):
        total += load_vector(first, lane) * load_vector(second, lane) * load_vector(third, lane)
    return reduce_sum(total)


@_jit_block_operation
def _find_maximum(block: Pointer) -> float:
    maxima = load_vector(block, 0)
    for lane in range(LANE_COUNT, BLOCK_SIZE, LANE_COUNT):
        values = load_vector(block, lane)
        maxima = select_lanes(values > maxima, values, maxima)
    return reduce_max(maxima)
