"""The catalog columns that store a mixture: segment_1_weight, segment_1_share and so on."""

import re
from typing import Any

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import TableError
from fastmnl.io.columns import normalize_column_name
from fastmnl.models.mixture import Mixture, build_mixture
lazy from fastmnl.data.catalog import Catalog
lazy from fastmnl.io.table import Table

_KINDS = ("relative_weight", "outside_weight", "base_utility", "weight", "utility", "sensitivity", "share")
_COLUMN_PATTERN = re.compile(rf"segment_(.+?)_({'|'.join(_KINDS)})")


def format_segment_column(segment: Any, kind: str) -> str:
    return f"segment_{segment}_{kind}"


class SegmentColumns:
    """The segment columns of a catalog. An instance is falsy if there are none."""

    def __init__(self, catalog: Catalog) -> None:
        self._table = catalog.table
        self._column_indices: dict[str, dict[str, int]] = {}
        self.column_names = []
        for index, name in enumerate(self._table.column_names):
            if "segment" in name.casefold() and (match := _COLUMN_PATTERN.fullmatch(normalize_column_name(name))):
                segment, kind = match.groups()
                if self._column_indices.setdefault(segment, {}).setdefault(kind, index) != index:
                    raise TableError(f"{self._table.source} has two columns called {match[0]!r}; rename one")
                self.column_names.append(name)

    def __bool__(self) -> bool:
        return bool(self._column_indices)

    def has_kind(self, kind: str) -> bool:
        return any(kind in kinds for kinds in self._column_indices.values())

    def read_values(self, kind: str, minimum: float = -np.inf) -> FloatArray:
        """Return the columns of `kind`, shape (segment_count, item_count)."""
        return np.array([self._table.read_numbers(index, minimum=minimum) for index in self._get_column_indices(kind)])

    def parse_mixture(self, kind: str) -> Mixture:
        """Return the mixture of the segments' columns of `kind`: weight, utility or base_utility."""
        competitor_weights = self._read_constants("outside_weight") if self.has_kind("outside_weight") else 0.0
        shares = self._read_constants("share")
        preferences = self.read_values(kind, minimum=0 if kind == "weight" else -np.inf)
        return build_mixture(preferences, shares, kind != "weight", 1 + competitor_weights, competitor_weights)

    def _get_column_indices(self, kind: str) -> list[int]:
        for segment, kinds in self._column_indices.items():
            if kind not in kinds:
                raise TableError(f"{self._table.source} has no column {format_segment_column(segment, kind)!r}")
        return [kinds[kind] for kinds in self._column_indices.values()]

    def _read_constants(self, kind: str) -> FloatArray:
        """Return the value of each segment's constant column of `kind`."""
        return np.array([read_constant_column(self._table, index) for index in self._get_column_indices(kind)])


def read_constant_column(table: Table, index: int) -> float:
    """Return the nonnegative number that a column repeats on every row."""
    values = table.read_numbers(index, minimum=0)
    table.check_cells(values == values[0], index, "differs from the first row, but the column must be constant")
    return float(values[0])
