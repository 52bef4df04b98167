"""A stable descending argsort that neither allocates nor, for short arrays, mispredicts branches."""

import math

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._jit.float_order import get_previous_float
from fastmnl._jit.intrinsics import Pointer, fast_min, offset_pointer
from fastmnl._jit.ranks import MAX_SHORT_SORT_SIZE, compute_approximate_ranks
from fastmnl.optimization.mnl.selection import count_above, round_up_to_vectors


@jit_force_inline
def argsort_descending(values: Pointer, size: int, sorted_count: int, order: Pointer, scratch: Pointer) -> None:
    """Write to `order` the indices of `values`, of which the first `sorted_count` are those of the largest, in order.

    Ties go to the lower index. `values` holds no NaN, and is readable up to max(size, MAX_SHORT_SORT_SIZE). Unless
    `sorted_count` is at least `size`, it is padded with -inf to whole vectors. `scratch` has shape (size,).
    """
    if size <= MAX_SHORT_SORT_SIZE:
        _argsort_short(values, size, sorted_count, order)
    else:
        _argsort_by_merging(values, size, order, scratch)


@jit_subroutine
def _argsort_short(values: Pointer, size: int, sorted_count: int, order: Pointer) -> None:
    """Run an enumeration sort on the leading bits of `values`, then an insertion sort that corrects near ties."""
    ranks = compute_approximate_ranks(values, size)
    for index in range(size):
        order[ranks[index]] = index
    if 0 < sorted_count < size:
        minimum = math.inf
        for rank in range(sorted_count):
            minimum = fast_min(minimum, values[order[rank]])
        if (
            minimum > -math.inf
            and count_above(values, round_up_to_vectors(size), get_previous_float(minimum)) == sorted_count
        ):
            size = sorted_count
    for rank in range(1, size):
        index = order[rank]
        if values[order[rank - 1]] < values[index]:
            target = rank
            while target and values[order[target - 1]] < values[index]:
                order[target] = order[target - 1]
                target -= 1
            order[target] = index


@jit_subroutine
def _argsort_by_merging(values: Pointer, size: int, order: Pointer, scratch: Pointer) -> None:
    """Run a bottom-up merge sort."""
    for index in range(size):
        order[index] = index
    width = 1
    while width < size:
        start = 0
        while start + width < size:
            _merge_runs(values, offset_pointer(order, start), width, min(2 * width, size - start), scratch)
            start += 2 * width
        width *= 2


@jit_force_inline
def _merge_runs(values: Pointer, order: Pointer, middle: int, stop: int, scratch: Pointer) -> None:
    """Merge the sorted runs `order[:middle]` and `order[middle:stop]` in place."""
    for index in range(middle):
        scratch[index] = order[index]
    left = 0
    right = middle
    while left < middle:
        takes_right = right < stop and values[order[right]] > values[scratch[left]]
        order[left + right - middle] = order[right] if takes_right else scratch[left]
        right += takes_right
        left += not takes_right
