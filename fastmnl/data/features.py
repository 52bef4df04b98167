"""Build the design matrix of a logit model from the columns of a log or a catalog."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, TableError
from fastmnl.data.counts import sum_by_group
from fastmnl.data.row_view import RowView
from fastmnl.io.arrow import match_regex
from fastmnl.io.columns import make_named_column, normalize_column_name
from fastmnl.io.names import ABSENT, Names

MAX_LEVELS = 5000

_ID_NAME_PATTERN = re.compile(r"(?:^|_)(?:id|code|sku|ean|upc|gtin|isbn|plu|barcode|zip|zipcode|postcode|store)$")
_MIN_BARCODE_LENGTH = 7
_SAMPLE_ROW_COUNT = 10_000
_POPULATION_FIELDS = ("customers", "shares", "reference", "logged_items")

type Customer = Mapping[str, Any]
"""The number or the level of each person-level feature, by column name."""


class Feature(NamedTuple):
    """A numeric feature, or a categorical one that is dummy-coded with its first level as the reference."""

    name: str
    role: str | None
    """A role such as "item" or "price", which identifies a catalog's column under any name."""
    levels: list[str] | None = None
    """The sorted levels of a categorical feature; None for a numeric one."""
    by: Feature | None = None
    """For a numeric feature, the categorical feature that it interacts with: one coefficient per level."""
    has_common_effect: bool = True
    """Whether rows with none of the levels of `by` share one additional coefficient."""
    value: float | str | None = None
    """For a person-level feature of a selected customer, the value that replaces the column."""

    @property
    def names(self) -> list[str]:
        if self.levels is not None:
            return [f"{self.name}={level}" for level in self.levels[1:]]
        names = [] if self.by is None else [f"{self.name}:{self.by.name}={level}" for level in self.by.levels or ()]
        return [*names, self.name] if self.has_common_effect else names

    def find_column_index(self, rows: RowView) -> int:
        by_role = rows.find_column(self.role) if self.role in rows.roles else None
        return rows.require_column(self.name) if by_role is None else by_role

    def get_level_codes(self, rows: RowView) -> IntArray:
        """Return the level index of each row, or ABSENT."""
        if self.value is not None:
            return np.full(len(rows), (self.levels or []).index(str(self.value)))
        labels = rows.require_labels(self.find_column_index(rows))
        return Names(self.levels or ()).find_indices(labels.get_names())[labels.codes]

    def read_numbers(self, rows: RowView) -> FloatArray:
        return rows.read_numbers(self.find_column_index(rows)) if self.value is None else np.full(len(rows), self.value)

    def get_effect_codes(self, rows: RowView) -> IntArray:
        """For a numeric feature, return the index in `names` of each row's coefficient, or ABSENT."""
        common = len(self.names) - 1 if self.has_common_effect else ABSENT
        if self.by is None:
            return np.full(len(rows), common)
        codes = self.by.get_level_codes(rows)
        return np.where(codes == ABSENT, common, codes)


class Factor(NamedTuple):
    """One of the two columns of an interaction."""

    feature: Feature
    has_reference: bool = False
    """Whether the first level of a categorical feature has no coefficient."""
    means: list[float] | None = None
    """If the factor is centered, the value to subtract for each of `names`."""

    @property
    def names(self) -> list[str]:
        name, levels = self.feature.name, self.feature.levels
        return [name] if levels is None else [f"{name}={level}" for level in levels[self.has_reference :]]

    def encode_rows(self, rows: RowView) -> EncodedFeatures:
        if self.feature.levels is None:
            columns, values = np.zeros(len(rows), np.int64), self.feature.read_numbers(rows)
            is_known = np.ones(len(rows), np.bool_)
        else:
            codes = self.feature.get_level_codes(rows)
            columns, values = (codes - self.has_reference).clip(0), (codes >= self.has_reference).astype(np.float64)
            is_known = codes != ABSENT
        encoded = EncodedFeatures(columns[:, None], values[:, None], len(self.names), is_known)
        if self.means is None:
            return encoded
        matrix = encoded.to_dense() - self.means
        return encoded._replace(columns=np.broadcast_to(np.arange(encoded.width), matrix.shape), values=matrix)


