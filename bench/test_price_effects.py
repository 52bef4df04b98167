"""Profit loss and prediction bias of optimized prices when price sensitivity differs between items."""

import numpy as np
import pandas as pd
import pytest

import fastmnl

RUN_COUNT = 20
WEEK_COUNT = 52
SENSITIVITY_MODELS = {
    "Common": lambda rng, prices: np.full(prices.size, 3 / prices.mean()),
    "Common elasticity": lambda rng, prices: 3 / prices,
    "Lognormal, sigma = 0.4": lambda rng, prices: 3 / prices.mean() * rng.lognormal(0, 0.4, prices.size),
    "One third for 10% of items": lambda rng, prices: np.where(rng.random(prices.size) < 0.1, 1, 3) / prices.mean(),
}
FITS = {"Default": {}, "`common_price`": {"common_price": True}, '`price_by="item"`': {"price_by": "item"}}


def evaluate_fits(sensitivity_model, item_count, visitor_count, seed):
    """Return each fit's profit loss and profit overestimate, both relative to the optimal profit."""
    rng = np.random.default_rng([2027, seed])
    regular_prices = rng.lognormal(1, 0.4, item_count).round(2)
    sensitivities = SENSITIVITY_MODELS[sensitivity_model](rng, regular_prices)
    costs = regular_prices * rng.uniform(0.5, 0.75, item_count)
    base_utilities = np.log(rng.lognormal(0, 0.7, item_count) * 0.2 / item_count) + sensitivities * regular_prices
    prices = (regular_prices * rng.choice([0.75, 0.9, 1, 1, 1, 1.15], (WEEK_COUNT, item_count))).round(2)
    weights = np.exp(base_utilities - sensitivities * prices + rng.normal(-0.02, 0.2, prices.shape))
    choice_weights = np.column_stack([weights, np.ones(WEEK_COUNT)])
    quantities = rng.multinomial(visitor_count, choice_weights / choice_weights.sum(axis=1, keepdims=True))[:, :-1]
    names = [f"item {index}" for index in range(item_count)]
    columns = {
        "week": np.arange(1, WEEK_COUNT + 1).repeat(item_count),
        "item": names * WEEK_COUNT,
        "price": prices.ravel(),
    }
    log = fastmnl.read_log(pd.DataFrame(columns | {"quantity": quantities.ravel(), "visitors": visitor_count}))
    bounds = {"min_prices": prices.min(axis=0), "max_prices": prices.max(axis=0)}
    optimal_profit = fastmnl.optimize_prices(costs, base_utilities, sensitivities, **bounds).profit

    outcomes = []
    for options in FITS.values():
        demand = fastmnl.fit_demand(log, ["price", "item"], model="mnl", **options)
        solution = fastmnl.optimize_prices({"item": names, "price": regular_prices, "cost": costs}, demand)
        offered_weights = np.exp(base_utilities[solution.items] - sensitivities[solution.items] * solution.prices)
        true_profit = (solution.prices - costs[solution.items]) @ offered_weights / (1 + offered_weights.sum())
        outcomes.append([1 - true_profit / optimal_profit, (solution.profit - true_profit) / optimal_profit])
    return outcomes


@pytest.mark.parametrize(("item_count", "visitor_count"), [(10, 20_000), (100, 20_000), (100, 2000)])
@pytest.mark.parametrize("sensitivity_model", SENSITIVITY_MODELS)
def test_price_effects(record_row, sensitivity_model, item_count, visitor_count):
    means = np.mean(
        [evaluate_fits(sensitivity_model, item_count, visitor_count, seed) for seed in range(RUN_COUNT)], axis=0
    )
    row = {"True price sensitivity": sensitivity_model, "Items, visitors per week": f"{item_count}, {visitor_count:,}"}
    record_row(
        "price-effects", row | {fit: f"{loss:.1%}, {bias:+.1%}" for fit, (loss, bias) in zip(FITS, means, strict=True)}
    )
