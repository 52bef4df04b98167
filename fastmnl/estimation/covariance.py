"""Cluster-robust (sandwich) covariance estimators.

Choices by one person are correlated, as are choices in one period. A *score* is the contribution of a group of choices
to the gradient of the log-likelihood. Its variance across independent *clusters* estimates the sampling error.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, hstack

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.data.counts import PurchaseRecords
from fastmnl.estimation.linalg import Matrix, sum_column_squares, sum_rows_by_group
from fastmnl.estimation.options import COVARIANCE
from fastmnl.estimation.student_t import invert_t_tail

_DAYS_PER_WEEK = 7


class Dependence(NamedTuple):
    """Potential sources of correlation between choices. `days` has one entry per period, the others per offer."""

    offers_are_clusters: bool
    """Whether offers have customer counts or sample weights."""
    people: IntArray | None = None
    periods: IntArray | None = None
    days: IntArray | None = None
    buyers: PurchaseRecords | None = None

    @property
    def has_clusters(self) -> bool:
        return self.offers_are_clusters or self.people is not None or self.periods is not None


INDEPENDENT = Dependence(offers_are_clusters=False)


class Clusters(NamedTuple):
    name: str
    codes: IntArray
    """The cluster of each offer, as consecutive integers from 0."""

    @classmethod
    def from_labels(cls, name: str, labels: IntArray) -> Clusters:
        return cls(name, np.unique(labels, return_inverse=True)[1])

    @property
    def count(self) -> int:  # type: ignore[override]
        return int(self.codes.max()) + 1

    @property
    def description(self) -> str:
        return f"{self.name} ({self.count:,})"

    def intersect(self, other: Clusters) -> Clusters:
        """Return the partition in which two offers share a cluster if they do in both `self` and `other`."""
        return Clusters.from_labels(self.name, self.codes * other.count + other.codes)


class RobustCovariance(NamedTuple):
    variance: FloatArray
    """The covariance matrix or its diagonal, as `compute_variance` returns it."""
    scores: Matrix
    """One row per cluster. With two-way clustering, for the dimension that has fewer clusters."""
    description: str


def compute_cluster_robust_covariance(
    scores: Matrix, dependence: Dependence, compute_variance: Callable[[Matrix], FloatArray]
) -> RobustCovariance | None:
    """Compute the one-way or two-way cluster-robust covariance, or return None if no clustering applies.

    `scores` has shape (offer_count, parameter_count). `compute_variance` maps independent rows of scores to the
    covariance of the estimates. Two-way clustering follows Cameron, Gelbach and Miller (2011).
    """
    offers = Clusters("offer", np.arange(scores.shape[0]))
    primary = _select_primary_clusters(dependence, offers)
    temporal = _select_temporal_clusters(scores, dependence, primary or offers)

    def compute_one_way(clusters: Clusters) -> tuple[FloatArray, Matrix]:
        cluster_scores = scores if clusters is offers else sum_rows_by_group(scores, clusters.codes)
        return compute_variance(cluster_scores) * (clusters.count / (clusters.count - 1)), cluster_scores

    if primary is None or temporal is None or primary.intersect(temporal).count == primary.count:
        if (clusters := temporal or primary) is None:
            return None
        return RobustCovariance(*compute_one_way(clusters), clusters.description)
    # Two-way clustering: add the one-way covariances and subtract that of their intersection.
    primary_variance, primary_scores = compute_one_way(primary)
    temporal_variance, temporal_scores = compute_one_way(temporal)
    cluster_scores = primary_scores if primary.count < temporal.count else temporal_scores
    intersection_variance, _ = compute_one_way(primary.intersect(temporal))
    min_variances = np.maximum(get_variances(primary_variance), get_variances(temporal_variance))
    variance = clip_variances(primary_variance + temporal_variance - intersection_variance, min_variances)
    return RobustCovariance(variance, cluster_scores, f"{primary.description} and {temporal.description}")


def compute_repeat_buyer_covariance(
    buyers: PurchaseRecords, features: Matrix, starts: IntArray, compute_variance: Callable[[Matrix], FloatArray]
) -> FloatArray:
    """Compute the covariance added by pairs of purchases that one person made in different offers.

    `features` has shape (entry_count, feature_count), and `starts` delimits the offers. `compute_variance` receives
    sums of feature rows with their purchase count as an extra column, so that it can center them on the mean purchase.
    """
    rows = hstack([csr_array(features[buyers.entries]), csr_array(np.ones((buyers.units.size, 1)))], format="csr")
    rows.data *= np.repeat(buyers.units, np.diff(rows.indptr))
    people = Clusters.from_labels("person", buyers.people)
    visits = people.intersect(Clusters("offer", starts.searchsorted(buyers.entries, side="right") - 1))
    excess = compute_variance(sum_rows_by_group(rows, people.codes))
    excess -= compute_variance(sum_rows_by_group(rows, visits.codes))
    return clip_variances(excess * buyers.multiplicity, np.zeros(len(excess)))


def center_gram_matrix(gram_matrix: FloatArray, means: FloatArray) -> FloatArray:
    """Convert the Gram matrix of rows (features, counts) to that of rows features - counts @ `means`.

    `means` has shape (count_column_count, feature_count), or is one row.
    """
    means = np.atleast_2d(means)
    width = means.shape[1]
    row_centered = gram_matrix[:width] - np.einsum("ki,kj->ij", means, gram_matrix[width:])
    return row_centered[:, :width] - np.einsum("ik,kj->ij", row_centered[:, width:], means)


def compute_t_quantiles(confidence: float, cluster_count: Any) -> Any:
    """Compute two-sided Student's t quantiles, which widen confidence intervals when clusters are few."""
    tail_probability = 1 - checks.check_number("confidence", confidence, above=0, below=1)
    return invert_t_tail(tail_probability, cluster_count - 1)


