"""The nested logit model, optionally inside one category nest."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.decorators import jit_kernel, jit_no_allocation
from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.typing import Labels
from fastmnl.data.series import align_series, format_labels, get_labels, is_default_index
from fastmnl.io.names import format_label
from fastmnl.models.base import ChoiceModel
from fastmnl.models.mixture import ZERO_WEIGHT_UTILITY, compute_utilities
from fastmnl.models.mnl import MNL, export_competitor_weight
from fastmnl.models.scale import reject_unscaled

type NestValues = ArrayLike | Mapping[Any, float]
"""One number, one per nest, or a dict by nest label."""

_MAX_EXPORTED_LOG_WEIGHT = 300.0
"""Beyond this magnitude, utilities are exported in place of weights."""


class Category(NamedTuple):
    """The denominator of the probabilities, h(B) = v0 B^(1 - lambda) + c B. The defaults give 1 + B."""

    no_purchase_weight: float = 1.0  # v0
    dissimilarity: float = 1.0  # lambda, in (0, 1]
    saturation: float = 1.0  # c: with 1, the total B / h is a probability; with 0, it is B^lambda / v0 units


class NestedLogit(ChoiceModel):
    """The nested logit model, in which items of one nest are closer substitutes. It is accepted wherever weights are.

    Let V_n be u_n plus the sum of the offered weights in nest n, and B the sum of V_n^g_n over the nests. A customer
    chooses nest n with probability V_n^g_n / (1 + B), and then its item i with probability w_i / V_n.

    Parameters
    ----------
    weights : array, shape (item_count,). w, the preference weights.
    nests : array, shape (item_count,). The label or the index of each item's nest.
    dissimilarities : g > 0: one number, one per nest (by index, or in the sorted order of the labels), or a dict by
        label. 1 gives the MNL, and smaller values more substitution within the nest.
    nest_no_purchase_weights : u, the weight of leaving without a purchase after choosing a nest, in the same forms.
    utilities : the logarithms of the weights, as an alternative to `weights`. For random utilities v, pass v / g.
    names : the item names, by which items are matched with a catalog or a Series. By default, a Series' labels.

    Attributes
    ----------
    utilities : array, shape (item_count,). The logarithms of the weights.
    nest_indices : array, shape (item_count,). Each item's index into `nest_names` and `dissimilarities`.
    nest_names : the nest labels, as text.
    dissimilarities : array, shape (nest_count,).
    names : the item names, or None.

    Notes
    -----
    Fitted demands call `build_nested_logit` in this module, which skips validation and also takes a `Category`. That
    replaces 1 + B by v0 B^(1 - lambda) + c B, so that the category's total demand has its own elasticity.

    Examples
    --------
    >>> model = fastmnl.NestedLogit([2, 2, 1], nests=["tea", "tea", "coffee"], dissimilarities=0.5)
    >>> model
    NestedLogit(2 nests, 3 items)
    >>> fastmnl.choice_probabilities(model).round(3).tolist()
    [0.25, 0.25, 0.25]
    """

    utilities: FloatArray
    nest_indices: IntArray
    dissimilarities: FloatArray
    nest_outside_utilities: FloatArray
    """log u, shape (nest_count,). A nest may have no items."""
    category: Category
    nest_names: list[str]
    names: list[str] | None

    def __init__(
        self,
        weights: ArrayLike | None = None,
        nests: ArrayLike | None = None,
        dissimilarities: NestValues | None = None,
        nest_no_purchase_weights: NestValues = 0,
        *,
        utilities: ArrayLike | None = None,
        names: Labels | None = None,
    ) -> None:
        if (weights is None) == (utilities is None):
            raise InputTypeError("give a NestedLogit either weights or utilities")
        if nests is None or dissimilarities is None:
            raise InputTypeError("a NestedLogit needs nests and dissimilarities")
        name, given = ("utilities", utilities) if weights is None else ("weights", weights)
        values = checks.check_numeric(name, reject_unscaled(name, given)).astype(np.float64)
        if weights is None:
            checks.check_elements(name, values, values < math.inf, "a finite number, or -inf for an item never bought")
        else:
            values = compute_utilities(checks.check_finite(name, values, minimum=0))
        nest_names, nest_indices = _encode_nests(align_series(given, nests, "nests"), dissimilarities)
        checks.check_same_length("nests", nest_indices.size, name, values.size)
        exponents = _check_nest_values("dissimilarities", dissimilarities, nest_names, default=None)
        checks.check_elements("dissimilarities", exponents, exponents > 0, "above 0")
        outside_weights = _check_nest_values("nest_no_purchase_weights", nest_no_purchase_weights, nest_names, 0.0)
        if names is None and (labels := get_labels(given)) is not None and not is_default_index(labels):
            names = format_labels(labels)
        self._assign(values, nest_indices, exponents, compute_utilities(outside_weights), Category(), nest_names)
        if names is not None:
            self.names = [str(name) for name in names]
            checks.check_same_length("names", len(self.names), name, values.size)

    def _assign(
        self,
        utilities: ArrayLike,
        nest_indices: ArrayLike,
        dissimilarities: ArrayLike,
        nest_outside_utilities: ArrayLike,
        category: Category,
        nest_names: Sequence[str],
    ) -> None:
        self.utilities = _copy_read_only(utilities, np.float64)
        self.nest_indices = _copy_read_only(nest_indices, np.int64)
        self.dissimilarities = _copy_read_only(dissimilarities, np.float64)
        self.nest_outside_utilities = _copy_read_only(np.full(len(nest_names), nest_outside_utilities), np.float64)
        self.category = Category(*map(float, category))
        self.nest_names = list(nest_names)
        self.item_count = self.utilities.size
        self.names = None

    @property
    def weights(self) -> FloatArray:
        """The weights, shape (item_count,).

        Examples
        --------
        >>> fastmnl.NestedLogit(utilities=[0, -np.inf], nests=[0, 0], dissimilarities=0.5).weights.tolist()
        [1.0, 0.0]
        """
        return np.exp(self.utilities)

    def _evaluate(self, starts: IntArray, items: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the probabilities, and log V of the last offer set."""
        offered = (self.utilities[items], self.nest_indices[items], np.array(starts, np.int64))
        return _compute_probabilities(*offered, self.dissimilarities, self.nest_outside_utilities, *self.category)

    def compute_probabilities(self, items: IntArray) -> FloatArray:
        items = checks.check_indices("items", items, self.item_count)
        return self._evaluate(np.array([0, items.size]), items)[0]

    def compute_batch_probabilities(self, starts: IntArray, items: IntArray) -> FloatArray:
        return self._evaluate(starts, items)[0]

    def _compute_derivative_terms(self, items: IntArray) -> _DerivativeTerms:
        items = checks.check_indices("items", items, self.item_count)
        probabilities, log_totals = self._evaluate(np.array([0, items.size]), items)
        nests = self.nest_indices[items]
        is_chosen = log_totals > -math.inf
        log_attraction = np.logaddexp.reduce(self.dissimilarities * log_totals) if is_chosen.any() else 0.0
        nest_shares = np.exp(self.dissimilarities * log_totals - log_attraction)
        log_totals = np.where(is_chosen, log_totals, 0)
        _, dissimilarity, saturation = self.category
        outside_share = 1 - saturation * math.exp(compute_log_total_demand(log_attraction, *self.category))
        return _DerivativeTerms(
            probabilities,
            nests,
            np.exp(self.utilities[items] - log_totals[nests]),
            nest_shares * (1 - dissimilarity * outside_share),
            log_totals,
            outside_share * log_attraction,
        )

    def compute_jacobian(self, items: IntArray) -> FloatArray:
        """Return the derivative of the probability of item i by the log-weight of item j, shape (len(items),) * 2."""
        probabilities, nests, shares, denominator_slopes, *_ = self._compute_derivative_terms(items)
        exponents = self.dissimilarities[nests]
        by_log_total = (nests[:, None] == nests) * (exponents - 1) - exponents * denominator_slopes[nests]
        return probabilities[:, None] * (np.eye(nests.size) + by_log_total * shares)

    def compute_revenue_gradient(self, items: IntArray, revenues: FloatArray) -> FloatArray:
        probabilities, nests, shares, denominator_slopes, *_ = self._compute_derivative_terms(items)
        terms, exponents = probabilities * revenues, self.dissimilarities
        nest_revenues = np.bincount(nests, terms, exponents.size)
        by_log_total = (exponents - 1) * nest_revenues - exponents * denominator_slopes * terms.sum()
        return (terms + shares * by_log_total[nests])[None]

    def compute_shape_gradient(self, items: IntArray, revenues: FloatArray) -> FloatArray:
        """Return the derivative of expected revenue by each nest's dissimilarity and then the category's.

        The weights are fixed, and the shape is (nest_count + 1,).
        """
        probabilities, nests, _, denominator_slopes, log_totals, by_category = self._compute_derivative_terms(items)
        nest_revenues = np.bincount(nests, probabilities * revenues, log_totals.size)
        revenue = nest_revenues.sum()
        return np.append(log_totals * (nest_revenues - denominator_slopes * revenue), by_category * revenue)

    def get_item_names(self) -> list[str] | None:
        return self.names

    def _replace(self, **attributes: Any) -> NestedLogit:
        model = object.__new__(type(self))
        vars(model).update(vars(self), **attributes)
        return model

    def select_items(self, items: IntArray) -> NestedLogit:
        return self._replace(
            utilities=_copy_read_only(self.utilities[items], np.float64),
            nest_indices=_copy_read_only(self.nest_indices[items], np.int64),
            item_count=len(items),
            names=None,
        )

    def replace_no_purchase_weight(self, weight: float) -> NestedLogit:
        category = self.category
        return self._replace(category=category._replace(no_purchase_weight=category.no_purchase_weight * weight))

    def check_sensitivities(self, sensitivities: ArrayLike, align: Callable[[Any], Any] = np.asarray) -> FloatArray:
        return MNL(self.utilities).check_sensitivities(sensitivities, align)

    def shift_utilities(self, offsets: FloatArray) -> NestedLogit:
        return self._replace(utilities=_copy_read_only(np.reshape(self.utilities + offsets, -1), np.float64))

    def find_sellable_items(self) -> BoolArray:
        return self.utilities > -math.inf

    def _compute_export_offsets(self) -> FloatArray:
        """Return the offset of each nest's utilities that makes v0 equal to 1, so that no column stores it."""
        return -math.log(self.category.no_purchase_weight) / (self.category.dissimilarity * self.dissimilarities)

    def export_utilities(self, items: IntArray) -> FloatArray:
        """Return the utilities of `items` as a catalog holds them: finite, and for a no-purchase weight of 1."""
        return _replace_infinities(self.utilities[items] + self._compute_export_offsets()[self.nest_indices[items]])

    def export_columns(self, items: IntArray) -> dict[str, Any]:
        nests, offsets = self.nest_indices[items], self._compute_export_offsets()
        outside_utilities = self.nest_outside_utilities + offsets
        columns = _export_preferences("", self.utilities[items] + offsets[nests])
        # Only the category's columns are needed if it is the only nest.
        exported_nests = nests[:0] if self.dissimilarities.tolist() == [1] else nests
        if exported_nests is nests:
            columns |= {"fitted_nest": np.array(self.nest_names)[nests].tolist()}
            columns |= {"dissimilarity": self.dissimilarities[nests]}
        if (outside_utilities[exported_nests] > -math.inf).any():
            columns |= _export_preferences("nest_outside_", outside_utilities[nests])
        # A nest without a row is a constant term of B.
        competitor_weight = np.exp(np.delete(self.dissimilarities * outside_utilities, exported_nests)).sum()
        columns |= export_competitor_weight(competitor_weight, nests.size)
        for name in ("dissimilarity", "saturation"):
            if (value := getattr(self.category, name)) != 1:
                columns[f"category_{name}"] = np.full(nests.size, value)
        return columns

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NestedLogit):
            return False
        return all(np.array_equal(value, vars(other)[name]) for name, value in vars(self).items())

    def __repr__(self) -> str:
        return f"NestedLogit({self.dissimilarities.size:,} nests, {self.item_count:,} items)"


