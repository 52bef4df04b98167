"""Resolve item, group and column names in constraints to the arrays that the solvers take."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_option
from fastmnl.data.catalog import Catalog
from fastmnl.io.columns import as_column_names
from fastmnl.io.names import ABSENT, contains_names, resolve_integers
from fastmnl.optimization.constraints.rules import Grouping, Rule


def resolve_constraints(
    catalog: Catalog, include: Any, available: Any, groups: Any, group_limits: Any
) -> dict[str, Any]:
    """Return the keyword arguments of the same names for the array forms of `optimize` and `optimize_prices`."""
    catalog.check_single_store()
    mask = _resolve_availability(catalog, available)
    forced = None if include is None else resolve_rows(catalog, include, "include")
    if forced is not None and available is None:
        mask[forced] = catalog.relist().available[forced]
    if forced is not None and not mask[forced].all():
        row = forced[mask[forced].argmin()]
        problem = f"is passed to {format_option('include')}, but is not available"
        catalog.table.raise_cell_error(row, catalog.rows.require_column("item"), problem)
    if isinstance(groups, str):
        groups, group_limits = _resolve_group_limits(catalog, groups, group_limits, forced)
    return {
        "include": forced,
        "available": None if mask.all() else mask,
        "groups": catalog.align_values(groups, "groups"),
        "group_limits": group_limits,
    }


def resolve_rule(catalog: Catalog, rule: Rule) -> Rule:
    """Return `rule` with its column names replaced by arrays. Its default name refers to those columns."""
    changes: dict[str, Any] = {
        "amounts": catalog.align_values(rule.amounts, "amounts"),
        "per": catalog.align_values(rule.per, "per"),
    }
    subject = []
    if isinstance(rule.amounts, str):
        changes["amounts"] = read_amounts(catalog, rule.amounts)
        subject.append(repr(rule.amounts))
    if isinstance(rule.per, str):
        column_index = catalog.rows.require_column(rule.per)
        labels = catalog.read_groups(column_index)
        changes["per"] = Grouping(labels.get_names(), labels.codes)
        changes["at_most"] = _resolve_group_names(catalog, column_index, rule.at_most, "group_limit")
        changes["at_least"] = _resolve_group_names(catalog, column_index, rule.at_least, "group_min")
        subject.append(repr(rule.per))
    if subject and rule.name is None:
        changes["name"] = f"the rule on {' by '.join(subject)}"
    return replace(rule, **changes)


def read_amounts(catalog: Catalog, column_name: str) -> FloatArray:
    """Read a numeric or boolean (yes/no) column as floats."""
    column_index = catalog.rows.require_column(column_name)
    if catalog.table.is_numeric(column_index):
        return catalog.table.read_numbers(column_index)
    return catalog.table.read_quantities(column_index)


def _resolve_group_names(catalog: Catalog, column_index: int, limits: Any, keyword: str) -> Any:
    """Return `limits` with its group names replaced by their spelling in the column."""
    if hasattr(limits, "iloc"):
        limits = limits.to_dict()
    if not isinstance(limits, Mapping):
        return limits
    labels = catalog.read_groups(column_index)
    names = labels.get_names()
    resolved: dict[str | None, Any] = {None: limits.get(None)}
    for name, limit in limits.items():
        if name is not None:
            first_row = catalog.get_rows(str(name), keyword, column_index)[0]
            resolved[names[labels.codes[first_row]]] = limit
    return resolved


def resolve_rows(catalog: Catalog, items: Any, keyword: str) -> IntArray:
    """Return the row indices of `items`, which are names or indices."""
    if not contains_names(items):
        return checks.check_indices(keyword, _resolve_integer_items(catalog, items, keyword), len(catalog))
    indices = catalog.find_indices_among(as_column_names(items), keyword)
    rows = np.flatnonzero(indices != ABSENT)
    rows = rows[np.argsort(indices[rows], kind="stable")]
    repeats = np.flatnonzero(np.diff(indices[rows]) == 0)
    if repeats.size:
        problem = f"is passed to {format_option(keyword)}, but is on several rows"
        catalog.table.raise_cell_error(rows[repeats[0]], catalog.rows.require_column("item"), problem)
    return rows


def _resolve_integer_items(catalog: Catalog, items: Any, keyword: str) -> Any:
    rows = resolve_integers(keyword, items, len(catalog), catalog.find_rows, catalog.has_collisions)
    # Integers that are names are validated as names, because a name may occur on several rows.
    return items if rows is items else resolve_rows(catalog, catalog.get_names_at(np.atleast_1d(rows)), keyword)


def _resolve_availability(catalog: Catalog, available: Any) -> BoolArray:
    """Return the conjunction of the catalog's availability and `available`, a mask or a list of names.

    It may name discontinued items.
    """
    if available is None:
        return catalog.available
    if contains_names(available):
        mask = catalog.find_indices_among(as_column_names(available), "available") != ABSENT
    else:
        mask = checks.check_mask("available", catalog.align_values(available, "available"))
        checks.check_same_length("available", mask.size, catalog.table.source, len(catalog))
    return mask & catalog.relist().available


def _resolve_group_limits(
    catalog: Catalog, column_name: str, group_limits: Any, forced: IntArray | None
) -> tuple[IntArray, IntArray]:
    """Return each row's group and each group's limit. In a dict of limits, the key None sets the default."""
    if group_limits is None:
        raise InputError("groups and group_limits go together, but only one of them was given")
    column_index = catalog.rows.require_column(column_name)
    labels = catalog.read_groups(column_index)
    by_group = group_limits if isinstance(group_limits, Mapping) else {None: group_limits}
    limits = np.full(labels.count, checks.check_count("group_limits", by_group.get(None, len(catalog))))
    for name, limit in by_group.items():
        if name is not None:
            group = labels.codes[catalog.get_rows(str(name), "group_limit", column_index)[0]]
            limits[group] = checks.check_count(f"group_limits[{name!r}]", limit)
    if forced is not None:
        forced_counts = np.bincount(labels.codes[forced], minlength=labels.count)
        problem = f"has more items of {format_option('include')} than its limit"
        catalog.table.check_cells((forced_counts <= limits)[labels.codes], column_index, problem)
    return labels.codes, limits
