"""Resolve the `model` argument of `fit_demand`."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_argument, format_option
from fastmnl.data.features import split_interaction
from fastmnl.data.logs.promotions import find_promotion_columns
from fastmnl.data.period_log import has_periods
from fastmnl.data.sales_log import SalesLog
from fastmnl.estimation.period.options import VALIDATION

_MODEL_ARGUMENTS = ("nests", "segments", "random_coefficients")
"""The arguments that each ask for another model."""
_SUPPORTED_ARGUMENTS = {
    "period": ("nests", "common_dissimilarity"),
    "mnl": ("segments", "price_by", "common_price"),
    "nested": ("nests", "common_dissimilarity", "price_by", "common_price"),
    "mixed": ("random_coefficients", "price_by", "common_price"),
}


class ModelRequest(NamedTuple):
    """The arguments of `fit_demand` that determine the model."""

    model: str
    segments: bool
    nests: Any
    common_dissimilarity: bool
    price_by: str | None
    common_price: bool
    random_coefficients: Any

    def check(self) -> None:
        """Reject the arguments that contradict each other."""
        models = ("auto", *_SUPPORTED_ARGUMENTS)
        if self.model not in models:
            raise InputError(f"model is {self.model!r}, but must be one of {', '.join(map(repr, models))}")
        for first, second in (("common_price", "price_by"), *combinations(_MODEL_ARGUMENTS, 2)):
            if {first, second} <= set(self._get_given_arguments()):
                raise InputError(f"give either {format_option(first)} or {format_option(second)}, not both")
        argument = format_argument("model", self.model)
        if self.nests is None and (self.model == "nested" or self.common_dissimilarity):
            cause = argument if self.model == "nested" else format_option("common_dissimilarity")
            raise InputError(f"{cause} requires {format_option('nests')}, which gives each item's nest")
        if self.model == "mixed" and self.random_coefficients is None:
            raise InputError(f"{argument} requires {format_option('random_coefficients')}, the features that vary")
        if self.model != "auto" and (names := self._find_unsupported_arguments(self.model)):
            raise InputError(
                f"{argument} has no {names[0]}; omit {format_option(names[0])} or {format_option('model')}"
            )

    def select_model(self, log: SalesLog, features: Sequence[str], categories: Sequence[str]) -> str:
        if self.model == "period" and not has_periods(log):
            raise InputError(
                f"{format_argument('model', 'period')} needs sales by date or period, which {log.source} does not have"
            )
        if self.model != "auto":
            return self.model
        if self.random_coefficients is not None:
            return "mixed"
        if (
            has_periods(log)
            and not self._find_unsupported_arguments("period")
            and _suits_period_model(log, features, categories)
        ):
            return "period"
        return "mnl" if self.nests is None else "nested"

    def _get_given_arguments(self) -> list[str]:
        return [name for name, value in self._asdict().items() if value is not None and value is not False][1:]

    def _find_unsupported_arguments(self, model: str) -> list[str]:
        return [name for name in self._get_given_arguments() if name not in _SUPPORTED_ARGUMENTS[model]]


def has_segments(segments: int | Iterable[int] | str) -> bool:
    return isinstance(segments, Iterable) or checks.check_count("segments", segments, minimum=1) > 1


def _suits_period_model(log: SalesLog, features: Sequence[str], categories: Sequence[str]) -> bool:
    """Attributes in place of the item ask for a logit, which can predict items that are not in the log."""
    rows = log.rows
    if any(len(split_interaction(rows, name)) > 1 for name in features):
        return False
    positions, categorical = ({rows.require_column(name) for name in names} for names in (features, categories))
    price = rows.find_column("price")
    if price not in positions - categorical or np.unique(np.asarray(log.periods)).size < VALIDATION.min_period_count:
        return False
    positions |= categorical
    return rows.find_column("item") in positions or positions <= {
        price,
        *map(rows.require_column, find_promotion_columns(log)),
    }
