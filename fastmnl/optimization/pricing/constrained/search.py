"""Best-first branch and price, with sequential linearization and local search as primal heuristics."""

import heapq
import math
from itertools import count
from typing import NamedTuple

import highspy
import numpy as np

from fastmnl._utils.blas_limit import limit_blas_threads
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.highs import open_solver
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.pricing.constrained.instance import TOLERANCE, Instance
from fastmnl.optimization.pricing.constrained.markets import Separable
from fastmnl.optimization.pricing.constrained.master import SLACK_PENALTY, Master, Relaxation
from fastmnl.optimization.pricing.options import PRICE_SEARCH
from fastmnl.optimization.stopping_criteria import StoppingCriteria

_MAX_COEFFICIENT = 1e6
_MIN_MASS = 1e-6
_TIE_BREAKING_COST = 1e-13
"""The relative cost of a change that keeps a price which makes no difference."""
_NO_VALUES = np.empty(0)
_SOLVER_OPTIONS: dict[str, str | float] = {
    "presolve": "off",
    "mip_max_nodes": 100,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 1e-6,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_allow_restart": False,
    "mip_pscost_minreliable": 0,
}


class Outcome(NamedTuple):
    """Without a solution, the objective is -inf, and so is the bound if the instance is proven infeasible."""

    solution: IntArray | None
    objective: float
    upper_bound: float


class _Node(NamedTuple):
    bound: float
    packed_domain: np.ndarray
    min_changes: int
    max_changes: int
    parent: Relaxation | None


def run_search(
    instance: Instance, criteria: StoppingCriteria, start: IntArray | None = None, *, stop_if_feasible: bool = False
) -> Outcome:
    """Solve `instance`, beginning at the solution `start` or else at the current prices."""
    if not np.logical_or.reduceat(instance.is_allowed, instance.grid.starts[:-1]).all():
        return Outcome(None, -math.inf, -math.inf)
    # An overflow makes a coefficient infinite or NaN, which the search treats as the lack of a bound.
    with limit_blas_threads(), np.errstate(all="ignore"), open_solver() as solver:
        for name, value in _SOLVER_OPTIONS.items():
            solver.setOptionValue(name, value)
        search = _Search(instance, solver, criteria)
        return search.run(instance.setting.start if start is None else start, stop_if_feasible)


