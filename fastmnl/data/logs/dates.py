"""Parse and sort the periods of a log: dates in common formats, or numbered days, weeks and months."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_option
from fastmnl.io.arrow import ArrowArray, factorize_array, from_numpy, is_dictionary_encoded, match_regex, to_numpy
from fastmnl.io.casting import Labels, as_labels, as_text, is_text
from fastmnl.io.columns import normalize_column_name
from fastmnl.io.raw_table import check_option
from fastmnl.io.table import Table

_TIME_OF_DAY = r"[ T,]+\d{1,2}:\d\d.*$"
_TIME_FIELDS = (
    r"(?i)[ T,](?P<hour>\d\d?):(?P<minute>\d\d)[\d:.,]* ?(?P<meridiem>[AP]M)? ?(?:Z|UTC|GMT)?"
    r"(?:(?P<sign>[-+])(?P<offset_hour>\d\d):?(?P<offset_minute>\d\d)?)?$"
)
_COMPACT_TIMESTAMP = r"^((?:19|20)\d\d)([01]\d)([0-3]\d)T?([0-2]\d)([0-5]\d)(?:[0-5]\d)?$"
_UNIX_TIMESTAMP = r"^(?:[1-9]\d{8,18}(?:\.\d*)?|\d(?:\.\d+)?[eE]\+?(?:0?9|1[0-8]))$"
_DAY_NUMBER_PREFIX = r"(?i)^d(?:ay)?[_ ]?"
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, None)}
_ISO_DATE_LENGTH = len("2024-01-31")
_DATE_FORMATS = {
    r"\d{4}-\d\d?-\d\d?": ["%Y-%m-%d"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?-\d\d?-\d\d": ["%d-%m-%y", "%m-%d-%y", "%y-%m-%d"],
    r"\d\d?-[A-Za-z]{3,9}-\d{4}": ["%d-%b-%Y"],
    r"\d\d?-[A-Za-z]{3,9}-\d\d": ["%d-%b-%y"],
    r"[A-Za-z]{3,9}-\d\d?-\d{4}": ["%b-%d-%Y"],
    r"(?:19|20)\d\d[01]\d[0-3]\d": ["%Y%m%d"],
}
"""The candidate `strptime` formats for each pattern, after separators are normalized to hyphens."""
_DATE_ORDERS = {"%d": "dmy", "%m": "mdy", "%y": "ymd"}
"""The `date_order` of an ambiguous format, by its first field."""
_SAMPLE_ROW_COUNT = 20
_SECONDS_PER_DAY = 86_400
_INVALID_DAY = np.iinfo(np.int64).min
_MIN_UNIX_TIMESTAMP = 1e8
"""Unix timestamps are scaled by powers of 1,000 to at least this many seconds, which is the year 1973."""


@dataclass(frozen=True)
class DateOptions:
    """The arguments of `read_log` that determine how dates are parsed."""

    date_order: str | None = None
    time_zone: str | None = None

    def __post_init__(self) -> None:
        check_option("date_order", self.date_order, tuple(_DATE_ORDERS.values()))
        if self.time_zone is None:
            return
        try:
            pc.local_timestamp(from_numpy(np.zeros(1, np.int64)).cast(pa.timestamp("s", self.time_zone)))
        except pa.ArrowInvalid, TypeError:
            raise InputError(
                f"{format_option('time_zone')} is {self.time_zone!r}, but must be a name such as 'America/New_York'"
            ) from None


class Periods(NamedTuple):
    """The periods of a column, numbered chronologically."""

    codes: IntArray
    """The period of each row, shape (row_count,)."""
    names: list[str]
    days: IntArray | None
    """The day number of each period, shape (period_count,); None if the periods are not days or dates."""
    date_order: str | None = None
    """The order of day, month and year, if the dates' format allows several."""

    @property
    def period_count(self) -> int:
        return len(self.names)


def contains_dates(table: Table, position: int) -> bool:
    array = table.get_array(position)[:_SAMPLE_ROW_COUNT]
    return pa.types.is_temporal(array.type) or _INVALID_DAY not in _parse_days(_strip_time_of_day(array).texts)[0]


def are_dates(texts: ArrowArray) -> bool:
    return _INVALID_DAY not in _parse_days(texts)[0]


def replace_month_names(text: str) -> str:
    """Replace each English month name, or its abbreviation, with the month's number."""
    return re.sub(r"[A-Za-z]+", lambda word: str(_MONTH_NUMBERS.get(word[0].lower(), word[0])), text)


