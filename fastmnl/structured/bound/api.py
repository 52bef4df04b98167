"""The asymptotic regret lower bound C(P), with certified lower and upper bounds."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.interrupts import defer_interrupts
from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, SolverError
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import Figure, plot_values
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl._utils.typing import Labels
from fastmnl.structured.bound.certificates import Multipliers
from fastmnl.structured.bound.cutting_planes import OptimalRates, run_cutting_planes
from fastmnl.structured.bound.distances import DistanceSolver
from fastmnl.structured.bound.null_space import ReducedSpace
from fastmnl.structured.bound.projection import Projection
from fastmnl.structured.bound.solvers import SolverName, check_solver, get_main_solver
from fastmnl.structured.constraints import Structure, build_conic_form
from fastmnl.structured.tables import check_names, check_probabilities, check_rewards, get_arm_labels, normalize_rewards

_TIE_TOLERANCE = 1e-13
"""Means within this fraction of the reward range are tied."""
_MAX_VIOLATION = 1e-6
"""The maximum violation of a normalized constraint by `probabilities`."""
_MIN_TOLERANCE = 1e-7
_MIN_START_GAP = 0.1
_MAX_ITERATIONS = 300


@dataclass(frozen=True, eq=False, repr=False)
class LowerBound(Result, Tabular):
    """The asymptotic regret lower bound, and the exploration rates that attain it.

    Attributes
    ----------
    value : C(P): no consistent policy has asymptotic regret below C(P) log T. NaN unless `status` is "optimal".
    rates : array, shape (arm_count,), pulls per unit of log T; 0 for the best arms. NaN unless `status` is "optimal".
    gap : the relative optimality gap, (upper - lower) / upper.
    status : "optimal" if `gap` is within the tolerance, and otherwise "failed".
    lower : a certified lower bound on C(P).
    upper : a certified upper bound on C(P).
    deceitful : the indices of the arms that are optimal in some table that equals this one on its best arms.
    means : array, shape (arm_count,), the mean rewards.
    names : the arms' names, or None.
    solver : the solver that ran on the most dual programs: "ecos", "clarabel" or "newton".
    solver_counts : the number of dual programs that each solver answered, fallbacks included.

    Examples
    --------
    >>> bound = structured.lower_bound([[0.6, 0.4], [0.4, 0.6]], [[0, 1], [0, 1]])
    >>> bound.status, round(bound.value, 2), bound.deceitful
    ('optimal', 2.47, array([0]))
    """

    value: float
    rates: FloatArray
    gap: float
    status: str
    lower: float = field(repr=False)
    upper: float = field(repr=False)
    deceitful: IntArray = field(repr=False)
    means: FloatArray | None = field(default=None, repr=False, compare=False, kw_only=True)
    names: list[str] | None = field(default=None, repr=False, kw_only=True)
    solver: str | None = field(default=None, repr=False, kw_only=True)
    solver_counts: dict[str, int] = field(default_factory=dict, repr=False, kw_only=True)

    def to_dict(self) -> Columns:
        """Return the bound as columns, with one row per arm.

        Returns
        -------
        The columns arm (its name, or else its index as text), mean and rate.

        Examples
        --------
        >>> structured.lower_bound([[0.6, 0.4], [0.4, 0.6]], [[0, 1], [0, 1]], names=["old", "new"]).to_dict()
        {'arm': ['old', 'new'], 'mean': [0.4, 0.6], 'rate': [12.33..., 0.0]}
        """
        arm_count = len(self.rates)
        means = [None] * arm_count if self.means is None else self.means
        return {"arm": get_arm_labels(self.names, arm_count), "mean": means, "rate": self.rates}

    def _get_summary(self) -> dict[str, Any]:
        return {"value": self.value, "gap": self.gap, "status": self.status, "solver": self.solver}

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot the exploration rates as a bar chart.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> figure = structured.lower_bound([[0.6, 0.4], [0.4, 0.6]], [[0, 1], [0, 1]]).plot("rates.png")
        """
        return plot_values(path, get_arm_labels(self.names, len(self.rates)), self.rates, "pulls per unit of log T")


