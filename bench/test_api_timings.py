"""Time every public call and command on a small input, a large one, and one ten times as large.

A case takes a `Workload`, does its setup, and returns the function to time.
"""

import statistics
import time
from functools import partial
from itertools import count
from operator import attrgetter, call
from typing import NamedTuple

import numpy as np
import pytest

import fastmnl
from bench.category_workload import CategoryWorkload
from bench.measure import format_ratio, format_seconds, run_command, time_call
from bench.workload import CAPACITY
from fastmnl import choice_learn, plots, structured
from fastmnl.structured.policies.registry import POLICIES

SECONDS_PER_SIZE = 0.2
COMMAND_ROUND_COUNT = 3


class Sizes(NamedTuple):
    unit: str
    small: int
    large: int


ITEMS = Sizes("items", 100, 100_000)
EXPERIMENT_ITEMS = Sizes("items", 100, 10_000)
LOGGED_ITEMS = Sizes("items", 20, 1000)
PRICED_ITEMS = Sizes("items", 20, 500)
SEARCHED_ITEMS = Sizes("items", 30, 300)
ROWS = Sizes("rows", 5000, 500_000)
SHEET_ROWS = Sizes("items", 100, 10_000)
RESPONDENTS = Sizes("respondents", 100, 1000)
PERIOD_ITEMS = Sizes("items", 10, 50)
SUBSTITUTES = Sizes("items", 10, 20)
STORES = Sizes("stores", 10, 300)
CATEGORIES = Sizes("categories", 2, 10)
ARMS = Sizes("arms", 5, 20)
PULLS = Sizes("pulls", 100, 30_000)
PLOTTED_POINTS = Sizes("points", 5, 50)
RUNS = Sizes("runs", 2, 10)
CASES = {}


def register_case(table, name, sizes, prepare=None):
    if prepare is None:
        return partial(register_case, table, name, sizes)
    CASES[name] = (table, sizes, prepare)
    return prepare


register_call = partial(register_case, "call-timings")
register_command = partial(register_case, "command-timings")
PRICE_AND_ITEM = ["price", "item"]
SURVEY_FEATURES = ["price", "quality"]
SPACE_RULES = [fastmnl.Rule("width", at_most=150), fastmnl.Rule(per="brand", at_most=2)]
PRICE_LIMITS = {"max_change": 0.2, "price_step": 0.1}


def solve_with_choice_learn(weights, revenues):
    return choice_learn.MNLAssortmentOptimizer(None, weights, revenues, CAPACITY).solve()


# Tables

register_call(
    "`read_catalog`, CSV",
    ITEMS,
    lambda workload: partial(fastmnl.read_catalog, workload.write_table(workload.frame, "in.csv")),
)
register_call(
    "`read_catalog`, Parquet",
    ITEMS,
    lambda workload: partial(fastmnl.read_catalog, workload.write_table(workload.frame, "in.parquet")),
)
register_call(
    "`read_catalog`, Excel",
    SHEET_ROWS,
    lambda workload: partial(fastmnl.read_catalog, workload.write_table(workload.item_table, "in.xlsx")),
)
register_call("`read_catalog`, a frame", ITEMS, lambda workload: partial(fastmnl.read_catalog, workload.frame))
register_call(
    "`Catalog.exclude`, a tenth",
    ITEMS,
    lambda workload: partial(workload.catalog.exclude, list(workload.frame.item[::10])),
)
register_call(
    "`read_log`, long format",
    ROWS,
    lambda workload: partial(fastmnl.read_log, workload.write_table(workload.visits, "in.csv")),
)
register_call(
    "`read_log`, wide format",
    Sizes("rows", 5000, 100_000),
    lambda workload: partial(fastmnl.read_log, workload.write_table(workload.wide_log, "in.csv")),
)
register_call(
    "`read_log`, daily sales",
    LOGGED_ITEMS,
    lambda workload: partial(fastmnl.read_log, workload.write_table(workload.daily_sales, "in.csv")),
)
register_call("`SalesLog.catalog`", LOGGED_ITEMS, lambda workload: workload.log.catalog)
register_call("`SalesLog.split`", LOGGED_ITEMS, lambda workload: partial(workload.log.split, 0.2))
register_call(
    "`read_respondents`",
    RESPONDENTS,
    lambda workload: partial(fastmnl.read_respondents, workload.respondents, workload.draw_items(100)),
)

