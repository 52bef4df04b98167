"""The entry points of the nested logit's search: the first incumbent, presolve, and the result."""

import math
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, SolverError
from fastmnl.models.mnl import MNL
from fastmnl.models.nested_logit import NestedLogit
from fastmnl.optimization.branch_and_bound.black_box import solve_black_box
from fastmnl.optimization.branch_and_bound.constraints import build_rows, combine_constraints
from fastmnl.optimization.branch_and_bound.incumbent import TIE_TOLERANCE
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, Problem as LinearRows
from fastmnl.optimization.branch_and_bound.work_budget import HEURISTIC_SECONDS, HEURISTIC_WORK, WorkBudget
from fastmnl.optimization.constraints.rules import FEASIBILITY_TOLERANCE, CheckedRule
from fastmnl.optimization.mnl_solvers import solve_mnl
from fastmnl.optimization.nested.heuristics import find_heuristic_sets
from fastmnl.optimization.nested.instance import Domain, Instance, Subproblem
from fastmnl.optimization.nested.nest_search import SIZE
from fastmnl.optimization.nested.screening import Screen, can_screen
from fastmnl.optimization.nested.selection import FREE, INCLUDED, MIN_WEIGHT
from fastmnl.optimization.nested.tree import Search
from fastmnl.optimization.pricing.bounds import PriceLimits
from fastmnl.optimization.problem import Problem
from fastmnl.optimization.result import Assortment, build_searched_assortment
from fastmnl.optimization.stopping_criteria import StoppingCriteria, compute_relative_gap, log_fallback

MIN_LOG_WEIGHT = math.log(MIN_WEIGHT)
_MAX_LOG_ATTRACTION = 600.0
_MIN_ATTRACTION = 1e-290
_NEGLIGIBLE_LOG_PROBABILITY = -35.0
_HEURISTIC_GAP = 0.01
_MAX_SURROGATE_UTILITY = 20.0
_RESERVED_TIME_FRACTION = 0.1
"""The search leaves this fraction of a time limit to the heuristics, or up to half for `HEURISTIC_SECONDS`."""


class WeightRangeError(InputError):
    """The weights span more orders of magnitude than the kernel's floats."""


class Pricing(NamedTuple):
    """Each item's utility is its `base_utility` minus `sensitivity` times its price, or times its log price."""

    base_utilities: FloatArray
    sensitivities: FloatArray
    costs: FloatArray
    limits: PriceLimits  # finite
    is_log_price: bool


class SearchResult(NamedTuple):
    items: IntArray
    prices: FloatArray | None  # None if the first incumbent is the best
    absolute_gap: float
    proven: bool


def solve_nested(problem: Problem) -> Assortment:
    revenues = checks.check_finite("revenues", problem.revenues)
    problem = problem._replace(revenues=revenues, limits=problem.limits.start_clock())
    limits = problem.limits
    budget = WorkBudget.from_criteria(limits)
    seconds = max(
        limits.seconds / 2, min(limits.seconds * (1 - _RESERVED_TIME_FRACTION), limits.seconds - HEURISTIC_SECONDS)
    )
    try:
        items, _, absolute_gap, proven = run_search(problem._replace(limits=limits._replace(seconds=seconds)))
    except WeightRangeError as error:
        log_fallback("local search", error)
        return solve_black_box(problem)
    if not proven:
        upper_bound = _compute_revenue(problem, items) + absolute_gap
        items = max([items, *_run_heuristics(problem, budget)], key=partial(_compute_revenue, problem))
        revenue = _compute_revenue(problem, items)
        absolute_gap, proven = max(upper_bound - revenue, 0.0), compute_relative_gap(revenue, upper_bound) <= limits.gap
    return build_searched_assortment(items, revenues, problem.model, absolute_gap, proven=proven)


def _run_heuristics(problem: Problem, budget: WorkBudget) -> list[IntArray]:
    """Return the feasible ones of the best revenue-ordered set, the greedy set and the optimum without nests."""
    model = problem.model
    seconds = max(budget.remaining_seconds, HEURISTIC_SECONDS if problem.limits.seconds < HEURISTIC_SECONDS else 1e-9)
    budget = WorkBudget(HEURISTIC_WORK, seconds)
    sets = find_heuristic_sets(problem, compute_log_scales(model, model.nest_indices, model.utilities), budget)
    if not (problem.rules and budget.exhausted):
        with suppress(SolverError):
            sets.append(_solve_surrogate(problem, model.utilities, budget.allocate_criteria(1.0, problem.limits.gap)))
    return sets


