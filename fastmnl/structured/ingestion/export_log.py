"""Tables of results without pull labels. Overlapping ones are counted once by their dates, and otherwise refused.

Each file is stored as a checksum and as the counts that it has added, by day if it has dates.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl.data.ingestion_log import build_conflict_error, compute_checksums, find_new_by_checksum
from fastmnl.structured.ingestion.bookings import (
    Booking,
    assign_ticks,
    count_outcomes,
    deserialize_counts,
    get_open_tick,
    serialize_counts,
    stack_contents,
)
from fastmnl.structured.ingestion.result_tables import ResultRows
from fastmnl.structured.options import OVERLAP
from fastmnl.structured.policies.base import Policy

_MAX_UNDATED_FILES = 500
"""Older files without dates keep only their checksums, so they cannot be retracted."""
_MAX_RETRACTED_FILES = 50


class _Day(NamedTuple):
    """The reported counts of a day, its period, and the first and last of its timestamps."""

    counts: FloatArray
    tick: float | None
    first: float
    last: float


class ExportLog:
    """Modifies a copy of the files' records, which `store_files` commits once the caller has applied `bookings`.

    A record's `changes` are lists of a day or None, its first and last timestamps, a tick and the added counts.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._files: list[dict[str, Any]] = list(policy.metadata.get("told_exports", []))
        self._retracted_files: list[dict[str, Any]] = list(policy.metadata.get("retracted_exports", []))
        self.bookings: list[Booking] = []

    def record_results(
        self, results: ResultRows, is_new: BoolArray, file_number: int, *, add: bool, correct: bool, is_dry_run: bool
    ) -> BoolArray:
        """Record the rows in the mask `is_new` that no earlier file has counted. Return their mask."""
        checksums = _compute_file_checksums(results)
        record = {"number": file_number, "size": is_new.size, "sum": checksums[-1]}
        if not add and (retracted := self._pop_file(self._retracted_files, checksums[-1])):
            self._book_changes(retracted, sign=1)
            self._files.append(retracted | record)
            return is_new
        rows = stack_contents(results.contents)
        if results.dates is not None:
            is_new, changes = self._compare_days(results, rows, is_new, add=add, correct=correct)
        elif correct:
            raise TableError(
                f"{results.source} has no labels or dates to identify the results to correct; "
                "take back the incorrect file"
            )
        else:
            is_new = is_new if add else is_new & find_new_by_checksum(checksums, self._files)
            counts = count_outcomes(self._policy, rows[is_new])
            record["is_requested"] = self._is_requested(counts)
            if results.has_totals and is_new.all() and not (add or record["is_requested"]):
                self._reject_overlap(counts, results.source)
            changes = {None: _Day(counts, None, 0, 0)}
        if is_new.any() and not is_dry_run:
            self._files.append(record | {"rows": int(is_new.sum()), "changes": self._book_days(results, changes)})
        return is_new

    def _is_requested(self, counts: FloatArray) -> bool:
        return bool(counts.sum() <= OVERLAP.pending_tolerance * self._policy.pending.sum())

    def _reject_overlap(self, counts: FloatArray, source: str) -> None:
        """Raise if the totals `counts`, which exceed the pending pulls, seem to repeat those of the previous file."""
        previous = self._files[-1] if self._files else {}
        if "changes" not in previous:
            return
        previous_counts = sum(deserialize_counts(self._policy, change[-1]) for change in previous["changes"])
        pending_count = self._policy.pending.sum()
        if _are_running_totals([previous_counts, counts]):
            cause = "seems to hold running totals: each count is at least that of the previous file"
        elif previous.get("is_requested") and pending_count:
            cause = (
                f"seems to overlap the previous file: it has {counts.sum():,.0f} pulls, for {pending_count:,} pending"
            )
        else:
            return
        raise TableError(
            f"{source} {cause}; export each day's own totals with a column 'date', untell the previous file first, or "
            f"pass {format_option('add')} if all of this file is new"
        )

    def _sum_days(self, days: Sequence[float] | None = None) -> dict[float, _Day]:
        """Sum the stored changes by day, for all days or for `days`."""
        totals: dict[float, _Day] = {}
        selected = None if days is None else set(days)
        for file in self._files:
            for day, first, last, tick, cells in file.get("changes", ()):
                if day is not None and (selected is None or day in selected):
                    counts = deserialize_counts(self._policy, cells)
                    old = totals.get(day, _Day(0 * counts, tick, first, last))
                    totals[day] = _Day(old.counts + counts, old.tick, min(old.first, first), max(old.last, last))
        return totals

    def _compare_days(
        self, results: ResultRows, rows: FloatArray, is_new: BoolArray, *, add: bool, correct: bool
    ) -> tuple[BoolArray, dict[Any, _Day]]:
        """Return the mask of the rows that change the counts of their day, and each day's change."""
        assert results.dates is not None
        days, timestamps = results.dates.days, results.dates.timestamps
        order = np.flatnonzero(is_new)[days[is_new].argsort(kind="stable")]
        distinct_days, starts = np.unique(days[order], return_index=True)
        stored = self._sum_days([*distinct_days.tolist(), days.min() - 1])
        is_new, changes = is_new.copy(), {}
        for day, indices in zip(distinct_days.tolist(), np.split(order, starts[1:]), strict=False):
            times = timestamps[indices]
            counts = count_outcomes(self._policy, rows[indices])
            old = stored.get(day)
            if old and not add and (is_repeated := (old.first <= times) & (times <= old.last)).any():
                repeated = indices[is_repeated]
                restated = count_outcomes(self._policy, rows[repeated])
                old_counts = old.counts * np.isin(np.arange(len(counts)), rows[repeated, 0])[:, None]
                is_partial = old.first < times.min() or times.max() < old.last
                # A file of one day that the pending pulls cover may be another part of that day.
                may_be_new = (
                    distinct_days.size == 1 and restated.sum() > old_counts.sum() and self._is_requested(counts)
                )
                if np.array_equal(restated, old_counts) or (is_partial and (restated <= old_counts).all()):
                    is_new[repeated] = False
                    old_counts = restated
                elif not correct and (may_be_new or not self._is_restatement(old_counts, restated)):
                    raise build_conflict_error(results.source, f"the date {results.dates.names[day]}")
                counts -= old_counts
            if counts.any():
                changes[day] = _Day(counts, old and old.tick, times.min(), times.max())
        series = [change.counts for day, change in changes.items() if day not in stored]
        if results.has_totals and series and not (add or self._is_requested(np.sum(series, axis=0))):
            earlier = [stored[day].counts for day in sorted(stored) if day < max(changes)]
            if _are_running_totals(earlier + series):
                raise TableError(
                    f"{results.source} seems to hold running totals: each count is at least that of the day before; "
                    f"export each day's own totals, or pass {format_option('add')} if all of this file is new"
                )
        return is_new, changes

    def _is_restatement(self, old: FloatArray, new: FloatArray) -> bool:
        """Return whether `new` is a later export of a day: both have no-sales, and no arm lost pulls or sales."""
        is_sale = self._policy._is_sale
        has_grown = (new.sum(axis=1) >= old.sum(axis=1)).all() and (new >= old)[is_sale].all()
        return bool(has_grown and old[~is_sale].any() and new[~is_sale].any())

    def _book_days(self, results: ResultRows, changes: dict[Any, _Day]) -> list[list[Any]]:
        """Assign the new days to periods, add the bookings, and return the changes as they are stored."""
        new_days = [day for day, change in changes.items() if change.tick is None]
        sizes = np.array([changes[day].counts.sum() for day in new_days])
        ticks = assign_ticks(self._policy, results.dates and results.dates.to_times(new_days), sizes)
        new_ticks = dict(zip(new_days, ticks, strict=True))
        stored = []
        for day, (counts, tick, first, last) in changes.items():
            tick = new_ticks.get(day, tick)
            # An arm's net growth is new pulls. Its other rewards replace retracted ones, as may an unrequested file.
            gains = counts.clip(min=0)
            replacements = np.diff(
                np.minimum(gains.cumsum(axis=1), (gains - counts).sum(axis=1, keepdims=True)), prepend=0
            )
            is_pending = self._is_requested(gains) or not self._policy._periods.retractions
            self.bookings += [
                Booking(counts - gains + replacements, tick),
                Booking(gains - replacements, tick, is_pending),
            ]
            stored_tick = get_open_tick(self._policy) if tick is None else tick
            stored.append([day, float(first), float(last), stored_tick, serialize_counts(counts)])
        return stored

    def _book_changes(self, file: dict[str, Any], *, sign: int) -> None:
        for *_, tick, cells in file["changes"]:
            self.bookings.append(Booking(sign * deserialize_counts(self._policy, cells), tick))

    @staticmethod
    def _pop_file(files: list[dict[str, Any]], checksum: int) -> dict[str, Any] | None:
        indices = [index for index, file in enumerate(files) if file["sum"] == checksum]
        return files.pop(indices[-1]) if indices else None

    def find_last_file(self) -> int:
        return self._files[-1]["number"] if self._files else 0

    def retract_file(self, results: ResultRows | None) -> int:
        """Retract the file with `results`, or else the last one. Return its row count, or 0 if it is unknown."""
        file = (
            self._files.pop() if results is None else self._pop_file(self._files, _compute_file_checksums(results)[-1])
        )
        if file is None:
            return 0
        if "changes" not in file:
            raise InputError(f"the file cannot be taken back, because {_MAX_UNDATED_FILES} later ones have been told")
        if any((day.counts < 0).any() for day in self._sum_days().values()):
            raise InputError("the file cannot be taken back before the later files that have restated its days")
        self._book_changes(file, sign=-1)
        self._retracted_files.append(file)
        return file["rows"]

    def store_files(self) -> None:
        for index, file in enumerate(self._files[:-_MAX_UNDATED_FILES]):
            if "is_requested" in file:
                self._files[index] = {key: file[key] for key in ("number", "size", "sum")}
        self._policy.metadata.update(
            told_exports=self._files, retracted_exports=self._retracted_files[-_MAX_RETRACTED_FILES:]
        )


def _compute_file_checksums(results: ResultRows) -> list[int]:
    if results.dates is None:
        return compute_checksums(results.contents)
    return compute_checksums(
        [(*row, day) for row, day in zip(results.contents, results.dates.days.tolist(), strict=True)]
    )


def _are_running_totals(series: Sequence[Any]) -> bool:
    """Return whether every count grows along `series`, by too much or in too many cells to be chance."""
    if len(series) < 2 or not (
        series[0].any() and all((later >= earlier).all() for earlier, later in pairwise(series))
    ):
        return False
    has_many_cells = np.count_nonzero(series[-1] > series[0]) >= OVERLAP.min_growing_cell_count
    return bool(has_many_cells or series[-1].sum() >= OVERLAP.min_growth * series[0].sum())