def read_periods(table: Table, position: int, options: DateOptions) -> Periods:
    """Parse a column as periods, without times of day. Labels with no date or number keep their order of appearance."""
    may_be_days = normalize_column_name(table.column_names[position]) not in ("week", "month", "period")
    labels, source_order = _read_period_labels(table, position, options)
    names = labels.get_names()
    days, date_order = _parse_days(labels.texts, options.date_order)
    is_date = days != _INVALID_DAY
    if is_date.mean() > 0.5 or (options.date_order and date_order):
        if not is_date.all():
            problem = "is not a date, but most rows of the column are"
            if options.date_order:
                problem = f"is not a date in the order {options.date_order}, which {format_option('date_order')} sets"
            table.check_cells(is_date[labels.codes], position, problem)
        days, ranks = np.unique(days, return_inverse=True)
        names = days.astype("datetime64[D]").astype(str).tolist()
        return Periods(_remap_codes(labels.codes, ranks), names, days, source_order or date_order)
    numbers = pc.replace_substring_regex(labels.texts, _DAY_NUMBER_PREFIX, "")
    if may_be_days and match_regex(numbers, r"^-?\d{1,15}(\.\d*)?$").all():
        days, ranks = np.unique(np.floor(np.array(numbers.to_pylist(), float)).astype(np.int64), return_inverse=True)
        return Periods(_remap_codes(labels.codes, ranks), days.astype(str).tolist(), days)
    order = sorted(range(len(names)), key=lambda code: _get_natural_sort_key(names[code]))
    return Periods(_remap_codes(labels.codes, np.argsort(order)), [names[code] for code in order], None)


def _read_period_labels(table: Table, position: int, options: DateOptions) -> tuple[Labels, str | None]:
    """Factorize the column, with timestamps truncated to local dates. Also return the date order, if it was needed."""
    array = table.get_array(position)
    date_order = None
    sample = as_text(array[:_SAMPLE_ROW_COUNT])
    if match_regex(sample, _COMPACT_TIMESTAMP).all():
        array = pc.replace_substring_regex(as_text(array), _COMPACT_TIMESTAMP, r"\1-\2-\3 \4:\5")
    elif match_regex(sample, _UNIX_TIMESTAMP).all():
        array = _convert_unix_timestamps(table.read_numbers(position, minimum=_MIN_UNIX_TIMESTAMP))
    if not _has_time(array):
        return table.require_labels(position), None
    if options.time_zone is not None:
        if not pa.types.is_timestamp(array.type):
            array, date_order = _parse_timestamps(table, position, array, options.date_order)
        wall_times = pc.local_timestamp(array)
        # Data frames and spreadsheets store a date as its midnight, which must stay on that date.
        if not pc.all(pc.equal(wall_times, pc.floor_temporal(wall_times, unit="day"))).as_py():
            array = array.cast(pa.timestamp(array.type.unit, options.time_zone))
    return _strip_time_of_day(array), date_order


def _convert_unix_timestamps(numbers: FloatArray) -> ArrowArray:
    """Convert seconds, milliseconds, microseconds or nanoseconds since the Unix epoch to Arrow timestamps."""
    seconds = numbers
    while seconds.max() >= 1000 * _MIN_UNIX_TIMESTAMP:
        seconds = np.where(seconds >= 1000 * _MIN_UNIX_TIMESTAMP, seconds / 1000, seconds)
    return from_numpy(seconds.astype(np.int64)).cast(pa.timestamp("s"))


def _parse_timestamps(
    table: Table, position: int, array: ArrowArray, date_order: str | None
) -> tuple[ArrowArray, str | None]:
    """Parse text as UTC timestamps, to the minute, and return them with the date order. The default offset is 0."""
    dates = _strip_time_of_day(array)
    days, date_order = _parse_days(dates.texts, date_order)
    table.check_cells((days != _INVALID_DAY)[dates.codes], position, "is not a date")
    # Without their dates and fractions of a second, the times have few distinct values.
    times = as_labels(pc.replace_substring_regex(as_text(array), r"^.*?([ T,]\d\d?:\d\d)[\d:.,]*", r"\1"))
    matches = [re.search(_TIME_FIELDS, f" {time}") for time in times.get_names()]
    problem = f"has no time of day in UTC or with a numeric offset, which {format_option('time_zone')} requires"
    table.check_cells(np.array([match is not None for match in matches])[times.codes], position, problem)
    minutes = np.array([_compute_utc_minutes(match) for match in matches if match])
    seconds = days[dates.codes] * _SECONDS_PER_DAY + 60 * minutes[times.codes]
    return from_numpy(seconds).cast(pa.timestamp("s")), date_order


