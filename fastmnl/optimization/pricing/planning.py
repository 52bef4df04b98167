"""From a catalog, its stores and its rules to a `PricePlan`: the price grid, the baseline and the result."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.highs import open_solver
from fastmnl._utils.option_names import format_option
from fastmnl.data.catalog import Catalog, as_catalog
from fastmnl.data.series import format_labels, get_labels
from fastmnl.models.prediction import describe_items
from fastmnl.optimization.constraints.cardinality import Constraints
from fastmnl.optimization.constraints.rules import Rule
from fastmnl.optimization.pricing.bounds import PriceArguments, PriceLimits, build_price_grid, format_bound_option
from fastmnl.optimization.pricing.constrained.analysis import RuleProblem
from fastmnl.optimization.pricing.constrained.instance import TOLERANCE, Condition, Setting
from fastmnl.optimization.pricing.constrained.markets import (
    PROFIT,
    SALES_VALUE,
    VOLUME,
    Grid,
    Markets,
    Store,
    convert_model,
)
from fastmnl.optimization.pricing.constrained.validation import ModelBuilder, Validation
from fastmnl.optimization.pricing.named_bounds import read_current_prices, resolve_price_limits, resolve_stated_bounds
from fastmnl.optimization.pricing.result import PricePlan
from fastmnl.optimization.pricing.rules import PriceRule, RuleContext, build_conditions
from fastmnl.optimization.problem import PricingProblem
from fastmnl.optimization.stopping_criteria import StoppingCriteria, compute_relative_gap

_DEFAULT_STEP = 0.01
_MIN_STEPS_PER_PRICE = 20
_NEGLIGIBLE_UTILITY = -15.0
"""Without an upper bound, an item's prices end where its utility is this far below 0 and below its current one."""
_MAX_ENTRY_COUNT = 20_000_000
"""The maximum number of options times markets. The search holds about 20 arrays of that size."""


class PlanRequest(NamedTuple):
    """The arguments of a plan. Arrays have an entry per row of `catalog`."""

    catalog: Catalog
    stores: Sequence[Store]
    rules: Sequence[PriceRule | Rule]
    price_arguments: PriceArguments
    price_range: FloatArray | None
    constraints: Constraints
    available: BoolArray
    is_current: BoolArray
    is_assortment_free: bool
    criteria: StoppingCriteria


def is_assortment_free(capacity: int | None, groups: object, rules: Sequence[PriceRule | Rule]) -> bool:
    """Return whether the user asked for an assortment. If not, no rule can be met by removing an item."""
    return capacity is not None or groups is not None or any(isinstance(rule, Rule) for rule in rules)


def plan_array_prices(
    problem: PricingProblem, labeled: Any, rules: Sequence[PriceRule | Rule], arguments: PriceArguments, is_free: bool
) -> PricePlan:
    """Plan for arrays, whose items are named by the labels of `labeled` or else by index."""
    costs, model, sensitivities, _, constraints, available, criteria, *_ = problem
    checks.check_same_length("utilities", model.item_count, "costs", costs.size)
    stores = [Store(model, model.check_sensitivities(sensitivities), checks.check_finite("costs", costs))]
    labels = get_labels(labeled)
    catalog = as_catalog({"item": list(map(str, range(costs.size))) if labels is None else format_labels(labels)})
    available = available if available.size else np.ones(costs.size, np.bool_)
    return plan_prices(
        PlanRequest(catalog, stores, rules, arguments, None, constraints, available, available, is_free, criteria)
    )


