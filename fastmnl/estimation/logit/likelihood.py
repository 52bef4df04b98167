"""Compute the log-likelihood, gradient and information matrix of a conditional logit with dense features.

A *situation* is one choice set. Situations are processed in blocks, which are stored in column-major order and accessed
through pointers so that the loops vectorize.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._jit.intrinsics import Pointer, compute_dot_product, fast_exp, get_pointer, offset_pointer
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.threads import run_in_chunks
from fastmnl.estimation.logit.information import InformationMatrix
from fastmnl.estimation.probabilities import compute_choice_probabilities

_BLOCK_ROWS = 256
"""Whole situations are added to a block until it has at least this many rows."""

# Chunk boundaries depend only on the data size, so the thread count does not affect the result.
_VALUES_PER_CHUNK = 2**18
_MAX_CHUNK_COUNT = 16


class ChoiceData(NamedTuple):
    """Choices in long format. Situation s has rows starts[s]:starts[s + 1]."""

    features: Any
    """Shape (row_count, feature_count): an array, or a sparse matrix for `SparseLikelihood`."""
    starts: IntArray
    chosen: FloatArray
    """Shape (row_count,): the purchase counts."""
    no_purchases: FloatArray
    """Shape (situation_count,): the counts of the outside option, whose utility is 0. Empty if there is none."""

    @property
    def has_outside_option(self) -> bool:
        return self.no_purchases.size > 0

    def select_subsample(self, stride: int, block_count: int) -> ChoiceData:
        """Select 1 / `stride` of the situations, in `block_count` evenly spaced blocks. Features must be dense."""
        boundaries = np.linspace(0, self.starts.size - 1, stride * block_count + 1).astype(np.int64)
        situations = [
            slice(first, stop) for first, stop in zip(boundaries[:-1:stride], boundaries[1::stride], strict=True)
        ]
        rows = [slice(self.starts[span.start], self.starts[span.stop]) for span in situations]
        sizes = np.diff(self.starts)
        return ChoiceData(
            features=np.concatenate([self.features[span] for span in rows]),
            starts=np.append(0, np.concatenate([sizes[span] for span in situations]).cumsum()),
            chosen=np.concatenate([self.chosen[span] for span in rows]),
            no_purchases=np.concatenate([self.no_purchases[span] for span in situations]),
        )

    def compute_probabilities(self, coefficients: FloatArray) -> FloatArray:
        """Compute the choice probability of each row."""
        utilities = self.features @ coefficients
        return compute_choice_probabilities(utilities, self.starts, has_outside_option=self.has_outside_option)[0]

    def count_customers(self) -> FloatArray:
        """Count the customers of each situation."""
        buyers = np.add.reduceat(self.chosen, self.starts[:-1])
        return buyers + self.no_purchases if self.has_outside_option else buyers


NO_OUTSIDE_OPTION = np.empty(0)


def compute_chunk_size(choices: ChoiceData) -> int:
    """Compute the number of situations that a thread processes at a time."""
    chunk_count = min(_MAX_CHUNK_COUNT, 1 + choices.features.size // _VALUES_PER_CHUNK)
    return math.ceil((choices.starts.size - 1) / chunk_count)


class LikelihoodDerivatives(NamedTuple):
    """The log-likelihood and its derivatives at one coefficient vector."""

    log_likelihood: float
    gradient: FloatArray
    information: InformationMatrix
    scores: Any = None
    """Shape (situation_count, feature_count): each situation's contribution to the gradient, if requested."""


