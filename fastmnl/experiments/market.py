"""A simulator of customer choices."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.interrupts import defer_interrupts
from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.typing import Items, Labels, Seed, TableSource
from fastmnl.data.series import get_label_names
from fastmnl.experiments.inputs import TrueModel, read_market
from fastmnl.experiments.item_names import resolve_indices
from fastmnl.experiments.multinomial import draw_sales
from fastmnl.experiments.plan import Plan, build_single_offer_plan, check_plan
from fastmnl.io.names import ABSENT, Names
from fastmnl.optimization.adapter import MAX_TOTAL_PROBABILITY, adapt_model, is_model

_MIN_PROBABILITY = 1e-300


@dataclass
class _MarketTotals:
    customers: int = 0
    expected_income: float = 0.0


class Market:
    """Simulate customers under an MNL or another choice model, at a cost independent of their number.

    Where a fitted category demand exceeds one unit per customer, the purchase counts are Poisson.

    Parameters
    ----------
    revenues : the revenue per sale, shape (item_count,); or a catalog, as a `Catalog`, a path or a frame.
    weights : the true preference weights, shape (item_count,), or a `ChoiceModel`. With a catalog, also a demand, or
        None to use the catalog's weights.
    seed : the seed of the customers' choices.
    names : a name for each item. A market and an experiment that both have names are matched by name.

    Attributes
    ----------
    revenues, weights : arrays of shape (item_count,). `weights` may instead be a `ChoiceModel`.
    available : a mask of the items that `identify` may offer; all True, unless a catalog sets it.

    Examples
    --------
    >>> fastmnl.Market([9, 7], [0.2, 0.5], seed=0)
    Market(2 items, 0 customers so far)
    """

    def __init__(
        self,
        revenues: ArrayLike | TableSource,
        weights: TrueModel = None,
        seed: Seed = None,
        *,
        names: Labels | None = None,
    ) -> None:
        items, self.weights = read_market(revenues, weights, names)
        self.revenues = items.revenues
        self.available = items.available
        self._names = items.names
        self._labels = get_label_names(items.series) if items.names is None else None
        self._series = None if self._labels is None else items.series.copy()
        self._catalog = items.catalog
        self._totals = _MarketTotals()
        self._rng = np.random.default_rng(seed)
        self._root_stream = self._rng.integers(-(2**63), 2**63, size=1)

    def __repr__(self) -> str:
        return f"Market({self.revenues.size} items, {self.customers} customers so far)"

    @property
    def names(self) -> list[str] | None:
        """The name of each item, or None if they have none.

        Examples
        --------
        >>> fastmnl.Market([9, 7], [0.2, 0.5], names=["Mug", "Cap"]).names
        ['Mug', 'Cap']
        """
        return None if self._names is None else list(self._names)

    @property
    def customers(self) -> int:
        """The number of customers simulated.

        Examples
        --------
        >>> fastmnl.Market([9, 7], [0.2, 0.5]).customers
        0
        """
        return self._totals.customers

    @property
    def expected_income(self) -> float:
        """The total expected revenue of the simulated customers, given their offers.

        Examples
        --------
        >>> market = fastmnl.Market([9], [1.0])
        >>> sales = market.show([0], 100)
        >>> market.expected_income
        450.0
        """
        return self._totals.expected_income

    @defer_interrupts
    def show(self, items: Items, customers: int) -> tuple[IntArray, int]:
        """Simulate one offer.

        Parameters
        ----------
        items : the indices or names of the offered items.
        customers : the number of customers.

        Returns
        -------
        The purchase count of each of `items`, and the no-purchase count.

        Examples
        --------
        >>> fastmnl.Market([9, 7], [0.2, 0], names=["Mug", "Cap"]).show(["Cap"], 100)
        (array([0]), 100)
        """
        offered = resolve_indices("items", items, self._names or self._labels, self.revenues.size)
        purchases, no_purchases = self._simulate_plan(
            build_single_offer_plan(offered, checks.check_count("customers", customers))
        )
        return purchases, int(no_purchases[0])

    @defer_interrupts
    def show_all(self, plan: Plan) -> tuple[IntArray, IntArray]:
        """Simulate every offer of a plan.

        Parameters
        ----------
        plan : a `Plan`, as `Experiment.ask` returns.

        Returns
        -------
        The purchase counts, shape (len(plan.items),), and the no-purchase counts, shape (len(plan),), for `tell_all`.

        Examples
        --------
        >>> plan = fastmnl.Experiment([9], 1, 100, "equal").ask()
        >>> fastmnl.Market([9], [0]).show_all(plan)
        (array([0]), array([100]))
        """
        market = self
        if isinstance(plan, Plan):
            market = self._align_to_names(plan._catalog_names, required_items=plan.items)
        return market._simulate_plan(check_plan(plan, market.revenues.size))

    def _align_to_names(self, names: Names | None, required_items: IntArray) -> Self:
        """Return a view of this market indexed as `names`. Raise InputError if a required item is absent."""
        if names is None or self._names is None or list(names) == self.names:
            return self
        positions = self._names.find_indices(names)
        missing = required_items[positions[required_items] == ABSENT]
        if missing.size:
            raise InputError(f"the market has no item {names.get_names(missing)[0]!r}")
        reordered = copy.copy(self)
        reordered._names = names
        reordered.revenues = self.revenues[positions]
        # An item that is absent from this market is never offered, so the item that its index selects is irrelevant.
        reordered.weights = adapt_model(self.weights).select_items(positions).export_weights()
        return reordered

    def _simulate_plan(self, plan: Plan) -> tuple[IntArray, IntArray]:
        purchases = np.empty_like(plan.items)
        no_purchases = plan.customers.copy()
        if is_model(self.weights):
            probabilities = adapt_model(self.weights).compute_batch_probabilities(plan.starts, plan.items)
            offer_indices = np.repeat(np.arange(len(plan)), np.diff(plan.starts))
            totals = np.bincount(offer_indices, probabilities, len(plan))
            if (totals > MAX_TOTAL_PROBABILITY).any():
                return self._draw_units(plan, probabilities, offer_indices)
            # Under these weights an MNL has the same probabilities. They depend on the offer, so each entry is an item.
            weights = probabilities / (1 - totals).clip(_MIN_PROBABILITY)[offer_indices]
            arrays = (self.revenues[plan.items], weights, plan.starts, np.arange(plan.items.size))
        else:
            arrays = (self.revenues, self.weights, plan.starts, plan.items)
        self._add_to_totals(*draw_sales(*arrays, self._root_stream, purchases, no_purchases))
        return purchases, no_purchases

    def _draw_units(self, plan: Plan, rates: FloatArray, offer_indices: IntArray) -> tuple[IntArray, IntArray]:
        """Draw Poisson counts, for a category demand whose `rates` exceed one unit per customer in some offer."""
        means = rates * plan.customers[offer_indices]
        purchases = self._rng.poisson(means)
        self._add_to_totals(int(plan.customers.sum()), float(means @ self.revenues[plan.items]))
        units = np.bincount(offer_indices, purchases, len(plan)).astype(np.int64)
        return purchases, (plan.customers - units).clip(0)

    def _add_to_totals(self, customers: int, expected_income: float) -> None:
        self._totals.customers += customers
        self._totals.expected_income += expected_income


def check_market(market: Any) -> Market:
    if not isinstance(market, Market):
        raise InputTypeError(f"market must be a fastmnl.Market, not a {type(market).__name__}")
    return market
