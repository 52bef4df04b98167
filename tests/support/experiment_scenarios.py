"""Catalog families and misspecified demand scenarios for evaluating experiments. Held-out ones were not tuned on."""

import warnings
from dataclasses import dataclass
from itertools import combinations

import numpy as np

import fastmnl
from tests.support import catalogs


def draw_long_tail(rng, item_count):
    return rng.lognormal(0, 0.5, item_count), 0.4 / rng.permutation(np.arange(1, item_count + 1)) ** 0.8


def draw_bestsellers(rng, item_count):
    """Draw Zipf weights and four price points. Held out."""
    revenues = rng.choice([9.99, 14.99, 19.99, 29.99], item_count)
    return revenues, 0.3 / rng.permutation(np.arange(1, item_count + 1)) * rng.lognormal(0, 0.2, item_count)


def draw_bimodal(rng, item_count):
    """Draw weights of which 2% are 20 times as large as the rest. Held out."""
    is_popular = rng.permutation(item_count) < item_count // 50
    return rng.uniform(5, 15, item_count), 0.002 * np.where(is_popular, 20, 1) * rng.lognormal(0, 0.4, item_count)


def draw_premium(rng, item_count):
    """Draw weights that increase with revenue. Held out."""
    revenues = rng.lognormal(3, 0.4, item_count)
    return revenues, 0.003 * (revenues / 20) ** 0.5 * rng.lognormal(0, 1.2, item_count)


TUNING_FAMILIES = {"long tail": draw_long_tail, "retail": catalogs.draw_retail, "uniform": catalogs.draw_uniform}
HELD_OUT_FAMILIES = {
    "bestsellers": draw_bestsellers,
    "bimodal": draw_bimodal,
    "premium": draw_premium,
    "lognormal": catalogs.draw_lognormal,
}


def draw_six_features(rng, item_count):
    """Draw revenues, weights and features. The features explain the log-weights up to a residual sigma of 0.4."""
    revenues = rng.lognormal(0, 0.5, item_count)
    features = rng.standard_normal((item_count, 6))
    effects = features @ rng.normal(0, 0.45, 6) + rng.normal(0, 0.4, item_count)
    return revenues, 0.004 * np.exp(effects) / revenues, features


