"""The candidates of one request, and the arguments that have one value for each of them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl.data.series import format_labels, get_labels, is_default_index, may_be_row_numbers
from fastmnl.optimization.serving.item_index import as_sequence
from fastmnl.optimization.weights import check_preferences, get_preferences_name, resolve_preferences


class Candidates:
    """Select the values of the candidates that are known and available. `is_kept` marks those, or is None for all.

    `source` is the argument `candidates`, or None for the whole catalog, whose Series `align_to_catalog` orders.
    """

    def __init__(
        self, source: Any, items: IntArray, is_kept: BoolArray | None, align_to_catalog: Callable[[str, Any], Any]
    ) -> None:
        self._source = source
        self._align_to_catalog = align_to_catalog
        self.count = items.size
        self.is_kept = is_kept
        self.items = items if is_kept is None else items[is_kept]

    def select_preferences(self, weights: Any, utilities: Any) -> tuple[Any, bool]:
        """Return the kept weights or utilities, and whether they are utilities."""
        name = get_preferences_name(utilities is not None)
        preferences, are_utilities = resolve_preferences(self._align(name, weights), self._align(name, utilities))
        selected = self._select(name, preferences)
        if self.is_kept is not None:
            # A later error would name an index among the kept candidates, not among the caller's.
            check_preferences(np.where(self.is_kept, preferences, 0), are_utilities)
        return selected, are_utilities

    def select_revenues(self, revenues: Any) -> Any:
        values = checks.check_numeric("revenues", self._align("revenues", revenues))
        selected = self._select("revenues", values)
        checks.check_finite("revenues", values if self.is_kept is None else np.where(self.is_kept, values, 0))
        return np.ascontiguousarray(selected, np.float64)

    def select_features(self, features: Any) -> dict[str, Any]:
        if not (type(features) is dict or isinstance(features, Mapping) or hasattr(features, "columns")):
            raise InputTypeError(f"item_features is a {type(features).__name__}, but must be a dict of columns")
        selected = {}
        for column_name in getattr(features, "columns", features):
            name = f"item_features[{column_name!r}]"
            values = np.asarray(self._align(name, features[column_name]))
            if values.ndim != 1:
                raise InputError(f"{name} must have one value per candidate, not the shape {values.shape}")
            selected[column_name] = self._select(name, values)
        return selected

    def _align(self, name: str, values: Any) -> Any:
        if not hasattr(values, "iloc"):
            return values
        if self._source is None:
            return self._align_to_catalog(name, values)
        return _align_to_candidates(name, values, self._source)

    def _select(self, name: str, values: Any) -> Any:
        checks.check_same_length(name, len(values), "revenues" if self._source is None else "candidates", self.count)
        return values if self.is_kept is None else values[self.is_kept]


def _align_to_candidates(name: str, values: Any, candidates: Any) -> Any:
    """Return a Series in the order of `candidates` if it is labeled by them, and anything else unchanged."""
    labels = get_labels(values)
    if labels is None or is_default_index(labels) or len(labels) != len(candidates):
        return values
    candidate_labels = get_labels(candidates)
    names, expected = format_labels(labels), format_labels(as_sequence(candidates))
    if names == expected or (candidate_labels is not None and labels.equals(candidate_labels)):
        return values
    if candidate_labels is not None and set(format_labels(candidate_labels)) == set(names):
        expected = format_labels(candidate_labels)
    index_by_label = dict(zip(names, range(len(names)), strict=True))
    if len(index_by_label) == len(names) and index_by_label.keys() == set(expected):
        return values.iloc[[index_by_label[label] for label in expected]]
    if may_be_row_numbers(labels) and index_by_label.keys().isdisjoint(expected):
        return values
    raise InputError(f"the labels of {name} differ from candidates; to pair them by position, pass its .to_numpy()")
