"""Random nested logit problems, and a brute-force oracle that shares no code with the solver."""

import itertools
from typing import NamedTuple

import numpy as np

import fastmnl
from fastmnl.models.nested_logit import Category, build_nested_logit


class NestedCase(NamedTuple):
    weights: np.ndarray
    nests: np.ndarray
    dissimilarities: np.ndarray
    outside_weights: np.ndarray
    category: Category

    def build_model(self):
        with np.errstate(divide="ignore"):
            utilities, outside_utilities = np.log(self.weights), np.log(self.outside_weights)
        return build_nested_logit(utilities, self.nests, self.dissimilarities, outside_utilities, self.category)

    def compute_probabilities(self, weights):
        """Return the probabilities for each row of `weights`, in which an item that is not offered has the weight 0."""
        no_purchase_weight, dissimilarity, saturation = self.category
        totals = self.outside_weights + weights @ (self.nests[:, None] == np.arange(self.dissimilarities.size))
        attractions = totals**self.dissimilarities
        total = attractions.sum(axis=-1, keepdims=True)
        denominator = no_purchase_weight * total ** (1 - dissimilarity) + saturation * total
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.where(weights > 0, weights * (attractions / totals)[..., self.nests] / denominator, 0)


def draw_case(rng, item_count, max_dissimilarity=3.0):
    nest_count = rng.integers(1, 4)
    weights = rng.lognormal(0, rng.choice([0.3, 1.0, 3.0]), item_count)
    if rng.random() < 0.2:
        weights = rng.integers(0, 3, item_count).astype(float)
    dissimilarities = rng.uniform(0.1, rng.choice([1.0, max_dissimilarity]), nest_count)
    dissimilarities[rng.random(nest_count) < 0.15] = 1
    outside_weights = rng.lognormal(size=nest_count) * (rng.random(nest_count) < rng.choice([0, 0.7]))
    category = Category(rng.lognormal(), rng.choice([1, rng.uniform(0.1, 1)]), rng.choice([0.0, 1.0], p=[0.3, 0.7]))
    return NestedCase(weights, rng.integers(nest_count, size=item_count), dissimilarities, outside_weights, category)


def draw_constraints(rng, nests, *, has_rules):
    """Return keywords for `optimize`, or for `optimize_prices` if not `has_rules`."""
    count = nests.size
    options = {}
    if rng.random() < 0.5:
        options["capacity"] = int(rng.integers(1, count))
    if rng.random() < 0.3:
        options["include"] = rng.choice(count, rng.integers(1, 3), replace=False)
    if rng.random() < 0.3:
        options["available"] = rng.random(count) < 0.8
    if rng.random() < 0.4:
        options["groups"] = nests if rng.random() < 0.5 else rng.integers(3, size=count)
        options["group_limits"] = int(rng.integers(1, 3))
    if has_rules and rng.random() < 0.3:
        options["min_size"] = int(rng.integers(1, count))
    if has_rules and rng.random() < 0.3:
        amounts = rng.uniform(rng.choice([-1, 0]), 3, count)
        limits = {"at_most": amounts.sum() / 3 + 1} if rng.random() < 0.6 else {"at_least": amounts.sum() / 2}
        options["rules"] = [fastmnl.Rule(amounts, **limits)]
    return options


def find_feasible(is_offered, options):
    """Return the mask of the rows of `is_offered` that satisfy `options`."""
    sizes = is_offered.sum(axis=1)
    is_feasible = (sizes >= options.get("min_size", 0)) & (sizes <= options.get("capacity", np.inf))
    is_feasible &= is_offered[:, options.get("include", [])].all(axis=1)
    is_feasible &= (is_offered <= options.get("available", True)).all(axis=1)
    for group in np.unique(options.get("groups", [])):
        is_feasible &= is_offered[:, options["groups"] == group].sum(axis=1) <= options["group_limits"]
    for rule in options.get("rules", []):
        totals = is_offered @ rule.amounts
        is_feasible &= totals <= rule.at_most if rule.at_least is None else totals >= rule.at_least
    return is_feasible


def enumerate_optimum(case, margins, weights, options):
    """Return the optimum over all choices of a row or none per item, or None. The arrays are (choice, item)."""
    choice_count, item_count = margins.shape
    choices = np.array(list(itertools.product(range(-1, choice_count), repeat=item_count)))
    choices = choices[find_feasible(choices >= 0, options)]
    items = np.arange(item_count)
    probabilities = case.compute_probabilities(np.where(choices >= 0, weights[choices, items], 0))
    return (probabilities * margins[choices, items]).sum(axis=1).max() if len(choices) else None


def load_public_instance(data, name):
    """Return the arguments of `optimize` for an instance of nested.npz."""
    weights = data[f"{name}/weights"]
    nests = np.repeat(np.arange(len(weights)), weights.shape[1])
    parameters = (data[f"{name}/{key}"] for key in ("dissimilarities", "nest_no_purchase_weights"))
    return {
        "revenues": data[f"{name}/revenues"].ravel(),
        "weights": fastmnl.NestedLogit(weights.ravel(), nests, *parameters),
        "no_purchase_weight": float(data[f"{name}/no_purchase_weight"]),
        "groups": nests,
        "group_limits": int(data[f"{name}/nest_capacity"]),
    }