register_call(
    "`inspect_table`, daily sales",
    LOGGED_ITEMS,
    lambda workload: partial(fastmnl.inspect_table, workload.write_table(workload.daily_sales, "in.csv")),
)

# Fits

register_call("`fit_weights`", ROWS, lambda workload: partial(fastmnl.fit_weights, *workload.offers_and_choices))
register_call(
    "`fit_logit`",
    ROWS,
    lambda workload: partial(
        fastmnl.fit_logit, workload.visits[SURVEY_FEATURES], workload.visits.visit, workload.visits.chosen, True
    ),
)
register_call(
    "`fit_segments`, 3 segments",
    Sizes("respondents", 100, 300),
    lambda workload: partial(
        fastmnl.fit_segments,
        *(workload.survey[columns] for columns in (SURVEY_FEATURES, "visit", "chosen", "respondent")),
        segments=3,
        no_purchase=True,
    ),
)
register_call(
    "`fit_demand`, nested logit",
    PERIOD_ITEMS,
    lambda workload: partial(fastmnl.fit_demand, workload.log, PRICE_AND_ITEM, nests=workload.nests),
)
register_call(
    "`fit_demand`, period model",
    PERIOD_ITEMS,
    lambda workload: partial(fastmnl.fit_demand, workload.log, PRICE_AND_ITEM, model="period"),
)
register_call(
    "`fit_demands`",
    CATEGORIES,
    lambda workload: partial(fastmnl.fit_demands, workload.category_sales, "category", PRICE_AND_ITEM, per_item=True),
)
register_call(
    "`run_backtest`, period model",
    Sizes("items", 10, 40),
    lambda workload: partial(fastmnl.run_backtest, workload.log, PRICE_AND_ITEM),
)
for method_name in ("predict_sales", "compute_forecast"):
    register_call(
        f"`Demand.{method_name}`, period model",
        PERIOD_ITEMS,
        lambda workload, name=method_name: partial(getattr(workload.period_demand, name), workload.future_sales),
    )
for method_name in ("build_model", "compute_elasticities", "compute_diversion_ratios"):
    register_call(
        f"`Demand.{method_name}`, period model",
        PERIOD_ITEMS if method_name == "build_model" else SUBSTITUTES,
        lambda workload, name=method_name: partial(getattr(workload.period_demand, name), workload.priced_catalog),
    )

register_call("`fit_demand`, daily sales", LOGGED_ITEMS, lambda workload: partial(fastmnl.fit_demand, workload.log))
register_call(
    "`fit_demand`, with `holdout`",
    LOGGED_ITEMS,
    lambda workload: partial(fastmnl.fit_demand, workload.log, holdout=0.2),
)
register_call(
    '`fit_demand`, price and item, `model="mnl"`',
    PRICED_ITEMS,
    lambda workload: partial(fastmnl.fit_demand, workload.log, PRICE_AND_ITEM, model="mnl"),
)
register_call(
    "`fit_demand`, price by item",
    Sizes("items", 20, 250),
    lambda workload: partial(fastmnl.fit_demand, workload.log, PRICE_AND_ITEM, price_by="item"),
)
register_call(
    "`fit_demand`, long format", ROWS, lambda workload: partial(fastmnl.fit_demand, fastmnl.read_log(workload.visits))
)
register_call(
    "`fit_demand`, long format, price and item",
    Sizes("rows", 5000, 200_000),
    lambda workload: partial(fastmnl.fit_demand, fastmnl.read_log(workload.visits), PRICE_AND_ITEM),
)
register_call(
    "`fit_demand`, 3 segments",
    RESPONDENTS,
    lambda workload: partial(fastmnl.fit_demand, workload.survey, SURVEY_FEATURES, 3),
)
register_call(
    '`fit_demand`, `segments="auto"`',
    Sizes("respondents", 100, 300),
    lambda workload: partial(fastmnl.fit_demand, workload.survey, SURVEY_FEATURES, "auto"),
)
register_call(
    "`fit_demand`, mixed logit",
    RESPONDENTS,
    lambda workload: partial(
        fastmnl.fit_demand, workload.survey, SURVEY_FEATURES, random_coefficients={"price": "lognormal"}
    ),
)
register_call("`Demand.apply`", LOGGED_ITEMS, lambda workload: partial(workload.demand.apply, workload.item_table))
register_call("`Demand.score`", LOGGED_ITEMS, lambda workload: partial(workload.demand.score, workload.log))


