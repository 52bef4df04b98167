import sys

import numpy as np
import pandas as pd
import pytest

from fastmnl import Experiment, Market, identify, optimize
from fastmnl.experiments.methods.registry import METHODS
from tests.conftest import ROOT
from tests.experiments.helpers import OPTIMAL_ITEMS, REVENUES, WEIGHTS, run_ask_tell_loop


@pytest.mark.parametrize("method", METHODS)
def test_identifies_optimal_assortment_within_budget_and_capacity(method):
    experiment = Experiment(REVENUES, 3, 1_000_000, method, seed=0)
    offers = run_ask_tell_loop(experiment, Market(REVENUES, WEIGHTS, seed=1))
    result = experiment.result()
    assert result.items.tolist() == OPTIMAL_ITEMS
    assert result.customers == sum(offer.customers for offer in offers) <= 1_000_000
    assert all(0 < len(set(offer.items)) == offer.items.size <= 3 and offer.customers > 0 for offer in offers)
    assert result.weights[OPTIMAL_ITEMS] == pytest.approx(WEIGHTS[OPTIMAL_ITEMS], rel=0.1)
    assert len(experiment.ask()) == 0
    simulated = identify(Market(REVENUES, WEIGHTS, seed=1), 3, 1_000_000, method, seed=0)
    assert simulated.correct
    assert np.array_equal(simulated.weights, result.weights)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.filterwarnings("ignore:some weights")
def test_extreme_instances_finish_within_budget(method):
    rng = np.random.default_rng(0)
    for _ in range(60):
        item_count, capacity = int(rng.integers(1, 15)), int(rng.integers(1, 18))
        revenues = rng.choice(
            [rng.normal(1, 1, item_count), np.ones(item_count), -np.ones(item_count)], p=[0.7, 0.25, 0.05]
        ) * 10.0 ** rng.choice([-200, 0, 200])
        weights = (
            rng.choice([0, 1, 1, 1], item_count)
            * rng.lognormal(0, rng.choice([0, 1, 8]), item_count)
            * 10.0 ** rng.choice([-9, 0, 0, 12])
        )
        budget = int(item_count + rng.choice([1, 5, 300, 1e7, 1e14]))
        rounds = rng.choice([None, 2, 7]) if method in ("adaptive", "sar") else 30
        result = identify(Market(revenues, weights, rng), capacity, budget, method, rng, rounds=rounds)
        assert result.customers <= budget
        assert result.items.size <= capacity
        assert np.isfinite([result.revenue, *result.revenue_interval, *result.weights]).all()
        assert not np.isnan(result.weight_intervals).any()


def test_result_has_no_side_effects():
    experiment, market = Experiment(REVENUES, 3, 20_000, seed=0), Market(REVENUES, WEIGHTS, seed=1)
    assert experiment.result().items.size == 0
    assert experiment.result().in_doubt.size == 8
    while not experiment.done:
        offer = experiment.ask()[0]
        experiment.tell(offer.items, *market.show(offer.items, offer.customers))
        experiment.result()
    assert np.array_equal(experiment.result().weights, identify(Market(REVENUES, WEIGHTS, seed=1), 3, 20_000).weights)


@pytest.mark.parametrize("method", METHODS)
def test_unplanned_and_delayed_reports_count_against_budget(method):
    experiment, market = Experiment(REVENUES, 3, 100_000, method, seed=0), Market(REVENUES, WEIGHTS, seed=1)
    delayed = experiment.ask()[0]
    experiment.tell(range(8), *market.show(range(8), 99_000))
    assert experiment.result().weights == pytest.approx(WEIGHTS, rel=0.15)
    experiment.tell(delayed.items, *market.show(delayed.items, 500))
    assert experiment.customers == 99_500
    assert sum(offer.customers for offer in run_ask_tell_loop(experiment, market)) <= 500


