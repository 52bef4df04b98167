"""The result of a policy: confidence intervals, the arms not yet eliminated, and a bound on the simple regret."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import Figure, plot_values
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl.structured.nonstationarity.pooling import Change
from fastmnl.structured.tables import get_arm_labels


@dataclass(frozen=True, eq=False, repr=False)
class PolicyResult(Result, Tabular):
    """A policy's anytime-valid result, which may be inspected any number of times.

    After a change point, the estimates use only the rewards from the current regime.

    Attributes
    ----------
    best_arm : the policy's `best_arm`.
    in_doubt : the arms not yet eliminated: those that may be better than `best_arm`. Paused arms are excluded.
    stopping_cost : an upper confidence bound on the simple regret of `best_arm`, in reward per pull.
    means : array, shape (arm_count,), the sample means; NaN for an arm with no rewards.
    intervals : array, shape (arm_count, 2), confidence intervals (low, high) for the means. With probability
        `confidence`, all of them hold at all times.
    pulls, pending, paused, changes, names : as on the policy.
    confidence : the confidence level of `intervals`, `in_doubt` and `stopping_cost`.
    solver : the solver that ran on the most dual programs; None if the policy solves no programs.
    solver_counts : as on the policy.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 4], [0, 6], [0, 8]])
    >>> policy.tell([0, 1, 2], outcome=1, count=[250, 300, 220])
    >>> policy.tell([0, 1, 2], outcome=0, count=[750, 700, 780])
    >>> policy.result()
    PolicyResult(best_arm=1, in_doubt=[2], stopping_cost=0.4..., means=[1, 1.8, 1.76], confidence=0.95)
    """

    best_arm: int
    in_doubt: IntArray
    stopping_cost: float
    means: FloatArray
    intervals: FloatArray = field(repr=False)
    pulls: IntArray = field(repr=False)
    pending: IntArray = field(repr=False)
    paused: IntArray = field(repr=False)
    changes: list[Change] = field(repr=False)
    confidence: float
    names: list[str] | None = field(repr=False)
    solver: str | None = field(repr=False)
    solver_counts: dict[str, int] = field(repr=False)

    def to_dict(self) -> Columns:
        """Return the result as columns, with one row per arm.

        Returns
        -------
        The columns arm (its name, or else its index as text), pulls, pending, mean, low, high and verdict. A verdict is
        "best", "in doubt", "ruled out" or "paused".

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]])
        >>> policy.tell([0, 1], [4, 6], count=100)
        >>> policy.result().to_dict()["verdict"]
        ['ruled out', 'best']
        """
        verdicts = np.full(self.means.size, "ruled out")
        verdicts[self.best_arm] = "best" if self.pulls[self.best_arm] else "in doubt"
        verdicts[self.in_doubt] = "in doubt"
        verdicts[self.paused] = "paused"
        return {
            "arm": get_arm_labels(self.names, self.means.size),
            "pulls": self.pulls,
            "pending": self.pending,
            "mean": [None if np.isnan(mean) else mean for mean in self.means.tolist()],
            "low": self.intervals[:, 0],
            "high": self.intervals[:, 1],
            "verdict": verdicts.tolist(),
        }

    def _get_summary(self) -> dict[str, Any]:
        return {"stopping_cost": self.stopping_cost, "changes": len(self.changes), "confidence": self.confidence}

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot each arm's mean with its confidence interval.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6]], names=["low", "high"])
        >>> policy.tell(["low", "low", "high", "high"], [0, 4, 0, 6], count=[60, 40, 70, 30])
        >>> figure = policy.result().plot("means.png")
        """
        label = f"mean reward, with {100 * self.confidence:g}% confidence intervals"
        # An arm with no reward is plotted at its lower limit.
        means = np.where(np.isnan(self.means), self.intervals[:, 0], self.means)
        return plot_values(path, get_arm_labels(self.names, means.size), means, label, self.intervals)


def compute_advantage_bounds(means: FloatArray, upper: FloatArray, best: int, best_margin: float) -> FloatArray:
    """Bound each arm's mean minus that of `best` from above. The two independent margins add in quadrature."""
    return means - means[best] + np.hypot(upper - means, best_margin)


def merge_intervals(intervals: FloatArray, others: FloatArray, rewards: FloatArray) -> FloatArray:
    """Widen `intervals`, shape (2, arm_count), to cover `others` up to each arm's maximum reward."""
    lower, upper = np.minimum(others, rewards.max(axis=1))
    return np.array([np.minimum(intervals[0], lower), np.maximum(intervals[1], upper)])
