"""Statistical constants of choice models and their readers."""

from typing import NamedTuple


class DissimilarityBounds(NamedTuple):
    """The range of an estimated dissimilarity g of a nested logit."""

    minimum: float = 0.05
    """Items in a nest are then nearly perfect substitutes, and exp(utility / g) is finite for utilities up to 35.

    Source: set by hand; tests/estimation/nested/test_demand.py reaches it.
    """
    maximum: float = 20.0
    """Source: set by hand, as the reciprocal of the minimum."""


DISSIMILARITY_BOUNDS = DissimilarityBounds()


class UtilityScaleOptions(NamedTuple):
    """Detection of respondents' utilities that were rescaled for display."""

    quantile: float = 0.75
    """The tested quantile of the absolute utilities. It ignores a few items that are priced out of the market.

    Source: set by hand; tests/models/test_respondents.py covers both scales.
    """
    max_utility: float = 25.0
    """The limit on that quantile. On the logit scale, it means odds of 7e10 against the outside option.

    Source: set by hand, at a quarter of the mean attribute range of zero-centered differences, which is 100.
    """


class PoolingOptions(NamedTuple):
    """The partial pooling of price coefficients that precedes `evaluate`."""

    min_coefficient_count: int = 5
    """Source: set by hand. With fewer coefficients, their prior variance has no finite posterior mean."""


class SubstitutionOptions(NamedTuple):
    """The limits of substitution matrices. Source: every value is set by hand, for about 200 MB of draws."""

    max_item_count: int = 500
    max_draw_count: int = 1000
    max_value_count: int = 50_000_000
    """The limit on draws times matrix elements, which leaves 200 draws at `max_item_count`."""
    max_population_draw_count: int = 400
    """The limit for a population of customer types, whose draws each cost several times as much."""
    min_probability: float = 1e-9
    """An item with a lower purchase probability is omitted, because its ratios are lost to rounding."""


class DrawOptions(NamedTuple):
    """The Sobol draws that represent a mixed logit as a mixture. Each count is a power of two."""

    search_count: int = 512
    """The draws on which a plan is optimized. Source: bench/test_mixed_logit.py measures the loss on other draws."""
    prediction_count: int = 8192
    """The draws of every reported value. Source: bench/test_mixed_logit.py measures their error."""
    parameter_draw_count: int = 512
    """The draws of the parameters for a percentile interval. Source: set by hand."""
    min_prediction_count: int = 1024
    """A large catalog gets fewer draws, down to this count. Source: set by hand."""
    target_utility_count: int = 2**23
    """The draws times items above which it does. Source: set by hand, for 64 MB per matrix."""
    max_utility_count: int = 2**25
    """The limit on draws times items. Source: set by hand, for under 2 GB in all."""


DRAWS = DrawOptions()
UTILITY_SCALE = UtilityScaleOptions()
POOLING = PoolingOptions()
SUBSTITUTION = SubstitutionOptions()
