"""Reshape a survey from wide format (one row per choice, with columns such as price_a and price_b) to long format."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl.data.logs.choice_coding import find_no_purchase_choices, has_choice_name
from fastmnl.io import columns
from fastmnl.io.arrow import from_strings, take_rows
from fastmnl.io.casting import Labels
from fastmnl.io.columns import normalize_column_name
from fastmnl.io.names import ABSENT
from fastmnl.io.table import Table

SITUATION_COLUMN_NAME = "situation"

_COLUMN_NAME_PATTERNS = [
    re.compile(r"(?P<attribute>.+)[_. ](?P<item>[^_. ]+)"),
    re.compile(r"(?P<attribute>[^_. ]+)[_. ](?P<item>.+)"),
    re.compile(r"(?P<item>[^_. ]+)[_. ](?P<attribute>.+)"),
    re.compile(r"(?P<item>.+)[_. ](?P<attribute>[^_. ]+)"),
    re.compile(r"(?P<attribute>.*\D)(?P<item>\d+)"),
    re.compile(r"(?P<attribute>.*[a-z])(?P<item>[A-Z])"),
    re.compile(r"(?P<attribute>.*[a-z])(?P<item>[A-Z][a-z]+)"),
]
_MAX_ITEMS = 500


class WideLayout(NamedTuple):
    """The items and attributes that the column names encode, and the choice of each row."""

    items: list[str]
    attributes: dict[str, dict[str, int]]
    """The column index by attribute and item."""
    choice_indices: IntArray
    """The index of the chosen item, or ABSENT, shape (row_count,)."""
    exact_match_count: int
    """The number of distinct choices that equal an item's whole name."""


def detect_wide_layout(
    table: Table, chosen: int, alternatives: Sequence[str], no_purchase_item: str
) -> WideLayout | None:
    """Return the parse of the column names that matches the most choices, or None if they encode no items."""
    choices = table.read_labels(chosen)
    if choices.count > _MAX_ITEMS:
        return None
    parses = [
        attributes
        for pattern in _COLUMN_NAME_PATTERNS
        if (attributes := _parse_attributes(table.column_names, pattern))
    ]
    parses += _parse_by_item_names(table.column_names, alternatives or choices.get_names())
    if alternatives:
        return _match_alternatives(table, choices, parses, alternatives, no_purchase_item)
    by_name = [_match_choices(choices, attributes, _list_items(attributes)) for attributes in parses]
    best = max(by_name, key=_score_layout, default=None)
    if best is None or np.unique(best.choice_indices[best.choice_indices != ABSENT]).size > 1:
        return best
    return _match_by_column_order(table, chosen, parses, no_purchase_item)


def _score_layout(wide: WideLayout) -> tuple[int, int, int]:
    return int(np.count_nonzero(wide.choice_indices != ABSENT)), wide.exact_match_count, len(wide.attributes)


def reshape_to_long(table: Table, wide: WideLayout, chosen: int, no_purchase_item: str) -> Table:
    """Reshape `table` to long format, with the columns situation and item and a 0/1 choice indicator."""
    is_valid = (wide.choice_indices != ABSENT) | find_no_purchase_choices(table.read_labels(chosen), no_purchase_item)
    advice = f"set {format_option('no_purchase_item')} if it is no purchase, or drop it with {format_option('where')}"
    table.check_cells(is_valid, chosen, f"is none of {', '.join(wide.items)[:200]}; {advice}")

    item_count = len(wide.items)
    rows = np.repeat(np.arange(len(table)), item_count)
    items = np.tile(np.arange(item_count), len(table))
    added: dict[str, Any] = {
        SITUATION_COLUMN_NAME: rows + table.get_row_number(0),
        "item": take_rows(from_strings(wide.items), items),
    }
    added[table.column_names[chosen]] = wide.choice_indices[rows] == items
    is_offered = np.zeros(rows.size, np.bool_)
    for attribute, positions in wide.attributes.items():
        item_positions = [positions.get(item) for item in wide.items]
        is_offered |= _interleave_columns(
            item_positions, lambda index: ~table.find_blanks(index), np.zeros(len(table), np.bool_)
        )
        added[attribute] = _stack_attribute(table, attribute, item_positions)
    items_with_columns = _list_items(wide.attributes)
    is_offered |= np.tile([item not in items_with_columns for item in wide.items], len(table))

    replaced = [index for name in added for index in columns.make_named_column(name).find_indices(table.column_names)]
    wide_positions = [index for positions in wide.attributes.values() for index in positions.values()]
    long_table = table.select_rows(rows).with_columns(added, dropped=[*replaced, *wide_positions])
    # An item whose cells are all blank was not offered. If it was chosen it is kept, so that its blanks raise an error.
    is_kept = is_offered | added[table.column_names[chosen]]
    # The outside option may have columns of its own, but it is not an item.
    outside_items = wide.choice_indices[table.find_rows_named(chosen, no_purchase_item)]
    return long_table.filter_rows(is_kept & ~np.isin(items, outside_items))


