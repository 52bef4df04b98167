"""The validated catalog and constraints of a `Solver`, and the solution of a request for any model or rule."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError, InputError
from fastmnl.models.base import ChoiceModel
from fastmnl.optimization.adapter import is_mnl
from fastmnl.optimization.constraints.cardinality import ALL_AVAILABLE, Constraints
from fastmnl.optimization.ranking import solve_with_positions
from fastmnl.optimization.result import Assortment
from fastmnl.optimization.serving.fast_path import RESULT_OBJECTS, get_request_kernel
from fastmnl.optimization.serving.item_index import ItemIndex
from fastmnl.optimization.serving.packing import pack_settings
from fastmnl.optimization.serving.screening import encode_revenues
from fastmnl.optimization.stopping_criteria import StoppingCriteria
from fastmnl.optimization.subproblem import RestrictableRule, is_satisfied, restrict_constraints
from fastmnl.optimization.weights import check_preferences
lazy from fastmnl.models.mnl import MNL
lazy from fastmnl.optimization.problem import Problem


@dataclass(eq=False)
class Instance:
    """What all the requests of one `Solver` share."""

    revenues: FloatArray
    constraints: Constraints
    no_purchase: float  # with the catalog's competitors
    effects: FloatArray | None
    rules: list[RestrictableRule]
    threads: int | None
    index: ItemIndex
    packed: IntArray = field(init=False)

    def __post_init__(self) -> None:
        self.packed = pack_settings(self.constraints, self.no_purchase, self.effects, encode_revenues(self.revenues))

    def solve_preferences(
        self, preferences: Any, are_utilities: bool, items: IntArray, revenues: FloatArray | None, limits: Any
    ) -> Assortment:
        """Solve the MNL with one preference per entry of `items`, which are available and may repeat."""
        weights, utilities = (None, preferences) if are_utilities else (preferences, None)
        kernel = get_request_kernel()
        best = kernel(RESULT_OBJECTS, self.packed, self.revenues, weights, utilities, None, items, revenues)
        # The optimum without rules is also optimal if it satisfies them.
        if best is not None and (not self.rules or self._satisfies_rules(best.items)):
            return best

        check_preferences(preferences, are_utilities)
        by_preference = np.argsort(-preferences, kind="stable")
        kept = np.sort(by_preference[np.unique(items[by_preference], return_index=True)[1]])
        model = MNL(preferences[kept].astype(np.float64), are_utilities, no_purchase_weight=self.no_purchase)
        return self.solve_model(model, items[kept], None if revenues is None else revenues[kept], limits)

    def _satisfies_rules(self, items: IntArray) -> bool:
        return all(is_satisfied(rule.restrict_items(items)) for rule in self.rules)

    def solve_model(
        self, model: ChoiceModel, items: IntArray, revenues: FloatArray | None, limits: StoppingCriteria
    ) -> Assortment:
        """Solve for `model`, whose item k is `items[k]` of the catalog. The result's indices are the catalog's."""
        best = solve_with_positions(self.build_problem(model, items, revenues, limits), self.effects)
        chosen = items[best.items]
        order = chosen.argsort()
        ranking = None if best.ranking is None else items[best.ranking]
        best.__dict__.update(items=chosen[order], _contributions=best.contributions[order], ranking=ranking)
        return best

    def build_problem(
        self, model: ChoiceModel, items: IntArray, revenues: FloatArray | None, limits: StoppingCriteria
    ) -> Problem:
        constraints = self.constraints
        if not is_mnl(model) and (repeats := np.flatnonzero(np.diff(ordered := np.sort(items)) == 0)).size:
            name = self.index.describe_item(ordered[repeats[0]])
            raise InputError(f"candidates holds {name} twice, but a {model._get_display_name()} needs distinct items")
        if constraints.forced.size and not (is_offered := np.isin(constraints.forced, items)).all():
            name = self.index.describe_item(constraints.forced[is_offered.argmin()])
            raise InfeasibleError(f"include holds {name}, which is not among the available candidates")
        if constraints.min_size > items.size:
            raise InfeasibleError(
                f"min_size is {constraints.min_size}, but there are {items.size} available candidates"
            )
        return Problem(
            revenues=self.revenues[items] if revenues is None else revenues,
            model=model,
            constraints=restrict_constraints(constraints, items),
            available=ALL_AVAILABLE,
            rules=[rule.restrict_items(items) for rule in self.rules],
            limits=limits,
            threads=self.threads,
        )
