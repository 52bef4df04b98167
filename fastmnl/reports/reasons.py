"""Explain a row of a `ChangeTable` in words."""

from collections.abc import Iterator
from string.templatelib import Template
from typing import Any

import numpy as np

from fastmnl.reports.changes import KINDS, ChangeTable
from fastmnl.reports.limits import UNSUPPORTED
from fastmnl.reports.markup import Currency, format_change
from fastmnl.reports.options import REPORT

type _Row = dict[str, Any]


def iter_rows(table: ChangeTable, count: int | None = None) -> Iterator[_Row]:
    for cells in zip(*(values[:count].tolist() for values in table.values()), strict=True):
        yield dict(zip(table, cells, strict=True))


def explain_change(row: _Row, measure: str, currency: Currency) -> Template:
    kind, (current_units, planned_units) = KINDS[row["kind"]], row["units"]
    increment = currency.format_amount(abs(row["increment"]))
    if kind == "added":
        item_amount, verb = currency.format_amount(row[measure][1]), "adds" if row["increment"] >= 0 else "loses"
        return t"It brings {item_amount} of {measure} a week. Net of what other items lose, it {verb} {increment}."
    if kind == "delisted":
        return _explain_delisting(row, measure, increment)
    units = format_change(planned_units / current_units - 1) if current_units else "0"
    if np.isnan(row["price_slope"]) or not current_units:
        return t"Its units change by {units} under the plan."
    if kind == "kept" and row["limit"] == UNSUPPORTED:
        return t"Its price is kept, because {UNSUPPORTED}."
    elasticity = f"{row['elasticity']:.1f}".replace("-", "\N{MINUS SIGN}")
    margins = " to ".join(dict.fromkeys(f"{margin:z.0%}" for margin in row["margin"]))
    margin = t", margin {margins}" if measure == "profit" else t""
    return t"Elasticity {elasticity}{margin}, units {units}. {_explain_price(row, measure, currency)}"


def _explain_delisting(row: _Row, measure: str, increment: str) -> Template:
    substitute = t", most of all by {row['mostly_to']:name}" if row["mostly_to"] else t""
    if row["limit"] and row["limit_count"] == row["store_count"]:
        effect = t"It is not available."
    elif row["increment"] > 0:
        effect = t"Keeping it would raise total {measure} by {increment} a week, if capacity and rules allowed."
    else:
        effect = t"Keeping it would lower total {measure} by {increment} a week."
    return t"{row['retained']:z.0%} of its demand is retained{substitute}. {effect}"


def _explain_price(row: _Row, measure: str, currency: Currency) -> Template:
    slope = row["price_slope"]
    if abs(slope) * 100 <= REPORT.flat_slope * row["sales value"][1]:
        return t"This price is close to the best one for the category's {measure}."
    potential = f"A price 1% {'higher' if slope > 0 else 'lower'} would add {currency.format_amount(abs(slope))} a week"
    if row["limit"] in ("", UNSUPPORTED):
        return t"{potential}; a price ending, a shared price or another rule may prevent that."
    stores = f" in {row['limit_count']:,.0f} of {row['store_count']:,.0f} stores"
    return t"{potential}, but it is held by {row['limit']:name}{stores * (row['limit_count'] < row['store_count'])}."
