"""Simulated stores with a known long-run demand. None of them follows the period model exactly."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize


class Family(NamedTuple):
    item_count: int = 12
    store_count: int = 1
    week_count: int = 104
    is_daily: bool = False
    customers: int = 4000  # per store and week
    purchase_rate: float = 0.3
    has_footfall: bool = True
    has_log_price: bool = True  # otherwise utility is linear in price
    elasticity_scale: float = 1.0
    dissimilarity: float = 1.0  # within each of three brands
    has_brand_column: bool = True
    stockpiling: float = 0.0  # extra units per unit of discount, which later weeks lose
    inventory_retention: float = 0.6
    reference_effect: float = 0.0  # utility per unit of log price below its moving average
    reference_retention: float = 0.8
    drift: float = 0.0  # the weekly deviation of each item's random walk
    seasonality: float = 0.0
    noise: float = 0.1  # the deviation of each item's weekly shock, which all stores share
    has_deal_column: bool = True
    price_change_rate: float = 0.05  # of regular prices, per week


TUNING_FAMILIES = {
    "stockpiling": Family(stockpiling=3.0),
    "nests": Family(dissimilarity=0.4, has_log_price=False),
    "drift": Family(drift=0.03, has_footfall=False),
    "slow items": Family(item_count=60, customers=500, week_count=52, is_daily=True),
    "reference prices, 8 stores": Family(
        store_count=8, customers=1500, reference_effect=1.5, has_footfall=False, has_deal_column=False
    ),
    "slow stockpiling and drift": Family(stockpiling=2.0, inventory_retention=0.75, drift=0.02, has_log_price=False),
    "unlabeled nests and seasons": Family(item_count=18, dissimilarity=0.6, has_brand_column=False, seasonality=0.4),
    "slow items, stockpiling, nests": Family(
        item_count=45, store_count=3, customers=300, week_count=78, stockpiling=2.0, dissimilarity=0.5
    ),
}
HELD_OUT_FAMILIES = {
    "daily stockpiling, 2 stores": Family(is_daily=True, store_count=2, week_count=60, stockpiling=1.5),
    "fast stockpiling, no flags": Family(stockpiling=4.0, inventory_retention=0.3, has_deal_column=False),
    "slow reference prices and drift": Family(reference_effect=1.0, reference_retention=0.9, drift=0.015),
    "nests and drift, purchases only": Family(item_count=21, dissimilarity=0.65, drift=0.02, has_footfall=False),
    "tight nests, 12 stores": Family(item_count=9, store_count=12, customers=800, dissimilarity=0.3, week_count=78),
    "slow items and drift": Family(item_count=100, customers=400, drift=0.02, has_log_price=False),
    "high conversion, seasons": Family(purchase_rate=0.6, seasonality=0.3, week_count=130, stockpiling=1.0),
    "noisy, elastic, one year": Family(item_count=24, week_count=52, noise=0.25, elasticity_scale=1.4),
}


@dataclass
class Store:
    """`catalog` holds the regular prices at the end of `log`, and `utilities` the random utilities at `list_prices`."""

    family: Family
    brands: np.ndarray
    list_prices: np.ndarray
    elasticities: np.ndarray
    utilities: np.ndarray
    log: pd.DataFrame = None
    catalog: pd.DataFrame = None

    def compute_shares(self, prices, offsets=0.0):
        """Return the purchase probabilities. Items are on the last axis, and an offset of -inf delists one."""
        ratios, exponent = prices / self.list_prices, self.family.dissimilarity
        steps = np.log(ratios) if self.family.has_log_price else ratios - 1
        weights = np.exp((self.utilities + offsets) / exponent - self.elasticities * steps)
        totals = (weights @ np.eye(3)[self.brands]).clip(1e-300)
        return weights * (totals ** (exponent - 1))[..., self.brands] / (1 + (totals**exponent).sum(-1, keepdims=True))

    def compute_profit(self, prices, is_offered=True):
        """Return the long-run profit per customer."""
        return self.compute_shares(prices, np.where(is_offered, 0, -np.inf)) @ (prices - self.catalog.cost.to_numpy())

    def compute_gain(self, plan):
        """Return the true relative gain of a result of `optimize_prices`."""
        current = self.catalog.price.to_numpy()
        prices = current.copy()
        prices[plan.items] = plan.prices
        return (
            self.compute_profit(prices, np.isin(np.arange(prices.size), plan.items)) / self.compute_profit(current) - 1
        )

    def compute_attainable_gain(self, max_change):
        """Return the relative gain of the best assortment, at prices within `max_change` and the logged range."""
        current = self.catalog.price.to_numpy()
        logged = self.log.groupby("item").price.agg(["min", "max"]).loc[self.catalog.item]
        bounds = (
            np.maximum(logged["min"], current * (1 - max_change)),
            np.minimum(logged["max"], current * (1 + max_change)),
        )
        profit, is_offered, prices = self.compute_profit(current), np.ones(current.size, bool), current

        def compute_loss(prices):
            return -self.compute_profit(prices, is_offered) / profit

        while True:
            prices = minimize(compute_loss, prices, bounds=np.transpose(bounds)).x
            toggled = is_offered ^ np.eye(current.size, dtype=bool)
            profits = self.compute_profit(prices, toggled)
            if profits.max() <= self.compute_profit(prices, is_offered):
                return -compute_loss(prices) - 1
            is_offered = toggled[profits.argmax()]


def simulate_retail_store(family, seed, is_kept=True):
    """The items outside the mask `is_kept` are delisted for the last six weeks."""
    rng = np.random.default_rng(seed)
    count, weeks, stores = family.item_count, family.week_count, family.store_count
    list_prices = rng.uniform(2, 6, count).round(2)
    elasticities = (
        family.elasticity_scale * rng.uniform(2, 3.2) * rng.lognormal(0, 0.15, count) / family.dissimilarity**0.5
    )
    store = Store(
        family, np.arange(count) % 3, list_prices, elasticities, rng.normal(0, 0.7, count) * family.dissimilarity
    )
    rate = store.compute_shares(list_prices).sum()
    store.utilities += np.log(family.purchase_rate / (1 - family.purchase_rate) * (1 - rate) / rate)

    epochs = (rng.random((weeks, count)) < family.price_change_rate).cumsum(axis=0)
    regular = (list_prices * np.take_along_axis(rng.uniform(0.88, 1.12, (weeks + 1, count)), epochs, 0)).round(2)
    depths = (rng.random((weeks, count)) < 0.15) * rng.uniform(0.1, 0.3, (weeks, count))
    depths = depths * (rng.random((stores, weeks, count)) < 0.8)
    prices = (regular * (1 - depths)).round(2)
    walks = rng.normal(0, family.drift, (weeks, count)).cumsum(axis=0)
    offsets = walks + family.dissimilarity * (rng.normal(0, family.noise, (weeks, count)) + 0.2 * (depths > 0))
    offsets += family.seasonality * np.sin(np.arange(weeks) * 2 * np.pi / 52)[:, None]

    offsets[:, -6:] += np.where(is_kept, 0, -np.inf)

    rates, inventory = np.empty(prices.shape), np.zeros((stores, count))
    references = np.log(regular[0]) + np.zeros((stores, 1))
    for week in range(weeks):
        gaps = references - np.log(prices[:, week])
        references -= (1 - family.reference_retention) * gaps
        consumption = store.compute_shares(prices[:, week], offsets[:, week] + family.reference_effect * gaps)
        used = np.minimum((1 - family.inventory_retention) * inventory, 0.9 * consumption)
        stocked = family.stockpiling * depths[:, week] * consumption
        inventory += stocked - used
        rates[:, week] = consumption + stocked - used

    repeats = 7 if family.is_daily else 1
    rates, prices, depths = (values.repeat(repeats, axis=1) for values in (rates, prices, depths))
    customers = rng.poisson(family.customers / repeats * rng.uniform(0.6, 1.4, (stores, 1)), rates.shape[:2])
    units = rng.poisson(customers[..., None] * rates)
    names = np.array([f"item {index:02}" for index in range(count)])
    store_indices, periods, items = np.indices(rates.shape).reshape(3, -1)
    dates = pd.Timestamp("2025-01-06") + pd.to_timedelta(periods * 7 // repeats, "D")
    log = pd.DataFrame({"date": dates, "item": names[items], "units": units.ravel(), "price": prices.ravel()})
    optional = {
        "store": (stores > 1, store_indices + 1),
        "customers": (family.has_footfall, np.maximum(customers, units.sum(axis=2)).repeat(count)),
        "deal": (family.has_deal_column, (depths > 0).ravel().astype(int)),
        "brand": (family.has_brand_column, np.array(["Alba", "Borea", "Cima"])[store.brands[items]]),
    }
    store.log = log.assign(**{name: values for name, (is_present, values) in optional.items() if is_present})[
        rates.ravel() > 0
    ]
    costs = (list_prices * rng.uniform(0.35, 0.7) * rng.uniform(0.8, 1.2, count)).round(2)
    store.catalog = pd.DataFrame({"item": names, "price": regular[-1], "cost": costs})
    store.utilities += walks[-1]
    return store
