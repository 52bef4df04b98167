"""Validate and solve constrained problems without the Python interpreter, for C and for users' Numba code."""

from typing import NamedTuple

from fastmnl._jit.decorators import jit_subroutine
from fastmnl._jit.intrinsics import Pointer, get_address, offset_pointer
from fastmnl.optimization.mnl.standalone import (
    BAD_GROUP,
    BAD_INCLUDE,
    INFEASIBLE,
    OK,
    Positions,
    count_workspace_words,
    solve_with_rescaling,
)
from fastmnl.optimization.mnl.structs import Eligibility, Problem


class RawConstraints(NamedTuple):
    """An unvalidated `struct fastmnl_constraints`. The counts are at least 0."""

    available: Pointer  # or null
    include: Pointer
    include_count: int
    groups: Pointer
    group_limits: Pointer
    group_count: int
    min_size: int


@jit_subroutine
def count_constrained_workspace_words(item_count: int, capacity: int, group_count: int) -> int:
    """Count the 8-byte words for `solve_constrained`: forced items, group capacities and the solver's workspace."""
    max_forced_count = capacity if capacity < item_count else item_count
    return max_forced_count + group_count + count_workspace_words(item_count, capacity, group_count)


@jit_subroutine
def solve_constrained(
    revenues: Pointer,
    weights: Pointer,
    item_count: int,
    capacity: int,
    constraints: RawConstraints,
    positions: Positions,
    workspace: Pointer,
    items: Pointer,
) -> tuple[int, int, float]:
    """Validate `constraints`, then call `solve_with_rescaling`."""
    capacity = capacity if capacity < item_count else item_count
    forced = workspace
    group_capacities = offset_pointer(forced, capacity)
    solver_space = offset_pointer(group_capacities, constraints.group_count)
    status = _sort_forced_items(constraints, item_count, capacity, forced, flags=solver_space)
    if status == OK and constraints.group_count:
        status = _fill_group_capacities(constraints, item_count, group_capacities)
    if status == OK and constraints.min_size > capacity:
        status = INFEASIBLE
    if status != OK:
        return status, 0, 0.0

    eligibility = Eligibility(
        available=constraints.available,
        mask_size=item_count if get_address(constraints.available) else 0,
        forced=forced,
        forced_count=constraints.include_count,
        groups=constraints.groups,
        group_capacities=group_capacities,
        group_count=constraints.group_count,
    )
    no_purchase = 1.0
    problem = Problem(
        revenues, weights, item_count, capacity, constraints.min_size, no_purchase, eligibility, are_utilities=False
    )
    return solve_with_rescaling(problem, positions, solver_space, items)


@jit_subroutine
def _sort_forced_items(
    constraints: RawConstraints, item_count: int, capacity: int, forced: Pointer, flags: Pointer
) -> int:
    """Validate `include`, and write it to `forced` in ascending order. `flags` is scratch, shape (item_count,)."""
    ascending = True
    previous = -1
    for index in range(constraints.include_count):
        item = constraints.include[index]
        if not 0 <= item < item_count:
            return BAD_INCLUDE
        if get_address(constraints.available) and not constraints.available[item]:
            return INFEASIBLE
        ascending &= item > previous
        previous = item
    if constraints.include_count > capacity:
        return INFEASIBLE
    if ascending:
        for index in range(constraints.include_count):
            forced[index] = constraints.include[index]
        return OK

    for item in range(item_count):
        flags[item] = False
    for index in range(constraints.include_count):
        flags[constraints.include[index]] = True
    distinct_count = 0
    for item in range(item_count):
        if flags[item]:
            forced[distinct_count] = item
            distinct_count += 1
    return OK if distinct_count == constraints.include_count else BAD_INCLUDE


@jit_subroutine
def _fill_group_capacities(constraints: RawConstraints, item_count: int, group_capacities: Pointer) -> int:
    """Validate the groups, and write each limit minus its forced items to `group_capacities`."""
    valid = True
    for item in range(item_count):
        valid &= (constraints.groups[item] >= 0) & (constraints.groups[item] < constraints.group_count)
    for group in range(constraints.group_count):
        group_capacities[group] = constraints.group_limits[group]
        valid &= group_capacities[group] >= 0
    if not valid:
        return BAD_GROUP
    for index in range(constraints.include_count):
        group = constraints.groups[constraints.include[index]]
        if group_capacities[group] == 0:
            return INFEASIBLE
        group_capacities[group] -= 1
    return OK
