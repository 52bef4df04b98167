"""Branching: on an item, or spatially on a segment's revenue or total weight."""

import math
from enum import Enum

import numpy as np

from fastmnl.optimization.branch_and_bound.lagrangian import RelaxedSolution
from fastmnl.optimization.branch_and_bound.options import BRANCHING
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, Node, Problem, create_child

MIN_FRACTIONALITY = 1e-6


class BranchType(Enum):
    ITEM = 0
    BOX = 1


class Brancher:
    """Choose the branching type by its recent progress, because either type can be 100 times faster than the other."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._progress = dict.fromkeys(BranchType, 0.0)
        self._decision_count = 0

    def record_progress(self, branch_type: BranchType, closed_fraction: float) -> None:
        """Record the fraction of its parent's gap that a child closed. The log scale penalizes a child with no
        progress.
        """
        progress = math.log(closed_fraction + BRANCHING.progress_offset)
        self._progress[branch_type] += BRANCHING.smoothing_factor * (progress - self._progress[branch_type])

    def branch(self, node: Node, relaxed: RelaxedSolution, cutoff: float) -> tuple[BranchType | None, list[Node]]:
        """Return the branching type (None if only item branching applied) and the child nodes."""
        problem = self._problem
        weights = problem.weights[node.free]
        total_weight = node.total_weight + relaxed.fractions @ weights
        revenues = (node.numerator + (relaxed.fractions * problem.revenues[node.free]) @ weights) / total_weight
        envelope_error = problem.shares * (relaxed.revenues - revenues)
        branch_type = None
        is_loose = envelope_error.sum() > BRANCHING.min_envelope_fraction * (relaxed.bound - cutoff)
        if problem.shares.size > 1 and is_loose:
            branch_type = self._choose_type()
        if branch_type is BranchType.BOX:
            segment = int(envelope_error.argmax())
            return branch_type, _branch_on_box(problem, node, segment, revenues[segment], total_weight[segment])
        fractionality = np.minimum(relaxed.fractions, 1 - relaxed.fractions) + MIN_FRACTIONALITY
        influence = weights @ (problem.shares / total_weight) + np.finfo(float).tiny / MIN_FRACTIONALITY
        return branch_type, branch_on_item(problem, node, int((fractionality * influence).argmax()))

    def _choose_type(self) -> BranchType:
        self._decision_count += 1
        best, other = sorted(BranchType, key=lambda branch_type: -self._progress[branch_type])
        return other if self._decision_count % BRANCHING.exploration_period == 0 else best


def _branch_on_box(problem: Problem, node: Node, segment: int, revenue: float, total_weight: float) -> list[Node]:
    """Split the box of `segment` halfway between its center and the relaxation's solution."""
    lower, upper = (create_child(problem, node, node.free, node.free[:0]) for _ in range(2))
    low_revenue, high_revenue = node.revenue_range[:, segment]
    low_weight, high_weight = node.weight_range[:, segment]
    if high_revenue - low_revenue > BRANCHING.max_aspect_ratio * abs(high_revenue) * (1 - low_weight / high_weight):
        middle = (low_revenue + high_revenue) / 2
        branch_point = (middle + np.clip(revenue, low_revenue, high_revenue)) / 2
        lower.revenue_range[HIGH, segment] = upper.revenue_range[LOW, segment] = branch_point
    else:
        middle = math.sqrt(low_weight * high_weight)
        branch_point = math.sqrt(middle * np.clip(total_weight, low_weight, high_weight))
        lower.weight_range[HIGH, segment] = upper.weight_range[LOW, segment] = branch_point
    return [lower, upper]


def branch_on_item(problem: Problem, node: Node, index: int) -> list[Node]:
    """Branch on the free item at `index`, with symmetry breaking.

    Symmetric items differ at most in revenue. Some optimal set takes them in order of revenue and then of index, so
    including the item includes those that precede it, and excluding it excludes those that follow it.
    """
    free = node.free
    item = free[index]
    is_symmetric = problem.weights[free, 0] == problem.weights[item, 0]
    symmetric = free[is_symmetric]
    same_weights = (problem.weights[symmetric] == problem.weights[item]).all(axis=1)
    same_rows = problem.rows[symmetric] == problem.rows[item]
    same_coefficients = problem.coefficients[symmetric] == problem.coefficients[item]
    is_symmetric[is_symmetric] = same_weights & (same_rows & same_coefficients).all(axis=1)
    revenues = problem.revenues[free]
    precedes = (revenues > revenues[index]) | ((revenues == revenues[index]) & (free < item))
    offered = (is_symmetric & precedes) | (free == item)
    excluded = is_symmetric & ~precedes
    down_child = create_child(problem, node, free[~excluded], free[:0])
    up_child = create_child(problem, node, free[~offered], free[offered])
    return [down_child, up_child]
