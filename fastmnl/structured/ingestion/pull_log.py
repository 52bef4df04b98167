"""The pulls that `ask_sheet` has labeled P1, P2 and so on, and the results that were reported for them.

A sheet is stored in *detail*, as a compressed code per pull, while it has pending pulls or is recent. It is then
reduced to a *summary*: totals and a checksum, with which it can still be recognized, corrected or retracted as a whole.
The oldest summaries are dropped, and their labels count as reported.
"""

import base64
import bisect
import hashlib
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl.data.ingestion_log import build_conflict_error
from fastmnl.io.arrow import ArrowArray, from_strings, match_regex, take_rows, to_numpy
from fastmnl.structured.ingestion.bookings import Booking, count_outcomes, deserialize_counts, serialize_counts
from fastmnl.structured.policies.base import Policy

type Sheet = dict[str, Any]

_PENDING = -1
_CLOSED = -2
"""The states of an unreported pull; a closed one was canceled or retracted. Other states are numbers of files."""
_MAX_DETAIL_BYTES = 400_000
_MAX_SUMMARY_BYTES = 300_000
_LABEL = r"^P[1-9][0-9]{0,17}$"
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class PullLog:
    """Modifies a copy of the sheets, which `store_sheets` commits once the caller has applied `bookings`.

    An *entry* is a pull's state, followed by the four columns of `stack_contents`. A sheet lists its distinct entries.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        metadata = policy.metadata
        self._issued_count: int = metadata.get("asked", 0)
        # Release 0.1.0 did not list its labels, and 0.2.0 listed only the pending ones.
        self._unlisted_count: int = metadata.get("unlisted_pulls", self._issued_count)
        self._sheets: list[Sheet] = list(metadata.get("pull_sheets", []))
        if "pull_sheets" not in metadata and self._issued_count > self._unlisted_count:
            arms = np.full(self._issued_count - self._unlisted_count, _CLOSED)
            open_pulls = metadata["open_pulls"]
            numbers = self.parse_labels(from_strings(list(open_pulls)))
            arms[numbers - self._unlisted_count - 1] = list(open_pulls.values())
            self._sheets.append(_create_sheet(self._unlisted_count + 1, arms, None))
        self.bookings: list[Booking] = []
        self.unchecked_count = 0
        """The number of rows that were taken for duplicates without a comparison, because their sheets are old."""

    def parse_labels(self, labels: ArrowArray) -> IntArray:
        """Return the number of each label, or 0 if it was not issued."""
        numbers = np.zeros(len(labels), np.int64)
        rows = np.flatnonzero(match_regex(labels, _LABEL))
        numbers[rows] = to_numpy(pc.ascii_ltrim(take_rows(labels, rows), "P").cast(pa.int64()))
        return numbers * ((numbers > self._unlisted_count) & (numbers <= self._issued_count))

    def issue_labels(self, arms: IntArray, tick: float) -> list[str]:
        first = self._issued_count + 1
        self._issued_count += arms.size
        if arms.size:
            self._sheets.append(_create_sheet(first, arms, tick))
        return [f"P{number}" for number in range(first, first + arms.size)]

    def _group_by_sheet(self, numbers: IntArray) -> Iterator[tuple[int | None, IntArray]]:
        """Yield each sheet's index, or None for the dropped sheets, with the indices of its `numbers`."""
        order = np.flatnonzero(numbers)[numbers[numbers > 0].argsort(kind="stable")]
        ordered = numbers[order]
        start = 0
        while start < order.size:
            index = bisect.bisect(self._sheets, ordered[start], key=lambda sheet: sheet["first"]) - 1
            end = self._sheets[index]["first"] + self._sheets[index]["size"] if index >= 0 else 0
            if is_dropped := ordered[start] >= end:
                end = self._sheets[index + 1]["first"] if index + 1 < len(self._sheets) else self._issued_count + 1
            stop = int(ordered.searchsorted(end))
            yield None if is_dropped else index, order[start:stop]
            start = stop

    def record_results(
        self, numbers: IntArray, codes: IntArray, contents: FloatArray, file_number: int, source: str, *, correct: bool
    ) -> BoolArray:
        """Record the result `contents[codes[i]]` for each nonzero `numbers[i]`. Return the mask of the new ones."""
        is_new = np.zeros(numbers.size, np.bool_)
        for index, rows in self._group_by_sheet(numbers):
            used_codes, row_codes = np.unique(codes[rows], return_inverse=True)
            results = contents[used_codes]
            if index is None or "codes" not in self._sheets[index]:
                if index is None or rows.size < self._sheets[index]["reported"]:
                    if correct:
                        raise _build_summary_error(numbers[rows[0]], index)
                    self.unchecked_count += rows.size
                    continue
                if _compute_checksum(numbers[rows], row_codes, results) == self._sheets[index]["checksum"]:
                    continue
                if not correct:
                    raise build_conflict_error(source, f"the sheet that starts at 'P{self._sheets[index]['first']}'")
                self._retract_summary(index)
            sheet = self._sheets[index]
            positions = numbers[rows] - sheet["first"]
            entries, pull_codes = _decode_sheet(sheet)
            old = entries[pull_codes[positions]]
            is_reported = old[:, 0] >= 0
            is_new[rows] = is_changed = ~is_reported | (old[:, 1:] != results[row_codes]).any(axis=1)
            if (is_changed & is_reported).any() and not correct:
                raise build_conflict_error(source, f"'P{numbers[rows][is_changed & is_reported][0]}'")
            self._book_entries(sheet, entries[:, 1:], pull_codes[positions[is_changed & is_reported]], sign=-1)
            is_pending = old[:, 0] == _PENDING
            self._book_entries(sheet, results, row_codes[is_changed & ~is_pending])
            self._book_entries(sheet, results, row_codes[is_pending], is_pending=True)
            pull_codes[positions[is_changed]] = len(entries) + row_codes[is_changed]
            entries = np.vstack([entries, np.insert(results, 0, file_number, axis=1)])
            self._sheets[index] = _encode_sheet(sheet, entries, pull_codes)
        return is_new

    def _book_entries(
        self, sheet: Sheet, contents: FloatArray, codes: IntArray, *, sign: int = 1, is_pending: bool = False
    ) -> None:
        if codes.size:
            counts = count_outcomes(self._policy, contents, np.bincount(codes, minlength=len(contents)))
            self.bookings.append(Booking(sign * counts, sheet["tick"], is_pending))

    def _retract_summary(self, index: int) -> int:
        sheet = self._sheets[index]
        self.bookings.append(Booking(-deserialize_counts(self._policy, sheet["counts"]), sheet["tick"]))
        self._sheets[index] = _create_sheet(sheet["first"], np.full(sheet["size"], _CLOSED), sheet["tick"])
        return sheet["reported"]

    def retract_labels(self, numbers: IntArray) -> int:
        """Retract the result of each nonzero number. Return their count."""
        for index, rows in self._group_by_sheet(numbers):
            if index is None or rows.size < self._sheets[index].get("reported", 0):
                raise _build_summary_error(numbers[rows[0]], index)
            sheet = self._sheets[index]
            if "codes" not in sheet:
                self._retract_summary(index)
                continue
            entries, codes = _decode_sheet(sheet)
            positions = numbers[rows] - sheet["first"]
            if (is_unreported := entries[codes[positions], 0] < 0).any():
                raise InputError(
                    f"'P{numbers[rows][is_unreported][0]}' cannot be taken back, because it has not been told"
                )
            self._book_entries(sheet, entries[:, 1:], codes[positions], sign=-1)
            self._close_pulls(index, entries, codes, positions)
        return int(np.count_nonzero(numbers))

    def find_last_file(self) -> int:
        return max((max(sheet["files"], default=0) for sheet in self._sheets), default=0)

    def retract_file(self, file_number: int) -> int:
        """Retract the results that a file has contributed. Return their count."""
        count = 0
        for index, sheet in enumerate(self._sheets):
            if file_number not in sheet["files"]:
                continue
            if "codes" in sheet:
                entries, codes = _decode_sheet(sheet)
                count += self.retract_labels(sheet["first"] + np.flatnonzero(entries[codes, 0] == file_number))
            elif len(sheet["files"]) > 1:
                raise _build_summary_error(sheet["first"], index)
            else:
                count += self._retract_summary(index)
        return count

    def close_pending(self, numbers: IntArray, arms: IntArray) -> list[tuple[float | None, IntArray]]:
        """Close the pending pulls that have these numbers and arms. Return each sheet's tick and closed arms."""
        closed = []
        for index, rows in self._group_by_sheet(numbers):
            if index is not None and self._sheets[index]["has_pending"]:
                entries, codes = _decode_sheet(self._sheets[index])
                positions = numbers[rows] - self._sheets[index]["first"]
                states, issued_arms = entries[codes[positions], :2].T
                positions = np.flatnonzero(np.bincount(positions[(states == _PENDING) & (issued_arms == arms[rows])]))
                closed.append((self._sheets[index]["tick"], entries[codes[positions], 1].astype(np.int64)))
                self._close_pulls(index, entries, codes, positions)
        return closed

    def _close_pulls(self, index: int, entries: FloatArray, codes: IntArray, positions: IntArray) -> None:
        codes[positions] = len(entries)
        self._sheets[index] = _encode_sheet(self._sheets[index], np.vstack([entries, [_CLOSED, 0, 0, 0, 0]]), codes)

    def store_sheets(self) -> None:
        """Commit the sheets, after reducing the older ones to the limits on their size."""
        kept: list[Sheet] = []
        detail_bytes = summary_bytes = 0
        has_pending = self._policy.pending > 0
        for index in reversed(range(len(self._sheets))):
            sheet = self._sheets[index]
            if sheet["has_pending"] and not has_pending.any():
                # Reports without labels, or a cancellation, have consumed its pulls.
                entries, codes = _decode_sheet(sheet)
                self._close_pulls(index, entries, codes, np.flatnonzero(entries[codes, 0] == _PENDING))
                sheet = self._sheets[index]
            if not sheet["has_pending"]:
                if "codes" in sheet and (detail_bytes := detail_bytes + sheet["bytes"]) > _MAX_DETAIL_BYTES:
                    sheet = self._summarize_sheet(sheet) if sheet["files"] else sheet
                if "codes" not in sheet and (summary_bytes := summary_bytes + sheet["bytes"]) > _MAX_SUMMARY_BYTES:
                    continue
            kept.append(sheet)
        metadata = self._policy.metadata
        metadata.pop("open_pulls", None)
        metadata.update(asked=self._issued_count, unlisted_pulls=self._unlisted_count, pull_sheets=kept[::-1])

    def _summarize_sheet(self, sheet: Sheet) -> Sheet:
        entries, codes = _decode_sheet(sheet)
        positions = np.flatnonzero(entries[codes, 0] >= 0)
        counts = count_outcomes(self._policy, entries[:, 1:], np.bincount(codes[positions], minlength=len(entries)))
        summary = {key: sheet[key] for key in ("first", "size", "tick", "files", "has_pending")} | {
            "reported": positions.size,
            "checksum": _compute_checksum(sheet["first"] + positions, codes[positions], entries[:, 1:]),
            "counts": serialize_counts(counts),
        }
        return summary | {"bytes": len(repr(summary))}