class DenseLikelihood:
    """The log-likelihood of choices with dense features, evaluated on several threads."""

    variation_tolerance = 1e-13

    def __init__(self, choices: ChoiceData, threads: int) -> None:
        self.choices = choices
        self.threads = threads
        self._situation_count = choices.starts.size - 1
        self._chunk_size = compute_chunk_size(choices)
        max_set_size = int((choices.starts[1:] - choices.starts[:-1]).max()) + 1
        self._max_rows = _BLOCK_ROWS + max_set_size

    def evaluate(self, coefficients: FloatArray, *, with_scores: bool = False) -> LikelihoodDerivatives:
        """Evaluate the log-likelihood and its derivatives at `coefficients`."""
        feature_count = coefficients.size
        chunk_results: dict[int, tuple[float, FloatArray, FloatArray]] = {}
        scores = np.zeros((self._situation_count if with_scores else 0, feature_count))

        def accumulate_chunk(first: int, stop: int) -> None:
            gradient = np.zeros(feature_count)
            information = np.zeros((feature_count, feature_count))
            workspace = np.empty((feature_count + _ROW_VECTOR_COUNT, self._max_rows))
            indices = np.empty(_BLOCK_ROWS + 1 + self._max_rows, np.int64)
            log_likelihood = _accumulate_derivatives(
                self.choices, first, stop, coefficients, workspace, indices, gradient, information, scores
            )
            chunk_results[first] = (log_likelihood, gradient, information)

        run_in_chunks(accumulate_chunk, self._situation_count, self._chunk_size, self.threads)
        ordered_results = [chunk_results[first] for first in sorted(chunk_results)]
        totals: list[Any] = [sum(parts) for parts in zip(*ordered_results, strict=True)]
        log_likelihood, gradient, information = totals
        return LikelihoodDerivatives(
            log_likelihood, gradient, InformationMatrix(information), scores if with_scores else None
        )


class _Block(NamedTuple):
    """The workspace for a block of situations, with one row per alternative, including the outside option."""

    feature_count: int
    max_rows: int
    starts: Pointer
    """The first block row of each situation."""
    sources: Pointer
    """The offset of each row in the flattened features."""
    columns: Pointer
    """Feature j starts at j * max_rows."""
    chosen: Pointer
    utilities: Pointer
    """Shifted by the situation's maximum utility, to prevent overflow."""
    expected: Pointer
    """The expected purchase count of each row."""
    scratch: Pointer


_ROW_VECTOR_COUNT = 4
"""The number of `_Block` fields after `columns`."""


@jit_no_allocation
def _accumulate_derivatives(
    choices: ChoiceData,
    first: int,
    stop: int,
    coefficients: FloatArray,
    workspace: FloatArray,
    indices: IntArray,
    gradient: FloatArray,
    information: FloatArray,
    scores: FloatArray,
) -> float:
    """Add situations first:stop to `gradient` and `information`. Return their log-likelihood."""
    max_rows = workspace.shape[1]
    vectors = offset_pointer(get_pointer(workspace), coefficients.size * max_rows)
    block = _Block(
        feature_count=coefficients.size,
        max_rows=max_rows,
        starts=get_pointer(indices),
        sources=offset_pointer(get_pointer(indices), _BLOCK_ROWS + 1),
        columns=get_pointer(workspace),
        chosen=vectors,
        utilities=offset_pointer(vectors, max_rows),
        expected=offset_pointer(vectors, 2 * max_rows),
        scratch=offset_pointer(vectors, 3 * max_rows),
    )
    log_likelihood = 0.0
    while first < stop:
        situation_count = _load_block(block, choices, first, stop)
        row_count = block.starts[situation_count]
        _set_utilities(block, situation_count, get_pointer(coefficients))
        log_likelihood += compute_dot_product(block.chosen, block.utilities, row_count)
        log_likelihood = _normalize_block(block, situation_count, log_likelihood)
        _add_derivatives(block, row_count, gradient, information)
        if scores.size:
            _add_scores(block, situation_count, scores[first:])
        first += situation_count
    return log_likelihood


