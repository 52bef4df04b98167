"""The Lagrangian decomposition bound, checked against enumeration, and its search on many segments."""

import math
from unittest.mock import Mock

import numpy as np
import pytest
from numba import typeof

from fastmnl import Mixture, Rule, optimize, warmup
from fastmnl.optimization.branch_and_bound.cardinality_bounds import apply_cardinality_bounds
from fastmnl.optimization.branch_and_bound.constraints import ConstraintSet, build_problem
from fastmnl.optimization.branch_and_bound.decomposition import admm
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from tests.support import mixture_instances


def draw_solver(seed):
    """Return a solver with random penalties, the feasible sets over its free items, and their segment revenues."""
    rng = np.random.default_rng(seed)
    item_count, segment_count = rng.integers(3, 11), rng.integers(1, 5)
    revenues = rng.uniform(rng.choice([-1, 0.1]), 1, item_count)
    weights = 10.0 ** rng.normal(0, rng.choice([0.3, 1, 3, 20]), (segment_count, item_count))
    weights[1:] *= rng.random((segment_count - 1, item_count)) > rng.choice([0, 0.4])
    forced = np.arange(rng.integers(0, 2))
    capacity = rng.integers(2, item_count + 1)
    min_size = rng.integers(0, capacity + 1) * rng.integers(0, 2)
    conditions = ConstraintSet(capacity, min_size, forced, np.ones(item_count, bool), [])
    problem, root = build_problem(revenues, weights, rng.dirichlet(np.ones(segment_count)), conditions)
    if root.free.size == 0:
        return draw_solver(seed + 10_000)
    budget = WorkBudget(math.inf, math.inf)
    apply_cardinality_bounds(problem, root, budget)
    solver = admm.ConsensusSolver(problem, root, forced, None, budget, threads=1)
    solver.state.penalties[:] = rng.normal(0.02, rng.choice([0.01, 0.1]), solver.state.penalties.shape)
    sets = mixture_instances.enumerate_subsets(root.free.size)
    sizes = sets.sum(axis=1) + forced.size
    sets = sets[(sizes >= min_size) & (sizes <= capacity)]
    offered = np.zeros((len(sets), item_count))
    offered[:, forced] = 1
    offered[:, root.free] = sets
    return solver, problem.shares, sets, offered @ (weights * revenues).T / (1 + offered @ weights.T)


def test_warmup_compiles_the_signatures_of_a_search(monkeypatch):
    calls = []
    for module, name in [(admm.passes, "load_segments"), (admm.passes, "update_segments"), (admm, "project_onto_rows")]:
        calls.append(Mock(wraps=getattr(module, name)))
        monkeypatch.setattr(module, name, calls[-1])
    warmup("search")
    compiled = [[*map(typeof, kernel.call_args.args)] for kernel in calls]
    draw_solver(0)[0].run_iteration(tolerance=1e-9)
    assert [[*map(typeof, kernel.call_args.args)] for kernel in calls] == compiled


def test_bound_equals_enumerated_lagrangian():
    for seed in range(300):
        solver, shares, sets, revenues = draw_solver(seed)
        penalties = solver.state.penalties
        expected = shares @ (revenues - sets @ penalties.T).max(axis=0) + (shares @ penalties).clip(0).sum()
        assert expected - 1e-14 <= solver.run_iteration(tolerance=1e-9).bound <= expected + 1e-6, seed


@pytest.mark.parametrize("subproblem_steps", [50, 500_000])
def test_bounds_hold_in_every_iteration(monkeypatch, subproblem_steps):
    options = admm.DECOMPOSITION._replace(subproblem_steps=subproblem_steps, subproblem_steps_per_item=0)
    monkeypatch.setattr(admm, "DECOMPOSITION", options)
    for seed in range(150):
        solver, shares, sets, revenues = draw_solver(seed)
        values = (revenues @ shares)[:, None]
        for tolerance in (0.0, 0.1, 1e-3, 0.0):
            bound, if_included, if_excluded = solver.run_iteration(tolerance)
            assert bound >= values.max(), seed
            assert (if_included >= np.where(sets == 1, values, -np.inf).max(axis=0)).all(), seed
            assert (if_excluded >= np.where(sets == 0, values, -np.inf).max(axis=0)).all(), seed


@pytest.mark.parametrize("seed", range(4))
def test_many_segments_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    revenues, weights, shares = mixture_instances.draw_conjoint(rng, 15, 80)
    conditions = [
        {},
        {"capacity": 7, "min_size": 7, "include": [0]},
        {"capacity": 8, "groups": np.arange(15) // 2, "group_limits": 1},
        {"rules": [Rule(rng.uniform(1, 5, 15), at_most=20), Rule(revenues < 1.2, at_least=2)]},
    ][seed]
    best = optimize(revenues, Mixture(weights, shares), gap=0, work_limit=2, **conditions)
    assert best.proven
    expected = mixture_instances.compute_optimal_revenue(revenues, weights, shares, **conditions)
    assert best.revenue == pytest.approx(expected, rel=1e-11)


def test_hundreds_of_segments_are_proven():
    revenues, weights, shares = mixture_instances.draw_uniform(np.random.default_rng(0), 100, 300, 5)
    assert optimize(revenues, Mixture(weights, shares), 10, work_limit=1).proven


def test_result_is_independent_of_thread_count():
    revenues, weights, shares = mixture_instances.draw_conjoint(np.random.default_rng(0), 100, 200)
    serial, parallel = (
        optimize(revenues, Mixture(weights, shares), 5, work_limit=0.3, threads=threads) for threads in (1, 2)
    )
    assert not serial.proven
    assert serial.items.tolist() == parallel.items.tolist()
    assert serial.upper_bound == parallel.upper_bound


def test_one_thread_submits_no_task(monkeypatch):
    monkeypatch.setattr("fastmnl._utils.threads._get_thread_pool", lambda _: pytest.fail("the pool was used"))
    revenues, weights, shares = mixture_instances.draw_uniform(np.random.default_rng(1), 100, 300, 5)
    assert optimize(revenues, Mixture(weights, shares), 10, work_limit=0.3, threads=1).gap < 0.01
