"""The parametric subproblem under position bias, where an item's weight is multiplied by its position's effect.

A ranking of m items fills the first m positions. At any threshold, the greedy selection of m items dominates every
other feasible set of that size, score by score in sorted order (Gale's property of matroids). By the rearrangement
inequality, its highest scores go to the largest of the first m effects. So only m remains to be enumerated.

An item with a positive score never lowers the total. One with a nonpositive score can raise it only as a filler, which
gives access to a later position: a larger effect, or a smaller one for a forced item.
"""

from typing import NamedTuple

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._jit.intrinsics import Pointer, as_floats, get_address, offset_pointer
from fastmnl._jit.ranks import MAX_SHORT_SORT_SIZE
from fastmnl.optimization.mnl.selection import count_above, score_candidates, select_top_scores
from fastmnl.optimization.mnl.sorting import argsort_descending
from fastmnl.optimization.mnl.structs import (
    MAX_SCORE,
    CandidateBuffer,
    Eligibility,
    Problem,
    ReducedProblem,
    Selection,
    get_weight,
)

MAX_POSITION_EFFECT = 1e9
"""Up to this effect, no sum of scores overflows."""
MIN_SCALABLE_EFFECT = 1e-60
"""A smaller effect can hide a required item, which invalidates the anchor of `rescale`."""


class _Page(NamedTuple):
    """The workspace of a problem with positions. An entry is a forced item or a selected candidate, in that order."""

    effects: Pointer
    positions: Pointer  # by decreasing effect
    items: Pointer  # this and the next three have one value per entry
    revenues: Pointer
    weights: Pointer
    scores: Pointer
    order: Pointer  # the entries by decreasing score
    ranking: Pointer  # the item at each position, in the latest solution
    scratch: Pointer


_PAGE_ARRAY_COUNT = len(_Page._fields)


def count_page_words(capacity: int) -> int:
    """Count the 8-byte words that positions add to the workspace."""
    return _PAGE_ARRAY_COUNT * (capacity + MAX_SHORT_SORT_SIZE)


count_page_words_compiled = jit_subroutine(count_page_words)


@jit_force_inline
def _get_page(workspace: Pointer, capacity: int) -> _Page:
    length = capacity + MAX_SHORT_SORT_SIZE
    floats = as_floats(workspace)
    return _Page(
        effects=floats,
        positions=offset_pointer(workspace, length),
        items=offset_pointer(workspace, 2 * length),
        revenues=offset_pointer(floats, 3 * length),
        weights=offset_pointer(floats, 4 * length),
        scores=offset_pointer(floats, 5 * length),
        order=offset_pointer(workspace, 6 * length),
        ranking=offset_pointer(workspace, 7 * length),
        scratch=offset_pointer(workspace, 8 * length),
    )


@jit_subroutine
def add_positions(problem: Problem, reduced: ReducedProblem, effects: Pointer, workspace: Pointer) -> ReducedProblem:
    """Return `reduced` with positions. The forced items leave the outside option, as their positions are variables."""
    page = _get_page(workspace, problem.capacity)
    is_sorted = True
    for position in range(problem.capacity):
        page.effects[position] = effects[position]
        page.positions[position] = position
        is_sorted &= position == 0 or effects[position] <= effects[position - 1]
    if not is_sorted:
        argsort_descending(page.effects, problem.capacity, problem.capacity, page.positions, page.scratch)
    eligibility = problem.eligibility
    for entry in range(eligibility.forced_count):
        item = eligibility.forced[entry]
        page.items[entry] = item
        page.revenues[entry] = problem.revenues[item]
        page.weights[entry] = get_weight(problem, item)
    allows_fillers = eligibility.forced_count > 0 or not is_sorted
    return ReducedProblem(
        capacity=reduced.capacity,
        min_size=reduced.min_size,
        min_selected=reduced.capacity if allows_fillers else reduced.min_size,
        outside_weight=problem.no_purchase,
        outside_revenue=0.0,
        page=workspace,
    )


@jit_subroutine
def rank_candidates(
    buffer: CandidateBuffer,
    candidate_count: int,
    eligibility: Eligibility,
    reduced: ReducedProblem,
    threshold: float,
    cutoff_hint: float,
) -> Selection:
    """Find the ranking with the maximum total score at `threshold`, and store it for `write_ranking`."""
    forced_count = eligibility.forced_count
    page = _get_page(reduced.page, reduced.capacity + forced_count)
    cutoff = 0.0
    if forced_count or candidate_count > MAX_SHORT_SORT_SIZE:
        cutoff, selected_count = select_top_scores(
            buffer, candidate_count, eligibility, reduced.capacity, reduced.min_selected, threshold, cutoff_hint
        )
        entry_count = forced_count + selected_count
        _fill_entries(page, forced_count, entry_count, buffer, threshold, cutoff)
    else:
        # Sorting so few candidates takes less time than selecting from them, so they all serve as entries.
        score_candidates(buffer, candidate_count, eligibility, reduced.min_selected, threshold)
        entry_count = candidate_count
        page = _Page(*page[:2], buffer.items, buffer.revenues, buffer.weights, buffer.scores, *page[6:])
    argsort_descending(page.scores, entry_count, reduced.capacity + forced_count, page.order, page.scratch)

    selected_count = positive_count = _count_top_entries(page, forced_count, entry_count, reduced.capacity, 0.0)
    if selected_count < reduced.min_selected:
        selected_count = _count_top_entries(page, forced_count, entry_count, reduced.min_selected, -MAX_SCORE)
    size = selected_count
    if selected_count >= reduced.min_size:
        size = _find_best_size(page, forced_count, reduced.min_size, positive_count, selected_count)
    total_score, weight, numerator = _assign_positions(page, forced_count, size)

    selected_score = 0.0
    min_score = MAX_SCORE
    for rank in range(forced_count + selected_count):
        if page.order[rank] >= forced_count:
            min_score = page.scores[page.order[rank]]
            selected_score += min_score
    return Selection(cutoff, size, total_score, weight, numerator, selected_count, selected_score, min_score)


