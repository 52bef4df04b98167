"""The market that a demand observed in its log: the competing items and their price ranges."""

from typing import Annotated, NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.option_names import format_option
from fastmnl.io.names import ABSENT
from fastmnl.io.state.schema import Key
lazy from fastmnl.data.catalog import Catalog


class ObservedMarket(NamedTuple):
    names: Annotated[list[str], Key("names")]
    """The names of the logged items. Empty if the rows are only positions within a survey task."""
    weights: Annotated[FloatArray, Key("weights")]
    """Each item's mean weight for current customers. Empty if logged items do not remain as competitors.

    With person-level features, they are the weights of the selected customer, or else of the reference customer.
    """
    prices: Annotated[FloatArray, Key("prices")]
    """Shape (item_count + 1, 2): each item's (minimum, maximum), then the whole log's. Empty if price is no feature."""

    def find_competitors(self, catalog: Catalog) -> BoolArray:
        """Return a mask of the `weights` of the logged items that `catalog` lacks.

        A catalog that shares no item with the log replaces all logged items, and so has no competitors.
        """
        is_competitor = self.weights > 0
        if is_competitor.size:
            indices = catalog.find_indices(self.names)
            is_competitor[indices[indices != ABSENT]] = False
            is_competitor &= (indices != ABSENT).any()
        return is_competitor

    def compute_competitor_weight(self, catalog: Catalog) -> tuple[float, list[str]]:
        """Return the total weight of the competitors, and a note on them."""
        weights = np.where(self.find_competitors(catalog), self.weights, 0)
        if not weights.any():
            return 0.0, []
        option = "--no-competitors" if format_option("competitors").startswith("--") else "competitors=False"
        note = (
            f"{np.count_nonzero(weights):,} logged items, such as {self.names[weights.argmax()]!r}, are not in the "
            f"catalog and remain as competitors; if they are delisted, fit with {option}"
        )
        return float(weights.sum()), [note]

    def get_price_ranges(self, catalog: Catalog) -> FloatArray:
        """Return (minimum, maximum) per row of `catalog`. An item that is not in the log gets the whole log's range."""
        return self.prices[catalog.find_indices(self.names)]


NO_MARKET = ObservedMarket([], np.empty(0), np.empty((0, 2)))
