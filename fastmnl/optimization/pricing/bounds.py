"""The feasible prices of each item: lower and upper bounds, and optional price endings."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_option

PRICE_DECIMALS = 9
"""Prices are rounded to this many decimals, so that 3 + 0.99 is 3.99, and a bound of 3.99 allows it."""
_TOLERANCE = 1e-9
_MAX_ENDING_COUNT = 100
_NO_ENDINGS = np.empty(0)
MAX_GRID_SIZE = 1_000_000
"""The maximum number of candidate prices, summed over all items."""


class PriceArguments(NamedTuple):
    """The arguments of `optimize_prices` of the same names."""

    min_prices: Any = None
    max_prices: Any = None
    current_prices: Any = None
    max_change: float | None = None
    endings: Any = None
    price_step: float | None = None
    extrapolate: bool = False


class PriceLimits(NamedTuple):
    """With endings, the feasible prices are k * step + ending for integer k, and both bounds are feasible prices.

    An item whose bounds are equal has that price, which need not have one of the endings.
    """

    lower: FloatArray
    upper: FloatArray
    endings: FloatArray
    step: float

    @property
    def is_feasible(self) -> BoolArray:
        """The mask of the items that have a feasible price."""
        return self.lower <= self.upper

    def select_best_prices(self, unconstrained_prices: FloatArray, sensitivities: FloatArray) -> FloatArray:
        """Return the feasible prices that maximize (price - unconstrained_price + 1 / sensitivity) * weight.

        The objective is unimodal with its maximum at the unconstrained price, so one of the two feasible neighbors of
        that price is optimal.
        """
        nearest = unconstrained_prices.clip(self.lower, self.upper)
        if not self.endings.size:
            return nearest
        below = self.round_down(nearest)
        above = self.round_up(nearest)
        break_even = unconstrained_prices - 1 / sensitivities
        return np.where(
            (above - break_even) * np.exp(sensitivities * (below - above)) > below - break_even, above, below
        )

    def round_down(self, prices: FloatArray) -> FloatArray:
        floors = [np.floor((prices - ending) / self.step + _TOLERANCE) * self.step + ending for ending in self.endings]
        return self._restore_fixed_prices(reduce(np.maximum, floors))

    def round_up(self, prices: FloatArray) -> FloatArray:
        ceilings = [np.ceil((prices - ending) / self.step - _TOLERANCE) * self.step + ending for ending in self.endings]
        return self._restore_fixed_prices(reduce(np.minimum, ceilings))

    def _restore_fixed_prices(self, rounded: FloatArray) -> FloatArray:
        rounded = rounded.round(PRICE_DECIMALS)
        return np.where(self.lower == self.upper, self.lower, rounded) if self.lower.size else rounded

    def keep_current_prices(self, current_prices: FloatArray, lower: FloatArray, upper: FloatArray) -> PriceLimits:
        """Fix each item that has no feasible price at its current price, if that is from `lower` to `upper`."""
        is_kept = ~self.is_feasible & (lower <= current_prices) & (current_prices <= upper)
        return self._replace(
            lower=np.where(is_kept, current_prices, self.lower), upper=np.where(is_kept, current_prices, self.upper)
        )


def check_price_limits(item_count: int, arguments: PriceArguments) -> PriceLimits | None:
    """Validate and intersect the limits in `arguments`. Return None if they set no limit."""
    min_prices, max_prices, current_prices, max_change, endings, price_step, _ = arguments
    if min_prices is max_prices is current_prices is max_change is endings is price_step is None:
        return None
    lower = check_bounds("min_prices", min_prices, item_count, default=-math.inf)
    upper = check_bounds("max_prices", max_prices, item_count, default=math.inf)
    if max_change is not None and current_prices is None:
        raise InputError("current_prices and max_change go together, but only one of them was given")
    if max_change is not None:
        change = check_max_change(max_change)
        prices = checks.check_finite("current_prices", current_prices, minimum=0)
        checks.check_same_length("current_prices", prices.size, "costs", item_count)
        lower = np.maximum(lower, (prices * (1 - change)).round(PRICE_DECIMALS))
        upper = np.minimum(upper, (prices * (1 + change)).round(PRICE_DECIMALS))
    if endings is None and price_step is None:
        return PriceLimits(lower, upper, _NO_ENDINGS, step=1.0)
    grid = PriceLimits(lower[:0], upper[:0], *_check_endings(endings, price_step))
    limits = grid._replace(lower=grid.round_up(lower.clip(0)), upper=grid.round_down(upper))
    return limits if max_change is None else limits.keep_current_prices(prices, lower, upper)


def check_max_change(max_change: Any) -> float:
    change = checks.check_number("max_change", max_change)
    if not 0 <= change <= 1:
        raise InputError(
            f"{format_option('max_change')} is {change:g}, but must be a fraction from 0 to 1, such as 0.1"
        )
    return change


def count_grid_points(price_limits: PriceLimits) -> float:
    """Return an upper bound on the size of `build_price_grid`, which is inf if a price is unbounded."""
    return float(_find_multiples(price_limits)[1].sum() * price_limits.endings.size)


def build_price_grid(price_limits: PriceLimits) -> tuple[IntArray, FloatArray]:
    """Return the item and price of each feasible price of `price_limits`, which has endings."""
    lower, upper, endings, step = price_limits
    if count_grid_points(price_limits) > MAX_GRID_SIZE:
        raise InputError(
            f"the price grid is limited to {MAX_GRID_SIZE:,} prices in total; "
            f"tighten the bounds, or pass a larger {format_option('price_step')}"
        )
    first, counts = _find_multiples(price_limits)
    items = np.repeat(np.arange(lower.size), counts.astype(np.int64))
    multiples = first[items] + np.arange(items.size) - (counts.cumsum() - counts)[items]
    prices = ((multiples * step)[:, None] + endings).round(PRICE_DECIMALS)
    items = np.repeat(items, prices.shape[1])
    prices = prices.ravel().clip(lower[items], upper[items])
    is_new = (np.diff(prices, prepend=math.nan) != 0) | (np.diff(items, prepend=-1) != 0)
    return items[is_new], prices[is_new]


def _find_multiples(price_limits: PriceLimits) -> tuple[FloatArray, FloatArray]:
    """Return each item's first multiple of the step, and the number of multiples that cover its bounds."""
    first = np.floor(price_limits.lower / price_limits.step) - 1
    return first, np.ceil(price_limits.upper / price_limits.step) - first + 1


