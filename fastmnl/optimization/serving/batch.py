"""`Solver.solve_batch`: a kernel solves the rows in parallel, and the router solves those that it declines."""

from itertools import pairwise
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.threads import resolve_thread_count
from fastmnl.io.names import mark_indices
from fastmnl.optimization.batch import Assortments
from fastmnl.optimization.batch_rows import check_offsets, measure_rows
from fastmnl.optimization.batch_search import name_row, store_row
from fastmnl.optimization.mnl.entry_points import PADDING
from fastmnl.optimization.serving.batch_kernel import solve_rows
from fastmnl.optimization.serving.router import Router
from fastmnl.optimization.weights import get_preferences_name


def solve_batch(router: Router, weights: Any, utilities: Any, candidates: Any, offsets: Any) -> Assortments:
    if (weights is None) == (utilities is None):
        raise InputTypeError("give either weights or utilities")
    instance, are_utilities = router.instance, weights is None
    name = get_preferences_name(are_utilities)
    preference_rows = _split_rows(name, utilities if are_utilities else weights, offsets)
    candidate_rows = _split_rows("candidates", candidates, offsets)
    row_count = len(candidate_rows)
    checks.check_same_length(name, len(preference_rows), "candidates", row_count)
    lengths = measure_rows("candidates", candidate_rows)
    width = min(instance.constraints.capacity, int(lengths.max(initial=0)))
    items = np.empty((row_count, width), np.int64)
    rankings = np.empty((0 if instance.effects is None else row_count, width), np.int64)
    revenues = np.full(row_count, np.nan)
    if router.accepts_indices and not instance.rules:
        catalog = (instance.packed, instance.revenues, router.default_mask)
        threads = resolve_thread_count(instance.threads)
        solve_rows(
            catalog, preference_rows, are_utilities, candidate_rows, lengths, (items, rankings, revenues), threads
        )

    upper_bounds, proven, unknown_names = revenues.copy(), np.ones(row_count, np.bool_), {}
    # Converting lists, looking up names and searching are mostly Python, which threads would not speed up.
    for row in np.flatnonzero(np.isnan(revenues)).tolist():
        row_weights, row_utilities = (None, preference_rows[row]) if are_utilities else (preference_rows[row], None)
        with name_row(row):
            best = router.solve(row_weights, None, row_utilities, candidate_rows[row])
        store_row(best, row, items, rankings)
        revenues[row], upper_bounds[row], proven[row] = best.revenue, best.upper_bound, best.proven
        if best.unknown_names:
            unknown_names[row] = best.unknown_names

    names = router.names
    return Assortments(
        mark_indices(items, router.has_collisions),
        revenues,
        *((upper_bounds, proven) if instance.rules or not proven.all() else ()),
        ranking=None if instance.effects is None else mark_indices(rankings, router.has_collisions),
        names=None if names is None else [[names[item] for item in row if item != PADDING] for row in items.tolist()],
        unknown_names=unknown_names,
    )


def _split_rows(name: str, values: Any, offsets: Any) -> list[Any]:
    """Return the rows of `values`, which is a sequence of rows, or their concatenation if there are `offsets`."""
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise InputTypeError(f"{name} is a {type(values).__name__}, but must have one row per request")
    rows = values if isinstance(values, list | tuple) else np.asanyarray(values, order="C")
    if offsets is None:
        return list(rows)
    bounds = check_offsets(offsets).tolist()
    if len(rows) != bounds[-1]:
        raise InputError(f"{name} has {len(rows)} entries, but offsets ends at {bounds[-1]}")
    return [rows[start:stop] for start, stop in pairwise(bounds)]
