"""Deterministic work accounting, so that a search stops at the same point on every run and every machine."""

import math
import time
from collections.abc import Callable
from typing import Any

from fastmnl.optimization.stopping_criteria import Progress, StoppingCriteria, WorkCounter, compute_relative_gap

# The cost of each operation, in work units of about one second on one core.
_WORK_PER_LP = 2e-4
_WORK_PER_NONZERO = 1e-7
_WORK_PER_PIVOT = 4e-6
_WORK_PER_PIVOT_NONZERO = 4e-10
_WORK_PER_CALL = 3e-5
_WORK_PER_STEP = 2e-9
_WORK_PER_SIMPLEX_RUN = 0.5
_WORK_PER_REPORT = 0.1
_MAX_FINITE_WORK = 1e6
_MIN_LIMIT = 1e-12
"""A limit is positive, because `used` divides by it."""
HEURISTIC_WORK = 1.0
HEURISTIC_SECONDS = 0.01
"""The simple heuristics of a model without kernels for them may use this much, even if the limits are lower."""


class WorkBudget:
    """The work limit and the time limit of a search, and its consumption of them.

    The time limit counts from `start_time`, by default now. Budgets with one `counter` are charged each other's work.
    """

    def __init__(
        self, work_limit: float, time_limit: float, start_time: float | None = None, counter: WorkCounter | None = None
    ) -> None:
        self._work_limit = work_limit
        self._time_limit = time_limit
        self._start_time = time.monotonic() if start_time is None else start_time
        self._counter = counter or WorkCounter()
        self._start_work = self._counter.total
        self.stopped = False
        """Whether a `progress` callback returned True."""
        self._next_report = _WORK_PER_REPORT

    @classmethod
    def from_criteria(cls, limits: StoppingCriteria) -> WorkBudget:
        return cls(limits.work, limits.seconds, limits.start_time, limits.counter)

    @property
    def work(self) -> float:
        """The consumed work units, with those of nested searches."""
        return self._counter.total - self._start_work

    @work.setter
    def work(self, value: float) -> None:
        self._counter.total = self._start_work + value

    @property
    def used(self) -> float:
        """The consumed fraction of the work limit or of the time limit, whichever is larger."""
        return min(max(self.work / self._work_limit, (time.monotonic() - self._start_time) / self._time_limit), 1.0)

    @property
    def exhausted(self) -> bool:
        return self.stopped or self.used == 1

    @property
    def remaining_seconds(self) -> float:
        """The time until the deadline, which is infinite without a time limit."""
        return max(self._start_time + self._time_limit - time.monotonic(), 0.0)

    @property
    def remaining_work(self) -> float:
        """The work units that both limits still allow, at one unit per second. It may be infinite."""
        return 0.0 if self.stopped else max(min(self._work_limit - self.work, self.remaining_seconds), 0.0)

    @property
    def remaining_steps(self) -> int:
        """The steps that both limits still allow. It fits in a kernel's integer."""
        return self.convert_to_steps(min(self.remaining_work, _MAX_FINITE_WORK))

    def allocate_criteria(
        self, fraction: float, gap: float, progress: Callable[[Progress], Any] | None = None
    ) -> StoppingCriteria:
        """Return the criteria of a nested search that may use `fraction` of what remains. Its work is charged here."""
        work, seconds = (
            max(fraction * remaining, _MIN_LIMIT)
            for remaining in (0.0 if self.stopped else self._work_limit - self.work, self.remaining_seconds)
        )
        return StoppingCriteria(gap, work, seconds, progress, time.monotonic(), self._counter)

    def allocate_budget(self, fraction: float, max_work: float = math.inf) -> WorkBudget:
        """Return the budget of `allocate_criteria`, with a work limit of at most `max_work`."""
        limits = self.allocate_criteria(fraction, gap=0.0)
        return WorkBudget.from_criteria(limits._replace(work=min(limits.work, max_work)))

    def report_progress(
        self, progress: Callable[[Progress], Any] | None, get_bounds: Callable[[], tuple[float, float]]
    ) -> None:
        """Call `send_progress` about ten times a second. Without a time limit, the calls are deterministic."""
        if progress is not None and self._measure_elapsed() >= self._next_report:
            self.send_progress(progress, *get_bounds())

    def send_progress(self, progress: Callable[[Progress], Any] | None, revenue: float, upper_bound: float) -> None:
        """Pass the revenue and upper bound to `progress`. Stop if it returns True."""
        if progress is not None:
            self._next_report = self._measure_elapsed() + _WORK_PER_REPORT
            gap = compute_relative_gap(revenue, upper_bound)
            self.stopped |= progress(Progress(revenue, upper_bound, gap, self.used)) is True

    def relay_progress(self, progress: Callable[[Progress], Any] | None) -> Callable[[Progress], bool] | None:
        """Return the callback of a nested search on another objective, whose revenue and bound are not reported."""

        def relay(_: Progress) -> bool:
            self.send_progress(progress, math.nan, math.inf)
            return self.stopped

        return None if progress is None else relay

    def _measure_elapsed(self) -> float:
        return self.work if self._time_limit == math.inf else max(self.work, time.monotonic() - self._start_time)

    def charge_steps(self, steps: float) -> None:
        """Charge a call of `steps` steps. A step processes one item for one segment or rule."""
        self._counter.total += _WORK_PER_CALL + _WORK_PER_STEP * steps

    def charge_lp(self, nonzero_count: int, pivots: int) -> None:
        """Charge a linear program with `nonzero_count` nonzeros, solved in `pivots` simplex iterations."""
        self._counter.total += estimate_lp_work(nonzero_count, max(pivots, 0))

    def can_afford_lp(self, nonzero_count: int, pivots: int = 0) -> bool:
        """Return whether the remaining work pays for a linear program, whose setup cannot be interrupted."""
        return estimate_lp_work(nonzero_count, pivots) <= self.remaining_work

    def get_iteration_limit(self, nonzero_count: int) -> int:
        """Return the number of simplex iterations after which HiGHS must return control."""
        work = min(_WORK_PER_SIMPLEX_RUN, self.remaining_work)
        return max(math.ceil(work / _compute_pivot_cost(nonzero_count)), 1)

    def convert_to_steps(self, work: float) -> int:
        """Convert work units to steps."""
        return int(work / _WORK_PER_STEP)


def convert_to_work(steps: float) -> float:
    """Convert steps to work units."""
    return _WORK_PER_STEP * steps


def estimate_lp_work(nonzero_count: int, pivots: int) -> float:
    """Return the work of a linear program with `nonzero_count` nonzeros and `pivots` simplex iterations."""
    return _WORK_PER_LP + _WORK_PER_NONZERO * nonzero_count + pivots * _compute_pivot_cost(nonzero_count)


def _compute_pivot_cost(nonzero_count: int) -> float:
    return _WORK_PER_PIVOT + _WORK_PER_PIVOT_NONZERO * nonzero_count
