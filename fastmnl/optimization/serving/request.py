"""The compiled solver of one request. It validates its arguments, and declines what it cannot solve.

A declined request goes to the general path, which converts its arguments, raises an error or solves a rescaled problem.
"""

from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_subroutine
from fastmnl._jit.intrinsics import (
    Pointer,
    allocate_stack,
    as_floats,
    get_address,
    make_null_pointer,
    make_pointer,
    offset_pointer,
)
from fastmnl._jit.raw_vectors import ABSENT, BOOL, FLOAT32, FLOAT64, INT32, INT64, RawVector
from fastmnl.optimization.mnl.kernel import solve_assortment, solve_ranking
from fastmnl.optimization.mnl.positions import count_page_words, count_page_words_compiled
from fastmnl.optimization.mnl.rescale import fill_weights
from fastmnl.optimization.mnl.structs import (
    BLOCK_SIZE,
    MAX_WEIGHT,
    SOLVED,
    Eligibility,
    Problem,
    compute_buffer_capacity_compiled,
    count_buffer_words,
    count_buffer_words_compiled,
    make_default_eligibility,
)
from fastmnl.optimization.serving.gather import (
    HASH_WORDS_PER_ITEM,
    copy_indices,
    copy_weights,
    count_occurrences,
    find_forced,
    gather_values,
    prefetch_vector,
    renumber_groups,
    sort_solution,
)
from fastmnl.optimization.serving.packing import Settings
from fastmnl.optimization.serving.screening import (
    Screen,
    estimate_revenues,
    estimate_weights,
    is_screen_safe,
    screen_candidates,
    write_warm_start,
)

NOT_SOLVED = -1
"""The sentinel that replaces the size of the optimal set."""
MAX_CAPACITY = 512
"""Requests with candidates that may have a larger solution are declined: `sort_solution` is quadratic."""
MAX_ITEM_COUNT = 2**18 - 1
"""Requests for a larger catalog are declined: the general path has threads, and a method for large sets."""
_MAX_COPIED_ITEM_COUNT = 2**13
"""For more float32 weights or utilities, the general path is faster, because it does not convert them all."""

_MIN_SCREENED_COUNT = 64
_MIN_SCREENED_PER_CAPACITY = 8
"""Screening pays from about _MIN_SCREENED_COUNT candidates plus this many per item of the capacity."""
_MAX_WARM_START_BLOCKS = 4
"""If more candidates than this many blocks remain, the solver computes its own warm start."""
_WARM_START_WORDS = _MAX_WARM_START_BLOCKS + 2
_CANDIDATE_ARRAY_COUNT = 3  # items, weights and revenues
_CONSTRAINT_ARRAY_COUNT = 3  # forced items, groups and group capacities


class Request(NamedTuple):
    """The arguments of `Solver.__call__`. All but `preferences` may be absent."""

    preferences: RawVector
    are_utilities: bool
    available: RawVector  # one per item of the catalog
    candidates: RawVector
    revenues: RawVector  # one per candidate


class Memory(NamedTuple):
    """Where a request is solved."""

    items: Pointer  # this and the next two receive the solution
    contributions: Pointer
    ranking: Pointer  # used only with positions
    workspace: Pointer


def count_workspace_words(candidate_count: int) -> int:
    """Count the words of workspace that suffice for any request with at most `candidate_count` candidates."""
    array_count = _CANDIDATE_ARRAY_COUNT + _CONSTRAINT_ARRAY_COUNT
    solver_words = count_buffer_words(candidate_count, candidate_count) + count_page_words(candidate_count)
    return (array_count + 1) * candidate_count + solver_words


@jit_force_inline
def is_supported(settings: Settings, revenues: RawVector, request: Request) -> bool:
    """Return whether `solve_request` takes arguments of these types and sizes. `revenues` are those of the catalog."""
    count = request.preferences.size
    if (
        revenues.element_type != FLOAT64
        or request.preferences.element_type not in (FLOAT64, FLOAT32)
        or not _is_optional_vector(request.available, BOOL, revenues.size)
    ):
        return False
    index_type = request.candidates.element_type
    if index_type == ABSENT:
        max_count = _MAX_COPIED_ITEM_COUNT if _needs_copy(request) else MAX_ITEM_COUNT
        return 0 < count == revenues.size <= max_count and request.revenues.element_type == ABSENT
    return (
        index_type in (INT64, INT32)
        and request.candidates.size == count
        and _is_optional_vector(request.revenues, FLOAT64, count)
        and min(settings.capacity, count) <= MAX_CAPACITY
    )


@jit_force_inline
def count_request_words(settings: Settings, request: Request) -> int:
    """Count the words of workspace that a supported request needs."""
    count = request.preferences.size
    if request.candidates.element_type == ABSENT:
        return _needs_copy(request) * count + _count_solver_words(settings, count, settings.group_count)
    scratch_words = count * (HASH_WORDS_PER_ITEM if settings.group_count else 1)
    solver_words = _count_solver_words(settings, count, min(settings.group_count, count))
    return _count_array_words(settings, count) + max(solver_words, scratch_words)


