"""Solve the rows of a batch that the kernel leaves: extreme or infeasible rows, and those that violate a rule."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import FastmnlError, InputError
from fastmnl.models.mnl import MNL
from fastmnl.optimization.batch_rows import Batch, has_rows, is_nested
from fastmnl.optimization.constraints.rules import CheckedRule, Rule, as_rule_list, check_rules
from fastmnl.optimization.mnl.entry_points import PADDING
from fastmnl.optimization.problem import OptimizeArguments, check_problem
from fastmnl.optimization.ranking import solve_with_positions
from fastmnl.optimization.result import Assortment
from fastmnl.optimization.subproblem import is_satisfied


def solve_remaining_rows(
    batch: Batch, arguments: OptimizeArguments, labels: Any, items: IntArray, rankings: Any, revenues: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """Update the kernel's `items`, `revenues` and any `rankings` in place. Return `upper_bound` and `proven`.

    `labels` is None, or a Series or frame whose index has the items. A row that the kernel left has a revenue of NaN.
    """
    rules_by_row = _split_rules(batch, arguments.rules, labels)
    upper_bounds, proven = revenues.copy(), np.ones(revenues.size, np.bool_)

    def solve_row(row: int) -> None:
        row_revenues = batch.get_row(batch.revenues, row)
        no_purchase = float(batch.no_purchase[row % len(batch.no_purchase), 0])
        model = MNL(batch.get_row(batch.preferences, row), batch.are_utilities, no_purchase_weight=no_purchase)
        row_arguments = arguments._replace(
            capacity=int(batch.capacities[row]) if batch.capacities.size else arguments.capacity,
            groups=batch.get_row(arguments.groups, row),
            available=batch.get_row(batch.available, row) if batch.available.size else None,
            rules=None,
        )
        with name_row(row):
            problem = check_problem(row_revenues, model, row_arguments)._replace(rules=rules_by_row[row])
            result = solve_with_positions(problem, batch.effects)
        store_row(result, row, items, rankings)
        revenues[row], upper_bounds[row], proven[row] = result.revenue, result.upper_bound, result.proven

    is_open = np.isnan(revenues)
    if arguments.rules is not None:
        for row in np.flatnonzero(~is_open).tolist():
            offered = items[row][items[row] != PADDING]
            is_open[row] = not all(is_satisfied(rule, offered) for rule in rules_by_row[row])
    # The search is mostly Python, which threads would not speed up.
    for row in np.flatnonzero(is_open).tolist():
        solve_row(row)
    return upper_bounds, proven


def store_row(result: Assortment, row: int, items: IntArray, rankings: Any) -> None:
    """Copy the items and any ranking of `result` to that row of the padded matrices."""
    for matrix, values in ((items, result.items), (rankings, result.ranking)):
        if values is not None:
            matrix[row] = PADDING
            matrix[row, : values.size] = values


def _split_rules(batch: Batch, rules: Any, labels: Any) -> list[list[CheckedRule]]:
    """Return the validated rules of each row."""
    count = batch.customer_count
    if rules is not None and not isinstance(rules, Rule | str) and hasattr(rules, "__iter__"):
        rules = list(rules)
    if is_nested(rules):
        if len(rules) != count:
            raise InputError(f"rules has {len(rules)} lists, but there are {count} customers")
        rule_lists = [as_rule_list(row_rules) for row_rules in rules]
    else:
        shared = as_rule_list(rules)
        matrices: list[Any] = [values for rule in shared for values in (rule.amounts, rule.per) if has_rows(values)]
        for values in matrices:
            if len(values) != count:
                raise InputError(
                    f"the amounts or per of a rule has {len(values)} rows, but there are {count} customers"
                )
        if not matrices and not (shared and batch.offsets.size):
            return [check_rules(shared, range(batch.preferences.shape[1]) if labels is None else labels)] * count
        rule_lists = [shared] * count

    def check_row_rules(row: int) -> list[CheckedRule]:
        row_rules = [
            replace(rule, amounts=batch.get_row(rule.amounts, row), per=batch.get_row(rule.per, row))
            for rule in rule_lists[row]
        ]
        with name_row(row):
            return check_rules(row_rules, batch.get_row(batch.revenues, row) if labels is None else labels)

    return [*map(check_row_rules, range(count))]


@contextmanager
def name_row(row: int) -> Iterator[None]:
    try:
        yield
    except FastmnlError as error:
        raise type(error)(f"row {row}: {error}") from None
