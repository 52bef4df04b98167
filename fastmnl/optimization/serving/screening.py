"""Discard most candidates of a request from cheap estimates, before their exact weights and revenues are computed.

Each estimate is within a known ratio of its value. The solver's warm start on the estimates gives a threshold and a
cutoff, a candidate is discarded if its score cannot exceed that cutoff, and the solution of the rest is then verified.

In a large catalog, each revenue read is a cache miss. A one-byte code per item fits in the cache for a catalog eight
times as large. Codes are spaced evenly in the floats' bit patterns, which is nearly geometric.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._jit.intrinsics import (
    Pointer,
    count_trailing_zeros,
    fast_min,
    from_bits,
    get_address,
    make_pointer,
    offset_pointer,
)
from fastmnl._jit.raw_vectors import FLOAT32, RawVector
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.optimization.constraints.cardinality import NO_INTEGERS
from fastmnl.optimization.mnl.initialization import compute_warm_start, reduce_problem
from fastmnl.optimization.mnl.positions import add_positions, count_page_words_compiled
from fastmnl.optimization.mnl.screening import compute_bitmask, get_warm_start_pointer
from fastmnl.optimization.mnl.structs import BLOCK_SIZE, MAX_REVENUE, MAX_SCORE, Problem, create_candidate_buffer
from fastmnl.optimization.serving.gather import copy_weights, gather_values

MIN_CODED_ITEM_COUNT = 2**17
"""The revenues of a smaller catalog fit in a typical L2 cache."""

_FIRST_BITS, _STEP_BITS, _RATIO, _HEADER_WORDS = range(4)
_MAX_CODE = 255
_SAMPLE_SIZE = 1000
_MIN_REVENUE = 1 / MAX_REVENUE

# Schraudolph's approximation (1999): the integer part of u / ln 2 is the exponent, and the rest is the mantissa.
_MAX_UTILITY = np.float32(80)
_FIXED_POINT_SCALE = np.float32(2**23 / math.log(2))
_ONE_BITS = np.float32(1).view(np.int32)
_NAN_BITS = np.float32(math.nan).view(np.int32)
_WEIGHT_RATIO = 1.0625
"""The approximation is between 1 and 1.0615 times the exponential, up to a rounding error of 1e-5."""
_WEIGHT_SCALE = np.float32(1.0001 / _WEIGHT_RATIO)


class Screen(NamedTuple):
    """The result of screening: no discarded candidate has a score above `cutoff` at `threshold`."""

    kept_count: int
    threshold: float
    cutoff: float


def encode_revenues(revenues: FloatArray) -> IntArray:
    """Return a header and then one byte per item, or an empty array if codes would not help."""
    if revenues.size < MIN_CODED_ITEM_COUNT:
        return NO_INTEGERS
    sample = revenues[:: revenues.size // _SAMPLE_SIZE + 1]
    sample = sample[sample > _MIN_REVENUE]
    maximum = revenues.max()
    if not sample.size or maximum > MAX_REVENUE:
        return NO_INTEGERS
    # Revenues below the lower quartile are rarely optimal, so they share code 0.
    first_bits = np.quantile(sample, 0.25).view(np.int64)
    step_bits = (maximum.view(np.int64) - first_bits) // _MAX_CODE + 1
    edges = (first_bits + step_bits * np.arange(_MAX_CODE + 2)).view(np.float64)
    encoded = np.zeros(_HEADER_WORDS + revenues.size // 8 + 1, np.int64)
    encoded[_FIRST_BITS] = first_bits
    encoded[_STEP_BITS] = step_bits
    encoded.view(np.float64)[_RATIO] = (edges[1:] / edges[:-1]).max() * (1 + 1e-12)
    codes = (revenues.view(np.int64).clip(first_bits) - first_bits) // step_bits
    encoded[_HEADER_WORDS:].view(np.uint8)[: revenues.size] = codes
    return encoded


@jit_subroutine
def estimate_revenues(encoded: Pointer, revenues: Pointer, items: Pointer, count: int, estimates: Pointer) -> float:
    """Write `estimates`, and return a ratio: no revenue exceeds its estimate times that. `encoded` may be null."""
    if not get_address(encoded):
        gather_values(revenues, items, count, estimates)
        return 1.0
    codes = make_pointer(get_address(offset_pointer(encoded, _HEADER_WORDS)), np.uint8)
    first_bits = encoded[_FIRST_BITS]
    step_bits = encoded[_STEP_BITS]
    for i in range(count):
        estimates[i] = from_bits(first_bits + step_bits * np.int64(codes[items[i]]))
    return from_bits(encoded[_RATIO])


@jit_subroutine
def estimate_weights(preferences: RawVector, are_utilities: bool, estimates: Pointer) -> float:
    """Write `estimates`, and return a ratio: no weight exceeds its estimate times that."""
    if not are_utilities:
        copy_weights(preferences, are_utilities, estimates)
        return 1.0
    if preferences.element_type == FLOAT32:
        _approximate_exp(make_pointer(preferences.address, np.float32), preferences.size, estimates)
    else:
        _approximate_exp(make_pointer(preferences.address, np.float64), preferences.size, estimates)
    return _WEIGHT_RATIO


@jit_force_inline
def _approximate_exp(utilities: Pointer, count: int, estimates: Pointer) -> None:
    """A utility that is NaN or above _MAX_UTILITY gets the estimate NaN, which screening keeps."""
    for i in range(count):
        utility = np.float32(utilities[i])
        clipped = utility if utility > -_MAX_UTILITY else -_MAX_UTILITY
        clipped = clipped if clipped < _MAX_UTILITY else _MAX_UTILITY
        bits = np.int32(clipped * _FIXED_POINT_SCALE) + _ONE_BITS
        estimates[i] = np.int32(bits if utility <= _MAX_UTILITY else _NAN_BITS).view(np.float32) * _WEIGHT_SCALE


@jit_subroutine
def screen_candidates(
    estimated: Problem, effects: Pointer, revenue_ratio: float, weight_ratio: float, workspace: Pointer, kept: Pointer
) -> Screen:
    """Write the indices of the remaining candidates to `kept`, which may alias `workspace`. `effects` may be null."""
    count = estimated.item_count
    capacity = estimated.capacity
    reduced, _ = reduce_problem(estimated)
    scratch = workspace
    buffer_space = offset_pointer(scratch, capacity)
    if get_address(effects):
        reduced = add_positions(estimated, reduced, effects, buffer_space)
        buffer_space = offset_pointer(buffer_space, count_page_words_compiled(capacity))
    buffer = create_candidate_buffer(buffer_space, count, capacity, 0)
    threshold, cutoff = compute_warm_start(estimated, reduced, buffer, scratch)

    kept_count = 0
    for block in range((count + BLOCK_SIZE - 1) // BLOCK_SIZE):
        start = block * BLOCK_SIZE
        bitmask = compute_bitmask(
            offset_pointer(estimated.revenues, start),
            offset_pointer(estimated.weights, start),
            count - start,
            threshold / revenue_ratio,
            cutoff / (revenue_ratio * weight_ratio),
        )
        while bitmask:
            kept[kept_count] = start + count_trailing_zeros(bitmask)
            bitmask &= bitmask - 1
            kept_count += 1
    return Screen(kept_count, threshold, cutoff)


@jit_subroutine
def write_warm_start(screen: Screen, count: int, bitmasks: Pointer) -> None:
    """Write the solver's `bitmasks`, so that it starts from `screen` with all the `count` remaining candidates."""
    for block in range((count + BLOCK_SIZE - 1) // BLOCK_SIZE):
        bitmasks[block] = ~(-2 << (min(count - block * BLOCK_SIZE, BLOCK_SIZE) - 1))
    warm_start = get_warm_start_pointer(bitmasks, count)
    warm_start[0] = screen.threshold
    warm_start[1] = screen.cutoff


@jit_subroutine
def is_screen_safe(screen: Screen, problem: Problem, chosen: Pointer, size: int, capacity: int, revenue: float) -> bool:
    """Return whether no discarded candidate can improve on `chosen`, the optimal set of the remaining `problem`."""
    entry_score = MAX_SCORE if size == capacity else 0.0
    for index in range(size):
        item = chosen[index]
        entry_score = fast_min(entry_score, (problem.revenues[item] - revenue) * problem.weights[item])
    return revenue >= screen.threshold and revenue > _MIN_REVENUE and screen.cutoff <= entry_score
