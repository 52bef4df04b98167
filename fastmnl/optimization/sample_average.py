"""Sample average approximation: optimize a simulated demand on a few draws, and report the plan's value on others.

The value on the draws of the search is biased upward, because the plan is selected for their sampling error.
"""

from typing import Any

from fastmnl._utils.checks import FloatArray
from fastmnl.models.demand import Demand
from fastmnl.models.matching import CatalogModel
from fastmnl.optimization.adapter import is_demand, match_model
from fastmnl.optimization.result import Assortment, PricedAssortment
from fastmnl.optimization.stopping_criteria import format_gap_notes


def sample_for_search(demand: Any) -> Demand | None:
    """Return `demand` with the draws of the search, or None if it is not a simulated `Demand`."""
    return demand._sample_for_search() if is_demand(demand) and not demand._has_custom_model else None


def match_search_model(matched: CatalogModel, **options: bool) -> CatalogModel:
    """Return the model on which to optimize: `matched` itself, unless its demand is simulated."""
    if (sampled := sample_for_search(matched.demand)) is None:
        return matched
    return match_model(matched.catalog, sampled, **options)._replace(catalog=matched.catalog)


def revalue_plan(plan: Assortment | PricedAssortment, probabilities: FloatArray, margins: FloatArray) -> None:
    """Replace the search's value of `plan`, in place, by that at the `probabilities` of its items on the other draws.

    The absolute gap stays that of the search, so the plan is no longer proven.
    """
    fields, value = vars(plan), float(probabilities @ margins)
    if isinstance(plan, PricedAssortment):
        fields.update(profit=value, upper_bound=plan.upper_bound - plan.profit + value)
    else:
        fields.update(revenue=value, _contributions=probabilities * margins)
    fields["proven"] = False


def format_sample_notes(result: Any, search_value: float, search_model: Any, model: Any) -> list[str]:
    """Say what the gap of `result` refers to. It has the value `search_value` under the mixture `search_model`."""
    status = " and is optimal" if result.proven else ""
    note = (
        f"the search used {search_model.shares.size:,} draws of the mixed logit, on which the plan earns "
        f"{search_value:.6g}{status}; the reported value uses {model.shares.size:,} other draws, and the upper bound "
        "adds the search's gap to it, so it is an estimate and not a proof"
    )
    return [note, *(f"on the draws of the search, {text}" for text in format_gap_notes(result))]
