"""Convert a log into the input of the simulated likelihood.

The choices of one person share their coefficients. Without people, each outcome of an offer counts as one person,
whose weight is the number of customers with that outcome.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, UnidentifiedError
from fastmnl._utils.threads import resolve_thread_count
from fastmnl.data.features import Design
from fastmnl.data.sales_log import SalesLog
from fastmnl.estimation.covariance import Dependence
from fastmnl.estimation.latent_class.demand import factor_sample_weights, select_buyer_records
from fastmnl.estimation.log_context import build_dependence
from fastmnl.estimation.logit.demand import build_choice_data
from fastmnl.estimation.logit.estimate import find_logit_optimum
from fastmnl.estimation.logit.likelihood import NO_OUTSIDE_OPTION, ChoiceData
from fastmnl.estimation.logit.newton import NewtonResult
from fastmnl.estimation.mixed.likelihood import OUTSIDE_OPTION, ChoiceRecords, Chunk, build_chunks
from fastmnl.estimation.mixed.options import CALIBRATION

MAX_COMPARISON_COUNT = 30_000_000
"""The limit on the alternatives, summed over the choices."""
MAX_SCORE_COUNT = 50_000_000
"""The limit on people times parameters."""


class People(NamedTuple):
    weights: FloatArray
    names: list[str]  # empty if people are only counts
    clusters: IntArray  # per person: the row of the scores that `dependence` describes
    dependence: Dependence


class Sample(NamedTuple):
    """What a fit needs of its log. It omits the design matrix, so that the search can reuse that memory."""

    chunks: list[Chunk]
    people: People
    logit: NewtonResult
    center: FloatArray
    """The features whose utility is `MixedDemand.offset`: 0, or in a purchase-only log those of the mean purchase."""
    offers: ChoiceData
    """A random subset of the offers, with their purchases."""


def build_sample(log: SalesLog, design: Design, parameter_count: int, notes: list[str]) -> Sample:
    choices, records, people = _find_people(log, design, notes)
    _check_size(choices, records, people, parameter_count, log.source)
    counts, is_purchase = records.counts * people.weights[records.people], records.entries != OUTSIDE_OPTION
    no_purchases = np.bincount(records.situations, counts * ~is_purchase, choices.starts.size - 1)
    choices = choices._replace(
        chosen=np.bincount(records.entries[is_purchase], counts[is_purchase], choices.chosen.size),
        no_purchases=no_purchases if choices.has_outside_option else NO_OUTSIDE_OPTION,
    )
    logit = find_logit_optimum(choices, design.names, resolve_thread_count(None), with_scores=False)
    mean_purchase = choices.chosen @ choices.features / choices.chosen.sum()
    center = np.zeros(mean_purchase.size) if choices.has_outside_option else mean_purchase
    return Sample(build_chunks(choices, records), people, logit, center, _select_offers(choices))


def _find_people(log: SalesLog, design: Design, notes: list[str]) -> tuple[ChoiceData, ChoiceRecords, People]:
    encoded = design.encode_rows(log.rows)
    is_anonymous = log.people is None and log.buyers is None
    person_weights, relative_weights = factor_sample_weights(log)
    weighted_log = log if is_anonymous else replace(log, sample_weights=relative_weights)
    choices, fitted_offers = build_choice_data(weighted_log, encoded)
    situations, entries, counts = _list_outcomes(choices)
    if is_anonymous:
        notes.append("the log identifies no people, so each choice has its own coefficients; a panel is more precise")
        records = ChoiceRecords(np.arange(counts.size), situations, entries, np.ones(counts.size))
        names = [] if log._has_counts else np.array(log.offer_names(), object)[fitted_offers][situations].tolist()
        dependence = build_dependence(log, fitted_offers)._replace(offers_are_clusters=True)
        return choices, records, People(counts, names, situations, dependence)
    if log.people is None:
        buyers = select_buyer_records(log, choices, encoded.known & fitted_offers[log.offer_of_entry], notes)
        labels, records, weights = buyers[0], ChoiceRecords._make(buyers[1:]), np.ones(buyers[0].size)
    else:
        labels, person_of_offer = np.unique(log.people[fitted_offers], return_inverse=True)
        # The kernel is faster for counts of exactly 1, which the division by a person's weight may miss.
        records = ChoiceRecords(person_of_offer[situations], situations, entries, counts.round(12))
        weights = person_weights[labels]
    indices = np.arange(labels.size)
    dependence = Dependence(offers_are_clusters=False, people=indices)
    return choices, records, People(weights, log.get_person_names(labels), indices, dependence)


def _list_outcomes(choices: ChoiceData) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the situation, the entry and the count of each outcome that occurred, in the order of the situations."""
    (sold,), (declined,) = choices.chosen.nonzero(), choices.no_purchases.nonzero()
    situations = np.append(choices.starts.searchsorted(sold, side="right") - 1, declined)
    entries = np.append(sold, np.full(declined.size, OUTSIDE_OPTION))
    order = np.argsort(situations, kind="stable")
    return situations[order], entries[order], np.append(choices.chosen[sold], choices.no_purchases[declined])[order]


def _check_size(choices: ChoiceData, records: ChoiceRecords, people: People, parameter_count: int, source: str) -> None:
    person_count, cluster_count = people.weights.size, int(people.clusters.max()) + 1
    if cluster_count <= parameter_count:
        raise UnidentifiedError(
            f"{source} has {cluster_count:,} people or offers, but a mixed logit needs more than its "
            f"{parameter_count} parameters"
        )
    comparison_count = int(np.diff(choices.starts)[records.situations].sum())
    if comparison_count > MAX_COMPARISON_COUNT or person_count * parameter_count > MAX_SCORE_COUNT:
        raise InputError(
            f"{source} has {comparison_count:,} alternatives over all distinct choices, and {person_count:,} people "
            f"times {parameter_count} parameters, but the limits of a mixed logit are {MAX_COMPARISON_COUNT:,} and "
            f"{MAX_SCORE_COUNT:,}; fit a sample of it"
        )


def _select_offers(choices: ChoiceData) -> ChoiceData:
    sizes, is_selected = np.diff(choices.starts), np.zeros(choices.starts.size - 1, np.bool_)
    (visited,) = choices.count_customers().nonzero()
    is_selected[np.random.default_rng(0).permutation(visited)[: CALIBRATION.max_offer_count]] = True
    entries, starts = np.flatnonzero(is_selected.repeat(sizes)), np.append(0, sizes[is_selected].cumsum())
    return ChoiceData(choices.features[entries], starts, choices.chosen[entries], NO_OUTSIDE_OPTION)
