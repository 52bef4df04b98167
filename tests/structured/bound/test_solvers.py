"""Solver selection and fallbacks."""

import io

import numpy as np
import pytest

from fastmnl import InputError
from fastmnl.structured import DUSA, OSSB, DualIndex, Policy, Thompson, lower_bound, simulate
from fastmnl.structured.bound import conic
from tests.conftest import EXAMPLES, run_python
from tests.structured.helpers import TENT
from tests.support import bandits

SOLVERS = ["ecos", "clarabel", "newton"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("family", bandits.CLOSED_FORM_FAMILIES)
def test_each_solver_matches_closed_form(solver, family):
    for seed in range(5):
        instance = family(np.random.default_rng(seed), 12)
        bound = lower_bound(*instance[:3], solver=solver)
        assert bound.value == pytest.approx(instance.closed_form, rel=3e-4)
        assert bound.solver == solver


def test_dusa_passes_its_dual_programs_to_ecos_by_default(monkeypatch):
    import ecos

    exponential_cone_counts = []
    solve = ecos.solve
    monkeypatch.setattr(ecos, "solve", lambda *a, **k: exponential_cone_counts.append(a[3]["e"]) or solve(*a, **k))
    policy = DUSA(*TENT[1:3])
    run = simulate(policy, TENT.probabilities, 5000, seed=0)
    assert run.solver == policy.result().solver == policy.solver == "ecos"
    assert run.solver_counts == policy.solver_counts
    assert (
        np.count_nonzero(exponential_cone_counts) == run.solver_counts["ecos"] > 0.95 * sum(run.solver_counts.values())
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("policy_class", [DUSA, DualIndex, OSSB])
def test_policies_run_and_save_the_selected_solver(policy_class, solver):
    policy = policy_class(*TENT[1:3], solver=solver)
    run = simulate(policy, TENT.probabilities, 3000, seed=0)
    assert (run.solver, run.failures, policy.best_arm) == (solver, 0, 2)
    policy.save(file := io.BytesIO())
    loaded = Policy.load(io.BytesIO(file.getvalue()))
    assert (loaded.solver, loaded.solver_counts) == (solver, run.solver_counts)


def test_other_defaults_use_the_newton_kernel():
    assert lower_bound(*TENT[:3]).solver == DualIndex(TENT.rewards).solver == "newton"
    assert Thompson(TENT.rewards).result().solver is None


def test_results_name_the_fallback_solver(monkeypatch):
    monkeypatch.setattr(conic, "_solve_ecos", lambda program: None)
    run = simulate(DUSA(*TENT[1:3]), TENT.probabilities, 3000, seed=0)
    assert (run.solver, run.failures) == ("newton", 0)


def test_selecting_clarabel_does_not_import_ecos():
    script = """
        import sys
        from fastmnl import structured
        from tests.support.bandits import make_tent_instance
        print(structured.lower_bound(*make_tent_instance(5)[:3], solver="clarabel").status, "ecos" in sys.modules)
    """
    assert run_python(script).split() == ["optimal", "False"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lower_bound(*TENT[:3], solver="scs"), "solver is 'scs'"),
        (lambda: DUSA(TENT.rewards, solver=None), "solver is None"),
        (lambda: DUSA(TENT.rewards, variant="printed"), "variant is 'printed'"),
        (lambda: DUSA(TENT.rewards, variant="paper", epsilon=0.2), r"epsilon is 0.2, .* < 1 / 5 arms"),
        (lambda: DUSA(TENT.rewards, variant="paper", epsilon=0.19).add_arms([[0, 1]]), "< 1 / 6 arms"),
    ],
)
def test_invalid_options_are_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_commands_select_and_report_the_solver(cli):
    arms = [EXAMPLES / "prices.csv", "--structure", "monotone"]
    assert cli("bandit", "bound", *arms, as_json=True)["solver"] == "newton"
    assert cli("bandit", "bound", *arms, "--solver", "ecos", as_json=True)["solver"] == "ecos"
    rows = cli("bandit", "simulate", *arms, "--policy", "dusa", "--runs", 1, "--horizon", 500, as_json=True)["rows"]
    assert rows[0]["solver"] == "ecos"
    cli("bandit", "new", "test.npz", *arms, "--policy", "dusa", "--variant", "paper", "--solver", "clarabel")
    assert cli("bandit", "status", "test.npz", as_json=True)["solver"] == "clarabel"
    assert Policy.load("test.npz").variant == "paper"
    assert "only to --policy dusa" in cli("bandit", "new", "other.npz", *arms, "--variant", "paper", fails=True)
