"""Widen the covariance of a latent-class logit to agree with the profile likelihood of its shares.

With few choices per person, a larger segment with a less extreme taste fits about as well as a smaller, more extreme
one. The likelihood then has a long, curved ridge, and often several maxima, which the curvature at one point misses.
"""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, logit

from fastmnl._utils.checks import FloatArray
from fastmnl.estimation.latent_class.em import ClassParameters, LocalOptimum, Posterior
from fastmnl.estimation.options import PROFILE

_MAX_SHARE_ERROR = 0.5
"""No variable in [0, 1] has a larger standard deviation."""


def widen_covariance(
    posterior: Posterior, optima: list[ClassParameters], covariance: FloatArray, quantile: float
) -> FloatArray:
    """Return the `covariance` of `optima[0]`, of its coefficients and then its shares, widened along the ridges.

    At each point of `_iter_plausible_points`, no parameter should be more standard errors from its estimate than
    `quantile`, or than the root of the point's deviance. The smallest multiple of the deviation's outer product that
    achieves this is added. For a quadratic log-likelihood, that multiple is 0.
    """
    segment_count = optima[0].log_shares.size
    if segment_count == 1:
        return covariance
    widened = covariance.copy()
    for point, root in _iter_plausible_points(posterior, optima, covariance, quantile):
        deviation = (point - _flatten(optima[0])) / max(root, quantile)
        ratios = np.diagonal(widened) / (deviation**2).clip(np.finfo(float).eps)
        widened += max(1 - ratios.min(), 0) * np.outer(deviation, deviation)
    scales = np.ones(len(widened))
    scales[-segment_count:] = (_MAX_SHARE_ERROR / np.sqrt(np.diagonal(widened)[-segment_count:])).clip(max=1)
    return widened * scales * scales[:, None]


def _iter_plausible_points(
    posterior: Posterior, optima: list[ClassParameters], covariance: FloatArray, quantile: float
) -> Iterator[tuple[FloatArray, float]]:
    """Yield points on each share's profile and the other local maxima, each with the root of its deviance."""
    estimate, panel = optima[0], posterior.panel
    segment_count, maximum = estimate.log_shares.size, posterior.compute_objective(estimate)
    # Kish's design effect scales the deviance of a weighted likelihood.
    design_effect = panel.weights @ panel.weights / panel.weights.sum()
    max_root = PROFILE.reach * quantile

    def compute_root(objective: float) -> float:
        return math.sqrt(2 * max(maximum - objective, 0) / design_effect)

    # With two segments, one share determines the other.
    for segment, sign in product(range(1 if segment_count == 2 else segment_count), (-1, 1)):
        index = estimate.coefficients.size + segment
        tangent = sign * quantile * covariance[index] / math.sqrt(covariance[index, index])
        for optimum in _iter_profile(posterior, estimate, segment, tangent):
            yield _flatten(optimum.parameters), (root := compute_root(optimum.objective))
            if root > max_root:
                break
    memberships = panel.run_e_step(*estimate).memberships
    for other in optima[1:]:
        if (root := compute_root(posterior.compute_objective(other))) < max_root:
            # The labels are those that give the most people the same segment.
            overlaps = memberships @ panel.run_e_step(*other).memberships.T
            yield _flatten(other.select_segments(linear_sum_assignment(overlaps, maximize=True)[1])), root


def _iter_profile(
    posterior: Posterior, estimate: ClassParameters, segment: int, tangent: FloatArray
) -> Iterator[LocalOptimum]:
    """Yield the maxima at successive shares of `segment`, by predictor-corrector continuation, until one is empty.

    `tangent` is the first step, in the order of `_flatten`.
    """
    shape, point = estimate.coefficients.shape, _flatten(estimate)
    index, min_share = estimate.coefficients.size + segment, 1 / posterior.panel.person_count
    for _ in range(PROFILE.max_step_count):
        share = point[index].clip(min_share, 1 - min_share)
        log_odds_step = np.clip(tangent[index] / (share * (1 - share)), -PROFILE.max_step, PROFILE.max_step)
        next_share = expit(logit(share) + log_odds_step).clip(min_share, 1 - min_share)
        if (next_share - point[index]) * tangent[index] <= 0:
            break
        coefficients, shares = np.split(point + tangent * (next_share - point[index]) / tangent[index], [-shape[0]])
        shares = shares.clip(point[-shape[0] :] / math.exp(PROFILE.max_step))
        shares *= (1 - next_share) / np.delete(shares, segment).sum()
        shares[segment] = next_share
        # Where the information matrix is nearly singular, the tangent's coefficients are a poor start.
        starts = [ClassParameters(each.reshape(shape), np.log(shares)) for each in (coefficients, point[: -shape[0]])]
        optimum = posterior.maximize_at_share(max(starts, key=posterior.compute_objective), segment)
        yield optimum
        point, tangent = _flatten(optimum.parameters), _flatten(optimum.parameters) - point


def _flatten(parameters: ClassParameters) -> FloatArray:
    return np.append(parameters.coefficients, np.exp(parameters.log_shares))
