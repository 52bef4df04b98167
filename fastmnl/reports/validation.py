"""Measure the forecast errors of a fitted demand, beside those of naive forecasts."""

from typing import Any

from fastmnl._utils.errors import InputError
from fastmnl.data.period_log import PeriodLog
from fastmnl.evaluation.backtest import run_backtest
from fastmnl.evaluation.backtest_result import Backtest
from fastmnl.optimization.adapter import is_demand, is_period_demand


def refit_demand(demand: Any, log: PeriodLog | None, notes: list[str]) -> Backtest | None:
    """Backtest the specification of `demand`. If that is impossible, append the cause to `notes`."""
    if log is None or not is_demand(demand) or demand._has_custom_model:
        return None
    features = demand._feature_columns if demand._design is None else demand._design.terms
    keywords: dict[str, Any] = {"model": "mnl", "segments": demand._get_segment_count()}
    nest_names, nests = [], []
    if is_period_demand(demand):
        keywords["model"], nest_names, nests = "period", demand.parameters.nest_names, demand.parameters.nests.tolist()
    elif hasattr(demand, "nest_names"):
        keywords["model"], nest_names, nests = "nested", demand.nest_names, demand._market_nests.tolist()
    if len(nest_names) > 1 or keywords["model"] == "nested":
        pairs = zip(demand.market.names, nests, strict=True)
        keywords["nests"] = {item: nest_names[nest] for item, nest in pairs if nest < len(nest_names)}
    if (design := demand._design) is not None:
        keywords["categories"] = [feature.name for feature in design.features if feature.levels is not None]
        if design.price is not None and design.price.by is not None:
            keywords["price_by"] = design.price.by.name
    kind = keywords["model"]
    if hasattr(demand, "distributions"):
        kind, keywords["model"] = "mixed logit", "auto"
        keywords |= {"random_coefficients": demand.distributions, "correlated": demand.mixing.is_correlated}
        keywords |= {"draw_count": demand.draw_count, "draw_method": demand.draw_method}
    try:
        backtest = run_backtest(log, features, **keywords)
    except InputError as error:
        notes.append(f"there is no backtest: {error}")
        return None
    terms = f"the features {', '.join(features)}" if features else "a weight per item"
    notes.append(f"the backtest refits the {kind} model with {terms}")
    return backtest


def get_forecast_errors(demand: Any, backtest: Backtest | None) -> dict[str, float]:
    """Return `Content.forecast_errors`, from `backtest` or else from the fit's own validation."""
    if backtest is not None:
        baselines = {f"Naive: {name.replace('_', ' ')}": row["wape"] for name, row in backtest.baselines.items()}
        return {"This model": backtest.wape, **baselines}
    if is_period_demand(demand):
        return {"This model": demand.validation["wape"], "Naive: recent mean": demand.validation["naive_wape"]}
    return {}