def check_bounds(name: str, bounds: Any, item_count: int, default: float) -> FloatArray:
    """Broadcast `bounds` to shape (item_count,). None, or an entry equal to the infinite `default`, sets no bound."""
    values = checks.check_numeric(name, default if bounds is None else bounds, ndim=(0, 1)).astype(np.float64)
    checks.check_elements(name, values, np.isfinite(values) | (values == default), f"a finite number or {default}")
    if values.ndim:
        checks.check_same_length(name, values.size, "costs", item_count)
    return np.broadcast_to(values, item_count)


def format_bound_option(side: str) -> str:
    """Format the option of the "min" or "max" price bounds, which is plural in Python and singular in the CLI."""
    return format_option(f"{side}_price").replace("=", "s=")


def _check_endings(endings: Any, price_step: float | None) -> tuple[FloatArray, float]:
    """Return the sorted endings and the step, which defaults to 1 for an ending such as 0.99 and to 100 for 49."""
    values = np.unique(checks.check_finite("endings", 0 if endings is None else endings, ndim=(0, 1), minimum=0))
    if not 0 < values.size <= _MAX_ENDING_COUNT:
        raise InputError(f"endings holds {values.size} values, but needs 1 to {_MAX_ENDING_COUNT}")
    if price_step is None:
        return values, 10.0 ** len(str(int(values[-1])).lstrip("0"))
    step = checks.check_number("price_step", price_step, above=10.0**-6)
    checks.check_elements("endings", values, values < step, f"below price_step, {step:g}")
    return values, step
