"""Restrict a problem to a subset of its items, in time proportional to the subset."""

from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import IntArray
from fastmnl.optimization.constraints.cardinality import Constraints, check_constraints
from fastmnl.optimization.constraints.rules import CheckedRule


def restrict_constraints(constraints: Constraints, items: IntArray) -> Constraints:
    """Return the constraints on `items`, which are distinct and contain the forced items."""
    forced = np.flatnonzero(np.isin(items, constraints.forced)) if constraints.forced.size else None
    groups = limits = None
    if constraints.groups.size:
        labels, groups = np.unique(constraints.groups[items], return_inverse=True)
        limits = constraints.group_capacities[labels]
        if forced is not None:
            limits += np.bincount(groups[forced], minlength=labels.size)
    return check_constraints(items.size, constraints.capacity, constraints.min_size, forced, groups, limits)


class RestrictableRule(NamedTuple):
    """A rule, with the groups that an empty set would violate. They stay in every restriction."""

    rule: CheckedRule
    required_groups: IntArray

    @classmethod
    def from_rule(cls, rule: CheckedRule) -> RestrictableRule:
        return cls(rule, np.flatnonzero((rule.at_least > 0) | (rule.at_most < 0)))

    def restrict_items(self, items: IntArray) -> CheckedRule:
        rule = self.rule
        if rule.groups is None:
            return rule._replace(amounts=rule.amounts[items])
        kept, groups = np.unique(np.concatenate([rule.groups[items], self.required_groups]), return_inverse=True)
        return rule._replace(
            amounts=rule.amounts[items],
            groups=groups[: items.size],
            labels=[rule.labels[group] for group in kept.tolist()],
            at_least=rule.at_least[kept],
            at_most=rule.at_most[kept],
        )


def is_satisfied(rule: CheckedRule, items: IntArray | slice = slice(None)) -> bool:
    """Test `rule` on the set `items`, without a tolerance: the search decides the borderline cases."""
    amounts = rule.amounts[items]
    totals = amounts.sum() if rule.groups is None else np.bincount(rule.groups[items], amounts, rule.at_most.size)
    return bool(((rule.at_least <= totals) & (totals <= rule.at_most)).all())