def build_nested_logit(
    utilities: ArrayLike,
    nest_indices: ArrayLike,
    dissimilarities: ArrayLike,
    nest_outside_utilities: ArrayLike = -math.inf,
    category: Category | None = None,
    nest_names: Sequence[str] | None = None,
) -> NestedLogit:
    """Return the model with P(i) = w_i V_n^(g_n - 1) / h(B), where `category` defines h. Nothing is validated.

    `utilities` holds log w, `dissimilarities` one g per nest, and `nest_outside_utilities` log u, which is the log
    weight of the nest's competitors that the catalog lacks. `nest_names` are the labels to export. A utility
    of exactly `ZERO_WEIGHT_UTILITY` stands for -inf.
    """
    if nest_names is None:
        nest_names = [str(index) for index in range(np.size(dissimilarities))]
    utilities, nest_outside_utilities = (
        np.where(np.equal(values, ZERO_WEIGHT_UTILITY), -math.inf, values)
        for values in (utilities, nest_outside_utilities)
    )
    model = NestedLogit.__new__(NestedLogit)
    model._assign(utilities, nest_indices, dissimilarities, nest_outside_utilities, category or Category(), nest_names)
    return model


class _DerivativeTerms(NamedTuple):
    probabilities: FloatArray
    nests: IntArray
    shares: FloatArray  # w / V of each item
    denominator_slopes: FloatArray  # d log h / d log V^g of each nest
    log_totals: FloatArray  # log V, or 0 if V is 0
    category_slope: float  # -d log h / d lambda