@register_call("`Demand.save` and `load`", LOGGED_ITEMS)
def _(workload):
    demand = workload.demand
    return lambda: fastmnl.Demand.load(workload.save_state(demand))


# Assortments and prices

register_call(
    "`optimize`, a frame", ITEMS, lambda workload: partial(fastmnl.optimize, workload.frame, capacity=CAPACITY)
)
register_call(
    "`optimize`, a `Catalog`", ITEMS, lambda workload: partial(fastmnl.optimize, workload.catalog, capacity=CAPACITY)
)
register_call(
    "`optimize`, brands by name",
    ITEMS,
    lambda workload: partial(fastmnl.optimize, workload.catalog, capacity=CAPACITY, groups="brand", group_limits=1),
)
register_call(
    "`optimize`, space and brands",
    EXPERIMENT_ITEMS,
    lambda workload: partial(fastmnl.optimize, workload.catalog, rules=SPACE_RULES),
)
register_call(
    "`optimize`, a demand",
    LOGGED_ITEMS,
    lambda workload: partial(fastmnl.optimize, workload.item_table, workload.demand, CAPACITY),
)
register_call("`to_frame`, with no capacity", ITEMS, lambda workload: fastmnl.optimize(workload.catalog).to_frame)
register_call(
    "`by_contribution`, with no capacity",
    ITEMS,
    lambda workload: fastmnl.optimize(workload.revenues, workload.weights).by_contribution,
)
register_call("`Solver(...)`", ITEMS, lambda workload: partial(fastmnl.Solver, workload.revenues, CAPACITY))
register_call(
    "`optimize`, 10 positions",
    ITEMS,
    lambda workload: partial(
        fastmnl.optimize, workload.revenues, workload.weights, position_effects=1 / np.arange(1, 11)
    ),
)
register_call("`choice_probabilities`", ITEMS, lambda workload: partial(fastmnl.choice_probabilities, workload.weights))
register_call(
    "`Mixture(...)`, 5 segments", ITEMS, lambda workload: partial(fastmnl.Mixture, workload.draw_segment_weights(5))
)
register_call(
    "`expected_revenue`, 5 segments",
    ITEMS,
    lambda workload: partial(
        fastmnl.expected_revenue,
        workload.revenues,
        fastmnl.Mixture(workload.draw_segment_weights(5)),
        np.arange(0, workload.size, 10),
    ),
)
register_call(
    "`optimize`, 5 segments",
    EXPERIMENT_ITEMS,
    lambda workload: partial(
        fastmnl.optimize, workload.revenues, fastmnl.Mixture(workload.draw_segment_weights(5)), CAPACITY
    ),
)
register_call(
    "`optimize_prices`, a `Catalog`",
    ITEMS,
    lambda workload: partial(fastmnl.optimize_prices, workload.catalog, capacity=CAPACITY),
)
register_call(
    "`optimize_prices`, bounds and endings",
    ITEMS,
    lambda workload: partial(
        fastmnl.optimize_prices, workload.catalog, capacity=CAPACITY, max_change=0.2, endings=[0.49, 0.99]
    ),
)


@register_call("`optimize_prices`, 3 segments", SEARCHED_ITEMS)
def _(workload):
    mixture = fastmnl.Mixture(workload.draw_segment_weights(3))
    return partial(fastmnl.optimize_prices, workload.frame.cost, mixture, [[0.2], [0.3], [0.5]], CAPACITY, endings=0.99)


@register_call("`optimize_prices`, 3 segments, continuous", Sizes("items", 30, 1000))
def _(workload):
    mixture = fastmnl.Mixture(workload.draw_segment_weights(3))
    return partial(fastmnl.optimize_prices, workload.frame.cost, mixture, [[0.2], [0.3], [0.5]], CAPACITY)


