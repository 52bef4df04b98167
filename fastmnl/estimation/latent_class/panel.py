"""Panel data (repeated choices per person) and its latent-class likelihood."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._jit.intrinsics import compute_dot_product, get_pointer
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.estimation.linalg import Matrix, sum_rows_by_offer, to_dense
from fastmnl.estimation.logit.likelihood import NO_OUTSIDE_OPTION, ChoiceData
from fastmnl.estimation.logit.sparse_likelihood import build_likelihood
from fastmnl.estimation.probabilities import compute_choice_probabilities

_MIN_PERSON_WEIGHT = 1e-100


class Expectation(NamedTuple):
    """The result of an E-step."""

    log_likelihoods: FloatArray  # (person_count,)
    memberships: FloatArray  # (segment_count, person_count): posterior membership probabilities
    probabilities: FloatArray  # (segment_count, entry_count)
    log_sums: FloatArray  # (segment_count, situation_count)


class Panel:
    """Choice situations with counts per person. Several people may share a situation, such as a store's week.

    `purchases` has shape (person_count, entry_count), and `visits` has shape (person_count, situation_count).
    """

    def __init__(
        self,
        features: Matrix,
        starts: IntArray,
        purchases: Matrix,
        visits: Matrix,
        weights: FloatArray,
        *,
        has_outside_option: bool,
    ) -> None:
        is_visited = visits.sum(axis=0) > 0
        sizes = np.diff(starts)
        if not is_visited.all():
            entries = np.flatnonzero(np.repeat(is_visited, sizes))
            features = features[entries]
            purchases = purchases[:, entries]
            visits = visits[:, np.flatnonzero(is_visited)]
        self.features = features
        self.sizes = sizes[is_visited]
        self.starts = np.append(0, self.sizes.cumsum())
        self.purchases = purchases
        self.visits = visits
        self.weights = weights
        self.has_outside_option = has_outside_option
        self.chosen_features = to_dense(purchases @ features)
        """Shape (person_count, feature_count): the summed features of each person's purchases."""
        self._visits_transposed = visits.T.tocsr()
        self._columns = np.array(features.T, order="C") if isinstance(features, np.ndarray) else features.T.tocsr()
        # Reused across thousands of evaluations, because allocating it takes longer than filling it.
        self._expected = np.empty((0, 0))

    @classmethod
    def from_choices(cls, choices: ChoiceData, people: IntArray, weights: FloatArray) -> Self:
        """Build a panel with one person per situation. `people`, shape (situation_count,), indexes `weights`."""
        person_of_entry = np.repeat(people, np.diff(choices.starts))
        (sold,) = choices.chosen.nonzero()
        shape = (weights.size, choices.chosen.size)
        purchases = csr_array((choices.chosen[sold], (person_of_entry[sold], sold)), shape)
        visits = csr_array((choices.count_customers(), (people, np.arange(people.size))), (weights.size, people.size))
        return cls(
            choices.features, choices.starts, purchases, visits, weights, has_outside_option=choices.has_outside_option
        )

    @property
    def person_count(self) -> int:
        return self.weights.size

    def select_people(self, mask: BoolArray) -> Self:
        """Return the panel of the people in `mask`."""
        people = np.flatnonzero(mask)
        parts = (self.purchases[people], self.visits[people], self.weights[people])
        return type(self)(self.features, self.starts, *parts, has_outside_option=self.has_outside_option)

    def pool_choices(self, person_weights: FloatArray) -> ChoiceData:
        """Sum the choices over people, weighted by `person_weights`."""
        chosen = self.purchases.T @ person_weights
        no_purchases = NO_OUTSIDE_OPTION
        if self.has_outside_option:
            no_purchases = (self._visits_transposed @ person_weights - np.add.reduceat(chosen, self.starts[:-1])).clip(
                0
            )
        return ChoiceData(self.features, self.starts, chosen, no_purchases)

    def run_e_step(
        self, coefficients: FloatArray, log_shares: FloatArray, recycled: Expectation | None = None
    ) -> Expectation:
        """Run the E-step at `coefficients`, shape (segment_count, feature_count). It overwrites `recycled`."""
        probabilities = np.empty((len(coefficients), self.starts[-1])) if recycled is None else recycled.probabilities
        if isinstance(self._columns, np.ndarray):
            probabilities.fill(0)
            _add_combinations(np.ascontiguousarray(coefficients), self._columns, probabilities)
        else:
            probabilities[:] = coefficients @ self._columns
        log_sums = np.empty((len(coefficients), self.sizes.size))
        for segment, utilities in enumerate(probabilities):
            _, log_sums[segment] = compute_choice_probabilities(
                utilities, self.starts, has_outside_option=self.has_outside_option, out=utilities
            )
        joint = coefficients @ self.chosen_features.T - (self.visits @ log_sums.T).T + log_shares[:, None]
        max_joint = joint.max(axis=0)
        relative = np.exp(joint - max_joint)
        totals = relative.sum(axis=0)
        return Expectation(max_joint + np.log(totals), relative / totals, probabilities, log_sums)

    def compute_gradients(self, expectation: Expectation) -> FloatArray:
        """Compute the gradient of the log-likelihood in the coefficients, shape (segment_count, feature_count)."""
        weights = expectation.memberships * self.weights
        customers = self._visits_transposed @ weights.T
        if self._expected.shape != expectation.probabilities.shape:
            self._expected = np.empty_like(expectation.probabilities)
        _fill_expected(expectation.probabilities, customers, self.starts, self._expected)
        if isinstance(self._columns, np.ndarray):
            expected_features = np.empty((len(weights), len(self._columns)))
            _fill_dot_products(self._expected, self._columns, expected_features)
        else:
            expected_features = self._expected @ self._columns.T
        return weights @ self.chosen_features - expected_features

    def compute_information(self, coefficients: FloatArray, memberships: FloatArray) -> FloatArray:
        """Compute one segment's complete-data information matrix, with `memberships` as known weights."""
        choices = self.pool_choices(np.maximum(memberships * self.weights, _MIN_PERSON_WEIGHT))
        return build_likelihood(choices, threads=1).evaluate(coefficients).information.matrix

    def compute_unit_information(self, coefficients: FloatArray) -> FloatArray:
        """Compute the information matrix per choice of a single segment: the features' covariance in a choice set."""
        choice_count = self.visits.sum(axis=1) @ self.weights
        return self.compute_information(coefficients, np.ones(self.person_count)) / choice_count

    def compute_scores(self, probabilities: FloatArray) -> FloatArray:
        """Compute each person's score in a segment with these `probabilities`, shape (person_count, feature_count)."""
        return self.chosen_features - to_dense(
            self.visits @ sum_rows_by_offer(self.features, probabilities, self.starts)
        )


