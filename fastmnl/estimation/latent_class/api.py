"""Estimate a latent-class logit from arrays. Each person belongs to one segment, with separate coefficients."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl._utils.statistics import FitStatistics, compute_t_statistics
from fastmnl._utils.typing import Frame, Seed
from fastmnl.data.series import align_series
from fastmnl.estimation.choice_sets import encode_labels
from fastmnl.estimation.latent_class.estimate import DEFAULT_START_COUNT, estimate_segments
from fastmnl.estimation.latent_class.panel import Panel
from fastmnl.estimation.logit.api import build_feature_matrix, read_choice_data
from fastmnl.estimation.logit.categories import DummyCoding
from fastmnl.models.mixture import Mixture
from fastmnl.models.scale import Unscaled
from fastmnl.models.segmented_demand import build_segment_table


@dataclass(frozen=True, eq=False, repr=False)
class SegmentFit(Result, FitStatistics, Tabular):
    """An estimated latent-class logit, with segments in descending order of share. `fit_segments` returns one.

    Attributes
    ----------
    names : the feature names.
    shares, share_errors : arrays, shape (segment_count,). The class shares of people, and their standard errors.
    coefficients, standard_errors : arrays, shape (segment_count, feature_count).
    intervals : array, shape (segment_count, feature_count, 2). The confidence intervals (low, high).
    log_likelihood : the log-likelihood at these estimates.
    p_values, aic, bic : as for `Demand`. The p-values are shaped like the coefficients.
    people : the person labels, in order of first appearance.
    memberships : array, shape (person_count, segment_count). The posterior class membership probabilities.
    held_out : the cross-validated log-likelihood of each segment count that was tried; empty if it was fixed.
    notes : one line for each model selection or weak identification.

    Examples
    --------
    >>> people = np.repeat(np.arange(20), 2)
    >>> chosen = [9, 1] * 15 + [2, 8] * 5
    >>> fit = fastmnl.fit_segments([0, 1] * 20, situations=people, chosen=chosen, people=people, segments=2)
    >>> fit.shares.round(2), fit.coefficients.round(1).tolist()
    (array([0.75, 0.25]), [[-2.2], [1.4]])
    """

    names: tuple[str, ...]
    shares: FloatArray
    share_errors: FloatArray = field(repr=False)
    coefficients: FloatArray
    standard_errors: FloatArray = field(repr=False)
    intervals: FloatArray = field(repr=False)
    log_likelihood: float
    people: list[Any] = field(repr=False)
    memberships: FloatArray = field(repr=False)
    held_out: dict[int, float] = field(repr=False)
    notes: list[str] = field(repr=False)
    confidence: float = field(repr=False)
    quantile: float = field(repr=False)
    _observation_count: float | None = field(repr=False)
    _customer_shares: FloatArray = field(repr=False)
    _offsets: FloatArray | None = field(repr=False, compare=False)
    _dummy_coding: DummyCoding | None = field(repr=False, compare=False)

    def mixture(self, features: ArrayLike | Frame) -> Mixture:
        """Predict each segment's weights, for `optimize`. Segments are weighted by their share of the choices.

        Parameters
        ----------
        features : array or frame, shape (item_count, feature_count). A frame's columns are matched by name.

        Returns
        -------
        A `Mixture`.

        Examples
        --------
        >>> people = np.repeat(np.arange(20), 2)
        >>> chosen = [9, 1] * 15 + [2, 8] * 5
        >>> fastmnl.fit_segments([0, 1] * 20, people, chosen, people, 2, no_purchase_share=0.5).mixture([[0], [1]])
        Mixture(2 segments, 2 items)
        """
        utilities = self.coefficients @ build_feature_matrix(features, self.names, self._dummy_coding).T
        scaled = utilities.view(Unscaled) if self._offsets is None else utilities + self._offsets[:, None]
        return Mixture(utilities=scaled, shares=self._customer_shares)

    def to_dict(self) -> Columns:
        """Return the estimates as a table, with one row per segment and feature.

        Returns
        -------
        The columns segment (from 1), share, feature, coefficient, standard_error, low and high.

        Examples
        --------
        >>> people = np.repeat(np.arange(20), 2)
        >>> fastmnl.fit_segments([0, 1] * 20, people, [9, 1] * 15 + [2, 8] * 5, people, 2).to_dict()["segment"]
        array([1, 2])
        """
        return build_segment_table(self.names, self.shares, self.coefficients, self.standard_errors, self.intervals)

    def _get_summary(self) -> dict[str, Any]:
        return {"log_likelihood": self.log_likelihood} | self._get_information_criteria()

    def _compute_t_statistics(self) -> FloatArray:
        return compute_t_statistics(self.coefficients, self.standard_errors)

    def _count_parameters(self) -> int:
        return self.coefficients.size + self.shares.size - 1

    def _count_observations(self) -> float | None:
        return self._observation_count


def fit_segments(
    features: ArrayLike | Frame,
    situations: ArrayLike,
    chosen: ArrayLike,
    people: ArrayLike,
    segments: int | Iterable[int] | str,
    no_purchase: bool = False,
    *,
    no_purchase_share: float | None = None,
    sample_weights: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    starts: int = DEFAULT_START_COUNT,
    seed: Seed = 0,
    confidence: float = 0.95,
) -> SegmentFit:
    """Estimate a latent-class logit on panel data by maximum likelihood, with EM followed by L-BFGS.

    A person belongs to the same segment (class) in all of their choices.

    Parameters
    ----------
    features, situations, chosen, no_purchase, names, confidence : as for `fit_logit`.
    people : array, shape (row_count,). The label of the decision maker on each row.
    segments : the segment count. Given several, or "auto" for 1 to 8, cross-validation by person selects the smallest
        whose log-likelihood is within one standard error of the best.
    no_purchase_share : for a purchase-only log, the market share of the outside option in every segment.
    sample_weights : array, shape (row_count,). The survey weight of each row's person.
    starts : the number of random starts, since the likelihood has several local maxima.
    seed : the seed of the random starts.

    Returns
    -------
    A `SegmentFit`.

    Examples
    --------
    >>> people = np.repeat(np.arange(20), 2)
    >>> fit = fastmnl.fit_segments([0, 1] * 20, people, [9, 1] * 15 + [2, 8] * 5, people, segments=2)
    >>> fit.memberships[[0, -1]].round(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    choices, choice_sets, names, dummy_coding = read_choice_data(
        features, situations, chosen, names, customers=None, has_outside_option=bool(no_purchase)
    )
    labels = np.asarray(align_series(features, people, "people"))
    codes = encode_labels("people", labels, "features", choices.chosen.size)
    _, first_rows, person_of_row = np.unique(codes, return_index=True, return_inverse=True)
    # Number the people in order of first appearance.
    person_of_row = first_rows.argsort().argsort()[person_of_row]
    first_rows.sort()
    weights = np.ones(first_rows.size)
    if sample_weights is not None:
        weights = _read_person_weights(
            align_series(features, sample_weights, "sample_weights"), first_rows, person_of_row
        )
    panel = Panel.from_choices(choices, choice_sets.get_per_situation("people", person_of_row), weights)
    fit = estimate_segments(panel, names, segments, no_purchase_share, confidence, starts, seed)
    return SegmentFit(
        names=names,
        shares=fit.shares,
        share_errors=np.sqrt(np.diagonal(fit.covariance)[fit.coefficients.size :]),
        coefficients=fit.coefficients,
        standard_errors=fit.standard_errors,
        intervals=fit.intervals,
        log_likelihood=fit.log_likelihood,
        people=labels[first_rows].tolist(),
        memberships=fit.memberships,
        held_out=fit.held_out,
        notes=fit.notes,
        confidence=confidence,
        quantile=fit.quantile,
        _observation_count=float(choices.count_customers().sum()) if sample_weights is None else None,
        _customer_shares=fit.customer_shares,
        _offsets=fit.offsets,
        _dummy_coding=dummy_coding,
    )


def _read_person_weights(sample_weights: ArrayLike, first_rows: IntArray, person_of_row: IntArray) -> FloatArray:
    """Validate `sample_weights` and return one weight per person, normalized to a mean of 1."""
    row_weights = checks.check_finite("sample_weights", sample_weights, minimum=0)
    checks.check_same_length("sample_weights", row_weights.size, "features", person_of_row.size)
    weights = row_weights[first_rows]
    checks.check_elements(
        "sample_weights", row_weights, row_weights == weights[person_of_row], "as on the person's first row"
    )
    if not weights.any():
        raise InputError("sample_weights are 0 for every person")
    return weights / weights.mean()
