"""Row views that index a log's columns by entry."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import TableError
from fastmnl.data.counts import CountArray
from fastmnl.data.logs.amounts import MONETARY_ROLES, AmountBasis, contains_line_totals, parse_amount_bases
from fastmnl.data.row_view import RowView

_NO_ROW = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class LongFormatView(RowView):
    """A view with one table row per entry. Monetary columns are converted to unit amounts."""

    items: IntArray
    """The item of each table row, shape (row_count,)."""
    units: CountArray
    """The quantity of each table row, negative for a refund, shape (row_count,)."""
    amount_basis: AmountBasis | None
    _cache: dict[int, FloatArray] = field(default_factory=dict)

    def read_numbers(self, position: int) -> FloatArray:
        numbers = self.read_row_values(position)
        is_missing = np.isnan(numbers)
        if is_missing.any():
            numbers = np.where(is_missing, _compute_group_means(self.items, numbers, ~is_missing)[self.items], numbers)
        return _check_no_missing(self, numbers[self.order], position)

    def read_row_values(self, position: int) -> FloatArray:
        """Return the value of each table row, or NaN where a row without sales leaves it undetermined."""
        if position not in self._cache:
            is_money = self.get_role(position) in MONETARY_ROLES
            self._cache[position] = self._read_unit_amounts(position) if is_money else self.table.read_numbers(position)
        return self._cache[position]

    def describe_amount_bases(self) -> str | None:
        bases = {}
        for role in MONETARY_ROLES:
            # An invalid or ambiguous column has no basis, and raises an error only where it is used.
            with suppress(TableError):
                if (position := self.find_column(role)) is not None:
                    bases[role] = "total" if self._contains_line_totals(position) else "unit"
        return ",".join(f"{role}={basis}" for role, basis in bases.items()) or None

    def _contains_line_totals(self, position: int) -> bool:
        basis = parse_amount_bases(self.amount_basis).get(self.get_role(position) or "")
        return basis == "total" if basis else contains_line_totals(self.table, position, self.items, self.units)

    def _read_unit_amounts(self, position: int) -> FloatArray:
        are_totals = self._contains_line_totals(position)
        if self.order is not None and not are_totals:
            return self.table.read_numbers(position)
        # Line totals, and the prices of a transaction log, may be blank in rows without sales.
        numbers = self.table.read_numbers(position, blank=np.nan)
        self.table.check_cells(~np.isnan(numbers) | (self.units <= 0), position, "is not a number")
        if not are_totals:
            # Exports write 0 for the unknown price of a period without sales.
            is_missing = (numbers == 0) & (self.units <= 0)
            return np.where(is_missing, np.nan, numbers) if is_missing.any() else numbers
        return np.divide(numbers, self.units, out=np.full(numbers.size, np.nan), where=self.units > 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class AggregatedView(RowView):
    """A view in which each entry aggregates a *cell*: the table rows, if any, of one item, store and period.

    A numeric value is the mean over the cell's rows. An empty cell is imputed from the item's nearest non-empty cell.
    `order` is unused.
    """

    lines: LongFormatView
    cell_of_row: IntArray
    """Cells are numbered by item, then store, then period."""
    cell_of_entry: IntArray
    offer_count: int
    cell_count: int

    def __len__(self) -> int:
        return self.cell_of_entry.size

    def read_numbers(self, position: int) -> FloatArray:
        numbers = self.lines.read_row_values(position)
        is_valid_sale = ~np.isnan(numbers) & (self.lines.units >= 0)
        means = _compute_group_means(self.cell_of_row, numbers, is_valid_sale, self.cell_count)
        return _check_no_missing(self, self._impute_nearest(means, ~np.isnan(means)), position)

    def describe_amount_bases(self) -> str | None:
        return self.lines.describe_amount_bases()

    def select_rows(self, rows: IntArray) -> Self:
        return replace(self, cell_of_entry=self.cell_of_entry[rows])

    def find_imputed_rows(self) -> BoolArray:
        is_empty = np.ones(self.cell_count, np.bool_)
        is_empty[self.cell_of_row] = False
        return is_empty[self.cell_of_entry]

    def get_table_rows(self) -> IntArray:
        rows = np.full(self.cell_count, _NO_ROW)
        rows[self.cell_of_row] = np.arange(self.cell_of_row.size)
        return self._impute_nearest(rows, rows != _NO_ROW)

    def _impute_nearest(self, values: Any, is_filled: BoolArray) -> Any:
        is_filled = is_filled.reshape(-1, self.offer_count)
        indices = np.arange(self.offer_count, dtype=np.int32)
        sentinel = 2 * self.offer_count
        earlier = np.maximum.accumulate(np.where(is_filled, indices, -sentinel), axis=1)
        later = np.minimum.accumulate(np.where(is_filled, indices, sentinel)[:, ::-1], axis=1)[:, ::-1]
        nearest = np.where(indices - earlier <= later - indices, earlier, later).clip(0, self.offer_count - 1)
        cells = self.cell_of_entry
        return values[cells - cells % self.offer_count + nearest.ravel()[cells]]


def _check_no_missing(rows: RowView, numbers: FloatArray, position: int) -> FloatArray:
    rows.check_cells(~np.isnan(numbers), position, "gives no unit amount, nor does any other row of this item")
    return numbers


def _compute_group_means(groups: IntArray, numbers: FloatArray, mask: BoolArray, group_count: int = 0) -> FloatArray:
    """Compute the mean per group over the rows in `mask`, or NaN for a group without such rows."""
    group_count = group_count or int(groups.max()) + 1
    if not mask.all():
        groups = groups[mask]
        numbers = numbers[mask]
    with np.errstate(invalid="ignore"):
        return np.bincount(groups, numbers, group_count) / np.bincount(groups, minlength=group_count)
