"""Render a report as one HTML page, without scripts or external files."""

from string.templatelib import Template
from typing import Any

import numpy as np

from fastmnl._utils.option_names import format_count
from fastmnl.reports.changes import KINDS
from fastmnl.reports.charts import Bar, draw_bars, draw_lines, round_parts
from fastmnl.reports.content import Content
from fastmnl.reports.markup import Currency, choose_decimals, format_change, render_html
from fastmnl.reports.options import REPORT
from fastmnl.reports.reasons import explain_change, iter_rows
from fastmnl.reports.style import STYLE


def render_page(content: Content) -> str:
    scope = "" if content.stores is None else f", over {format_count(len(content.stores['store']), 'store')}"
    builders = (_build_verdict, _build_totals, _build_gains, _build_changes, _build_stores, _build_backtest)
    notes = [t"<li>{note[:1].upper()}{note[1:]}.</li>" for note in content.notes]
    return render_html(t"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{content.title}</title><style>{Template(STYLE)}</style></head>
<body class="tex2jax_ignore mathjax_ignore"><h1>{content.title}</h1>
<p class="muted">Expected results per week{scope}.</p>
{[build(content) for build in builders]}
<h2>Assumptions and limits</h2><ul>{[t"<li>{text}</li>" for text in content.assumptions]}</ul>
{t'<h3>Notes on the data and the model</h3><ul class="muted">{notes}</ul>' if notes else ""}
</body></html>
""")


def _build_table(table_id: str, column_names: list[str], rows: list[list[Any]], text_column: int = 0) -> Template:
    """Each row starts with its header. The other cells are numbers, except in `text_column`."""
    styles = ["" if index in (0, text_column) else "number" for index in range(len(column_names))]
    header = [t'<th scope="col" class="{style}">{name}</th>' for style, name in zip(styles, column_names, strict=True)]
    lines = []
    for label, *cells in rows:
        values = [t'<td class="{style}">{cell}</td>' for style, cell in zip(styles[1:], cells, strict=True)]
        lines.append(t'<tr><th scope="row">{label}</th>{values}</tr>\n')
    return t'<table id="{table_id}"><thead><tr>{header}</tr></thead><tbody>{lines}</tbody></table>'


def _format_gain(content: Content, amount: float) -> str:
    return content.currency.format_amount(amount, choose_decimals([content.gain]), is_signed=True)


def format_headline(content: Content) -> str:
    if not content.gain:
        return f"The plan leaves {content.measure} unchanged."
    gain, current = content.gain, content.totals[content.measure][0]
    verb, amount = "lower" if gain < 0 else "raise", content.currency.format_amount(abs(gain))
    relative = f" ({format_change(gain / abs(current))})" if current else ""
    return f"The plan is expected to {verb} {content.measure} by {amount} a week{relative}."


def _build_verdict(content: Content) -> Template:
    style, text = "", "The model has no standard errors, so the uncertainty of this figure is unknown."
    if not content.gain:
        text = ""
    elif content.interval is not None:
        low, high = content.interval
        style = "gain" if low > 0 else "loss" if high < 0 else ""
        text = f"The {content.confidence:.0%} confidence interval is {_format_gain(content, low)} to "
        text += _format_gain(content, high)
        text += "." if style else ". It includes zero, so the data do not show that the plan is better."
    model_error, *naive_errors = content.forecast_errors.values() or [0]
    if naive_errors and model_error >= min(naive_errors):
        style, text = (
            "",
            f"{text} The model forecast sales no better than a naive method did, so treat this with caution.",
        )
    if (
        content.gain > 0
        and np.isin(content.changes["kind"], [KINDS.index("price raised"), KINDS.index("price cut")]).any()
    ):
        text += " Confirm the new prices with a price test before you adopt them everywhere."
    return t'<div class="verdict {style}"><strong>{format_headline(content)}</strong><p>{text}</p></div>'


def _build_totals(content: Content) -> Template:
    rows = []
    for name, (current, planned) in content.totals.items():
        currency = Currency("") if name == "units" else content.currency
        decimals = choose_decimals([current, planned] if name == "units" else [content.gain])
        # The planned amount absorbs the rounding, so that the row adds up.
        displayed = round(current, decimals), round(planned - current, decimals)
        levels = [currency.format_amount(amount, decimals) for amount in (displayed[0], sum(displayed))]
        change = currency.format_amount(displayed[1], decimals, is_signed=True)
        relative = format_change((planned - current) / abs(current)) if current else ""
        rows.append([name.capitalize(), *levels, t"{change}<small>{relative}</small>"])
    table = _build_table("totals", ["Per week", "Now", "Plan", "Change"], rows)
    return t'{table}<p class="muted">{content.basis}</p>'


def _build_gains(content: Content) -> Template:
    largest = sorted(content.item_gains.items(), key=lambda entry: -abs(entry[1]))
    count = REPORT.max_bar_count - (len(largest) > REPORT.max_bar_count)
    parts = [(t"{name:name}", gain) for name, gain in sorted(largest[:count], key=lambda entry: -entry[1])]
    if others := largest[count:]:
        parts.append((t"{len(others):,} other items", sum(gain for _, gain in others)))
    gains = np.array([gain for _, gain in parts])
    rounded = round_parts(gains, content.gain, choose_decimals([content.gain]))
    bars = [
        Bar(label, end - gain, end, _format_gain(content, displayed), "gain" if gain > 0 else "loss")
        for (label, gain), end, displayed in zip(parts, gains.cumsum(), rounded, strict=True)
    ]
    bars.append(Bar(t"Total", 0, content.gain, _format_gain(content, content.gain), "total", content.interval))
    noun = "loss" if content.gain < 0 else "gain"
    whisker = " The line on the total is its confidence interval." * (content.interval is not None)
    return t"""<h2>Where the {noun} comes from</h2><p class="muted">The change in each item's weekly {content.measure},
including the sales that move between items.{whisker}</p>{draw_bars(bars, "gains")}"""


def _build_changes(content: Content) -> Template:
    changes, currency, rows = content.changes, content.currency, []
    for row in iter_rows(changes, REPORT.max_change_count):
        stores = "" if content.stores is None else f" in {format_count(int(row['store_count']), 'store')}"
        prices = dict.fromkeys(currency.format_amount(price, 2) for price in row["price"] if not np.isnan(price))
        current, planned = row[content.measure]
        label = t"{row['item']:name}<small>{KINDS[row['kind']]}{stores}</small>"
        reason = explain_change(row, content.measure, currency)
        rows.append([label, " → ".join(prices), _format_gain(content, planned - current), reason])
    counts = np.bincount(changes["kind"], changes["store_count"], len(KINDS))
    summary = ", ".join(
        f"{kind}: {count:,.0f}" for kind, count in zip(KINDS, counts, strict=True) if count
    ).capitalize()
    if content.stores is not None:
        summary += ". These count each store. Prices and reasons are averages over the stores"
    if len(rows) < changes["kind"].size:
        summary += f". These are the first {len(rows)} of {changes['kind'].size:,} rows; the workbook has all"
    if not np.isnan(changes["elasticity"]).all():
        summary += ". An elasticity of \N{MINUS SIGN}2 means that a price 1% higher sells 2% fewer units"
    table = _build_table("changes", ["Item", "Price", f"Own {content.measure}", "Reason"], rows, text_column=3)
    costs = [[t"{name:name}", currency.format_amount(cost)] for name, cost in content.rule_costs.items()]
    rules = t"<h3>What the price rules cost</h3>{_build_table('rules', ['Rule', 'Profit per week'], costs)}"
    return t'<h2>Changes and reasons</h2><p class="muted">{summary}.</p>{table}{rules if costs else ""}'


def _build_stores(content: Content) -> Template:
    if (stores := content.stores) is None:
        return t""
    gains, half = stores["gain"], REPORT.max_store_count // 2
    order, bars = np.argsort(-gains, kind="stable"), []
    for index in order if order.size <= 2 * half else [*order[:half], *order[-half:]]:
        gain, current = gains[index], stores["current"][index]
        text = content.currency.format_amount(gain, choose_decimals(gains), is_signed=True)
        interval = (stores["low"][index], stores["high"][index]) if "low" in stores else None
        label = t"{stores['store'][index]:name} ({format_change(gain / abs(current)) if current else 'new'})"
        bars.append(Bar(label, 0, gain, text, "gain" if gain > 0 else "loss", interval))
    summary = (
        f"The weekly {content.measure} rises in {np.count_nonzero(gains > 0):,} of {format_count(gains.size, 'store')}"
    )
    if "low" in stores:
        summary += f", and in {np.count_nonzero(stores['low'] > 0):,} the whole confidence interval is above zero"
    if order.size > len(bars):
        bars.insert(half, Bar(t"<i>{order.size - len(bars):,} more</i>", 0, 0, "", ""))
        summary += f". These are the {half} highest and the {half} lowest gains; the workbook has all"
    return t'<h2>Stores</h2><p class="muted">{summary}.</p>{draw_bars(bars, "stores")}'


def _build_backtest(content: Content) -> Template:
    heading = t"<h2>How well the model forecasts</h2>"
    if not content.forecast_errors:
        return t"{heading}<p>The model's forecasts were not tested. That needs a log of sales by date.</p>"
    bars = [
        Bar(t"{name}", 0, error, f"{error:.1%}", "" if index else "total")
        for index, (name, error) in enumerate(content.forecast_errors.items())
    ]
    method, lines = "The fit validated itself on held-out periods; a full backtest needs the log.", t""
    if (backtest := content.backtest) is not None:
        method = (
            "In this backtest, the model was refitted on earlier sales, and forecast later ones at their actual prices."
        )
        series = {name: backtest[name] for name in ("actual", "predicted")}
        lines = draw_lines(backtest["period"], series, "Total units in the test periods")
    return t"""{heading}<p class="muted">{method} The error (WAPE) is the sum of the absolute errors per item, store and
period, divided by the units sold. Lower is better.</p>{draw_bars(bars, "errors")}{lines}"""
