"""Read CSV and other delimited text. Libraries decode, sniff the delimiter and parse; this module finds the header."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
lazy import chardet

from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl.io.arrow import copy_to_arrow_buffer, iter_string_buffers, match_regex, take_rows, validate_utf8
from fastmnl.io.raw_table import MAX_HEADER_SEARCH_ROWS, HeaderScorer, RawTable, find_header_row

_SEPARATORS = ",;\t|"
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "windows-1252"]
_HEAD_BYTES = 2**20
_SAMPLE_BLOCK_BYTES = 2**16
_SAMPLE_BLOCK_COUNT = 4
_MAX_ASCII = 127
_SNIFFED_CHARACTERS = 2000
_BLOCK_BYTES = 2**23
_MAX_DICTIONARY_DISTINCT_FRACTION = 0.25
# One CSV record, which spans several lines if a quoted field contains a newline.
_RECORD_PATTERN = re.compile(rb'(?:(?<![^,;\t|\r\n])"(?:[^"]|""){0,500}"(?![^,;\t|\r\n])|[^\r\n])*+(?:\r\n?|\n|$)')


def read_delimited(data: bytes, label: str, score_header: HeaderScorer, encoding: str | None) -> RawTable:
    data = _transcode_to_utf8(data, label, encoding)
    records = [match[0] for match in islice(_RECORD_PATTERN.finditer(data, 0, _HEAD_BYTES), MAX_HEADER_SEARCH_ROWS)]
    lines = [record.decode("utf-8-sig", errors="replace") for record in records]
    position, column_names = find_header_row(map(_split_record, lines), score_header, label)
    if position is None:
        return RawTable(column_names, [])
    separator = _sniff_separator(lines[position])
    start = sum(map(len, records[: position + 1]))
    body = memoryview(data)[start:]
    has_quotes = data.find(b'"', start) >= 0
    if has_quotes and _has_space_before_quote(body):
        # Hand-typed files have a space after the delimiter, which would make the quote part of the field.
        body = memoryview(re.sub(re.escape(separator).encode() + rb' +"(?!")', separator.encode() + b'"', body))
    raw_table = RawTable(column_names, [], first_row=position + 2, separator=separator)
    raw_table = raw_table._replace(columns=_parse_body(body, raw_table, label, has_quotes))
    # Return the parser's scratch memory, which would add to the peak of the steps that follow.
    pa.default_memory_pool().release_unused()
    if has_quotes:
        _check_unclosed_quotes(raw_table, label)
    return raw_table


def _transcode_to_utf8(data: bytes, label: str, encoding: str | None) -> bytes:
    """Decode `data` as `encoding`, or by default as the one of `_ENCODINGS` that chardet detects."""
    codec = encoding or chardet.detect(_sample_text(data), include_encodings=_ENCODINGS)["encoding"]
    try:
        if codec == "ascii" and not encoding:
            return data
        if codec in ("utf-8", "UTF-8-SIG"):
            validate_utf8(data)
            return data
        if codec:
            return str(data, codec).encode()
    except LookupError:
        raise InputError(f"{format_option('encoding')} names {encoding!r}, which is not a known encoding") from None
    except UnicodeError, pa.ArrowInvalid:
        pass
    raise TableError(
        f"{label} is not a table: expected Excel, Parquet, or text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}"
        f"; specify another encoding with {format_option('encoding')}"
    )


def _sample_text(data: bytes) -> bytes:
    """Return chardet's input: the first blocks of `data`, without later ones in ASCII, which carry no evidence."""
    codes = np.frombuffer(data, np.uint8)
    starts = range(_SAMPLE_BLOCK_BYTES, len(data), _SAMPLE_BLOCK_BYTES)
    non_ascii_starts = (start for start in starts if codes[start : start + _SAMPLE_BLOCK_BYTES].max() > _MAX_ASCII)
    sampled_starts = [0, *islice(non_ascii_starts, _SAMPLE_BLOCK_COUNT)]
    return b"".join(data[start : start + _SAMPLE_BLOCK_BYTES] for start in sampled_starts)


def _has_space_before_quote(body: memoryview) -> bool:
    """Scan with NumPy, which is several times faster than `find` on text with many quotes."""
    codes = np.frombuffer(body, np.uint8)
    blocks = (codes[first : first + _HEAD_BYTES + 1] for first in range(0, codes.size, _HEAD_BYTES))
    return any(((block[:-1] == ord(" ")) & (block[1:] == ord('"'))).any() for block in blocks)


