"""The fields of a fitted demand, and the model that it predicts for a catalog."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Self

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.estimates import EstimateTable, NamedEstimates
from fastmnl._utils.option_names import format_option
from fastmnl._utils.registry import Registry
from fastmnl._utils.results import Columns, Result
from fastmnl._utils.statistics import FitStatistics, compute_t_statistics
from fastmnl._utils.typing import ByName, TableSource
from fastmnl.data.features import Design
from fastmnl.data.log_layout import LogLayout
from fastmnl.io.state.schema import Key, Prefix
from fastmnl.models.base import ChoiceModel
from fastmnl.models.observed_market import NO_MARKET, ObservedMarket
from fastmnl.models.prediction import Prediction
from fastmnl.models.scoring import Score, decode_score, encode_score
lazy from fastmnl.data.catalog import Catalog, as_catalog
lazy from fastmnl.data.sales_log import SalesLog

NEGLIGIBLE_OUTSIDE_UTILITY = -200.0
_RESOLVERS = Registry({"population": "fastmnl.models.population_demand:resolve_customers"})
"""That module subclasses `Demand`, so it is imported on first use."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DemandBase(Result, FitStatistics, EstimateTable, ByName):
    """The part of `Demand` on which its forecasts, substitution matrices and customers are built."""

    names: Annotated[list[str], Key("names")]
    estimates: Annotated[FloatArray, Key("estimates")]
    standard_errors: Annotated[FloatArray, Key("standard_errors")] = field(repr=False)
    intervals: Annotated[FloatArray, Key("intervals")] = field(repr=False)
    log_likelihood: Annotated[float, Key("log_likelihood")]
    customers: Annotated[int, Key("customers")]
    has_scale: Annotated[bool, Key("has_scale")] = field(repr=False)
    confidence: Annotated[float, Key("confidence")] = field(repr=False)
    quantile: Annotated[float, Key("quantile")] = field(repr=False)
    """The critical value: the half-width of a confidence interval, in standard errors."""
    notes: Annotated[list[str], Key("notes")] = field(repr=False)
    dropped_rows: Annotated[dict[str, int], Key("dropped_rows")] = field(
        default_factory=dict, repr=False, compare=False
    )
    market: Annotated[ObservedMarket, Prefix("market_")] = field(repr=False)
    holdout: Annotated[Score | None, Key("holdout", decode_score, encode_score)] = field(default=None, repr=False)
    layout: Annotated[LogLayout | None, Prefix("layout_")] = field(default=None, repr=False, compare=False)

    _name_column: ClassVar[str]
    _is_per_item: ClassVar[bool] = False
    """Whether the estimates are the items' weights."""
    _model_key: ClassVar[str]
    """The name of the model in a saved file."""

    def build_model(self, catalog: TableSource) -> ChoiceModel:
        """Build the choice model of a catalog's items, at its prices.

        A subclass may override this method; `optimize` passes it a `Catalog`. Calls that need utilities or price
        sensitivities then raise an error: `apply`, `score`, forecasts, `optimize_prices`, and `evaluate` with a
        price change.

        Parameters
        ----------
        catalog : as for `apply`. Logged items that it lacks become part of the outside option.

        Returns
        -------
        A `ChoiceModel` whose item indices are the catalog's rows.

        Examples
        --------
        >>> fastmnl.fit_demand("examples/sales.csv").build_model("examples/catalog.csv").item_count
        12
        """
        catalog = self._read_catalog(catalog)
        return self._resolve_customers(catalog)._predict_with_scale(catalog).model

    def to_dict(self) -> Columns:
        """Return the estimates as a table, with a row for each item or feature.

        Returns
        -------
        The columns item and weight (or relative_weight), or feature and coefficient; then standard_error, the bounds
        low and high of the confidence interval, and p_value unless `p_values` is None.

        Examples
        --------
        >>> list(fastmnl.fit_demand("examples/sales.csv", "price").to_dict())
        ['feature', 'coefficient', 'standard_error', 'low', 'high', 'p_value']
        """
        return self._add_p_values(super().to_dict())

    def _get_named_estimates(self) -> NamedEstimates:
        return NamedEstimates(self._name_column, self.names, self._estimate_column, self.estimates)

    def _drop_competitors(self) -> Self:
        return replace(self, market=self.market._replace(weights=NO_MARKET.weights))

    @property
    def _weight_column(self) -> str:
        return "weight" if self.has_scale else "relative_weight"

    @property
    def _estimate_column(self) -> str:
        return "coefficient"

    @property
    def _feature_columns(self) -> list[str]:
        """The columns that a catalog requires in addition to the item names. `evaluate` counts changes in them."""
        return []

    @property
    def _design(self) -> Design | None:
        """The design of a logit on features, or None for other models."""
        return getattr(self, "design", None)

    @property
    def _has_custom_model(self) -> bool:
        return getattr(self.build_model, "__func__", None) is not DemandBase.build_model

    def _check_default_model(self, feature: str) -> None:
        """Reject a `feature` that would use the fitted parameters and so ignore an override of `build_model`."""
        if self._has_custom_model:
            raise InputTypeError(
                f"{feature} is not supported for {type(self).__name__}, which overrides build_model: "
                "it needs utilities or price sensitivities, which build_model does not return"
            )

    def _predict(self, catalog: Catalog) -> Prediction:
        raise NotImplementedError

    def _predict_with_scale(self, catalog: Catalog) -> Prediction:
        if not self.has_scale:
            raise build_unscaled_error(catalog)
        return self._predict(catalog)

    def _resolve_customers(self, catalog: Catalog) -> Self:
        """Return the demand whose `_predict` applies to `catalog`, which may lack the person-level columns."""
        if self._design is None or self._design.population is None or self._has_custom_model:
            return self
        return _RESOLVERS["population"](self, catalog)

    def _read_catalog(self, source: Any) -> Catalog:
        return source.catalog(self._feature_columns) if isinstance(source, SalesLog) else as_catalog(source)

    def _find_competitors(self, catalog: Catalog) -> tuple[float, list[str]]:
        """Return the weight of the logged items that `catalog` lacks, and a note on them."""
        return self.market.compute_competitor_weight(catalog) if self.has_scale else (0.0, [])

    def _get_segment_count(self) -> int:
        return 1

    def _summarize_estimates(self, table: Any) -> dict[str, Any]:
        """Return the estimates as `fastmnl fit` reports them in JSON. `table` is the table that it writes."""
        arrays = self._get_estimate_arrays()
        return {key: dict(zip(self.names, values.tolist(), strict=True)) for key, values in arrays.items()}

    def _get_estimate_arrays(self) -> dict[str, FloatArray]:
        arrays = {"coefficients": self.estimates, "standard_errors": self.standard_errors, "p_values": self.p_values}
        return {key: values for key, values in arrays.items() if values is not None}

    def _compute_t_statistics(self) -> FloatArray | None:
        return None if self._design is None else compute_t_statistics(self.estimates, self.standard_errors)

    def _count_parameters(self) -> int:
        return self.estimates.size

    def _count_observations(self) -> float | None:
        return self.customers if self.layout is not None and self.layout.has_exact_likelihood else None

    def _get_summary(self) -> Mapping[str, Any]:
        summary: dict[str, Any] = {"customers": self.customers, "log_likelihood": self.log_likelihood}
        summary |= self._get_information_criteria()
        return summary | {"notes": self.notes} if self.notes else summary


def build_unscaled_error(catalog: Catalog) -> InputError:
    return InputError(
        f"{catalog.table.source} has only relative weights, from a log without no-purchases; "
        f"fit again with {format_option('no_purchase_share')}, the share of customers who do not purchase"
    )
