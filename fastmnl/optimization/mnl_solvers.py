"""The logit models' solvers: the MNL kernel or the laminar solver where they apply, else branch and bound."""

from contextlib import suppress

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.errors import InfeasibleError
from fastmnl.models.mnl import MNL
from fastmnl.optimization.constraints.cardinality import check_constraints
from fastmnl.optimization.constraints.rules import CheckedRule
from fastmnl.optimization.mnl.driver import solve_packed
from fastmnl.optimization.problem import Problem
from fastmnl.optimization.result import Assortment, build_searched_assortment
from fastmnl.optimization.weights import check_preferences
lazy from fastmnl.optimization.branch_and_bound.constraints import combine_constraints
lazy from fastmnl.optimization.branch_and_bound.driver import diagnose_infeasibility, run_branch_and_bound
lazy from fastmnl.optimization.branch_and_bound.scaling import scale_revenues, scale_weights
lazy from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
lazy from fastmnl.optimization.constraints.laminar import build_laminar_family
lazy from fastmnl.optimization.mnl.laminar import maximize_revenue


def solve_mnl(problem: Problem) -> Assortment:
    revenues, model, constraints, available, rules, limits, threads, _ = problem
    arguments = (revenues, model.preferences, model.outside_weight)
    if not rules:
        return Assortment(*solve_packed(*arguments, constraints, available, model.are_utilities, threads))
    if not constraints.groups.size and _are_group_limits(rules):
        # On infeasibility, the diagnosis below reports the conflict under the rule's name.
        with suppress(InfeasibleError):
            groups = (rules[0].groups, rules[0].at_most.clip(max=revenues.size))
            grouped = check_constraints(revenues.size, *constraints[:3], *groups)
            return Assortment(*solve_packed(*arguments, grouped, available, model.are_utilities, threads))
    check_preferences(model.preferences, model.are_utilities)
    conditions = combine_constraints(revenues.size, constraints, available, rules)
    revenues, mixture = checks.check_finite("revenues", revenues), model.to_mixture()
    if all(rule.is_count for rule in rules) and (family := build_laminar_family(conditions)).is_exact:
        items = maximize_revenue(scale_revenues(revenues)[0], scale_weights(mixture)[0][0], family)
        if items is None:
            raise diagnose_infeasibility(conditions, limits, WorkBudget.from_criteria(limits))
        return build_searched_assortment(items, revenues, mixture, 0.0, proven=True)
    return run_branch_and_bound(revenues, mixture, conditions, limits)


def solve_mixture(problem: Problem) -> Assortment:
    revenues, model, constraints, available, rules, limits, threads, _ = problem
    if np.count_nonzero(model.shares) == 1:
        return solve_mnl(problem._replace(model=MNL(model.preferences[model.shares.argmax()], model.are_utilities)))
    conditions = combine_constraints(revenues.size, constraints, available, rules)
    return run_branch_and_bound(checks.check_finite("revenues", revenues), model, conditions, limits, threads)


def _are_group_limits(rules: list[CheckedRule]) -> bool:
    """Return whether `rules` can be expressed as the kernel's `group_limits`."""
    rule, *others = rules
    if others or rule.groups is None:
        return False
    are_counts = (rule.at_most >= 0) & (rule.at_most == np.floor(rule.at_most))
    return bool((rule.amounts == 1).all() and (rule.at_least <= 0).all() and are_counts.all())
