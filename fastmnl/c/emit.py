"""The functions of fastmnl.h. `python -m fastmnl.c.emit FILE` compiles them to an object file."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numba import types

from fastmnl._jit.decorators import jit_subroutine
from fastmnl._jit.intrinsics import Pointer, get_address, make_pointer, offset_pointer
from fastmnl._jit.object_file import compile_object
from fastmnl.optimization.mnl.constrained import RawConstraints, count_constrained_workspace_words, solve_constrained
from fastmnl.optimization.mnl.positions import count_page_words_compiled
from fastmnl.optimization.mnl.standalone import (
    BAD_ARGUMENT,
    BAD_EFFECT,
    OK,
    Positions,
    are_effects_valid,
    count_workspace_words,
    make_no_positions,
    solve_capacity_only,
)

_MAX_ITEMS = 2**40
_WORD_BYTES = 8
_DOUBLES = types.CPointer(types.float64)
_WORDS = types.CPointer(types.int64)


def fastmnl_workspace_bytes(item_count: int, capacity: int) -> int:
    """Return the size of the workspace in bytes, or 0 if an argument is out of range."""
    if not _are_sizes_valid(item_count, capacity, group_count=0):
        return 0
    return _WORD_BYTES * count_workspace_words(item_count, capacity, group_count=0)


def fastmnl_constrained_workspace_bytes(item_count: int, capacity: int, group_count: int) -> int:
    """Return the size of the workspace in bytes, or 0 if an argument is out of range."""
    if not _are_sizes_valid(item_count, capacity, group_count):
        return 0
    return _WORD_BYTES * count_constrained_workspace_words(item_count, capacity, group_count)


def fastmnl_ranking_workspace_bytes(item_count: int, position_count: int, group_count: int) -> int:
    """Return the size of the workspace in bytes, or 0 if an argument is out of range."""
    if not _are_sizes_valid(item_count, position_count, group_count):
        return 0
    capacity = min(item_count, position_count)
    solver_words = count_constrained_workspace_words(item_count, capacity, group_count)
    return _WORD_BYTES * (capacity + solver_words + count_page_words_compiled(capacity))


def fastmnl_optimize(
    revenues: Pointer,
    weights: Pointer,
    item_count: int,
    capacity: int,
    workspace: Pointer,
    items: Pointer,
    size: Pointer,
    revenue: Pointer,
) -> int:
    """Validate the pointers and sizes, solve, and return a status. `items`, `size` and `revenue` are outputs."""
    has_outputs = _clear_outputs(size, revenue)
    if not (has_outputs and _are_arrays_valid(revenues, weights, item_count, capacity, workspace, items)):
        return BAD_ARGUMENT
    if item_count == 0:
        return OK
    return _write_outputs(solve_capacity_only(revenues, weights, item_count, capacity, workspace, items), size, revenue)


def fastmnl_optimize_constrained(
    revenues: Pointer,
    weights: Pointer,
    item_count: int,
    capacity: int,
    constraints: Pointer,
    workspace: Pointer,
    items: Pointer,
    size: Pointer,
    revenue: Pointer,
) -> int:
    """Run `fastmnl_optimize` under `constraints`, a pointer to a struct whose fields are one word each."""
    has_outputs = _clear_outputs(size, revenue)
    if not (has_outputs and _are_arrays_valid(revenues, weights, item_count, capacity, workspace, items)):
        return BAD_ARGUMENT
    if not (_is_valid_pointer(constraints) and _is_valid_pointer(workspace)):
        return BAD_ARGUMENT
    fields = _read_constraints(constraints)
    if not _are_constraints_valid(fields, item_count, capacity):
        return BAD_ARGUMENT
    solution = solve_constrained(revenues, weights, item_count, capacity, fields, make_no_positions(), workspace, items)
    return _write_outputs(solution, size, revenue)


def fastmnl_optimize_ranking(
    revenues: Pointer,
    weights: Pointer,
    item_count: int,
    effects: Pointer,
    position_count: int,
    constraints: Pointer,
    workspace: Pointer,
    ranking: Pointer,
    size: Pointer,
    revenue: Pointer,
) -> int:
    """Run `fastmnl_optimize_constrained` under the position `effects`. `constraints` may be null."""
    has_outputs = _clear_outputs(size, revenue)
    if not (has_outputs and _are_arrays_valid(revenues, weights, item_count, position_count, workspace, ranking)):
        return BAD_ARGUMENT
    if not (_is_valid_pointer(effects) and _is_valid_pointer(workspace)) or get_address(constraints) % _WORD_BYTES:
        return BAD_ARGUMENT
    fields = _read_constraints(constraints)
    if not _are_constraints_valid(fields, item_count, position_count):
        return BAD_ARGUMENT
    if not are_effects_valid(effects, position_count):
        return BAD_EFFECT
    # The ascending items, which this function does not return, occupy the start of the workspace.
    capacity = min(item_count, position_count)
    solver_space = offset_pointer(workspace, capacity)
    positions = Positions(effects, ranking)
    solution = solve_constrained(revenues, weights, item_count, capacity, fields, positions, solver_space, workspace)
    return _write_outputs(solution, size, revenue)


@jit_subroutine
def _read_constraints(constraints: Pointer) -> RawConstraints:
    """Read a `struct fastmnl_constraints`. A null pointer sets no constraint."""

    def read_field(index: int) -> int:
        return constraints[index] if get_address(constraints) else 0

    return RawConstraints(
        available=make_pointer(read_field(0), np.uint8),
        include=make_pointer(read_field(1), np.int64),
        include_count=read_field(2),
        groups=make_pointer(read_field(3), np.int64),
        group_limits=make_pointer(read_field(4), np.int64),
        group_count=read_field(5),
        min_size=read_field(6),
    )


@jit_subroutine
def _are_sizes_valid(item_count: int, capacity: int, group_count: int) -> bool:
    return 0 <= item_count <= _MAX_ITEMS and capacity >= 0 and 0 <= group_count <= _MAX_ITEMS


@jit_subroutine
def _is_valid_pointer(pointer: Pointer) -> bool:
    return get_address(pointer) != 0 and get_address(pointer) % _WORD_BYTES == 0


@jit_subroutine
def _clear_outputs(size: Pointer, revenue: Pointer) -> bool:
    """Set each non-null output to 0. Return whether both pointers are valid."""
    if get_address(size):
        size[0] = 0
    if get_address(revenue):
        revenue[0] = 0.0
    return _is_valid_pointer(size) and _is_valid_pointer(revenue)


@jit_subroutine
def _are_arrays_valid(
    revenues: Pointer, weights: Pointer, item_count: int, capacity: int, workspace: Pointer, items: Pointer
) -> bool:
    """Return whether the sizes and the pointers are valid. An empty array may be null."""
    has_inputs = _is_valid_pointer(revenues) and _is_valid_pointer(weights) and _is_valid_pointer(workspace)
    has_output = capacity == 0 or _is_valid_pointer(items)
    return _are_sizes_valid(item_count, capacity, group_count=0) and (item_count == 0 or (has_inputs and has_output))


@jit_subroutine
def _are_constraints_valid(fields: RawConstraints, item_count: int, capacity: int) -> bool:
    if (
        fields.min_size < 0
        or fields.include_count < 0
        or not _are_sizes_valid(item_count, capacity, fields.group_count)
    ):
        return False
    if fields.include_count and not _is_valid_pointer(fields.include):
        return False
    if fields.group_count:
        return _is_valid_pointer(fields.groups) and _is_valid_pointer(fields.group_limits)
    return item_count == 0 or get_address(fields.groups) == 0


@jit_subroutine
def _write_outputs(solution: tuple[int, int, float], size: Pointer, revenue: Pointer) -> int:
    status, best_size, best_revenue = solution
    if status == OK:
        size[0] = best_size
        revenue[0] = best_revenue
    return status


_CATALOG = (_DOUBLES, _DOUBLES, types.int64, types.int64)
_WORKSPACE_AND_OUTPUTS = (_WORDS, _WORDS, _WORDS, _DOUBLES)
_EXPORTS: dict[str, tuple[Any, Any]] = {
    "fastmnl_workspace_bytes": (fastmnl_workspace_bytes, types.uintp(types.int64, types.int64)),
    "fastmnl_constrained_workspace_bytes": (fastmnl_constrained_workspace_bytes, types.uintp(*[types.int64] * 3)),
    "fastmnl_optimize": (fastmnl_optimize, types.intc(*_CATALOG, *_WORKSPACE_AND_OUTPUTS)),
    "fastmnl_optimize_constrained": (
        fastmnl_optimize_constrained,
        types.intc(*_CATALOG, _WORDS, *_WORKSPACE_AND_OUTPUTS),
    ),
    "fastmnl_ranking_workspace_bytes": (fastmnl_ranking_workspace_bytes, types.uintp(*[types.int64] * 3)),
    "fastmnl_optimize_ranking": (
        fastmnl_optimize_ranking,
        types.intc(_DOUBLES, _DOUBLES, types.int64, _DOUBLES, types.int64, _WORDS, *_WORKSPACE_AND_OUTPUTS),
    ),
}
"""Each C symbol, with its function and signature."""

if __name__ == "__main__":
    for symbol, (function, _) in _EXPORTS.items():
        function.__name__ = symbol  # compile_object exports a function under this name
    Path(sys.argv[1]).write_bytes(compile_object(dict(_EXPORTS.values())))
