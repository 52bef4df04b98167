"""Linear constraints on the assortment: the public `Rule` and its validated array form."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError, InputError, InputTypeError
from fastmnl.data.series import align_series

FEASIBILITY_TOLERANCE = 1e-9
"""The fraction of a limit by which a total may violate it."""


@dataclass(frozen=True, eq=False)
class Rule:
    """A linear (knapsack or covering) constraint: at_least <= sum of `amounts` over the assortment <= at_most.

    `optimize` takes a list of them. The relative feasibility tolerance is 1e-9, so 0.1 + 0.2 satisfies a limit of 0.3.

    Parameters
    ----------
    amounts : array, shape (item_count,). The coefficients, such as widths, or True for the items to count. They may be
        negative. With a catalog, also a column name. None counts every item.
    at_most, at_least : the upper and lower bounds; pass one or both. With `per`, one number for all groups, a dict by
        group where the key None sets the default, or an array indexed by group number.
    per : a group label per item, or with a catalog a column name. The constraint then applies within each group.
    name : the name of the rule in error messages.

    Examples
    --------
    >>> revenues, weights = [10, 9, 8], [1, 1, 1]
    >>> fastmnl.optimize(revenues, weights, rules=[fastmnl.Rule([60, 70, 50], at_most=120)])
    Assortment(items=[0, 2], revenue=6)
    >>> fastmnl.optimize(revenues, weights, 2, rules=[fastmnl.Rule(per=["big", "big", "own"], at_least={"own": 1})])
    Assortment(items=[0, 2], revenue=6)
    """

    amounts: ArrayLike | None = None
    _: KW_ONLY
    at_most: ArrayLike | Mapping[Any, float] | None = None
    at_least: ArrayLike | Mapping[Any, float] | None = None
    per: ArrayLike | Grouping | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.at_most is None and self.at_least is None:
            raise InputError("a Rule needs at_most, at_least or both")
        if self.per is None:
            low = _check_limit("at_least", self.at_least, -math.inf)
            high = _check_limit("at_most", self.at_most, math.inf)
            if _are_contradictory(low, high):
                raise InfeasibleError(f"{self.name or 'a Rule'} requires at least {low:g} and at most {high:g}")


class CheckedRule(NamedTuple):
    """A rule that is validated for a known number of items. A rule without `per` has one group."""

    name: str
    amounts: NDArray[Any]  # shape (item_count,): floats, or a mask, which may be the caller's array
    groups: IntArray | None  # shape (item_count,)
    labels: Sequence[Any]  # shape (group_count,), or empty without `per`
    at_least: FloatArray  # shape (group_count,)
    at_most: FloatArray  # shape (group_count,)

    @property
    def is_count(self) -> bool:
        """Whether the rule limits a number of items."""
        return self.amounts.dtype.kind == "b"


def round_limits(limits: FloatArray) -> FloatArray:
    """Round the lower and upper `limits`, shape (2, row_count), inward to the integers that are within tolerance."""
    directions = np.array([[-1.0], [1.0]])
    return directions * np.floor(directions * limits + FEASIBILITY_TOLERANCE * np.maximum(np.abs(limits), 1))


def as_rule_list(rules: Any) -> list[Rule]:
    """Return the argument `rules`, which may be None or a single `Rule`, as a list."""
    if rules is None or isinstance(rules, Rule):
        return [] if rules is None else [rules]
    if isinstance(rules, str | Mapping) or not hasattr(rules, "__iter__"):
        raise InputTypeError(f"rules is a {type(rules).__name__}, but must be a list of Rule")
    rule_list = list(rules)
    for index, rule in enumerate(rule_list):
        if not isinstance(rule, Rule):
            raise InputTypeError(f"rules[{index}] is a {type(rule).__name__}, but must be a Rule")
    return rule_list


def check_rules(rules: Any, revenues: Any) -> list[CheckedRule]:
    """Validate each rule against `revenues`, with which Series are aligned by label."""
    rule_list = as_rule_list(rules)
    return [_check_rule(rule, rule.name or f"rules[{index}]", revenues) for index, rule in enumerate(rule_list)]


def _check_rule(rule: Rule, name: str, revenues: Any) -> CheckedRule:
    item_count = len(revenues)
    for column_name in (rule.amounts, rule.per):
        if isinstance(column_name, str):
            raise InputTypeError(
                f"{name} names the column {column_name!r}, but the items came as arrays, not a catalog"
            )
    values = np.ones(item_count, np.bool_) if rule.amounts is None else rule.amounts
    amounts = _check_amounts(f"{name}.amounts", align_series(revenues, values, f"{name}.amounts"))
    checks.check_same_length(f"{name}.amounts", amounts.size, "revenues", item_count)
    if rule.per is None:
        at_least = np.array([_check_limit("at_least", rule.at_least, -math.inf)])
        at_most = np.array([_check_limit("at_most", rule.at_most, math.inf)])
        return CheckedRule(name, amounts, None, (), at_least, at_most)

    labels, groups = _encode_groups(f"{name}.per", align_series(revenues, rule.per, f"{name}.per"), item_count)
    at_least = _check_group_limits(f"{name}.at_least", rule.at_least, labels, -math.inf)
    at_most = _check_group_limits(f"{name}.at_most", rule.at_most, labels, math.inf)
    if (is_contradictory := _are_contradictory(at_least, at_most)).any():
        group = int(is_contradictory.argmax())
        bounds = f"at least {at_least[group]:g} and at most {at_most[group]:g}"
        raise InfeasibleError(f"{name} requires {bounds} in the group {labels[group]!r}")
    return CheckedRule(name, amounts, groups, labels, at_least, at_most)


def _check_amounts(name: str, values: Any) -> NDArray[Any]:
    """Return a mask if all `values` are 0 or 1, and otherwise floats. A boolean array is not copied."""
    array = checks.check_numeric(name, values)
    if array.dtype.kind == "b":
        return array
    if array.size and array[0] in (0, 1) and np.array_equal(mask := array != 0, array):
        return mask
    return checks.check_finite(name, array)


def _are_contradictory(at_least: Any, at_most: Any) -> Any:
    """Return whether `at_least` exceeds `at_most` by more than the tolerance, elementwise for arrays."""
    return at_least - at_most > FEASIBILITY_TOLERANCE * abs(at_most)


class Grouping(NamedTuple):
    """Integer-coded groups, such as those of a catalog column. It is a valid `per` of a `Rule`."""

    labels: list[Any]
    groups: IntArray


def _encode_groups(name: str, per: Any, item_count: int) -> Grouping:
    if isinstance(per, Grouping):
        return per
    values = np.asarray(per)
    if values.ndim != 1:
        raise InputError(f"{name} must hold a label for each item, not have the shape {values.shape}")
    checks.check_same_length(name, values.size, "revenues", item_count)
    checks.check_elements(name, values, values == values, "a label")
    try:
        labels, groups = np.unique(values, return_inverse=True)
    except TypeError:
        raise InputTypeError(f"{name} must hold labels of one type, all numbers or all strings") from None
    return Grouping(labels.tolist(), groups)


def _check_group_limits(name: str, limits: Any, labels: list[Any], default: float) -> FloatArray:
    if hasattr(limits, "to_dict"):
        limits = limits.to_dict()
    if not isinstance(limits, Mapping):
        if np.ndim(limits) == 0:
            return np.full(len(labels), _check_limit(name, limits, default))
        return _check_values(name, limits, labels, default)
    group_limits = np.full(len(labels), _check_limit(name, limits.get(None), default))
    groups = {label: group for group, label in enumerate(labels)}
    for label, limit in limits.items():
        if label in groups:
            group_limits[groups[label]] = _check_limit(f"{name}[{label!r}]", limit, default)
        elif label is not None:
            raise InputError(f"{name} names the group {label!r}, but no item is in it")
    return group_limits


def _check_values(name: str, limits: Any, labels: list[Any], default: float) -> FloatArray:
    values = checks.check_numeric(name, limits).astype(np.float64)
    checks.check_elements(name, values, np.isfinite(values) | (values == default), "a finite number")
    if not all(isinstance(label, int) and 0 <= label < values.size for label in labels):
        raise InputError(f"{name} has {values.size} entries, so groups must be integers below that; or pass a dict")
    group_indices = np.array(labels, np.int64)
    if default < 0:
        is_met = values <= 0
        is_met[group_indices] = True
        checks.check_elements(name, values, is_met, "at most 0, because no item is in that group")
    return values[group_indices]


def _check_limit(name: str, value: Any, default: float) -> float:
    """Return one limit as a float. `default`, which is infinite, means no limit."""
    if value is None or (isinstance(value, float) and value == default):
        return default
    if type(value) in (int, float) and abs(value) < 1e300:
        return float(value)
    if isinstance(value, Mapping):
        raise InputTypeError(f"{name} is a dict, which requires per= to define the groups")
    return checks.check_number(name, value)
