"""Set prices by zone, alternating between the assortments and the prices."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError
from fastmnl._utils.option_names import format_option
from fastmnl.data.catalog import Catalog
from fastmnl.data.row_view import RowView
from fastmnl.io import columns
from fastmnl.io.names import ABSENT
from fastmnl.models.matching import parse_price_bounds
from fastmnl.models.prediction import PriceResponse
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.pricing.bounds import PRICE_DECIMALS, PriceArguments
from fastmnl.optimization.pricing.result import PricePlan
from fastmnl.optimization.pricing.rules import MinVolume, PriceRule
from fastmnl.optimization.pricing.zones import Store, optimize_zone_prices
from fastmnl.optimization.stopping_criteria import StoppingCriteria
from fastmnl.optimization.stores import options
from fastmnl.optimization.stores.chain import Chain, Outcome
from fastmnl.optimization.stores.models import build_priced_model, pack_models
from fastmnl.optimization.stores.searches import allocate_budget, map_searches


class ZonePrices(NamedTuple):
    """The prices of a zone's stores for given assortments. Matrices have a row per store."""

    offered: BoolArray
    prices: FloatArray
    value: float  # the profit per period, minus the costs of changes; -inf after a failure
    plan: PricePlan | Exception


class _ZoneTask(NamedTuple):
    """The arguments of `optimize_zone_prices`. They have every item of the chain, which a rule may name."""

    catalog: Catalog
    stores: list[Store]
    rules: list[PriceRule]
    arguments: PriceArguments
    price_range: FloatArray | None
    spread_text: str  # for an error message: how `max_change` limits the item whose current prices differ most
    has_common_prices: bool  # whether `max_change` allows one price for each item


