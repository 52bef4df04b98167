"""Convert the constraints and rules to the rows of a `Problem`."""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, SIZE_ROW, Node, Problem, create_root
from fastmnl.optimization.constraints.cardinality import Constraints
from fastmnl.optimization.constraints.rules import FEASIBILITY_TOLERANCE, CheckedRule, round_limits

MAX_ENTRIES = 50_000_000
"""The maximum of item_count * (segment_count + column_count), which bounds the memory use."""
_MAX_UNPACKED_RULE_COUNT = 16


class ConstraintSet(NamedTuple):
    """The validated constraints and rules of one problem."""

    capacity: int
    min_size: int
    forced: IntArray
    available: BoolArray
    rules: list[CheckedRule]


def combine_constraints(
    item_count: int, constraints: Constraints, available: BoolArray, rules: list[CheckedRule]
) -> ConstraintSet:
    """Combine the MNL kernel's `constraints` with `rules`. Group limits become a rule."""
    if constraints.group_capacities.size:
        group_count = constraints.group_capacities.size
        forced_counts = np.bincount(constraints.groups[constraints.forced], minlength=group_count)
        upper = 1.0 * (constraints.group_capacities + forced_counts)
        lower = np.full(group_count, -math.inf)
        is_counted = np.ones(item_count, np.bool_)
        rule = CheckedRule("group_limits", is_counted, constraints.groups, range(group_count), lower, upper)
        rules = [rule, *rules]
    mask = available if available.size else np.ones(item_count, np.bool_)
    return ConstraintSet(constraints.capacity, constraints.min_size, constraints.forced, mask, rules)


def build_problem(
    revenues: FloatArray, weights: FloatArray, shares: FloatArray, conditions: ConstraintSet
) -> tuple[Problem, Node]:
    """Return the problem and its root node. `weights` has shape (segment_count, item_count)."""
    item_count = revenues.size
    columns = _pack_rules(conditions.rules)
    if item_count * (shares.size + len(columns)) > MAX_ENTRIES:
        raise InputError(
            f"{item_count:,} items with {shares.size:,} segments and {len(conditions.rules):,} rules are too many: "
            f"items times (segments + rules) may be at most {MAX_ENTRIES:,}, where consecutive rules that count "
            "disjoint sets of items are one rule"
        )
    rows, amounts, limits, is_gub = _build_columns(columns, conditions)
    problem = Problem(revenues, np.array(weights.T, order="C"), shares.copy(), rows, amounts, limits, is_gub)

    is_free = conditions.available.copy()
    is_free[conditions.forced] = False
    may_drop_any = (problem.limits[LOW] <= 0).all() and amounts.min(initial=0) >= 0
    if may_drop_any and (revenues[conditions.forced] >= 0).all():
        # Presolve: removing an item with no positive revenue or weight lowers no segment's revenue.
        is_free &= (revenues > 0) & weights.any(axis=0)
    return problem, create_root(problem, np.flatnonzero(is_free), conditions.forced)


def build_rows(conditions: ConstraintSet) -> tuple[Problem, Node]:
    """Return the constraints for another model. Unit revenues and weights keep presolve from dropping any item."""
    ones = np.ones(conditions.available.size)
    return build_problem(ones, ones[None], np.ones(1), conditions)


def _pack_rules(rules: list[CheckedRule]) -> list[list[CheckedRule]]:
    """Return the rules of each column. Of many rules, consecutive ones that count disjoint sets share a column."""
    if len(rules) <= _MAX_UNPACKED_RULE_COUNT:
        return [[rule] for rule in rules]
    columns: list[list[CheckedRule]] = []
    is_occupied = None
    for rule in rules:
        is_mask = rule.is_count and rule.groups is None
        if is_mask and is_occupied is not None and not np.count_nonzero(is_occupied & rule.amounts):
            columns[-1].append(rule)
            is_occupied |= rule.amounts
        else:
            columns.append([rule])
            is_occupied = rule.amounts.copy() if is_mask else None
    return columns


