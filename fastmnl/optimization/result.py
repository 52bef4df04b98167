"""The results of `optimize` and `optimize_prices`."""

from collections.abc import Buffer, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl.models.base import ChoiceModel
from fastmnl.optimization.stopping_criteria import compute_relative_gap


class _BoundedResult(Result, Tabular):
    """Report the optimality gap of a result that is not proven optimal."""

    def __repr__(self: Any) -> str:
        text = super().__repr__()
        return text if self.proven else f"{text[:-1]}, proven=False, gap={self.gap:.3g})"

    def _get_bound_summary(self: Any) -> dict[str, Any]:
        return {} if self.proven else {"proven": False, "upper_bound": self.upper_bound, "gap": self.gap}


@dataclass(frozen=True, eq=False, repr=False)
class Changes(Result, Tabular):
    """The comparison of an assortment with the previous plan of a `Stability`.

    Attributes
    ----------
    added, removed : lists of the items that only the new or only the previous plan offers: names for a catalog, and
        otherwise indices.
    previous_revenue : the expected revenue per customer of the previous plan's available items, under today's model.
    cost : the total cost of the changes, in revenue per customer.

    Examples
    --------
    >>> fastmnl.optimize([10, 1], [1, 1], stability=fastmnl.Stability([1])).changes.to_dict()
    {'item': [0, 1], 'change': ['added', 'removed']}
    """

    added: list[Any]
    removed: list[Any]
    previous_revenue: float
    cost: float

    def to_dict(self) -> Columns:
        """Return the columns item and change, with a row per added or removed item."""
        changes = ["added"] * len(self.added) + ["removed"] * len(self.removed)
        return {"item": self.added + self.removed, "change": changes}


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Assortment(_BoundedResult):
    """An offer set and its expected revenue: the result of `optimize`.

    Attributes
    ----------
    items : the indices of the offered items, in ascending order.
    revenue : their expected revenue per customer.
    net_revenue : the objective: `revenue`, minus the cost of the changes under a `Stability`.
    changes : with a `Stability`, the `Changes` from its previous plan. Otherwise None.
    upper_bound : an upper bound on the optimal net revenue.
    gap : the relative optimality gap, (upper_bound - net_revenue) / |net_revenue|. 0 for an MNL without rules.
    proven : whether the gap is within the requested tolerance. If not, the search reached a limit or was only local.
    searched : whether branch and bound or local search ran, for rules or a model other than the MNL.
    names : the names of `items`, or None for array inputs.
    ranking : with `position_effects`, the index of the item at each position. Otherwise None.
    unknown_names : the names in a `Solver` request that the catalog lacks, and that were skipped.

    Examples
    --------
    >>> best = fastmnl.optimize([10, 8, 3], [0.2, 0.5, 1.0], capacity=2)
    >>> best.items.tolist(), round(best.revenue, 2)
    ([0, 1], 3.53)
    """

    items: IntArray
    revenue: float
    names = cast("list[str] | None", None)  # An annotation would make this a dataclass field.
    ranking: IntArray | None = field(default=None, kw_only=True)
    unknown_names = cast("tuple[Any, ...]", ())
    _contributions = cast("Buffer | None", None)  # contiguous float64 values
    _absolute_gap: float = field(default=0.0, repr=False, kw_only=True)  # upper_bound - net_revenue
    proven: bool = field(default=True, repr=False, kw_only=True)
    searched: bool = field(default=False, repr=False, compare=False, kw_only=True)
    changes: Changes | None = field(default=None, repr=False, kw_only=True)

    def __init__(
        self, items: IntArray, revenue: float, _contributions: Buffer | None = None, ranking: IntArray | None = None
    ) -> None:
        # The __init__ of a frozen dataclass is slow. `serving.fast_path` sets the same attributes in compiled code.
        fields = self.__dict__
        fields["items"] = items
        fields["revenue"] = revenue
        fields["_contributions"] = _contributions
        fields["ranking"] = ranking

    @property
    def contributions(self) -> FloatArray:
        """Each item's revenue times its choice probability, shape (len(items),). They sum to `revenue`.

        Examples
        --------
        >>> fastmnl.optimize([10, 8, 3], [0.5, 1.0, 1.0], capacity=2).contributions.tolist()
        [2.0, 3.2]
        """
        if self._contributions is not None:
            return np.frombuffer(self._contributions).copy()
        columns = self._get_columns()
        if "probability" not in columns:
            raise InputError("this Assortment was not returned by a solver, so its contributions are unknown")
        return np.multiply(columns["revenue"], columns["probability"])

    def by_contribution(self) -> list[int] | list[str]:
        """Sort the items by decreasing revenue contribution, for display.

        Returns
        -------
        Their names if they have names, and otherwise their indices. The sort is stable.

        Examples
        --------
        >>> fastmnl.optimize([10, 8, 3], [0.5, 1.0, 1.0], capacity=2).by_contribution()
        [1, 0]
        """
        order = np.argsort(-self.contributions, kind="stable")
        return self.items[order].tolist() if self.names is None else [self.names[index] for index in order]

    @property
    def ranked_names(self) -> list[str | None] | None:
        """The name of the item at each position, or None unless the result has both `names` and `ranking`.

        Examples
        --------
        >>> fastmnl.optimize("examples/catalog.csv", capacity=2).ranked_names is None
        True
        """
        if self.names is None or self.ranking is None:
            return None
        return [*map(dict(zip(self.items.tolist(), self.names, strict=True)).get, self.ranking.tolist())]

    @property
    def net_revenue(self) -> float:
        """The expected revenue per customer, minus the cost of any changes.

        Examples
        --------
        >>> fastmnl.optimize([10], [1], stability=fastmnl.Stability([], change_cost=2)).net_revenue
        3.0
        """
        return self.revenue if self.changes is None else self.revenue - self.changes.cost

    @property
    def upper_bound(self) -> float:
        """An upper bound on the net revenue of any feasible assortment.

        Examples
        --------
        >>> fastmnl.optimize([10, 1], [1, 1]).upper_bound
        5.0
        """
        return self.net_revenue + self._absolute_gap

    @property
    def gap(self) -> float:
        """The relative optimality gap: (upper_bound - net_revenue) / |net_revenue|.

        Examples
        --------
        >>> fastmnl.optimize([10, 1], [1, 1]).gap
        0.0
        """
        return compute_relative_gap(self.net_revenue, self.upper_bound)

    def to_dict(self) -> Columns:
        """Convert the assortment to a dict of columns.

        Returns
        -------
        The column "item", with a row per offered item. With a `ranking`, also "position", which starts at 1.

        Examples
        --------
        >>> fastmnl.optimize([10, 8, 3], [0.2, 0.5, 1.0], capacity=2).to_dict()
        {'item': [0, 1]}
        """
        columns = {"item": self.items if self.names is None else self.names}
        if self.ranking is None:
            return columns
        positions = {item: position for position, item in enumerate(self.ranking.tolist(), start=1)}
        return columns | {"position": [positions[item] for item in self.items.tolist()]}

    def _get_summary(self) -> Mapping[str, Any]:
        return {"expected_revenue": self.revenue, **summarize_changes(self), **self._get_bound_summary()}


