"""What a fitted demand predicts for a catalog: a choice model, its price response and the exported columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.models.base import ChoiceModel
from fastmnl.models.mixture import ZERO_WEIGHT_UTILITY, build_mixture
from fastmnl.models.segment_columns import SegmentColumns, format_segment_column
lazy from fastmnl.data.catalog import Catalog

FITTED_COLUMN_NAMES = (
    "weight",
    "relative_weight",
    "utility",
    "base_utility",
    "sensitivity",
    "sensitivity_error",
    "outside_weight",
    "lowest_logged_price",
    "highest_logged_price",
    "log_price_sensitivity",
    "fitted_nest",
    "dissimilarity",
    "nest_outside_weight",
    "nest_outside_utility",
    "category_dissimilarity",
    "category_saturation",
)


class PriceResponse(NamedTuple):
    """At the prices p, the model is `base_model.shift_utilities(-sensitivities * p)`, or the same with log p."""

    base_model: ChoiceModel
    sensitivities: FloatArray
    price_range: FloatArray  # shape (2, item_count): the minimum and maximum logged prices
    is_log_price: bool = False  # whether utility is linear in log p, so that `base_model` is at a price of 1


class Prediction(NamedTuple):
    """The model that a demand predicts for the rows of one catalog."""

    model: ChoiceModel
    notes: Sequence[str] = ()
    price_response: PriceResponse | None = None
    columns: dict[str, Any] | None = None  # what `apply` exports, if the model has such a format

    def export_to(self, catalog: Catalog) -> Catalog:
        """Return `catalog` with the notes, and with `columns` replacing those of any earlier fit."""
        replaced = (*get_fitted_column_names(catalog), "unidentified")
        return catalog.with_columns(self.columns or {}, replaced=replaced).with_notes(self.notes)


def get_fitted_column_names(catalog: Catalog) -> tuple[str, ...]:
    """Return the names of the columns that applying another demand replaces."""
    return (*FITTED_COLUMN_NAMES, *SegmentColumns(catalog).column_names)


def describe_items(catalog: Catalog, mask: BoolArray) -> str:
    """Return the count and one example of the items in `mask`, as the subject of a note."""
    return f"{np.count_nonzero(mask):,} items, such as {catalog.get_names_at(np.flatnonzero(mask)[:1])[0]!r},"


class PriceTerms(NamedTuple):
    """The price term of utilities that are linear in price."""

    prices: FloatArray
    sensitivities: FloatArray  # shape (segment_count, item_count)
    logged_ranges: FloatArray  # shape (item_count, 2)

    def compute_price_range(self) -> FloatArray:
        """Return `PriceResponse.price_range`. An item without a positive sensitivity in any segment keeps its price."""
        return np.where(self.sensitivities.max(axis=0) > 0, self.logged_ranges.T, self.prices)


class CustomerTypes(NamedTuple):
    """A catalog's utilities for a population. Rows are ordered by customer type, and then by the fit's segment."""

    shares: FloatArray  # shape (type_count,)
    utilities: FloatArray  # shape (type_count * segment_count, item_count)
    competitor_weights: FloatArray  # shape (type_count * segment_count, len(competitors))
    competitors: IntArray  # indices of logged items
    price_terms: PriceTerms | None


def predict_mixture(
    utilities: FloatArray,
    shares: FloatArray,
    competitor_weights: FloatArray,
    price_terms: PriceTerms | None,
    weight_column: str,
) -> Prediction:
    """Return the mixture of `utilities`, shape (segment_count, item_count), with its segment columns."""
    weights, ones = np.exp(utilities), np.ones(utilities.shape[1])
    columns = _build_segment_columns({weight_column: weights, "share": np.outer(shares, ones)})
    outside = (1 + competitor_weights, competitor_weights)
    response = None
    if price_terms is not None:
        prices, sensitivities, _ = price_terms
        base_utilities = np.where(
            utilities > ZERO_WEIGHT_UTILITY, utilities + sensitivities * prices, ZERO_WEIGHT_UTILITY
        )
        price_range = price_terms.compute_price_range()
        response = PriceResponse(build_mixture(base_utilities, shares, True, *outside), sensitivities, price_range)
        columns |= _build_segment_columns({"base_utility": base_utilities, "sensitivity": sensitivities})
        columns |= {"lowest_logged_price": price_range[0], "highest_logged_price": price_range[1]}
    if competitor_weights.any():
        columns |= _build_segment_columns({"outside_weight": np.outer(competitor_weights, ones)})
    return Prediction(build_mixture(weights, shares, False, *outside), (), response, columns)


def _build_segment_columns(by_kind: dict[str, FloatArray]) -> dict[str, FloatArray]:
    return {
        format_segment_column(number, kind): values
        for kind, rows in by_kind.items()
        for number, values in enumerate(rows, start=1)
    }