@jit_subroutine
def solve_request(settings: Settings, revenues: RawVector, request: Request, memory: Memory) -> tuple[int, float]:
    """Return the size of the optimal set of a supported request, or NOT_SOLVED, and its revenue."""
    if request.candidates.element_type == ABSENT:
        return _solve_catalog(settings, revenues, request, memory)
    count = request.candidates.size
    should_screen = (
        settings.can_screen
        and (request.are_utilities or get_address(settings.revenue_codes) != 0)
        and request.revenues.element_type == ABSENT
        and count >= _MIN_SCREENED_COUNT + _MIN_SCREENED_PER_CAPACITY * settings.capacity
    )
    while True:
        size, revenue = _solve_candidates(settings, revenues, request, memory, should_screen)
        if size != NOT_SOLVED or not should_screen:
            return size, revenue
        should_screen = False


@jit_force_inline
def _is_optional_vector(vector: RawVector, element_type: int, size: int) -> bool:
    return vector.element_type == ABSENT or (vector.element_type == element_type and vector.size == size)


@jit_force_inline
def _needs_copy(request: Request) -> bool:
    return request.are_utilities or request.preferences.element_type == FLOAT32


@jit_force_inline
def _count_array_words(settings: Settings, count: int) -> int:
    """Count the words that hold the values of `count` candidates."""
    has_constraints = (settings.forced_count | settings.group_count) != 0
    return count * (_CANDIDATE_ARRAY_COUNT + has_constraints * _CONSTRAINT_ARRAY_COUNT)


@jit_subroutine
def _solve_catalog(settings: Settings, revenues: RawVector, request: Request, memory: Memory) -> tuple[int, float]:
    """Solve a request with one preference per item of the catalog."""
    count = revenues.size
    available = make_pointer(request.available.address, np.uint8)
    if request.available.size:
        for index in range(settings.forced_count):
            if not available[settings.forced[index]]:
                return NOT_SOLVED, 0.0

    weights = make_pointer(request.preferences.address, np.float64)
    workspace = memory.workspace
    if _needs_copy(request):
        weights = as_floats(workspace)
        workspace = offset_pointer(workspace, count)
        copy_weights(request.preferences, request.are_utilities, weights)
    eligibility = Eligibility(
        available=available,
        mask_size=request.available.size,
        forced=settings.forced,
        forced_count=settings.forced_count,
        groups=settings.groups,
        group_capacities=settings.group_capacities,
        group_count=settings.group_count,
    )
    problem = _build_problem(settings, make_pointer(revenues.address, np.float64), weights, count, eligibility)
    return _solve_problem(problem, settings.effects, workspace, make_null_pointer(np.int64), memory)


@jit_subroutine
def _solve_candidates(
    settings: Settings, catalog_revenues: RawVector, request: Request, memory: Memory, should_screen: bool
) -> tuple[int, float]:
    """Solve a request with one preference per candidate.

    Repeated candidates are solved as distinct items. If the solution has no repeat, then it has each item's highest
    preference, and is optimal. A request whose solution has one is declined.
    """
    count = request.candidates.size
    prefetch_vector(request.preferences)
    items = memory.workspace
    if not copy_indices(request.candidates, catalog_revenues.size, items):
        return NOT_SOLVED, 0.0
    weights = as_floats(offset_pointer(items, count))
    revenues = offset_pointer(weights, count)
    constraint_arrays = offset_pointer(items, _CANDIDATE_ARRAY_COUNT * count)
    workspace = offset_pointer(items, _count_array_words(settings, count))

    catalog_values = make_pointer(catalog_revenues.address, np.float64)
    screen = Screen(count, 0.0, 0.0)
    if should_screen:
        estimated = _build_problem(settings, revenues, weights, count, make_default_eligibility())
        screen = _screen_request(settings, catalog_values, request, estimated, items, workspace)
        count = screen.kept_count
    else:
        copy_weights(request.preferences, request.are_utilities, weights)
    has_request_revenues = request.revenues.element_type != ABSENT
    if has_request_revenues:
        copy_weights(request.revenues, False, revenues)
    if request.available.size:
        count = _remove_unavailable(make_pointer(request.available.address, np.uint8), items, weights, revenues, count)
    if not has_request_revenues:
        gather_values(catalog_values, items, count, revenues)

    if count < settings.min_size or (
        settings.forced_count and not find_forced(settings, items, count, constraint_arrays)
    ):
        return NOT_SOLVED, 0.0
    eligibility = make_default_eligibility()
    if (settings.forced_count or settings.group_count) and count:
        eligibility = _gather_eligibility(settings, items, count, constraint_arrays, workspace)
    problem = _build_problem(settings, revenues, weights, count, eligibility)
    bitmasks = make_null_pointer(np.int64)
    if should_screen and 0 < count <= _MAX_WARM_START_BLOCKS * BLOCK_SIZE:
        bitmasks = allocate_stack(_WARM_START_WORDS)
        write_warm_start(screen, count, bitmasks)
    size, revenue = _solve_problem(problem, settings.effects, workspace, bitmasks, memory)
    chosen = memory.items
    if size == NOT_SOLVED or (
        should_screen and not is_screen_safe(screen, problem, chosen, size, settings.capacity, revenue)
    ):
        return NOT_SOLVED, 0.0

    gather_values(items, chosen, size, chosen)
    if get_address(settings.effects):
        gather_values(items, memory.ranking, size, memory.ranking)
    is_distinct = sort_solution(chosen, memory.contributions, size, workspace)
    # In these cases, the best copy of a repeated candidate need not be the one with the highest preference.
    if is_distinct and (
        settings.min_size or has_request_revenues or (get_address(settings.effects) and not settings.can_screen)
    ):
        is_distinct = count_occurrences(chosen, size, items, count) == size
    return size if is_distinct else NOT_SOLVED, revenue


