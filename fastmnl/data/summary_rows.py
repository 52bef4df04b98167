"""Drop a row if both its label and its numbers mark it as a summary.

A row is ambiguous if only one of them does: numbers that coincidence cannot explain, or an explicit label such as
"Subtotal". The option `summary_rows` decides ambiguous rows, and without it they are an error.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_option
from fastmnl.data.options import SUMMARY_ROWS
from fastmnl.data.summary_labels import LabelKind, classify_labels, get_statistic
from fastmnl.data.summary_numbers import SummaryMatch, exceeds_coincidence, find_unlabeled_candidates, match_rows
from fastmnl.io.casting import contains_only_integers
from fastmnl.io.table import Table


def drop_summary_rows(table: Table, names: int, amounts: Sequence[int]) -> tuple[Table, list[str]]:
    """Drop rows that summarize others in the columns `amounts`. Return the rest, and a note if any were dropped."""
    columns = [values for index in amounts if (values := _read_numbers(table.read_numbers, index)) is not None]
    if not columns or len(table) < 2:
        return table, []
    values = np.array(columns).T
    labels = _classify_column_labels(table, names)[table.read_labels(names).codes]
    is_kept = np.ones(len(table), np.bool_)
    # Summaries follow their parts, or precede them. Labeled rows are matched first, and then rows of any label.
    for by_label, step in product((True, False) if labels.any() else (False,), (1, -1)):
        rows = np.flatnonzero(is_kept)[::step]
        ordered = values[::step] if is_kept.all() else values.take(rows, axis=0)
        if by_label:
            indices = np.flatnonzero(labels[rows])
            statistics = dict(
                zip(indices.tolist(), map(get_statistic, table.read_text(names, rows[indices])), strict=True)
            )
        else:
            statistics = dict.fromkeys(find_unlabeled_candidates(ordered[:, 0]))
        found = match_rows(ordered, statistics, labels[rows] < LabelKind.GENERIC)
        covers_table = bool(found) and found[-1].row == rows.size - 1
        # Equal items are copies, and an ordinary item is often near the mean of those before it.
        evidence = [
            match
            for match in found
            if not match.is_copy
            and (match.is_sum.any() or covers_table or labels[rows[match.row]] >= LabelKind.GENERIC)
        ]
        # A total confirms the subtotals that it leaves out, as do numbers that cover the table beyond coincidence.
        is_confirmed = any(match.is_sum.any() and labels[rows[match.row]] >= LabelKind.GENERIC for match in evidence)
        is_confirmed |= covers_table and exceeds_coincidence(evidence)
        for match in found:
            row = rows[match.row]
            if labels[row] >= LabelKind.GENERIC and (evidence or match.row == rows.size - 1):
                is_kept[row] = False
            elif is_confirmed or (by_label and evidence):
                is_kept[row] = not ((by_label and is_confirmed) or _should_drop(table, row, names))
    unmatched = np.flatnonzero(is_kept & (labels == LabelKind.EXPLICIT))
    maxima = np.fmax.reduce(values[labels == LabelKind.ORDINARY], initial=-np.inf) if unmatched.size else values[0]
    for row, text in zip(unmatched.tolist(), table.read_text(names, unmatched), strict=True):
        if not _is_item_named_total(text, values[row], maxima):
            is_kept[row] = not _should_drop(table, row, names)
    return _select_rows(table, is_kept, names)


def drop_log_totals(table: Table, keys: Sequence[int], count: int) -> tuple[Table, list[str]]:
    """Drop a log's totals: the rows of some labels, in a column of `keys`, whose `count` repeats all other rows."""
    counts = _read_numbers(table.read_quantities, count)
    if counts is None:
        return table, []
    counts = np.nan_to_num(counts) if np.isnan(counts.sum()) else counts
    is_kept, label_column = np.ones(len(table), np.bool_), count
    # Totals in one key can hide those in another, so labels that match nothing are judged last.
    labels = {key: _classify_column_labels(table, key) for key in keys}
    for is_final, key in product((False, True), keys):
        if is_final and not labels[key].any():
            continue
        is_total = _find_log_totals(table, key, keys, labels[key], counts, is_final)
        if is_total is not None:
            is_kept, counts, label_column = is_kept & ~is_total, counts * ~is_total, key
    return _select_rows(table, is_kept, label_column)


def _classify_column_labels(table: Table, position: int) -> IntArray:
    """Return the `LabelKind` of each distinct label of a column."""
    texts = table.read_labels(position).texts
    if contains_only_integers(table.get_array(position)):
        return np.full(len(texts), LabelKind.ORDINARY, np.int64)
    return classify_labels(texts)


