"""Item covariates, standardized and encoded for the empirical Bayes prior."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl.data.series import align_to_names, get_labels
from fastmnl.experiments.inputs import ItemSet
from fastmnl.io.names import ABSENT, Names, contains_names
from fastmnl.io.state.archive import Arrays
from fastmnl.io.state.schema import Key, deserialize_fields
from fastmnl.io.table_types import is_table
lazy from fastmnl.data.catalog import Catalog
lazy from fastmnl.data.row_view import RowView
lazy from fastmnl.io.columns import ITEM
lazy from fastmnl.io.raw_table import ReadOptions
lazy from fastmnl.io.table import read_table

MAX_COLUMNS = 4096
MAX_COMPONENTS = 100
"""More numeric columns than this are reduced to this many principal components."""
MAX_LEVELS = 1000
"""The limit over all categorical columns. Only the most frequent levels are kept."""
NO_LEVEL = 0

_MAX_SCORE = 5.0
"""The z-score at which features are clipped, so that an outlier gets no extreme prior weight."""
_MAX_SAMPLE_ROWS = 20_000
_CHUNK_ROWS = 2**15


class Features(NamedTuple):
    """Standardized numeric features and integer-coded categorical features."""

    scores: Annotated[NDArray[np.float32], Key("feature_scores")]
    """Shape (item_count, component_count)."""
    codes: Annotated[IntArray, Key("feature_codes", checks.check_integers, ndim=2)]
    """Shape (item_count, category_count): 1 + the index of the level, or NO_LEVEL."""
    center: Annotated[FloatArray, Key("feature_centre", checks.check_finite)]
    projection: Annotated[FloatArray, Key("feature_projection", checks.check_finite, ndim=2)]
    """Shape (column_count, component_count): scores = (numbers - center) @ projection."""
    columns: Annotated[list[str] | None, Key("columns")]
    """The names of the numeric columns, or None for a matrix."""
    levels: Annotated[dict[str, list[str]], Key("levels")]
    """The levels of each categorical column, by column name."""

    def append_items(self, new_items: ItemSet, features: Any) -> Features:
        """Return the features with rows for `new_items`. Missing features are imputed by the means."""
        added_count = new_items.revenues.size
        codes = np.full((added_count, len(self.levels)), NO_LEVEL, np.int64)
        if features is None:
            numbers = np.tile(self.center, (added_count, 1))
        elif self.columns is None:
            numbers = _read_matrix(features, new_items)
            checks.check_same_length("a row of features", numbers.shape[1], "an earlier row", self.center.size)
        else:
            rows = _read_rows(features, new_items)
            numbers = _read_numeric_columns(rows, self.columns)
            codes = _encode_categories(rows, self.levels)
        scores = _compute_scores(numbers, self.center, self.projection)
        return self._replace(scores=np.vstack([self.scores, scores]), codes=np.vstack([self.codes, codes]))


def read_features(features: Any, items: ItemSet) -> Features | None:
    """Read features from a matrix or table with a row per item, or from column names of the catalog."""
    if features is None:
        return None
    item_count = items.revenues.size
    if not is_table(features) and not contains_names(features):
        return _standardize_features(_read_matrix(features, items), np.empty((item_count, 0), np.int64), None, {})

    if isinstance(features, str) or not is_table(features):
        if items.catalog is None:
            raise InputTypeError("features names columns, but revenues is not a catalog")
        rows = items.catalog.rows
        column_names = list(dict.fromkeys([features] if isinstance(features, str) else features))
    else:
        rows = _read_rows(features, items)
        item = rows.find_column("item")
        column_names = [name for position, name in enumerate(rows.table.column_names) if name and position != item]
    if not column_names:
        raise InputError("features has no columns")
    categories = [name for name in column_names if _is_category(rows, name)]
    columns = [name for name in column_names if name not in categories]
    levels = {name: _find_frequent_levels(rows, name, MAX_LEVELS // len(categories)) for name in categories}
    return _standardize_features(
        _read_numeric_columns(rows, columns), _encode_categories(rows, levels), columns, levels
    )


def restore_features(fields: dict[str, Any] | None, arrays: Arrays, item_count: int) -> Features | None:
    if fields is None:
        return None
    saved = deserialize_fields(Features, {**fields, **arrays})
    checks.check_same_length("feature_centre", saved.center.size, "feature_projection", len(saved.projection))
    scores = saved.scores.astype(np.float32, copy=False).reshape(item_count, saved.projection.shape[1])
    checks.check_elements("feature_scores", scores, np.abs(scores) <= _MAX_SCORE, "in standard units")
    codes = saved.codes.reshape(item_count, len(saved.levels))
    checks.check_elements(
        "feature_codes", codes, codes <= [len(levels) for levels in saved.levels.values()], "a known level"
    )
    return saved._replace(scores=scores, codes=codes)


def align_to_catalog(values: Any, items: ItemSet, argument: str) -> Any:
    """Return a Series in the order of `items`: by their names, or else by the row labels of their source."""
    if get_labels(values) is None or items.names is None or items.catalog is not None:
        return items.align_values(values, argument)
    return align_to_names(list(items.names), values, argument, get_labels(items.series))


def _read_matrix(features: Any, items: ItemSet) -> NDArray[Any]:
    numbers = checks.check_numeric("features", align_to_catalog(features, items, "features"), ndim=(1, 2))
    checks.check_same_length("features", len(numbers), "revenues", items.revenues.size)
    checks.check_elements("features", numbers, np.isfinite(numbers), "a finite number")
    if numbers.ndim == 2 and not numbers.shape[1]:
        raise InputError("features has no columns")
    return numbers[:, None] if numbers.ndim == 1 else numbers


def _read_rows(source: Any, items: ItemSet) -> RowView:
    """Return a table's rows in item order: matched by name, by a frame's labels, or else by position."""
    if isinstance(source, Catalog):
        rows = source.rows
    else:
        rows = RowView(read_table(source, "table of features", [], ReadOptions()), {"item": ITEM})
    item = rows.find_column("item")
    names, row_labels = items.names, get_labels(source)
    if names is None or (item is None and not contains_names(row_labels)):
        order = None
        if row_labels is not None:
            checks.check_same_length("the filled rows of features", len(rows), "its index", len(row_labels))
            row_numbers = type(row_labels.to_series())(np.arange(len(rows)), index=row_labels)
            order = np.asarray(align_to_catalog(row_numbers, items, "features"))
        checks.check_same_length("features", len(rows if order is None else order), "revenues", items.revenues.size)
        return rows if order is None else RowView(rows.table, rows.roles, order)
    row_names = row_labels if item is None else rows.table.read_text(item)
    order = Names(row_names, "the items of features").find_indices(names)
    if (order == ABSENT).any():
        raise InputError(f"features has no row for {names.get_names([order.argmin()])[0]!r}")
    return RowView(rows.table, rows.roles, order)


def _is_category(rows: RowView, name: str) -> bool:
    position = rows.require_column(name)
    return rows.table.is_category(position) or not rows.table.is_numeric(position)


def _find_frequent_levels(rows: RowView, name: str, max_level_count: int) -> list[str]:
    labels = rows.table.read_labels(rows.require_column(name))
    names = labels.get_names()
    frequency_order = np.argsort(-np.bincount(labels.codes), kind="stable")
    return [names[code] for code in frequency_order[:max_level_count].tolist()]


def _read_numeric_columns(rows: RowView, column_names: Sequence[str]) -> FloatArray:
    columns = [rows.read_numbers(rows.require_column(name)) for name in column_names]
    return np.column_stack(columns) if columns else np.empty((len(rows), 0))


def _encode_categories(rows: RowView, levels: dict[str, list[str]]) -> IntArray:
    codes = np.empty((len(rows), len(levels)), np.int64)
    for column, (name, known_levels) in enumerate(levels.items()):
        labels = rows.table.read_labels(rows.require_column(name))
        row_codes = Names(known_levels).find_indices(labels.get_names())[labels.codes] + 1
        codes[:, column] = row_codes if rows.order is None else row_codes[rows.order]
    return codes


def _standardize_features(
    numbers: NDArray[Any], codes: IntArray, columns: list[str] | None, levels: dict[str, list[str]]
) -> Features:
    if numbers.shape[1] > MAX_COLUMNS:
        raise InputError(f"features has {numbers.shape[1]:,} columns, but may have at most {MAX_COLUMNS:,}")
    sample = numbers[:: 1 + len(numbers) // _MAX_SAMPLE_ROWS].astype(np.float64)
    # Dividing each column by its maximum prevents overflow in the variance.
    scales = np.abs(sample).max(axis=0).clip(min=1e-300)
    sample /= scales
    center = sample.mean(axis=0)
    deviations = sample.std(axis=0)
    deviations[deviations < 1e-12] = np.inf
    projection = np.diag(1 / deviations)
    if center.size > MAX_COMPONENTS:
        standardized = (sample - center) / deviations
        variances, eigenvectors = np.linalg.eigh(standardized.T @ standardized / len(standardized))
        component_scale = np.sqrt(variances[-MAX_COMPONENTS:].mean()) or 1.0
        projection = eigenvectors[:, -MAX_COMPONENTS:] / deviations[:, None] / component_scale
    center *= scales
    projection /= scales[:, None]
    return Features(_compute_scores(numbers, center, projection), codes, center, projection, columns, levels)


def _compute_scores(numbers: NDArray[Any], center: FloatArray, projection: FloatArray) -> NDArray[np.float32]:
    scores = np.empty((len(numbers), projection.shape[1]), np.float32)
    for start in range(0, len(numbers), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        scores[rows] = ((numbers[rows] - center) @ projection).clip(-_MAX_SCORE, _MAX_SCORE)
    return scores