def _replace_infinities(utilities: FloatArray) -> FloatArray:
    return np.where(utilities == -math.inf, ZERO_WEIGHT_UTILITY, utilities)


def _export_preferences(prefix: str, utilities: FloatArray) -> dict[str, Any]:
    if (abs(utilities[utilities > -math.inf]) <= _MAX_EXPORTED_LOG_WEIGHT).all():
        return {f"{prefix}weight": np.exp(utilities)}
    return {f"{prefix}utility": _replace_infinities(utilities)}


def _copy_read_only(values: ArrayLike, dtype: type) -> Any:
    array: Any = np.array(values, dtype)
    array.flags.writeable = False
    return array


def _encode_nests(nests: Any, dissimilarities: Any) -> tuple[list[str], IntArray]:
    """Return the nest names, and each item's index into them."""
    labels = np.asarray(nests)
    if labels.ndim != 1:
        raise InputError(f"nests must be a 1-D array with a label per item, but has shape {labels.shape}")
    if labels.dtype.kind in "fO":
        is_present = np.array([isinstance(label, str | numbers.Real) for label in labels], np.bool_)
        is_present[is_present] = labels[is_present] == labels[is_present]
        checks.check_elements("nests", labels, is_present, "a label")
    nest_count = 0 if _is_by_label(dissimilarities) or np.ndim(dissimilarities) != 1 else len(dissimilarities)
    if labels.dtype.kind in "iu" and nest_count and ((labels >= 0) & (labels < nest_count)).all():
        return [str(index) for index in range(nest_count)], labels.astype(np.int64)
    try:
        distinct, indices = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputTypeError("nests mixes numbers and text, but must hold one kind of label") from None
    return [format_label(label) for label in distinct.tolist()], indices


