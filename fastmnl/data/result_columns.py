"""Reject a column of a test's results that has no role, but may be a count or a status."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import ColumnNames
from fastmnl.io import columns
from fastmnl.io.arrow import match_regex
from fastmnl.io.table import Table

_COUNT_NAME = re.compile(
    r"n|counts?|cnt|freq|frequency|times|occurrences|anzahl|häufigkeit|nombre|cantidad|qty|quantity|sold|returns|refunds"
    r"|((n|num|number_of|total)_)?(pulls|trials|rows|obs|visitors|visits|users|customers|sessions|impressions"
    r"|conversions|purchases|orders|sales|units)|(pull|row|visitor|user|customer|session|event)_count"
)
_KEY_NAME = re.compile(r"(.*_)?(id|no|index|date|time|timestamp|year|month|week|day|hour|round|batch)|unnamed.*|")
_STATUS_NAME = re.compile(r"(.*_)?status|event(_type)?")
_EXCLUSION_WORDS = (
    r"cancell?ed|refund(ed)?|returned|void(ed)?|failed|declined|pending|invalid|fraud|chargeback|duplicate|bot"
)
_EXCLUSION_FLAG_NAME = re.compile(rf"(is_)?({_EXCLUSION_WORDS}|valid|test|excluded)")
_MIN_ROWS_PER_GROUP = 1.5
"""A frequency table has at least two outcomes for most subjects. A key with fewer rows per group is an identifier."""
_MAX_KEY_COLUMN_COUNT = 20


class Observations(NamedTuple):
    """The subject (an arm or an offer set) and the outcome of each row, as numeric arrays of shape (row_count,)."""

    subjects: NDArray[Any]
    outcomes: NDArray[Any]


def find_named_columns(table: Table, names: ColumnNames | None) -> list[int]:
    return [table.require_column(columns.make_named_column(name)) for name in columns.as_column_names(names)]


def reject_count_columns(
    table: Table, column_indices: Sequence[int], observations: Observations | None, *keywords: str
) -> None:
    """Raise if one of `column_indices` may be a count, which one of the options `keywords` would assign.

    It may be one by its name, or if `observations` have the structure of a frequency table.
    """
    counts = {index: values for index in column_indices if (values := try_read_counts(table, index)) is not None}
    for index, values in counts.items():
        name = columns.normalize_column_name(table.column_names[index])
        if (values == 1).all() or _KEY_NAME.fullmatch(name):
            continue
        keys = [other for other in column_indices if other != index][:_MAX_KEY_COLUMN_COUNT]
        if _COUNT_NAME.fullmatch(name) or (observations and _is_frequency(table, values, observations, keys)):
            options = " or ".join(map(format_option, keywords))
            raise TableError(
                f"{table.describe_column(index)} may be a count; name it with {options} if it is, "
                f"or with {format_option('ignore_columns')} if it does not affect the results"
            )


def reject_status_columns(table: Table, column_indices: Sequence[int], outcomes: NDArray[Any]) -> None:
    """Raise if one of `column_indices` may mark rows that must not count, such as refunds."""
    for index in column_indices:
        name = columns.normalize_column_name(table.column_names[index])
        # An unused column of a type without labels, such as a list, is not a status.
        try:
            codes, texts = table.read_labels(index)
        except TableError:
            continue
        is_excluded = match_regex(texts, f"(?i)^({_EXCLUSION_WORDS})$")[codes]
        is_status = _STATUS_NAME.fullmatch(name) or _EXCLUSION_FLAG_NAME.fullmatch(name)
        # A status that the outcome determines, such as converted or bounced, only repeats it.
        if is_excluded.any() or (is_status and _count_groups(outcomes, codes) > _count_groups(outcomes)):
            (value,) = table.read_text(index, np.array([is_excluded.argmax()]))
            condition = f"{table.column_names[index]}{'!=' if is_excluded.any() else '='}{value}"
            raise TableError(
                f"{table.describe_column(index)} may be a status; select the rows that count with "
                f"{format_option('where')}, as in {condition!r}, or name it with {format_option('ignore_columns')} "
                "if all rows count"
            )


def try_read_counts(table: Table, index: int) -> FloatArray | None:
    """Return a column of nonnegative integers, with 0 for a blank; or None for any other column."""
    with suppress(TableError):
        if table.is_numeric(index):
            values = table.read_quantities(index, blank=0)
            return values if (values == np.floor(values)).all() else None
    return None


def _is_frequency(table: Table, values: FloatArray, observations: Observations, keys: Sequence[int]) -> bool:
    """Return whether each subject lists each outcome once, overall or per key such as a date, with varying `values`."""
    subjects, outcomes = observations
    if values.max() <= 1 or (np.diff(values) == 1).all() or np.array_equal(values, outcomes):
        return False  # a flag, a row number, or a copy of the outcome
    codes = []
    for key in keys:
        with suppress(TableError):
            codes.append(table.read_labels(key).codes)
    for key_codes in ([], *([column] for column in codes), codes):
        group_count = _count_groups(subjects, *key_codes)
        if (
            len(table) >= _MIN_ROWS_PER_GROUP * group_count
            and _count_groups(subjects, *key_codes, outcomes) == len(table)
            and _count_groups(subjects, *key_codes, values) > group_count
        ):
            return True
    return False


def _count_groups(*keys: NDArray[Any]) -> int:
    """Count the distinct combinations of `keys`, which are arrays of equal length."""
    order = np.lexsort(keys)
    return 1 + int(np.count_nonzero(np.any([np.diff(key[order]) != 0 for key in keys], axis=0)))
