"""The regret lower bound in CVXPY: the paper's dual program as a baseline, and the primal as an independent oracle."""

import warnings
from itertools import product

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.special import rel_entr

from fastmnl import structured
from fastmnl.structured.constraints import Intersection, build_conic_form
from tests.support.bandits import solve_covering_program


def solve_dual_program(instance, deceitful, solver):
    """Solve the dual as one conic program, with multipliers for each arm in `deceitful`. Return NaN on failure."""
    probabilities, rewards = instance.probabilities, instance.rewards
    conic_form, (arm_count, outcome_count), best_arm = (
        build_conic_form(instance.structure, rewards),
        probabilities.shape,
        instance.means.argmax(),
    )
    matrix, bounds = (
        sparse.csr_array(np.vstack([conic_form.matrix, conic_form.equalities])),
        np.append(conic_form.bounds, conic_form.levels),
    )
    is_suboptimal = np.repeat(np.arange(arm_count) != best_arm, outcome_count)
    expansion = sparse.csr_array(np.repeat(np.eye(arm_count - 1), outcome_count, axis=0))
    rates, constraints = cp.Variable(arm_count - 1, nonneg=True), []
    for arm in deceitful:
        alpha, beta, z = cp.Variable(nonneg=True), cp.Variable(arm_count - 1), cp.Variable(bounds.size)
        linear_terms = matrix.T @ z - alpha * (rewards * (np.arange(arm_count) == arm)[:, None]).ravel()
        entropy_term = -probabilities.ravel()[is_suboptimal] @ cp.rel_entr(
            expansion @ rates, expansion @ beta + linear_terms[is_suboptimal]
        )
        dual = (
            entropy_term
            + cp.sum(rates - beta)
            + alpha * instance.means[best_arm]
            - bounds @ z
            + linear_terms[~is_suboptimal] @ probabilities[best_arm]
        )
        constraints += [dual >= 1, *[z[: conic_form.bounds.size] >= 0] * bool(conic_form.bounds.size)]
    try:
        with warnings.catch_warnings(action="ignore"):
            return cp.Problem(
                cp.Minimize(np.delete(instance.means[best_arm] - instance.means, best_arm) @ rates), constraints
            ).solve(solver)
    except cp.SolverError:
        return np.nan


def _build_constraints(structure, probabilities, means, rewards):
    """Build the constraints of `structure` from its definition, independently of fastmnl's conic form."""
    match structure:
        case Intersection():
            return [
                *_build_constraints(structure.first, probabilities, means, rewards),
                *_build_constraints(structure.second, probabilities, means, rewards),
            ]
        case structured.Linear():
            return [means == structure.features @ cp.Variable(structure.features.shape[1])]
        case structured.Concave() | structured.Convex():
            slope_changes = cp.diff(cp.diff(means) / np.diff(structure.positions))
            return [slope_changes <= 0 if isinstance(structure, structured.Concave) else slope_changes >= 0]
        case structured.Dispersion():
            return [cp.sum(cp.multiply(probabilities, rewards**2), axis=1) <= cp.multiply(structure.limits, means)]
        case structured.Lipschitz():
            order = np.argsort(structure.positions)
            return [cp.abs(cp.diff(means[order])) <= structure.constant * np.diff(structure.positions[order])]
        case structured.LinearConstraint():
            return [structure.matrix @ means <= structure.upper]
        case structured.ConeConstraint():
            return [cp.norm(structure.matrix @ means - structure.center) <= structure.radius]


def compute_primal_bounds(instance, rates):
    """Bound C(P) from above by rescaling `rates` to feasibility, and from below by cutting planes near `rates`."""
    true_probabilities, best_arm, gaps = (
        instance.probabilities,
        instance.means.argmax(),
        instance.means.max() - instance.means,
    )
    probabilities, weights, arm_indicator = (
        cp.Variable(true_probabilities.shape),
        cp.Parameter(true_probabilities.shape, nonneg=True),
        cp.Parameter(gaps.size),
    )
    means = cp.sum(cp.multiply(probabilities, instance.rewards), axis=1)
    constraints = [cp.sum(probabilities, axis=1) == 1, probabilities[best_arm] == true_probabilities[best_arm]]
    constraints += _build_constraints(instance.structure, probabilities, means, instance.rewards)
    likelihood = cp.sum(cp.multiply(weights, cp.log(cp.multiply(probabilities, 1 / true_probabilities))))
    problem = cp.Problem(cp.Maximize(likelihood), [*constraints, arm_indicator @ means >= instance.means[best_arm]])
    max_mean_problem = cp.Problem(cp.Maximize(arm_indicator @ means), [*constraints, probabilities >= 0])

    def is_deceitful(arm):
        arm_indicator.value = np.arange(gaps.size) == arm
        with warnings.catch_warnings(action="ignore"):
            return max_mean_problem.solve("CLARABEL") > instance.means[best_arm] + 1e-7

    def project_kl(arm, rates):
        """Return per-arm KL divergences to the nearest deceitful distribution of `arm`, or None if none exists."""
        arm_indicator.value = np.arange(gaps.size) == arm
        solvers = ("CLARABEL", {"tol_gap_abs": 1e-7, "tol_feas": 1e-10}), ("ECOS", {}), ("CLARABEL", {})
        for power, (solver, settings) in product((0.5, 0, 1), solvers):
            weights.value = rates[:, None] * true_probabilities / rates.max() ** power
            try:
                with warnings.catch_warnings(action="ignore"):
                    problem.solve(solver, **settings)
            except cp.SolverError:
                continue
            if "infeasible" in problem.status:
                return None
            if probabilities.value is not None and probabilities.value.min() > -1e-8:
                projection = probabilities.value.clip(1e-12)
                return rel_entr(true_probabilities, projection / projection.sum(axis=1, keepdims=True)).sum(axis=1)
        return np.zeros(gaps.size)

    # A small rate on every arm, worth 0.01% of the bound, keeps the probabilities away from zero.
    rates = rates + 1e-4 * (rates @ gaps or 1) / gaps.size / np.where(gaps, gaps, np.inf)
    divergences = {
        arm: row for arm in np.flatnonzero(gaps) if is_deceitful(arm) and (row := project_kl(arm, rates)) is not None
    }
    if not divergences:
        return 0.0, 0.0
    if not all(row.any() for row in divergences.values()):
        return 0.0, np.inf
    upper, cutting_planes = rates @ gaps / min(row @ rates for row in divergences.values()), list(divergences.values())
    for _ in range(25):
        lower, relaxed_rates = solve_covering_program(cutting_planes, gaps, with_rates=True)
        if lower > 0.9995 * upper:
            break
        trial_rates = 0.9 * rates + 0.1 * relaxed_rates
        cutting_planes += [
            row
            for arm in divergences
            if divergences[arm] @ trial_rates < 1.2 and (row := project_kl(arm, trial_rates)) is not None and row.any()
        ]
    return lower, upper
