"""Read individual-level preferences, as exported by conjoint analysis tools, into a `Mixture`."""

import re
from typing import Any

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.diagnostics import SummaryRowsWarning
from fastmnl._utils.errors import InputError, TableError, warn_caller
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import TableSource
from fastmnl.data.catalog import Catalog, as_catalog
from fastmnl.data.schema import SchemaSource, merge_read_options
from fastmnl.data.summary_rows import drop_summary_rows
from fastmnl.io import columns
from fastmnl.io.columns import Column, normalize_column_name
from fastmnl.io.names import ABSENT, Names
from fastmnl.io.table import Table, read_table
from fastmnl.models.mixture import Mixture
from fastmnl.models.options import UTILITY_SCALE

_RESPONDENT = Column(("respondent", "segment", "person", "respondent_id", "id"), "respondent_column")
_SHARE = Column(("share",))
_WIDE_SHARE = Column(("share", "weight"))
_OUTSIDE_OPTION_NAMES = ("none", "no_purchase", "(no_purchase)")
_FIT_STATISTIC = Column(("rlh",))
_SUMMARY_CHECK_COLUMN_COUNT = 10
"""This many columns suffice to detect a row of totals or means."""
_LEVEL_PATTERN = re.compile(r"(.+?)\s*[=:]\s*(.+)", re.DOTALL)


def read_respondents(
    source: TableSource,
    catalog: TableSource | None = None,
    *,
    respondent_values: str | None = None,
    respondent_column: str | None = None,
    logit_scale: bool = False,
    schema: SchemaSource = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    summary_rows: str | None = None,
) -> Mixture:
    """Read the preferences of each survey respondent or segment. The table has one of three layouts.

    - Long format: a row per `respondent` and `item`, with its `weight` or `utility`.
    - Wide format: a row per respondent, and a column per item.
    - Part-worths: a row per respondent, and a column per part-worth. Its name is a numeric catalog column, such as
      "price", or an attribute level, such as "brand=Acme" or just "Acme". One level per attribute may be omitted, as
      the reference level.

    The item or column `none` is the outside option; part-worths require it. A column `share` holds the respondents'
    sampling weights. Text columns and a row of totals or means are ignored.

    Parameters
    ----------
    source : a path, a frame or a dict of columns. Utilities must be raw, not rescaled for display.
    catalog : the items, with the attributes that the part-worths refer to.
    respondent_values : whether the item columns hold a "utility" or a "weight". Required if no value is negative.
    respondent_column : the name of the column of respondent IDs, if it is not respondent, segment, person or id.
    logit_scale : whether to accept utilities that are so large that they appear to be rescaled for display.
    schema, decimal, sheet, encoding, summary_rows : as for `read_catalog`.

    Returns
    -------
    A `Mixture` with one segment per respondent, and with item names.

    Examples
    --------
    >>> catalog = {"item": ["Basic", "Pro"], "revenue": [2, 5], "price": [4, 9], "size": ["S", "L"]}
    >>> worths = {"respondent": [1, 2], "price": [-0.5, -0.1], "size=L": [1, 2], "none": [-2, 0]}
    >>> fastmnl.read_respondents(worths, catalog).utilities.round(1).tolist()
    [[0.0, -1.5], [-0.4, 1.1]]
    """
    values = respondent_values
    if values not in (None, "utility", "weight"):
        raise InputError(f"respondent_values is {values!r}, but must be 'utility' or 'weight'")
    column = _RESPONDENT.with_name(respondent_column)
    options = merge_read_options(
        "respondents", schema, decimal=decimal, sheet=sheet, encoding=encoding, summary_rows=summary_rows
    )
    table = read_table(source, "respondents", [column], options)
    if not len(table):
        raise TableError(f"{table.source} has a header but no respondents")
    mixture = _parse_respondents(table, table.require_column(column), catalog, values)
    if mixture.are_utilities and not logit_scale:
        _check_logit_scale(mixture.utilities, table.source)
    return mixture


def _check_logit_scale(utilities: FloatArray, source: str) -> None:
    """Raise if `utilities` appear to be on a display scale, on which the logit would predict deterministic choices."""
    if utilities.size and np.quantile(np.abs(utilities), UTILITY_SCALE.quantile) > UTILITY_SCALE.max_utility:
        raise TableError(
            f"{source} gives utilities from {utilities.min():.4g} to {utilities.max():.4g}, which suggests a display "
            "scale such as zero-centered differences, not the logit scale; export the raw utilities, "
            f"or set {format_option('logit_scale')} if these are raw"
        )


