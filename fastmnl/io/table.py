"""An immutable table with typed column readers. Its errors name the source, the row and the column."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import TableSource
from fastmnl.io.arrow import (
    ArrowArray,
    factorize_array,
    from_numpy,
    from_strings,
    is_dictionary_encoded,
    match_regex,
    take_in_blocks,
    take_rows,
    to_numpy,
)
from fastmnl.io.casting import (
    Labels,
    as_labels,
    as_names,
    as_text,
    contains_only_integers,
    get_typed_numbers,
    has_numeric_type,
    is_nested,
    is_text,
    normalize_array_type,
)
from fastmnl.io.columns import SOLD_OUT, STOCK, Column, normalize_column_name
from fastmnl.io.names import ABSENT, Names, build_index_pattern
from fastmnl.io.number_parsing import (
    CellParseError,
    are_grouped_counts,
    find_decimal_marks,
    match_numbers,
    parse_float_literals,
    parse_numbers,
)
from fastmnl.io.raw_table import FULL_MATCH, NO_MATCH, PARTIAL_MATCH, FilePart, RawTable, ReadOptions, check_option
from fastmnl.io.sources import describe_source, read_raw_table

MAX_COUNT = 1e15
_TRUE_PATTERN = r"(?i)^(?:true|yes|y|t|x|available|in[ _]?stock)$"
_FALSE_PATTERN = r"(?i)^(?:false|no|n|f|unavailable|not available|out[ _]?of[ _]?stock|sold[ _]?out)$"
_SPREADSHEET_ERROR = r"^#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!|NOT CALCULATED)$"
_SAMPLE_ROW_COUNT = 10_000


def read_table(
    source: TableSource, kind: str, required: Sequence[Column], read_options: ReadOptions, likely: Sequence[Column] = ()
) -> Table:
    """Read the table that has the `required` columns, and drop its blank rows.

    Among several matching header rows or sheets, those that also have a `likely` column take precedence. Error messages
    call an in-memory source "the `kind`".
    """
    check_option("decimal", read_options.decimal, (".", ","))
    check_option("summary_rows", read_options.summary_rows, ("drop", "keep"))

    def score_header(array: Sequence[str]) -> int:
        if not all(column.find_indices(array) for column in required):
            return NO_MATCH
        return FULL_MATCH if not likely or any(column.find_indices(array) for column in likely) else PARTIAL_MATCH

    label = describe_source(source, kind)
    raw_table = read_raw_table(source, label, score_header, read_options)
    table = Table(raw_table, label, read_options.decimal, read_options.summary_rows)
    if not any(table.column_names):
        raise TableError(f"{label} is empty")
    first, *_ = [table.require_column(column) for column in required] or [0]
    return table.drop_blank_rows(first)


class GroupIndex(NamedTuple):
    """A grouping of rows, with groups numbered in order of first appearance."""

    codes: IntArray
    """The group of each row, shape (row_count,)."""
    first_rows: IntArray
    """The first row of each group, shape (group_count,)."""

    @property
    def group_count(self) -> int:
        return self.first_rows.size

    def matches_first_row(self, values: NDArray[Any]) -> BoolArray:
        """Return a mask of the rows whose value equals that of the first row of their group."""
        return values == values[self.first_rows][self.codes]

    def sum_by_group(self, values: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return the sum of `values` per group, or the group sizes if `values` is None."""
        return np.bincount(self.codes, values, self.group_count)


