"""The regret lower bound against closed forms and independent solutions."""

import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar

from fastmnl import SolverError
from fastmnl.structured import (
    Concave,
    ConeConstraint,
    Convex,
    Dispersion,
    Linear,
    LinearConstraint,
    Lipschitz,
    lower_bound,
)
from fastmnl.structured.bound import conic
from tests.support import bandits
from tests.support.bandits import compute_kl, make_bernoulli_instance

POINTS = np.array([0.0, 0.2, 0.5, 0.6, 1.0])
FEATURES = np.array([[1, 0, 0], [1, 1, 0], [1, 0, 1], [1, 0.5, 0.8], [1, -0.4, 0.5]])
PLANE = FEATURES[:, 1:]


def compute_checked_bound(instance):
    result = lower_bound(*instance[:3])
    assert result.status == "optimal"
    assert result.lower * (1 - 1e-9) <= result.value == result.upper <= result.lower * 1.001
    assert result.rates @ (instance.means.max() - instance.means) == pytest.approx(result.value, rel=1e-5)
    return result


def solve_primal_bound(means, constraints):
    """C(P) for Bernoulli arms by cutting planes, with each nearest deceitful table found by SLSQP."""
    best, gaps = means.argmax(), means.max() - means
    rates, rows = np.where(gaps > 0, 1.0, 0), []
    for _ in range(40):
        distances = []
        for y in np.flatnonzero(gaps):
            fixes_best = {"type": "eq", "fun": lambda q: q[best] - means[best]}
            reaches_best = {"type": "ineq", "fun": lambda q, y=y: q[y] - means[best]}
            weights = rates / rates.max() + 1e-4
            result = minimize(
                lambda q, w=weights: 100 * w @ compute_kl(means, q),
                means,
                method="SLSQP",
                bounds=[(1e-9, 1 - 1e-9)] * means.size,
                constraints=[fixes_best, reaches_best, *constraints],
                tol=1e-11,
            )
            if result.success:
                rows.append(compute_kl(means, result.x))
                distances.append(rows[-1] @ rates)
        lower, rates = bandits.solve_covering_program(rows, gaps, with_rates=True)
        if len(rows) > len(distances) and min(distances) > 0.9995:
            return lower
    raise AssertionError("the oracle did not converge")


def compute_slope_changes(q):
    return np.diff(np.diff(q) / np.diff(POINTS))


def compute_lipschitz_slack(q):
    first, second = np.triu_indices(5, 1)
    limits = 0.3 * np.linalg.norm(PLANE[first] - PLANE[second], axis=1)
    return np.append(limits - q[first] + q[second], limits + q[first] - q[second])


def return_invalid_solution(program):
    return conic.ConicSolution(np.ones(program.cost.size), np.ones(program.bounds.size), False, "ecos")


def raise_solver_error(program):
    raise SolverError("refused")


@pytest.mark.parametrize("family", bandits.CLOSED_FORM_FAMILIES)
@pytest.mark.parametrize("arms", [2, 5, 20, 40])
def test_lower_bound_matches_closed_form(family, arms):
    for seed in range(4):
        instance = family(np.random.default_rng([seed, arms]), arms)
        result = compute_checked_bound(instance)
        assert result.lower * (1 - 1e-6) <= instance.closed_form <= result.upper * (1 + 1e-6)


