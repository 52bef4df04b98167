"""A view of a table's columns, indexed by catalog row or by log entry."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.io.casting import Labels
from fastmnl.io.columns import Column, make_named_column, normalize_column_name
from fastmnl.io.table import Table


@dataclass(frozen=True, eq=False)
class RowView:
    """The interface through which features are read, independent of the layout of the log."""

    table: Table
    roles: dict[str, Column]
    """The column specification of each role, such as "item" or "price"."""
    order: IntArray | None = None
    """The table row of each view row; None for the identity."""

    def __len__(self) -> int:
        return len(self.table) if self.order is None else self.order.size

    def find_column(self, role: str) -> int | None:
        return self.table.find_column(self.roles[role])

    def require_column(self, name: str) -> int:
        """Return the index of the column named `name`, or else of the column with the role `name`."""
        role = normalize_column_name(name)
        if role in self.roles and not make_named_column(name).find_indices(self.table.column_names):
            return self.table.require_column(self.roles[role])
        return self.table.require_column(make_named_column(name))

    def get_role(self, position: int) -> str | None:
        return next((role for role in self.roles if self.find_column(role) == position), None)

    def read_numbers(self, position: int) -> FloatArray:
        numbers = self.table.read_numbers(position)
        return numbers if self.order is None else numbers[self.order]

    def require_labels(self, position: int) -> Labels:
        """Return the label codes of the view's rows. Some labels of the table may be unused."""
        labels = self.table.require_labels(position)
        rows = self.get_table_rows()
        return labels if rows is None else Labels(labels.codes[rows], labels.texts)

    def get_table_rows(self) -> IntArray | None:
        """Return the table row of each view row, or None for the identity."""
        return self.order

    def find_imputed_rows(self) -> BoolArray:
        """Return a mask of the rows that have no table row, and whose values are imputed from another."""
        return np.zeros(len(self), np.bool_)

    def describe_amount_bases(self) -> str | None:
        """Return the value of `amounts` that states how a log's monetary columns are read, or None."""
        return None

    def select_rows(self, rows: IntArray) -> Self:
        return replace(self, order=rows if self.order is None else self.order[rows])

    def check_cells(self, valid: BoolArray, position: int, problem: str) -> None:
        if not valid.all():
            index = int(valid.argmin())
            rows = self.get_table_rows()
            self.table.raise_cell_error(index if rows is None else rows[index], position, problem)
