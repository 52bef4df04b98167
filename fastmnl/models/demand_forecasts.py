"""The methods of a fitted demand that score a log or forecast a table."""

from collections.abc import Iterable

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError, InputTypeError, warn_caller
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import TableSource
from fastmnl.data.log_layout import DEFAULT_LAYOUT
from fastmnl.data.period_log import PeriodLog, has_periods
from fastmnl.data.schema import SchemaSource
from fastmnl.io import columns
from fastmnl.models.demand_base import NEGLIGIBLE_OUTSIDE_UTILITY, DemandBase
from fastmnl.models.logit import compute_logit_probabilities
from fastmnl.models.scoring import Score, compute_score, select_known_entries
lazy from fastmnl.data.logs.forecast_table import ForecastTable, UnknownNameNote, read_forecast_table
lazy from fastmnl.data.logs.reader import as_log
lazy from fastmnl.data.sales_log import SalesLog
lazy from fastmnl.models.forecast import Forecast

_MIN_PROBABILITY = 1e-100


class ForecastMethods(DemandBase):
    """A part of `Demand`."""

    def score(self, log: TableSource) -> Score:
        """Evaluate the predictive fit on a log, preferably a holdout of later periods or other people.

        Parameters
        ----------
        log : a `SalesLog`, or any source for `read_log`.

        Returns
        -------
        A `Score`: the log-likelihood, with each item's predicted and actual sales.

        Examples
        --------
        >>> earlier, later = fastmnl.read_log("examples/sales.csv").split(0.25)
        >>> fastmnl.fit_demand(earlier).score(later).customers
        300.0
        """
        self._check_default_model("score")
        log = as_log(log)
        utilities, shares = self._compute_entry_utilities(log)
        forecast = self._predict_units(log) if has_periods(log) and self._can_predict_units(log) else None
        return compute_score(log, utilities, shares, forecast, has_scale=self.has_scale)

    def predict_sales(
        self,
        table: TableSource,
        *,
        footfall: TableSource | None = None,
        schema: SchemaSource = None,
        **keywords: object,
    ) -> FloatArray:
        """Forecast the units sold in each row of a table. Items or stores that the fit lacks cause a warning.

        The rows of one store and period, or of one choice situation, are an offer. A table without dates is one period
        at lasting prices. Except in choice situations, logged items that the table never lists remain as competitors.

        Parameters
        ----------
        table : any source for `read_log`, in the log's long layout, or a `Catalog`. Its sales, if any, are ignored.
        footfall : as for `read_log`, in place of a column customers. Without either, a `PeriodDemand` assumes the
            usual footfall, and a fit to single choices assumes one customer per situation.
        schema : as for `read_log`.
        **keywords : arguments of `read_log`, such as date_column. The column names, date order and time zone default
            to those of the fitted log.

        Returns
        -------
        An array, shape (row_count,), in the table's row order. An unavailable item gets 0.

        Examples
        --------
        >>> demand = fastmnl.fit_demand("examples/till.csv", ["price", "item"])
        >>> demand.predict_sales({"date": ["2026-07-01"] * 2, "item": ["Sencha", "Assam"], "price": [6, 4]}).shape
        (2,)
        """
        forecast = self.compute_forecast(table, footfall=footfall, schema=schema, **keywords)
        for note in forecast.notes:
            if isinstance(note, UnknownNameNote):
                warn_caller(note)
        return forecast.expected_units

    def compute_forecast(
        self,
        table: TableSource,
        *,
        footfall: TableSource | None = None,
        schema: SchemaSource = None,
        **keywords: object,
    ) -> Forecast:
        """Compute `predict_sales` as a result with notes, a table and a plot.

        Parameters
        ----------
        table, footfall, schema, **keywords : as for `predict_sales`.

        Returns
        -------
        A `Forecast`.

        Examples
        --------
        >>> fastmnl.fit_demand("examples/sales.csv").compute_forecast({"item": ["Assam"], "customers": [100]})
        Forecast(1 rows, ... expected units)
        """
        self._check_default_model("a forecast")
        rows = read_forecast_table(table, self.layout or DEFAULT_LAYOUT, footfall, schema, keywords)
        notes: list[str] = []
        units = self._predict_rows(rows, notes)
        if rows.is_no_purchase.any():
            if rows.customers is None and (self.layout or DEFAULT_LAYOUT).has_counts:
                rows.table.raise_missing_column(columns.CUSTOMERS)
            remainders = (1 if rows.customers is None else rows.customers) - np.bincount(rows.offer_of_row, units)
            units = np.where(rows.is_no_purchase, remainders.clip(0)[rows.offer_of_row], units)
        return Forecast(units, tuple(notes), rows)

    def _compute_entry_utilities(self, log: SalesLog) -> tuple[Iterable[FloatArray], FloatArray]:
        """Return the utilities, as a row of entries per segment, and the segment shares."""
        raise InputTypeError(f"score is not supported for a {type(self).__name__}")

    def _can_predict_units(self, log: PeriodLog) -> bool:
        has_usual_customers = self.layout is not None and self.layout.usual_customers is not None
        return has_usual_customers or (self.has_scale and log.counts_no_purchases)

    def _predict_units(self, log: PeriodLog) -> FloatArray:
        """Return the expected units of each entry of `log`, given its footfall if it has any, but not its sales."""
        has_footfall = self.has_scale and log.counts_no_purchases
        customers = log.customers if has_footfall else (self.layout or DEFAULT_LAYOUT).get_usual_customers(log)
        utilities, shares = self._compute_entry_utilities(log)
        known, utilities = select_known_entries(utilities)
        starts, rates = log.offers.keep_entries(known).starts, np.zeros(known.size)
        for share, values in zip(shares, utilities, strict=True):
            rates[known] += (
                share * compute_logit_probabilities(values, starts, float(self.has_scale), are_utilities=True)[0]
            )
        return rates * customers[log.offer_of_entry]

    def _predict_rows(self, rows: ForecastTable, notes: list[str]) -> FloatArray:
        """Return the expected units of each row, and append the assumptions to `notes`."""
        is_single_choice = not (self.layout or DEFAULT_LAYOUT).has_counts and (
            rows.has_situations or (rows.periods is None and rows.customers is None)
        )
        if not (self.has_scale or rows.has_situations or is_single_choice):
            raise InputError(
                "a forecast needs the category's total sales, which this fit to a purchase-only log lacks; fit with "
                f"the features price and item, or with {format_option('footfall')}"
            )
        if rows.customers is None:
            if not is_single_choice:
                rows.table.raise_missing_column(columns.CUSTOMERS)
            notes.append("without a column 'customers', the units are per customer: they are choice probabilities")
        # An unavailable item stays in the catalog, so that it does not count as a competitor.
        is_listed = rows.is_offered if rows.has_situations else ~rows.is_no_purchase
        catalog = rows.build_catalog(is_listed)
        demand = (self._drop_competitors() if rows.has_situations else self)._resolve_customers(catalog)
        model = demand._predict(catalog).model
        notes += demand._find_competitors(catalog)[1]
        if not self.has_scale:
            model = model.shift_outside_utility(NEGLIGIBLE_OUTSIDE_UTILITY)
            notes.append("the log is purchase-only, so the values are conditional on a purchase")
        starts, entry_rows = rows.build_offers()
        units = np.zeros(is_listed.size)
        units[entry_rows] = model.compute_batch_probabilities(starts, is_listed.cumsum()[entry_rows] - 1)
        has_no_sales = rows.is_offered & (units < _MIN_PROBABILITY)
        notes += rows.describe_unknown_names(rows.layout.item, self.market.names, "0 units", has_no_sales)
        return units if rows.customers is None else units * rows.customers[rows.offer_of_row]
