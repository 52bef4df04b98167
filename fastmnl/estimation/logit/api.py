"""Estimate a conditional logit, in which utility is linear in features such as price, from arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.estimates import EstimateTable, NamedEstimates
from fastmnl._utils.results import Result
from fastmnl._utils.statistics import FitStatistics, compute_t_statistics
from fastmnl._utils.typing import Frame
from fastmnl.data.series import align_series
from fastmnl.estimation.choice_sets import ChoiceSets, encode_labels, group_choice_sets
from fastmnl.estimation.covariance import Dependence
from fastmnl.estimation.logit.categories import DummyCoding, infer_dummy_coding
from fastmnl.estimation.logit.estimate import estimate_logit
from fastmnl.estimation.logit.likelihood import NO_OUTSIDE_OPTION, ChoiceData
from fastmnl.models.scale import Unscaled

MAX_FEATURES = 2000


@dataclass(frozen=True, eq=False, repr=False)
class LogitFit(Result, FitStatistics, EstimateTable):
    """Estimated conditional logit coefficients with their standard errors.

    Attributes
    ----------
    names : the feature names.
    coefficients : array, shape (feature_count,). The utility per unit of each feature.
    standard_errors : array, shape (feature_count,).
    intervals : array, shape (feature_count, 2). The confidence interval (low, high) of each coefficient.
    covariance : array, shape (feature_count, feature_count). The covariance matrix of the coefficients.
    log_likelihood : the log-likelihood at `coefficients`.
    p_values, aic, bic : as for `Demand`.
    offset : the intercept that normalizes the outside option's utility to 0; None if it is not identified.
    confidence : the level of the confidence intervals.
    clustered_by : the kind and number of clusters of the standard errors, or None.

    Examples
    --------
    >>> fit = fastmnl.fit_logit([1, 2], situations=[0, 0], chosen=[80, 20], names=["price"])
    >>> fit.names, fit.coefficients.round(2)
    (('price',), array([-1.39]))
    """

    names: tuple[str, ...]
    coefficients: FloatArray
    standard_errors: FloatArray
    intervals: FloatArray = field(repr=False)
    covariance: FloatArray = field(repr=False)
    log_likelihood: float
    offset: float | None = field(repr=False)
    confidence: float = field(default=0.95, repr=False, kw_only=True)
    clustered_by: str | None = field(default=None, repr=False, kw_only=True)
    quantile: float = field(repr=False, kw_only=True)
    _observation_count: float | None = field(default=None, repr=False, kw_only=True)
    _dummy_coding: DummyCoding | None = field(default=None, repr=False, compare=False, kw_only=True)

    def _compute_t_statistics(self) -> FloatArray:
        return compute_t_statistics(self.coefficients, self.standard_errors)

    def _count_parameters(self) -> int:
        return self.coefficients.size

    def _count_observations(self) -> float | None:
        return self._observation_count

    def utilities(self, features: ArrayLike | Frame) -> FloatArray:
        """Predict utilities, for `optimize(utilities=...)`.

        Parameters
        ----------
        features : array or frame, shape (item_count, feature_count). A frame's columns are matched by name.

        Returns
        -------
        The utilities, shape (item_count,).

        Examples
        --------
        >>> fit = fastmnl.fit_logit([1, 2], [0, 0], [80, 20], no_purchase_share=0.5)
        >>> fit.utilities([[1], [3]]).round(2)
        array([-0.22, -3.  ])
        """
        utilities = build_feature_matrix(features, self.names, self._dummy_coding) @ self.coefficients
        return utilities.view(Unscaled) if self.offset is None else utilities + self.offset

    def weights(self, features: ArrayLike | Frame) -> FloatArray:
        """Predict preference weights, exp(utility), for `optimize` and `Market`.

        Parameters
        ----------
        features : array or frame, shape (item_count, feature_count). A frame's columns are matched by name.

        Returns
        -------
        The preference weights, shape (item_count,).

        Examples
        --------
        >>> fit = fastmnl.fit_logit([1, 2], [0, 0], [80, 20], no_purchase_share=0.5)
        >>> fit.weights([[1], [2], [3]]).round(2)
        array([0.8 , 0.2 , 0.05])
        """
        weights = np.exp(self.utilities(features))
        return weights.view(Unscaled) if self.offset is None else weights

    def demand(self, features: ArrayLike | Frame, price: str | int = "price") -> tuple[FloatArray, float]:
        """Decompose utilities into base utilities and a price sensitivity, for `optimize_prices`.

        Parameters
        ----------
        features : array or frame, shape (item_count, feature_count). Its prices are ignored.
        price : the name or index of the price feature.

        Returns
        -------
        The utilities at price 0, shape (item_count,), and the price sensitivity (the negated price coefficient).

        Examples
        --------
        >>> fit = fastmnl.fit_logit([1, 2], [0, 0], [80, 20], no_purchase_share=0.5, names=["price"])
        >>> fastmnl.optimize_prices([0.5], *fit.demand([[1]])).prices.round(2)
        array([1.51])
        """
        if price not in (*self.names, *range(len(self.names))):
            raise InputError(f"price is {price!r}, but must be an index or one of the names {list(self.names)}")
        column = self.names.index(price) if isinstance(price, str) else price
        if self.coefficients[column] >= 0:
            raise InputError(
                f"the coefficient of {self.names[column]} is {self.coefficients[column]:g}, "
                "but must be negative for an optimal price to exist"
            )
        at_price_zero = build_feature_matrix(features, self.names, self._dummy_coding).copy()
        at_price_zero[:, column] = 0
        return self.utilities(at_price_zero), -float(self.coefficients[column])

    def _get_named_estimates(self) -> NamedEstimates:
        return NamedEstimates("feature", list(self.names), "coefficient", self.coefficients)

    def _get_summary(self) -> dict[str, Any]:
        return {"log_likelihood": self.log_likelihood}


def build_feature_matrix(features: Any, names: tuple[str, ...], dummy_coding: DummyCoding | None) -> FloatArray:
    """Validate `features` and order its columns as `names`. A frame is matched by name if the fit had names."""
    if hasattr(features, "columns") and dummy_coding is not None:
        features = dummy_coding.encode_frame(features)
    elif hasattr(features, "columns") and names != _build_default_names(len(names)):
        columns = {str(column): column for column in features.columns}
        missing = [name for name in names if name not in columns]
        if missing:
            raise InputError(f"features has no column {missing[0]!r}")
        features = features[[columns[name] for name in names]]
    matrix = checks.check_finite("features", features, ndim=2)
    checks.check_same_length("a row of features", matrix.shape[1], "the fit", len(names))
    return matrix


def fit_logit(
    features: ArrayLike | Frame,
    situations: ArrayLike,
    chosen: ArrayLike,
    no_purchase: bool = False,
    *,
    customers: ArrayLike | None = None,
    no_purchase_share: float | None = None,
    clusters: ArrayLike | None = None,
    sample_weights: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    confidence: float = 0.95,
    threads: int | None = None,
) -> LogitFit:
    """Estimate a conditional logit (McFadden, 1974), utility = features @ coefficients, by maximum likelihood.

    No intercept is added. Features that are collinear, are constant within choice sets or cause separation (perfect
    prediction) raise an `UnidentifiedError` that names them.

    Parameters
    ----------
    features : array or frame, shape (row_count, feature_count), with one row per offered alternative. A frame's
        categorical columns are dummy coded.
    situations : array, shape (row_count,). The label of each row's choice set. Rows may be in any order.
    chosen : array, shape (row_count,). 1 for the chosen row and 0 for the others, or purchase counts.
    no_purchase : whether there is an outside option of utility 0. A situation with no chosen row is a no-purchase.
    customers : array, shape (row_count,). With counts, the customers of each row's situation (the market size). Those
        who chose no row chose the outside option.
    no_purchase_share : for a purchase-only log, the market share of the outside option. Without it or `no_purchase`,
        the level of utility is not identified, and `optimize` rejects the predictions.
    clusters : array, shape (row_count,). Labels, such as people or weeks, for cluster-robust standard errors. With
        counts or sample weights, each situation is a cluster by default.
    sample_weights : array, shape (row_count,). The survey weight of each row's situation.
    names : the feature names, for messages and `LogitFit.demand`. By default, a frame's column names.
    confidence : the level of the confidence intervals.
    threads : the maximum thread count; by default, all cores. It does not affect the result.

    Returns
    -------
    A `LogitFit`.

    Examples
    --------
    >>> price_and_promotion = [[1, 0], [2, 0], [1, 0], [2, 1]]
    >>> visits = ["Monday", "Monday", "Friday", "Friday"]
    >>> fastmnl.fit_logit(price_and_promotion, visits, chosen=[80, 20, 50, 50]).coefficients.round(2)
    array([-1.39,  1.39])
    """
    has_outside_option = bool(no_purchase) or customers is not None
    choices, choice_sets, names, dummy_coding = read_choice_data(
        features, situations, chosen, names, customers, has_outside_option=has_outside_option
    )
    has_counts = choices.chosen.sum() + choices.no_purchases.sum() > choice_sets.labels.size
    dependence = Dependence(offers_are_clusters=sample_weights is not None or bool(has_counts))
    if sample_weights is not None:
        choices = _apply_sample_weights(choices, choice_sets, align_series(features, sample_weights, "sample_weights"))
    if clusters is not None:
        labels = align_series(features, clusters, "clusters")
        codes = encode_labels("clusters", labels, "features", choices.chosen.size)
        dependence = dependence._replace(people=choice_sets.get_per_situation("clusters", codes))

    fit = estimate_logit(choices, names, dependence, no_purchase_share, confidence, threads)
    return LogitFit(
        names=names,
        coefficients=fit.coefficients,
        standard_errors=fit.standard_errors,
        intervals=fit.intervals,
        covariance=fit.covariance,
        log_likelihood=fit.log_likelihood,
        offset=fit.offset,
        confidence=confidence,
        clustered_by=fit.clustered_by,
        quantile=fit.quantile,
        _observation_count=float(choices.count_customers().sum()) if sample_weights is None else None,
        _dummy_coding=dummy_coding,
    )


def read_choice_data(
    features: Any,
    situations: ArrayLike,
    chosen: ArrayLike,
    names: Sequence[str] | None,
    customers: ArrayLike | None,
    *,
    has_outside_option: bool,
) -> tuple[ChoiceData, ChoiceSets, tuple[str, ...], DummyCoding | None]:
    """Validate these arguments of `fit_logit`. Return the choices, choice sets, feature names and dummy coding."""
    dummy_coding = infer_dummy_coding(features, needs_intercept=has_outside_option)
    matrix = _check_features(features if dummy_coding is None else dummy_coding.encode_frame(features))
    if names is None:
        names = (
            dummy_coding.names if dummy_coding else getattr(features, "columns", _build_default_names(matrix.shape[1]))
        )
    names = tuple(map(str, names))
    checks.check_same_length("names", len(names), "a row of features", matrix.shape[1])
    choice_sets = group_choice_sets(align_series(features, situations, "situations"), len(matrix))
    customers = align_series(features, customers, "customers")
    chosen = align_series(features, chosen, "chosen")
    return (
        _group_choices(matrix, choice_sets, chosen, customers, no_purchase=has_outside_option),
        choice_sets,
        names,
        dummy_coding,
    )


def _check_features(features: Any) -> FloatArray:
    """Return a contiguous float64 matrix, not yet checked for finiteness. A 1-D array is one feature."""
    matrix = checks.check_numeric("features", features, ndim=(1, 2))
    matrix = np.require(matrix[:, None] if matrix.ndim == 1 else matrix, np.float64, ["C", "A"])
    row_count, feature_count = matrix.shape
    if row_count == 0 or not 0 < feature_count <= MAX_FEATURES:
        raise InputError(f"features has shape {matrix.shape}, but needs rows, and 1 to {MAX_FEATURES} columns")
    return matrix


def _build_default_names(feature_count: int) -> tuple[str, ...]:
    return tuple(f"column {index}" for index in range(feature_count))


def _group_choices(
    matrix: FloatArray, situations: ChoiceSets, chosen: ArrayLike, customers: ArrayLike | None, *, no_purchase: bool
) -> ChoiceData:
    """Sort the rows by situation. Unless `no_purchase` is true, each situation must have a chosen row."""
    counts = checks.check_integers("chosen", chosen).astype(np.float64)
    checks.check_same_length("chosen", counts.size, "features", len(matrix))
    labels, starts, order = situations
    if order is not None:
        matrix = matrix[order]
        counts = counts[order]
    buyers = np.add.reduceat(counts, starts[:-1])
    if customers is not None:
        customer_counts = situations.get_per_situation(
            "customers", checks.check_finite("customers", customers, minimum=0)
        )
        if (customer_counts < buyers).any():
            raise InputError(
                f"situation {labels[np.argmax(customer_counts < buyers)]} has fewer customers than purchases"
            )
        return ChoiceData(matrix, starts, counts, customer_counts - buyers)
    if no_purchase and buyers.max() > 1:
        raise InputError(f"situation {labels[buyers.argmax()]} has several purchases, so customers= is required")
    if not no_purchase and not buyers.all():
        raise InputError(
            f"situation {labels[buyers.argmin()]} has no chosen row; if it is a no-purchase, set no_purchase=True"
        )
    return ChoiceData(matrix, starts, counts, 1 - buyers if no_purchase else NO_OUTSIDE_OPTION)


def _apply_sample_weights(choices: ChoiceData, situations: ChoiceSets, sample_weights: ArrayLike) -> ChoiceData:
    """Multiply the counts by `sample_weights`, normalized to preserve the total customer count."""
    weights = situations.get_per_situation(
        "sample_weights", checks.check_finite("sample_weights", sample_weights, minimum=0)
    )
    if not weights @ choices.count_customers():
        raise InputError("sample_weights are 0 for every customer")
    weights = weights / np.average(weights, weights=choices.count_customers())
    return choices._replace(
        chosen=choices.chosen * np.repeat(weights, np.diff(choices.starts)),
        no_purchases=choices.no_purchases * weights if choices.has_outside_option else NO_OUTSIDE_OPTION,
    )