def _find_log_totals(
    table: Table, key: int, keys: Sequence[int], labels: IntArray, counts: FloatArray, is_final: bool
) -> BoolArray | None:
    """Return the rows to drop. The candidates are the summary labels of `key`, and its label with the largest sum."""
    codes, texts = table.read_labels(key)
    totals = np.zeros(len(texts))
    np.add.at(totals, codes, counts)  # Unlike `bincount`, this makes no copy of the codes.
    is_largest = np.arange(totals.size) == totals.argmax()
    for is_candidate in (labels >= LabelKind.GENERIC, labels >= LabelKind.PARTIAL, is_largest):
        if (total := totals[is_candidate].sum()) <= 0:
            continue
        parts = totals[~is_candidate & (totals != 0)]
        label = labels[is_candidate].max(initial=LabelKind.ORDINARY)
        # Subtotals and a grand total together hold twice the sum.
        multiples = (1, 2) if label >= LabelKind.GENERIC else (1,)
        if not any(math.isclose(total, parts.sum() * multiple, rel_tol=1e-9) for multiple in multiples):
            continue
        is_total = is_candidate[codes]
        if label == LabelKind.EXPLICIT or (is_total & table.find_blanks(key)).any():
            return is_total
        is_certain = exceeds_coincidence([SummaryMatch(0, np.array([total]), parts[:, None], np.array([True]))])
        if np.count_nonzero(is_total) > max(1, int(is_candidate.sum())):
            subtotals = _find_subtotals(table, [other for other in keys if other != key], counts, is_total)
            if not subtotals.size:
                continue
            is_certain |= np.unique(subtotals).size >= SUMMARY_ROWS.min_distinct_subtotal_count
        if label == LabelKind.GENERIC or (label and is_certain):
            return is_total
        if parts.size > 1 and (label or is_certain) and _should_drop(table, int(is_total.argmax()), key):
            return is_total
    is_ambiguous = (labels == LabelKind.EXPLICIT) & (totals != 0) & is_final
    maximum = totals[labels == LabelKind.ORDINARY].max(initial=0)
    for code in np.flatnonzero(is_ambiguous):
        is_ambiguous[code] = not _is_item_named_total(texts[code].as_py(), totals[[code]], maximum)
    if is_ambiguous.any() and _should_drop(table, int(is_ambiguous[codes].argmax()), key):
        return is_ambiguous[codes]
    return None


def _find_subtotals(table: Table, keys: Sequence[int], counts: FloatArray, is_total: BoolArray) -> FloatArray:
    """Return the subtotals with several parts, if the rows `is_total` repeat the others in each group of some key."""
    for codes in (table.read_labels(key).codes for key in keys):
        if np.abs(np.bincount(codes, np.where(is_total, counts, -counts))).max() < 1e-6:
            return counts[is_total & (np.bincount(codes, ~is_total & (counts > 0)) > 1)[codes]]
    return np.empty(0)


def _is_item_named_total(text: str, values: FloatArray, maxima: FloatArray) -> bool:
    """Whether a row has the brand name Total, and cannot be a sum: no value exceeds the items' `maxima`."""
    return text.lower() == "total" and not (values > maxima).any()


def _should_drop(table: Table, row: int, label_column: int) -> bool:
    """Return whether `summary_rows` drops an ambiguous row, or raise if the option is None."""
    if table.summary_rows is None:
        keyword = format_option("summary_rows")
        drop, keep = (
            f"{keyword}{mode!r}" if keyword.endswith("=") else f"{keyword} {mode}" for mode in ("drop", "keep")
        )
        table.raise_cell_error(
            row, label_column, f"looks like a row of totals; pass {drop} if it is one, or {keep} if it is not"
        )
    return table.summary_rows == "drop"


def _read_numbers(read: Callable[..., FloatArray], index: int) -> FloatArray | None:
    """Return None for a column with non-numeric cells, which raises an error where it is used."""
    try:
        return read(index, minimum=-np.inf, blank=np.nan)
    except TableError:
        return None


def _select_rows(table: Table, is_kept: BoolArray, label_column: int) -> tuple[Table, list[str]]:
    dropped = np.flatnonzero(~is_kept)
    if not dropped.size:
        return table, []
    first_row = table.get_row_number(dropped[0])
    rows = f"row {first_row}" if dropped.size == 1 else f"{dropped.size:,} rows from row {first_row} on"
    (label,) = table.read_text(label_column, dropped[:1])
    note = f"dropped {rows} of {table.source}, as a summary of the others" + (f" ({label!r})" if label else "")
    return table.filter_rows(is_kept), [note]
