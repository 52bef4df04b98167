"""Simulate a temporary promotion under the period model, with the periods after it."""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.data.catalog import Catalog
from fastmnl.models.period.demand import PeriodDemand
from fastmnl.models.period.parameters import CHAIN
from fastmnl.models.period.terms import Panel, build_steady_memory, build_steady_terms, build_terms

_RECOVERY_HALF_LIFE_COUNT = 6
"""After this many half-lives of the reference price, under 2% of the post-promotion dip is left."""


class PromotionSimulator(NamedTuple):
    """The current items of a catalog, at regular prices that have lasted until the period after the log."""

    rows: IntArray  # of the catalog
    items: IntArray  # of the demand
    store: int
    regular_prices: FloatArray
    regular_features: FloatArray
    promoted_features: FloatArray
    times: FloatArray
    customers: FloatArray  # per period, in the store or the whole chain
    promotion_period_count: int


class Scenarios:
    """Promotions that differ only in the items of `is_varying`, for repeated evaluation under draws of `demand`.

    `prices` and `is_promoted` have a row of items per scenario. The weight of any other item is constant, so within a
    nest those items act as one, and only the varying ones cost time in every period.
    """

    def __init__(
        self,
        simulator: PromotionSimulator,
        demand: PeriodDemand,
        prices: FloatArray,
        is_promoted: BoolArray,
        is_varying: BoolArray,
    ) -> None:
        store, promotion_count = simulator.store, len(demand.inputs.promotion_names)
        self._store, self._varying, self._steady = store, np.flatnonzero(is_varying), np.flatnonzero(~is_varying)
        varying, steady = self._varying, self._steady
        self._shape = shape = (len(prices), simulator.times.size, varying.size)
        offer_count = shape[0] * shape[1]
        is_during = (np.arange(shape[1]) < simulator.promotion_period_count)[:, None]
        regular_prices, regular_features = simulator.regular_prices, simulator.regular_features
        prices = np.where(is_during, prices[:, None, varying], regular_prices[varying])
        is_featured = (is_during & is_promoted[:, None, varying])[..., None]
        features = np.where(is_featured, simulator.promoted_features[varying], regular_features[varying])
        # Each scenario is a copy of the store.
        panel = Panel(
            starts=np.arange(offer_count + 1) * varying.size,
            stores=np.arange(shape[0]).repeat(shape[1]),
            times=np.tile(simulator.times, shape[0]),
            customers=np.tile(simulator.customers, shape[0]),
            items=np.tile(np.arange(varying.size), offer_count),
            log_prices=demand._limit_prices(prices, store, simulator.items[varying])[0].ravel(),
            features=features.reshape(math.prod(shape), features.shape[-1]),
        )
        regular, _ = demand._limit_prices(regular_prices, store, simulator.items)
        memory = build_steady_memory(np.tile(regular[varying], (shape[0], 1)))
        specification, period_length = demand.parameters.specification, demand.state.axis.period_length
        is_listed = np.isin(np.arange(len(demand.market.names)), simulator.items)
        _, competitors, competitor_terms, presence = demand._read_competitors(np.array([store]), is_listed)
        # The entries are the varying items of each offer, the steady items, and the competitors.
        self._terms = np.vstack(
            [
                build_terms(panel, specification, promotion_count, period_length, memory),
                build_steady_terms(regular[steady], regular_features[steady], promotion_count),
                competitor_terms,
            ]
        )
        self._items = np.concatenate([simulator.items[varying][panel.items], simulator.items[steady], competitors])
        self._prices = np.append(prices, regular_prices[steady])
        self._presence = np.append(np.ones(steady.size), presence)
        self._traffic = demand._compute_traffic(panel, has_calendar=True)
        nests, nest_count = demand.parameters.nests, len(demand.parameters.nest_names)
        self._constant_nests = nests[self._items[panel.items.size :]]
        self._offer_nests = np.append(nests[simulator.items[varying]], np.arange(nest_count))

    def predict_units(self, demand: PeriodDemand) -> FloatArray:
        """Return the units of each scenario, period and varying item."""
        return self._predict(demand)[0]

    def compute_profits(self, demand: PeriodDemand, margins: FloatArray) -> FloatArray:
        """Return each scenario's profit. `margins` has the shape (scenario_count, period_count, item_count)."""
        units, nest_units, steady_factors = self._predict(demand)
        steady_margins = steady_factors * margins[0, 0, self._steady]
        nest_margins = np.bincount(self._constant_nests[: self._steady.size], steady_margins, nest_units.shape[-1])
        return (units * margins[..., self._varying]).sum(axis=(1, 2)) + nest_units.sum(axis=1) @ nest_margins

    def _predict(self, demand: PeriodDemand) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the varying items' units, each nest's other choices, and the steady items' units per such choice."""
        parameters, items, shape = demand.parameters, self._items, self._shape
        entry_count, offer_count, listed_count = math.prod(shape), self._traffic.size, self._prices.size
        utilities, lifts = parameters.compute_competing_utilities(self._terms, np.full(items.size, self._store), items)
        factors = lifts[:listed_count] * demand._limit_prices(self._prices, self._store, items[:listed_count])[1]
        weights = self._presence * np.exp(utilities[entry_count:])
        totals = np.bincount(self._constant_nests, weights, len(parameters.nest_names))
        offers = np.empty((offer_count, self._offer_nests.size))
        offers[:, : shape[2]] = utilities[:entry_count].reshape(offer_count, shape[2])
        with np.errstate(divide="ignore"):
            offers[:, shape[2] :] = np.log(totals)
        offers += parameters.compute_offsets(self._store)[self._offer_nests]
        model = parameters.build_model(offers.ravel(), np.tile(self._offer_nests, offer_count))
        rates = model.compute_batch_probabilities(np.arange(offer_count + 1) * offers.shape[1], np.arange(offers.size))
        choices = (rates.reshape(offers.shape) * self._traffic[:, None]).reshape(*shape[:2], -1)
        shares = (weights / totals[self._constant_nests].clip(np.finfo(float).tiny))[: self._steady.size]
        units = choices[..., : shape[2]] * factors[:entry_count].reshape(shape)
        return units, choices[..., shape[2] :], shares * factors[entry_count:]


def build_simulator(
    demand: PeriodDemand, catalog: Catalog, period_count: int, promotions: list[str]
) -> PromotionSimulator:
    """`promotions` names the promotion columns that are 1 for a promoted item."""
    stores, items, is_known, prices, _ = demand._read_rows(catalog)
    store = int(stores[0])
    rows = np.flatnonzero(catalog.find_current_items() & is_known)
    features = demand.inputs.read_features(catalog.rows)[rows]
    promoted_features, names = features.copy(), demand.inputs.promotion_names
    for name in promotions:
        if name not in names:
            raise InputError(f"promotions has {name!r}, but the demand's promotion columns are {names}")
        promoted_features[:, names.index(name)] = 1
    axis = demand.state.axis
    recovery = _RECOVERY_HALF_LIFE_COUNT * demand.parameters.specification.reference_half_life / axis.period_length
    times = axis.end + axis.period_length * np.arange(1, period_count + math.ceil(recovery) + 1)
    customers = demand.state.get_customers(store, times) * (demand.state.open_store_count if store == CHAIN else 1)
    return PromotionSimulator(
        rows, items[rows], store, prices[rows], features, promoted_features, times, customers, period_count
    )
