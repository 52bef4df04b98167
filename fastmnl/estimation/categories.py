"""Fit a separate demand to each category or store of one log: `fit_demands`."""

import inspect
import os
from functools import partial
from typing import Any

from fastmnl._utils.blas_limit import limit_blas_threads
from fastmnl._utils.errors import InputError, InputTypeError, warn_caller
from fastmnl._utils.executors import AnyExecutor, TaskProgress, map_tasks
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import ColumnNames, TableSource
from fastmnl.data.catalog import Catalog, as_catalog
from fastmnl.data.categories import LogParts, match_keys, split_catalog, split_log
from fastmnl.data.logs.reader import parse_log
from fastmnl.data.schema import Schema, SchemaSource, merge_schema
from fastmnl.estimation.api import fit_demand
from fastmnl.io.table import Table
from fastmnl.models.demand import Demand
from fastmnl.models.demands import Demands
lazy from fastmnl.estimation.nested.demand import find_nests


def fit_demands(
    source: TableSource | LogParts,
    by: str = "category",
    features: ColumnNames | None = None,
    *,
    catalog: TableSource | None = None,
    per_item: bool = False,
    schema: SchemaSource = None,
    footfall: TableSource | None = None,
    executor: AnyExecutor | None = None,
    threads: int | None = None,
    progress: TaskProgress = None,
    **options: object,
) -> Demands:
    """Fit a demand to each category of a log, which is read once. A category that fails does not stop the others.

    Each demand is that of `fit_demand` on the rows that `where` selects. `executor` and `threads` do not change it.

    Parameters
    ----------
    source : any source for `read_log`.
    by : the column whose values are fitted separately, such as the category or the store.
    features : as for `fit_demand`.
    catalog : a catalog with the column `by`, to which the fits are added as the result's `catalog`.
    per_item : whether to build that catalog from the items in the log, as a fit without features does anyway.
    schema : a `Schema` with the arguments for `read_log`, or the path of a saved one.
    footfall : as for `read_log`. It is read for each category, so workers must be able to open a path.
    executor : a `concurrent.futures.Executor` or a Dask `Client`, to run the fits on instead of threads.
    threads : the maximum number of threads, by default one per core.
    progress : True for a progress bar on a terminal, or a callback `progress(finished_count, category_count)`.
    options : the other keyword arguments of `fit_demand`.

    Returns
    -------
    `Demands`. Each failure is also a warning. If every category fails, the first error is raised instead.

    Examples
    --------
    >>> sales = {"kind": ["tea", "jam"], "day": [1, 1], "item": ["Assam", "Plum"], "units": [2, 5], "customers": [10]*2}
    >>> demands = fastmnl.fit_demands(sales, "kind")
    >>> demands["tea"].estimates.round(2), demands.failures
    (array([0.25]), {})
    """
    if unknown := options.keys() - inspect.signature(fit_demand).parameters:
        raise InputTypeError(f"fit_demand has no keyword {min(unknown)!r}; pass the arguments of read_log as schema")
    if catalog is not None and per_item:
        raise InputError(f"give either {format_option('catalog')} or {format_option('per_item')}, not both")
    if hasattr(type(footfall), "read") or (isinstance(footfall, str) and footfall == "-"):
        raise InputError(f"{format_option('footfall')} is a stream, but must be a path or a frame, to read repeatedly")
    if executor is not None and isinstance(footfall, str | os.PathLike):
        footfall = os.path.abspath(footfall)
    if isinstance(source, LogParts):
        log = source
    else:
        log = split_log(source, by, merge_schema(schema, "log"), has_footfall=footfall is not None)
    catalogs = {} if catalog is None else match_keys(log.parts, split_catalog(as_catalog(catalog, ladder=True), by))
    for note in log.notes:
        warn_caller(note)
    fit = partial(_fit_category, options | {"features": features}, footfall, catalog is not None, per_item)
    tasks = {key: (*part, catalogs.get(key)) for key, part in log.parts.items()}
    results = map_tasks(fit, tasks, executor, threads, progress, "Fitting")
    failures = results.report_failures(log.by)
    fitted = {key: items for key, (_, items) in results.values.items() if items is not None}
    return Demands(log.by, {key: demand for key, (demand, _) in results.values.items()}, failures, fitted)


def _fit_category(
    options: dict[str, Any],
    footfall: Any,
    needs_catalog: bool,
    per_item: bool,
    task: tuple[Table, Schema, Catalog | None],
) -> tuple[Demand, Catalog | None]:
    table, schema, catalog = task
    if catalog is not None:
        catalog.table.require_distinct(catalog.rows.require_column("item"))
    elif needs_catalog:
        raise InputError(f"{format_option('catalog')} has no rows for it")
    log, _ = parse_log(table, schema, footfall)
    if catalog is not None and isinstance(options.get("nests"), str):
        options = options | {"nests": find_nests(options["nests"], log, catalog)}
    # The number of BLAS threads differs between workers, and changes the rounding of sums.
    with limit_blas_threads():
        demand = fit_demand(log, **options)
    if catalog is None and not (per_item or demand._is_per_item):
        return demand, None
    return demand, demand.apply(log if catalog is None else catalog)
