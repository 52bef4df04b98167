"""Find a log's date if no column has a usual name for it, and combine a date that spans several columns."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_argument
from fastmnl.data import column_hints as hints
from fastmnl.data.column_profile import Grouping, TableProfile, format_values
from fastmnl.data.logs.dates import contains_dates
from fastmnl.io.arrow import factorize_array, from_numpy, from_strings
from fastmnl.io.casting import Labels
from fastmnl.io.table import Table

_HINTS = {
    "year": hints.YEAR_NAME,
    "quarter": hints.QUARTER_NAME,
    "month": hints.MONTH_NAME,
    "week": hints.WEEK_NAME,
    "day": hints.DAY_NAME,
}
_COMBINATIONS = (
    {"year": 9999, "month": 12, "day": 31},
    {"year": 9999, "week": 366, "day": 7},
    {"year": 9999, "day": 366},
    {"year": 9999, "week": 366},
    {"year": 9999, "month": 366},
    {"year": 9999, "quarter": 4},
    {"month": 12, "day": 31},
    {"week": 9999, "day": 7},
)
"""The largest number of each part, for the combinations that are inferred from column names, by priority."""
_MONTH_PATTERNS = (
    *("jan|ene|gen", "f[e]?[bv]", "m[a]?e?r", "a[pbv]r", "m[ae][yig]", "jun|juin|giu", "jul|juil|lug", "aug|ago|aou"),
    *("se[pt]", "o[ckut]t", "nov", "d[ei][cz]"),
)
"""The prefixes of the month names in English and other Western European languages."""
_WEEKDAY_PATTERNS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


def find_date_parts(profile: TableProfile, candidates: Sequence[int], item: int | None) -> list[int]:
    """Return the columns among `candidates` that form a date, such as year and week, from the longest unit."""
    names = profile.table.column_names
    positions = {}
    for part, hint in _HINTS.items():
        if matches := [position for position in candidates if hint.matches(names[position])]:
            positions[part] = matches[0]
    if len(positions) < 2:
        return []
    if "year" in positions:
        # The model year of a car, or the vintage of a wine, is an attribute of the item.
        years = profile.read_codes(positions["year"])
        if years.any() and Grouping(profile.read_codes(item)).determines(years):
            del positions["year"]
    maxima = {part: _find_max_number(profile, position) for part, position in positions.items()}
    if any(maxima[part] > 366 for part in ("day", "week") if part in maxima):
        return []
    if "day" in positions and not _is_day_number(profile, positions["day"], maxima):
        combinations = [limits for limits in _COMBINATIONS if "day" not in limits or "week" in limits]
    else:
        combinations = list(_COMBINATIONS)
    for limits in combinations:
        if all(maxima.get(part, np.inf) <= limit for part, limit in limits.items()):
            return [positions[part] for part in limits]
    return []


def find_unnamed_date(profile: TableProfile, candidates: Sequence[int], item: int) -> int | None:
    """Return the only column among `candidates` that has dates and is not an attribute of the item or the buyer."""
    table = profile.table
    items = Grouping(profile.read_codes(item))
    found = [
        position
        for position in candidates
        if profile.read_labels(position) is not None
        and not hints.ATTRIBUTE_OWNER_NAME.occurs_in(table.column_names[position])
        and not items.determines(profile.read_codes(position))
        and not profile.sample.find_blanks(position)[:-1].any()  # The last row may be a total.
        and contains_dates(profile.sample, position)
    ]
    if len(found) > 1:
        names = [table.column_names[position] for position in found]
        raise TableError(
            f"{table.source} has several columns of dates ({format_values(names)}); "
            f"name the date of the sale, as in {format_argument('date_column', names[0])}"
        )
    return found[0] if found else None


def combine_date_parts(table: Table, positions: Sequence[int], column_name: str) -> Table:
    """Add the column `column_name`, with ISO dates for a year, a month and a day, and else labels such as 2024-W07."""
    names = [table.column_names[position] for position in positions]
    ranks = [next((rank for rank, hint in enumerate(_HINTS.values()) if hint.matches(name)), None) for name in names]
    if None not in ranks:
        positions = [positions[index] for index in np.argsort(np.array(ranks))]
    parts = [table.read_labels(position) for position in positions]
    combined = parts[0]
    for part in parts[1:]:
        combined = Labels(*factorize_array(from_numpy(combined.codes.astype(np.int64) * part.count + part.codes)))
    first_rows = combined.find_first_rows()
    texts = [
        _format_part(table, position)[part.codes[first_rows]] for position, part in zip(positions, parts, strict=True)
    ]
    labels = from_strings(["-".join(filter(None, row)) for row in zip(*texts, strict=True)])
    return table.with_columns({column_name: pa.DictionaryArray.from_arrays(from_numpy(combined.codes), labels)})


def _format_part(table: Table, position: int) -> np.ndarray:
    """Return the text of each label of a part. A label without a number stays as it is, for a row of totals."""
    name = table.column_names[position]
    labels = table.read_labels(position)
    texts = labels.get_names()
    numbers = [_parse_part(text) for text in texts]
    is_valid = np.array([number is not None for number in numbers])
    if is_valid.mean() < 0.5 and not contains_dates(table, position):
        table.check_cells(is_valid[labels.codes], position, "is not a number, a month or a weekday")
    prefix = "W" if hints.WEEK_NAME.matches(name) else "Q" if hints.QUARTER_NAME.matches(name) else ""
    offset = 2000 if hints.YEAR_NAME.matches(name) and max(filter(None, numbers), default=0) < 100 else 0
    width = 1 if prefix == "Q" else 2
    return np.array(
        [
            text if number is None else f"{prefix}{number + offset:0{width}}"
            for text, number in zip(texts, numbers, strict=True)
        ],
        object,
    )


def _parse_part(text: str) -> int | None:
    """Return the number in a label such as 7, W07 or FY2024, or that of a month or a weekday."""
    if match := re.fullmatch(r"\D*(\d{1,9})(?:\.0*)?\D*", text):
        return int(match[1])
    word = hints.split_words(text)
    for patterns in (_MONTH_PATTERNS, _WEEKDAY_PATTERNS):
        for number, pattern in enumerate(patterns, 1):
            if word.isalpha() and re.match(pattern, word):
                return number
    return None


def _find_max_number(profile: TableProfile, position: int) -> float:
    """Return the largest number of a part, or infinity if most of its labels are not numbers, as full dates are not."""
    labels = profile.read_labels(position)
    if labels is None or labels.count > 9999:
        return np.inf
    numbers = [number for number in map(_parse_part, labels.get_names()) if number is not None]
    return max(numbers) if 2 * len(numbers) >= labels.count else np.inf


def _is_day_number(profile: TableProfile, position: int, maxima: dict[str, float]) -> bool:
    """Return whether the column counts the days of a month or a year, and not those of a week."""
    return profile.read_numbers(position) is not None and not ("week" in maxima and maxima["day"] <= 7)