def _compute_utc_minutes(time: re.Match[str]) -> int:
    """Return the minutes from midnight UTC of a match of _TIME_FIELDS."""
    hour = int(time["hour"])
    if time["meridiem"]:
        hour = hour % 12 + 12 * (time["meridiem"].upper() == "PM")
    offset = 60 * int(time["offset_hour"] or 0) + int(time["offset_minute"] or 0)
    return 60 * hour + int(time["minute"]) + (offset if time["sign"] == "-" else -offset)


def _remap_codes(codes: IntArray, ranks: IntArray) -> IntArray:
    """Return `ranks[codes]`, without a copy if the periods are already sorted, as in most logs."""
    return codes if np.array_equal(ranks, np.arange(ranks.size)) else ranks.astype(codes.dtype)[codes]


def _has_time(array: ArrowArray) -> bool:
    if pa.types.is_timestamp(array.type):
        return True
    return bool(match_regex(as_labels(array[:_SAMPLE_ROW_COUNT]).texts, _TIME_OF_DAY).any())


def _strip_time_of_day(array: ArrowArray) -> Labels:
    """Factorize the dates. Timestamps are mostly distinct, so common formats are truncated first."""
    if pa.types.is_timestamp(array.type):
        return as_labels(pc.cast(pc.local_timestamp(array), pa.date32()))
    is_plain_text = is_text(array) and not is_dictionary_encoded(array) and not array.null_count
    if is_plain_text and match_regex(array[:_SAMPLE_ROW_COUNT], r"^\d{4}-\d\d-\d\d[ T]").all():
        return as_labels(pc.utf8_slice_codeunits(array, 0, _ISO_DATE_LENGTH))
    labels = as_labels(array)
    codes, texts = factorize_array(pc.replace_substring_regex(labels.texts, _TIME_OF_DAY, ""))
    return Labels(codes[labels.codes], texts)


def _parse_days(texts: ArrowArray, date_order: str | None = None) -> tuple[IntArray, str | None]:
    """Return the days since the Unix epoch of each string, or _INVALID_DAY, and the order of any ambiguous dates."""
    normalized = pc.replace_substring_regex(pc.replace_substring_regex(texts, _TIME_OF_DAY, ""), r"[-/., ]+", "-")
    days = np.full(len(texts), _INVALID_DAY)
    used_order = None
    for pattern, formats in _DATE_FORMATS.items():
        rows = np.flatnonzero(match_regex(normalized, f"^{pattern}$"))
        if not rows.size:
            continue
        strings = normalized.take(from_numpy(rows))
        if len(formats) == 1:
            days[rows] = _parse_with_format(strings, formats[0])
            continue
        by_order = {_DATE_ORDERS[date_format[:2]]: _parse_with_format(strings, date_format) for date_format in formats}
        used_order = date_order or min((_score_date_format(parsed), order) for order, parsed in by_order.items())[1]
        days[rows] = by_order.get(used_order, _INVALID_DAY)
    return days, used_order


def _parse_with_format(texts: ArrowArray, date_format: str) -> IntArray:
    seconds = pc.cast(pc.strptime(texts, date_format, "s", error_is_null=True), pa.int64())
    seconds = to_numpy(seconds.fill_null(from_numpy(np.array([_INVALID_DAY]))[0]))
    return np.where(seconds == _INVALID_DAY, _INVALID_DAY, seconds // _SECONDS_PER_DAY)


def _score_date_format(days: IntArray) -> tuple[int, int]:
    """Return the sort key of a date format: the correct one parses every date and gives the smallest range."""
    valid_days = days[days != _INVALID_DAY]
    return days.size - valid_days.size, int(np.ptp(valid_days)) if valid_days.size else 0


def _get_natural_sort_key(name: str) -> list[int]:
    """Return a natural sort key, with the year first: 2024-W9 precedes 2024-W10, and 12/2023 precedes 01/2024."""
    digits = re.findall(r"\d{1,18}", replace_month_names(name))
    return [int(number) for number in sorted(digits, key=lambda number: len(number) != 4)]
