"""The default demand for sales by period: a nested logit on log price, with promotions and price dynamics."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, cast

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.data.catalog import Catalog, as_catalog
from fastmnl.data.logs.forecast_table import ForecastTable
from fastmnl.data.period_log import DAYS_PER_WEEK, PeriodLog, TimeAxis, has_periods
from fastmnl.data.sales_log import SalesLog
from fastmnl.io import columns
from fastmnl.io.names import ABSENT, Names
from fastmnl.io.state.schema import Key, Prefix
from fastmnl.models.demand import Demand
from fastmnl.models.logit_draws import LogitDraws
from fastmnl.models.nest_columns import export_nested_columns
from fastmnl.models.nested_logit import NestedLogit
from fastmnl.models.period.inputs import Inputs
from fastmnl.models.period.options import NEW_ITEMS, PRICE_TERMS
from fastmnl.models.period.parameters import CHAIN, MAX_PURCHASE_RATE, Parameters, Posterior
from fastmnl.models.period.terms import LEVEL, LOG_PRICE, Panel, build_steady_terms, build_terms
from fastmnl.models.prediction import Prediction, PriceResponse, describe_items
from fastmnl.models.weight_estimates import WeightEstimates

_MIN_UNITS = 1e-100
_MIN_SENSITIVITY = 0.01
"""The solvers need a positive sensitivity, also for an item whose price is fixed."""


class MarketState(NamedTuple):
    """The stores at the end of the log. Arrays by store have a last row for the chain."""

    store_names: Annotated[list[str], Key("store_names")]
    axis: Annotated[TimeAxis, Prefix("axis_")]
    customers: Annotated[FloatArray, Key("customers")]
    """The usual customers per period of the log, shape (store_count + 1, DAYS_PER_WEEK): by time modulo a week.

    A weekday on which no store ever opened has 0.
    """
    presence: Annotated[FloatArray, Key("presence")]
    """The fraction of recent periods in which each item was offered, shape (store_count + 1, item_count)."""
    regular_prices: Annotated[FloatArray, Key("regular_prices")]
    memory: Annotated[FloatArray, Key("memory")]
    """As in `build_terms`."""
    price_floors: Annotated[FloatArray, Key("price_floors")]
    """Per item: the regular price below which its forecast would exceed its best week in the log."""

    @property
    def open_store_count(self) -> int:
        return int(self.presence[:CHAIN].any(axis=1).sum())

    def get_customers(self, stores: IntArray | int, times: FloatArray) -> FloatArray:
        return self.customers[stores, times.astype(np.int64) % DAYS_PER_WEEK]


class UnsoldItems(NamedTuple):
    """The items that the log offered, but that never sold."""

    names: Annotated[list[str], Key("names")]
    exposures: Annotated[FloatArray, Key("exposures")]
    """The number of customers to whom each was offered."""


class _Rows(NamedTuple):
    """The rows of a catalog, in terms of the fit."""

    stores: IntArray
    items: IntArray  # 0 for an unknown item
    is_known: BoolArray
    prices: FloatArray
    terms: FloatArray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PeriodDemand(Demand):
    """A `Demand` for sales by store and period, and the default for them if price is a feature.

    It is a nested logit whose utilities depend on log price, reference prices and promotions. Its coefficients are
    partially pooled over items and stores by empirical Bayes, and the category's total response is estimated. A
    catalog's prices are regular prices, so plans, gains and elasticities use the long-run response. A catalog whose
    column store holds one store gets that store's model, and any other the chain's.

    Attributes
    ----------
    coefficients : array, shape (len(names),). The means over the items. "log(price)" is the long-run elasticity of an
        item's weight, and "price" the same per currency unit at the mean price.
    covariance : array, shape (len(names), len(names)). Their posterior covariance matrix.
    validation : the WAPE and the deviance per unit of this model and of a naive forecast, on held-out periods.
    beats_naive : whether the model's deviance there is the lower. If not, plans keep the current prices.

    Examples
    --------
    >>> log = fastmnl.read_log("examples/till.csv", footfall="examples/footfall.csv")
    >>> demand = fastmnl.fit_demand(log, ["price", "item"])
    >>> demand.names[:2], demand.beats_naive
    (['price', 'log(price)'], True)
    """

    covariance: Annotated[FloatArray, Key("covariance")]
    validation: Annotated[dict[str, float], Key("validation")]
    inputs: Annotated[Inputs, Prefix("inputs_")]
    parameters: Annotated[Parameters, Prefix("parameters_")]
    posterior: Annotated[Posterior, Prefix("posterior_")]
    state: Annotated[MarketState, Prefix("state_")]
    unsold: Annotated[UnsoldItems | None, Prefix("unsold_")] = None

    refined = None
    _name_column = "feature"
    _model_key = "PeriodDemand"

    @property
    def coefficients(self) -> FloatArray:
        """The estimates."""
        return self.estimates

    @property
    def beats_naive(self) -> bool:
        """Whether the model forecast the held-out periods better than the recent mean did."""
        return self.validation["deviance"] < self.validation["naive_deviance"]

    def variance_of(self, slopes: Sequence[tuple[Catalog, FloatArray]]) -> float:
        """Compute the posterior variance by the delta method, as in `Demand.variance_of`."""
        return self._compute_variance([(catalog, row[None]) for catalog, row in slopes], np.empty(0))

    def _compute_variance(self, gradients: Sequence[tuple[Catalog, FloatArray]], by_shape: FloatArray) -> float:
        return self._compute_total_variance([(gradients, by_shape)])

    def _compute_total_variance(
        self, parts: Sequence[tuple[Sequence[tuple[Catalog, FloatArray]], FloatArray]]
    ) -> float:
        """Return the variance of a sum over stores. Each part holds one store's arguments of `_compute_variance`."""
        by_store = defaultdict[int, FloatArray](lambda: np.zeros(self.parameters.coefficients.shape))
        by_dissimilarities, has_nests = np.zeros(2), len(self.parameters.nest_names) > 1
        for gradients, by_shape in parts:
            by_dissimilarities += by_shape[-1:].sum(), by_shape[:-1].sum() * has_nests
            for catalog, (gradient,) in gradients:
                stores, items, is_known, _, terms = self._read_rows(catalog)
                np.add.at(by_store[int(stores[0])], items[is_known], (gradient[:, None] * terms)[is_known])
        return self.posterior.compute_variance(by_store, by_dissimilarities)

    def _estimate_weights(self, catalog: Catalog) -> WeightEstimates | None:
        estimates = super()._estimate_weights(catalog)
        return estimates and estimates._replace(is_posterior=True)

    def _draw_demands(self, draw_count: int, rng: np.random.Generator) -> Iterator[PeriodDemand]:
        for parameters in self.posterior.draw_parameters(self.parameters, draw_count, rng):
            yield replace(self, parameters=parameters)

    def _draw_logits(self, catalog: Catalog, items: IntArray, draw_count: int, rng: np.random.Generator) -> LogitDraws:
        mode, rows = self.parameters, self._read_rows(catalog)
        is_listed = np.isin(np.arange(len(self.market.names)), rows.items[rows.is_known])
        _, competitors, competitor_terms, presence = self._read_competitors(rows.stores[:1], is_listed)
        store, offered = int(rows.stores[0]), rows.items[items]
        entries, terms = np.append(offered, competitors), np.vstack([rows.terms[items], competitor_terms])
        stores = np.full(entries.size, store)
        draws = [
            (
                draw.compute_utilities(terms, stores, entries)[0],
                draw.get_elasticities(store, offered),
                draw.category_dissimilarity,
                draw.dissimilarity,
            )
            for draw in self.posterior.draw_parameters(mode, draw_count, rng)
        ]
        utilities, slopes, category_dissimilarities, dissimilarities = map(np.array, zip(*draws, strict=True))
        utilities += mode.compute_store_offsets(store, dissimilarities[:, None])[:, mode.nests[entries]]
        nest_indices = np.arange(len(mode.nest_names))[:, None]
        return LogitDraws(
            utilities.T[: items.size],
            slopes.T,
            mode.nests[offered],
            np.tile(dissimilarities, nest_indices.shape),
            (mode.nests[competitors] == nest_indices) * presence @ np.exp(utilities.T[items.size :]),
            np.exp(-mode.compute_log_odds(store)).item(),
            category_dissimilarities,
            float(mode.has_footfall),
        )

    def _compute_price_slopes(self, catalog: Catalog) -> FloatArray:
        rows = self._read_rows(catalog)
        return self.parameters.get_elasticities(rows.stores, rows.items)

    def _build_default_catalog(self) -> Catalog:
        if self.inputs.design.features:
            return super()._build_default_catalog()
        prices, is_current = self.state.regular_prices[CHAIN], self.state.presence[CHAIN] > 0
        return as_catalog({"item": self.market.names, "price": prices, "current": is_current})

    @property
    def _feature_columns(self) -> list[str]:
        return ["item", *self.inputs.column_names]

    def _read_rows(self, catalog: Catalog) -> _Rows:
        items = catalog.find_indices(self.market.names)
        is_known = items != ABSENT
        item_column = catalog.rows.require_column("item")
        catalog.rows.check_cells(is_known | is_known.any(), item_column, "is not in the log, and no other item is")
        prices = self.inputs.read_prices(catalog.rows)
        problem = "needs a positive price, because its utility is linear in log price"
        catalog.rows.check_cells((prices > 0) | ~is_known, item_column, problem)
        items = items.clip(0)
        prices = np.where(is_known, prices, self.inputs.base_prices[items])
        terms = self._build_steady_terms(prices, items, self.inputs.read_features(catalog.rows))
        return _Rows(np.full(items.size, self._find_store(catalog)), items, is_known, prices, terms)

    def _build_steady_terms(self, prices: FloatArray, items: IntArray, features: FloatArray) -> FloatArray:
        log_prices = np.log(prices / self.inputs.base_prices[items])
        return build_steady_terms(log_prices, features, len(self.inputs.promotion_names))

    def _find_store(self, catalog: Catalog) -> int:
        position = catalog.table.find_column(columns.STORE)
        if position is None or not self.state.store_names:
            return CHAIN
        labels = catalog.rows.require_labels(position)
        stores = Names(self.state.store_names).find_indices(labels.get_names())[labels.codes]
        return int(stores[0]) if (stores == stores[0]).all() else CHAIN

    def _read_competitors(
        self, stores: IntArray, is_listed: BoolArray
    ) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
        """Return the unlisted current items: each one's index in `stores`, item, regular terms and presence."""
        has_competitors = self.market.weights.size > 0
        rows, items = np.nonzero(self.state.presence[stores] * (~is_listed & has_competitors))
        features = np.zeros((items.size, len(self.inputs.feature_names)))
        terms = self._build_steady_terms(self.state.regular_prices[stores[rows], items], items, features)
        # The chain's weights already allow for the stores that lack an item.
        return rows, items, terms, np.where(stores[rows] == CHAIN, 1, self.state.presence[stores[rows], items])

    def _compute_competitor_utilities(self, stores: IntArray, is_listed: BoolArray) -> FloatArray:
        """Return the log total weight of the unlisted current items at their regular prices, by store and nest."""
        nest_count = len(self.parameters.nest_names)
        rows, items, terms, presence = self._read_competitors(stores, is_listed)
        weights = presence * np.exp(self.parameters.compute_utilities(terms, stores[rows], items)[0])
        totals = np.bincount(rows * nest_count + self.parameters.nests[items], weights, stores.size * nest_count)
        with np.errstate(divide="ignore"):
            return np.log(totals).reshape(-1, nest_count)

    def _predict(self, catalog: Catalog) -> Prediction:
        rows, notes = self._read_rows(catalog), self._find_competitors(catalog)[1]
        (prediction,) = self._predict_stores(catalog, rows, rows.stores[:1], [np.arange(len(catalog))], notes)
        model, price_notes, response, _ = prediction
        exported: dict[str, Any] = export_nested_columns(cast(NestedLogit, model), response)
        if "weight" in exported:
            exported["standard_error"] = exported["weight"] * self._compute_standard_errors(LEVEL, rows)
        exported["sensitivity_error"] = self._compute_standard_errors(LOG_PRICE, rows)
        return Prediction(model, [*notes, *price_notes], response, exported)

    def _predict_stores(
        self, catalog: Catalog, rows: _Rows, stores: IntArray, store_rows: Sequence[IntArray], notes: list[str]
    ) -> list[Prediction]:
        """Return the model of the rows `store_rows[k]` in the store `stores[k]`, with the notes on prices."""
        parameters, (row_stores, items, is_known, prices, terms) = self.parameters, rows
        if not is_known.all():
            notes.append(f"{describe_items(catalog, ~is_known)} have no logged sales and get weight 0")
        utilities = np.where(is_known, parameters.compute_utilities(terms, row_stores, items)[0], -np.inf)
        is_listed = np.zeros((stores.size, len(self.market.names)), np.bool_)
        for mask, selected in zip(is_listed, store_rows, strict=True):
            mask[items[selected][is_known[selected]]] = True
        competitors = self._compute_competitor_utilities(stores, is_listed)
        if stores.size > 1 and (count := np.isfinite(competitors).any(axis=1).sum()):
            notes.append(f"in {count:,} stores, logged items that are not in the catalog remain as competitors")

        elasticities, price_notes = parameters.get_elasticities(row_stores, items), list[str]()
        is_identified = elasticities + self.quantile * self._compute_standard_errors(LOG_PRICE, rows) < 0
        price_range = self._build_price_range(catalog, rows, is_identified, price_notes)
        sensitivities = (-elasticities).clip(_MIN_SENSITIVITY)
        predictions = []
        for store, selected, outside_utilities in zip(stores.tolist(), store_rows, competitors, strict=True):
            model = parameters.build_store_model(store, utilities[selected], items[selected], outside_utilities)
            base_model = model.shift_utilities(sensitivities[selected] * np.log(prices[selected]))
            response = PriceResponse(base_model, sensitivities[selected], price_range[:, selected], is_log_price=True)
            predictions.append(Prediction(model, price_notes, response))
        return predictions

    def _compute_standard_errors(self, term: int, rows: _Rows) -> FloatArray:
        by_store = self.posterior.store_variances[rows.stores, rows.items, term]
        return np.sqrt(self.posterior.compute_standard_errors(term)[rows.items] ** 2 + by_store)

    def _build_price_range(
        self, catalog: Catalog, rows: _Rows, is_identified: BoolArray, notes: list[str]
    ) -> FloatArray:
        """Return the regular prices that the log supports, shape (2, len(catalog)), and note why a price must stay."""
        lower, upper = self.market.prices[rows.items].T
        if not self.beats_naive:
            notes.append("the model does not beat a naive forecast on held-out periods, so every item keeps its price")
            return np.array([rows.prices, rows.prices])
        reasons = {
            "had only one price in the log": lower == upper,
            "have an elasticity that the log cannot tell from 0": (lower < upper) & ~is_identified,
        }
        is_fixed = ~rows.is_known
        for reason, mask in reasons.items():
            if (mask := mask & rows.is_known & catalog.available).any():
                subject = describe_items(catalog, mask)
                if np.ptp(rows.stores):
                    subject = subject.replace(" items,", " rows,", 1)
                notes.append(f"{subject} {reason} and keep their price; a price test can tell more")
            is_fixed = is_fixed | reasons[reason]
        lower = np.maximum(lower, self.state.price_floors[rows.items])
        return np.where(is_fixed, rows.prices, [np.minimum(lower, rows.prices), np.maximum(upper, rows.prices)])

    def _compute_entry_utilities(self, log: SalesLog) -> tuple[FloatArray, FloatArray]:
        """Return the utilities of the MNL with the forecast's purchase rates, so that scores compare across models."""
        if not has_periods(log):
            raise InputError(f"the period model scores only sales by date or period, which {log.source} does not have")
        is_known = (Names(self.market.names).find_indices(log.get_item_names()) != ABSENT)[log.offers.items]
        offers = log.offer_of_entry
        rates = self._predict_units(log).clip(_MIN_UNITS) * is_known / log.customers.clip(1)[offers]
        totals = np.bincount(offers, rates)[offers]
        with np.errstate(divide="ignore"):
            return np.log(rates / np.maximum(1 - totals, totals * (1 / MAX_PURCHASE_RATE - 1)))[None], np.ones(1)

    def _can_predict_units(self, log: PeriodLog) -> bool:
        return True

    def _predict_rows(self, rows: ForecastTable, notes: list[str]) -> FloatArray:
        offers = rows.build_offers()
        log, table, store_names = rows.build_period_log(offers), rows.table, self.state.store_names
        price = self.inputs.price.features[0].find_column_index(log.rows)
        log.rows.check_cells(self.inputs.read_prices(log.rows) > 0, price, "must be a positive price")
        source_length = self.state.axis.period_length / self.state.axis.pool_size
        if log.days is not None and 2 * np.diff(log.days).min(initial=np.iinfo(np.int32).max) < source_length:
            raise InputError(
                f"{log.source} has shorter periods than the log, whose periods have {source_length:g} days"
            )
        has_footfall = log.counts_no_purchases and self.parameters.has_footfall
        if len(log.store_names or ()) > 1 and not store_names and not has_footfall:
            raise InputError(f"{log.source} has several stores, but the demand was fitted to a log without stores")
        units = np.zeros(len(table))
        units[offers.items] = self._predict_units(log)

        notes += self._describe_unsupported_rows(rows, log)
        if store_names:
            notes += rows.describe_unknown_names(
                rows.layout.store, store_names, "the sales of the mean store", rows.is_offered
            )
        absent = [
            name
            for name in self.inputs.promotion_names
            if not columns.make_named_column(name).find_indices(table.column_names)
        ]
        assumptions = {
            "without dates, the table is one period at lasting prices": rows.periods is None,
            "without stores, the forecast is for all stores": store_names
            and log.store_names is None
            and not has_footfall,
            "assumed the usual footfall": self.parameters.has_footfall and not has_footfall,
            "the log had no footfall, so the table's is not used": log.counts_no_purchases and not has_footfall,
            f"assumed no promotions, since the table lacks {', '.join(map(repr, absent))}": absent,
        }
        notes += filter(assumptions.get, assumptions)
        notes += self._find_competitors(rows.build_catalog(~rows.is_no_purchase))[1]
        return units

    def _describe_unsupported_rows(self, rows: ForecastTable, log: PeriodLog) -> list[str]:
        """Return notes on the items without logged sales, and on the prices outside the supported range."""
        logged_names = [*self.market.names, *(self.unsold.names if self.unsold else ())]
        outcome = "the sales of the mean item"
        notes: list[str] = [*rows.describe_unknown_names(rows.layout.item, logged_names, outcome, rows.is_offered)]
        names = log.get_item_names()
        items = Names(self.market.names).find_indices(names)[log.offers.items]
        prices = self.inputs.read_prices(log.rows)
        problems = {
            "an item that was offered but never sold": self._get_unsold_exposures(log) > 0,
            "a price far outside the logged range, so their sales are extrapolated": (items != ABSENT)
            & (self._clip_prices(prices, items) != prices),
        }
        for problem, mask in problems.items():
            if mask.any():
                notes.append(
                    f"{mask.sum():,} rows, such as one of {names[log.offers.items[mask.argmax()]]!r}, have {problem}"
                )
        return notes

    def _get_unsold_exposures(self, log: PeriodLog) -> FloatArray:
        """Return per entry the customers who were offered its item, if that never sold, and otherwise 0."""
        names, exposures = self.unsold or UnsoldItems([], np.empty(0))
        return np.append(exposures, 0)[Names(names).find_indices(log.get_item_names())][log.offers.items]

    def _clip_prices(self, prices: FloatArray, items: IntArray) -> FloatArray:
        """Return the nearest prices at which the fitted price response applies."""
        min_prices, max_prices = self.market.prices[items].T
        margin = np.exp(PRICE_TERMS.extrapolation_margin)
        return prices.clip(min_prices / margin, max_prices * margin)

    def _limit_prices(
        self, prices: FloatArray, stores: IntArray | int, items: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log prices of a `Panel`, and the factors that extrapolate its units from there to `prices`."""
        clipped, limit = self._clip_prices(prices, items), PRICE_TERMS.extrapolation_elasticity
        ratios = (prices / clipped).clip(1 / PRICE_TERMS.max_price_ratio)
        elasticities = np.where(ratios > 1, self.parameters.get_elasticities(stores, items).clip(max=limit), limit)
        return self.inputs.compute_log_prices(clipped, items), ratios**elasticities

    def _predict_units(self, log: PeriodLog) -> FloatArray:
        """Return the expected units per entry of `log`, without its sales.

        The reference prices continue from the fit if `log` follows its last period. Without a date column, `log` is
        one period of the mean calendar, at lasting prices.
        """
        state, parameters, axis = self.state, self.parameters, self.state.axis
        listed = Names(self.market.names).find_indices(log.get_item_names())
        items = listed[log.offers.items]
        is_known = items != ABSENT
        if not is_known.any():
            raise InputError(f"the demand has no estimate for any item in {log.source}")
        is_dated = log.date_column is not None
        times = axis.compute_times(log) if is_dated else np.full(log.stores.size, axis.end)
        stores = np.full(log.stores.max() + 1, CHAIN)
        if log.store_names is not None:
            stores = Names(state.store_names).find_indices(log.store_names)
        period_length = axis.period_length * log.pool_size / axis.pool_size
        usual = state.customers[stores[log.stores]]
        customers = state.get_customers(stores[log.stores], times) * is_dated
        customers = np.where(customers > 0, customers, usual.sum(axis=1) / np.count_nonzero(usual, axis=1).clip(1))
        customers = customers * period_length / axis.period_length
        if log.store_names is None and state.store_names:
            customers = customers * state.open_store_count
        if log.counts_no_purchases and parameters.has_footfall:
            customers = log.customers.astype(np.float64)

        offers, items = log.offers.keep_entries(is_known), items[is_known]
        prices = self.inputs.read_prices(log.rows)
        log.rows.check_cells(prices >= 0, self.inputs.price.features[0].find_column_index(log.rows), "is negative")
        entry_stores = stores[log.stores][log.offer_of_entry]
        log_prices, factors = self._limit_prices(prices[is_known], entry_stores[is_known], items)
        features = self.inputs.read_features(log.rows)[is_known]
        panel = Panel(offers.starts, log.stores, times, customers, items, log_prices, features)
        memory = state.memory[stores]
        if not 0 < times.min() - axis.end <= max(PRICE_TERMS.max_memory_gap, 2 * axis.period_length):
            memory[:] = np.nan
        # An item without sales gets the posterior mean of a gamma prior around the mean item's rate.
        levels = parameters.coefficients[:, LEVEL] + parameters.store_effects[stores, :, LEVEL]
        rates = np.exp(levels).mean(axis=1)[log.stores][log.offer_of_entry]
        rates /= 1 + rates * self._get_unsold_exposures(log) / NEW_ITEMS.prior_shape
        units = rates * self._compute_traffic(panel, has_calendar=is_dated)[log.offer_of_entry]
        units[is_known] = factors * self._predict_panel(
            panel, stores, period_length, memory, listed, has_calendar=is_dated
        )
        return units

    def _compute_traffic(self, panel: Panel, *, has_calendar: bool) -> FloatArray:
        """Return each offer's customers, times the effect of its weekday and season."""
        calendar = self.parameters.specification.build_calendar(panel.times) @ self.parameters.calendar
        return panel.customers * np.exp(calendar * has_calendar)

    def _predict_panel(
        self,
        panel: Panel,
        stores: IntArray,
        period_length: float,
        memory: FloatArray,
        listed_items: IntArray | None = None,
        *,
        has_calendar: bool = True,
    ) -> FloatArray:
        """Return the expected units per entry. `stores` and `memory` have a row for each store of `panel`.

        The current items that are not in `listed_items`, by default those of `panel`, are competitors.
        """
        parameters, items = self.parameters, panel.items
        terms = build_terms(panel, parameters.specification, len(self.inputs.promotion_names), period_length, memory)
        entry_stores, nests = panel.repeat_by_entry(panel.stores), parameters.nests[items]
        utilities, lifts = parameters.compute_competing_utilities(terms, stores[entry_stores], items)
        utilities += parameters.compute_offsets(stores)[entry_stores, nests]
        is_listed = np.isin(np.arange(len(self.market.names)), items if listed_items is None else listed_items)
        # Competitors differ by store, so each offer gets them as one more entry per nest.
        competitors = self._compute_competitor_utilities(stores, is_listed) + parameters.compute_offsets(stores)
        nest_count = competitors.shape[1] * np.isfinite(competitors).any()
        positions = panel.starts[1:].repeat(nest_count)
        utilities = np.insert(utilities, positions, competitors[panel.stores, :nest_count].ravel())
        nests = np.insert(nests, positions, np.tile(np.arange(nest_count), panel.stores.size))
        starts = panel.starts + nest_count * np.arange(panel.starts.size)
        rates = parameters.build_model(utilities, nests).compute_batch_probabilities(starts, np.arange(nests.size))
        scales = self._compute_traffic(panel, has_calendar=has_calendar)
        return np.delete(rates, positions + np.arange(positions.size)) * lifts * panel.repeat_by_entry(scales)
