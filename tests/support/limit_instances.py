"""Instances that reach a search's limits, and the simple heuristics that its result must match."""

import numpy as np

from fastmnl import ChoiceModel, Rule


class OpaqueModel(ChoiceModel):
    """A custom model with the probabilities of `model`. It counts its evaluations."""

    def __init__(self, model):
        self.model, self.item_count, self.evaluation_count = model, model.item_count, 0

    def compute_probabilities(self, items):
        self.evaluation_count += 1
        return self.model.compute_probabilities(items)


def draw_covering_rules(rng, item_count, rule_count, set_size):
    """Draw rules that each require one of `set_size` random items."""
    return [Rule(rng.permutation(item_count) < set_size, at_least=1) for _ in range(rule_count)]


def draw_infeasible_rules(rng, item_count, rule_count):
    """Draw lower limits that 10 items can meet individually, but not together."""
    return [Rule(rng.random(item_count), at_least=6.5) for _ in range(rule_count)]


def compute_heuristic_revenue(revenues, model, capacity):
    """Return the best revenue of the revenue-ordered sets and the greedy set, from the model's probabilities."""

    def compute_revenue(items):
        items = np.sort(items)
        return model.compute_probabilities(items) @ revenues[items]

    order = np.argsort(-revenues, kind="stable")
    ordered_revenue = max(compute_revenue(order[:size]) for size in range(1, capacity + 1))
    offered, greedy_revenue = [], 0.0
    while len(offered) < capacity:
        revenue, item = max((compute_revenue([*offered, item]), item) for item in order if item not in offered)
        if revenue <= greedy_revenue:
            break
        offered, greedy_revenue = [*offered, item], revenue
    return max(ordered_revenue, greedy_revenue)
