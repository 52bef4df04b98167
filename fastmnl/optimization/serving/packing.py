"""The constraints of a `Solver`, packed into one array, because each argument adds to the time of a kernel call."""

from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_force_inline
from fastmnl._jit.intrinsics import Pointer, as_floats, from_bits, make_null_pointer, offset_pointer
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.optimization.constraints.cardinality import NO_INTEGERS, Constraints

_CAPACITY, _MIN_SIZE, _NO_PURCHASE, _CAN_SCREEN, _FIRST_SIZE = range(5)
_FORCED, _GROUP_CAPACITIES, _GROUPS, _EFFECTS, _REVENUE_CODES, _HEADER_WORDS = range(_FIRST_SIZE, _FIRST_SIZE + 6)
"""The header ends with the length of each array."""


class Settings(NamedTuple):
    """The contents of a packed array. Items and groups are those of the catalog."""

    capacity: int
    min_size: int
    no_purchase: float
    forced: Pointer
    forced_count: int
    groups: Pointer
    group_capacities: Pointer
    group_count: int
    effects: Pointer  # null without positions
    can_screen: bool  # whether the optimal set consists of the top scores
    revenue_codes: Pointer  # from `screening.encode_revenues`, or null


def pack_settings(
    constraints: Constraints,
    no_purchase: float,
    effects: FloatArray | None = None,
    revenue_codes: IntArray = NO_INTEGERS,
) -> IntArray:
    """Concatenate a header and the arrays. With `effects`, `constraints` comes from `limit_to_positions`."""
    capacity, min_size, forced, groups, group_capacities = constraints[:5]
    effects = np.empty(0) if effects is None else effects[: max(capacity, 1)]
    arrays = [forced, group_capacities, groups, effects.view(np.int64), revenue_codes]
    header = np.empty(_HEADER_WORDS, np.int64)
    header[_CAPACITY] = capacity
    header[_MIN_SIZE] = min_size
    header.view(np.float64)[_NO_PURCHASE] = no_purchase
    header[_CAN_SCREEN] = not (min_size or forced.size or groups.size or (effects[1:] > effects[:-1]).any())
    header[_FIRST_SIZE:] = [array.size for array in arrays]
    return np.concatenate([header, *arrays])


@jit_force_inline
def unpack_settings(packed: Pointer) -> Settings:
    forced = offset_pointer(packed, _HEADER_WORDS)
    group_capacities = offset_pointer(forced, packed[_FORCED])
    groups = offset_pointer(group_capacities, packed[_GROUP_CAPACITIES])
    effects = offset_pointer(groups, packed[_GROUPS])
    revenue_codes = offset_pointer(effects, packed[_EFFECTS])
    return Settings(
        capacity=packed[_CAPACITY],
        min_size=packed[_MIN_SIZE],
        no_purchase=from_bits(packed[_NO_PURCHASE]),
        forced=forced,
        forced_count=packed[_FORCED],
        groups=groups,
        group_capacities=group_capacities,
        group_count=packed[_GROUP_CAPACITIES],
        effects=as_floats(effects) if packed[_EFFECTS] else make_null_pointer(np.float64),
        can_screen=packed[_CAN_SCREEN] != 0,
        revenue_codes=revenue_codes if packed[_REVENUE_CODES] else make_null_pointer(np.int64),
    )
