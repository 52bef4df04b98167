"""Batches that are planned from the posterior of the demand curve."""

import numpy as np
import pytest
from scipy.stats import norm

from bench.delay_scenarios import TUNING_SCENARIOS, build_scenario, evaluate_run
from fastmnl.structured import Concave, DualIndex, Lipschitz, MonotoneDemand
from tests.structured.helpers import STATIONARY, tell_expected_counts


def test_posterior_follows_the_data_of_a_jagged_curve():
    prices, probabilities = np.arange(10.0, 16), np.array([0.3, 0.29, 0.15, 0.149, 0.148, 0.05])
    policy = DualIndex(np.column_stack([0 * prices, prices]), MonotoneDemand())
    tell_expected_counts(policy, np.full(6, 50_000), probabilities)
    assert np.mean(policy.ask(1000) == 1) > 0.95
    assert policy.means == pytest.approx(prices * probabilities, rel=0.01)


def test_batch_has_its_size_and_no_paused_arm():
    policy = STATIONARY.start()
    tell_expected_counts(policy, np.full(9, 500))
    policy.pause(2)
    counts = np.bincount(policy.ask(777), minlength=9)
    assert (counts.sum(), counts[2], policy.pending.tolist()) == (777, 0, counts.tolist())


def test_best_price_just_before_a_cliff_is_found():
    prices = np.linspace(10, 40, 7)
    scenario = build_scenario(prices, np.array([0.2, 0.14, 0.1, 0.075, 0.074, 0.073, 0.01]), day_count=21)
    assert [evaluate_run(scenario, DualIndex, seed, with_times=False).final_loss for seed in range(3)] == [0, 0, 0]


def test_daily_noise_is_no_change_point():
    outcome = evaluate_run(TUNING_SCENARIOS["daily noise, 15%"], DualIndex, 0, with_times=False)
    assert (outcome.final_loss, outcome.has_false_alarm, outcome.intervals_hold) == (0, False, True)


def test_intervals_allow_for_noise_in_the_first_week():
    scenario = TUNING_SCENARIOS["daily noise, 15%"]._replace(day_count=7)
    assert sum(evaluate_run(scenario, DualIndex, seed, with_times=True).intervals_hold for seed in range(30)) >= 27


@pytest.mark.parametrize(
    ("structure", "is_linked"),
    [
        (MonotoneDemand(), True),
        (Concave([4, 8, 16, 32, 64]), True),
        (Lipschitz([4, 8, 16, 32, 64], 0.01), True),
        (Lipschitz([4, 32, 16, 8, 64], 0.01), False),
        (None, False),
    ],
)
def test_first_batch_favors_the_middle_if_the_structure_links_adjacent_prices(structure, is_linked):
    policy = DualIndex([[0, price] for price in (4, 8, 16, 32, 64)], structure)
    # The prices are at -2 to 2 standard deviations of the best log price.
    expected = np.diff(norm.cdf([-np.inf, -1.5, -0.5, 0.5, 1.5, np.inf])) if is_linked else np.full(5, 0.2)
    assert np.bincount(policy.ask(10_000)) / 10_000 == pytest.approx(expected, abs=0.01)


@pytest.mark.filterwarnings("error")
def test_single_price_has_no_demand_curve():
    policy = DualIndex([[0, 5]], MonotoneDemand())
    for _ in range(2):
        policy.tell([0, 0], [0, 5], count=policy.ask(1000).size // 2)
    assert policy.means == pytest.approx([2.5])
