"""Experiments on daily traffic whose reports are delayed, through each way of reporting."""

import warnings
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

import fastmnl
from tests.support import catalogs

AT_ONCE = (1.0,)
WITHIN_A_WEEK = (0.32, 0.23, 0.16, 0.12, 0.08, 0.05, 0.04)
"""The probability of each delay in days. The mean is 1.7."""


def build_fixed_delay(days):
    return (0.0,) * days + (1.0,)


@dataclass(frozen=True)
class DelayScenario:
    sale_delays: tuple = AT_ONCE
    no_purchase_delays: tuple = AT_ONCE
    corrects_no_purchases: bool = False
    """Whether a buyer is first reported as a no-purchase, which is taken back when the sale arrives."""
    family: Any = catalogs.draw_retail
    item_count: int = 60
    capacity: int = 8
    day_count: int = 20
    daily_customers: int = 3000
    rounds: int | None = None
    trend: float = 1.0
    """The cumulative factor on all weights on the last day."""
    daily_sigma: float = 0.0
    """The standard deviation of the daily noise in the log of that factor."""


def scale_plan(plan, customers):
    return np.diff(np.rint(np.append(0, plan.customers.cumsum()) * customers / plan.customers.sum())).astype(int)


class ListReporter:
    """Serves `ask()` to the day's traffic, and reports plain item lists. The experiment sees no times and no asks."""

    def __init__(self, experiment):
        self.experiment = experiment

    def ask_offers(self, customers):
        """Return each offer's key for `tell`, its items and its customers."""
        plan = self.experiment.ask()
        offers = [self.convert_offer(offer) for offer in plan]
        return [(*offer, count) for offer, count in zip(offers, scale_plan(plan, customers), strict=True)]

    def convert_offer(self, offer):
        return offer.items.tolist(), offer.items

    def tell_counts(self, key, purchases, no_purchases):
        if no_purchases < 0:
            self.experiment.take_back(key, 0 * purchases, -no_purchases)
        self.experiment.tell(key, purchases, max(no_purchases, 0))

    def end_day(self):
        pass


class SortedListReporter(ListReporter):
    def convert_offer(self, offer):
        return sorted(offer.items.tolist()), np.sort(offer.items)


class OfferReporter(ListReporter):
    """Declares the day's customers to `ask`, and reports by `Offer`."""

    def ask_offers(self, customers):
        return [(offer, offer.items, offer.customers) for offer in self.experiment.ask(customers)]


class VisitorReporter(ListReporter):
    """Calls `ask_one` per visitor, and reports plain item lists."""

    def ask_offers(self, customers):
        counts = defaultdict(int)
        for _ in range(customers):
            if not self.experiment.done:
                counts[tuple(self.experiment.ask_one().items.tolist())] += 1
        return [(list(items), np.array(items), count) for items, count in counts.items()]


class SheetReporter(ListReporter):
    """Reports one sheet a day, with the running totals of the offers that changed."""

    def __init__(self, experiment):
        super().__init__(experiment)
        self.totals = {}
        self.changed = set()

    def ask_offers(self, customers):
        labels = dict.fromkeys(fastmnl.ask_sheet(self.experiment)["offer"])
        offers = super().ask_offers(customers)
        return [((label, tuple(key)), *rest) for label, (key, *rest) in zip(labels, offers, strict=True)]

    def tell_counts(self, key, purchases, no_purchases):
        self.totals[key] = self.totals.get(key, 0) + np.append(purchases, no_purchases)
        self.changed.add(key)

    def end_day(self):
        rows = [
            (label, str(item), int(count))
            for label, items in sorted(self.changed)
            for item, count in zip([*items, "(no purchase)"], self.totals[label, items], strict=True)
        ]
        self.changed.clear()
        if rows:
            sheet = dict(zip(("offer", "item", "purchases"), map(list, zip(*rows, strict=True)), strict=True))
            fastmnl.tell_sheet(self.experiment, sheet, correct=True)


