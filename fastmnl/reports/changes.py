"""Tabulate the weekly effect of a plan by store and item, with the quantities that explain each change."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.evaluation.outcomes import Comparison, Outcome
from fastmnl.evaluation.result import Evaluation
from fastmnl.models.matching import parse_price_bounds
from fastmnl.reports.limits import PriceLimits

type ChangeTable = dict[str, NDArray[Any]]
"""An array per column. A pair of the current and the planned values has the shape (row_count, 2)."""

KINDS = ("added", "delisted", "price raised", "price cut", "kept")
_MAX_JACOBIAN_SIZE = 2000
_CHUNK_ENTRY_COUNT = 1 << 20
_SUMS = ("units", "sales value", "profit", "revenue", "price_slope", "increment", "store_count")
_MEANS = ("price", "margin", "elasticity", "retained")


def tabulate_changes(evaluation: Evaluation, scale: float, limits: PriceLimits) -> ChangeTable:
    """Return the rows of `evaluation.to_dict()`. `scale` makes its amounts weekly. Unknown values are NaN."""
    source = evaluation._get_columns()
    limits_apply = limits if "proposed_price" in source else None
    with np.errstate(divide="ignore", invalid="ignore"):
        parts = [_tabulate_store(store, scale, evaluation.measure, limits_apply) for store in evaluation._comparisons]
    table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    blanks = [None] * len(source["item"])
    table |= {name: np.array(source.get(name, blanks), object) for name in ("store", "item", "mostly_to")}
    table["retained"] = np.array(source.get("demand_kept", blanks), np.float64)
    table["store_count"] = table["limit_count"] = np.ones(len(blanks))
    if "revenue" in table and np.allclose(table["revenue"], table["sales value"]):
        del table["revenue"]
    return {name: values for name, values in table.items() if name not in _SUMS[:4] or not np.isnan(values).any()}


def _tabulate_store(comparison: Comparison, scale: float, measure: str, limits: PriceLimits | None) -> ChangeTable:
    matched, before, after, _, customers = comparison
    customers, roles = customers * scale, matched.catalog.rows.roles
    prices = np.column_stack([parse_price_bounds(each.catalog, roles["price"], np.nan) for each in (before, after)])
    offered = np.column_stack([before.offered, after.offered])
    units = customers * np.column_stack([before.market_shares, after.market_shares])
    margins = np.column_stack([before.margins, after.margins])
    costs = parse_price_bounds(matched.catalog, roles["cost"], np.nan)
    conditions = [~before.offered, ~after.offered, prices[:, 1] > prices[:, 0], prices[:, 1] < prices[:, 0]]
    table = {"kind": np.select(conditions, range(4), 4), "price": np.where(offered, prices, np.nan), "units": units}
    table |= {"sales value": units * prices, "profit": units * (prices - costs[:, None])}
    table |= {measure: units * margins, "margin": margins / prices, "increment": np.zeros(costs.size)}
    toggled = np.flatnonzero(before.offered != after.offered)
    table["increment"][toggled] = customers * _compute_increments(after, toggled)
    table["elasticity"], table["price_slope"] = np.full((2, costs.size), np.nan)
    table["limit"] = np.full(costs.size, "", object)
    if limits is not None and (sensitivities := matched.get_sensitivities()) is not None:
        slopes = -sensitivities * np.where(matched.is_log_price, 1, prices.T[:, None])
        table["elasticity"][before.items] = _compute_own_elasticities(before, slopes[0][:, before.items])
        gradient = after.market_shares * prices[:, 1] + (after.compute_gradient() * slopes[1]).sum(axis=0)
        table["price_slope"] = customers * gradient / 100
        table["limit"] = limits.find_binding(comparison, gradient > 0)
    table["limit"][~after.offered & ~matched.catalog.available] = "not available"
    return {name: values[offered.any(axis=1)] for name, values in table.items()}


def _compute_own_elasticities(outcome: Outcome, slopes: FloatArray) -> FloatArray:
    """`slopes` is d utility / d log(price) of the offered items, with a row per segment."""
    shares = outcome.market_shares[outcome.items]
    if not 0 < shares.size <= _MAX_JACOBIAN_SIZE:
        # The Jacobian is quadratic in size. Among so many items, a change of one hardly affects its rivals.
        return slopes.mean(axis=0) * (1 - shares)
    return (
        outcome.model.compute_price_jacobian(outcome.items, slopes[0] if len(slopes) == 1 else slopes).diagonal()
        / shares
    )


def _compute_increments(outcome: Outcome, toggled: IntArray) -> FloatArray:
    """Return the revenue per customer of the plan with each of `toggled`, minus that of the plan without it."""
    revenues = []
    for chunk in np.array_split(toggled, 1 + toggled.size * outcome.items.size // _CHUNK_ENTRY_COUNT):
        offers = np.column_stack([np.tile(outcome.items, (chunk.size, 1)), chunk])
        is_included = (offers != chunk[:, None]) | ~outcome.offered[chunk, None]
        rows, items = is_included.nonzero()[0], offers[is_included]
        starts = rows.searchsorted(np.arange(chunk.size + 1))
        probabilities = outcome.model.compute_batch_probabilities(starts, items) if items.size else np.empty(0)
        revenues.append(np.bincount(rows, probabilities * outcome.margins[items], chunk.size))
    return np.where(outcome.offered[toggled], -1, 1) * (np.concatenate(revenues) - outcome.revenue)


def merge_stores(table: ChangeTable, measure: str) -> ChangeTable:
    """Return a row per item and kind of change, with the largest effects on `measure` first and the kept items last.

    Means are weighted by units. The limit and the substitute are the most frequent ones.
    """
    codes: dict[tuple[str, int], int] = {}
    keys = zip(table["item"].tolist(), table["kind"].tolist(), strict=True)
    groups = np.array([codes.setdefault(key, len(codes)) for key in keys], np.int64)

    def sum_groups(values: FloatArray) -> FloatArray:
        totals = np.zeros((len(codes), *values.shape[1:]))
        np.add.at(totals, groups, values)
        return totals

    first_rows = np.unique(groups, return_index=True)[1]
    merged = {name: table[name][first_rows] for name in ("item", "kind")}
    merged |= {name: sum_groups(table[name]) for name in _SUMS if name in table}
    weights = np.where(table["kind"] == KINDS.index("added"), table["units"][:, 1], table["units"][:, 0]).clip(1e-100)
    merged |= {name: (sum_groups((table[name].T * weights).T).T / sum_groups(weights)).T for name in _MEANS}
    for name in ("mostly_to", "limit"):
        merged[name], merged[f"{name}_count"] = np.full(len(codes), "", object), np.zeros(len(codes))
        counts = Counter(zip(groups.tolist(), table[name].tolist(), strict=True))
        for (group, value), count in reversed(counts.most_common()):
            if value:
                merged[name][group], merged[f"{name}_count"][group] = value, count
    order = np.lexsort((-abs(np.diff(merged[measure])[:, 0]), merged["kind"] == KINDS.index("kept")))
    return {name: values[order] for name, values in merged.items()}
