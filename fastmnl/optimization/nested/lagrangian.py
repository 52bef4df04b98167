"""Lagrangian relaxation of the constraints across nests. Any multipliers give a valid bound on A - threshold * B."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, compute_activities
from fastmnl.optimization.nested.instance import Domain, Instance, Solution, Subproblem
from fastmnl.optimization.nested.nest_search import ATTRACTION, BOUND, NUMERATOR, OPEN_COUNT, SIZE, VALUE
from fastmnl.optimization.nested.selection import EXCLUDED, FREE, INCLUDED
lazy from fastmnl._utils.highs import open_solver
lazy from fastmnl.optimization.branch_and_bound.relaxation import HIGHS_OPTIONS

_MAX_ITERATION_COUNT = 100
_MAX_LOG_STEP = 2.0
_SUFFICIENT_PROGRESS = 0.9
"""The search for a penalty stops once a feasible set attains this fraction of the bound's excess over the cutoff."""
_MAX_MULTIPLIER = 1e3
"""The cost of violating a row in the master problem, relative to the largest value of a column."""
_MAX_COST = 1e9
_LP_TOLERANCE = 1e-7


class Relaxed(NamedTuple):
    """The relaxation of one node."""

    bound: float
    totals: list[float]  # the column sums of a solution's results
    children: tuple[Domain, ...] = ()  # a partition of the domain that cuts off a fractional solution
    warm_start: Any = None  # for the next relaxation of this node or of a child
    penalty: float = 0.0  # per item, at which `relax_size` found `bound`


def relax_size(subproblem: Subproblem, domain: Domain, cutoff: float, warm_start: float | None) -> Relaxed:
    """Relax the limits on the total size: search for the penalty per item at which the size crosses its limit."""
    instance = subproblem.instance
    penalty, step = warm_start or 0.0, 0.0
    ends: dict[bool, _Penalized] = {}
    for _ in range(_MAX_ITERATION_COUNT):
        solution = subproblem.solve(domain, subproblem.no_penalties + penalty if penalty else subproblem.no_penalties)
        totals = solution.results.sum(axis=0).tolist()
        if totals[BOUND] == -math.inf:
            return Relaxed(-math.inf, totals)
        is_feasible = subproblem.update_incumbent(solution, totals)
        # A positive penalty enforces the capacity, and a negative one the minimum size.
        is_capacity = penalty > 0 if penalty else totals[SIZE] > instance.capacity
        limit = instance.capacity if is_capacity else instance.min_size
        relaxed = Relaxed(totals[BOUND] + penalty * limit, totals, warm_start=penalty, penalty=penalty)
        if totals[OPEN_COUNT] or totals[SIZE] == limit or (is_feasible and not penalty) or relaxed.bound <= cutoff:
            break
        is_above = totals[SIZE] > limit
        ends[is_above] = _Penalized(solution, penalty)
        other = ends.get(not is_above)
        if other is not None and (other.solution.results[:, SIZE].sum() > limit) != is_above:
            return _close_bracket(subproblem, domain, cutoff, ends[True], ends[False], limit)
        if step > _MAX_LOG_STEP and not _can_meet_size_limits(instance, domain):
            return Relaxed(-math.inf, totals)
        if not penalty:
            mean_value = (abs(solution.results[:, VALUE]).sum() or 1.0) / max(totals[SIZE], limit)
            penalty, step = mean_value * (0.5 if is_capacity else -0.5), 0.0
        else:
            # The first step assumes that the size is inversely proportional to the penalty.
            step = min(max(abs(math.log((totals[SIZE] + 1) / (limit + 1))), 2 * step), 2 * _MAX_LOG_STEP)
            is_short = is_above == is_capacity
            penalty = 0.0 if step > _MAX_LOG_STEP and not is_short else penalty * math.exp(step if is_short else -step)
    return relaxed


def _can_meet_size_limits(instance: Instance, domain: Domain) -> bool:
    masks = (domain.statuses == INCLUDED, domain.statuses != EXCLUDED)
    included, allowed = (np.bincount(instance.nest_indices, mask, len(instance.nests)) for mask in masks)
    min_size = np.maximum(included, domain.size_limits[LOW]).sum()
    return min_size <= instance.capacity and np.minimum(allowed, domain.size_limits[HIGH]).sum() >= instance.min_size


class _Penalized(NamedTuple):
    solution: Solution
    penalty: float