def _stack_attribute(table: Table, attribute: str, positions: Sequence[int | None]) -> Any:
    """Stack the per-item columns of `attribute`. A missing column means 0, like a car's waiting time, or available."""
    existing = [position for position in positions if position is not None]
    if columns.OFFERED.matches_name(attribute):
        return _interleave_columns(positions, lambda index: table.read_quantities(index, blank=0), np.ones(len(table)))
    if all(table.is_numeric(position) for position in existing):
        return _interleave_columns(
            positions, lambda index: table.read_numbers(index, blank=np.nan), np.zeros(len(table))
        )
    placeholder = np.full(len(table), "(none)", object)
    return _interleave_columns(positions, lambda index: np.array(table.read_text(index), object), placeholder).tolist()


def _interleave_columns(positions: Sequence[int | None], read: Callable[[int], Any], default: Any) -> Any:
    return np.column_stack([default if position is None else read(position) for position in positions]).ravel()


def _parse_attributes(column_names: Sequence[str], pattern: re.Pattern[str]) -> dict[str, dict[str, int]]:
    """Split the column names by `pattern`, and keep the attributes of the items that share some attribute."""
    found: dict[str, dict[str, int]] = {}
    for position, name in enumerate(column_names):
        if parts := pattern.fullmatch(name):
            found.setdefault(parts["attribute"].strip("_. "), {})[parts["item"]] = position
    items = {item for positions in found.values() if len(positions) > 1 for item in positions}
    return {attribute: positions for attribute, positions in found.items() if positions.keys() <= items}


def _parse_by_item_names(column_names: Sequence[str], names: Sequence[str]) -> list[dict[str, dict[str, int]]]:
    """Split the column names that end, or start, with one of the item `names`. This needs no separator."""
    known = "|".join(
        re.escape(name) for name in sorted(names, key=len, reverse=True) if name[:1].isalpha() and name[1:]
    )
    parses = []
    for template in ("(?i)(?P<attribute>{0})(?P<item>{1})", "(?i)(?P<item>{1})(?P<attribute>{0})") if known else ():
        matches = (re.fullmatch(template.format(".+?", known), name) for name in column_names)
        affixes = [
            affix for affix, count in Counter(match["attribute"] for match in matches if match).items() if count > 1
        ]
        if not affixes:
            continue
        # The affixes also find the items that were never chosen. Those must have every attribute.
        pattern = re.compile(template.format("|".join(map(re.escape, sorted(affixes, key=len, reverse=True))), ".+"))
        attributes = _parse_attributes(column_names, pattern)
        items = {
            item
            for item in _list_items(attributes)
            if re.fullmatch(f"(?i){known}", item) or all(item in positions for positions in attributes.values())
        }
        parses.append(
            {name: {item: indices[item] for item in indices if item in items} for name, indices in attributes.items()}
        )
    return [attributes for attributes in parses if attributes]


def _list_items(attributes: dict[str, dict[str, int]]) -> list[str]:
    largest_first = sorted(attributes.values(), key=len, reverse=True)
    return list(dict.fromkeys(item for positions in largest_first for item in positions))