class Table:
    """An immutable table. A `position` is a column index, as `find_column` and `require_column` return it."""

    def __init__(
        self, raw_table: RawTable, source: str, decimal: str | None = None, summary_rows: str | None = None
    ) -> None:
        self.source = source
        self.summary_rows = summary_rows
        self.column_names = [name.strip() for name in raw_table.column_names]
        self.ignored_names: frozenset[str] = frozenset()
        self._decimal = decimal
        self._separator = raw_table.separator
        self._categorical_positions = set(raw_table.categorical_positions)
        self._columns = [normalize_array_type(array) for array in raw_table.columns]
        self._selected_rows: IntArray | None = None
        self._parts = raw_table.parts or (FilePart(source, raw_table.first_row, 0),)
        self._source_rows: IntArray | None = None
        self._memo: dict[tuple[str, int | tuple[int, ...]], Any] = {}

    def __len__(self) -> int:
        return len(self._columns[0]) if self._selected_rows is None else self._selected_rows.size

    def select_rows(self, rows: IntArray) -> Self:
        """Return a lazy view of `rows`. Errors keep the row numbers of the source."""
        selected = copy.copy(self)
        selected._selected_rows = rows if self._selected_rows is None else self._selected_rows[rows]
        selected._source_rows = rows if self._source_rows is None else self._source_rows[rows]
        selected._memo = {}
        return selected

    def copy_rows(self, rows: IntArray) -> Self:
        """Return `rows` in arrays of their own, so that pickling them for a worker does not copy the whole table."""
        copied = self.select_rows(rows)
        indices = from_numpy(rows if self._selected_rows is None else self._selected_rows[rows])
        copied._columns, copied._selected_rows = [array.take(indices) for array in self._columns], None
        return copied

    def filter_rows(self, mask: BoolArray) -> Self:
        return self if mask.all() else self.select_rows(np.flatnonzero(mask))

    def with_columns(self, added: Mapping[str, Any], dropped: Sequence[int] = ()) -> Self:
        """Drop the `dropped` columns and append `added`: NumPy arrays, string lists or Arrow arrays."""
        kept = [index for index in range(len(self.column_names)) if index not in dropped]
        changed = copy.copy(self)
        changed.column_names = [self.column_names[index] for index in kept] + list(added)
        changed._columns = [*map(self.get_array, kept), *map(_as_arrow_array, added.values())]
        changed._selected_rows = None
        changed._categorical_positions = {new for new, old in enumerate(kept) if old in self._categorical_positions}
        changed._memo = {
            (kind, kept.index(index)): value for (kind, index), value in self._memo.items() if index in kept
        }
        return changed

    def with_ignored_names(self, names: Iterable[str]) -> Self:
        """Return a view in which only an explicit `Column` finds the columns `names`."""
        changed = copy.copy(self)
        changed.ignored_names = frozenset(names)
        return changed

    def with_decimal(self, decimal: str) -> Self:
        """Return a view that parses numbers with the decimal mark `decimal`."""
        changed = copy.copy(self)
        changed._decimal = decimal
        changed._memo = {}
        return changed

    def drop_blank_rows(self, first_position: int) -> Self:
        """Drop the rows that are blank in every column. Only rows blank in `first_position` are scanned further."""
        if contains_only_integers(self.get_array(first_position)):
            return self
        if not _is_empty(self.read_labels(first_position).texts).any():
            return self
        rows = np.flatnonzero(self.find_blanks(first_position))
        for position in range(len(self.column_names)):
            if rows.size:
                rows = rows[_is_empty(self._read_strings(position, rows))]
        return self.select_rows(np.delete(np.arange(len(self)), rows)) if rows.size else self

    def find_column(self, column: Column) -> int | None:
        """Return the index of an optional column, or None. A column that the user specified is required."""
        names = self.column_names
        if self.ignored_names and not column.is_explicit:
            names = ["" if name in self.ignored_names else name for name in names]
        found = column.find_indices(names)
        if len(found) > 1:
            name = normalize_column_name(self.column_names[found[0]])
            raise TableError(f"{self.source} has {len(found)} columns named {name!r}; rename one")
        if not found and column.is_explicit:
            self.raise_missing_column(column)
        return found[0] if found else None

    def require_column(self, column: Column) -> int:
        """Return the index of a required column."""
        position = self.find_column(column)
        if position is None:
            self.raise_missing_column(column)
        return position

    def raise_missing_column(self, column: Column) -> NoReturn:
        expected_names = " or ".join(map(repr, column.column_names[:2]))
        hint = f"; name it with {format_option(column.keyword)}" if column.keyword and not column.is_explicit else ""
        if len(self.column_names) == 1:
            hint = "; columns must be separated by commas, semicolons, tabs or pipes"
        raise TableError(
            f"{self.source} has no column {expected_names} (it has: {', '.join(self.column_names)[:300]}){hint}"
        )

    def describe_column(self, position: int) -> str:
        return f"{self.source}, column {self.column_names[position]!r}"

    def get_row_number(self, index: int) -> int:
        """Return the 1-based row number in the source, or in the row's file if the source has several."""
        return self._locate_row(index)[1]

    def _locate_row(self, index: int) -> tuple[str, int]:
        """Return the label of the file that has the row `index`, and the row's 1-based number in it."""
        offset = int(index if self._source_rows is None else self._source_rows[index])
        for part in self._parts[:-1]:
            if offset < part.row_count:
                return part.label, part.first_row + offset
            offset -= part.row_count
        return self._parts[-1].label, self._parts[-1].first_row + offset

    def raise_cell_error(self, index: int, position: int, problem: str) -> NoReturn:
        (cell,) = self.read_text(position, np.array([index]))
        label, row_number = self._locate_row(index)
        location = f"{label}, row {row_number}, column {self.column_names[position]!r}"
        if cell == "#NOT CALCULATED":
            raise TableError(f"{location}: the formula has no stored value; open the workbook and save it again")
        raise TableError(f"{location}: {cell[:80]!r} {problem}" if cell else f"{location}: the cell is empty")

    def check_cells(self, valid: BoolArray, position: int, problem: str) -> None:
        if not valid.all():
            self.raise_cell_error(int(valid.argmin()), position, problem)

    def require_distinct(self, position: int) -> None:
        labels = self.require_labels(position)
        if labels.count < len(self):
            self.check_cells(
                labels.find_first_rows()[labels.codes] == np.arange(len(self)), position, "is listed twice"
            )

    def get_array(self, position: int) -> ArrowArray:
        """Return a column as an Arrow array of its source type."""
        array = self._columns[position]
        rows = self._selected_rows
        return array if rows is None else self._get_cached("cells", position, lambda: take_rows(array, rows))

    def read_text(self, position: int, rows: IntArray | None = None) -> list[str]:
        return self._read_strings(position, rows).to_pylist()

    def find_blanks(self, position: int) -> BoolArray:
        if contains_only_integers(self._columns[position]):
            return np.zeros(len(self), np.bool_)
        labels = self.read_labels(position)
        return _is_empty(labels.texts)[labels.codes]

    def read_labels(self, position: int) -> Labels:
        """Factorize a column. A blank is an ordinary label."""
        return self._get_cached(
            "values", position, lambda: self._convert_column(as_labels, position, self.get_array(position))
        )

    def read_label_names(self, position: int) -> list[str]:
        return self.read_labels(position).get_names()

    def require_labels(self, position: int) -> Labels:
        """Factorize a column, and reject blank cells, spreadsheet error values and nested values."""
        if is_nested(self._columns[position]):
            raise TableError(f"{self.describe_column(position)}: expected names, not {self._columns[position].type}")
        labels = self.read_labels(position)
        if contains_only_integers(self._columns[position]):
            return labels
        is_valid = self._get_cached(
            "valid", position, lambda: ~(_is_empty(labels.texts) | match_regex(labels.texts, _SPREADSHEET_ERROR))
        )
        if not is_valid.all():
            self.check_cells(is_valid[labels.codes], position, "is a spreadsheet error value, not a name")
        return labels

    def has_index_collisions(self, position: int) -> bool:
        """Return whether some name in the column may be a row index."""

        def find_collision() -> bool:
            texts = self.read_labels(position).texts
            # A number starts with a character below ":", and this comparison is ten times as fast as the pattern.
            candidates = texts.filter(pc.less(texts, from_strings([":"])[0]))
            return bool(match_regex(candidates, build_index_pattern(len(self))).any())

        return self._get_cached("collisions", position, find_collision)

    def require_codes(self, position: int, names: Sequence[str], keyword: str) -> IntArray:
        """Return the code of each of `names` in a column. The error for an unknown name cites the option `keyword`."""
        labels = self.read_labels(position)
        codes = find_codes(labels, names)
        if (codes == ABSENT).any():
            name = names[int(codes.argmin())]
            raise InputError(
                f"{format_option(keyword)} names {name!r}, which is not in column {self.column_names[position]!r} "
                f"of {self.source}{Names(labels.get_names()).format_suggestion(name)}"
            )
        return codes

    def find_rows_named(self, position: int, name: str) -> BoolArray:
        labels = self.read_labels(position)
        return labels.codes == find_codes(labels, [name])[0]

    def group_by(self, *positions: int) -> GroupIndex:
        """Group the rows by the labels of these columns. The result is cached and must not be modified."""
        return self._get_cached("key", positions, lambda: self._build_group_index(positions))

    def _build_group_index(self, positions: Sequence[int]) -> GroupIndex:
        labels = self.require_labels(positions[0])
        codes = labels.codes.astype(np.int64)
        for position in positions[1:]:
            labels = self.require_labels(position)
            labels = Labels(*factorize_array(from_numpy(codes * labels.count + labels.codes)))
            codes = labels.codes.astype(np.int64)
        return GroupIndex(codes, labels.find_first_rows())

    def is_category(self, position: int) -> bool:
        """Return whether the source data frame gave the column a categorical type."""
        return position in self._categorical_positions

    def has_numeric_type(self, position: int) -> bool:
        """Return whether the source stores the column as numbers, and not as text."""
        return has_numeric_type(self._columns[position])

    def sample_typed_numbers(self, position: int) -> FloatArray | None:
        """Return the first rows of a column that has a numeric type, with NaN for blanks, and otherwise None."""
        if not self.has_numeric_type(position):
            return None
        return get_typed_numbers(self.get_array(position)[:_SAMPLE_ROW_COUNT])

    def is_numeric(self, position: int) -> bool:
        """Return whether some sampled cell is a number, in which case every cell must be one."""
        if (numbers := self.sample_typed_numbers(position)) is not None:
            return bool(np.isfinite(numbers).any())
        sample = self._convert_column(as_text, position, self.get_array(position)[:_SAMPLE_ROW_COUNT])
        # The first cell usually decides.
        return bool(match_numbers(sample[:1]).any() or match_numbers(sample).any())

    def read_numbers(self, position: int, minimum: float = -np.inf, blank: float | None = None) -> FloatArray:
        """Parse finite numbers. An empty cell becomes `blank`, or is an error. The result must not be modified."""
        numbers = self._get_cached("numbers", position, lambda: self._parse_column(position, is_quantity=False))
        return self._check_numbers(numbers, position, minimum, blank)

    def read_quantities(self, position: int, minimum: float = 0, blank: float | None = None) -> FloatArray:
        """Parse quantities as `read_numbers` does, but yes and no are 1 and 0, and 1.234 may be a grouped count."""
        amounts = self._get_cached("amounts", position, lambda: self._parse_column(position, is_quantity=True))
        return self._check_numbers(amounts, position, minimum, blank)

    def read_counts(self, position: int) -> IntArray:
        """Parse nonnegative integer quantities."""
        amounts = self.read_quantities(position)
        is_integral = (amounts == np.floor(amounts)) & (amounts <= MAX_COUNT)
        self.check_cells(is_integral, position, "must be a whole number up to 1e15")
        return amounts.astype(np.int64)

    def read_availability(self, position: int) -> BoolArray:
        """Parse booleans or stock levels as a mask. A column name such as sold_out inverts it."""
        amounts = self.read_quantities(position, minimum=-np.inf)
        name = self.column_names[position]
        if amounts.min(initial=np.inf) == 1 and amounts.max() == 2 and not STOCK.matches_name(name):
            self.check_cells(amounts == 1, position, "could mean yes or no; use yes and no, or 1 and 0")
        return (amounts > 0) != SOLD_OUT.matches_name(name)

    def _get_cached(self, kind: str, position: int | tuple[int, ...], compute: Callable[[], Any]) -> Any:
        if (kind, position) not in self._memo:
            self._memo[kind, position] = compute()
        return self._memo[kind, position]

    def _read_strings(self, position: int, rows: IntArray | None = None) -> ArrowArray:
        array = self.get_array(position)
        return self._convert_column(as_names, position, array if rows is None else take_rows(array, rows))

    def _convert_column(self, convert: Callable[[ArrowArray], Any], position: int, array: ArrowArray) -> Any:
        try:
            return convert(array)
        except pa.ArrowException:
            raise TableError(f"{self.describe_column(position)}: cannot read {array.type}") from None

    def _check_numbers(self, numbers: FloatArray, position: int, minimum: float, blank: float | None) -> FloatArray:
        is_finite = np.isfinite(numbers)
        if not is_finite.all():
            is_allowed_blank = self.find_blanks(position) & (blank is not None)
            self.check_cells(is_finite | is_allowed_blank, position, "is not a finite number")
            numbers = np.where(is_allowed_blank, blank or 0.0, numbers)
        if minimum > -np.inf:
            self.check_cells((numbers >= minimum) | ~is_finite, position, f"must be at least {minimum:g}")
        return numbers

    def _parse_column(self, position: int, is_quantity: bool) -> FloatArray:
        """Parse a column, with NaN for blanks. Typed numbers are never converted to text."""
        array = self.get_array(position)
        is_factorized = is_dictionary_encoded(array) or ("values", position) in self._memo
        if is_text(array) and not array.null_count and not is_factorized:
            plain = parse_float_literals(array, self._decimal)
            if plain is not None:
                return plain
        typed = get_typed_numbers(array)
        if typed is None:
            return self._parse_text(position, is_quantity)
        untyped = np.flatnonzero(np.isnan(typed))
        if untyped.size:
            typed[untyped] = self.select_rows(untyped)._parse_text(position, is_quantity)
        return typed

    def _parse_text(self, position: int, is_quantity: bool) -> FloatArray:
        """Parse each distinct value once."""
        codes, texts = self.read_labels(position)
        numbers = np.full(len(texts), np.nan)
        if is_quantity or pa.types.is_boolean(self._columns[position].type):
            numbers[match_regex(texts, _TRUE_PATTERN)] = 1
            numbers[match_regex(texts, _FALSE_PATTERN)] = 0
        unparsed = np.flatnonzero(np.isnan(numbers) & ~_is_empty(texts))
        strings = take_rows(texts, unparsed)
        try:
            numbers[unparsed] = parse_numbers(
                strings, self._decimal, lambda mark: self._infer_decimal_mark(strings, mark, is_quantity)
            )
        except CellParseError as error:
            self.raise_cell_error(int(np.argmax(codes == unparsed[error.index])), position, str(error))
        return take_in_blocks(numbers, codes)

    def _infer_decimal_mark(self, strings: ArrowArray, separator: str, is_quantity: bool) -> str | None:
        """Infer the decimal mark of cells such as 1,234 from their column, or else from the other columns.

        Without evidence from either, quantities may be grouped counts. For other numbers, the only safe default is a
        point in a file that is not semicolon-delimited.
        """
        marks = find_decimal_marks(strings)
        if not marks:
            texts = (as_text(array[:_SAMPLE_ROW_COUNT]) for array in self._columns if is_text(array))
            marks = set().union(*map(find_decimal_marks, texts))
        if marks:
            return marks.pop() if len(marks) == 1 else None
        if is_quantity:
            return {".": ",", ",": "."}[separator] if are_grouped_counts(strings, separator, self._separator) else None
        return "." if separator == "." and self._separator != ";" else None


def find_codes(labels: Labels, names: Sequence[str]) -> IntArray:
    """Return the code of each name, or ABSENT. Only names that may have another spelling use the slower lookup."""
    names = [name.strip() for name in names]
    exact = pc.index_in(from_strings(names), value_set=labels.texts).to_pylist()
    codes = np.array([ABSENT if code is None else code for code in exact], np.int64)
    retry_indices = [index for index in np.flatnonzero(codes == ABSENT) if not _has_unique_spelling(names[index])]
    if retry_indices:
        codes[retry_indices] = Names(labels.get_names()).find_indices([names[index] for index in retry_indices])
    return codes


def _has_unique_spelling(name: str) -> bool:
    return name.isascii() and not name[:1].isdigit() and " " not in name


def _is_empty(texts: ArrowArray) -> BoolArray:
    return to_numpy(pc.binary_length(texts)) == 0


def _as_arrow_array(values: Any) -> ArrowArray:
    if isinstance(values, np.ndarray):
        return from_numpy(values.astype(np.uint8) if values.dtype == np.bool_ else values)
    return from_strings(values) if isinstance(values, list) else values
