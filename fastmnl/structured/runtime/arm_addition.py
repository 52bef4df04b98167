"""Extend the rewards, names, structure and state of a policy with new arms."""

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.typing import Labels
from fastmnl.io.names import ABSENT, Names
from fastmnl.structured.conic_form import ConicForm, check_problem_size
from fastmnl.structured.constraints import Structure, build_conic_form
from fastmnl.structured.reward_range import RewardRange, to_reward_table
from fastmnl.structured.runtime.state import PolicyState
from fastmnl.structured.structures import MonotoneDemand
from fastmnl.structured.tables import check_rewards


def extend_rewards(old: FloatArray, added: ArrayLike | RewardRange, *, any_amount: bool) -> FloatArray:
    if isinstance(added, RewardRange) != any_amount:
        kind = "a RewardRange" if any_amount else "a table"
        raise InputTypeError(f"rewards must be {kind}, like those of the policy's other arms")
    table = to_reward_table(added)
    if table.shape[1] != old.shape[1]:
        raise InputError(f"rewards has {table.shape[1]} outcomes, but the policy's other arms have {old.shape[1]}")
    return check_rewards(np.concatenate([old, table]))


def extend_names(old: list[str] | None, names: Labels | None, *, added: int) -> list[str] | None:
    if old is None and names is None:
        return None
    if old is None or names is None:
        raise InputTypeError("names must be given if and only if the policy's existing arms have names")
    new = list(Names(names))
    checks.check_same_length("names", len(new), "rewards", added)
    for name, index in zip(new, Names(old).find_indices(new), strict=True):
        if index != ABSENT:
            raise InputError(f"the policy already has an arm {old[index]!r}, so {name!r} cannot be added")
    return old + new


def extend_conic_form(form: ConicForm, old: FloatArray, rewards: FloatArray, structure: Structure | None) -> ConicForm:
    """Build the form of `structure` if given. Otherwise extend monotone demand, or pad the existing constraints."""
    is_binary = rewards.shape[1] == 2
    infers_prices = isinstance(structure, MonotoneDemand) and structure.prices is None
    if is_binary and (infers_prices or (structure is None and is_monotone(form, old))):
        structure = MonotoneDemand(rewards[:, 1])
    if structure is not None or form.is_unconstrained:
        return build_conic_form(structure, rewards)
    check_problem_size(form.bounds.size + form.levels.size, rewards)
    new_cells = [(0, 0), (0, rewards.size - old.size)]
    return form._replace(matrix=np.pad(form.matrix, new_cells), equalities=np.pad(form.equalities, new_cells))


def is_monotone(form: ConicForm, rewards: FloatArray) -> bool:
    """Return whether `form` is monotone demand. Saved policies hold only the rows, which tied prices make ambiguous."""
    prices = rewards[:, 1]
    if form.is_unconstrained or np.unique(prices).size < prices.size:
        return False
    monotone = build_conic_form(MonotoneDemand(prices), rewards)
    return all(np.array_equal(array, other) for array, other in zip(form, monotone, strict=True))


def copy_observations(old: PolicyState, new: PolicyState) -> None:
    """Copy the asks and observations from `old` to `new`. The remaining state is derived from them."""
    old_count = old.arms.size
    new.observed[:old_count] = old.observed
    for name in ("unreported", "first_ask_round", "paused"):
        new.arms[name][:old_count] = old.arms[name]
    for name in ("explorations", "tick", "next_update", "follows_demand", "uses_curve", "epsilon"):
        new.counters[name] = old.counters[name]