def _create_sheet(first: int, arms: IntArray, tick: float | None) -> Sheet:
    """Create a sheet of pending pulls of `arms`. An arm of _CLOSED is a closed pull."""
    distinct_arms, codes = np.unique(arms, return_inverse=True)
    entries = np.zeros((distinct_arms.size, 5))
    entries[:, 0], entries[:, 1] = np.where(distinct_arms == _CLOSED, _CLOSED, _PENDING), distinct_arms.clip(min=0)
    return _encode_sheet({"first": first, "size": arms.size, "tick": tick}, entries, codes)


def _encode_sheet(sheet: Sheet, entries: FloatArray, codes: IntArray) -> Sheet:
    is_used = np.bincount(codes, minlength=len(entries)) > 0
    entries = entries[is_used]
    codes = (is_used.cumsum() - 1).astype(_get_code_dtype(len(entries)))[codes]
    states = np.unique(entries[:, 0]).astype(np.int64)
    encoded = {key: sheet[key] for key in ("first", "size", "tick")} | {
        "files": states[states >= 0].tolist(),
        "has_pending": _PENDING in states.tolist(),
        "entries": _compress_array(entries.astype("<f8")),
        "codes": _compress_array(codes),
    }
    return encoded | {"bytes": len(repr(encoded))}


