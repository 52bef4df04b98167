"""Recognize count rules on disjoint or nested sets: a laminar family, which is stored as a tree."""

from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils.checks import BoolArray, IntArray
from fastmnl.optimization.branch_and_bound.constraints import ConstraintSet
from fastmnl.optimization.constraints.rules import CheckedRule, round_limits

ROOT = 0
"""The set of all free items, whose limits are `min_size` and `capacity`."""
_NO_PARENT = -1
_MAX_MEMBER_COUNT = 20_000_000
"""The maximum total size of the sets, which bounds the memory use."""


class LaminarFamily(NamedTuple):
    """Limits on the number of free items in each set. Any two sets are disjoint, or one contains the other."""

    free: IntArray
    forced: IntArray
    leaves: IntArray  # shape (item_count,): the smallest set of each free item
    order: IntArray  # the sets of the tree, each after its parent
    parents: IntArray  # shape (set_count,)
    starts: IntArray  # shape (set_count + 1,): the cumulative sizes of the sets
    limits: IntArray  # shape (2, set_count): the lower and upper limits, minus the forced items
    is_exact: bool  # False if a rule was omitted, so that the family is a relaxation


def build_laminar_family(conditions: ConstraintSet) -> LaminarFamily:
    """Insert the sets of the count rules from the largest to the smallest, and omit those that cross an earlier one."""
    is_free = conditions.available.copy()
    is_free[conditions.forced] = False
    member_lists, size_lists = [np.arange(is_free.size)], [np.array([is_free.size])]
    lower, upper = [np.array([conditions.min_size], float)], [np.array([conditions.capacity], float)]
    member_count = 0
    for rule in conditions.rules:
        if rule.is_count and member_count <= _MAX_MEMBER_COUNT:
            rule_members, rule_sizes = _list_members(rule)
            member_count += rule_members.size
            member_lists.append(rule_members)
            size_lists.append(rule_sizes)
            lower.append(rule.at_least)
            upper.append(rule.at_most)
    members, sizes = np.concatenate(member_lists), np.concatenate(size_lists)
    limits = round_limits(np.array([np.concatenate(lower), np.concatenate(upper)]))
    if not is_free.all():
        sets, is_kept = np.repeat(np.arange(sizes.size), sizes), is_free[members]
        limits -= np.bincount(sets[conditions.available[members] & ~is_kept], minlength=sizes.size)
        members, sizes = members[is_kept], np.bincount(sets[is_kept], minlength=sizes.size)

    is_binding = (limits[0] > 0) | (limits[1] < sizes)
    is_binding[ROOT] = True
    order = np.flatnonzero(is_binding)
    order = order[np.argsort(-sizes[order], kind="stable")]
    starts = np.concatenate([[0], sizes.cumsum()])
    leaves, parents = np.full(is_free.size, ROOT), np.full(sizes.size, ROOT)
    _link_sets(order[1:], starts, members, leaves, parents)
    nested = order[parents[order] != _NO_PARENT]
    is_exact = nested.size == order.size and len(member_lists) == 1 + len(conditions.rules)
    counts = limits.clip(-1, is_free.size + 1).astype(np.int64)
    return LaminarFamily(np.flatnonzero(is_free), conditions.forced, leaves, nested, parents, starts, counts, is_exact)


def find_sets_with_minimum(family: LaminarFamily) -> BoolArray:
    """Return whether each set or one of its ancestors has a positive lower limit, shape (set_count,)."""
    has_minimum = family.limits[0] > 0
    _propagate_to_children(family.order, family.parents, has_minimum)
    return has_minimum


def _list_members(rule: CheckedRule) -> tuple[IntArray, IntArray]:
    """Return the items that `rule` counts, sorted by group, and their number in each group."""
    (members,) = rule.amounts.nonzero()
    if rule.groups is None:
        return members, np.array([members.size])
    groups = rule.groups[members]
    return members[groups.argsort()], np.bincount(groups, minlength=rule.at_most.size)


@jit_no_allocation
def _link_sets(order: IntArray, starts: IntArray, members: IntArray, leaves: IntArray, parents: IntArray) -> None:
    """A set crosses no larger set if and only if all its members have the same leaf, which is then its parent."""
    for index in order:
        items = members[starts[index] : starts[index + 1]]
        parent = leaves[items[0]] if items.size else ROOT
        for item in items:
            if leaves[item] != parent:
                parent = _NO_PARENT
                break
        parents[index] = parent
        if parent != _NO_PARENT:
            for item in items:
                leaves[item] = index


@jit_no_allocation
def _propagate_to_children(order: IntArray, parents: IntArray, flags: BoolArray) -> None:
    for index in order:
        flags[index] |= flags[parents[index]]
