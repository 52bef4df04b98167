"""The distribution of a mixed logit's coefficients over the population."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.io.state.schema import Key

MAX_LOG_COEFFICIENT = 100.0
"""The logarithm of a lognormal coefficient is clipped to this magnitude, so that products of two stay finite."""
_COMPLEX_STEP = 1e-30


class MixingDistribution(NamedTuple):
    """A family of distributions. A latent vector is locations + L z, where z is standard normal and L lower triangular.

    A coefficient equals its latent value, or if it is lognormal, its sign times the exponential of that value.
    The parameters are the locations of all coefficients, followed by the free elements of L in row-major order.
    """

    random_indices: Annotated[IntArray, Key("random_indices")]
    """The coefficients that vary, in ascending order: the rows of L."""
    signs: Annotated[FloatArray, Key("signs")]
    """Shape (coefficient_count,): 1 or -1 for a lognormal coefficient, and otherwise 0."""
    is_correlated: Annotated[bool, Key("correlated")]
    """Whether L has elements below its diagonal."""

    @property
    def factor_indices(self) -> tuple[IntArray, ...]:
        """The rows and the columns of the free elements of L."""
        size = self.random_indices.size
        return np.tril_indices(size) if self.is_correlated else np.diag_indices(size)

    @property
    def targets(self) -> IntArray:
        """Per parameter, the index of the coefficient that it affects."""
        return np.append(np.arange(self.signs.size), self.random_indices[self.factor_indices[0]])

    @property
    def sources(self) -> IntArray:
        """Per parameter, the index of the element of (1, z) that it multiplies."""
        return np.append(np.zeros(self.signs.size, np.int64), self.factor_indices[1] + 1)

    def build_factor(self, parameters: Any) -> Any:
        """Return L, shape (random_count, random_count)."""
        factor = np.zeros((self.random_indices.size,) * 2, parameters.dtype)
        factor[self.factor_indices] = parameters[self.signs.size :]
        return factor

    def compute_coefficients(self, parameters: FloatArray, normals: FloatArray) -> FloatArray:
        """Map `normals`, shape (draw_count, random_count), to coefficients, shape (draw_count, coefficient_count)."""
        values = np.tile(parameters[: self.signs.size], (len(normals), 1))
        values[:, self.random_indices] += normals @ self.build_factor(parameters).T
        (lognormal,) = self.signs.nonzero()
        logarithms = values[:, lognormal].clip(-MAX_LOG_COEFFICIENT, MAX_LOG_COEFFICIENT)
        values[:, lognormal] = self.signs[lognormal] * np.exp(logarithms)
        return values

    def compute_medians(self, parameters: FloatArray) -> FloatArray:
        return self.compute_coefficients(parameters, np.zeros((1, self.random_indices.size)))[0]

    def compute_derivatives(self, parameters: FloatArray, normals: FloatArray) -> FloatArray:
        """Return the derivative of each parameter's target coefficient, shape (draw_count, parameter_count)."""
        slopes = np.where(self.signs, self.compute_coefficients(parameters, normals), 1)
        return slopes[:, self.targets] * np.column_stack([np.ones(len(normals)), normals])[:, self.sources]

    def normalize_signs(self, parameters: FloatArray) -> FloatArray:
        """Negate each column of L whose diagonal element is negative, which leaves the distribution unchanged."""
        is_negated = np.append(False, np.diagonal(self.build_factor(parameters)) < 0)
        return np.where(is_negated[self.sources], -parameters, parameters)

    def get_moment_names(self, names: list[str]) -> list[str]:
        """Return the names of `compute_moments`, given the `names` of the coefficients."""
        random_names = [names[index] for index in self.random_indices]
        pairs = zip(*self._get_correlated_pairs(), strict=True)
        correlations = [f"correlation({random_names[column]}, {random_names[row]})" for row, column in pairs]
        return [*names, *(f"sd({name})" for name in random_names), *correlations]

    def compute_moments(self, parameters: Any) -> Any:
        """Return the coefficients' means, the random ones' standard deviations, and their correlations."""
        factor = self.build_factor(parameters)
        covariance, means = factor @ factor.T, parameters[: self.signs.size].copy()
        (rows,) = self.signs[self.random_indices].nonzero()
        lognormal, block = self.random_indices[rows], np.ix_(rows, rows)
        means[lognormal] = self.signs[lognormal] * np.exp(means[lognormal] + np.diagonal(covariance)[rows] / 2)
        covariance[block] = np.expm1(covariance[block])
        scales = np.where(self.signs, means, 1)[self.random_indices]
        covariance *= np.outer(scales, scales)
        deviations = np.sqrt(np.diagonal(covariance))
        correlations = (covariance / np.outer(deviations, deviations))[self._get_correlated_pairs()]
        return np.concatenate([means, deviations, correlations])

    def compute_moment_jacobian(self, parameters: FloatArray) -> FloatArray:
        """Differentiate `compute_moments` by the complex-step method, which is exact to rounding."""
        points = parameters + 1j * _COMPLEX_STEP * np.eye(parameters.size)
        return np.column_stack([self.compute_moments(point).imag for point in points]) / _COMPLEX_STEP

    def _get_correlated_pairs(self) -> tuple[IntArray, ...]:
        return np.tril_indices(self.random_indices.size if self.is_correlated else 0, -1)
