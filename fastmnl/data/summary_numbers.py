"""Find the rows whose numbers are a statistic of the rows before them."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl.data.options import SUMMARY_ROWS

_LEVEL_COUNT = 5


class SummaryMatch(NamedTuple):
    """A row whose `values` summarize `parts`, the summarized rows."""

    row: int
    values: FloatArray
    parts: FloatArray
    is_sum: BoolArray  # per column

    @property
    def is_copy(self) -> bool:
        """Whether the row equals one of its parts, as equal items do."""
        return bool(((self.parts == self.values) | np.isnan(self.values)).all(axis=1).any())


def match_rows(values: FloatArray, statistics: Mapping[int, str | None], is_item: BoolArray) -> list[SummaryMatch]:
    """Match each row in `statistics` with the items since the previous summary of each nesting level.

    Every filled cell must be a sum, a mean or the row's statistic, and one must be the row's statistic if it has one.
    """
    is_item, is_filled = is_item.copy(), ~np.isnan(values)
    is_term = is_filled.T & is_item
    terms = np.array([np.where(is_term, values.T, 0), is_term], order="C")  # sums and counts, by column and row
    accumulated = np.zeros((_LEVEL_COUNT, *terms.shape[:2]))
    starts = np.zeros(_LEVEL_COUNT, np.int64)
    found, previous_row = [], 0
    for row, statistic in sorted(statistics.items()):
        accumulated += terms[..., previous_row:row].sum(axis=-1)
        previous_row = row
        sums, counts = accumulated[:, 0], accumulated[:, 1]
        value, tolerance = values[row], _compute_tolerance(values[row])
        # Parts that were rounded for display each add an error.
        is_sum = (np.abs(sums - value) <= tolerance * np.sqrt(counts)) & (value != 0)
        is_mean = np.abs(sums / counts.clip(1) - value) <= tolerance
        is_named = {"sum": is_sum, "mean": is_mean, "count": counts == value}.get(statistic or "", is_sum | is_mean)
        is_match = is_sum | is_mean | is_named | ~is_filled[row]
        for level in np.flatnonzero(counts.any(axis=1) & (is_match.all(axis=1) | (statistic == "quantile"))):
            parts = values[starts[level] : row][is_item[starts[level] : row]]
            if statistic == "quantile":
                quantiles = np.nanquantile(np.where(counts[level] > 0, parts, 0), [0, 0.5, 1], axis=0)
                is_named[level] = (np.abs(quantiles - value) <= tolerance).any(axis=0)
            if (is_match | is_named)[level].all() and is_named[level].any():
                found.append(SummaryMatch(row, value, parts, is_sum[level]))
                is_item[row], terms[..., row] = False, 0
                closed_levels = slice(min(level + 1, _LEVEL_COUNT - 1))  # The last level spans the table.
                starts[closed_levels], accumulated[closed_levels] = row + 1, 0
                break
    return found


def find_unlabeled_candidates(column: FloatArray) -> list[int]:
    """Return the last row, and the subtotals that partition `column` if one of them has several parts."""
    column, last_row = np.where(np.isnan(column), 0, column), column.size - 1
    rows, total = [-1], 0.0
    if np.ptp(column) and (np.abs(column[1:] - column.cumsum()[:-1]) <= 1e-9 * np.abs(column[1:])).any():
        for row, value in enumerate(column.tolist()):
            if value and abs(value - total) <= 1e-9 * abs(value):
                rows.append(row)
                total = 0.0
            else:
                total += value
    is_partition = rows[-1] >= last_row - 1 and (np.diff(rows) > 2).any()
    return [*rows[1:], last_row] if is_partition else [last_row]


def exceeds_coincidence(found: Sequence[SummaryMatch]) -> bool:
    """Whether a sum has many parts, or the product of the resolutions is high.

    A resolution is the number of values that a cell could have had: 10 for the sum in the ladder 5, 10, 15, 20, 50.
    """
    resolution = 1.0
    for match in (match for match in found if not match.is_copy):
        if match.is_sum.any() and len(match.parts) > SUMMARY_ROWS.max_coincidental_part_count:
            return True
        offsets = np.nan_to_num(match.parts - np.where(match.is_sum, 0, match.values)).clip(-1e12, 1e12)
        steps = np.gcd.reduce(np.rint(offsets * 1e6).astype(np.int64), axis=0).clip(1) / 1e6
        # Items cluster around their mean, so a match with it counts for less.
        spans = np.where(match.is_sum, np.abs(match.values), np.ptp(offsets, axis=0) / 20)
        resolutions = (spans / np.maximum(steps, 2 * _compute_tolerance(match.values))).clip(1, 1e6)
        # Proportional columns, such as price and cost, count once.
        shares = offsets / np.abs(offsets).sum(axis=0).clip(1e-300)
        is_proportional = np.allclose(shares, shares[:, :1], rtol=0.02)
        resolution *= float(resolutions.min() if is_proportional else resolutions.prod())
    return resolution > SUMMARY_ROWS.max_coincidental_resolution


def _compute_tolerance(values: FloatArray) -> FloatArray:
    """Return the rounding error of each value: half of its last decimal, and at most 1%."""
    values = np.nan_to_num(values)
    exponents = [min(0, int(Decimal(f"{value:.12g}").normalize().as_tuple().exponent)) for value in values]
    return np.minimum(0.5001 * 10.0 ** np.array(exponents), 0.01 * np.abs(values))
