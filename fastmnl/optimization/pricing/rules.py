"""The public price rules, and their conversion to item indices."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from itertools import combinations, pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError, InputError, InputTypeError
from fastmnl.data.catalog import Catalog
from fastmnl.io.casting import merge_case_variants
from fastmnl.optimization.constraints.named import resolve_rows, resolve_rule
from fastmnl.optimization.constraints.rules import FEASIBILITY_TOLERANCE, CheckedRule, Rule, check_rules
from fastmnl.optimization.pricing.constrained.instance import Condition

type Item = str | int
type _Pair = tuple[int, int, float, float]


class RuleContext(NamedTuple):
    """The catalog that rules refer to."""

    catalog: Catalog
    candidates: BoolArray  # the items that a plan may offer
    is_assortment_free: bool
    has_current_prices: bool

    def find_items(self, items: Sequence[Item]) -> list[int]:
        return [int(resolve_rows(self.catalog, [item], "rules")[0]) for item in items]

    def read_sizes(self, sizes: Any) -> FloatArray:
        """Return a positive size per item, or NaN for a blank."""
        catalog = self.catalog
        if isinstance(sizes, str):
            column_index = catalog.rows.require_column(sizes)
            values = catalog.table.read_numbers(column_index, blank=math.nan)
            catalog.table.check_cells(~(values <= 0), column_index, "is a size, so it must be above 0")
            return values
        values = checks.check_numeric("size", catalog.align_values(sizes, "size")).astype(np.float64)
        checks.check_same_length("size", values.size, "costs", len(catalog))
        checks.check_elements("size", values, ~(values <= 0) & (values != math.inf), "finite and above 0")
        return values

    def find_groups(self, per: Any, mask: BoolArray) -> list[IntArray]:
        """Return the items of `mask` by their label in `per`. A blank cell is in no group."""
        catalog = self.catalog
        if isinstance(per, str):
            column_index = catalog.rows.require_column(per)
            texts = catalog.table.read_text(column_index, np.arange(len(catalog)))
            mask = mask & np.array([bool(text) for text in texts])
            codes = merge_case_variants(catalog.table.read_labels(column_index)).codes
        else:
            (grouping,) = check_rules(resolve_rule(catalog, Rule(per=per, at_least=0, name="rules")), mask)
            codes = np.zeros(mask.size, np.int64) if grouping.groups is None else grouping.groups
        return [np.flatnonzero(mask & (codes == code)) for code in np.unique(codes[mask])]

    def link_levels[Level](self, levels: Sequence[Level]) -> Iterator[tuple[Level, Level]]:
        """Yield the pairs that a transitive rule needs. If an item may be absent, adjacent ones do not suffice."""
        yield from pairwise(levels)
        if self.is_assortment_free:
            yield from ((levels[i], levels[j]) for i, j in combinations(range(len(levels)), 2) if j > i + 1)

    def require_current_prices(self, name: str) -> None:
        if not self.has_current_prices:
            raise InputError(f"{name} needs the current prices: a catalog column price, or current_prices")


@dataclass(frozen=True, eq=False, repr=False)
class PriceRule(ABC):
    """The base class of the price rules."""

    name: str | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        arguments = []
        for each in sorted(fields(self), key=lambda each: each.kw_only is True):
            if (value := getattr(self, each.name)) is not each.default:
                text = repr(np.asarray(value).tolist()) if np.size(value) <= 5 else "[...]"
                arguments.append(f"{each.name}={text}" if each.kw_only else text)
        return f"{type(self).__name__}({', '.join(arguments)})"

    @abstractmethod
    def _build_condition(self, name: str, context: RuleContext) -> Condition: ...


@dataclass(frozen=True, eq=False, repr=False)
class _PairRule(PriceRule):
    first: Item
    second: Item
    _: KW_ONLY
    at_most: float | None = None
    at_least: float | None = None
    size: ArrayLike | None = None

    _min_limit = -math.inf

    def __post_init__(self) -> None:
        kind = type(self).__name__
        for keyword, item in (("first", self.first), ("second", self.second)):
            if isinstance(item, bool) or not isinstance(item, str | int | np.integer):
                raise InputTypeError(f"{kind}.{keyword} is {item!r}, but must be an item name or an index")
        limits = [
            checks.check_number(f"{kind}.{keyword}", limit, above=self._min_limit)
            for keyword, limit in (("at_least", self.at_least), ("at_most", self.at_most))
            if limit is not None
        ]
        if not limits:
            raise InputError(f"a {kind} needs at_most, at_least or both")
        if limits[0] > limits[-1]:
            raise InfeasibleError(
                f"{self.name or repr(self)} requires at least {limits[0]:g} and at most {limits[-1]:g}"
            )

    @abstractmethod
    def _compute_line(self, limit: float) -> tuple[float, float]:
        """Return the slope and the intercept of the first unit price in the second, at `limit`."""

    def _build_condition(self, name: str, context: RuleContext) -> Condition:
        first, second = items = context.find_items([self.first, self.second])
        if first == second:
            raise InputError(f"{name} compares an item with itself")
        sizes = np.ones(2) if self.size is None else context.read_sizes(self.size)[items]
        if np.isnan(sizes).any():
            raise InputError(f"{name} needs the sizes of both items, but one is blank")
        pairs: list[_Pair] = []
        for limit, is_maximum in ((self.at_most, True), (self.at_least, False)):
            if limit is not None:
                ratio, offset = np.multiply(self._compute_line(limit), [sizes[0] / sizes[1], sizes[0]])
                pairs.append(
                    (first, second, ratio, offset) if is_maximum else (second, first, 1 / ratio, -offset / ratio)
                )
        return Condition(name, pairs)


class PriceRatio(_PairRule):
    """A price rule: at_least <= price of `first` / price of `second` <= at_most. It applies if both are offered.

    Parameters
    ----------
    first, second : item names, or indices.
    at_most, at_least : the bounds, above 0; pass one or both.
    size : a catalog column, or an array by item. The rule then compares prices per unit of size.
    name : the name of the rule in results and error messages.

    Examples
    --------
    >>> rule = fastmnl.PriceRatio(0, 1, at_most=1.5)
    >>> fastmnl.optimize_prices([3, 1], [5, 2], 1, max_prices=9, rules=[rule]).prices.tolist()
    [5.1, 3.4]
    """

    _min_limit = 0.0

    def _compute_line(self, limit: float) -> tuple[float, float]:
        return limit, 0.0


class PriceGap(_PairRule):
    """A price rule: at_least <= price of `first` - price of `second` <= at_most. It applies if both are offered.

    Parameters
    ----------
    first, second, size, name : as for `PriceRatio`.
    at_most, at_least : the bounds, in currency; pass one or both.

    Examples
    --------
    >>> fastmnl.PriceGap("Brand", "Own label", at_least=0.5)
    PriceGap('Brand', 'Own label', at_least=0.5)
    """

    def _compute_line(self, limit: float) -> tuple[float, float]:
        return 1.0, limit


@dataclass(frozen=True, eq=False, repr=False)
class PriceLadder(PriceRule):
    """A price rule: among the offered items, a larger pack costs no more per unit of size than a smaller one.

    Parameters
    ----------
    size : a catalog column, or an array by item. An item with a blank size is exempt.
    per : a catalog column such as the brand, or a label per item. The rule then applies within each group.
    at_most : the maximum ratio of the larger pack's unit price to the smaller one's. 0.95 requires a discount of 5%.
    name : as for `PriceRatio`.

    Examples
    --------
    >>> fastmnl.PriceLadder("ounces", per="brand")
    PriceLadder('ounces', per='brand')
    """

    size: ArrayLike
    _: KW_ONLY
    per: ArrayLike | None = None
    at_most: float = 1.0

    def __post_init__(self) -> None:
        if checks.check_number("PriceLadder.at_most", self.at_most, above=0) > 1:
            raise InputError(f"PriceLadder.at_most is {self.at_most}, but must be at most 1")

    def _build_condition(self, name: str, context: RuleContext) -> Condition:
        sizes = context.read_sizes(self.size)
        pairs: list[_Pair] = []
        for items in context.find_groups(self.per, context.candidates & ~np.isnan(sizes)):
            levels = [items[sizes[items] == size] for size in np.unique(sizes[items])]
            for smaller, larger in context.link_levels(levels):
                pairs += [(a, b, self.at_most * sizes[a] / sizes[b], 0.0) for a, b in product(larger, smaller)]
        return Condition(name, pairs)


@dataclass(frozen=True, eq=False, repr=False)
class SamePrice(PriceRule):
    """A price rule: the offered items of a group have one price (line pricing).

    Parameters
    ----------
    items : the names or indices of one group.
    per : instead, a catalog column or a label per item. An item with a blank cell is exempt.
    name : as for `PriceRatio`.

    Examples
    --------
    >>> fastmnl.optimize_prices([3, 1], [5, 2], 1, max_prices=9, rules=fastmnl.SamePrice([0, 1])).prices.tolist()
    [4.98, 4.98]
    """

    items: Sequence[Item] | None = None
    _: KW_ONLY
    per: ArrayLike | None = None

    def __post_init__(self) -> None:
        if (self.items is None) == (self.per is None):
            raise InputError("a SamePrice needs either items or per")
        if self.items is not None and (np.ndim(self.items) != 1 or len(self.items) < 2):
            raise InputError(f"SamePrice.items is {self.items!r}, but must list at least 2 items; per takes a column")

    def _build_condition(self, name: str, context: RuleContext) -> Condition:
        mask = context.candidates
        if self.items is not None:
            mask = mask & np.isin(np.arange(mask.size), context.find_items(self.items))
        links = [link for items in context.find_groups(self.per, mask) for link in context.link_levels(items.tolist())]
        return Condition(name, [(a, b, 1.0, 0.0) for link in links for a, b in (link, link[::-1])])


@dataclass(frozen=True, eq=False, repr=False)
class MaxPriceChanges(PriceRule):
    """A price rule: at most `count` items change. An addition or a removal counts too, unless no plan can avoid it.

    Parameters
    ----------
    count : the maximum number of changes.
    name : as for `PriceRatio`.

    Examples
    --------
    >>> rules = [fastmnl.MaxPriceChanges(1)]
    >>> fastmnl.optimize_prices([3, 1], [5, 2], 1, current_prices=[4, 3], rules=rules).prices.tolist()
    [5.16, 3.0]
    """

    count: int

    def __post_init__(self) -> None:
        checks.check_count("MaxPriceChanges.count", self.count)

    def _build_condition(self, name: str, context: RuleContext) -> Condition:
        context.require_current_prices(name)
        return Condition(name, max_changes=self.count)


@dataclass(frozen=True, eq=False, repr=False)
class PriceChangeCost(PriceRule):
    """A price rule that subtracts `cost` / `customers` from the profit per customer for each change.

    Parameters
    ----------
    cost : the cost of one change, in currency. Changes are counted as for `MaxPriceChanges`.
    customers : the number of customers over which a change must pay for itself.
    name : as for `PriceRatio`.

    Examples
    --------
    >>> rules = [fastmnl.PriceChangeCost(500, customers=1000)]
    >>> fastmnl.optimize_prices([3, 1], [5, 2], 1, current_prices=[4, 3], rules=rules).change_count
    0
    """

    cost: float
    _: KW_ONLY
    customers: float = 1.0

    def __post_init__(self) -> None:
        checks.check_finite("PriceChangeCost.cost", self.cost, ndim=0, minimum=0)
        checks.check_number("PriceChangeCost.customers", self.customers, above=0)

    def _build_condition(self, name: str, context: RuleContext) -> Condition:
        context.require_current_prices(name)
        return Condition(name, change_cost=self.cost / self.customers)


@dataclass(frozen=True, eq=False, repr=False)
class MinVolume(PriceRule):
    """A price rule: the expected total units are at least `fraction` of those of the current assortment and prices.

    Parameters
    ----------
    fraction : such as 0.97. Above 1, it requires growth.
    name : as for `PriceRatio`.

    Examples
    --------
    >>> rules = [fastmnl.MinVolume(0.97)]
    >>> round(fastmnl.optimize_prices([3, 1], [5, 2], 1, current_prices=[4, 3], rules=rules).volume_ratio, 2)
    0.97
    """

    fraction: float

    def __post_init__(self) -> None:
        _check_fraction("MinVolume", self.fraction, maximum=10, example=0.97)

    def _build_condition(self, name: str, context: RuleContext) -> Condition:
        context.require_current_prices(name)
        return Condition(name, min_volume=self.fraction)


@dataclass(frozen=True, eq=False, repr=False)
class MinMargin(PriceRule):
    """A price rule: the expected total profit is at least `fraction` of the expected total sales value.

    Parameters
    ----------
    fraction : the minimum blended margin, such as 0.3.
    name : as for `PriceRatio`.

    Examples
    --------
    >>> round(fastmnl.optimize_prices([3, 1], [5, 2], 1, max_prices=9, rules=[fastmnl.MinMargin(0.6)]).margin, 2)
    0.6
    """

    fraction: float

    def __post_init__(self) -> None:
        _check_fraction("MinMargin", self.fraction, maximum=1, example=0.3)

    def _build_condition(self, name: str, context: RuleContext) -> Condition:
        return Condition(name, min_margin=self.fraction)


@dataclass(frozen=True, eq=False, repr=False)
class KeepAssortment(PriceRule):
    """A price rule: offer the current items that are available, and those of `include`. Only prices change.

    Other price rules imply it, unless there is a capacity, a group limit or a `Rule`.

    Parameters
    ----------
    name : as for `PriceRatio`.

    Examples
    --------
    >>> fastmnl.optimize_prices([3, 1], [5, 2], 1, max_prices=2.5, rules=[fastmnl.KeepAssortment()]).items.tolist()
    [0, 1]
    """

    def _build_condition(self, name: str, context: RuleContext) -> Condition:
        return Condition(name, keeps_assortment=True)


def _check_fraction(kind: str, fraction: float, maximum: float, example: float) -> None:
    if not 0 <= checks.check_number(f"{kind}.fraction", fraction) <= maximum:
        raise InputError(f"{kind}.fraction is {fraction}, but must be from 0 to {maximum}, such as {example}")


def build_conditions(rules: Sequence[PriceRule | Rule], context: RuleContext) -> list[Condition]:
    """Resolve the item names and column names in `rules`."""
    conditions = []
    for index, rule in enumerate(rules):
        if isinstance(rule, PriceRule):
            conditions.append(rule._build_condition(rule.name or repr(rule), context))
        else:
            resolved = resolve_rule(context.catalog, rule)
            (checked,) = check_rules(replace(resolved, name=resolved.name or f"rules[{index}]"), context.candidates)
            conditions.append(Condition(checked.name, offer_rows=build_offer_rows(checked)))
    return conditions


def build_offer_rows(rule: CheckedRule) -> list[FloatArray]:
    """Return the finite limits of `rule` as `Condition.offer_rows`, scaled to a largest amount of 1."""
    rows = []
    for group, limits in enumerate(zip(rule.at_least, rule.at_most, strict=True)):
        amounts = rule.amounts if rule.groups is None else rule.amounts * (rule.groups == group)
        for sign, limit in zip((1, -1), limits, strict=True):
            if math.isfinite(limit):
                row = np.append(sign * amounts, FEASIBILITY_TOLERANCE * abs(limit) - sign * limit)
                rows.append(row / (abs(amounts).max() or 1))
    return rows
