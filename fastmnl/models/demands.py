"""A fitted demand for each category or store."""

import io
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastmnl._utils.errors import InputError
from fastmnl._utils.files import PathLike
from fastmnl._utils.keyed_results import KeyedResults, concatenate_columns
from fastmnl._utils.results import Columns
from fastmnl.io.state.archive import load_state, read_state_kind, save_state
from fastmnl.models.demand import Demand
lazy from fastmnl.data.catalog import Catalog, read_catalog
lazy from fastmnl.data.categories import FITTED_BY, get_single_key, match_keys
lazy from fastmnl.data.row_view import RowView

KIND = "demand per category"
_FORMAT_VERSION = 1


class Demands(KeyedResults[Demand]):
    """The result of `fit_demands`: a read-only mapping from each category, as text, to its `Demand`.

    Attributes
    ----------
    by : the name of the column with the categories.
    failures : the error message of each category that has no demand.
    catalog : the fitted catalogs of all categories as one `Catalog`, or None if none were fitted. It is not saved.

    Examples
    --------
    >>> sales = {"kind": ["tea", "jam"], "day": [1, 1], "item": ["Assam", "Plum"], "units": [2, 5]}
    >>> fastmnl.fit_demands(sales, "kind", no_purchase_share=0.5).save("demands.npz")
    >>> fastmnl.Demands.load("demands.npz")
    Demands(by='kind', 2 succeeded, 0 failed)
    """

    def __init__(
        self,
        by: str,
        results: Mapping[str, Demand],
        failures: Mapping[str, str],
        catalogs: Mapping[str, Catalog] | None = None,
    ) -> None:
        super().__init__(by, results, failures)
        self._catalogs = catalogs or {}

    @property
    def catalog(self) -> Catalog | None:
        """The fitted catalogs of all categories, for `optimize_categories`."""
        if not self._catalogs:
            return None
        catalog = read_catalog(self._export_catalogs(as_written=False), ladder=True, summary_rows="keep")
        return replace(catalog, rows=RowView(catalog.table, next(iter(self._catalogs.values())).rows.roles))

    def _export_catalogs(self, *, as_written: bool) -> Columns:
        tables = {key: catalog.to_dict(as_written=as_written) for key, catalog in self._catalogs.items()}
        columns = concatenate_columns(self.by, tables)
        return columns | {FITTED_BY: [self.by] * len(columns[self.by])}

    def save(self, path: PathLike) -> None:
        """Write all demands and failures atomically to one file of arrays and JSON at `path`."""
        arrays = {}
        for index, demand in enumerate(self.values()):
            # Each is a whole state file, with its own format version.
            file: Any = io.BytesIO()
            demand.save(file)
            arrays[f"demand_{index}"] = np.frombuffer(file.getbuffer(), np.uint8)
        save_state(path, KIND, _FORMAT_VERSION, {"by": self.by, "keys": [*self], "failures": self.failures}, arrays)

    @staticmethod
    def load(path: PathLike) -> Demands:
        """Load the file that `save` wrote to `path`. It contains no pickle, so loading it executes no code."""
        with load_state(path, KIND, _FORMAT_VERSION) as (fields, arrays):
            files: list[Any] = [io.BytesIO(arrays[f"demand_{index}"].tobytes()) for index in range(len(arrays))]
            demands = dict(zip(fields["keys"], map(Demand.load, files), strict=True))
            return Demands(fields["by"], demands, fields["failures"])


def load_demand(path: PathLike, catalog: Catalog) -> Demand:
    """Load a `Demand`, or from saved `Demands` that of the only category in `catalog`."""
    if read_state_kind(path) != KIND:
        return Demand.load(path)
    demands = Demands.load(path)
    key = get_single_key(catalog, demands.by, str(path))
    if not (matched := match_keys([key], demands)):
        reason = match_keys([key], demands.failures).get(key, "it is not in the log")
        raise InputError(f"{path} has no demand for {demands.by} {key}: {reason}")
    return matched[key]
