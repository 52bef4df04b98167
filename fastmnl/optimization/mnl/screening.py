"""Screening: copy every item whose score exceeds the cutoff to the candidate buffer.

Several loops are branchless: they write each item to the next free index and then add 0 or 1 to the size.
"""

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._jit.intrinsics import (
    Pointer,
    allocate_stack,
    as_floats,
    count_leading_zeros,
    count_trailing_zeros,
    fast_max,
    fast_min,
    get_address,
    offset_pointer,
    prefetch_stream,
)
from fastmnl._jit.simd import (
    LANE_COUNT,
    SimdVector,
    broadcast_scalar,
    load_last_vector,
    load_vector,
    pack_mask,
    select_lanes,
)
from fastmnl._jit.single_precision import may_exceed_cutoff
from fastmnl.optimization.mnl.rescale import fill_weights
from fastmnl.optimization.mnl.selection import pad_candidates, select_top_scores
from fastmnl.optimization.mnl.structs import (
    BLOCK_SIZE,
    MAX_REVENUE,
    MAX_SCORE,
    MAX_WEIGHT,
    CandidateBuffer,
    Eligibility,
    Problem,
    ReducedProblem,
    exponentiate_utility,
)

SIZE_OUT_OF_RANGE = -1
"""The sentinel that replaces the candidate count if a value is out of range."""

_ALL_LANES = 2**LANE_COUNT - 1
_CACHE_LINE_BYTES = 64
_DOUBLE_BYTES = 8
_MIN_PREFETCHED_ITEM_COUNT = 1024
_MIN_SPARSE_ITEM_COUNT = 2**13
_MIN_SPARSE_ITEMS_PER_CAPACITY = 512


def is_sparse(item_count: int, capacity: int) -> bool:
    """Return whether most blocks are likely to hold no candidate."""
    return item_count >= _MIN_SPARSE_ITEM_COUNT + _MIN_SPARSE_ITEMS_PER_CAPACITY * capacity


_is_sparse_compiled = jit_force_inline(is_sparse)


