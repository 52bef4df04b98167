"""Parse locale-formatted numbers: 1,299.00 and 1.299,00, currency symbols, percentages and accounting negatives."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl._utils.option_names import format_option
from fastmnl.io.arrow import ArrowArray, factorize_array, iter_string_buffers, match_regex, take_rows, to_numpy

_CURRENCY = r"(?:(?:US|[ACR])?\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|SEK|NOK|DKK|PLN|kr\.?|zł)"
_GROUP_SEPARATOR = r"[ '\x{2019}\x{a0}\x{202f}\x{2009}]"
_FULL_WIDTH = r"[\x{ff10}-\x{ff19}]"
_AMBIGUOUS_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_NEGATIVE_BYTES = [ord("-"), ord("("), "\u2212".encode()[0]]
_SAMPLE_ROW_COUNT = 10_000
_REWRITES = (
    (rf"{_GROUP_SEPARATOR}*(?:{_CURRENCY}){_GROUP_SEPARATOR}*|{_GROUP_SEPARATOR}*%$|^'", ""),
    (r"[\x{2212}\x{2013}]", "-"),
    (r"^\((\d.*)\)$", r"-\1"),
    (r"^(\d.*\d|\d)-$", r"-\1"),
)


class CellParseError(ValueError):
    """The cell at `index` cannot be parsed. `Table` converts this to a `TableError` with the row and column."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = int(index)


def parse_float_literals(strings: ArrowArray, decimal: str | None) -> FloatArray | None:
    """Fast path: return the numbers if all are unambiguous float literals, and otherwise None."""
    try:
        numbers = to_numpy(pc.cast(strings, pa.float64()))
    except pa.ArrowInvalid:
        return None
    if decimal == "." or (decimal is None and find_decimal_marks(strings) == {"."}):
        return numbers
    return None if pc.any(pc.match_substring(strings, ".")).as_py() else numbers


def parse_numbers(strings: ArrowArray, decimal: str | None, infer_mark: Callable[[str], str | None]) -> FloatArray:
    """Parse `strings` as numbers.

    `infer_mark(separator)` returns the decimal mark for ambiguous cells such as 1,234, or None if it is undetermined.
    """
    plain = parse_float_literals(strings, decimal)
    if plain is not None:
        return plain
    stripped = _strip_symbols(strings)
    has_point = _detect_decimal_point(stripped, decimal, infer_mark)
    _check_single_currency(strings)
    numbers = np.empty(len(strings))
    for mask, mark in ((has_point, "."), (~has_point, ",")):
        rows = np.flatnonzero(mask)
        digits = pc.replace_substring_regex(take_rows(stripped, rows), rf"[^-+eE\d{mark}]", "")
        numbers[rows] = to_numpy(pc.cast(pc.replace_substring(digits, ",", "."), pa.float64()))
    return np.where(match_regex(strings, "%$"), numbers / 100, numbers)


def match_numbers(strings: ArrowArray) -> BoolArray:
    return match_regex(_strip_symbols(strings), f"{_build_number_pattern('.')}|{_build_number_pattern(',')}")


def may_contain_negative(strings: ArrowArray) -> bool:
    """Scan the bytes of a string array for a minus sign or an opening parenthesis."""
    return any(np.isin(buffer, _NEGATIVE_BYTES, kind="sort").any() for buffer in iter_string_buffers(strings))


def match_ambiguous_numbers(strings: ArrowArray) -> BoolArray:
    """Return a mask of the cells, such as 1,234, whose separator may be a decimal mark or a thousands separator."""
    return match_regex(_strip_symbols(strings), _AMBIGUOUS_PATTERN)


def find_decimal_marks(strings: ArrowArray) -> set[str]:
    """Return the decimal marks that some cell requires. The set is empty if the column is not numeric."""
    stripped = _strip_symbols(factorize_array(strings[:_SAMPLE_ROW_COUNT])[1])
    point = match_regex(stripped, _build_number_pattern("."))
    comma = match_regex(stripped, _build_number_pattern(","))
    if not (point | comma | match_regex(stripped, "^$")).all():
        return set()
    return {mark for mark, is_required in ((".", point & ~comma), (",", comma & ~point)) if is_required.any()}


def are_grouped_counts(strings: ArrowArray, separator: str, delimiter: str) -> bool:
    """Return whether `separator` groups thousands in quantities such as 1.250, in a file with no decimal mark.

    It may be a decimal mark if only zeros follow it, or if the other quantities are all below 100: 1.250 beside 6 may
    be kilograms. A comma-delimited file is taken to have no decimal commas.
    """
    stripped = _strip_symbols(strings)
    if not match_regex(stripped, rf"[{separator}]0{{0,2}}[1-9]").any():
        return False
    has_small_counts = match_regex(stripped, r"^[1-9]\d?$").any()
    return bool(separator == delimiter or not has_small_counts or match_regex(stripped, r"^\d{3}$").any())


def _build_number_pattern(mark: str) -> str:
    """Return a regex for a number with decimal mark `mark`, optionally grouped by the other mark or a space."""
    other = "," if mark == "." else "."
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{other}]\d{{2,3}})*[{other}]\d{{3}}|(?:{_GROUP_SEPARATOR}\d{{3}})+)"
    return rf"^[-+]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"


def _strip_symbols(strings: ArrowArray) -> ArrowArray:
    """Remove currency symbols and percent signs, and rewrite every negative notation as a leading minus."""
    if pc.any(pc.match_substring_regex(strings, _FULL_WIDTH)).as_py():
        strings = pc.utf8_normalize(strings, "NFKC")
    for pattern, replacement in _REWRITES:
        strings = pc.replace_substring_regex(strings, pattern, replacement)
    return strings


def _detect_decimal_point(
    stripped: ArrowArray, decimal: str | None, infer_mark: Callable[[str], str | None]
) -> BoolArray:
    """Return a mask of the cells whose decimal mark is the point and not the comma."""
    point = match_regex(stripped, _build_number_pattern(".")) & (decimal != ",")
    comma = match_regex(stripped, _build_number_pattern(",")) & (decimal != ".")
    is_parsable = point | comma
    if not is_parsable.all():
        with_mark = f" with the decimal mark {decimal!r}" if decimal else ""
        raise CellParseError(int(is_parsable.argmin()), f"is not a number{with_mark}")
    is_ambiguous = point & comma & match_regex(stripped, _AMBIGUOUS_PATTERN)
    for separator in ".,":
        ambiguous_rows = np.flatnonzero(is_ambiguous & match_regex(stripped, f"[{separator}]"))
        if not ambiguous_rows.size:
            continue
        mark = infer_mark(separator)
        if mark is None:
            problem = "could have a decimal mark or a thousands separator"
            raise CellParseError(ambiguous_rows[0], f"{problem}; set {format_option('decimal')} to . or ,")
        point[ambiguous_rows] = mark == "."
    return point


def _check_single_currency(strings: ArrowArray) -> None:
    currency_rows = np.flatnonzero(match_regex(strings, _CURRENCY))
    found = pc.struct_field(pc.extract_regex(take_rows(strings, currency_rows), f"(?P<sign>{_CURRENCY})"), 0)
    codes, symbols = factorize_array(found)
    if len(symbols) > 1:
        raise CellParseError(
            currency_rows[codes.argmax()], f"has a different currency from the preceding rows ({symbols[0]})"
        )
