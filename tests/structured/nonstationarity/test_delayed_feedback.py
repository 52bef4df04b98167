"""Outcome-dependent delayed feedback."""

import numpy as np
import pytest

from bench.delay_scenarios import NEVER, PROMPT, TUNING_SCENARIOS, build_fixed_delay, evaluate_run, simulate_days
from bench.price_scenarios import evaluate_policy
from fastmnl.structured import DUSA, DualIndex, LinearConstraint
from tests.structured.helpers import STATIONARY, parametrize_policies

WINDOW = TUNING_SCENARIOS["7-day window, 15%"]._replace(day_count=14)
DELAYS = {
    "window": WINDOW,
    "drained": WINDOW._replace(is_drained=True),
    "no no-sales": WINDOW._replace(no_sale_delays=NEVER),
    "corrected": TUNING_SCENARIOS["corrected no-sales, 15%"]._replace(day_count=14),
}


@pytest.mark.parametrize("policy_class", [DualIndex, DUSA])
@pytest.mark.filterwarnings("error")
def test_delayed_sales_do_not_reject_true_structure(policy_class):
    """The structure test allows for any outcome of the pending pulls, without ask times."""
    policies = [STATIONARY.start(policy_class) for _ in range(6)]
    rng = np.random.default_rng(0)
    outcomes = [evaluate_policy(policy, STATIONARY, rng, batch=10_000, sale_delay_days=3) for policy in policies]
    regret, error_rate = np.mean(outcomes, axis=0)
    assert regret < (0.08 if policy_class is DualIndex else 0.15)
    assert error_rate < 0.2
    means = STATIONARY.compute_means(0)
    for policy in policies:
        assert (policy.contradicted, policy.failures, policy.changes) == (False, [], [])
        # Every pending pull is a sale. Reporting them removes the bias, so the confidence sequences apply.
        policy.tell(np.arange(means.size), outcome=1, count=policy.pending)
        result = policy.result()
        assert result.best_arm == means.argmax()
        assert ((result.intervals[:, 0] <= means) & (means <= result.intervals[:, 1])).all()


def run_scenario(scenario, policy_class, *, with_times):
    policy = scenario.start(policy_class, seed=0)
    *_, (_, means) = simulate_days(policy, scenario, np.random.default_rng(0), with_times=with_times)
    return policy, means


@pytest.mark.parametrize("name", DELAYS)
@pytest.mark.parametrize("with_times", [False, True])
@pytest.mark.filterwarnings("error")
def test_censored_estimate_is_unbiased(name, with_times):
    policy, means = run_scenario(DELAYS[name], DualIndex, with_times=with_times)
    result = policy.result()
    best = means.argmax()
    assert (result.best_arm, result.changes) == (best, [])
    assert result.means[best] == pytest.approx(means[best], rel=0.05)
    assert ((result.intervals[:, 0] <= means) & (means <= result.intervals[:, 1])).all()


@parametrize_policies
@pytest.mark.filterwarnings("error")
def test_every_policy_corrects_for_a_conversion_window(policy_class):
    policy, means = run_scenario(WINDOW, policy_class, with_times=True)
    assert means[policy.best_arm] == means.max()
    assert policy.means[policy.best_arm] == pytest.approx(means.max(), rel=0.06)


@pytest.mark.parametrize(("with_times", "expected_levels"), [(True, [0.5]), (False, [])])
def test_drop_within_the_window_is_reported_only_with_times(with_times, expected_levels):
    scenario = WINDOW._replace(get_probabilities=lambda t: WINDOW.get_probabilities(0) / (1 + (t > 0.7)), day_count=21)
    policy, _ = run_scenario(scenario, DualIndex, with_times=with_times)
    assert [change.level for change in policy.changes] == pytest.approx(expected_levels, abs=0.05)


def test_false_structure_is_refuted_although_no_sales_stay_pending():
    scenario = WINDOW._replace(
        get_probabilities=lambda _: np.linspace(0.05, 0.3, 7), no_sale_delays=NEVER, day_count=21
    )
    with pytest.warns(UserWarning, match="contradict"):
        policy, _ = run_scenario(scenario, DualIndex, with_times=True)
    assert (policy.contradicted, policy.best_arm) == (True, 6)


@pytest.mark.parametrize("with_times", [False, True])
@pytest.mark.parametrize("no_sale_delays", [NEVER, PROMPT, build_fixed_delay(14)])
def test_intervals_hold_before_the_longest_delay_is_observed(no_sale_delays, with_times):
    scenario = TUNING_SCENARIOS["14-day trial"]._replace(no_sale_delays=no_sale_delays, day_count=14)
    assert evaluate_run(scenario, DualIndex, 1, with_times=with_times).intervals_hold_weekly


def test_pulls_that_stay_pending_for_a_month_count_as_no_sales():
    policy, means = run_scenario(WINDOW._replace(no_sale_delays=NEVER, day_count=35), DualIndex, with_times=True)
    assert policy.result().intervals[means.argmax()] == pytest.approx(means.max(), rel=0.1)


@pytest.mark.filterwarnings("error")
def test_sales_of_an_unfinished_trial_do_not_refute_a_lower_bound():
    trial = TUNING_SCENARIOS["14-day trial"]
    minima = 0.8 * trial.prices * trial.get_probabilities(0)
    scenario = trial._replace(structure=LinearConstraint(np.eye(minima.size), lower=minima), day_count=12)
    assert not run_scenario(scenario, DualIndex, with_times=True)[0].contradicted
