"""The interface of allocation methods, and the batch schedule that most of them share."""

import math
from abc import ABC, abstractmethod
from typing import Annotated, Any, ClassVar, NamedTuple

from fastmnl._utils.checks import IntArray
from fastmnl.experiments.market import Market
from fastmnl.experiments.methods.packing import build_uniform_plan, count_min_assortments, randomize_positions
from fastmnl.experiments.options import SCHEDULE
from fastmnl.experiments.plan import Plan, build_empty_plan
from fastmnl.experiments.state import ExperimentState
from fastmnl.io.state.archive import Arrays
from fastmnl.io.state.schema import Key


class MethodSettings(NamedTuple):
    """The validated options that select and configure a method."""

    method: Annotated[str, Key("method")]
    rounds: Annotated[int, Key("rounds")]
    weight_cap: Annotated[float, Key("weight_cap")]


class Method(ABC):
    """Chooses an experiment's offers. A new method is a subclass, with an entry in `registry.METHODS`."""

    min_rounds: ClassVar[int] = 1
    uses_empirical_prior: ClassVar[bool] = False
    """Whether the estimates use the empirical Bayes prior even without features. The published methods do not."""

    def __init__(self, state: ExperimentState, settings: MethodSettings) -> None:
        self.settings = settings

    @staticmethod
    @abstractmethod
    def get_default_rounds(item_count: int, capacity: int) -> int: ...

    @staticmethod
    def get_min_budget(state: ExperimentState) -> int:
        """Return the minimum number of customers that the method needs."""
        return count_min_assortments(state, state.candidates)

    @abstractmethod
    def plan_next_round(self, state: ExperimentState) -> Plan:
        """Return the next offers, or an empty plan when the method has finished."""

    def reset_decisions(self, state: ExperimentState) -> None:
        """Discard decisions after the problem or the data change, before the current round is replanned."""
        return None

    def simulate_rounds(self, state: ExperimentState, market: Market) -> None:
        """Simulate rounds on `market`, if the method has a faster path than ask and tell."""
        return None

    def get_accepted_items(self, state: ExperimentState) -> IntArray | None:
        """Return the method's recommendation, or None to use the optimal assortment for the estimated weights."""
        return None

    def get_saved_arrays(self) -> dict[str, Any]:
        """Return the arrays to save, by key."""
        return {}

    def restore(self, saved: Arrays, state: ExperimentState) -> None:
        return None


class BatchedMethod(Method):
    """Spends the budget in rounds of increasing size, each planned from all the data so far."""

    def get_growth_exponent(self, state: ExperimentState) -> float:
        """Return the exponent g: after a share s of the rounds, a share s**g of the budget is spent."""
        return SCHEDULE.growth_exponent

    @abstractmethod
    def plan_round(self, state: ExperimentState, customers: int) -> Plan:
        """Return offers for about `customers` customers."""

    def plan_next_round(self, state: ExperimentState) -> Plan:
        if state.remaining_budget == 0 or not state.candidates.any() or _is_shortfall_negligible(state):
            return build_empty_plan()
        customers = self._find_round_end(state) - state.spent_budget
        if state.awaits_no_purchases:
            return randomize_positions(build_uniform_plan(state, state.candidates, customers), state.rng)
        return self.plan_round(state, customers)

    def _find_round_end(self, state: ExperimentState) -> int:
        """Return the cumulative customers at the end of the next round. A round that is over half spent is skipped."""
        spent = state.spent_budget
        step = math.floor(self.settings.rounds * (spent / state.budget) ** (1 / self.get_growth_exponent(state)))
        while True:
            start = self._get_cumulative_budget(state, step)
            end = self._get_cumulative_budget(state, step + 1)
            if end == state.budget or (end > spent and end - spent >= spent - start):
                return end
            step += 1

    def _get_cumulative_budget(self, state: ExperimentState, step: int) -> int:
        return math.ceil(state.budget * min(step / self.settings.rounds, 1) ** self.get_growth_exponent(state))


def _is_shortfall_negligible(state: ExperimentState) -> bool:
    """Return whether the remaining budget is only a small shortfall of the last round, too small for another."""
    last_round = state.observations.open_round
    return last_round.is_over and state.remaining_budget <= min(
        last_round.remaining, SCHEDULE.max_shortfall * last_round.size
    )