class Interaction(NamedTuple):
    """The product of two columns, with a coefficient for each pair of their names."""

    first: Factor
    second: Factor

    @property
    def names(self) -> list[str]:
        return [":".join(pair) for pair in product(self.first.names, self.second.names)]

    def encode_rows(self, rows: RowView) -> EncodedFeatures:
        first, second = self.first.encode_rows(rows), self.second.encode_rows(rows)
        shape = (len(rows), first.values.shape[1] * second.values.shape[1])
        columns = first.columns[:, :, None] * second.width + second.columns[:, None]
        values = first.values[:, :, None] * second.values[:, None]
        width = first.width * second.width
        return EncodedFeatures(columns.reshape(shape), values.reshape(shape), width, first.known & second.known)


class Population(NamedTuple):
    """The logged distribution of the person-level features, as weighted customer types."""

    customers: list[dict[str, Any]]
    shares: list[float]
    reference: dict[str, Any]
    """The customer with the mean of each numeric feature and the mode of each categorical one."""
    logged_items: dict[str, list[Any]]
    """The other feature columns, with a row per logged item. They give a customer's weights of the competitors."""


class EncodedFeatures(NamedTuple):
    """A sparse design matrix in ELLPACK format, with `width` columns.

    `columns` and `values` have shape (row_count, slot_count). The first slots hold one `Feature` each.
    """

    columns: IntArray
    values: FloatArray
    width: int
    known: BoolArray
    """Whether all of a row's levels occurred in the training data, shape (row_count,)."""

    def multiply_vector(self, coefficients: FloatArray) -> FloatArray:
        """Compute X @ `coefficients`. With a row of coefficients per segment, the result has a row per segment."""
        return np.einsum("...ij,ij->...i", coefficients.take(self.columns, axis=-1), self.values)

    def compute_weights(self, coefficients: FloatArray, offset: float) -> FloatArray:
        """Compute the preference weights exp(X @ coefficients + offset). A row with an unseen level gets 0."""
        return np.exp(self.multiply_vector(coefficients) + offset) * self.known

    def sum_columns(self, row_weights: FloatArray) -> FloatArray:
        return sum_by_group(self.columns.ravel(), (self.values * row_weights[:, None]).ravel(), self.width)

    def to_sparse(self) -> Any:
        row_count, feature_count = self.values.shape
        parts = (self.values.ravel(), self.columns.ravel(), np.arange(row_count + 1) * feature_count)
        matrix = csr_array(parts, shape=(row_count, self.width), copy=True)
        matrix.eliminate_zeros()
        return matrix

    def to_dense(self) -> FloatArray:
        matrix = np.zeros((len(self.values), self.width))
        row_starts = np.arange(len(matrix)) * self.width
        for columns, values in zip(self.columns.T, self.values.T, strict=True):
            np.add.at(matrix.ravel(), row_starts + columns, values)
        return matrix


