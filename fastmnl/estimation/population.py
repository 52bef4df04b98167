"""Find the person-level features of a log, and represent their distribution by a few weighted customer types."""

from typing import Any

import numpy as np
lazy from scipy.optimize import nnls
lazy from scipy.spatial.distance import cdist

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.data.features import Design, Factor, Feature, Population
from fastmnl.data.row_view import RowView
from fastmnl.data.sales_log import SalesLog
from fastmnl.estimation.options import POPULATION

_PRETEST_ENTRY_COUNT = 1000
_RANK_TOLERANCE = 1e-6


def build_population(log: SalesLog, design: Design) -> Population | None:
    """Return the distribution of the person-level features over the logged choices, or None if there are none."""
    features = {feature.name: feature for feature in design.inputs if _is_person_level(log, feature)}
    if not features:
        return None
    is_used = (log.offers.sizes > 0) & (log.customers > 0)
    if log.sample_weights is not None:
        is_used &= log.sample_weights > 0
    rows = log.rows.select_rows(log.offers.starts[:-1][is_used])
    weights = (log.customers * (1.0 if log.sample_weights is None else log.sample_weights))[is_used]
    values = np.column_stack([_read_values(feature, rows) for feature in features.values()])
    _, first_rows, type_of_row = np.unique(values, axis=0, return_index=True, return_inverse=True)
    shares = np.bincount(type_of_row, weights) / weights.sum()
    if shares.size > POPULATION.max_type_count:
        candidates, shares = _sample_systematically(shares, POPULATION.max_candidate_count)
        candidate_rows = rows.select_rows(first_rows[candidates])
        points = np.hstack([_standardize(feature, candidate_rows, shares) for feature in features.values()])
        nodes, shares = select_quadrature_nodes(points, shares)
        first_rows = first_rows[candidates[nodes]]

    columns = {name: _read_cells(feature, rows.select_rows(first_rows)) for name, feature in features.items()}
    reference: dict[str, Any] = {}
    for (name, feature), column in zip(features.items(), values.T, strict=True):
        if feature.levels is None:
            reference[name] = float(np.average(column, weights=weights))
        else:
            modal_row = (column == np.bincount(column.astype(np.int64), weights).argmax()).argmax(keepdims=True)
            reference[name] = _read_cells(feature, rows.select_rows(modal_row))[0]
    item_features = {feature.name: feature for feature in design.inputs if feature.name not in features}
    return Population(
        customers=[dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)],
        shares=shares.tolist(),
        reference=reference,
        logged_items={name: _summarize_by_item(log, feature) for name, feature in item_features.items()},
    )


def select_quadrature_nodes(points: FloatArray, shares: FloatArray) -> tuple[IntArray, FloatArray]:
    """Select at most `max_type_count` rows of `points`, with weights that reproduce the means of smooth functions.

    The functions are the leading principal components of a Gaussian kernel. By Caratheodory's theorem, nonnegative
    least squares matches their means exactly with one row per function.
    """
    landmarks = points[_sample_systematically(shares, POPULATION.landmark_count)[0]]
    variance = POPULATION.bandwidth**2 * (shares @ points**2).sum()
    kernel = np.exp(-cdist(points, landmarks, "sqeuclidean") / (2 * variance))
    kernel -= shares @ kernel
    variances, axes = np.linalg.eigh(kernel.T * shares @ kernel)
    kept = np.flatnonzero(variances > _RANK_TOLERANCE**2 * variances[-1])[1 - POPULATION.max_type_count :]
    basis = np.vstack([np.ones(shares.size), (kernel @ axes[:, kept] / np.sqrt(variances[kept])).T])
    # The scaling favors frequent customers over outliers as nodes.
    scales = np.sqrt(shares) / np.linalg.norm(basis, axis=0)
    weights = nnls(basis * scales, basis @ shares, maxiter=100 * shares.size)[0] * scales
    nodes = np.flatnonzero(weights)
    return nodes, weights[nodes] / weights.sum()


def is_constant_within(groups: IntArray, feature: Feature, rows: RowView) -> bool:
    values = _read_values(feature, rows)
    group_values = np.zeros(groups.max() + 1)
    group_values[groups] = values
    return bool((group_values[groups] == values).all())


def _is_person_level(log: SalesLog, feature: Feature) -> bool:
    """Return whether a column is constant within each offer, and describes the customer rather than the items.

    In a transaction log, such a column describes a store or a period, and a catalog states its value.
    """
    if feature.role is not None or log.by_period:
        return False
    if log.offers.sizes.max() > 1:
        # The first offers rule out most item attributes, without a pass over the log.
        starts = log.offers.starts[: log.offers.starts.searchsorted(_PRETEST_ENTRY_COUNT) + 1]
        offers = np.repeat(np.arange(starts.size - 1), np.diff(starts))
        first_rows = log.rows.select_rows(np.arange(offers.size))
        return is_constant_within(offers, feature, first_rows) and is_constant_within(
            log.offer_of_entry, feature, log.rows
        )
    # With one item per offer, only a panel distinguishes the two kinds of column.
    if log.people is None or np.unique(log.people).size == log.people.size:
        return False
    return is_constant_within(log.people[log.offer_of_entry], feature, log.rows)


def _read_values(feature: Feature, rows: RowView) -> Any:
    """Return the numbers of a numeric feature, or the label codes of a categorical one."""
    if feature.levels is None:
        return feature.read_numbers(rows)
    return rows.require_labels(feature.find_column_index(rows)).codes


def _read_cells(feature: Feature, rows: RowView) -> list[Any]:
    if feature.levels is None:
        return feature.read_numbers(rows).tolist()
    labels = rows.require_labels(feature.find_column_index(rows))
    return np.array(labels.get_names(), object)[labels.codes].tolist()


def _standardize(feature: Feature, rows: RowView, shares: FloatArray) -> FloatArray:
    """Return the column, or its dummies, with mean 0 and a total variance of 1."""
    matrix = Factor(feature).encode_rows(rows).to_dense()
    matrix -= shares @ matrix
    return matrix / (np.sqrt((shares @ matrix**2).sum()) or 1)


def _sample_systematically(shares: FloatArray, count: int) -> tuple[IntArray, FloatArray]:
    """Return the distinct indices at `count` equally spaced quantiles, and their shares; or all, if they are fewer."""
    if shares.size <= count:
        return np.arange(shares.size), shares
    indices, counts = np.unique(shares.cumsum().searchsorted((np.arange(count) + 0.5) / count), return_counts=True)
    return indices, counts / count


def _summarize_by_item(log: SalesLog, feature: Feature) -> list[Any]:
    """Return each logged item's mean number or last level."""
    items, item_count = log.offers.items, len(log.names or ())
    if not item_count:
        return []
    if feature.levels is None:
        totals = np.bincount(items, feature.read_numbers(log.rows), item_count)
        return (totals / np.bincount(items, minlength=item_count).clip(1)).tolist()
    last_entries = np.zeros(item_count, np.int64)
    last_entries[items] = np.arange(items.size)
    return _read_cells(feature, log.rows.select_rows(last_entries))
