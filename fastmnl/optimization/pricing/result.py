"""The results of `optimize_prices` under price rules."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl.optimization.result import PricedAssortment


@dataclass(frozen=True, eq=False, repr=False)
class RuleCosts(Result, Tabular):
    """The profit per customer that each rule costs: the gain from dropping it alone and optimizing again.

    Attributes
    ----------
    names : the name of each rule.
    costs : array, shape (len(names),). The gain of the best plan found without the rule.
    max_costs : array, shape (len(names),). An upper bound on that gain.
    binding_names : the names of the rules with a positive cost.

    Examples
    --------
    >>> rules = [fastmnl.PriceGap(0, 1, at_most=1), fastmnl.MinMargin(0.1)]
    >>> fastmnl.optimize_prices([3, 1], [5, 2], 1, max_prices=9, rules=rules).rule_costs.binding_names
    ['PriceGap(0, 1, at_most=1)']
    """

    names: list[str]
    costs: FloatArray
    max_costs: FloatArray

    @property
    def binding_names(self) -> list[str]:
        """The names of the rules with a positive cost."""
        return [name for name, cost in zip(self.names, self.costs, strict=True) if cost > 0]

    def to_dict(self) -> Columns:
        """Return a row per rule: its name, whether it is binding, its cost, and the upper bound on that."""
        return {"rule": self.names, "binding": self.costs > 0, "cost": self.costs, "max_cost": self.max_costs}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PricePlan(PricedAssortment):
    """A `PricedAssortment` under price rules. Without rules, the attributes below are None or empty.

    Attributes
    ----------
    current_prices : array, shape (len(items),). The prices before, with NaN for an addition. None if unknown.
    change_count : the number of new prices, additions and removals.
    change_cost : their cost per customer under `PriceChangeCost`. `profit` and `upper_bound` are before that cost.
    removed_names : the current items that the plan does not offer.
    volume_ratio : the expected units, relative to the current assortment and prices.
    margin : the expected profit over the expected sales value.
    rule_costs : a `RuleCosts`. It is computed on first use, with one more work limit for all the rules together.
    notes : the assumptions made, one string each.

    Examples
    --------
    >>> plan = fastmnl.optimize_prices([3, 1], [5, 2], 1, current_prices=[4, 3], rules=fastmnl.MaxPriceChanges(1))
    >>> plan.change_count, list(plan.to_dict())
    (1, ['item', 'price', 'current_price', 'price_change'])
    """

    current_prices: FloatArray | None = field(default=None, repr=False)
    change_count: int | None = None
    change_cost: float | None = field(default=None, repr=False)
    removed_names: tuple[str, ...] = field(default=(), repr=False)
    volume_ratio: float | None = field(default=None, repr=False)
    margin: float | None = field(default=None, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    _rule_names: tuple[str, ...] = field(default=(), repr=False)
    _compute_costs: Callable[[], FloatArray] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def rule_costs(self) -> RuleCosts:
        """Which rules bind, and what each costs."""
        costs, max_costs = np.empty((2, 0)) if self._compute_costs is None else self._compute_costs()
        return RuleCosts(list(self._rule_names), costs, max_costs)

    def to_dict(self) -> Columns:
        """Return a row per offered item: its index, its price and, if known, its current price and the difference."""
        return {**super().to_dict(), **self._compare_prices()}

    def _compare_prices(self) -> Columns:
        if self.current_prices is None:
            return {}
        return {"current_price": self.current_prices, "price_change": (self.prices - self.current_prices).round(9)}

    def _summarize_changes(self) -> dict[str, Any]:
        summary = {"change_count": self.change_count, "change_cost": self.change_cost or None}
        summary |= {"volume_ratio": self.volume_ratio, "margin": self.margin}
        return {name: value for name, value in summary.items() if value is not None}

    def _get_summary(self) -> Mapping[str, Any]:
        notes = {"notes": list(self.notes)} if self.notes else {}
        return {**super()._get_summary(), **self._summarize_changes(), **notes}