def plan_prices(request: PlanRequest, build_reported_model: ModelBuilder | None = None) -> PricePlan:
    """Search the request's stores. With `build_reported_model`, volume and margin are those under that model."""
    catalog, stores, rules, arguments, _, constraints, available, is_current, is_free, criteria = request
    is_forced = np.isin(np.arange(len(catalog)), constraints.forced)
    in_assortment = is_forced | (is_current & available)
    candidates = available if is_free else in_assortment
    current_prices = read_current_prices(catalog, arguments.current_prices)
    is_known = ~np.isnan(current_prices)
    has_baseline = bool(is_known.any())
    if has_baseline and (is_missing := is_current & ~is_known).any():
        raise InputError(f"{describe_items(catalog, is_missing)} are in the current assortment, but have no price")
    conditions = build_conditions(rules, RuleContext(catalog, candidates, is_free, has_baseline))
    grid, notes = _build_grid(request, candidates, current_prices, conditions)

    items, is_offered = grid.items, grid.is_offered
    is_change = np.where(is_current[items], ~is_offered | (grid.prices != current_prices[items]), is_offered)
    offer_rows = _build_cardinality_rows(constraints, is_forced)
    required = is_forced if is_free else in_assortment
    all_rows = [*offer_rows, *(row for condition in conditions for row in condition.offer_rows)]
    markets = Markets(stores, grid)
    standalone_options = markets.find_standalone_options()
    baseline = [current_prices if store.current_prices is None else store.current_prices for store in stores]
    baseline_prices = np.where(is_current, baseline, math.nan)
    validation = build_reported_model and Validation(build_reported_model, grid, stores[0].costs, baseline_prices[0])
    setting = Setting(
        markets,
        is_allowed=is_offered | ~required[items],
        is_change=is_change,
        is_in_assortment=is_offered == in_assortment[items],
        start=_find_start(grid, current_prices, standalone_options, in_assortment),
        standalone_options=standalone_options,
        offer_rows=offer_rows,
        forced_change_count=_count_forced_changes(is_current, required, candidates, all_rows),
        current_volume=markets.compute_volume(baseline_prices),
        validation=validation,
    )
    problem = RuleProblem(setting, conditions, criteria, _describe_limits(request, bool(offer_rows)))
    solution, absolute_gap = problem.solve()

    offered = is_offered[solution]
    profit, measures = float(markets.evaluate(PROFIT, solution)), np.array([PROFIT, SALES_VALUE, VOLUME])
    reported_profit, sales_value, volume = (validation or markets).evaluate(measures, solution).tolist()
    current_volume = (validation or setting).current_volume
    change_count = int(is_change[solution].sum())
    change_cost = sum(condition.change_cost for condition in conditions) * (change_count - setting.forced_change_count)
    for condition in conditions:
        if (is_absent := np.isin(np.arange(offered.size), [pair[:2] for pair in condition.pairs]) & ~offered).any():
            notes.append(
                f"{describe_items(catalog, is_absent)} are not offered, so {condition.name} does not limit them"
            )
    objective = profit - sum(condition.change_cost for condition in conditions) * change_count
    return PricePlan(
        np.flatnonzero(offered),
        grid.prices[solution[offered]],
        profit,
        upper_bound=profit + absolute_gap,
        proven=compute_relative_gap(objective, objective + absolute_gap) <= criteria.gap,
        current_prices=np.where(is_current, current_prices, math.nan)[offered] if has_baseline else None,
        change_count=change_count if has_baseline else None,
        change_cost=change_cost,
        removed_names=tuple(catalog.get_names_at(np.flatnonzero(is_current & ~offered))),
        volume_ratio=volume / current_volume if current_volume else None,
        margin=reported_profit / sales_value if sales_value else None,
        notes=tuple(notes),
        _rule_names=tuple(condition.name for condition in conditions),
        _compute_costs=partial(problem._replace(criteria=criteria._replace(progress=None)).compute_costs, solution),
    )


def _describe_limits(request: PlanRequest, has_cardinality_rows: bool) -> str:
    text = "the price limits"
    if request.price_range is not None and not request.price_arguments.extrapolate:
        text += f" (which include the logged price ranges, unless {format_option('extrapolate')} is set)"
    return text + " and the assortment constraints" * has_cardinality_rows


def _build_grid(
    request: PlanRequest, candidates: BoolArray, current_prices: FloatArray, conditions: Sequence[Condition]
) -> tuple[Grid, list[str]]:
    """Return the allowed prices of `candidates`, with the current ones, and notes on the defaults that applied."""
    catalog, stores, arguments, notes = request.catalog, request.stores, request.price_arguments, []
    if arguments.endings is arguments.price_step is None:
        references = np.where(np.isnan(current_prices), stores[0].costs, current_prices)[candidates]
        decade = math.floor(math.log10(references[references > 0].min(initial=1) / _MIN_STEPS_PER_PRICE))
        arguments = arguments._replace(price_step=float(np.clip(10.0**decade, 1e-5, _DEFAULT_STEP)))
        notes.append(
            f"new prices are multiples of {arguments.price_step:g}, also for the upper bound; "
            f"{format_option('price_step')} changes that"
        )
    limits = resolve_price_limits(catalog, arguments, candidates, request.price_range)
    assert limits is not None
    if (is_unbounded := candidates & np.isinf(limits.upper)).any():
        limits = _limit_prices(request, limits, is_unbounded, current_prices, conditions)
    rows = np.flatnonzero(candidates)
    indices, prices = build_price_grid(limits._replace(lower=limits.lower[rows], upper=limits.upper[rows]))
    items = rows[indices]
    is_new = ~(abs(prices - current_prices[items]) <= TOLERANCE * prices)
    lower, upper = resolve_stated_bounds(catalog, arguments)
    kept = np.flatnonzero(candidates & (lower <= current_prices + TOLERANCE) & (current_prices - TOLERANCE <= upper))
    items, prices = np.append(items[is_new], kept), np.append(prices[is_new], current_prices[kept])
    is_valid = (prices > 0) | (not stores[0].is_log_price)
    items = np.append(np.arange(len(catalog)), items[is_valid])
    prices = np.append(np.full(len(catalog), -math.inf), prices[is_valid])
    if items.size * sum(np.atleast_2d(store.sensitivities).shape[0] for store in stores) > _MAX_ENTRY_COUNT:
        raise InputError(
            f"{items.size:,} prices are too many for this number of stores and segments; "
            f"set {format_option('max_change')}, or a larger {format_option('price_step')}"
        )
    order = np.lexsort((prices, items))
    items, prices = items[order], prices[order]
    starts = items.searchsorted(np.arange(len(catalog) + 1))
    return Grid(items, np.nan_to_num(prices, neginf=0), starts, prices > -math.inf), notes


