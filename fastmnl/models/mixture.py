"""The finite mixture of MNL models (latent class logit, or mixed logit with discrete support)."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.typing import Labels
from fastmnl.data.series import align_series, format_labels, get_labels, is_default_index
from fastmnl.io.names import contains_names
from fastmnl.models.base import ChoiceModel, Substitutes, rank_substitutes
from fastmnl.models.logit import compute_logit_probabilities
from fastmnl.models.scale import reject_unscaled

ZERO_WEIGHT_UTILITY = -1000.0
"""A finite substitute for a utility of -inf, for tables, which hold only finite numbers."""
_MAX_ODDS_PROBABILITY = 0.999
_LEADERS_PER_SUBSTITUTE = 20
"""The number of best-selling items, per requested substitute, against which dominance is tested."""


class Mixture(ChoiceModel):
    """A finite mixture of MNL models (latent class logit). It is accepted wherever weights are.

    A customer belongs to segment k with probability share_k, and then buys item i of the offer set S with probability
    v_ki / (1 + sum of v_k over S). A segment may be a latent class, or one survey respondent.

    Parameters
    ----------
    weights : array, shape (segment_count, item_count). v, the preference weights.
    shares : array, shape (segment_count,). The segment sizes, which are normalized to sum to 1. By default, equal.
    utilities : the logarithms of the weights, as an alternative to `weights`.
    names : the item names, by which items are matched with a catalog or a Series. By default, a frame's column names.

    Attributes
    ----------
    shares : the mixing probabilities, which sum to 1.
    preferences : a read-only copy of the weights, or of the utilities if `are_utilities`.
    names : the item names, or None.

    Examples
    --------
    >>> customers = fastmnl.Mixture([[1.0, 0.0], [0.0, 3.0]], shares=[0.5, 0.5])
    >>> customers
    Mixture(2 segments, 2 items)
    >>> fastmnl.choice_probabilities(customers).tolist()
    [0.25, 0.375]
    """

    _competitor_weights: Any = 0.0
    """Per segment, the weight of the items outside the catalog. `preferences` are relative to 1 plus this."""

    def __init__(
        self,
        weights: ArrayLike | None = None,
        shares: ArrayLike | None = None,
        *,
        utilities: ArrayLike | None = None,
        names: Labels | None = None,
    ) -> None:
        if (weights is None) == (utilities is None):
            raise InputTypeError("give a Mixture either weights or utilities")
        self.are_utilities = weights is None
        values = utilities if weights is None else weights
        self.preferences = _check_preferences("utilities" if self.are_utilities else "weights", values)
        self.item_count = self.preferences.shape[1]
        if len(self.preferences) == 0:
            raise InputError("a Mixture needs at least one segment")
        self.shares = _check_shares(align_series(values, shares, "shares"), len(self.preferences))
        if names is None:
            names = _get_item_names(values)
        self.names = None if names is None else [str(name) for name in names]
        if self.names is not None:
            checks.check_same_length("names", len(self.names), "each segment", self.size)
        self.preferences.flags.writeable = False
        self.shares.flags.writeable = False

    @property
    def weights(self) -> FloatArray:
        """The weights, shape (segment_count, item_count).

        Examples
        --------
        >>> fastmnl.Mixture(utilities=[[0, -np.inf]]).weights.tolist()
        [[1.0, 0.0]]
        """
        return np.exp(self.preferences) if self.are_utilities else self.preferences

    @property
    def utilities(self) -> FloatArray:
        """The logarithms of the weights, shape (segment_count, item_count).

        Examples
        --------
        >>> fastmnl.Mixture([[1, 0]]).utilities.tolist()
        [[0.0, -inf]]
        """
        return self.preferences if self.are_utilities else compute_utilities(self.preferences)

    @property
    def size(self) -> int:
        """The number of items, as for a vector of weights.

        Examples
        --------
        >>> fastmnl.Mixture([[1, 2, 3]]).size
        3
        """
        return self.item_count

    def _compute_segment_probabilities(self, items: IntArray) -> FloatArray:
        """Return each segment's purchase probabilities for `items`, shape (segment_count, len(items))."""
        return self._normalize_preferences(self.preferences[:, checks.check_indices("items", items, self.item_count)])

    def _normalize_preferences(self, offered: FloatArray) -> FloatArray:
        starts = np.arange(len(offered) + 1) * offered.shape[1]
        return compute_logit_probabilities(offered, starts, are_utilities=self.are_utilities)[0]

    def compute_probabilities(self, items: IntArray) -> FloatArray:
        return self.shares @ self._compute_segment_probabilities(items)

    def compute_batch_probabilities(self, starts: IntArray, items: IntArray) -> FloatArray:
        total = np.zeros(len(items))
        for share, row in zip(self.shares, self.preferences, strict=True):
            total += share * compute_logit_probabilities(row[items], starts, are_utilities=self.are_utilities)[0]
        return total

    def get_item_names(self) -> list[str] | None:
        return self.names

    def select_items(self, items: IntArray) -> Mixture:
        return build_mixture(self.preferences[:, items], self.shares, self.are_utilities, 1.0, self._competitor_weights)

    def replace_no_purchase_weight(self, weight: float) -> Mixture:
        outside_weights = (weight + self._competitor_weights) / (1 + self._competitor_weights)
        return build_mixture(self.preferences, self.shares, self.are_utilities, outside_weights)

    def check_sensitivities(self, sensitivities: ArrayLike, align: Callable[[Any], Any] = np.asarray) -> FloatArray:
        """Broadcast `sensitivities`, a scalar or per segment, item or both, to (segment_count, item_count)."""
        shape = self.preferences.shape
        is_per_item = checks.check_numeric("sensitivities", sensitivities, ndim=(0, 1, 2)).shape == shape[1:]
        values = checks.check_finite(
            "sensitivities", align(sensitivities) if is_per_item else sensitivities, ndim=(0, 1, 2)
        )
        if values.shape == shape[:1]:
            if is_per_item and np.ptp(values):
                raise InputError(
                    "sensitivities may be by segment or by item; give them as a column or as a row, in 2-D"
                )
            values = values[:, None]
        with suppress(ValueError):
            return np.broadcast_to(values, shape)
        raise InputError(
            f"sensitivities has shape {values.shape}, but there are {shape[0]} segments and {shape[1]} items"
        )

    def shift_utilities(self, offsets: FloatArray) -> Mixture:
        return build_mixture(self.utilities + offsets, self.shares, True, 1.0, self._competitor_weights)

    def compute_revenue_gradient(self, items: IntArray, revenues: FloatArray) -> FloatArray:
        probabilities = self._compute_segment_probabilities(items)
        return self.shares[:, None] * probabilities * (revenues - (probabilities @ revenues)[:, None])

    def compute_shape_gradient(self, items: IntArray, revenues: FloatArray) -> FloatArray:
        """Return the derivative of expected revenue by the segment shares."""
        return self._compute_segment_probabilities(items) @ revenues

    def compute_jacobian(self, items: IntArray) -> FloatArray:
        return self.compute_price_jacobian(items, np.ones(len(items)))

    def compute_price_jacobian(self, items: IntArray, slopes: FloatArray) -> FloatArray:
        probabilities = self._compute_segment_probabilities(items)
        responses = self.shares[:, None] * probabilities * slopes
        return np.diag(responses.sum(axis=0)) - probabilities.T @ responses

    def compute_removal_effects(self, items: IntArray) -> FloatArray:
        """In each segment, the other items grow by the odds of the removed one."""
        probabilities = self._compute_segment_probabilities(items)
        # The odds of a nearly certain choice are lost to rounding, so those segments are evaluated without the item.
        is_dominant = probabilities > _MAX_ODDS_PROBABILITY
        odds = probabilities / np.where(is_dominant, np.inf, 1 - probabilities)
        effects = self.shares * odds.T @ probabilities
        if (segments := np.flatnonzero(is_dominant.any(axis=1))).size:
            is_removed = is_dominant[segments]
            remaining = np.where(is_removed, -np.inf if self.are_utilities else 0, self.preferences[segments][:, items])
            after_removal = self._normalize_preferences(remaining)
            effects += self.shares[segments] * is_removed.T @ (after_removal - probabilities[segments])
        np.fill_diagonal(effects, -self.shares @ probabilities)
        return effects

    def shift_outside_utility(self, offset: float) -> Mixture:
        return self.shift_utilities(np.array(-offset))

    def find_substitutes(
        self, items: IntArray, removed: IntArray, count: int, previous_model: ChoiceModel, previous_items: IntArray
    ) -> Substitutes:
        previous = cast(Mixture, previous_model.to_mixture())._compute_segment_probabilities(previous_items)
        # For an item without buyers, the clip yields the population's segment shares.
        buyer_shares = self.shares * previous[:, np.searchsorted(previous_items, removed)].T.clip(1e-300)
        buyer_shares /= buyer_shares.sum(axis=1, keepdims=True)
        probabilities = self._compute_segment_probabilities(items)
        # An item that `count` others dominate in every segment is never a main substitute.
        dominating_counts = np.zeros(len(items), np.int64)
        leaders = np.argsort(-self.shares @ probabilities, kind="stable")[: _LEADERS_PER_SUBSTITUTE * count]
        for leader in leaders:
            dominating_counts += (probabilities <= probabilities[:, leader, None]).all(axis=0)
        is_candidate = dominating_counts < count
        is_candidate[leaders] = True
        candidates = probabilities[:, is_candidate]
        ranked = rank_substitutes(
            lambda rows: buyer_shares[rows] @ candidates, items[is_candidate], len(removed), count
        )
        return ranked._replace(recapture_rates=buyer_shares @ probabilities.sum(axis=1))

    def find_sellable_items(self) -> BoolArray:
        return (self.utilities > ZERO_WEIGHT_UTILITY).any(axis=0)

    def to_mixture(self) -> Mixture:
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mixture) or other.are_utilities != self.are_utilities:
            return False
        are_equal = np.array_equal(self.preferences, other.preferences) and np.array_equal(self.shares, other.shares)
        return are_equal and self.names == other.names

    def __repr__(self) -> str:
        return f"Mixture({self.shares.size:,} segments, {self.size:,} items)"


