"""The revenue-ordered and greedy sets of a nested logit, which bound an interrupted search from below."""

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.models.nested_logit import NestedLogit
from fastmnl.optimization.branch_and_bound.constraints import build_rows, combine_constraints
from fastmnl.optimization.branch_and_bound.construction import find_greedy_set, order_by_revenue
from fastmnl.optimization.branch_and_bound.problem import is_feasible
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.nested.instance import compute_denominator
from fastmnl.optimization.problem import Problem

_STEPS_PER_CANDIDATE = 15


def find_heuristic_sets(problem: Problem, log_scales: FloatArray, budget: WorkBudget) -> list[IntArray]:
    """Return those of the two sets that are feasible. `log_scales` is the largest log-weight of each nest."""
    conditions = combine_constraints(problem.revenues.size, problem.constraints, problem.available, problem.rules)
    rows, root = build_rows(conditions)
    with np.errstate(all="ignore"):
        evaluator = _Evaluator(problem.model, problem.revenues, log_scales, budget)
        order, is_feasible_prefix = order_by_revenue(rows, root, problem.revenues)
        prefix_revenues = np.where(is_feasible_prefix, evaluator.evaluate_prefixes(root.included, order), -np.inf)
        prefix = np.concatenate([root.included, order[: prefix_revenues.argmax() + 1 if order.size else 0]])
        greedy = find_greedy_set(rows, root, evaluator.evaluate_additions, budget)
    return [np.sort(items) for items in (prefix, greedy) if is_feasible(rows, items)]


class _Evaluator:
    """Compute revenues A / h(B) from the changes in each nest's total weight V and numerator N."""

    def __init__(self, model: NestedLogit, revenues: FloatArray, log_scales: FloatArray, budget: WorkBudget) -> None:
        self._model, self._log_scales, self._budget = model, log_scales, budget
        weights = np.exp(model.utilities - log_scales[model.nest_indices])
        self._increments = np.array([weights, weights * revenues])
        self._nests = np.arange(log_scales.size)

    def evaluate_additions(self, items: IntArray, candidates: IntArray) -> FloatArray:
        """Return the gain in revenue from adding each of `candidates` to `items`."""
        self._budget.charge_steps(_STEPS_PER_CANDIDATE * candidates.size)
        sums, nests = self._sum_by_nest(items), self._model.nest_indices[candidates]
        terms = self._compute_terms(sums, self._nests)
        totals = terms.sum(axis=1, keepdims=True)
        changes = self._compute_terms(sums[:, nests] + self._increments[:, candidates], nests) - terms[:, nests]
        return self._compute_revenues(totals + changes) - self._compute_revenues(totals)

    def evaluate_prefixes(self, items: IntArray, order: IntArray) -> FloatArray:
        """Return the revenue of `items` with each nonempty prefix of `order`."""
        by_nest = self._model.nest_indices[order].argsort(kind="stable")
        sums, nests = self._sum_by_nest(items), self._model.nest_indices[order[by_nest]]
        increments = self._increments[:, order[by_nest]]
        preceding = increments.cumsum(axis=1) - increments
        before = sums[:, nests] + preceding - preceding[:, nests.searchsorted(nests)]
        changes = np.empty_like(before)
        changes[:, by_nest] = self._compute_terms(before + increments, nests) - self._compute_terms(before, nests)
        totals = self._compute_terms(sums, self._nests).sum(axis=1, keepdims=True)
        return self._compute_revenues(totals + changes.cumsum(axis=1))

    def _sum_by_nest(self, items: IntArray) -> FloatArray:
        """Return V and N, shape (2, nest_count)."""
        nests = self._model.nest_indices[items]
        sums = np.array([np.bincount(nests, row, self._nests.size) for row in self._increments[:, items]], float)
        sums[0] += np.exp(self._model.nest_outside_utilities - self._log_scales)
        return sums

    def _compute_terms(self, sums: FloatArray, nests: IntArray) -> FloatArray:
        """Return B_n and A_n for each column (V, N) of `sums`."""
        attractions = np.exp(self._model.dissimilarities[nests] * (np.log(sums[0]) + self._log_scales[nests]))
        return np.where(sums[0] > 0, [attractions, attractions * sums[1] / sums[0]], 0.0)

    def _compute_revenues(self, totals: FloatArray) -> FloatArray:
        return np.where(totals[0] > 0, totals[1] / compute_denominator(self._model.category, totals[0]), 0.0)
