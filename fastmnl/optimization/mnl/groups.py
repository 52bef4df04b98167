"""Group limits in the greedy selection: each group keeps its top scores, up to its capacity."""

import math

from fastmnl._jit.decorators import jit_subroutine
from fastmnl._jit.intrinsics import Pointer, offset_pointer
from fastmnl.optimization.mnl.structs import CandidateBuffer, Eligibility

_HAS_HEAP = -1
"""The sentinel that replaces the count of a group with more candidates than capacity."""


@jit_subroutine
def apply_group_limits(
    buffer: CandidateBuffer, candidate_count: int, eligibility: Eligibility, min_cutoff: float
) -> None:
    """Set to -inf the scores that are not among their group's top ones. Only scores above `min_cutoff` count.

    A group over capacity keeps its top scores in a min-heap, and the heap's minimum in `group_entry_scores`.
    """
    scores = buffer.scores
    counts = buffer.group_counts
    groups = eligibility.groups
    for index in range(candidate_count):
        counts[groups[buffer.items[index]]] += scores[index] > min_cutoff

    # Empty heap entries point to this sentinel index, just past the candidates.
    sentinel = candidate_count
    heaps_end = 0
    for index in range(candidate_count):
        group = groups[buffer.items[index]]
        capacity = eligibility.group_capacities[group]
        if counts[group] > capacity:
            counts[group] = _HAS_HEAP
            buffer.group_heap_starts[group] = heaps_end
            buffer.group_entry_scores[group] = min_cutoff
            for position in range(heaps_end, heaps_end + capacity):
                buffer.heap_scores[position] = min_cutoff
                buffer.heap_indices[position] = sentinel
            heaps_end += capacity
        if counts[group] == _HAS_HEAP:
            excluded = index
            if scores[index] > buffer.group_entry_scores[group]:
                heap_scores = offset_pointer(buffer.heap_scores, buffer.group_heap_starts[group])
                heap_indices = offset_pointer(buffer.heap_indices, buffer.group_heap_starts[group])
                excluded = heap_indices[0]
                _replace_heap_root(heap_scores, heap_indices, capacity, scores[index], index)
                buffer.group_entry_scores[group] = heap_scores[0]
            scores[excluded] = -math.inf

    for index in range(candidate_count):
        counts[groups[buffer.items[index]]] = 0


@jit_subroutine
def _replace_heap_root(scores: Pointer, indices: Pointer, size: int, new_score: float, new_index: int) -> None:
    """Replace the root of a binary min-heap. Of equal scores, the one with the higher index is the smaller."""
    parent = 0
    child = 1
    while child < size:
        sibling = child + 1
        if sibling < size and (
            scores[sibling] < scores[child] or (scores[sibling] == scores[child] and indices[sibling] > indices[child])
        ):
            child = sibling
        if scores[child] >= new_score:
            break
        scores[parent] = scores[child]
        indices[parent] = indices[child]
        parent = child
        child = 2 * parent + 1
    scores[parent] = new_score
    indices[parent] = new_index
