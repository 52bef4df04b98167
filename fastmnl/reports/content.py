"""What the page and the workbook of a report share."""

from typing import NamedTuple

from fastmnl._utils.results import Columns
from fastmnl.reports.changes import ChangeTable
from fastmnl.reports.markup import Currency


class Content(NamedTuple):
    """All amounts are per week."""

    title: str
    currency: Currency
    measure: str
    """The key of `totals` whose change is the gain."""
    totals: dict[str, tuple[float, float]]
    interval: tuple[float, float] | None
    confidence: float
    item_gains: dict[str, float]
    changes: ChangeTable
    """A row per item and kind of change."""
    store_changes: ChangeTable | None
    stores: Columns | None
    """The columns store, current, planned and gain; and low and high if there is an interval."""
    rule_costs: dict[str, float]
    forecast_errors: dict[str, float]
    """The WAPE of the model, and then of each baseline. Empty if the model was not validated."""
    backtest: Columns | None
    basis: str
    """What the totals are predictions of."""
    assumptions: list[str]
    notes: list[str]

    @property
    def gain(self) -> float:
        current, planned = self.totals[self.measure]
        return planned - current
