"""The utilities of one customer, given the values of the person-level features."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.option_names import format_option
from fastmnl.data.features import Customer, Design, EncodedFeatures, Feature
from fastmnl.data.row_view import RowView
from fastmnl.io.names import Names, format_label
from fastmnl.io.raw_table import RawTable
from fastmnl.io.table import Table
from fastmnl.models.base import ChoiceModel
from fastmnl.models.mixture import ZERO_WEIGHT_UTILITY
lazy from fastmnl.data.catalog import Catalog


class CustomerUtilities(NamedTuple):
    """A catalog's utilities for the customer with the feature vector z: `base_utilities + loadings @ z`.

    The utilities are log-weights. In each segment, the outside option has the weight 1 plus the sum of
    exp(competitor_utilities + competitor_loadings @ z). A plain or nested logit has one segment.
    """

    feature_names: list[str]
    """The elements of z: each numeric feature, and each level but the first of a categorical one, as "region=west"."""
    base_utilities: FloatArray  # shape (segment_count, item_count)
    loadings: FloatArray  # shape (segment_count, item_count, len(feature_names))
    competitor_utilities: FloatArray  # shape (segment_count, competitor_count)
    competitor_loadings: FloatArray  # shape (segment_count, competitor_count, len(feature_names))
    reference_model: ChoiceModel
    """The model of the reference customer. Its type, and its segment shares or nests, hold for every customer."""
    features: list[Feature]

    def encode_customer(self, customer: Customer) -> FloatArray:
        """Return z for a dict with the number or the level of each person-level feature."""
        return encode_customer(self.features, {each.name: _check_value(each, customer) for each in self.features})


class LinearUtility(NamedTuple):
    """The parameters of a fit whose log-weights are (X @ coefficients + offsets) / scales in each segment."""

    design: Design
    coefficients: FloatArray  # shape (segment_count, at least len(design.names))
    offsets: FloatArray  # shape (segment_count,)
    market_weights: FloatArray  # shape (segment_count, len(market.weights))
    get_scales: Callable[[Catalog | None], Any] = lambda _: 1.0
    """Returns the scale of each row of a catalog, or for None of each logged item."""

    def compute_market_weights(self, customer: Customer) -> FloatArray:
        """Return `market_weights` for `customer`, in place of the selected or the reference one."""
        if not self.market_weights.size:
            return self.market_weights
        rows, design = self._build_market_rows(), self.design
        new, old = (
            design.select_customer(each).encode_rows(rows).multiply_vector(self.coefficients)
            for each in (customer, get_customer(design))
        )
        return self.market_weights * np.exp((new - old) / self.get_scales(None))

    def linearize(self, catalog: Catalog, model: ChoiceModel, is_competitor: BoolArray) -> CustomerUtilities:
        """Return the `CustomerUtilities` of `catalog`. `model` is that of the selected customer."""
        features = list(self.design.person_features.values())
        names = [name for feature in features for name in feature.names]
        utilities, loadings = self.compute_affine_terms(catalog, Design.encode_rows)
        is_known = self.design.encode_rows(catalog.rows).known
        shape = (len(utilities), np.count_nonzero(is_competitor))
        market_loadings = np.zeros((*shape, len(names)))
        if names and is_competitor.any():
            market_loadings = self.compute_affine_terms(None, Design.encode_rows)[1][:, is_competitor]
        result = CustomerUtilities(
            feature_names=names,
            base_utilities=np.where(
                is_known, utilities + self.offsets[:, None] / self.get_scales(catalog), ZERO_WEIGHT_UTILITY
            ),
            loadings=np.ascontiguousarray(loadings * is_known[:, None]),
            competitor_utilities=np.log(self.market_weights[:, is_competitor].clip(np.finfo(float).tiny)),
            competitor_loadings=np.ascontiguousarray(market_loadings),
            reference_model=model,
            features=features,
        )
        result.competitor_utilities[:] -= result.competitor_loadings @ result.encode_customer(get_customer(self.design))
        return result

    def compute_affine_terms(
        self, catalog: Catalog | None, encode: Callable[[Design, RowView], EncodedFeatures]
    ) -> tuple[FloatArray, FloatArray]:
        """Return `encode`(rows) @ coefficients / scales at z = 0, and its gradient by z on a new last axis.

        The rows are those of `catalog`, or for None the logged items.
        """
        rows = self._build_market_rows() if catalog is None else catalog.rows
        features = self.design.person_features
        origin = {name: feature.levels[0] if feature.levels else 0.0 for name, feature in features.items()}
        customers = [origin] + [
            origin | {name: value}
            for name, feature in features.items()
            for value in (feature.levels[1:] if feature.levels else [1.0])
        ]
        designs = map(self.design.select_customer, customers)
        values = np.array([encode(design, rows).multiply_vector(self.coefficients) for design in designs])
        values /= self.get_scales(catalog)
        return values[0], np.moveaxis(values[1:] - values[0], 0, -1)

    def _build_market_rows(self) -> RowView:
        assert self.design.population is not None
        # The unnamed column gives the row count if all features are person-level.
        columns = {"": np.arange(self.market_weights.shape[1])}
        columns |= {name: as_column(cells) for name, cells in self.design.population.logged_items.items()}
        return RowView(_build_table(columns, "the logged items"), {})


def encode_customer(features: Iterable[Feature], customer: Customer) -> FloatArray:
    """Return the vector z of a validated `customer`."""
    vector: list[float] = []
    for feature in features:
        value = customer[feature.name]
        vector += [value] if feature.levels is None else [value == level for level in feature.levels[1:]]
    return np.array(vector, np.float64)


def as_column(cells: list[Any]) -> Any:
    """Convert numbers or labels to what `Table.with_columns` takes."""
    return cells if isinstance(cells[0], str) else np.array(cells)


def get_customer(design: Design) -> Customer:
    """Return the selected customer, or else the reference customer."""
    reference = {} if design.population is None else design.population.reference
    return {
        name: reference[name] if each.value is None else each.value for name, each in design.person_features.items()
    }


def check_customer(design: Design, customer: Customer) -> Customer:
    """Validate `customer`, and return a float or a level for each person-level feature."""
    if not design.person_features:
        raise InputError("the demand has no person-level features; fit it with an interaction such as 'income:price'")
    return {name: _check_value(feature, customer) for name, feature in design.person_features.items()}


def parse_customer(design: Design | None, assignments: Sequence[str]) -> Customer:
    """Parse texts such as "income=60" and "region=west", for `check_customer`."""
    features = {} if design is None else design.person_features
    customer: dict[str, Any] = {}
    for text in assignments:
        name, _, value = text.partition("=")
        if name not in features or not value:
            raise InputError(
                f"{format_option('customer')} is {text!r}, but must be NAME=VALUE for a person-level feature; "
                f"the demand has {', '.join(features) or 'none'}"
            )
        table = _build_table({name: [value]}, format_option("customer"))
        customer[name] = value if features[name].levels else table.read_numbers(0)[0]
    return customer


def _build_table(columns: dict[str, Any], source: str) -> Table:
    return Table(RawTable([], []), source).with_columns(columns)


def _check_value(feature: Feature, customer: Customer) -> Any:
    if not hasattr(customer, "keys"):
        raise InputTypeError(f"customer must be a dict from feature name to value, not a {type(customer).__name__}")
    if feature.name not in customer:
        raise InputError(f"customer has no value for the person-level feature {feature.name!r}")
    name, value = f"customer[{feature.name!r}]", customer[feature.name]
    if feature.levels is None:
        return checks.check_number(name, value)
    if value in feature.levels:
        return value
    return feature.levels[Names(feature.levels).require_indices(name, [format_label(value)])[0]]