@jit_subroutine
def _screen_request(
    settings: Settings, revenues: Pointer, request: Request, estimated: Problem, items: Pointer, workspace: Pointer
) -> Screen:
    """Compact `items` to the candidates that remain, and write their exact weights to `estimated.weights`."""
    count = estimated.item_count
    weights = estimated.weights
    revenue_ratio = estimate_revenues(settings.revenue_codes, revenues, items, count, estimated.revenues)
    weight_ratio = estimate_weights(request.preferences, request.are_utilities, weights)
    available = make_pointer(request.available.address, np.uint8)
    for i in range(count if request.available.size else 0):
        weights[i] *= available[items[i]] != 0
    screen = screen_candidates(estimated, settings.effects, revenue_ratio, weight_ratio, workspace, kept=workspace)

    gather_values(items, workspace, screen.kept_count, items)
    # Exponentiating in place would not vectorize.
    utilities = estimated.revenues
    target = utilities if request.are_utilities else weights
    if request.preferences.element_type == FLOAT32:
        gather_values(make_pointer(request.preferences.address, np.float32), workspace, screen.kept_count, target)
    else:
        gather_values(make_pointer(request.preferences.address, np.float64), workspace, screen.kept_count, target)
    if request.are_utilities:
        fill_weights(utilities, weights, screen.kept_count)
    return screen


@jit_subroutine
def _count_solver_words(settings: Settings, count: int, group_count: int) -> int:
    """Count the words of workspace that the solver or `screen_candidates` needs."""
    capacity = min(settings.capacity, count)
    page_words = count_page_words_compiled(capacity) if get_address(settings.effects) else 0
    buffer_words = count_buffer_words_compiled(compute_buffer_capacity_compiled(count, capacity), group_count)
    return capacity + page_words + buffer_words


@jit_subroutine
def _remove_unavailable(available: Pointer, items: Pointer, weights: Pointer, revenues: Pointer, count: int) -> int:
    """Compact the arrays in place, and return their new length. An invalid weight stays, for the solver to detect."""
    kept_count = 0
    for i in range(count):
        item = items[i]
        weight = weights[i]
        items[kept_count] = item
        weights[kept_count] = weight
        revenues[kept_count] = revenues[i]
        kept_count += (available[item] != 0) | (not 0 <= weight <= MAX_WEIGHT)
    return kept_count


@jit_subroutine
def _gather_eligibility(
    settings: Settings, items: Pointer, count: int, constraint_arrays: Pointer, scratch: Pointer
) -> Eligibility:
    """Return the constraints on the candidates `items`. `constraint_arrays` starts with the forced positions."""
    groups = offset_pointer(constraint_arrays, count)
    capacities = offset_pointer(groups, count)
    group_count = 0
    if settings.group_count:
        gather_values(settings.groups, items, count, groups)
        group_count = renumber_groups(settings, groups, count, capacities, scratch)
    available = make_null_pointer(np.uint8)
    return Eligibility(available, 0, constraint_arrays, settings.forced_count, groups, capacities, group_count)


@jit_force_inline
def _build_problem(
    settings: Settings, revenues: Pointer, weights: Pointer, count: int, eligibility: Eligibility
) -> Problem:
    capacity = min(settings.capacity, count)
    return Problem(
        revenues, weights, count, capacity, settings.min_size, settings.no_purchase, eligibility, are_utilities=False
    )


@jit_subroutine
def _solve_problem(
    problem: Problem, effects: Pointer, workspace: Pointer, bitmasks: Pointer, memory: Memory
) -> tuple[int, float]:
    contributions = as_floats(memory.contributions)
    rescaled = False
    if get_address(effects):
        solution = solve_ranking(
            problem, effects, workspace, memory.ranking, memory.items, contributions, bitmasks, rescaled
        )
    else:
        solution = solve_assortment(problem, workspace, memory.items, contributions, bitmasks, rescaled)
    status, size, revenue = solution
    return size if status == SOLVED else NOT_SOLVED, revenue
