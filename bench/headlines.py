"""The README's headline figures, built from the tables of docs/benchmarks.md."""

import re

from bench.tables import read_table

_UNIT_SECONDS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}


def _parse_figure(figure):
    number, unit = re.fullmatch(r"([\d.,]+) ?(.*)", figure).groups()
    return float(number.replace(",", "")) * _UNIT_SECONDS.get(unit, 1)


def _select_cells(table, column, *patterns):
    """Return the cells of `column` in the rows whose text matches all `patterns`."""
    rows = [row for row in read_table(table) if all(re.search(each, " | ".join(row.values())) for each in patterns)]
    if not rows:
        raise LookupError(f"no row of the table {table} matches {patterns}")
    return [row[column] for row in rows]


def _format_range(table, column, *patterns):
    """Return the minimum and maximum of the selected cells, without their parentheses."""
    figures = sorted((cell.partition(" (")[0] for cell in _select_cells(table, column, *patterns)), key=_parse_figure)
    return " to ".join(dict.fromkeys([figures[0], figures[-1]]))


def build_headline_rows():
    request, million, mixture = r"^100 \| 10 \|", r"^1,000,000 \| 100 \|", "^100 items, 5 segments"
    logit, twenty_arms = "100,000 situations", r", 20 arms \|"
    (forecast_ratios,) = _select_cells("demand-forecasts", "Ratio", "^Held out", "Geometric mean")
    wape_ratio, deviance_ratio = forecast_ratios.split(", ")
    rows = [
        (
            "The best 10 of 100 items, for one request",
            _format_range("solver", "`Solver`", request),
            f"{_format_range('solver', 'Speedup of `Solver`', request)} as fast as hand-written Numba with no checks",
        ),
        (
            "The best 100 of a million items",
            _format_range("solver", "`Solver`", million),
            f"{_format_range('solver', 'Speedup of `Solver`', million)} as fast as the same",
        ),
        (
            "The proven best 10 of 100 items, for a mixture of five MNL segments",
            _format_range("search", "fastmnl", mixture),
            f"{_format_range('search', 'Speedup', mixture)} as fast as HiGHS on the textbook program",
        ),
        (
            "A logit on 100,000 choices",
            _format_range("fit", "fastmnl", logit, "Newton"),
            f"{_format_range('fit', 'Speedup', logit, 'Newton')} as fast as Newton's method in NumPy, "
            f"and {_format_range('fit', 'Speedup', logit, 'xlogit')} as fast as xlogit",
        ),
        (
            "A mixed logit on the electricity survey, with 600 draws and standard errors",
            _format_range("mixed-speed", "fastmnl", "One thread"),
            f"{_format_range('mixed-speed', 'Speedup', 'One thread')} as fast as xlogit, both on one thread",
        ),
        (
            "Weekly sales forecasts, in held-out backtests on three public retail data sets",
            "",
            f"{wape_ratio} of gradient boosting's absolute error (WAPE), and {deviance_ratio} of its Poisson deviance",
        ),
        (
            "An assortment from a transaction log with stock-outs and late listings",
            f"{_format_range('transaction-loss', 'Daily sales, visitor counts')} of the best revenue lost",
            f"{_format_range('transaction-loss', 'Missing rows as zeros')} if missing days are taken as zeros",
        ),
        (
            "Finding the best set by experiment",
            "",
            f"{_format_range('sample-complexity', '`thompson`', r'\| no \|')} fewer customers than Thompson sampling",
        ),
        (
            "The regret lower bound of 20 arms",
            _format_range("bound-speed", "fastmnl", twenty_arms),
            f"{_format_range('bound-speed', 'Speedup', twenty_arms)} as fast as the paper's program in CVXPY",
        ),
        (
            "A price test on stationary demand",
            "",
            f"{_format_range('held-out-regret', 'Ratio', '^prices')} of Thompson sampling's regret",
        ),
    ]
    return [dict(zip(("Job", "fastmnl", "Against"), row, strict=True)) for row in rows]
