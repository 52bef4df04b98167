"""Idempotent ingestion of result files: deduplication, correction and retraction.

A *record* is one row or one offer of a file: built-in lists, tuples and numbers, with an optional label. A *batch* is
the new records of one file. The log is stored in the `metadata` of an experiment or a policy.
"""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate, compress
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray
from fastmnl._utils.diagnostics import sum_dropped_rows
from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_option


class EmptySheetError(TableError):
    """A sheet contains no results."""


class _RecordCounts(NamedTuple):
    counted: int
    told_before: int


class Told(_RecordCounts):
    """The ingestion summary of a sheet. As a tuple, it is (counted, told_before).

    Attributes
    ----------
    counted : the number of new offers or pulls.
    told_before : the number of duplicates, which were reported earlier and are skipped.
    notes : the assumptions made by the reader, one string each.
    dropped_rows : the number of source rows that the reader dropped, by reason.

    Examples
    --------
    >>> experiment = fastmnl.Experiment([9], 1, 100, "equal", names=["Mug"])
    >>> fastmnl.tell_sheet(experiment, fastmnl.ask_sheet(experiment) | {"purchases": [20, 80]}).counted
    1
    """

    notes: tuple[str, ...] = ()
    dropped_rows: Mapping[str, int] = frozendict()


def summarize_ingestion(is_new: BoolArray, notes: Sequence[str], dropped_rows: Mapping[str, int]) -> Told:
    report_counts = Told(int(is_new.sum()), int((~is_new).sum()))
    report_counts.notes, report_counts.dropped_rows = tuple(notes), dict(dropped_rows)
    return report_counts


class RetractedRecord(NamedTuple):
    """A record that was removed from the log, and that the caller must subtract from its statistics."""

    content: Any
    """The content as reported, with lists instead of tuples after a save and load."""
    stage: Any
    """The tag that the caller stored with the record, such as the round in which it was counted."""


class IngestionLog:
    """Deduplicates labeled records by label, and unlabeled files by content, including files that have grown.

    It modifies a copy, which `store_records` commits once the caller has counted the records. After `find_new_records`
    or `take_back`, `retracted` lists the retracted records. Each stored record is (label, digest, stage, content).
    """

    def __init__(self, metadata: dict[str, Any]) -> None:
        self._metadata = metadata
        # Release 0.1.0 kept only digests: of the last record per label, and of each whole file.
        self._legacy_label_digests: dict[str, str] = metadata.get("receipts", {})
        self._legacy_file_digests: list[str] = metadata.get("files", [])
        self._batches: list[dict[str, Any]] = list(metadata.get("tellings", []))
        self.retracted: list[RetractedRecord] = []
        self.replacement_indices: list[int] = []
        """With `correct`, the index of the record that replaces each element of `retracted`."""

    def find_new_records(
        self,
        labels: Sequence[str] | None,
        contents: Sequence[Any],
        source: str,
        *,
        add: bool,
        correct: bool = False,
        stage: int = 0,
        dropped_rows: Mapping[str, int] | None = None,
    ) -> BoolArray:
        """Return a mask of the new records, and log them with `stage`. A correction inherits the original's stage.

        Different content under a known label is an error, unless `add` appends it or `correct` replaces the earlier
        record.
        """
        if add and correct:
            raise InputError(f"give either {format_option('add')} or {format_option('correct')}, not both")
        if correct and labels is None:
            raise TableError(f"{source} has no labels to identify the results to correct; take back the incorrect file")
        digests = _compute_digests(contents)
        prefix_sums = _compute_prefix_sums(labels, digests)
        if labels is None and add:
            is_new = np.ones(len(digests), np.bool_)
        elif self._is_legacy_file(labels, digests):
            is_new = np.zeros(len(digests), np.bool_)
        elif labels is None or add:
            is_new = find_new_by_checksum(prefix_sums, self._batches)
        else:
            is_new = self._find_new_by_label(labels, digests, source, correct=correct)

        if is_new.any():
            stages = [stage] * len(digests)
            for row, withdrawn in zip(self.replacement_indices, self.retracted, strict=True):
                stages[row] = withdrawn.stage
            record_labels: Sequence[str | None] = labels or (None,) * len(digests)
            rows = zip(record_labels, digests, stages, contents, strict=True)
            records = list(compress(rows, is_new.tolist()))
            self._batches.append({"size": len(digests), "sum": prefix_sums[-1], "results": records})
            if dropped_rows:
                self._batches[-1]["dropped_rows"] = dict(dropped_rows)
        return is_new

    def take_back(self, labels: Sequence[str] | None = None, contents: Sequence[Any] | None = None) -> None:
        """Retract the last record of each of `labels`, or else the batch with `contents`, or else the last batch."""
        if labels is not None:
            self._retract_labels(labels)
            return
        indices = list(range(len(self._batches)))
        if contents is not None:
            checksum = compute_checksums(contents)[-1]
            indices = [index for index in indices if self._batches[index]["sum"] == checksum]
        if not indices:
            suffix = " since release 0.1.0, which kept no copy" if self._legacy_file_digests else ""
            file = "such file" if contents else "file"
            raise InputError(f"there is nothing to take back: no {file} has been told{suffix}")
        batch = self._batches.pop(indices[-1])
        self.retracted += [RetractedRecord(content, stage) for _, _, stage, content in batch["results"]]

    def list_labels(self) -> set[str]:
        return {record[0] for batch in self._batches for record in batch["results"]}

    def get_last_stage(self) -> Any:
        """Return the stage of the last record, or None if there is none."""
        return self._batches[-1]["results"][-1][2] if self._batches else None

    def set_stages(self, stages: Sequence[Any]) -> None:
        """Replace the stage of each new record of the last call of `find_new_records`."""
        records = zip(self._batches[-1]["results"], stages, strict=True)
        self._batches[-1]["results"] = [
            (label, digest, stage, content) for (label, digest, _, content), stage in records
        ]

    def count_dropped_rows(self) -> dict[str, int]:
        """Sum the `dropped_rows` of the files that contributed records."""
        return sum_dropped_rows(batch.get("dropped_rows", {}) for batch in self._batches)

    def store_records(self) -> None:
        self._metadata["tellings"] = self._batches

    def _is_legacy_file(self, labels: Sequence[str] | None, digests: Sequence[str]) -> bool:
        if not self._legacy_file_digests:
            return False
        rows = sorted(zip(labels or digests, digests, strict=True))
        return _compute_digest(repr(rows)) in self._legacy_file_digests

    def _find_new_by_label(
        self, labels: Sequence[str], digests: Sequence[str], source: str, *, correct: bool
    ) -> BoolArray:
        label_set = set(labels)
        known_records = set(self._legacy_label_digests.items())
        for batch in self._batches:
            known_records.update((label, digest) for label, digest, _, _ in batch["results"] if label in label_set)
        if not known_records:
            return np.ones(len(labels), np.bool_)
        is_new = [record not in known_records for record in zip(labels, digests, strict=True)]
        known_labels = {label for label, _ in known_records}
        changed_rows = [row for row, label in enumerate(labels) if is_new[row] and label in known_labels]
        if changed_rows and not correct:
            raise build_conflict_error(source, repr(labels[changed_rows[0]]))
        self._retract_labels([labels[row] for row in changed_rows])
        self.replacement_indices += changed_rows
        return np.array(is_new, np.bool_)

    def _retract_labels(self, labels: Sequence[str]) -> None:
        """Retract the last record of each of `labels`."""
        pending_labels = set(labels)
        found: dict[str, RetractedRecord] = {}
        for index, batch in reversed(list(enumerate(self._batches))):
            if not pending_labels:
                break
            records = batch["results"]
            retracted = {
                label: RetractedRecord(content, stage)
                for label, _, stage, content in records
                if label in pending_labels
            }
            if retracted:
                found |= retracted
                pending_labels -= retracted.keys()
                kept = [record for record in records if record[0] not in retracted]
                # The remaining records differ from the original file, so its checksum must no longer match.
                self._batches[index] = batch | {"sum": None, "results": kept}
        for label in labels:
            if label not in found:
                is_legacy = label in self._legacy_label_digests
                reason = "was told to release 0.1.0, which kept no copy" if is_legacy else "has not been told"
                raise InputError(f"{label!r} cannot be taken back, because it {reason}")
        self._batches = [batch for batch in self._batches if batch["results"]]
        self.retracted += [found[label] for label in labels]


