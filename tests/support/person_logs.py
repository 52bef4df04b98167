"""Simulated surveys whose utilities depend on the person, and a direct implementation of that model."""

import numpy as np
import pandas as pd

ITEMS = ["a", "b", "c", "d"]
CATALOG = pd.DataFrame({"item": ITEMS, "price": [2.0, 3.0, 2.5, 3.5], "cost": [1.0, 1.0, 1.5, 1.0]})
FEATURES = ["price", "item", "income", "income:price", "region:item"]
COEFFICIENTS = {
    **{"price": -1.2, "item=b": 0.6, "item=c": 0.3, "item=d": 0.8, "income": -0.1, "income:price": 0.1},
    **{f"region=west:item={item}": value for item, value in zip(ITEMS, [0.5, -0.7, 0.0, 0.9], strict=True)},
    "constant": 1.5,
}


def build_columns(table, names):
    """Return the design matrix with the columns `names`, such as "region=west:item=b"."""

    def read_factor(factor):
        column, _, level = factor.partition("=")
        return np.ones(len(table)) if column == "constant" else table[column] == level if level else table[column]

    return np.column_stack([np.prod([read_factor(part) for part in name.split(":")], axis=0) for name in names]) * 1.0


def compute_probabilities(table, coefficients, item_count=4):
    """Return the probabilities of consecutive situations with an outside option, shape (situations, item_count)."""
    weights = np.exp(build_columns(table, coefficients) @ list(coefficients.values())).reshape(-1, item_count)
    return weights / (1 + weights.sum(axis=1, keepdims=True))


def simulate_survey(seed, person_count=400, task_count=4):
    rng = np.random.default_rng(seed)
    people = pd.DataFrame({"person": range(person_count), "income": rng.lognormal(1, 0.4, person_count).round(2)})
    people["region"] = rng.choice(["east", "west"], person_count)
    table = people.merge(pd.DataFrame({"task": range(task_count)}), "cross").merge(CATALOG[["item", "price"]], "cross")
    table["price"] += rng.uniform(-1, 1, len(table)).round(2)
    cumulative = compute_probabilities(table, COEFFICIENTS).cumsum(axis=1)
    choices = (rng.random((len(cumulative), 1)) > cumulative).sum(axis=1)
    return table.assign(chosen=(choices[:, None] == np.arange(4)).ravel().astype(int))
