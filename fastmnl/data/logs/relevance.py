"""Show that each column without a role is irrelevant to a log's sales, or raise an error that lists its readings."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_argument, format_option
from fastmnl.data import column_hints as hints
from fastmnl.data.column_profile import Grouping, TableProfile, compute_collision_probability, format_values
from fastmnl.data.currencies import describe_mixed_currencies, is_currency_column
from fastmnl.data.logs.association import has_item_association
from fastmnl.data.logs.dates import DateOptions, read_periods
from fastmnl.data.logs.schema import ColumnLayout
from fastmnl.data.logs.statuses import format_status_options
from fastmnl.data.options import COLUMN_ROLES
from fastmnl.io.table import Table

_MAX_REPORTED_COLUMN_COUNT = 3


class Verdict(NamedTuple):
    """The result of checking one column."""

    reason: str
    """Why the column is irrelevant; or if `is_problem`, why it could change the result, and the options."""
    is_problem: bool = False
    is_provisional: bool = False
    """Whether a new value in a later export could make the column relevant, so that a schema must not ignore it."""
    sale_values: Sequence[str] = ()
    """The values of a status column in which every row is a sale."""


def raise_problems(table: Table, verdicts: dict[int, Verdict]) -> None:
    problems = [
        f"column {table.column_names[position]!r} {verdict.reason}"
        for position, verdict in verdicts.items()
        if verdict.is_problem
    ]
    if problems:
        raise TableError(f"{table.source}, " + ". Also, ".join(problems[:_MAX_REPORTED_COLUMN_COUNT]))


class RelevanceChecker:
    """Tests the unassigned columns of a log. A *cell* is the set of rows of one item, store and period."""

    def __init__(
        self,
        profile: TableProfile,
        layout: ColumnLayout,
        date_options: DateOptions,
        *,
        amount_positions: Sequence[int],
        filtered_positions: Collection[int],
        is_quantity_explicit: bool,
    ) -> None:
        self._profile = profile
        self._names = profile.table.column_names
        self._layout = layout
        self._date_options = date_options
        self._amount_positions = amount_positions
        self._filtered_positions = filtered_positions
        self._is_quantity_explicit = is_quantity_explicit

    def check_offer_column(self, position: int) -> Verdict:
        """Check a column of a log that lists its offers. Such a log rejects repeated rows, so none are summed."""
        is_status = hints.STATUS_NAME.occurs_in(self._names[position]) and position not in self._filtered_positions
        values = self._profile.read_all_values(position) if is_status else []
        if any(map(hints.NON_SALE_VALUE.matches, values)):
            return self._report_status(position, values)
        return self._check_currency(position) or Verdict("a possible feature", is_provisional=True)

    def check_transaction_column(self, position: int) -> Verdict:
        """Check a column of a transaction log, whose rows are summed per cell."""
        name = self._names[position]
        if hints.FREE_TEXT_NAME.occurs_in(name):
            return Verdict("free text")
        codes = self._profile.read_codes(position)
        verdict = self._check_currency(position) if self._amount_positions else None
        verdict = verdict or self._check_status(position, codes)
        if verdict is not None:
            return verdict
        if not codes.any():
            return Verdict("constant", is_provisional=True)
        has_role_name = hints.QUANTITY_NAME.occurs_in(name) or hints.STORE_NAME.occurs_in(name)
        if hints.DESCRIPTIVE_NAME.occurs_in(name) and not has_role_name:
            return Verdict("describes the buyer, the payment or the line")
        numbers = self._profile.read_numbers(position)
        if numbers is not None:
            verdict = self._check_year(position, codes, numbers) or self._check_count(position, codes, numbers)
        return verdict or self._check_splits(position, codes, numbers)

    def _check_currency(self, position: int) -> Verdict | None:
        values = [] if self._profile.table.has_numeric_type(position) else self._profile.get_sample_values(position)
        if not is_currency_column(self._names[position], values):
            return None
        problem = describe_mixed_currencies(self._profile, position)
        return Verdict(problem, is_problem=True) if problem else Verdict("one currency", is_provisional=True)

    def _check_status(self, position: int, codes: IntArray) -> Verdict | None:
        name = self._names[position]
        has_status_name = hints.STATUS_NAME.occurs_in(name) and not hints.ATTRIBUTE_OWNER_NAME.occurs_in(name)
        is_item_attribute = codes.any() and self._items.determines_across(codes, np.arange(codes.size))
        if not has_status_name and (is_item_attribute or self._profile.read_numbers(position) is not None):
            return None
        values = self._profile.read_all_values(position)
        if position in self._filtered_positions and len(values) < 2:
            return None
        if any(map(hints.NON_SALE_VALUE.matches, values)):
            return self._report_status(position, values)
        has_blanks = self._profile.has_blanks(position)
        if values and not has_blanks and hints.SALE_VALUE.matches_all(values):
            return Verdict("every value is a sale", is_provisional=True, sale_values=values)
        if not has_status_name or position in self._filtered_positions:
            return None
        if not codes.any() and len(values) < 2:
            return Verdict("constant", is_provisional=True, sale_values=() if has_blanks else values)
        is_attribute = is_item_attribute or (codes.any() and self._find_determinant(codes) is not None)
        return self._report_status(position, values) if (values or has_blanks) and not is_attribute else None

    def _report_status(self, position: int, values: Sequence[str]) -> Verdict:
        name = self._names[position]
        listed = f" ({format_values(values)})" if values else ""
        blanks = [""] * self._profile.has_blanks(position)
        candidates = [*filter(hints.SALE_VALUE.matches, values), *blanks, *values, ""]
        kept_value = next(value for value in candidates if not hints.NON_SALE_VALUE.matches(value))
        return Verdict(
            f"looks like a status or an event type{listed}, so some rows may not be sales. Map its values with "
            f"{format_status_options(name, values)}; or filter them, as in "
            f"{format_argument('where', f'{name}={kept_value}')}; or, if every row is a sale, pass "
            f"{format_argument('ignore_columns', name)}",
            is_problem=True,
        )

    def _check_year(self, position: int, codes: IntArray, numbers: FloatArray) -> Verdict | None:
        """Report a year next to period numbers that restart, which would merge or reorder the periods."""
        date = self._layout.date
        period_numbers = None if date is None else self._profile.read_numbers(date)
        if date is None or period_numbers is None or not (period_numbers <= 366).all():
            return None
        if not ((numbers >= 1900) & (numbers <= 2100) & (numbers % 1 == 0)).all() or self._items.determines(codes):
            return None
        if self._periods.determines(codes) and (np.diff(numbers[np.argsort(period_numbers)]) >= 0).all():
            return Verdict("determined by the period", is_provisional=True)
        if self._find_determinant(codes) == "person":
            return None
        name = self._names[position]
        return Verdict(
            f"looks like a year, and the numbers in {self._names[date]!r} restart. Pass "
            f"{format_argument('date_column', [name, self._names[date]])} if the periods have both parts, or "
            f"{format_argument('ignore_columns', name)}",
            is_problem=True,
        )

    def _check_count(self, position: int, codes: IntArray, numbers: FloatArray) -> Verdict | None:
        """Report a column that may hold the units sold, if the quantity column is missing or uninformative."""
        name = self._names[position]
        chosen = self._layout.chosen
        numbers = np.nan_to_num(numbers)
        has_quantity_name = hints.QUANTITY_NAME.occurs_in(name)
        if self._is_quantity_explicit or not (has_quantity_name or self._may_be_count(codes, numbers)):
            return None
        if chosen is None:
            is_small = np.median(numbers) <= COLUMN_ROLES.max_line_quantity and numbers[numbers > 0].min(initial=1) <= 2
            are_lines = self._layout.situations or self._cells.repeat_count
            if not (has_quantity_name or (is_small and are_lines and not self._is_line_number(codes))):
                return None
            cause = "but the log has no quantity column, so each row would count as one unit"
            alternative = format_argument("ignore_columns", name)
        else:
            if not self._has_uninformative_quantity or not (has_quantity_name or self._is_panel):
                return None
            if not has_quantity_name and self._is_identifier(codes, numbers):
                return None
            cause = f"while {self._names[chosen]!r} hardly varies for an item, and may be a pack size"
            alternative = format_argument("chosen_column", self._names[chosen])
        return Verdict(
            f"looks like a count, {cause}. Pass {format_argument('chosen_column', name)} if it has the units sold, "
            f"and otherwise {alternative}",
            is_problem=True,
        )

    def _may_be_count(self, codes: IntArray, numbers: FloatArray) -> bool:
        if (numbers % 1).any() or numbers.max() <= 1 or self._find_determinant(codes) is not None:
            return False
        return not self._is_line_total(numbers)

    def _is_line_number(self, codes: IntArray) -> bool:
        return self._orders.repeat_count > 0 and Grouping(self._orders.codes, codes).repeat_count == 0

    def _is_identifier(self, codes: IntArray, numbers: FloatArray) -> bool:
        """Return whether the numbers are serial, or are codes in a narrow range far from zero."""
        is_mostly_distinct = 2 * codes.max() > codes.size
        return bool((np.diff(numbers) >= 0).all() or (is_mostly_distinct and np.ptp(numbers) < numbers.min()))

    def _is_line_total(self, numbers: FloatArray) -> bool:
        """Return whether the numbers are proportional to the quantity times the price, the cost or the revenue."""
        for position in self._amount_positions:
            amounts = self._profile.read_numbers(position)
            totals = np.zeros(1) if amounts is None else np.nan_to_num(amounts * self._units)
            if totals.any() and np.allclose(numbers * totals.sum(), totals * numbers.sum(), rtol=0.05):
                return True
        return False

    def _check_splits(self, position: int, codes: IntArray, numbers: FloatArray | None) -> Verdict:
        """Report a column that separates the rows of a cell systematically, as a store or a status does."""
        name = self._names[position]
        if determinant := self._find_determinant(codes):
            return Verdict(f"determined by the {determinant}")
        if self._cells.determines(codes):
            return Verdict("constant for each item, store and period")
        if numbers is not None:
            numbers = np.nan_to_num(numbers)
            if (numbers % 1).any() or hints.AMOUNT_NAME.occurs_in(name) or self._is_line_total(numbers):
                return Verdict("an amount")
        by_value = Grouping(codes)
        if not by_value.repeat_count or (self._periods.group_count > 1 and by_value.determines(self._periods.codes)):
            return Verdict("an identifier or a time within the period")

        pair_count = self._cells.count_pairs()
        equal_pair_count = Grouping(self._cells.codes, codes).count_pairs()
        expected_count = pair_count * compute_collision_probability(codes)
        if self._layout.store is None and hints.STORE_NAME.occurs_in(name):
            evidence = "may identify stores, whose rows would be summed"
        elif not self._layout.situations and self._is_key(equal_pair_count, expected_count):
            evidence = "separates the repeated rows of each item and period, which would be summed"
        elif (
            position not in self._filtered_positions
            and not self._is_address_part(name)
            and pair_count - equal_pair_count > COLUMN_ROLES.min_split_fraction * (pair_count - expected_count)
            and (numbers is None or self._orders.determines(codes))
            and has_item_association(self._items.codes, codes)
        ):
            evidence = "divides the rows into groups that sell different items, which would be summed"
        else:
            return Verdict("no evidence of a store or a status", is_provisional=True)
        return Verdict(f"{evidence}. {self._format_readings(position)}", is_problem=True)

    def _is_address_part(self, name: str) -> bool:
        if hints.STATE_NAME.matches(name):
            return sum(map(hints.LOCATION_NAME.occurs_in, self._names)) > 1
        return hints.LOCATION_NAME.occurs_in(name)

    def _is_key(self, equal_pair_count: int, expected_count: float) -> bool:
        """Return whether a column repeats within cells far less often than an independent column would."""
        sample_size = len(self._profile.sample)
        # The fraction of the column's values that a cell has, corrected for sampling.
        coverage = 2 * expected_count * len(self._profile.table) / sample_size**2
        is_significant = expected_count > -np.log(COLUMN_ROLES.max_p_value) and coverage > COLUMN_ROLES.min_coverage
        is_complete = expected_count >= 2 and coverage > COLUMN_ROLES.complete_coverage
        return (is_significant or is_complete) and equal_pair_count <= COLUMN_ROLES.max_key_repeats * expected_count

    def _format_readings(self, position: int) -> str:
        name = self._names[position]
        (value,) = self._profile.sample.read_text(position, np.zeros(1, np.int64))
        readings = [f"{format_argument('store_column', name)} if it is the store"] * (self._layout.store is None)
        readings += [f"{format_argument('person_column', name)} if it is the buyer"] * (self._layout.person is None)
        if self._layout.date is not None:
            parts = [name, *self._names[self._layout.date].split("+")]
            readings.append(f"{format_argument('date_column', parts)} if it is part of the date")
        readings += [
            f"{format_argument('status_column', name)} with {format_option('statuses')} if only some values are sales",
            f"{format_argument('where', f'{name}={value}')} to select one value",
        ]
        return f"Pass {'; '.join(readings)}; or {format_argument('ignore_columns', name)} to sum the rows"

    def _find_determinant(self, codes: IntArray) -> str | None:
        """Return the role on which the column depends functionally, or None."""
        for role, grouping in (("item", self._items), ("period", self._periods), ("store", self._stores)):
            if grouping.repeat_count and grouping.determines(codes):
                return role
        if self._layout.person is not None:
            people = Grouping(self._profile.read_identities(self._layout.person))
            occasions = self._orders if self._layout.date is None else self._periods
            if people.determines_across(codes, occasions.codes):
                return "person"
        return None

    @cached_property
    def _items(self) -> Grouping:
        return Grouping(self._profile.read_codes(self._layout.item))

    @cached_property
    def _stores(self) -> Grouping:
        return Grouping(self._profile.read_codes(self._layout.store))

    @cached_property
    def _periods(self) -> Grouping:
        try:
            if self._layout.date is not None:
                return Grouping(read_periods(self._profile.sample, self._layout.date, self._date_options).codes)
        except TableError:
            pass  # The reader reports the first invalid date of the whole table.
        return Grouping(self._profile.read_codes(self._layout.date))

    @cached_property
    def _cells(self) -> Grouping:
        return Grouping(self._items.codes, self._stores.codes, self._periods.codes)

    @cached_property
    def _orders(self) -> Grouping:
        """The rows of each order. Without an order column, each row is one."""
        keys = [*map(self._profile.read_codes, self._layout.situations)] or [np.arange(len(self._profile.sample))]
        return Grouping(self._periods.codes, *keys)

    @cached_property
    def _units(self) -> FloatArray:
        units = None if self._layout.chosen is None else self._profile.read_numbers(self._layout.chosen)
        return np.ones(len(self._profile.sample)) if units is None else units

    @cached_property
    def _has_uninformative_quantity(self) -> bool:
        is_usual = self._items.matches_first_row(self._profile.read_codes(self._layout.chosen))
        return bool(max(is_usual.mean(), (self._units == 1).mean()) >= COLUMN_ROLES.min_constant_fraction)

    @property
    def _is_panel(self) -> bool:
        """Whether the log has one row for most cells, as aggregated sales do and order lines do not."""
        cell_count = self._items.group_count * Grouping(self._stores.codes, self._periods.codes).group_count
        is_dense = len(self._profile.table) >= COLUMN_ROLES.min_panel_density * cell_count
        return is_dense and not self._layout.situations and not self._cells.repeat_count
