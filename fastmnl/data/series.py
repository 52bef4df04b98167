"""Pair pandas Series with each other, or with item names, by label. pandas is never imported."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InputError, TableError
from fastmnl.io.names import ABSENT, Names, build_index_pattern, format_label, mark_indices, resolve_items

_BY_POSITION = "to pair it by position, pass its .to_numpy()"


class Series(Protocol):
    """A pandas Series."""

    @property
    def iloc(self) -> object: ...


def get_labels(values: Any) -> Any:
    """Return the index of a Series or a frame, or None."""
    return values.index if hasattr(values, "iloc") else None


def is_default_index(labels: Any) -> bool:
    """Whether `labels` is the unnamed 0, 1, 2, ... that pandas gives to unlabeled data."""
    return may_be_row_numbers(labels) and np.array_equal(labels, np.arange(len(labels)))


def may_be_row_numbers(labels: Any) -> bool:
    """Whether `labels` are unnamed integers, as in a frame that was filtered or sorted."""
    return labels.name is None and labels.dtype.kind in "iu"


def align_series(first: Any, other: Any, name: str) -> Any:
    """Return `other` in the order of `first` if both are Series or frames, and otherwise unchanged.

    Labels that differ are an error, except for a default index that shares no label with the other at another position.
    Unequal lengths are left to the caller's check.
    """
    labels, other_labels = get_labels(first), get_labels(other)
    if labels is None or other_labels is None or len(labels) != len(other_labels) or other_labels.equals(labels):
        return other
    names, other_names = format_labels(labels), format_labels(other_labels)
    if names == other_names:
        return other
    order = _find_labels(other_names, names)
    if (order != ABSENT).all() and np.unique(order).size == order.size:
        return other.iloc[order]
    is_consistent = ((order == ABSENT) | (order == np.arange(order.size))).all()
    if is_consistent and (is_default_index(labels) or is_default_index(other_labels)):
        return other
    problem = f"has no label {names[order.argmin()]!r}" if ABSENT in order else "repeats labels, in another order"
    raise InputError(f"{name} {problem}, so it cannot be paired with the other arguments by label; {_BY_POSITION}")


def align_arguments(first: Any, **others: Any) -> list[Any]:
    """Return `first` and `others` in the order of the first Series among them. `first` takes that Series' labels."""
    if get_labels(first) is None:
        series = None
        for other in others.values():  # A generator would add a tenth to a small call with lists.
            if series is None and hasattr(other, "iloc") and other.ndim == 1:
                series = other
        if series is None or not hasattr(first, "__len__") or len(first) != len(series) or np.ndim(first) != 1:
            return [first, *others.values()]
        first = type(series)(first, index=series.index)
    return [first, *(align_series(first, other, name) for name, other in others.items())]


def align_to_names(names: Sequence[str], values: Any, argument: str, frame_index: Any = None) -> Any:
    """Return a Series as an array in the order of the items `names`, and anything else unchanged.

    Its labels are item names, or else row labels: those of `frame_index`, if the items came from a pandas frame.
    """
    labels = get_labels(values)
    if labels is None:
        return values
    is_positional = is_default_index(labels) and (frame_index is None or is_default_index(frame_index))
    if is_positional or (frame_index is not None and labels.equals(frame_index)):
        return values.to_numpy()
    label_names = format_labels(labels)
    if label_names == list(names):
        return values.to_numpy()
    by_name = _find_labels(label_names, names)
    orders = [by_name]
    if frame_index is not None and labels.names == frame_index.names:
        orders.append(_find_labels(label_names, format_labels(frame_index)))
    if not may_be_row_numbers(labels) or not is_default_index(labels):
        orders = [order for order in orders if ABSENT not in order]
    else:
        orders = [order for order in orders[1:] if ABSENT not in order] or [np.arange(len(labels))]
    if orders and labels.is_unique:
        if not np.array_equal(orders[0], orders[-1]) and may_be_row_numbers(labels):
            raise InputError(f"the labels of {argument} may be item names or row labels; convert names to text")
        return values.to_numpy()[orders[0]]
    if may_be_row_numbers(labels) and labels.is_monotonic_increasing and (by_name == ABSENT).all():
        return values.to_numpy()
    problem = f"has no label {names[int(by_name.argmin())]!r}" if ABSENT in by_name else "repeats labels"
    raise TableError(f"{argument} {problem}, so it cannot be paired with the items by name; {_BY_POSITION}")


def resolve_labeled_items(values: Any, items: Any, argument: str) -> Any:
    """Return the indices of `items` if `values` is a Series, whose labels are then item names. Else return `items`."""
    labels = get_labels(values)
    if labels is None or items is None or not labels.is_unique:
        return items
    return resolve_items(argument, items, len(labels), lambda: Names(format_labels(labels)))


def mark_labeled_indices(values: Any, indices: IntArray) -> IntArray:
    """Return `indices`, marked if `values` is a Series with a label that may be the index of another item."""
    labels = get_labels(values)
    if labels is None or labels.nlevels > 1 or is_default_index(labels):
        return indices
    if labels.dtype.kind in "iuf":
        return mark_indices(indices, ((labels >= 0) & (labels < len(labels))).any())
    return mark_indices(indices, labels.astype(str).str.match(build_index_pattern(len(labels))).any())


def get_label_names(values: Any) -> Names | None:
    """Return the labels of a Series as names, unless they repeat or are the default index."""
    labels = get_labels(values)
    return None if labels is None or is_default_index(labels) or not labels.is_unique else Names(format_labels(labels))


def format_labels(labels: Any) -> list[str]:
    return [format_label(label) for label in labels]


def _find_labels(labels: list[str], names: Sequence[str]) -> IntArray:
    """Return the index in `labels` of each of `names`, or ABSENT. A repeated label gives its last index."""
    indices = {label: index for index, label in enumerate(labels)}
    return np.array([*indices.values(), ABSENT])[Names(indices).find_indices(names)]
