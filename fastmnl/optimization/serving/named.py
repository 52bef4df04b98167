"""The `NamedAssortment` of a request for some rows of a catalog."""

from typing import Any

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.data.catalog import Catalog
from fastmnl.optimization.capacity_curve import prepare_capacity_curve
from fastmnl.optimization.named import NamedAssortment
from fastmnl.optimization.problem import Problem
from fastmnl.optimization.ranking import compute_item_probabilities, solve_with_positions
from fastmnl.optimization.stopping_criteria import format_gap_notes


def solve_named_rows(catalog: Catalog, problem: Problem, rows: IntArray, effects: FloatArray | None) -> NamedAssortment:
    """Solve `problem`, whose items are the ascending `rows` of `catalog`."""
    best = solve_with_positions(problem, effects)
    model: Any = problem.model
    return NamedAssortment(
        items=catalog.mark_rows(rows[best.items]),
        revenue=best.revenue,
        names=catalog.get_names_at(rows[best.items]),
        probabilities=compute_item_probabilities(model, best, effects),
        notes=(*catalog.notes, *format_gap_notes(best)),
        dropped_rows=dict(catalog.dropped_rows),
        _columns={"revenue": problem.revenues[best.items], **model.export_columns(best.items)},
        _curve=prepare_capacity_curve(problem, effects, best.items),
        _absolute_gap=best._absolute_gap,
        proven=best.proven,
        searched=best.searched,
        ranking=None if best.ranking is None else catalog.mark_rows(rows[best.ranking]),
    )
