"""Simulated price tests with one batch a day and delayed feedback, and a Thompson sampling baseline for them.

The constants of the delay estimators were tuned on `TUNING_SCENARIOS`.
`HELD_OUT_SCENARIOS` were fixed beforehand and excluded from tuning.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bench.price_scenarios import NINE_PRICES, SEVEN_PRICES, SIX_PRICES, compute_logistic
from fastmnl import structured

NEVER = ()
PROMPT = (1.0,)
WEEK_OF_SALES = (0.3, 0.25, 0.17, 0.11, 0.08, 0.05, 0.04)
"""The distribution of a sale's delay in days, with a mean of 1.7."""


def build_fixed_delay(days):
    return (0.0,) * days + (1.0,)


def build_geometric_delay(mean, max_days):
    weights = (mean / (1 + mean)) ** np.arange(max_days + 1)
    return tuple(weights / weights.sum())


class DelayScenario(NamedTuple):
    prices: np.ndarray
    get_probabilities: Callable[[float], np.ndarray]
    """Maps the elapsed fraction of the test to the purchase probability at each price, without the daily noise."""
    sale_delays: tuple[float, ...] = PROMPT
    no_sale_delays: tuple[float, ...] = PROMPT
    is_provisional: bool = False
    """Whether each visit is reported at once as a no-sale, and corrected when its sale arrives."""
    level_deviation: float = 0.0
    traffic: tuple[int, ...] = (3000,)
    """The visitors per day, repeated cyclically."""
    is_drained: bool = False
    """Whether the reports that are outstanding on the last day arrive before the result is read."""
    day_count: int = 42
    structure: structured.Structure = structured.MonotoneDemand()

    @property
    def is_stationary(self):
        return np.array_equal(self.get_probabilities(0), self.get_probabilities(1))

    def start(self, policy_class=structured.DualIndex, **options):
        return policy_class(np.column_stack([0 * self.prices, self.prices]), self.structure, **options)


def build_scenario(prices, probabilities, **options):
    return DelayScenario(prices, lambda _: probabilities, **options)


def build_tuning_scenarios(scale):
    """Build the scenarios whose best price converts at about `scale` / 2."""
    prices = np.linspace(10, 40, 7)
    probabilities = compute_logistic(prices, scale, 0.15, 24)
    late = {"sale_delays": WEEK_OF_SALES}
    return {
        "7-day window": build_scenario(prices, probabilities, **late, no_sale_delays=build_fixed_delay(7)),
        "corrected no-sales": build_scenario(prices, probabilities, **late, is_provisional=True),
        "daily noise": build_scenario(prices, probabilities, level_deviation=0.25),
        "slow drift": DelayScenario(prices, lambda t: compute_logistic(prices, scale, 0.15, 24 + 8 * t)),
        "prompt": build_scenario(prices, probabilities),
    }


_TWELVE_PRICES = np.geomspace(5, 60, 12)
_FIVE_PRICES = np.array([10.0, 15, 20, 25, 30])
_PLANS = compute_logistic(SEVEN_PRICES, 0.07, 0.06, 45)
_SNACKS = compute_logistic(SIX_PRICES, 0.4, 0.9, 6)
_NINE = compute_logistic(NINE_PRICES, 0.1, 0.3, 9)
_EXPONENTIAL = 0.2 * np.exp(-_TWELVE_PRICES / 15)
_LINEAR = 0.6 - 0.016 * _FIVE_PRICES
TUNING_SCENARIOS = {
    f"{name}, {rate}": scenario
    for rate, scale in (("1.5%", 0.024), ("15%", 0.24))
    for name, scenario in build_tuning_scenarios(scale).items()
} | {
    "rotating demand": DelayScenario(
        NINE_PRICES, lambda t: 0.06 * np.exp((8 - NINE_PRICES) / (7 + 6 * t)), traffic=(10_000,)
    ),
    "14-day trial": build_scenario(
        NINE_PRICES, _NINE, sale_delays=(0.1, *[0] * 12, 0.9), no_sale_delays=build_fixed_delay(14), day_count=70
    ),
    "3-day window, weekly traffic": build_scenario(
        _FIVE_PRICES,
        _LINEAR,
        sale_delays=(0.6, 0.3, 0.1),
        no_sale_delays=build_fixed_delay(3),
        traffic=(500, 500, 600, 600, 900, 1800, 1500),
        structure=structured.Concave(_FIVE_PRICES),
    ),
    "window with noise": build_scenario(
        SIX_PRICES, _SNACKS, sale_delays=(0.5, 0.2, 0.2, 0.1), no_sale_delays=build_fixed_delay(5), level_deviation=0.15
    ),
    "flattening demand": DelayScenario(
        _TWELVE_PRICES, lambda t: (0.2 - 0.05 * t) * np.exp(-_TWELVE_PRICES / (15 + 7 * t)), traffic=(5000,)
    ),
}