@pytest.mark.parametrize("method", METHODS)
def test_set_available_and_add_items_keep_observations(method):
    revenues, weights = np.append(REVENUES, 9), np.append(WEIGHTS, 0.6)
    experiment, market = Experiment(REVENUES, 3, 2_000_000, method, seed=0), Market(revenues, weights, seed=1)
    offer = experiment.ask()[0]
    experiment.tell(offer.items, *market.show(offer.items, offer.customers // 2 + 1))
    before = experiment.result()
    experiment.set_available([1], False)
    assert experiment.add_items([9]).tolist() == [8]
    assert experiment.result().weights[:8] == pytest.approx(before.weights)
    assert not any(1 in offer.items for offer in run_ask_tell_loop(experiment, market))
    assert experiment.customers <= 2_000_000
    assert np.array_equal(experiment.result().items, optimize(revenues, weights, 3, available=np.arange(9) != 1).items)


def test_result_is_unchanged_when_profiler_retains_frames():
    frames, expected = [], identify(Market(REVENUES, WEIGHTS, seed=1), 3, 10**6, rounds=4)
    sys.setprofile(lambda frame, event, argument: frames.append(frame))
    try:
        result = identify(Market(REVENUES, WEIGHTS, seed=1), 3, 10**6, rounds=4)
    finally:
        sys.setprofile(None)
    assert result == expected


@pytest.mark.parametrize(
    ("report", "message"),
    [
        (([0, 1], [1, -1], 0), r"purchases\[1\] is -1"),
        (([0, 1], [1, 0.5], 0), r"purchases\[1\] is 0.5"),
        (([0, 1], [1, np.nan], 0), r"purchases\[1\] is nan"),
        (([0, 1], [1], 0), "purchases has 1 entries"),
        (([0, 0], [1, 1], 0), r"items\[1\] is 0"),
        (([0, 8], [1, 1], 0), r"items\[1\] is 8"),
        (([0], [1], -2), "no_purchases is -2"),
        (([0, 1], [2**62, 2**62], 0), "limit"),
    ],
)
def test_invalid_report_raises_and_preserves_state(report, message):
    experiment = Experiment(REVENUES, 3, 1000, seed=0)
    plan, result = experiment.ask(), experiment.result()
    with pytest.raises(ValueError, match=message):
        experiment.tell(*report)
    assert (experiment.ask(), experiment.result()) == (plan, result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 2, "method": "equal"}, "budget is 2, but must be at least 3"),
        ({"budget": 8, "method": "sar"}, "at least 9"),
        ({"budget": 1e18}, "at most 1e"),
        ({"method": "best"}, "one of adaptive"),
        ({"capacity": 0}, "capacity is 0"),
        ({"rounds": 10**9}, "set rounds"),
        ({"revenues": []}, "empty"),
    ],
)
def test_invalid_setting_error_names_parameter(options, message):
    with pytest.raises(ValueError, match=message):
        Experiment(**{"revenues": REVENUES, "capacity": 3, "budget": 100} | options)


def test_set_revenues_and_set_budget_keep_observations():
    experiment = Experiment(REVENUES, 3, 30_000, seed=0)
    experiment.simulate(Market(REVENUES, WEIGHTS, seed=1))
    before = experiment.result()
    experiment.set_revenues(range(8), 2 * REVENUES)
    assert experiment.result().regret == pytest.approx(2 * before.regret)
    experiment.set_revenues(7, 30)
    assert np.array_equal(experiment.result().weights, before.weights)
    with pytest.raises(ValueError, match="at least the 30000"):
        experiment.set_budget(100)
    experiment.set_budget(90_000)
    experiment.simulate(Market(REVENUES, WEIGHTS, seed=2))
    assert experiment.customers == 90_000
    assert np.array_equal(experiment.best_items(), optimize(experiment.revenues, WEIGHTS, 3).items)


def test_cli_accepts_features_constraints_and_updates(cli):
    catalog = ROOT / "examples" / "catalog.csv"
    options = ["-k", 3, "--features", "kind", "--include", "Assam", "--group-column", "kind", "--group-limit", 1]
    cli("experiment", "new", "test.npz", catalog, "--budget", 3000, "--rounds", 4, "--exclude", "Matcha", *options)
    offered = cli("experiment", "ask", "test.npz", "--visitor", "7", as_json=True)["items"]
    assert {"Assam"} == set(offered) & {"Assam", "Darjeeling", "Earl Grey", "Matcha"}
    experiment = Experiment.load("test.npz")
    experiment.simulate(Market(catalog, seed=0))
    experiment.save("test.npz")
    pd.DataFrame({"item": ["Oolong"], "revenue": [4], "kind": ["green"]}).to_csv("new.csv")
    changes = ["--add-items", "new.csv", "--revenue", "Assam=5", "--budget", 4000]
    assert not cli("experiment", "update", "test.npz", *changes, as_json=True)["done"]
    result = cli("experiment", "result", "test.npz", "--more", 1000, as_json=True)
    assert (result["rows"][0]["revenue"], result["rows"][-1]["item"]) == (5, "Oolong")
    assert 0 < result["likely_gain"] < 1.5 * result["possible_gain"]
    simulated = cli("simulate", catalog, "--budget", 10**8, "--runs", 3, *options, as_json=True)
    assert simulated["rows"][0]["error"] == 0
    assert "paper's method" in cli("simulate", catalog, "--budget", 999, "--method", "sar", *options, fails=True)
