"""Simulated stores with few sales per item, in which the true gain of an optimized assortment is known."""

from typing import NamedTuple

import numpy as np

import fastmnl

PERIOD_COUNT = 30
WEIGHT_DISTRIBUTIONS = {
    "lognormal": lambda rng, margins: rng.lognormal(0, 0.5, margins.size),
    "gamma": lambda rng, margins: rng.gamma(1.5, 1, margins.size),
    "uniform": lambda rng, margins: rng.uniform(0.5, 1.5, margins.size),
    "falling with margin": lambda rng, margins: rng.lognormal(0, 0.4, margins.size) * np.exp(-0.2 * margins),
    "Pareto": lambda rng, margins: 1 + rng.pareto(2.5, margins.size),
    "two clusters": lambda rng, margins: rng.lognormal(0, 0.2, margins.size) * rng.choice([1, 1, 1, 4], margins.size),
    "log-t": lambda rng, margins: np.exp(0.3 * rng.standard_t(4, margins.size).clip(-10, 10)),
    "nearly equal": lambda rng, margins: rng.lognormal(0, 0.15, margins.size),
}
CURRENT_ASSORTMENTS = ("optimal", "arbitrary", "best sellers", "best sellers in the log", "everything")


class Store(NamedTuple):
    catalog: dict
    log: dict
    weights: np.ndarray
    capacity: int

    def compute_revenue(self, items):
        return self.catalog["revenue"][items] @ self.weights[items] / (1 + self.weights[items].sum())

    def compute_gain(self, items):
        """Return the true gain of `items`, and the true current revenue."""
        current_revenue = self.compute_revenue(np.flatnonzero(self.catalog["current"]))
        return self.compute_revenue(items) - current_revenue, current_revenue


def simulate_store(seed, distribution, current, item_count=500, sales_per_item=9, capacity=50):
    """Every item is offered in each period, at random prices whose effect on the weights averages to 1."""
    rng = np.random.default_rng(seed)
    margins = rng.uniform(3, 10, item_count)
    weights = WEIGHT_DISTRIBUTIONS[distribution](rng, margins)
    weights *= 3 / weights.sum()
    prices = 20 + rng.choice([-1, 0, 1], (PERIOD_COUNT, item_count))
    logged_weights = np.column_stack([weights * np.exp(-0.1 * (prices - 20)), np.ones(PERIOD_COUNT)])
    customers = round(item_count * sales_per_item / 0.75 / PERIOD_COUNT)
    sales = rng.multinomial(customers, logged_weights / logged_weights.sum(axis=1, keepdims=True))[:, :-1]
    names = np.array([f"item {index}" for index in range(item_count)])
    log = {
        "offer": np.repeat(np.arange(PERIOD_COUNT), item_count),
        "item": np.tile(names, PERIOD_COUNT),
        "price": prices.ravel(),
        "purchases": sales.ravel(),
        "customers": np.full(sales.size, customers),
    }
    current_items = {
        "optimal": fastmnl.optimize(margins, weights, capacity).items,
        "arbitrary": rng.permutation(item_count)[:capacity],
        "best sellers": np.argsort(-weights)[:capacity],
        "best sellers in the log": np.argsort(-sales.sum(axis=0))[:capacity],
        "everything": np.arange(item_count),
    }[current]
    is_current = np.isin(np.arange(item_count), current_items)
    catalog = {"item": names, "revenue": margins, "price": np.full(item_count, 20), "current": is_current}
    return Store(catalog, log, weights, capacity)


def evaluate_optimum(store, features=None, *, uses_fitted_catalog=False):
    """Fit, optimize and evaluate. Return the evaluation, the true gain and the true current revenue."""
    demand = fastmnl.fit_demand(store.log, features)
    best = fastmnl.optimize(store.catalog, demand, store.capacity)
    arguments = (demand.apply(store.catalog), None) if uses_fitted_catalog else (store.catalog, demand)
    return fastmnl.evaluate(*arguments, best.names), *store.compute_gain(best.items)


def evaluate_item_prices(seed, item_count=40, sales_per_item=150, sensitivity_spread=0.2):
    """Like `evaluate_optimum`, for prices from one coefficient per item, near the optimal prices."""
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(0, 0.5, item_count)
    weights /= weights.sum()
    sensitivities = 0.5 * rng.lognormal(0, sensitivity_spread, item_count)
    prices = rng.choice([9, 10, 11], (PERIOD_COUNT, item_count))

    def compute_probabilities(prices):
        priced = weights * np.exp(-sensitivities * (prices - 10))
        return priced / (1 + priced.sum(axis=-1, keepdims=True))

    customers = 2 * item_count * sales_per_item // PERIOD_COUNT
    sales = rng.multinomial(customers, np.pad(compute_probabilities(prices), ((0, 0), (0, 1))))[:, :-1]
    names = [f"item {index}" for index in range(item_count)]
    log = {"offer": np.repeat(np.arange(PERIOD_COUNT), item_count), "item": names * PERIOD_COUNT}
    log |= {"price": prices.ravel(), "purchases": sales.ravel(), "customers": np.full(sales.size, customers)}
    catalog = {"item": names, "price": np.full(item_count, 10), "cost": np.full(item_count, 6)}
    demand = fastmnl.fit_demand(log, ["price", "item"], price_by="item")
    best = fastmnl.optimize_prices(catalog, demand, include=names)
    current_profit, profit = (
        compute_probabilities(prices) @ (prices - 6) for prices in (catalog["price"], best.prices)
    )
    return fastmnl.evaluate(catalog, demand, best), profit - current_profit, current_profit