@register_call("`evaluate`, an assortment", LOGGED_ITEMS)
def _(workload):
    return partial(
        fastmnl.evaluate,
        workload.item_table,
        workload.demand,
        fastmnl.optimize(workload.item_table, workload.demand, workload.size // 2),
    )


@register_call("`evaluate`, prices", PRICED_ITEMS)
def _(workload):
    demand = fastmnl.fit_demand(workload.log, PRICE_AND_ITEM, model="mnl")
    return partial(
        fastmnl.evaluate,
        workload.item_table,
        demand,
        fastmnl.optimize_prices(workload.item_table, demand, workload.size // 2),
    )


@register_call("`Evaluation.destinations`", LOGGED_ITEMS)
def _(workload):
    return fastmnl.evaluate(
        workload.item_table, workload.demand, fastmnl.optimize(workload.item_table, workload.demand, workload.size // 2)
    ).destinations


@register_call("`LatentClassAssortmentOptimizer`", SEARCHED_ITEMS)
def _(workload):
    problem = (None, [0.2, 0.3, 0.5], workload.draw_segment_weights(3), workload.revenues, CAPACITY)
    return lambda: choice_learn.LatentClassAssortmentOptimizer(*problem).solve()


@register_call("`LatentClassPricingOptimizer`", SEARCHED_ITEMS)
def _(workload):
    price_grids = workload.revenues[:, None] * [0.8, 1, 1.2]
    problem = (
        None,
        [0.2, 0.3, 0.5],
        workload.draw_segment_weights(3)[:, :, None] * np.exp(-0.3 * price_grids),
        price_grids,
        CAPACITY,
    )
    return lambda: choice_learn.LatentClassPricingOptimizer(*problem).solve()


@register_call("`optimize`, nested logit", ITEMS)
def _(workload):
    return partial(fastmnl.optimize, workload.revenues, workload.nested_logit, CAPACITY)


@register_call("`optimize_prices`, nested logit", Sizes("items", 100, 10_000))
def _(workload):
    return partial(fastmnl.optimize_prices, workload.frame.cost.to_numpy(), workload.nested_logit, 0.3, CAPACITY)


@register_call("`optimize`, with `stability`", EXPERIMENT_ITEMS)
def _(workload):
    previous = fastmnl.optimize(workload.revenues, workload.draw_segment_weights(1)[0], CAPACITY)
    stability = fastmnl.Stability(previous, max_additions=3, change_cost=0.002 * previous.revenue)
    return partial(fastmnl.optimize, workload.revenues, workload.weights, CAPACITY, stability=stability)


@register_call("`optimize_batch`, 100 items", Sizes("rows", 100, 10_000))
def _(workload):
    revenues, weights = workload.rng.uniform(1, 10, 100), workload.rng.lognormal(-3, 1, (workload.size, 100))
    return partial(fastmnl.optimize_batch, revenues, weights, CAPACITY)


@register_call("`optimize_categories`", Sizes("categories", 2, 20))
def _(workload):
    demands = fastmnl.fit_demands(workload.category_sales, "category")
    return partial(fastmnl.optimize_categories, workload.category_catalog, demands, CAPACITY // 2)


for case, options in {"": {}, ", a core": {"core_size": 6}, ", 5 assortments": {"max_assortments": 5}}.items():
    register_call(
        f"`optimize_stores`, 100 items{case}",
        STORES,
        lambda workload, options=options: partial(fastmnl.optimize_stores, workload.chain, None, CAPACITY, **options),
    )

register_call(
    "`MNLAssortmentOptimizer`",
    ITEMS,
    lambda workload: partial(solve_with_choice_learn, workload.weights, workload.revenues),
)
register_call(
    "`read_price_rules`",
    Sizes("items", 20, 1000),
    lambda workload: partial(fastmnl.read_price_rules, workload.rule_file),
)
register_call(
    "`optimize_prices`, price rules",
    Sizes("items", 10, 50),
    lambda workload: partial(
        fastmnl.optimize_prices, workload.catalog, rules=fastmnl.read_price_rules(workload.rule_file), **PRICE_LIMITS
    ),
)
register_call(
    "`optimize_prices`, period model",
    PERIOD_ITEMS,
    lambda workload: partial(fastmnl.optimize_prices, workload.item_table, workload.period_demand, max_change=0.1),
)
register_call(
    "`evaluate`, period model",
    PERIOD_ITEMS,
    lambda workload: partial(fastmnl.evaluate, workload.item_table, workload.period_demand, workload.price_plan),
)
register_call(
    "`plan_promotion`, 3 items",
    PERIOD_ITEMS,
    lambda workload: partial(
        fastmnl.plan_promotion, workload.item_table, workload.period_demand, workload.best_sellers, 7
    ),
)


@register_call("`build_report`", PERIOD_ITEMS)
def prepare_report(workload):
    return partial(fastmnl.build_report, workload.item_table, workload.period_demand, workload.price_plan, workload.log)


for suffix in ("html", "xlsx"):
    register_call(
        f"`Report.save`, {suffix}",
        PERIOD_ITEMS,
        lambda workload, name=f"out.{suffix}": partial(prepare_report(workload)().save, workload.directory / name),
    )

# Experiments


def prepare_experiment(workload, **options):
    return partial(fastmnl.Experiment, workload.catalog, CAPACITY, 1000 * workload.size, **options)


register_call("`Experiment(...)`", EXPERIMENT_ITEMS, prepare_experiment)
register_call("`Experiment(...)`, features", EXPERIMENT_ITEMS, partial(prepare_experiment, features=["brand", "price"]))
register_call(
    "`Experiment(...)`, groups", EXPERIMENT_ITEMS, partial(prepare_experiment, groups="brand", group_limits=1)
)
register_call(
    "`Experiment(...)`, past sales",
    LOGGED_ITEMS,
    lambda workload: prepare_experiment(workload, past_sales=workload.log),
)
register_call("`Experiment.ask`", EXPERIMENT_ITEMS, lambda workload: workload.build_experiment().ask)
register_call(
    "`Experiment.ask_one`", EXPERIMENT_ITEMS, lambda workload: partial(workload.build_experiment().ask_one, "visitor")
)
register_call("`Experiment.result`", EXPERIMENT_ITEMS, lambda workload: workload.build_experiment(10).result)
register_call(
    "`Experiment.likely_gain`",
    Sizes("items", 20, 1000),
    lambda workload: partial(workload.build_experiment(3).likely_gain, 100 * workload.size),
)
register_call(
    "`Experiment.set_available`",
    EXPERIMENT_ITEMS,
    lambda workload: partial(workload.build_experiment().set_available, [0], False),
)
register_call(
    "`Experiment.add_items`",
    EXPERIMENT_ITEMS,
    lambda workload: partial(workload.build_experiment().add_items, [3.0], names=["new"]),
)
register_call(
    "`ask_sheet`", EXPERIMENT_ITEMS, lambda workload: partial(fastmnl.ask_sheet, workload.build_experiment(0))
)
register_call(
    "`identify`",
    EXPERIMENT_ITEMS,
    lambda workload: partial(fastmnl.identify, workload.market, CAPACITY, 1000 * workload.size),
)
register_call(
    "`hardness`", ITEMS, lambda workload: partial(fastmnl.hardness, workload.revenues, workload.weights, CAPACITY)
)
register_call(
    "`required_budget`, 20 runs",
    Sizes("items", 20, 100),
    lambda workload: partial(
        fastmnl.required_budget, workload.catalog, None, CAPACITY, revenue_loss=0.01, runs=20, progress=False
    ),
)
for method in ("adaptive", "sar", "equal", "thompson", "ucb"):
    register_call(
        f"`error_rate`, 10 runs of `{method}`",
        Sizes("items", 20, 200),
        lambda workload, method=method: partial(
            fastmnl.error_rate, workload.catalog, None, CAPACITY, 1000 * workload.size, 10, method, weight_cap=10
        ),
    )


@register_call("`Experiment.tell_all`, and planning", EXPERIMENT_ITEMS)
def _(workload):
    experiment = workload.build_experiment()
    return partial(experiment.tell_all, experiment.ask(), *workload.market.show_all(experiment.ask()))


@register_call("`Experiment.save` and `load`", EXPERIMENT_ITEMS)
def _(workload):
    experiment = workload.build_experiment(10)
    return lambda: fastmnl.Experiment.load(workload.save_state(experiment))


@register_call("`tell_sheet`", EXPERIMENT_ITEMS)
def _(workload):
    experiment = workload.build_experiment(0)
    return partial(fastmnl.tell_sheet, experiment, workload.fill_offer_sheet(experiment))


@register_call("`untell_sheet`", EXPERIMENT_ITEMS)
def _(workload):
    experiment = workload.build_experiment(0)
    fastmnl.tell_sheet(experiment, workload.fill_offer_sheet(experiment))
    return partial(fastmnl.untell_sheet, experiment)


@register_call("`Market.show_all`", ITEMS)
def _(workload):
    return partial(workload.market.show_all, workload.build_experiment(0).ask())


@register_call("`Experiment.tell`", EXPERIMENT_ITEMS)
def _(workload):
    experiment = workload.build_experiment()
    return partial(experiment.tell, experiment.ask_one(), {}, 1)


@register_call("`Experiment.take_back`", EXPERIMENT_ITEMS)
def _(workload):
    experiment = workload.build_experiment()
    experiment.tell(offer := experiment.ask_one(), {}, 1)
    return partial(experiment.take_back, offer, {}, 1)


@register_call("`updating`, an experiment", EXPERIMENT_ITEMS)
def _(workload):
    path = workload.save_state(workload.build_experiment())

    def update_budget():
        with fastmnl.updating(fastmnl.Experiment, path) as experiment:
            experiment.set_budget(2 * experiment.budget)

    return update_budget


@register_call("`plots.plot_errors`", PLOTTED_POINTS)
def _(workload):
    rates = [
        fastmnl.ErrorRate(budget, 1 / budget, (0, 2 / budget), 0, 0, 100) for budget in range(2, workload.size + 2)
    ]
    return partial(plots.plot_errors, {"Catalog": {"adaptive": rates}}, workload.directory / "out.png")


@register_call("`plots.plot_losses`", PLOTTED_POINTS)
def _(workload):
    losses = {budget: 1 / budget for budget in range(2, workload.size + 2)}
    return partial(plots.plot_losses, {"Catalog": {"adaptive": losses}}, workload.directory / "out.png")


# Structured bandits


@register_call("`structured.simulate_many`, 9 arms, 1,000 rounds", RUNS)
def prepare_runs(workload):
    return partial(structured.simulate_many, *workload.build_policy(9, pull_count=0), 1000, workload.size, 0)


@register_call("`plots.plot_regrets`", RUNS)
def _(workload):
    return partial(
        plots.plot_regrets, {"Prices": {"DualIndex": prepare_runs(workload)()}}, workload.directory / "out.png"
    )


register_call(
    "`structured.read_arms`",
    ARMS,
    lambda workload: partial(structured.read_arms, workload.draw_arms(workload.size), "monotone"),
)
register_call("`Policy.result`", ARMS, lambda workload: workload.build_policy(workload.size)[0].result)
register_call(
    "`Policy.add_arms`",
    ARMS,
    lambda workload: partial(workload.build_policy(workload.size)[0].add_arms, [[0, 9.995]], names=["new"]),
)
register_call("`Policy.ask`", PULLS, lambda workload: partial(workload.build_policy(9)[0].ask, workload.size))
register_call(
    "`structured.ask_sheet`",
    PULLS,
    lambda workload: partial(structured.ask_sheet, workload.build_policy(9)[0], workload.size),
)
for policy_class in POLICIES.values():
    register_call(
        f"`structured.simulate`, `{policy_class.__name__}`, 20,000 rounds",
        ARMS,
        lambda workload, policy_class=policy_class: partial(
            structured.simulate, *workload.build_policy(workload.size, policy_class, pull_count=0), 20_000, seed=0
        ),
    )


@register_call("`structured.lower_bound`", ARMS)
def _(workload):
    arms = structured.read_arms(workload.draw_arms(workload.size), "monotone")
    return partial(structured.lower_bound, arms.probabilities, arms.rewards, arms.structure)


@register_call("`Policy.save` and `load`", ARMS)
def _(workload):
    policy, _ = workload.build_policy(workload.size)
    return lambda: structured.Policy.load(workload.save_state(policy))


@register_call("`Policy.tell`", PULLS)
def _(workload):
    policy, probabilities = workload.build_policy(9)
    arms = policy.ask(workload.size)
    return partial(policy.tell, arms, workload.draw_rewards(policy, probabilities, arms))


@register_call("`structured.tell_sheet`", PULLS)
def _(workload):
    policy, probabilities = workload.build_policy(9)
    return partial(structured.tell_sheet, policy, workload.fill_pull_sheet(policy, probabilities, workload.size))


@register_call("`structured.untell_sheet`", PULLS)
def _(workload):
    policy, probabilities = workload.build_policy(9)
    structured.tell_sheet(policy, workload.fill_pull_sheet(policy, probabilities, workload.size))
    return partial(structured.untell_sheet, policy)


@register_call("`structured.cancel_sheet`", PULLS)
def _(workload):
    policy, _ = workload.build_policy(9)
    return partial(structured.cancel_sheet, policy, structured.ask_sheet(policy, workload.size))


# Commands, including process startup


def prepare_command(workload, *arguments):
    for output_path in workload.directory.glob("out.*"):
        output_path.unlink()
    return partial(run_command, *arguments, cwd=workload.directory)


def prepare_catalog_command(name, *options):
    return lambda workload: prepare_command(workload, name, workload.write_table(workload.frame, "in.csv"), *options)


def prepare_log_command(name, *options):
    return lambda workload: prepare_command(
        workload, name, workload.write_table(workload.daily_sales, "in.csv"), *options
    )


register_command("`optimize`", ITEMS, prepare_catalog_command("optimize", "-k", CAPACITY))
register_command("`optimize`, printing all", ITEMS, prepare_catalog_command("optimize"))
register_command("`optimize -o out.json`", ITEMS, prepare_catalog_command("optimize", "-o", "out.json"))
register_command("`optimize -o out.xlsx`", SHEET_ROWS, prepare_catalog_command("optimize", "-o", "out.xlsx"))
register_command("`optimize --plot`", ITEMS, prepare_catalog_command("optimize", "-k", CAPACITY, "--plot", "out.png"))
register_command(
    "`price --ending`", ITEMS, prepare_catalog_command("price", "-k", CAPACITY, "--max-change", 0.2, "--ending", 0.99)
)
register_command(
    "`simulate`, 10 runs",
    LOGGED_ITEMS,
    prepare_catalog_command("simulate", "-k", CAPACITY, "--budget", 10**6, "--runs", 10),
)
register_command("`fit`", LOGGED_ITEMS, prepare_log_command("fit"))
register_command("`fit --plot`", LOGGED_ITEMS, prepare_log_command("fit", "--plot", "out.png"))
register_command(
    "`fit --features price,item`", PRICED_ITEMS, prepare_log_command("fit", "--features", "price,item", "--per-item")
)


def prepare_demand_command(name, get_table, *options):
    """Return a case for a command that reads the table `get_table(workload)` and a saved period model."""

    def prepare(workload):
        path, demand_path = (
            workload.write_table(get_table(workload), "in.csv"),
            workload.save_state(workload.period_demand),
        )
        return prepare_command(workload, name, path, "--demand", demand_path, *options)

    return prepare


register_command("`inspect`", LOGGED_ITEMS, prepare_log_command("inspect"))
register_command("`backtest`", Sizes("items", 10, 40), prepare_log_command("backtest"))
register_command(
    "`predict`", PERIOD_ITEMS, prepare_demand_command("predict", attrgetter("future_sales"), "-o", "out.csv")
)
for command in ("elasticities", "diversion"):
    register_command(
        f"`{command}`", SUBSTITUTES, prepare_demand_command(command, attrgetter("item_table"), "-o", "out.csv")
    )


@register_command("`wtp`", RESPONDENTS)
def _(workload):
    demand_path = workload.save_state(fastmnl.fit_demand(workload.survey, SURVEY_FEATURES))
    return prepare_command(workload, "wtp", "--demand", demand_path)


@register_command("`promote`", PERIOD_ITEMS)
def _(workload):
    return prepare_demand_command("promote", attrgetter("item_table"), "--item", workload.best_sellers[0])(workload)


@register_command("`report`", PERIOD_ITEMS)
def _(workload):
    options = ["--log", workload.write_table(workload.daily_sales, "log.csv"), "-o", "out.html"]
    options += ["--catalog", workload.write_table(workload.item_table, "catalog.csv")]
    return prepare_demand_command("report", lambda _: workload.price_plan.to_frame("pandas"), *options)(workload)


@register_command("`price --rules`", Sizes("items", 10, 50))
def _(workload):
    options = ["--rules", workload.rule_file, "--max-change", 0.2, "--price-step", 0.1]
    return prepare_catalog_command("price", *options)(workload)


@register_command("`stores`, 100 items, a core", STORES)
def _(workload):
    path = workload.write_table(workload.chain, "in.csv")
    return prepare_command(workload, "stores", path, "-k", CAPACITY, "--core-size", 6, "-o", "out.csv")


@register_command("`fit --by`", CATEGORIES)
def _(workload):
    return prepare_command(workload, "fit", workload.write_table(workload.category_sales, "in.csv"), "--by", "category")


@register_command("`evaluate`", ITEMS)
def _(workload):
    return prepare_command(
        workload,
        "evaluate",
        workload.write_table(workload.frame, "in.csv"),
        workload.write_table(workload.frame[["item"]][::2], "proposal.csv"),
    )


@register_command("`experiment new`", EXPERIMENT_ITEMS)
def _(workload):
    return prepare_command(
        workload,
        "experiment",
        "new",
        "out.npz",
        workload.write_table(workload.frame, "in.csv"),
        "-k",
        CAPACITY,
        "--budget",
        10**8,
    )


register_command(
    "`experiment ask`",
    EXPERIMENT_ITEMS,
    lambda workload: prepare_command(
        workload, "experiment", "ask", workload.save_state(workload.build_experiment(0)), "-o", "out.csv"
    ),
)
register_command(
    "`experiment result`",
    EXPERIMENT_ITEMS,
    lambda workload: prepare_command(
        workload, "experiment", "result", workload.save_state(workload.build_experiment(10))
    ),
)
register_command(
    "`experiment update`",
    EXPERIMENT_ITEMS,
    lambda workload: prepare_command(
        workload,
        "experiment",
        "update",
        workload.save_state(workload.build_experiment()),
        "--sold-out",
        workload.frame.item[0],
    ),
)


@register_command("`experiment tell`", EXPERIMENT_ITEMS)
def _(workload):
    experiment = workload.build_experiment(0)
    return prepare_command(
        workload,
        "experiment",
        "tell",
        workload.save_state(experiment),
        workload.write_table(workload.fill_offer_sheet(experiment), "in.csv"),
    )


@register_command("`experiment untell`", EXPERIMENT_ITEMS)
def _(workload):
    experiment = workload.build_experiment(0)
    fastmnl.tell_sheet(experiment, workload.fill_offer_sheet(experiment))
    return prepare_command(workload, "experiment", "untell", workload.save_state(experiment))


def prepare_bandit_command(*arguments):
    return lambda workload: prepare_command(
        workload,
        "bandit",
        *arguments,
        workload.write_table(workload.draw_arms(workload.size), "in.csv"),
        "--structure",
        "monotone",
    )


register_command("`bandit new`", ARMS, prepare_bandit_command("new", "out.npz"))
register_command("`bandit bound`", ARMS, prepare_bandit_command("bound"))
register_command("`bandit simulate`, 2 runs", ARMS, prepare_bandit_command("simulate", "--runs", 2))
register_command(
    "`bandit status`",
    ARMS,
    lambda workload: prepare_command(
        workload, "bandit", "status", workload.save_state(workload.build_policy(workload.size)[0])
    ),
)
register_command(
    "`bandit update`",
    ARMS,
    lambda workload: prepare_command(
        workload,
        "bandit",
        "update",
        workload.save_state(workload.build_policy(workload.size)[0]),
        "--add-arm",
        "new=9.995",
    ),
)
register_command(
    "`bandit ask`",
    PULLS,
    lambda workload: prepare_command(
        workload,
        "bandit",
        "ask",
        workload.save_state(workload.build_policy(9)[0]),
        "--count",
        workload.size,
        "-o",
        "out.csv",
    ),
)


@register_command("`bandit tell`", PULLS)
def _(workload):
    policy, probabilities = workload.build_policy(9)
    sheet = workload.fill_pull_sheet(policy, probabilities, workload.size)
    return prepare_command(
        workload, "bandit", "tell", workload.save_state(policy), workload.write_table(sheet, "in.csv")
    )


@register_command("`bandit untell`", PULLS)
def _(workload):
    policy, probabilities = workload.build_policy(9)
    structured.tell_sheet(policy, workload.fill_pull_sheet(policy, probabilities, workload.size))
    return prepare_command(workload, "bandit", "untell", workload.save_state(policy))


def measure_case(prepare, size, directory):
    """Return the median seconds of a case, with a new workload for each call."""
    durations = []
    deadline = time.perf_counter() + SECONDS_PER_SIZE
    while not durations or time.perf_counter() < deadline:
        durations.append(time_call(prepare(CategoryWorkload(size, len(durations), directory)))[1])
    return statistics.median(durations)


@pytest.mark.parametrize("name", CASES)
def test_time_by_input_size(benchmark_call, record_row, tmp_path, name):
    """The entry is the large input. A command needs no warm-up call, because each run is a new process."""
    table, (unit, small, large), prepare = CASES[name]
    functions = (prepare(CategoryWorkload(large, seed, tmp_path)) for seed in count())
    rounds = COMMAND_ROUND_COUNT if table == "command-timings" else None
    timing = benchmark_call(table, call, setup=lambda: (next(functions),), rounds=rounds)
    durations = [measure_case(prepare, small, tmp_path), timing.seconds, measure_case(prepare, 10 * large, tmp_path)]
    row = {"Case": name, "Input sizes": f"{small:,} and {large:,} {unit}"}
    row |= dict(zip(["Small", "Large", "10x large"], map(format_seconds, durations), strict=True))
    record_row(table, row | {"Growth": format_ratio(durations[2] / durations[1])})
