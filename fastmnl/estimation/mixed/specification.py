"""Validate the arguments of `fit_demand` that specify a mixed logit, and match them with its coefficients."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.option_names import format_option
from fastmnl.data.features import Design
from fastmnl.io.columns import normalize_column_name
from fastmnl.models.draws import DRAW_METHODS
from fastmnl.models.mixing import MixingDistribution

type RandomCoefficients = Mapping[str, str] | Iterable[str] | str

DISTRIBUTIONS = ("normal", "lognormal")
MIN_DRAW_COUNT = 10
MAX_DRAW_COUNT = 100_000
MAX_PARAMETER_COUNT = 300


class MixedSpecification(NamedTuple):
    distributions: dict[str, str]
    """By the name of a feature, or of one of its coefficients."""
    is_correlated: bool
    draw_count: int
    draw_method: str

    def match_coefficients(self, design: Design) -> MixingDistribution:
        """Return the distribution of the coefficients of `design`, with all lognormal ones positive."""
        names = design.names
        by_feature = {normalize_column_name(feature.name): feature.names for feature in design.features}
        for interaction in design.interactions:
            first, second = (factor.feature.name for factor in interaction)
            by_feature[normalize_column_name(f"{first}:{second}")] = interaction.names
        matched: dict[str, str] = {}
        # A single coefficient's distribution overrides that of its feature.
        for key in sorted(self.distributions, key=names.__contains__):
            coefficient_names = by_feature.get(normalize_column_name(key)) or ([key] if key in names else None)
            if coefficient_names is None:
                raise InputError(
                    f"{format_option('random_coefficients')} names {key!r}, which is not in "
                    f"{format_option('features')} (the coefficients are: {', '.join(names)[:300]})"
                )
            matched |= dict.fromkeys(coefficient_names, self.distributions[key])
        signs = np.array([matched.get(name) == "lognormal" for name in names], np.float64)
        mixing = MixingDistribution(np.flatnonzero([name in matched for name in names]), signs, self.is_correlated)
        if mixing.targets.size > MAX_PARAMETER_COUNT:
            raise InputError(
                f"{len(names):,} coefficients, of which {len(matched):,} are random, have {mixing.targets.size:,} "
                f"parameters, but the limit of a mixed logit is {MAX_PARAMETER_COUNT}"
            )
        return mixing


def check_specification(
    random_coefficients: RandomCoefficients, correlated: bool, draw_count: int, draw_method: str
) -> MixedSpecification:
    option = format_option("random_coefficients")
    keys = [random_coefficients] if isinstance(random_coefficients, str) else random_coefficients
    names = list(keys) if isinstance(keys, Iterable) else [None]
    if not all(isinstance(name, str) for name in names):
        raise InputTypeError(f"{option} is {random_coefficients!r}, but must be names, or a dict of distributions")
    distributions = dict(keys) if isinstance(keys, Mapping) else dict.fromkeys(names, "normal")
    if not distributions:
        raise InputError(f"{option} is empty, but must name at least one feature")
    for name, distribution in distributions.items():
        if distribution not in DISTRIBUTIONS:
            raise InputError(f"{option} gives {name!r} the distribution {distribution!r}, not 'normal' or 'lognormal'")
    if not MIN_DRAW_COUNT <= (draw_count := checks.check_count("draw_count", draw_count)) <= MAX_DRAW_COUNT:
        raise InputError(
            f"{format_option('draw_count')} is {draw_count:,}, but must be {MIN_DRAW_COUNT} to {MAX_DRAW_COUNT:,}"
        )
    if draw_method not in [*DRAW_METHODS]:
        raise InputError(f"{format_option('draw_method')} is {draw_method!r}, but must be 'halton' or 'sobol'")
    return MixedSpecification(distributions, bool(correlated), draw_count, draw_method)


def assign_signs(mixing: MixingDistribution, design: Design, logit_coefficients: FloatArray) -> MixingDistribution:
    """Give each lognormal coefficient the sign that it has in the plain logit."""
    signs = np.where(mixing.signs, np.copysign(1, logit_coefficients), 0)
    for name in () if design.price is None else design.price.names:
        if signs[index := design.names.index(name)] > 0:
            raise InputError(
                f"{name!r} has the coefficient {logit_coefficients[index]:.3g} in a plain logit, so a lognormal one "
                "would make everyone prefer higher prices; make it normal, or add the features that price stands for"
            )
    return mixing._replace(signs=signs)
