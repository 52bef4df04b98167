"""Read a table of bandit results: a reward per row, or visitors and conversions per row."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.diagnostics import sum_dropped_rows
from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import ColumnNames, TableSource
from fastmnl.data.ingestion_log import EmptySheetError
from fastmnl.data.logs.dates import DateOptions, read_periods
from fastmnl.data.result_columns import Observations, find_named_columns, reject_count_columns, reject_status_columns
from fastmnl.data.schema import SchemaSource, get_read_options, mark_ignored_columns, merge_schema
from fastmnl.io.arrow import ArrowArray, factorize_array
from fastmnl.io.casting import Labels
from fastmnl.io.columns import Column
from fastmnl.io.filters import RowFilter, filter_table, find_filtered_columns
from fastmnl.io.names import ABSENT, Names
from fastmnl.io.table import Table, read_table
from fastmnl.structured.arms import ARM
from fastmnl.structured.policies.base import Policy
from fastmnl.structured.runtime.times import Times, parse_times

PULL = Column(("pull",))
_REWARD = Column(("reward",))
_DATE = Column(("ask_time", "ask_date", "visit_date", "date", "day", "timestamp", "datetime"))
_COUNT = Column(("count",), "count_column")
_VISITORS = Column(("visitors", "visits", "users", "sessions", "impressions", "trials"), "visitors_column")
_CONVERSIONS = Column(("conversions", "purchases", "orders", "successes"), "conversions_column")


class ReadKeywords(TypedDict, total=False):
    """The reading options of `tell_sheet` and `untell_sheet`."""

    schema: SchemaSource
    count_column: str | None
    visitors_column: str | None
    conversions_column: str | None
    where: RowFilter
    ignore_columns: ColumnNames | None
    decimal: str | None
    sheet: str | None
    encoding: str | None


class RowDates(NamedTuple):
    """The dates of the asks of a table's rows."""

    days: FloatArray
    timestamps: FloatArray
    """These order the rows within a day. They are all equal if the column has no times of day."""
    names: dict[float, str]
    is_calendar: bool
    is_ambiguous: bool
    """Whether the order of day and month was guessed. The days then identify repeated rows, but no periods."""

    def to_times(self, days: ArrayLike) -> Times | None:
        return None if self.is_ambiguous else Times(np.array(days, float), self.is_calendar, float(self.is_calendar))


@dataclass(frozen=True)
class ResultRows:
    source: str
    labels: ArrowArray | None
    """Each row's distinct label."""
    columns: list[NDArray[Any]]
    """The arms, rewards and counts, then any counts of non-converting visitors."""
    dates: RowDates | None
    has_totals: bool
    """Whether a row may stand for several pulls."""
    notes: list[str]
    dropped_rows: dict[str, int]

    @cached_property
    def contents(self) -> list[tuple[Any, ...]]:
        """The rows of `columns`, as the ingestion log hashes them."""
        return list(zip(*(values.tolist() for values in self.columns), strict=True))

    def factorize_contents(self) -> tuple[IntArray, FloatArray]:
        """Return each row's code, and the distinct rows in the layout of `stack_contents`."""
        rows = np.zeros((self.columns[0].size, 4))
        # Addition turns -0.0 into 0.0, so that equal rows have equal bytes.
        rows[:, : len(self.columns)] += np.column_stack(self.columns)
        keys = pa.Array.from_buffers(pa.binary(rows[0].nbytes), len(rows), [None, pa.py_buffer(rows)])
        labels = Labels(*factorize_array(keys))
        return labels.codes, rows[labels.find_first_rows()]


