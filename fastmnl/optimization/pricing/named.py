"""Price optimization for a catalog and a demand: the path of `optimize_prices` for tables."""

import numbers
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.files import PathLike
from fastmnl._utils.option_names import format_option
from fastmnl._utils.plotting import Figure, plot_values
from fastmnl._utils.results import Columns
from fastmnl.data.catalog import Catalog, as_catalog
from fastmnl.io.names import ABSENT
from fastmnl.models.base import ChoiceModel
from fastmnl.models.registry import PRICE_SOLVERS, get_solver
from fastmnl.optimization.adapter import apply_no_purchase_weight, is_demand, is_model, match_model
from fastmnl.optimization.constraints.cardinality import check_constraints
from fastmnl.optimization.constraints.named import resolve_constraints
from fastmnl.optimization.pricing.bounds import PriceArguments
from fastmnl.optimization.pricing.named_bounds import (
    format_price_range_notes,
    read_current_prices,
    resolve_price_limits,
)
from fastmnl.optimization.pricing.result import PricePlan
from fastmnl.optimization.problem import OptimizeArguments, PricingProblem
from fastmnl.optimization.result import PricedAssortment
from fastmnl.optimization.sample_average import format_sample_notes, match_search_model, revalue_plan
from fastmnl.optimization.stopping_criteria import format_gap_notes, log_if_unproven
lazy from fastmnl.optimization.pricing.constrained.markets import Store
lazy from fastmnl.optimization.pricing.planning import PlanRequest, is_assortment_free, plan_prices


