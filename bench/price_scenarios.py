"""Simulated scenarios for live price tests, with batching and delayed feedback.

DualIndex's constants were tuned on `TUNING_SCENARIOS`.
`HELD_OUT_SCENARIOS` and `HELD_OUT_INSTANCES` were fixed beforehand and excluded from tuning, except that the
prior of the demand curve was tuned on daily batches in all three families. bench/delay_scenarios.py has other ones.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmnl import structured
from tests.support import bandits

DAY_COUNT = 28


class PriceScenario(NamedTuple):
    prices: np.ndarray
    get_probabilities: Callable[[int], np.ndarray]
    """Maps a day to the purchase probability at each price."""
    customers: int = 10_000

    def start(self, policy_class=structured.DualIndex, **options):
        return policy_class(np.column_stack([0 * self.prices, self.prices]), structured.MonotoneDemand(), **options)

    def compute_means(self, day):
        return self.prices * self.get_probabilities(day)


def build_scenarios(
    prices, initial_probabilities, final_probabilities, customers, *, slump, promotion, weekend, change_point_day
):
    """Build one scenario per demand pattern. `slump` and `promotion` are (factor, days)."""

    def build_scaled_scenario(factor, days):
        return PriceScenario(prices, lambda day: initial_probabilities * (factor if day in days else 1), customers)

    return {
        "stationary": build_scaled_scenario(1, ()),
        "slump": build_scaled_scenario(*slump),
        "promotion": build_scaled_scenario(*promotion),
        "weekends": build_scaled_scenario(weekend, [day for day in range(DAY_COUNT) if day % 7 >= 5]),
        "optimal price shifts": PriceScenario(
            prices, lambda day: initial_probabilities if day < change_point_day else final_probabilities, customers
        ),
    }


def compute_logistic(prices, maximum, slope, midpoint):
    return maximum / (1 + np.exp(slope * (prices - midpoint)))


NINE_PRICES = np.arange(4.0, 21, 2)
SEVEN_PRICES = np.array([19.0, 29, 39, 49, 69, 89, 119])
SIX_PRICES = np.array([2.0, 3, 4, 5, 6.5, 8])
TUNING_SCENARIOS = {
    "nine prices": build_scenarios(
        NINE_PRICES,
        compute_logistic(NINE_PRICES, 0.1, 0.3, 9),
        compute_logistic(NINE_PRICES, 0.1, 0.3, 15),
        10_000,
        slump=(2 / 3, range(3)),
        promotion=(1.5, range(7, 10)),
        weekend=1.3,
        change_point_day=7,
    )
}
HELD_OUT_SCENARIOS = {
    "seven plans": build_scenarios(
        SEVEN_PRICES,
        compute_logistic(SEVEN_PRICES, 0.07, 0.06, 45),
        compute_logistic(SEVEN_PRICES, 0.07, 0.06, 85),
        20_000,
        slump=(0.6, range(2, 6)),
        promotion=(1.4, range(3)),
        weekend=0.75,
        change_point_day=10,
    ),
    "six snacks": build_scenarios(
        SIX_PRICES,
        compute_logistic(SIX_PRICES, 0.4, 0.9, 6),
        compute_logistic(SIX_PRICES, 0.4, 0.9, 3.6),
        3000,
        slump=(0.75, range(10, 15)),
        promotion=(1.8, range(1, 3)),
        weekend=1.2,
        change_point_day=12,
    ),
}


def _draw_sinusoid(rng, arm_count):
    positions = np.linspace(0, 1, arm_count)
    frequency = rng.uniform(4, 9)
    means = 0.4 + 0.2 * np.sin(frequency * positions + rng.uniform(0, 7)) + 0.1 * positions
    return bandits.make_lipschitz_instance(means, positions, 0.2 * frequency + 0.1)


def _draw_linear_mixture(rng, arm_count):
    features = rng.dirichlet(np.ones(4), arm_count)
    return bandits.make_bernoulli_instance(features @ rng.uniform(0.05, 0.7, 4), structured.Linear(features))


def _draw_exponential_demand(rng, arm_count):
    prices = np.geomspace(1, 10, arm_count)
    return bandits.make_price_instance(rng.uniform(0.2, 0.8) * np.exp(-prices / rng.uniform(2, 6)), prices)


HELD_OUT_INSTANCES = {
    "Lipschitz (sinusoid), 25 arms": lambda rng: _draw_sinusoid(rng, 25),
    "Lipschitz, 12 arms": lambda rng: bandits.draw_lipschitz(rng, 12),
    "linear (mixtures), 30 arms": lambda rng: _draw_linear_mixture(rng, 30),
    "linear, 12 arms": lambda rng: bandits.draw_linear(rng, 12),
    "prices (exponential), 12 arms": lambda rng: _draw_exponential_demand(rng, 12),
    "prices, 30 arms": lambda rng: bandits.draw_prices(rng, 30),
}


class Outcome(NamedTuple):
    regret: float
    """Relative to the revenue of each day's optimal price."""
    is_misidentified: bool
    """Whether `best_arm` is suboptimal on the last day."""


def simulate_days(policy, scenario, rng, *, batch=1, sale_delay_days=0, delay_days=0):
    """Run `policy` and yield each day's pull counts.

    Rewards are reported after each batch of `batch` pulls, delayed by `delay_days` days.
    Sales are delayed by a further `sale_delay_days` days.
    """
    arms = np.arange(scenario.prices.size)
    delayed_rewards = {}
    for day in range(DAY_COUNT):
        probabilities = scenario.get_probabilities(day)
        if batch == 1:
            yield structured.simulate(
                policy, np.column_stack([1 - probabilities, probabilities]), scenario.customers, rng
            ).pulls
            continue
        daily_pulls = np.zeros(arms.size, int)
        batch_count = scenario.customers // batch
        for step in range(day * batch_count, (day + 1) * batch_count):
            pulls = np.bincount(policy.ask(batch), minlength=arms.size)
            sales = rng.binomial(pulls, probabilities)
            delayed_rewards.setdefault(step + round(delay_days * batch_count), []).append((0, pulls - sales))
            delayed_rewards.setdefault(step + round((delay_days + sale_delay_days) * batch_count), []).append(
                (1, sales)
            )
            for outcome, counts in delayed_rewards.pop(step, ()):
                policy.tell(arms, outcome=outcome, count=counts)
            daily_pulls += pulls
        yield daily_pulls


def evaluate_policy(policy, scenario, rng, **feedback_options):
    means = np.array([scenario.compute_means(day) for day in range(DAY_COUNT)])
    revenue = (np.array(list(simulate_days(policy, scenario, rng, **feedback_options))) * means).sum()
    return Outcome(1 - revenue / (scenario.customers * means.max(axis=1).sum()), policy.best_arm != means[-1].argmax())
