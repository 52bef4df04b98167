"""Read the period model's prices and features from the rows of a log or a catalog."""

from typing import Annotated, NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.data.features import Design, decode_design, encode_design
from fastmnl.data.logs.promotions import read_promotions
from fastmnl.data.row_view import RowView
from fastmnl.io.columns import make_named_column
from fastmnl.io.state.schema import Key
from fastmnl.models.feature_demand import get_feature_column_names
from fastmnl.models.period.options import PRICE_TERMS


class Inputs(NamedTuple):
    """The columns that the model reads, with their scaling."""

    price: Annotated[Design, Key("price", decode_design, encode_design)]
    promotion_names: Annotated[list[str], Key("promotion_names")]
    design: Annotated[Design, Key("design", decode_design, encode_design)]
    """The other features that vary over time."""
    scaling: Annotated[FloatArray, Key("scaling")]
    """The mean and the standard deviation of each column of `design`, shape (2, column_count)."""
    base_prices: Annotated[FloatArray, Key("base_prices")]
    """Each item's median price."""

    @property
    def feature_names(self) -> list[str]:
        return [*self.promotion_names, *self.design.names]

    @property
    def column_names(self) -> list[str]:
        return [*get_feature_column_names(self.price), *self.promotion_names, *get_feature_column_names(self.design)]

    def read_prices(self, rows: RowView) -> FloatArray:
        return rows.read_numbers(self.price.features[0].find_column_index(rows))

    def compute_log_prices(self, prices: FloatArray, items: IntArray) -> FloatArray:
        limit = PRICE_TERMS.max_price_ratio
        return np.log((prices / self.base_prices[items]).clip(1 / limit, limit))

    def read_features(self, rows: RowView) -> FloatArray:
        """Return the columns of `feature_names`. A table without a promotion's column has no such promotion."""
        features = np.zeros((len(rows), len(self.feature_names)))
        for index, name in enumerate(self.promotion_names):
            if make_named_column(name).find_indices(rows.table.column_names):
                features[:, index] = read_promotions(rows, name)
        if self.design.features:
            for feature in self.design.features:
                if feature.levels is not None:
                    is_known = feature.get_level_codes(rows) >= 0
                    rows.check_cells(is_known, feature.find_column_index(rows), "does not occur in the log")
            means, deviations = self.scaling
            features[:, len(self.promotion_names) :] = (self.design.encode_rows(rows).to_dense() - means) / deviations
        return features
