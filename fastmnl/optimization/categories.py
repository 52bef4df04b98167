"""Plan a separate assortment for each category of one catalog: `optimize_categories`."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastmnl._utils.errors import InputError, InputTypeError, warn_caller
from fastmnl._utils.executors import AnyExecutor, TaskProgress, map_tasks
from fastmnl._utils.keyed_results import KeyedResults
from fastmnl._utils.typing import TableSource
from fastmnl.data.catalog import Catalog, as_catalog
from fastmnl.data.categories import match_keys, split_catalog
from fastmnl.io.columns import as_column_names
from fastmnl.io.names import ABSENT, Names, contains_names
from fastmnl.io.table import find_codes
from fastmnl.io.table_types import is_table
from fastmnl.models.demand import Demand
from fastmnl.optimization.api import optimize
from fastmnl.optimization.constraints.rules import as_rule_list
from fastmnl.optimization.named import NamedAssortment
from fastmnl.optimization.stability.arguments import check_stability_type


class CategoryPlans(KeyedResults[NamedAssortment]):
    """The result of `optimize_categories`: a read-only mapping from each category, as text, to its `NamedAssortment`.

    Attributes
    ----------
    by : the name of the column with the categories.
    failures : the error message of each category that has no assortment.

    Examples
    --------
    >>> list(fastmnl.optimize_categories("examples/catalog.csv", capacity=1, by="kind").to_dict())
    ['kind', 'item', 'revenue', 'weight', 'probability']
    """


def optimize_categories(
    catalog: TableSource,
    demands: Mapping[str, Demand] | None = None,
    capacity: int | Mapping[Any, int] | None = None,
    *,
    by: str | None = None,
    executor: AnyExecutor | None = None,
    threads: int | None = None,
    progress: TaskProgress = None,
    **options: object,
) -> CategoryPlans:
    """Run `optimize` on each category of a catalog. A category that fails does not stop the others.

    Parameters
    ----------
    catalog : a `Catalog`, or any source for `read_catalog`, with the column `by`.
    demands : the result of `fit_demands`, or a dict of a `Demand` per category. By default, the catalog's own columns.
    capacity : the maximum number of items in each category, or a dict by category where the key None sets the default.
    by : the column with the categories. By default that of `demands`, or else category.
    executor, threads, progress : as for `fit_demands`.
    options : the other keyword arguments of `optimize`, with items, groups and columns by name. Each category gets the
        names that it has. The previous plan of a `Stability` may be an earlier result, or a table with the column `by`.

    Returns
    -------
    `CategoryPlans`. Each failure is also a warning. If every category fails, the first error is raised instead.

    Examples
    --------
    >>> fastmnl.optimize_categories("examples/catalog.csv", capacity=1, by="kind")["green"].names
    ['Matcha']
    """
    if unknown := options.keys() - inspect.signature(optimize).parameters:
        raise InputTypeError(f"optimize has no keyword {min(unknown)!r}")
    if not isinstance(demands, Mapping | None):
        raise InputTypeError(f"demands is a {type(demands).__name__}, but must have a demand for each category")
    by = by or getattr(demands, "by", "category")
    catalog = as_catalog(catalog, ladder=True)
    parts = split_catalog(catalog, by)
    capacities: dict[Any, Any] = dict(capacity) if isinstance(capacity, Mapping) else {None: capacity}
    Names(parts).require_indices("capacity", [str(key) for key in capacities if key is not None])
    default_capacity = capacities.pop(None, None)
    capacities = match_keys(parts, capacities)
    models, reasons = match_keys(parts, demands or {}), match_keys(parts, getattr(demands, "failures", {}))
    tasks: dict[str, Any] = {}
    for key, part_options in _split_options(catalog, by, parts, options).items():
        problem = None if demands is None or key in models else reasons.get(key, "it is not in the log")
        tasks[key] = parts[key], models.get(key), capacities.get(key, default_capacity), part_options, problem
    results = map_tasks(_optimize_category, tasks, executor, threads, progress, "Optimizing")
    return CategoryPlans(by, results.values, results.report_failures(by))


def _optimize_category(task: tuple[Catalog, Demand | None, int | None, dict[str, Any], str | None]) -> NamedAssortment:
    catalog, demand, capacity, options, problem = task
    if problem is not None:
        raise InputError(f"it has no demand: {problem}")
    if options.get("groups") is None and all(rule.per is None for rule in options["rules"]):
        catalog.table.require_distinct(catalog.rows.require_column("item"))
    return optimize(catalog, demand, capacity, **options)


def _split_options(catalog: Catalog, by: str, parts: dict[str, Catalog], options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` for each category, with only the item names and group names that it has."""

    def select_names(names: Any, keyword: str, part: Catalog, column_name: str = "item") -> list[str]:
        if not contains_names(names) and np.size(names):
            raise InputTypeError(f"{keyword} must hold names, as strings, because each category has its own rows")
        names = as_column_names(names)
        catalog.table.require_codes(catalog.rows.require_column(column_name), names, keyword)
        codes = find_codes(part.table.read_labels(part.rows.require_column(column_name)), names)
        return [name for name, code in zip(names, codes, strict=True) if code != ABSENT]

    def select_limits(limits: Any, column_name: Any, part: Catalog) -> Any:
        if not (isinstance(limits, Mapping) and isinstance(column_name, str)):
            return limits
        names = select_names([str(name) for name in limits if name is not None], "group_limit", part, column_name)
        return {name: limit for name, limit in limits.items() if name is None or str(name) in names}

    rules, stability = as_rule_list(options.get("rules")), options.get("stability")
    previous: Any = None if stability is None else check_stability_type(stability).previous
    if isinstance(previous, CategoryPlans):
        previous = match_keys(parts, previous)
    elif is_table(previous):
        plan = as_catalog(previous, ladder=True)
        previous = match_keys(parts, split_catalog(plan, by))
    split = {}
    for key, part in parts.items():
        split[key] = changed = options | {
            "group_limits": select_limits(options.get("group_limits"), options.get("groups"), part),
            "rules": [
                replace(
                    rule,
                    **{side: select_limits(getattr(rule, side), rule.per, part) for side in ("at_most", "at_least")},
                )
                for rule in rules
            ],
        }
        for keyword in ("include", "available"):
            if options.get(keyword) is not None:
                changed[keyword] = select_names(options[keyword], keyword, part)
        if changed.get("available") == []:
            changed["available"] = np.zeros(len(part), np.bool_)
        if isinstance(previous, dict):
            if key not in previous:
                warn_caller(f"{key}: the previous plan has no rows for it, so its current items are used")
            changed["stability"] = replace(options["stability"], previous=previous.get(key))
        elif previous is not None:
            changed["stability"] = replace(options["stability"], previous=select_names(previous, "previous", part))
    return split