def read_results(
    policy: Policy,
    source: TableSource,
    *,
    rejects_unassigned: bool = False,
    schema: SchemaSource = None,
    **reading: Any,
) -> ResultRows:
    """Read the rows that have results. With `rejects_unassigned`, an unused count or status column is an error."""
    settings = merge_schema(schema, "results", **reading)
    where, visitors_column, conversions_column = settings.where, settings.visitors_column, settings.conversions_column
    conversions_spec = _CONVERSIONS.with_name(conversions_column)
    source_table = read_table(source, "sheet", [ARM], get_read_options(settings), likely=[_REWARD, conversions_spec])
    filtered = filter_table(source_table, where)
    ignored = find_named_columns(filtered, list(mark_ignored_columns(filtered, settings, ()).ignored_names))

    def find_role(column: Column) -> int | None:
        return None if (index := filtered.find_column(column)) in ignored else index

    arm, pull, reward = filtered.require_column(ARM), find_role(PULL), find_role(_REWARD)
    count = find_role(_COUNT.with_name(settings.count_column))
    visitors, conversions = None, None
    if count is None or reward is None or visitors_column or conversions_column:
        visitors, conversions = find_role(_VISITORS.with_name(visitors_column)), find_role(conversions_spec)
    if visitors is None or conversions is None:
        visitors, conversions = None, None
    else:
        count = None
    result_column = reward if conversions is None else conversions
    if result_column is None or (conversions is None and (visitors_column or conversions_column)):
        raise TableError(
            f"{filtered.source} needs a column 'reward', or both 'visitors' and 'conversions' "
            f"(it has: {', '.join(filtered.column_names)[:300]}); "
            f"name those with {format_option('visitors_column')} and {format_option('conversions_column')}"
        )
    table = filtered.filter_rows(~filtered.find_blanks(result_column))
    if not len(table):
        raise EmptySheetError(f"{table.source} has no results in column {table.column_names[result_column]!r}")

    arms = read_arm_indices(table, policy)
    table.check_cells(arms != ABSENT, arm, "is not an arm of the test")
    if reward is None or table.find_blanks(reward).all():
        rewards = _get_conversion_rewards(table, policy, arms)
    else:
        rewards = table.read_numbers(reward)
        table.check_cells(
            policy._parser.is_valid_reward(arms, rewards), reward, "is not a reward that this arm can pay"
        )
    notes = []
    if visitors is None or conversions is None:
        counts = [np.ones(len(table), np.int64) if count is None else table.read_counts(count)]
    else:
        counts = _read_conversion_counts(table, policy, arms, visitors, conversions)
        notes.append(f"counted {table.column_names[conversions]!r} as sales out of {table.column_names[visitors]!r}")
    if pull is not None:
        table.require_distinct(pull)

    if rejects_unassigned:
        assigned = {arm, pull, reward, count, visitors, conversions, *ignored, *find_filtered_columns(table, where)}
        unassigned = [index for index in range(len(table.column_names)) if index not in assigned]
        reject_status_columns(table, unassigned, rewards)
        if visitors is not None:
            reject_count_columns(table, unassigned, None, "visitors_column", "conversions_column")
        else:
            observations = Observations(arms, rewards) if pull is None and (counts[0] == 1).all() else None
            reject_count_columns(table, unassigned, observations, "count_column")
    dropped_rows = {"filtered out": len(source_table) - len(filtered), "no result": len(filtered) - len(table)}
    return ResultRows(
        source=table.source,
        labels=None if pull is None else table.read_labels(pull).texts,
        columns=[arms, rewards, *counts],
        dates=_read_dates(table, find_role(_DATE), is_required=pull is None),
        has_totals=count is not None or visitors is not None,
        notes=notes,
        dropped_rows=sum_dropped_rows([dropped_rows]),
    )


def read_arm_indices(table: Table, policy: Policy) -> IntArray:
    """Return the arm index of each row, or ABSENT."""
    names = table.require_labels(table.require_column(ARM))
    return Names(policy._get_labels()).find_indices(names.get_names())[names.codes]


def _read_dates(table: Table, position: int | None, *, is_required: bool) -> RowDates | None:
    """Read a column of dates or day numbers. Return None for any other content, which then has no role."""
    if position is None or table.find_blanks(position).all():
        return None
    try:
        periods = read_periods(table, position, DateOptions())
    except TableError:
        # Without labels, ignoring an invalid date could count a row twice.
        if is_required:
            raise
        return None
    if periods.days is None:
        return None
    days = timestamps = periods.days[periods.codes].astype(float)
    labels = table.read_labels(position)
    with suppress(InputError):
        if table.is_numeric(position):
            timestamps = table.read_numbers(position)
        else:
            timestamps = parse_times("date", labels.get_names()).values[labels.codes]
    names = dict(zip(periods.days.tolist(), periods.names, strict=True))
    is_calendar = periods.names[0] != str(periods.days[0])
    return RowDates(days, timestamps, names, is_calendar, is_ambiguous=periods.date_order is not None)


def _get_conversion_rewards(table: Table, policy: Policy, arms: IntArray) -> FloatArray:
    """Return the only nonzero reward of each of `arms`."""
    outcomes = policy.rewards[arms]
    rewards = outcomes.max(axis=1)
    is_binary = ((outcomes == 0) | (outcomes == rewards[:, None])).all(axis=1) & (not policy._any_amount)
    problem = "has several nonzero rewards, so conversions do not determine them; use the columns reward and count"
    table.check_cells(is_binary, table.require_column(ARM), problem)
    return rewards


def _read_conversion_counts(
    table: Table, policy: Policy, arms: IntArray, visitors: int, conversions: int
) -> list[IntArray]:
    """Return the counts of converting and of non-converting visitors."""
    if policy._any_amount:
        raise TableError(
            f"{table.source} counts conversions, but the rewards are continuous; list each in a column reward"
        )
    can_pay_zero = policy._parser.is_valid_reward(arms, np.zeros(arms.size))
    table.check_cells(can_pay_zero, table.require_column(ARM), "has no reward of 0 for visitors who do not convert")
    visitor_counts, conversion_counts = table.read_counts(visitors), table.read_counts(conversions)
    table.check_cells(conversion_counts <= visitor_counts, conversions, f"exceeds {table.column_names[visitors]!r}")
    return [conversion_counts, visitor_counts - conversion_counts]
