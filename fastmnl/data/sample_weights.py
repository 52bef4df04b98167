"""Attach sample (survey) weights to a log that is already read."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl.data.period_log import has_periods
from fastmnl.data.sales_log import SalesLog
from fastmnl.io.names import ABSENT, Names, format_label

type SampleWeights = str | Mapping[Any, float]
"""The name of a log column, or the weight of each person by ID."""

SAMPLE_WEIGHT_NOTE = "weighted each situation by"


def apply_sample_weights(log: SalesLog, source: SampleWeights) -> SalesLog:
    """Return `log` with the weights of `source`, which replace any that it has."""
    if has_periods(log):
        raise InputError(f"{log.source} is a transaction log, which does not support sample weights")
    if isinstance(source, str):
        weights, description = _read_column(log, source), f"column {source!r}"
    elif hasattr(source, "items"):
        weights, description = _look_up_people(log, source), "its person's sample weight"
    else:
        raise InputTypeError(
            f"sample_weights must be a column name or a dict from person to weight, not a {type(source).__name__}"
        )
    if not weights.any():
        raise InputError("sample_weights are all 0, but at least one must be positive")
    notes = (
        *(note for note in log.notes if not note.startswith(SAMPLE_WEIGHT_NOTE)),
        f"{SAMPLE_WEIGHT_NOTE} {description}",
    )
    return replace(log, sample_weights=weights, notes=notes)


def _read_column(log: SalesLog, name: str) -> FloatArray:
    position, offers = log.rows.require_column(name), log.offer_of_entry
    values = log.rows.read_numbers(position)
    log.rows.check_cells(values >= 0, position, "is negative, but must be a sample weight of at least 0")
    weights = values[log.offers.starts[:-1].clip(max=values.size - 1)]
    log.rows.check_cells(values == weights[offers], position, "differs from the situation's first row")
    return weights


def _look_up_people(log: SalesLog, by_person: Mapping[Any, float]) -> FloatArray:
    if log.people is None:
        raise InputError(f"sample_weights are by person, but {log.source} has no person column")
    weights = {
        format_label(person): float(checks.check_finite(f"sample_weights[{person!r}]", weight, ndim=0, minimum=0))
        for person, weight in by_person.items()
    }
    people, person_of_offer = np.unique(log.people, return_inverse=True)
    names = log.get_person_names(people)
    indices = Names(weights).find_indices(names)
    if (indices == ABSENT).any():
        raise InputError(f"sample_weights has no weight for the person {names[indices.argmin()]!r}")
    return np.array(list(weights.values()))[indices[person_of_offer]]
