"""Synthetic grocery tables, experiments and files of any size, for timing every call. Not used in tuning."""

from functools import cached_property

import numpy as np
import pandas as pd

import fastmnl
from fastmnl import structured

CAPACITY = 10
DAY_COUNT = 100
OFFER_SIZE = 5
TASK_COUNT = 10
PRICE_EFFECT = -0.3


class Workload:
    """Seeded inputs. `size` counts items, or a log's rows, a survey's respondents, or a bandit's arms or pulls."""

    def __init__(self, size, seed, directory):
        self.size = size
        self.rng = np.random.default_rng([seed, size])
        self.directory = directory

    def write_table(self, table, name):
        """Write `table` in the format given by the suffix of `name`, and return the path."""
        path = self.directory / name
        write = {".csv": table.to_csv, ".parquet": table.to_parquet, ".xlsx": table.to_excel}[path.suffix]
        write(path, index=False)
        return path

    def save_state(self, state, name="state.npz"):
        (self.directory / name).unlink(missing_ok=True)
        state.save(self.directory / name)
        return self.directory / name

    @cached_property
    def frame(self):
        return self.draw_items(self.size)

    def draw_items(self, item_count):
        price = np.ceil(self.rng.lognormal(1.3, 0.4, item_count)) - 0.01
        cost = (price * self.rng.uniform(0.4, 0.8, item_count)).round(2)
        weight = self.rng.lognormal(0, 1, item_count) * np.exp(PRICE_EFFECT * price)
        weight *= min(item_count, 300) / 15 / weight.sum()
        return pd.DataFrame(
            {
                "item": [f"SKU-{index:07}" for index in self.rng.permutation(item_count)],
                "brand": [f"brand {index}" for index in self.rng.integers(0, int(np.sqrt(item_count)), item_count)],
                "width": self.rng.integers(5, 40, item_count),
                "price": price,
                "cost": cost,
                "weight": weight,
                "base_utility": np.log(weight) - PRICE_EFFECT * price,
                "sensitivity": -PRICE_EFFECT * self.rng.uniform(0.8, 1.25, item_count),
            }
        )

    @cached_property
    def catalog(self):
        return fastmnl.read_catalog(self.frame)

    @cached_property
    def item_table(self):
        """The catalog without demand columns."""
        return self.frame[["item", "brand", "width", "price", "cost"]]

    @cached_property
    def revenues(self):
        return self.catalog.revenues

    @cached_property
    def weights(self):
        return self.frame.weight.to_numpy()

    def draw_segment_weights(self, segment_count):
        return self.weights * self.rng.lognormal(0, 0.7, (segment_count, self.size))

    @cached_property
    def daily_sales(self):
        """One row per day and item with sales, under weekly discounts."""
        discounts = self.rng.choice([1, 1, 0.9, 0.75], (DAY_COUNT // 7 + 1, self.size)).repeat(7, axis=0)[:DAY_COUNT]
        prices = (self.frame.price.to_numpy() * discounts).round(2)
        weights = np.exp(self.frame.base_utility.to_numpy() + PRICE_EFFECT * prices)
        visitors = 10 * self.size
        quantities = self.rng.poisson(0.9 * visitors * weights / (1 + weights.sum(axis=1, keepdims=True)))
        days, items = np.nonzero(quantities)
        return pd.DataFrame(
            {
                "date": pd.date_range("2026-01-05", periods=DAY_COUNT).strftime("%Y-%m-%d")[days],
                "item": self.frame.item.array[items],
                "price": prices[days, items],
                "quantity": quantities[days, items],
                "visitors": 2 * visitors,
            }
        )

    @cached_property
    def log(self):
        return fastmnl.read_log(self.daily_sales)

    @cached_property
    def demand(self):
        return fastmnl.fit_demand(self.log)

    def draw_choices(self, situation_count, price_coefficients):
        """Return each situation's items, prices and chosen position. Position OFFER_SIZE is the outside option."""
        items = (self.rng.integers(0, 100, (situation_count, 1)) + 17 * np.arange(OFFER_SIZE)) % 100
        prices = self.rng.choice([2.0, 3.0, 4.0, 6.0], items.shape)
        utilities = np.column_stack([np.sin(items) + price_coefficients * prices, np.zeros(situation_count)])
        return items, prices, (utilities + self.rng.gumbel(size=utilities.shape)).argmax(axis=1)

    def draw_long_log(self, situation_count, price_coefficients):
        items, prices, chosen = self.draw_choices(situation_count, price_coefficients)
        return pd.DataFrame(
            {
                "visit": np.arange(situation_count).repeat(OFFER_SIZE),
                "item": np.array([f"product {index}" for index in range(100)], object)[items.ravel()],
                "price": prices.ravel(),
                "quality": np.sin(items.ravel()).round(3),
                "chosen": (chosen[:, None] == np.arange(OFFER_SIZE)).ravel().astype(int),
            }
        )

    @cached_property
    def visits(self):
        return self.draw_long_log(self.size // OFFER_SIZE, PRICE_EFFECT)

    @cached_property
    def wide_log(self):
        """A wide-format log: one row per choice situation."""
        _, prices, chosen = self.draw_choices(self.size, PRICE_EFFECT)
        names = np.array(["tea", "mate", "cola", "milk", "soda"], object)
        columns = {f"price_{name}": prices[:, position] for position, name in enumerate(names)}
        return pd.DataFrame(columns | {"choice": names[chosen % OFFER_SIZE]})

    @cached_property
    def survey(self):
        price_coefficients = self.rng.choice([-0.9, -0.4, 0.0], self.size).repeat(TASK_COUNT)[:, None]
        return self.draw_long_log(self.size * TASK_COUNT, price_coefficients).assign(
            respondent=np.arange(self.size).repeat(TASK_COUNT * OFFER_SIZE)
        )

    @cached_property
    def respondents(self):
        """Part-worths for a catalog of 100 items."""
        part_worths = self.rng.normal([-0.4, 0.02, -1], [0.2, 0.02, 1], (self.size, 3)).round(3)
        return pd.DataFrame(part_worths, columns=["price", "width", "none"]).assign(respondent=np.arange(self.size))

    @cached_property
    def market(self):
        return fastmnl.Market(self.catalog, seed=self.rng)

    def build_experiment(self, round_count=1, **options):
        experiment = fastmnl.Experiment(self.catalog, CAPACITY, 1000 * self.size, seed=0, **options)
        for _ in range(round_count):
            plan = experiment.ask()
            experiment.tell_all(plan, *self.market.show_all(plan))
        return experiment

    def fill_offer_sheet(self, experiment):
        plan = experiment.ask()
        purchases, no_purchases = self.market.show_all(plan)
        return pd.DataFrame(fastmnl.ask_sheet(experiment)).assign(
            purchases=np.insert(purchases, plan.starts[1:], no_purchases)
        )

    def draw_arms(self, arm_count):
        prices = np.linspace(4, 20, arm_count).round(2)
        probabilities = 0.4 * np.exp(-((prices / self.rng.uniform(9, 15)) ** 2))
        return pd.DataFrame({"arm": [f"at {price}" for price in prices], "price": prices, "probability": probabilities})

    def build_policy(self, arm_count, policy_class=structured.DualIndex, pull_count=20_000):
        """Return a policy on `arm_count` prices after `pull_count` pulls, and the true outcome probabilities."""
        arms = structured.read_arms(self.draw_arms(arm_count), "monotone")
        policy = policy_class(arms.rewards, arms.structure, seed=0, names=arms.names)
        structured.simulate(policy, arms.probabilities, pull_count, seed=self.rng)
        return policy, arms.probabilities

    def draw_rewards(self, policy, probabilities, arms):
        return policy.rewards[arms, 1] * (self.rng.random(len(arms)) < probabilities[arms, 1])

    def fill_pull_sheet(self, policy, probabilities, count):
        sheet = pd.DataFrame(structured.ask_sheet(policy, count))
        arms = pd.Index(policy.names).get_indexer(sheet.arm)
        return sheet.assign(reward=self.draw_rewards(policy, probabilities, arms))