def _build_columns(
    columns: list[list[CheckedRule]], conditions: ConstraintSet
) -> tuple[np.ndarray, FloatArray, FloatArray, BoolArray]:
    """Return the fields of a `Problem` from `rows` to `is_gub`. Column 0 is the cardinality constraint."""
    rows = np.zeros((1 + len(columns), conditions.available.size), np.int32)
    amounts = np.ones(rows.shape)
    starts = [0, 1]
    for column, (first, *others) in enumerate(columns, start=1):
        amounts[column] = first.amounts
        rows[column] = starts[-1] if first.groups is None else starts[-1] + first.groups
        for row, rule in enumerate(others, start=starts[-1] + 1):
            (members,) = rule.amounts.nonzero()
            amounts[column][members], rows[column][members] = 1.0, row
        starts.append(starts[-1] + first.at_most.size + len(others))
    lower = np.concatenate([[conditions.min_size or -math.inf], *(rule.at_least for rule in conditions.rules)])
    upper = np.concatenate([[conditions.capacity], *(rule.at_most for rule in conditions.rules)])
    unscaled_limits = np.array([lower, upper], np.float64)
    limits = round_limits(unscaled_limits)

    gub_rows = range(0)
    for column, (first, *_) in enumerate(columns, start=1):
        span = slice(starts[column], starts[column + 1])
        if not first.is_count:
            _scale_column(amounts[column], unscaled_limits[:, span], limits[:, span])
        if limits[HIGH, span].max(initial=-math.inf) == math.inf:
            continue
        if first.groups is not None and (first.amounts == 1).all() and (limits[HIGH, span] < 2).all():
            gub_rows = max(gub_rows, range(span.start, span.stop), key=len)
        limits[HIGH, SIZE_ROW] = min(limits[HIGH, SIZE_ROW], _compute_max_cardinality(amounts[column], limits[:, span]))
    is_gub = np.zeros(starts[-1], np.bool_)
    is_gub[gub_rows] = True
    return np.array(rows.T, order="C"), np.array(amounts.T, order="C"), limits, is_gub


def _scale_column(amounts: FloatArray, unscaled_limits: FloatArray, limits: FloatArray) -> None:
    """Scale `amounts` and the rounded `limits` in place, by a power of two, to coefficients of a magnitude near 1."""
    magnitudes = np.abs(amounts)
    max_magnitude = magnitudes.max(initial=0)
    min_magnitude = magnitudes.min(initial=max_magnitude, where=magnitudes > 0)
    # Integer coefficients have integer totals, so the rounded limits are valid, and tighten the relaxation.
    if (amounts != np.rint(amounts)).any():
        tolerances = FEASIBILITY_TOLERANCE * np.maximum(np.abs(unscaled_limits), min_magnitude)
        limits[LOW], limits[HIGH] = unscaled_limits[LOW] - tolerances[LOW], unscaled_limits[HIGH] + tolerances[HIGH]
    min_magnitude = max(min_magnitude, max_magnitude * FEASIBILITY_TOLERANCE)
    exponent = (math.frexp(max_magnitude)[1] + math.frexp(min_magnitude)[1]) // 2 - 1
    np.ldexp(amounts, -exponent, out=amounts)
    np.ldexp(limits, -exponent, out=limits)


def _compute_max_cardinality(amounts: FloatArray, limits: FloatArray) -> float:
    """Compute the maximum number of items that a column with finite upper `limits` allows."""
    min_magnitude = amounts.min(initial=math.inf)
    if not 0 < min_magnitude < math.inf:
        return math.inf
    if limits.shape[1] == 1:
        return int(np.sort(amounts).cumsum().searchsorted(limits[HIGH, 0], side="right"))
    return np.floor(limits[HIGH] / min_magnitude).sum()
