"""The validated problems that `optimize` and `optimize_prices` pass to their solvers."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.errors import InfeasibleError
from fastmnl._utils.registry import Registry
from fastmnl._utils.threads import resolve_thread_count
from fastmnl.models.base import ChoiceModel
from fastmnl.models.mnl import MNL
from fastmnl.models.registry import ASSORTMENT_SOLVERS, PRICE_SOLVERS, get_solver
from fastmnl.optimization.constraints.cardinality import ALL_AVAILABLE, Constraints, check_available, check_constraints
from fastmnl.optimization.constraints.rules import CheckedRule, check_rules
from fastmnl.optimization.pricing.bounds import PriceLimits
from fastmnl.optimization.result import Assortment, PricedAssortment, attach_changes
from fastmnl.optimization.stability.arguments import CheckedStability, Stability, check_stability
from fastmnl.optimization.stopping_criteria import StoppingCriteria, log_if_unproven
from fastmnl.optimization.weights import as_kernel_floats

_STABLE_SOLVERS = Registry[type](
    {
        ChoiceModel: "fastmnl.optimization.stability.search:solve_stable",
        MNL: "fastmnl.optimization.stability.mnl:solve_stable_mnl",
    }
)
"""Functions from a `Problem` and its `stability` to an `Assortment`, whose gap is that of the net revenue."""


class OptimizeArguments(NamedTuple):
    """The arguments of `optimize` of the same names. Only `limits` is validated."""

    capacity: int | None
    min_size: int
    include: Any
    groups: Any
    group_limits: Any
    available: Any
    rules: Any
    limits: StoppingCriteria
    threads: int | None
    stability: Stability | None = None


class Problem(NamedTuple):
    """Maximize the expected revenue under `model`. Solvers check that `revenues` are finite."""

    revenues: FloatArray
    model: Any  # a `ChoiceModel`, of the class for which the solver is registered
    constraints: Constraints
    available: BoolArray  # empty if all items are available
    rules: list[CheckedRule]
    limits: StoppingCriteria
    threads: int | None
    stability: CheckedStability | None = None

    def solve(self) -> Assortment:
        """Run the model's solver. The time limit counts from now, unless the caller started the clock."""
        problem = self if self.limits.seconds == math.inf else self._replace(limits=self.limits.start_clock())
        result = problem._run_solver()
        log_if_unproven(result)
        return result

    def _run_solver(self) -> Assortment:
        if (stability := self.stability) is None:
            return get_solver(ASSORTMENT_SOLVERS, self.model, "optimize")(self)
        result = get_solver(_STABLE_SOLVERS, self.model, "optimize")(self, stability)
        kept = stability.previous[stability.is_previous[stability.previous]]
        previous_revenue = float(self.model.compute_probabilities(kept) @ self.revenues[kept])
        cost = stability.change_cost * stability.count_changes(result.items)
        return attach_changes(result, stability.previous, previous_revenue, cost)


def check_problem(revenues: Any, model: ChoiceModel, arguments: OptimizeArguments) -> Problem:
    """Validate `arguments`, which hold item indices. `model` is aligned with `revenues`, which may be a Series."""
    values = as_kernel_floats("revenues", revenues)
    capacity, min_size, include, groups, group_limits, available, rules, limits, threads, stability = arguments
    constraints = check_constraints(values.size, capacity, min_size, include, groups, group_limits)
    mask = ALL_AVAILABLE if available is None else check_available(available, values.size, constraints.forced)
    threads = None if threads is None else resolve_thread_count(threads)
    checked = None if stability is None else check_stability(stability, revenues, mask)
    return Problem(values, model, constraints, mask, check_rules(rules, revenues), limits, threads, checked)


class PricingProblem(NamedTuple):
    """Maximize the expected profit. `model` is at a price of 0. Solvers validate `costs` and `sensitivities`."""

    costs: FloatArray
    model: Any
    sensitivities: Any
    price_limits: PriceLimits | None
    constraints: Constraints
    available: BoolArray  # empty if all items are available
    limits: StoppingCriteria
    is_log_price: bool = False  # whether utility is linear in log price, so that `model` is at a price of 1
    describe_item: Callable[[int], str] = "item {}".format  # for error messages

    def solve(self) -> PricedAssortment:
        if self.price_limits is not None:
            has_price = self.price_limits.is_feasible | (~self.available if self.available.size else False)
            if not has_price.all():
                raise InfeasibleError(f"no price satisfies all price limits for item {has_price.argmin()}")
        result = get_solver(PRICE_SOLVERS, self.model, "optimize_prices")(self)
        log_if_unproven(result)
        return result
