"""The public methods of a policy for its estimates, confidence intervals and summaries."""

from typing import Any, ClassVar

import numpy as np

from fastmnl._jit.interrupts import defer_interrupts
from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import Figure
from fastmnl._utils.results import Columns, Tabular
from fastmnl.structured.bound.solvers import get_main_solver
from fastmnl.structured.confidence_sequences import compute_limits
from fastmnl.structured.nonstationarity.history import History
from fastmnl.structured.nonstationarity.pooling import Change, cluster_epochs, compute_pooled_counts, list_changes
from fastmnl.structured.result import PolicyResult, compute_advantage_bounds, merge_intervals
from fastmnl.structured.runtime.arm_statistics import ArmStatistics
from fastmnl.structured.runtime.state import compute_empirical_table


class PolicyInference(ArmStatistics, Tabular):
    """The base class of `Policy`, which adds arm selection and persistence."""

    _exports_arrays = True
    _has_tests: ClassVar[bool] = False
    _solver: str
    solver_counts: dict[str, int]
    contradicted: bool
    failures: list[tuple[int, str]]

    def _estimate_table(self, counts: FloatArray) -> FloatArray:
        """Estimate the probability table from `counts`."""
        return compute_empirical_table(counts)

    def _bound_advantages(self, counts: FloatArray, best: int, best_margin: float, error_rate: float) -> FloatArray:
        """Bound each arm's advantage over `best`, using the other arms' observations through the structure."""
        return np.full(len(counts), np.inf)

    def _widen_intervals(self, intervals: FloatArray) -> FloatArray:
        """Widen the confidence intervals, shape (2, arm_count), for what only the policy's own model shows."""
        return intervals

    @property
    def solver(self) -> str | None:
        """The solver that gets each dual program first, or None if the policy solves no programs.

        Examples
        --------
        >>> structured.DUSA([[0, 4], [0, 6]]).solver
        'ecos'
        """
        return self._solver if self._has_tests else None

    @property
    def means(self) -> FloatArray:
        """The estimated mean rewards at current demand, shape (arm_count,), under the structure if the policy uses one.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]])
        >>> policy.tell([0, 1, 1], [4, 6, 0], count=1000)
        >>> policy.means.round(2)
        array([4., 3.])
        """
        return self._estimate_means()

    def _estimate_means(self) -> FloatArray:
        table = self._state.table
        counters = self._state.counters
        if self._is_update_due or counters["is_censored"]:
            history = self._estimate_history()
            if not history.is_unadjusted or counters["is_adjusted"] or counters["stale_count"]:
                table = self._estimate_table(compute_pooled_counts(history))
        return (table * self._rewards).sum(axis=1)

    @property
    def best_arm(self) -> int:
        """The index of the maximum of `means` among the observed arms that are not paused; with none, the first.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]])
        >>> policy.tell([0, 1], [4, 6])
        >>> policy.best_arm
        1
        """
        active = np.flatnonzero(self._state.arms["paused"] == 0)
        return int(active[np.where(self.pulls > 0, self.means, -np.inf)[active].argmax()])

    @property
    def best_name(self) -> str | None:
        """The name of `best_arm`. It is None before any reward, or if the arms have no names.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]], names=["low", "high"])
        >>> policy.tell(["low", "high"], [4, 6])
        >>> policy.best_name
        'high'
        """
        return None if self._names is None else self._get_best_label()

    def _get_best_label(self) -> str | None:
        best = self.best_arm
        return self._get_labels()[best] if self.pulls[best] else None

    @property
    def explorations(self) -> int:
        """The number of exploration rounds of a structured policy.

        Examples
        --------
        >>> structured.DUSA([[0, 4], [0, 6]]).explorations
        0
        """
        return int(self._state.counters["explorations"])

    @property
    def changes(self) -> list[Change]:
        """The detected change points in demand, oldest first. Later rewards may move or remove the latest ones.

        Examples
        --------
        >>> structured.DualIndex([[0, 4], [0, 6]]).changes
        []
        """
        return self._list_changes(self._estimate_history())

    def _list_changes(self, history: History) -> list[Change]:
        return list_changes(history)

    @defer_interrupts
    def result(self, confidence: float = 0.95) -> PolicyResult:
        """Compute anytime-valid confidence intervals, which hold under adaptive sampling and repeated inspection.

        Parameters
        ----------
        confidence : the confidence level of `intervals`, `in_doubt` and `stopping_cost`.

        Returns
        -------
        A `PolicyResult`.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]])
        >>> policy.tell([0, 0, 1, 1], [0, 4, 0, 6], count=[500, 500, 550, 450])
        >>> result = policy.result()
        >>> result.best_arm, result.in_doubt.tolist(), result.stopping_cost
        (1, [], 0.0)
        """
        error_rate = 1 - checks.check_number("confidence", confidence, above=0, below=1)
        history = self._estimate_history()
        regimes = cluster_epochs(history)
        counts = regimes.counts[0]
        rewards = self._rewards
        pulls = counts.sum(axis=1)
        means = np.divide((counts * rewards).sum(axis=1), pulls, out=rewards.min(axis=1), where=pulls > 0)
        periods = history.expand_epochs(np.array(regimes.epoch_regimes)) == 0
        mean_counts, contrast_counts = (
            counts * fractions[:, None] for fractions in history.compute_effective_fractions(periods)
        )
        intervals = compute_limits(mean_counts, rewards, error_rate / (2 * len(rewards)))
        minima = rewards.min(axis=1)
        factors = np.exp(np.outer([-1, 1], history.compute_level_margins(periods, error_rate)))
        intervals = merge_intervals(intervals, minima + (means - minima) * factors, rewards)
        intervals = self._widen_intervals(history.widen_limits(intervals, rewards, periods, is_contrast=False))

        # Only eliminating the true best arm is an error, so no Bonferroni correction is needed.
        best = self.best_arm
        lower, upper = limits = compute_limits(contrast_counts, rewards, error_rate)
        best_margin = means[best] - lower[best]
        advantages = compute_advantage_bounds(means, upper, best, best_margin)
        advantages = np.minimum(advantages, self._bound_advantages(contrast_counts, best, best_margin, error_rate))
        lower_biases, upper_biases = history.widen_limits(limits, rewards, periods, is_contrast=True) - limits
        advantages += upper_biases - lower_biases[best]
        advantages[[best, *self.paused]] = 0
        return PolicyResult(
            best_arm=best,
            in_doubt=np.flatnonzero(advantages > 0),
            stopping_cost=float(advantages.max()),
            means=np.where(pulls > 0, means, np.nan),
            intervals=intervals.T,
            pulls=self.pulls,
            pending=self.pending,
            paused=self.paused,
            changes=self._list_changes(history),
            confidence=confidence,
            names=self.names,
            solver=get_main_solver(self.solver, self.solver_counts),
            solver_counts=dict(self.solver_counts),
        )

    def to_dict(self) -> Columns:
        """Return the observations as columns, with one row per arm.

        Returns
        -------
        The columns arm (its name, or else its index as text), pulls, pending and mean. The mean is the arm's sample
        mean, or None if it has no rewards.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]], names=["low", "high"])
        >>> policy.tell("low", [4, 0])
        >>> policy.to_dict()
        {'arm': ['low', 'high'], 'pulls': array([2, 0]), 'pending': array([0, 0]), 'mean': [2.0, None]}
        """
        reward_sums = (self.counts * self._rewards).sum(axis=1).tolist()
        means = [
            total / pulls if pulls else None for total, pulls in zip(reward_sums, self.pulls.tolist(), strict=True)
        ]
        return {"arm": self._get_labels(), "pulls": self.pulls, "pending": self.pending, "mean": means}

    def _get_summary(self) -> dict[str, Any]:
        return {
            "best_arm": self._get_best_label(),
            "rewards_told": int(self.pulls.sum()),
            "pending": int(self.pending.sum()),
            "structure_contradicted": self.contradicted,
            "solver_failures": len(self.failures),
        }

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot each arm's mean reward with its confidence interval, as `result().plot` does.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]], names=["low", "high"])
        >>> policy.tell(["low", "high"], [4, 6])
        >>> figure = policy.plot("means.png")
        """
        return self.result().plot(path)