@jit_subroutine
def _load_block(block: _Block, choices: ChoiceData, first: int, stop: int) -> int:
    """Copy situations into `block`, starting at `first`, until it is full. Return their count."""
    situation_count = 0
    row = 0
    block.starts[0] = 0
    while first + situation_count < stop and row < _BLOCK_ROWS:
        situation = first + situation_count
        for source in range(choices.starts[situation], choices.starts[situation + 1]):
            block.sources[row] = source * block.feature_count
            block.chosen[row] = choices.chosen[source]
            row += 1
        if choices.no_purchases.size:
            block.sources[row] = 0
            block.chosen[row] = choices.no_purchases[situation]
            row += 1
        situation_count += 1
        block.starts[situation_count] = row

    # Gather by column: scattering each row across the columns takes twice as long.
    for feature in range(block.feature_count):
        values = offset_pointer(get_pointer(choices.features), feature)
        column = offset_pointer(block.columns, feature * block.max_rows)
        for row in range(block.starts[situation_count]):
            column[row] = values[block.sources[row]]
        if choices.no_purchases.size:
            for situation in range(situation_count):
                column[block.starts[situation + 1] - 1] = 0.0
    return situation_count


@jit_subroutine
def _set_utilities(block: _Block, situation_count: int, coefficients: Pointer) -> None:
    """Fill `block.utilities`."""
    utilities = block.utilities
    row_count = block.starts[situation_count]
    for row in range(row_count):
        utilities[row] = 0.0
    for feature in range(block.feature_count):
        column = offset_pointer(block.columns, feature * block.max_rows)
        coefficient = coefficients[feature]
        for row in range(row_count):
            utilities[row] += coefficient * column[row]
    for situation in range(situation_count):
        rows = range(block.starts[situation], block.starts[situation + 1])
        max_utility = -math.inf
        for row in rows:
            max_utility = max(max_utility, utilities[row])
        for row in rows:
            utilities[row] -= max_utility


@jit_subroutine
def _normalize_block(block: _Block, situation_count: int, log_likelihood: float) -> float:
    """Fill `block.expected`, and center each feature on its mean under the situation's choice probabilities.

    Return `log_likelihood` plus its terms that depend on the situations' total weights.
    """
    weights = block.scratch
    for row in range(block.starts[situation_count]):
        weights[row] = fast_exp(block.utilities[row])
    for situation in range(situation_count):
        rows = range(block.starts[situation], block.starts[situation + 1])
        total_weight = 0.0
        customers = 0.0
        for row in rows:
            total_weight += weights[row]
            customers += block.chosen[row]
        log_likelihood -= customers * math.log(total_weight)

        probabilities = block.expected
        for row in rows:
            probabilities[row] = weights[row] / total_weight
        for feature in range(block.feature_count):
            column = offset_pointer(block.columns, feature * block.max_rows)
            mean = 0.0
            for row in rows:
                mean += probabilities[row] * column[row]
            for row in rows:
                column[row] -= mean
        for row in rows:
            block.expected[row] = probabilities[row] * customers
    return log_likelihood


@jit_subroutine
def _add_derivatives(block: _Block, row_count: int, gradient: FloatArray, information: FloatArray) -> None:
    """Add X' chosen to `gradient` and X' diag(expected) X to `information`, for the centered features X."""
    weighted = block.scratch
    for feature in range(block.feature_count):
        column = offset_pointer(block.columns, feature * block.max_rows)
        gradient[feature] += compute_dot_product(block.chosen, column, row_count)
        for row in range(row_count):
            weighted[row] = block.expected[row] * column[row]
        for other in range(feature + 1):
            other_column = offset_pointer(block.columns, other * block.max_rows)
            information[feature, other] += compute_dot_product(weighted, other_column, row_count)
            information[other, feature] = information[feature, other]


@jit_subroutine
def _add_scores(block: _Block, situation_count: int, scores: FloatArray) -> None:
    """Add each situation's score: the sum of its centered features, weighted by the choice counts."""
    for situation in range(situation_count):
        for row in range(block.starts[situation], block.starts[situation + 1]):
            if block.chosen[row]:
                for feature in range(block.feature_count):
                    scores[situation, feature] += block.chosen[row] * block.columns[feature * block.max_rows + row]
