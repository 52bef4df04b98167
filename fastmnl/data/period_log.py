"""A log of sales by store and period, and the conversion of its periods to a time axis."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self, TypeGuard

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.data import column_hints as hints
from fastmnl.data.sales_log import SalesLog
from fastmnl.io.names import ABSENT, Names
from fastmnl.io.state.schema import Key

DAYS_PER_WEEK = 7
DAYS_PER_YEAR = 365.25
_DAYS_PER_UNIT = (
    (hints.WEEK_NAME, DAYS_PER_WEEK),
    (hints.MONTH_NAME, DAYS_PER_YEAR / 12),
    (hints.QUARTER_NAME, DAYS_PER_YEAR / 4),
)
_MAX_PERIOD_NUMBER_LENGTH = 4
"""A longer number, such as 202452, is a label and not a count of periods."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PeriodLog(SalesLog):
    """A `SalesLog` with one offer per store and period, sorted by store and then by period."""

    periods: IntArray
    stores: IntArray
    store_names: list[str] | None
    period_names: list[str]
    date_column: str | None
    """None for undated orders, whose periods are arbitrary blocks."""
    pool_size: int = 1
    """The number of source periods in each period."""


def has_periods(log: SalesLog) -> TypeGuard[PeriodLog]:
    """Return whether `log` has sales by date or period."""
    return isinstance(log, PeriodLog) and log.date_column is not None


def describe_periods(names: list[str], days: IntArray | None) -> str:
    """Return the kind of the periods. Those of different kinds share no time axis. Saved demands hold the text."""
    if days is None:
        return "period numbers or labels"
    return "day numbers" if names[0].lstrip("-").isdecimal() else "dates"


class TimeAxis(NamedTuple):
    """Places the periods of a log, and later ones, on an axis in days. A period of unknown length counts as a week."""

    period_length: Annotated[float, Key("period_length")]
    pool_size: Annotated[int, Key("pool_size")]
    end: Annotated[float, Key("end")]
    """The time of the last period."""
    labels: Annotated[list[str], Key("labels")]
    """The periods in order if they are neither dates nor numbers, and otherwise empty."""

    @classmethod
    def from_log(cls, log: PeriodLog) -> Self:
        if log.days is not None:
            length = float(np.median(np.diff(log.days))) if log.days.size > 1 else 1.0
        else:
            units = (days for hint, days in _DAYS_PER_UNIT if hint.occurs_in(log.date_column or ""))
            length = float(next(units, DAYS_PER_WEEK) * log.pool_size)
        has_numbers = log.days is not None or _are_period_numbers(log.period_names)
        axis = cls(length, log.pool_size, 0.0, [] if has_numbers else log.period_names[: log.periods.max() + 1])
        return axis._replace(end=float(axis.compute_times(log).max()))

    def compute_times(self, log: PeriodLog) -> FloatArray:
        """Return the time of each offer. Unknown labels follow the last known one."""
        if log.days is not None:
            times = log.days.astype(np.float64)
        elif not self.labels and _are_period_numbers(log.period_names):
            times = np.array(log.period_names, np.float64) * self.period_length / self.pool_size
        else:
            indices = Names(self.labels).find_indices(log.period_names)
            later = self.end + (indices == ABSENT).cumsum() * self.period_length * log.pool_size / self.pool_size
            times = np.where(indices == ABSENT, later, indices * self.period_length)
        return times[log.periods]


def _are_period_numbers(names: list[str]) -> bool:
    return all(name.isdecimal() and len(name) <= _MAX_PERIOD_NUMBER_LENGTH for name in names)
