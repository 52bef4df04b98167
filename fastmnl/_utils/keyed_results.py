"""The base class of results with one entry per category, and the concatenation of their tables."""

from collections.abc import Iterator, Mapping
from typing import Any

from fastmnl._utils.results import Columns, Tabular


class KeyedResults[Value: Tabular](Mapping[str, Value], Tabular):
    """A read-only mapping from each value of the column `by` to its result. `failures` has the messages of the rest."""

    def __init__(self, by: str, results: Mapping[str, Value], failures: Mapping[str, str]) -> None:
        self.by, self._results, self.failures = by, dict(results), dict(failures)

    def __getitem__(self, key: str | int) -> Value:
        if (name := str(key)) in self.failures:
            raise KeyError(f"{self.by} {name} failed: {self.failures[name]}")
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(by={self.by!r}, {len(self):,} succeeded, {len(self.failures):,} failed)"

    def to_dict(self) -> Columns:
        """Return the rows of all results, after the column `by`."""
        return concatenate_columns(self.by, {key: result._get_columns() for key, result in self.items()})

    def _get_summary(self) -> Mapping[str, Any]:
        return {"failures": self.failures} if self.failures else {}


def concatenate_columns(by: str, tables: Mapping[str, Columns]) -> dict[str, list[Any]]:
    """Stack `tables`, with their keys as the first column, `by`. A column that a table lacks is None in its rows."""
    stacked: dict[str, list[Any]] = {name: [] for table in ([by], *tables.values()) for name in table}
    for key, table in tables.items():
        row_count = len(next(iter(table.values())))
        for name, cells in stacked.items():
            values: Any = [key] * row_count if name == by else table.get(name, [None] * row_count)
            cells += values.tolist() if hasattr(values, "tolist") else values
    for cells in stacked.values():
        if any(isinstance(cell, str) for cell in cells):
            cells[:] = ["" if cell is None else str(cell) for cell in cells]
    return stacked
