"""Rolling-origin backtests of a demand model, beside naive forecasts."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, cast

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_count, format_option
from fastmnl._utils.typing import ColumnNames, TableSource
from fastmnl.data.logs.reader import as_log
from fastmnl.data.period_log import DAYS_PER_WEEK, DAYS_PER_YEAR, PeriodLog, TimeAxis, has_periods
from fastmnl.data.sales_log import SalesLog
from fastmnl.data.schema import SchemaSource
from fastmnl.estimation.api import fit_demand
from fastmnl.estimation.period.options import VALIDATION
from fastmnl.evaluation.backtest_result import Backtest, Cells
from fastmnl.evaluation.options import BACKTEST
from fastmnl.io.raw_table import check_option


def run_backtest(
    log: SalesLog | TableSource,
    features: ColumnNames | None = None,
    *,
    origin_count: int | None = None,
    horizon: int | None = None,
    aggregate: str = "week",
    schema: SchemaSource = None,
    **keywords: object,
) -> Backtest:
    """Measure forecast errors by rolling-origin validation: refit up to each origin, and forecast the next periods.

    The windows are consecutive, and end with the log. Each forecast gets its periods' prices, promotions, availability
    and footfall, but none of their sales.

    Parameters
    ----------
    log : a `SalesLog` of sales by period, or any source for `read_log`.
    features : as for `fit_demand`. The default is price and item if the log has prices; [] fits a weight per item.
    origin_count : the number of fits. The default is up to 4, within the second half of the log.
    horizon : the number of periods that each fit forecasts. The default is up to four weeks.
    aggregate : "week" to compute the errors of a daily log on weekly totals per store and item, or "period" on days.
    schema : as for `read_log`.
    **keywords : other arguments of `fit_demand`, such as model="mnl".

    Returns
    -------
    A `Backtest`.

    Examples
    --------
    >>> log = fastmnl.read_log("examples/till.csv", footfall="examples/footfall.csv")
    >>> fastmnl.run_backtest(log, origin_count=2, horizon=7).to_dict()["period"]
    ['2026-06-16', '2026-06-23']
    """
    check_option("aggregate", aggregate, ("week", "period"))
    if keywords.get("holdout") is not None:
        raise InputError("holdout does not apply to a backtest; set origin_count and horizon")
    log = as_log(log, schema)
    if not has_periods(log):
        raise InputError(f"a backtest needs sales by date or period, which {log.source} does not have")
    if features is None and log.rows.find_column("price") is not None:
        features = ["price", "item"]
    axis = TimeAxis.from_log(log)
    offer_times, offer_of_entry = axis.compute_times(log), log.offer_of_entry
    times = np.unique(offer_times)
    is_weekly = aggregate == "week" and axis.period_length < DAYS_PER_WEEK
    bounds = times[_choose_bounds(log.source, times.size, axis.period_length, origin_count, horizon)]
    baselines = _Baselines(log, offer_times, axis.period_length, bounds[0])
    labels = np.array(log.period_names, object)[log.periods]

    windows, models = [], []
    for origin, end in pairwise(bounds):
        is_test = (offer_times > origin) & (offer_times <= end)
        demand = fit_demand(log.select_offers(offer_times <= origin), features, **cast(dict[str, Any], keywords))
        models.append(type(demand).__name__)
        entries = np.flatnonzero(is_test[offer_of_entry])
        forecasts = {"model": demand._predict_units(log.select_offers(is_test)), **baselines.predict(origin, entries)}
        offers = offer_of_entry[entries]
        elapsed = offer_times[offers] - offer_times[is_test].min()
        periods = np.unique(elapsed // DAYS_PER_WEEK if is_weekly else elapsed, return_inverse=True)[1]
        first_entries = np.lexsort((elapsed, periods))[np.searchsorted(np.sort(periods), np.arange(periods.max() + 1))]
        _, firsts, cells = np.unique(
            baselines.series[entries] * times.size + periods, return_index=True, return_inverse=True
        )
        windows.append(
            Cells(
                origins=[labels[np.argmax(offer_times == origin)]] * first_entries.size,
                period_names=labels[offers[first_entries]].tolist(),
                periods=periods[firsts],
                items=log.offers.items[entries[firsts]],
                actual=np.bincount(cells, log.purchases[entries]),
                forecasts={name: np.bincount(cells, units) for name, units in forecasts.items()},
            )
        )
    notes = (*log.notes, *_iter_notes(log, models, windows[0].origins[0], is_weekly))
    return Backtest.from_windows(windows, log.get_item_names(), notes, log.dropped_rows)


def _choose_bounds(
    source: str, period_count: int, period_length: float, origin_count: int | None, horizon: int | None
) -> IntArray:
    """Return the index of each origin's last training period, followed by that of the log's last period."""
    if origin_count is not None:
        origin_count = checks.check_count("origin_count", origin_count, minimum=1)
    # The default windows leave every fit enough periods for the model that the whole log would get.
    test_count = int(period_count * BACKTEST.max_test_fraction)
    if period_count > VALIDATION.min_period_count:
        test_count = min(test_count, period_count - VALIDATION.min_period_count)
    if horizon is None:
        horizon = max(1, min(round(BACKTEST.horizon / period_length), test_count // (origin_count or 1)))
        if period_length == 1 and horizon > DAYS_PER_WEEK:
            horizon -= horizon % DAYS_PER_WEEK
    horizon = checks.check_count("horizon", horizon, minimum=1)
    origin_count = origin_count or max(1, min(BACKTEST.origin_count, test_count // horizon))
    if (required_count := origin_count * horizon + BACKTEST.min_training_period_count) > period_count:
        raise InputError(
            f"{source} has {period_count:,} periods, but a backtest with {format_option('origin_count')} "
            f"{origin_count} and {format_option('horizon')} {horizon} needs {required_count:,}"
        )
    return period_count - 1 - horizon * np.arange(origin_count + 1)[::-1]


class _Baselines:
    """Naive forecasts of each series (an item in a store): its past units per customer, or else per period."""

    def __init__(self, log: PeriodLog, offer_times: FloatArray, period_length: float, first_origin: float) -> None:
        offers = log.offer_of_entry
        self.series = log.stores[offers] * len(log.get_item_names()) + log.offers.items
        self._times, self._units, self._period_length = offer_times[offers], log.purchases, period_length
        self._exposures = log.customers[offers] if log.counts_no_purchases else np.ones(offers.size)
        self._grid = np.unique(offer_times)
        keys = self.series * self._grid.size + np.searchsorted(self._grid, self._times)
        self._order = np.argsort(keys)
        self._keys = keys[self._order]
        is_daily = period_length < DAYS_PER_WEEK
        self._season_name = "week_earlier" if is_daily else "year_earlier"
        self._season = DAYS_PER_WEEK if is_daily else round(DAYS_PER_YEAR / period_length) * period_length
        self._has_season = first_origin - self._grid[0] + 1.5 * period_length >= self._season > 0

    def predict(self, origin: float, entries: IntArray) -> dict[str, FloatArray]:
        """Return each baseline's units for `entries`, from the sales up to the time `origin`."""
        series, times = self.series[entries], self._times[entries]
        window = max(BACKTEST.recent_window, BACKTEST.min_recent_period_count * self._period_length)
        is_recent = (self._times <= origin) & (self._times > origin - window + self._period_length / 2)
        units, exposures = (np.bincount(self.series, is_recent * row) for row in (self._units, self._exposures))
        # A forecast of 0 for a new series would inflate the deviance of every baseline.
        typical_rate = units.sum() / max(exposures.sum(), 1)
        last_rates = self._find_latest_rates(series, np.full(entries.size, origin), typical_rate)
        recent_rates = np.divide(units[series], exposures[series], out=last_rates.copy(), where=exposures[series] > 0)
        rates = {"last_period": last_rates, "recent_mean": recent_rates}
        if self._has_season:
            earlier = times - np.ceil((times - origin) / self._season) * self._season + self._period_length / 2
            rates[self._season_name] = self._find_latest_rates(series, earlier.clip(max=origin), recent_rates)
        return {name: values * self._exposures[entries] for name, values in rates.items()}

    def _find_latest_rates(self, series: IntArray, times: FloatArray, default: FloatArray | float) -> FloatArray:
        """Return the rate of each series' last entry up to its time, or `default` if it has none."""
        keys = series * self._grid.size + np.searchsorted(self._grid, times, side="right") - 1
        indices = np.searchsorted(self._keys, keys, side="right") - 1
        entries = self._order[indices]
        is_found = (indices >= 0) & (self.series[entries] == series) & (self._exposures[entries] > 0)
        return np.divide(
            self._units[entries], self._exposures[entries], out=np.full(keys.size, default), where=is_found
        )


def _iter_notes(log: PeriodLog, models: list[str], first_origin: str, is_weekly: bool) -> Iterator[str]:
    yield (
        f"fitted {' or '.join(dict.fromkeys(models))} at {format_count(len(models), 'origin')}, "
        f"starting with period {first_origin}; errors are per item, store and {'week' if is_weekly else 'period'}"
    )
    if log.counts_no_purchases:
        yield "the model and the baselines are given the actual footfall"
    if log.layout_decisions.get("missing_rows") == "infer":
        yield "availability is inferred from the whole log, so the forecasts know of later stock-outs and delistings"
    if log.rows.find_imputed_rows().any():
        yield "a period in which an item has no row takes the price of its nearest row, which may be a later one"
