"""The solvers of each built-in model, and the class of each saved `Demand`."""

from typing import Any

from fastmnl._utils.registry import Registry
from fastmnl.models.base import ChoiceModel
from fastmnl.models.mixture import Mixture
from fastmnl.models.mnl import MNL
from fastmnl.models.nested_logit import NestedLogit
from fastmnl.models.nested_mixture import NestedMixture

ASSORTMENT_SOLVERS = Registry[type](
    {
        ChoiceModel: "fastmnl.optimization.branch_and_bound.black_box:solve_black_box",
        MNL: "fastmnl.optimization.mnl_solvers:solve_mnl",
        Mixture: "fastmnl.optimization.mnl_solvers:solve_mixture",
        NestedLogit: "fastmnl.optimization.nested.driver:solve_nested",
    }
)
"""Functions from a `Problem` to an `Assortment`."""
PRICE_SOLVERS = Registry[type](
    {
        MNL: "fastmnl.optimization.pricing.mnl:solve_mnl_prices",
        Mixture: "fastmnl.optimization.pricing.mixture.driver:solve_mixture_prices",
        NestedLogit: "fastmnl.optimization.pricing.nested:solve_nested_prices",
        NestedMixture: "fastmnl.optimization.pricing.nested_mixture:solve_nested_mixture_prices",
    }
)
"""Functions from a `PricingProblem` to a `PricedAssortment`."""
DEMANDS = Registry(
    {
        "ItemDemand": "fastmnl.models.item_demand:ItemDemand",
        "FeatureDemand": "fastmnl.models.feature_demand:FeatureDemand",
        "MixedDemand": "fastmnl.models.mixed_demand:MixedDemand",
        "NestedDemand": "fastmnl.models.nested_demand:NestedDemand",
        "PeriodDemand": "fastmnl.models.period.demand:PeriodDemand",
        "SegmentedDemand": "fastmnl.models.segmented_demand:SegmentedDemand",
    }
)
"""By `Demand._model_key`, which is part of the file format."""


def get_solver(solvers: Registry[type], model: ChoiceModel, function_name: str) -> Any:
    """Return the solver of the most specific class of `model`. If there is none, the error names `function_name`."""
    for model_type in type(model).__mro__:
        if model_type in solvers:
            return solvers[model_type]
    raise model._build_unsupported_error(function_name)