def _parse_respondents(table: Table, respondent: int, catalog: TableSource | None, values: str | None) -> Mixture:
    if table.find_column(columns.ITEM) is not None:
        return _parse_long_format(table, respondent, values)

    share = table.find_column(_WIDE_SHARE)
    reserved = (respondent, share, table.find_column(_FIT_STATISTIC))
    column_indices = [index for index, name in enumerate(table.column_names) if name and index not in reserved]
    column_indices = [index for index in column_indices if table.is_numeric(index) or table.find_blanks(index).all()]
    source_row_count = len(table)
    table, notes = drop_summary_rows(table, respondent, column_indices[:_SUMMARY_CHECK_COLUMN_COUNT])
    if notes:
        warn_caller(SummaryRowsWarning("; ".join(notes), source_row_count - len(table)))
    table.require_distinct(respondent)
    shares = None if share is None else table.read_numbers(share, minimum=0)
    column_names = [table.column_names[index] for index in column_indices]
    if not column_indices:
        raise TableError(f"{table.source} has no column for an item or a part-worth")
    items = None if catalog is None else as_catalog(catalog)
    if items is not None and (Names(column_names).find_indices(items.names) == ABSENT).all():
        if values == "weight":
            raise TableError(f"{table.source} has no column for any item of {items.table.source}")
        utilities = _compute_part_worth_utilities(table, column_indices, items)
        return Mixture(utilities=utilities, shares=shares, names=items.names)

    minimum = 0 if values == "weight" else -np.inf
    cells = np.column_stack([table.read_numbers(index, minimum=minimum) for index in column_indices])
    if values is None and cells.min() >= 0:
        raise TableError(
            f"{table.source} may hold weights or utilities; specify which with {format_option('respondent_values')}"
        )
    return _normalize_by_outside_option(table, cells, column_names, shares, are_utilities=values != "weight")


def _parse_long_format(table: Table, respondent: int, values: str | None) -> Mixture:
    kinds = {"utility": columns.UTILITY, "weight": columns.WEIGHT}
    present = [
        kind for kind, column in kinds.items() if values in (None, kind) and table.find_column(column) is not None
    ]
    if len(present) != 1:
        expected = repr(values) if values else "either 'weight' or 'utility'"
        raise TableError(f"{table.source} has a row for each item, so it needs one column, {expected}")
    are_utilities = present == ["utility"]
    respondents = table.require_labels(respondent)
    item = table.require_column(columns.ITEM)
    items = table.require_labels(item)
    pairs, first_rows = np.unique(respondents.codes * items.count + items.codes, return_index=True)
    table.check_cells(np.isin(np.arange(len(table)), first_rows), item, "is listed twice for its respondent")
    if pairs.size < respondents.count * items.count:
        first_missing = int(np.count_nonzero(pairs == np.arange(pairs.size)))
        row, missing = divmod(first_missing, items.count)
        raise TableError(
            f"{table.source} has no row for {respondents.get_names()[row]!r} and {items.get_names()[missing]!r}"
        )
    numbers = table.read_numbers(table.require_column(kinds[present[0]]), minimum=-np.inf if are_utilities else 0)

    shares = None
    if (share := table.find_column(_SHARE)) is not None:
        row_shares = table.read_numbers(share, minimum=0)
        shares = row_shares[respondents.find_first_rows()]
        table.check_cells(row_shares == shares[respondents.codes], share, "differs from the respondent's first row")
    cells = numbers[first_rows].reshape(respondents.count, items.count)
    return _normalize_by_outside_option(table, cells, items.get_names(), shares, are_utilities=are_utilities)


def _normalize_by_outside_option(
    table: Table, cells: FloatArray, names: list[str], shares: Any, *, are_utilities: bool
) -> Mixture:
    """Remove the outside option's column, if present, and normalize the other columns by it."""
    is_outside = np.array([normalize_column_name(name) in _OUTSIDE_OPTION_NAMES for name in names])
    if is_outside.sum() > 1:
        raise TableError(f"{table.source} has several entries for the outside option; keep one")
    names = [name for name, outside in zip(names, is_outside, strict=True) if not outside]
    if are_utilities:
        utilities = cells[:, ~is_outside] - cells[:, is_outside].sum(axis=1, keepdims=True)
        return Mixture(utilities=utilities, shares=shares, names=names)
    if not cells[:, is_outside].all():
        raise TableError(f"{table.source} gives the outside option a weight of 0, but it must be above 0")
    return Mixture(cells[:, ~is_outside] / cells[:, is_outside].prod(axis=1, keepdims=True), shares, names=names)


