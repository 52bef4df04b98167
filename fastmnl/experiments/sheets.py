"""Run an experiment through tables: export the offers, and import them with their purchase counts."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_option
from fastmnl._utils.results import Columns
from fastmnl._utils.typing import ColumnNames, TableSource
from fastmnl.data.ingestion_log import IngestionLog, Told, summarize_ingestion
from fastmnl.data.logs.reader import as_log
from fastmnl.data.result_columns import (
    Observations,
    find_named_columns,
    reject_count_columns,
    reject_status_columns,
    try_read_counts,
)
from fastmnl.data.sales_log import NO_PURCHASE, SalesLog
from fastmnl.data.schema import SchemaSource
from fastmnl.experiments.experiment import Experiment
from fastmnl.experiments.sheet_ingestion import ingest_records, retract_records
from fastmnl.experiments.sheet_labels import format_label, reject_running_totals
from fastmnl.experiments.sheet_records import build_records, list_contents
from fastmnl.io import columns
from fastmnl.io.columns import Column, as_column_names
from fastmnl.io.names import Names
from fastmnl.io.table import GroupIndex, Table

_KNOWN_COLUMNS = (Column(("planned",)), columns.SITUATION, columns.CUSTOMERS, columns.PERSON, columns.STORE)


def ask_sheet(experiment: Experiment) -> Columns:
    """Return the outstanding offers as a table, each with a unique label, as `ask()` returns them.

    Make each offer to about the planned number of customers. Then fill in the purchases column: the purchase count of
    each item, and the no-purchase count on the row (no purchase).

    Parameters
    ----------
    experiment : any experiment.

    Returns
    -------
    The columns offer, item, planned and an empty purchases column, which any data frame constructor accepts.

    Examples
    --------
    >>> fastmnl.ask_sheet(fastmnl.Experiment([9], 1, 100, "equal", names=["Mug"]))
    {'offer': ['S1-1', 'S1-1'], 'item': ['Mug', '(no purchase)'], 'planned': [100, 100], 'purchases': [None, None]}
    """
    sheet: dict[str, list[Any]] = {"offer": [], "item": [], "planned": []}
    for offer in get_labeled_offers(experiment):
        rows = [*offer["items"], NO_PURCHASE]
        sheet["offer"] += [offer["offer"]] * len(rows)
        sheet["item"] += rows
        sheet["planned"] += [offer["customers"]] * len(rows)
    return sheet | {"purchases": [None] * len(sheet["item"])}


def get_labeled_offers(experiment: Experiment) -> list[dict[str, Any]]:
    """Return the label, item names and customer count of each outstanding offer."""
    names = _get_item_names(experiment)
    plan = experiment.ask()
    # The revision increases whenever the offers may have changed, so labels are unique.
    revision = experiment._rounds.revision
    return [
        {"offer": format_label(revision, index), "items": names.get_names(offer.items), "customers": offer.customers}
        for index, offer in enumerate(plan)
    ]


def tell_sheet(
    experiment: Experiment,
    sheet: SalesLog | TableSource,
    *,
    add: bool = False,
    correct: bool = False,
    count_column: str | None = None,
    ignore_columns: ColumnNames | None = None,
    schema: SchemaSource = None,
) -> Told:
    """Record a completed sheet, or any log with no-purchase counts. It is idempotent: an offer is counted once.

    Each offer is credited to the round that planned it, which its label or else its items identify.

    Parameters
    ----------
    experiment : any experiment. Its `metadata` stores the ingestion log.
    sheet : a `SalesLog`, or any input of `read_log`. Blank offers can be reported later.
    add : whether to count the whole table as new, although its labels were reported with other counts.
    correct : whether these counts replace different counts that were reported under the same labels, as running
        totals do.
    count_column : the column of how many times each offer had exactly these results, in a frequency table.
    ignore_columns : columns that look like a count or a status, but do not affect the results.
    schema : as for `read_log`.

    Returns
    -------
    A `Told`: the number of offers counted, and the number skipped as duplicates.

    Examples
    --------
    >>> experiment = fastmnl.Experiment([9], 1, 100, "equal", names=["Mug"])
    >>> sheet = fastmnl.ask_sheet(experiment) | {"purchases": [20, 80]}
    >>> fastmnl.tell_sheet(experiment, sheet), fastmnl.tell_sheet(experiment, sheet)
    (Told(counted=1, told_before=0), Told(counted=0, told_before=1))
    >>> fastmnl.tell_sheet(experiment, sheet | {"purchases": [20, 70]}, correct=True), experiment.customers
    (Told(counted=1, told_before=0), 90)
    """
    log = as_log(sheet, schema, ignore_columns)
    _check_extra_columns(log, [*as_column_names(count_column), *as_column_names(ignore_columns)])
    if count_column is not None:
        log = _apply_frequencies(log, count_column)
    if not add:
        reject_running_totals(log)
    records = build_records(log, _get_item_names(experiment), experiment.metadata, add=add)
    if not (log.counts_no_purchases or log.no_purchases.any()):
        raise TableError(f"{log.source} has no no-purchase counts; add rows {NO_PURCHASE} or a column customers")
    is_new = ingest_records(experiment._rounds, experiment.metadata, records, log, add=add, correct=correct)
    return summarize_ingestion(np.append(is_new, False)[records.record_of_offer], log.notes, log.dropped_rows)


def _get_entry_table(log: SalesLog) -> Table:
    """Return the source table of a log that lists its offers, with one row per entry."""
    rows = log.rows.get_table_rows()
    return log.rows.table if rows is None else log.rows.table.select_rows(rows)


def _check_extra_columns(log: SalesLog, assigned_names: list[str]) -> None:
    """Raise if a column without a role may be a count or a status. `read_log` assigns those of a transaction log."""
    if log.by_period or not log.purchases.size:
        return
    table = _get_entry_table(log)
    assigned = find_named_columns(table, assigned_names)
    assigned += [index for index, name in enumerate(table.column_names) if name in table.ignored_names]
    assigned += [
        index
        for column in (*_KNOWN_COLUMNS, *log.rows.roles.values())
        for index in column.find_indices(table.column_names)
    ]
    unassigned = [index for index in range(len(table.column_names)) if index not in assigned]
    reject_status_columns(table, unassigned, log.purchases)

    _, first_rows, codes = np.unique(log.offer_of_entry, return_index=True, return_inverse=True)
    offers = GroupIndex(codes, first_rows)
    entry_columns: list[int] = []
    offer_columns: list[int] = []
    for index in unassigned:
        counts = try_read_counts(table, index)
        if counts is None or not any(
            np.array_equal(counts, used) for used in (log.purchases, log.customers[log.offer_of_entry])
        ):
            is_per_offer = counts is None or offers.matches_first_row(counts).all()
            (offer_columns if is_per_offer else entry_columns).append(index)
    reject_count_columns(table, entry_columns, None, "chosen_column")
    observations = None
    if log.customers.max() == 1:
        # A sum of pseudorandom numbers, one per item, identifies a set.
        hashes = np.random.default_rng(0).integers(2**32, size=log.offers.items.max() + 1)[log.offers.items]
        observations = Observations(offers.sum_by_group(hashes), offers.sum_by_group(hashes * log.purchases))
    reject_count_columns(table.select_rows(first_rows), offer_columns, observations, "count_column")


def _apply_frequencies(log: SalesLog, count_column: str) -> SalesLog:
    """Multiply the results of each offer by its value in `count_column`."""
    if log.by_period:
        raise TableError(f"{log.source} is a transaction log, so name its counts with {format_option('chosen_column')}")
    table = _get_entry_table(log)
    (index,) = find_named_columns(table, count_column)
    counts = table.read_counts(index)
    frequencies = np.ones(log.offers.offer_count, np.int64)
    frequencies[log.offer_of_entry] = counts
    table.check_cells(counts == frequencies[log.offer_of_entry], index, "differs from another row of its offer")
    return replace(log, purchases=log.purchases * counts, no_purchases=log.no_purchases * frequencies)


def untell_sheet(
    experiment: Experiment, sheet: SalesLog | TableSource | None = None, *, schema: SchemaSource = None
) -> int:
    """Retract reports that `tell_sheet` counted. The experiment resumes if they had finished it.

    It replans at the next ask, unless the same reports are told again first.

    Parameters
    ----------
    experiment : any experiment.
    sheet : the offers to retract, identified by label. By default, those of the last reported table.
    schema : as for `read_log`.

    Returns
    -------
    The number of offers retracted.

    Examples
    --------
    >>> experiment = fastmnl.Experiment([9], 1, 100, "equal", names=["Mug"])
    >>> told = fastmnl.tell_sheet(experiment, fastmnl.ask_sheet(experiment) | {"purchases": [20, 800]})
    >>> fastmnl.untell_sheet(experiment), experiment.customers, experiment.done
    (1, 0, False)
    """
    labels = None
    if sheet is not None:
        labels = build_records(as_log(sheet, schema), _get_item_names(experiment), experiment.metadata).labels
    return retract_records(experiment._rounds, experiment.metadata, labels)


def has_unreported_results(experiment: Experiment, sheet: TableSource) -> bool:
    """Return whether `sheet` has counts that `experiment` has not recorded."""
    log = as_log(sheet)
    records = build_records(log, _get_item_names(experiment), experiment.metadata)
    contents = list_contents(records.reports)
    return bool(
        IngestionLog(experiment.metadata).find_new_records(records.labels, contents, log.source, add=False).any()
    )


def _get_item_names(experiment: Experiment) -> Names:
    """Return the item names, or the indices as names if the experiment has none."""
    return experiment._state.names or Names(range(experiment._state.item_count))
