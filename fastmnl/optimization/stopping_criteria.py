"""The stopping criteria and progress reports of a search."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastmnl._utils import checks
from fastmnl._utils.errors import InputTypeError
from fastmnl._utils.option_names import format_option

DEFAULT_GAP = 1e-4
DEFAULT_WORK_LIMIT = 20.0

_logger = logging.getLogger("fastmnl")
# Without a handler, `logging` would print warnings to stderr.
_logger.addHandler(logging.NullHandler())


class Progress(NamedTuple):
    """The state of a search, which `optimize` passes to its `progress` callback.

    Attributes
    ----------
    revenue : the revenue of the incumbent, or NaN until a feasible assortment is found.
    upper_bound : an upper bound on the optimal revenue.
    gap : the relative optimality gap, (upper_bound - revenue) / |revenue|.
    used : the consumed fraction of the work limit or time limit, from 0 to 1.

    Examples
    --------
    >>> fastmnl.Progress(revenue=4.0, upper_bound=5.0, gap=0.25, used=0.1).gap
    0.25
    """

    revenue: float
    upper_bound: float
    gap: float
    used: float


@dataclass
class WorkCounter:
    """The work units of one call, to which all of its nested searches add."""

    total: float = 0.0


class StoppingCriteria(NamedTuple):
    """The validated stopping criteria of `optimize`."""

    gap: float
    work: float
    seconds: float
    progress: Callable[[Progress], Any] | None
    start_time: float | None = None  # the `time.monotonic` from which `seconds` count; None for the search's start
    counter: WorkCounter | None = None  # of the enclosing search, if any

    def start_clock(self) -> StoppingCriteria:
        """Return criteria whose time limit counts from now, unless it already counts. Call it on entry to a call."""
        if self.start_time is not None or self.seconds == math.inf:
            return self
        return self._replace(start_time=time.monotonic())


def check_stopping_criteria(
    gap: Any = None, work_limit: Any = None, time_limit: Any = None, progress: Any = None
) -> StoppingCriteria:
    """Validate these arguments of `optimize`. `time_limit` replaces the default work limit."""
    if progress is not None and not callable(progress):
        raise InputTypeError(f"progress is {progress!r}, but must be callable")
    default_work = DEFAULT_WORK_LIMIT if time_limit is None else math.inf
    return StoppingCriteria(
        gap=DEFAULT_GAP if gap is None else float(checks.check_finite("gap", gap, ndim=0, minimum=0)),
        work=default_work if work_limit is None else _check_positive_limit("work_limit", work_limit),
        seconds=math.inf if time_limit is None else _check_positive_limit("time_limit", time_limit),
        progress=progress,
    )


def compute_relative_gap(revenue: float, upper_bound: float) -> float:
    """Return the relative optimality gap, (upper_bound - revenue) / |revenue|."""
    if upper_bound == revenue:
        return 0.0
    return (upper_bound - revenue) / abs(revenue) if revenue else math.inf


def format_gap_notes(result: Any) -> list[str]:
    """Return a note on the optimality gap of an assortment, priced or not, unless it is proven optimal."""
    if result.proven:
        return []
    return [
        f"optimality is not proven: the upper bound is {result.upper_bound:.6g}, a gap of {result.gap:.2%}; "
        f"{format_option('time_limit')} allows a longer search"
    ]


def log_if_unproven(result: Any) -> None:
    """Log a warning with the optimality gap of an assortment, priced or not, unless it is proven optimal."""
    for note in format_gap_notes(result):
        _logger.warning("%s", note)


def log_fallback(solver: str, reason: object) -> None:
    """Log a warning that `solver` replaces the model's usual solver."""
    _logger.warning("falling back to %s: %s", solver, reason)


def _check_positive_limit(name: str, value: Any) -> float:
    return math.inf if isinstance(value, float) and value == math.inf else checks.check_number(name, value, above=0)


DEFAULT_STOPPING_CRITERIA = check_stopping_criteria()
