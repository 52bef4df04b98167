"""The MNL demand with one preference weight per item."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.results import Columns
from fastmnl.io.names import ABSENT, Names
from fastmnl.io.state.schema import Key
from fastmnl.models.demand import Demand
from fastmnl.models.logit_draws import LogitDraws, build_mnl_draws
from fastmnl.models.mixture import compute_utilities
from fastmnl.models.mnl import MNL, export_competitor_weight
from fastmnl.models.prediction import Prediction, describe_items
from fastmnl.models.scale import Unscaled
lazy from fastmnl.data.catalog import Catalog
lazy from fastmnl.data.sales_log import SalesLog


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ItemDemand(Demand):
    """A `Demand` with one preference weight per item: its expected sales per no-purchase.

    Attributes
    ----------
    weights : array, shape (len(names),). The preference weights.
    unidentified : the items whose weight is not identified by the log, each with the reason.

    Examples
    --------
    >>> log = {"offer": [1, 1], "item": ["Mug", "Cap"], "purchases": [30, 20], "customers": [150, 150]}
    >>> fastmnl.fit_demand(log).weights.round(3)
    array([0.3, 0.2])
    """

    unidentified: Annotated[dict[str, str], Key("unidentified")] = field(repr=False)
    log_covariance: Annotated[FloatArray, Key("log_covariance")] = field(repr=False)
    """The covariance of the log-weights. For a large catalog it is 1 x 1: the common covariance of any two items."""

    _name_column = "item"
    _is_per_item = True
    _model_key = "ItemDemand"

    @property
    def weights(self) -> FloatArray:
        """The estimates. The solvers reject them if their scale is not identified."""
        return self.estimates if self.has_scale else self.estimates.view(Unscaled)

    def to_dict(self) -> Columns:
        """Return the columns of `Demand.to_dict`, and a column unidentified if some items are unidentified."""
        table = dict(super().to_dict())
        if self.unidentified:
            table["unidentified"] = [self.unidentified.get(name, "") for name in self.names]
        return table

    def variance_of(self, slopes: Sequence[tuple[Catalog, FloatArray]]) -> float:
        """Compute the delta-method variance, as in `Demand.variance_of`."""
        gradient = np.zeros(len(self.names) + 1)
        for catalog, derivatives in slopes:
            np.add.at(gradient, catalog.find_indices(self.names), derivatives)
        # The last entry accumulates the items that are not in the log (index ABSENT).
        gradient = gradient[:-1]
        if len(self.log_covariance) == gradient.size:
            return float(gradient @ self.log_covariance @ gradient)
        return float(gradient**2 @ self._compute_item_variances() + self.log_covariance[0, 0] * gradient.sum() ** 2)

    def _compute_item_variances(self) -> FloatArray:
        """Return the variance of each log-weight, minus the common covariance of a large catalog."""
        log_errors = np.divide(
            self.standard_errors, self.estimates, np.zeros(len(self.names)), where=self.estimates > 0
        )
        return (log_errors**2 - self.log_covariance[0, 0]).clip(0)

    def _draw_logits(self, catalog: Catalog, items: IntArray, draw_count: int, rng: np.random.Generator) -> LogitDraws:
        indices, is_exact = catalog.find_indices(self.names)[items], len(self.log_covariance) == len(self.names)
        errors = self._draw_errors(self.log_covariance, draw_count, rng)
        if is_exact:
            errors = errors[:, indices]
        else:
            normals = np.array([rng.standard_normal(len(self.names))[indices] for _ in errors])
            errors = errors + np.sqrt(self._compute_item_variances()[indices]) * normals
        return build_mnl_draws((np.log(self.estimates[indices]) + errors).T, None, self._find_competitors(catalog)[0])

    @property
    def _estimate_column(self) -> str:
        return self._weight_column

    def _summarize_estimates(self, table: Any) -> dict[str, Any]:
        reasons = zip(table["item"], table.get("unidentified", ()), strict=False)
        summary = {"items": table["item"], f"{self._weight_column}s": [*map(float, table[self._weight_column])]}
        return summary | {"unidentified": {name: reason for name, reason in reasons if reason}}

    def _count_parameters(self) -> int:
        """Count the items that were shown, less the scale if the log is purchase-only."""
        is_purchase_only = self.layout is not None and self.layout.is_purchase_only
        return len(self.names) - [*self.unidentified.values()].count("never shown") - is_purchase_only

    def _compute_entry_utilities(self, log: SalesLog) -> tuple[FloatArray, FloatArray]:
        indices = Names(self.names).find_indices(log.get_item_names())
        utilities = compute_utilities(np.where(indices == ABSENT, 0, self.estimates[indices]))
        return utilities[log.offers.items][None], np.ones(1)

    def _predict(self, catalog: Catalog) -> Prediction:
        """Give an item that is not in the log the weight 0, and a confidence interval that is unbounded above."""
        indices = catalog.find_indices(self.names)
        is_logged = indices != ABSENT
        if not is_logged.any():
            raise InputError(
                f"no item of {catalog.table.source} is in the log: "
                f"it has names such as {catalog.get_names_at(np.array([0]))[0]!r}, and the log {self.names[0]!r}"
            )
        exported: dict[str, Any] = {
            self._weight_column: np.where(is_logged, self.estimates[indices], 0.0),
            "standard_error": np.where(is_logged, self.standard_errors[indices], np.inf),
            "low": np.where(is_logged, self.intervals[indices, 0], 0.0),
            "high": np.where(is_logged, self.intervals[indices, 1], np.inf),
        }
        if self.unidentified or not is_logged.all():
            reasons = np.array([*(self.unidentified.get(name, "") for name in self.names), "never shown"], object)
            exported["unidentified"] = reasons[indices].tolist()
        note = "are not in the log and get weight 0"
        notes = [] if is_logged.all() else [f"{describe_items(catalog, ~is_logged)} {note}"]
        competitor_weight, competitor_notes = self._find_competitors(catalog)
        model = MNL(exported[self._weight_column], competitor_weight=competitor_weight)
        exported |= export_competitor_weight(competitor_weight, len(catalog))
        return Prediction(model, notes + competitor_notes, columns=exported)
