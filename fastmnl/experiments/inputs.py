"""Read the items, true model and historical sales of an experiment or a market from arrays or tables."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.typing import TableSource
from fastmnl.data.series import align_series, align_to_names, get_label_names, get_labels
from fastmnl.estimation.item_weights.api import WeightFit
from fastmnl.estimation.item_weights.sufficient_statistics import SufficientStatistics, compute_sufficient_statistics
from fastmnl.experiments.item_names import check_names, resolve_indices
from fastmnl.io.names import Names, contains_names
from fastmnl.io.table_types import is_table
from fastmnl.models.base import ChoiceModel
from fastmnl.optimization.adapter import adapt_model, align_model, is_model, match_model
from fastmnl.optimization.weights import check_weights

# The table readers are imported lazily, because they would dominate the import time.
lazy from fastmnl.data.catalog import Catalog, as_catalog
lazy from fastmnl.data.logs.reader import as_log

type TrueModel = ArrayLike | ChoiceModel | TableSource | None
"""Preference weights, a choice model, a demand, or None for the weights in the catalog."""


class ItemSet(NamedTuple):
    """Validated item data, in arrays that the caller does not share."""

    revenues: FloatArray
    available: BoolArray
    names: Names | None
    catalog: Catalog | None
    """The source table, whose other columns options may name."""
    series: Any = None
    """The revenues, if they were given as a pandas Series."""

    @property
    def keys(self) -> Names | None:
        """The names, or else the labels of the Series."""
        return self.names or get_label_names(self.series)

    def align_values(self, values: Any, argument: str) -> Any:
        """Return a pandas Series in the order of the items, and anything else unchanged."""
        if self.catalog is not None:
            return self.catalog.align_values(values, argument)
        if self.series is None and self.names is not None and get_labels(values) is not None:
            return align_to_names(list(self.names), values, argument)
        return align_series(self.series, values, argument)


def read_items(source: Any, names: Iterable[Any] | None = None) -> ItemSet:
    """Read the items from a catalog or from an array of revenues."""
    if not is_table(source):
        revenues = checks.check_finite("revenues", source).copy()
        series = None if get_labels(source) is None else source
        return ItemSet(revenues, np.ones(revenues.size, np.bool_), check_names(names, revenues.size), None, series)

    if names is not None:
        raise InputTypeError("names is given, but the catalog already has names")
    catalog = as_catalog(source)
    return ItemSet(catalog.revenues, catalog.available.copy(), Names(catalog.names), catalog)


def read_market(source: Any, demand: Any, names: Iterable[Any] | None = None) -> tuple[ItemSet, Any]:
    """Return the items and their true model: a validated array of weights for an MNL, and otherwise a `ChoiceModel`."""
    if is_table(source):
        catalog, model, *_ = match_model(source, demand)
        items, weights = read_items(catalog, names), model.export_weights()
    elif demand is None:
        raise InputTypeError("weights must be given, unless the first argument is a catalog with weights")
    else:
        items = read_items(source, names)
        if not is_model(demand):
            weights = items.align_values(demand, "weights")
        elif items.names is None:
            weights = adapt_model(demand, revenues=source).export_weights()
        else:
            weights = align_model(adapt_model(demand), list(items.names), "names").export_weights()
    if not is_model(weights):
        weights = check_weights(weights).copy()
        checks.check_same_length("weights", weights.size, "revenues", items.revenues.size)
    return items, weights


def read_available(available: Any, items: ItemSet) -> BoolArray:
    """Return the availability mask from a mask or from the names of the available items. None allows all."""
    item_count = items.revenues.size
    if available is None:
        return np.ones(item_count, np.bool_)
    if contains_names(available):
        return np.isin(np.arange(item_count), resolve_indices("available", available, items.names, item_count))
    mask = checks.check_mask("available", items.align_values(available, "available"))
    checks.check_same_length("available", mask.size, "revenues", item_count)
    return mask


def read_past_sales(past_sales: Any, names: Names | None, item_count: int) -> SufficientStatistics:
    """Return the sufficient statistics of a log, matched by name, or of a result of `fit_weights`."""
    if isinstance(past_sales, WeightFit):
        checks.check_same_length("past_sales", past_sales.weights.size, "revenues", item_count)
        sales = past_sales.sales
    elif is_table(past_sales):
        log = as_log(past_sales)
        offers, purchases = log.reindex_items(names or Names(range(item_count)))
        statistics = compute_sufficient_statistics(offers, purchases, log.no_purchases, item_count)
        sales = statistics if log.no_purchases.any() else None
    else:
        raise InputTypeError(f"past_sales must be a log or a result of fit_weights, not a {type(past_sales).__name__}")
    if sales is None:
        raise InputError("past_sales holds only buyers, but an experiment needs no-purchase counts too")
    return sales