class Design(NamedTuple):
    """The specification of a design matrix: its features, interactions and constant, in coefficient order."""

    features: list[Feature]
    constant: bool = False
    interactions: Sequence[Interaction] = ()
    population: Population | None = None
    """None unless some of the columns are person-level: constant within each offer."""

    @property
    def names(self) -> list[str]:
        terms: list[Feature | Interaction] = [*self.features, *self.interactions]
        names = [name for term in terms for name in term.names]
        return [*names, "constant"] if self.constant else names

    @property
    def terms(self) -> list[str]:
        """The `features` argument that builds this design."""
        products = [f"{first.feature.name}:{second.feature.name}" for first, second in self.interactions]
        return [*(feature.name for feature in self.features), *products]

    @property
    def inputs(self) -> list[Feature]:
        """Every feature that reads a column. A column may occur several times."""
        main_effects = [part for feature in self.features for part in (feature, feature.by) if part is not None]
        return main_effects + [factor.feature for interaction in self.interactions for factor in interaction]

    @property
    def person_features(self) -> dict[str, Feature]:
        """The person-level features, by name."""
        names = () if self.population is None else self.population.reference
        return {feature.name: feature for feature in self.inputs if feature.name in names}

    @property
    def item_features(self) -> list[Feature]:
        """The `inputs` that are not person-level."""
        person_features = self.person_features
        return [feature for feature in self.inputs if feature.name not in person_features]

    def map_features(self, convert: Callable[[Feature], Feature]) -> Design:
        """Return the design with `convert` applied to each of `inputs`."""
        features = [convert(feature)._replace(by=feature.by and convert(feature.by)) for feature in self.features]
        interactions = [
            Interaction(*(factor._replace(feature=convert(factor.feature)) for factor in interaction))
            for interaction in self.interactions
        ]
        return self._replace(features=features, interactions=interactions)

    def select_customer(self, customer: Customer) -> Design:
        """Return the design that reads the validated values of `customer` in place of the person-level columns."""
        return self.map_features(lambda feature: feature._replace(value=customer.get(feature.name)))

    def find_by_role(self, role: str) -> Feature | None:
        return next((feature for feature in self.features if feature.role == role), None)

    @property
    def price(self) -> Feature | None:
        """The price feature, or None if it is absent or categorical."""
        price = self.find_by_role("price")
        return price if price is not None and price.levels is None else None

    def get_first_column(self, feature: Feature) -> int:
        return sum(len(other.names) for other in self.features[: self.features.index(feature)])

    def encode_rows(self, rows: RowView) -> EncodedFeatures:
        width = len(self.names)
        products = [interaction.encode_rows(rows) for interaction in self.interactions]
        shape = (len(rows), len(self.features) + sum(part.values.shape[1] for part in products) + self.constant)
        columns = np.full(shape, width - 1)
        values = np.ones(shape)
        is_known = np.ones(len(rows), np.bool_)
        first_slot, first_column = len(self.features), width - self.constant - sum(part.width for part in products)
        for part in products:
            slots = slice(first_slot, first_slot + part.values.shape[1])
            columns[:, slots], values[:, slots] = first_column + part.columns, part.values
            is_known &= part.known
            first_slot, first_column = slots.stop, first_column + part.width
        for feature_index, feature in enumerate(self.features):
            if feature.levels is None:
                values[:, feature_index] = feature.read_numbers(rows)
                if feature.by is None and feature.has_common_effect:
                    columns[:, feature_index] = self.get_first_column(feature)
                    continue
                effects = feature.get_effect_codes(rows)
            else:
                levels = feature.get_level_codes(rows)
                is_known &= levels != ABSENT
                effects = levels - 1
            columns[:, feature_index] = np.where(effects < 0, 0, self.get_first_column(feature) + effects)
            values[effects < 0, feature_index] = 0
        return EncodedFeatures(columns, values, width, is_known)

    def encode_price_derivatives(self, rows: RowView) -> EncodedFeatures:
        """Encode d X / d price, so that its product with the coefficients is each row's price coefficient."""

        def encode_at(price: float) -> EncodedFeatures:
            def fix_price(feature: Feature) -> Feature:
                return feature._replace(value=price) if feature.role == "price" and not feature.levels else feature

            return self.map_features(fix_price).encode_rows(rows)

        encoded = encode_at(1)
        return encoded._replace(values=encoded.values - encode_at(0).values)


def build_design(rows: RowView, features: Sequence[str], categories: Sequence[str]) -> Design:
    """Build a `Design`. A column is categorical if it is in `categories` or `is_categorical_column` holds.

    A column in `categories` is also a feature, unless `features` has it in an interaction. No factor has a reference.
    """
    categorical_positions = {rows.require_column(name) for name in categories}
    by_position: dict[int, Feature] = {}

    def add_column(name: str) -> int:
        position = rows.require_column(name)
        if position not in by_position:
            is_category = position in categorical_positions or is_categorical_column(rows, position)
            levels = get_levels(rows, position) if is_category else None
            by_position[position] = Feature(name, rows.get_role(position), levels)
        return position

    terms: dict[frozenset[int], list[int]] = {}
    for name in features:
        positions = [add_column(part) for part in split_interaction(rows, name)]
        if len(set(positions)) < len(positions):
            raise InputError(f"the interaction {name!r} has the same column twice; add its square as a column")
        terms.setdefault(frozenset(positions), positions)
    for name in categories:
        if rows.require_column(name) not in by_position:
            position = add_column(name)
            terms[frozenset([position])] = [position]
    columns = [[by_position[position] for position in positions] for positions in terms.values()]
    interactions = [Interaction(*map(Factor, term)) for term in columns if len(term) == 2]
    return Design([term[0] for term in columns if len(term) == 1], interactions=interactions)


