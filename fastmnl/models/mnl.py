"""The multinomial logit model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.option_names import format_option
from fastmnl.models.base import ChoiceModel, Substitutes
from fastmnl.models.logit import compute_logit_probabilities
from fastmnl.models.mixture import ZERO_WEIGHT_UTILITY, Mixture, build_mixture, compute_utilities


@dataclass(eq=False)
class MNL(ChoiceModel):
    """Item i of the offer set S is bought with probability v_i / (outside_weight + sum of v over S).

    `preferences` holds v, or its logarithm if `are_utilities`. The solvers validate the values.
    """

    preferences: FloatArray
    are_utilities: bool = False
    competitor_weight: float = 0.0
    """The total weight of the items that are on the market but not in the catalog."""
    no_purchase_weight: float = 1.0

    def __post_init__(self) -> None:
        self.item_count = len(self.preferences)
        self.outside_weight = self.no_purchase_weight + self.competitor_weight

    @property
    def utilities(self) -> FloatArray:
        return self.preferences if self.are_utilities else compute_utilities(self.preferences)

    def compute_probabilities(self, items: IntArray) -> FloatArray:
        items = checks.check_indices("items", items, self.item_count)
        return self.compute_batch_probabilities(np.array([0, items.size]), items)

    def compute_batch_probabilities(self, starts: IntArray, items: IntArray) -> FloatArray:
        offered = self.preferences[items]
        checks.check_elements("weights of items", offered, offered < np.inf, "a finite number")
        return compute_logit_probabilities(offered, starts, self.outside_weight, are_utilities=self.are_utilities)[0]

    def select_items(self, items: IntArray) -> MNL:
        return replace(self, preferences=self.preferences[items])

    def replace_no_purchase_weight(self, weight: float) -> MNL:
        return replace(self, no_purchase_weight=weight)

    def check_sensitivities(self, sensitivities: Any, align: Callable[[Any], Any] = np.asarray) -> FloatArray:
        if np.ndim(sensitivities) == 0:
            return np.full(
                self.item_count, checks.check_number(format_option("sensitivity").rstrip("="), sensitivities, above=0)
            )
        values = checks.check_finite("sensitivities", align(sensitivities))
        checks.check_same_length("sensitivities", values.size, "costs", self.item_count)
        return values

    def shift_utilities(self, offsets: FloatArray) -> MNL:
        return replace(self, preferences=self.utilities + offsets, are_utilities=True)

    def compute_revenue_gradient(self, items: IntArray, revenues: FloatArray) -> FloatArray:
        return self.to_mixture().compute_revenue_gradient(items, revenues)

    def compute_jacobian(self, items: IntArray) -> FloatArray:
        return self.to_mixture().compute_jacobian(items)

    def shift_outside_utility(self, offset: float) -> MNL:
        return self.shift_utilities(np.array(-offset))

    def revise_weights(self, estimates: FloatArray, revised: FloatArray) -> MNL:
        utilities = self.utilities - compute_utilities(np.where(estimates > 0, estimates, 1))
        utilities = np.where(estimates > 0, utilities, 0) + compute_utilities(revised)
        return replace(self, preferences=utilities, are_utilities=True)

    def find_substitutes(
        self, items: IntArray, removed: IntArray, count: int, previous_model: ChoiceModel, previous_items: IntArray
    ) -> Substitutes:
        return self.to_mixture().find_substitutes(items, removed, count, previous_model, previous_items)

    def find_sellable_items(self) -> BoolArray:
        return self.utilities > ZERO_WEIGHT_UTILITY

    def to_mixture(self) -> Mixture:
        return build_mixture(self.preferences[None], None, self.are_utilities, self.outside_weight)

    def export_weights(self) -> FloatArray:
        return (np.exp(self.preferences) if self.are_utilities else self.preferences) / self.outside_weight

    def export_columns(self, items: IntArray) -> dict[str, Any]:
        columns = {"utility" if self.are_utilities else "weight": self.preferences[items]}
        return columns | export_competitor_weight(self.competitor_weight, len(items))


def export_competitor_weight(weight: float, row_count: int) -> dict[str, FloatArray]:
    """Return the column outside_weight, unless there are no competitors."""
    return {"outside_weight": np.full(row_count, weight)} if weight else {}
