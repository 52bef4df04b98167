"""Limits and costs of changes to a previous plan: the public `Stability` and its validated form."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, IntArray
from fastmnl._utils.errors import InputTypeError
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import Items, TableSource
from fastmnl.data.series import align_series, resolve_labeled_items
from fastmnl.io.table_types import is_table
from fastmnl.optimization.constraints.rules import CheckedRule
from fastmnl.optimization.result import Assortment


@dataclass(frozen=True, eq=False)
class Stability:
    """Limits and switching costs on the changes to a previous plan, for `optimize`.

    A change is the addition or the removal of one item, so a swap is two. The removal of an item that is no longer
    available is reported, but counts toward neither `max_removals` nor the cost. The result has `changes`.

    Parameters
    ----------
    previous : the previous plan: a result of `optimize`, item indices or names, or a boolean mask. With a catalog, also
        a table of items, and by default the rows that the column current marks, or else all available rows.
    max_additions, max_removals : the maximum numbers of items to add and to remove. None sets no limit.
    change_cost : the cost of one change, in revenue per customer: a cost of 50 that must pay off within 10,000
        customers is 0.005. `optimize` then maximizes `net_revenue`, the revenue minus the cost of all changes.

    Examples
    --------
    >>> revenues, weights = [10, 9, 9.2, 3], [1, 1, 1, 1]
    >>> best = fastmnl.optimize(revenues, weights, 2, stability=fastmnl.Stability([1, 3], change_cost=0.1))
    >>> best.items, best.changes
    (array([0, 1]), Changes(added=[0], removed=[3], previous_revenue=4, cost=0.2))
    """

    previous: Assortment | Items | TableSource | None = None
    _: KW_ONLY
    max_additions: int | None = None
    max_removals: int | None = None
    change_cost: float = 0.0

    def __post_init__(self) -> None:
        for name in ("max_additions", "max_removals"):
            if getattr(self, name) is not None:
                checks.check_count(name, getattr(self, name))
        checks.check_finite("change_cost", self.change_cost, ndim=0, minimum=0)


class CheckedStability(NamedTuple):
    """A `Stability` that is validated for a known number of items."""

    previous: IntArray  # ascending, with the unavailable items
    is_previous: BoolArray  # shape (item_count,): False for the unavailable items
    max_additions: int
    max_removals: int
    change_cost: float

    def count_changes(self, items: IntArray) -> int:
        return int(items.size + np.count_nonzero(self.is_previous) - 2 * np.count_nonzero(self.is_previous[items]))

    def build_rules(self, max_changes: int) -> list[CheckedRule]:
        """Express the limits, and a limit of `max_changes` changes, as linear rules. Omit those that cannot bind."""
        size, is_new = int(self.is_previous.sum()), ~self.is_previous
        additions, removals = (format_option(name).rstrip("=") for name in ("max_additions", "max_removals"))
        rows: list[tuple[str, Any, float, float]] = []
        if self.max_additions < is_new.sum():
            rows.append((additions, is_new, -np.inf, self.max_additions))
        if self.max_removals < size:
            rows.append((f"the items kept under {removals}", self.is_previous, size - self.max_removals, np.inf))
        if max_changes < self.max_additions + self.max_removals:
            rows.append(("the number of changes", np.where(is_new, 1.0, -1.0), -np.inf, max_changes - size))
        return [
            CheckedRule(name, amounts, None, (), np.array([low], float), np.array([high], float))
            for name, amounts, low, high in rows
        ]


def check_stability(stability: Any, revenues: Any, available: BoolArray) -> CheckedStability:
    """Validate `stability` against `revenues`, which may be a Series. An empty `available` allows every item."""
    item_count, previous = len(revenues), check_stability_type(stability).previous
    if isinstance(previous, Assortment):
        previous = previous.names or previous.items
    if previous is None or (is_table(previous) and not isinstance(previous, str)):
        raise InputTypeError("previous must hold the items of the previous plan, because revenues is not a catalog")
    if is_mask(previous):
        is_previous = checks.check_mask("previous", align_series(revenues, previous, "previous")).copy()
        checks.check_same_length("previous", is_previous.size, "revenues", item_count)
    else:
        is_previous = np.zeros(item_count, np.bool_)
        previous = resolve_labeled_items(revenues, previous, "previous")
        is_previous[checks.check_indices("previous", previous, item_count)] = True
    indices = np.flatnonzero(is_previous)
    if available.size:
        is_previous &= available
    size = int(is_previous.sum())
    max_additions, max_removals = (
        maximum if limit is None else min(int(limit), maximum)
        for limit, maximum in ((stability.max_additions, item_count - size), (stability.max_removals, size))
    )
    return CheckedStability(indices, is_previous, max_additions, max_removals, float(stability.change_cost))


def check_stability_type(stability: Any) -> Stability:
    if not isinstance(stability, Stability):
        raise InputTypeError(f"stability is a {type(stability).__name__}, but must be a Stability")
    return stability


def is_mask(items: Any) -> bool:
    return np.asarray(items).dtype.kind == "b"
