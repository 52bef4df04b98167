"""The mixed logit demand, whose coefficients vary over people. It predicts with a `Mixture` of draws."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.option_names import format_option
from fastmnl._utils.results import Columns
from fastmnl._utils.typing import TableSource
from fastmnl.data.features import Customer, Design, decode_design, encode_design
from fastmnl.io.columns import Column
from fastmnl.io.state.schema import Key, Prefix
from fastmnl.models.customers import LinearUtility, check_customer
from fastmnl.models.demand import Demand
from fastmnl.models.draws import generate_population_draws
from fastmnl.models.feature_demand import encode_catalog, get_feature_column_names
from fastmnl.models.mixing import MixingDistribution
from fastmnl.models.mixture import ZERO_WEIGHT_UTILITY, build_mixture
from fastmnl.models.options import DRAWS
from fastmnl.models.prediction import Prediction, PriceResponse
from fastmnl.models.weight_estimates import WeightEstimates
from fastmnl.models.willingness_to_pay import WillingnessToPay, build_effect_contrasts
lazy from fastmnl.data.catalog import Catalog
lazy from fastmnl.data.logs.forecast_table import ForecastTable
lazy from fastmnl.data.sales_log import SalesLog

_MAX_LOG_COMPETITOR_WEIGHT = 600.0
_MIN_SENSITIVITY = 1e-100
_MIN_SLICE_DRAW_COUNT = 64
"""A slice needs a draw for each customer type."""
_SEARCH_SEED = 1
_PREDICTION_SEED = 2


class DrawSample(NamedTuple):
    """The draws `selected` from the `draw_count` scrambled Sobol points of `seed`."""

    seed: int
    draw_count: int
    selected: slice = slice(None)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixedDemand(Demand):
    """A mixed logit `Demand`: the result of `fit_demand(log, features, random_coefficients=...)`.

    The `estimates` are the mean of each coefficient; then the standard deviation of each random one, named like
    "sd(price)"; then any correlations, named like "correlation(price, size)". For a lognormal coefficient, these are
    moments of the coefficient itself, and not of its logarithm.

    Attributes
    ----------
    features : the names of the coefficients.
    coefficients, standard_deviations : arrays, shape (len(features),). Their moments over the population.
    distributions : "normal" or "lognormal", by the name of each random coefficient.
    covariance : the covariance matrix of the `estimates`.
    parameters : the means of the underlying normal variables, then the free elements of their Cholesky factor by row.
    parameter_covariance : the covariance matrix of `parameters`.
    people : the IDs of the people, or of the situations if each has one anonymous choice. Otherwise empty.
    conditional_means : array, shape (len(people), len(features)). The mean coefficients, given a person's choices.
    draw_count, draw_method : the draws per person of the estimation, and their kind.

    Examples
    --------
    >>> demand = fastmnl.fit_demand("examples/survey.csv", "price", random_coefficients={"price": "lognormal"})
    >>> demand.names, demand.distributions
    (['price', 'constant', 'sd(price)'], {'price': 'lognormal'})
    """

    covariance: Annotated[FloatArray, Key("covariance")] = field(repr=False)
    parameters: Annotated[FloatArray, Key("parameters")] = field(repr=False)
    parameter_covariance: Annotated[FloatArray, Key("parameter_covariance")] = field(repr=False)
    mixing: Annotated[MixingDistribution, Prefix("mixing_")] = field(repr=False)
    people: Annotated[list[str], Key("people")] = field(repr=False)
    conditional_means: Annotated[FloatArray, Key("conditional_means")] = field(repr=False)
    draw_count: Annotated[int, Key("draw_count")] = field(repr=False)
    draw_method: Annotated[str, Key("draw_method")] = field(repr=False)
    design: Annotated[Design, Key("design", decode_design, encode_design)] = field(repr=False)
    offset: Annotated[float, Key("offset")] = field(repr=False)
    center: Annotated[FloatArray, Key("center")] = field(repr=False)
    """Relative to the outside option, the features x have the utility coefficients @ (x - center) + offset."""
    item_features: Annotated[FloatArray, Key("item_features")] = field(repr=False)
    """The mean features of the items of `market`, whose weights are those at the median coefficients."""
    _sample: DrawSample | None = field(default=None, repr=False, compare=False)
    """The draws of a copy that does not predict with the default ones."""

    _name_column = "feature"
    _model_key = "MixedDemand"

    @property
    def features(self) -> list[str]:
        """The names of the coefficients."""
        return self.design.names

    @property
    def coefficients(self) -> FloatArray:
        """The population mean of each coefficient."""
        return self.estimates[: self.center.size]

    @property
    def standard_deviations(self) -> FloatArray:
        """The population standard deviation of each coefficient, which is 0 for a fixed one."""
        indices, size = self.mixing.random_indices, self.center.size
        return np.bincount(indices, self.estimates[size : size + indices.size], size)

    @property
    def distributions(self) -> dict[str, str]:
        """The distribution of each random coefficient, by name."""
        indices, signs = self.mixing.random_indices, self.mixing.signs
        return {self.names[index]: "lognormal" if signs[index] else "normal" for index in indices}

    def members(self) -> Columns:
        """Return the conditional means as a dict of columns, with a row per person.

        Returns
        -------
        The column person, and a column per coefficient.

        Examples
        --------
        >>> list(fastmnl.fit_demand("examples/survey.csv", "price", random_coefficients="price").members())
        ['person', 'price', 'constant']
        """
        if not self.people:
            raise InputError(f"conditional means need the choices of each person; set {format_option('person_column')}")
        return {"person": self.people, **dict(zip(self.features, self.conditional_means.T, strict=True))}

    def apply(self, catalog: TableSource) -> Catalog:
        """Raise `InputTypeError`: the columns of a `catalog` cannot hold a continuous distribution."""
        raise InputTypeError("a mixed logit has no catalog columns; pass the demand itself together with the catalog")

    def variance_of(self, slopes: Sequence[tuple[Catalog, FloatArray]]) -> float:
        """Compute the variance of a function of the estimates, by the delta method.

        Parameters
        ----------
        slopes : pairs of a catalog and the function's gradient by the log-weights of the catalog's `build_model`,
            shape (segment_count, item_count).

        Returns
        -------
        The variance of the function's value.

        Examples
        --------
        >>> demand = fastmnl.fit_demand("examples/survey.csv", "price", random_coefficients="price")
        >>> catalog = fastmnl.read_catalog({"item": ["Sample"], "price": [0]})
        >>> variance = demand.variance_of([(catalog, demand.build_model(catalog).shares[:, None])])
        >>> bool(np.isclose(variance, demand.standard_errors[1] ** 2))
        True
        """
        gradient = np.zeros(self.parameters.size)
        for catalog, rows in slopes:
            strata = self._split_draws(catalog)
            blocks = np.split(rows, np.cumsum([len(stratum.normals) for stratum in strata[:-1]], dtype=np.int64))
            for (demand, normals, _), block in zip(strata, blocks, strict=True):
                by_coefficient = block @ demand.design.encode_rows(catalog.rows).to_sparse()
                by_coefficient -= np.outer(block.sum(axis=1), self.center)
                derivatives = self.mixing.compute_derivatives(self.parameters, normals)
                gradient += (by_coefficient[:, self.mixing.targets] * derivatives).sum(axis=0)
        return max(float(gradient @ self.parameter_covariance @ gradient), 0.0)

    def compute_willingness_to_pay(self, price: str | None = None) -> WillingnessToPay:
        """Compute the median willingness to pay: the price increase at which half of the people prefer a feature.

        Unlike the mean, it exists for a normal price coefficient. It is a ratio of means, with Fieller's interval,
        unless a lognormal coefficient is involved. Then its interval is simulated by the Krinsky-Robb method.

        Parameters
        ----------
        price : as for `Demand.compute_willingness_to_pay`.

        Returns
        -------
        A `WillingnessToPay`.

        Examples
        --------
        >>> demand = fastmnl.fit_demand("examples/survey.csv", ["price", "kind"], random_coefficients="kind")
        >>> demand.compute_willingness_to_pay().names
        ['kind=green', 'kind=herbal', 'constant']
        """
        result = super().compute_willingness_to_pay(price)
        note = "each value is the median over people: at that price increase, half of them prefer the feature"
        effects, price_effect = build_effect_contrasts(self.design, price)
        is_simulated = (np.abs(effects) + np.abs(price_effect)) @ np.abs(self.mixing.signs) > 0
        if not is_simulated.any():
            return replace(result, notes=[*result.notes, note])

        def compute_medians(parameters: FloatArray, normals: FloatArray) -> FloatArray:
            coefficients = self.mixing.compute_coefficients(parameters, normals).T
            # A person whose utility does not fall with price accepts any increase for a preferred feature.
            sensitivities = (-price_effect @ coefficients).clip(_MIN_SENSITIVITY)
            return np.median(effects[is_simulated] @ coefficients / sensitivities, axis=1)

        normals = self._generate_normals(DRAWS.prediction_count)
        errors = self._draw_errors(self.parameter_covariance, DRAWS.parameter_draw_count, np.random.default_rng(0))
        draws = [compute_medians(parameters, normals) for parameters in self.parameters + np.vstack([errors, -errors])]
        table = np.column_stack([result.values, result.standard_errors, result.intervals])
        bounds = np.quantile(draws, [(1 - self.confidence) / 2, (1 + self.confidence) / 2], axis=0)
        table[is_simulated] = np.column_stack([compute_medians(self.parameters, normals), np.std(draws, 0), *bounds])
        # The note on unbounded intervals concerns Fieller's.
        notes = [text for text in result.notes if np.isinf(table).any() or "unbounded" not in text]
        return replace(
            result, values=table[:, 0], standard_errors=table[:, 1], intervals=table[:, 2:], notes=[*notes, note]
        )

    def select_customer(self, customer: Customer) -> Self:
        """Return the demand of the people with the features of `customer`, as in `Demand.select_customer`."""
        customer, medians = check_customer(self.design, customer), self.mixing.compute_medians(self.parameters)
        utility = LinearUtility(self.design, medians[None], np.zeros(1), self.market.weights[None])
        market = self.market._replace(weights=utility.compute_market_weights(customer)[0])
        return replace(self, design=self.design.select_customer(customer), market=market)

    def _get_linear_utility(self) -> LinearUtility:
        raise InputTypeError("a mixed logit has no fixed coefficients per customer; use its select_customer")

    def _compute_variance(self, gradients: Sequence[tuple[Catalog, FloatArray]], by_shape: FloatArray) -> float:
        return self.variance_of(gradients)

    def _validate_shapes(self) -> None:
        super()._validate_shapes()
        if self.mixing.targets.shape != self.parameters.shape or self.mixing.signs.size != len(self.features):
            raise ValueError("its parameters and coefficients differ in number")

    @property
    def _feature_columns(self) -> list[str]:
        return get_feature_column_names(self.design)

    def _sample_for_search(self) -> Demand:
        return replace(self, _sample=DrawSample(_SEARCH_SEED, DRAWS.search_count))

    def _count_draws(self, item_count: int) -> int:
        """Return the number of draws for `item_count` items: a power of two, at which Sobol points are balanced."""
        affordable_count = _round_down_to_power_of_two(DRAWS.target_utility_count // item_count)
        return min(max(affordable_count, DRAWS.min_prediction_count), DRAWS.prediction_count)

    def _generate_normals(self, draw_count: int) -> FloatArray:
        sample = self._sample or DrawSample(_PREDICTION_SEED, draw_count)
        normals = generate_population_draws(sample.draw_count, self.mixing.random_indices.size, sample.seed)
        return normals[sample.selected]

    def _spans_population(self, catalog: Catalog) -> bool:
        """Return whether there are person-level features, and neither this demand nor `catalog` gives their values."""
        features = self.design.person_features.values()
        return bool(features) and all(
            feature.value is None and catalog.table.find_column(Column((feature.name,))) is None for feature in features
        )

    def _resolve_customers(self, catalog: Catalog) -> Self:
        return self if self._spans_population(catalog) else super()._resolve_customers(catalog)

    def _split_draws(self, catalog: Catalog) -> list[_Stratum]:
        """Allocate the draws to the customer types by their shares, so that types do not multiply the segments."""
        item_count = max(len(catalog), self.market.weights.size)
        normals = self._generate_normals(self._count_draws(item_count))
        if self._sample is None and len(normals) * item_count > DRAWS.max_utility_count:
            raise InputError(
                f"{catalog.table.source} has {len(catalog):,} items, but a mixed logit predicts at most "
                f"{DRAWS.max_utility_count // len(normals):,}; select rows with {format_option('where')}"
            )
        if (population := self.design.population) is None or not self._spans_population(catalog):
            return [_Stratum(self, normals, 1.0)]
        type_count = len(population.shares)
        stops = np.rint(np.cumsum(population.shares[:-1]) * (len(normals) - type_count)) + np.arange(1, type_count)
        demands = map(self.select_customer, population.customers)
        return list(map(_Stratum, demands, np.split(normals, stops.astype(np.int64)), population.shares, strict=True))

    def _compute_entry_utilities(self, log: SalesLog) -> tuple[Iterator[FloatArray], FloatArray]:
        encoded = self.design.encode_rows(log.rows)
        features, offsets = encoded.to_sparse(), np.where(encoded.known, self.offset, -np.inf)
        draws = self.mixing.compute_coefficients(self.parameters, self._generate_normals(DRAWS.prediction_count))
        rows = (features @ values + (offsets - values @ self.center) for values in draws)
        return rows, np.full(len(draws), 1 / len(draws))

    def _predict(self, catalog: Catalog) -> Prediction:
        strata = self._split_draws(catalog)
        encoded, notes = encode_catalog(strata[0].demand.design, catalog)
        notes += self._find_competitors(catalog)[1]
        if len(strata) > 1:
            names = ", ".join(self.person_features)
            notes.append(f"averaged over the logged distribution of {names}, as {len(strata)} customer types")
        shares = np.concatenate([stratum.draw_shares for stratum in strata])
        log_weights = np.concatenate([stratum.compute_competitor_utilities(catalog) for stratum in strata])
        competitor_weights = np.exp(log_weights.clip(max=_MAX_LOG_COMPETITOR_WEIGHT))
        utilities = np.vstack([stratum.compute_utilities(catalog) for stratum in strata])
        utilities -= np.logaddexp(0, log_weights)[:, None]
        utilities[:, ~encoded.known] = ZERO_WEIGHT_UTILITY

        response = None
        if (price := self.design.price) is not None and self.has_scale:
            sensitivities = -np.vstack([stratum.compute_price_coefficients(catalog) for stratum in strata])
            sensitivities[:, ~encoded.known] = 0
            prices = price.read_numbers(catalog.rows)
            # An item whose mean sensitivity is not positive keeps its current price.
            price_range = np.where(shares @ sensitivities > 0, self.market.get_price_ranges(catalog).T, prices)
            base_model = build_mixture(utilities + sensitivities * prices, shares, True, 1.0, competitor_weights)
            response = PriceResponse(base_model, sensitivities, price_range)
        return Prediction(build_mixture(utilities, shares, True, 1.0, competitor_weights), notes, response)

    def _predict_rows(self, rows: ForecastTable, notes: list[str]) -> FloatArray:
        """Average the forecasts of slices of the draws, so that a table of any length fits in memory."""
        row_count = max(rows.is_offered.size, self.market.weights.size, 1)
        draw_count = self._count_draws(row_count)
        step = max(_round_down_to_power_of_two(DRAWS.target_utility_count // row_count), _MIN_SLICE_DRAW_COUNT)
        starts, units = range(0, draw_count, step), np.zeros(rows.is_offered.size)
        for start in starts:
            part = replace(self, _sample=DrawSample(_PREDICTION_SEED, draw_count, slice(start, start + step)))
            units += Demand._predict_rows(part, rows, [] if start else notes)
        return units / len(starts)

    def _estimate_weights(self, catalog: Catalog) -> WeightEstimates:
        """Return the market shares of the whole catalog, so that each item is shrunk by one factor in all draws."""
        shares, jacobian = np.zeros(len(catalog)), np.zeros((len(catalog), self.parameters.size))
        for stratum in self._split_draws(catalog):
            encoded = stratum.demand.design.encode_rows(catalog.rows)
            utilities = np.where(encoded.known, stratum.compute_utilities(catalog), -np.inf)
            probabilities = np.exp(utilities - np.logaddexp(0, logsumexp(utilities, axis=1, keepdims=True)))
            features = (encoded.to_dense() - self.center)[:, self.mixing.targets]
            derivatives = self.mixing.compute_derivatives(self.parameters, stratum.normals)
            weighted = probabilities.T * stratum.draw_shares
            shares += weighted.sum(axis=1)
            jacobian += weighted @ derivatives * features - weighted @ (probabilities @ features * derivatives)
        errors = np.sqrt((jacobian @ self.parameter_covariance * jacobian).sum(axis=1).clip(0))
        return WeightEstimates(shares, np.where(encoded.known, errors, np.inf))

    def _draw_demands(self, draw_count: int, rng: np.random.Generator) -> Iterator[Demand]:
        sample = DrawSample(_PREDICTION_SEED, DRAWS.min_prediction_count)
        for errors in self._draw_errors(self.parameter_covariance, min(draw_count, DRAWS.parameter_draw_count), rng):
            yield replace(self, parameters=self.parameters + errors, _sample=sample)

    def _compute_price_slopes(self, catalog: Catalog) -> FloatArray | None:
        if (price := self.design.price) is None:
            return None
        coefficients = np.vstack(
            [stratum.compute_price_coefficients(catalog) for stratum in self._split_draws(catalog)]
        )
        return coefficients * price.read_numbers(catalog.rows)

    def _summarize_estimates(self, table: Any) -> dict[str, Any]:
        settings = {"distributions": self.distributions, "draw_count": self.draw_count, "draw_method": self.draw_method}
        return super()._summarize_estimates(table) | settings

    def _get_summary(self) -> Mapping[str, Any]:
        return {"draw_count": self.draw_count, **super()._get_summary()}


class _Stratum(NamedTuple):
    """The draws of one customer type, which is `share` of the population. Results have a row per draw."""

    demand: MixedDemand
    normals: FloatArray
    share: float

    @property
    def draw_shares(self) -> FloatArray:
        return np.full(len(self.normals), self.share / len(self.normals))

    def compute_coefficients(self) -> FloatArray:
        return self.demand.mixing.compute_coefficients(self.demand.parameters, self.normals)

    def compute_utilities(self, catalog: Catalog) -> FloatArray:
        demand, coefficients = self.demand, self.compute_coefficients()
        features = demand.design.encode_rows(catalog.rows).to_sparse()
        return coefficients @ features.T + (demand.offset - coefficients @ demand.center)[:, None]

    def compute_price_coefficients(self, catalog: Catalog) -> FloatArray:
        return self.compute_coefficients() @ self.demand.design.encode_price_derivatives(catalog.rows).to_sparse().T

    def compute_competitor_utilities(self, catalog: Catalog) -> FloatArray:
        """Return the log of the total weight of the logged items that `catalog` lacks."""
        demand, market = self.demand, self.demand.market
        if not demand._find_competitors(catalog)[0]:
            return np.full(len(self.normals), -np.inf)
        (competitors,) = (market.find_competitors(catalog) & (market.weights > 0)).nonzero()
        deviations = self.compute_coefficients() - demand.mixing.compute_medians(demand.parameters)
        shifts = deviations @ (demand.item_features[competitors] - demand.center).T
        return logsumexp(shifts + np.log(market.weights[competitors]), axis=1)


def _round_down_to_power_of_two(number: int) -> int:
    return 1 << (max(number, 1).bit_length() - 1)