@jit_force_inline
def _fill_entries(
    page: _Page, forced_count: int, entry_count: int, buffer: CandidateBuffer, threshold: float, cutoff: float
) -> None:
    """Append the candidates above `cutoff` to the forced entries, without branching, and score all entries."""
    entry = forced_count
    index = 0
    while entry < entry_count:
        page.items[entry] = buffer.items[index]
        page.revenues[entry] = buffer.revenues[index]
        page.weights[entry] = buffer.weights[index]
        entry += buffer.scores[index] > cutoff
        index += 1
    for entry in range(entry_count):
        page.scores[entry] = (page.revenues[entry] - threshold) * page.weights[entry]


@jit_force_inline
def _count_top_entries(page: _Page, forced_count: int, entry_count: int, max_count: int, cutoff: float) -> int:
    """Count the free entries with a score above `cutoff`, up to `max_count`."""
    free_count = entry_count - forced_count
    if forced_count == 0 and 0 < max_count <= free_count and page.scores[page.order[max_count - 1]] > cutoff:
        return max_count
    return min(count_above(offset_pointer(page.scores, forced_count), free_count, cutoff), max_count)


@jit_force_inline
def _find_best_size(page: _Page, forced_count: int, min_size: int, positive_count: int, selected_count: int) -> int:
    """Return the smallest number of free items that maximizes the total score."""
    first_size = max(positive_count, min_size)
    while first_size > min_size and page.effects[forced_count + first_size - 1] == 0:
        first_size -= 1
    best_size = first_size
    if first_size < selected_count:
        best_score = 0.0
        for size in range(first_size, selected_count + 1):
            total_score, _, _ = _assign_positions(page, forced_count, size)
            if size == first_size or total_score > best_score:
                best_size = size
                best_score = total_score
    return best_size


@jit_force_inline
def _assign_positions(page: _Page, forced_count: int, size: int) -> tuple[float, float, float]:
    """Rank the forced entries and the top `size` free ones. Return their total score, total weight and numerator."""
    position_count = forced_count + size
    total_score = total_weight = numerator = 0.0
    entry_rank = position_rank = 0
    for _ in range(position_count):
        while size == 0 and page.order[entry_rank] >= forced_count:
            entry_rank += 1
        while page.positions[position_rank] >= position_count:
            position_rank += 1
        entry = page.order[entry_rank]
        position = page.positions[position_rank]
        entry_rank += 1
        position_rank += 1
        size -= entry >= forced_count

        page.ranking[position] = page.items[entry]
        weight = page.effects[position] * page.weights[entry]
        total_score += page.effects[position] * page.scores[entry]
        total_weight += weight
        numerator += weight * page.revenues[entry]
    return total_score, total_weight, numerator


@jit_subroutine
def write_ranking(reduced: ReducedProblem, forced_count: int, size: int, ranking: Pointer) -> None:
    """Copy the latest result of `rank_candidates`, which has `size` free items, to `ranking`."""
    page = _get_page(reduced.page, reduced.capacity + forced_count)
    for position in range(forced_count + size):
        ranking[position] = page.ranking[position]


@jit_subroutine
def write_ranked_items(
    problem: Problem, workspace: Pointer, ranking: Pointer, size: int, chosen: Pointer, contributions: Pointer
) -> tuple[float, float]:
    """Write the items of `ranking` to `chosen` in ascending order. Return their numerator and the total weight.

    Unless it is null, `contributions` receives each item's term of the numerator.
    """
    page = _get_page(workspace, problem.capacity)
    for position in range(size):
        page.scores[position] = -ranking[position]
    argsort_descending(page.scores, size, size, page.order, page.scratch)
    numerator = 0.0
    total_weight = problem.no_purchase
    for index in range(size):
        position = page.order[index]
        item = ranking[position]
        weight = page.effects[position] * get_weight(problem, item)
        total_weight += weight
        numerator += weight * problem.revenues[item]
        chosen[index] = item
        if get_address(contributions):
            contributions[index] = weight * problem.revenues[item]
    return numerator, total_weight
