"""The fitted parameters of the period model, and the nested logit that they define."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.io.state.schema import Key, Prefix
from fastmnl.models.nested_logit import Category, NestedLogit, build_nested_logit
from fastmnl.models.period.terms import LEVEL, LOG_PRICE, STORE_TERM_COUNT, Specification, compute_term_utilities

CHAIN = -1
"""The last row of an array by store is the whole chain, which also stands for an unknown store."""
MAX_PURCHASE_RATE = 0.99
MIN_DISSIMILARITY = 0.05
_CHUNK_NORMAL_COUNT = 1 << 17


class Parameters(NamedTuple):
    """A utility here is the log of an item's units per customer while its rivals are at their mean total weights."""

    specification: Annotated[Specification, Prefix("specification_")]
    coefficients: Annotated[FloatArray, Key("coefficients")]  # shape (item_count, term_count)
    store_effects: Annotated[FloatArray, Key("store_effects")]  # shape (store_count + 1, item_count, STORE_TERM_COUNT)
    calendar: Annotated[FloatArray, Key("calendar")]
    is_transient: Annotated[BoolArray, Key("is_transient")]  # per term
    transient_substitution: Annotated[float, Key("transient_substitution")]
    """The fraction of the transient terms' effect that competes with rivals."""
    category_dissimilarity: Annotated[float, Key("category_dissimilarity")]
    dissimilarity: Annotated[float, Key("dissimilarity")]
    nests: Annotated[IntArray, Key("nests")]  # per item
    nest_names: Annotated[list[str], Key("nest_names")]
    nest_totals: Annotated[
        FloatArray, Key("nest_totals")
    ]  # the mean total weights, shape (store_count + 1, nest_count)
    purchase_rates: Annotated[
        FloatArray, Key("purchase_rates")
    ]  # the mean units per customer, shape (store_count + 1,)
    has_footfall: Annotated[bool, Key("has_footfall")]

    def compute_utilities(self, terms: FloatArray, stores: IntArray, items: IntArray) -> FloatArray:
        """Return the utility of each row of `terms`, and its transient part. `stores` and `items` are per row."""
        series = stores % len(self.store_effects) * len(self.coefficients) + items
        effects = self.store_effects.reshape(-1, STORE_TERM_COUNT)
        return compute_term_utilities(terms, items, series, self.coefficients, effects, self.is_transient)

    def compute_competing_utilities(
        self, terms: FloatArray, stores: IntArray, items: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the part of `compute_utilities` that competes with rivals, and the factor on units from the rest."""
        utilities, transients = self.compute_utilities(terms, stores, items)
        transients *= 1 - self.transient_substitution
        utilities -= transients
        return utilities, np.exp(transients)

    def get_elasticities(self, stores: IntArray | int, items: IntArray) -> FloatArray:
        """Return the long-run derivative of utility by log price."""
        return self.coefficients[items, LOG_PRICE] + self.store_effects[stores, items, LOG_PRICE]

    def compute_log_nest_shares(self, stores: IntArray | int) -> FloatArray:
        return np.log(self.nest_totals[stores] / self.purchase_rates[stores, None])

    def compute_log_odds(self, stores: IntArray | int) -> FloatArray:
        """Return the log of the category's usual weight against the outside option, with a last axis of length 1."""
        rates = self.purchase_rates[stores, None]
        return np.log(rates / (1 - self.has_footfall * rates.clip(max=MAX_PURCHASE_RATE)))

    def compute_offsets(self, stores: IntArray | int) -> FloatArray:
        """Return what converts each nest's utilities to those of `build_model`, with nests on the last axis."""
        exponents = self.compute_log_nest_shares(stores) + self.compute_log_odds(stores) / self.category_dissimilarity
        return exponents / self.dissimilarity - np.log(self.nest_totals[stores])

    def compute_store_offsets(self, store: int, dissimilarity: FloatArray | float) -> FloatArray:
        """Return `compute_offsets` without the log odds, for the given g, which may be a column of draws."""
        return self.compute_log_nest_shares(store) / dissimilarity - np.log(self.nest_totals[store])

    def build_model(
        self, utilities: FloatArray, nests: IntArray, outside_utilities: FloatArray | float = -np.inf
    ) -> NestedLogit:
        """Return the model that both forecasts and plans use. Both kinds of utilities must include the offsets."""
        category = Category(1.0, self.category_dissimilarity, float(self.has_footfall))
        dissimilarities = np.full(len(self.nest_names), self.dissimilarity)
        return build_nested_logit(utilities, nests, dissimilarities, outside_utilities, category, self.nest_names)

    def build_store_model(
        self, store: int, utilities: FloatArray, items: IntArray, outside_utilities: FloatArray
    ) -> NestedLogit:
        """Return the model of one store. Its outside option holds the log odds, so no utility depends on lambda."""
        nests, (log_odds,) = self.nests[items], self.compute_log_odds(store)
        offsets = self.compute_store_offsets(store, self.dissimilarity)
        model = self.build_model(utilities + offsets[nests], nests, outside_utilities + offsets)
        references = self.compute_log_nest_shares(store) / self.dissimilarity
        return model.replace_no_purchase_weight(math.exp(-log_odds))._replace(_reference_log_totals=references)


class Posterior(NamedTuple):
    """The normal approximation of the posterior, in factors whose size is linear in the items and the stores.

    The shared coefficients are those of the terms, the calendar, the transient substitution, the category's and the
    nests' dissimilarities, and the item attributes. Given them, the items are independent.
    """

    shared_covariance: Annotated[FloatArray, Key("shared_covariance")]
    loadings: Annotated[FloatArray, Key("loadings")]
    """Shape (item_count, term_count, regressor_count): the derivative of an item's coefficients by its prior means."""
    attributes: Annotated[FloatArray, Key("attributes")]
    item_covariances: Annotated[FloatArray, Key("item_covariances")]
    store_variances: Annotated[FloatArray, Key("store_variances")]  # shaped like the store effects
    misspecification: Annotated[FloatArray, Key("misspecification")]
    """The deviations of independent errors in all the elasticities, and in the two dissimilarities."""

    def compute_variance(self, by_store: Mapping[int, FloatArray], by_shape: FloatArray) -> float:
        """Return the variance of a function, from its gradients by each store's coefficients and by lambda and g."""
        by_item = sum(by_store.values(), np.zeros(self.loadings.shape[:2]))
        by_mean = np.vecmat(by_item, self.loadings)
        gradient = np.append(by_mean.sum(axis=0), by_mean[:, LEVEL] @ self.attributes)
        gradient[by_mean.shape[1] - 2 : by_mean.shape[1]] += by_shape
        within_items = np.vdot(by_item, np.matvec(self.item_covariances, by_item))
        within_stores = sum(
            np.vdot(rows[:, :STORE_TERM_COUNT] ** 2, self.store_variances[store]) for store, rows in by_store.items()
        )
        structural = np.append(by_item[:, LOG_PRICE].sum(), by_shape) * self.misspecification
        return float(
            gradient @ self.shared_covariance @ gradient + within_items + within_stores + structural @ structural
        )

    def compute_standard_errors(self, term: int) -> FloatArray:
        """Return the posterior standard deviation of each item's coefficient of `term`."""
        loadings = self.loadings[:, term]
        gradients = np.hstack([loadings, loadings[:, [LEVEL]] * self.attributes])
        shared = np.vecdot(gradients @ self.shared_covariance, gradients)
        shared += (term == LOG_PRICE) * self.misspecification[0] ** 2
        return np.sqrt(shared + self.item_covariances[:, term, term])

    def draw_parameters(self, mode: Parameters, draw_count: int, rng: np.random.Generator) -> Iterator[Parameters]:
        """Yield draws around `mode`. They are computed in chunks, whose size does not affect them."""
        shared_factor, item_factors = map(np.linalg.cholesky, (self.shared_covariance, self.item_covariances))
        store_deviations, width = np.sqrt(self.store_variances), self.loadings.shape[2]
        ends = np.cumsum(
            [len(shared_factor), mode.coefficients.size, self.misspecification.size, store_deviations.size]
        )
        chunk_size = max(_CHUNK_NORMAL_COUNT // ends[-1], 1)
        for start in range(0, draw_count, chunk_size):
            count = min(chunk_size, draw_count - start)
            shared, by_item, structural, by_store = np.hsplit(rng.standard_normal((count, ends[-1])), ends[:-1])
            shared, structural = shared_factor @ shared.T, structural * self.misspecification
            errors = self.loadings @ shared[:width] + item_factors @ by_item.T.reshape(*mode.coefficients.shape, count)
            errors += self.loadings[..., [LEVEL]] * (self.attributes @ shared[width:])[:, None]
            errors[:, LOG_PRICE] += structural[:, 0]
            shapes = shared[width - 2 : width].T + structural[:, 1:] + (mode.category_dissimilarity, mode.dissimilarity)
            for coefficients, store_effects, (category_dissimilarity, dissimilarity) in zip(
                np.add(mode.coefficients, np.moveaxis(errors, -1, 0), order="C"),
                mode.store_effects + store_deviations * by_store.reshape(count, *store_deviations.shape),
                shapes.clip(MIN_DISSIMILARITY, 1).tolist(),
                strict=True,
            ):
                yield mode._replace(
                    coefficients=coefficients,
                    store_effects=store_effects,
                    category_dissimilarity=category_dissimilarity,
                    dissimilarity=dissimilarity if len(mode.nest_names) > 1 else 1.0,
                )