def draw_brands(rng, item_count):
    """Draw revenues, weights and two categorical features, brand and category. Held out."""
    revenues = rng.uniform(5, 50, item_count)
    brand = rng.integers(item_count // 50, size=item_count)
    category = rng.integers(12, size=item_count)
    effects = (
        rng.normal(0, 1, item_count // 50)[brand] + rng.normal(0, 0.6, 12)[category] + rng.normal(0, 0.3, item_count)
    )
    features = {"brand": [f"B{code}" for code in brand], "category": [f"C{code}" for code in category]}
    return revenues, 0.08 * np.exp(effects) / revenues, features


def draw_embeddings(rng, item_count):
    """Draw 32 features from five latent factors, in which the utility is nonlinear. Held out."""
    revenues = rng.lognormal(3, 0.4, item_count)
    factors = rng.standard_normal((item_count, 5))
    features = factors @ rng.standard_normal((5, 32)) + rng.standard_normal((item_count, 32))
    effects = factors[:, 0] + 0.8 * np.tanh(factors[:, 1]) - 0.15 * factors[:, 2] ** 2 + rng.normal(0, 0.3, item_count)
    return revenues, 0.08 * np.exp(effects) / revenues, features


DAY_COUNT = 28
CUSTOMERS_PER_DAY = 10_000


@dataclass(frozen=True)
class Scenario:
    """A demand model that can deviate from MNL in several ways."""

    segments: tuple = ((1.0, 1.0),)
    """Each segment's share of the visitors, and the factor on its weights."""
    position_decay: float = 1.0
    """The position effect: the factor on an item's weight per position."""
    weekend: float = 1.0
    trend: float = 1.0
    """The cumulative factor on all weights on the last day."""
    preference_sigma: float = 0.0
    """The standard deviation of the segment-specific log-weights."""
    dissimilarity: float = 1.0
    """The nested logit dissimilarity parameter, for three nests. 1 gives MNL."""
    is_sequential: bool = False
    """Whether the offers of a round run sequentially instead of concurrently."""

    def get_demand_level(self, day):
        return (self.weekend if day % 7 >= 5 else 1.0) * self.trend ** (day / (DAY_COUNT - 1))

    def compute_probabilities(self, weights, sets, level):
        """Compute the choice probabilities for each row of `sets`. `weights` has shape (segment_count, item_count)."""
        total = 0
        for (share, factor), segment_weights in zip(self.segments, weights, strict=True):
            offered_weights = segment_weights[sets] * factor * level * self.position_decay ** np.arange(sets.shape[-1])
            if self.dissimilarity < 1:
                offered_weights = offered_weights ** (1 / self.dissimilarity)
                same_nest = sets[..., None] % 3 == sets[..., None, :] % 3
                offered_weights = offered_weights * (same_nest * offered_weights[..., None, :]).sum(axis=-1) ** (
                    self.dissimilarity - 1
                )
            total = total + share * offered_weights / (1 + offered_weights.sum(axis=-1, keepdims=True))
        return total

    def compute_revenues(self, revenues, weights, sets):
        """Compute the expected revenue per visitor, averaged over days and cyclic shifts of the item positions."""
        levels, days = np.unique([round(self.get_demand_level(day), 1) for day in range(DAY_COUNT)], return_counts=True)
        orders = [np.roll(sets, shift, axis=-1) for shift in range(sets.shape[-1] if self.position_decay < 1 else 1)]
        return sum(
            count * (self.compute_probabilities(weights, order, level) * revenues[order]).sum(axis=-1)
            for level, count in zip(levels, days, strict=True)
            for order in orders
        ) / (DAY_COUNT * len(orders))

    def compute_optimal_revenue(self, revenues, weights, capacity):
        """Enumerate the subsets of the 14 items whose scores rank highest at any of nine revenue thresholds."""
        thresholds = np.linspace(0, 0.8 * revenues.max(), 9)[:, None]
        ranks = np.argsort(np.argsort((thresholds - revenues) * weights.mean(axis=0)))
        candidates = np.sort(np.argsort(ranks.min(axis=0), kind="stable")[:14])
        sets_by_size = (np.array(list(combinations(candidates, size))) for size in range(1, capacity + 1))
        return max(self.compute_revenues(revenues, weights, sets).max() for sets in sets_by_size)

    def run(self, experiment, weights, rng):
        """Serve the open offers each day, and report the counts at the end of the day or of the round."""
        for day in range(DAY_COUNT):
            remaining_count = CUSTOMERS_PER_DAY
            while remaining_count and not experiment.done:
                plan = experiment.ask()
                cumulative_counts = np.append(0, plan.customers.cumsum())
                served = (
                    np.minimum(cumulative_counts, remaining_count)
                    if self.is_sequential
                    else cumulative_counts * min(remaining_count, cumulative_counts[-1]) // cumulative_counts[-1]
                )
                for offer, customers in zip(plan, np.diff(served), strict=True):
                    if customers:
                        probabilities = self.compute_probabilities(weights, offer.items, self.get_demand_level(day))
                        *purchases, no_purchases = rng.multinomial(
                            customers, np.append(probabilities, 1 - probabilities.sum())
                        )
                        experiment.tell(offer.items, purchases, no_purchases)
                remaining_count -= served[-1]


SCENARIOS = {
    "MNL": Scenario(),
    "Weights fall 15% per position": Scenario(position_decay=0.85),
    "80% of visitors never buy": Scenario(segments=((0.8, 0.0), (0.2, 1.0))),
    "30% of visitors have ten times the weights": Scenario(segments=((0.7, 0.3), (0.3, 3.0))),
    "Weights times 1.3 on weekends": Scenario(weekend=1.3),
    "Two segments with different preferences": Scenario(segments=((0.5, 1.0), (0.5, 1.0)), preference_sigma=0.7),
}
HELD_OUT_SCENARIOS = {
    "Demand halves over the experiment": Scenario(trend=0.5),
    "Three nests of close substitutes": Scenario(dissimilarity=0.7),
    "Weekends, with sequential offers": Scenario(weekend=1.3, is_sequential=True),
    "Position effects, weekends and 50% who never buy": Scenario(
        segments=((0.5, 0.0), (0.5, 1.0)), position_decay=0.85, weekend=1.3
    ),
}


def draw_small_catalog(rng, run):
    """Draw revenues, weights and a capacity for 20 to 30 items. `run` cycles through three weight scales."""
    item_count = int(rng.integers(20, 31))
    revenues, weights = (
        catalogs.draw_uniform(rng, item_count) if run % 3 == 2 else catalogs.draw_retail(rng, item_count)
    )
    return revenues, weights * (1, 8, 1)[run % 3], int(rng.integers(4, 6))


def evaluate_scenario(scenario, run):
    """Run a 28-day experiment on a small catalog, and compare its result with the true revenues."""
    rng = np.random.default_rng([2027, run])
    revenues, weights, capacity = draw_small_catalog(rng, run)
    weights = weights * rng.lognormal(0, scenario.preference_sigma, (len(scenario.segments), revenues.size))
    experiment = fastmnl.Experiment(revenues, capacity, DAY_COUNT * CUSTOMERS_PER_DAY, seed=rng)
    scenario.run(experiment, weights, rng)
    result = experiment.result()
    true_revenue = scenario.compute_revenues(revenues, weights, result.items)
    loss = max(1 - true_revenue / scenario.compute_optimal_revenue(revenues, weights, capacity), 0)
    low, high = result.revenue_interval
    return {
        "decided": not result.in_doubt.size,
        "decided and suboptimal": loss > 1e-9 and not result.in_doubt.size,
        "miscoverage": not low <= true_revenue <= high,
        "bias": result.revenue / true_revenue - 1,
        "loss": loss,
        "lack of fit": bool(result.notes),
    }


def evaluate_on_market(family, item_count, capacity, budget, method, run, features=None):
    """Return the relative revenue loss of the selected assortment. `features` is None, "true" or "noise"."""
    rng = np.random.default_rng([2027, run])
    revenues, weights, *true_features = family(rng, item_count)
    options = {"rounds": 600} if method == "thompson" else {"rounds": 20} if method == "sar" else {}
    if features:
        options["features"] = true_features[0] if features == "true" else rng.standard_normal((item_count, 20))
    experiment = fastmnl.Experiment(revenues, capacity, budget, method, rng, **options)
    experiment.simulate(fastmnl.Market(revenues, weights, rng))
    with warnings.catch_warnings(action="ignore"):
        true_revenue = fastmnl.expected_revenue(revenues, weights, experiment.best_items())
    return 1 - true_revenue / fastmnl.optimize(revenues, weights, capacity).revenue
