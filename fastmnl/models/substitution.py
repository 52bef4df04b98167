"""Matrices of price elasticities and diversion ratios, with Krinsky-Robb confidence intervals."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import MAX_ROW_COUNT, Figure, create_figure, save_figure, set_row_labels
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl._utils.statistics import compute_percentile_intervals
from fastmnl.data.sales_log import NO_PURCHASE
from fastmnl.io.names import Names
from fastmnl.models.base import ChoiceModel

_MAX_ANNOTATED_COUNT = 15
_COLUMN_NAMES = {"elasticity": "price_of", "diversion_ratio": "diverted_to"}


@dataclass(frozen=True, eq=False, repr=False)
class SubstitutionMatrix(Result, Tabular):
    """Price elasticities or diversion ratios between the items of an assortment, as a `Demand` computes them.

    `np.asarray(matrix)` gives `values`, and `matrix["Assam", "Matcha"]` one value.

    Attributes
    ----------
    measure : "elasticity" or "diversion_ratio".
    names : the items of the rows and the columns, in catalog order.
    values : array, shape (len(names), len(names)). For elasticities, the percent change in the sales of the row's item
        per percent increase in the price of the column's item. For diversion ratios, the fraction of the row's buyers
        who switch to the column's item if theirs is removed; the diagonal holds the fraction who buy nothing.
    intervals : array, shape (len(names), len(names), 2). The confidence intervals (low, high), or None.
    market_shares : array, shape (len(names),). The items' purchase probabilities.
    notes : the assumptions made, one string each.
    dropped_rows : the number of catalog rows that were dropped, by reason.

    Examples
    --------
    >>> demand = fastmnl.fit_demand("examples/sales.csv", features=["price", "item"])
    >>> round(demand.compute_elasticities("examples/catalog.csv")["Assam", "Assam"], 1)
    -1.4
    """

    measure: str
    names: list[str]
    values: FloatArray = field(repr=False)
    intervals: FloatArray | None = field(repr=False)
    market_shares: FloatArray = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    dropped_rows: dict[str, int] = field(repr=False, compare=False)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype, copy=copy)

    def __getitem__(self, names: tuple[str, str]) -> float:
        if not (isinstance(names, tuple) and len(names) == 2 and all(isinstance(name, str) for name in names)):
            raise InputTypeError(f"the index is {names!r}, but must be two item names; use values for positions")
        row_name, column_name = names
        if self._is_diversion and column_name == row_name:
            raise InputError(f"{row_name!r} does not divert to itself; the diagonal is {NO_PURCHASE!r}")
        column_name = row_name if self._is_diversion and column_name == NO_PURCHASE else column_name
        (row,), (column,) = (Names(self.names).require_indices("the index", [name]) for name in (row_name, column_name))
        return float(self.values[row, column])

    @property
    def _is_diversion(self) -> bool:
        return self.measure == "diversion_ratio"

    def to_dict(self) -> Columns:
        """Convert the matrix to long format, with a row per pair of items.

        Returns
        -------
        The columns item, price_of and elasticity; or item, diverted_to and diversion_ratio. Then low and high.

        Examples
        --------
        >>> fastmnl.fit_demand("examples/sales.csv").compute_diversion_ratios().to_dict()["diverted_to"][:2]
        ['(no purchase)', 'Matcha']
        """
        column_names = self.names * len(self.names)
        if self._is_diversion:
            column_names[:: len(self.names) + 1] = [NO_PURCHASE] * len(self.names)
        table = {
            "item": [name for name in self.names for _ in self.names],
            _COLUMN_NAMES[self.measure]: column_names,
            self.measure: self.values.ravel(),
        }
        if self.intervals is None:
            return table
        return table | {"low": self.intervals[..., 0].ravel(), "high": self.intervals[..., 1].ravel()}

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot a heat map, of at most the 40 best-selling items. The diagonal is gray, since it has another scale.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> figure = fastmnl.fit_demand("examples/sales.csv").compute_diversion_ratios().plot("diversion.png")
        """
        rows = np.sort(np.argsort(-self.market_shares, kind="stable")[:MAX_ROW_COUNT])
        values, names = self.values[np.ix_(rows, rows)], [self.names[row] for row in rows]
        is_annotated = rows.size <= _MAX_ANNOTATED_COUNT
        size = 2.5 + rows.size * (0.45 if is_annotated else 0.2)
        figure = create_figure(width=max(size + 1.2, 6.4), height=size)
        axes = figure.subplots()
        cross_values = np.ma.masked_array(values, np.eye(rows.size, dtype=np.bool_))
        limit = np.abs(cross_values.compressed()).max(initial=1e-300)
        has_negative = bool((cross_values.compressed() < 0).any())
        image = axes.imshow(
            cross_values, cmap="RdBu" if has_negative else "Blues", vmin=-limit * has_negative, vmax=limit
        )
        axes.set_facecolor("0.85")
        for (row, column), value in np.ndenumerate(values):
            color = "white" if row != column and abs(value) > 0.6 * limit else "black"
            if is_annotated:
                axes.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=8, color=color)
        set_row_labels(axes, names)
        labels = [label.get_text() for label in axes.get_yticklabels()]
        axes.set_xticks(range(rows.size), labels, rotation=90, parse_math=False)
        if self._is_diversion:
            title, x_label, y_label = "Diversion ratios (diagonal: no purchase)", "substitute", "removed item"
        else:
            title, x_label, y_label = "Price elasticities (diagonal: own price)", "price of", "sales of"
        if rows.size < len(self.names):
            y_label += f" (best-selling {rows.size} of {len(self.names):,})"
        axes.set(title=title, xlabel=x_label, ylabel=y_label)
        figure.colorbar(image, shrink=0.7)
        return save_figure(figure, path)

    def _get_summary(self) -> Mapping[str, Any]:
        return {"notes": list(self.notes)} if self.notes else {}


def compute_elasticity_values(model: ChoiceModel, items: IntArray, price_slopes: FloatArray) -> FloatArray:
    """`price_slopes` holds d utility / d log(price) for all of the model's items."""
    jacobian = model.compute_price_jacobian(items, price_slopes[..., items])
    return jacobian / model.compute_probabilities(items)[:, None]


def compute_diversion_values(model: ChoiceModel, items: IntArray) -> FloatArray:
    """The diagonal holds the diversion to the outside option."""
    ratios = model.compute_removal_effects(items) / model.compute_probabilities(items)[:, None]
    np.fill_diagonal(ratios, 0)
    return ratios + np.diag(1 - ratios.sum(axis=1))


def compute_intervals(matrices: Iterable[FloatArray], size: int, confidence: float) -> FloatArray | None:
    """Return the percentile intervals of `matrices`, each of shape (size, size), or None if there are none."""
    draws: Any = np.fromiter(matrices, np.dtype((np.float32, (size, size))))
    if not draws.size:
        return None
    return np.array([compute_percentile_intervals(rows, confidence) for rows in np.moveaxis(draws, 0, -1)])