class _Search:
    def __init__(self, instance: Instance, solver: highspy.Highs, criteria: StoppingCriteria) -> None:
        self._instance, self._solver, self._criteria = instance, solver, criteria
        self._grid, self._markets = instance.grid, instance.markets
        self._budget = WorkBudget.from_criteria(criteria)
        self._solution: IntArray | None = None
        self._objective = self._pruned_bound = -math.inf
        self._multipliers = np.zeros(len(instance.measures) - 1)
        self._heap: list[tuple[float, int, _Node]] = []
        self._counter = count()
        self._node_count = 0

    def run(self, start: IntArray, stop_if_feasible: bool) -> Outcome:
        instance, budget = self._instance, self._budget
        self._update_incumbent(start)
        root_bound = self._markets.compute_profit_bound()
        self._push(_Node(root_bound, np.packbits(instance.is_allowed), 0, instance.max_changes, None))
        heuristic_work = 0.0
        while self._heap and not (stop_if_feasible and self._solution is not None):
            node = heapq.heappop(self._heap)[2]
            if node.bound <= self._update_threshold():
                continue
            domain = np.unpackbits(node.packed_domain, count=self._grid.items.size).view(np.bool_)
            reference = self._project(start if node.parent is None else node.parent.solutions[0], domain)
            if heuristic_work <= PRICE_SEARCH.heuristic_fraction * budget.work:
                heuristic_work -= budget.work
                self._run_heuristic(reference, domain, is_root=node.parent is None)
                heuristic_work += budget.work
            if self._solution is not None and domain[self._solution].all():
                reference = self._solution
            self._process(node, domain, reference)
            self._node_count += 1
            budget.report_progress(self._criteria.progress, self._get_bounds)
            if budget.exhausted:
                break
        if self._solution is not None and not stop_if_feasible:
            self._run_local_search(self._solution)
        return Outcome(self._solution, self._objective, self._get_bounds()[1])

    def _get_bounds(self) -> tuple[float, float]:
        upper_bound = max(self._objective, self._pruned_bound, *(node.bound for *_, node in self._heap))
        return math.nan if self._solution is None else self._objective, upper_bound

    def _push(self, node: _Node) -> None:
        """Among equal bounds, as without an incumbent, the search is depth-first."""
        heapq.heappush(self._heap, (-node.bound, -next(self._counter), node))

    def _update_threshold(self) -> float:
        """Return the objective that a node must exceed. It becomes part of the upper bound."""
        if self._solution is not None:
            gap = 0.999 * self._criteria.gap * (self._budget.work > PRICE_SEARCH.exact_work)
            threshold = self._objective + max(gap, TOLERANCE) * abs(self._objective)
            self._pruned_bound = max(self._pruned_bound, threshold)
        return self._pruned_bound

    def _update_incumbent(self, solution: IntArray) -> None:
        objective, is_feasible = self._instance.evaluate(solution)
        self._charge(solution.size)
        if self._solution is not None:
            added_count = self._instance.count_changes(solution) - self._instance.count_changes(self._solution)
            is_feasible &= objective - self._objective > _TIE_BREAKING_COST * abs(objective) * added_count
        if is_feasible and self._instance.validate(solution):
            self._solution, self._objective = solution, objective

    def _charge(self, option_count: int) -> None:
        steps_per_entry = 20 + 10 * len(self._instance.measures)
        self._budget.charge_steps(1e5 + steps_per_entry * option_count * self._markets.shares.size)

    def _project(self, solution: IntArray, domain: BoolArray) -> IntArray:
        """Return the solution in `domain` whose options are nearest to those of `solution`."""
        grid, indices = self._grid, np.arange(domain.size)
        keys = np.where(domain, abs(indices - solution[grid.items]) + domain.size * ~grid.is_offered, 3 * domain.size)
        keys[solution[domain[solution]]] = -1
        return np.minimum.reduceat(keys * domain.size + indices, grid.starts[:-1]) % domain.size

    def _build_master(
        self, functions: Separable, domain: BoolArray, change_cost: float, min_changes: int, max_changes: int
    ) -> Master:
        """Scale `functions`, given on `domain`, and add the number of changes. Those above the minimum cost."""
        instance, is_change = self._instance, self._instance.setting.is_change
        coefficients, constants = np.zeros((len(instance.measures), domain.size)), functions.constants.copy()
        coefficients[:, domain] = functions.coefficients
        coefficients[0] -= change_cost * is_change
        constants[0] += change_cost * min_changes
        coefficients = (coefficients / instance.scales[:, None]).clip(-_MAX_COEFFICIENT, _MAX_COEFFICIENT)
        constants /= instance.scales
        if instance.counts_changes:
            coefficients = np.vstack([coefficients, is_change, -1.0 * is_change])
            constants = np.append(constants, [-min_changes, max_changes])
        return Master(instance, self._solver, self._budget, Separable(coefficients, constants), domain)

    def _run_heuristic(self, solution: IntArray, domain: BoolArray, is_root: bool) -> None:
        """Repeatedly treat the effects of single switches as additive, and solve that problem in a trust region."""
        instance, grid, region = self._instance, self._grid, domain
        relaxation = None
        for iteration in range(PRICE_SEARCH.max_linearization_count):
            options = np.flatnonzero(region)
            values, factors = self._markets.compute_neighbors(instance.measures, solution, options)
            self._charge(options.size)
            at_solution = self._markets.evaluate(instance.measures, solution)
            targets = np.append(at_solution[0], instance.minimums[1:])
            constants = at_solution - targets
            functions = Separable((values - targets[:, None]) * factors - constants[:, None], constants)
            master = self._build_master(functions, region, instance.change_cost, 0, instance.max_changes)
            if (relaxation := master.solve(-math.inf, relaxation)) is None:
                return
            duals = relaxation.duals[: self._multipliers.size]
            if is_root and region is domain and not self._markets.is_linear and (duals < SLACK_PENALTY / 2).all():
                self._multipliers = duals * instance.scales[0] / instance.scales[1:]
            previous, solution = solution, relaxation.solutions[0]
            is_integer_step = iteration >= PRICE_SEARCH.rounded_linearization_count or (solution == previous).all()
            if is_integer_step and relaxation.masses[solution].min() < 1 - _MIN_MASS:
                solution = master.solve_integer()
            self._update_incumbent(solution)
            if is_integer_step and self._markets.is_linear:
                break
            if (solution == previous).all() or self._must_stop_heuristic():
                break
            if is_integer_step:
                radii = abs(solution - previous) // 2 + 1
                is_near = abs(np.arange(domain.size) - solution[grid.items]) <= radii[grid.items]
                region = domain & (is_near | ~instance.setting.is_change)
        self._run_local_search(solution)

    def _run_local_search(self, solution: IntArray) -> None:
        """Take the best feasible switch of one item while it improves. The first may repair an infeasible solution."""
        instance = self._instance
        for _ in range(PRICE_SEARCH.max_switch_count):
            options = np.flatnonzero(instance.find_compatible_options(solution))
            values, _ = self._markets.compute_neighbors(instance.measures, solution, options)
            self._charge(options.size)
            costs = (instance.change_cost + _TIE_BREAKING_COST * abs(values[0])) * instance.count_neighbor_changes(
                solution
            )[options]
            objectives = np.where((values >= instance.minimums[:, None]).all(axis=0), values[0] - costs, -math.inf)
            if objectives.max(initial=-math.inf) == -math.inf or (option := options[objectives.argmax()]) in solution:
                return
            solution = np.where(np.arange(solution.size) == self._grid.items[option], option, solution)
            self._update_incumbent(solution)
            if self._must_stop_heuristic():
                return

    def _must_stop_heuristic(self) -> bool:
        """Leave half of the budget for the bound at the root, once there is an incumbent."""
        is_root_pending = self._solution is not None and self._node_count == 0
        return self._budget.exhausted or (is_root_pending and self._budget.used > 0.5)

    def _process(self, node: _Node, domain: BoolArray, reference: IntArray) -> None:
        """Bound `node`, remove the options that cannot improve on the incumbent, and branch."""
        instance, options = self._instance, np.flatnonzero(domain)
        if options.size == reference.size:
            return self._update_incumbent(reference)
        # The objective is the Lagrangian, because its terms are small near the optimum, and so are their errors.
        threshold, is_optimizing = self._update_threshold(), self._solution is not None
        measures, targets = instance.measures.copy(), instance.minimums.copy()
        measures[0] = is_optimizing * (measures[0] + self._multipliers @ measures[1:])
        targets[0] = threshold + instance.change_cost * node.min_changes + self._multipliers @ targets[1:]
        targets[0] = targets[0] if is_optimizing else 0
        functions, min_rho, ranges = self._markets.overestimate(measures, targets, reference, options)
        self._charge(2 * options.size)
        # A row without a bound imposes nothing.
        is_bounded = (functions.coefficients <= _MAX_COEFFICIENT * instance.scales[:, None]).all(axis=1)
        functions.coefficients[~is_bounded], functions.constants[~is_bounded] = 0, instance.scales[~is_bounded]
        has_objective = is_optimizing and is_bounded[0]
        change_cost = instance.change_cost * min_rho * has_objective
        master = self._build_master(functions, domain, change_cost, node.min_changes, node.max_changes)
        cutoff = 0.0 if is_optimizing else -TOLERANCE
        if (relaxation := master.solve(cutoff, node.parent)) is None:
            return None
        self._update_incumbent(relaxation.solutions[0])
        if has_objective and min_rho > 0:
            node = node._replace(bound=min(node.bound, threshold + relaxation.bound * instance.scales[0] / min_rho))
        node = node._replace(parent=relaxation._replace(option_bounds=_NO_VALUES, masses=_NO_VALUES))
        domain = domain & (relaxation.option_bounds > cutoff)
        if not np.logical_or.reduceat(domain, self._grid.starts[:-1]).all():
            return None
        node = node._replace(packed_domain=np.packbits(domain))
        remaining_count = np.count_nonzero(domain) - reference.size
        is_reduced = remaining_count < PRICE_SEARCH.stall_ratio * (options.size - reference.size)
        if remaining_count == 0 or (is_reduced and not self._markets.is_linear):
            return self._push(node)
        # A first or much better incumbent changes the linearization.
        if self._update_threshold() > threshold + self._criteria.gap * abs(threshold) or (
            not is_optimizing and self._solution is not None
        ):
            return self._push(node)
        # The bound underestimates the cost of the changes above `min_changes`, so branch on their number.
        change_count = math.ceil(relaxation.masses @ instance.setting.is_change - _MIN_MASS)
        if has_objective and change_cost < instance.change_cost and node.min_changes < change_count <= node.max_changes:
            middle = (node.min_changes + change_count - 1) // 2
            self._push(node._replace(max_changes=middle))
            return self._push(node._replace(min_changes=middle + 1))
        item, is_left = self._select_branch(domain, relaxation.masses, ranges)
        is_other_item = self._grid.items != item
        for side in sorted((is_left, ~is_left), key=lambda side: relaxation.masses[side & ~is_other_item].sum()):
            self._push(node._replace(packed_domain=np.packbits(domain & (side | is_other_item))))
        return None

    def _select_branch(self, domain: BoolArray, masses: FloatArray, ranges: FloatArray) -> tuple[int, BoolArray]:
        """Return an item, and a mask that splits its options."""
        grid, starts, is_change = self._grid, self._grid.starts[:-1], self._instance.setting.is_change
        masses = masses * domain
        fractionality = 1 - np.maximum.reduceat(masses, starts)
        if self._markets.is_linear:
            means = np.add.reduceat(masses * self._markets.weights[0], starts)
            spreads = np.add.reduceat(masses * abs(self._markets.weights[0] - means[grid.items]), starts)
            scores = spreads + TOLERANCE * fractionality
        else:
            # An item that may be absent loosens the bound of its whole nest.
            scores = np.nan_to_num(ranges) * (1 + fractionality)
            scores += scores.max() * domain[starts] * (scores > 0)
        item = int(np.where(np.add.reduceat(domain, starts, dtype=np.int64) > 1, scores, -1).argmax())
        options = np.flatnonzero(domain & (grid.items == item))
        weights, indices = masses[options], np.arange(domain.size)
        is_fractional = self._markets.is_linear and np.count_nonzero(weights > _MIN_MASS) > 1
        splits = [~grid.is_offered, ~is_change] if self._instance.counts_changes else [~grid.is_offered]
        for mask in splits:
            if mask[options].any() and (not is_fractional or weights @ mask[options] > _MIN_MASS):
                return item, mask
        middle = weights @ options / weights.sum() if is_fractional else options[options.size // 2 - 1]
        return item, indices <= np.clip(middle, options[0], options[-1] - 1)