def _sniff_separator(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(_SEPARATORS, key=line.count, reverse=True)
    try:
        return sniffer.sniff(re.sub(r"[^,;\t|]+", "x", line[:_SNIFFED_CHARACTERS]), _SEPARATORS).delimiter
    except csv.Error:
        return ","


def _split_record(line: str) -> list[str]:
    text = io.StringIO(line[: csv.field_size_limit()], newline="")
    return next(csv.reader(text, delimiter=_sniff_separator(line), skipinitialspace=True), [])


def _parse_body(body: memoryview, raw_table: RawTable, label: str, has_quotes: bool) -> list[pa.ChunkedArray]:
    """Parse `body` with Arrow. Arrow rejects ragged rows, so those are padded or trimmed and parsed again."""
    names = [str(position) for position in range(len(raw_table.column_names))]
    ragged_rows: dict[bytes, int] = {}

    def record_ragged_row(row: pa.csv.InvalidRow) -> str:
        ragged_rows[row.text.encode()] = row.actual_columns - row.expected_columns
        return "skip"

    def read_columns(content: memoryview | bytes, types: Sequence[pa.DataType] = ()) -> list[pa.ChunkedArray]:
        column_types = dict.fromkeys(names, pa.string()) | dict(zip(names, types, strict=False))
        is_long = len(content) > _BLOCK_BYTES
        try:
            return pa.csv.read_csv(
                pa.BufferReader(content if is_long else copy_to_arrow_buffer(content or b"\n")),
                pa.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=is_long),
                pa.csv.ParseOptions(
                    delimiter=raw_table.separator,
                    quote_char=has_quotes and '"',
                    newlines_in_values=has_quotes,
                    ignore_empty_lines=False,
                    invalid_row_handler=record_ragged_row,
                ),
                pa.csv.ConvertOptions(column_types=column_types, check_utf8=False),
            ).columns
        except pa.ArrowInvalid as error:
            raise TableError(f"{label} cannot be read; check its quotation marks ({error})") from None

    types = []
    if len(body) > _BLOCK_BYTES:
        head = bytes(body[:_HEAD_BYTES]).rpartition(b"\n")[0]
        types = [_select_storage_type(column) for column in read_columns(head)]
        ragged_rows.clear()
    columns = read_columns(body, types)
    if not ragged_rows:
        return columns
    records = (match[0].rstrip(b"\r\n") for match in _RECORD_PATTERN.finditer(body))
    padded_body = b"\n".join(
        _fix_ragged_record(record, ragged_rows[record], raw_table, f"{label}, row {row}")
        if record in ragged_rows
        else record
        for row, record in enumerate(records, raw_table.first_row)
    )
    ragged_rows.clear()
    columns = read_columns(padded_body)
    if ragged_rows:
        start = next(iter(ragged_rows)).decode().splitlines()[0][:80]
        raise TableError(f"{label}: the row that starts {start!r} is not terminated; check its quotation marks")
    return columns


def _select_storage_type(sample: pa.ChunkedArray) -> pa.DataType:
    """Return a dictionary type for a low-cardinality column, which saves most of the memory and time on a long log."""
    is_low_cardinality = pc.count_distinct(sample).as_py() < _MAX_DICTIONARY_DISTINCT_FRACTION * len(sample)
    return pa.dictionary(pa.int32(), pa.string()) if is_low_cardinality else pa.string()


def _fix_ragged_record(record: bytes, surplus: int, raw_table: RawTable, location: str) -> bytes:
    """Pad `record` with empty fields if `surplus` is negative, or else remove `surplus` empty trailing fields."""
    separator = raw_table.separator.encode()
    if surplus < 0:
        return record + separator * -surplus
    kept, *extra = record.rsplit(separator, surplus)
    if b"".join(extra).strip(b' "'):
        column_count = len(raw_table.column_names)
        raise TableError(
            f"{location}: the row has {column_count + surplus} fields, but the header has {column_count}; "
            "a value that contains the separator must be quoted"
        )
    return kept


def _check_unclosed_quotes(raw_table: RawTable, label: str) -> None:
    """Reject a field that absorbed later rows through an unclosed quote: each line has a full row's delimiters."""
    separators_per_row = len(raw_table.column_names) - 1
    for column in filter(_may_contain_newline, raw_table.columns):
        rows = np.flatnonzero(match_regex(column.cast(pa.string()), "[\r\n]"))
        for row, cell in zip(rows, take_rows(column, rows).to_pylist(), strict=True):
            later_lines = [line for line in cell.splitlines()[1:] if line]
            if later_lines and cell.count(raw_table.separator) == separators_per_row * len(later_lines):
                raise TableError(
                    f"{label}, row {row + raw_table.first_row}: an unclosed quotation mark merges the following rows "
                    "into one field; close or delete it"
                )


def _may_contain_newline(column: pa.ChunkedArray) -> bool:
    return any(buffer.min(initial=255) <= ord("\r") for buffer in iter_string_buffers(column))