@dataclass(frozen=True, eq=False, repr=False)
class NamedPricedAssortment(PricePlan):
    """A `PricedAssortment` and `PricePlan` of a catalog. Its `items` are row indices of the catalog.

    Attributes
    ----------
    names : the names of the offered items, in catalog order.
    probabilities : array, shape (len(items),). Their choice probabilities at `prices`.
    notes : the assumptions made about the catalog and the demand, one string each.
    dropped_rows : the number of catalog rows that were dropped, by reason.

    Examples
    --------
    >>> demand = fastmnl.fit_demand("examples/sales.csv", features=["price", "item"])
    >>> list(fastmnl.optimize_prices("examples/catalog.csv", demand, 4).to_dict())
    ['item', 'price', 'cost', 'revenue', 'utility', 'probability']
    """

    items: IntArray = field(repr=False)
    names: list[str] = field()
    probabilities: FloatArray = field(repr=False)
    dropped_rows: dict[str, int] = field(repr=False, compare=False)
    _columns: Columns = field(repr=False, compare=False)

    def to_dict(self) -> Columns:
        """Return a row per offered item: name, price, cost, and the revenue, utility and probability at that price."""
        columns = {**self._compare_prices(), **self._columns}
        return {"item": self.names, "price": self.prices, **columns, "probability": self.probabilities}

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot each item's contribution to the profit.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> demand = fastmnl.fit_demand("examples/sales.csv", features=["price", "item"])
        >>> figure = fastmnl.optimize_prices("examples/catalog.csv", demand, 4).plot("profit.png")
        """
        labels = [f"{name[:28]} at {price:.4g}" for name, price in zip(self.names, self.prices, strict=True)]
        return plot_values(path, labels, self._columns["revenue"] * self.probabilities, "profit per customer")


def optimize_catalog_prices(
    source: Any,
    demand: Any,
    sensitivities: Any,
    no_purchase_weight: float,
    arguments: OptimizeArguments,
    price_arguments: PriceArguments,
    previous: Any = None,
) -> NamedPricedAssortment:
    capacity, _, include, groups, group_limits, available, rules, limits, *_ = arguments
    if is_demand(demand) and sensitivities is not None:
        # A demand has its own sensitivities, so the third argument is the capacity, as in `optimize`.
        if capacity is not None or not isinstance(sensitivities, numbers.Integral):
            raise InputTypeError("a fitted demand has its own sensitivities; give only the capacity after it")
        capacity, sensitivities = int(sensitivities), None
    reported = match_model(source, demand, at_zero_price=True)
    matched = match_search_model(reported, at_zero_price=True)
    catalog, model, *_ = matched
    costs = catalog.costs
    if sensitivities is None and is_model(demand):
        get_solver(PRICE_SOLVERS, model, "optimize_prices")  # An unsupported model is the more useful error.
        raise InputTypeError("a choice model holds the utilities at a price of 0, so sensitivities is required")
    if sensitivities is None:
        sensitivities = matched.get_sensitivities(required=True)
    sensitivities = model.check_sensitivities(
        sensitivities, lambda values: catalog.align_values(values, "sensitivities")
    )
    sellable = model.find_sellable_items()
    model = apply_no_purchase_weight(model, no_purchase_weight)
    resolved = resolve_constraints(catalog, include, available, groups, group_limits)
    mask = resolved.pop("available")
    constraints = check_constraints(len(catalog), capacity, **resolved)
    sellable[constraints.forced] = True
    mask = np.ones(len(catalog), np.bool_) if mask is None else mask
    is_log_price = matched.is_log_price
    price_range = matched.get_price_range()
    is_sampled, reported_model, reported_sensitivities = matched is not reported, model, sensitivities
    if is_sampled:
        reported_model = apply_no_purchase_weight(reported.model, no_purchase_weight)
        reported_sensitivities = reported.get_sensitivities()
    build_model = partial(_build_priced_model, reported_model, reported_sensitivities, is_log_price)
    if rules is not None or previous is not None:
        rules = rules or []
        is_current = catalog.find_current_items()
        if previous is not None:
            is_current, price_arguments = _read_previous_plan(catalog, previous, price_arguments)
        stores = [Store(model, sensitivities, costs, is_log_price)]
        is_free = is_assortment_free(capacity, groups, rules)
        mask = mask & (sellable | is_current)
        request = PlanRequest(
            catalog, stores, rules, price_arguments, price_range, constraints, mask, is_current, is_free, limits
        )
        result: PricedAssortment = plan_prices(request, build_model if is_sampled else None)
        log_if_unproven(result)
    else:
        mask = mask & sellable
        price_limits = resolve_price_limits(catalog, price_arguments, mask, price_range)
        problem = PricingProblem(costs, model, sensitivities, price_limits, constraints, mask, limits, is_log_price)
        result = problem._replace(describe_item=lambda item: repr(catalog.names[item])).solve()

    offered, margins = np.arange(result.items.size), result.prices - costs[result.items]
    priced_model = build_model(result.items, result.prices)
    probabilities = priced_model.compute_probabilities(offered)
    gap_notes = format_gap_notes(result)
    if is_sampled:
        gap_notes = format_sample_notes(result, result.profit, model, reported_model)
        revalue_plan(result, probabilities, margins)
    slopes = reported_sensitivities[..., result.items] / (result.prices if is_log_price else 1)
    utility_gradient = priced_model.compute_revenue_gradient(offered, margins)
    price_gradient = probabilities - (slopes * utility_gradient).sum(axis=0)
    range_notes = format_price_range_notes(price_range, result.items, result.prices, price_gradient)
    attributes: dict[str, Any] = dict(vars(result), items=catalog.mark_rows(result.items))
    attributes["notes"] = (*catalog.notes, *attributes.get("notes", ()), *range_notes, *gap_notes)
    return NamedPricedAssortment(
        **attributes,
        names=catalog.get_names_at(result.items),
        probabilities=probabilities,
        dropped_rows=dict(catalog.dropped_rows),
        _columns={"cost": costs[result.items], "revenue": margins, **priced_model.export_columns(offered)},
    )


def _build_priced_model(
    model: ChoiceModel, sensitivities: FloatArray, is_log_price: bool, items: IntArray, prices: FloatArray
) -> ChoiceModel:
    """Return the model of `items` at their `prices`."""
    price_terms = np.log(prices) if is_log_price else prices
    return model.select_items(items).shift_utilities(-sensitivities[..., items] * price_terms)


def _read_previous_plan(catalog: Catalog, previous: Any, arguments: PriceArguments) -> tuple[BoolArray, PriceArguments]:
    """Return the assortment of `previous`, and `arguments` with its prices as the current ones."""
    if arguments.current_prices is not None:
        raise InputTypeError("give either previous or current_prices, not both")
    plan = as_catalog(previous._get_columns() if isinstance(previous, PricedAssortment) else previous)
    rows = catalog.find_indices(plan.names)
    if (rows == ABSENT).all():
        raise InputError(f"no item of {format_option('previous')} is in {catalog.table.source}")
    prices = np.where(rows == ABSENT, read_current_prices(catalog, None), plan.prices[rows])
    return rows != ABSENT, arguments._replace(current_prices=prices)
