"""Presolved dual programs against closed forms, and the fallback to the full programs."""

import numpy as np
import pytest

from fastmnl.structured import DUSA, LinearConstraint, Lipschitz, MonotoneDemand, lower_bound, simulate
from fastmnl.structured.bound import conic
from fastmnl.structured.bound.certificates import Multipliers
from fastmnl.structured.bound.distances import DistanceSolver
from fastmnl.structured.bound.null_space import ReducedSpace
from fastmnl.structured.constraints import build_conic_form
from tests.support import bandits


def solve_all_distances(instance, weights, solver):
    table = instance.probabilities
    best = instance.means == instance.means.max()
    space = ReducedSpace(build_conic_form(instance.structure, instance.rewards), table.shape, best)
    distances = DistanceSolver(space, table, instance.rewards, best, Multipliers.create_zeros(table.shape), solver)
    assert not distances.solve_distances(weights, distances.reachable, 1e-4, cutoff=1e6).any()
    return distances


@pytest.mark.parametrize("solver", ["ecos", "clarabel", "newton"])
def test_presolve_matches_closed_form_on_a_lipschitz_plane(solver):
    rng = np.random.default_rng(0)
    positions = rng.random((15, 2))
    separations = np.linalg.norm(positions - positions[:, None], axis=2)
    means = 0.8 - 0.4 * separations[0]
    weights = rng.uniform(1, 50, 15)
    distances = solve_all_distances(bandits.make_bernoulli_instance(means, Lipschitz(positions, 0.5)), weights, solver)
    expected = bandits.compute_kl(means, np.maximum(means, 0.8 - 0.5 * separations)) @ weights
    assert distances.lower[1:] == pytest.approx(expected[1:], rel=1e-4)
    assert distances.upper[1:] == pytest.approx(expected[1:], rel=1e-4)
    assert distances.solver_counts == {solver: 14}


def test_presolve_lowers_arms_and_updates_a_bound_twice():
    # Raising arm 0 to 0.6 raises arm 1 to 0.55. That raises arm 2 to 0.5, above its direct bound, and lowers arm 3.
    rows = [[1, -1, 0, 0, 0], [1, 0, -1, 0, 0], [0, 1, -1, 0, 0], [0, 0, 2, 1, 0]]
    means = np.array([0.3, 0.3, 0.3, 0.5, 0.6])
    instance = bandits.make_bernoulli_instance(means, LinearConstraint(rows, upper=[0.05, 0.2, 0.05, 1.3]))
    weights = np.arange(1.0, 6)
    distances = solve_all_distances(instance, weights, "newton")
    expected = bandits.compute_kl(means, np.array([0.6, 0.55, 0.5, 0.3, 0.6])) @ weights
    assert (distances.lower[0], distances.upper[0]) == pytest.approx((expected, expected), rel=1e-9)
    assert distances.solver_counts == {"newton": 4}


@pytest.mark.parametrize("solver", ["ecos", "newton"])
@pytest.mark.parametrize(
    ("rows", "upper"),
    [([[1, -1, 0], [0, 1, 0]], [0, 0.5]), ([[1, -1, 0], [1, 1, 0]], [0, 1]), ([[1, -1, 0], [-0.5, 1, 0]], [0, 0.25])],
    ids=["upper bound", "conflicting rows", "cycle"],
)
def test_infeasible_targets_fall_back_to_the_full_program(rows, upper, solver):
    instance = bandits.make_bernoulli_instance(np.array([0.2, 0.3, 0.6]), LinearConstraint(rows, upper=upper))
    bound = lower_bound(*instance[:3], solver=solver)
    assert bound.status == "optimal"
    assert 0 not in bound.deceitful


def test_ecos_programs_do_not_grow_with_the_number_of_prices(monkeypatch):
    cone_counts = []
    solve = conic._solve_ecos
    monkeypatch.setattr(
        conic, "_solve_ecos", lambda program: cone_counts.append(program.exponential_count) or solve(program)
    )
    instance = bandits.make_logistic_price_instance(60)
    run = simulate(DUSA(instance.rewards, MonotoneDemand()), instance.probabilities, 100, seed=0)
    assert (run.failures, list(run.solver_counts), max(cone_counts)) == (0, ["ecos"], 2)
