"""Dummy code the categorical columns of a data frame."""

from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError

_CATEGORY_TYPES = ("category", "categorical", "enum")


class DummyCoding(NamedTuple):
    """The mapping from the columns of a frame to features."""

    levels: dict[str, list[str] | None]
    """The levels of each column, or None for a numeric column."""
    fully_coded_column: str | None
    """The column with a dummy for every level, in place of an intercept. The others drop their first level."""

    @property
    def names(self) -> list[str]:
        names = []
        for column_name, levels in self.levels.items():
            names += (
                [column_name]
                if levels is None
                else [f"{column_name}={level}" for level in levels[self._get_first_level(column_name) :]]
            )
        return names

    def encode_frame(self, frame: Any) -> FloatArray:
        columns = {str(column): column for column in frame.columns}
        blocks = []
        for column_name, levels in self.levels.items():
            if column_name not in columns:
                raise InputError(f"features has no column {column_name!r}")
            values = frame[columns[column_name]]
            if levels is None:
                blocks.append(checks.check_numeric(f"features[{column_name!r}]", np.asarray(values))[:, None])
                continue
            labels = np.asarray(values).astype(str)
            checks.check_elements(
                f"features[{column_name!r}]", labels, np.isin(labels, levels), "one of the fit's levels"
            )
            blocks.append(labels[:, None] == np.array(levels[self._get_first_level(column_name) :]))
        return np.hstack(blocks, dtype=np.float64)

    def _get_first_level(self, column_name: str) -> int:
        return 0 if column_name == self.fully_coded_column else 1


def infer_dummy_coding(features: Any, *, needs_intercept: bool) -> DummyCoding | None:
    """Infer the coding of `features`, or return None unless it is a frame with a categorical column.

    `needs_intercept` is true if there is an outside option, against which the level of utility is identified.
    """
    if not hasattr(features, "dtypes") or not hasattr(features, "columns"):
        return None
    is_category = [str(dtype).lower().startswith(_CATEGORY_TYPES) for dtype in features.dtypes]
    if not any(is_category):
        return None
    levels: dict[str, list[str] | None] = {}
    for column, is_categorical in zip(features.columns, is_category, strict=True):
        values = np.asarray(features[column])
        if is_categorical:
            # Only NaN compares unequal to itself.
            checks.check_elements(f"features[{column!r}]", values, (values == values) & (values != None), "a label")  # noqa: E711
        levels[str(column)] = np.unique(values).astype(str).tolist() if is_categorical else None
        needs_intercept &= is_categorical or bool((values != values[0]).any())
    first = next(column_name for column_name, column_levels in levels.items() if column_levels is not None)
    return DummyCoding(levels, first if needs_intercept else None)
