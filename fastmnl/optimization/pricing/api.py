"""Joint assortment and price optimization for utilities that are linear in price or log price: `optimize_prices`."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.typing import TableSource
from fastmnl.data.series import align_arguments, align_series, mark_labeled_indices, resolve_labeled_items
from fastmnl.io.table_types import is_table
from fastmnl.models.mnl import MNL
from fastmnl.optimization.adapter import ModelSource, adapt_model, apply_no_purchase_weight, is_model
from fastmnl.optimization.api import CommonKeywords
from fastmnl.optimization.constraints.cardinality import ALL_AVAILABLE, check_available, check_constraints
from fastmnl.optimization.pricing.bounds import PriceArguments, check_price_limits
from fastmnl.optimization.problem import OptimizeArguments, PricingProblem
from fastmnl.optimization.result import PricedAssortment
from fastmnl.optimization.stopping_criteria import (
    DEFAULT_STOPPING_CRITERIA,
    Progress,
    check_stopping_criteria,
    log_if_unproven,
)
from fastmnl.optimization.weights import as_kernel_doubles, check_no_purchase_weight
lazy from fastmnl.optimization.pricing.named import NamedPricedAssortment, optimize_catalog_prices
lazy from fastmnl.optimization.pricing.planning import is_assortment_free, plan_array_prices
lazy from fastmnl.optimization.pricing.result import PricePlan
lazy from fastmnl.optimization.pricing.rule_file import RuleSource, as_price_rules


class _Keywords(CommonKeywords, total=False):
    min_prices: ArrayLike | Mapping[Any, float] | None
    max_prices: ArrayLike | Mapping[Any, float] | None
    current_prices: ArrayLike | None
    max_change: float | None
    endings: ArrayLike | None
    price_step: float | None
    extrapolate: bool
    previous: TableSource | PricedAssortment | None


@overload
def optimize_prices(
    costs: TableSource,
    utilities: ModelSource = None,
    sensitivities: ArrayLike | None = None,
    capacity: int | None = None,
    *,
    rules: RuleSource = None,
    **options: Unpack[_Keywords],
) -> NamedPricedAssortment: ...
@overload
def optimize_prices(
    costs: ArrayLike,
    utilities: ModelSource,
    sensitivities: ArrayLike,
    capacity: int | None = None,
    **options: Unpack[_Keywords],
) -> PricedAssortment: ...
@overload
def optimize_prices(
    costs: ArrayLike,
    utilities: ModelSource,
    sensitivities: ArrayLike,
    capacity: int | None = None,
    *,
    rules: RuleSource,
    **options: Unpack[_Keywords],
) -> PricePlan: ...
def optimize_prices(
    costs: Any,
    utilities: Any = None,
    sensitivities: Any = None,
    capacity: int | None = None,
    *,
    no_purchase_weight: float = 1.0,
    include: Any = None,
    available: Any = None,
    groups: ArrayLike | None = None,
    group_limits: Any = None,
    min_prices: Any = None,
    max_prices: Any = None,
    current_prices: ArrayLike | None = None,
    max_change: float | None = None,
    endings: ArrayLike | None = None,
    price_step: float | None = None,
    extrapolate: bool = False,
    rules: RuleSource = None,
    previous: TableSource | PricedAssortment | None = None,
    gap: float | None = None,
    work_limit: float | None = None,
    time_limit: float | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> PricedAssortment:
    """Optimize the assortment and prices jointly, where item i at price p has the utility a_i - b_i p.

    Pass arrays, or a catalog and a demand, which are matched by item name: `optimize_prices(catalog, demand, 10)`.

    Without price limits, the optimal price is cost_i + 1 / b_i + profit (a constant adjusted markup), and the optimal
    profit is the root of

        no_purchase_weight * profit = sum over the optimal set of exp(a_i - b_i (cost_i + profit) - 1) / b_i.

    At its optimal price every item adds profit, so the assortment is as large as the constraints allow. With price
    limits, the result is still exact. A fitted demand is priced only within each item's logged price range.

    A mixture's profit has several local maxima. It is solved by local search from several starts, and `upper_bound`
    holds for all feasible prices. A `NestedLogit` is solved by branch and bound, and its utilities are the logarithms
    of its weights. A fitted demand or a catalog may instead have utilities that are linear in log price.

    Parameters
    ----------
    costs : array, shape (item_count,). The unit costs. Or a catalog with the column cost.
    utilities : array, shape (item_count,). a, the utilities at a price of 0. With a catalog, a `Demand` that has price
        as a feature, or None for the catalog's columns base_utility and sensitivity. For segments, a `Mixture` of
        utilities; for nests, a `NestedLogit`.
    sensitivities : b > 0, the price sensitivity (the negated price coefficient): one number, or one per item. A
        `Demand` has its own, so after a `Demand` this positional argument is the capacity. With a `Mixture`, also one
        per segment, or an array of shape (segment_count, item_count).
    capacity : the maximum number of items to offer. None sets no limit.
    no_purchase_weight : the preference weight of the outside option.
    include, available, groups, group_limits : as for `optimize`.
    min_prices, max_prices : one bound for all items, or one per item. With a catalog, also a column name or a dict by
        item name; its columns min_price and max_price also apply.
    current_prices : array, shape (item_count,). The baseline of `max_change` and `rules`. By default, a catalog's.
    max_change : the maximum relative change from the current price, such as 0.1.
    endings : the allowed price endings, such as 0.99 or [0.49, 0.99].
    price_step : the distance between prices with the same ending: by default 1 for 0.99, and 100 for 99. Without
        endings, prices are multiples of it.
    extrapolate : whether a fitted demand may be priced outside its logged price range.
    rules : a list of `PriceRatio`, `PriceGap`, `PriceLadder`, `SamePrice`, `MaxPriceChanges`, `PriceChangeCost`,
        `MinVolume`, `MinMargin`, `KeepAssortment` and `Rule`, or a file for `read_price_rules`. With rules, an item may
        keep its current price, new prices are by default multiples of 0.01, and the assortment changes only if there
        is a capacity, a group limit or a `Rule`.
    previous : with a catalog, an earlier result or a table of items and prices. It replaces the current assortment and
        prices, and implies `rules=[]`.
    gap, work_limit, time_limit, progress : as for `optimize`. The limits cover the whole call.

    Returns
    -------
    A `PricedAssortment`: the optimal items, their prices and the expected profit per customer. With rules, a
    `PricePlan`. For a catalog, a `NamedPricedAssortment`.

    Raises
    ------
    InfeasibleError : if the other constraints exclude the items of `include`, an item has no feasible price, or
        rules contradict each other. It names a minimal set of such rules.
    InputError : if an item has no maximum price, and a segment's sensitivity is at most 0, or so near 0 that it alone
        determines the optimal price.

    Examples
    --------
    >>> fastmnl.optimize_prices(costs=[1, 2], utilities=[3, 1], sensitivities=1, capacity=1)
    PricedAssortment(items=[0], prices=[3], profit=1)
    >>> fastmnl.optimize_prices([1, 2], [3, 1], 1, max_prices=2.5, endings=[0.49, 0.99]).prices
    array([2.49])
    """
    criteria = DEFAULT_STOPPING_CRITERIA
    if not (gap is work_limit is time_limit is progress is None):
        criteria = check_stopping_criteria(gap, work_limit, time_limit, progress).start_clock()
    rule_list = None if rules is None else as_price_rules(rules)
    if current_prices is not None and max_change is rules is None:
        raise InputError("current_prices and max_change go together, but only one of them was given")
    pricing = PriceArguments(min_prices, max_prices, current_prices, max_change, endings, price_step, extrapolate)
    if is_table(costs):
        arguments = OptimizeArguments(capacity, 0, include, groups, group_limits, available, rule_list, criteria, None)
        return optimize_catalog_prices(
            costs, utilities, sensitivities, no_purchase_weight, arguments, pricing, previous
        )
    if utilities is None or sensitivities is None:
        raise InputTypeError("give costs, utilities and sensitivities, or a catalog and a demand")
    if extrapolate:
        raise InputTypeError("extrapolate requires a fitted demand; arrays have no logged price range")
    if previous is not None:
        raise InputTypeError("previous requires a catalog; with arrays, pass current_prices")
    model = adapt_model(utilities, revenues=costs) if is_model(utilities) else None
    if type(costs) is not np.ndarray or type(utilities) is not np.ndarray:
        per_item = {"min_prices": min_prices, "max_prices": max_prices, "current_prices": current_prices}
        costs, utilities, available, groups, *aligned = align_arguments(
            costs, utilities=utilities, available=available, groups=groups, **per_item
        )
        pricing = pricing._replace(**dict(zip(per_item, aligned, strict=True)))
        sensitivities = align_series(costs, sensitivities, "sensitivities")
        include = resolve_labeled_items(costs, include, "include")
    labeled, costs = costs, as_kernel_doubles("costs", costs)
    constraints = check_constraints(costs.size, capacity, include=include, groups=groups, group_limits=group_limits)
    mask = ALL_AVAILABLE if available is None else check_available(available, costs.size, constraints.forced)
    if model is None:
        model = MNL(as_kernel_doubles("utilities", utilities), True, 0.0, check_no_purchase_weight(no_purchase_weight))
    else:
        model = apply_no_purchase_weight(model, no_purchase_weight)
    if rule_list is not None:
        is_free = is_assortment_free(capacity, groups, rule_list)
        problem = PricingProblem(costs, model, sensitivities, None, constraints, mask, criteria)
        result: PricedAssortment = plan_array_prices(problem, labeled, rule_list, pricing, is_free)
        log_if_unproven(result)
    else:
        limits = check_price_limits(costs.size, pricing)
        result = PricingProblem(costs, model, sensitivities, limits, constraints, mask, criteria).solve()
    result.__dict__["items"] = mark_labeled_indices(labeled, result.items)
    return result
