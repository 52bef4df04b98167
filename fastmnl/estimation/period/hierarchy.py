"""The two-level linear model of one Newton step: shared coefficients, and each item's deviations from them."""

from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.models.period.terms import LEVEL


class NormalPrior(NamedTuple):
    means: FloatArray
    precisions: FloatArray


class ItemSystem:
    """Normal equations whose item blocks are eliminated (a Schur complement), in time linear in the items.

    An item's regressors are its terms, which have deviations, followed by columns that have none. The shared
    coefficients are those of the regressors, followed by those of `attributes`, which predict an item's level.
    """

    def __init__(
        self, information: FloatArray, gradients: FloatArray, attributes: FloatArray, item_precisions: FloatArray
    ) -> None:
        """`information` and `gradients` are from `sum_normal_equations`."""
        self.information = information
        self.gradients = gradients
        self.attributes = attributes
        self.item_precisions = item_precisions
        self.term_count = count = item_precisions.size
        self.item_covariances = np.linalg.inv(self.information[:, :count, :count] + np.diag(item_precisions))
        self.regressions = self.item_covariances @ self.information[:, :count]
        """By how much an item's deviations fall when the coefficients of its regressors rise."""
        # Only the sum of the items' Schur complements is needed, and each one's row for the level.
        width = information.shape[1]
        total = information.sum(axis=0)
        total -= information[:, :count].reshape(-1, width).T @ self.regressions.reshape(-1, width)
        by_level = information[:, LEVEL] - np.vecmat(information[:, LEVEL, :count], self.regressions)
        by_attribute = attributes.T @ by_level
        self.shared_information = np.block(
            [[total, by_attribute.T], [by_attribute, attributes.T * by_level[:, LEVEL] @ attributes]]
        )

    def solve(
        self, shared: FloatArray, deviations: FloatArray, prior: NormalPrior, bounds: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the Newton steps of `shared` and `deviations`. `bounds` has a row of minima and a row of maxima."""
        gradients = self.gradients.sum(axis=1)
        gradients[:, : self.term_count] -= self.item_precisions * deviations
        gradient = self._reduce(gradients[:, None], deviations)[0] - prior.precisions * (shared - prior.means)
        matrix = self.shared_information + np.diag(prior.precisions)
        step = np.zeros(shared.size)
        is_free = bounds[0] < bounds[1]
        while True:
            right_side = gradient[is_free] - matrix[is_free][:, ~is_free] @ step[~is_free]
            step[is_free] = np.linalg.solve(matrix[is_free][:, is_free], right_side)
            feasible = step.clip(*(bounds - shared))
            if (feasible == step)[is_free].all():
                break
            is_free &= feasible == step
            step = feasible
        item_steps = np.matvec(self.item_covariances, gradients[:, : self.term_count])
        return step, item_steps - np.matvec(self.regressions, expand_by_item(step, self.attributes))

    def _reduce(self, gradients: FloatArray, deviations: FloatArray | None = None) -> FloatArray:
        """Return the gradient by the shared coefficients in each block, with the deviations at their optimum."""
        reduced = gradients - gradients[:, :, : self.term_count] @ self.regressions
        if deviations is not None:
            reduced[:, 0, : self.term_count] += self.item_precisions * deviations
        return np.hstack([reduced.sum(axis=0), reduced[:, :, LEVEL].T @ self.attributes])

    def compute_design_effects(self) -> FloatArray:
        """Return the factor by which dependence within an item and a block inflates the variance of each deviation."""
        count, block_count = self.term_count, self.gradients.shape[1]
        robust = ((self._center_gradients()[:, :, :count] @ self.item_covariances) ** 2).sum(axis=(0, 1))
        nominal = np.einsum("ikl,ilk->k", self.regressions[:, :, :count], self.item_covariances)
        return (robust / nominal.clip(1e-300) * block_count / max(block_count - 1, 1)).clip(1)

    def compute_effective_counts(self, prior: NormalPrior) -> FloatArray:
        """Return the number of deviations of each term that the data determine (MacKay, 1992)."""
        covariance = np.linalg.inv(self.shared_information + np.diag(prior.precisions))
        width = self.information.shape[1]
        variances = np.einsum("ikk->k", self.item_covariances)
        variances = variances + (self.regressions @ covariance[:width, :width] * self.regressions).sum(axis=(0, 2))
        return (len(self.attributes) - variances * self.item_precisions).clip(0)

    def compute_shared_covariance(self, prior: NormalPrior, design_effects: FloatArray) -> FloatArray:
        """Return the posterior covariance, raised in each direction to the one that is clustered by block."""
        inverse = np.linalg.inv(self.shared_information + np.diag(prior.precisions))
        factor = np.sqrt(design_effects)[:, None] * np.linalg.cholesky(inverse)
        influences = np.linalg.solve(factor, inverse @ self._reduce(self._center_gradients()).T)
        ratios, axes = np.linalg.eigh(influences @ influences.T)
        factor = factor @ axes * np.sqrt(ratios.clip(1))
        return factor @ factor.T

    def _center_gradients(self) -> FloatArray:
        """Remove the part of the gradients that balances the prior."""
        return self.gradients - self.gradients.mean(axis=1, keepdims=True)


def expand_by_item(shared: FloatArray, attributes: FloatArray) -> FloatArray:
    """Return each item's prior mean of the coefficients of its regressors, shape (item_count, regressor_count)."""
    width = shared.size - attributes.shape[1]
    means = np.tile(shared[:width], (len(attributes), 1))
    means[:, LEVEL] += attributes @ shared[width:]
    return means
