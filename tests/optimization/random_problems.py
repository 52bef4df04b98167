"""Random constrained problems that the tests of the solvers share."""

import numpy as np

import fastmnl
from tests.support import catalogs
from tests.support.oracles import is_feasible


def draw_constraints(rng, item_count, capacity):
    options = {}
    if rng.random() < 0.4:
        options["min_size"] = int(rng.integers(min(item_count, capacity) + 1))
    if rng.random() < 0.3:
        options["available"] = rng.random(item_count) < rng.choice([0.05, 0.5, 0.95])
    if rng.random() < 0.4:
        count = int(rng.choice([2, 20, item_count // 4 + 1]))
        labels = rng.integers(count, size=item_count)
        options["groups"] = np.sort(labels) if rng.random() < 0.5 else labels
        options["group_limits"] = int(rng.choice([1, 2, 30])) if rng.random() < 0.6 else rng.integers(4, size=count)
    if rng.random() < 0.3 and item_count:
        include = rng.choice(item_count, min(item_count, capacity, 3), replace=False).tolist()
        if is_feasible(include, capacity, **options | {"min_size": 0}):
            options["include"] = include
    return options


def generate_constrained_problems(count):
    """Yield random problems, each with its optimal assortment, or None if it is infeasible."""
    rng = np.random.default_rng(0)
    for index in range(count):
        item_count = int(rng.choice([1, 9, 300, 3000]))
        revenues, weights = catalogs.FAMILIES[index % 9](rng, item_count)
        weights = weights * rng.choice([1, 1, 1e290, 1e-290])
        capacity = int(rng.choice([0, 1, 10, 5000]))
        options = draw_constraints(rng, item_count, capacity)
        if "groups" in options and not np.ndim(options["group_limits"]):
            options["group_limits"] = np.full(options["groups"].max() + 1, options["group_limits"])
        try:
            best = fastmnl.optimize(revenues, weights, capacity, **options)
        except fastmnl.InfeasibleError:
            best = None
        yield revenues, weights, capacity, options, best
