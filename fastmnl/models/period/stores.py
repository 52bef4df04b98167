"""Predict the models of all the stores of a catalog at once."""

from collections.abc import Sequence

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.data.catalog import Catalog
from fastmnl.io.names import Names
from fastmnl.models.period.demand import PeriodDemand
from fastmnl.models.period.parameters import CHAIN
from fastmnl.models.prediction import Prediction


def predict_stores(
    demand: PeriodDemand, catalog: Catalog, store_names: list[str], store_rows: Sequence[IntArray], notes: list[str]
) -> list[Prediction]:
    """Return what `demand` predicts for the rows `store_rows[k]` of each store k. They partition `catalog`."""
    stores = Names(demand.state.store_names).find_indices(store_names)
    if (is_unknown := stores == CHAIN).any():
        name = store_names[is_unknown.argmax()]
        notes.append(f"{is_unknown.sum():,} stores, such as {name!r}, are not in the log and get the chain's model")
    rows = demand._read_rows(catalog)
    rows.stores[np.concatenate(store_rows)] = np.repeat(stores, [*map(len, store_rows)])
    return demand._predict_stores(catalog, rows, stores, store_rows, notes)


def get_usual_customers(demand: PeriodDemand, store_names: list[str]) -> FloatArray:
    """Return each store's mean customers per period of the log. An unknown store gets the mean of the stores."""
    return demand.state.customers[Names(demand.state.store_names).find_indices(store_names)].mean(axis=1)
