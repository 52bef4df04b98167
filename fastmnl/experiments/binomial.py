"""A batched binomial sampler for parameters that differ in every draw, where NumPy's BTPE spends its time on setup."""

import math

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._jit.intrinsics import Pointer, allocate_stack, as_floats, fast_exp, fast_min
from fastmnl.experiments.splitmix import draw_uniform

BATCH_SIZE = 256
_MIN_REJECTION_MEAN = 10
"""The hat function of BTRS is valid from this mean."""
_ACCEPTED = 0.0
_REJECTED = math.inf
"""Heights of a proposal that are below and above every probability ratio."""


@jit_subroutine
def draw_binomials(streams: Pointer, trials: Pointer, probabilities: Pointer, counts: Pointer, size: int) -> None:
    """Set counts[i] to a draw from Binomial(trials[i], probabilities[i]), for i below `size` <= BATCH_SIZE.

    Draw i uses only streams[i]. The draws advance together, in loops without branches that LLVM vectorizes.
    """
    small = allocate_stack(BATCH_SIZE)
    large = allocate_stack(BATCH_SIZE)
    smaller_probabilities = as_floats(allocate_stack(BATCH_SIZE))
    small_count = large_count = 0
    for index in range(size):
        smaller_probabilities[index] = fast_min(probabilities[index], 1 - probabilities[index])
        is_small = trials[index] * smaller_probabilities[index] < _MIN_REJECTION_MEAN
        small[small_count] = large[large_count] = index
        small_count += is_small
        large_count += not is_small
    _draw_by_inversion(streams, trials, smaller_probabilities, counts, small, small_count)
    _draw_by_rejection(streams, trials, smaller_probabilities, counts, large, large_count)
    for index in range(size):
        counts[index] += (probabilities[index] > 0.5) * (trials[index] - 2 * counts[index])


@jit_subroutine
def _draw_by_inversion(
    streams: Pointer, trials: Pointer, probabilities: Pointer, counts: Pointer, indices: Pointer, size: int
) -> None:
    """Fill `counts` at `size` `indices`. Each pass subtracts the probability of one count from every uniform."""
    uniforms = as_floats(allocate_stack(BATCH_SIZE))
    trial_counts = as_floats(allocate_stack(BATCH_SIZE))
    odds = as_floats(allocate_stack(BATCH_SIZE))
    masses = as_floats(allocate_stack(BATCH_SIZE))
    drawn = allocate_stack(BATCH_SIZE)
    for slot in range(size):
        probability = probabilities[indices[slot]]
        uniforms[slot] = draw_uniform(streams, indices[slot])
        trial_counts[slot] = trials[indices[slot]]
        odds[slot] = probability / (1 - probability)
        masses[slot] = math.log1p(-probability)
    for slot in range(size):
        masses[slot] = fast_exp(trial_counts[slot] * masses[slot])
        drawn[slot] = 0

    count = 0.0
    active_count = size
    while active_count:
        inverse = 1 / (count + 1)
        active_count = 0
        for slot in range(size):
            uniforms[slot] -= masses[slot]
            masses[slot] *= odds[slot] * (trial_counts[slot] - count) * inverse
            is_larger = (uniforms[slot] >= 0) & (masses[slot] > 0)
            drawn[slot] += is_larger
            active_count += is_larger
        count += 1
    for slot in range(size):
        counts[indices[slot]] = drawn[slot]


@jit_subroutine
def _draw_by_rejection(
    streams: Pointer, trials: Pointer, probabilities: Pointer, counts: Pointer, pending: Pointer, pending_count: int
) -> None:
    """Fill `counts` at the `pending` indices. Each pass makes one proposal for every draw that has none accepted."""
    pending_trials = as_floats(allocate_stack(BATCH_SIZE))
    pending_probabilities = as_floats(allocate_stack(BATCH_SIZE))
    proposals = as_floats(allocate_stack(BATCH_SIZE))
    heights = as_floats(allocate_stack(BATCH_SIZE))
    while pending_count:
        for slot in range(pending_count):
            index = pending[slot]
            pending_trials[slot] = trials[index]
            pending_probabilities[slot] = probabilities[index]
            proposals[slot] = draw_uniform(streams, index)
            heights[slot] = draw_uniform(streams, index)
        for slot in range(pending_count):
            proposals[slot], heights[slot] = _propose_count(
                pending_trials[slot], pending_probabilities[slot], proposals[slot] - 0.5, heights[slot]
            )
        rejected_count = 0
        for slot in range(pending_count):
            is_rejected = heights[slot] != _ACCEPTED
            if is_rejected & (heights[slot] != _REJECTED):
                is_rejected = not _is_below_mass_ratio(
                    heights[slot], int(proposals[slot]), trials[pending[slot]], pending_probabilities[slot]
                )
            counts[pending[slot]] = int(proposals[slot])
            pending[rejected_count] = pending[slot]
            rejected_count += is_rejected
        pending_count = rejected_count


@jit_force_inline
def _propose_count(trials: float, probability: float, u: float, v: float) -> tuple[float, float]:
    """Propose by transformed rejection (BTRS; Hörmann, 1993), whose notation `a`, `b`, `u` and `v` follow.

    Return the count, and the height that its probability over that of the mode must reach. If a squeeze decides that,
    the height is _ACCEPTED or _REJECTED.
    """
    mean = trials * probability
    variance = mean * (1 - probability)
    deviation = math.sqrt(variance)
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * probability
    edge_distance = 0.5 - abs(u)
    position = np.floor((2 * a / edge_distance + b) * u + mean + 0.5)
    is_valid = (position >= 0) & (position <= trials)
    count = position if is_valid else 0.0
    edge_square = edge_distance * edge_distance
    height = v * (2.83 * b + 5.1) * deviation * edge_square / (b * (a + b * edge_square))

    # The normal approximation of the log-ratio has an error bound (Kachitvichyanukul and Schmeiser, 1988) up to
    # `max_distance` from the mode. Beyond it, the ratio only falls.
    max_distance = np.floor(0.5 * variance - 1.5)
    distance = fast_min(abs(count - np.floor((trials + 1) * probability)), max_distance)
    precision = 1 / variance
    error = distance * precision * ((distance * (distance * (1 / 3) + 0.625) + 1 / 6) * precision + 0.5)
    max_ratio = fast_exp(error - 0.5 * distance * distance * precision)
    min_ratio = max_ratio * (1 - 2 * error) if distance < max_distance else 0.0
    is_accepted = ((edge_distance >= 0.07) & (v * b <= 0.92 * b - 4.2)) | (height < min_ratio)
    height = _REJECTED if (height > max_ratio) | (not is_valid) else height
    return count, _ACCEPTED if is_accepted else height


@jit_force_inline
def _is_below_mass_ratio(height: float, count: int, trials: int, probability: float) -> bool:
    """Return whether `height` is at most the probability of `count` over that of the mode."""
    mode = int((trials + 1.0) * probability)
    odds = probability / (1 - probability)
    # Below the mode, the failures are counted instead. The ratio only falls, so the product can stop early.
    if count < mode:
        count, mode, odds = trials - count, trials - mode, 1 / odds
    ratio = 1.0
    while mode < count and ratio >= height:
        mode += 1
        ratio *= odds * (trials - mode + 1) / mode
    return ratio >= height
