"""Compute the log-likelihood of a conditional logit with sparse features, such as item dummies."""

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.estimation.linalg import scale_rows, sum_rows_by_offer
from fastmnl.estimation.logit.information import LowRankInformation, SparseInformation
from fastmnl.estimation.logit.likelihood import ChoiceData, DenseLikelihood, LikelihoodDerivatives
from fastmnl.estimation.probabilities import compute_choice_probabilities

_MIN_LOW_RANK_FEATURES = 300
"""With fewer features, a dense solve is as fast."""
_MIN_FEATURES_PER_SITUATION = 2


class SparseLikelihood:
    """The equivalent of `DenseLikelihood`, in time that scales with the number of nonzero features."""

    variation_tolerance = 1e-7
    """Larger than for dense features, because these are not centered and incur more rounding error."""

    def __init__(self, choices: ChoiceData) -> None:
        self.choices = choices
        self._customers = choices.count_customers()
        self._row_customers = np.repeat(self._customers, np.diff(choices.starts))
        self._sqrt_row_customers = np.sqrt(self._row_customers)
        feature_count = choices.features.shape[1]
        is_low_rank = feature_count >= max(_MIN_LOW_RANK_FEATURES, _MIN_FEATURES_PER_SITUATION * self._customers.size)
        self._information_type = LowRankInformation if is_low_rank else SparseInformation

    def evaluate(self, coefficients: FloatArray, *, with_scores: bool = False) -> LikelihoodDerivatives:
        """Evaluate the log-likelihood and its derivatives at `coefficients`."""
        features, starts, chosen, _ = self.choices
        utilities = features @ coefficients
        probabilities, log_sums = compute_choice_probabilities(
            utilities, starts, has_outside_option=self.choices.has_outside_option
        )
        expected = probabilities * self._row_customers
        residuals = chosen - expected
        information = self._information_type(
            rows=scale_rows(features, np.sqrt(expected)),
            means=sum_rows_by_offer(features, probabilities * self._sqrt_row_customers, starts),
        )
        return LikelihoodDerivatives(
            log_likelihood=float(np.einsum("i,i", chosen, utilities) - np.einsum("i,i", self._customers, log_sums)),
            gradient=residuals @ features,
            information=information,
            scores=sum_rows_by_offer(features, residuals, starts) if with_scores else None,
        )


def build_likelihood(choices: ChoiceData, threads: int) -> DenseLikelihood | SparseLikelihood:
    return DenseLikelihood(choices, threads) if isinstance(choices.features, np.ndarray) else SparseLikelihood(choices)
