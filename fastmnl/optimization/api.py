"""Assortment optimization: `optimize`."""

import time
from collections.abc import Callable, Iterable
from typing import Any, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.threads import resolve_thread_count
from fastmnl._utils.typing import GroupLimits, Items, TableSource
from fastmnl.data.series import align_arguments, mark_labeled_indices, resolve_labeled_items
from fastmnl.io.names import Names, mark_indices
from fastmnl.io.table_types import is_table
from fastmnl.optimization.adapter import ModelSource, adapt_model, apply_no_purchase_weight, is_model
from fastmnl.optimization.constraints.cardinality import ALL_AVAILABLE, check_available, check_constraints
from fastmnl.optimization.constraints.rules import Rule
from fastmnl.optimization.mnl.driver import solve_packed
from fastmnl.optimization.mnl.njit_overload import register_optimize_overload
from fastmnl.optimization.position_effects import check_position_effects
from fastmnl.optimization.ranking import find_optimal_ranking, solve_with_positions
from fastmnl.optimization.result import Assortment
from fastmnl.optimization.serving.fast_path import solve_arrays
from fastmnl.optimization.stopping_criteria import Progress, check_stopping_criteria
from fastmnl.optimization.weights import (
    as_kernel_floats,
    check_no_purchase_weight,
    get_preferences_name,
    resolve_preferences,
)
lazy from fastmnl.optimization.named import NamedAssortment, optimize_catalog
lazy from fastmnl.optimization.problem import OptimizeArguments, check_problem
lazy from fastmnl.optimization.stability.arguments import Stability

_ARRAY = np.ndarray
# These defaults are recognized by identity, and skip validation.
_ZERO = 0
_ONE = 1.0


class CommonKeywords(TypedDict, total=False):
    """The keyword arguments that `optimize` and `optimize_prices` share."""

    no_purchase_weight: float
    include: Items | None
    available: Items | None
    groups: ArrayLike | None
    group_limits: GroupLimits | None
    gap: float | None
    work_limit: float | None
    time_limit: float | None
    progress: Callable[[Progress], object] | None


type _LazyStability = Stability | None
"""A `TypedDict` evaluates its annotations, which would load the module, but not the value of an alias."""


class _Keywords(CommonKeywords, total=False):
    utilities: ModelSource
    min_size: int
    position_effects: ArrayLike | None
    rules: Rule | Iterable[Rule] | None
    stability: _LazyStability
    threads: int | None


