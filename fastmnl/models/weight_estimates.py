"""Estimated preference weights with their standard errors: the input of the correction for selection bias."""

from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.io import columns
lazy from fastmnl.data.catalog import Catalog


class WeightEstimates(NamedTuple):
    """Arrays of shape (item_count,). Adding log(c) with the model's `shift_utilities` multiplies a weight by c."""

    weights: FloatArray
    """0 for an item without sales."""
    standard_errors: FloatArray
    """Each weight times the standard error of its logarithm. Infinite for an item that was never offered.

    For a weight of 0, the weight that one sale would give, or 0 if that is unknown.
    """
    is_posterior: bool = False
    """Whether the log-weights are the means of a normal posterior, which must not be shrunk again."""


def parse_weight_estimates(catalog: Catalog) -> WeightEstimates | None:
    """Return the columns weight and standard_error, or None if one is missing."""
    weight_index, error_index = catalog.rows.find_column("weight"), catalog.table.find_column(columns.STANDARD_ERROR)
    if weight_index is None or error_index is None:
        return None
    is_finite = ~catalog.table.find_rows_named(error_index, "inf")
    errors = np.full(len(catalog), np.inf)
    errors[is_finite] = catalog.table.filter_rows(is_finite).read_numbers(error_index, minimum=0, blank=np.inf)
    return WeightEstimates(catalog.table.read_numbers(weight_index), errors)
