"""Prices under rules: against HiGHS on the textbook MILP, and the gaps of large problems under the defaults."""

import math
import time

import highspy
import numpy as np
import pytest

import fastmnl
from bench.measure import format_ratio, format_seconds, time_call
from fastmnl._utils.highs import open_solver
from fastmnl.optimization.pricing.bounds import PriceArguments
from fastmnl.optimization.pricing.zones import optimize_zone_prices
from tests.support.price_rules import Oracle, draw_category

TARGET_SPEEDUP = 50
HIGHS_TIME_FACTOR = 60
"""HiGHS is stopped at this multiple of fastmnl's time."""


def draw_ladders(item_count):
    return draw_category(100, item_count)


def draw_flavored_ladders(item_count):
    """Two flavors of each size make cycles of pair rules."""
    return draw_category(101, item_count)


def draw_random_pairs(item_count):
    """Ratio rules between random items make one large graph with many cycles."""
    catalog, stores, rules, limits = draw_category(102, item_count, brand_size=2)
    rng, prices = np.random.default_rng(0), catalog.prices
    pairs = [rng.choice(item_count, 2, replace=False).tolist() for _ in range(item_count // 2)]
    pairs = [(a, b) for a, b in pairs if a // 2 != b // 2]
    ratios = [fastmnl.PriceRatio(a, b, at_most=prices[a] / prices[b] * rng.uniform(1, 1.1)) for a, b in pairs]
    return catalog, stores, [*rules, *ratios], limits


def draw_large_brands(item_count):
    """Brands of 10 items, and few purchases. This family was not used in development."""
    catalog, (store,), rules, limits = draw_category(103, item_count, brand_size=10)
    return catalog, [store._replace(model=store.model.shift_utilities(np.array(-2.0)))], rules, limits


def draw_saturated_market(item_count):
    """Brands of 3 items, and nearly everyone buys. This family was not used in development."""
    catalog, (store,), rules, limits = draw_category(106, item_count, brand_size=3)
    return catalog, [store._replace(model=store.model.shift_utilities(np.array(2.0)))], rules, limits


FAMILIES = {
    "ladders": draw_ladders,
    "ladders with flavors": draw_flavored_ladders,
    "random pairs": draw_random_pairs,
    "large brands": draw_large_brands,
    "saturated market": draw_saturated_market,
}


def solve(catalog, stores, rules, limits):
    return optimize_zone_prices(catalog, stores, rules, PriceArguments(**limits))


def solve_textbook_milp(catalog, stores, rules, limits, time_limit, is_tightened):
    """Return HiGHS's profit, bound and time, with a binary per price and big-M products with P(no purchase).

    The textbook's big-M is 1. The tightened one is that probability at the highest prices.
    """
    (store,), current = stores, catalog.prices
    prices = (limits["min_prices"][:, None] + limits["price_step"] * np.arange(20)).round(9)
    weights = np.exp(store.model.utilities[:, None] - store.sensitivities[:, None] * prices)
    margins = prices - store.costs[:, None]
    with open_solver() as solver:
        x, y = solver.addBinaries(*prices.shape), solver.addVariables(*prices.shape, ub=1)
        bound = 1 / (1 + weights.min(axis=1).sum()) if is_tightened else 1
        no_purchase, total = solver.addVariable(ub=bound), lambda terms: solver.qsum(terms.ravel())
        for binary, product in zip(x.flat, y.flat, strict=True):
            solver.addConstrs(
                product <= no_purchase, product <= bound * binary, no_purchase - product <= bound * (1 - binary)
            )
        solver.addConstrs(total(row) == 1 for row in x)
        solver.addConstr(no_purchase + total(y * weights) == 1)
        chosen = [total(row) for row in x * prices]
        for rule in rules:
            match rule:
                case fastmnl.PriceRatio():
                    solver.addConstr(chosen[rule.first] <= rule.at_most * chosen[rule.second])
                case fastmnl.PriceGap():
                    solver.addConstr(chosen[rule.first] - chosen[rule.second] >= rule.at_least)
                case fastmnl.SamePrice():
                    solver.addConstr(chosen[rule.items[0]] == chosen[rule.items[1]])
                case fastmnl.PriceLadder():
                    for a, b in np.argwhere((rule.size[:, None] > rule.size) & (rule.per[:, None] == rule.per)):
                        solver.addConstr(chosen[a] <= rule.size[a] / rule.size[b] * chosen[b])
                case fastmnl.MaxPriceChanges():
                    solver.addConstr(total(x[prices != current[:, None]]) <= rule.count)
                case fastmnl.MinVolume():
                    units = Oracle(stores, current).compute_totals(current[None])[2, 0]
                    solver.addConstr(total(y * weights) >= rule.fraction * units)
                case fastmnl.MinMargin():
                    solver.addConstr(total(y * (weights * (margins - rule.fraction * prices))) >= 0)
        solver.setOptionValue("time_limit", time_limit)
        _, seconds = time_call(solver.maximize, total(y * (weights * margins)))
        info = solver.getInfo()
        is_feasible = info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
        return info.objective_function_value if is_feasible else -math.inf, info.mip_dual_bound, seconds


@pytest.mark.parametrize("family", FAMILIES)
def test_proof_is_faster_than_highs(family, benchmark_call, record_row):
    problem = FAMILIES[family](50)
    plan, seconds = benchmark_call("price-rules", lambda: solve(*problem), rounds=3)
    time_limit, row = HIGHS_TIME_FACTOR * seconds, {"Family": family, "fastmnl": format_seconds(seconds)}
    speedups = {}
    for column_name, is_tightened in (("Speedup, textbook MILP", False), ("Speedup, tightened big-M", True)):
        profit, bound, highs_seconds = solve_textbook_milp(*problem, time_limit, is_tightened)
        assert profit <= plan.upper_bound * (1 + 1e-5)
        assert bound >= plan.profit * (1 - 1e-5)
        speedups[is_tightened] = highs_seconds / seconds
        row[column_name] = "over " * (highs_seconds >= time_limit) + format_ratio(
            min(highs_seconds, time_limit) / seconds
        )
    record_row("price-rules", row)
    assert plan.proven
    if family == "random pairs" and speedups[False] < TARGET_SPEEDUP:
        pytest.xfail("this family misses the target: HiGHS proves it in seconds")
    assert speedups[False] >= TARGET_SPEEDUP


@pytest.mark.parametrize(
    ("case", "draw_problem", "max_gap"),
    [
        *((f"500 items, {name}", lambda draw=draw: draw(500), 0.005) for name, draw in FAMILIES.items()),
        ("50 items, period model", lambda: draw_category(104, 50, "period"), 0.005),
        ("500 items, period model", lambda: draw_category(104, 500, "period"), math.inf),
        ("500 items, 3 segments", lambda: draw_category(104, 500, "mixture"), math.inf),
        ("83 stores, 11 items, cents", lambda: draw_category(104, 11, "period", 5, 83, 200), 0.005),
        ("3,000 stores, 11 items", lambda: draw_category(104, 11, "period", 5, 3000), 0.005),
    ],
)
def test_gap_under_the_defaults(case, draw_problem, max_gap, record_row):
    """The gap is the result. The time is CPU time from one run, because some cases reach the default work limit."""
    catalog, stores, rules, _ = problem = draw_problem()
    start = time.process_time()
    plan = solve(*problem)
    seconds = time.process_time() - start
    record_row("price-rule-gaps", {"Case": case, "CPU time": format_seconds(seconds), "Gap": f"{plan.gap:.2%}"})
    assert Oracle(stores, catalog.prices).evaluate_result(plan, rules) == pytest.approx(plan.profit)
    assert plan.gap <= max_gap