HELD_OUT_SCENARIOS = {
    "no-sales never reported": build_scenario(
        SEVEN_PRICES, _PLANS, sale_delays=build_geometric_delay(3, 20), no_sale_delays=NEVER, traffic=(8000,)
    ),
    "prompt no-sales": build_scenario(SIX_PRICES, _SNACKS, sale_delays=(0, 0.2, 0.3, 0.3, 0.2), traffic=(1000,)),
    "equal delays": build_scenario(
        _TWELVE_PRICES,
        _EXPONENTIAL,
        sale_delays=build_geometric_delay(2, 10),
        no_sale_delays=build_geometric_delay(2, 10),
        traffic=(5000,),
    ),
    "corrected no-sales, Lipschitz": build_scenario(
        NINE_PRICES,
        _NINE,
        sale_delays=(0.2,) * 5,
        is_provisional=True,
        traffic=(10_000,),
        day_count=28,
        structure=structured.Lipschitz(NINE_PRICES, 0.06),
    ),
    "strong noise": build_scenario(_TWELVE_PRICES, _EXPONENTIAL, level_deviation=0.35, traffic=(6000,)),
    "falling best price": DelayScenario(
        SIX_PRICES, lambda t: compute_logistic(SIX_PRICES, 0.4, 0.9, 6 - 1.5 * t), traffic=(2000,)
    ),
    "21-day invoices, prompt no-sales": build_scenario(
        SEVEN_PRICES, _PLANS, sale_delays=(0.3, *[0] * 19, 0.35, 0.35), traffic=(6000,), day_count=63
    ),
    "10-day window with noise": build_scenario(
        _TWELVE_PRICES,
        _EXPONENTIAL,
        sale_delays=build_geometric_delay(2.5, 9),
        no_sale_delays=build_fixed_delay(10),
        level_deviation=0.2,
    ),
    "best price is the lowest": build_scenario(NINE_PRICES, 0.5 * np.exp(-NINE_PRICES / 3.5), sale_delays=(0.7, 0.3)),
    "best price is the highest": build_scenario(SIX_PRICES, compute_logistic(SIX_PRICES, 0.1, 0.4, 11)),
    "rising best price": DelayScenario(
        SEVEN_PRICES, lambda t: compute_logistic(SEVEN_PRICES, 0.07, 0.06, 45 + 20 * t), traffic=(8000,)
    ),
}


class DelayedThompson:
    """Thompson sampling on sales out of exposure, with a uniform prior and one posterior sample per visitor.

    With ask times, a cohort's exposure is its pulls times the chain-ladder estimate of the fraction of its sales that
    has arrived. Without them, pending pulls count as no-sales. If `is_ignorable`, it uses the reported pulls, so it
    knows what a policy must infer.
    """

    def __init__(self, scenario, rng):
        self._prices, self._rng = scenario.prices, rng
        self._is_ignorable = scenario.sale_delays == scenario.no_sale_delays
        self._asked = np.zeros((scenario.day_count, scenario.prices.size))
        self._counts = np.zeros((scenario.prices.size, 2))
        self._triangle = np.zeros((scenario.day_count, scenario.day_count))
        self._day = -1

    def _compute_posterior(self):
        sales, day = self._counts[:, 1], self._day
        exposures = self._counts.sum(axis=1)
        if not self._is_ignorable:
            totals = self._triangle.cumsum(axis=1)
            fractions = np.ones(day + 1)
            for cohort in range(1, day + 1):
                before, after = totals[:cohort, day - cohort : day - cohort + 2].sum(axis=0)
                fractions[cohort] = fractions[cohort - 1] * (before / after if after else 1)
            exposures = fractions @ self._asked[: day + 1]
        return 1 + sales, 1 + np.maximum(exposures - sales, 0)

    def ask(self, count, time=None):
        samples = self._rng.beta(*self._compute_posterior(), (count, self._prices.size))
        arms = (samples * self._prices).argmax(axis=1)
        self._day += 1
        self._asked[self._day] = np.bincount(arms, minlength=self._prices.size)
        return arms

    def tell(self, arms, *, outcome, count, ask_time):
        np.add.at(self._counts, (arms, outcome), count)
        if outcome and ask_time is not None:
            np.add.at(self._triangle, (ask_time, self._day - ask_time), count)

    def take_back(self, arms, *, outcome, count, ask_time):
        self.tell(arms, outcome=outcome, count=-count, ask_time=ask_time)

    @property
    def best_arm(self):
        sales, no_sales = self._compute_posterior()
        return (self._prices * sales / (sales + no_sales)).argmax()


