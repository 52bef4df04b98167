"""Maximize the likelihood of a latent-class logit by multistart EM and L-BFGS.

Each start runs a few expectation-maximization (EM) iterations, which differentiate the segments, and then L-BFGS, which
converges in far fewer iterations near a maximum.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from fastmnl._utils.blas_limit import limit_blas_threads
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.estimation.latent_class.panel import Expectation, Panel
from fastmnl.estimation.options import LATENT_CLASS

_MAX_EM_STEP_NORM = 2.5
"""The maximum standard deviation of a step's utility change within choice sets, under the pooled probabilities."""
_COARSE_GRADIENT_TOLERANCE = 0.03
_FINE_GRADIENT_TOLERANCE = 1e-4
"""Gradient tolerances apply in preconditioned coordinates, in which the Hessian is about the identity."""
_MAX_LBFGS_ITERATIONS = 500
_OBJECTIVE_TOLERANCE = 0.01


class ClassParameters(NamedTuple):
    coefficients: FloatArray  # (segment_count, feature_count)
    log_shares: FloatArray

    def select_segments(self, order: IntArray) -> ClassParameters:
        return ClassParameters(self.coefficients[order], self.log_shares[order])


class LocalOptimum(NamedTuple):
    objective: float  # the log-likelihood plus the log-priors
    parameters: ClassParameters
    memberships: FloatArray


def draw_memberships(rng: np.random.Generator, segment_count: int, person_count: int) -> FloatArray:
    """Draw initial membership probabilities, shape (segment_count, person_count), from a flat Dirichlet."""
    return rng.dirichlet(np.ones(segment_count), person_count).T