def run_search(problem: Problem, pricing: Pricing | None = None) -> SearchResult:
    """Solve `problem`. With `pricing`, its revenues and model are those at some feasible prices."""
    limits, model = problem.limits, problem.model
    budget = WorkBudget.from_criteria(limits)
    # An MNL with these utilities has similar probabilities.
    utilities = model.utilities * model.dissimilarities.clip(max=1).take(model.nest_indices)
    items = _solve_surrogate(
        problem, utilities, budget.allocate_criteria(0.5, _HEURISTIC_GAP, budget.relay_progress(limits.progress))
    )
    if can_screen(problem):
        items, kept, search = _start_screened_search(problem, pricing, items, budget)
    else:
        revenue = _compute_revenue(problem, items)
        kept = _presolve(problem, revenue if pricing is None else -math.inf)
        search = _build_search(problem, kept, pricing, budget, revenue)
    upper_bound, subproblem = search.run(), search.subproblem

    prices = None
    if subproblem.best is not None:
        offered = np.flatnonzero(~np.isnan(subproblem.best.prices))
        offered = offered[kept[offered].argsort()]
        items, prices = kept[offered], subproblem.best.prices[offered]
    gap = compute_relative_gap(subproblem.revenue, upper_bound)
    if gap <= 2 * TIE_TOLERANCE:
        return SearchResult(items, prices, 0.0, proven=True)
    return SearchResult(items, prices, upper_bound - subproblem.revenue, gap <= limits.gap)


def _compute_revenue(problem: Problem, items: IntArray) -> float:
    return float(problem.model.compute_probabilities(items) @ problem.revenues[items])


def _start_screened_search(
    problem: Problem, pricing: Pricing | None, items: IntArray, budget: WorkBudget
) -> tuple[IntArray, IntArray, Search]:
    """Extend a working set until its root's bound excludes all other items.

    Return the first incumbent, the working set, and the search on it, which may have open nodes.
    """
    model = problem.model
    screen = Screen(problem, lambda _: (model.utilities, problem.revenues))
    if pricing is not None:
        screen = Screen(problem, cache(partial(_apply_best_prices, model, pricing)))
    items, relevant, penalty = screen.find_working_set(items, _compute_revenue(problem, items))
    revenue = _compute_revenue(problem, items)
    is_kept = np.zeros(model.item_count, np.bool_)
    is_kept[items] = True
    best, kept = None, items
    while True:
        is_kept[relevant] = True
        previous_kept, kept = kept, _sort_by_nest(model, np.flatnonzero(is_kept))
        search = _build_search(problem, kept, pricing, budget, revenue, penalty)
        if best is not None:
            search.subproblem.best = best._replace(prices=np.full(kept.size, math.nan))
            search.subproblem.best.prices[np.isin(kept, previous_kept)] = best.prices
        dual = search.solve_root()
        best, revenue, penalty = search.subproblem.best, search.subproblem.revenue, dual.penalty
        totals = np.zeros((model.dissimilarities.size, SIZE + 1)) if best is None else best.results
        relevant = screen.find_relevant_items(dual, totals)
        if is_kept[relevant].all():
            return items, kept, search


def _apply_best_prices(model: NestedLogit, pricing: Pricing, threshold: float) -> tuple[FloatArray, FloatArray]:
    """Return the utilities and margins that maximize w^g (margin - threshold) in the price ranges, ignoring endings."""
    base_utilities, sensitivities, costs, (lower, upper, _, _), is_log_price = pricing
    break_evens, slopes = costs + threshold, sensitivities * model.dissimilarities[model.nest_indices]
    with np.errstate(all="ignore"):
        peaks = break_evens * slopes / (slopes - 1) if is_log_price else break_evens + 1 / slopes
    is_elastic = slopes > is_log_price
    prices = np.where(is_elastic, peaks.clip(lower, upper), upper)
    # With inelastic demand and a negative cost, either end of the range can be best, so this bounds both.
    terms = np.log(np.where(is_elastic | (break_evens >= 0), prices, lower)) if is_log_price else prices
    utilities = base_utilities - sensitivities * terms
    utilities.flags.writeable = False  # like the model's, so that the kernels have one signature
    return utilities, prices - costs


