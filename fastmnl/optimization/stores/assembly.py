"""Assemble the plans of the categories into a `StorePlan`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmnl._utils.checks import IntArray
from fastmnl._utils.executors import format_failure
from fastmnl.io.casting import Labels
from fastmnl.optimization.constraints.cardinality import NO_INTEGERS
from fastmnl.optimization.stopping_criteria import compute_relative_gap, log_if_unproven
from fastmnl.optimization.stores import options
from fastmnl.optimization.stores.category import CategoryPlan, Request
from fastmnl.optimization.stores.result import ArrayColumns, StorePlan

_MAX_NOTE_COUNT = 5
_PROFIT_DECIMALS = 12
"""Rounding removes the error of price minus cost, as in 3.19 - 2.12."""


def build_plan(request: Request, parts: Mapping[Any, CategoryPlan], errors: dict[Any, Exception]) -> StorePlan:
    """`parts` and `errors` are by category name. Without categories, the only key is None."""
    source, catalog = request.source, request.source.catalog
    tables = [_build_table(request, category, part) for category, part in parts.items()]
    table = _concatenate(tables)
    rows = table.pop("row")
    amounts = table["revenue"] * table["probability"]
    is_profit = "price" in table and "cost" in table and np.allclose(table["revenue"], table["price"] - table["cost"])
    if is_profit:
        table["revenue"] = table["revenue"].round(_PROFIT_DECIMALS)
    table = {"unit_profit" if is_profit and name == "revenue" else name: values for name, values in table.items()}

    keys, notes = list[Any](), list(catalog.notes)
    for category, part in parts.items():
        keys += part.chain.names.tolist() if category is None else [(name, category) for name in part.chain.names]
        errors |= {name if category is None else (name, category): error for name, error in part.failures.items()}
        notes += part.notes
    failures = {key: format_failure(error) for key, error in errors.items()}
    notes += [
        f"{key!r} failed and is not in the plan: {message}" for key, message in [*failures.items()][:_MAX_NOTE_COUNT]
    ]
    if len(failures) > _MAX_NOTE_COUNT:
        notes.append(f"{len(failures) - _MAX_NOTE_COUNT:,} more stores or categories failed")

    sizes = np.concatenate([np.count_nonzero(part.outcome.offered, axis=1) for part in parts.values()])
    total = float(amounts @ table["customers"])
    change_cost = float(sum(part.chain.compute_change_costs(part.outcome.offered).sum() for part in parts.values()))
    net_revenue, upper_bound = total - change_cost, sum(part.outcome.upper_bound for part in parts.values())
    if upper_bound <= net_revenue + options.ROUNDING_TOLERANCE * abs(net_revenue):
        upper_bound = net_revenue
    assortment_gap = price_gap = None
    if zone_plans := [zone for part in parts.values() for zone in part.zone_plans]:
        price_slack = float(sum(customers * (plan.upper_bound - plan.profit) for customers, plan in zone_plans))
        assortment_gap = compute_relative_gap(net_revenue, upper_bound)
        price_gap = compute_relative_gap(total, total + price_slack)
        if all(map(_has_fixed_assortments, parts.values())):
            upper_bound = net_revenue + price_slack
        else:
            upper_bound = math.inf
            notes.append(
                f"at these prices, other assortments gain at most {assortment_gap:.2%}, even without the price rules; "
                f"for these assortments, other prices gain at most {price_gap:.2%}; a joint change has no bound"
            )
    gap = compute_relative_gap(net_revenue, upper_bound)
    if request.gap < gap < math.inf:
        notes.append(f"optimality is not proven: the upper bound is {upper_bound:.6g}, a gap of {gap:.2%}")
    core_rows = np.concatenate([part.chain.rows[0, part.outcome.core] for part in parts.values()])
    periods = {part.period_days for part in parts.values()}
    plan = StorePlan(
        total_revenue=total,
        previous_revenue=None
        if source.previous is None
        else float(sum(part.previous_revenues.sum() for part in parts.values())),
        change_cost=change_cost,
        upper_bound=upper_bound,
        proven=gap <= request.gap,
        core_names=catalog.get_names_at(core_rows),
        failures=failures,
        assortment_gap=assortment_gap,
        price_gap=price_gap,
        is_profit=bool(is_profit),
        period_days=periods.pop() if len(periods) == 1 else None,
        notes=tuple(dict.fromkeys(notes)),
        dropped_rows=dict(catalog.dropped_rows),
        _zone_plans=zone_plans,
        _keys=keys,
        _starts=np.append(0, sizes.cumsum()),
        _rows=rows,
        _table=table,
        _removals=_list_removals(request, parts),
        _revenues=np.bincount(np.repeat(np.arange(sizes.size), sizes), amounts, sizes.size),
    )
    log_if_unproven(plan)
    return plan


def _has_fixed_assortments(part: CategoryPlan) -> bool:
    chain, stability = part.chain, part.chain.stability
    is_frozen = stability is not None and stability.max_additions == stability.max_removals == 0
    return is_frozen and np.array_equal(part.outcome.offered, chain.previous & chain.available)


def _build_table(request: Request, category: str | None, part: CategoryPlan) -> ArrayColumns:
    chain, (offered, _, core), catalog = part.chain, part.outcome, request.source.catalog
    cells, probabilities = chain.compute_probabilities(offered)
    stores, columns = np.divmod(cells, offered.shape[1])
    rows = chain.rows.ravel()[cells]
    table = {"row": rows, **_name_rows(request, category, rows)}
    for role in ("price", "cost"):
        if (position := catalog.rows.find_column(role)) is not None:
            table[role] = catalog.table.read_numbers(position, blank=np.nan)[rows]
        if role == "price" and chain.prices is not None:
            table |= {"price": chain.prices.ravel()[cells], "current_price": table["price"]}
    table |= {"revenue": chain.revenues.ravel()[cells], "customers": chain.customers[stores]}
    table |= {"probability": probabilities, "expected_units": probabilities * chain.customers[stores]}
    if request.core_size:
        table["core"] = np.isin(columns, core).astype(np.int64)
    if request.max_assortments:
        numbers: dict[bytes, int] = {}
        table["cluster"] = np.array([numbers.setdefault(row.tobytes(), len(numbers) + 1) for row in offered])[stores]
    if request.zones is not None:
        table["zone"] = _get_names(request.zones, rows)
    if request.source.previous is not None:
        table["change"] = np.array(["added", "kept"], object)[chain.previous.ravel()[cells].astype(np.int64)]
    return table


def _list_removals(request: Request, parts: Mapping[Any, CategoryPlan]) -> ArrayColumns:
    tables = []
    for category, part in parts.items():
        chain = part.chain
        cells = (
            NO_INTEGERS if request.source.previous is None else np.flatnonzero(chain.previous & ~part.outcome.offered)
        )
        tables.append(_name_rows(request, category, chain.rows.ravel()[cells]))
    delisted = request.source.delisted
    tables.append({name: np.array(delisted.get(name, [""] * len(delisted["item"])), object) for name in tables[0]})
    return _concatenate(tables)


def _name_rows(request: Request, category: str | None, rows: IntArray) -> ArrayColumns:
    categories = {} if category is None else {"category": np.full(rows.size, category, object)}
    return {
        "store": _get_names(request.source.stores, rows),
        **categories,
        "item": _get_names(request.source.items, rows),
    }


def _get_names(labels: Labels, rows: IntArray) -> np.ndarray:
    return np.array(labels.get_names(), object)[labels.codes[rows]]


def _concatenate(tables: list[ArrayColumns]) -> ArrayColumns:
    return tables[0] if len(tables) == 1 else {name: np.concatenate([t[name] for t in tables]) for name in tables[0]}
