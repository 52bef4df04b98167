"""Find the rows of a catalog that a previous plan offered."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InputError
from fastmnl.data.catalog import Catalog, as_catalog
from fastmnl.io.names import ABSENT
from fastmnl.io.table_types import is_table
from fastmnl.optimization.constraints.named import resolve_rows
from fastmnl.optimization.result import Assortment
from fastmnl.optimization.stability.arguments import Stability, check_stability_type, is_mask


def resolve_stability(catalog: Catalog, stability: Any) -> tuple[Stability, list[str]]:
    """Return `stability` with the rows of its previous plan, and the names of its items that `catalog` lacks."""
    previous: Any = check_stability_type(stability).previous
    missing_names: list[str] = []
    if previous is None:
        rows: Any = replace(catalog, excluded=None).find_current_items()
    elif isinstance(previous, Assortment):
        rows = np.asarray(previous.items)
        # In a price ladder, only the row indices tell an item's rows apart.
        has_same_rows = (rows < len(catalog)).all() and catalog.get_names_at(rows) == previous.names
        if previous.names and not has_same_rows:
            rows, missing_names = _match_names(catalog, previous.names)
    elif is_table(previous) and not (isinstance(previous, str) and catalog.find_rows([previous])[0] != ABSENT):
        plan = as_catalog(previous, ladder=True)
        rows, missing_names = _match_names(catalog, plan.get_names_at(np.flatnonzero(plan.find_current_items())))
    else:
        rows = (
            catalog.align_values(previous, "previous")
            if is_mask(previous)
            else resolve_rows(catalog, previous, "previous")
        )
    return replace(stability, previous=rows), missing_names


def _match_names(catalog: Catalog, names: list[str]) -> tuple[IntArray, list[str]]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"the previous plan lists {repeated[0]!r} more than once, but must be a single assortment")
    rows = catalog.find_rows(names)
    if names and (rows == ABSENT).all():
        raise InputError(f"no item of the previous plan, such as {names[0]!r}, is in {catalog.table.source}")
    missing_names = [name for name, row in zip(names, rows, strict=True) if row == ABSENT]
    return resolve_rows(catalog, catalog.get_names_at(rows[rows != ABSENT]), "previous"), missing_names
