"""Partial pooling of exchangeable coefficients, in the normal approximation of a fit."""

from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray

_RELATIVE_DEVIATIONS = np.geomspace(1e-4, 1e2, 200)
"""The quadrature nodes of the prior's standard deviation, relative to that of the estimates."""


class Pooling(NamedTuple):
    """The posterior mean is `smoother @ estimates`, to whose covariance `prior_covariance` is added."""

    smoother: FloatArray
    prior_covariance: FloatArray


def pool_coefficients(estimates: FloatArray, variances: FloatArray) -> Pooling:
    """Assume a common normal prior, with flat hyperpriors on its mean and standard deviation.

    Covariances between the estimates are not used: those of a cluster-robust fit are too noisy to invert.
    """
    deviations = _RELATIVE_DEVIATIONS[:, None] * (estimates.std() or 1)
    precisions = 1 / (variances + deviations**2)
    shares = precisions / precisions.sum(axis=1, keepdims=True)
    residuals = estimates - (shares @ estimates)[:, None]
    log_masses = (np.log(precisions) - precisions * residuals**2).sum(axis=1) - np.log(precisions.sum(axis=1))
    log_masses = log_masses / 2 + np.log(deviations[:, 0])
    masses = np.exp(log_masses - np.logaddexp.reduce(log_masses))

    shrinkages = variances * precisions
    smoother = np.diag(1 - masses @ shrinkages) + shrinkages.T * masses @ shares
    # By the law of total variance, the uncertainty of the prior's deviation adds the variance of the means.
    spreads = estimates - shrinkages * residuals - smoother @ estimates
    residual_variances = masses @ (shrinkages * (1 - shrinkages)) * variances
    return Pooling(smoother, np.diag(residual_variances) + spreads.T * masses @ spreads)
