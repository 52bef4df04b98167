"""The interface between estimation and optimization."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputTypeError

_CHUNK_ENTRY_COUNT = 1 << 20
_MIN_REMOVED_PROBABILITY = 1e-9
"""Below this, the change in other probabilities from removing an item is lost to rounding."""


class Substitutes(NamedTuple):
    """Where the buyers of removed items go. Arrays have one row per removed item."""

    items: IntArray
    """The main substitutes, in decreasing order of `ratios`."""
    ratios: FloatArray
    recapture_rates: FloatArray
    """The sum of the diversion ratios over all offered items."""


class ChoiceModel(ABC):
    """A discrete choice model: the purchase probabilities of any offer set. It is immutable, and items are indices.

    A subclass defines `item_count` and `compute_probabilities`. `optimize`, `Solver`, `expected_revenue`,
    `choice_probabilities` and `Market` then accept it in place of weights. The other methods are optional.

    Attributes
    ----------
    item_count : the number of items: an instance attribute, a class attribute, a dataclass field or a property.

    Examples
    --------
    >>> class Uniform(fastmnl.ChoiceModel):
    ...     item_count = 3
    ...
    ...     def compute_probabilities(self, items):
    ...         return np.full(len(items), 1 / (len(items) + 1))
    >>> fastmnl.optimize([10, 8, 3], Uniform())
    Assortment(items=[0, 1], revenue=6)
    """

    item_count: int

    @abstractmethod
    def compute_probabilities(self, items: IntArray) -> FloatArray:
        """Return the purchase probability of each of `items`, which are distinct indices in any order.

        The remainder to 1 is the probability of the outside option.
        """

    def compute_batch_probabilities(self, starts: IntArray, items: IntArray) -> FloatArray:
        """Return a probability for each entry of `items`, where offer set k is `items[starts[k] : starts[k + 1]]`."""
        return np.concatenate([[], *(self.compute_probabilities(items[start:end]) for start, end in pairwise(starts))])

    def get_item_names(self) -> list[str] | None:
        """Return the names by which items are matched with a catalog or a Series, or None to match by index."""
        return None

    def select_items(self, items: IntArray) -> ChoiceModel:
        """Return the model, without names, whose item k is `items[k]` of this one."""
        return _SubsetModel(self, items)

    def replace_no_purchase_weight(self, weight: float) -> ChoiceModel:
        """Return the model with the no-purchase weight changed from 1 to `weight`."""
        raise self._build_unsupported_error("no_purchase_weight")

    # The methods below serve `optimize_prices`, `evaluate` and the export of results, for built-in models.

    def check_sensitivities(self, sensitivities: ArrayLike, align: Callable[[Any], Any] = np.asarray) -> FloatArray:
        """Return the utility lost per unit of price, with items on the last axis. `align` orders per-item values."""
        raise self._build_unsupported_error("optimize_prices")

    def shift_utilities(self, offsets: FloatArray) -> ChoiceModel:
        """Return the model with `offsets`, shaped like the sensitivities, added to its utilities."""
        raise self._build_unsupported_error("a price change")

    def compute_revenue_gradient(self, items: IntArray, revenues: FloatArray) -> FloatArray:
        """Return the derivative of expected revenue by the utilities of `items`, shape (segment_count, len(items))."""
        raise self._build_unsupported_error("evaluate")

    def compute_shape_gradient(self, items: IntArray, revenues: FloatArray) -> FloatArray:
        """Return the derivative of expected revenue by the parameters other than utilities, such as segment shares."""
        return np.empty(0)

    def compute_jacobian(self, items: IntArray) -> FloatArray:
        """Return d probability_i / d utility_j for the offer set `items`, shape (len(items), len(items))."""
        raise self._build_unsupported_error("compute_elasticities")

    def compute_price_jacobian(self, items: IntArray, slopes: FloatArray) -> FloatArray:
        """Return d probability_i / d x_j, where `slopes` holds d utility / d x of `items` on its last axis."""
        return self.compute_jacobian(items) * slopes

    def compute_removal_effects(self, items: IntArray) -> FloatArray:
        """Return the change in probability_j if item i alone is removed, shape (len(items), len(items))."""
        is_other = ~np.eye(items.size, dtype=np.bool_)
        starts = np.arange(items.size + 1) * (items.size - 1)
        after_removal = np.zeros(is_other.shape)
        after_removal[is_other] = self.compute_batch_probabilities(starts, np.tile(items, (items.size, 1))[is_other])
        return after_removal - self.compute_probabilities(items)

    def shift_outside_utility(self, offset: float) -> ChoiceModel:
        """Return the model with `offset` added to the utility of the outside option."""
        return self.replace_no_purchase_weight(math.exp(offset))

    def revise_weights(self, estimates: FloatArray, revised: FloatArray) -> ChoiceModel:
        """Return the model with each weight multiplied by revised / estimate. An MNL also revises a weight of 0."""
        return self.shift_utilities(
            np.log(np.divide(revised, estimates, np.ones(self.item_count), where=estimates > 0))
        )

    def find_substitutes(
        self, items: IntArray, removed: IntArray, count: int, previous_model: ChoiceModel, previous_items: IntArray
    ) -> Substitutes:
        """Return the `count` main substitutes among the offer set `items` for each item of `removed`.

        By default, the diversion ratios are those of removing that item alone. A model of customer types can instead
        follow the types that bought it from the sorted `previous_items`, under `previous_model`.
        """
        probabilities = self.compute_probabilities(items)

        def compute_ratios(chunk: IntArray) -> FloatArray:
            offers = np.column_stack([np.tile(items, (chunk.size, 1)), removed[chunk]])
            starts = np.arange(chunk.size + 1) * offers.shape[1]
            before = self.compute_batch_probabilities(starts, offers.ravel()).reshape(offers.shape)
            # An item without buyers gets the proportional substitution of an MNL.
            ratios, is_bought = np.tile(probabilities, (chunk.size, 1)), before[:, -1:] > _MIN_REMOVED_PROBABILITY
            return np.divide(probabilities - before[:, :-1], before[:, -1:], ratios, where=is_bought)

        return rank_substitutes(compute_ratios, items, removed.size, count)

    def find_sellable_items(self) -> BoolArray:
        """Return a mask that is False for the items whose weight is 0 at every price."""
        return np.ones(self.item_count, np.bool_)

    def to_mixture(self) -> ChoiceModel:
        """Return the equivalent `Mixture`, if there is one."""
        raise self._build_unsupported_error("conversion to a Mixture")

    def export_weights(self) -> FloatArray | ChoiceModel:
        """Return what users pass as `weights` for this model: an array for an MNL, and otherwise a model."""
        return self

    def export_columns(self, items: IntArray) -> dict[str, Any]:
        """Return the catalog columns that hold the parameters of `items`, if a result should list them."""
        return {}

    def _build_unsupported_error(self, feature: str) -> InputTypeError:
        return InputTypeError(f"{feature} is not supported for the choice model {self._get_display_name()}")

    def _get_display_name(self) -> str:
        return type(self).__name__


def rank_substitutes(
    compute_ratios: Callable[[IntArray], FloatArray], items: IntArray, removed_count: int, count: int
) -> Substitutes:
    """Select the largest of the diversion ratios to `items`, which are computed for one chunk of rows at a time."""
    parts = []
    for chunk in np.array_split(np.arange(removed_count), 1 + removed_count * items.size // _CHUNK_ENTRY_COUNT):
        ratios = compute_ratios(chunk)
        largest = ratios.argmax(axis=1)[:, None] if count == 1 else np.argsort(-ratios, kind="stable")[:, :count]
        parts.append((items[largest], np.take_along_axis(ratios, largest, axis=1), ratios.sum(axis=1)))
    return Substitutes._make(map(np.concatenate, zip(*parts, strict=True)))


class _SubsetModel(ChoiceModel):
    def __init__(self, model: ChoiceModel, items: IntArray) -> None:
        self.item_count = len(items)
        self._model = model
        self._items = items

    def compute_probabilities(self, items: IntArray) -> FloatArray:
        return self._model.compute_probabilities(self._items[items])

    def replace_no_purchase_weight(self, weight: float) -> ChoiceModel:
        return _SubsetModel(self._model.replace_no_purchase_weight(weight), self._items)

    def _get_display_name(self) -> str:
        return self._model._get_display_name()
