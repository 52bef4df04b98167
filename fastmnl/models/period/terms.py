"""The regressors of the period model: price terms with their dynamics, and the calendar."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.data.period_log import DAYS_PER_WEEK, DAYS_PER_YEAR
from fastmnl.io.state.schema import Key
from fastmnl.models.period.options import PRICE_TERMS

PRICE_TERM_NAMES = (
    "level",
    "log(price)",
    "discount from reference",
    "new cut",
    "sale depth",
    "sale depth above recent",
)
LEVEL, LOG_PRICE, DISCOUNT, NEW_CUT, SALE_DEPTH, NEW_SALE_DEPTH, FIRST_FEATURE = range(7)
STORE_TERM_COUNT = 2
"""The level and log price also vary by store."""
_REFERENCE, _PREVIOUS, _REGULAR, _SALE_AGE, _PAST_DEPTH, MEMORY_SIZE = range(6)


class Panel(NamedTuple):
    """Offers in chronological order within each store. An entry is one item of one offer."""

    starts: IntArray
    stores: IntArray  # per offer, as are times and customers
    times: FloatArray  # in days
    customers: FloatArray
    items: IntArray  # per entry, as are log_prices and features
    log_prices: FloatArray  # relative to the item's base price
    features: FloatArray  # shape (entry_count, feature_count), with promotions first

    def repeat_by_entry[Scalar: np.generic](self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        return np.repeat(values, np.diff(self.starts), axis=0)


class Specification(NamedTuple):
    """The choices that validation makes. Durations are in days."""

    half_life: Annotated[float, Key("half_life", lambda _, text: float(text), str)]
    """The age at which a period has half the weight; may be infinite."""
    level_half_life: Annotated[float, Key("level_half_life")]
    """The same for the mean of an item's drifting level, which is its forecast."""
    reference_half_life: Annotated[float, Key("reference_half_life")]
    has_weekdays: Annotated[bool, Key("has_weekdays")]
    harmonic_count: Annotated[int, Key("harmonic_count")]
    """The number of annual Fourier harmonics."""
    nest_column: Annotated[str | None, Key("nest_column")]

    def build_calendar(self, times: FloatArray) -> FloatArray:
        """Return the calendar terms, shape (len(times), term_count). Each has the mean 0 over a week or a year."""
        weekdays = np.arange(DAYS_PER_WEEK * self.has_weekdays)
        angles = np.outer(times, np.arange(1, self.harmonic_count + 1)) * (2 * math.pi / DAYS_PER_YEAR)
        is_weekday = times[:, None] % DAYS_PER_WEEK == weekdays
        return np.hstack([is_weekday - 1 / DAYS_PER_WEEK, np.sin(angles), np.cos(angles)])


def format_term_names(feature_names: list[str], promotion_count: int) -> list[str]:
    return [*PRICE_TERM_NAMES, *feature_names, *(f"{name}:discount" for name in feature_names[:promotion_count])]


def find_transient_terms(term_count: int, promotion_count: int) -> BoolArray:
    """Return a mask of the terms of price dynamics and of promotions."""
    indices = np.arange(term_count)
    return ((indices >= DISCOUNT) & (indices < FIRST_FEATURE + promotion_count)) | (
        indices >= term_count - promotion_count
    )


def build_terms(
    panel: Panel, specification: Specification, promotion_count: int, period_length: float, memory: FloatArray
) -> FloatArray:
    """Return the utility terms, shape (entry_count, term_count), in the order of `format_term_names`.

    The reference price is a moving average of past log prices. A sale is a price below the last regular one, until it
    has lasted long enough to be regular itself; its terms let stockpiling differ from the response to regular prices.
    All of these terms are 0 once a price has lasted, which leaves the coefficient of log price as the long-run effect.

    `memory`, shape (store_count, item_count, MEMORY_SIZE), holds each series' state and is updated to the end of
    `panel`. A series that is NaN there starts at its mean log price.
    """
    series = panel.repeat_by_entry(panel.stores) * memory.shape[1] + panel.items
    states = memory.reshape(-1, MEMORY_SIZE)
    counts = np.bincount(series, minlength=len(states))
    is_new = np.isnan(states[:, _REFERENCE]) & (counts > 0)
    states[is_new] = build_steady_memory(np.bincount(series, panel.log_prices, len(states))[is_new] / counts[is_new])
    retentions = 0.5 ** (period_length / np.array([specification.reference_half_life, PRICE_TERMS.cut_half_life]))
    sale_limits = (PRICE_TERMS.min_sale_depth, PRICE_TERMS.max_sale_duration / period_length)
    terms = build_steady_terms(panel.log_prices, panel.features, promotion_count)
    _fill_price_dynamics(series, retentions, PRICE_TERMS.cut_scale, *sale_limits, promotion_count, states, terms)
    return terms


