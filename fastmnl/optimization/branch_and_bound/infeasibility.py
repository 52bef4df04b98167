"""Diagnose infeasibility by finding a set of conflicting constraints."""

from collections.abc import Callable

import numpy as np

from fastmnl._utils.errors import InfeasibleError
from fastmnl._utils.option_names import format_option
from fastmnl.optimization.branch_and_bound.constraints import ConstraintSet
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.constraints.rules import FEASIBILITY_TOLERANCE, CheckedRule

_MAX_NAME_COUNT = 6
_MAX_WORK_PER_TEST = 1.0
_BUDGET_FRACTION_PER_TEST = 0.5

type _Constraint = str | CheckedRule
"""A rule, or the name of another field of a `ConstraintSet`."""


def build_conflict_error(
    conditions: ConstraintSet, test_feasibility: Callable[[ConstraintSet, WorkBudget], bool | None], budget: WorkBudget
) -> InfeasibleError:
    """Build an error that names the conflicting constraints, by the deletion filter (Chinneck and Dravnieks, 1991).

    The filter removes each block of constraints without which the rest are still proven infeasible, and halves the
    block size. `test_feasibility` returns None if its budget ends first.
    """
    for rule in conditions.rules:
        if reason := _find_unreachable_limit(rule, conditions):
            return InfeasibleError(reason)
    names = _name_fields(conditions)
    conflict: list[_Constraint] = [*names, *conditions.rules]
    block_size, is_irreducible = len(conflict), True
    while block_size > 1 and not budget.exhausted:
        block_size, start = (min(block_size, len(conflict)) + 1) // 2, 0
        while start < len(conflict) and not budget.exhausted:
            others = conflict[:start] + conflict[start + block_size :]
            test_budget = budget.allocate_budget(_BUDGET_FRACTION_PER_TEST, _MAX_WORK_PER_TEST)
            is_feasible = test_feasibility(_select_constraints(conditions, others), test_budget)
            if is_feasible is False:
                conflict = others
            else:
                start += block_size
                is_irreducible &= block_size > 1 or is_feasible is True
    labels = [names[entry] if isinstance(entry, str) else _format_rule(entry) for entry in conflict[:_MAX_NAME_COUNT]]
    if len(conflict) > _MAX_NAME_COUNT:
        labels[-1] = f"{len(conflict) - _MAX_NAME_COUNT + 1:,} more constraints"
    *others_labels, last = labels
    if not others_labels:
        return InfeasibleError(f"no set of items meets {last}")
    caveat = "" if is_irreducible and not budget.exhausted else "; the search for a smaller conflict reached its limit"
    return InfeasibleError(f"no set of items meets {', '.join(others_labels)} and {last} together{caveat}")


def _find_unreachable_limit(rule: CheckedRule, conditions: ConstraintSet) -> str | None:
    """Return a message if the available items of some group cannot reach the rule's lower limit, or else None."""
    if rule.at_least.max(initial=0) <= 0:
        return None
    amounts = (rule.amounts if rule.is_count else np.maximum(rule.amounts, 0)) * conditions.available
    if rule.groups is None:
        max_activity = np.array([np.count_nonzero(amounts) if rule.is_count else amounts.sum()])
    else:
        max_activity = np.bincount(rule.groups, amounts, rule.at_least.size)
    is_unreachable = max_activity < rule.at_least * (1 - FEASIBILITY_TOLERANCE)
    if not is_unreachable.any():
        return None
    group = int(is_unreachable.argmax())
    location = "" if rule.groups is None else f" in the group {rule.labels[group]!r}"
    requirement = f"{rule.name} requires at least {rule.at_least[group]:g}{location}"
    return f"{requirement}, but the available items reach only {max_activity[group]:g}"


def _name_fields(conditions: ConstraintSet) -> dict[str, str]:
    """Return a description of each field, other than `rules`, that constrains the assortment."""
    fields = [
        ("capacity", f"a capacity of {conditions.capacity}", conditions.capacity < conditions.available.size),
        ("min_size", f"a minimum size of {conditions.min_size}", conditions.min_size > 0),
        ("forced", format_option("include"), conditions.forced.size > 0),
        ("available", "the availability of items", not conditions.available.all()),
    ]
    return {field: description for field, description, is_set in fields if is_set}


def _select_constraints(conditions: ConstraintSet, constraints: list[_Constraint]) -> ConstraintSet:
    item_count = conditions.available.size
    rules = [entry for entry in constraints if not isinstance(entry, str)]
    fields = {entry: getattr(conditions, entry) for entry in constraints if isinstance(entry, str)}
    return ConstraintSet(item_count, 0, conditions.forced[:0], np.ones(item_count, np.bool_), rules)._replace(**fields)


def _format_rule(rule: CheckedRule) -> str:
    """Format a rule, for example as "rules[0] (at most 120)". Limits that differ by group are omitted."""
    sides = {"at least": rule.at_least, "at most": rule.at_most}
    limits = [
        f"{label} {limit[0]:g}" for label, limit in sides.items() if np.isfinite(limit).all() and np.ptp(limit) == 0
    ]
    if not limits:
        return rule.name
    return f"{rule.name} ({', '.join(limits)}{'' if rule.groups is None else ' each'})"