def _build_search(
    problem: Problem, kept: IntArray, pricing: Pricing | None, budget: WorkBudget, revenue: float, penalty: float = 0.0
) -> Search:
    """Return the search over the items `kept`, whose incumbent has `revenue`."""
    if pricing is None:
        zeros, revenues = np.zeros(kept.size), problem.revenues[kept]
        fixed = PriceLimits(revenues, revenues, zeros[:0], step=1.0)
        pricing = Pricing(problem.model.utilities[kept], zeros, zeros, fixed, is_log_price=False)
    else:
        base_utilities, sensitivities, costs, (lower, upper, endings, step), is_log_price = pricing
        ranges = PriceLimits(lower[kept], upper[kept], endings, step)
        pricing = Pricing(base_utilities[kept], sensitivities[kept], costs[kept], ranges, is_log_price)
    instance, root, attraction_range = _build_instance(problem, kept, pricing)
    return Search(Subproblem(instance, budget, revenue), root, attraction_range, problem.limits, penalty)


def _solve_surrogate(problem: Problem, utilities: FloatArray, limits: StoppingCriteria) -> IntArray:
    """Return the best set for an MNL with `utilities`. Its solver reports infeasible constraints."""
    if problem.rules:
        # The solver for rules accepts a limited range of weights.
        utilities = utilities.clip(-_MAX_SURROGATE_UTILITY, _MAX_SURROGATE_UTILITY)
    surrogate = MNL(utilities, are_utilities=True, no_purchase_weight=problem.model.category.no_purchase_weight)
    return solve_mnl(problem._replace(model=surrogate, limits=limits)).items


def _presolve(problem: Problem, revenue: float) -> IntArray:
    """Return the items that may improve on `revenue`, sorted by nest."""
    model, forced = problem.model, problem.constraints.forced
    is_kept = problem.available.copy() if problem.available.size else np.ones(model.item_count, np.bool_)
    may_drop_any = all((rule.at_least <= 0).all() and (rule.amounts >= 0).all() for rule in problem.rules)
    if may_drop_any and problem.constraints.min_size <= forced.size:
        is_kept &= model.utilities > -math.inf
        if revenue >= 0 and (problem.revenues[forced] >= 0).all():
            # An item helps only if its revenue exceeds g t + (1 - g) N / V, where t is at least c times the revenue.
            # N / V is at least t in a nest that can be empty, and at least 0 in any other.
            has_fixed_weight = model.nest_outside_utilities > -math.inf
            has_fixed_weight[model.nest_indices[forced]] = True
            thresholds = revenue * model.category.saturation * np.where(has_fixed_weight, model.dissimilarities, 1)
            thresholds[model.dissimilarities > 1] = -math.inf
            is_kept &= problem.revenues >= (thresholds * (1 - TIE_TOLERANCE)).take(model.nest_indices)
    is_kept[forced] = True
    return _sort_by_nest(model, np.flatnonzero(is_kept))


def _sort_by_nest(model: NestedLogit, items: IntArray) -> IntArray:
    keys = model.nest_indices[items].astype(np.min_scalar_type(model.dissimilarities.size))
    return items[keys.argsort(kind="stable")]


def compute_log_scales(model: NestedLogit, nest_indices: IntArray, utilities: FloatArray) -> FloatArray:
    """Return the largest log-weight of each nest, or 0 if it has none."""
    log_scales = model.nest_outside_utilities.copy()
    np.maximum.at(log_scales, nest_indices, utilities)
    log_scales[log_scales == -math.inf] = 0
    return log_scales


