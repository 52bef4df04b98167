"""Render a report as a workbook, with unrounded numbers and no row omitted."""

from typing import Any

import numpy as np

from fastmnl.io.writers import MAX_EXCEL_ROWS, Sheet, to_sheets
from fastmnl.reports.changes import KINDS, ChangeTable
from fastmnl.reports.content import Content
from fastmnl.reports.markup import render_text
from fastmnl.reports.reasons import explain_change, iter_rows

_PERCENT = "0.0%"
_UNITS = "#,##0.0"

type _Columns = dict[str, tuple[Any, Any]]
"""The values of each column, and its number format or one for each row."""


def render_workbook(content: Content) -> bytes:
    money, measure = content.currency.build_cell_format(2), content.measure.capitalize()
    tables = {"Summary": _build_summary(content, money), "Changes": _build_changes(content, content.changes, money)}
    if content.stores is not None and content.store_changes is not None:
        labels = {"current": f"{measure} now", "planned": f"{measure} under the plan", "gain": "Gain per week"}
        labels |= {"low": "Lower confidence limit", "high": "Upper confidence limit"}
        tables["Stores"] = {"Store": (content.stores["store"], None)}
        tables["Stores"] |= {
            label: (content.stores[key], money) for key, label in labels.items() if key in content.stores
        }
        tables["Store items"] = _build_changes(content, content.store_changes, money)
    if costs := content.rule_costs:
        tables["Rules"] = {"Rule": (list(costs), None), "Cost per week": (list(costs.values()), money)}
    if errors := content.forecast_errors:
        tables["Forecast errors"] = {"Forecast": (list(errors), None), "WAPE": (list(errors.values()), _PERCENT)}
    if content.backtest is not None:
        formats = {"actual": _UNITS, "predicted": _UNITS, "deviance": "0.000"}
        tables["Backtest"] = {
            name.replace("_", " ").capitalize().replace("Wape", "WAPE").replace("wape", "WAPE"): (
                values,
                formats.get(name, _PERCENT),
            )
            for name, values in content.backtest.items()
        }
    tables["Assumptions"] = {
        "Assumptions, limits and notes": ([content.basis, *content.assumptions, *content.notes], None)
    }

    sheets = []
    for name, table in tables.items():
        formats = {label: number_format for label, (_, number_format) in table.items()}
        row_count = len(next(iter(table.values()))[0])
        for index, start in enumerate(range(0, max(row_count, 1), MAX_EXCEL_ROWS)):
            columns = {label: values[start : start + MAX_EXCEL_ROWS] for label, (values, _) in table.items()}
            sheets.append(Sheet(columns, f"{name} {index + 1}" if index else name, formats))
    return to_sheets(sheets)


def _build_summary(content: Content, money: str) -> _Columns:
    current, planned = np.array(list(content.totals.values())).T
    formats = [_UNITS if name == "units" else money for name in content.totals]
    table: _Columns = {"Per week": ([name.capitalize() for name in content.totals], None)}
    table |= {"Now": (current, formats), "Plan": (planned, formats), "Change": (planned - current, formats)}
    table["Relative change"] = ((planned - current) / np.where(current, abs(current), np.nan), _PERCENT)
    for label, limit in zip(("Lower", "Upper"), content.interval or (), strict=False):
        limits = [limit if name == content.measure else None for name in content.totals]
        table[f"{label} {content.confidence:.0%} confidence limit"] = (limits, money)
    return table


def _build_changes(content: Content, changes: ChangeTable, money: str) -> _Columns:
    table: _Columns = {"Store": (changes["store"], None)} if "store" in changes else {}
    table |= {"Item": (changes["item"], None), "Change": (np.array(KINDS, object)[changes["kind"]], None)}
    if content.stores is not None and "store" not in changes:
        table["Stores"] = (changes["store_count"], "#,##0")
    for name in ("price", *content.totals):
        if not np.isnan(changes[name]).all():
            for label, values in zip(("now", "under the plan"), changes[name].T, strict=True):
                table[f"{name.capitalize()} {label}"] = (values, _UNITS if name == "units" else money)
    table["Gain per week"] = (np.diff(changes[content.measure])[:, 0], money)
    reasons = [render_text(explain_change(row, content.measure, content.currency)) for row in iter_rows(changes)]
    return table | {"Reason": (reasons, None)}