@jit_force_inline
def get_warm_start_pointer(bitmasks: Pointer, item_count: int) -> Pointer:
    """Return a pointer to the threshold and the cutoff of `bitmasks`, which follow the last block's bitmask."""
    return as_floats(offset_pointer(bitmasks, (item_count + BLOCK_SIZE - 1) // BLOCK_SIZE))


@jit_subroutine
def is_in_range(revenue: float, weight: float) -> bool:
    """Return whether `revenue` and `weight` are valid, and small enough that no score overflows."""
    return (abs(revenue) <= MAX_REVENUE) & (weight >= 0) & (weight <= MAX_WEIGHT)


@jit_subroutine
def screen_items(
    problem: Problem, buffer: CandidateBuffer, start: int, size: int, threshold: float, cutoff: float, bitmasks: Pointer
) -> tuple[int, int]:
    """Append the items above `cutoff` to the `size` candidates, until the buffer is full or the catalog ends.

    Every value read is validated. Unless it is null, `bitmasks` holds each block's bitmask at the warm start. Return
    the index at which to resume, and the candidate count or SIZE_OUT_OF_RANGE.
    """
    eligibility = problem.eligibility
    all_eligible = not (eligibility.mask_size | eligibility.forced_count | eligibility.group_count)
    resumed = start > 0
    by_group = resumed and _has_group_entry_scores(buffer, eligibility.group_count)
    if by_group:
        cutoff = fast_max(cutoff, _find_min_entry_score(buffer, eligibility.group_count))

    while start < problem.item_count and size <= buffer.max_size:
        # The threshold and the cutoff only increase within a pass, so an empty bitmask stays empty.
        if get_address(bitmasks):
            start = _skip_empty_blocks(problem, bitmasks, start)
            if start >= problem.item_count:
                break
        if get_address(bitmasks) and not resumed:
            bitmask = bitmasks[start // BLOCK_SIZE]
        else:
            bitmask = screen_block(problem, start, threshold, cutoff, expects_none=buffer.max_size == 0)
        if bitmask == 0:
            start += BLOCK_SIZE
            continue
        first_new = size
        revenues = offset_pointer(problem.revenues, start)
        size = _append_masked(buffer, size, start, revenues, offset_pointer(problem.weights, start), bitmask)
        if problem.are_utilities:
            new_weights = offset_pointer(buffer.weights, first_new)
            fill_weights(new_weights, new_weights, size - first_new)
        if not all_eligible:
            size = _filter_eligible(buffer, first_new, size, eligibility, threshold, by_group)
            if size == SIZE_OUT_OF_RANGE:
                return problem.item_count, SIZE_OUT_OF_RANGE
        start += BLOCK_SIZE

    all_in_range = True
    for index in range(size):
        all_in_range &= is_in_range(buffer.revenues[index], buffer.weights[index])
    return start, size if all_in_range else SIZE_OUT_OF_RANGE


@jit_force_inline
def _skip_empty_blocks(problem: Problem, bitmasks: Pointer, start: int) -> int:
    """Return the first index of the next block with a nonzero bitmask, or an index past the catalog's end."""
    block = start // BLOCK_SIZE
    block_count = (problem.item_count + BLOCK_SIZE - 1) // BLOCK_SIZE
    while block < block_count and bitmasks[block] == 0:
        block += 1
    return block * BLOCK_SIZE


@jit_force_inline
def screen_block(problem: Problem, start: int, threshold: float, cutoff: float, expects_none: bool) -> int:
    """Return the `compute_bitmask` of the block at index `start`. A likely empty block gets a faster test first."""
    revenues = offset_pointer(problem.revenues, start)
    preferences = offset_pointer(problem.weights, start)
    remaining_count = problem.item_count - start
    if remaining_count > _MIN_PREFETCHED_ITEM_COUNT:
        _prefetch_block(revenues)
        _prefetch_block(preferences)
    is_likely_empty = expects_none or _is_sparse_compiled(problem.item_count, problem.capacity)
    if is_likely_empty and cutoff >= 0 and remaining_count >= BLOCK_SIZE:
        # Converting float64 weights to float32 would take longer than the exact test.
        if _get_value_bytes(preferences) == _DOUBLE_BYTES and not problem.are_utilities:
            may_pass = _has_score_above(revenues, preferences, threshold, cutoff)
        else:
            may_pass = may_exceed_cutoff(revenues, preferences, BLOCK_SIZE, problem.are_utilities, threshold, cutoff)
        if not may_pass:
            return 0
    if problem.are_utilities:
        return _compute_utility_bitmask(revenues, preferences, remaining_count, threshold, cutoff)
    return compute_bitmask(revenues, preferences, remaining_count, threshold, cutoff)


@jit_force_inline
def _has_score_above(revenues: Pointer, weights: Pointer, threshold: float, cutoff: float) -> bool:
    """Return False only if a whole block has valid values, and no score above `cutoff`, which is at least 0."""
    max_score = total_score = min_weight = broadcast_scalar(0.0)
    for offset in range(0, BLOCK_SIZE, LANE_COUNT):
        weight = load_vector(weights, offset)
        score = (load_vector(revenues, offset) - threshold) * weight
        max_score = select_lanes(max_score > score, max_score, score)
        min_weight = select_lanes(min_weight < weight, min_weight, weight)
        total_score += score  # NaN or infinite if any score is
    return pack_mask((max_score <= cutoff) & (total_score > -MAX_SCORE) & (min_weight >= 0)) != _ALL_LANES


@jit_force_inline
def _get_value_bytes(values: Pointer) -> int:
    return get_address(offset_pointer(values, 1)) - get_address(values)


@jit_force_inline
def _prefetch_block(values: Pointer) -> None:
    """Prefetch each cache line of a later block once, for either float type."""
    value_bytes = _get_value_bytes(values)
    for line in range(BLOCK_SIZE * value_bytes // _CACHE_LINE_BYTES):
        prefetch_stream(values, line * _CACHE_LINE_BYTES // value_bytes)


@jit_subroutine
def _compute_utility_bitmask(
    revenues: Pointer, utilities: Pointer, remaining_count: int, threshold: float, cutoff: float
) -> int:
    """Do what `compute_bitmask` does for utilities. Where possible, only vectors that may pass are exponentiated."""
    weights = as_floats(allocate_stack(BLOCK_SIZE))
    if remaining_count < BLOCK_SIZE or cutoff < 0:
        item_count = min(remaining_count, BLOCK_SIZE)
        fill_weights(utilities, weights, item_count)
        return _compute_checked_bitmask(revenues, weights, item_count, threshold, cutoff)
    vector_offsets = 0
    for offset in range(0, BLOCK_SIZE, LANE_COUNT):
        vector_revenues = offset_pointer(revenues, offset)
        vector_utilities = offset_pointer(utilities, offset)
        may_pass = may_exceed_cutoff(vector_revenues, vector_utilities, LANE_COUNT, True, threshold, cutoff)
        vector_offsets |= int(may_pass) << offset
    bitmask = 0
    while vector_offsets:
        offset = count_trailing_zeros(vector_offsets)
        vector_offsets &= vector_offsets - 1
        for lane in range(LANE_COUNT):
            weights[lane] = exponentiate_utility(utilities[offset + lane])
        skipped = _get_skip_bits(load_vector(revenues, offset), load_vector(weights, 0), threshold, cutoff)
        bitmask |= (skipped ^ _ALL_LANES) << offset
    return bitmask


@jit_force_inline
def compute_bitmask(revenues: Pointer, weights: Pointer, remaining_count: int, threshold: float, cutoff: float) -> int:
    """Compute one block's bitmask of the items that exceed `cutoff` or whose values may be out of range."""
    if remaining_count < BLOCK_SIZE:
        return _compute_checked_bitmask(revenues, weights, remaining_count, threshold, cutoff)
    skipped = 0
    min_score = min_weight = broadcast_scalar(0.0)
    for offset in range(0, BLOCK_SIZE, LANE_COUNT):
        weight = load_vector(weights, offset)
        score = (load_vector(revenues, offset) - threshold) * weight
        skipped |= pack_mask(score <= cutoff) << offset
        min_score = select_lanes(min_score < score, min_score, score)
        min_weight = select_lanes(min_weight < weight, min_weight, weight)
    # A NaN can hide an earlier minimum, but passes screening itself, which suffices to reject the input.
    if pack_mask((min_score > -MAX_SCORE) & (min_weight >= 0)) != _ALL_LANES:
        return _compute_checked_bitmask(revenues, weights, BLOCK_SIZE, threshold, cutoff)
    return ~skipped


@jit_subroutine
def compact_candidates(
    buffer: CandidateBuffer,
    size: int,
    eligibility: Eligibility,
    reduced: ReducedProblem,
    threshold: float,
    cutoff: float,
) -> tuple[int, float]:
    """Keep the top scores at `threshold`, in at most half of the buffer. Return their count and the new cutoff."""
    if _has_group_entry_scores(buffer, eligibility.group_count):
        for group in range(eligibility.group_count):
            buffer.group_entry_scores[group] = -MAX_SCORE
    pad_candidates(buffer, size)
    half = buffer.max_size >> 1
    min_kept = half if reduced.min_selected else 0
    keep_cutoff, kept_count = select_top_scores(buffer, size, eligibility, half, min_kept, threshold, cutoff)

    min_score = MAX_SCORE
    size = 0
    index = 0
    while size < kept_count:
        score = buffer.scores[index]
        store_candidate(buffer, size, buffer.items[index], buffer.revenues[index], buffer.weights[index])
        size += score > keep_cutoff
        min_score = fast_min(min_score, score if score > keep_cutoff else MAX_SCORE)
        index += 1
    if kept_count == half and min_score > cutoff:
        cutoff = min_score
    return kept_count, cutoff


@jit_subroutine
def _compute_checked_bitmask(
    revenues: Pointer, weights: Pointer, item_count: int, threshold: float, cutoff: float
) -> int:
    """Compute the bitmask of 1 to BLOCK_SIZE items, with a range check for each."""
    skipped = 0
    in_vectors = item_count // LANE_COUNT * LANE_COUNT
    for offset in range(0, in_vectors, LANE_COUNT):
        skipped |= (
            _get_skip_bits(load_vector(revenues, offset), load_vector(weights, offset), threshold, cutoff) << offset
        )
    if in_vectors < item_count:
        last_revenues = load_last_vector(revenues, in_vectors, item_count, 0.0)
        last_weights = load_last_vector(weights, in_vectors, item_count, 0.0)
        skipped |= _get_skip_bits(last_revenues, last_weights, threshold, cutoff) << in_vectors
    return ~skipped & ~(-2 << (item_count - 1))


@jit_force_inline
def _get_skip_bits(revenues: SimdVector, weights: SimdVector, threshold: float, cutoff: float) -> int:
    scores = (revenues - threshold) * weights
    # Any comparison with NaN is false, so a NaN passes screening too.
    return pack_mask((scores <= cutoff) & (scores > -MAX_SCORE) & (weights >= 0))


@jit_force_inline
def _append_masked(
    buffer: CandidateBuffer, size: int, start: int, revenues: Pointer, weights: Pointer, bits: int
) -> int:
    """Append the items in the bitmask `bits` of the block at index `start`. Return the new candidate count."""
    is_leading_run = bits != 0 and bits & (bits + 1) == 0
    if is_leading_run:
        # A contiguous run from the start of the block is copied with vector instructions.
        length = BLOCK_SIZE - count_leading_zeros(bits)
        for i in range(length):
            store_candidate(buffer, size + i, start + i, revenues[i], weights[i])
        return size + length
    while bits:
        i = count_trailing_zeros(bits)
        bits &= bits - 1
        store_candidate(buffer, size, start + i, revenues[i], weights[i])
        size += 1
    return size


@jit_force_inline
def _filter_eligible(
    buffer: CandidateBuffer, first: int, size: int, eligibility: Eligibility, threshold: float, by_group: bool
) -> int:
    """Remove ineligible candidates from index `first` on. Return the candidate count or SIZE_OUT_OF_RANGE.

    If `by_group` is true, also remove those that do not exceed the entry score of their group.
    """
    kept = first
    for index in range(first, size):
        item = buffer.items[index]
        revenue = buffer.revenues[index]
        weight = buffer.weights[index]
        if not is_in_range(revenue, weight):
            return SIZE_OUT_OF_RANGE
        if not by_group or (revenue - threshold) * weight > buffer.group_entry_scores[eligibility.groups[item]]:
            store_candidate(buffer, kept, item, revenue, weight)
            kept += is_eligible(eligibility, item)
    return kept


@jit_subroutine
def is_eligible(eligibility: Eligibility, item: int) -> bool:
    """Return whether `item` is free, available, and in a group with remaining capacity."""
    low = 0
    high = eligibility.forced_count
    while low < high:
        middle = (low + high) >> 1
        if eligibility.forced[middle] == item:
            return False
        if eligibility.forced[middle] < item:
            low = middle + 1
        else:
            high = middle
    if eligibility.group_count and eligibility.group_capacities[eligibility.groups[item]] == 0:
        return False
    return eligibility.mask_size == 0 or eligibility.available[item] != 0


@jit_force_inline
def store_candidate(buffer: CandidateBuffer, index: int, item: int, revenue: float, weight: float) -> None:
    buffer.items[index] = item
    buffer.revenues[index] = revenue
    buffer.weights[index] = weight


@jit_subroutine
def _has_group_entry_scores(buffer: CandidateBuffer, group_count: int) -> bool:
    """Return whether there are few enough groups to reset all their entry scores whenever the buffer fills."""
    return 0 < group_count <= buffer.max_size


@jit_subroutine
def _find_min_entry_score(buffer: CandidateBuffer, group_count: int) -> float:
    min_score = MAX_SCORE
    for group in range(group_count):
        min_score = fast_min(min_score, buffer.group_entry_scores[group])
    return min_score
