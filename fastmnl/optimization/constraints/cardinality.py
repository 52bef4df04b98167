"""Validate cardinality constraints, forced items, group limits and availability, and convert them for the kernels."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, IntArray
from fastmnl._utils.errors import InfeasibleError, InputError
from fastmnl.optimization.mnl.structs import compute_buffer_capacity, count_buffer_words

NO_INTEGERS = np.empty(0, dtype=np.int64)
ALL_AVAILABLE = np.empty(0, dtype=np.bool_)
"""Kernels read an empty mask as one that is True everywhere."""

_MAX_EXTRA_GROUP_COUNT = 1000
"""Group labels serve as indices up to twice the number of items plus this. Larger ones are renumbered."""


class Constraints(NamedTuple):
    """The validated constraints that all customers share. An empty array means no constraint of that kind."""

    capacity: int  # at most the number of items
    min_size: int
    forced: IntArray  # the items of `include`, ascending
    groups: IntArray  # each item's index into `group_capacities`
    group_capacities: IntArray  # each group's limit minus its forced items
    buffer_word_count: int  # the 8-byte words of workspace that the solver needs


def check_constraints(
    item_count: int,
    capacity: int | None,
    min_size: int = 0,
    include: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    group_limits: ArrayLike | None = None,
) -> Constraints:
    """Validate these arguments of `optimize`, individually and for mutual consistency."""
    if capacity is not None and (type(capacity) is not int or capacity < 0):
        capacity = checks.check_count("capacity", capacity)
    max_size = item_count if capacity is None or capacity > item_count else capacity
    ungrouped = groups is None and group_limits is None
    if ungrouped and include is None and type(min_size) is int and min_size == 0:
        return _build_capacity_constraint(item_count, max_size)

    if type(min_size) is not int or min_size < 0 or min_size > max_size:
        min_size = checks.check_count("min_size", min_size)
    if min_size > max_size:
        reason = f"capacity is {capacity}" if max_size < item_count else f"there are only {item_count} items"
        raise InfeasibleError(f"min_size is {min_size}, but {reason}")

    forced = NO_INTEGERS
    if include is not None:
        forced = checks.check_indices("include", include, item_count).copy()
        forced.sort()
        if forced.size > max_size:
            raise InfeasibleError(f"include holds {forced.size} items, but capacity is {capacity}")

    group_indices = group_capacities = NO_INTEGERS
    if not ungrouped:
        group_indices, group_capacities = _check_groups(item_count, groups, group_limits, forced)
    word_count = _count_workspace_words(item_count, max_size, group_capacities.size)
    return Constraints(max_size, min_size, forced, group_indices, group_capacities, word_count)


def resize_constraints(constraints: Constraints, item_count: int, capacity: int) -> Constraints:
    """Return `constraints` with another `capacity`, which is at most `item_count` and fits the required items."""
    word_count = _count_workspace_words(item_count, capacity, constraints.group_capacities.size)
    return constraints._replace(capacity=capacity, buffer_word_count=word_count)


def check_available(
    available: ArrayLike, item_count: int, forced: IntArray, ndim: int | tuple[int, ...] = 1
) -> BoolArray:
    """Return a mask, shape (item_count,) or (customer_count, item_count), that allows every forced item."""
    mask = checks.check_mask("available", available, ndim)
    checks.check_same_length("available", mask.shape[-1], "revenues", item_count)
    if forced.size and not mask[..., forced].all():
        *row, index = np.argwhere(~mask[..., forced])[0]
        position = ", ".join(map(str, [*row, forced[index]]))
        raise InfeasibleError(f"available[{position}] is False, but must be True, because include holds that item")
    return mask


@lru_cache(maxsize=1024)
def _build_capacity_constraint(item_count: int, capacity: int) -> Constraints:
    """Build the most common case. It is cached, because it takes a large part of a small solve's time."""
    return Constraints(
        capacity, 0, NO_INTEGERS, NO_INTEGERS, NO_INTEGERS, _count_workspace_words(item_count, capacity, group_count=0)
    )


@lru_cache(maxsize=1024)
def _count_workspace_words(item_count: int, capacity: int, group_count: int) -> int:
    return count_buffer_words(compute_buffer_capacity(item_count, capacity), group_count)


def _check_groups(
    item_count: int, groups: ArrayLike | None, group_limits: Any, forced: IntArray
) -> tuple[IntArray, IntArray]:
    """Return each item's group index, and each group's capacity that remains after the forced items."""
    if groups is None or group_limits is None:
        raise InputError("groups and group_limits go together, but only one of them was given")
    labels = checks.check_integers("groups", groups, minimum=None)
    checks.check_same_length("groups", labels.size, "revenues", item_count)
    minimum, maximum = _find_label_range(labels)
    if minimum < 0:
        checks.check_elements("groups", labels, labels >= 0, "at least 0")

    group_indices = labels
    if type(group_limits) is int or np.ndim(group_limits) == 0:
        group_count = maximum + 1
        if group_count > 2 * item_count + _MAX_EXTRA_GROUP_COUNT:
            distinct, group_indices = np.unique(labels, return_inverse=True)
            group_count = distinct.size
        capacities = np.empty(group_count, dtype=np.int64)
        capacities.fill(checks.check_count("group_limits", group_limits))
    elif hasattr(group_limits, "iloc"):
        group_indices = _find_group_indices(labels, group_limits.index)
        capacities = checks.check_integers("group_limits", group_limits).copy()
    else:
        capacities = checks.check_integers("group_limits", group_limits).copy()
        if maximum >= capacities.size:
            checks.check_elements(
                "groups", labels, labels < capacities.size, f"below the number of group_limits, {capacities.size}"
            )
    if forced.size:
        _subtract_forced_items(capacities, group_indices[forced], labels[forced])
    return group_indices, capacities


def _find_group_indices(groups: IntArray, labels: Any) -> IntArray:
    """Return the index of each item's group among `labels`, the index of a Series of limits."""
    if not labels.is_unique:
        raise InputError("group_limits repeats labels")
    indices = np.asarray(labels.get_indexer(groups), np.int64)
    checks.check_elements("groups", groups, indices >= 0, "a label of group_limits")
    return indices


def _subtract_forced_items(capacities: IntArray, forced_groups: IntArray, forced_labels: IntArray) -> None:
    """Decrement `capacities` in place, once for each forced item of the group."""
    np.subtract.at(capacities, forced_groups, 1)
    is_exceeded = capacities[forced_groups] < 0
    if is_exceeded.any():
        first = is_exceeded.argmax()
        label = forced_labels[first]
        forced_count = np.count_nonzero(forced_labels == label)
        limit = forced_count + capacities[forced_groups[first]]
        raise InfeasibleError(f"include holds {forced_count} items of group {label}, but group_limits allows {limit}")


@jit_no_allocation
def _find_label_range(labels: IntArray) -> tuple[int, int]:
    """Return min(0, minimum label) and max(-1, maximum label), in one pass."""
    minimum = 0
    maximum = -1
    for i in range(labels.size):
        minimum = min(minimum, labels[i])
        maximum = max(maximum, labels[i])
    return minimum, maximum