REPORTERS = {
    "lists": ListReporter,
    "sorted lists": SortedListReporter,
    "offers": OfferReporter,
    "visitors": VisitorReporter,
    "sheets": SheetReporter,
}


class DelayedRun:
    """One experiment, with the reports that are due on each later day."""

    def __init__(self, scenario, reporter, method, run):
        self.scenario = scenario
        self.rng = rng = np.random.default_rng([2027, run])
        self.revenues, self.weights = scenario.family(rng, scenario.item_count)
        noise = rng.lognormal(0, scenario.daily_sigma, scenario.day_count)
        self.levels = np.geomspace(1, scenario.trend, scenario.day_count) * noise
        budget = scenario.day_count * scenario.daily_customers
        rounds = None if method == "equal" else scenario.rounds
        self.experiment = fastmnl.Experiment(self.revenues, scenario.capacity, budget, method, run, rounds=rounds)
        self.reporter = REPORTERS[reporter](self.experiment)
        self.due = defaultdict(list)
        self.day = 0
        self.served_counts = np.zeros(scenario.day_count)

    def run_until(self, last_day=None):
        """Serve and report up to `last_day`. By default, continue until every report has arrived."""
        while self.day < last_day if last_day else self.day < self.scenario.day_count or self.due:
            if self.day < self.scenario.day_count and not self.experiment.done:
                for offer in self.reporter.ask_offers(self.scenario.daily_customers):
                    self._serve_offer(*offer)
            for report in self.due.pop(self.day, []):
                self.reporter.tell_counts(*report)
            self.reporter.end_day()
            self.day += 1
        return self

    def _serve_offer(self, key, items, customers):
        scenario = self.scenario
        weights = np.append(self.weights[items] * self.levels[self.day], 1)
        counts = self.rng.multinomial(customers, weights / weights.sum())
        self.served_counts[self.day] += customers
        by_delay = np.zeros((max(len(scenario.sale_delays), len(scenario.no_purchase_delays)), counts.size), int)
        by_delay[: len(scenario.sale_delays), :-1] = self.rng.multinomial(counts[:-1], scenario.sale_delays).T
        by_delay[: len(scenario.no_purchase_delays), -1] = self.rng.multinomial(counts[-1], scenario.no_purchase_delays)
        if scenario.corrects_no_purchases:
            by_delay[:, -1] -= by_delay[:, :-1].sum(axis=1)
            by_delay[0, -1] += counts[:-1].sum()
        for delay in np.flatnonzero(by_delay.any(axis=1)):
            self.due[self.day + delay].append((key, by_delay[delay, :-1], int(by_delay[delay, -1])))

    def compute_true_revenue(self, items):
        """Return the revenue of `items` per customer, averaged over the customers who were served."""
        weights = self.weights[items] * self.levels[:, None]
        return np.average(weights @ self.revenues[items] / (1 + weights.sum(axis=1)), weights=self.served_counts)

    def evaluate_result(self):
        with warnings.catch_warnings(action="ignore"):
            result = self.experiment.result()
        mean_weights = self.weights * np.average(self.levels, weights=self.served_counts)
        optimum = fastmnl.optimize(self.revenues, mean_weights, self.scenario.capacity)
        true_revenue = self.compute_true_revenue(result.items)
        low, high = result.revenue_interval
        return {
            "loss": 1 - true_revenue / self.compute_true_revenue(optimum.items),
            "error": result.revenue / true_revenue - 1 if true_revenue else 0.0,
            "covered": low <= true_revenue <= high,
        }


def evaluate_delayed_run(scenario, reporter, method, run):
    """Return the evaluations on the last day of traffic, and after the last report."""
    delayed_run = DelayedRun(scenario, reporter, method, run)
    return delayed_run.run_until(scenario.day_count).evaluate_result(), delayed_run.run_until().evaluate_result()


PROMPT = DelayScenario()
LATE_SALES = DelayScenario(WITHIN_A_WEEK)
WINDOW = DelayScenario(WITHIN_A_WEEK, build_fixed_delay(7))
CORRECTIONS = DelayScenario(WITHIN_A_WEEK, corrects_no_purchases=True)
