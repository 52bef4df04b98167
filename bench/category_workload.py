"""The inputs of category management: period models, plans, price rules, categories and chains."""

from functools import cached_property

import numpy as np
import pandas as pd

import fastmnl
from bench.workload import DAY_COUNT, OFFER_SIZE, PRICE_EFFECT, Workload
from tests.support.chains import build_chain_frame

CATEGORY_ITEM_COUNT = 20
CHAIN_ITEM_COUNT = 100


class CategoryWorkload(Workload):
    """A `Workload` whose `size` may also count categories or stores."""

    @cached_property
    def offers_and_choices(self):
        items, _, chosen = self.draw_choices(self.size // OFFER_SIZE, PRICE_EFFECT)
        return items, np.column_stack([items, np.full(len(items), -1)])[np.arange(len(items)), chosen]

    @cached_property
    def nests(self):
        return {name: index % 3 for index, name in enumerate(self.frame.item)}

    @cached_property
    def nested_logit(self):
        nest_indices, brands = self.frame.brand.factorize()
        return fastmnl.NestedLogit(self.weights, nest_indices, self.rng.uniform(0.3, 1, len(brands)))

    @cached_property
    def period_demand(self):
        return fastmnl.fit_demand(self.log, ["price", "item"], model="period")

    @cached_property
    def priced_catalog(self):
        return fastmnl.read_catalog(self.item_table)

    @cached_property
    def future_sales(self):
        """The prices and visitors of `daily_sales`, repeated after its last day."""
        dates = pd.to_datetime(self.daily_sales.date) + pd.Timedelta(days=DAY_COUNT)
        return self.daily_sales.drop(columns="quantity").assign(date=dates)

    @cached_property
    def price_plan(self):
        return fastmnl.optimize_prices(self.item_table, self.period_demand, max_change=0.1)

    @cached_property
    def best_sellers(self):
        return list(self.frame.nlargest(3, "weight").item)

    @cached_property
    def rule_file(self):
        """Limits on the changes and the volume, and a limit on the price ratio of each pair of consecutive items."""
        rules = [f"max_price_changes = {self.size // 2}\nmin_volume = 0.97"]
        names, prices = self.frame.item.to_numpy(), self.frame.price.to_numpy()
        for first, second, ratio in zip(names[::2], names[1::2], prices[::2] / prices[1::2], strict=True):
            rules.append(f'[[price_ratio]]\nfirst = "{first}"\nsecond = "{second}"\nat_most = {1.05 * ratio}')
        path = self.directory / "rules.toml"
        path.write_text("\n".join(rules), "utf-8")
        return path

    @cached_property
    def category_workloads(self):
        return [
            Workload(CATEGORY_ITEM_COUNT, seed, self.directory) for seed in self.rng.integers(2**32, size=self.size)
        ]

    def _concatenate_categories(self, tables):
        return pd.concat(
            table.assign(category=f"category {index}", item=table.item + f"-{index}")
            for index, table in enumerate(tables)
        )

    @cached_property
    def category_sales(self):
        return self._concatenate_categories(workload.daily_sales for workload in self.category_workloads)

    @cached_property
    def category_catalog(self):
        return self._concatenate_categories(workload.item_table for workload in self.category_workloads)

    @cached_property
    def chain(self):
        return build_chain_frame(self.size, CHAIN_ITEM_COUNT, self.rng)