def _is_by_label(values: Any) -> bool:
    labels = get_labels(values)
    return isinstance(values, Mapping) or (labels is not None and not is_default_index(labels))


def _check_nest_values(name: str, values: Any, nest_names: list[str], default: float | None) -> FloatArray:
    """Return a nonnegative number per nest. A dict may omit nests if there is a `default`."""
    if _is_by_label(values):
        by_name = {format_label(label): value for label, value in values.items()}
        if default is None and (missing := [nest for nest in nest_names if nest not in by_name]):
            raise InputError(f"{name} has no entry for the nest {missing[0]!r}")
        if default is not None and (unknown := by_name.keys() - nest_names):
            raise InputError(f"{name} has an entry for {min(unknown)!r}, which is not in nests")
        values = [by_name.get(nest, default) for nest in nest_names]
    array = checks.check_finite(name, values, ndim=(0, 1), minimum=0)
    if array.ndim and array.size != len(nest_names):
        raise InputError(f"{name} has {array.size} entries, but there are {len(nest_names)} nests")
    return np.full(len(nest_names), array)


@jit_no_allocation
def compute_log_total_demand(
    log_attraction: float, no_purchase_weight: float, dissimilarity: float, saturation: float
) -> float:
    """Return log(B / h(B)), given log B and the fields of a `Category`."""
    log_odds = dissimilarity * log_attraction - math.log(no_purchase_weight)
    if saturation == 0:
        return log_odds
    return min(log_odds, 0.0) - math.log1p(math.exp(-abs(log_odds)))


@jit_kernel
def _compute_probabilities(
    utilities: FloatArray,
    nests: IntArray,
    starts: IntArray,
    dissimilarities: FloatArray,
    outside_utilities: FloatArray,
    no_purchase_weight: float,
    category_dissimilarity: float,
    saturation: float,
) -> tuple[FloatArray, FloatArray]:
    """Return each entry's probability, and log V of the last offer set. Every sum is scaled by its largest term."""
    probabilities = np.zeros(utilities.size)
    nest_count = dissimilarities.size
    maxima, totals, log_totals = np.empty(nest_count), np.empty(nest_count), np.empty(nest_count)
    for offer in range(starts.size - 1):
        entries = range(starts[offer], starts[offer + 1])
        for nest in range(nest_count):
            maxima[nest] = outside_utilities[nest]
        for entry in entries:
            maxima[nests[entry]] = max(maxima[nests[entry]], utilities[entry])
        for nest in range(nest_count):
            totals[nest] = math.exp(outside_utilities[nest] - maxima[nest]) if maxima[nest] > -math.inf else 1.0
        for entry in entries:
            if utilities[entry] > -math.inf:
                probabilities[entry] = math.exp(utilities[entry] - maxima[nests[entry]])
                totals[nests[entry]] += probabilities[entry]
        maximum = -math.inf
        for nest in range(nest_count):
            log_totals[nest] = maxima[nest] + math.log(totals[nest])
            maximum = max(maximum, dissimilarities[nest] * log_totals[nest])
        if maximum == -math.inf:
            continue
        attraction = 0.0
        for nest in range(nest_count):
            term = math.exp(dissimilarities[nest] * log_totals[nest] - maximum)
            attraction += term
            totals[nest] = term / totals[nest]
        log_attraction = maximum + math.log(attraction)
        log_demand = compute_log_total_demand(log_attraction, no_purchase_weight, category_dissimilarity, saturation)
        factor = math.exp(log_demand) / attraction
        for entry in entries:
            probabilities[entry] *= totals[nests[entry]] * factor
    return probabilities, log_totals
