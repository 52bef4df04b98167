"""Solve many requests with candidates in parallel. The kernel reads each row in place, whatever its dtype."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from fastmnl._jit.decorators import compile_signature, get_unchecked_entry_point
from fastmnl._jit.intrinsics import as_floats, offset_pointer
from fastmnl._jit.raw_vectors import PYTHON_OBJECT, get_object_address, get_words, read_vector
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.threads import run_in_chunks
from fastmnl.optimization.mnl.entry_points import PADDING
from fastmnl.optimization.serving.packing import unpack_settings
from fastmnl.optimization.serving.request import (
    NOT_SOLVED,
    Memory,
    Request,
    count_request_words,
    count_workspace_words,
    is_supported,
    solve_request,
)

_CANDIDATES_PER_CHUNK = 2**16
_MIN_ROW_COST = 200
"""The fixed cost of a row, expressed as a number of candidates."""


def solve_rows(
    catalog: tuple[IntArray, FloatArray, BoolArray | None],
    preferences: list[Any],
    are_utilities: bool,
    candidates: list[Any],
    lengths: IntArray,
    outputs: tuple[IntArray, IntArray, FloatArray],
    threads: int,
) -> None:
    """Fill the items and rankings, which are padded matrices, and the revenues. A declined row has a NaN revenue.

    `catalog` holds the packed settings, the revenues and the availability mask. `lengths` are those of `candidates`.
    """
    items, rankings, best_revenues = outputs
    row_count, width = items.shape
    word_count = width + count_workspace_words(int(lengths.max(initial=0)))
    # The data of an object array are the addresses of its elements.
    rows = [np.fromiter(values, object, row_count) for values in (preferences, candidates)]
    arrays = (*catalog, *rows, items.ravel(), rankings.ravel(), best_revenues)
    kernel = get_rows_kernel()

    def solve_chunk(start: int, stop: int) -> None:
        kernel(*arrays, np.empty(word_count, np.int64), int(are_utilities), width, start, stop)

    row_cost = _MIN_ROW_COST + int(lengths.sum()) // max(row_count, 1)
    run_in_chunks(solve_chunk, row_count, max(1, _CANDIDATES_PER_CHUNK // row_cost), threads)


@cache
def get_rows_kernel() -> Callable[..., None]:
    return get_unchecked_entry_point(compile_signature(_solve_rows, *[PYTHON_OBJECT] * 9, *[types.int64] * 4))


def _solve_rows(
    packed: Any,
    catalog_revenues: Any,
    available: Any,
    preference_rows: Any,
    candidate_rows: Any,
    items: Any,
    rankings: Any,
    best_revenues: Any,
    workspace: Any,
    are_utilities: int,
    width: int,
    start: int,
    stop: int,
) -> None:
    """Solve the rows in range(start, stop). `rankings` is empty without positions."""
    reference = get_object_address(packed)
    settings = unpack_settings(get_words(packed, reference))
    revenues = read_vector(get_object_address(catalog_revenues), reference)
    ranking_count = read_vector(get_object_address(rankings), reference).size
    word_count = read_vector(get_object_address(workspace), reference).size
    for row in range(start, stop):
        request = Request(
            preferences=read_vector(get_words(preference_rows, reference)[row], reference),
            are_utilities=are_utilities != 0,
            available=read_vector(get_object_address(available), reference),
            candidates=read_vector(get_words(candidate_rows, reference)[row], reference),
            revenues=read_vector(0, reference),
        )
        memory = Memory(
            items=offset_pointer(get_words(items, reference), row * width),
            contributions=get_words(workspace, reference),
            ranking=offset_pointer(get_words(rankings, reference), row * width),
            workspace=offset_pointer(get_words(workspace, reference), width),
        )
        size, revenue = NOT_SOLVED, 0.0
        if (
            is_supported(settings, revenues, request)
            and min(settings.capacity, request.preferences.size) <= width
            and width + count_request_words(settings, request) <= word_count
        ):
            size, revenue = solve_request(settings, revenues, request, memory)
        as_floats(get_words(best_revenues, reference))[row] = np.nan if size == NOT_SOLVED else revenue
        for index in range(max(size, 0), width):
            memory.items[index] = PADDING
            if ranking_count:
                memory.ranking[index] = PADDING