def _close_bracket(
    subproblem: Subproblem, domain: Domain, cutoff: float, larger: _Penalized, smaller: _Penalized, limit: int
) -> Relaxed:
    """Find the optimal penalty, between those of a solution above the size `limit` and one below it."""
    nest_indices = subproblem.instance.nest_indices

    def combine(is_larger: BoolArray) -> Solution:
        prices = np.where(is_larger[nest_indices], larger.solution.prices, smaller.solution.prices)
        return Solution(prices, np.where(is_larger[:, None], larger.solution.results, smaller.solution.results))

    for _ in range(_MAX_ITERATION_COUNT):
        # Fill the limit with the nests whose additional items gain most: a continuous knapsack.
        difference = larger.solution.results - smaller.solution.results
        extra_sizes = difference[:, SIZE]
        gains = (difference[:, NUMERATOR] - subproblem.threshold * difference[:, ATTRACTION]) / extra_sizes.clip(1)
        order = np.argsort(-gains, kind="stable")
        sizes = smaller.solution.results[:, SIZE].sum() + extra_sizes[order].cumsum()
        position = int((sizes >= limit).argmax())
        critical = order[position]
        penalty = min(max(float(gains[critical]), larger.penalty), smaller.penalty)
        is_larger = np.zeros(gains.size, np.bool_)
        is_larger[order[: position + (sizes[position] == limit or penalty < 0)]] = True
        rounded = combine(is_larger)
        totals = rounded.results.sum(axis=0).tolist()
        is_feasible = subproblem.update_incumbent(rounded, totals)
        value = totals[NUMERATOR] - subproblem.threshold * totals[ATTRACTION]
        bound, bound_penalty = min(
            (end.results[:, BOUND].sum() + known * limit, known) for end, known in (larger, smaller)
        )
        if bound <= cutoff or (is_feasible and value - cutoff >= _SUFFICIENT_PROGRESS * (bound - cutoff)):
            return Relaxed(float(bound), totals, warm_start=penalty, penalty=bound_penalty)
        # A nest with no size between its two solutions is not solved again: their bounds extend to any penalty.
        solution = combine(is_larger)
        solution.results[:, BOUND] = np.maximum(
            *(end.results[:, BOUND] + (known - penalty) * end.results[:, SIZE] for end, known in (larger, smaller))
        )
        subproblem.solve(domain, subproblem.no_penalties + penalty, solution, extra_sizes > 1)
        totals = solution.results.sum(axis=0).tolist()
        subproblem.update_incumbent(solution, totals)
        is_between = (smaller.solution.results < solution.results) & (solution.results < larger.solution.results)
        if totals[SIZE] == limit or totals[OPEN_COUNT] or subproblem.budget.exhausted or not is_between[:, SIZE].any():
            break
        if totals[SIZE] > limit:
            larger = _Penalized(solution, penalty)
        else:
            smaller = _Penalized(solution, penalty)
    children = []
    if totals[SIZE] != limit and sizes[position] != limit:
        size = larger.solution.results[critical, SIZE] - (sizes[position] - limit)
        size = min(max(size, domain.size_limits[LOW, critical]), domain.size_limits[HIGH, critical] - 1)
        for side, value in ((HIGH, size), (LOW, size + 1)):
            children.append(domain._replace(size_limits=domain.size_limits.copy()))
            children[-1].size_limits[side, critical] = value
    return Relaxed(totals[BOUND] + penalty * limit, totals, tuple(children), penalty, penalty)


class _Column(NamedTuple):
    """The solution of one nest, as a variable of the master problem."""

    nest: int
    prices: FloatArray
    result: FloatArray
    activities: FloatArray


def relax_rows(
    subproblem: Subproblem, domain: Domain, cutoff: float, warm_start: tuple[FloatArray, list[_Column]] | None
) -> Relaxed:
    """Relax all linear constraints, by Dantzig-Wolfe decomposition: a master LP mixes the solutions of each nest."""
    instance = subproblem.instance
    rows: Any = instance.rows
    multipliers, inherited = warm_start or (np.zeros(rows.limits.shape[1]), [])
    spans = [slice(*instance.starts[nest : nest + 2]) for nest in range(len(instance.nests))]
    columns = [column for column in inherited if _is_allowed(domain.statuses[spans[column.nest]], column.prices)]
    bound, fractions = math.inf, np.empty(0)
    master = None
    with open_solver() as solver:
        for _ in range(_MAX_ITERATION_COUNT):
            solution = subproblem.solve(domain, (multipliers[rows.rows] * rows.coefficients).sum(axis=1))
            totals = solution.results.sum(axis=0).tolist()
            if totals[BOUND] == -math.inf:
                return Relaxed(-math.inf, totals)
            is_feasible = subproblem.update_incumbent(solution, totals)
            limits = np.where(multipliers > 0, rows.limits[HIGH], np.where(multipliers < 0, rows.limits[LOW], 0))
            bound = min(bound, totals[BOUND] + float(multipliers @ limits))
            if bound <= cutoff or totals[OPEN_COUNT] or (is_feasible and not multipliers.any()):
                return Relaxed(bound, totals, warm_start=(multipliers, columns))
            is_improving = np.ones(len(spans), np.bool_) if master is None else master.find_improving(solution)
            if master is not None and (not is_improving.any() or subproblem.budget.exhausted):
                break
            for nest in np.flatnonzero(is_improving).tolist():
                prices = solution.prices[spans[nest]]
                activities = compute_activities(rows, spans[nest].start + np.flatnonzero(~np.isnan(prices)))
                columns.append(_Column(nest, prices, solution.results[nest], activities))
            master = master or _Master(solver, subproblem, columns, cutoff)
            multipliers, fractions = master.solve(columns)

    used = [(fraction, column) for fraction, column in zip(fractions, columns, strict=True) if fraction > 0]
    offered = np.zeros(len(instance.items))
    rounded = Solution(solution.prices.copy(), solution.results.copy())
    for fraction, (nest, prices, result, _) in sorted(used, key=lambda pair: pair[0]):
        offered[spans[nest]] += fraction * ~np.isnan(prices)
        rounded.prices[spans[nest]], rounded.results[nest] = prices, result
    subproblem.update_incumbent(rounded, rounded.results.sum(axis=0).tolist())
    totals[ATTRACTION] = float(sum(fraction * column.result[ATTRACTION] for fraction, column in used))
    children = branch_on_item(domain, np.minimum(offered, 1 - offered))
    return Relaxed(bound, totals, children, (multipliers, [column for _, column in used]))


