"""Resolve items that are given by name or by index, for experiments and markets."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl.data.series import align_series, align_to_names, get_labels, is_default_index, may_be_row_numbers
from fastmnl.io.names import Names, contains_names, mark_indices, resolve_integers


def check_names(names: Iterable[Any] | None, item_count: int) -> Names | None:
    if names is None:
        return None
    checked = Names(names)
    checks.check_same_length("names", len(checked), "revenues", item_count)
    return checked


def resolve_indices(argument: str, items: Any, names: Names | None, item_count: int) -> IntArray:
    """Return the indices of `items`, in order. Raise InputError on a duplicate."""
    if not contains_names(items):
        if names is not None:
            items = resolve_integers(argument, items, item_count, names.find_indices, names.has_collisions)
        return checks.check_indices(argument, items, item_count)
    if names is None:
        raise InputTypeError(f"{argument} holds names, but the items have none; pass indices, or construct with names=")
    indices = names.require_indices(argument, items)
    ordered = np.sort(indices)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if repeated.size:
        raise InputError(f"{argument} holds {names.get_names(repeated)[0]!r} twice")
    return indices


def mark_items(indices: IntArray, names: Names | None) -> IntArray:
    """Return `indices` in a form that `resolve_item_indices` accepts, even if `names` are integers."""
    return mark_indices(indices, names is not None and names.has_collisions)


def align_to_items(argument: str, values: Any, items: Any, indices: IntArray, names: Names | None) -> Any:
    """Return a Series in the order of `items`, which resolved to `indices`, and anything else unchanged."""
    if get_labels(values) is None:
        return values
    item_names = [str(index) for index in indices.tolist()] if names is None else names.get_names(indices)
    return align_to_names(item_names, values, argument, get_labels(items))


def as_mapping(values: Any) -> Mapping[Any, Any] | None:
    """Return a dict, or a pandas Series labeled by names, as a mapping by item. Return None for other values."""
    if type(values) is np.ndarray or type(values) is list:
        return None
    if isinstance(values, Mapping):
        return values
    if getattr(values, "ndim", 0) == 1 and hasattr(values, "loc") and not may_be_row_numbers(values.index):
        if not values.index.is_unique:
            raise InputError(f"the label {values.index[values.index.duplicated()][0]!r} is given twice")
        return dict(values.items())
    return None


def read_report(items: Any, purchases: Any, names: Names | None, item_count: int) -> tuple[IntArray, IntArray]:
    """Return the item indices and purchase counts of one offer. `purchases` is a sequence or a mapping."""
    offered = resolve_indices("items", items, names, item_count)
    labels = get_labels(purchases)
    if labels is not None and may_be_row_numbers(labels):
        if get_labels(items) is not None:
            purchases = align_series(items, purchases, "purchases").to_numpy()
        elif not is_default_index(labels):
            purchases = align_to_items("purchases", purchases, items, offered, names)
    elif labels is not None and labels.equals(get_labels(items)):
        purchases = purchases.to_numpy()
    by_item = as_mapping(purchases)
    if by_item is None:
        if isinstance(items, set | frozenset) and contains_names(items):
            raise InputTypeError("a set of names has no order; give purchases as a dict from names to counts")
        return offered, _check_purchase_counts(purchases)

    purchased_items = resolve_indices("purchases", list(by_item), names, item_count).tolist()
    positions = {item: position for position, item in enumerate(offered.tolist())}
    for key, item in zip(by_item, purchased_items, strict=True):
        if item not in positions:
            raise InputError(f"purchases holds {key!r}, which is not among the offered items")
    counts = np.zeros(offered.size, np.int64)
    counts[[positions[item] for item in purchased_items]] = _check_purchase_counts(list(by_item.values()))
    return offered, counts


def _check_purchase_counts(purchases: Any) -> IntArray:
    """Validate one offer's counts. For so few values, Python's `min` is faster than a NumPy reduction."""
    counts = checks.check_integers("purchases", purchases, minimum=None)
    if min(counts.tolist(), default=0) < 0:
        checks.check_integers("purchases", counts)
    return counts