class Posterior:
    """The latent-class log-likelihood of a panel, plus weak log-priors centered on the pooled coefficients.

    The prior (Zellner's g-prior) and the step norm use the pooled information matrix per choice. So they are invariant
    to the features' units and origins, and an alternative whose choice probability is 0 has no influence on them.
    """

    def __init__(self, panel: Panel, pooled: FloatArray, unit_information: FloatArray) -> None:
        """`pooled` and `unit_information` are of the full panel, since a feature may be constant in a fold of it."""
        self.panel = panel
        self._pooled = pooled
        self._unit_information = unit_information
        self._precision = unit_information / LATENT_CLASS.prior_scale**2
        single_class = ClassParameters(pooled[None], np.zeros(1))
        expectation = panel.run_e_step(*single_class)
        root = compute_inverse_root(*self.compute_complete_information(single_class, expectation))
        self._pooled_inverse = root @ root.T
        self._pooled_scores = panel.compute_scores(expectation.probabilities[0])

    def maximize_multistart(
        self, segment_count: int, start_count: int, rng: np.random.Generator, *, refine: bool = True
    ) -> list[ClassParameters]:
        """Return the local maxima from `start_count` random starts, best first, with segments by descending share.

        Each start converges to a coarse tolerance. If `refine` is true, the best few continue to a fine tolerance.
        """
        optima: list[LocalOptimum] = []
        for _ in range(start_count if segment_count > 1 else 1):
            parameters = self._run_em(draw_memberships(rng, segment_count, self.panel.person_count))
            optimum = self._run_lbfgs(parameters, _COARSE_GRADIENT_TOLERANCE, known=optima)
            if not _is_dominated(optimum, optima):
                optima.append(optimum)
        if refine:
            highest = max(optimum.objective for optimum in optima)
            for index, optimum in enumerate(optima):
                if optimum.objective > highest - LATENT_CLASS.refinement_gap:
                    optima[index] = self._run_lbfgs(optimum.parameters, _FINE_GRADIENT_TOLERANCE, known=[])
        ranked = (optimum.parameters for optimum in sorted(optima, key=lambda optimum: -optimum.objective))
        return [parameters.select_segments(np.argsort(-parameters.log_shares, kind="stable")) for parameters in ranked]

    def maximize_at_share(self, start: ClassParameters, segment: int) -> LocalOptimum:
        """Maximize from `start`, with the share of `segment` held fixed."""
        return self._run_lbfgs(start, _COARSE_GRADIENT_TOLERANCE, known=[], fixed_segments=[segment])

    def compute_objective(self, parameters: ClassParameters) -> float:
        """Compute the log-likelihood plus the log-priors."""
        return self._evaluate_objective(parameters, self.panel.run_e_step(*parameters))[0]

    def compute_complete_information(self, parameters: ClassParameters, expectation: Expectation) -> list[FloatArray]:
        """Compute the complete-data information matrix of each segment's coefficients, including the prior."""
        pairs = zip(parameters.coefficients, expectation.memberships, strict=True)
        return [self.panel.compute_information(*pair) + self._precision for pair in pairs]

    def compute_class_sizes(self, memberships: FloatArray) -> FloatArray:
        """Compute the weighted number of people in each segment, including the pseudo-count."""
        return memberships @ self.panel.weights + LATENT_CLASS.prior_person_count

    def _run_em(self, memberships: FloatArray) -> ClassParameters:
        """Run generalized EM from `memberships`. Each M-step is one Newton step with the pooled information matrix."""
        coefficients = np.tile(self._pooled, (len(memberships), 1))
        gradients = (memberships * self.panel.weights) @ self._pooled_scores
        expectation = None
        for remaining_count in range(LATENT_CLASS.em_iteration_count - 1, -1, -1):
            sizes = self.compute_class_sizes(memberships)
            shares = sizes / sizes.sum()
            steps = gradients @ self._pooled_inverse / shares[:, None]
            step_norms = np.sqrt(np.abs((steps @ self._unit_information * steps).sum(axis=1, keepdims=True)))
            coefficients += steps / np.maximum(step_norms / _MAX_EM_STEP_NORM, 1)
            if remaining_count:
                expectation = self.panel.run_e_step(coefficients, np.log(shares), recycled=expectation)
                memberships = expectation.memberships
                gradients = self.panel.compute_gradients(expectation)
        return ClassParameters(coefficients, np.log(shares))

    def _run_lbfgs(
        self,
        start: ClassParameters,
        gradient_tolerance: float,
        known: list[LocalOptimum],
        fixed_segments: Sequence[int] = (),
    ) -> LocalOptimum:
        """Run L-BFGS, preconditioned so that the gradient is the EM step. Stop once `known` dominates the iterate."""
        expectation = self.panel.run_e_step(*start)
        roots = np.array(list(map(compute_inverse_root, self.compute_complete_information(start, expectation))))
        share_scales = 1 / np.sqrt(self.compute_class_sizes(expectation.memberships) + 1)
        is_free = ~np.isin(np.arange(len(roots)), fixed_segments)
        log_free_share = np.logaddexp.reduce(start.log_shares[is_free])

        best = LocalOptimum(-np.inf, start, expectation.memberships)

        def compute_loss(point: FloatArray) -> tuple[float, FloatArray]:
            nonlocal best
            offsets = point.reshape(len(roots), -1)
            coefficients = start.coefficients + np.einsum("kij,kj->ki", roots, offsets[:, 1:])
            log_sizes = start.log_shares + share_scales * offsets[:, 0]
            log_fractions = np.where(is_free, log_sizes - np.logaddexp.reduce(log_sizes[is_free]), -np.inf)
            log_shares = np.where(is_free, log_fractions + log_free_share, start.log_shares)
            parameters = ClassParameters(coefficients, log_shares)
            current = self.panel.run_e_step(*parameters, recycled=expectation) if point.any() else expectation
            objective, coefficient_gradient = self._evaluate_objective(parameters, current)
            sizes = self.compute_class_sizes(current.memberships) * is_free
            share_gradient = sizes - sizes.sum() * np.exp(log_fractions)
            preconditioned = np.einsum("kij,ki->kj", roots, coefficient_gradient)
            gradient = np.column_stack([share_scales * share_gradient, preconditioned])
            if objective > best.objective:
                best = LocalOptimum(objective, parameters, current.memberships)
            return -objective, -gradient.ravel()

        def stop_if_dominated(point: FloatArray) -> None:
            if _is_dominated(best, known):
                raise StopIteration

        origin = np.zeros(start.coefficients.size + len(roots))
        options = {"gtol": gradient_tolerance, "ftol": 0, "maxiter": _MAX_LBFGS_ITERATIONS}
        # Multithreaded BLAS doubles the CPU time on matrices this small.
        with limit_blas_threads():
            minimize(compute_loss, origin, method="L-BFGS-B", jac=True, callback=stop_if_dominated, options=options)
        return best

    def _evaluate_objective(self, parameters: ClassParameters, expectation: Expectation) -> tuple[float, FloatArray]:
        """Return the log-posterior, and its gradient with respect to the coefficients."""
        deviations = parameters.coefficients - self._pooled
        prior_gradient = -deviations @ self._precision
        prior = LATENT_CLASS.prior_person_count * parameters.log_shares.sum() + (prior_gradient * deviations).sum() / 2
        objective = float(expectation.log_likelihoods @ self.panel.weights + prior)
        return objective, self.panel.compute_gradients(expectation) + prior_gradient


def _is_dominated(candidate: LocalOptimum, known: list[LocalOptimum]) -> bool:
    """Return whether a `known` optimum is at least as good and has nearly equal memberships, up to label switching."""
    for optimum in known:
        if optimum.objective > candidate.objective - _OBJECTIVE_TOLERANCE:
            matches = (candidate.memberships @ optimum.memberships.T).argmax(axis=1)
            membership_distance = np.abs(candidate.memberships - optimum.memberships[matches]).sum(axis=0).mean() / 2
            if membership_distance < LATENT_CLASS.membership_tolerance and np.unique(matches).size == matches.size:
                return True
    return False


def compute_inverse_root(information: FloatArray) -> FloatArray:
    """Compute a matrix R such that R' `information` R is the identity."""
    scale = 1 / np.sqrt(np.abs(np.diagonal(information)))
    eigenvalues, eigenvectors = np.linalg.eigh(information * scale * scale[:, None])
    return scale[:, None] * eigenvectors / np.sqrt(eigenvalues.clip(np.finfo(float).eps))