@jit_no_allocation
def _fill_expected(probabilities: FloatArray, customers: FloatArray, starts: IntArray, expected: FloatArray) -> None:
    """Fill the `expected` counts, shape (segment_count, entry_count), from `customers` per situation and segment."""
    for segment in range(len(probabilities)):
        for situation in range(len(customers)):
            count = customers[situation, segment]
            for entry in range(np.uint64(starts[situation]), np.uint64(starts[situation + 1])):
                expected[segment, entry] = probabilities[segment, entry] * count


# BLAS would multithread these two thin products, and contend for cores with the BLAS bundled in SciPy.
@jit_no_allocation
def _add_combinations(coefficients: FloatArray, columns: FloatArray, product: FloatArray) -> None:
    for segment in range(len(coefficients)):
        for feature in range(len(columns)):
            coefficient = coefficients[segment, feature]
            for entry in range(columns.shape[1]):
                product[segment, entry] += coefficient * columns[feature, entry]


@jit_no_allocation
def _fill_dot_products(expected: FloatArray, columns: FloatArray, product: FloatArray) -> None:
    for feature in range(len(columns)):
        for segment in range(len(expected)):
            product[segment, feature] = compute_dot_product(
                get_pointer(expected[segment]), get_pointer(columns[feature]), columns.shape[1]
            )
