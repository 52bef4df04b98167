"""Assortment optimization for a catalog and a demand: the path of `optimize` for tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import Curve, Figure, plot_curves
from fastmnl._utils.results import Columns
from fastmnl.io.columns import normalize_column_name
from fastmnl.optimization.adapter import apply_no_purchase_weight, match_model
from fastmnl.optimization.capacity_curve import CapacityCurve, prepare_capacity_curve
from fastmnl.optimization.constraints.named import read_amounts, resolve_constraints, resolve_rule
from fastmnl.optimization.constraints.rules import as_rule_list
from fastmnl.optimization.problem import OptimizeArguments, check_problem
from fastmnl.optimization.ranking import compute_item_probabilities, solve_with_positions
from fastmnl.optimization.result import Assortment
from fastmnl.optimization.sample_average import format_sample_notes, match_search_model, revalue_plan
from fastmnl.optimization.stability.named import resolve_stability
from fastmnl.optimization.stopping_criteria import format_gap_notes


@dataclass(frozen=True, eq=False, repr=False)
class NamedAssortment(Assortment):
    """An `Assortment` of a catalog. Its `items` are row indices of the catalog.

    Attributes
    ----------
    names : the names of the offered items, in catalog order.
    probabilities : array, shape (len(items),). Their choice probabilities.
    no_purchase_probability : the probability of the outside option.
    notes : the assumptions made about the catalog and the demand, one string each.
    dropped_rows : the number of catalog rows that were dropped, by reason.

    Examples
    --------
    >>> best = fastmnl.optimize("examples/catalog.csv", capacity=2)
    >>> best
    NamedAssortment(revenue=1.5307, names=['Earl Grey', 'Matcha'])
    >>> list(best.to_frame().columns)
    ['item', 'revenue', 'weight', 'probability']
    """

    items: IntArray = field(repr=False)
    names: list[str] = field()
    probabilities: FloatArray = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    dropped_rows: dict[str, int] = field(repr=False, compare=False)
    _columns: Columns = field(repr=False, compare=False)
    _curve: CapacityCurve = field(repr=False, compare=False)

    @property
    def no_purchase_probability(self) -> float:
        """The probability of the outside option."""
        return max(1 - float(self.probabilities.sum()), 0.0)

    def to_dict(self) -> Columns:
        """Return a row per offered item: name, revenue, weight or utility, constrained columns, and probability.

        With a `Stability`, the column change says whether the item is kept or added.
        """
        return {**super().to_dict(), **self._columns, "probability": self.probabilities}

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot the optimal revenue against the capacity, under the other constraints, and mark this result.

        Of a catalog of over 1,000 items, the result keeps only the most promising ones, and the curve is their optimum.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> figure = fastmnl.optimize("examples/catalog.csv", capacity=4).plot("capacity.png")
        """
        revenues = self._curve.compute_revenues()
        optimal_curve = Curve(list(revenues), list(revenues.values()))
        curves = {self._curve.label: optimal_curve, "this result": Curve([self.items.size], [self.revenue])}
        return plot_curves(path, {"Revenue against capacity": curves}, "capacity", "revenue per customer", log_x=False)

    def _get_summary(self) -> Mapping[str, Any]:
        summary = {**super()._get_summary(), "no_purchase_probability": self.no_purchase_probability}
        return summary | {"notes": list(self.notes)} if self.notes else summary


def optimize_catalog(
    source: Any,
    weights: Any,
    utilities: Any,
    no_purchase_weight: float,
    arguments: OptimizeArguments,
    effects: FloatArray | None = None,
) -> NamedAssortment:
    """Resolve the names and column names in `arguments`, solve, and name the items of the result."""
    groups, rules = arguments.groups, as_rule_list(arguments.rules)
    ladder = groups is not None or any(rule.per is not None for rule in rules)
    matched = match_model(source, weights, utilities, ladder=ladder)
    searched = match_search_model(matched, ladder=ladder)
    catalog, revenues = matched.catalog, matched.catalog.revenues
    model = apply_no_purchase_weight(searched.model, no_purchase_weight)
    constraints = resolve_constraints(catalog, arguments.include, arguments.available, groups, arguments.group_limits)
    arguments = arguments._replace(rules=[resolve_rule(catalog, rule) for rule in rules], **constraints)
    missing_names: list[str] = []
    if arguments.stability is not None:
        stability, missing_names = resolve_stability(catalog, arguments.stability)
        arguments = arguments._replace(stability=stability)
    problem = check_problem(revenues, model, arguments)
    result = solve_with_positions(problem, effects)
    changes, notes = result.changes, format_gap_notes(result)
    if searched is not matched:
        model = apply_no_purchase_weight(matched.model, no_purchase_weight)
        notes = format_sample_notes(result, result.revenue, searched.model, model)
        revalue_plan(result, model.compute_probabilities(result.items), revenues[result.items])
        if changes is not None and (previous := problem.stability) is not None:
            kept = np.flatnonzero(previous.is_previous)
            changes = replace(changes, previous_revenue=float(model.compute_probabilities(kept) @ revenues[kept]))

    item_columns: dict[str, Any] = {"revenue": revenues[result.items], **model.export_columns(result.items)}
    for column_name in (groups, *(rule.per for rule in rules)):
        if isinstance(column_name, str) and normalize_column_name(column_name) not in ("item", *item_columns):
            item_columns[column_name] = catalog.table.read_text(catalog.rows.require_column(column_name), result.items)
    for column_name in (rule.amounts for rule in rules):
        if isinstance(column_name, str) and normalize_column_name(column_name) not in ("item", *item_columns):
            item_columns[column_name] = read_amounts(catalog, column_name)[result.items]
    if changes is not None:
        item_columns["change"] = np.where(np.isin(result.items, changes.added), "added", "kept").tolist()
        added, removed = (catalog.get_names_at(np.array(rows, np.int64)) for rows in (changes.added, changes.removed))
        changes = replace(changes, added=added, removed=removed + missing_names)
    return NamedAssortment(
        items=catalog.mark_rows(result.items),
        revenue=result.revenue,
        names=catalog.get_names_at(result.items),
        probabilities=compute_item_probabilities(model, result, effects),
        notes=(*catalog.notes, *notes),
        dropped_rows=dict(catalog.dropped_rows),
        _columns=item_columns,
        _curve=prepare_capacity_curve(problem, effects, result.items),
        _absolute_gap=result._absolute_gap,
        proven=result.proven,
        searched=result.searched,
        changes=changes,
        ranking=None if result.ranking is None else catalog.mark_rows(result.ranking),
    )
