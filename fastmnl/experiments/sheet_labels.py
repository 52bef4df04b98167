"""The labels under which a table's offers are ingested, and the rounds that they identify."""

import re
from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np

from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_option
from fastmnl.data.logs.dates import contains_dates
from fastmnl.data.offers import NOT_FOUND
from fastmnl.data.sales_log import SalesLog
from fastmnl.experiments.options import SHEETS
from fastmnl.experiments.reports import Report
from fastmnl.experiments.retractions import hash_report
from fastmnl.io import columns
from fastmnl.io.table import Table

_LABEL_PATTERN = re.compile(r"(?:^|/)S([1-9]\d{0,17})-\d+(?:/|$)")


def format_label(revision: int, offer_index: int) -> str:
    return f"S{revision + 1}-{offer_index + 1}"


def parse_revisions(labels: list[str]) -> IntArray:
    """Return the revision at which each label was written, or NOT_FOUND for a label from another source."""
    matches = map(_LABEL_PATTERN.search, labels)
    return np.array([int(match[1]) - 1 if match else NOT_FOUND for match in matches], np.int64)


def split_dates(log: SalesLog) -> list[tuple[str, str]]:
    """Return each offer's label without its date, and that date or "".

    `read_log` includes the date in the labels only if they repeat within one table.
    """
    labels = log.offer_names()
    position = None if log.by_period or log.periods is None else _find_date_column(log.rows.table)
    if position is None or not log.offers.sizes.all():
        return [(label, "") for label in labels]
    rows = log.rows.get_table_rows()
    first_entries = log.offers.starts[:-1]
    dates = log.rows.table.read_text(position, first_entries if rows is None else rows[first_entries])
    return [(f"{label}/".replace(f"/{date}/", "/", 1)[:-1], date) for label, date in zip(labels, dates, strict=True)]


def _find_date_column(table: Table) -> int | None:
    named = columns.DATE.find_indices(table.column_names)
    unnamed = (position for position in range(len(table.column_names)) if contains_dates(table, position))
    return named[0] if named else next(unnamed, None)


def unify_dated_labels(
    labels: list[str], keys: list[tuple[str, str]], label_dates: dict[str, Any], *, add: bool
) -> list[str]:
    """Return labels that identify an offer on one date, whether or not its table has other dates of that offer.

    `label_dates` is updated. It maps an undated label to the date that it stands for, and whether it has other dates.
    """
    unified = []
    for label, (undated, date) in zip(labels, keys, strict=True):
        if not date or date == undated:
            unified.append(label)
            continue
        first_date, has_other_dates = label_dates.get(undated, (date if label == undated else "", False))
        # One new date could be that of a running total, so it keeps the label and conflicts with the earlier counts.
        is_other_date = date != first_date and (has_other_dates or add or label != undated)
        label_dates[undated] = [first_date, has_other_dates or is_other_date]
        unified.append((f"{undated}/{date}" if label == undated else label) if is_other_date else undated)
    return unified


def reject_running_totals(log: SalesLog) -> None:
    """Raise if every count of every offer is nondecreasing over its dates."""
    if log.by_period or log.periods is None or log.customers.max(initial=0) <= 1:
        return
    keys = split_dates(log)
    starts, items = log.offers
    series = defaultdict(list)
    for index in np.argsort(log.periods, kind="stable").tolist():
        entries = slice(starts[index], starts[index + 1])
        series[keys[index][0], items[entries].tobytes()].append(
            np.append(log.purchases[entries], log.no_purchases[index])
        )
    steps = [later - earlier for counts in series.values() for earlier, later in pairwise(counts)]
    if (
        max(map(len, series.values())) >= SHEETS.min_cumulative_dates
        and all((step >= 0).all() for step in steps)
        and sum(map(np.count_nonzero, steps)) >= SHEETS.min_cumulative_increases
    ):
        raise TableError(
            f"{log.source} seems to hold running totals: no count of an offer ever falls from one date to the next. "
            f"Keep each offer's last date, or pass {format_option('add')} if the dates are separate counts"
        )


class RecordRounds:
    """The rounds of the ingested records that were reported late.

    The ingestion log tags a whole table with one *stage*, the round in which it was reported.
    """

    def __init__(self, saved: dict[str, list[int]]) -> None:
        self.saved = dict(saved)

    def add_record(self, report: Report, stage: int, round_index: int) -> None:
        if round_index != stage:
            key = _format_key(report, stage)
            self.saved[key] = [*self.saved.get(key, ()), round_index]

    def pop_round(self, report: Report, stage: int) -> int:
        if not self.saved:
            return stage
        key = _format_key(report, stage)
        *others, round_index = self.saved.pop(key, [stage])
        if others:
            self.saved[key] = others
        return round_index


def _format_key(report: Report, stage: int) -> str:
    return f"{stage}/{hash_report(report, exact=True):x}"