def build_conflict_error(source: str, subject: str) -> TableError:
    return TableError(
        f"{source}: {subject} has been told before, with different results; pass "
        f"{format_option('correct')} to replace them, or {format_option('add')} if all of this file is new"
    )


def compute_checksums(contents: Sequence[Any]) -> list[int]:
    """Return the order-independent checksum of each prefix of unlabeled records, from the empty one to the whole."""
    return _compute_prefix_sums(None, _compute_digests(contents))


def find_new_by_checksum(prefix_sums: Sequence[int], batches: Sequence[Mapping[str, Any]]) -> BoolArray:
    """Mask out the longest of `batches` that is a prefix or a suffix of a file, in any row order."""
    size = len(prefix_sums) - 1
    is_new = np.ones(size, np.bool_)
    candidates = [batch for batch in batches if batch["size"] <= size]
    for batch in sorted(candidates, key=lambda batch: -batch["size"]):
        batch_size = batch["size"]
        if prefix_sums[batch_size] == batch["sum"]:
            is_new[:batch_size] = False
            break
        if prefix_sums[size] - prefix_sums[size - batch_size] == batch["sum"]:
            is_new[size - batch_size :] = False
            break
    return is_new


def _compute_prefix_sums(labels: Sequence[str] | None, digests: Sequence[str]) -> list[int]:
    """Return prefix sums of the record hashes. A difference of two is an order-independent checksum of the rows."""
    if labels is not None:
        digests = [_compute_digest(repr(label + digest)) for label, digest in zip(labels, digests, strict=True)]
    return list(accumulate((int(digest, 16) for digest in digests), initial=0))


def _compute_digests(contents: Sequence[Any]) -> list[str]:
    """Hash each distinct record once. `tuple` keeps a NamedTuple's class and field names out of the hashed text."""
    return list(map(cache(_compute_digest), map(repr, map(tuple, contents))))


def _compute_digest(text: str) -> str:
    """Hash `text` with BLAKE2b. Digests are part of the file format, so the hashed text must never change."""
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
