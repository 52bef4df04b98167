"""The p-values and information criteria of a maximum-likelihood fit."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import special

from fastmnl._utils.checks import FloatArray, compute_normal_quantile
from fastmnl._utils.results import Columns

_NORMAL_TOLERANCE = 1e-8


class FitStatistics:
    """Provides `p_values`, `aic` and `bic` to a fit that implements the three private methods."""

    log_likelihood: float
    confidence: float
    quantile: float

    def _compute_t_statistics(self) -> FloatArray | None:
        raise NotImplementedError

    def _count_parameters(self) -> int:
        raise NotImplementedError

    def _count_observations(self) -> float | None:
        """Return the number of choices, or None if `log_likelihood` is a quasi-likelihood."""
        raise NotImplementedError

    @property
    def p_values(self) -> FloatArray | None:
        """The two-sided p-value of each estimate, from the same distribution as its confidence interval."""
        if (statistics := self._compute_t_statistics()) is None:
            return None
        if self.quantile < compute_normal_quantile(self.confidence) + _NORMAL_TOLERANCE:
            return 2 * special.ndtr(-np.abs(statistics))
        # The critical value determines the degrees of freedom, which saved fits do not store.
        degrees_of_freedom = special.stdtridf((1 + self.confidence) / 2, self.quantile)
        return 2 * special.stdtr(degrees_of_freedom, -np.abs(statistics))

    @property
    def aic(self) -> float | None:
        """Akaike's information criterion, 2 k - 2 log L, for k parameters. None for a quasi-likelihood."""
        return self._get_information_criteria().get("aic")

    @property
    def bic(self) -> float | None:
        """The Bayesian information criterion, k log(n) - 2 log L, for n choices. None for a quasi-likelihood."""
        return self._get_information_criteria().get("bic")

    def _get_information_criteria(self) -> dict[str, float]:
        if not (observation_count := self._count_observations()):
            return {}
        penalties = {"aic": 2, "bic": math.log(observation_count)}
        return {name: rate * self._count_parameters() - 2 * self.log_likelihood for name, rate in penalties.items()}

    def _add_p_values(self, table: Columns) -> dict[str, Any]:
        p_values = self.p_values
        return dict(table) if p_values is None else {**table, "p_value": p_values.ravel()}


def compute_t_statistics(differences: FloatArray, standard_errors: FloatArray) -> FloatArray:
    """Divide by the standard errors. A parameter that is held fixed, with a standard error of 0, gets NaN."""
    return np.divide(differences, standard_errors, np.full(differences.shape, np.nan), where=standard_errors > 0)


def compute_percentile_intervals(draws: ArrayLike, confidence: float) -> FloatArray:
    """Replace the last axis of `draws` by the bounds of its central interval, in single precision, ignoring NaN.

    It equals `np.nanquantile`, which is several times slower than a SIMD sort of contiguous rows.
    """
    ordered = np.array(draws, np.float32, order="C")
    ordered.sort()
    last = np.full((*ordered.shape[:-1], 1), ordered.shape[-1] - 1)
    if np.isnan(ordered[..., -1]).any():
        last = (last - np.isnan(ordered).sum(axis=-1, keepdims=True)).clip(0)
    positions = last * np.array([1 - confidence, 1 + confidence]) / 2
    below, above = (np.take_along_axis(ordered, bound(positions).astype(np.int64), -1) for bound in (np.floor, np.ceil))
    return below + (above - below) * (positions % 1)
