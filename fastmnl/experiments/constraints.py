"""Forced items and per-group cardinality constraints, which hold for every offered and recommended assortment."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Annotated, Any, NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl.experiments.inputs import ItemSet
from fastmnl.experiments.item_names import resolve_indices
from fastmnl.io.names import ABSENT, Indices, Names
from fastmnl.io.state.archive import Arrays
from fastmnl.io.state.schema import Key, deserialize_fields
from fastmnl.optimization.constraints.cardinality import NO_INTEGERS, check_available, check_constraints
lazy from fastmnl.optimization.constraints.named import resolve_constraints

_NO_LIMIT = 2**62


class OfferConstraints(NamedTuple):
    include: Annotated[IntArray, Key("include")] = NO_INTEGERS
    groups: Annotated[IntArray, Key("groups", checks.check_integers)] = NO_INTEGERS
    """Shape (item_count,): each item's index into `limits`. Empty without groups."""
    limits: Annotated[IntArray, Key("group_limits", checks.check_integers)] = NO_INTEGERS
    labels: Annotated[Sequence[str], Key("labels")] = ()
    """Shape (group_count,): the group names."""
    default_limit: Annotated[int, Key("default_limit", checks.check_count)] = _NO_LIMIT
    """The limit of a group that new items introduce."""
    column: Annotated[str | None, Key("column")] = None
    """The name of the catalog's group column."""

    @property
    def is_constrained(self) -> bool:
        return bool(self.include.size or self.groups.size)

    def get_forced_items(self, available: BoolArray) -> IntArray:
        """Return the included items that are available. An unavailable one is not forced until it is restored."""
        return self.include[available[self.include]] if self.include.size else self.include

    def get_remaining_limits(self, forced: IntArray) -> IntArray:
        """Return each group's limit minus its forced items."""
        return self.limits - np.bincount(self.groups[forced], minlength=self.limits.size)

    def get_solver_keywords(self, available: BoolArray) -> dict[str, Any]:
        """Return the constraints as keyword arguments of `optimize`."""
        keywords: dict[str, Any] = {"available": available}
        if self.include.size:
            keywords["include"] = self.get_forced_items(available)
        if self.groups.size:
            keywords |= {"groups": self.groups, "group_limits": self.limits}
        return keywords

    def append_items(self, added_count: int, groups: Any) -> OfferConstraints:
        """Return the constraints with `added_count` more items. Items without a group are unconstrained."""
        if not self.groups.size:
            if groups is not None:
                raise InputError("groups is given, but the experiment has no group_limits")
            return self
        item_labels = [""] * added_count if groups is None else [str(label) for label in np.atleast_1d(groups).tolist()]
        checks.check_same_length("groups", len(item_labels), "revenues", added_count)
        distinct = list(dict.fromkeys(item_labels))
        new_labels = list(compress(distinct, Names(self.labels).find_indices(distinct) == ABSENT))
        labels = (*self.labels, *new_labels)
        new_limits = np.array([self.default_limit if label else _NO_LIMIT for label in new_labels], np.int64)
        item_groups = np.append(self.groups, Names(labels).find_indices(item_labels))
        return self._replace(groups=item_groups, limits=np.append(self.limits, new_limits), labels=labels)


def read_constraints(items: ItemSet, capacity: int, include: Any, groups: Any, group_limits: Any) -> OfferConstraints:
    """Validate the constraint keywords that `Experiment` shares with `optimize`."""
    item_count = items.revenues.size
    include = list(dict.fromkeys(include)) if isinstance(include, list) else include
    forced = NO_INTEGERS if include is None else np.sort(resolve_indices("include", include, items.keys, item_count))
    groups = items.align_values(groups, "groups")
    column = groups if isinstance(groups, str) else None
    default_limit: Any = group_limits.get(None) if isinstance(group_limits, Mapping) else group_limits
    if column is not None:
        if items.catalog is None:
            raise InputTypeError(f"groups names the column {column!r}, but revenues is not a catalog")
        by_index = resolve_constraints(items.catalog, Indices(forced), None, column, group_limits)
        groups = by_index["groups"]
        group_limits = by_index["group_limits"]

    constraints = check_constraints(item_count, capacity, include=forced, groups=groups, group_limits=group_limits)
    check_available(items.available, item_count, forced)
    if not constraints.groups.size:
        return OfferConstraints(forced)
    group_indices = constraints.groups.copy()
    limits = constraints.group_capacities + np.bincount(
        group_indices[forced], minlength=constraints.group_capacities.size
    )
    if column is not None and items.catalog is not None:
        labels = items.catalog.read_groups(items.catalog.rows.require_column(column)).get_names()
    else:
        group_ids = np.arange(limits.size)
        group_ids[group_indices] = groups
        labels = [str(group_id) for group_id in group_ids.tolist()]
    has_default = default_limit is not None and np.ndim(default_limit) == 0
    default_limit = int(default_limit) if has_default else _NO_LIMIT
    return OfferConstraints(forced, group_indices, limits, labels, default_limit, column)


def restore_constraints(fields: dict[str, Any], arrays: Arrays, item_count: int, capacity: int) -> OfferConstraints:
    rules = deserialize_fields(OfferConstraints, {**arrays, **fields})
    include = checks.check_indices("include", rules.include, item_count)
    checks.check_same_length("labels", len(rules.labels), "group_limits", rules.limits.size)
    by_group: dict[str, Any] = {"groups": rules.groups, "group_limits": rules.limits} if rules.groups.size else {}
    check_constraints(item_count, capacity, include=include, **by_group)
    return rules._replace(include=include)