@pytest.mark.parametrize(
    ("means", "structure", "kind", "slack"),
    [
        (0.7 - (POINTS - 0.3) ** 2, Concave(POINTS), "ineq", lambda q: -compute_slope_changes(q)),
        (0.2 + (POINTS - 0.4) ** 2, Convex(POINTS), "ineq", compute_slope_changes),
        (
            FEATURES @ [0.4, 0.2, -0.1],
            Linear(FEATURES),
            "eq",
            lambda q: (q - FEATURES @ np.linalg.solve(FEATURES[:3], q[:3]))[3:],
        ),
        (FEATURES @ [0.4, 0.2, -0.1], Lipschitz(PLANE, 0.3), "ineq", compute_lipschitz_slack),
        (
            0.3 + 0.2 * POINTS,
            ConeConstraint(np.eye(5), 0.35, 0.25),
            "ineq",
            lambda q: 0.25**2 - (q - 0.35) @ (q - 0.35),
        ),
        (
            0.3 + 0.2 * POINTS,
            LinearConstraint([1, -1, 0, 0, 0], -0.05, 0.05) & LinearConstraint([0, 0, 1, 1, 0], upper=0.85),
            "ineq",
            lambda q: [0.05 - q[0] + q[1], 0.05 + q[0] - q[1], 0.85 - q[2] - q[3]],
        ),
    ],
)
def test_lower_bound_matches_slsqp_primal_solution(means, structure, kind, slack):
    expected = solve_primal_bound(means, [{"type": kind, "fun": slack}])
    assert compute_checked_bound(make_bernoulli_instance(means, structure)).value == pytest.approx(expected, rel=1e-3)


def test_dispersion_bound_matches_line_search():
    probabilities, rewards = np.array([[0.1, 0.3, 0.6], [0.3, 0.6, 0.1]]), np.array([[0, 0.5, 1], [0, 0.5, 1.0]])

    # Arm 1 at mean 3/4 is (top - 1/2, 3/2 - 2 top, top), with the second moment 3/8 + top / 2.
    def compute_divergence(top):
        return probabilities[1] @ np.log(probabilities[1] / [top - 0.5, 1.5 - 2 * top, top])

    nearest = minimize_scalar(compute_divergence, bounds=(0.5, 0.525), options={"xatol": 1e-10}).fun
    result = compute_checked_bound(bandits.Instance(probabilities, rewards, Dispersion([1, 0.85])))
    assert result.value == pytest.approx(0.35 / nearest, rel=1e-3)
    assert lower_bound(probabilities, rewards, Dispersion([1, 0.8])).value == 0


@pytest.mark.parametrize("family", bandits.NUMERICAL_FAMILIES)
def test_large_instances_are_certified(family):
    for seed in range(2):
        assert compute_checked_bound(family(np.random.default_rng(seed), 20)).gap <= 2e-4


@pytest.mark.parametrize("level", [0.51, 0.55, 0.599, 0.6, 0.7])
def test_lower_bound_matches_paper_example(level):
    expected = (level - 0.5) / compute_kl(np.array(0.5), level) if level < 0.6 else 0
    instance = make_bernoulli_instance(np.array([0.5, level]), LinearConstraint([1, 0], upper=0.6))
    assert compute_checked_bound(instance).value == pytest.approx(expected, rel=3e-4)


@pytest.mark.parametrize("gap", [1e-3, 4e-5, 1e-7, 0])
def test_near_ties_match_closed_form(gap):
    means = np.array([0.3, 0.5 - gap, 0.45, 0.5, 0.4, 0.1])
    for instance in (
        bandits.make_lipschitz_instance(means, np.arange(6.0), 0.35),
        bandits.make_unstructured_instance(means),
    ):
        assert compute_checked_bound(instance).value == pytest.approx(instance.closed_form, rel=3e-4)


@pytest.mark.parametrize("gap", [1e-4, 1e-6])
def test_near_tie_with_cone_constraint_is_certified(gap):
    means = np.append(np.linspace(0.3, 0.6, 12), 0.6 + gap)
    assert (
        compute_checked_bound(make_bernoulli_instance(means, ConeConstraint(np.eye(13), means + 0.01, 0.25))).gap
        <= 2e-4
    )


def test_zero_probabilities_match_closed_form():
    instance = bandits.make_lipschitz_instance(np.array([0, 0.2, 0.6, 0.3, 0]), np.arange(5.0), 0.45)
    assert compute_checked_bound(instance).value == pytest.approx(instance.closed_form, rel=3e-4)
    assert lower_bound([[0, 1], [0.5, 0.5]], [[0, 1], [0, 1]]).value == 0
    assert lower_bound([[1.0]], [[3]]).value == 0
    assert lower_bound([[1.0], [1.0]], [[3], [2]]).value == 0