def _compute_part_worth_utilities(table: Table, column_indices: list[int], catalog: Catalog) -> FloatArray:
    """Return the utilities of the catalog's items, shape (respondent_count, item_count)."""
    outside = [
        index for index in column_indices if normalize_column_name(table.column_names[index]) in _OUTSIDE_OPTION_NAMES
    ]
    attributes = _AttributeEncoder(catalog, table.source)
    part_worth_indices = [index for index in column_indices if index not in outside]
    design_rows = [attributes.encode_attribute(table.column_names[index]) for index in part_worth_indices]
    attributes.require_all_levels()
    if len(outside) != 1:
        raise TableError(
            f"{table.source} needs one column 'none', the outside option's utility, without which part-worths have "
            "no scale; fill it with 0 if they are already relative to it"
        )
    part_worths = np.column_stack([table.read_numbers(index) for index in part_worth_indices])
    return part_worths @ np.array(design_rows) - table.read_numbers(outside[0])[:, None]


class _AttributeEncoder:
    """Map the column names of part-worths to the attributes and levels of a catalog."""

    def __init__(self, catalog: Catalog, source: str) -> None:
        self._table = catalog.table
        self._source = source
        self._levels: dict[int, Names] = {}
        self._matched: dict[int, set[int]] = {}
        self._unused: set[int] = set()

    def encode_attribute(self, column_name: str) -> FloatArray:
        """Return the design matrix column of the part-worth `column_name`, shape (item_count,)."""
        table = self._table
        if (column_index := self._find_column(column_name)) is not None:
            return (
                table.read_numbers(column_index)
                if table.is_numeric(column_index)
                else table.read_quantities(column_index)
            )
        match = _LEVEL_PATTERN.fullmatch(column_name)
        if match and (column_index := self._find_column(match[1])) is not None:
            return self._encode_level(column_index, match[2])
        matches = [index for index in range(len(table.column_names)) if self._find_level(index, column_name) != ABSENT]
        if len(matches) == 1:
            return self._encode_level(matches[0], column_name)
        problem = "values in several columns" if matches else "no item, column or value"
        raise TableError(
            f"{self._source}, column {column_name!r}: the name matches {problem} of {table.source}; "
            f"rename it like 'brand={column_name}', or delete it"
        )

    def require_all_levels(self) -> None:
        """Allow one reference level without a part-worth, or none if a part-worth is unmatched (a likely typo)."""
        for column_index, matched in self._matched.items():
            missing = [name for level, name in enumerate(self._get_level_names(column_index)) if level not in matched]
            if len(missing) > (0 if column_index in self._unused else 1):
                raise TableError(
                    f"{self._source} has no part-worth for {self._table.column_names[column_index]}={missing[-1]}; "
                    "if that is the reference level, add a column of zeros for it"
                )

    def _encode_level(self, column_index: int, name: str) -> FloatArray:
        level = self._find_level(column_index, name)
        matched = self._matched.setdefault(column_index, set())
        if level == ABSENT:
            self._unused.add(column_index)
        elif level in matched:
            raise TableError(f"{self._source} has two part-worths for {self._table.column_names[column_index]}={name}")
        matched.add(level)
        return (self._table.read_labels(column_index).codes == level).astype(np.float64)

    def _find_level(self, column_index: int, name: str) -> int:
        """Return the index of the level `name`, or ABSENT. Fall back to a unique case-insensitive match."""
        levels = self._get_level_names(column_index)
        exact = int(levels.find_indices([name])[0])
        if exact != ABSENT:
            return exact
        matches = [level for level, level_name in enumerate(levels) if level_name.casefold() == name.casefold()]
        return matches[0] if len(matches) == 1 else ABSENT

    def _find_column(self, column_name: str) -> int | None:
        matches = columns.make_named_column(column_name).find_indices(self._table.column_names)
        return matches[0] if matches else None

    def _get_level_names(self, column_index: int) -> Names:
        if column_index not in self._levels:
            self._levels[column_index] = Names(self._table.read_labels(column_index).get_names())
        return self._levels[column_index]
