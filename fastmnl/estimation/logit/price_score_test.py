"""Score (Lagrange multiplier) test of a common price coefficient.

Price sensitivity per currency unit usually falls with price, so one coefficient may not fit all items.
"""

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.data.counts import sum_by_group
from fastmnl.estimation.covariance import Dependence, compute_cluster_robust_covariance
from fastmnl.estimation.linalg import build_csr_matrix, sum_column_squares
from fastmnl.estimation.logit.likelihood import ChoiceData
from fastmnl.estimation.options import PRICE


def find_price_heterogeneity(
    choices: ChoiceData, coefficients: FloatArray, items: IntArray, prices: FloatArray, dependence: Dependence
) -> IntArray:
    """Return the items whose residuals correlate with their prices, or none unless a Bonferroni test rejects.

    `items` and `prices` have shape (row_count,).
    """
    item_count = int(items.max()) + 1
    row_customers = np.repeat(choices.count_customers(), np.diff(choices.starts))
    expected = choices.compute_probabilities(coefficients) * row_customers
    item_totals = sum_by_group(items, expected, item_count).clip(1e-300)
    mean_prices = sum_by_group(items, expected * prices, item_count) / item_totals
    price_deviations = (prices - mean_prices[items]).round(9)
    scores = build_csr_matrix((choices.chosen - expected) * price_deviations, items, choices.starts, item_count)
    variances = sum_by_group(items, expected * price_deviations**2, item_count)
    clustered = compute_cluster_robust_covariance(scores, dependence, sum_column_squares)
    if clustered is not None:
        variances = np.maximum(variances, clustered.variance)
    z_scores = np.abs(scores.sum(axis=0)) / np.sqrt(variances.clip(1e-300))
    is_rejected = z_scores.max() > checks.compute_normal_quantile(1 - PRICE.familywise_error_rate / item_count)
    return np.flatnonzero((z_scores > PRICE.z_threshold) & is_rejected)
