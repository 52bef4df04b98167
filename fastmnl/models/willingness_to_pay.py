"""Willingness to pay: the ratio of a feature's coefficient to the price sensitivity, with Fieller's interval."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.estimates import EstimateTable, NamedEstimates
from fastmnl._utils.option_names import format_option
from fastmnl._utils.results import Columns, Result
from fastmnl.data.features import Customer, Design, Factor, Feature
from fastmnl.io.columns import make_named_column
from fastmnl.models.customers import get_customer


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WillingnessToPay(Result, EstimateTable):
    """The result of `Demand.compute_willingness_to_pay`, with a row per feature, or per segment and feature.

    Attributes
    ----------
    names : the feature of each row. A level, such as "brand=Acme", is valued against the reference level.
    values : array, shape (len(names),). In units of price. NaN in a segment whose utility does not fall with price.
    standard_errors : array, shape (len(names),). By the delta method.
    intervals : array, shape (len(names), 2). Unbounded if the price coefficient does not differ significantly from 0.
    segments : array, shape (len(names),). The segment of each row, from 1; or None for a model without segments.
    notes : the assumptions made, one string each.

    Examples
    --------
    >>> list(fastmnl.fit_demand("examples/survey.csv", ["price", "kind"]).compute_willingness_to_pay().to_dict())
    ['feature', 'willingness_to_pay', 'standard_error', 'low', 'high']
    """

    names: list[str]
    values: FloatArray
    standard_errors: FloatArray = field(repr=False)
    intervals: FloatArray = field(repr=False)
    confidence: float = field(repr=False)
    segments: IntArray | None = None
    notes: list[str] = field(default_factory=list, repr=False)

    def to_dict(self) -> Columns:
        """Return the columns segment (if any), feature, willingness_to_pay, standard_error, low and high."""
        table = {**super().to_dict(), "feature": self.names}
        return table if self.segments is None else {"segment": self.segments, **table}

    def _get_named_estimates(self) -> NamedEstimates:
        labels = self.names
        if self.segments is not None:
            labels = [f"segment {segment}: {name}" for segment, name in zip(self.segments, labels, strict=True)]
        return NamedEstimates("feature", labels, "willingness_to_pay", self.values)

    def _get_summary(self) -> Mapping[str, Any]:
        return {"notes": self.notes} if self.notes else {}


def estimate_willingness_to_pay(
    design: Design,
    price_name: str | None,
    shape: tuple[int, int],
    estimates: FloatArray,
    covariance: FloatArray,
    quantile: float,
    confidence: float,
) -> WillingnessToPay:
    """Estimate from the leading `estimates`, which are the coefficients with the `shape` (segments, len(names))."""
    customer = get_customer(design)
    price = _find_price(design, price_name)
    names, contrasts = _build_contrasts(design, customer)
    price_index = names.index(price.name)
    if len(names) == 1:
        raise InputError(f"willingness to pay needs a feature other than {price.name!r}")
    parts = []
    for columns in np.arange(shape[0] * shape[1]).reshape(shape):
        products = contrasts @ covariance[np.ix_(columns, columns)]
        effects, variances = contrasts @ estimates[columns], (contrasts * products).sum(axis=1)
        covariances = -contrasts @ products[price_index]
        part = compute_ratio_intervals(
            effects, -effects[price_index], variances, variances[price_index], covariances, quantile
        )
        parts.append(np.delete(part, price_index, axis=0))
    table = np.vstack(parts)
    if np.isnan(table[:, 0]).all():
        raise InputError(f"utility does not fall with {price.name!r}, so willingness to pay is not defined")
    notes = [f"the values are for a customer with {_format_customer(customer)}"] if customer else []
    for number, part in enumerate(parts, start=1):
        if np.isinf(part[0, 2]):
            scope = f" of segment {number}" if len(parts) > 1 else ""
            notes.append(f"the price coefficient{scope} is not significantly negative, so the intervals are unbounded")
    del names[price_index]
    return WillingnessToPay(
        names=names * len(parts),
        values=table[:, 0],
        standard_errors=table[:, 1],
        intervals=table[:, 2:],
        confidence=confidence,
        segments=np.arange(1, len(parts) + 1).repeat(len(names)) if len(parts) > 1 else None,
        notes=notes,
    )


def build_effect_contrasts(design: Design, price_name: str | None) -> tuple[FloatArray, FloatArray]:
    """Return the weights on the coefficients of each row of a `WillingnessToPay`, and those of the price."""
    names, contrasts = _build_contrasts(design, get_customer(design))
    matrix, price_index = contrasts.toarray(), names.index(_find_price(design, price_name).name)
    return np.delete(matrix, price_index, axis=0), matrix[price_index]


def compute_ratio_intervals(
    numerators: FloatArray,
    denominator: float,
    variances: FloatArray,
    denominator_variance: float,
    covariances: FloatArray,
    quantile: float,
) -> FloatArray:
    """Return each ratio, its delta-method standard error and Fieller's bounds, shape (len(numerators), 4).

    The interval holds the ratios r for which numerator - r * denominator is within `quantile` standard errors of 0.
    """
    table = np.tile([np.nan, np.nan, -np.inf, np.inf], (numerators.size, 1))
    if denominator <= 0:
        return table
    table[:, 0] = ratios = numerators / denominator
    table[:, 1] = (
        np.sqrt((variances - 2 * ratios * covariances + ratios**2 * denominator_variance).clip(0)) / denominator
    )
    if (leading := denominator**2 - quantile**2 * denominator_variance) > 0:
        centers = (numerators * denominator - quantile**2 * covariances) / leading
        radii = np.sqrt((centers**2 - (numerators**2 - quantile**2 * variances) / leading).clip(0))
        table[:, 2], table[:, 3] = centers - radii, centers + radii
    return table


def _find_price(design: Design, name: str | None) -> Feature:
    numeric = [each for each in design.features if each.levels is None and each.name not in design.person_features]
    price = design.price
    if name is not None:
        price = next((feature for feature in numeric if make_named_column(name).matches_name(feature.name)), None)
    if price is None:
        problem = "the features include no price" if name is None else f"{name!r} is not a numeric feature"
        choices = f": one of {', '.join(feature.name for feature in numeric)}" if numeric else ""
        raise InputError(f"{problem}; set {format_option('price')} to the feature that is in money{choices}")
    partners = [price.by] if price.by else []
    for first, second in design.interactions:
        partners += [b.feature for a, b in ((first, second), (second, first)) if a.feature.name == price.name]
    for partner in partners:
        if partner is price.by or partner.name not in design.person_features:
            raise InputError(
                f"willingness to pay needs one price coefficient for all items, but it varies by {partner.name!r}"
            )
    return price


def _build_contrasts(design: Design, customer: Customer) -> tuple[list[str], Any]:
    """Return the names of the item-level effects for `customer`, and their sparse weights on the coefficients."""
    weights: dict[str, list[tuple[int, float]]] = defaultdict(list)
    columns = {name: column for column, name in enumerate(design.names)}

    def list_customer_terms(factor: Factor) -> list[tuple[str, float]]:
        name, value = factor.feature.name, customer[factor.feature.name]
        if factor.feature.levels is None:
            return [(name, value)]
        return [(label, 1.0) for label in factor.names if label == f"{name}={value}"]

    for feature in design.features:
        if feature.name not in customer:
            weights |= {name: [(columns[name], 1.0)] for name in feature.names}
            continue
        for name, value in list_customer_terms(Factor(feature, has_reference=True)):
            weights["constant"].append((columns[name], value))
    for interaction in design.interactions:
        order = -1 if interaction.second.feature.name in customer else 1
        person, item = interaction[::order]
        if person.feature.name not in customer:
            weights |= {name: [(columns[name], 1.0)] for name in interaction.names}
            continue
        for person_name, value in list_customer_terms(person):
            terms = {name: columns[":".join((person_name, name)[::order])] for name in item.names}
            if item.feature.levels is not None and not item.has_reference:
                # Levels are valued against the first one, whose effect is therefore part of the constant.
                reference_column = terms.pop(item.names[0])
                weights["constant"].append((reference_column, value))
                for name in terms:
                    weights[name].append((reference_column, -value))
            for name, column in terms.items():
                weights[name].append((column, value))
    if design.constant:
        weights["constant"] = [*weights.pop("constant", ()), (len(columns) - 1, 1.0)]
    cells = [(row, *cell) for row, row_cells in enumerate(weights.values()) for cell in row_cells]
    rows, indices, values = zip(*cells, strict=True)
    return list(weights), coo_array((values, (rows, indices)), (len(weights), len(columns))).tocsr()


def _format_customer(customer: Customer) -> str:
    return ", ".join(f"{name}={value if isinstance(value, str) else f'{value:g}'}" for name, value in customer.items())
