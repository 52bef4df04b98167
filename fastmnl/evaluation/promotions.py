"""Plan a temporary promotion: `plan_promotion`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.files import PathLike
from fastmnl._utils.option_names import format_argument, has_cli_option_names
from fastmnl._utils.plotting import Curve, Figure, plot_curves
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl._utils.typing import ColumnNames, Items, TableSource
from fastmnl.io.columns import as_column_names
from fastmnl.io.names import format_label
from fastmnl.models.demand import Demand
from fastmnl.models.period.demand import PeriodDemand
from fastmnl.models.period.options import PROMOTION
from fastmnl.models.period.promotion import PromotionSimulator, Scenarios, build_simulator
from fastmnl.models.prediction import describe_items
from fastmnl.optimization.adapter import is_period_demand
from fastmnl.optimization.constraints.named import resolve_rows
from fastmnl.optimization.pricing.bounds import PriceArguments, check_price_limits

MAX_PERIOD_COUNT = 366


@dataclass(frozen=True, eq=False, repr=False)
class PromotionPlan(Result, Tabular):
    """A temporary promotion and its effect. Amounts are totals for the catalog's store, or else for the chain.

    Attributes
    ----------
    names : the promoted items.
    prices : array, shape (len(names),). Their prices during the promotion.
    gain : the change in the category's profit, during the promotion and after it.
    interval : the confidence interval (low, high) of the gain.
    gain_during : the part of the gain that falls in the promotion. The rest is the post-promotion dip.
    profits, baseline_profits : arrays. The category's profit in each period, with and without the promotion.
    notes : the assumptions made, one string each.
    dropped_rows : the number of catalog rows that were dropped, by reason.

    Examples
    --------
    >>> demand = fastmnl.fit_demand("examples/till.csv", ["price", "item"])
    >>> fastmnl.plan_promotion("examples/catalog.csv", demand, {"Assam": 3.5}, 7).names
    ['Assam']
    """

    names: list[str]
    prices: FloatArray
    gain: float
    interval: tuple[float, float]
    gain_during: float = field(repr=False)
    profits: FloatArray = field(repr=False)
    baseline_profits: FloatArray = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    dropped_rows: dict[str, int] = field(repr=False, compare=False)
    _columns: Columns = field(repr=False, compare=False)

    def to_dict(self) -> Columns:
        """Return a row per current item: its prices, its units during and after the promotion, and its gain."""
        return self._columns

    def get_summary(self) -> dict[str, Any]:
        """Return the gain, its interval and its part during the promotion, by name."""
        return {"gain": self.gain, "interval": self.interval, "gain_during": self.gain_during}

    def _get_summary(self) -> Mapping[str, Any]:
        return self.get_summary()

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot the category's profit in each period, with and without the promotion.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> demand = fastmnl.fit_demand("examples/till.csv", ["price", "item"])
        >>> figure = fastmnl.plan_promotion("examples/catalog.csv", demand, {"Assam": 3.5}, 7).plot("promotion.png")
        """
        periods = np.arange(1, self.profits.size + 1)
        curves = {"promotion": Curve(periods, self.profits), "regular prices": Curve(periods, self.baseline_profits)}
        return plot_curves(path, {"Profit during and after the promotion": curves}, "period", "profit", log_x=False)