@pytest.mark.parametrize(("unit", "shift"), [(1e6, 0), (1e-9, 0), (1, -1e4)])
def test_lower_bound_scales_with_affine_rewards(unit, shift):
    probabilities, rewards, structure, expected = bandits.make_tent_instance()
    result = lower_bound(probabilities, rewards * unit + shift, Lipschitz(structure.positions, 0.5 * unit))
    assert result.value == pytest.approx(expected * unit, rel=3e-4, abs=0)


@pytest.mark.parametrize("failing_solver", [return_invalid_solution, lambda program: None, raise_solver_error])
def test_solver_failure_falls_back_or_returns_nan(monkeypatch, failing_solver):
    instance = bandits.make_tent_instance(7)
    monkeypatch.setattr(conic, "_solve_ecos", failing_solver)
    assert compute_checked_bound(instance).value == pytest.approx(instance.closed_form, rel=3e-4)
    monkeypatch.setattr(conic, "_solve_clarabel", failing_solver)
    result = lower_bound(*instance[:3])
    assert result.status == "failed"
    assert np.isnan([result.value, *result.rates]).all()


def test_lower_bound_converts_to_frame(tmp_path):
    bound = lower_bound([[0.6, 0.4], [0.4, 0.6]], [[0, 2], [0, 2]], names=["old", "new"])
    frame = bound.to_frame("pandas")
    assert list(frame) == ["arm", "mean", "rate"]
    assert frame["arm"].tolist() == bound.names == ["old", "new"]
    assert frame["mean"].tolist() == pytest.approx([0.8, 1.2])
    assert frame["rate"].tolist() == bound.rates.tolist()
    with pytest.raises(ValueError, match="names has 1"):
        lower_bound([[0.6, 0.4], [0.4, 0.6]], [[0, 2], [0, 2]], names=["old"])


@pytest.mark.parametrize("tiny", [2.2e-20, 1.6e-19, 3.5e-16, 1e-87, 1e-300])
@pytest.mark.parametrize("best", [0.058, 0.081, 0.0934, 0.5])
def test_tiny_probabilities_are_certified(tiny, best):
    instance = bandits.make_unstructured_instance(np.array([tiny, tiny / 7, best]))
    assert lower_bound(*instance[:3]).value == pytest.approx(instance.closed_form, rel=2e-4)


@pytest.mark.parametrize(
    "family", [bandits.draw_lipschitz, bandits.draw_prices, bandits.draw_linear, bandits.draw_concave]
)
def test_row_and_column_generation_matches_direct_solve(monkeypatch, family):
    instance = family(np.random.default_rng(3), 30)
    expected = lower_bound(*instance[:3])
    monkeypatch.setattr("fastmnl.structured.bound.rates._MAX_DIRECT_SIZE", 0)
    monkeypatch.setattr("fastmnl.structured.bound.rates._MIN_BATCH_SIZE", 3)
    large = lower_bound(*instance[:3])
    assert large.value == pytest.approx(expected.value, rel=4e-4)
    assert large.deceitful.tolist() == expected.deceitful.tolist()


@pytest.mark.parametrize(
    "family", [bandits.draw_lipschitz, bandits.draw_prices, bandits.draw_linear, bandits.draw_concave]
)
def test_conic_fallback_matches_interior_point(monkeypatch, family):
    instance = family(np.random.default_rng(3), 8)
    expected = lower_bound(*instance[:3])
    monkeypatch.setattr("fastmnl.structured.bound.interior_point._solve_programs", lambda *arguments: None)
    fallback = lower_bound(*instance[:3])
    assert fallback.value == pytest.approx(expected.value, rel=4e-4)
    assert fallback.deceitful.tolist() == expected.deceitful.tolist()


def test_invalid_tables_are_rejected():
    with pytest.raises(ValueError, match=r"sum of probabilities\[1\] is 0.9"):
        lower_bound([[0.5, 0.5], [0.5, 0.4]], [[0, 1], [0, 1]])
    with pytest.raises(ValueError, match="1,000 arms"):
        lower_bound(np.ones((5000, 1)), np.ones((5000, 1)))
