"""A finite mixture of nested logits: the model of a nested fit with person-level features, for a population."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputTypeError
from fastmnl.models.base import ChoiceModel
from fastmnl.models.nested_logit import NestedLogit


class NestedMixture(ChoiceModel):
    """A customer follows `models[k]` with probability `shares[k]`. The models have the same items and nests."""

    def __init__(self, models: Sequence[NestedLogit], shares: FloatArray) -> None:
        self.models = models
        self.shares = shares
        self.item_count = models[0].item_count

    def compute_probabilities(self, items: IntArray) -> FloatArray:
        return self.shares @ [model.compute_probabilities(items) for model in self.models]

    def compute_batch_probabilities(self, starts: IntArray, items: IntArray) -> FloatArray:
        return self.shares @ [model.compute_batch_probabilities(starts, items) for model in self.models]

    def select_items(self, items: IntArray) -> NestedMixture:
        return NestedMixture([model.select_items(items) for model in self.models], self.shares)

    def replace_no_purchase_weight(self, weight: float) -> NestedMixture:
        return NestedMixture([model.replace_no_purchase_weight(weight) for model in self.models], self.shares)

    def check_sensitivities(self, sensitivities: ArrayLike, align: Callable[[Any], Any] = np.asarray) -> FloatArray:
        return self._broadcast_by_type(sensitivities)

    def shift_utilities(self, offsets: FloatArray) -> NestedMixture:
        models = map(NestedLogit.shift_utilities, self.models, self._broadcast_by_type(offsets), strict=True)
        return NestedMixture(list(models), self.shares)

    def compute_revenue_gradient(self, items: IntArray, revenues: FloatArray) -> FloatArray:
        return self.shares[:, None] * np.vstack(
            [model.compute_revenue_gradient(items, revenues) for model in self.models]
        )

    def compute_shape_gradient(self, items: IntArray, revenues: FloatArray) -> FloatArray:
        """Return the concatenated gradients of the models, not multiplied by their shares."""
        return np.concatenate([model.compute_shape_gradient(items, revenues) for model in self.models])

    def compute_price_jacobian(self, items: IntArray, slopes: FloatArray) -> FloatArray:
        terms = zip(self.shares, self.models, slopes, strict=True)
        return np.sum([share * model.compute_price_jacobian(items, row) for share, model, row in terms], axis=0)

    def find_sellable_items(self) -> BoolArray:
        return self.models[0].find_sellable_items()

    def _broadcast_by_type(self, values: ArrayLike) -> FloatArray:
        return np.broadcast_to(np.asarray(values, np.float64), (self.shares.size, self.item_count))

    def _build_unsupported_error(self, feature: str) -> InputTypeError:
        return InputTypeError(
            f"{feature} is not supported for a nested logit over a population; select one customer, with "
            "select_customer or with person-level columns in the catalog, or fit without nests"
        )

    def __repr__(self) -> str:
        return f"NestedMixture({self.shares.size:,} customer types, {self.item_count:,} items)"
