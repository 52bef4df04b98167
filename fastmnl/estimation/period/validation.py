"""Select the period model's specification by rolling-origin validation."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.estimation.period.empirical_bayes import fit_hierarchy
from fastmnl.estimation.period.options import SOLVER, VALIDATION
from fastmnl.estimation.period.regression import Coefficients, Regression, SalesHistory, Variances
from fastmnl.models.period.terms import Specification


class Selection(NamedTuple):
    """A specification, fitted to the whole history, with its forecasts of the held-out entries."""

    regression: Regression
    coefficients: Coefficients
    variances: Variances
    forecasts: FloatArray
    naive_forecasts: FloatArray
    units: FloatArray


class _Candidate(NamedTuple):
    regression: Regression
    fits: list[Coefficients]  # one per origin
    forecasts: FloatArray


def select_specification(history: SalesHistory) -> Selection:
    """Start from the default, and try each alternative once, in turn."""
    folds = _Folds(history)
    specification = Specification(
        half_life=VALIDATION.half_lives[0],
        level_half_life=VALIDATION.level_half_lives[0],
        reference_half_life=VALIDATION.reference_half_lives[0],
        has_weekdays=history.period_length == 1,
        harmonic_count=VALIDATION.harmonic_counts[0],
        nest_column=next(iter(history.nests)),
    )
    regression = Regression(history, specification)
    coefficients, variances = fit_hierarchy(regression, regression.build_initial_coefficients())
    best = folds.forecast(regression, [coefficients] * folds.origins.size, variances)
    for change in _iter_alternatives(history):
        alternative = Regression(history, best.regression.specification._replace(**change))
        starts = [_convert_coefficients(fit, best.regression, alternative) for fit in best.fits]
        candidate = folds.forecast(alternative, starts, variances)
        if folds.is_better(candidate.forecasts, best.forecasts, variances.dispersion):
            best = candidate
    best.regression.set_origin(history.panel.times.max())
    if best.regression is not regression:
        start = _convert_coefficients(coefficients, regression, best.regression)
        coefficients, variances = fit_hierarchy(best.regression, start)
    coefficients = best.regression.find_mode(coefficients, variances, SOLVER.tolerance)
    return Selection(best.regression, coefficients, variances, best.forecasts, folds.naive_forecasts, folds.units)


def _iter_alternatives(history: SalesHistory) -> Iterator[dict[str, Any]]:
    yield from ({"nest_column": name} for name in list(history.nests)[1:])
    yield from ({"reference_half_life": value} for value in VALIDATION.reference_half_lives[1:])
    if np.ptp(history.panel.times) >= VALIDATION.min_seasonal_span:
        yield from ({"harmonic_count": value} for value in VALIDATION.harmonic_counts[1:])
    yield from ({"level_half_life": value} for value in VALIDATION.level_half_lives[1:])
    yield from ({"half_life": value} for value in VALIDATION.half_lives[1:])


def _convert_coefficients(coefficients: Coefficients, source: Regression, target: Regression) -> Coefficients:
    """Return a starting point for `target`, whose calendar may differ."""
    if source.shape_indices == target.shape_indices:
        return coefficients
    terms, _, rest = np.split(coefficients.shared, [source.term_count, source.shape_indices.start])
    return coefficients._replace(shared=np.concatenate([terms, np.zeros(target.calendar.shape[1]), rest]))


class _Folds:
    """Consecutive windows at the end of the history. Each is forecast from the offers before it."""

    def __init__(self, history: SalesHistory) -> None:
        panel = history.panel
        times = np.unique(panel.times)
        horizon = min(
            VALIDATION.max_horizon / history.period_length,
            times.size * VALIDATION.max_holdout_fraction / VALIDATION.fold_count,
        )
        ends = times[::-1][:: max(int(horizon), 1)][: VALIDATION.fold_count + 1]
        self.origins = ends[1:]
        entry_times, customers = panel.repeat_by_entry(panel.times), panel.repeat_by_entry(panel.customers)
        series = panel.repeat_by_entry(panel.stores) * len(history.attributes) + panel.items
        self._entries, naive_forecasts = [], []
        for end, origin in zip(ends, self.origins, strict=False):
            # The small weight of older offers serves a series that has no recent one.
            is_recent = entry_times > origin - max(VALIDATION.naive_window, history.period_length)
            weights = (entry_times <= origin) * np.where(is_recent, 1, 1e-6)
            sales, exposure = (np.bincount(series, weights * values) for values in (history.units, customers))
            entries = np.flatnonzero((entry_times > origin) & (entry_times <= end) & (exposure[series] > 0))
            # Half a sale keeps the deviance of a series without sales finite.
            sales += 0.5 * exposure / np.bincount(series, customers * (entry_times <= origin)).clip(1e-300)
            self._entries.append(entries)
            naive_forecasts.append(customers[entries] * sales[series[entries]] / exposure[series[entries]])
        held_out = np.concatenate(self._entries)
        self.naive_forecasts = np.concatenate(naive_forecasts)
        self.units = history.units[held_out]
        self._periods = np.unique(entry_times[held_out], return_inverse=True)[1]

    def forecast(self, regression: Regression, starts: list[Coefficients], variances: Variances) -> _Candidate:
        fits, forecasts = [], []
        for origin, entries, start in zip(self.origins, self._entries, starts, strict=True):
            regression.set_origin(origin)
            fits.append(fit := regression.find_mode(start, variances, SOLVER.validation_tolerance))
            periods = np.full(fit.periods.size, regression.compute_mean_period_effect(fit))
            forecasts.append(regression.compute_means(fit._replace(periods=periods)).units[entries])
        return _Candidate(regression, fits, np.concatenate(forecasts))

    def is_better(self, forecasts: FloatArray, incumbent: FloatArray, dispersion: float) -> bool:
        """Test the difference in deviance, with the periods as independent observations."""
        deviances = [compute_deviances(self.units, means, dispersion) for means in (incumbent, forecasts)]
        gains = np.bincount(self._periods, deviances[0] - deviances[1])
        return bool(gains.size > 1 and gains.sum() > VALIDATION.z_threshold * gains.std(ddof=1) * gains.size**0.5)


def compute_deviances(units: FloatArray, means: FloatArray, dispersion: float) -> FloatArray:
    """Return each entry's negative binomial deviance."""
    means, size = means.clip(1e-300), 1 / dispersion
    return 2 * (
        units * np.log(units.clip(1e-300) / means) - (units + size) * np.log1p((units - means) / (means + size))
    )
