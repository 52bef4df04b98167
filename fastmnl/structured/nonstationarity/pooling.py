"""Pool the epochs of a history into an estimate of current demand."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.results import Result
from fastmnl.structured.nonstationarity.change_detection import (
    compute_difference_statistic,
    compute_same_shape_probability,
    compute_shape_prior,
    count_sales,
    estimate_level_ratio,
    fit_regime_levels,
    replace_pulls,
)
from fastmnl.structured.nonstationarity.history import History
from fastmnl.structured.nonstationarity.options import POOLING


@dataclass(frozen=True, eq=False, repr=False)
class Change(Result):
    """A change point in demand that a policy has detected.

    Attributes
    ----------
    after : the approximate number of reported rewards whose asks precede the change.
    level : the common factor by which the arms' sales changed.
    kind : "shape" if the arms' factors differ significantly, and otherwise "level".

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 4], [0, 6]])
    >>> for sales in ([300, 250], [150, 125]):
    ...     policy.tell([0, 1, 0, 1], [4, 6, 0, 0], count=[*sales, 1000 - sales[0], 1000 - sales[1]])
    ...     arm = policy.ask()
    >>> policy.changes
    [Change(after=2000, level=0.50..., kind='level')]
    """

    after: int
    level: float
    kind: str


class Regimes(NamedTuple):
    counts: list[FloatArray]
    """The counts of each regime, with the current regime first."""
    epoch_regimes: list[int]
    """The regime index of each epoch, oldest first."""
    test_counts: list[FloatArray]
    """As `counts`, but deflated for the overdispersion between periods."""


def cluster_epochs(history: History) -> Regimes:
    """Cluster the epochs greedily, newest first: each joins the most similar regime, or starts a new one."""
    sale_weights = history.sale_weights
    regimes = Regimes([], [], [])
    epochs = zip(history.sum_epochs(history.leveled_counts), history.sum_epochs(history.deflated_counts), strict=True)
    for counts, test_counts in reversed(list(epochs)):
        sales = count_sales(test_counts, sale_weights)
        differences = [
            compute_difference_statistic(sales, count_sales(other, sale_weights)) for other in regimes.test_counts
        ]
        regime = int(np.argmin([*differences, POOLING.merge_threshold]))
        if regime == len(regimes.counts):
            regimes.counts.append(np.zeros_like(counts))
            regimes.test_counts.append(np.zeros_like(counts))
        regimes.counts[regime] += counts
        regimes.test_counts[regime] += test_counts
        regimes.epoch_regimes.insert(0, regime)
    return regimes


def compute_pooled_counts(history: History) -> FloatArray:
    """Compute counts at the current level. Frequencies pool all regimes of the same shape; totals are discounted."""
    if history.is_unadjusted:
        return history.counts.sum(axis=0)
    sale_weights = history.sale_weights
    current, *others = cluster_epochs(history).counts
    sales = count_sales(current, sale_weights)
    weights = [compute_same_shape_probability(count_sales(old, sale_weights), sales, len(others)) for old in others]
    weighted = np.array([current, *(weight * old for weight, old in zip(weights, others, strict=True))])
    pooled = current.copy()
    effective_pulls = current.sum(axis=1, keepdims=True)
    for counts, level in zip(weighted[1:], fit_regime_levels(count_sales(weighted, sale_weights))[1:], strict=True):
        rescaled = replace_pulls(counts, sale_weights > 0, counts.sum(axis=1) * level).clip(min=0)
        pooled += rescaled
        discount = POOLING.max_discount * compute_shape_prior(level, len(others))
        effective_pulls += (1 - discount) * rescaled.sum(axis=1, keepdims=True)
    pulls = pooled.sum(axis=1, keepdims=True)
    return pooled * effective_pulls / np.where(pulls, pulls, 1)


def list_changes(history: History) -> list[Change]:
    """List a `Change` for each change point between different regimes, estimated from all counts of both."""
    if not history.change_points:
        return []
    sale_weights = history.sale_weights
    counts, epoch_regimes, _ = cluster_epochs(history)
    changes = []
    for index, (before, after) in enumerate(pairwise(epoch_regimes)):
        if before == after or history.is_explained_by_delay(index):
            continue
        old = count_sales(counts[before], sale_weights)
        new = count_sales(counts[after], sale_weights)
        kind = "level" if compute_same_shape_probability(old, new, len(counts) - 1) > 1 / 2 else "shape"
        report_count = round(history.reported[: history.change_points[index]].sum())
        changes.append(Change(report_count, estimate_level_ratio(old, new), kind))
    return changes
