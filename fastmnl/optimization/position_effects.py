"""Validation of `position_effects`, the factors by which the positions of a page multiply their items' weights."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError, InputError
from fastmnl._utils.option_names import format_argument, format_count
from fastmnl.models.logit import fill_probabilities
from fastmnl.optimization.adapter import is_mnl
from fastmnl.optimization.constraints.cardinality import Constraints, resize_constraints
from fastmnl.optimization.mnl.positions import MAX_POSITION_EFFECT
from fastmnl.optimization.weights import check_preferences
lazy from fastmnl.models.mnl import MNL

NO_EFFECTS = np.empty(0)
"""Kernels read empty effects as a problem without positions."""


def check_position_effects(position_effects: ArrayLike) -> FloatArray:
    """Return at least one contiguous float64 effect. The result may alias `position_effects`."""
    effects = checks.check_finite("position_effects", position_effects, minimum=0)
    checks.check_elements(
        "position_effects", effects, effects <= MAX_POSITION_EFFECT, f"at most {MAX_POSITION_EFFECT:g}"
    )
    if not effects.size:
        raise InputError("position_effects is empty, but must hold one effect per position")
    return effects


def require_mnl(model: Any) -> MNL:
    """Return `model` if position effects apply to it."""
    if not is_mnl(model):
        raise InputError(
            f"position_effects needs a multinomial logit (MNL) model, but the model is a {model._get_display_name()}; "
            f"fit with {format_argument('model', 'mnl')}"
        )
    return model


def limit_to_positions(constraints: Constraints, item_count: int, position_count: int) -> Constraints:
    """Return `constraints` with a capacity of at most `position_count`."""
    if constraints.capacity <= position_count:
        return constraints
    reason = f"but position_effects has {format_count(position_count, 'position')}"
    if constraints.min_size > position_count:
        raise InfeasibleError(f"min_size is {constraints.min_size}, {reason}")
    if constraints.forced.size > position_count:
        raise InfeasibleError(f"include holds {constraints.forced.size} items, {reason}")
    return resize_constraints(constraints, item_count, position_count)


def apply_position_effects(
    preferences: NDArray[Any], ranking: IntArray, effects: FloatArray, are_utilities: bool
) -> FloatArray:
    """Return the utility at each position, shape (len(ranking),). Unlike a product of weights, it cannot overflow."""
    if ranking.size > effects.size:
        positions = format_count(effects.size, "position")
        raise InputError(f"items has {ranking.size} entries, but position_effects has {positions}")
    ranked = preferences[ranking].astype(np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (ranked if are_utilities else np.log(ranked)) + np.log(effects[: ranking.size])


def compute_ranking_probabilities(model: Any, ranking: IntArray, effects: FloatArray) -> FloatArray:
    """Return the choice probability of the item at each position, shape (len(ranking),)."""
    mnl = require_mnl(model)
    utilities = apply_position_effects(mnl.preferences, ranking, effects, mnl.are_utilities)
    probabilities = np.empty(ranking.size)
    if math.isnan(fill_probabilities(utilities, np.arange(ranking.size), mnl.outside_weight, True, probabilities)):
        check_preferences(mnl.preferences, mnl.are_utilities)
    return probabilities