@defer_interrupts
def lower_bound(
    probabilities: ArrayLike,
    rewards: ArrayLike,
    structure: Structure | None = None,
    *,
    tolerance: float = 2e-4,
    names: Labels | None = None,
    solver: SolverName = "auto",
) -> LowerBound:
    """Compute the Graves-Lai regret lower bound C(P), by the dual formulation of Van Parys and Golrezaei.

    C(P) is the minimum of sum rate(x) gap(x) over rates at which every deceitful arm has a distance of at least 1.

    Parameters
    ----------
    probabilities : array, shape (arm_count, outcome_count), the outcome probabilities. They must satisfy `structure`.
    rewards : array, shape (arm_count, outcome_count), the reward of each outcome.
    structure : the constraints known to the policy. By default, none.
    tolerance : the maximum relative gap between the certified lower and upper bounds.
    names : a distinct name for each arm.
    solver : "ecos", "clarabel" or "newton", for the dual programs; "auto" selects the fastest, the Newton kernel.

    Returns
    -------
    A `LowerBound`. Check its `status`: a bound that could not be certified is NaN, and raises no error.

    Examples
    --------
    >>> rewards = [[0, 4], [0, 6], [0, 8]]
    >>> probabilities = [[0.5, 0.5], [0.55, 0.45], [0.9, 0.1]]
    >>> round(structured.lower_bound(probabilities, rewards).value)
    23
    >>> structured.lower_bound(probabilities, rewards, structured.MonotoneDemand()).status
    'optimal'
    """
    rewards = check_rewards(rewards)
    table = check_probabilities(probabilities, rewards)
    form = build_conic_form(structure, rewards)
    tolerance = checks.check_number("tolerance", tolerance, above=_MIN_TOLERANCE, below=1)
    arm_names = check_names(names, rewards)
    solver_name = check_solver(solver)
    if (violation := form.compute_violation(table)) > _MAX_VIOLATION:
        # If the structure is empty, this raises the more specific error.
        Projection(form, table.shape, solver_name)
        raise InputError(f"probabilities lie outside the structure: they violate a constraint by {violation:.2g}")

    unit_rewards, unit = normalize_rewards(rewards)
    unit_means = (table * unit_rewards).sum(axis=1)
    best = unit_means >= unit_means.max() - _TIE_TOLERANCE
    space = ReducedSpace(form, table.shape, best)
    distances = DistanceSolver(space, table, unit_rewards, best, Multipliers.create_zeros(table.shape), solver_name)
    # Any initial weights are valid, but a wide range makes the conic programs ill-conditioned.
    start = np.where(best, 0, 1 / np.maximum(distances.gaps, _MIN_START_GAP) ** 2)
    try:
        deceitful = distances.find_deceitful(start)
        solution = run_cutting_planes(distances, deceitful, start, tolerance=tolerance, max_iterations=_MAX_ITERATIONS)
    except SolverError:
        solution, deceitful = OptimalRates(start, lower=0.0, upper=math.inf), distances.reachable
    gap = abs(1 - solution.lower / solution.upper) if solution.upper else 0.0
    is_certified = gap <= tolerance
    return LowerBound(
        value=solution.upper * unit if is_certified else math.nan,
        rates=solution.rates if is_certified else np.full(len(table), math.nan),
        gap=gap,
        status="optimal" if is_certified else "failed",
        lower=solution.lower * unit,
        upper=solution.upper * unit,
        deceitful=np.flatnonzero(deceitful),
        means=(table * rewards).sum(axis=1),
        names=None if arm_names is None else list(arm_names),
        solver=get_main_solver(solver_name, distances.solver_counts),
        solver_counts=dict(distances.solver_counts),
    )