@overload
def optimize(
    revenues: TableSource, weights: ModelSource = None, capacity: int | None = None, **options: Unpack[_Keywords]
) -> NamedAssortment: ...
@overload
def optimize(
    revenues: ArrayLike, weights: ModelSource = None, capacity: int | None = None, **options: Unpack[_Keywords]
) -> Assortment: ...
@register_optimize_overload
def optimize(
    revenues: Any,
    weights: Any = None,
    capacity: int | None = None,
    *,
    utilities: Any = None,
    no_purchase_weight: float = _ONE,
    min_size: int = _ZERO,
    include: Any = None,
    available: Any = None,
    groups: ArrayLike | None = None,
    group_limits: Any = None,
    position_effects: ArrayLike | None = None,
    rules: Rule | Iterable[Rule] | None = None,
    stability: Stability | None = None,
    gap: float | None = None,
    work_limit: float | None = None,
    time_limit: float | None = None,
    progress: Callable[[Progress], object] | None = None,
    threads: int | None = None,
) -> Assortment:
    """Find the assortment S that maximizes expected revenue: sum(r_i v_i) / (no_purchase_weight + sum(v_i)) over S.

    Pass arrays, or a catalog and a demand, which are matched by item name: `optimize(catalog, demand, 10)`.

    The multinomial logit (MNL) model with cardinality and group constraints is solved exactly by Dinkelbach's method
    (1967). Mixtures and linear rules are solved by branch and bound. An item that adds no revenue is omitted, and ties
    between identical items go to the lowest indices. With arrays of revenues and weights, and the arguments from
    `min_size` to `position_effects`, this function also works in `numba.njit` code.

    Parameters
    ----------
    revenues : array, shape (item_count,). r, the revenue per sale, in any unit; may be negative. Or a catalog: a
        `Catalog`, or any source for `read_catalog`.
    weights : array, shape (item_count,). v, the preference weights. Or a `ChoiceModel`, such as a `Mixture`. With a
        catalog, also a `Demand`, a table or dict of weights by name, or None for the catalog's column.
    capacity : the cardinality constraint: the maximum number of items to offer. None sets no limit.
    utilities : array, shape (item_count,). The logarithms of the weights, as an alternative to `weights`.
    no_purchase_weight : the preference weight of the outside option.
    min_size : the minimum number of items to offer.
    include : the indices of the items that must be offered, or with a catalog or a Series their names, as strings.
    available : boolean array, shape (item_count,). False excludes an item. With a catalog, also the available names.
    groups : integer array, shape (item_count,). The group of each item. Or the name of a catalog column.
    group_limits : the maximum number of items per group (a partition matroid): one number for all groups, or one per
        group. With a column name, a dict by group name, where the key None sets the default. A price ladder is a group
        with a limit of 1.
    position_effects : array, shape (position_count,). The factor, at least 0, by which each position multiplies its
        item's weight. The result's `ranking` fills the first positions. Not for other models, `rules` or `stability`.
    rules : a list of `Rule`, the linear constraints on the assortment.
    stability : a `Stability`: a previous plan to compare with, and limits or a cost on the changes to it.
    gap : with a model or rules, the relative optimality gap at which the search stops. By default 1e-4.
    work_limit : the deterministic work limit of the search, by default 20. A unit takes up to about a second, but is
        counted in operations, so the result is reproducible.
    time_limit : the limit in seconds on the whole call, which replaces the default work limit. A result that it
        interrupts may not be reproducible.
    progress : a callback that a long search calls with its `Progress`. If it returns True, the search stops.
    threads : the maximum number of threads. Only mixtures, and over two million items, use more than one.

    Returns
    -------
    An `Assortment`: the optimal items, and their expected revenue per customer. For a catalog, a `NamedAssortment`.

    Raises
    ------
    InfeasibleError : if no assortment satisfies all the constraints. The message names those that conflict.
    SolverError : if a search reaches its limit before it has found a feasible assortment.

    Examples
    --------
    >>> fastmnl.optimize([10, 1, 1], [1, 1, 1], capacity=3)
    Assortment(items=[0], revenue=5)
    >>> fastmnl.optimize([10, 9, 8], [1, 1, 1], groups=[0, 0, 1], group_limits=1)
    Assortment(items=[0, 2], revenue=6)
    >>> fastmnl.optimize([10, 4], fastmnl.Mixture([[1, 1], [0, 3]]), rules=[fastmnl.Rule([2, 3], at_most=5)])
    Assortment(items=[0, 1], revenue=3.83333)
    >>> fastmnl.optimize([10, 9, 8], [0.1, 0.2, 0.4], position_effects=[1.0, 0.5]).ranking.tolist()
    [2, 1]
    >>> demand = fastmnl.fit_demand("examples/sales.csv")
    >>> fastmnl.optimize("examples/catalog.csv", demand, 3, include="Rooibos", groups="kind", group_limits=1).names
    ['Earl Grey', 'Matcha', 'Rooibos']
    """
    # Fast path for the most common call: the validation below would take as long as a small solve.
    if (
        (utilities is include is available is groups is group_limits is threads is None)
        and (rules is stability is gap is work_limit is time_limit is progress is None)
        and no_purchase_weight is _ONE
        and min_size is _ZERO
        and (result := solve_arrays(revenues, weights, capacity, position_effects)) is not None
    ):
        return result

    effects = None if position_effects is None else check_position_effects(position_effects)
    start_time = None if time_limit is None else time.monotonic()
    is_catalog = has_model = False
    if type(revenues) is not _ARRAY or type(weights if utilities is None else utilities) is not _ARRAY:
        is_catalog = is_table(revenues)
        if not is_catalog:
            has_model = is_model(weights)
            revenues, weights, utilities, available, groups = align_arguments(
                revenues, weights=weights, utilities=utilities, available=available, groups=groups
            )
            include = resolve_labeled_items(revenues, include, "include")

    # The MNL on arrays calls its kernel directly: building a `Problem` would double the time of a small solve.
    if not (is_catalog or has_model) and rules is stability is None:
        if not (gap is work_limit is time_limit is progress is None):
            check_stopping_criteria(gap, work_limit, time_limit, progress)
        labeled, revenues = revenues, as_kernel_floats("revenues", revenues)
        if utilities is None and weights is not None:
            preferences = as_kernel_floats("weights", weights)
            are_utilities = False
        else:
            preferences, are_utilities = resolve_preferences(weights, utilities)
        item_count = len(revenues)
        if len(preferences) != item_count:
            checks.check_same_length(get_preferences_name(are_utilities), len(preferences), "revenues", item_count)
        constraints = check_constraints(item_count, capacity, min_size, include, groups, group_limits)
        mask = ALL_AVAILABLE if available is None else check_available(available, item_count, constraints.forced)
        if threads is not None:
            threads = resolve_thread_count(threads)
        no_purchase = _ONE if no_purchase_weight is _ONE else check_no_purchase_weight(no_purchase_weight)
        if effects is None:
            result = Assortment(
                *solve_packed(revenues, preferences, no_purchase, constraints, mask, are_utilities, threads)
            )
        else:
            result = find_optimal_ranking(revenues, preferences, no_purchase, constraints, mask, are_utilities, effects)
        if labeled is not revenues:
            _mark_items(result, labeled, has_collisions=False)
        return result

    limits = check_stopping_criteria(gap, work_limit, time_limit, progress)
    if start_time is not None:
        limits = limits._replace(start_time=start_time)
    arguments = OptimizeArguments(
        capacity, min_size, include, groups, group_limits, available, rules, limits, threads, stability
    )
    if is_catalog:
        return optimize_catalog(revenues, weights, utilities, no_purchase_weight, arguments, effects)
    model = apply_no_purchase_weight(adapt_model(weights, utilities, revenues), no_purchase_weight)
    result = solve_with_positions(check_problem(revenues, model, arguments), effects)
    has_collisions = has_model and Names(weights.get_item_names() or ()).has_collisions
    _mark_items(result, revenues, has_collisions)
    return result


def _mark_items(result: Assortment, labeled: Any, has_collisions: bool) -> None:
    """Mark the result's arrays as indices, if labels or names could be mistaken for indices."""
    for name in ("items", "ranking"):
        if (indices := getattr(result, name)) is not None:
            result.__dict__[name] = mark_indices(mark_labeled_indices(labeled, indices), has_collisions)
