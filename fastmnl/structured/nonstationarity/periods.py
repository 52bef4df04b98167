"""The asks and reports of a policy by period, in event time.

A *period* is a run of consecutive asks, and its pulls are a *cohort*. A *dated* report, which has an ask time or a pull
label, is counted in the period of its ask. An undated one is counted in the period in which it arrives. The last period
is open, and old periods are merged, so that their number is bounded.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.io.state.archive import SavedState
from fastmnl.structured.nonstationarity.options import CHANGE_DETECTION
from fastmnl.structured.runtime.times import Times

UNDATED = -1
"""In place of a period's index: the period of the ask is unknown."""
DELAY_GRID = np.append(0, np.outer(np.exp2(np.arange(-20, 58)), np.arange(8, 16)))
"""The delays at which `PeriodLog.delay_counts` is tabulated: 8 per octave, including the integers up to 16."""
MAX_CHANGE_POINTS = 32
"""Beyond this count, the two oldest epochs are merged."""
_MAX_EXTRA_PERIODS = 56
"""The number of periods kept in addition to one per change point."""
_MIN_TICK_STEP = 2.0**-10
"""Separates the ticks of periods that reports have started, with no ask between them."""
_SUMMED_FIELDS = ("dated", "tabulated", "asked", "corrected", "counts")


def _build_dtype(arm_count: int, outcome_count: int) -> np.dtype[Any]:
    """Build the record of a period. The field names are part of the file format."""
    return np.dtype(
        [
            ("tick", float),  # the number of earlier calls of `ask`; strictly increasing, so also the period's key
            ("first_time", float),  # the time of its first ask, or NaN
            ("last_time", float),  # the time of its last ask, or NaN
            ("dated", float, 2),  # its dated no-sales and sales
            ("tabulated", float, 2),  # the part of `dated` that is in `delay_counts`
            ("corrected", float),  # the no-sales, of any cohort, that were retracted during this period
            ("asked", float, (arm_count,)),  # its pulls, reported or pending
            ("counts", float, (arm_count, outcome_count)),  # its reports
        ]
    )