def branch_on_item(domain: Domain, priorities: FloatArray) -> tuple[Domain, ...]:
    """Exclude and include the free item of the highest priority, if there is one."""
    free = np.flatnonzero(domain.statuses == FREE)
    children = []
    for status in (INCLUDED, EXCLUDED) if free.size else ():
        children.append(domain._replace(statuses=domain.statuses.copy()))
        children[-1].statuses[free[priorities[free].argmax()]] = status
    return tuple(children)


def _is_allowed(statuses: np.ndarray, prices: FloatArray) -> bool:
    return not (statuses == np.where(np.isnan(prices), INCLUDED, EXCLUDED)).any()


class _Master:
    """The restricted master problem. Its rows are the constraints, which may be violated at a cost, then the nests."""

    def __init__(self, solver: Any, subproblem: Subproblem, columns: list[_Column], cutoff: float) -> None:
        rows: Any = subproblem.instance.rows
        self._solver, self._subproblem, self._limits = solver, subproblem, rows.limits
        self._row_count, self._column_count = rows.limits.shape[1], 0
        self._scale = max(abs(cutoff), *(abs(self._compute_value(column)) for column in columns)) or 1.0
        self._nest_values = np.empty(0)
        for name, value in HIGHS_OPTIONS.items():
            solver.setOptionValue(name, value)
        limits = np.hstack([rows.limits, np.ones((2, len(subproblem.instance.nests)))])
        solver.addRows(limits.shape[1], *limits, 0, np.zeros(limits.shape[1], np.int32), [], [])
        count = 2 * self._row_count
        indices = np.arange(count, dtype=np.int32)
        variables = (np.full(count, _MAX_MULTIPLIER), np.zeros(count), np.full(count, math.inf))
        solver.addCols(count, *variables, count, indices, indices // 2, (-1.0) ** indices)

    def _compute_value(self, column: _Column) -> float:
        return column.result[NUMERATOR] - self._subproblem.threshold * column.result[ATTRACTION]

    def solve(self, columns: list[_Column]) -> tuple[FloatArray, FloatArray]:
        """Add the new `columns`. Return the multiplier of each constraint, and the fraction of each column."""
        solver = self._solver
        for column in columns[self._column_count :]:
            indices = np.flatnonzero(column.activities)
            entries = (np.append(indices, self._row_count + column.nest), np.append(column.activities[indices], 1))
            cost = min(max(-self._compute_value(column) / self._scale, -_MAX_COST), _MAX_COST)
            solver.addCol(cost, 0, math.inf, indices.size + 1, *entries)
            self._subproblem.budget.charge_steps(column.prices.size)
        self._column_count = len(columns)
        solver.run()
        solution = solver.getSolution()
        # After a numerical failure the iteration count is undefined. No column then improves, so the search branches.
        pivots = solver.getInfoValue("simplex_iteration_count")[1] if solution.dual_valid else 0
        self._subproblem.budget.charge_lp(solver.getNumNz(), pivots)
        if not solution.dual_valid:
            self._nest_values = np.full(len(self._subproblem.instance.nests), math.inf)
            return np.zeros(self._row_count), np.zeros(len(columns))
        multipliers, self._nest_values = np.split(-self._scale * np.array(solution.row_dual), [self._row_count])
        multipliers[np.isinf(np.where(multipliers > 0, self._limits[HIGH], self._limits[LOW]))] = 0.0
        return multipliers, np.array(solution.col_value)[2 * self._row_count :]

    def find_improving(self, solution: Solution) -> BoolArray:
        """Return the mask of the nests whose solution has a positive reduced cost."""
        return solution.results[:, VALUE] > self._nest_values + _LP_TOLERANCE * self._scale
