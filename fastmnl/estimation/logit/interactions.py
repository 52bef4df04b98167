"""Select the coding of a design's interactions, so that their coefficients are identified."""

import numpy as np

from fastmnl._utils.errors import InputError, UnidentifiedError
from fastmnl._utils.option_names import format_option
from fastmnl.data.features import Design, Factor, Interaction
from fastmnl.data.sales_log import SalesLog
from fastmnl.estimation.population import is_constant_within


def select_interaction_coding(design: Design, log: SalesLog) -> Design:
    """Give a categorical factor a reference level if the model already spans the other factor, as R's formulas do.

    Without an outside option, the choice sets absorb every column that is constant within them.
    """
    spanned = {feature.name for feature in design.features}
    if not log.no_purchases.any():
        _check_person_main_effects(design)
        factors = (factor.feature for interaction in design.interactions for factor in interaction)
        spanned |= {feature.name for feature in factors if is_constant_within(log.offer_of_entry, feature, log.rows)}
    interactions = []
    for interaction in design.interactions:
        _check_interaction(design, interaction)
        first, second = (factor.feature for factor in interaction)
        interactions.append(Interaction(Factor(first, second.name in spanned), Factor(second, first.name in spanned)))
        # All levels of one factor together span the other one.
        spanned |= {other.name for feature, other in ((first, second), (second, first)) if feature.levels}
    return design._replace(interactions=interactions)


def center_person_interactions(design: Design, log: SalesLog, notes: list[str]) -> Design:
    """Center each factor that multiplies a person-level feature on the mean purchase of a purchase-only log.

    The coefficients are unchanged. But such a log does not identify who buys nothing, and without centering that would
    depend on the reference level or the origin of the factor.
    """
    person_features = design.person_features
    purchases = log.get_weighted_counts()[0].astype(np.float64)

    def center_factor(factor: Factor, other: Factor) -> Factor:
        if other.feature.name not in person_features or not purchases.any():
            return factor
        return factor._replace(means=(factor.encode_rows(log.rows).sum_columns(purchases) / purchases.sum()).tolist())

    if not person_features:
        return design
    notes.append("the log is purchase-only, so person-level features affect which item is bought, but not whether")
    pairs = design.interactions
    return design._replace(
        interactions=[Interaction(center_factor(*pair), center_factor(*pair[::-1])) for pair in pairs]
    )


def _check_person_main_effects(design: Design) -> None:
    person_features = design.person_features
    if names := [feature.name for feature in design.features if feature.name in person_features]:
        partners = [feature.name for feature in design.item_features][:2] or ["item"]
        examples = " or ".join(repr(f"{names[0]}:{partner}") for partner in partners)
        raise UnidentifiedError(
            f"{names[0]} never varies within a situation, and the log has no outside option, so its coefficient is not "
            f"identified; replace it in {format_option('features')} by an interaction such as {examples}"
        )


def _check_interaction(design: Design, interaction: Interaction) -> None:
    features = [factor.feature for factor in interaction]
    name = ":".join(feature.name for feature in features)
    if all(feature.name in design.person_features for feature in features):
        raise InputError(f"both columns of the interaction {name!r} are person-level; add their product as a column")
    for feature in features:
        if feature.role == "price" and feature.levels is None and design.price is None:
            raise InputError(
                f"the interaction {name!r} requires {feature.name!r} itself in {format_option('features')}"
            )