def _build_instance(problem: Problem, kept: IntArray, pricing: Pricing) -> tuple[Instance, Domain, tuple[float, float]]:
    """Return the instance of the items `kept`, its root, and the range of a positive B."""
    model, constraints = problem.model, problem.constraints
    base_utilities, sensitivities, costs, (lower, upper, endings, step), is_log_price = pricing
    nest_indices, dissimilarities = model.nest_indices[kept], model.dissimilarities
    nest_count = dissimilarities.size
    bounds = np.array([lower, upper])
    utilities = base_utilities - sensitivities * (np.log(bounds) if is_log_price else bounds)
    log_scales = compute_log_scales(model, nest_indices, utilities[LOW])
    utilities -= log_scales[nest_indices]
    weights, outside_utilities = np.exp(utilities), model.nest_outside_utilities - log_scales
    outside_weights = np.exp(outside_utilities)

    totals = np.maximum(outside_weights + np.bincount(nest_indices, weights[LOW], nest_count), MIN_WEIGHT)
    log_attractions = dissimilarities * (np.log(totals) + log_scales)
    min_utilities = np.where(outside_weights > 0, outside_utilities, 0.0)
    np.minimum.at(min_utilities, nest_indices, np.where(utilities[LOW] > -math.inf, utilities[HIGH], 0))
    underflows = (utilities[LOW] < MIN_LOG_WEIGHT) & (base_utilities > -math.inf)
    _check_weight_range(model, log_attractions, nest_indices[underflows])
    low = max(math.exp((dissimilarities * (min_utilities + log_scales)).min(initial=0)), _MIN_ATTRACTION)
    low = max(low, float(np.exp(dissimilarities * model.nest_outside_utilities).sum()))
    high = max(float(np.exp(log_attractions).sum()), low)

    is_forced = np.zeros(model.item_count, np.bool_)
    is_forced[constraints.forced] = True
    sizes = np.bincount(nest_indices, minlength=nest_count)
    size_limits = np.array([constraints.min_size - (kept.size - sizes), sizes.clip(max=constraints.capacity)])
    rows = _build_rows(problem, kept, size_limits)
    instance = Instance(
        np.array([base_utilities - log_scales[nest_indices], costs, sensitivities, lower, upper, *weights]).T.copy(),
        np.concatenate([[0], sizes.cumsum()]),
        nest_indices,
        np.array([dissimilarities, log_scales, outside_weights, *np.zeros((2, nest_count))]).T.copy(),
        model.category,
        endings,
        step,
        is_log_price,
        constraints.min_size,
        constraints.capacity,
        rows,
    )
    return instance, Domain(np.where(is_forced[kept], INCLUDED, FREE).astype(np.int8), size_limits), (low, high)


def _check_weight_range(model: NestedLogit, log_attractions: FloatArray, underflowing_nests: IntArray) -> None:
    """Raise if the largest B overflows, or if weights that underflow in a nest could have a relevant probability."""
    no_purchase_weight, category_dissimilarity, _ = model.category
    lost = (log_attractions + model.dissimilarities * MIN_LOG_WEIGHT)[underflowing_nests].max(initial=-math.inf)
    is_lost = category_dissimilarity * lost - math.log(no_purchase_weight) > _NEGLIGIBLE_LOG_PROBABILITY
    if is_lost or log_attractions.max(initial=0) > _MAX_LOG_ATTRACTION:
        raise WeightRangeError(
            f"the utilities are out of range: at the lowest prices, they must be within {-MIN_LOG_WEIGHT:.0f} of the "
            f"largest in their nest, and utility * dissimilarity must be below {_MAX_LOG_ATTRACTION:.0f}"
        )


def _build_rows(problem: Problem, kept: IntArray, size_limits: IntArray) -> LinearRows | None:
    """Move the limits on the number of items per nest into `size_limits`. Return the rows of the others, if any."""
    if not problem.rules and not problem.constraints.group_capacities.size:
        return None
    conditions = combine_constraints(problem.model.item_count, problem.constraints, problem.available, problem.rules)
    nest_indices = problem.model.nest_indices[kept]
    rules = [rule for rule in conditions.rules if not _apply_nest_limits(rule, kept, nest_indices, size_limits)]
    if not rules:
        return None
    rows, _ = build_rows(conditions._replace(rules=rules))
    return rows._replace(rows=rows.rows[kept], coefficients=rows.coefficients[kept])


def _apply_nest_limits(rule: CheckedRule, kept: IntArray, nest_indices: IntArray, size_limits: IntArray) -> bool:
    """If `rule` counts the items of each nest, tighten `size_limits` in place. Return whether it does."""
    if rule.groups is None or (rule.amounts[kept] != 1).any():
        return False
    groups = rule.groups[kept]
    group_of_nest, nest_of_group = np.zeros(size_limits.shape[1], np.int64), np.zeros(rule.at_most.size, np.int64)
    group_of_nest[nest_indices], nest_of_group[groups] = groups, nest_indices
    if (group_of_nest[nest_indices] != groups).any() or (nest_of_group[groups] != nest_indices).any():
        return False
    nests = np.flatnonzero(np.bincount(nest_indices))
    lower = np.ceil(rule.at_least[group_of_nest[nests]] - FEASIBILITY_TOLERANCE)
    upper = np.floor(rule.at_most[group_of_nest[nests]] + FEASIBILITY_TOLERANCE)
    size_limits[:, nests] = np.maximum(size_limits[LOW, nests], lower), np.minimum(size_limits[HIGH, nests], upper)
    return True
