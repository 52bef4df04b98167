"""Match a catalog and a plan that have a row per store and item."""

from typing import Any

import numpy as np

from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_count
from fastmnl.data.catalog import Catalog
from fastmnl.evaluation.outcomes import Comparison, build_outcome, get_base_margins
from fastmnl.evaluation.scenarios import Scenario, parse_table, resolve_unlisted_items
from fastmnl.evaluation.uncertainty import GainEstimate
from fastmnl.io import columns
from fastmnl.io.names import ABSENT
from fastmnl.io.table import find_codes
from fastmnl.models.matching import CatalogModel
from fastmnl.optimization.adapter import is_demand, is_period_demand, match_model
from fastmnl.optimization.stores.inputs import Layout
from fastmnl.optimization.stores.models import _has_store_models, _match_stores, read_customers
lazy from fastmnl.models.period.stores import predict_stores


class StoreScenarios:
    """The current and the proposed scenario of a chain, and the traffic of its stores."""

    def __init__(self, catalog: Catalog, demand: Any, proposal: Any, current: Any, unlisted: str | None) -> None:
        self.catalog, self.layout, self.notes = catalog, Layout(catalog, is_aligned=False), list[str]()
        self._stores = catalog.table.require_labels(catalog.table.require_column(columns.STORE))
        self._items = catalog.table.require_labels(catalog.rows.require_column("item"))
        customers, self.period_days = read_customers(self.layout, demand, self.notes)
        self._customers, self._store_rows = customers.tolist(), self.layout.list_store_rows()
        self.baseline = Scenario(catalog.find_current_items())
        if current is not None:
            self.baseline = self._parse_plan(current, "current", "delist")
        self.proposed = self._parse_plan(proposal, "proposal", unlisted)
        self._margins, self.is_profit = get_base_margins(catalog, [self.baseline, self.proposed])

    def _parse_plan(self, plan: Any, parameter_name: str, unlisted: str | None) -> Scenario:
        """A store that `plan` does not list, such as one whose optimization failed, keeps its baseline."""
        catalog = self.catalog
        if not isinstance(plan, Catalog) or (position := plan.table.find_column(columns.STORE)) is None:
            raise InputError(
                f"{catalog.table.source} has a row per store and item, so the {parameter_name} must be a result of "
                "optimize_stores, or a table with the columns store and item"
            )
        if is_store_plan(plan) and "category" in plan.table.column_names:
            index = plan.table.column_names.index("category")
            if (count := plan.table.read_labels(index).count) > 1:
                raise InputError(f"the {parameter_name} has {count:,} categories; pass the rows of one at a time")
        labels = plan.table.require_labels(position)
        stores = find_codes(self._stores, labels.get_names())[labels.codes]
        plan.table.check_cells(stores != ABSENT, position, f"is not a store of {catalog.table.source}")
        items = plan.find_indices(self._items.get_names())
        keys = self._stores.codes.astype(np.int64) * self._items.count + self._items.codes
        order, plan_keys = keys.argsort(), stores.astype(np.int64) * self._items.count + items
        rows = order[keys.searchsorted(plan_keys, sorter=order).clip(max=keys.size - 1)]
        scenario = parse_table(catalog, plan, np.where((items != ABSENT) & (keys[rows] == plan_keys), rows, ABSENT))

        is_planned = np.bincount(stores, minlength=self._stores.count) > 0
        is_fixed = ~is_planned[self._stores.codes]
        if is_fixed.any():
            name = self.layout.store_names[is_planned.argmin()]
            subject = format_count(int((~is_planned).sum()), "store")
            self.notes.append(f"the {parameter_name} omits {subject}, such as {name!r}; these are unchanged")
        baseline = self.baseline
        scenario = resolve_unlisted_items(
            catalog, scenario, baseline._replace(offered=baseline.offered & ~is_fixed), unlisted
        )
        return scenario.keep_items(baseline, baseline.offered & is_fixed)

    def compare(self, demand: Any) -> list[GainEstimate]:
        """Return one estimate for all the stores if they share a fitted `demand`, and otherwise one per store."""
        catalog, store_rows = self.catalog, self._store_rows
        if _has_store_models(demand):
            predictions = predict_stores(demand, catalog, self.layout.store_names, store_rows, self.notes)
            matches = [
                CatalogModel(catalog.select_rows(rows), prediction.model, demand, prediction.price_response)
                for rows, prediction in zip(store_rows, predictions, strict=True)
            ]
        else:
            matches = _match_stores(catalog, self.layout, demand, self.notes)
        store_notes: list[list[str]] = [[] for _ in matches]
        estimates = list(map(self._compare_store, range(len(matches)), matches, store_notes, strict=True))
        # A column counts if it has an effect in any store.
        self.notes += [note for note in store_notes[0] if all(note in notes for notes in store_notes)]
        if not is_demand(demand):
            return estimates
        comparisons = [
            estimate.comparisons[0]._replace(item_indices=self._items.codes[rows].astype(np.int64))
            for estimate, rows in zip(estimates, store_rows, strict=True)
        ]
        pooled = catalog.select_rows(self._items.find_first_rows())
        if is_period_demand(demand):
            pooled = pooled.with_columns({}, replaced=columns.STORE.column_names)
        return [GainEstimate(match_model(pooled, demand), comparisons)]

    def rebuild_estimate(self, index: int, estimate: GainEstimate, demand: Any) -> GainEstimate:
        """Return `estimate`, which is element `index` of `compare`, under another `demand`."""
        if len(estimate.comparisons) == len(self._store_rows):
            return self.compare(demand)[0]
        return self._compare_store(index, match_model(estimate.pooled.catalog, demand), [])

    def _compare_store(self, store: int, matched: CatalogModel, notes: list[str]) -> GainEstimate:
        rows = self._store_rows[store]
        before, after = (
            build_outcome(matched, scenario.select_rows(rows), self._margins[rows], notes)
            for scenario in (self.baseline, self.proposed)
        )
        return GainEstimate(matched, [Comparison(matched, before, after, np.arange(rows.size), self._customers[store])])


def is_store_plan(plan: Any) -> bool:
    """Return whether `plan` is the table of a `StorePlan`."""
    return isinstance(plan, Catalog) and {"store", "expected_units"} <= {*plan.table.column_names}
