"""Simulated transaction logs, which list only purchases, and panels with heterogeneous preferences."""

from typing import NamedTuple

import numpy as np
import pandas as pd

FIRST_DAY = np.datetime64("2026-01-01")


class StoreData(NamedTuple):
    catalog: pd.DataFrame
    """Includes the true weights."""
    daily: pd.DataFrame
    """One row per day, store and item with sales."""
    footfall: pd.DataFrame

    def lines(self, rng):
        """Return the same sales as order lines: one row per purchase."""
        lines = self.daily.loc[self.daily.index.repeat(self.daily.quantity)].assign(quantity=1)
        return lines.iloc[np.lexsort((rng.random(len(lines)), lines.date))].reset_index(drop=True)


def draw_long_tail(rng, item_count):
    return rng.permutation(0.08 / np.arange(1, item_count + 1) ** 0.9)


def draw_lognormal(rng, item_count):
    return 0.15 / item_count * rng.lognormal(0, 1.5, item_count)


def draw_slow_movers(rng, item_count):
    """Draw gamma weights, most of which are near zero."""
    return 0.3 / item_count * rng.gamma(0.3, 1 / 0.3, item_count)


def simulate_store(
    rng,
    family=draw_long_tail,
    item_count=300,
    day_count=180,
    visitor_count=500,
    store_count=1,
    late_listing_rate=0.2,
    stockout_rate=0.05,
    shock_sigma=0.0,
):
    """Simulate daily sales under MNL demand.

    A fraction `late_listing_rate` of the items is listed after the first day.
    Each item is out of stock a fraction `stockout_rate` of the time, in runs of a few days.
    Each weight has a lognormal shock per week, with sigma `shock_sigma` and mean 1.
    """
    weights = family(rng, item_count)
    revenues = (rng.lognormal(1.5, 0.6, item_count) * (weights.clip(1e-7) / weights.mean()) ** -0.15).round(2)
    names = np.array([f"item {index}" for index in range(item_count)])
    listed_from = np.where(
        rng.random(item_count) < late_listing_rate, rng.integers(0, day_count * 9 // 10, item_count), 0
    )
    shocks = rng.lognormal(-(shock_sigma**2) / 2, shock_sigma, (day_count // 7 + 1, item_count))
    sales, counts = [], []
    for store in range(store_count):
        in_stock = np.ones(item_count, bool)
        for day in range(day_count):
            in_stock = np.where(
                in_stock,
                rng.random(item_count) > stockout_rate / 4 / (1 - stockout_rate),
                rng.random(item_count) < 1 / 4,
            )
            daily_weights = weights * shocks[day // 7] * in_stock * (day >= listed_from)
            arrival_count = rng.poisson(visitor_count * (1.3 if day % 7 > 4 else 0.88))
            quantities = rng.multinomial(arrival_count, np.append(daily_weights, 1) / (daily_weights.sum() + 1))[:-1]
            sales += [(day, store, item, quantities[item]) for item in np.flatnonzero(quantities)]
            counts.append((day, store, arrival_count))
    daily = pd.DataFrame(sales, columns=["date", "store", "item", "quantity"])
    footfall = pd.DataFrame(counts, columns=["date", "store", "visitors"])
    daily["item"] = names[daily.item]
    for table in (daily, footfall):
        table["date"] = (FIRST_DAY + table.date.to_numpy()).astype(str)
    return StoreData(pd.DataFrame({"item": names, "revenue": revenues, "weight": weights}), daily, footfall)


def simulate_priced_panel(rng, people=150, weeks=26, visit_count=12, person_sigma=0.7, week_sigma=0.3):
    """Return a function that draws a long-format panel: four brands at weekly prices, and an outside option."""
    brand_utilities = np.array([0.5, 0.0, -0.3, 0.8])

    def draw_log(people=people, weeks=weeks):
        prices = rng.uniform(1, 3, (weeks, 4)).round(2)
        person_effects = rng.normal(0, person_sigma, (people, 4))
        week_effects = rng.normal(0, week_sigma, (weeks, 4))
        person = np.repeat(np.arange(people), visit_count)
        week = rng.integers(0, weeks, person.size)
        utilities = np.column_stack(
            [brand_utilities - prices[week] + person_effects[person] + week_effects[week], np.zeros(person.size)]
        )
        choices = (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1)
        return pd.DataFrame(
            {
                "situation": np.repeat(np.arange(person.size), 4),
                "person": np.repeat(person, 4),
                "week": np.repeat(week, 4),
                "item": np.tile(list("abcd"), person.size),
                "price": prices[week].ravel(),
                "chosen": (choices[:, None] == np.arange(4)).ravel().astype(int),
            }
        )

    return draw_log