def _match_choices(
    choices: Labels, attributes: dict[str, dict[str, int]], items: list[str], item_numbers: Sequence[int] = ()
) -> WideLayout:
    """Match each choice to an item by name, by a numeric suffix as in choice2, or by its number in `item_numbers`."""
    index_by_key = {normalize_column_name(item): index for index, item in enumerate(items)}
    exact_match_count = sum(normalize_column_name(name) in index_by_key for name in choices.get_names())
    index_by_key = {str(number): index for index, number in enumerate(item_numbers)} | index_by_key
    choice_indices = np.array([_find_choice_index(name, index_by_key) for name in choices.get_names()])
    # Keep only the attributes of items that are ever chosen, which excludes pairs such as home_city and work_city.
    chosen_items = {items[index] for index in choice_indices if index != ABSENT}
    kept = {name: indices for name, indices in attributes.items() if chosen_items & indices.keys() or item_numbers}
    used = [item for item in items if item in chosen_items or item in _list_items(kept)]
    index_map = np.array([used.index(item) if item in used else ABSENT for item in items] + [ABSENT])
    return WideLayout(used, kept, index_map[choice_indices][choices.codes], exact_match_count)


def _find_choice_index(choice: str, index_by_key: dict[str, int]) -> int:
    name = normalize_column_name(choice)
    if re.fullmatch(r"-\d+", choice):
        return ABSENT
    keys = [name, name.rpartition("_")[2], *re.findall(r"(?<=[a-z])\d+$", choice.casefold())]
    return next((index_by_key[key] for key in keys if key in index_by_key), ABSENT)


def _match_alternatives(
    table: Table,
    choices: Labels,
    parses: list[dict[str, dict[str, int]]],
    alternatives: Sequence[str],
    no_purchase_item: str,
) -> WideLayout:
    """Match the choices to `alternatives`, which lists the items in the order of their numbers."""
    for attributes in sorted(parses, key=len, reverse=True):
        spellings = {normalize_column_name(item): item for item in _list_items(attributes)}
        if all(normalize_column_name(name) in spellings for name in alternatives):
            items = [spellings[normalize_column_name(name)] for name in alternatives]
            item_attributes = {name: indices for name, indices in attributes.items() if indices.keys() & set(items)}
            return _match_choices(choices, item_attributes, items, _number_items(choices, len(items), no_purchase_item))
    raise InputError(
        f"{format_option('alternatives')} names {', '.join(alternatives)}, but {table.source} does not have columns "
        f"such as price_{alternatives[0]} for each of them"
    )


def _list_choice_numbers(choices: Labels, no_purchase_item: str) -> list[int]:
    return [int(name) for name in choices.get_names() if name.isdecimal() and name != no_purchase_item]


def _number_items(choices: Labels, item_count: int, no_purchase_item: str) -> list[int]:
    """Return the number that denotes each item: from 0 or 1, skipping that of an outside option without columns."""
    numbers = _list_choice_numbers(choices, no_purchase_item)
    first = 0 if 0 in numbers and item_count not in numbers else 1
    candidates = range(first, first + item_count + 1)
    if candidates[-1] in numbers:
        return [number for number in candidates if str(number) != no_purchase_item][:item_count]
    return list(candidates[:-1])


def _match_by_column_order(
    table: Table, chosen: int, parses: list[dict[str, dict[str, int]]], no_purchase_item: str
) -> WideLayout | None:
    """Match numeric choices to named items by column order, which must be the same for all attributes."""
    choices = table.read_labels(chosen)
    numbers = _list_choice_numbers(choices, no_purchase_item)
    if len(numbers) < 2 or not has_choice_name(table, chosen):
        return None
    item_count = max(numbers) if min(numbers) else len(numbers)
    item_counts = [item_count, max(numbers)]
    if no_purchase_item.isdecimal() and 0 < int(no_purchase_item) <= max(numbers) + 1:
        item_counts += [len(numbers), len(numbers) + 1]
    matching = [candidate for candidate in parses if len(_list_items(candidate)) in item_counts]
    if not matching:
        return None
    # The transposed parse reads price_a and time_a as two items with attribute a. The item is usually the suffix.
    attributes = matching[0]
    items = _list_items(attributes)
    if any(list(candidate) != [item for item in items if item in candidate] for candidate in attributes.values()):
        raise TableError(
            f"{table.describe_column(chosen)}: the choices are numbers, but the item columns are in different orders; "
            f"list {', '.join(items)} in the order of their numbers with {format_option('alternatives')}"
        )
    return _match_alternatives(table, choices, [attributes], items, no_purchase_item)
