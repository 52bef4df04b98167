"""Weights whose scale relative to the outside option is not identified, and their rejection by the solvers."""

from typing import Any

import numpy as np

from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.results import Result
from fastmnl._utils.typing import ByName


class Unscaled(np.ndarray):
    """Weights or utilities fitted to a purchase-only log. Only the ratios of the weights are identified."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # Users set the scale manually by arithmetic, so its result is a plain array.
        return np.asarray(array)[()]


def reject_unscaled(name: str, values: Any) -> Any:
    """Return `values`, or the weights of a fit. Raise if their scale is not identified."""
    if isinstance(values, ByName):
        raise InputTypeError(
            f"{name} is a {type(values).__name__}, which is indexed by item name; pass it with a catalog"
        )
    if isinstance(values, Result) and hasattr(values, "weights"):
        if callable(values.weights):
            raise InputTypeError(f"{name} is a fit of features; give its weights(features), or its demand(features)")
        if name != "weights":
            raise InputTypeError(f"{name} is a fit, which holds weights; it can only be passed as weights")
        values = values.weights
    if isinstance(values, Unscaled):
        raise InputError(
            f"{name} come from a log without no-purchases, so they have no scale; "
            "fit again with no_purchase_share= the share of customers who do not purchase"
        )
    return values
