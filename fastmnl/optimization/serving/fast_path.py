"""The fast path of `optimize` and `Solver`: one compiled call checks the arguments, solves and builds the result."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from fastmnl._jit import python_objects as objects
from fastmnl._jit.decorators import compile_signature, get_unchecked_entry_point, jit_force_inline
from fastmnl._jit.intrinsics import Pointer, allocate_stack, get_address, make_pointer, offset_pointer
from fastmnl._jit.raw_vectors import PYTHON_OBJECT, get_object_address, get_words, read_vector
from fastmnl._utils.checks import IntArray
from fastmnl.optimization.constraints.cardinality import check_constraints
from fastmnl.optimization.position_effects import check_position_effects, limit_to_positions
from fastmnl.optimization.result import Assortment
from fastmnl.optimization.serving.packing import pack_settings, unpack_settings
from fastmnl.optimization.serving.request import (
    MAX_CAPACITY,
    MAX_ITEM_COUNT,
    NOT_SOLVED,
    Memory,
    Request,
    count_request_words,
    is_supported,
    solve_request,
)

RESULT_OBJECTS = np.array([Assortment, np.ndarray, "items", "revenue", "_contributions", "ranking"], object)
"""The types and attribute names of a result. The data of an object array are the addresses of its elements."""
_RESULT_TYPE, _ARRAY_TYPE, _ITEMS, _REVENUE, _CONTRIBUTIONS, _RANKING = range(RESULT_OBJECTS.size)

_STACK_WORDS = 8192
_WORD_BYTES = 8
_SOLUTION_ARRAY_COUNT = 3
_MIN_NOGIL_ITEM_COUNT = 256
"""Fewer items take about a microsecond, which is less than handing the GIL to another thread does."""

# Looked up once, because a small solve takes under a microsecond.
_ARRAY = np.ndarray
_FLOAT = np.dtype(np.float64)


def solve_arrays(revenues: Any, weights: Any, capacity: Any, effects: Any) -> Assortment | None:
    """Solve under a capacity and any position effects. Return None for other arguments than plain, valid ones."""
    if not (
        type(revenues) is type(weights) is _ARRAY and (capacity is None or (type(capacity) is int and capacity >= 0))
    ):
        return None
    if effects is None:
        packed = _pack_capacity(capacity)
    else:
        if type(effects) is list and all(type(effect) is float for effect in effects):
            effects = np.array(effects)
        if not (
            type(effects) is _ARRAY and effects.dtype is _FLOAT and effects.ndim == 1 and effects.size <= MAX_CAPACITY
        ):
            return None
        packed = _pack_capacity(capacity, effects.tobytes())
    return get_request_kernel()(RESULT_OBJECTS, packed, revenues, weights, None, None, None, None)


@lru_cache(maxsize=1024)
def _pack_capacity(capacity: int | None, effect_bytes: bytes | None = None) -> IntArray:
    constraints = check_constraints(MAX_ITEM_COUNT, capacity)
    if effect_bytes is None:
        return pack_settings(constraints, no_purchase=1.0)
    effects = check_position_effects(np.frombuffer(effect_bytes))
    constraints = limit_to_positions(constraints, MAX_ITEM_COUNT, effects.size)
    return pack_settings(constraints, no_purchase=1.0, effects=effects)


@cache
def get_request_kernel() -> Callable[..., Assortment | None]:
    """Return `_solve_request`, compiled. It trusts its first two arguments: `RESULT_OBJECTS` and packed settings."""
    return get_unchecked_entry_point(compile_signature(_solve_request, *[PYTHON_OBJECT] * 8, nogil=False))


def _solve_request(
    result_objects: Any,
    packed: Any,
    catalog_revenues: Any,
    weights: Any,
    utilities: Any,
    available: Any,
    candidates: Any,
    revenues: Any,
) -> Any:
    """Return the optimal `Assortment`, or None if the request is declined."""
    reference = get_object_address(packed)
    settings = unpack_settings(get_words(packed, reference))
    catalog = read_vector(get_object_address(catalog_revenues), reference)
    are_utilities = get_object_address(utilities) != 0
    request = Request(
        preferences=read_vector(get_object_address(utilities) or get_object_address(weights), reference),
        are_utilities=are_utilities,
        available=read_vector(get_object_address(available), reference),
        candidates=read_vector(get_object_address(candidates), reference),
        revenues=read_vector(get_object_address(revenues), reference),
    )
    if (are_utilities and get_object_address(weights)) or not is_supported(settings, catalog, request):
        return objects.return_object(0)

    width = min(settings.capacity, request.preferences.size)
    word_count = _SOLUTION_ARRAY_COUNT * width + count_request_words(settings, request)
    is_on_heap = word_count > _STACK_WORDS
    words = allocate_stack(_STACK_WORDS)
    if is_on_heap:
        words = make_pointer(objects.allocate_bytes(word_count * _WORD_BYTES), np.int64)
        if not get_address(words):
            return objects.return_object(0)
    memory = Memory(
        items=words,
        contributions=offset_pointer(words, width),
        ranking=offset_pointer(words, 2 * width),
        workspace=offset_pointer(words, _SOLUTION_ARRAY_COUNT * width),
    )
    thread_state = objects.release_gil() if request.preferences.size >= _MIN_NOGIL_ITEM_COUNT else 0
    size, revenue = solve_request(settings, catalog, request, memory)
    if thread_state:
        objects.acquire_gil(thread_state)

    result = 0
    if size != NOT_SOLVED:
        constants = get_words(result_objects, reference)
        result = _build_assortment(constants, memory, size, revenue, get_address(settings.effects) != 0)
    if is_on_heap:
        objects.free_bytes(get_address(words))
    return objects.return_object(result)


@jit_force_inline
def _build_assortment(constants: Pointer, memory: Memory, size: int, revenue: float, has_ranking: bool) -> int:
    """Do what `Assortment.__init__` does. `constants` holds the addresses of `RESULT_OBJECTS`."""
    result = objects.create_instance(constants[_RESULT_TYPE])
    array_type = constants[_ARRAY_TYPE]
    contributions = get_address(memory.contributions)
    if (
        result
        and objects.set_attribute(result, constants[_ITEMS], objects.create_index_array(array_type, memory.items, size))
        and objects.set_attribute(result, constants[_REVENUE], objects.create_float(revenue))
        and objects.set_attribute(
            result, constants[_CONTRIBUTIONS], objects.create_bytes(contributions, size * _WORD_BYTES)
        )
        and (
            not has_ranking
            or objects.set_attribute(
                result, constants[_RANKING], objects.create_index_array(array_type, memory.ranking, size)
            )
        )
    ):
        return result
    objects.release_reference(result)
    return 0
