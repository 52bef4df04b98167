"""Assortment optimization for a batch of customers, in parallel."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, warn_caller
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl._utils.threads import resolve_thread_count, run_in_chunks
from fastmnl.data.series import align_series, mark_labeled_indices, resolve_labeled_items
from fastmnl.optimization.batch_rows import Batch, concatenate_rows, find_offsets
from fastmnl.optimization.constraints.cardinality import ALL_AVAILABLE, NO_INTEGERS, check_available, check_constraints
from fastmnl.optimization.constraints.rules import Rule
from fastmnl.optimization.mnl.entry_points import PADDING, get_batch_kernel
from fastmnl.optimization.mnl.positions import count_page_words
from fastmnl.optimization.position_effects import NO_EFFECTS, check_position_effects, limit_to_positions
from fastmnl.optimization.stopping_criteria import check_stopping_criteria
from fastmnl.optimization.weights import (
    as_kernel_floats,
    check_preferences,
    exponentiate_utilities,
    get_preferences_name,
    resolve_preferences,
)
lazy from fastmnl.optimization.batch_search import solve_remaining_rows
lazy from fastmnl.optimization.problem import OptimizeArguments

_RAGGED_NAMES = ("revenues", "weights", "utilities", "available", "groups")
_ITEMS_PER_CHUNK = 2**16
"""The approximate number of items in one chunk of rows."""
_MIN_ROW_COST = 64
"""The fixed cost of a row, expressed as a number of items."""


@dataclass(frozen=True, eq=False, repr=False)
class Assortments(Result, Tabular):
    """The result of `optimize_batch`: one assortment per customer.

    Attributes
    ----------
    items : array, shape (customer_count, maximum of min(capacity, item_count))
        Each customer's item indices in ascending order, padded with -1. For ragged rows, they index that row.
    revenue : array, shape (customer_count,)
        The expected revenue from each customer.
    upper_bound, proven : arrays, shape (customer_count,), as for an `Assortment`. None if no row can need a search.
    ranking : with `position_effects`, like `items`, but in the order of the positions. Otherwise None.
    names : for a `Solver` on a catalog, a list per customer with the names of `items`. Otherwise None.
    unknown_names : by row, the candidates of `Solver.solve_batch` that the catalog lacks, and that were skipped.

    Examples
    --------
    >>> many = fastmnl.optimize_batch([10, 6], [[1, 1], [4, 1]])
    >>> many.items.tolist()
    [[0, 1], [0, -1]]
    """

    items: IntArray
    revenue: FloatArray
    upper_bound: FloatArray | None = field(default=None, repr=False)
    proven: BoolArray | None = field(default=None, repr=False)
    ranking: IntArray | None = field(default=None, kw_only=True)
    names: list[list[str]] | None = field(default=None, repr=False, kw_only=True)
    unknown_names: dict[int, tuple[Any, ...]] = field(default_factory=dict, repr=False, compare=False, kw_only=True)

    def to_dict(self) -> Columns:
        """Convert the assortments to long format, with one row per customer and offered item.

        Returns
        -------
        The columns "customer", "item" and "expected_revenue", which is that of the customer's whole assortment.
        With a `ranking`, also "position", which starts at 1. A customer with an empty assortment has no row.

        Examples
        --------
        >>> fastmnl.optimize_batch([10, 7], [[1, 2], [4, 1]]).to_dict()
        {'customer': [0, 0, 1], 'item': [0, 1, 0], 'expected_revenue': [6.0, 6.0, 8.0]}
        """
        is_offered = self.items != PADDING
        customers = np.nonzero(is_offered)[0]
        items = self.items[is_offered] if self.names is None else [name for row in self.names for name in row]
        columns = {"customer": customers, "item": items}
        if self.ranking is not None:
            # As an unsigned integer, the padding sorts last.
            columns["position"] = np.asarray(self.ranking).view(np.uint64).argsort(axis=1)[is_offered] + 1
        return columns | {"expected_revenue": self.revenue[customers]}

    def _get_summary(self) -> Mapping[str, Any]:
        return {"customers": len(self.revenue), "total_expected_revenue": float(self.revenue.sum())}


def optimize_batch(
    revenues: ArrayLike,
    weights: ArrayLike | None = None,
    capacity: ArrayLike | None = None,
    *,
    utilities: ArrayLike | None = None,
    no_purchase_weight: ArrayLike = 1.0,
    min_size: int = 0,
    include: ArrayLike | None = None,
    available: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    group_limits: ArrayLike | None = None,
    position_effects: ArrayLike | None = None,
    rules: Rule | Iterable[Rule] | Iterable[Iterable[Rule]] | None = None,
    offsets: ArrayLike | None = None,
    gap: float | None = None,
    work_limit: float | None = None,
    time_limit: float | None = None,
    threads: int | None = None,
) -> Assortments:
    """Run `optimize` for many customers at once.

    Rows may be ragged, with other items for each customer. Then `revenues`, `weights`, `utilities`, `available` and
    `groups` are each a list of rows, or the concatenated rows with `offsets`. They are paired by position.

    Parameters
    ----------
    revenues : array, shape (item_count,) or (customer_count, item_count)
        The revenue per sale of each item.
    weights : array, shape (customer_count, item_count)
        The MNL preference weights.
    capacity : the cardinality constraint: the maximum number of items per customer, or an array of them,
        shape (customer_count,). None sets no limit.
    utilities : the logarithms of the weights, as an alternative to `weights`.
    no_purchase_weight : float or array, shape (customer_count,)
        The weight of the outside option.
    min_size : the minimum number of items per customer.
    include : the indices of the items that every assortment must contain.
    available : boolean array, shape (item_count,) or (customer_count, item_count)
        False for items that must not be offered.
    groups : integer array, shape (item_count,)
        The group index of each item.
    group_limits : the maximum number of items per group: one limit for all groups, or one per group.
    position_effects : as for `optimize`, for all customers. The result then has a `ranking`.
    rules : a list of `Rule` for all customers, whose `amounts` and `per` may have a row for each; or one such list per
        customer. Only the rows whose optimum violates a rule need branch and bound.
    offsets : integer array, shape (customer_count + 1,). Ragged row i is [offsets[i]:offsets[i + 1]], as in CSR format.
    gap, work_limit, time_limit : as for `optimize`, for the search of each row.
    threads : the maximum number of threads, by default one per core. It does not change the result.

    Returns
    -------
    `Assortments`, with each customer's items and expected revenue.

    Raises
    ------
    InfeasibleError : if, for some customer, no set satisfies all the constraints.

    Examples
    --------
    >>> fastmnl.optimize_batch([10, 6], [[1, 1], [0.1, 3]], capacity=1)
    Assortments(items=[[0], [1]], revenue=[5, 4.5])
    >>> fastmnl.optimize_batch([[10, 8], [4]], [[1, 1], [3]], capacity=[2, 1])
    Assortments(items=[[0, 1], [0, -1]], revenue=[6, 3])
    """
    name = get_preferences_name(utilities is not None)
    offsets = find_offsets(name, weights if utilities is None else utilities, offsets, groups)
    labeled: Any = next((argument for argument in (revenues, weights, utilities) if hasattr(argument, "iloc")), None)
    if offsets.size:
        if include is not None:
            raise InputError("include needs rectangular rows, which share their items; use a Rule with at_least")
        labeled = None
        revenues, weights, utilities, available, groups = (
            concatenate_rows(*argument, offsets)
            for argument in zip(_RAGGED_NAMES, (revenues, weights, utilities, available, groups), strict=True)
        )
    if labeled is not None:
        weights = _align_items(labeled, weights, "weights")
        utilities = _align_items(labeled, utilities, "utilities")
        available = _align_items(labeled, available, "available")
        groups = _align_items(labeled, groups, "groups")
        include = resolve_labeled_items(labeled.T, include, "include")
        customers = weights if utilities is None else utilities
        no_purchase_weight = align_series(customers, no_purchase_weight, "no_purchase_weight")
        if getattr(available, "ndim", 1) == 2:
            available = align_series(customers, available, "available")
        if hasattr(capacity, "iloc"):
            capacity = align_series(customers, capacity, "capacity")
    preferences, are_utilities = resolve_preferences(weights, utilities, ndim=1 if offsets.size else 2)
    item_count = preferences.shape[-1]
    customer_count = offsets.size - 1 if offsets.size else len(preferences)
    revenues = as_kernel_floats("revenues", revenues, ndim=(1, 2))
    checks.check_same_length(f"a row of {name}", item_count, "revenues", revenues.shape[-1])
    capacities = NO_INTEGERS
    if offsets.size or not (capacity is None or type(capacity) is int or np.ndim(capacity) == 0):
        capacities = _check_capacities(
            capacity, np.diff(offsets) if offsets.size else np.full(customer_count, item_count)
        )
        capacity = int(capacities.max(initial=0))
    constraints = check_constraints(item_count, cast(int | None, capacity), min_size, include, groups, group_limits)
    effects = None if position_effects is None else check_position_effects(position_effects)
    if effects is not None:
        constraints = limit_to_positions(constraints, item_count, effects.size)
        capacities = capacities.clip(max=effects.size)
    mask = (
        ALL_AVAILABLE if available is None else check_available(available, item_count, constraints.forced, ndim=(1, 2))
    )
    no_purchase = checks.check_finite("no_purchase_weight", no_purchase_weight, ndim=(0, 1))
    checks.check_elements("no_purchase_weight", no_purchase, no_purchase > 0, "above 0")
    batch = Batch(
        revenues=_as_rows("revenues", revenues, name, customer_count),
        preferences=preferences[None] if offsets.size else preferences,
        are_utilities=are_utilities,
        available=_as_rows("available", mask, name, customer_count),
        no_purchase=_as_rows("no_purchase_weight", no_purchase[..., None], name, customer_count),
        constraints=constraints,
        capacities=capacities,
        offsets=offsets,
        effects=effects,
    )

    result = _solve_in_parallel(batch, resolve_thread_count(threads))
    unsolved = np.flatnonzero(np.isnan(result.revenue))
    if unsolved.size and not offsets.size:
        # Validate the whole matrices, so that an error names the row as well as the item.
        checks.check_finite("revenues", revenues, revenues.ndim)
        check_preferences(preferences, are_utilities)
    if unsolved.size or not (rules is gap is work_limit is time_limit is None):
        limits = check_stopping_criteria(gap, work_limit, time_limit)
        arguments = OptimizeArguments(
            constraints.capacity, min_size, include, groups, group_limits, None, rules, limits, threads
        )
        labels = None if labeled is None else labeled.T
        bounds = solve_remaining_rows(batch, arguments, labels, result.items, result.ranking, result.revenue)
        if rules is not None:
            result = Assortments(result.items, result.revenue, *bounds, ranking=result.ranking)
            if not bounds[1].all():
                warn_caller(f"optimality is not proven for {np.count_nonzero(~bounds[1]):,} rows; see upper_bound")
    if labeled is not None:
        result.__dict__["items"] = mark_labeled_indices(labeled.T, result.items)
        if result.ranking is not None:
            result.__dict__["ranking"] = mark_labeled_indices(labeled.T, result.ranking)
    return result


def _check_capacities(capacity: Any, item_counts: IntArray) -> IntArray:
    """Return the capacity of each row, which is at most its number of items."""
    if capacity is None:
        return item_counts
    if np.ndim(capacity) == 0:
        return np.minimum(checks.check_count("capacity", capacity), item_counts)
    capacities = checks.check_integers("capacity", capacity)
    if capacities.size != item_counts.size:
        raise InputError(f"capacity has {capacities.size} entries, but there are {item_counts.size} customers")
    return np.minimum(capacities, item_counts)


def _align_items(revenues: Any, other: Any, name: str) -> Any:
    """Reorder a pandas Series, or the columns of a frame, to match the item labels of `revenues`."""
    if isinstance(other, list) and other and hasattr(other[0], "iloc"):
        return [align_series(revenues.T, row, name) for row in other]
    if not hasattr(other, "iloc"):
        return other
    # A frame has its items in the columns, and transposing a Series changes nothing.
    by_item = align_series(revenues.T, other.T, name).T
    return align_series(revenues, by_item, name) if revenues.ndim == by_item.ndim == 2 else by_item


def _as_rows(name: str, values: NDArray[Any], other_name: str, customer_count: int) -> NDArray[Any]:
    """Return `values` as a matrix with one shared row or `customer_count` rows."""
    matrix = values if values.ndim == 2 else values[None]
    if len(matrix) not in (1, customer_count):
        raise InputError(f"{name} has {len(matrix)} rows, but {other_name} has {customer_count}")
    return matrix


def _solve_in_parallel(batch: Batch, threads: int) -> Assortments:
    """Solve the rows in compiled code. A row that is infeasible or out of range gets a revenue of NaN."""
    customer_count, offsets = batch.customer_count, batch.offsets
    constraints = batch.constraints
    items = np.empty((customer_count, constraints.capacity), np.int64)
    rankings = items if batch.effects is None else np.empty_like(items)
    result = Assortments(items, np.empty(customer_count), ranking=None if batch.effects is None else rankings)
    effects = NO_EFFECTS if batch.effects is None else batch.effects
    word_count = constraints.buffer_word_count + (count_page_words(constraints.capacity) if effects.size else 0)
    weight_type = np.dtype(np.float64) if batch.are_utilities else batch.preferences.dtype
    solve_rows = get_batch_kernel(batch.revenues.dtype, weight_type)

    def solve_chunk(start: int, stop: int) -> None:
        weights = (
            batch.preferences[:, offsets[start] : offsets[stop]] if offsets.size else batch.preferences[start:stop]
        )
        if batch.are_utilities:
            utilities = weights
            weights = np.empty(utilities.shape)
            exponentiate_utilities(utilities.ravel(), weights.ravel())
        workspace = np.empty(word_count, np.int64)
        solve_rows(
            start,
            stop,
            batch.revenues,
            weights,
            batch.no_purchase,
            batch.available,
            batch.capacities,
            offsets,
            constraints.min_size,
            constraints.forced,
            constraints.groups,
            constraints.group_capacities,
            effects,
            workspace,
            items,
            rankings,
            result.revenue,
        )

    rows_per_chunk = max(1, _ITEMS_PER_CHUNK // max(batch.preferences.size // max(customer_count, 1), _MIN_ROW_COST))
    run_in_chunks(solve_chunk, customer_count, rows_per_chunk, threads)
    return result