def plan_promotion(
    catalog: TableSource,
    demand: Demand,
    items: Items | Mapping[Any, float],
    periods: int = 1,
    *,
    promotions: ColumnNames | None = None,
    costs: Mapping[Any, float] | None = None,
    endings: ArrayLike | None = None,
) -> PromotionPlan:
    """Evaluate a temporary promotion, or choose its prices, by the short-run response and the dip that follows.

    The promotion starts after the log's last period. Prices are chosen by coordinate ascent on a grid from each item's
    lowest logged price to its regular price, so they are a local optimum.

    Parameters
    ----------
    catalog : a table with each item's regular price and cost, as for `optimize_prices`.
    demand : a `PeriodDemand`.
    items : the names of the items whose promotional prices to choose, or a dict of given prices by name.
    periods : the duration, in periods of the log.
    promotions : the log's promotion columns, such as "display", that are 1 for these items.
    costs : unit costs during the promotion by item name, if a supplier funds it.
    endings : the allowed endings of the chosen prices, as for `optimize_prices`.

    Returns
    -------
    A `PromotionPlan`.

    Examples
    --------
    >>> demand = fastmnl.fit_demand("examples/till.csv", ["price", "item"])
    >>> plan = fastmnl.plan_promotion("examples/catalog.csv", demand, ["Assam", "Matcha"], 7, costs={"Assam": 0.2})
    >>> plan.prices.shape
    (2,)
    """
    if not is_period_demand(demand):
        raise InputTypeError(
            f"a promotion needs price dynamics; fit sales by period with {format_argument('model', 'period')}"
        )
    catalog = demand._read_catalog(catalog)
    periods = checks.check_count("periods", periods, minimum=1)
    if periods > MAX_PERIOD_COUNT:
        raise InputError(f"periods is {periods}, but must be at most {MAX_PERIOD_COUNT}")
    simulator = build_simulator(demand, catalog, periods, as_column_names(promotions))

    def find_indices(keyword: str, names: Any) -> IntArray:
        rows = resolve_rows(catalog, list(map(format_label, names)) if isinstance(names, Mapping) else names, keyword)
        if (missing := np.setdiff1d(rows, simulator.rows)).size:
            raise InputError(f"{keyword} has {catalog.get_names_at(missing)[0]!r}, which is not a current, logged item")
        return simulator.rows.searchsorted(rows)

    items_keyword = ("price" if isinstance(items, Mapping) else "item") if has_cli_option_names() else "items"
    promoted, prices = find_indices(items_keyword, items), simulator.regular_prices.copy()
    is_promoted = np.isin(np.arange(prices.size), promoted)
    is_during = (np.arange(simulator.times.size) < periods)[:, None]
    regular_costs = catalog.costs[simulator.rows]
    period_costs = np.tile(regular_costs, (is_during.size, 1))
    if costs:
        period_costs[:periods, find_indices("cost" if has_cli_option_names() else "costs", costs)] = (
            checks.check_finite("costs", list(costs.values()))
        )

    is_varying = is_promoted | (period_costs != regular_costs).any(axis=0)

    def compute_margins(prices: FloatArray) -> FloatArray:
        return np.where(is_during, prices[..., None, :], simulator.regular_prices) - period_costs

    notes = list(catalog.notes)
    is_omitted = catalog.find_current_items() & ~np.isin(np.arange(len(catalog)), simulator.rows)
    if is_omitted.any():
        notes.append(f"{describe_items(catalog, is_omitted)} have no logged sales and are omitted")
    lowest_prices = demand.market.prices[simulator.items, 0]
    if isinstance(items, Mapping):
        prices[promoted] = checks.check_finite("items", list(items.values()), minimum=0)
        if count := np.count_nonzero((prices < lowest_prices) & is_promoted):
            notes.append(f"{count:,} prices are below the logged price range, so the gain is extrapolated")
    elif demand.beats_naive:
        grids = _build_price_grids(lowest_prices[promoted], prices[promoted], endings)
        prices = _choose_prices(
            demand, simulator, is_promoted, is_varying, dict(zip(promoted, grids, strict=True)), compute_margins
        )
    else:
        notes.append("the model does not beat a naive forecast on held-out periods, so every item keeps its price")

    plans = np.array([simulator.regular_prices, prices]), np.array([np.zeros_like(is_promoted), is_promoted])
    margins = np.array(np.broadcast_arrays(simulator.regular_prices - regular_costs, compute_margins(prices)))
    units = Scenarios(simulator, demand, *plans, np.ones_like(is_varying)).predict_units(demand)
    baseline, profits = units * margins
    draws = demand._draw_demands(PROMOTION.draw_count, np.random.default_rng(0))
    scenarios = Scenarios(simulator, demand, *plans, is_varying)
    gains = np.diff([scenarios.compute_profits(draw, margins) for draw in draws])
    low, high = np.quantile(gains, [(1 - demand.confidence) / 2, (1 + demand.confidence) / 2]).tolist()
    return PromotionPlan(
        names=catalog.get_names_at(simulator.rows[promoted]),
        prices=prices[promoted],
        gain=float((profits - baseline).sum()),
        interval=(low, high),
        gain_during=float((profits - baseline)[:periods].sum()),
        profits=profits.sum(axis=1),
        baseline_profits=baseline.sum(axis=1),
        notes=tuple(notes),
        dropped_rows=dict(catalog.dropped_rows),
        _columns={
            "item": catalog.get_names_at(simulator.rows),
            "regular_price": simulator.regular_prices,
            "price": prices,
            "regular_units": units[0, :periods].sum(axis=0),
            "units": units[1, :periods].sum(axis=0),
            "later_unit_change": (units[1] - units[0])[periods:].sum(axis=0),
            "gain": (profits - baseline).sum(axis=0),
        },
    )


def _build_price_grids(lowest_prices: FloatArray, regular_prices: FloatArray, endings: Any) -> list[FloatArray]:
    """Return each item's candidate prices in descending order, starting with its regular price."""
    grids = np.linspace(regular_prices, np.minimum(lowest_prices, regular_prices), PROMOTION.grid_size, axis=1)
    limits = check_price_limits(
        0, PriceArguments(None, None, None, None, endings, 0.01 if endings is None else None, False)
    )
    assert limits is not None
    return [
        np.unique(np.append(grid[grid < regular], regular))[::-1]
        for grid, regular in zip(limits.round_up(grids), regular_prices, strict=True)
    ]


def _choose_prices(
    demand: PeriodDemand,
    simulator: PromotionSimulator,
    is_promoted: BoolArray,
    is_varying: BoolArray,
    grids: dict[int, FloatArray],
    compute_margins: Any,
) -> FloatArray:
    prices = simulator.regular_prices.copy()
    for _ in range(PROMOTION.max_sweep_count):
        previous_prices = prices.copy()
        for index, grid in grids.items():
            candidates = np.tile(prices, (grid.size, 1))
            candidates[:, index] = grid
            scenarios = Scenarios(simulator, demand, candidates, np.tile(is_promoted, (grid.size, 1)), is_varying)
            prices = candidates[scenarios.compute_profits(demand, compute_margins(candidates)).argmax()]
        if (prices == previous_prices).all():
            break
    return prices