def simulate_days(policy, scenario, rng, *, with_times):
    """Run `policy`, and yield each day's pull counts and mean rewards, after that day's reports."""
    arms = np.arange(scenario.prices.size)
    deviation = np.sqrt(np.log1p(scenario.level_deviation**2))
    levels = rng.lognormal(-(deviation**2) / 2, deviation, scenario.day_count)
    arrivals = defaultdict(list)
    for day, level in enumerate(levels):
        probabilities = scenario.get_probabilities(day / (scenario.day_count - 1))
        count = scenario.traffic[day % len(scenario.traffic)]
        pulls = np.bincount(policy.ask(count, **{"time": day} if with_times else {}), minlength=arms.size)
        sales = rng.binomial(pulls, np.minimum(level * probabilities, 1))
        no_sales = pulls if scenario.is_provisional else pulls - sales
        for outcome, (counts, delays) in enumerate(
            [(no_sales, scenario.no_sale_delays), (sales, scenario.sale_delays)]
        ):
            for delay, arrived in enumerate(rng.multinomial(counts, delays).T if delays else ()):
                arrivals[day + delay, outcome].append((arms, arrived, np.full(arms.size, day)))
        last_day = np.inf if scenario.is_drained and day == levels.size - 1 else day
        for arrival_day, outcome in sorted(arrivals):
            if arrival_day <= last_day:
                reported_arms, counts, ask_days = np.hstack(arrivals.pop((arrival_day, outcome)))
                keywords = {"count": counts, "ask_time": ask_days if with_times else None}
                if outcome and scenario.is_provisional:
                    policy.take_back(reported_arms, outcome=0, **keywords)
                policy.tell(reported_arms, outcome=outcome, **keywords)
        yield pulls, scenario.prices * probabilities


class DelayOutcome(NamedTuple):
    regret: float
    """Relative to the revenue of each day's best price."""
    final_loss: float
    """The relative loss of `best_arm` on the last day."""
    has_false_alarm: bool = False
    """Whether the structure was ever refuted, or stationary demand has a change point on the last day."""
    intervals_hold: bool = True
    """Whether every interval holds its arm's current mean on the last day."""
    cost_holds: bool = True
    """Whether `stopping_cost` bounds the true cost on the last day."""
    intervals_hold_weekly: bool = True
    cost_holds_weekly: bool = True
    """The same at the end of every week."""
    stopping_cost: float = 0.0
    """On the last day, relative to the best mean."""


def evaluate_run(scenario, policy_class, seed, *, with_times):
    """Simulate one test. `policy_class` is `DelayedThompson`, or a policy of `fastmnl.structured`."""
    is_baseline = policy_class is DelayedThompson
    policy_seed = np.random.default_rng([2030, seed])
    policy = DelayedThompson(scenario, policy_seed) if is_baseline else scenario.start(policy_class, seed=policy_seed)
    revenues, checks, is_refuted = [], [], False
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        days = simulate_days(policy, scenario, np.random.default_rng([2029, seed]), with_times=with_times)
        for day, (pulls, means) in enumerate(days, 1):
            revenues.append((pulls @ means, pulls.sum() * means.max()))
            is_refuted |= not is_baseline and policy.contradicted
            if not is_baseline and day % 7 == 0:
                result = policy.result()
                low, high = result.intervals.T
                cost = means.max() - means[result.best_arm]
                checks.append((((low <= means) & (means <= high)).all(), cost <= result.stopping_cost))
    earned, optimal = np.sum(revenues, axis=0)
    losses = 1 - earned / optimal, 1 - means[policy.best_arm] / means.max()
    if is_baseline:
        return DelayOutcome(*losses)
    has_false_alarm = is_refuted or bool(scenario.is_stationary and result.changes)
    return DelayOutcome(
        *losses, has_false_alarm, *checks[-1], *np.all(checks, axis=0), result.stopping_cost / means.max()
    )
