"""One price vector for a zone of stores, under price rules."""

from collections.abc import Sequence

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError
from fastmnl.data.catalog import Catalog
from fastmnl.optimization.constraints.cardinality import check_constraints
from fastmnl.optimization.pricing.bounds import PriceArguments
from fastmnl.optimization.pricing.constrained.markets import Store as Store
from fastmnl.optimization.pricing.planning import PlanRequest, plan_prices
from fastmnl.optimization.pricing.result import PricePlan
from fastmnl.optimization.pricing.rule_file import RuleSource, as_price_rules
from fastmnl.optimization.stopping_criteria import DEFAULT_STOPPING_CRITERIA, StoppingCriteria


def optimize_zone_prices(
    catalog: Catalog,
    stores: Sequence[Store],
    rules: RuleSource = None,
    price_arguments: PriceArguments | None = None,
    price_range: FloatArray | None = None,
    criteria: StoppingCriteria = DEFAULT_STOPPING_CRITERIA,
) -> PricePlan:
    """Maximize the total profit of `stores`, which share their prices. Each keeps its assortment, `Store.offered`.

    For prices per store, call this with one store at a time.

    Parameters
    ----------
    catalog : a row per item of the zone, to which every array is aligned. Its column price holds the zone's current
        prices. The columns min_price and max_price apply, and so do those that `rules` name. Costs are in `stores`.
    stores : their models must have the same nests and the same `is_log_price`. For a `PriceResponse` of a store, pass
        `Store(response.base_model, response.sensitivities, costs, is_log_price, customers, offered, current_prices)`.
    rules : as for `optimize_prices`. Volume and margin are totals over the zone, and a change counts once per item.
    price_arguments : the price limits of `optimize_prices`, such as `PriceArguments(max_change=0.1, endings=0.99)`.
    price_range : shape (2, len(catalog)). The logged prices, outside which only the current price is allowed.
    criteria : from `check_stopping_criteria`.

    Returns
    -------
    A `PricePlan`, which can be pickled. Its `items` are the rows that some store offers. Its `profit`, `upper_bound`
    and `rule_costs` are per customer of the zone: multiply them by the sum of `Store.customers`.

    Examples
    --------
    >>> from fastmnl.models.mnl import MNL
    >>> catalog = fastmnl.read_catalog({"item": ["Tea", "Jam"], "price": [4, 3]})
    >>> model, ones = MNL(np.array([5.0, 2.0]), are_utilities=True), np.ones(2)
    >>> stores = [Store(model, ones, ones, customers=900), Store(model, 2 * ones, ones, customers=100)]
    >>> optimize_zone_prices(catalog, stores, fastmnl.MaxPriceChanges(1), PriceArguments(max_change=0.1)).prices
    array([4. , 3.3])
    """
    customers = checks.check_finite("customers", [store.customers for store in stores], minimum=0)
    if not customers.any():
        raise InputError("a zone needs a store with customers above 0")
    offered = np.zeros(len(catalog), np.bool_)
    for store in stores:
        offered |= True if store.offered is None else store.offered
    constraints = check_constraints(len(catalog), None)
    arguments = price_arguments or PriceArguments()
    return plan_prices(
        PlanRequest(
            catalog,
            stores,
            as_price_rules(rules),
            arguments,
            price_range,
            constraints,
            offered,
            offered,
            False,
            criteria,
        )
    )
