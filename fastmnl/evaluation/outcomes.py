"""Predict the choices and the revenue of a scenario, under any choice model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl.data.catalog import Catalog
from fastmnl.evaluation.scenarios import Scenario
from fastmnl.evaluation.shrinkage import ShrunkenWeights
from fastmnl.models.base import ChoiceModel, Substitutes
from fastmnl.models.matching import CatalogModel
from fastmnl.optimization.adapter import match_model


@dataclass(frozen=True)
class Outcome:
    """The predicted choices in one scenario. Arrays have one element per catalog row."""

    catalog: Catalog
    """The catalog with the scenario's prices and features."""
    unpriced_model: ChoiceModel
    """The model with the scenario's features, at the original catalog's prices."""
    price_steps: FloatArray
    """The change of the price, or of its logarithm, that `sensitivities` multiply."""
    sensitivities: FloatArray | None
    offered: BoolArray
    margins: FloatArray
    outside_utility: float = 0.0

    @cached_property
    def items(self) -> IntArray:
        return np.flatnonzero(self.offered)

    @cached_property
    def model(self) -> ChoiceModel:
        model = self.unpriced_model
        if self.sensitivities is not None:
            model = model.shift_utilities(-self.sensitivities * self.price_steps)
        return model.shift_outside_utility(self.outside_utility) if self.outside_utility else model

    @cached_property
    def market_shares(self) -> FloatArray:
        shares = np.zeros(self.offered.size)
        shares[self.items] = self.model.compute_probabilities(self.items)
        return shares

    @property
    def revenue(self) -> float:
        return float(self.market_shares @ self.margins)

    @property
    def no_purchase_share(self) -> float:
        return float(1 - self.market_shares.sum())

    def compute_gradient(self) -> FloatArray:
        """Return the gradient of the revenue by the utilities, shape (segment_count, item_count)."""
        by_offered = self.model.compute_revenue_gradient(self.items, self.margins[self.items])
        gradient = np.zeros((len(by_offered), self.offered.size))
        gradient[:, self.items] = by_offered
        return gradient

    def compute_shape_gradient(self) -> FloatArray:
        return self.model.compute_shape_gradient(self.items, self.margins[self.items])

    def revise_weights(self, estimates: FloatArray, revised: FloatArray) -> Outcome:
        return replace(self, unpriced_model=self.unpriced_model.revise_weights(estimates, revised))


class Comparison(NamedTuple):
    """The current and the proposed outcome in one store, or in the one market of a catalog without stores."""

    matched: CatalogModel
    before: Outcome
    after: Outcome
    item_indices: IntArray
    """Per catalog row: the index of its item among those of all stores."""
    customers: float = 1.0

    @property
    def gain(self) -> float:
        return self.customers * (self.after.revenue - self.before.revenue)

    def apply_shrinkage(self, shrunken: ShrunkenWeights) -> Comparison:
        weights = shrunken.estimates[self.item_indices], shrunken.weights[self.item_indices]
        return self._replace(before=self.before.revise_weights(*weights), after=self.after.revise_weights(*weights))

    def find_substitutes(self, count: int) -> Substitutes:
        """Return the substitutes of the delisted items, as catalog rows."""
        before, after = self.before, self.after
        sold, delisted = np.flatnonzero(after.market_shares > 0), np.flatnonzero(before.offered & ~after.offered)
        return after.model.find_substitutes(sold, delisted, min(count, sold.size), before.model, before.items)


def get_base_margins(catalog: Catalog, scenarios: list[Scenario]) -> tuple[FloatArray, bool]:
    """Return the earnings per sale at the catalog's prices and costs, and whether they are profits."""
    if None in map(catalog.rows.find_column, ("price", "cost")):
        return catalog.revenues, False
    # Prices are optimized for profit, so price changes are evaluated by profit.
    if any(scenario.amounts.keys() & {"price", "cost"} for scenario in scenarios):
        return catalog.prices - catalog.costs, True
    return catalog.revenues, _are_profits(catalog)


def _are_profits(catalog: Catalog) -> bool:
    # The revenues suffice, so an incomplete price or cost column is no error.
    try:
        return np.allclose(catalog.revenues, catalog.prices - catalog.costs)
    except TableError:
        return False


def build_outcome(matched: CatalogModel, scenario: Scenario, margins: FloatArray, notes: list[str]) -> Outcome:
    """Predict `scenario`, and append a note for each of its columns that has no effect on the prediction."""
    matched = _apply_features(matched, scenario, notes)
    catalog, amounts = matched.catalog, scenario.amounts
    price_steps, sensitivities = np.zeros(len(catalog)), None
    if "cost" in amounts:
        margins = margins - np.nan_to_num(amounts["cost"] - catalog.costs)
    if "price" in amounts:
        if (sensitivities := matched.get_sensitivities()) is None:
            if matched.demand is not None:
                matched.demand._check_default_model("a price change")
            raise InputError("prices change, but the demand has no price sensitivities; fit it with price as a feature")
        price_steps = np.nan_to_num(amounts["price"] - catalog.prices)
        margins = margins + price_steps
        prices = catalog.prices + price_steps
        if matched.is_log_price:
            is_changed = price_steps != 0
            is_valid = ~is_changed | (np.minimum(prices, catalog.prices) > 0)
            problem = "needs positive prices, because its utility is linear in log price"
            catalog.rows.check_cells(is_valid, catalog.rows.require_column("item"), problem)
            price_steps[is_changed] = np.log(prices[is_changed] / catalog.prices[is_changed])
        catalog = catalog.with_columns({"price": prices})
    if "revenue" in amounts:
        margins = np.where(np.isnan(amounts["revenue"]), margins, amounts["revenue"])
    return Outcome(catalog, matched.model, price_steps, sensitivities, scenario.offered, margins)


def _apply_features(matched: CatalogModel, scenario: Scenario, notes: list[str]) -> CatalogModel:
    """Predict with each changed column in turn. The demand itself thus determines which columns count."""
    items = np.flatnonzero(scenario.offered)
    for name, values in scenario.features.items():
        if values is None:
            notes.append(f"the column {name!r} is not counted: {matched.catalog.table.source} has no such column")
        elif matched.demand is None:
            advice = f"pass a fit with this feature as {format_option('demand')}"
            notes.append(f"the change in the column {name!r} is not counted; {advice}")
        else:
            before = matched.model.compute_probabilities(items)
            matched = match_model(matched.catalog.with_columns({name: values}), matched.demand)
            if np.array_equal(matched.model.compute_probabilities(items), before):
                notes.append(f"the change in the column {name!r} is not counted: the demand does not depend on it")
    return matched
