"""Classify row labels by the summary words that they contain."""

import re
from enum import IntEnum

import numpy as np

from fastmnl._utils.checks import IntArray
from fastmnl.io.arrow import ArrowArray, match_regex, take_rows

_TOTAL = (
    r"(?:sub|grand)?[- ]?tota+l\w{0,2}|sum|summ[aeo]|somme|(?:ins)?gesamt\w*|zwischensumme|i alt|yhteensä|"
    r"razem|celkem|celkový součet|toplam|итого|всего|合計|合计|总计|總計|小計|小计|합계"
)
_SUM = rf"{_TOTAL}|alle?|overall|combined|soma?|suma"
_MEAN = r"average|avg|mean|mittelwert|durchschnitt|moyenne|promedio|gemiddelde?|平均"
_OTHER = r"median|minimum|maximum|count"
_SHORT = r"min|max|m[eé]dia"
_SUFFIX = r"(?: (?:all )?(?:items|products|plans|arms|offers|stores|sales|general|général))?(?: ?\(.*\))?"
_PUNCTUATION = r"[!-/:-@\[-`{-~—]"
# RE2 screens a whole column with this. It takes milliseconds to compile a Unicode character class, so there is none.
_CANDIDATE = rf"(?i)(?:^|\W)(?:{_SUM}|{_MEAN})(?:\W|$)|^\W*(?:{_OTHER})|^(?:{_SHORT})\W?$|^{_PUNCTUATION}*$"


class LabelKind(IntEnum):
    """How strongly a label suggests a summary."""

    ORDINARY = 0
    PARTIAL = 1  # "Tea total", but also the items "Total Care" and "Max"
    GENERIC = 2  # "All", or a blank: a summary if its numbers match, and otherwise an item
    EXPLICIT = 3  # "Total" or "Average": ambiguous if its numbers do not match


_PATTERNS = {
    LabelKind.EXPLICIT: rf"(?i)^[^\w=]*(?:{_TOTAL}|{_MEAN}|{_OTHER}){_SUFFIX}\W*$",
    LabelKind.GENERIC: rf"(?i)^\W*(?:(?:{_SUM}){_SUFFIX}\W*)?$",
    LabelKind.PARTIAL: rf"(?i)\b(?:{_SUM}|{_MEAN})\b|^(?:{_SHORT})\W?$",
}
_STATISTICS = {
    "sum": rf"(?i)\b(?:{_SUM})\b",
    "mean": f"(?i){_MEAN}",
    "count": "(?i)count",
    "quantile": f"(?i){_OTHER}|{_SHORT}",
}


def classify_labels(texts: ArrowArray) -> IntArray:
    """Return the `LabelKind` of each of `texts`."""
    labels = np.zeros(len(texts), np.int64)
    indices = np.flatnonzero(match_regex(texts, _CANDIDATE))
    for index, text in zip(indices, take_rows(texts, indices).to_pylist(), strict=True):
        labels[index] = next((label for label, pattern in _PATTERNS.items() if re.search(pattern, text)), 0)
    return labels


def get_statistic(text: str) -> str | None:
    """Return the statistic that `text` names: "sum", "mean", "count", "quantile" or None."""
    return next((statistic for statistic, pattern in _STATISTICS.items() if re.search(pattern, text)), None)
