"""Regret and robustness of the structured policies."""

import numpy as np
import pytest

from fastmnl.structured import (
    DUSA,
    OSSB,
    Dispersion,
    DualIndex,
    LinearConstraint,
    Lipschitz,
    Thompson,
    simulate,
    simulate_many,
)
from fastmnl.structured.bound import conic, distances as distances_module, projection
from tests.structured.helpers import TENT
from tests.support import bandits
from tests.support.bandits import make_bernoulli_instance


def compute_mean_regret(policy_class, instance, horizon, runs):
    return np.mean(
        [run.regret for run in simulate_many(policy_class(*instance[1:3]), instance.probabilities, horizon, runs)]
    )


def test_dual_index_has_lower_regret_than_thompson():
    instance = bandits.draw_linear(np.random.default_rng(0), 15)
    assert compute_mean_regret(DualIndex, instance, 20_000, 8) < 0.7 * compute_mean_regret(
        Thompson, instance, 20_000, 8
    )


@pytest.mark.parametrize(("solver", "conic_solves_per_refresh"), [("newton", 1), ("ecos", 9)])
def test_dusa_regret_is_near_lower_bound_with_few_solves(solver, conic_solves_per_refresh):
    instance = bandits.make_tent_instance(9)
    policy = DUSA(*instance[1:3], solver=solver)
    early, late = (simulate(policy, instance.probabilities, horizon, seed=horizon) for horizon in (10**4, 10**6))
    assert early.regret + late.regret < 2 * instance.closed_form * np.log(1e6)
    assert late.conic_solves < early.conic_solves < 100 * conic_solves_per_refresh


@pytest.mark.parametrize("policy_class", [DUSA, DualIndex, OSSB])
@pytest.mark.parametrize(
    "instance",
    [
        make_bernoulli_instance(np.zeros(4), Lipschitz(np.arange(4), 0.1)),
        make_bernoulli_instance(np.array([1.0, 1, 0]), Lipschitz(np.arange(3), 1)),
        make_bernoulli_instance(np.full(3, 0.4), Lipschitz(np.arange(3), 0)),
        make_bernoulli_instance(np.array([0, 0.3, 0.6]), LinearConstraint([1, 0, 0], upper=0)),
        make_bernoulli_instance(np.array([0.4]), Dispersion(1)),
        bandits.Instance(np.ones((2, 1)), np.array([[1.0], [2.0]]), Lipschitz([0, 1], 2)),
        bandits.draw_ball(np.random.default_rng(1), 4),
        bandits.draw_intersection(np.random.default_rng(1), 4),
    ],
)
def test_degenerate_instances_run_without_failures(policy_class, instance):
    policy = policy_class(*instance[1:3])
    run = simulate(policy, instance.probabilities, 5000, seed=0)
    assert run.regret <= 150
    assert (policy.failures, policy.contradicted) == ([], False)


@pytest.mark.parametrize("policy_class", [DUSA, DualIndex, OSSB])
def test_policy_records_solver_failures_and_continues(monkeypatch, policy_class):
    policy = policy_class(TENT.rewards, TENT.structure)
    simulate(policy, TENT.probabilities, 100, seed=0)
    for solver in ("_solve_ecos", "_solve_clarabel"):
        monkeypatch.setattr(conic, solver, lambda program: None)
    for module in (projection, distances_module):
        monkeypatch.setattr(
            module, "solve_interior_point", lambda *a, real=module.solve_interior_point: [x * np.nan for x in real(*a)]
        )
    run = simulate(policy, TENT.probabilities, 20_000, seed=1)
    assert run.failures == len(policy.failures) > 0
    assert run.pulls.argmax() == 2