def get_variances(variance: FloatArray) -> FloatArray:
    return variance if variance.ndim == 1 else np.diagonal(variance)


def clip_variances(variance: FloatArray, min_variances: FloatArray) -> FloatArray:
    """Return `variance`, a covariance matrix or its diagonal, with the diagonal raised to `min_variances`."""
    deficits = (min_variances - get_variances(variance)).clip(0)
    return variance + (deficits if variance.ndim == 1 else np.diag(deficits))


def _select_primary_clusters(dependence: Dependence, offers: Clusters) -> Clusters | None:
    """Select people if the log identifies them; otherwise, for a log of counts, periods or offers."""
    if dependence.people is not None:
        people = Clusters.from_labels("person", dependence.people)
        if people.count >= COVARIANCE.min_cluster_count:
            return people
    if not dependence.offers_are_clusters:
        return None
    if dependence.periods is not None:
        periods = Clusters.from_labels("period", dependence.periods)
        if periods.count >= COVARIANCE.min_period_count:
            return periods
    return offers if offers.count >= COVARIANCE.min_cluster_count else None


def _select_temporal_clusters(scores: Matrix, dependence: Dependence, primary: Clusters) -> Clusters | None:
    """Select the periods or weeks with the largest score variance, if it significantly exceeds that of `primary`."""
    if dependence.periods is None:
        return None
    cells = primary.intersect(Clusters("period", dependence.periods))
    tested_scores = sum_rows_by_group(
        scores[:, np.argsort(-sum_column_squares(scores))[: COVARIANCE.tested_score_count]], cells.codes
    )
    representative_offers = np.zeros(cells.count, np.int64)
    representative_offers[cells.codes] = np.arange(cells.codes.size)
    primary = Clusters(primary.name, primary.codes[representative_offers])

    best = None
    max_ratio = 0.0
    for temporal in _iter_temporal_clusters(dependence.periods[representative_offers], dependence.days):
        if temporal.count < COVARIANCE.min_cluster_count:
            continue
        clustered_squares = sum_column_squares(sum_rows_by_group(tested_scores, temporal.codes))
        independent_squares = sum_column_squares(sum_rows_by_group(tested_scores, primary.intersect(temporal).codes))
        if not (is_positive := independent_squares > 0).any():
            continue
        ratio = float(np.mean(clustered_squares[is_positive] / independent_squares[is_positive]))
        # Weeks have seven alignments, so their threshold allows for multiple comparisons.
        z_threshold = COVARIANCE.z_threshold * (2 if temporal.name == "week" else 1)
        effective_count = min(independent_squares.size, COVARIANCE.max_effective_score_count)
        critical_ratio = 1 + z_threshold * math.sqrt(2 / temporal.count / effective_count)
        if ratio > max(critical_ratio, max_ratio):
            best = Clusters(temporal.name, temporal.codes[cells.codes])
            max_ratio = ratio
    return best


def _iter_temporal_clusters(periods: IntArray, days: IntArray | None) -> Iterator[Clusters]:
    """Yield clusters by period, then by weeks that start on each weekday, since offers may change midweek."""
    yield Clusters.from_labels("period", periods)
    if days is not None and np.diff(days).min(initial=_DAYS_PER_WEEK) < _DAYS_PER_WEEK:
        for shift in range(_DAYS_PER_WEEK):
            yield Clusters.from_labels("week", (days[periods] + shift) // _DAYS_PER_WEEK)
