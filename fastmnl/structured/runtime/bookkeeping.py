"""Keep a policy's two records consistent: the totals that its kernels use, and the `PeriodLog` in event time.

The kernels count asks and undated reports in the totals only. At each *update*, the effective counts, from which arms
are selected, are estimated again from the periods, and the open period ends.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fastmnl._jit.specialization import specialize_kernel
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.structured.nonstationarity.history import History
from fastmnl.structured.nonstationarity.options import CHANGE_DETECTION, DELAY, POOLING
from fastmnl.structured.nonstationarity.periods import UNDATED, PeriodLog
from fastmnl.structured.nonstationarity.pooling import compute_pooled_counts
from fastmnl.structured.nonstationarity.resampling import plan_recheck
from fastmnl.structured.runtime.reports import Report, ReportParser
from fastmnl.structured.runtime.rounds import is_update_due, record_reward, record_rewards
from fastmnl.structured.runtime.state import create_buffer, get_state_views, set_counts, update_ask_counts
from fastmnl.structured.runtime.times import Time, Times, parse_times
from fastmnl.structured.tables import normalize_rewards

type Periods = IntArray | int
"""The index of the period of each entry of a report, or of all of them; or UNDATED."""


class Bookkeeper:
    """The base class of `ArmStatistics`, which adds the public methods."""

    _parser: ReportParser

    def _initialize_counts(self, rewards: FloatArray, *, with_tests: bool) -> None:
        self._rewards = rewards
        self._is_sale = rewards > rewards.min(axis=1, keepdims=True)
        self._buffer = create_buffer(normalize_rewards(rewards)[0], with_tests=with_tests)
        self._state = get_state_views(self._buffer)
        self._periods = PeriodLog.create_empty(rewards.shape)

    @cached_property
    def _record_reward(self) -> Callable[..., None]:
        return specialize_kernel(record_reward, self._buffer, 0, 0, 1.0)

    def __getstate__(self) -> dict[str, Any]:
        # Copied views would not share memory with the copied buffer, and entry points belong to one process.
        return {
            name: value for name, value in vars(self).items() if name not in ("_state", "_record_reward", "_choose_arm")
        }

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        # Arrays sent to another process may arrive read-only.
        self._buffer = self._buffer.copy()
        self._periods = self._periods.add_arms(len(self._rewards))
        self._state = get_state_views(self._buffer)

    def _synchronize_periods(self) -> PeriodLog:
        state = self._state
        self._periods.synchronize_totals(state.observed, state.arms["unreported"], state.counters["tick"])
        return self._periods

    def _find_periods(self, times: Times | None) -> Periods:
        if times is None:
            return UNDATED
        self._periods.check_time_type("ask_time", times)
        return self._periods.find_times(times)

    def _assign_periods(self, times: Times | None, counts: FloatArray) -> Periods:
        """Find the periods of new reports, which may start periods of their own."""
        periods = self._find_periods(times)
        if times is None or np.min(periods, initial=0) != UNDATED:
            return periods
        return self._synchronize_periods().assign_times(times, counts)

    def _begin_batch(self, count: int, time: Time | None, *, is_labeled: bool) -> int:
        """End the open period if a batch of `count` asks at `time` should start another. Return the batch's period."""
        log, counters = self._periods, self._state.counters
        value = np.nan
        if time is not None:
            times = parse_times("time", time, ndim=(0,))
            log.check_time_type("time", times)
            log.is_calendar, value = times.is_calendar, float(times.values)
        is_dated = is_labeled or time is not None
        has_new_reports = counters["report_count"] != counters["asked_at"]
        is_delayed = counters["is_censored"] or counters["round"] - counters["report_count"] > DELAY.pending_threshold
        # Where delays or period effects matter, each large batch is a cohort of its own.
        is_cohort = count >= CHANGE_DETECTION.min_interval and (
            is_dated or (has_new_reports and (is_delayed or counters["uses_curve"]))
        )
        ends_period = self._is_update_due and self._is_period_full()
        if is_dated or is_cohort:
            size = self._synchronize_periods().rows["asked"][-1].sum()
            ends_period = size >= (CHANGE_DETECTION.min_interval if is_cohort else log.compute_update_interval())
        if time is not None:
            is_latest = not (log.rows["last_time"] >= value).any()
            ends_period = is_latest and (ends_period or np.isnan(log.rows["first_time"][-1]))
        if ends_period or self._is_update_due:
            self._update_counts(value if ends_period else None)
        return log.rows.size - 1 if time is None else log.record_ask_time(value)

    def _record_report(
        self, report: Report, periods: Periods, *, is_pending: bool = True, is_replacement: bool = True
    ) -> None:
        """Count a validated report: in place of retracted ones first, and then of pending pulls, as the flags allow."""
        log, arms = self._periods, self._state.arms
        if is_pending and np.ndim(periods) == 0 and periods == UNDATED and not log.retractions:
            record_rewards(self._buffer, report.arms, report.outcomes, report.counts)
            return
        self._synchronize_periods()
        for period, arm, outcome, count in _sum_entries(report, periods):
            if is_replacement and log.retractions:
                count -= self._replace_retractions(period, arm, outcome, count)
            pending = arms["unreported"][arm]
            available = pending if is_pending else 0
            if period != UNDATED:
                available = min(
                    available, max(log.rows["asked"][period, arm] - log.rows["counts"][period, arm].sum(), 0)
                )
            log.add_counts(period, arm, outcome, count, is_sale=self._is_sale[arm, outcome], is_dated=period != UNDATED)
            log.rows["asked"][period, arm] -= min(count, available)
            if count:
                # The kernel must not consume the pending pulls of other periods.
                arms["unreported"][arm] = available
                record_reward(self._buffer, arm, outcome, count)
                arms["unreported"][arm] += pending - available
            if log.change_points and UNDATED < period < log.change_points[-1]:
                self._state.counters["stale_count"] += count
        log.merge_old_periods()

    def _replace_retractions(self, period: int, arm: int, outcome: int, count: float) -> float:
        """Count up to `count` reports in place of retracted ones of `arm` in `period`, and return their number."""
        log, remaining = self._periods, count
        # The same outcome comes first, which restores the state. Any other is a correction.
        for outcomes in ([outcome], range(self._rewards.shape[1])):
            for (tick, is_dated), retracted in log.retractions.items():
                index = log.find_tick(tick)
                for old_outcome in outcomes if period in (UNDATED, index) else ():
                    replaced = min(remaining, retracted[arm, old_outcome])
                    remaining -= replaced
                    retracted[arm, old_outcome] -= replaced
                    self._amend_counts(index, arm, outcome, replaced, is_dated=is_dated)
                    if old_outcome == outcome:
                        self._state.counters["stale_count"] -= replaced
                    elif not self._is_sale[arm, old_outcome]:
                        log.rows["corrected"][-1] += replaced
        log.retractions = {key: retracted for key, retracted in log.retractions.items() if retracted.any()}
        return count - remaining

    def _amend_counts(self, period: int, arm: int, outcome: int, count: float, *, is_dated: bool) -> None:
        """Add `count`, of either sign, to the reports. The effective counts are unchanged, so this is reversible."""
        self._periods.add_counts(period, arm, outcome, count, is_sale=self._is_sale[arm, outcome], is_dated=is_dated)
        self._state.observed[arm, outcome] += count
        for name in ("report_count", "round", "next_update"):
            self._state.counters[name] += count

    def _retract_report(self, report: Report, periods: Periods) -> None:
        """Retract a report, or raise `InputError` and change nothing if it was not counted in `periods`."""
        log = self._synchronize_periods()
        # The extra last row collects the undated entries.
        counts = np.zeros((log.rows.size + 1, *self._rewards.shape))
        np.add.at(counts, (np.asarray(periods), report.arms, report.outcomes), report.counts)
        dated, undated = counts[:-1], counts[-1]
        reason = "has fewer reports of these rewards than count"
        self._check_arms((counts.sum(axis=0) <= self._state.observed).all(axis=1), reason)
        self._check_arms((dated <= log.rows["counts"].clip(min=0)).all(axis=(0, 2)), f"{reason} at ask_time")
        self._retract_counts(dated)
        self._retract_counts(log.locate_reports(undated, self._is_sale))

    def _retract_counts(self, counts: FloatArray) -> None:
        log = self._periods
        for period in np.flatnonzero(counts.any(axis=(1, 2))).tolist():
            is_dated = bool(log.rows["dated"][period].any())
            key = float(log.rows["tick"][period]), is_dated
            log.retractions[key] = log.retractions.get(key, 0) + counts[period]
            for arm, outcome in np.argwhere(counts[period]).tolist():
                self._amend_counts(period, arm, outcome, -counts[period, arm, outcome], is_dated=is_dated)
        self._state.counters["stale_count"] += counts.sum()

    def _cancel_pulls(self, arms: IntArray, counts: IntArray, periods: Periods) -> None:
        log, state = self._synchronize_periods(), self._state
        canceled = np.zeros((log.rows.size + 1, len(self._rewards)))
        np.add.at(canceled, (np.asarray(periods), arms), counts)
        totals = canceled.sum(axis=0)
        self._check_arms(totals <= state.arms["unreported"].round(), "has fewer pending pulls than count")
        # Undated reports may have consumed a period's pulls. Those of other periods are then canceled instead.
        dated = np.minimum(canceled[:-1], log.count_pending().clip(min=0))
        log.rows["asked"] -= dated
        log.remove_pending(totals - dated.sum(axis=0))
        state.arms["unreported"] -= totals
        state.arms["pending"] = (state.arms["pending"] - totals).clip(min=0)
        update_ask_counts(state)

    def _check_arms(self, is_valid: BoolArray, reason: str) -> None:
        if not is_valid.all():
            raise InputError(f"{self._parser.format_arm(int(is_valid.argmin()))} {reason}")

    @property
    def _is_update_due(self) -> bool:
        return is_update_due.py_func(self._state.counters)  # type: ignore[attr-defined]

    def _is_period_full(self) -> bool:
        counters = self._state.counters
        if counters["round"] >= counters["next_update"]:
            return True
        # A retraction may have shortened the interval.
        log = self._synchronize_periods()
        return log.rows["asked"][-1].sum() >= log.compute_update_interval()

    def _estimate_history(self, *, detects_changes: bool | None = None) -> History:
        """Estimate the history from all reports, as the next ask would, without changing the policy's behavior."""
        counters = self._state.counters
        history = History(self._synchronize_periods(), self._rewards, follows_demand=bool(counters["follows_demand"]))
        if counters["follows_demand"] and (detects_changes or self._is_update_due or counters["stale_count"]):
            history.detect_changes()
        return history

    def _update_counts(self, next_time: float | None) -> None:
        """Run an update. The next period starts at `next_time`, which may be NaN; with None, the open one continues."""
        log, counters = self._periods, self._state.counters
        for retracted in log.retractions.values():
            log.rows["corrected"][-1] += retracted[~self._is_sale].sum()
        log.retractions = {}
        history = self._estimate_history(detects_changes=True)
        is_stale = counters["stale_count"] or len(history.change_points) != len(log.change_points)
        log.change_points = history.change_points
        if is_stale or counters["is_adjusted"] or not history.is_unadjusted:
            # Change points alone alter the pooled counts slowly. Delays and period effects do so in every period.
            epoch_size = history.reported[max((0, *log.change_points)) :].sum()
            is_recent = counters["report_count"] - counters["pooled_at"] <= POOLING.update_fraction * epoch_size
            if is_stale or counters["is_censored"] or not (is_recent and log.change_points and history.is_uncorrected):
                self._set_effective_counts(history)
        step = log.compute_update_interval()
        if counters["follows_demand"]:
            # The next batch is likely to be as large as the last.
            plan_recheck(self._state, expected_pulls=max(step, log.rows["asked"][-1].sum()))
        if next_time is not None:
            log.open_period(next_time)
        if next_time is not None or not 0 < counters["next_update"] - counters["round"] <= step:
            counters["next_update"] = counters["round"] + step

    def _set_effective_counts(self, history: History) -> None:
        state = self._state
        counters, arms = state.counters, state.arms
        imputed = (history.counts - history.reported).sum(axis=(0, 2))
        arms["pending"] = (arms["unreported"] - imputed).clip(min=0)
        set_counts(state, compute_pooled_counts(history))
        counters["is_censored"] = history.censoring.exposures is not None
        counters["is_adjusted"] = not history.is_unadjusted
        counters["pooled_at"] = counters["report_count"]
        if counters["stale_count"]:
            counters["stale_count"] = counters["refreshed_at"] = 0


def _sum_entries(report: Report, periods: Periods) -> Iterator[tuple[int, int, int, float]]:
    """Yield each distinct period, arm and outcome of `report`, with its total count."""
    cells = np.array(np.broadcast_arrays(periods, report.arms, report.outcomes))
    counts = report.counts
    if counts.size > 1:
        shape = tuple(cells.max(axis=1) + 2)
        codes, inverse = np.unique(np.ravel_multi_index(tuple(cells + 1), shape), return_inverse=True)
        cells, counts = np.array(np.unravel_index(codes, shape)) - 1, np.bincount(inverse, counts)
    return zip(*cells.tolist(), counts.tolist(), strict=True)
