"""Route each row of a table of results to the log that recognizes it."""

from collections import defaultdict
from itertools import compress

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_option
from fastmnl.data.ingestion_log import IngestionLog
from fastmnl.io.arrow import ArrowArray, take_rows
from fastmnl.structured.ingestion.bookings import (
    Booking,
    apply_bookings,
    assign_ticks,
    count_outcomes,
    get_open_tick,
    stack_contents,
)
from fastmnl.structured.ingestion.export_log import ExportLog
from fastmnl.structured.ingestion.pull_log import PullLog
from fastmnl.structured.ingestion.result_tables import ResultRows
from fastmnl.structured.policies.base import Policy


class SheetLogs:
    """The three logs of a policy. Nothing is stored until `commit`.

    Files are numbered, so that the last one can be retracted. In `others`, a record's stage is that number and a tick.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.pulls = PullLog(policy)
        self._exports = ExportLog(policy)
        self._others = IngestionLog(policy.metadata)
        self._bookings: list[Booking] = []

    def _find_last_files(self) -> list[int]:
        stage = self._others.get_last_stage()
        return [self.pulls.find_last_file(), self._exports.find_last_file(), stage[0] if stage else 0]

    def _parse_labels(self, labels: ArrowArray) -> IntArray:
        """Return the number of each label that belongs to `pulls`, and 0 for the others."""
        numbers = self.pulls.parse_labels(labels)
        if other_labels := self._others.list_labels():
            numbers[[label in other_labels for label in labels.to_pylist()]] = 0
        return numbers

    def record_results(
        self, results: ResultRows, *, add: bool = False, correct: bool = False, is_dry_run: bool = False
    ) -> BoolArray:
        """Record a table, and return the mask of its new rows. A dry run must not be committed."""
        if add and correct:
            raise InputError(f"give either {format_option('add')} or {format_option('correct')}, not both")
        file_number = 1 + max(self._find_last_files())
        if results.labels is None:
            is_new = np.ones(len(results.contents), np.bool_)
            if self._others.get_last_stage() is not None or "files" in self._policy.metadata:
                # Earlier releases stored unlabeled files with the labeled ones.
                is_new = IngestionLog(self._policy.metadata).find_new_records(
                    None, results.contents, results.source, add=add
                )
            return self._exports.record_results(
                results, is_new, file_number, add=add, correct=correct, is_dry_run=is_dry_run
            )

        codes, contents = results.factorize_contents()
        numbers = self._parse_labels(results.labels)
        if add:
            self.pulls.close_pending(numbers, contents[codes, 0].astype(np.int64))
            numbers[:] = 0
        is_new = self.pulls.record_results(numbers, codes, contents, file_number, results.source, correct=correct)
        if (is_other := numbers == 0).any():
            labels = take_rows(results.labels, np.flatnonzero(is_other)).to_pylist()
            other_contents = list(compress(results.contents, is_other))
            is_new[is_other] = self._others.find_new_records(
                labels, other_contents, results.source, add=add, correct=correct
            )
            if is_new[is_other].any() and not is_dry_run:
                self._book_other_labels(results, contents[codes], np.flatnonzero(is_other), is_new, file_number)
        return is_new

    def _book_other_labels(
        self, results: ResultRows, contents: FloatArray, others: IntArray, is_new: BoolArray, file_number: int
    ) -> None:
        """Book the new rows among `others`: a correction in the original's period, and the rest by their dates."""
        policy, log, dates = self._policy, self._others, results.dates
        rows = others[is_new[others]]
        days, day_codes = np.unique(dates.days[rows] if dates else 0 * rows, return_inverse=True)
        day_ticks = assign_ticks(policy, dates and dates.to_times(days), np.bincount(day_codes).astype(float))
        is_pending = not policy._periods.retractions or bool(rows.size <= policy.pending.sum())
        keys = {row: (day_ticks[code], is_pending) for row, code in zip(rows.tolist(), day_codes.tolist(), strict=True)}
        for index, record in zip(log.replacement_indices, log.retracted, strict=True):
            keys[others[index]] = record.stage[1] if record.stage else None, False
        groups = defaultdict(list)
        for row, key in keys.items():
            groups[key].append(row)
        self._bookings += [Booking(count_outcomes(policy, contents[group]), *key) for key, group in groups.items()]
        open_tick = get_open_tick(policy)
        log.set_stages([[file_number, open_tick if tick is None else tick] for tick, _ in keys.values()])

    def retract_results(self, results: ResultRows) -> int:
        """Retract a table, by its labels or else as a whole. Return the number of retracted rows."""
        if results.labels is not None:
            numbers = self._parse_labels(results.labels)
            self._others.take_back(take_rows(results.labels, np.flatnonzero(numbers == 0)).to_pylist())
            count = self.pulls.retract_labels(numbers)
        elif not (count := self._exports.retract_file(results)):
            self._others.take_back(None, results.contents)
        return count + len(self._others.retracted)

    def retract_last_file(self) -> int:
        last_files = self._find_last_files()
        _, is_export, has_others = (number == max(last_files) for number in last_files)
        if has_others:
            self._others.take_back()
        elif is_export:
            return self._exports.retract_file(None)
        return self.pulls.retract_file(max(last_files)) + len(self._others.retracted)

    def commit(self) -> None:
        """Apply the changes to the policy's counts, and store the logs in its `metadata`."""
        retracted = defaultdict(list)
        for content, stage in self._others.retracted:
            retracted[stage[1] if stage else None].append(content)
        bookings = [
            Booking(-count_outcomes(self._policy, stack_contents(rows)), tick) for tick, rows in retracted.items()
        ]
        apply_bookings(self._policy, bookings + self._bookings + self.pulls.bookings + self._exports.bookings)
        self.pulls.store_sheets()
        self._exports.store_files()
        self._others.store_records()
