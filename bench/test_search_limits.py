"""How closely a search keeps its time limit, and the time of problems with very many rules, on held-out seeds."""

import itertools
import time
from contextlib import suppress

import numpy as np
import pytest

import fastmnl
from bench.measure import format_seconds
from fastmnl import Mixture, NestedLogit, Rule, Stability
from tests.support.limit_instances import OpaqueModel, draw_covering_rules, draw_infeasible_rules
from tests.support.mixture_instances import draw_mixture, draw_rules

FIRST_SEED = 1000
RULES = {
    "none": lambda rng, revenues: None,
    "6 linear": draw_rules,
    "300 covering": lambda rng, revenues: draw_covering_rules(rng, revenues.size, 300, 15),
    "200 infeasible": lambda rng, revenues: draw_infeasible_rules(rng, revenues.size, 200),
}
# The model, items, segments, capacity, rules, time limit and rounds.
CASES = [
    ("mixture", 100, 20, 10, "none", 0.02, 200),
    ("mixture", 500, 20, 10, "none", 0.02, 200),
    ("mixture", 500, 20, 30, "6 linear", 0.02, 200),
    ("mixture", 100, 200, 30, "6 linear", 0.02, 200),
    ("mixture", 500, 200, 10, "none", 0.02, 200),
    ("mixture", 500, 200, 30, "6 linear", 0.02, 200),
    ("mixture", 500, 200, 50, "300 covering", 0.02, 200),
    ("stable mixture", 500, 200, 30, "6 linear", 0.02, 200),
    ("nested logit", 500, 1, 30, "6 linear", 0.02, 200),
    ("custom", 500, 20, 10, "none", 0.02, 200),
    ("mixture", 100_000, 10, 20, "none", 0.01, 50),
    ("mixture", 100, 20_000, 10, "none", 0.1, 20),
    ("mixture", 500, 1, 10, "200 infeasible", 1.0, 5),
]


@pytest.fixture(autouse=True, scope="module")
def _compiled_kernels():
    fastmnl.warmup("search")


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case[:5])))
def test_time_limit(benchmark, record_row, case):
    kind, item_count, segment_count, capacity, rule_name, time_limit, round_count = case
    seeds, durations = itertools.count(FIRST_SEED), []

    def draw_arguments():
        rng = np.random.default_rng(next(seeds))
        revenues, weights, shares = draw_mixture(rng, item_count, segment_count)
        model = Mixture(weights, shares)
        if kind == "nested logit":
            model = NestedLogit(weights[0], np.arange(item_count) % 10, 0.5)
        options = {
            "rules": RULES[rule_name](rng, revenues),
            "stability": Stability(np.arange(capacity), change_cost=1e-3) if kind == "stable mixture" else None,
        }
        return (revenues, OpaqueModel(model) if kind == "custom" else model), options

    def solve_problem(revenues, model, **options):
        start = time.monotonic()
        with suppress(*[fastmnl.InfeasibleError] * (rule_name == "200 infeasible")):
            fastmnl.optimize(revenues, model, capacity, time_limit=time_limit, **options)
        durations.append(time.monotonic() - start)

    benchmark.pedantic(solve_problem, setup=draw_arguments, rounds=round_count, warmup_rounds=1)
    median, tail = np.quantile(durations[1:] or durations, [0.5, 0.99])
    row = {"Model": kind, "Items": f"{item_count:,}", "Segments": f"{segment_count:,}", "Rules": rule_name}
    times = {"Limit": time_limit, "Median": median, "99th percentile": tail}
    record_row("time-limits", row | {name: format_seconds(seconds) for name, seconds in times.items()})


@pytest.mark.parametrize("form", ["one rule with `per`", "5,000 mask rules"])
def test_one_item_from_each_group(benchmark, record_row, form):
    seeds = itertools.count(FIRST_SEED)

    def draw_arguments():
        rng = np.random.default_rng(next(seeds))
        revenues, (weights,), _ = draw_mixture(rng, 50_000, 1)
        groups = rng.permutation(50_000) % 5000
        if "mask" in form:
            return (revenues, weights), {"rules": [Rule(groups == group, at_least=1) for group in range(5000)]}
        return (revenues, weights), {"rules": Rule(per=groups, at_least=1)}

    assert benchmark.pedantic(fastmnl.optimize, setup=draw_arguments, rounds=10, warmup_rounds=1).gap == 0
    if not benchmark.disabled:
        row = {"50,000 items, at least one from each of 5,000 groups": form}
        record_row("count-rules", row | {"Time": format_seconds(benchmark.stats["median"])})
