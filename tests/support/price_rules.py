"""Random problems with price rules, and an oracle that checks plans by the rules' definitions."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

import fastmnl
from fastmnl.models.mnl import MNL
from fastmnl.models.nested_logit import Category, build_nested_logit
from fastmnl.optimization.pricing.zones import Store

MODEL_KINDS = ["mnl", "mixture", "nested", "period"]


def draw_store(rng, kind, current_prices, nests):
    """Return a store whose utilities at `current_prices` are near 0."""
    size, nest_count = current_prices.size, nests.max() + 1
    shape = (3, size) if kind == "mixture" else size
    sensitivities = rng.uniform(1.2, 4, shape) if kind == "period" else rng.uniform(0.3, 1.5, shape)
    terms = np.log(current_prices) if kind == "period" else current_prices
    utilities = rng.normal(0, 1, shape) + sensitivities * terms - math.log(size / 3)
    outside_utilities = np.where(rng.random(nest_count) < 0.5, -math.inf, -1.0)
    if kind == "mnl":
        model = MNL(utilities, are_utilities=True)
    elif kind == "mixture":
        model = fastmnl.Mixture(utilities=utilities, shares=[0.5, 0.3, 0.2])
    elif kind == "nested":
        model = build_nested_logit(utilities, nests, rng.uniform(0.3, 1.2, nest_count), outside_utilities)
    else:
        category = Category(2.0, rng.uniform(0.3, 1), rng.integers(2))
        model = build_nested_logit(
            utilities, nests, np.full(nest_count, rng.uniform(0.5, 1)), outside_utilities, category
        )
    return Store(
        model, sensitivities, current_prices * rng.uniform(0.5, 0.9, size), kind == "period", rng.uniform(1, 5)
    )


def draw_rules(rng, current_prices):
    """Return a random subset of rules that covers every kind, cycles of pairs and contradictions."""
    size = current_prices.size
    sizes, labels = rng.choice([1, 1.2, 1.5], size), rng.integers(2, size=size)
    (a, b), (c, d), (e, f) = (rng.choice(size, 2, replace=False).tolist() for _ in range(3))
    ratio, gap = current_prices[a] / current_prices[b], current_prices[c] / sizes[c] - current_prices[d] / sizes[d]
    rules = [
        fastmnl.PriceRatio(a, b, at_most=ratio * rng.uniform(0.9, 1.1), at_least=ratio * 0.8),
        fastmnl.PriceGap(c, d, at_least=gap + rng.uniform(-0.3, 0.3), size=sizes),
        fastmnl.PriceLadder(sizes, per=labels, at_most=rng.choice([0.9, 1])),
        fastmnl.SamePrice([e, f]),
        fastmnl.MaxPriceChanges(int(rng.integers(1, size))),
        fastmnl.MinVolume(rng.uniform(0.85, 1.1)),
        fastmnl.MinMargin(rng.uniform(0.2, 0.45)),
        fastmnl.PriceChangeCost(rng.uniform(0, 0.05)),
    ]
    return [rule for rule in rules if rng.random() < 0.5] or rules[:1]


@dataclass
class Oracle:
    """A plan is a row of prices, with NaN for an item that is not offered."""

    stores: list
    current_prices: np.ndarray
    free_change_count: int = 0

    def compute_totals(self, plans):
        """Return the profit, the sales value and the units of each plan, per customer."""
        totals = np.zeros((3, len(plans)))
        for store in self.stores:
            rows, items = np.nonzero(~np.isnan(plans) & (True if store.offered is None else store.offered))
            prices = plans[rows, items]
            offsets = -store.sensitivities[..., items] * (np.log(prices) if store.is_log_price else prices)
            model = store.model.select_items(items).shift_utilities(offsets)
            units = model.compute_batch_probabilities(
                rows.searchsorted(np.arange(len(plans) + 1)), np.arange(items.size)
            )
            for total, values in zip(totals, (prices - store.costs[items], prices, 1), strict=True):
                total += store.customers * np.bincount(rows, units * values, len(plans))
        return totals / sum(store.customers for store in self.stores)

    def evaluate(self, plans, rules):
        """Return the objective of each plan, or -inf if it violates a rule."""
        profits, sales_values, units = self.compute_totals(plans)
        change_counts = (plans != self.current_prices).sum(axis=1) - self.free_change_count
        objectives, violations = profits.copy(), [np.zeros(len(plans))]
        for rule in rules:
            unit_prices = plans / (1 if getattr(rule, "size", None) is None else rule.size)
            match rule:
                case fastmnl.PriceRatio() | fastmnl.PriceGap():
                    first, second = unit_prices[:, rule.first], unit_prices[:, rule.second]
                    values = first / second if isinstance(rule, fastmnl.PriceRatio) else first - second
                    violations += [] if rule.at_most is None else [values - rule.at_most]
                    violations += [] if rule.at_least is None else [rule.at_least - values]
                case fastmnl.PriceLadder():
                    pairs = np.argwhere((rule.size[:, None] > rule.size) & (rule.per[:, None] == rule.per))
                    violations += [unit_prices[:, a] - rule.at_most * unit_prices[:, b] for a, b in pairs]
                case fastmnl.SamePrice():
                    violations += [plans[:, a] - plans[:, b] for a, b in itertools.permutations(rule.items, 2)]
                case fastmnl.MaxPriceChanges():
                    violations.append(change_counts - rule.count)
                case fastmnl.MinVolume():
                    violations.append(rule.fraction - units / self.compute_totals(self.current_prices[None])[2])
                case fastmnl.MinMargin():
                    violations.append(rule.fraction * sales_values - profits)
                case fastmnl.PriceChangeCost():
                    objectives -= rule.cost * change_counts
                case fastmnl.Rule():
                    violations.append(~np.isnan(plans) @ np.asarray(rule.amounts) - rule.at_most)
        return np.where((np.array(violations) > 1e-8).any(axis=0), -math.inf, objectives)

    def evaluate_result(self, result, rules):
        plan = np.full((1, self.current_prices.size), math.nan)
        plan[0, result.items] = result.prices
        return self.evaluate(plan, rules)[0]


def draw_category(seed, item_count, kind="mnl", brand_size=5, store_count=1, price_count=20):
    """Return a catalog of brands with pack sizes, its stores, rules of every kind, and the price limits."""
    rng = np.random.default_rng([seed, item_count, brand_size])
    brands, sizes = np.arange(item_count) // brand_size, 1 + np.arange(item_count) % brand_size // 2 * 0.4
    sizes = sizes if seed % 2 else 1 + np.arange(item_count) % brand_size * 0.2
    prices = (sizes**0.8 * rng.uniform(2.5, 4, item_count)[brands] * rng.uniform(0.93, 1.07, item_count)).round(1)
    store = draw_store(rng, kind, prices, brands % 5)
    stores = [store] + [
        store._replace(
            model=store.model.shift_utilities(rng.normal(0, 0.3, item_count)),
            sensitivities=store.sensitivities * rng.uniform(0.9, 1.1),
        )
        for _ in range(store_count - 1)
    ]
    profit, sales_value, _ = Oracle(stores, prices).compute_totals(prices[None])[:, 0]
    rules = [
        fastmnl.PriceLadder(sizes, per=brands),
        fastmnl.MaxPriceChanges(item_count // 2),
        fastmnl.MinVolume(0.97),
        fastmnl.MinMargin(profit / sales_value + 0.02),
    ]
    for a in range(0, item_count - 2 * brand_size - 1, 3 * brand_size):
        b, c = a + brand_size, a + 2 * brand_size
        rules += [
            fastmnl.PriceRatio(a, b, at_most=prices[a] / prices[b] * 1.02),
            fastmnl.PriceGap(b + 1, c + 1, at_least=prices[b + 1] - prices[c + 1] - 0.1),
            fastmnl.SamePrice([c, c + 1]),
        ]
    lower = (prices - 0.9).round(1)
    limits = {"min_prices": lower, "max_prices": (lower + 1.9).round(1), "price_step": 2 / price_count}
    return (
        fastmnl.read_catalog({"item": [f"item {i}" for i in range(item_count)], "price": prices}),
        stores,
        rules,
        limits,
    )
