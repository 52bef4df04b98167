"""The diagnostics of readers and results: notes, and counts of dropped rows."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol


class HasDiagnostics(Protocol):
    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def dropped_rows(self) -> Mapping[str, int]: ...


class SummaryRowsWarning(UserWarning):
    """A reader whose result has no `notes` dropped `row_count` summary rows."""

    def __init__(self, message: str, row_count: int = 0) -> None:
        super().__init__(message)
        self.dropped_rows = {"summary row": row_count}


def sum_dropped_rows(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Sum the row counts of several tables by reason, and omit zeros."""
    return dict(sum(map(Counter, counts), Counter[str]()))
