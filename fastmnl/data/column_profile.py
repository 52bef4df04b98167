"""Statistics of a table's columns on a random sample of rows: distinct values and functional dependencies."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import TableError
from fastmnl.data.options import COLUMN_ROLES
from fastmnl.io.casting import Labels, as_labels
from fastmnl.io.table import Table

_SAMPLE_ROW_COUNT = 50_000
"""Of 10 million rows in groups of 2, a sample of this size contains about 125 complete groups."""
_MAX_LISTED_VALUE_COUNT = 6


class TableProfile:
    """A seeded sample of `table`. A column whose type cannot be read as text is treated as blank."""

    def __init__(self, table: Table) -> None:
        self.table = self.sample = table
        if len(table) > _SAMPLE_ROW_COUNT:
            rows = np.random.default_rng(0).choice(len(table), _SAMPLE_ROW_COUNT, replace=False, shuffle=False)
            self.sample = table.select_rows(np.sort(rows))

    def read_labels(self, position: int) -> Labels | None:
        try:
            return self.sample.read_labels(position)
        except TableError:
            return None

    def read_codes(self, position: int | None) -> IntArray:
        """Return the label code of each sampled row, or zeros if `position` is None."""
        labels = None if position is None else self.read_labels(position)
        return np.zeros(len(self.sample), np.int64) if labels is None else labels.codes.astype(np.int64)

    def read_identities(self, position: int) -> IntArray:
        """Return `read_codes`, but with a distinct code for each blank cell."""
        codes = self.read_codes(position)
        return np.where(self.sample.find_blanks(position), codes.size + np.arange(codes.size), codes)

    def has_blanks(self, position: int) -> bool:
        return self.read_labels(position) is None or bool(self.sample.find_blanks(position).any())

    def get_sample_values(self, position: int) -> list[str]:
        """Return the distinct non-blank values of a categorical column, or [] if it has too many."""
        labels = self.read_labels(position)
        if labels is None or labels.count > COLUMN_ROLES.max_status_count:
            return []
        return [value for value in labels.get_names() if value]

    def read_numbers(self, position: int) -> FloatArray | None:
        """Return the sampled numbers, with NaN for blanks, or None unless the column is numeric."""
        try:
            first_rows = self.sample.select_rows(np.arange(min(len(self.sample), 100)))
            return self.sample.read_numbers(position, blank=np.nan) if first_rows.is_numeric(position) else None
        except TableError:
            return None

    def read_all_values(self, position: int) -> list[str]:
        """Return `get_sample_values` for all rows, since a sample can miss a rare status or currency."""
        labels = self.read_labels(position)
        if self.sample is self.table or labels is None or labels.count > COLUMN_ROLES.max_status_count:
            return self.get_sample_values(position)
        return [value for value in as_labels(pc.unique(self.table.get_array(position))).get_names() if value]


class Grouping:
    """The groups of sampled rows that have equal codes in each of `keys`, arrays of shape (sample_size,)."""

    def __init__(self, *keys: IntArray) -> None:
        self.codes = np.zeros(keys[0].size, np.int64)
        for key in keys:
            _, first_rows, self.codes = np.unique(
                self.codes * (int(key.max()) + 1) + key, return_index=True, return_inverse=True
            )
        self.group_count = first_rows.size
        self._first_row_of_row = first_rows[self.codes]
        self.repeat_count = self.codes.size - self.group_count

    def matches_first_row(self, codes: IntArray) -> BoolArray:
        return codes == codes[self._first_row_of_row]

    def determines(self, codes: IntArray) -> bool:
        """Return whether `codes` is constant within each group: a functional dependency."""
        return bool(self.matches_first_row(codes).all())

    def determines_across(self, codes: IntArray, occasions: IntArray) -> bool:
        """Return whether the dependency holds over so many distinct `occasions` per group that it is no coincidence."""
        repeat_count = Grouping(self.codes, occasions).group_count - self.group_count
        log_p_value = repeat_count * math.log(compute_collision_probability(codes))
        return self.determines(codes) and log_p_value < math.log(COLUMN_ROLES.max_p_value)

    def count_pairs(self) -> int:
        """Return the number of pairs of rows that are in the same group."""
        sizes = np.bincount(self.codes)
        return int((sizes * (sizes - 1)).sum()) // 2


def compute_collision_probability(codes: IntArray) -> float:
    """Return the probability that two rows, drawn with replacement, have the same code."""
    return float(((np.bincount(codes) / codes.size) ** 2).sum())


def format_values(values: Sequence[str]) -> str:
    listed = ", ".join(repr(value[:40]) for value in values[:_MAX_LISTED_VALUE_COUNT])
    return listed + (", ..." if len(values) > _MAX_LISTED_VALUE_COUNT else "")
