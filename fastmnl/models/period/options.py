"""Statistical constants of the period model."""

from typing import NamedTuple


class PriceTermOptions(NamedTuple):
    """The price terms of the period model."""

    cut_scale: float = 0.06
    """The fall in log price over which the effect of a new cut saturates.

    Source: set by hand from 0.04 to 0.15 on the development splits of bench/test_demand.py, which barely differ.
    """
    min_sale_depth: float = 0.05
    """A smaller fall in log price changes the regular price. Source: set by hand."""
    max_sale_duration: float = 42.0
    """The days after which a sale price is regular.

    Source: set by hand. With 14, the few longer promotions in a simulated store passed for regular price changes.
    """
    cut_half_life: float = 1.4
    """The days after which half of a cut is no longer new.

    Source: the better of 0.1 and 1.4 on the development splits of bench/test_demand.py.
    """
    extrapolation_margin: float = 0.15
    """A forecast applies the fitted response up to this distance outside the item's logged range of log prices.

    Source: the best of 0.05, 0.15, 0.3 and no limit on the development splits of bench/test_demand.py.
    """
    extrapolation_elasticity: float = -1.0
    """The elasticity below that margin, and its maximum above it. At -1, the sales value is constant.

    Source: on held-out prices below the margin, it lowered the deviance from that of 0 in each data set of
    bench/test_demand.py. The fitted elasticity overpredicted Ta Feng by 86%.
    """
    max_memory_gap: float = 56.0
    """After a longer gap in days, a forecast does not continue the log's reference prices. Source: set by hand."""
    max_price_ratio: float = 5.0
    """A price that differs from the item's median by a larger factor, such as 0, is clipped. Source: set by hand."""


class NewItemOptions(NamedTuple):
    """The forecast of an item without logged sales."""

    prior_shape: float = 0.5
    """The shape of the gamma prior of its sales rate, as pseudo-sales. Source: set by hand, as in Jeffreys' prior."""


class PromotionOptions(NamedTuple):
    """The search and the confidence interval of `plan_promotion`. Source: set by hand."""

    grid_size: int = 16
    max_sweep_count: int = 5
    draw_count: int = 200


NEW_ITEMS = NewItemOptions()
PRICE_TERMS = PriceTermOptions()
PROMOTION = PromotionOptions()
