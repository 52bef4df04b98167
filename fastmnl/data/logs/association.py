"""Test whether the mix of items differs between the values of a categorical column."""

from statistics import NormalDist

import numpy as np

from fastmnl._utils.checks import IntArray
from fastmnl.data.options import COLUMN_ROLES

_MIN_EXPECTED_COUNT = 5
"""Cochran's rule for a chi-squared test."""
_MAX_CATEGORY_COUNT = 200


def has_item_association(items: IntArray, values: IntArray) -> bool:
    """Return whether the codes `items` and `values`, shape (row_count,), are dependent enough to change the weights.

    That is so if an item never occurs with a value despite a large expected count, or if Pearson's chi-squared test
    rejects independence and the total variation distance from it is not negligible.
    """
    if values.max() >= _MAX_CATEGORY_COUNT:
        return False
    items = _pool_rare_codes(items)
    shape = (int(items.max()) + 1, int(values.max()) + 1)
    observed = np.bincount(items * shape[1] + values, minlength=shape[0] * shape[1]).reshape(shape)
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / items.size
    is_tested = expected >= _MIN_EXPECTED_COUNT
    observed, expected = observed[is_tested], expected[is_tested]
    if not expected.size:
        return False
    if np.exp(-expected[observed == 0]).min(initial=1) * expected.size < COLUMN_ROLES.max_p_value:
        return True
    degrees = max(1, min(expected.size, (shape[0] - 1) * (shape[1] - 1)))
    statistic = ((observed - expected) ** 2 / expected).sum()
    # The Wilson-Hilferty transformation makes a chi-squared variable approximately normal.
    variance = 2 / (9 * degrees)
    z_score = ((statistic / degrees) ** (1 / 3) - 1 + variance) / variance**0.5
    sampling_deviation = np.sqrt(2 * expected / np.pi)
    distance = (np.abs(observed - expected) - sampling_deviation).sum() / (2 * items.size)
    return bool(z_score > -NormalDist().inv_cdf(COLUMN_ROLES.max_p_value) and distance > COLUMN_ROLES.min_distance)


def _pool_rare_codes(codes: IntArray) -> IntArray:
    """Number the codes by decreasing frequency, and merge those after the first `_MAX_CATEGORY_COUNT`."""
    ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return ranks.clip(max=_MAX_CATEGORY_COUNT)[codes]