def summarize_changes(result: Assortment) -> dict[str, Any]:
    """Return the comparison with the previous plan, if there is one."""
    if (changes := result.changes) is None:
        return {}
    revenues = {"previous_revenue": changes.previous_revenue, "net_revenue": result.net_revenue}
    return revenues | {"added": changes.added, "removed": changes.removed}


def attach_changes(result: Assortment, previous: IntArray, previous_revenue: float, cost: float) -> Assortment:
    offered, previous_items = set(result.items.tolist()), set(previous.tolist())
    added, removed = sorted(offered - previous_items), sorted(previous_items - offered)
    result.__dict__["changes"] = Changes(added, removed, previous_revenue, cost)
    return result


def build_searched_assortment(
    items: IntArray, revenues: FloatArray, model: ChoiceModel, absolute_gap: float, *, proven: bool
) -> Assortment:
    """Return the result of a search, whose upper bound is `absolute_gap` above the revenue of `items`."""
    probabilities = model.compute_probabilities(items)
    result = Assortment(items, float(probabilities @ revenues[items]), probabilities * revenues[items])
    result.__dict__.update(_absolute_gap=absolute_gap, proven=proven, searched=True)
    return result


@dataclass(frozen=True, eq=False, repr=False)
class PricedAssortment(_BoundedResult):
    """An offer set with its prices: the result of `optimize_prices`.

    Attributes
    ----------
    items : the indices of the offered items, in ascending order.
    prices : array, shape (len(items),). Their prices.
    profit : the expected profit per customer.
    upper_bound, gap, proven : as for an `Assortment`.
    names : the names of `items`, or None for array inputs.

    Examples
    --------
    >>> best = fastmnl.optimize_prices([1, 2], [3, 1], 1, capacity=1)
    >>> best.items.tolist(), best.prices.round(2).tolist(), round(best.profit, 2)
    ([0], [3.0], 1.0)
    """

    items: IntArray
    prices: FloatArray
    profit: float
    names = cast("list[str] | None", None)  # An annotation would make this a dataclass field.
    upper_bound: float = field(repr=False, kw_only=True)
    proven: bool = field(default=True, repr=False, kw_only=True)

    @property
    def gap(self) -> float:
        """The relative optimality gap: (upper_bound - profit) / |profit|.

        Examples
        --------
        >>> fastmnl.optimize_prices([1, 2], [3, 1], 1).gap
        0.0
        """
        return compute_relative_gap(self.profit, self.upper_bound)

    def to_dict(self) -> Columns:
        """Convert the assortment to a dict of columns.

        Returns
        -------
        The columns "item" and "price", with a row per offered item.

        Examples
        --------
        >>> fastmnl.optimize_prices([1, 2], [3, 1], 1, capacity=1).to_dict()
        {'item': [0], 'price': [3.0]}
        """
        return {"item": self.items, "price": self.prices}

    def _get_summary(self) -> Mapping[str, Any]:
        return {"expected_profit": self.profit, **self._get_bound_summary()}
