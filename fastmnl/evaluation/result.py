"""The result of `evaluate`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import MAX_ROW_COUNT, Figure, create_figure, save_figure, set_row_labels
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl.evaluation.outcomes import Comparison
from fastmnl.evaluation.tables import compute_destinations, tabulate_items
from fastmnl.evaluation.uncertainty import GainEstimate

_COLORS = {"added": "C2", "repriced": "C1", "kept": "C0", "delisted": "C3", "mixed": "C4", "other": "C7"}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result, Tabular):
    """A comparison of a proposal with the current assortment. Revenues are per customer, including no-purchases.

    Attributes
    ----------
    current_revenue, proposed_revenue : the expected revenue of each scenario, or its profit: see `measure`.
    gain : proposed_revenue - current_revenue, corrected for selection bias if the weights have standard errors.
    interval : the confidence interval (low, high) of the gain, or None if the demand has no standard errors.
    uncorrected_gain : the gain at the fitted weights, which is what the optimizer maximized.
    measure : "profit" if the amounts are prices minus the catalog's costs, and otherwise "revenue".
    no_purchase_share : the no-purchase probability of the current assortment.
    gain_by_share : the sensitivity of the gain to that share: the columns no_purchase_share, gain and relative_gain.
    names : the names of the items in either assortment.
    notes : the assumptions made, one string each.
    dropped_rows : the number of rows that were dropped from the catalog and the scenarios' tables, by reason.

    Examples
    --------
    >>> demand = fastmnl.fit_demand("examples/sales.csv")
    >>> best = fastmnl.optimize("examples/catalog.csv", demand, 4)
    >>> evaluation = fastmnl.evaluate("examples/catalog.csv", demand, best, current=["Assam", "Peppermint", "Matcha"])
    >>> evaluation.interval[0] > 0
    True
    """

    current_revenue: float
    proposed_revenue: float
    gain: float
    interval: tuple[float, float] | None
    uncorrected_gain: float = field(repr=False)
    measure: str = field(repr=False)
    no_purchase_share: float = field(repr=False)
    gain_by_share: dict[str, list[float]] = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    dropped_rows: dict[str, int] = field(repr=False, compare=False)
    _estimates: Sequence[GainEstimate] = field(repr=False, compare=False)
    _critical_value: float = field(repr=False, compare=False)

    _unit: ClassVar[str] = "customer"

    @cached_property
    def _comparisons(self) -> list[Comparison]:
        return [comparison for estimate in self._estimates for comparison in estimate.comparisons]

    @cached_property
    def _columns(self) -> Columns:
        return tabulate_items(self._comparisons)

    @property
    def names(self) -> list[str]:
        """The names of the items in either assortment."""
        return self._columns["item"]

    @property
    def relative_gain(self) -> float:
        """The gain as a fraction of the current revenue."""
        return self.gain / abs(self.current_revenue) if self.current_revenue else np.nan

    @property
    def delisted(self) -> list[str]:
        """The items that the proposal removes."""
        changes = zip(self.names, self._columns["change"], strict=True)
        return list(dict.fromkeys(name for name, change in changes if change == "delisted"))

    def destinations(self, most: int = 10) -> dict[str, dict[str, float]]:
        """Compute the diversion ratios of each delisted item.

        Parameters
        ----------
        most : the maximum number of substitutes to list per delisted item.

        Returns
        -------
        For each of `delisted`, the fraction of its buyers that diverts to each substitute, in decreasing order, and to
        the outside option.

        Examples
        --------
        >>> catalog = {"item": ["Mug", "Cap"], "revenue": [1, 9], "weight": [2, 1]}
        >>> fastmnl.evaluate(catalog, None, ["Cap"]).destinations()
        {'Mug': {'Cap': 0.5, '(no purchase)': 0.5}}
        """
        return compute_destinations(self._comparisons, checks.check_count("most", most))

    def to_dict(self) -> Columns:
        """Convert the comparison to a dict of columns, with a row per item in either assortment.

        Returns
        -------
        The columns item and change; the prices, if any change; the item's market share in each scenario; its
        contribution to the gain; and for a delisted item, the recapture rate and the main substitute.

        Examples
        --------
        >>> catalog = {"item": ["Mug", "Cap"], "revenue": [1, 9], "weight": [2, 1]}
        >>> fastmnl.evaluate(catalog, None, ["Cap"]).to_dict()["change"]
        ['delisted', 'kept']
        """
        return dict(self._columns)

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot each item's contribution to the gain, and the gain against the no-purchase share.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> figure = fastmnl.evaluate("examples/catalog.csv", None, ["Assam", "Matcha"]).plot("gain.png")
        """
        item_names, gains, item_changes = self._sum_gains_by_item()
        largest = np.argsort(-np.abs(gains), kind="stable")[: MAX_ROW_COUNT // 2]
        rows = largest[np.argsort(gains[largest])]
        names, values = [item_names[row] for row in rows], gains[rows]
        changes = np.array(item_changes, object)[rows]
        if other_count := gains.size - rows.size:
            names, values = [f"{other_count:,} other items", *names], np.append(self.gain - values.sum(), values)
            changes = np.append(["other"], changes)
        figure = create_figure(width=10.0, height=max(3.6, 1.3 + 0.24 * values.size))
        by_item, by_share = figure.subplots(1, 2)
        for change, color in _COLORS.items():
            if (indices := np.flatnonzero(changes == change)).size:
                by_item.barh(indices, values[indices], label=change, color=color)
        set_row_labels(by_item, names)
        by_item.set(title="Gain by item", xlabel=f"change in {self.measure} per {self._unit}")
        by_item.legend(frameon=False)

        by_share.plot(self.gain_by_share["no_purchase_share"], self.gain_by_share["gain"], marker=".")
        errors = None if self.interval is None else self.interval[1] - self.gain
        by_share.errorbar([self.no_purchase_share], [self.gain], errors, fmt="o", capsize=4, label="as fitted")
        by_share.axhline(0, color="gray", lw=1)
        by_share.set(
            title="Sensitivity analysis",
            xlabel="current no-purchase share",
            ylabel=f"{self.measure} gain per {self._unit}",
        )
        by_share.legend(frameon=False)
        for axes in (by_item, by_share):
            axes.grid(alpha=0.3)
        return save_figure(figure, path)

    def _sum_gains_by_item(self) -> tuple[list[str], FloatArray, list[str]]:
        """Return each item's name, its gain in all stores, and its change, which is "mixed" if the stores differ."""
        gains, changes = defaultdict[str, float](float), dict[str, str]()
        for name, gain, change in zip(self.names, self._columns["gain"].tolist(), self._columns["change"], strict=True):
            gains[name] += gain
            changes[name] = change if changes.get(name, change) == change else "mixed"
        return list(gains), np.array(list(gains.values())), list(changes.values())

    def get_summary(self) -> dict[str, Any]:
        """Return the scalar results and the confidence interval by name."""
        names = ("current_revenue", "proposed_revenue", "gain", "interval", "relative_gain", "no_purchase_share")
        return {name: getattr(self, name) for name in (*names, "uncorrected_gain", "measure")}

    def _get_summary(self) -> Mapping[str, Any]:
        return self.get_summary() | {"notes": list(self.notes)} if self.notes else self.get_summary()


@dataclass(frozen=True, eq=False, repr=False)
class StoreEvaluation(Evaluation):
    """An `Evaluation` of a chain. Revenues and gains are totals per period, as in a `StorePlan`.

    The confidence interval allows for the errors that the stores share. `to_dict` has a row per store and item.

    Attributes
    ----------
    store_names : the names of the catalog's stores.
    period_days : the length of a period, if the customers are the demand's usual traffic; otherwise None.
    store_totals : the columns store, customers, current_revenue, proposed_revenue and gain, with a row per store; and
        low and high, the confidence interval of each gain, if the total has one.

    Examples
    --------
    >>> catalog = {"store": list("AABB"), "item": ["Mug", "Cap"] * 2, "revenue": [1, 9] * 2, "weight": [2, 1, 1, 1]}
    >>> catalog["customers"] = [100, 100, 60, 60]
    >>> fastmnl.evaluate(catalog, None, fastmnl.optimize_stores(catalog)).store_totals["gain"]
    array([175.,  70.])
    """

    store_names: list[str] = field(repr=False)
    period_days: float | None = field(repr=False)

    _unit: ClassVar[str] = "period"

    @cached_property
    def store_totals(self) -> Columns:
        """The revenues and the gain of each store."""
        rows = [(store.customers, store.before.revenue, store.after.revenue) for store in self._comparisons]
        customers, *revenues = np.array(rows).T
        current, proposed = customers * revenues
        gains = proposed - current
        table = {"store": self.store_names, "customers": customers, "current_revenue": current}
        table |= {"proposed_revenue": proposed, "gain": gains}
        if self.interval is not None:
            stores = (part._replace(comparisons=[store]) for part in self._estimates for store in part.comparisons)
            margins = self._critical_value * np.array([store.compute_standard_error() for store in stores])
            table |= {"low": gains - margins, "high": gains + margins}
        return table

    def to_dict(self) -> Columns:
        """Return the column store and those of `Evaluation.to_dict`. Market shares are within the store."""
        sizes = [np.count_nonzero(store.before.offered | store.after.offered) for store in self._comparisons]
        return {"store": np.array(self.store_names, object).repeat(sizes).tolist(), **self._columns}

    def get_summary(self) -> dict[str, Any]:
        """Return the scalar results and the confidence interval by name."""
        return super().get_summary() | {"store_count": len(self.store_names), "period_days": self.period_days}
