"""The simulated likelihood of a mixed logit, evaluated in chunks of people on the thread pool."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.threads import resolve_thread_count, run_in_chunks
from fastmnl.estimation.logit.likelihood import ChoiceData
from fastmnl.estimation.mixed.kernel import Differences, Parameters, PersonResults, allocate_workspace, simulate_people
from fastmnl.models.draws import DRAW_METHODS
from fastmnl.models.mixing import MixingDistribution

OUTSIDE_OPTION = -1

# Chunk boundaries depend only on the data, so the thread count does not affect the result.
_ROWS_PER_CHUNK = 2**11
_MAX_GROUP_COUNT = 32
"""A thread sums the Hessians of a group of chunks."""
_MAX_BATCH_DRAW_COUNT = 2**20
_MAX_CACHED_DRAW_COUNT = 2**24
"""The draws of the first people are kept between evaluations, up to 128 MiB. The others are generated again."""


class ChoiceRecords(NamedTuple):
    """Who chose what in a `ChoiceData`. Each array has one element per record."""

    people: IntArray  # consecutive integers from 0
    situations: IntArray
    entries: IntArray  # the chosen row, or OUTSIDE_OPTION
    counts: FloatArray


class Chunk(NamedTuple):
    people: range
    choices: Differences


class Derivatives(NamedTuple):
    log_likelihood: float
    gradient: FloatArray
    information: FloatArray  # the negated Hessian
    people: PersonResults


def build_chunks(choices: ChoiceData, records: ChoiceRecords) -> list[Chunk]:
    """Split the people into chunks of about `_ROWS_PER_CHUNK` alternatives."""
    order = np.argsort(records.people, kind="stable")
    person_starts = np.append(0, np.bincount(records.people).cumsum())
    row_counts = np.bincount(records.people, np.diff(choices.starts)[records.situations])
    first_people = np.unique((row_counts.cumsum() - row_counts) // _ROWS_PER_CHUNK, return_index=True)[1]
    chunks = []
    for first, stop in pairwise([*first_people.tolist(), row_counts.size]):
        selected = ChoiceRecords._make(values[order[person_starts[first] : person_starts[stop]]] for values in records)
        starts = person_starts[first : stop + 1] - person_starts[first]
        chunks.append(Chunk(range(first, stop), _build_differences(choices, selected, starts)))
    return chunks


def _build_differences(choices: ChoiceData, records: ChoiceRecords, person_starts: IntArray) -> Differences:
    firsts, stops = choices.starts[records.situations], choices.starts[records.situations + 1]
    sizes = stops - firsts + choices.has_outside_option
    record_of_row = np.repeat(np.arange(sizes.size), sizes)
    entries = np.arange(sizes.sum()) + (firsts - (sizes.cumsum() - sizes))[record_of_row]
    entries[entries == stops[record_of_row]] = OUTSIDE_OPTION
    is_rejected = entries != records.entries[record_of_row]

    def select_features(indices: IntArray) -> Any:
        return diags_array((indices != OUTSIDE_OPTION).astype(np.float64)) @ choices.features[indices]

    rows = csr_array(
        select_features(entries[is_rejected]) - select_features(records.entries[record_of_row[is_rejected]])
    )
    rows.eliminate_zeros()
    rows.sort_indices()
    choice_starts = np.append(0, (sizes - 1).cumsum())
    row_count = rows.shape[0]
    active = csr_array((np.ones(row_count), np.arange(row_count), choice_starts), (sizes.size, row_count)) @ abs(rows)
    active.sort_indices()
    return Differences(
        person_starts=person_starts,
        counts=records.counts,
        choice_starts=choice_starts,
        row_starts=rows.indptr.astype(np.int64),
        columns=rows.indices.astype(np.int32),
        values=rows.data,
        active_starts=active.indptr.astype(np.int64),
        active_columns=active.indices.astype(np.int32),
    )


class SimulatedLikelihood:
    """The sum over people, with `weights`, of the log of their choices' probability averaged over their own draws."""

    def __init__(
        self, chunks: list[Chunk], weights: FloatArray, mixing: MixingDistribution, draw_count: int, draw_method: str
    ) -> None:
        self._chunks = chunks
        self._weights = weights
        self._mixing = mixing
        self._draw_count = draw_count
        self._generate_draws = DRAW_METHODS[draw_method]
        self._draws_per_person = draw_count * mixing.random_indices.size
        self._cached_draws: dict[range, FloatArray] = {}

    def evaluate(self, values: FloatArray) -> Derivatives:
        mixing, weights, chunks = self._mixing, self._weights, self._chunks
        parameters = Parameters(np.array(values), mixing.targets, mixing.sources, mixing.signs)
        results = PersonResults._make(
            np.zeros((weights.size, *shape)) for shape in ((), values.shape, mixing.signs.shape)
        )
        group_size = -(-len(chunks) // _MAX_GROUP_COUNT)
        hessians = np.zeros((-(-len(chunks) // group_size), values.size, values.size))

        def evaluate_group(start: int, stop: int) -> None:
            for chunk in chunks[start:stop]:
                self._evaluate_chunk(chunk, parameters, results, hessians[start // group_size])

        run_in_chunks(evaluate_group, len(chunks), group_size, resolve_thread_count(None))
        lower = hessians.sum(axis=0)
        information = -lower - np.tril(lower, -1).T
        return Derivatives(float(weights @ results.log_likelihoods), weights @ results.scores, information, results)

    def _evaluate_chunk(
        self, chunk: Chunk, parameters: Parameters, results: PersonResults, hessian: FloatArray
    ) -> None:
        work = allocate_workspace(chunk.choices, parameters)
        batch_size = max(_MAX_BATCH_DRAW_COUNT // self._draws_per_person, 1)
        for offset in range(0, len(chunk.people), batch_size):
            people = chunk.people[offset : offset + batch_size]
            rows = slice(people.start, people.stop)
            choices = chunk.choices._replace(person_starts=chunk.choices.person_starts[offset:])
            outputs = PersonResults._make(array[rows] for array in results)
            simulate_people(choices, self._weights[rows], self._get_draws(people), parameters, work, outputs, hessian)

    def _get_draws(self, people: range) -> FloatArray:
        if (draws := self._cached_draws.get(people)) is None:
            draws = self._generate_draws(people, self._draw_count, self._mixing.random_indices.size)
            if people.stop * self._draws_per_person <= _MAX_CACHED_DRAW_COUNT:
                self._cached_draws[people] = draws
        return draws
