"""Reject amounts in several currencies, which cannot be compared or averaged without exchange rates."""

import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_argument
from fastmnl.data.column_hints import CURRENCY_NAME, CURRENCY_VALUE
from fastmnl.data.column_profile import TableProfile, format_values
from fastmnl.io.casting import is_text
from fastmnl.io.table import Table

_SCREENED_ROW_COUNT = 100


def check_single_currency(table: Table, assigned: Collection[int | None]) -> None:
    """Raise `TableError` if a text column that is neither in `assigned` nor ignored holds several currencies."""
    positions = [
        position
        for position, name in enumerate(table.column_names)
        if position not in assigned and name not in table.ignored_names and is_text(table.get_array(position))
    ]
    if not positions:
        return
    first_rows = TableProfile(table.select_rows(np.arange(min(len(table), _SCREENED_ROW_COUNT))))
    for position in positions:
        name = table.column_names[position]
        if not is_currency_column(name, first_rows.get_sample_values(position)):
            continue
        profile = TableProfile(table)
        is_confirmed = is_currency_column(name, profile.get_sample_values(position))
        if is_confirmed and (problem := describe_mixed_currencies(profile, position)):
            raise TableError(f"{table.describe_column(position)} {problem}")


def is_currency_column(name: str, values: Sequence[str]) -> bool:
    """Return whether the column `name`, with the distinct non-blank `values`, holds currencies."""
    are_currencies = [CURRENCY_VALUE.matches(value) or _is_currency_symbol(value) for value in values]
    return CURRENCY_NAME.occurs_in(name) or 2 * sum(are_currencies) > len(values)


def describe_mixed_currencies(profile: TableProfile, position: int) -> str | None:
    """Return the problem and its remedies if the currency column at `position` has several values, or else None."""
    name = profile.table.column_names[position]
    values = profile.read_all_values(position)
    if len({value.casefold() for value in values}) < 2:
        return None
    return (
        f"has several currencies ({format_values(values)}), so the amounts are not comparable. Select one with "
        f"{format_argument('where', f'{name}={values[0]}')}; or convert the amounts to one currency, and pass "
        f"{format_argument('ignore_columns', name)}"
    )


def _is_currency_symbol(value: str) -> bool:
    """Match "€" and "US$", but not a price tier such as "$$" or an amount such as "$5"."""
    return unicodedata.category(value[-1]) == "Sc" and (len(value) == 1 or value[:-1].isalpha())
