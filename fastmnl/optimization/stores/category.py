"""Plan one category in all stores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import FastmnlError, InputError
from fastmnl._utils.option_names import format_option
from fastmnl.data.catalog import Catalog
from fastmnl.io.casting import Labels
from fastmnl.io.names import ABSENT
from fastmnl.models.prediction import PriceResponse
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.pricing.bounds import PriceArguments
from fastmnl.optimization.pricing.result import PricePlan
from fastmnl.optimization.pricing.rules import MaxPriceChanges, PriceChangeCost, PriceRule
from fastmnl.optimization.stability.arguments import Stability
from fastmnl.optimization.stopping_criteria import StoppingCriteria
from fastmnl.optimization.stores import options
from fastmnl.optimization.stores.chain import Chain, Outcome, Solution
from fastmnl.optimization.stores.inputs import Layout, StoreCatalog, StoreRules
from fastmnl.optimization.stores.models import (
    build_models,
    build_priced_model,
    build_responses,
    pack_models,
    read_capacities,
    read_customers,
)
from fastmnl.optimization.stores.searches import Execution, allocate_budget
lazy from fastmnl.optimization.stores.clusters import search_clusters
lazy from fastmnl.optimization.stores.core import search_core
lazy from fastmnl.optimization.stores.prices import PriceSearch


class Request(NamedTuple):
    """The validated arguments of `optimize_stores`."""

    source: StoreCatalog
    capacity: int | None
    core_size: int
    max_assortments: int | None
    min_size: int
    build_rules: StoreRules | None
    stability: Stability | None
    limits: StoppingCriteria
    gap: float  # of the whole plan
    execution: Execution
    zones: Labels | None  # each row's price zone, if prices are optimized
    price_rules: list[PriceRule]
    price_arguments: PriceArguments

    @property
    def is_coupled(self) -> bool:
        return bool(self.core_size or self.max_assortments)


class CategoryPlan(NamedTuple):
    chain: Chain  # at the plan's prices, without the stores that failed
    outcome: Outcome
    previous_revenues: FloatArray  # per store and period
    failures: dict[str, Exception]
    notes: list[str]
    period_days: float | None
    zone_plans: Sequence[tuple[float, PricePlan]] = ()  # with each zone's customers


def plan_category(
    request: Request, catalog: Catalog, rows: IntArray | None, demand: Any, budget: WorkBudget
) -> CategoryPlan:
    """Plan `catalog`, which is the `rows` of the request's catalog, or all. Raise only if no store has a plan."""
    source, notes = request.source, list[str]()
    selected = slice(None) if rows is None else rows
    layout = Layout(catalog, is_aligned=request.is_coupled or request.zones is not None)
    if request.zones is None:
        revenues, (weights, models) = catalog.revenues, build_models(catalog, layout, demand, notes)
    else:
        responses, prices = build_responses(catalog, layout, demand, notes), catalog.prices
        store_prices = [prices[store_rows] for store_rows in layout.list_store_rows()]
        current_models = map(build_priced_model, responses, store_prices, strict=True)
        revenues, (weights, models) = prices - catalog.costs, pack_models(list(current_models), layout.rows)
    customers, period_days = read_customers(layout, demand, notes)
    chain = Chain(
        names=np.array(layout.store_names, object),
        rows=layout.rows if rows is None else layout.gather(rows, ABSENT),
        revenues=layout.gather(revenues),
        prices=None,
        available=layout.gather(source.available[selected]),
        included=layout.gather(source.included[selected]),
        previous=layout.gather((source.available if source.previous is None else source.previous)[selected]),
        customers=customers,
        capacities=read_capacities(layout, request.capacity),
        weights=weights,
        models=models,
        build_rules=request.build_rules,
        min_size=request.min_size,
        stability=request.stability,
        limits=request.limits,
        execution=request.execution,
    )
    step_budget = budget if request.zones is None else allocate_budget(budget, options.PRICE_STEP_FRACTION)
    solution = _solve_stores(request, chain, step_budget)
    failures = {chain.names[store]: error for store, error in solution.failures.items()}
    stores = _find_remaining_stores(chain, failures)
    if failures:
        chain = chain.select_stores(stores)
        solution = Solution(solution.offered[stores], solution.values[stores], solution.bounds[stores], {})
    previous_revenues = np.zeros(stores.size)
    if source.previous is not None:
        previous_revenues = chain.customers * chain.compute_revenues(chain.previous & chain.available)
    plan = CategoryPlan(
        chain, _couple_stores(request, chain, solution, step_budget), previous_revenues, failures, notes, period_days
    )
    if request.zones is None:
        return plan
    rules = _select_price_rules(request, catalog)
    return _set_prices(request, plan, [responses[store] for store in stores], rules, budget)


