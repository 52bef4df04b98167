"""Run a policy through tables (sheets): export the planned pulls, and import their rewards."""

from typing import Unpack

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.errors import InputError
from fastmnl._utils.results import Columns
from fastmnl._utils.typing import TableSource
from fastmnl.data.ingestion_log import Told, summarize_ingestion
from fastmnl.io.raw_table import ReadOptions
from fastmnl.io.table import read_table
from fastmnl.structured.arms import ARM
from fastmnl.structured.ingestion.logs import SheetLogs
from fastmnl.structured.ingestion.pull_log import PullLog
from fastmnl.structured.ingestion.result_tables import PULL, ReadKeywords, read_arm_indices, read_results
from fastmnl.structured.nonstationarity.periods import UNDATED
from fastmnl.structured.policies.base import Policy
from fastmnl.structured.runtime.times import Time, build_time_keywords


def ask_sheet(policy: Policy, count: int = 1, *, time: Time | None = None) -> Columns:
    """Plan a batch of pulls, each with a unique label. They are pending until they are reported.

    Parameters
    ----------
    policy : any policy.
    count : the number of pulls.
    time : as for `Policy.ask`. The labels identify the ask without it, but delays are then measured in sheets.

    Returns
    -------
    The columns pull, arm, and an empty one for the reward. Any data frame can be made from them.

    Examples
    --------
    >>> structured.ask_sheet(structured.DualIndex([[0, 4], [0, 6]], names=["low", "high"]), 2)
    {'pull': ['P1', 'P2'], 'arm': ['low', 'high'], 'reward': [None, None]}
    """
    period = policy._begin_batch(checks.check_count("count", count), time, is_labeled=True)
    tick = float(policy._periods.rows["tick"][period])
    arms = policy.ask(count, **build_time_keywords(time))
    pull_log = PullLog(policy)
    labels = pull_log.issue_labels(arms, tick)
    pull_log.store_sheets()
    names = policy._get_labels()
    return {"pull": labels, "arm": [names[arm] for arm in arms.tolist()], "reward": [None] * len(arms)}


def cancel_sheet(policy: Policy, source: TableSource | None = None) -> int:
    """Cancel the pulls on a sheet that will never be reported. Pulls already reported or canceled are skipped.

    Parameters
    ----------
    policy : any policy.
    source : a path or a frame from `ask_sheet`. By default, every pending pull is canceled.

    Returns
    -------
    The number of canceled pulls.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 4], [0, 6]])
    >>> sheet = structured.ask_sheet(policy, 3)
    >>> structured.cancel_sheet(policy, sheet), structured.cancel_sheet(policy, sheet)
    (3, 0)
    """
    pull_log = PullLog(policy)
    pending = policy.pending
    if source is None:
        policy.cancel(np.arange(pending.size), pending)
    else:
        table = read_table(source, "sheet", [PULL, ARM], ReadOptions())
        labels = table.read_labels(table.require_column(PULL))
        numbers = pull_log.parse_labels(labels.texts)[labels.codes]
        for tick, arms in pull_log.close_pending(numbers, read_arm_indices(table, policy)):
            counts = np.minimum(policy.pending, np.bincount(arms, minlength=pending.size))
            policy._cancel_pulls(
                np.arange(pending.size), counts, UNDATED if tick is None else policy._periods.find_tick(tick)
            )
    pull_log.store_sheets()
    return int((pending - policy.pending).sum())


def tell_sheet(
    policy: Policy, source: TableSource, *, add: bool = False, correct: bool = False, **reading: Unpack[ReadKeywords]
) -> Told:
    """Report a table of rewards idempotently: each pull counts once, in the period of its ask.

    Without labels, a growing table counts once, and so does each date of overlapping exports. A later export of a date
    may add visitors and sales. Running totals, and an overlap without dates, are an error.

    Parameters
    ----------
    policy : any policy. Its `metadata` stores the log of reported rows.
    source : a path or a frame with the columns arm and reward, and optionally pull, count and date, that of the ask.
        Rows with a blank reward are skipped. Or one with the columns arm, visitors and conversions, where the other
        visitors pay 0.
    add : whether to count the table as new, even if it or its labels were reported before.
    correct : whether these rewards replace different ones that were reported for the same pulls or dates.
    **reading : `schema`, `where`, `decimal`, `sheet` and `encoding`, as for `read_catalog`.
        `count_column`, `visitors_column` and `conversions_column` name those columns. Another column that looks like a
        count or a status is an error, unless it is in `ignore_columns`.

    Returns
    -------
    A `Told`: the number of rows counted, and the number of duplicates skipped.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 4], [0, 6]], names=["low", "high"])
    >>> sheet = structured.ask_sheet(policy, 2) | {"reward": [4, 0]}
    >>> structured.tell_sheet(policy, sheet), structured.tell_sheet(policy, sheet)
    (Told(counted=2, told_before=0), Told(counted=0, told_before=2))
    >>> structured.tell_sheet(policy, sheet | {"reward": [4, 6]}, correct=True), policy.best_name
    (Told(counted=1, told_before=1), 'high')
    """
    results = read_results(policy, source, rejects_unassigned=True, **reading)
    logs = SheetLogs(policy)
    is_new = logs.record_results(results, add=add, correct=correct)
    logs.commit()
    notes = results.notes
    if unchecked_count := logs.pulls.unchecked_count:
        notes = [
            *notes,
            f"skipped {unchecked_count:,} rows of old sheets as duplicates, without comparing their rewards",
        ]
    return summarize_ingestion(is_new, notes, results.dropped_rows)


def untell_sheet(policy: Policy, source: TableSource | None = None, **reading: Unpack[ReadKeywords]) -> int:
    """Retract results that `tell_sheet` counted. They can then be reported again.

    Parameters
    ----------
    policy : any policy.
    source : the results to retract, matched by label or else as a whole table. By default, the last table reported.
    **reading : as for `tell_sheet`.

    Returns
    -------
    The number of retracted rows.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 4], [0, 6]], names=["low", "high"])
    >>> told = structured.tell_sheet(policy, {"arm": ["low", "low"], "reward": [4, 0], "count": [300, 70]})
    >>> structured.untell_sheet(policy), policy.pulls
    (2, array([0, 0]))
    """
    if source is None and reading:
        raise InputError(f"source is None, but is required with {', '.join(reading)}")
    logs = SheetLogs(policy)
    count = (
        logs.retract_last_file() if source is None else logs.retract_results(read_results(policy, source, **reading))
    )
    logs.commit()
    return count


def has_unreported_results(policy: Policy, source: TableSource) -> bool:
    """Return whether `source` has rewards that were not reported to `policy`."""
    return bool(SheetLogs(policy).record_results(read_results(policy, source), is_dry_run=True).any())
