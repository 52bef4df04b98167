"""The overload of `optimize` for users' `numba.njit` code, which raises built-in exception types."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastmnl._jit.decorators import jit_kernel, jit_subroutine, register_njit_overload
from fastmnl._jit.intrinsics import get_pointer, make_null_pointer
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.mnl.constrained import RawConstraints, count_constrained_workspace_words, solve_constrained
from fastmnl.optimization.mnl.positions import count_page_words_compiled
from fastmnl.optimization.mnl.standalone import (
    BAD_EFFECT,
    BAD_GROUP,
    BAD_INCLUDE,
    BAD_REVENUE,
    BAD_WEIGHT,
    INFEASIBLE,
    Positions,
    are_effects_valid,
    make_no_positions,
)

_EMPTY_MASK = np.empty(0, np.bool_)
_NO_FLOATS = np.empty(0)
_NO_INTEGERS = np.empty(0, np.int64)
_MAX_EXTRA_GROUPS = 1_000_000
"""With a scalar `group_limits`, a group label may exceed the item count by at most this much."""


class CompiledAssortment(NamedTuple):
    """The result of `optimize` inside `numba.njit` code."""

    items: IntArray
    revenue: float


class CompiledRanking(NamedTuple):
    """The result of `optimize` with `position_effects` inside `numba.njit` code."""

    items: IntArray
    revenue: float
    ranking: IntArray


@jit_kernel
def _build_assortment(items: IntArray, revenue: float, ranking: IntArray) -> CompiledAssortment:
    return CompiledAssortment(items, revenue)


def register_optimize_overload[Function: Callable[..., Any]](optimize: Function) -> Function:
    """Let `numba.njit` code call `optimize` with weights, position effects, and cardinality and group constraints."""
    register_njit_overload(optimize, _implement_optimize)
    return optimize


def _implement_optimize(
    revenues: Any,
    weights: Any,
    capacity: Any = None,
    min_size: Any = 0,
    include: Any = None,
    available: Any = None,
    groups: Any = None,
    group_limits: Any = None,
    position_effects: Any = None,
) -> Callable[..., Any]:
    """Return the implementation that Numba compiles for these argument types."""
    _check_types(revenues, weights, include, available, groups, group_limits, position_effects)
    build_result: Any = CompiledRanking if _is_given(position_effects) else _build_assortment
    has_scalar_limit = isinstance(group_limits, types.Integer)

    def optimize(
        revenues: Any,
        weights: Any,
        capacity: Any = None,
        min_size: Any = 0,
        include: Any = None,
        available: Any = None,
        groups: Any = None,
        group_limits: Any = None,
        position_effects: Any = None,
    ) -> Any:
        item_count = len(revenues)
        if len(weights) != item_count:
            raise ValueError(f"weights has {len(weights)} entries, but revenues has {item_count}")
        if min_size < 0 or min_size != int(min_size):
            raise ValueError("min_size must be a nonnegative integer")
        max_size = item_count
        if capacity is not None:
            if capacity < 0 or capacity != int(capacity):
                raise ValueError("capacity must be a nonnegative integer")
            max_size = min(int(capacity), item_count)
        float_revenues = np.ascontiguousarray(np.asarray(revenues, np.float64))
        float_weights = np.ascontiguousarray(np.asarray(weights, np.float64))

        # Numba compiles only the branches that the types of the arguments allow.
        if available is None:
            mask = _EMPTY_MASK
        else:
            mask = np.ascontiguousarray(np.asarray(available))
            if mask.size != item_count:
                raise ValueError(f"available has {mask.size} entries, but revenues has {item_count}")
        forced = _NO_INTEGERS if include is None else np.ascontiguousarray(np.asarray(include, np.int64))
        if groups is None:
            labels = _NO_INTEGERS
            limits = _NO_INTEGERS
        else:
            labels = np.ascontiguousarray(np.asarray(groups, np.int64))
            if labels.size != item_count:
                raise ValueError(f"groups has {labels.size} entries, but revenues has {item_count}")
            if has_scalar_limit:
                group_count = max(int(labels.max()), 0) + 1 if item_count else 0
                if not 0 <= group_count <= item_count + _MAX_EXTRA_GROUPS:
                    raise ValueError("groups must hold indices from 0, with no large gaps")
                limits = np.full(group_count, group_limits, np.int64)
            else:
                limits = np.ascontiguousarray(np.asarray(group_limits, np.int64))
            if item_count and not limits.size:
                raise ValueError("group_limits is empty")

        if position_effects is None:
            effects = _NO_FLOATS
        else:
            effects = np.ascontiguousarray(np.asarray(position_effects, np.float64))
            if not effects.size:
                raise ValueError("position_effects is empty, but must hold one effect per position")
            max_size = min(max_size, effects.size)

        word_count = count_constrained_workspace_words(item_count, max_size, limits.size)
        workspace = np.empty(word_count + (count_page_words_compiled(max_size) if effects.size else 0), np.int64)
        output = np.empty((2 if effects.size else 1, max_size), np.int64)
        status, size, revenue = _solve_constrained_arrays(
            float_revenues, float_weights, int(min_size), mask, forced, labels, limits, effects, workspace, output
        )
        if status == BAD_EFFECT:
            raise ValueError("position_effects must be from 0 to 1e9, and above 0 if required weights are extreme")
        if status == BAD_REVENUE:
            raise ValueError(f"revenues[{size}] must be a finite number")
        if status == BAD_WEIGHT:
            raise ValueError(f"weights[{size}] must be a finite number, at least 0")
        if status == BAD_INCLUDE:
            raise ValueError("include must hold distinct item indices")
        if status == BAD_GROUP:
            raise ValueError("groups must be indices into group_limits, and the limits at least 0")
        if status == INFEASIBLE:
            raise ValueError("no set satisfies capacity, min_size, include, available and group_limits together")
        return build_result(output[0, :size], revenue, output[-1, :size])

    return optimize


def _check_types(
    revenues: Any, weights: Any, include: Any, available: Any, groups: Any, group_limits: Any, effects: Any
) -> None:
    arrays = (revenues, weights, include, available, groups, group_limits, effects)
    if any(getattr(type_, "ndim", 1) != 1 for type_ in arrays):
        raise TypeError("each array must be 1-D")
    if _is_given(available) and not isinstance(getattr(available, "dtype", None), types.Boolean):
        raise TypeError("available must be an array of booleans")
    for name, type_ in (("include", include), ("groups", groups), ("group_limits", group_limits)):
        if _is_given(type_) and not isinstance(getattr(type_, "dtype", type_), types.Integer):
            raise TypeError(f"{name} must hold integers")
    if _is_given(groups) != _is_given(group_limits):
        raise TypeError("groups and group_limits must be given together, but only one was")


def _is_given(type_: Any) -> bool:
    return not (type_ is None or isinstance(type_, types.NoneType | types.Omitted))


@jit_subroutine
def _solve_constrained_arrays(
    revenues: FloatArray,
    weights: FloatArray,
    min_size: int,
    available: BoolArray,
    include: IntArray,
    groups: IntArray,
    group_limits: IntArray,
    effects: FloatArray,
    workspace: IntArray,
    output: IntArray,
) -> tuple[int, int, float]:
    """Call `solve_constrained` on arrays. Passing them as arguments keeps them alive during the call.

    `output` has one row for the items, and with `effects` another for the ranking.
    """
    positions = make_no_positions()
    if effects.size:
        if not are_effects_valid(get_pointer(effects), effects.size):
            return BAD_EFFECT, 0, 0.0
        positions = Positions(get_pointer(effects), get_pointer(output[1]))
    constraints = RawConstraints(
        available=get_pointer(available) if available.size else make_null_pointer(np.uint8),
        include=get_pointer(include),
        include_count=include.size,
        groups=get_pointer(groups),
        group_limits=get_pointer(group_limits),
        group_count=group_limits.size,
        min_size=min_size,
    )
    return solve_constrained(
        get_pointer(revenues),
        get_pointer(weights),
        revenues.size,
        output.shape[1],
        constraints,
        positions,
        get_pointer(workspace),
        get_pointer(output),
    )
