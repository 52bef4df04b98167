"""The public methods of a policy for its arms, observed rewards and pending pulls."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.typing import Items, Labels
from fastmnl.structured.conic_form import ConicForm
from fastmnl.structured.runtime.bookkeeping import Bookkeeper
from fastmnl.structured.runtime.reports import ReportParser
from fastmnl.structured.runtime.state import update_ask_counts
from fastmnl.structured.runtime.times import TimesLike
from fastmnl.structured.tables import check_names, get_arm_labels


class ArmStatistics(Bookkeeper):
    """The base class of `PolicyInference`, which adds estimates and confidence intervals."""

    _any_amount: bool
    _form: ConicForm

    def _set_names(self, names: Labels | None) -> None:
        self._names = check_names(names, self._rewards)
        self._parser = ReportParser(self._rewards, self._form, self._names, any_amount=self._any_amount)

    @property
    def names(self) -> list[str] | None:
        """Each arm's name, or None if the arms have none. Assign a list to name them later.

        Examples
        --------
        >>> structured.DualIndex([[0, 4], [0, 6]], names=["low", "high"]).names
        ['low', 'high']
        """
        return None if self._names is None else list(self._names)

    @names.setter
    def names(self, names: Labels | None) -> None:
        self._set_names(names)

    @property
    def rewards(self) -> FloatArray:
        """The rewards, shape (arm_count, outcome_count). For a `RewardRange`, these are its grid points.

        Examples
        --------
        >>> structured.DualIndex([[0, 4], [0, 6]]).rewards.tolist()
        [[0.0, 4.0], [0.0, 6.0]]
        """
        return self._rewards.copy()

    @property
    def counts(self) -> NDArray[np.int64 | np.float64]:
        """The observed counts, shape (arm_count, outcome_count). For a `RewardRange`, these are fractional.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]])
        >>> policy.tell(1, [6, 0, 0])
        >>> policy.counts.tolist()
        [[0, 0], [2, 1]]
        """
        return self._state.observed.astype(float if self._any_amount else np.int64)

    @property
    def pulls(self) -> IntArray:
        """The number of reported rewards per arm.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]])
        >>> policy.tell(1, [6, 0, 0])
        >>> policy.pulls
        array([0, 3])
        """
        return np.rint(self._state.observed.sum(axis=1)).astype(np.int64)

    @property
    def pending(self) -> IntArray:
        """The number of asks per arm whose rewards have not been reported.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]])
        >>> arms = policy.ask(3)
        >>> policy.pending
        array([2, 1])
        """
        return np.rint(self._state.arms["unreported"]).astype(np.int64)

    @property
    def paused(self) -> IntArray:
        """The indices of the arms that are paused.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]])
        >>> policy.pause(1)
        >>> policy.paused
        array([1])
        """
        return np.flatnonzero(self._state.arms["paused"])

    def tell(
        self,
        arm: Items,
        reward: ArrayLike | None = None,
        *,
        outcome: ArrayLike | None = None,
        count: ArrayLike = 1,
        ask_time: TimesLike | None = None,
    ) -> None:
        """Report a reward, or arrays of rewards. An invalid report leaves the policy unchanged.

        Parameters
        ----------
        arm : an arm's name (a string) or index (a number).
        reward : the observed reward, which must be one of the arm's `rewards`, or within its `RewardRange`.
        outcome : in place of `reward`, the index of the observed column of `rewards`.
        count : the number of pulls with this result.
        ask_time : the `time` of the pull's ask, so that a late reward counts in the period of that ask.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]], names=["low", "high"])
        >>> policy.tell("low", 4)
        >>> policy.tell([1, 1], outcome=[0, 1], count=[7, 3])
        >>> policy.counts.tolist()
        [[0, 1], [7, 3]]
        """
        if outcome is None and type(count) is int and count == 1 and ask_time is None and not self._periods.retractions:
            try:
                index, known_outcome = self._parser.validated_reports[arm, reward]
            except KeyError, TypeError:
                pass  # an uncached pair, or arrays
            else:
                self._record_reward(self._buffer, index, known_outcome, 1.0)
                return
        report = self._parser.parse_report(
            arm, reward, outcome, count, ask_time, previous_count=self._state.counters["report_count"]
        )
        self._record_report(report, self._assign_periods(report.times, report.counts))

    def take_back(
        self,
        arm: Items,
        reward: ArrayLike | None = None,
        *,
        outcome: ArrayLike | None = None,
        count: ArrayLike = 1,
        ask_time: TimesLike | None = None,
    ) -> None:
        """Retract an incorrect `tell`. Its pulls are then neither observed nor pending.

        Rewards for the same arms that are reported before the next ask replace the retracted ones, in their period.

        Parameters
        ----------
        arm, reward, outcome, count, ask_time : the arguments that were passed to `tell`.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]])
        >>> policy.tell(1, 6, count=300)
        >>> policy.take_back(1, 6, count=270)
        >>> policy.pulls
        array([ 0, 30])
        """
        report = self._parser.parse_report(arm, reward, outcome, count, ask_time, previous_count=0)
        self._retract_report(report, self._find_periods(report.times))

    def cancel(self, arm: Items, count: ArrayLike = 1, *, ask_time: TimesLike | None = None) -> None:
        """Cancel pending pulls that were never made, or whose rewards are lost.

        Parameters
        ----------
        arm : a name or an index, or an array of them.
        count : the number of pulls of each arm.
        ask_time : the `time` of their ask. By default, the latest pending pulls are canceled.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]])
        >>> policy.cancel(policy.ask(5))
        >>> policy.pending
        array([0, 0])
        """
        (arms, counts), times = self._parser.parse_pulls(arm, count, ask_time)
        self._cancel_pulls(arms, counts, self._find_periods(times))

    def pause(self, arm: Items) -> None:
        """Exclude arms from selection. They keep their observations, and their pending pulls may still be reported.

        Parameters
        ----------
        arm : a name or an index, or a list of them. At least one arm must remain active.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]], names=["low", "high"])
        >>> policy.pause("low")
        >>> policy.ask_names(2)
        ['high', 'high']
        """
        self._set_paused(arm, paused=True)

    def restore(self, arm: Items) -> None:
        """Make paused arms available for selection again.

        Parameters
        ----------
        arm : a name or an index, or a list of them.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]], names=["low", "high"])
        >>> policy.pause("low")
        >>> policy.restore("low")
        >>> policy.ask_names(2)
        ['low', 'high']
        """
        self._set_paused(arm, paused=False)

    def _set_paused(self, arm: Items, *, paused: bool) -> None:
        flags = self._state.arms["paused"].copy()
        flags[self._parser.resolve_arms(arm)] = paused
        if flags.all():
            raise InputError(f"arm is {arm!r}, which would pause every arm, but one must remain active")
        self._state.arms["paused"] = flags
        update_ask_counts(self._state)
        # The programs were solved for the previous set of active arms.
        self._state.counters["regret_budget"] = 0
        self._state.counters["refreshed_at"] = 0

    def _get_labels(self) -> list[str]:
        return get_arm_labels(self.names, len(self._rewards))