class PriceSearch:
    """The prices of `chain`, whose columns are items. `responses` and `zones` have one element per store."""

    def __init__(
        self,
        chain: Chain,
        catalog: Catalog,
        responses: Sequence[PriceResponse],
        zones: IntArray,
        rules: list[PriceRule],
        arguments: PriceArguments,
        budget: WorkBudget,
    ) -> None:
        self._chain, self._catalog, self._responses = chain, catalog, responses
        self._rules, self._arguments, self._budget = rules, arguments, budget
        self.zone_stores = [np.flatnonzero(zones == zone) for zone in np.unique(zones)]
        self._current_prices, self._costs = self._gather(catalog.prices), self._gather(catalog.costs)
        self._min_prices = self._gather(parse_price_bounds(catalog, columns.MIN_PRICE, -math.inf))
        self._max_prices = self._gather(parse_price_bounds(catalog, columns.MAX_PRICE, math.inf))
        self._first_stores = (chain.rows != ABSENT).argmax(axis=0)
        self._known: dict[tuple[int, bytes], ZonePrices] = {}

    @property
    def has_mixed_prices(self) -> bool:
        """Whether the stores of some zone have different current prices for an item."""
        zone_prices = (self._current_prices[stores] for stores in self.zone_stores)
        return any((prices < np.fmax.reduce(prices)).any() for prices in zone_prices)

    def _gather(self, values: FloatArray) -> FloatArray:
        return np.append(values, np.nan)[self._chain.rows]

    def run(
        self, solve: Callable[[Chain], Outcome], start: Outcome, is_coupled: bool
    ) -> tuple[Chain, Outcome, list[ZonePrices]]:
        """Return the chain at the best prices, its plan, and each zone's prices. `start` is optimal at current prices.

        The plan's bound is that of `solve` at those prices. With `is_coupled`, the zones change assortments together.
        """
        chain, outcome = self._chain, start
        best = self._price_zones(start.offered)

        def accept(proposal: Outcome) -> bool:
            nonlocal best, outcome
            priced = self._price_zones(proposal.offered)
            is_better = [new.value > old.value for new, old in zip(priced, best, strict=True)]
            if is_coupled:
                is_better = [_rank_zones(priced) > _rank_zones(best)] * len(best)
            best = [new if is_new else old for new, old, is_new in zip(priced, best, is_better, strict=True)]
            outcome = proposal if any(is_better) else outcome
            return any(is_better)

        if any(isinstance(rule, MinVolume) for rule in self._rules):
            # A bonus per unit, the rule's Lagrange multiplier, gives assortments that lose less volume.
            for bonus in options.VOLUME_BONUSES:
                if self._budget.exhausted and _rank_zones(best)[0] == len(best):
                    break
                accept(
                    solve(replace(chain, revenues=chain.revenues + bonus * abs(chain.revenues[start.offered]).mean()))
                )
        for round_count in range(1, options.MAX_PRICE_ROUND_COUNT + 1):
            priced_chain = self._apply_prices(self._merge_zones([zone.prices for zone in best]))
            proposal = solve(priced_chain)
            if round_count == options.MAX_PRICE_ROUND_COUNT or self._budget.exhausted or not accept(proposal):
                break
        return (
            priced_chain,
            Outcome(self._merge_zones([zone.offered for zone in best]), proposal.upper_bound, outcome.core),
            best,
        )

    def _merge_zones(self, matrices: list[Any]) -> Any:
        return np.vstack(matrices)[np.concatenate(self.zone_stores).argsort()]

    def _apply_prices(self, prices: FloatArray) -> Chain:
        chain = self._chain
        models = [
            build_priced_model(response, prices[store, chain.get_columns(store)])
            for store, response in enumerate(self._responses)
        ]
        weights, packed = pack_models(models, chain.rows)
        return replace(
            chain, revenues=np.nan_to_num(prices - self._costs), prices=prices, weights=weights, models=packed
        )

    def _price_zones(self, offered: BoolArray) -> list[ZonePrices]:
        chain = self._chain
        keys = [(zone, offered[stores].tobytes()) for zone, stores in enumerate(self.zone_stores)]
        volumes = [
            chain.customers * chain.compute_volumes(mask) for mask in (chain.previous & chain.available, offered)
        ]
        tasks = {
            zone: self._build_task(stores, offered, *(volume[stores].sum() for volume in volumes))
            for zone, stores in enumerate(self.zone_stores)
            if keys[zone] not in self._known
        }
        budget = allocate_budget(self._budget, options.PRICE_STEP_FRACTION)
        results = map_searches(_price_zone, tasks, chain.limits, budget, chain.execution, "Prices")
        change_costs = chain.compute_change_costs(offered)
        for zone, plan in (results.values | results.failures).items():
            stores = self.zone_stores[zone]
            prices, value = self._current_prices[stores], -math.inf
            if not isinstance(plan, Exception):
                prices[:, plan.items] = plan.prices
                value = (
                    chain.customers[stores].sum() * (plan.profit - (plan.change_cost or 0)) - change_costs[stores].sum()
                )
            self._known[keys[zone]] = ZonePrices(offered[stores], prices, value, plan)
        return [self._known[key] for key in keys]

    def _build_task(self, stores: IntArray, offered: BoolArray, previous_volume: float, volume: float) -> _ZoneTask:
        chain, items = self._chain, np.arange(offered.shape[1])
        is_listed, is_offered = chain.rows[stores] != ABSENT, offered[stores]
        sources = np.where(is_listed.any(axis=0), stores[is_listed.argmax(axis=0)], self._first_stores)
        is_sold = is_offered.any(axis=0)
        # `max_change` holds in the stores that offer the item.
        store_prices = np.where(is_offered | ~is_sold, self._current_prices[stores], np.nan)
        zone_prices, min_prices, max_prices = _pool_prices(store_prices, self._arguments.max_change)
        zone_prices = np.where(is_listed.any(axis=0), zone_prices, self._current_prices[sources, items])
        catalog = Catalog(RowView(self._catalog.table.copy_rows(chain.rows[sources, items]), self._catalog.rows.roles))

        def intersect_ranges(lower: FloatArray, upper: FloatArray) -> FloatArray:
            return np.array(
                [lower.max(0, where=is_offered, initial=-math.inf), upper.min(0, where=is_offered, initial=math.inf)]
            )

        aligned = [self._align_response(store) for store in stores]
        ranges = np.array([response.price_range for response in aligned]).swapaxes(0, 1)
        members = [
            Store(
                response.base_model,
                response.sensitivities,
                np.nan_to_num(self._costs[store]),
                response.is_log_price,
                chain.customers[store] if chain.customers[stores].any() else 1.0,
                offered[store],
                np.where(offered[store], self._current_prices[store], np.nan),
            )
            for store, response in zip(stores, aligned, strict=True)
        ]
        # The zone's baseline is the new assortment at the current prices, but the rule's is the current assortment.
        rules = [
            replace(rule, fraction=rule.fraction * previous_volume / volume, name=rule.name or repr(rule))
            if isinstance(rule, MinVolume) and previous_volume and volume
            else rule
            for rule in self._rules
        ]
        lower, upper = intersect_ranges(self._min_prices[stores], self._max_prices[stores])
        is_excluded = is_sold & ((store_prices < min_prices) | (store_prices > max_prices)).any(axis=0)
        return _ZoneTask(
            catalog.with_columns({"price": zone_prices}, replaced=("min_price", "max_price")),
            members,
            rules,
            self._arguments._replace(min_prices=np.fmax(lower, min_prices), max_prices=np.fmin(upper, max_prices)),
            intersect_ranges(*ranges) if np.isfinite(ranges).any() else None,
            self._describe_spread(stores, store_prices, np.flatnonzero(is_excluded)) if is_excluded.any() else "",
            has_common_prices=not (is_sold & (min_prices > max_prices)).any(),
        )

    def _describe_spread(self, stores: IntArray, store_prices: FloatArray, items: IntArray) -> str:
        """Describe the one of `items` whose current prices differ most. `store_prices` has a row per store."""
        lows, highs = np.fmin.reduce(store_prices[:, items]), np.fmax.reduce(store_prices[:, items])
        spreads = (highs - lows) / (highs + lows)
        item = items[spreads.argmax()]
        prices = store_prices[:, item]
        first, second = stores[[np.nanargmin(prices), np.nanargmax(prices)]]
        (name,) = self._catalog.get_names_at(self._chain.rows[[first], item])
        return (
            f"{name!r} has the price {np.nanmin(prices):g} in store {self._chain.names[first]!r} and "
            f"{np.nanmax(prices):g} in store {self._chain.names[second]!r}, so a common price changes one of them by "
            f"at least {math.ceil(round(1000 * spreads.max(), 6)) / 1000:g}"
        )

    def _align_response(self, store: int) -> PriceResponse:
        """Extend the store's response to every item. An item that it does not list is a copy of another."""
        is_listed = self._chain.rows[store] != ABSENT
        if is_listed.all():
            return self._responses[store]
        model, sensitivities, price_range, is_log_price = self._responses[store]
        indices = (is_listed.cumsum() - 1).clip(0)
        aligned: Any = model.select_items(indices)
        if hasattr(aligned, "nest_indices"):
            nests = aligned.nest_indices.copy()
            for item in np.flatnonzero(~is_listed):
                source = self._first_stores[item]
                other: Any = self._responses[source].base_model
                nests[item] = other.nest_indices[self._chain.get_columns(source).searchsorted(item)]
            aligned = aligned._replace(nest_indices=nests)
        return PriceResponse(aligned, sensitivities[..., indices], price_range[:, indices], is_log_price)


