"""Solve the dual program of the lower bound by a cutting-plane method.

A single conic program for all deceitful arms is too ill-conditioned, so it is decomposed by arm. Each arm's solution
gives a cut. A linear program over the cuts bounds C(P) from below, and rates whose distances are all at least 1 bound
it from above.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.errors import SolverError
from fastmnl.structured.bound.distances import DISTANCE_TOLERANCE, TIE_TOLERANCE, DistanceSolver
from fastmnl.structured.bound.rates import solve_rate_program

_INNER_ACCURACY_FACTOR = 20
"""The tolerance of the distances is the tolerance of the bound divided by this factor."""
_STABILIZATION_WEIGHT = 0.5
_STABILIZATION_DECAY = 4
_MAX_STALL_COUNT = 3
_INACTIVE_TOLERANCE = 1e-7
_MAX_INACTIVE_COUNT = 4
_NEARLY_BINDING = 1.05
_MAX_START_WEIGHT = 1e4
"""The cap on the pull counts that initialize the rates. A wider range makes the conic programs ill-conditioned."""
_DISTANCE_CUTOFF = 1e4
_SEPARATION_CUTOFF = 2.0
"""Only the minimum distance matters in a separation, and that is near 1."""


class OptimalRates(NamedTuple):
    """The incumbent rates, and bounds on C(P). `upper` is the objective value of `rates`."""

    rates: FloatArray
    lower: float
    upper: float


class _MasterProblem:
    """The linear relaxation over the current cuts, with its last solution `rates` and its best bound `lower`."""

    def __init__(self, cuts: FloatArray, gaps: FloatArray, solver: str) -> None:
        self._solver = solver
        self._cuts = cuts
        self._gaps = gaps
        self._inactive_counts = np.zeros(len(cuts))
        self._has_new_cuts = True
        self.rates = np.zeros(gaps.size)
        self.lower = 0.0

    def add_cuts(self, cuts: FloatArray) -> None:
        if cuts.size:
            self._cuts = np.concatenate([self._cuts, cuts])
            self._inactive_counts = np.append(self._inactive_counts, np.zeros(len(cuts)))
            self._has_new_cuts = True

    def solve_program(self) -> None:
        """Solve if cuts were added, and drop the cuts that have been inactive for `_MAX_INACTIVE_COUNT` solves."""
        if not self._has_new_cuts:
            return
        self.rates, lower, contributions = solve_rate_program(
            self._cuts, np.ones(len(self._cuts)), self._gaps, self._solver
        )
        self.lower = max(self.lower, lower)
        inactive_counts = np.where(contributions > _INACTIVE_TOLERANCE * lower, 0, self._inactive_counts + 1)
        kept = (inactive_counts < _MAX_INACTIVE_COUNT) | (self._cuts @ self.rates < _NEARLY_BINDING)
        self._cuts = self._cuts[kept]
        self._inactive_counts = inactive_counts[kept]
        self._has_new_cuts = False


def solve_dual_program(
    distances: DistanceSolver, weights: FloatArray, level: float, *, tolerance: float, max_iterations: int
) -> FloatArray:
    """Solve the paper's dual program: minimize sum eta(x) gap(x) with Dual(eta, y) >= 1 for every deceitful y.

    Return the rates eta, shape (arm_count,), starting from `weights` / `level`. `distances` keeps the multipliers.
    """
    start = np.minimum(weights, _MAX_START_WEIGHT) / level
    candidates = distances.reachable & (distances.gaps > TIE_TOLERANCE)
    distances.solve_distances(start, candidates, DISTANCE_TOLERANCE, cutoff=_DISTANCE_CUTOFF)
    solution = run_cutting_planes(
        distances, candidates & distances.has_cut, start, tolerance=tolerance, max_iterations=max_iterations
    )
    if solution.upper == math.inf:
        raise SolverError("no solver could find the rates")
    return solution.rates


def run_cutting_planes(
    distances: DistanceSolver, deceitful: BoolArray, start: FloatArray, *, tolerance: float, max_iterations: int
) -> OptimalRates:
    """Narrow the bounds on C(P) to a relative gap of `tolerance`, from the cuts of `distances` at the weights `start`.

    The master solutions oscillate where the constraints are curved. While they do, each iteration separates a convex
    combination of the master solution and the incumbent (in-out stabilization).
    """
    gaps = distances.gaps
    if not deceitful.any():
        return OptimalRates(np.zeros(gaps.size), lower=0.0, upper=0.0)
    accuracy = tolerance / _INNER_ACCURACY_FACTOR
    distances.solve_distances(start, deceitful & distances.find_unconverged(accuracy), accuracy)
    first_cuts = distances.cuts[deceitful & distances.has_cut]
    if not first_cuts.size:
        return OptimalRates(start, lower=0.0, upper=math.inf)

    master = _MasterProblem(first_cuts, gaps, distances.solver)
    # These rates have a total cost of about 1. A small multiple of them keeps the programs strictly convex.
    uniform_rates = np.divide(1, gaps, out=np.zeros(gaps.size), where=gaps > 0) / gaps.size
    rates = start
    upper = math.inf
    stabilization = 0.0
    stall_count = 0
    for _ in range(max_iterations):
        master.solve_program()
        if upper < math.inf and upper - master.lower <= tolerance * upper:
            break
        query = (1 - stabilization) * master.rates + stabilization * rates + accuracy * master.lower * uniform_rates
        min_distance, cuts = _separate_rates(distances, deceitful, query, accuracy)
        cuts = cuts[cuts @ master.rates < 1 - accuracy]
        master.add_cuts(cuts)

        previous_upper = upper
        if min_distance > 0 and min_distance * upper > query @ gaps:
            rates = query / min_distance
            upper = float(query @ gaps / min_distance)
        is_oscillating = cuts.size and upper < math.inf and min_distance < 1 - tolerance
        stabilization = _STABILIZATION_WEIGHT if is_oscillating else stabilization / _STABILIZATION_DECAY
        progressed = cuts.size or upper < previous_upper * (1 - accuracy)
        stall_count = 0 if progressed else stall_count + 1
        if stall_count > _MAX_STALL_COUNT:
            break
    return OptimalRates(rates, master.lower, upper)


def _separate_rates(
    distances: DistanceSolver, deceitful: BoolArray, rates: FloatArray, accuracy: float
) -> tuple[float, FloatArray]:
    """Return a lower bound on the minimum distance at `rates`, and the cuts of the arms that needed a solve."""
    arms = np.flatnonzero(deceitful)
    bounds = distances.compute_lower_bounds(rates, arms, _SEPARATION_CUTOFF)
    failing = np.zeros_like(deceitful)
    failing[arms] = bounds < 1 - accuracy
    distances.solve_distances(rates, failing, accuracy, cutoff=1.0)
    solved_bounds = np.where(failing, distances.lower, 0)[arms]
    return np.maximum(bounds, solved_bounds).min(), distances.cuts[failing & distances.has_cut]