def _decode_sheet(sheet: Sheet) -> tuple[FloatArray, IntArray]:
    """Return the entries, and the index of each pull's entry."""
    entries = np.frombuffer(zlib.decompress(base64.b64decode(sheet["entries"])), "<f8").reshape(-1, 5)
    codes = np.frombuffer(zlib.decompress(base64.b64decode(sheet["codes"])), _get_code_dtype(len(entries)))
    return entries, codes.astype(np.int64)


def _get_code_dtype(entry_count: int) -> np.dtype[Any]:
    return np.min_scalar_type(entry_count).newbyteorder("<")


def _compress_array(values: Any) -> str:
    return base64.b64encode(zlib.compress(values.tobytes())).decode()


def _compute_checksum(numbers: IntArray, codes: IntArray, contents: FloatArray) -> int:
    """Hash the pairs (numbers[i], contents[codes[i]]), in any order. The result is part of the file format."""
    digests = b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in (contents + 0.0).astype("<f8"))
    hashes = np.frombuffer(digests, "<u8")[codes] + numbers.astype(np.uint64)
    for _ in range(2):
        hashes = (hashes ^ hashes >> np.uint64(32)) * _HASH_MULTIPLIER
    return int(hashes.sum())


def _build_summary_error(number: int, index: int | None) -> TableError:
    remedy = (
        "use take_back and tell"
        if index is None
        else f"give the whole sheet to untell, or with {format_option('correct')}"
    )
    return TableError(f"'P{number}' is on an old sheet, whose single results are no longer stored; {remedy}")
