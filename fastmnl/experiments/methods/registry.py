"""The allocation methods, by name."""

import math

from fastmnl._utils import checks
from fastmnl._utils.errors import InputError
from fastmnl.experiments.methods.adaptive import AdaptiveAllocation
from fastmnl.experiments.methods.base import Method, MethodSettings
from fastmnl.experiments.methods.baselines import ThompsonSampling, UniformAllocation, UpperConfidenceBound
from fastmnl.experiments.methods.sar import SuccessiveAcceptReject
from fastmnl.experiments.state import ExperimentState

METHODS: dict[str, type[Method]] = {
    "adaptive": AdaptiveAllocation,
    "sar": SuccessiveAcceptReject,
    "equal": UniformAllocation,
    "thompson": ThompsonSampling,
    "ucb": UpperConfidenceBound,
}
MAX_ROUNDS = 10**7
MAX_ITEM_ROUNDS = 2 * 10**9
_MAX_WEIGHT_CAP = 1e100


def create_method(state: ExperimentState, method: str, rounds: int | None, weight_cap: float) -> Method:
    """Validate the options, and build the method named `method`."""
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"method is {method!r}, but must be one of {', '.join(METHODS)}")
    method_class = METHODS[method]
    weight_cap = checks.check_number("weight_cap", weight_cap, above=0, below=_MAX_WEIGHT_CAP)
    if rounds is None:
        rounds = method_class.get_default_rounds(state.item_count, state.capacity)
    rounds = checks.check_count("rounds", rounds, minimum=method_class.min_rounds)
    max_rounds = min(MAX_ROUNDS, math.ceil(MAX_ITEM_ROUNDS / state.item_count))
    if rounds > max_rounds:
        raise InputError(f"rounds is {rounds:,}; with {state.item_count:,} items, set rounds to at most {max_rounds:,}")
    return method_class(state, MethodSettings(method, rounds, weight_cap))
