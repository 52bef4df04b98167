"""Group long-format rows into choice sets, one per choice situation."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmnl._utils import checks
from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InputError


class ChoiceSets(NamedTuple):
    """Row ranges of the choice sets: after sorting by `order`, situation s has rows starts[s]:starts[s + 1]."""

    labels: NDArray[Any]
    starts: IntArray
    order: IntArray | None
    """The sorting permutation, or None if the rows are already sorted."""

    def get_per_situation(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        """Return one of `values`, shape (row_count,), per situation. Raise if the rows of a situation differ."""
        checks.check_same_length(name, values.size, "features", self.starts[-1])
        sorted_values = values if self.order is None else values[self.order]
        changes = sorted_values[1:] != sorted_values[:-1]
        changes[self.starts[1:-1] - 1] = False
        if changes.any():
            situation = np.searchsorted(self.starts, changes.argmax(), side="right") - 1
            raise InputError(f"{name} differs between the rows of situation {self.labels[situation]}")
        return sorted_values[self.starts[:-1]]


def group_choice_sets(situations: ArrayLike, row_count: int) -> ChoiceSets:
    """Group rows by label. Numeric labels are sorted; others keep their order of first appearance."""
    labels = _check_labels("situations", situations, "features", row_count)
    keys = labels if labels.dtype.kind in "biuf" else _encode_by_first_appearance(labels)
    order = None
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        labels = labels[order]
    starts = np.concatenate([[0], np.flatnonzero(keys[1:] != keys[:-1]) + 1, [row_count]])
    return ChoiceSets(labels[starts[:-1]], starts, order)


def encode_labels(name: str, values: ArrayLike, other_name: str, row_count: int) -> IntArray:
    """Return an integer code per label. `values` must have the `row_count` of the argument `other_name`."""
    labels = _check_labels(name, values, other_name, row_count)
    if labels.dtype.kind in "iub":
        return labels.astype(np.int64, copy=False)
    return (
        _encode_by_first_appearance(labels) if labels.dtype.kind == "O" else np.unique(labels, return_inverse=True)[1]
    )


def _check_labels(name: str, values: ArrayLike, other_name: str, row_count: int) -> NDArray[Any]:
    labels = np.asarray(values)
    if labels.ndim != 1:
        raise InputError(f"{name} must be a 1-D array, not shape {labels.shape}")
    checks.check_same_length(name, labels.size, other_name, row_count)
    if labels.dtype.kind in "Of":
        # Only NaN compares unequal to itself.
        is_present = (labels == labels) & (labels != None)  # noqa: E711
        checks.check_elements(name, labels, is_present, "a label")
    return labels


def _encode_by_first_appearance(labels: NDArray[Any]) -> IntArray:
    codes: dict[Any, int] = {}
    return np.array([codes.setdefault(label, len(codes)) for label in labels.tolist()])