@dataclass(eq=False)
class PeriodLog:
    """The periods of a policy, oldest first.

    Attributes
    ----------
    rows : a record per period: see `_build_dtype`.
    delay_counts : array, shape (grid_size, 2), the dated no-sales and sales that arrived within each of `DELAY_GRID`.
    change_points : the indices of the periods that begin a new epoch, in ascending order.
    is_calendar : whether the times are dates or datetimes; None before the first time.
    tick : the number of calls of `ask`.
    tabulated_tick : the tick of the last period in which dated reports were added to `delay_counts`.
    retractions : by tick and whether they were dated, the retracted counts that a report may still replace.
    """

    rows: NDArray[Any]
    delay_counts: FloatArray = field(default_factory=lambda: np.zeros((DELAY_GRID.size, 2)))
    change_points: tuple[int, ...] = ()
    is_calendar: bool | None = None
    tabulated_tick: float = 0.0
    tick: float = 0.0
    retractions: dict[tuple[float, bool], FloatArray] = field(default_factory=dict)

    @classmethod
    def create_empty(cls, shape: tuple[int, ...]) -> PeriodLog:
        rows = np.zeros(1, _build_dtype(*shape))
        rows["first_time"] = rows["last_time"] = np.nan
        return cls(rows)

    def synchronize_totals(self, observed: FloatArray, pending: FloatArray, tick: float) -> None:
        """Assign to the open period the asks and reports that only the kernels have counted."""
        self.tick = tick
        counts, asked = self.rows["counts"], self.rows["asked"]
        counts[-1] = observed - np.einsum("txo->xo", counts[:-1])
        asked[-1] = np.einsum("xo->x", observed) + pending - np.einsum("tx->x", asked[:-1])

    def count_pending(self) -> FloatArray:
        """Count asks minus reports, shape (period_count, arm_count). Late undated reports make entries negative."""
        return self.rows["asked"] - np.einsum("txo->tx", self.rows["counts"])

    def find_tick(self, tick: float) -> int:
        """Return the index of the period that has `tick`, or into which it was merged."""
        return max(int(self.rows["tick"].searchsorted(tick, "right")) - 1, 0)

    def check_time_type(self, name: str, times: Times) -> None:
        if self.is_calendar not in (None, times.is_calendar):
            types = ("a number", "a date or datetime")
            raise InputError(
                f"{name} is {types[times.is_calendar]}, but must be {types[not times.is_calendar]}, as before"
            )

    def find_times(self, times: Times) -> IntArray:
        """Return the index of the period whose asks span each time, or UNDATED if there is none, or several."""
        timed = np.flatnonzero(~np.isnan(self.rows["first_time"]))
        first, stop = self._find_overlaps(times, timed)
        return np.where(stop - first == 1, np.append(timed, UNDATED)[first], UNDATED)

    def _find_overlaps(self, times: Times, timed: IntArray) -> tuple[IntArray, IntArray]:
        """Return the range of the `timed` periods that overlap each time. An empty range starts at the next period."""
        ends = times.values + times.duration
        stop = self.rows["first_time"][timed].searchsorted(ends, "left" if times.duration else "right")
        return self.rows["last_time"][timed].searchsorted(times.values), stop

    def assign_times(self, times: Times, counts: FloatArray) -> IntArray:
        """Return the period of each report. A time between the asks extends a period, or starts a new one."""
        self.is_calendar = times.is_calendar
        first, stop = self._find_overlaps(times, np.flatnonzero(~np.isnan(self.rows["first_time"])))
        if (is_new := first == stop).any():
            values, positions, inverse = np.unique(times.values[is_new], return_index=True, return_inverse=True)
            sizes = np.bincount(inverse, counts[is_new])
            # Times in the same gap between periods are grouped, each group with enough pulls for a period.
            group_size = max(CHANGE_DETECTION.min_interval, sizes.sum() / (4 * _MAX_EXTRA_PERIODS))
            keys = np.array([first[is_new][positions], (sizes.cumsum() - sizes) // group_size])
            for group in np.split(values, 1 + np.flatnonzero(np.diff(keys).any(axis=0))):
                self._cover_times(group[0], group[-1], is_after_new=group[0] > values[0])
        return self.find_times(times)

    def _cover_times(self, first_time: float, last_time: float, *, is_after_new: bool) -> None:
        """Cover an interval without asks, unless its reports may belong to pending or retracted pulls with no time."""
        rows = self.rows
        pending = self.count_pending().sum(axis=1)
        earlier = np.flatnonzero(rows["last_time"] < first_time)
        if earlier.size and pending[earlier[-1]] > 0:
            rows["last_time"][earlier[-1]] = last_time
        elif pending[np.isnan(rows["first_time"])].sum() <= 0 and all(is_dated for _, is_dated in self.retractions):
            size = rows["asked"][earlier[-1]].sum() if earlier.size else np.inf
            # A period that was just created is still empty, but its reports are about to be counted.
            if size < CHANGE_DETECTION.min_interval and not is_after_new:
                rows["last_time"][earlier[-1]] = last_time
            else:
                later = np.flatnonzero(rows["first_time"] > last_time)
                self._insert_period(int(later[0]) if later.size else rows.size, first_time, last_time)

    def record_ask_time(self, time: float) -> int:
        """Return the period of an ask at `time`, which is the open one unless the ask is out of order."""
        rows = self.rows
        started = np.flatnonzero(rows["first_time"] <= time)
        index = int(started[-1]) if started.size else int(np.isnan(rows["first_time"]).argmin())
        rows["first_time"][index] = min(rows["first_time"][index], time)
        rows["last_time"][index] = max(rows["last_time"][index], time)
        return index

    def open_period(self, time: float) -> None:
        """Close the open period, and start one at `time`, which may be NaN."""
        self._insert_period(self.rows.size, time, time)
        self.merge_old_periods()

    def _insert_period(self, index: int, first_time: float, last_time: float) -> None:
        rows = self.rows
        if (
            index == rows.size
            and np.isnan(rows["first_time"][-1])
            and not (np.count_nonzero(rows["asked"][-1]) or self.retractions)
        ):
            rows["first_time"][-1], rows["last_time"][-1] = first_time, last_time
            return
        if index == rows.size:
            self.delay_counts, self.tabulated_tick = self.tabulate_delays(index - 1)
            rows["tabulated"] = rows["dated"]
            tick = max(self.tick, rows["tick"][-1] + _MIN_TICK_STEP)
        else:
            tick = rows["tick"][index - 1 : index + 1].mean() if index else rows["tick"][0] - 1
        # Copying records as floats is several times as fast as `np.insert`.
        values = rows.view(float).reshape(rows.size, -1)
        new = np.zeros((1, values.shape[1]))
        new[0, :3] = tick, first_time, last_time
        self.rows = np.concatenate([values[:index], new, values[index:]]).ravel().view(rows.dtype)
        self.change_points = tuple(point + (point >= index) for point in self.change_points)

    def compute_ages(self, current: int) -> FloatArray:
        """Compute each period's age at the period `current`: in time if that has one, and otherwise in ticks."""
        clock = self.rows["tick" if np.isnan(self.rows["first_time"][current]) else "first_time"]
        # A period without a time is as old as the timed one before it, or else infinitely old.
        return clock[current] - np.fmax.accumulate(np.append(-np.inf, clock))[1:]

    def tabulate_delays(self, current: int) -> tuple[FloatArray, float]:
        """Return `delay_counts` and `tabulated_tick` after adding the reports that arrived in the period `current`.

        Such a report is interval-censored: it is spread evenly over the time since the previous reports.
        """
        arrivals = self.rows["dated"] - self.rows["tabulated"]
        if not np.count_nonzero(arrivals):
            return self.delay_counts, self.tabulated_tick
        ages = self.compute_ages(current).clip(0, DELAY_GRID[-2])
        widths = np.minimum(ages, ages[self.find_tick(self.tabulated_tick)])
        excess_ages = (ages - DELAY_GRID[:, None]).clip(min=0)
        fractions = 1 - np.divide(excess_ages, np.maximum(widths, excess_ages), out=excess_ages, where=excess_ages > 0)
        return self.delay_counts + fractions @ arrivals, float(self.rows["tick"][current])

    def merge_old_periods(self) -> None:
        """Thin the periods to their limit, by removing the boundaries that are closest relative to their age."""
        self.change_points = self.change_points[-MAX_CHANGE_POINTS:]
        while self.rows.size > _MAX_EXTRA_PERIODS + len(self.change_points) and not self.retractions:
            rows = self.rows
            ages = np.append(rows["asked"].sum(axis=1)[::-1].cumsum()[::-1], 0)
            spacing = np.append(np.inf, (ages[:-2] - ages[2:]) / (ages[:-2] + 1))
            spacing[[*self.change_points, -1]] = np.inf
            # Alternate boundaries, so that one pass merges no three periods.
            candidates = min(np.arange(1, rows.size, 2), np.arange(2, rows.size, 2), key=lambda at: spacing[at].min())
            removed = candidates[spacing[candidates].argsort(kind="stable")[: _MAX_EXTRA_PERIODS // 4]]
            removed = removed[spacing[removed] < np.inf]
            for name in _SUMMED_FIELDS:
                rows[name][removed - 1] += rows[name][removed]
            for name, combine in (("first_time", np.fmin), ("last_time", np.fmax)):
                rows[name][removed - 1] = combine(rows[name][removed - 1], rows[name][removed])
            self.rows = np.delete(rows.view(float).reshape(rows.size, -1), removed, axis=0).ravel().view(rows.dtype)
            self.change_points = tuple(point - int((removed < point).sum()) for point in self.change_points)

    def add_counts(self, index: int, arm: int, outcome: int, count: float, *, is_sale: bool, is_dated: bool) -> None:
        """Add reports to a period, or with a negative `count` remove them, together with their pulls."""
        self.rows["counts"][index, arm, outcome] += count
        self.rows["asked"][index, arm] += count
        if is_dated:
            self.rows["dated"][index, int(is_sale)] += count

    def locate_reports(self, counts: FloatArray, is_sale: BoolArray) -> FloatArray:
        """Distribute undated `counts` over the periods: to the latest that holds them all, or else to the latest ones.

        Without sales they are no whole export, so each arm is located separately.
        """
        available = self.rows["counts"][::-1].clip(min=0)
        if self.rows["corrected"][-2:].any() and not (counts * is_sale).any():
            # Routine corrections are late sales, which count in the period of their arrival.
            available[0] = counts
        covers = available >= counts
        if (counts * is_sale).any() and (covers_all := covers.all(axis=(1, 2), keepdims=True)).any():
            covers = covers & covers_all
        available = np.where(covers.any(axis=0), available * covers, available)
        return np.diff(np.minimum(available.cumsum(axis=0), counts), axis=0, prepend=0)[::-1]

    def remove_pending(self, counts: FloatArray) -> None:
        """Remove undated pending pulls, `counts` per arm, from the latest periods that have any."""
        cumulative = np.minimum(self.count_pending()[::-1].clip(min=0).cumsum(axis=0), counts)
        self.rows["asked"] -= np.diff(cumulative, axis=0, prepend=0)[::-1]

    def compute_update_interval(self) -> float:
        """Compute the number of pulls after which the open period ends."""
        epoch_size = self.rows["asked"][self.change_points[-1] if self.change_points else 0 :].sum()
        interval = CHANGE_DETECTION.interval_fraction * epoch_size
        return min(max(interval, CHANGE_DETECTION.min_interval), CHANGE_DETECTION.max_interval)

    def add_arms(self, arm_count: int) -> PeriodLog:
        """Return a copy with `arm_count` arms, the existing ones first."""
        old_count, outcome_count = self.rows["counts"].shape[1:]
        rows = np.zeros(self.rows.size, _build_dtype(arm_count, outcome_count))
        for name in rows.dtype.names or ():
            rows[name][tuple(map(slice, self.rows[name].shape))] = self.rows[name]
        padding = [(0, arm_count - old_count), (0, 0)]
        retractions = {key: np.pad(counts, padding) for key, counts in self.retractions.items()}
        return replace(self, rows=rows, retractions=retractions)

    def serialize_fields(self) -> dict[str, Any]:
        return {
            "change_points": self.change_points,
            "is_calendar": self.is_calendar,
            "tabulated_tick": self.tabulated_tick,
            "retractions": [[*key, counts.tolist()] for key, counts in self.retractions.items()],
        }

    def serialize_arrays(self) -> dict[str, NDArray[Any]]:
        return {"periods": self.rows.view(float).reshape(self.rows.size, -1), "delay_counts": self.delay_counts}

    @classmethod
    def from_saved_state(cls, shape: tuple[int, ...], saved: SavedState) -> PeriodLog:
        """Deserialize a log for rewards of `shape`, and validate its sizes, which the kernels do not check."""
        fields = saved.fields
        values = np.array(saved.arrays["periods"], float)
        rows = values.view(_build_dtype(*shape)).reshape(len(values))
        checks.check_finite("periods", np.delete(values, [1, 2], axis=1), ndim=2)
        change_points = tuple(checks.check_count("change_points", point) for point in fields["change_points"])
        if (np.diff([0, *change_points, rows.size]) <= 0).any() or (np.diff(rows["tick"]) <= 0).any():
            raise InputError(f"the ticks or change points of the {rows.size} periods are not in ascending order")
        return cls(
            rows,
            checks.check_finite("delay_counts", saved.arrays["delay_counts"], ndim=2).reshape(DELAY_GRID.size, 2),
            change_points,
            None if fields["is_calendar"] is None else bool(fields["is_calendar"]),
            checks.check_number("tabulated_tick", fields["tabulated_tick"]),
            retractions={
                (float(tick), bool(is_dated)): np.array(counts, float).reshape(shape)
                for tick, is_dated, counts in fields["retractions"]
            },
        )
