"""Solve a problem with price rules, find a minimal conflict among them, and compute the cost of each."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError, SolverError
from fastmnl._utils.option_names import format_option
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.pricing.constrained.instance import TOLERANCE, Condition, Instance, Setting
from fastmnl.optimization.pricing.constrained.search import Outcome, run_search
from fastmnl.optimization.pricing.options import PRICE_SEARCH
from fastmnl.optimization.stopping_criteria import StoppingCriteria, compute_relative_gap


class RuleProblem(NamedTuple):
    setting: Setting
    conditions: Sequence[Condition]
    criteria: StoppingCriteria
    limits_text: str  # the other constraints, for error messages

    def solve(self) -> tuple[IntArray, float]:
        """Return the best solution found and its absolute gap."""
        budget = WorkBudget.from_criteria(self.criteria)
        criteria = budget.allocate_criteria(1.0, self.criteria.gap, self.criteria.progress)
        solution, objective, upper_bound = run_search(Instance(self.setting, self.conditions), criteria)
        if solution is not None:
            return solution, _drop_rounding_error(upper_bound - objective, objective)
        if upper_bound > -math.inf:
            raise SolverError(
                "the search found no prices that satisfy the rules, and no proof that there are none; "
                f"relax a rule, or raise {format_option('time_limit')}"
            )
        raise InfeasibleError(self._describe_conflict(budget))

    def _solve_subset(
        self, conditions: Sequence[Condition], start: IntArray | None, budget: WorkBudget, share_count: int
    ) -> Outcome:
        """Search for an optimum from `start`, or without one for any solution, within one share of `budget`."""
        criteria = budget.allocate_criteria(1 / share_count, self.criteria.gap)
        return run_search(Instance(self.setting, conditions), criteria, start, stop_if_feasible=start is None)

    def _describe_conflict(self, budget: WorkBudget) -> str:
        """Name an irreducible infeasible subset of the rules, found by a deletion filter on ever smaller blocks."""
        conflict, block_size = list(self.conditions), len(self.conditions)
        share_count, is_minimal = 2 * block_size.bit_length(), True
        while block_size:
            block_size, start = math.ceil(block_size / 2), 0
            while start < len(conflict) and not budget.exhausted:
                others = conflict[:start] + conflict[start + block_size :]
                outcome = self._solve_subset(others, None, budget, share_count)
                if outcome.upper_bound == -math.inf:
                    conflict = others
                else:
                    start += block_size
                    is_minimal &= block_size > 1 or outcome.solution is not None
            if block_size == 1:
                is_minimal &= start >= len(conflict)
                break
        names = "; ".join(condition.name for condition in conflict)
        if len(conflict) < 2:
            return f"no plan satisfies {names or 'the rules'} within {self.limits_text}"
        caveat = "" if is_minimal else " (not proven minimal)"
        return f"these rules{caveat} contradict each other within {self.limits_text}: {names}"

    def compute_costs(self, solution: IntArray) -> FloatArray:
        """Return the bounds on the gain over `solution` from dropping each rule, shape (2, rule_count)."""
        instance = Instance(self.setting, self.conditions)
        objective, _ = instance.evaluate(solution)
        budget = WorkBudget(self.criteria.work, self.criteria.seconds)
        slack_indices, slack_bound = self._find_slack_rules(instance, solution, budget)
        gains = np.zeros((2, len(self.conditions)))
        gains[1, slack_indices] = slack_bound - objective
        indices = sorted(set(range(len(self.conditions))).difference(slack_indices))
        for position, index in enumerate(indices):
            condition = self.conditions[index]
            others = [other for other in self.conditions if other is not condition]
            outcome = self._solve_subset(others, solution, budget, len(indices) - position)
            assert outcome.solution is not None
            # A better solution that also satisfies the rule only closes the gap.
            alone = Instance(self.setting, [condition])
            is_violated = not (alone.evaluate(outcome.solution)[1] and alone.validate(outcome.solution))
            gain = (outcome.objective - objective) * (is_violated or condition.change_cost > 0)
            gains[:, index] = gain, outcome.upper_bound - objective
        return np.array([[_drop_rounding_error(gain, objective) for gain in row] for row in gains])

    def _find_slack_rules(self, instance: Instance, solution: IntArray, budget: WorkBudget) -> tuple[list[int], float]:
        """Return the indices of pair rules that cost nothing even together, and the upper bound without all of them.

        This is constraint generation: all pair rules are dropped, and those that the optimum violates are restored,
        until it violates none. One bound then replaces a search for each remaining rule.
        """
        pair_counts = np.array([len(condition.pairs) for condition in self.conditions], np.int64)
        rule_indices, is_dropped = np.arange(pair_counts.size).repeat(pair_counts), pair_counts > 0
        budget = budget.allocate_budget(PRICE_SEARCH.slack_rule_fraction)
        while np.count_nonzero(is_dropped) >= PRICE_SEARCH.min_slack_rule_count and not budget.exhausted:
            outcome = self._solve_subset(list(compress(self.conditions, ~is_dropped)), solution, budget, 2)
            assert outcome.solution is not None
            if compute_relative_gap(outcome.objective, outcome.upper_bound) > max(self.criteria.gap, 2 * TOLERANCE):
                break
            violated = rule_indices[instance.find_violated_pairs(outcome.solution)]
            if not is_dropped[violated].any():
                return np.flatnonzero(is_dropped).tolist(), outcome.upper_bound
            is_dropped[violated] = False
        return [], math.inf


def _drop_rounding_error(difference: float, objective: float) -> float:
    return difference if difference > 2 * TOLERANCE * abs(objective) else 0.0
