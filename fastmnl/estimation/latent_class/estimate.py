"""Estimate a latent-class logit, its covariance and its segment count from a validated panel."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError, UnidentifiedError
from fastmnl._utils.typing import Seed
from fastmnl.estimation.covariance import INDEPENDENT, clip_variances, compute_t_quantiles
from fastmnl.estimation.latent_class.em import ClassParameters, Posterior, compute_inverse_root
from fastmnl.estimation.latent_class.panel import Expectation, Panel
from fastmnl.estimation.latent_class.profile import widen_covariance
from fastmnl.estimation.logit.estimate import estimate_logit
from fastmnl.estimation.options import LATENT_CLASS, SEGMENT_SELECTION
from fastmnl.estimation.purchase_only import compute_offset, compute_purchase_odds

DEFAULT_START_COUNT = LATENT_CLASS.start_count
MAX_SEGMENTS = 50
MAX_PARAMETERS = 2000
MAX_CELLS = 200_000_000
"""The limit on segments * rows, and on people * parameters."""


class SegmentEstimate(NamedTuple):
    coefficients: FloatArray  # (segment_count, feature_count)
    shares: FloatArray  # of the people
    customer_shares: FloatArray  # of the choices
    covariance: FloatArray  # of the coefficients, row by row, and then of the shares
    quantile: float
    log_likelihood: float
    memberships: FloatArray  # (person_count, segment_count)
    offsets: FloatArray | None  # each segment's intercept relative to the outside option
    centers: FloatArray  # (segment_count, feature_count): the features at which the scale fixes utility
    held_out: dict[int, float]
    notes: list[str]

    @property
    def standard_errors(self) -> FloatArray:
        return np.sqrt(np.diagonal(self.covariance)[: self.coefficients.size]).reshape(self.coefficients.shape)

    @property
    def intervals(self) -> FloatArray:
        return self.coefficients[..., None] + self.quantile * self.standard_errors[..., None] * [-1, 1]


def estimate_segments(
    panel: Panel,
    names: Sequence[str],
    segments: int | Iterable[int] | str,
    no_purchase_share: float | None,
    confidence: float,
    starts: int = DEFAULT_START_COUNT,
    seed: Seed = 0,
) -> SegmentEstimate:
    """Estimate the model. `segments` is a segment count, several to cross-validate, or "auto"."""
    starts = checks.check_count("starts", starts, minimum=1)
    odds = compute_purchase_odds(no_purchase_share, is_purchase_only=not panel.has_outside_option)
    candidates = _list_segment_counts(segments, panel, len(names))
    pooled = estimate_logit(panel.pool_choices(panel.weights), names, INDEPENDENT, None, confidence).coefficients
    unit_information = panel.compute_unit_information(pooled)
    rng = np.random.default_rng(seed)
    segment_count = candidates[0]
    held_out: dict[int, float] = {}
    if len(candidates) > 1:
        segment_count, held_out = _cross_validate_segment_count(panel, pooled, unit_information, candidates, rng)

    posterior = Posterior(panel, pooled, unit_information)
    optima = posterior.maximize_multistart(segment_count, starts, rng)
    parameters = optima[0]
    expectation = panel.run_e_step(*parameters)
    members = expectation.memberships * panel.weights
    customers = (panel.visits.T @ members.T).T.clip(np.finfo(float).tiny)
    offsets = np.zeros(segment_count) if panel.has_outside_option else None
    if no_purchase_share is not None:
        # A purchase-only log does not identify no-purchase shares by segment, so they are assumed equal.
        offsets = compute_offset(odds, customers, expectation.log_sums)
    mean_purchases = members @ panel.chosen_features / customers.sum(axis=1, keepdims=True)
    quantile = float(compute_t_quantiles(confidence, panel.person_count))
    covariance = _compute_covariance(posterior, parameters, expectation)
    estimate = SegmentEstimate(
        coefficients=parameters.coefficients,
        shares=np.exp(parameters.log_shares),
        customer_shares=customers.sum(axis=1) / customers.sum(),
        covariance=widen_covariance(posterior, optima, covariance, quantile),
        quantile=quantile,
        log_likelihood=float(expectation.log_likelihoods @ panel.weights),
        memberships=np.ascontiguousarray(expectation.memberships.T),
        offsets=offsets,
        centers=np.zeros_like(mean_purchases) if panel.has_outside_option else mean_purchases,
        held_out=held_out,
        notes=[],
    )
    return estimate._replace(notes=_build_notes(estimate, unit_information, names, candidates))


def _list_segment_counts(segments: int | Iterable[int] | str, panel: Panel, feature_count: int) -> list[int]:
    """Validate `segments` and return the candidate segment counts in ascending order."""
    # Fractional quantities may sum to less than 1 over several purchases.
    if max(panel.visits.sum(axis=1).max(), (panel.purchases > 0).sum(axis=1).max()) <= 1:
        raise UnidentifiedError("each person chose only once, so segments are not identified")
    max_supported_count = max(panel.person_count // SEGMENT_SELECTION.min_person_count, 1)
    if isinstance(segments, str):
        if segments != "auto":
            raise InputError(f"segments is {segments!r}, but must be a whole number, several, or 'auto'")
        max_count = min(SEGMENT_SELECTION.max_count, max_supported_count, max(MAX_PARAMETERS // feature_count, 1))
        candidates = list(range(1, max_count + 1))
    else:
        # One element beyond the limit suffices to reject a long range.
        listed = islice(segments, MAX_SEGMENTS + 1) if isinstance(segments, Iterable) else [segments]
        candidates = sorted({checks.check_count("segments", count, minimum=1) for count in listed})
    if not candidates:
        raise InputError("segments is empty, but must contain at least one segment count")
    max_count = candidates[-1]
    if max_count > MAX_SEGMENTS or max_count * feature_count > MAX_PARAMETERS:
        limit = f"{MAX_SEGMENTS} segments and {MAX_PARAMETERS:,} coefficients in total"
        raise InputError(
            f"segments is {max_count:,}, with {feature_count:,} coefficients each, but the limit is {limit}"
        )
    if max_count * max(panel.features.shape[0], panel.person_count * feature_count) > MAX_CELLS:
        raise InputError(
            f"segments is {max_count}, but segments * rows and segments * people * coefficients "
            f"must be at most {MAX_CELLS:,}"
        )
    if max_count > max_supported_count:
        raise UnidentifiedError(
            f"{panel.person_count:,} people are too few for {max_count} segments; "
            f"each needs {SEGMENT_SELECTION.min_person_count}"
        )
    return candidates


def _cross_validate_segment_count(
    panel: Panel, pooled: FloatArray, unit_information: FloatArray, candidates: list[int], rng: np.random.Generator
) -> tuple[int, dict[int, float]]:
    """Select the segment count by the one-standard-error rule, with k-fold cross-validation by person.

    Also return the validation log-likelihood of each count that was tried.
    """
    folds = rng.permutation(panel.person_count) % SEGMENT_SELECTION.fold_count
    splits = [
        (Posterior(panel.select_people(folds != fold), pooled, unit_information), panel.select_people(folds == fold))
        for fold in range(SEGMENT_SELECTION.fold_count)
    ]
    person_scores: dict[int, FloatArray] = {}
    for index, segment_count in enumerate(candidates):
        scores = []
        for training, validation in splits:
            # Refinement changes a validation score by far less than its standard error.
            optima = training.maximize_multistart(segment_count, SEGMENT_SELECTION.start_count, rng, refine=False)
            scores.append(validation.run_e_step(*optima[0]).log_likelihoods * validation.weights)
        person_scores[segment_count] = np.concatenate(scores)
        best = max(person_scores.values(), key=np.sum)
        chosen = next(count for count, values in person_scores.items() if _is_within_one_standard_error(best - values))
        if index - candidates.index(chosen) >= SEGMENT_SELECTION.max_non_improving_count:
            break
    return chosen, {count: float(values.sum()) for count, values in person_scores.items()}


def _is_within_one_standard_error(differences: FloatArray) -> bool:
    return bool(differences.sum() <= differences.std() * math.sqrt(differences.size))


def _compute_covariance(posterior: Posterior, parameters: ClassParameters, expectation: Expectation) -> FloatArray:
    """Compute the covariance of the coefficients and shares, cluster-robust by person.

    The variances are bounded below by the inverse of the observed information (Louis, 1982). The parameters are the
    coefficients and the log-shares relative to the first segment; the delta method converts the latter to shares.
    """
    panel = posterior.panel
    segment_count, feature_count = parameters.coefficients.shape
    shares = np.exp(parameters.log_shares)
    share_jacobian = (np.diag(shares) - np.outer(shares, shares))[:, 1:]
    blocks = posterior.compute_complete_information(parameters, expectation)
    information = block_diag(*blocks, panel.weights.sum() * share_jacobian[1:])
    share_columns = np.arange(parameters.coefficients.size, len(information))
    scores = np.zeros((panel.person_count, len(information)))
    for segment, members in enumerate(expectation.memberships):
        columns = np.append(segment * feature_count + np.arange(feature_count), share_columns)
        share_scores = np.tile((np.eye(segment_count)[segment] - shares)[1:], (panel.person_count, 1))
        class_scores = np.hstack([panel.compute_scores(expectation.probabilities[segment]), share_scores])
        information[np.ix_(columns, columns)] -= class_scores.T @ (class_scores * (members * panel.weights)[:, None])
        scores[:, columns] += members[:, None] * class_scores
    weighted = scores * panel.weights[:, None]
    root = compute_inverse_root(information + scores.T @ weighted)
    inverse = root @ root.T
    sandwich = inverse @ (weighted.T @ weighted) @ inverse * panel.person_count / max(panel.person_count - 1, 1)
    jacobian = block_diag(np.eye(parameters.coefficients.size), share_jacobian)
    return jacobian @ clip_variances(sandwich, np.diagonal(inverse)) @ jacobian.T


def _build_notes(
    estimate: SegmentEstimate, unit_information: FloatArray, names: Sequence[str], candidates: list[int]
) -> list[str]:
    segment_count = estimate.shares.size
    notes = []
    if estimate.held_out:
        tried = "; ".join(f"{count}: {score:,.1f}" for count, score in estimate.held_out.items())
        ending = ", the largest candidate" if segment_count == candidates[-1] else ""
        notes.append(f"chose {segment_count} segments{ending}, by cross-validated log-likelihood ({tried})")
    unit_errors = np.linalg.norm(compute_inverse_root(unit_information), axis=1)
    is_weakly_identified = estimate.standard_errors > LATENT_CLASS.max_error_ratio * unit_errors
    if is_weakly_identified.any() and segment_count > 1:
        segment, feature = np.argwhere(is_weakly_identified)[0]
        notes.append(
            f"{is_weakly_identified.sum():,} coefficients are weakly identified, "
            f"such as {names[feature]!r} in segment {segment + 1}: "
            "a segment may never or always choose it, or there may be too many segments"
        )
    return notes