def build_steady_memory(log_prices: FloatArray) -> FloatArray:
    """Return the memory of `build_terms` after `log_prices` have lasted."""
    return log_prices[..., None] * (np.arange(MEMORY_SIZE) < _SALE_AGE)


def build_steady_terms(log_prices: FloatArray, features: FloatArray, promotion_count: int) -> FloatArray:
    """Return the terms of prices that have lasted, in the layout of `build_terms`."""
    terms = np.zeros((log_prices.size, FIRST_FEATURE + features.shape[1] + promotion_count))
    terms[:, LEVEL] = 1
    terms[:, LOG_PRICE] = log_prices
    terms[:, FIRST_FEATURE : FIRST_FEATURE + features.shape[1]] = features
    return terms


@jit_no_allocation
def _fill_price_dynamics(
    series: IntArray,
    retentions: FloatArray,
    cut_scale: float,
    min_sale_depth: float,
    max_sale_age: float,
    promotion_count: int,
    states: FloatArray,
    terms: FloatArray,
) -> None:
    for entry in range(series.size):
        row, state = terms[entry], states[series[entry]]
        log_price = row[LOG_PRICE]
        discount, cut = state[_REFERENCE] - log_price, state[_PREVIOUS] - log_price
        depth = state[_REGULAR] - log_price
        state[_SALE_AGE] += 1
        if depth < min_sale_depth or state[_SALE_AGE] > max_sale_age:
            depth, state[_REGULAR], state[_SALE_AGE] = 0.0, log_price, 0.0
        row[DISCOUNT], row[SALE_DEPTH], row[NEW_SALE_DEPTH] = discount, depth, depth - state[_PAST_DEPTH]
        row[NEW_CUT] = math.tanh(cut / cut_scale) if cut > 0 else 0.0
        for index in range(promotion_count):
            row[row.size - promotion_count + index] = row[FIRST_FEATURE + index] * max(discount, 0.0)
        state[_REFERENCE] = log_price + retentions[0] * discount
        state[_PREVIOUS] = log_price + retentions[1] * cut
        state[_PAST_DEPTH] = depth + retentions[0] * (state[_PAST_DEPTH] - depth)


def compute_term_utilities(
    terms: FloatArray,
    items: IntArray,
    series: IntArray,
    item_coefficients: FloatArray,
    series_effects: FloatArray,
    is_transient: BoolArray,
) -> FloatArray:
    """Return each entry's log-weight and its transient part, shape (2, entry_count).

    `series` indexes the rows of `series_effects`, which has a column for the level and one for log price.
    """
    utilities = np.empty((2, items.size))
    _fill_utilities(terms, items, series, item_coefficients, series_effects, is_transient.astype(np.float64), utilities)
    return utilities


@jit_no_allocation
def _fill_utilities(
    terms: FloatArray,
    items: IntArray,
    series: IntArray,
    item_coefficients: FloatArray,
    series_effects: FloatArray,
    transient_factors: FloatArray,
    utilities: FloatArray,
) -> None:
    for entry in range(items.size):
        item, index = np.uint64(items[entry]), np.uint64(series[entry])
        utility = series_effects[index, LEVEL] + series_effects[index, LOG_PRICE] * terms[entry, LOG_PRICE]
        transient = 0.0
        for term in range(terms.shape[1]):
            effect = item_coefficients[item, term] * terms[entry, term]
            utility += effect
            transient += effect * transient_factors[term]
        utilities[0, entry], utilities[1, entry] = utility, transient
