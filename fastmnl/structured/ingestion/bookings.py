"""Changes to a policy's counts, each in one period."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.structured.nonstationarity.periods import UNDATED
from fastmnl.structured.policies.base import Policy
from fastmnl.structured.runtime.reports import Report
from fastmnl.structured.runtime.times import Times


class Booking(NamedTuple):
    counts: FloatArray
    """Shape (arm_count, outcome_count). A negative count is a retraction."""
    tick: float | None
    """The tick of the period, or None if it is unknown."""
    is_pending: bool = False
    """Whether the rewards are those of pending pulls. Otherwise they replace retracted ones, or were not requested."""


def stack_contents(contents: Sequence[Sequence[Any]]) -> FloatArray:
    """Convert the contents of rows to an array with the columns arm, reward, count and non-converting visitors."""
    return np.array([(*content, 0)[:4] for content in contents], float).reshape(-1, 4)


def count_outcomes(policy: Policy, rows: FloatArray, repeats: Any = 1) -> FloatArray:
    """Validate the result of `stack_contents`, and sum it by arm and outcome, with each row `repeats` times."""
    arms, rewards = np.tile(rows[:, 0], 2).astype(np.int64), np.append(rows[:, 1], np.zeros(len(rows)))
    pulls = (rows[:, 2:].T * repeats).ravel()
    is_used = pulls > 0
    counts = np.zeros(policy._rewards.shape)
    if is_used.any():
        report = policy._parser.parse_report(
            arms[is_used], rewards[is_used], None, pulls[is_used], previous_count=policy._state.counters["report_count"]
        )
        np.add.at(counts, (report.arms, report.outcomes), report.counts)
    return counts


def serialize_counts(counts: FloatArray) -> list[list[float]]:
    """List the arm, outcome and count of each nonzero cell, which remain valid when arms are added."""
    return [[arm, outcome, float(counts[arm, outcome])] for arm, outcome in np.argwhere(counts).tolist()]


def deserialize_counts(policy: Policy, cells: list[list[Any]]) -> FloatArray:
    counts = np.zeros(policy._rewards.shape)
    for arm, outcome, count in cells:
        counts[arm, outcome] = count
    return counts


def get_open_tick(policy: Policy) -> float:
    return float(policy._periods.rows["tick"][-1])


def assign_ticks(policy: Policy, days: Times | None, sizes: FloatArray) -> list[float | None]:
    """Return the tick for each of `days`, which has `sizes` pulls; or None if the asks' times do not determine it."""
    if days is None or policy._periods.is_calendar not in (None, days.is_calendar) or not sizes.size:
        return [None] * sizes.size
    periods = np.broadcast_to(policy._assign_periods(days, sizes), sizes.shape).tolist()
    return [None if period == UNDATED else float(policy._periods.rows["tick"][period]) for period in periods]


def apply_bookings(policy: Policy, bookings: Sequence[Booking]) -> None:
    """Apply the retractions, which may raise `InputError` before anything changes, and then the rewards."""
    log = policy._synchronize_periods()
    retractions = np.zeros((log.rows.size + 1, *policy._rewards.shape))
    for counts, tick, _ in bookings:
        # A report that replaced a retracted one is in that one's period, and not in the period of its arrival.
        period = UNDATED if tick is None else log.find_tick(tick)
        is_present = (retractions[period] - counts <= log.rows["counts"][period]).all()
        retractions[period if is_present else UNDATED] -= counts.clip(max=0)
    if retractions.any():
        periods, arms, outcomes = retractions.nonzero()
        report = Report(arms, outcomes, retractions[periods, arms, outcomes], None)
        policy._retract_report(report, np.where(periods < log.rows.size, periods, UNDATED))
    for counts, tick, is_pending in bookings:
        arms, outcomes = np.nonzero(counts > 0)
        period = UNDATED if tick is None else log.find_tick(tick)
        report = Report(arms, outcomes, counts[arms, outcomes], None)
        policy._record_report(report, period, is_pending=is_pending, is_replacement=not is_pending)
