"""The methods of a fitted demand that concern one customer: utilities and willingness to pay."""

from typing import Any, Self

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.option_names import format_argument, format_option
from fastmnl._utils.typing import TableSource
from fastmnl.data.features import Customer
from fastmnl.models.demand_base import DemandBase
from fastmnl.models.prediction import CustomerTypes, Prediction, predict_mixture
lazy from fastmnl.models.customers import CustomerUtilities, LinearUtility, check_customer
lazy from fastmnl.models.willingness_to_pay import WillingnessToPay, estimate_willingness_to_pay


class CustomerMethods(DemandBase):
    """A part of `Demand`."""

    def compute_willingness_to_pay(self, price: str | None = None) -> WillingnessToPay:
        """Compute the price increase that offsets one unit of each feature, in each segment, with Fieller's intervals.

        With person-level features, the values are those of the customer from `select_customer`, or else of the one with
        the logged mean of each numeric feature and the mode of each categorical one.

        Parameters
        ----------
        price : the name of the numeric feature that is in money, if it is not the log's price column.

        Returns
        -------
        A `WillingnessToPay`.

        Examples
        --------
        >>> fastmnl.fit_demand("examples/survey.csv", ["price", "kind"]).compute_willingness_to_pay().names
        ['kind=green', 'kind=herbal', 'constant']
        """
        if (design := self._design) is None:
            raise InputError(
                f"willingness to pay needs a logit with a price coefficient; fit with price in "
                f"{format_option('features')}, and with {format_argument('model', 'mnl')}"
            )
        shape = (self._get_segment_count(), len(design.names))
        covariance = vars(self)["covariance"]
        return estimate_willingness_to_pay(
            design, price, shape, self.estimates, covariance, self.quantile, self.confidence
        )

    @property
    def person_features(self) -> list[str]:
        """The names of the person-level columns among the features, which `select_customer` takes."""
        return [] if self._design is None else list(self._design.person_features)

    def select_customer(self, customer: Customer) -> Self:
        """Return the demand of one customer. Without this, a catalog gets the logged population of customers.

        Parameters
        ----------
        customer : a dict with the number or the level of each of `person_features`. Other keys are ignored.

        Returns
        -------
        A demand of the same type, with the same estimates.

        Examples
        --------
        >>> log = {"offer": [1, 2], "item": ["Mug"] * 2, "purchases": [20, 50], "customers": [100] * 2}
        >>> log = {name: values * 2 for name, values in log.items()} | {"item": ["Mug", "Mug", "Cap", "Cap"]}
        >>> demand = fastmnl.fit_demand(log | {"age": [20, 60] * 2, "purchases": [10, 25] * 2}, "age")
        >>> fastmnl.choice_probabilities(demand.select_customer({"age": 60}).build_model({"item": ["Mug"]})).round(2)
        array([0.25])
        """
        utility = self._get_linear_utility()
        customer = check_customer(utility.design, customer)
        return self._replace_customer(customer, utility.compute_market_weights(customer))

    def build_customer_utilities(self, catalog: TableSource) -> CustomerUtilities:
        """Express the utilities of a catalog's items as an affine function of a customer's features, for serving.

        Parameters
        ----------
        catalog : as for `apply`.

        Returns
        -------
        A `CustomerUtilities`.

        Examples
        --------
        >>> demand = fastmnl.fit_demand("examples/sales.csv", ["price", "item"])
        >>> demand.build_customer_utilities("examples/catalog.csv").loadings.shape
        (1, 12, 0)
        """
        self._check_default_model("build_customer_utilities")
        catalog, utility = self._read_catalog(catalog), self._get_linear_utility()
        population = utility.design.population
        reference = self if population is None else self.select_customer(population.reference)
        model = reference._predict_with_scale(catalog).model
        return reference._get_linear_utility().linearize(catalog, model, self.market.find_competitors(catalog))

    def _get_linear_utility(self) -> LinearUtility:
        raise InputTypeError(f"this {type(self).__name__} has no person-level features")

    def _replace_customer(self, customer: Customer, market_weights: FloatArray) -> Self:
        """Return a copy with `Design.select_customer` applied, and with these `LinearUtility.market_weights`."""
        raise NotImplementedError

    def _predict_types(self, model: Any, types: CustomerTypes) -> Prediction:
        """Return the mixture over customer types. `model` is that of the reference customer."""
        shares = np.outer(types.shares, model.to_mixture().shares).ravel()
        competitor_weights = types.competitor_weights.sum(axis=1)
        return predict_mixture(types.utilities, shares, competitor_weights, types.price_terms, self._weight_column)