def _limit_prices(
    request: PlanRequest,
    limits: PriceLimits,
    is_unbounded: BoolArray,
    current_prices: FloatArray,
    conditions: Sequence[Condition],
) -> PriceLimits:
    """Replace the infinite upper bounds by the price at which every such item's demand has vanished.

    A bound is raised further if a rule between two items would otherwise limit the other item's price.
    """
    upper = 0.0
    for store in request.stores:
        sensitivities = np.atleast_2d(store.sensitivities)[:, is_unbounded]
        if store.is_log_price or (sensitivities <= 0).any():
            raise InputError(
                f"{describe_items(request.catalog, is_unbounded)} need a maximum price under price rules; "
                f"set {format_bound_option('max')} or {format_option('max_change')}"
            )
        parameters = convert_model(store.model)
        sensitivities = sensitivities * parameters.dissimilarities.clip(max=1)[:, parameters.nests[is_unbounded]]
        floors = np.fmax(np.maximum(store.costs, limits.lower), current_prices)[is_unbounded]
        choke_prices = parameters.utilities[:, is_unbounded] / np.atleast_2d(store.sensitivities)[:, is_unbounded]
        upper = max(upper, (np.maximum(floors, choke_prices) - _NEGLIGIBLE_UTILITY / sensitivities).max())
    ceilings = np.where(is_unbounded, upper, np.where(np.isinf(limits.upper), -math.inf, limits.upper))
    pairs = [pair for condition in conditions for pair in condition.pairs if is_unbounded[pair[1]]]
    ceilings = _propagate_ceilings(ceilings, np.reshape(pairs, (-1, 4)))
    return limits._replace(upper=np.where(is_unbounded, limits.round_up(ceilings), limits.upper))


def _propagate_ceilings(ceilings: FloatArray, pairs: FloatArray) -> FloatArray:
    """Return the least prices from `ceilings` up with first <= ratio * second + offset for each row of `pairs`.

    If there are none, a cycle of rules excludes high prices, and `ceilings` is returned.
    """
    (first, second), (ratios, offsets) = pairs.T[:2].astype(np.int64), pairs.T[2:]
    raised = ceilings.copy()
    for _ in range(len(pairs) + 1):
        with np.errstate(over="ignore"):
            required = (raised[first] - offsets) / ratios
        if (required * (1 - TOLERANCE) <= raised[second]).all():
            return raised if (raised < math.inf).all() else ceilings
        np.maximum.at(raised, second, required)
    return ceilings


def _find_start(grid: Grid, current_prices: FloatArray, defaults: IntArray, is_offered: BoolArray) -> IntArray:
    """Return the options nearest to the current prices. An item without one gets its option in `defaults`."""
    starts, ends = grid.starts[:-1], grid.starts[1:]
    below_counts = np.add.reduceat(grid.is_offered & (grid.prices < current_prices[grid.items]), starts, dtype=np.int64)
    # A default may be the absence, if every price makes a loss. The highest price then loses least.
    defaults = np.where(defaults == starts, ends - 1, defaults)
    options = np.where(np.isnan(current_prices), defaults, np.minimum(starts + 1 + below_counts, ends - 1))
    return np.where(is_offered, options, starts)


def _build_cardinality_rows(constraints: Constraints, is_forced: BoolArray) -> list[FloatArray]:
    """Return the capacity and the group limits that can bind, as `Condition.offer_rows`."""
    rows = [np.append(-np.ones(is_forced.size), constraints.capacity)]
    for group, capacity in enumerate(constraints.group_capacities):
        rows.append(np.append(-1.0 * ((constraints.groups == group) & ~is_forced), capacity))
    return [row for row in rows if row.sum() < 0]


def _count_forced_changes(
    is_current: BoolArray, required: BoolArray, candidates: BoolArray, offer_rows: Sequence[FloatArray]
) -> int:
    """Return the fewest additions and removals that give a feasible assortment."""
    offered = required | (is_current & candidates)
    if any(row[:-1] @ offered + row[-1] < 0 for row in offer_rows):
        with open_solver() as solver:
            indices = np.arange(offered.size, dtype=np.int32)
            solver.addVars(offered.size, required.astype(np.float64), candidates.astype(np.float64))
            solver.changeColsCost(offered.size, indices, np.where(is_current, -1.0, 1.0))
            solver.changeColsIntegrality(offered.size, indices, np.ones(offered.size, np.uint8))
            for row in offer_rows:
                solver.addRow(-row[-1], math.inf, offered.size, indices, row[:-1])
            solver.setOptionValue("mip_max_nodes", 10_000)
            solver.run()
            if (result := solver.getSolution()).value_valid:
                offered = np.array(result.col_value) > 0.5
    return int(np.count_nonzero(offered != is_current))