def _pool_prices(prices: FloatArray, max_change: float | None) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return a zone's current prices, and the bounds that keep all its stores within `max_change`, or NaN without it.

    A current price is the median of the stores' prices that are within those bounds, or else of all their prices.
    """
    lower = upper = np.full(prices.shape[1], np.nan)
    if max_change is not None:
        lower = (np.fmax.reduce(prices) * (1 - max_change)).round(PRICE_DECIMALS)
        upper = (np.fmin.reduce(prices) * (1 + max_change)).round(PRICE_DECIMALS)
    is_within = (lower <= prices) & (prices <= upper)
    candidates = np.sort(np.where(is_within | ~is_within.any(axis=0), prices, np.nan), axis=0)
    return candidates[(np.isfinite(candidates).sum(axis=0) - 1) // 2, np.arange(prices.shape[1])], lower, upper


def _price_zone(task: _ZoneTask, criteria: StoppingCriteria) -> PricePlan:
    catalog, stores, rules, arguments, price_range, spread_text, has_common_prices = task
    limit_text = f"{format_option('max_change').rstrip('=')} is {arguments.max_change} in each store of the zone"
    if not has_common_prices:
        raise InfeasibleError(f"{limit_text}, but {spread_text}; raise it, or put these stores in different zones")
    try:
        return optimize_zone_prices(catalog, stores, rules, arguments, price_range, criteria)
    except InfeasibleError as error:
        if not spread_text:
            raise
        raise InfeasibleError(f"{error}; {limit_text}, and {spread_text}") from None


def _rank_zones(zones: list[ZonePrices]) -> tuple[int, float]:
    values = [zone.value for zone in zones if zone.value > -math.inf]
    return len(values), sum(values)
