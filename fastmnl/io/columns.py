"""Column specifications, and the matching of column names to them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

_UNIT_PATTERN = re.compile(r"(?<=\S)\s*[(\[](.*)[)\]]\s*$", re.DOTALL)
_NON_UNIT_PATTERN = re.compile(
    r"%|mnl|(preference|relative|fitted|estimated?|share|index|score|unitless).*", re.IGNORECASE
)


class OptionalColumnName(str):
    """A column name given for several tables at once. A table may use a default name instead."""


class Column(NamedTuple):
    """A column specification: the accepted names by priority, and the keyword argument that overrides them."""

    column_names: tuple[str, ...]
    keyword: str = ""
    is_explicit: bool = False
    """Whether the user specified the name, which makes the column required."""
    is_unitless: bool = False
    """Whether a name with a unit is rejected: `Weight (kg)` is not a preference weight."""

    def with_name(self, name: str | None) -> Column:
        if isinstance(name, OptionalColumnName):
            return self._replace(column_names=(name, *self.column_names))
        return self if name is None else Column((name,), self.keyword, is_explicit=True)

    def find_indices(self, column_names: Sequence[str]) -> list[int]:
        """Return the indices that match the highest-priority name. An exact match takes precedence."""
        return list(_match_column_names(self, tuple(column_names)))

    def matches_name(self, name: str) -> bool:
        return bool(self.find_indices([name]))


@lru_cache(maxsize=256)
def _match_column_names(column: Column, column_names: tuple[str, ...]) -> tuple[int, ...]:
    """Implement `Column.find_indices`. One read repeats each search many times."""
    keys = [normalize_column_name(name) for name in column_names]
    for accepted_name in column.column_names:
        accepted_key = normalize_column_name(accepted_name)
        indices = [index for index, key in enumerate(keys) if key == accepted_key]
        if column.is_unitless:
            indices = [index for index in indices if not has_unit(column_names[index])]
        if indices:
            exact = [index for index in indices if column.is_explicit and column_names[index].strip() == accepted_name]
            spelling = _normalize_spelling(accepted_name)
            with_same_unit = [index for index in indices if _normalize_spelling(column_names[index]) == spelling]
            return tuple(exact or with_same_unit or indices)
    return ()


def make_named_column(name: str) -> Column:
    return Column((name,), is_explicit=True)


def make_fitted_column(name: str) -> Column:
    """Return the specification of a column that a fit exports."""
    return Column((name,), is_unitless=name == "weight")


def as_column_names(column_names: str | Iterable[str] | None) -> list[str]:
    """Convert None, one column name or several to a list."""
    if column_names is None:
        return []
    names = [column_names] if isinstance(column_names, str) else column_names
    return [name if isinstance(name, OptionalColumnName) else str(name) for name in names]


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Return a key that ignores case, spacing, trailing punctuation and a unit in brackets."""
    return _normalize_spelling(_UNIT_PATTERN.sub("", name.rstrip(" ?:*")))


def has_unit(name: str) -> bool:
    bracket = _UNIT_PATTERN.search(name)
    return bracket is not None and not _NON_UNIT_PATTERN.fullmatch(bracket[1].strip())


def _normalize_spelling(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold().strip("\ufeff").strip().rstrip(" ?:*")
    return re.sub(r"[\s_-]+", "_", folded)


def _add_id_suffixes(*words: str) -> tuple[str, ...]:
    return tuple(
        word + suffix for word in words for suffix in ("", "_id", "id", "_no", "no", "_number", "_nbr", "_nr", "_num")
    )


ITEM = Column(("item",), "item_column")
REVENUE = Column(("revenue",), "revenue_column")
PRICE = Column(("price", "unit_price"), "price_column")
COST = Column(("cost", "unit_cost"), "cost_column")
AVAILABLE = Column(("available", "availability", "is_available", "in_stock"), "available_column")
STOCK = Column(("stock", "in_stock", "on_hand", "stock_on_hand", "stock_level", "units_in_stock", "inventory"))
SOLD_OUT = Column(("sold_out", "out_of_stock", "stock_out", "stockout", "unavailable", "discontinued"))
CURRENT = Column(("current",))
MIN_PRICE = Column(("min_price",))
MAX_PRICE = Column(("max_price",))

WEIGHT = Column(("weight",), "weight_column", is_unitless=True)
RELATIVE_WEIGHT = Column(("relative_weight",))
OUTSIDE_WEIGHT = Column(("outside_weight",))
UTILITY = Column(("utility",), "utility_column")
BASE_UTILITY = Column(("base_utility",), "utility_column")
SENSITIVITY = Column(("sensitivity",), "sensitivity_column")
LOG_PRICE_SENSITIVITY = Column(("log_price_sensitivity",))
NEST = Column(("fitted_nest", "nest"))
DISSIMILARITY = Column(("dissimilarity",))
NEST_OUTSIDE_WEIGHT = Column(("nest_outside_weight",))
NEST_OUTSIDE_UTILITY = Column(("nest_outside_utility",))
CATEGORY_DISSIMILARITY = Column(("category_dissimilarity",))
CATEGORY_SATURATION = Column(("category_saturation",))
STANDARD_ERROR = Column(("standard_error",))
SENSITIVITY_ERROR = Column(("sensitivity_error",))
PROBABILITY = Column(("probability",))
LOWEST_LOGGED_PRICE = Column(("lowest_logged_price",))
HIGHEST_LOGGED_PRICE = Column(("highest_logged_price",))

LOGGED_ITEM = Column(("item", "alt", "alternative"), "item_column")
OFFERED = Column(
    (*AVAILABLE.column_names, "avail", "av", "offered", *STOCK.column_names, *SOLD_OUT.column_names), "available_column"
)
SITUATION = Column(("situation", "offer", "visit", "task"), "situation_column")
ORDER = Column(_add_id_suffixes("order", "basket", "receipt", "transaction", "invoice"), "situation_column")
CHOSEN = Column(
    ("chosen", "purchases", "choice", "quantity", "qty", "units", "units_sold", "quantity_sold", "sold"),
    "chosen_column",
)
CUSTOMERS = Column(("customers", "visitors", "footfall", "traffic"), "customers_column")
DATE = Column(
    ("date", "order_date", "transaction_date", "timestamp", "datetime", "day", "week", "month", "period"), "date_column"
)
STORE = Column(_add_id_suffixes("store", "shop", "branch"), "store_column")
PERSON = Column(
    _add_id_suffixes("person", "respondent", "household", "customer", "user", "participant"), "person_column"
)
STATUS = Column(("status", "order_status", "event_type", "event"), "status_column")
SAMPLE_WEIGHT = Column(
    ("sample_weight", "survey_weight", "sampling_weight", "respondent_weight"), "sample_weight_column"
)
