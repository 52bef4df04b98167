"""The entry point of branch and bound: scale the problem, search, and build the result or the error."""

import math
from collections.abc import Callable

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InfeasibleError, SolverError
from fastmnl._utils.highs import open_solver
from fastmnl._utils.option_names import format_option
from fastmnl.models.mixture import Mixture
from fastmnl.optimization.branch_and_bound.cardinality_bounds import apply_cardinality_bounds
from fastmnl.optimization.branch_and_bound.constraints import ConstraintSet, build_problem
from fastmnl.optimization.branch_and_bound.heuristics import Heuristics
from fastmnl.optimization.branch_and_bound.incumbent import Incumbent
from fastmnl.optimization.branch_and_bound.infeasibility import build_conflict_error
from fastmnl.optimization.branch_and_bound.problem import Node, Problem
from fastmnl.optimization.branch_and_bound.scaling import scale_revenues, scale_weights
from fastmnl.optimization.branch_and_bound.segment_optima import bound_by_segment
from fastmnl.optimization.branch_and_bound.tie_breaking import break_ties
from fastmnl.optimization.branch_and_bound.tree import BranchAndBound
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.constraints.laminar import build_laminar_family
from fastmnl.optimization.mnl.laminar import maximize_revenue
from fastmnl.optimization.result import Assortment, build_searched_assortment
from fastmnl.optimization.stopping_criteria import StoppingCriteria

_ROOT_STEPS_PER_WEIGHT = 100
_ROOT_STEPS_PER_COEFFICIENT = 50
"""The steps with which a search starts, and which cannot be interrupted."""
_NEGLIGIBLE_STEPS = 100_000


def run_branch_and_bound(
    revenues: FloatArray,
    mixture: Mixture,
    conditions: ConstraintSet,
    limits: StoppingCriteria,
    threads: int | None = None,
) -> Assortment:
    """Find the optimal set, or the best set found within `limits`."""
    budget = WorkBudget.from_criteria(limits)
    weights, weight_unit = scale_weights(mixture)
    scaled_revenues, exponent = scale_revenues(revenues)
    has_customers = slice(None) if mixture.shares.all() else mixture.shares > 0
    problem, root = build_problem(scaled_revenues, weights[has_customers], mixture.shares[has_customers], conditions)
    incumbent = Incumbent(problem, limits.gap)

    def unscale_revenue(revenue: float) -> float:
        return math.ldexp(revenue * weight_unit, exponent)

    def get_bounds(open_node_bound: float) -> tuple[float, float]:
        revenue = math.nan if incumbent.items is None else unscale_revenue(incumbent.revenue)
        return revenue, unscale_revenue(max(open_node_bound, incumbent.pruned_bound, incumbent.revenue))

    def report(get_open_bound: Callable[[], float]) -> None:
        budget.report_progress(limits.progress, lambda: get_bounds(get_open_bound()))

    open_node_bound = _run_search(problem, root, conditions, incumbent, budget, report, threads)
    if incumbent.items is None:
        if open_node_bound == -math.inf:
            raise diagnose_infeasibility(conditions, limits, budget)
        raise SolverError(
            "the search stopped before it found a feasible set or proved infeasibility; "
            f"relax the rules, or increase {format_option('work_limit')} or {format_option('time_limit')}"
        )
    items = break_ties(problem, root, incumbent.items)
    proven = incumbent.try_prune(open_node_bound)
    bound = incumbent.pruned_bound if proven else max(incumbent.pruned_bound, open_node_bound)
    bound_gap = max(bound - incumbent.revenue, 0.0)
    return build_searched_assortment(items, revenues, mixture, unscale_revenue(bound_gap), proven=proven)


def diagnose_infeasibility(conditions: ConstraintSet, limits: StoppingCriteria, budget: WorkBudget) -> InfeasibleError:
    """Build the error for `conditions`, which are proven infeasible, within what remains of `budget`."""

    def report(_: object) -> None:
        budget.report_progress(limits.progress, lambda: (math.nan, -math.inf))

    def test_feasibility(subset: ConstraintSet, test_budget: WorkBudget) -> bool | None:
        report(None)
        zeros = np.zeros(subset.available.size)
        family = build_laminar_family(subset)
        test_budget.charge_steps(zeros.size * len(subset.rules))
        if family.is_exact:
            return maximize_revenue(zeros, zeros, family) is not None
        problem, root = build_problem(zeros, zeros[None], np.ones(1), subset)
        incumbent = Incumbent(problem, gap=0.0)
        open_node_bound = _run_search(problem, root, subset, incumbent, test_budget, report)
        return True if incumbent.items is not None else False if open_node_bound == -math.inf else None

    budget.send_progress(limits.progress, math.nan, -math.inf)
    return build_conflict_error(conditions, test_feasibility, budget)


type _Report = Callable[[Callable[[], float]], None]
"""Reports progress, given a function that computes the bound of the open nodes."""


def _run_search(
    problem: Problem,
    root: Node,
    conditions: ConstraintSet,
    incumbent: Incumbent,
    budget: WorkBudget,
    report: _Report = lambda _: None,
    threads: int | None = None,
) -> float:
    """Run the search, and return the bound of the remaining open nodes."""
    heuristics = Heuristics(problem, root, conditions, incumbent, budget, _run_search)
    incumbent.update(root.included)
    heuristics.run_if_due()
    root_steps = root.free.size * (
        _ROOT_STEPS_PER_WEIGHT * problem.shares.size + _ROOT_STEPS_PER_COEFFICIENT * problem.rows.shape[1]
    )
    if heuristics.is_infeasible:
        return -math.inf
    if root_steps > max(budget.remaining_steps, _NEGLIGIBLE_STEPS):
        heuristics.run()
        open_node_bound = bound_by_segment(problem, conditions, budget.allocate_budget(0.5))
        heuristics.improve_incumbent(budget)
    else:
        apply_cardinality_bounds(problem, root, budget)
        with open_solver() as solver:
            tree = BranchAndBound(problem, root, incumbent, budget, solver, threads)

            def start_round() -> None:
                heuristics.run_if_due()
                report(tree.compute_open_bound)

            tree.run(start_round)
        open_node_bound = tree.compute_open_bound()
        if open_node_bound > incumbent.cutoff + incumbent.margin:
            heuristics.run()
    return -math.inf if heuristics.is_infeasible else open_node_bound