def build_mixture(
    preferences: FloatArray, shares: Any, are_utilities: bool, outside_weights: Any = 1.0, competitor_weights: Any = 0.0
) -> Mixture:
    """Return the mixture of `preferences` relative to `outside_weights`, which is one number or one per segment."""
    divisors = np.reshape(outside_weights, (-1, 1))
    mixture = None
    if not are_utilities:
        # Ratios that are out of range fall back to utilities.
        with suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
            mixture = Mixture(preferences / divisors, shares)
    if mixture is None:
        utilities = preferences if are_utilities else compute_utilities(preferences)
        mixture = Mixture(utilities=utilities - np.log(divisors), shares=shares)
    mixture._competitor_weights = competitor_weights
    return mixture


def compute_utilities(weights: FloatArray) -> FloatArray:
    with np.errstate(divide="ignore"):
        return np.log(weights)


def _get_item_names(rows: Any) -> list[str] | None:
    """Return a frame's column names, or the labels of the first Series in a list, unless they are a default index."""
    labels = get_labels(rows[0]) if isinstance(rows, list | tuple) else getattr(rows, "columns", None)
    if hasattr(labels, "is_unique"):
        return None if is_default_index(labels) else format_labels(labels)
    return labels if contains_names(labels) else None


def _check_preferences(name: str, rows: Any) -> FloatArray:
    """Return a validated copy of the "weights" or "utilities" in `rows`, which may be a list of fits."""
    if isinstance(rows, list | tuple):
        rows = [align_series(rows[0], reject_unscaled(name, row), name) for row in rows]
    values = checks.check_numeric(name, reject_unscaled(name, rows), ndim=2).astype(np.float64, order="C")
    if name == "weights":
        return checks.check_finite(name, values, ndim=2, minimum=0)
    checks.check_elements(name, values, values < math.inf, "a finite number, or -inf for an item never bought")
    return values


def _check_shares(shares: ArrayLike | None, segment_count: int) -> FloatArray:
    sizes = np.ones(segment_count) if shares is None else checks.check_finite("shares", shares, minimum=0)
    if sizes.size != segment_count:
        raise InputError(f"shares has {sizes.size} entries, but there are {segment_count} segments (rows of weights)")
    if not sizes.any():
        raise InputError("shares are all 0, but at least one must be positive")
    # Scaling by a power of two is exact, and prevents overflow of the sum.
    sizes = np.ldexp(sizes, -math.frexp(sizes.max())[1])
    return sizes / sizes.sum()
