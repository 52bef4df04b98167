"""Assortments and prices for the stores of a chain: `optimize_stores`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.errors import FastmnlError, InputError, InputTypeError
from fastmnl._utils.executors import AnyExecutor, TaskProgress
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import GroupLimits, TableSource
from fastmnl.data.catalog import Catalog
from fastmnl.data.categories import match_keys, split_catalog
from fastmnl.data.schema import Schema
from fastmnl.io import columns
from fastmnl.optimization.adapter import ModelSource
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.constraints.rules import Rule
from fastmnl.optimization.pricing.bounds import PriceArguments, check_max_change
from fastmnl.optimization.pricing.rule_file import RuleSource, as_price_rules
from fastmnl.optimization.pricing.rules import KeepAssortment
from fastmnl.optimization.sample_average import sample_for_search
from fastmnl.optimization.stability.arguments import Stability, check_stability_type
from fastmnl.optimization.stopping_criteria import check_stopping_criteria
from fastmnl.optimization.stores.assembly import build_plan
from fastmnl.optimization.stores.category import CategoryPlan, Request, plan_category
from fastmnl.optimization.stores.inputs import StoreRules, read_catalog_or_log, read_zones, resolve_store_catalog
from fastmnl.optimization.stores.models import is_demand_mapping
from fastmnl.optimization.stores.options import DEFAULT_CHAIN_GAP, DEFAULT_WORK_PER_STORE
from fastmnl.optimization.stores.result import StorePlan
from fastmnl.optimization.stores.searches import Execution, allocate_budget


def optimize_stores(
    catalog: TableSource,
    demand: ModelSource | Mapping[Any, Any] = None,
    capacity: int | None = None,
    *,
    core_size: int | None = None,
    max_assortments: int | None = None,
    min_size: int = 0,
    include: Iterable[Any] | Mapping[Any, Any] | None = None,
    groups: str | None = None,
    group_limits: GroupLimits | None = None,
    rules: RuleSource | Mapping[Any, Rule | Iterable[Rule]] = None,
    stability: Stability | None = None,
    price_zones: str | None = None,
    max_change: float | None = None,
    endings: ArrayLike | None = None,
    price_step: float | None = None,
    extrapolate: bool = False,
    store_column: str | None = None,
    by: str | None = None,
    gap: float | None = None,
    work_limit: float | None = None,
    time_limit: float | None = None,
    executor: AnyExecutor | None = None,
    threads: int | None = None,
    progress: TaskProgress = None,
) -> StorePlan:
    """Find an assortment for each store of a chain, and optionally its prices, to maximize the total per period.

    Without `core_size` and `max_assortments` the stores are independent, and each gets the result of `optimize`. A
    store or category that fails is listed in the plan's `failures`, and does not stop the others.

    Parameters
    ----------
    catalog : a row per store and item, as a `Catalog` or any source for `read_catalog`. It has the columns store, item,
        and revenue or price and cost. It may have available, include and current, and per store customers and capacity.
        Or a log of sales by store and period, for `SalesLog.catalog(by_store=True)`.
    demand : a `Demand`, a dict of them by store or by category, or None for the catalog's own columns, such as weight.
        A `PeriodDemand` gives each store its own model, and its usual traffic if the catalog has no customers.
    capacity : the maximum number of items per store. The column capacity also applies.
    core_size : the number of items that every store must offer. They are chosen among those available in all stores.
    max_assortments : the maximum number of distinct assortments, as an alternative to `core_size`.
    min_size : the minimum number of items per store.
    include : the names of the items to offer wherever they are available, or a dict of such lists by store.
    groups, group_limits : a column name, and the limits per store as for `optimize`.
    rules : a list of `Rule`, each of which applies within each store, or a dict of such lists by store. The list may
        also hold price rules and paths of rule files, as for `optimize_prices`. In dicts, None is the default's key.
    stability : a `Stability`, which applies to each store. Its previous plan is a `StorePlan`, a table with the columns
        store and item, or by default the column current.
    price_zones : which stores share their prices: "store", "chain" or a column name. None keeps the catalog's prices.
    max_change, endings, price_step, extrapolate : as for `optimize_prices`. The columns min_price and max_price apply.
    store_column : the column with the store names, if not store.
    by : a column, such as category, whose values are planned separately. By default, that of `fit_demands`.
    gap : the relative optimality gap at which to stop. By default 1e-3 for the plan, and 1e-4 for a store or a zone.
    work_limit, time_limit : as for `optimize`. They cover the whole call. The default work limit is 20, or 0.5 per
        store and category if that is more.
    executor : a `concurrent.futures.Executor` or a Dask `Client` for the stores and zones. The result is the same.
    threads : the maximum number of threads, by default one per core. It does not change the result.
    progress : True for a progress bar on a terminal, or a callback that takes the numbers of finished and all tasks.

    Returns
    -------
    A `StorePlan`.

    Raises
    ------
    InfeasibleError : if no store has a feasible assortment, or no plan satisfies `core_size` or `max_assortments`.

    Examples
    --------
    >>> catalog = {"store": [1, 1, 2, 2], "item": ["Mug", "Cap"] * 2, "revenue": [8, 6, 4, 6], "weight": [1] * 4}
    >>> plan = fastmnl.optimize_stores(catalog | {"customers": [300, 300, 100, 100]}, capacity=1, core_size=1)
    >>> plan.total_revenue, plan.core_names, plan.assortments[2].names, plan.gap
    (1400.0, ['Mug'], ['Mug'], 0.0)
    """
    core_size = 0 if core_size is None else checks.check_count("core_size", core_size)
    if core_size and max_assortments is not None:
        raise InputError(f"give either {format_option('core_size')} or {format_option('max_assortments')}, not both")
    if (groups is None) != (group_limits is None):
        raise InputError("groups and group_limits go together, but only one of them was given")
    for keyword, name in {"groups": groups, "price_zones": price_zones, "store_column": store_column, "by": by}.items():
        if not isinstance(name, str | None):
            raise InputTypeError(f"{keyword} is a {type(name).__name__}, but must be a column name")
    limits = check_stopping_criteria(gap, work_limit, time_limit).start_clock()
    by_store = rules if isinstance(rules, Mapping) else None
    all_rules = [] if by_store is not None else as_price_rules(rules)
    shared = [rule for rule in all_rules if isinstance(rule, Rule)]
    shared += [] if groups is None else [Rule(per=groups, at_most=group_limits)]
    price_rules = [rule for rule in all_rules if not isinstance(rule, Rule | KeepAssortment)]
    if price_zones is None and (price_rules or extrapolate or not (max_change is endings is price_step is None)):
        raise InputError(f"price rules and limits need {format_option('price_zones')}: store, chain or a column name")
    max_change = None if max_change is None else check_max_change(max_change)
    stability = None if stability is None else check_stability_type(stability)
    if any(isinstance(rule, KeepAssortment) for rule in all_rules):
        stability = replace(stability or Stability(), max_additions=0, max_removals=0)
    if by is None and is_demand_mapping(demand) and not columns.STORE.matches_name(getattr(demand, "by", "store")):
        by = getattr(demand, "by", None)

    table = read_catalog_or_log(catalog, demand, [by, groups, price_zones, *all_rules], Schema("catalog"), store_column)
    source = resolve_store_catalog(table, store_column, include, stability)
    request = Request(
        source=source,
        capacity=capacity,
        core_size=core_size,
        max_assortments=None if max_assortments is None else checks.check_count("max_assortments", max_assortments, 1),
        min_size=checks.check_count("min_size", min_size),
        build_rules=StoreRules(source, shared, by_store) if shared or by_store else None,
        stability=stability,
        limits=limits,
        gap=DEFAULT_CHAIN_GAP if gap is None else limits.gap,
        execution=Execution(executor, threads, progress),
        zones=read_zones(source, price_zones),
        price_rules=price_rules,
        price_arguments=PriceArguments(None, None, None, max_change, endings, price_step, extrapolate),
    )
    parts = {} if by is None else split_catalog(source.catalog, by)
    if work_limit is time_limit is None:
        work = DEFAULT_WORK_PER_STORE * len(source.stores.get_names()) * max(len(parts), 1)
        limits = limits._replace(work=max(limits.work, work))
    budget = WorkBudget.from_criteria(limits)
    if by is None:
        plan = build_plan(request, {None: plan_category(request, source.catalog, None, demand, budget)}, {})
    else:
        plan = build_plan(request, *_plan_categories(request, by, parts, demand, budget))
    demands: Any = demand if is_demand_mapping(demand) else {None: demand}
    if not any(map(sample_for_search, demands.values())):
        return plan
    note = "the plan is optimized and valued on the same draws of the mixed logit, and its gap refers to those draws"
    return replace(plan, proven=False, notes=(*plan.notes, note))


def _plan_categories(
    request: Request, by: str, parts: Mapping[str, Catalog], demand: Any, budget: WorkBudget
) -> tuple[dict[str, CategoryPlan], dict[str, Exception]]:
    catalog = request.source.catalog
    codes = catalog.read_groups(catalog.rows.require_column(by)).codes
    demands = match_keys(parts, demand) if is_demand_mapping(demand) else dict.fromkeys(parts, demand)
    plans, failures = {}, dict[str, Exception]()
    for code, (name, part) in enumerate(parts.items()):
        try:
            if name not in demands:
                raise InputError("it has no demand")
            share = allocate_budget(budget, 1 / (len(parts) - code))
            plans[name] = plan_category(request, part, np.flatnonzero(codes == code), demands[name], share)
        except FastmnlError as error:
            failures[name] = error
    if not plans:
        name, first = next(iter(failures.items()))
        raise type(first)(f"{by} {name!r}: {first}")
    return plans, failures
