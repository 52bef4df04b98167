"""The result of `optimize_stores`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import Figure, plot_values
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl.io.names import format_label
from fastmnl.optimization.pricing.result import PricePlan, RuleCosts
from fastmnl.optimization.result import Assortment
from fastmnl.optimization.stopping_criteria import compute_relative_gap

type ArrayColumns = dict[str, NDArray[Any]]
"""An array per column name. Text has the dtype object."""


@dataclass(frozen=True, eq=False, repr=False)
class StorePlan(Result, Tabular):
    """An assortment, and optionally prices, for each store: the result of `optimize_stores`.

    Totals are per period: each store counts with its customers, or as one customer if they are unknown.

    Attributes
    ----------
    total_revenue : the sum of revenue per sale times expected units. See `total_profit`.
    previous_revenue : the same for the available items of the current or previous assortments, at the catalog's prices;
        None if there are no such assortments.
    change_cost : the total cost of the changes under a `Stability`. The objective is `net_revenue`.
    upper_bound : an upper bound on `net_revenue`. It is inf if both assortments and prices were optimized.
    proven : whether `gap` is within the requested tolerance.
    core_names : the items of the common core, which every store offers.
    assortments : a mapping from each store's name to its `Assortment`, with `names`, `revenue` per customer and
        `to_dict()`. With categories, the key is (store, category).
    failures : the error message of each store or category that has no assortment, by the same keys.
    assortment_gap, price_gap : the optimality gap of the assortments at the plan's prices, and that of the prices for
        the plan's assortments. None if prices were not optimized.
    is_profit : whether the revenue per sale is price minus cost.
    period_days : the length of a period, if the customers are the demand's usual traffic; otherwise None.
    notes : the assumptions made about the catalog and the demand, one string each.
    dropped_rows : the number of catalog rows that were dropped, by reason.

    Examples
    --------
    >>> catalog = {"store": ["A", "A", "B", "B"], "item": ["Mug", "Cap"] * 2, "revenue": [8, 6, 4, 6]}
    >>> plan = fastmnl.optimize_stores(catalog, {"Mug": 1, "Cap": 1}, capacity=1)
    >>> plan.total_revenue, plan.assortments["B"].names
    (7.0, ['Cap'])
    """

    total_revenue: float
    previous_revenue: float | None
    change_cost: float = field(repr=False)
    upper_bound: float
    proven: bool
    core_names: list[str]
    failures: dict[Any, str] = field(repr=False, compare=False)
    assortment_gap: float | None
    price_gap: float | None
    is_profit: bool = field(repr=False)
    period_days: float | None = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    dropped_rows: dict[str, int] = field(repr=False, compare=False)
    _zone_plans: list[tuple[float, PricePlan]] = field(repr=False, compare=False)  # with each zone's customers
    _keys: list[Any] = field(repr=False)
    _starts: IntArray = field(repr=False)  # the table rows of _keys[k] are _starts[k] : _starts[k + 1]
    _rows: IntArray = field(repr=False)  # the catalog row of each table row
    _table: ArrayColumns = field(repr=False, compare=False)
    _removals: ArrayColumns = field(repr=False, compare=False)
    _revenues: FloatArray = field(repr=False)  # per key and customer

    @cached_property
    def assortments(self) -> Mapping[Any, Assortment]:
        """The assortment of each store, which is built on access."""
        return _Assortments(self)

    @cached_property
    def rule_costs(self) -> RuleCosts:
        """The profit per period that each price rule costs for the plan's assortments. It is computed on first use."""
        totals = defaultdict[str, FloatArray](lambda: np.zeros(2))
        for customers, plan in self._zone_plans:
            zone_costs = plan.rule_costs
            for name, *costs in zip(zone_costs.names, zone_costs.costs, zone_costs.max_costs, strict=True):
                totals[name] += customers * np.array(costs)
        return RuleCosts(list(totals), *np.reshape(list(totals.values()), (-1, 2)).T)

    @property
    def net_revenue(self) -> float:
        """`total_revenue` minus `change_cost`."""
        return self.total_revenue - self.change_cost

    @property
    def gap(self) -> float:
        """The relative optimality gap: (upper_bound - net_revenue) / |net_revenue|."""
        return compute_relative_gap(self.net_revenue, self.upper_bound)

    @property
    def total_profit(self) -> float | None:
        """`total_revenue` if the revenue per sale is price minus cost, and otherwise None."""
        return self.total_revenue if self.is_profit else None

    @property
    def total_units(self) -> float:
        """The expected units sold."""
        return float(self._table["expected_units"].sum())

    @property
    def total_sales_value(self) -> float | None:
        """The sum of price times expected units, or None if the catalog lacks a price."""
        prices = self._table.get("price")
        return None if prices is None or np.isnan(prices).any() else float(prices @ self._table["expected_units"])

    def to_dict(self) -> Columns:
        """Convert the plan to long format, with one row per store and offered item.

        Returns
        -------
        The columns store, item, revenue (per sale; named unit_profit if it is price minus cost), customers,
        probability and expected_units. Where they apply, also category, price, current_price, cost, core (1 or 0),
        cluster (from 1), zone, and change: "added" or "kept", against the current or previous assortment.

        Examples
        --------
        >>> catalog = {"store": ["A", "B"], "item": ["Mug", "Mug"], "revenue": [8, 6], "weight": [1, 3]}
        >>> fastmnl.optimize_stores(catalog).to_dict()["expected_units"]
        array([0.5 , 0.75])
        """
        return _export_columns(self._table)

    def get_removals(self) -> Columns:
        """List the items of the current or previous assortments that the plan does not offer.

        Returns
        -------
        The columns store and item, and category if there are categories.

        Examples
        --------
        >>> catalog = {"store": ["A"] * 2, "item": ["Mug", "Cap"], "revenue": [8, 6], "weight": [1, 1]}
        >>> fastmnl.optimize_stores(catalog | {"current": [0, 1]}, capacity=1).get_removals()
        {'store': ['A'], 'item': ['Cap']}
        """
        return _export_columns(self._removals)

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot each item's contribution to the total, with the number of stores that offer it.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> catalog = {"store": ["A", "B"], "item": ["Mug", "Mug"], "revenue": [8, 6], "weight": [1, 3]}
        >>> figure = fastmnl.optimize_stores(catalog).plot("stores.png")
        """
        names, items, counts = np.unique(self._table["item"].astype(str), return_inverse=True, return_counts=True)
        amounts = self._table["unit_profit" if self.is_profit else "revenue"] * self._table["expected_units"]
        labels = [
            f"{name[:24]} ({'core' if name in self.core_names else f'in {count:,}'})"
            for name, count in zip(names.tolist(), counts.tolist(), strict=True)
        ]
        quantity = "profit" if self.is_profit else "revenue"
        return plot_values(path, labels, np.bincount(items, amounts), f"{quantity} per period, all stores")

    def _get_summary(self) -> Mapping[str, Any]:
        summary = {
            "total_profit" if self.is_profit else "total_revenue": self.total_revenue,
            "previous_profit" if self.is_profit else "previous_revenue": self.previous_revenue,
            "change_cost": self.change_cost or None,
            "total_sales_value": self.total_sales_value,
            "total_units": self.total_units,
            "period_days": self.period_days,
            **({"upper_bound": self.upper_bound, "gap": self.gap} if self.upper_bound < np.inf else {}),
            "assortment_gap": self.assortment_gap,
            "price_gap": self.price_gap,
            "proven": self.proven,
            "core": self.core_names or None,
        }
        return {name: value for name, value in summary.items() if value is not None}


class StoreAssortment(Assortment):
    """One store's part of a `StorePlan`. Its `items` are catalog rows, and the plan holds the optimality gap."""

    _plan: StorePlan
    _span: slice

    @property
    def contributions(self) -> FloatArray:
        columns = self.to_dict()
        return columns["unit_profit" if self._plan.is_profit else "revenue"] * columns["probability"]

    def to_dict(self) -> Columns:
        return _export_columns({name: values[self._span] for name, values in self._plan._table.items()})

    def __repr__(self) -> str:
        return f"StoreAssortment(revenue={self.revenue:.6g}, names={self.names})"


class _Assortments(Mapping[Any, Assortment]):
    def __init__(self, plan: StorePlan) -> None:
        self._plan = plan
        self._indices = {key: index for index, key in enumerate(plan._keys)}

    def __getitem__(self, key: Any) -> Assortment:
        plan = self._plan
        index = self._indices.get(name := tuple(map(format_label, key)) if type(key) is tuple else format_label(key))
        if index is None:
            raise KeyError(f"{key!r} has no assortment: {plan.failures[name]}" if name in plan.failures else key)
        span = slice(plan._starts[index], plan._starts[index + 1])
        assortment = StoreAssortment(plan._rows[span], float(plan._revenues[index]))
        vars(assortment).update(names=plan._table["item"][span].tolist(), proven=plan.proven, _plan=plan, _span=span)
        return assortment

    def __iter__(self) -> Iterator[Any]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def __repr__(self) -> str:
        return f"{{{len(self):,} assortments}}"


def _export_columns(table: ArrayColumns) -> Columns:
    return {name: values.tolist() if values.dtype == object else values.copy() for name, values in table.items()}