def _find_remaining_stores(chain: Chain, failures: dict[str, Exception]) -> IntArray:
    stores = np.flatnonzero([name not in failures for name in chain.names])
    if not stores.size:
        name, error = next(iter(failures.items()))
        raise type(error)(f"store {name!r}: {error}") if isinstance(error, FastmnlError) else error
    return stores


def _select_price_rules(request: Request, catalog: Catalog) -> list[PriceRule]:
    """Return the price rules, except those whose items are all in other categories than that of `catalog`."""

    def is_relevant(rule: Any) -> bool:
        names = getattr(rule, "items", None) or [getattr(rule, "first", None), getattr(rule, "second", None)]
        if not all(isinstance(name, str) for name in names):
            return True
        return (catalog.find_rows(names) != ABSENT).any() or (request.source.catalog.find_rows(names) == ABSENT).any()

    return list(filter(is_relevant, request.price_rules))


def _set_prices(
    request: Request, plan: CategoryPlan, responses: list[PriceResponse], rules: list[PriceRule], budget: WorkBudget
) -> CategoryPlan:
    """Optimize the prices of `plan`. The stores of a zone without feasible prices fail."""
    assert request.zones is not None
    chain, catalog = plan.chain, request.source.catalog
    codes = np.where(chain.rows == ABSENT, ABSENT, request.zones.codes[chain.rows])
    zones = codes.max(axis=1)
    if (is_other := (codes != zones[:, None]) & (codes != ABSENT)).any():
        name = chain.names[is_other.any(axis=1).argmax()]
        raise InputError(f"store {name!r} has rows in several zones of {format_option('price_zones').rstrip('=')}")

    def solve(changed: Chain) -> Outcome:
        step_budget = allocate_budget(budget, options.PRICE_STEP_FRACTION)
        if (solution := _solve_stores(request, changed, step_budget)).failures:
            raise next(iter(solution.failures.values()))
        return _couple_stores(request, changed, solution, step_budget)

    search = PriceSearch(chain, catalog, responses, zones, rules, request.price_arguments, budget)
    priced_chain, outcome, results = search.run(solve, plan.outcome, request.is_coupled)
    failures, zone_plans = dict(plan.failures), []
    for stores, result in zip(search.zone_stores, results, strict=True):
        if isinstance(result.plan, Exception):
            failures |= dict.fromkeys(chain.names[stores], result.plan)
        else:
            zone_plans.append((float(chain.customers[stores].sum()), result.plan))
    if (stores := _find_remaining_stores(chain, failures)).size < len(chain.rows):
        priced_chain = priced_chain.select_stores(stores)
        outcome = Outcome(outcome.offered[stores], solve(priced_chain).upper_bound, outcome.core)
    notes = [*plan.notes, *(note for _, zone_plan in zone_plans[:1] for note in zone_plan.notes)]
    if search.has_mixed_prices and any(isinstance(rule, MaxPriceChanges | PriceChangeCost) for rule in rules):
        notes.append("current prices differ within a zone, so changes are counted from its median price")
    return CategoryPlan(
        priced_chain, outcome, plan.previous_revenues[stores], failures, notes, plan.period_days, zone_plans
    )


def _solve_stores(request: Request, chain: Chain, budget: WorkBudget) -> Solution:
    return chain.solve(allocate_budget(budget, options.INDEPENDENT_FRACTION) if request.is_coupled else budget)


def _couple_stores(request: Request, chain: Chain, solution: Solution, budget: WorkBudget) -> Outcome:
    """Apply the constraint that links the stores, if there is one. `solution` solves them separately."""
    if not request.is_coupled:
        return Outcome(solution.offered, chain.compute_total(solution.bounds))
    budget = allocate_budget(budget, 1.0, request.limits.work)
    if request.max_assortments:
        return search_clusters(chain, solution, request.max_assortments, budget)
    return search_core(chain, solution, request.core_size, request.gap, budget)
