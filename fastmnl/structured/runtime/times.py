"""Convert the times of asks to floats: a number is kept, and a date or datetime becomes days since 1970."""

import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError

type Time = float | datetime.date | np.datetime64 | str
type TimesLike = Time | ArrayLike | list[Time]

_EPOCH = datetime.datetime(1970, 1, 1)
_DAY = datetime.timedelta(days=1)


class Times(NamedTuple):
    values: FloatArray
    """A scalar or a vector."""
    is_calendar: bool
    """Whether the values came from dates or datetimes."""
    duration: float = 0.0
    """The length of the interval that each value denotes: 1 for dates, which are whole days."""


def parse_times(name: str, times: Any, ndim: tuple[int, ...] = (0, 1)) -> Times:
    """Validate numbers, dates, datetimes or ISO 8601 strings. A datetime with a time zone is converted to UTC."""
    array = np.asarray(times)
    if array.ndim not in ndim:
        raise InputError(f"{name} has shape {array.shape}, but must be one time{' or a vector' * (1 in ndim)}")
    if array.dtype.kind == "M":
        checks.check_elements(name, array, ~np.isnat(array), "a date")
        days = (array.astype("datetime64[us]") - np.datetime64(_EPOCH)) / np.timedelta64(_DAY)
        return Times(np.asarray(days), is_calendar=True, duration=float(array.dtype == "datetime64[D]"))
    if not (array.size and isinstance(array.flat[0], datetime.date | str)):
        return Times(checks.check_finite(name, array, ndim), is_calendar=False)
    dates = [_parse_date(name, value) for value in array.ravel().tolist()]
    has_time_of_day = any(isinstance(date, datetime.datetime) for date in dates)
    values = np.reshape([_count_days(date) for date in dates], array.shape)
    return Times(values, is_calendar=True, duration=float(not has_time_of_day))


def build_time_keywords(time: Time | None) -> dict[str, Time]:
    """Build the keyword arguments of `ask`, which a subclass may have overridden without the parameter `time`."""
    return {} if time is None else {"time": time}


def _parse_date(name: str, value: Any) -> datetime.date:
    # The second test rejects pandas.NaT, which is a datetime that differs from itself.
    if isinstance(value, datetime.date) and value == value:
        return value
    for parse in (datetime.date.fromisoformat, datetime.datetime.fromisoformat):
        try:
            return parse(value)
        except ValueError, TypeError:
            continue
    raise InputError(f"{name} is {value!r}, but must be a number, a date or a datetime, such as '2026-03-01'")


def _count_days(date: datetime.date) -> float:
    if not isinstance(date, datetime.datetime):
        return (date - _EPOCH.date()).days
    return (date.replace(tzinfo=None) - (date.utcoffset() or datetime.timedelta()) - _EPOCH) / _DAY
