"""The base class of fitted demand models, with their export, their files and the variance of a gain."""

from collections.abc import Sequence
from dataclasses import dataclass

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputTypeError
from fastmnl._utils.files import PathLike
from fastmnl._utils.typing import TableSource
from fastmnl.io.state.archive import load_state, save_state
from fastmnl.io.state.schema import deserialize_fields, serialize_fields, split_arrays
from fastmnl.models.demand_customers import CustomerMethods
from fastmnl.models.demand_forecasts import ForecastMethods
from fastmnl.models.demand_substitution import SubstitutionMethods
from fastmnl.models.registry import DEMANDS
from fastmnl.models.weight_estimates import WeightEstimates
lazy from fastmnl.data.catalog import Catalog

_KIND = "demand"
_FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Demand(ForecastMethods, SubstitutionMethods, CustomerMethods):
    """A fitted demand model, the result of `fit_demand`: an `ItemDemand`, a `FeatureDemand` or a `SegmentedDemand`.

    `optimize`, `optimize_prices` and `Market` take it together with a catalog, and match the two by item name.

    Attributes
    ----------
    names : the names of the estimated items or features.
    estimates, standard_errors : arrays, shape (len(names),).
    intervals : array, shape (len(names), 2). The confidence intervals (low, high), at the level `confidence`.
    log_likelihood : the log-likelihood of the log at the estimates.
    p_values : array, shape (len(names),). Of the two-sided test that an estimate is 0, or that a dissimilarity is 1.
        None for item weights and for the period model.
    aic, bic : the information criteria; lower is better. None if the fit maximizes a quasi-likelihood.
    customers : the number of customers in the log.
    has_scale : whether the weights are identified relative to the outside option. If not, only their ratios are.
    notes : the assumptions made, one string each.
    dropped_rows : the number of log rows that were dropped, by reason.
    holdout : the `Score` on held-out data, if it was requested from `fit_demand`.

    Examples
    --------
    >>> demand = fastmnl.fit_demand("examples/sales.csv")
    >>> demand.save("demand.npz")
    >>> fastmnl.Demand.load("demand.npz") == demand
    True
    """

    def apply(self, catalog: TableSource) -> Catalog:
        """Export this demand to a catalog, as columns that `optimize` and `optimize_prices` read.

        Parameters
        ----------
        catalog : a `Catalog`, any source for `read_catalog`, or a `SalesLog` for its items.

        Returns
        -------
        The catalog with a column weight (relative_weight without a scale), replacing any earlier fit. If demand
        decreases with price, it also has base_utility, sensitivity and the logged price range. The column
        outside_weight is the total weight of the logged items that the catalog lacks. Each segment has its own columns,
        such as segment_1_weight, and a column such as segment_1_share.

        Examples
        --------
        >>> demand = fastmnl.fit_demand("examples/sales.csv", features=["price", "item"])
        >>> {"weight", "base_utility", "sensitivity"} < set(demand.apply("examples/catalog.csv").to_dict())
        True
        """
        self._check_default_model("apply")
        catalog = self._read_catalog(catalog)
        prediction = self._resolve_customers(catalog)._predict(catalog)
        if prediction.columns is None:
            raise prediction.model._build_unsupported_error("export to catalog columns")
        return prediction.export_to(catalog)

    def variance_of(self, slopes: Sequence[tuple[Catalog, FloatArray]]) -> float:
        """Compute the variance of a function of the estimates, by the delta method.

        Parameters
        ----------
        slopes : pairs of a catalog and the function's gradient by the log-weights of its items, shape (item_count,).

        Returns
        -------
        The variance of the function's value.

        Examples
        --------
        >>> demand, catalog = fastmnl.fit_demand("examples/sales.csv"), fastmnl.read_catalog({"item": ["Assam"]})
        >>> round(demand.variance_of([(catalog, np.ones(1))]) ** 0.5, 2)
        0.1...
        """
        raise NotImplementedError

    def save(self, path: PathLike) -> None:
        """Write the demand atomically to a file of arrays and JSON. On failure, an existing file is unchanged.

        Parameters
        ----------
        path : the file to write, conventionally with the suffix .npz.

        Examples
        --------
        >>> fastmnl.fit_demand("examples/sales.csv").save("demand.npz")
        """
        key = getattr(self, "_model_key", "")
        if key not in DEMANDS or DEMANDS[key] is not type(self):
            raise InputTypeError(
                f"save is not supported for the subclass {type(self).__name__}, which load could not restore; "
                "save the demand that fit_demand returned"
            )
        values, arrays = split_arrays(serialize_fields(self))
        save_state(path, _KIND, _FORMAT_VERSION, {"model": self._model_key, "values": values}, arrays)

    @staticmethod
    def load(path: PathLike) -> Demand:
        """Load a saved demand. The file contains no pickle, so loading it executes no code.

        Parameters
        ----------
        path : a file that `save` wrote.

        Returns
        -------
        The `ItemDemand`, `FeatureDemand` or `SegmentedDemand` that was saved.

        Examples
        --------
        >>> fastmnl.fit_demand("examples/sales.csv", features="price").save("demand.npz")
        >>> fastmnl.Demand.load("demand.npz").names
        ['price', 'constant']
        """
        with load_state(path, _KIND, _FORMAT_VERSION) as saved:
            demand = deserialize_fields(DEMANDS[saved.fields["model"]], {**saved.fields["values"], **saved.arrays})
            demand._validate_shapes()
        return demand

    def _validate_shapes(self) -> None:
        if self.estimates.shape != (len(self.names),) or self.intervals.shape != (len(self.names), 2):
            raise ValueError("its names and estimates differ in length")

    def _compute_variance(self, gradients: Sequence[tuple[Catalog, FloatArray]], by_shape: FloatArray) -> float:
        """Compute the delta-method variance of a gain, for `evaluate`.

        `gradients` pairs catalogs, which differ in prices and features, with the model's `compute_revenue_gradient`:
        shape (segment_count, len(catalog)). `by_shape` is in the order of the model's `compute_shape_gradient`.
        """
        return max(self.variance_of([(catalog, rows.sum(axis=0)) for catalog, rows in gradients]), 0.0)

    def _estimate_weights(self, catalog: Catalog) -> WeightEstimates | None:
        """Return the weights that `evaluate` corrects for selection bias, or None for no correction.

        By default they are the exported columns weight and standard_error. A hierarchical fit sets `is_posterior`.
        """
        exported = self._predict(catalog).columns or {}
        if "weight" in exported and "standard_error" in exported:
            return WeightEstimates(exported["weight"], exported["standard_error"])
        return None

    def _pool_price_effects(self, catalog: Catalog) -> Demand:
        """Return the demand with separately estimated price effects shrunk together, for `evaluate`; or this one."""
        return self

    def _sample_for_search(self) -> Demand | None:
        """Return a copy with fewer, independent draws on which to optimize, if this demand predicts by simulation."""
        return None
