"""Read the arms of a bandit from a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress
from operator import and_
from typing import Any, Literal, overload

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.diagnostics import SummaryRowsWarning
from fastmnl._utils.errors import InputError, TableError, warn_caller
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import TableSource
from fastmnl.data.schema import SchemaSource, merge_read_options
from fastmnl.data.summary_rows import drop_summary_rows
from fastmnl.io.columns import Column, as_column_names, make_named_column
from fastmnl.io.names import ABSENT, Names
from fastmnl.io.table import Table, read_table
from fastmnl.structured import structures
from fastmnl.structured.policies.base import Policy
from fastmnl.structured.reward_range import RewardRange, to_reward_table
from fastmnl.structured.structures import Structure
from fastmnl.structured.tables import MAX_CELLS

ARM = Column(("arm", "item"))
_REWARD = Column(("reward", "revenue", "price"))
_PROBABILITY = Column(("probability",))
_POSITION = Column(("position", "price"))
_PRICE = Column(("price",))
_LIMIT = Column(("limit",))


@dataclass(frozen=True, eq=False, repr=False)
class Arms[Rewards: FloatArray | RewardRange = FloatArray | RewardRange]:
    """The arms of a bandit, as returned by `read_arms`.

    Attributes
    ----------
    names : the name of each arm.
    rewards : array, shape (arm_count, outcome_count), the reward of each outcome; with `any_amount`, a `RewardRange`.
    structure : the declared structure.
    probabilities : array, shape (arm_count, outcome_count), if the table has a probability column.

    Examples
    --------
    >>> arms = structured.read_arms({"arm": ["low", "high"], "price": [4, 6], "probability": [0.5, 0.25]})
    >>> arms.rewards.tolist(), arms.probabilities.tolist()
    ([[0.0, 4.0], [0.0, 6.0]], [[0.5, 0.5], [0.75, 0.25]])
    """

    names: list[str]
    rewards: Rewards
    structure: Structure
    _layout: _RowLayout

    def __repr__(self) -> str:
        description = "any amount" if isinstance(self.rewards, RewardRange) else f"{self.rewards.shape[1]} outcomes"
        return f"Arms({len(self.names)} arms, {description})"

    @property
    def probabilities(self) -> FloatArray:
        """The outcome probabilities, shape (arm_count, outcome_count)."""
        if isinstance(self.rewards, RewardRange):
            raise InputError("probabilities is undefined for arms read with any_amount=True")
        table = self._layout.table
        arms = self._layout.arms
        position = table.require_column(_PROBABILITY)
        values = table.read_numbers(position, minimum=0)
        table.check_cells(values <= 1, position, "must be at most 1")
        probabilities = np.zeros(self.rewards.shape)
        probabilities[arms, self._layout.outcomes] = values
        if self._layout.is_binary:
            probabilities[:, 0] = 1 - probabilities[:, 1]
        is_normalized = np.abs(probabilities.sum(axis=1) - 1) <= 1e-6
        table.check_cells(is_normalized[arms], position, "and the arm's other rows must sum to 1")
        return probabilities


@dataclass(frozen=True)
class _RowLayout:
    """The arm and outcome index of each row, and the first row of each arm."""

    table: Table
    arms: IntArray
    outcomes: IntArray
    first_rows: IntArray

    @property
    def is_binary(self) -> bool:
        """Whether each arm has one row. Outcome 0 is then no sale."""
        return self.first_rows.size == self.arms.size

    def read_arm_values(self, column: Column) -> FloatArray:
        position = self.table.require_column(column)
        values = self.table.read_numbers(position)
        self.table.check_cells(
            values == values[self.first_rows][self.arms], position, "differs from the arm's first row"
        )
        return values[self.first_rows]


@overload
def read_arms(
    source: TableSource,
    structure: str | Sequence[str] | None = None,
    *,
    constant: float | None = None,
    features: str | Sequence[str] | None = None,
    any_amount: Literal[False] = False,
    first: Sequence[str] = (),
    schema: SchemaSource = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    summary_rows: str | None = None,
) -> Arms[FloatArray]: ...
@overload
def read_arms(
    source: TableSource,
    structure: str | Sequence[str] | None = None,
    *,
    constant: float | None = None,
    features: str | Sequence[str] | None = None,
    any_amount: bool,
    first: Sequence[str] = (),
    schema: SchemaSource = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    summary_rows: str | None = None,
) -> Arms: ...
def read_arms(
    source: TableSource,
    structure: str | Sequence[str] | None = None,
    *,
    constant: float | None = None,
    features: str | Sequence[str] | None = None,
    any_amount: bool = False,
    first: Sequence[str] = (),
    schema: SchemaSource = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    summary_rows: str | None = None,
) -> Arms:
    """Read a table with the columns arm and reward (or price).

    With one row per arm, each arm pays that reward or 0. Otherwise each row is one outcome of its arm.

    Parameters
    ----------
    source : a path or a frame, as for `read_catalog`.
    structure : one or more of "monotone", which sorts the arms by price; "lipschitz", "concave" and "convex", which
        read the column position (or price); "dispersion", which reads the column limit; and "linear".
    constant : for "lipschitz", the Lipschitz constant: the maximum change in the mean per unit of position.
    features : for "linear", the names of the feature columns.
    any_amount : whether rewards are continuous, between each arm's minimum and maximum reward. "monotone" then reads
        the column price.
    first : names of arms to sort first, in this order, such as those of a policy to which the others will be added.
    schema, decimal, sheet, encoding, summary_rows : as for `read_catalog`.

    Returns
    -------
    The `Arms`.

    Examples
    --------
    >>> arms = structured.read_arms("examples/prices.csv", "monotone")
    >>> structured.DualIndex(arms.rewards, arms.structure, names=arms.names).ask_names()
    '4 a month'
    """
    kinds = as_column_names(structure)
    options = merge_read_options(
        "arms", schema, decimal=decimal, sheet=sheet, encoding=encoding, summary_rows=summary_rows
    )
    table = read_table(source, "arms", [ARM, _REWARD], options)
    if not len(table):
        raise TableError(f"{table.source} has a header row but no arms")
    positions = {position for column in (_REWARD, _PROBABILITY) if (position := table.find_column(column)) is not None}
    source_row_count = len(table)
    table, notes = drop_summary_rows(table, table.require_column(ARM), sorted(positions))
    if notes:
        warn_caller(SummaryRowsWarning("; ".join(notes), source_row_count - len(table)))
    amounts = table.read_numbers(table.require_column(_REWARD))
    layout = _build_layout(table, amounts, by_price="monotone" in kinds, first=first)
    outcome_count = int(layout.outcomes.max()) + 1
    if layout.first_rows.size * outcome_count > MAX_CELLS:
        raise TableError(f"{table.source} is above the limit of {MAX_CELLS:,} arms x outcomes")

    rewards = np.zeros((layout.first_rows.size, outcome_count))
    if not layout.is_binary:
        # Pad an arm that has fewer outcomes with a duplicate outcome, which has no effect.
        rewards += amounts[layout.first_rows, None]
    rewards[layout.arms, layout.outcomes] = amounts
    names = table.read_text(table.require_column(ARM), layout.first_rows)
    if any_amount:
        if table.find_column(_REWARD) == table.find_column(_PRICE):
            raise TableError(f"{table.source} needs a column reward, with each arm's maximum reward")
        table.check_cells(
            np.ptp(rewards, axis=1)[layout.arms] > 0,
            table.require_column(_REWARD),
            "gives the arm an empty reward range",
        )
    prices = None
    if "monotone" in kinds and (any_amount or outcome_count == 2):
        prices = layout.read_arm_values(_PRICE) if any_amount else rewards[:, 1]
    arm_structure = _build_structure(layout, kinds, prices, constant, as_column_names(features))
    return Arms(
        names, RewardRange(rewards.min(axis=1), rewards.max(axis=1)) if any_amount else rewards, arm_structure, layout
    )


def add_new_arms(
    policy: Policy, source: TableSource, structure: str | Sequence[str] | None = None, **reading: Any
) -> None:
    """Add the arms in `source` that `policy` lacks. With `structure`, `source` must also list the existing arms."""
    old_names = policy._get_labels()
    arms = read_arms(source, structure, any_amount=policy._any_amount, first=old_names, **reading)
    label = arms._layout.table.source
    indices = Names(old_names).find_indices(arms.names)
    is_new = indices == ABSENT
    if not is_new.any():
        raise TableError(f"the policy already has {arms.names[0]!r}, and every other arm in {label}")
    if structure and np.count_nonzero(~is_new) < len(old_names):
        missing = next(name for index, name in enumerate(old_names) if index not in indices)
        raise TableError(f"{label} lacks the arm {missing!r}, but a structure must be stated for all the arms")
    table = to_reward_table(arms.rewards)
    # Arms with too few outcomes repeat their first.
    table = np.column_stack([table, *[table[:, 0]] * (policy.rewards.shape[1] - table.shape[1])])
    for row in np.flatnonzero(~is_new):
        if set(table[row]) != set(policy.rewards[indices[row]]):
            raise TableError(
                f"{label} gives {arms.names[row]!r} other rewards than the policy has; add it under a new name"
            )
    added = table[is_new]
    rewards = RewardRange(added[:, 0], added[:, -1]) if policy._any_amount else added
    policy.names = old_names
    policy.add_arms(rewards, arms.structure if structure else None, names=list(compress(arms.names, is_new)))


def _build_layout(table: Table, amounts: FloatArray, *, by_price: bool, first: Sequence[str]) -> _RowLayout:
    labels = table.require_labels(table.require_column(ARM))
    arms = labels.codes
    first_rows = labels.find_first_rows()
    prices = np.full(labels.count, -np.inf)
    if by_price:
        np.maximum.at(prices, arms, amounts)
    ranks = Names(first).find_indices(table.read_text(table.require_column(ARM), first_rows))
    arm_order = np.lexsort((prices, np.where(ranks == ABSENT, len(first), ranks)))
    arms = np.argsort(arm_order)[arms]
    first_rows = first_rows[arm_order]
    if labels.count == len(table):
        return _RowLayout(table, arms, np.ones(len(table), np.int64), first_rows)
    order = np.lexsort((amounts, arms))
    outcomes = np.empty(len(table), np.int64)
    outcomes[order] = np.arange(len(table)) - np.searchsorted(arms[order], arms[order])
    return _RowLayout(table, arms, outcomes, first_rows)


def _build_structure(
    layout: _RowLayout, kinds: list[str], prices: FloatArray | None, constant: float | None, features: list[str]
) -> Structure:
    if ("lipschitz" in kinds) != (constant is not None) or ("linear" in kinds) != bool(features):
        raise InputError(
            f"structure is {kinds}, but {format_option('constant')} must be given if and only if it "
            f"includes lipschitz, and {format_option('features')} if and only if it includes linear"
        )
    builders: dict[str, Callable[[], Structure]] = {
        "monotone": lambda: structures.MonotoneDemand(prices),
        "lipschitz": lambda: structures.Lipschitz(layout.read_arm_values(_POSITION), constant or 0),
        "linear": lambda: structures.Linear(
            np.column_stack([layout.read_arm_values(make_named_column(name)) for name in features])
        ),
        "concave": lambda: structures.Concave(layout.read_arm_values(_POSITION)),
        "convex": lambda: structures.Convex(layout.read_arm_values(_POSITION)),
        "dispersion": lambda: structures.Dispersion(layout.read_arm_values(_LIMIT)),
    }
    for kind in kinds:
        if kind not in builders:
            raise InputError(f"structure holds {kind!r}, but must be among {', '.join(builders)}")
    return reduce(and_, (builders[kind]() for kind in kinds), structures.Unstructured())