def split_interaction(rows: RowView, name: str) -> list[str]:
    """Split "a:b" into two column names. A name that is itself a column, or has no colon, is returned whole."""

    def has_column(part: str) -> bool:
        return normalize_column_name(part) in rows.roles or any(
            map(make_named_column(part).matches_name, rows.table.column_names)
        )

    if ":" not in name or has_column(name):
        return [name]
    splits = [[name[: colon.start()].strip(), name[colon.end() :].strip()] for colon in re.finditer(":", name)]
    if len(splits) > 1 and all(map(has_column, name.split(":"))) and not any(all(map(has_column, s)) for s in splits):
        raise InputError(f"the interaction {name!r} has {len(splits) + 1} columns, but must have 2")
    return max(splits, key=lambda parts: sum(map(has_column, parts)))


def is_categorical_column(rows: RowView, position: int) -> bool:
    """Return whether a column contains text or identifiers such as barcodes, or has a categorical type."""
    table = rows.table
    role = rows.get_role(position)
    if role == "item" or table.is_category(position) or not table.is_numeric(position):
        return True
    if role is not None:
        return False
    column_name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", table.column_names[position])
    has_id_name = _ID_NAME_PATTERN.search(normalize_column_name(column_name))
    numbers = table.sample_typed_numbers(position)
    # Typed numbers have no leading zeros, and one short number rules out barcodes.
    if numbers is not None and not has_id_name and (numbers < 10 ** (_MIN_BARCODE_LENGTH - 1)).any():
        return False
    sample = table.select_rows(np.arange(min(len(table), _SAMPLE_ROW_COUNT))).read_labels(position).texts
    if not match_regex(sample, r"^\d*$").all():
        return False
    lengths = {len(text) for text in sample.to_pylist()}
    # Large amounts of money are round, or differ in length. Barcodes are neither.
    are_barcodes = bool(min(lengths) >= _MIN_BARCODE_LENGTH and match_regex(sample, "00$").mean() < 0.5)
    are_barcodes = are_barcodes and (len(lengths) == 1 or max(lengths) >= 12)
    return bool(has_id_name or match_regex(sample, r"^0\d").any() or are_barcodes)


def get_levels(rows: RowView, position: int) -> list[str]:
    labels = rows.require_labels(position)
    names = labels.get_names()
    levels = sorted(names[code] for code in np.flatnonzero(np.bincount(labels.codes)))
    if not 1 < len(levels) <= MAX_LEVELS:
        raise TableError(
            f"{rows.table.describe_column(position)}: the level count is {len(levels):,}, "
            f"but a categorical feature needs 2 to {MAX_LEVELS:,}"
        )
    return levels


def has_intercept(matrix: FloatArray) -> bool:
    """Return whether the column space of `matrix` contains the all-ones vector, as with a full set of dummies."""
    scaled = matrix / np.abs(matrix).max(axis=0).clip(1e-300)
    coefficients = np.linalg.lstsq(scaled.T @ scaled, scaled.sum(axis=0), rcond=1e-12)[0]
    return bool(np.abs(scaled @ coefficients - 1).max() <= 1e-6)


def encode_design(design: Design) -> list[Any]:
    """Convert `design` to its saved form. The order of each list is part of the file format."""
    interactions = [
        [[_encode_feature(factor.feature), factor.has_reference, factor.means] for factor in interaction]
        for interaction in design.interactions
    ]
    population = design.population and [getattr(design.population, name) for name in _POPULATION_FIELDS]
    saved = [[_encode_feature(feature) for feature in design.features], design.constant]
    return [*saved, interactions, population] if interactions or population else saved


def decode_design(_: str, saved: Sequence[Any]) -> Design:
    interactions, population = saved[2:] or ([], None)
    return Design(
        features=[_decode_feature(feature) for feature in saved[0]],
        constant=saved[1],
        interactions=[
            Interaction(*(Factor(_decode_feature(part[0]), has_reference=part[1], means=part[2]) for part in factors))
            for factors in interactions
        ],
        population=Population(**dict(zip(_POPULATION_FIELDS, population, strict=True))) if population else None,
    )


def _encode_feature(feature: Feature) -> list[Any]:
    by = feature.by and _encode_feature(feature.by)
    saved = [feature.name, feature.role, feature.levels, by, feature.has_common_effect]
    return saved if feature.value is None else [*saved, feature.value]


def _decode_feature(saved: Sequence[Any]) -> Feature:
    by = saved[3] and _decode_feature(saved[3])
    value = saved[5] if len(saved) > 5 else None
    return Feature(name=saved[0], role=saved[1], levels=saved[2], by=by, has_common_effect=saved[4], value=value)
