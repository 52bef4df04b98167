"""Delayed, corrected and retracted reports."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fastmnl import Experiment, Market, Plan
from tests.conftest import SAVED
from tests.experiments.helpers import REVENUES, WEIGHTS, count_customers_by_round, reload_experiment
from tests.support import catalogs
from tests.support.late_reports import CORRECTIONS, LATE_SALES, WINDOW, DelayedRun, evaluate_delayed_run

CATALOG = catalogs.draw_retail(np.random.default_rng(0), 40)


def run_rounds(experiment, market, round_count):
    plans = []
    for _ in range(round_count):
        plans.append(experiment.ask())
        experiment.tell_all(plans[-1], *market.show_all(plans[-1]))
    return plans


REPORT_FORMS = {
    "offer": lambda experiment, offer, sales: experiment.tell(offer, sales, 0),
    "ask_round": lambda experiment, offer, sales: experiment.tell(offer.items[:2], [3, 5], 0, ask_round=offer.round),
    "list": lambda experiment, offer, sales: experiment.tell(offer.items.tolist(), sales, 0),
    "sorted list": lambda experiment, offer, sales: experiment.tell(sorted(offer.items), sales, 0),
    "dict": lambda experiment, offer, sales: experiment.tell(dict.fromkeys(offer.names, 1), no_purchases=0),
    "plan": lambda experiment, offer, sales: experiment.tell_all(Plan([0, 8], offer.items, [8]), sales, [0]),
}


@pytest.mark.parametrize("form", REPORT_FORMS)
def test_late_report_is_credited_to_round_of_its_offer(form):
    experiment = Experiment(CATALOG[0], 8, 60_000, seed=0, names=[f"item {index}" for index in range(40)])
    plans = run_rounds(experiment, Market(*CATALOG, seed=0), 4)
    expected = count_customers_by_round(experiment)
    expected[0] += 8
    experiment = reload_experiment(experiment)
    REPORT_FORMS[form](experiment, plans[0][0], np.ones(8, int))
    assert count_customers_by_round(reload_experiment(experiment)) == expected


@pytest.mark.parametrize(
    ("scenario", "reporter", "method"),
    [
        (LATE_SALES, "lists", "adaptive"),
        (WINDOW, "sorted lists", "adaptive"),
        (WINDOW, "sheets", "adaptive"),
        (CORRECTIONS, "offers", "adaptive"),
        (WINDOW, "lists", "thompson"),
        (WINDOW, "offers", "ucb"),
    ],
)
def test_interim_and_final_results_are_unbiased_under_delay(scenario, reporter, method):
    outcomes = [evaluate_delayed_run(scenario, reporter, method, run) for run in range(3)]
    interim, final = (pd.DataFrame(list(stage)).mean() for stage in zip(*outcomes, strict=True))
    assert final["loss"] < 0.005
    assert abs(final["error"]) < 0.03
    assert interim["loss"] < 0.01
    # Only the early rounds determine the interim level, with a standard error of up to 5% per run.
    assert abs(interim["error"]) < 0.09


def test_outstanding_corrections_are_detected_under_drift_and_noise():
    """The conversion level alone cannot tell these censored rounds from the drift."""
    scenario = replace(CORRECTIONS, sale_delays=(0.5, 0, 0, 0, 0.1, 0.3, 0.1), trend=0.7, daily_sigma=0.15)
    for run_index in range(6):
        run = DelayedRun(scenario, "offers", "adaptive", run_index).run_until(scenario.day_count)
        result = reload_experiment(run.experiment).result()
        assert result.notes[0].startswith("reports are outstanding")
        assert result.revenue_interval[0] < run.compute_true_revenue(result.items) < result.revenue_interval[1]


def test_sar_does_not_keep_decisions_made_on_censored_counts():
    assert np.mean([evaluate_delayed_run(WINDOW, "lists", "sar", run)[1]["loss"] for run in range(3)]) < 0.015


@pytest.mark.parametrize("reporter", ["lists", "offers"])
def test_interval_covers_before_first_no_purchase(reporter):
    delayed_run = DelayedRun(WINDOW, reporter, "adaptive", 0).run_until(6)
    assert delayed_run.evaluate_result()["covered"]
    assert "outstanding" in delayed_run.experiment.result().notes[0]
    assert np.unique(delayed_run.experiment.ask().items).size == WINDOW.item_count


@pytest.mark.parametrize(("reporter", "method"), [("offers", "adaptive"), ("offers", "sar"), ("visitors", "adaptive")])
def test_pending_customers_count_against_budget_and_late_reports_count_after_done(reporter, method):
    delayed_run = DelayedRun(replace(WINDOW, daily_customers=500), reporter, method, 0).run_until(WINDOW.day_count)
    experiment = reload_experiment(delayed_run.experiment)
    assert experiment.done
    assert experiment.pending == 10_000 - experiment.customers > 2000
    delayed_run.experiment = delayed_run.reporter.experiment = experiment
    delayed_run.run_until()
    assert (experiment.done, experiment.customers, experiment.pending) == (True, 10_000, 0)
    assert not any("outstanding" in note for note in experiment.result().notes)


@pytest.mark.parametrize("has_visitor_id", [False, True])
def test_repeated_asks_do_not_spend_budget(has_visitor_id):
    experiment, market = Experiment(REVENUES, 3, 600, seed=0, rounds=4), Market(REVENUES, WEIGHTS, seed=1)
    while not experiment.done:
        offers = [experiment.ask_one(market.customers if has_visitor_id else None) for _ in range(3)]
        experiment.tell(offers[-1], *market.show(offers[-1].items, 1))
    assert 570 <= experiment.customers <= 600


def test_asks_without_any_report_leave_plan_unchanged():
    experiment = Experiment(REVENUES, 3, 100, seed=0)
    plan = experiment.ask()
    for _ in range(300):
        experiment.ask_one()
    assert (experiment.ask(), experiment.done, experiment.pending) == (plan, False, 300)


@pytest.mark.parametrize("method", ["adaptive", "sar", "thompson"])
@pytest.mark.parametrize("is_done", [False, True])
def test_take_back_then_tell_restores_state(method, is_done):
    experiment, market = Experiment(REVENUES, 3, 20_000, method, seed=0), Market(REVENUES, WEIGHTS, seed=1)
    reports = [(offer.items, *market.show(offer.items, offer.customers)) for offer in experiment.ask()]
    for report in reports:
        experiment.tell(*report)
    run_rounds(experiment, market, 3)
    if is_done:
        experiment.simulate(market)
    reference = reload_experiment(experiment)
    experiment.take_back(*reports[0])
    assert experiment.customers == reference.customers - reports[0][1].sum() - reports[0][2]
    experiment = reload_experiment(experiment)
    experiment.tell(*reports[0])
    for _ in range(2):
        assert (experiment.ask(), experiment.result()) == (reference.ask(), reference.result())
        assert count_customers_by_round(experiment) == count_customers_by_round(reference)
        for clone in (experiment, reference):
            clone.simulate(Market(REVENUES, WEIGHTS, seed=2))


def test_take_back_of_wrong_report_resumes_experiment():
    experiment = Experiment(REVENUES, 3, 1000, seed=0)
    experiment.tell([0, 1], [5, 5], 9000)
    experiment.take_back([0, 1], [0, 0], 8910)
    assert not experiment.done
    assert experiment.ask().customers.sum() > 0
    experiment.simulate(Market(REVENUES, WEIGHTS, seed=1))
    assert experiment.customers == 1000


@pytest.mark.parametrize("method", ["adaptive", "sar"])
def test_invalid_retraction_or_round_raises_and_preserves_state(method):
    experiment = Experiment(REVENUES, 3, 10_000, method, seed=0)
    experiment.tell([0, 1], [5, 5], 20)
    plan, result = experiment.ask(), experiment.result()
    for report in (([0, 1], [6, 0], 0), ([0, 2], [0, 0], 1), ([3], [1], 0), ([0], [1], 0)):
        with pytest.raises(ValueError, match="has not recorded them"):
            experiment.take_back(*report)
    with pytest.raises(ValueError, match="ask_round is 4, but must be at most 0"):
        experiment.tell([0], [1], 1, ask_round=4)
    with pytest.raises(ValueError, match="customers is -1"):
        experiment.ask(-1)
    assert (experiment.ask(), experiment.result()) == (plan, result)


def test_format_2_experiment_credits_late_report_to_earlier_round():
    path = SAVED / "0.2.0" / "experiment" / "adaptive.npz"
    with np.load(path) as archive:
        items = archive["told_items"][: archive["told_starts"][1]]
    experiment = Experiment.load(path)
    expected = count_customers_by_round(experiment)
    expected[0] += 7
    experiment.tell(items, np.zeros(items.size, int), 7)
    assert count_customers_by_round(experiment) == expected
