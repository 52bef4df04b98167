"""A forecast of the units sold in each row of a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import Figure, create_figure, plot_values, save_figure, set_period_labels
from fastmnl._utils.results import Columns, Tabular
from fastmnl.data.logs.amounts import MONETARY_ROLES
from fastmnl.data.logs.forecast_table import ForecastTable
from fastmnl.io.columns import make_named_column
from fastmnl.io.passthrough import export_column

_COLUMN_NAME = "expected_units"
_MAX_CURVE_COUNT = 10


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Tabular):
    """The expected units of each row of a table, as `Demand.compute_forecast` returns them.

    Attributes
    ----------
    expected_units : array, shape (row_count,), in the table's row order.
    notes : the assumptions made, one string each.
    dropped_rows : empty, since every row has a forecast.

    Examples
    --------
    >>> demand = fastmnl.fit_demand("examples/sales.csv")
    >>> list(demand.compute_forecast({"item": ["Assam", "Matcha"], "customers": [500, 500]}).to_dict())
    ['item', 'customers', 'expected_units']
    """

    expected_units: FloatArray
    notes: tuple[str, ...]
    _rows: ForecastTable
    dropped_rows: dict[str, int] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Forecast({self.expected_units.size:,} rows, {self.expected_units.sum():,.1f} expected units)"

    def to_dict(self, *, as_written: bool = False) -> Columns:
        """Return the table with the column expected_units, which replaces that of an earlier forecast.

        Parameters
        ----------
        as_written : as for `Catalog.to_dict`.
        """
        table, layout = self._rows.source_table, self._rows.layout
        amounts = {table.find_column(self._rows.roles[role]) for role in MONETARY_ROLES}
        return {
            name: table.read_text(position)
            if position == layout.item
            else export_column(table, position, is_amount=position in amounts, as_written=as_written)
            for position, name in enumerate(table.column_names)
            if name and not make_named_column(_COLUMN_NAME).matches_name(name)
        } | {_COLUMN_NAME: self.expected_units}

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot the expected units, summed over stores: by period for the ten largest items, or else as a bar per item.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> figure = fastmnl.fit_demand("examples/sales.csv").compute_forecast("examples/catalog.csv").plot("units.png")
        """
        table, periods, item = self._rows.table, self._rows.periods, self._rows.layout.item
        if item is None:
            names = [f"row {table.get_row_number(row)}" for row in range(len(table))]
            return plot_values(path, names, self.expected_units, "expected units")
        items = table.read_labels(item)
        names, totals = items.get_names(), np.bincount(items.codes, self.expected_units)
        if periods is None or periods.period_count == 1:
            return plot_values(path, names, totals, "expected units")
        figure = create_figure(width=8.5, height=4.2)
        axes = figure.subplots()
        largest = np.argsort(-totals, kind="stable")[:_MAX_CURVE_COUNT]
        for code in largest:
            is_item = items.codes == code
            units = np.bincount(periods.codes[is_item], self.expected_units[is_item], periods.period_count)
            axes.plot(units, marker=".")
        set_period_labels(axes, periods.names)
        axes.set(ylabel="expected units", ylim=(0, None))
        axes.grid(alpha=0.3)
        title = f"largest {largest.size} of {items.count:,}" if largest.size < items.count else None
        labels = [names[code][:30] for code in largest]
        for text in figure.legend(axes.lines, labels, title=title, loc="outside right upper", frameon=False).texts:
            text.set_parse_math(False)
        return save_figure(figure, path)

    def _get_summary(self) -> Mapping[str, Any]:
        return {"notes": list(self.notes)} if self.notes else {}
