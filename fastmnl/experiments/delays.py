"""The asks and report delays of an experiment's rounds.

Reports carry no time, so the *clock* is the number of customers reported so far. The *age* of a round is the time since
it ended, and the *delay* of a report is the age of its round on arrival. A round is *settled* once its age exceeds
nearly all delays.
"""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray
from fastmnl.experiments.options import DELAY
from fastmnl.io.state.archive import Arrays

SALE = 0
NO_PURCHASE = 1

_BINS_PER_OCTAVE = 4
_BIN_COUNT = 224
_BIN_EDGES = 2 ** (np.arange(_BIN_COUNT + 1) / _BINS_PER_OCTAVE)


class OutcomeCounts(NamedTuple):
    """The reported customers, indexed by `SALE` and `NO_PURCHASE`."""

    buyers: int
    no_purchases: int


class PendingEstimate(NamedTuple):
    customers: int
    """The customers who were asked, and whose reports are still expected."""
    response_rate: float
    """The reports per ask in the settled rounds. It is below 1 if reports are lost, or visitors are asked twice."""


class DelayStatistics:
    """Per-round counts of asks and reports, and a histogram of the delays of each outcome."""

    def __init__(self) -> None:
        self.clock = 0
        self.start_times = [0]
        self.asked = [0]
        """Per round: the customers that `ask_one` and `ask(customers)` assigned."""
        self.reported = [0]
        self.corrections = [0]
        """Per round: the no-purchases retracted after its end, as when a late sale corrects one."""
        self.has_late_reports = False
        self._has_earlier_asks = False
        self._histogram = np.zeros((2, _BIN_COUNT), np.int64)

    @property
    def has_asks(self) -> bool:
        return self._has_earlier_asks or self.asked[-1] > 0

    def copy(self) -> DelayStatistics:
        clone = copy.copy(self)
        clone.start_times, clone.asked, clone.reported = self.start_times[:], self.asked[:], self.reported[:]
        clone.corrections = self.corrections[:]
        clone._histogram = self._histogram.copy()
        return clone

    def start_round(self) -> None:
        self._has_earlier_asks = self.has_asks
        self.start_times.append(self.clock)
        self.asked.append(0)
        self.reported.append(0)
        self.corrections.append(0)

    def add_reports(self, round_index: int, counts: OutcomeCounts) -> None:
        """Add `counts`, which are negative for a retraction, to a round. The caller advances the clock first."""
        self.reported[round_index] += sum(counts)
        if round_index < len(self.reported) - 1:
            self.corrections[round_index] += max(-counts.no_purchases, 0)
            delay = self.clock - self.start_times[round_index + 1]
            self._histogram[:, int(_BINS_PER_OCTAVE * math.log2(1 + delay))] += counts
            self.has_late_reports = bool((self._histogram > 0).any())

    @property
    def is_complete(self) -> bool:
        """Whether every asked customer is reported, and late retractions do not show that reports are provisional."""
        return self.has_asks and sum(self.asked) == sum(self.reported) and not (self._histogram < 0).any()

    def count_unreported(self) -> int:
        """Return the asked customers without a report, including those whose reports are lost."""
        first = next((index for index, count in enumerate(self.asked) if count), len(self.asked))
        return max(sum(self.asked) - sum(self.reported[first:]), 0)

    def find_late_outcome(self, counts: OutcomeCounts, pending_count: int = 0) -> int | None:
        """Return the outcome whose mean delay is significantly longer, or None. Equal delays cause no bias.

        The mean delay is at least `pending_count` (Little's law), even if few late reports have arrived.
        """
        if not counts.no_purchases and counts.buyers >= DELAY.min_buyers:
            return NO_PURCHASE
        if not self.has_late_reports or not all(counts):
            return None
        probabilities = np.maximum(self._histogram, 0) / np.array(counts)[:, None]
        means = probabilities @ _BIN_EDGES[:-1]
        variance = (np.maximum(probabilities @ _BIN_EDGES[:-1] ** 2 - means**2, 0) / counts).sum()
        threshold = max(
            DELAY.delay_z * math.sqrt(variance), DELAY.min_delay_difference * max(means.sum(), pending_count)
        )
        return int(means.argmax()) if np.ptp(means) > threshold else None

    def find_settled_rounds(self, counts: OutcomeCounts) -> BoolArray:
        """Return a mask of shape (round_count,), as if the open round ended now."""
        ages = self.clock - np.array([*self.start_times[1:], self.clock])
        if not all(counts):
            # The delay of an outcome that has not been reported yet has no upper bound.
            return np.zeros(ages.size, np.bool_)
        return ages >= self._estimate_max_delay()

    def _estimate_max_delay(self) -> float:
        if not self.has_late_reports:
            return 0.0
        cumulative = np.maximum(self._histogram, 0).cumsum(axis=1)
        last_bin = (cumulative < DELAY.delay_quantile * cumulative[:, -1:]).sum(axis=1).max()
        return float(DELAY.delay_margin * _BIN_EDGES[last_bin + 1])

    def estimate_pending(self, is_settled: BoolArray) -> PendingEstimate:
        """Estimate the reports that the unsettled rounds still expect, from the counts of asks."""
        asked = np.array(self.asked)
        reported = np.array(self.reported) * (asked > 0)
        settled_asks = asked[is_settled].sum()
        rate = min((reported[is_settled].sum() + 1) / (settled_asks + 1), 1.0)
        return PendingEstimate(
            max(round(rate * asked[~is_settled].sum() - reported[~is_settled].sum()), 0), float(rate)
        )

    def get_saved_arrays(self) -> dict[str, Any]:
        return {
            "delay_clock": np.array(self.clock),
            "delay_histogram": self._histogram,
            "round_start_times": np.array(self.start_times, np.int64),
            "round_asked": np.array(self.asked, np.int64),
            "round_reported": np.array(self.reported, np.int64),
            "round_corrections": np.array(self.corrections, np.int64),
        }

    def restore(self, saved: Arrays, round_count: int) -> None:
        self.clock = checks.check_count("delay_clock", saved["delay_clock"].item())
        self._histogram[:] = checks.check_integers("delay_histogram", saved["delay_histogram"], ndim=2, minimum=None)
        self.has_late_reports = bool((self._histogram > 0).any())
        self.start_times, self.asked, self.reported, self.corrections = (
            checks.check_integers(key, saved[key], minimum=None).reshape(round_count).tolist()
            for key in ("round_start_times", "round_asked", "round_reported", "round_corrections")
        )
        self._has_earlier_asks = any(self.asked)
