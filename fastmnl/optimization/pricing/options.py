"""The tuning constants of `optimize_prices`."""

from typing import NamedTuple


class PricingOptions(NamedTuple):
    """The extrapolation in Dinkelbach's method for bounded MNL prices."""

    unaccelerated_iteration_count: int = 6
    """The iteration at which extrapolation starts.

    At a no-purchase probability near 0, a plain iteration gains only 1 / sensitivity.
    Source: set by hand; test_inactive_bounds_preserve_profit covers this field and the next two.
    """
    step_growth: float = 2.0
    """The factor by which an extrapolation looks ahead, and its step size grows on success. Source: set by hand."""
    step_shrinkage: float = 0.25
    """The factor by which the step size shrinks after a failed extrapolation. Source: set by hand."""


PRICING = PricingOptions()


class MixtureSearchOptions(NamedTuple):
    """The search for a mixture's prices. No field affects a bound's validity.

    Source: set by hand, for every field. The tuning families of bench/test_mixture_prices.py cover them.
    """

    min_start_count: int = 3
    """The number of starts that run even on a large problem, unless a limit is reached."""
    start_work: float = 0.002
    """The work after which no start beyond `min_start_count` runs, if no assortment constraint can bind."""
    start_tolerance: float = 1e-5
    """The relative gain at which the search from one start ends."""
    final_tolerance: float = 1e-13
    """The same for the last ascent from the best start."""
    max_round_count: int = 20
    """The maximum number of alternations between coordinate search and ascent."""
    max_iteration_count: int = 200
    """The maximum number of iterations in one ascent."""
    history_size: int = 4
    """The number of steps that L-BFGS stores."""
    min_curvature: float = 0.2
    """The lower limit on the preconditioner, relative to that of the fixed-point iteration."""
    segment_fraction: float = 0.5
    """The fraction of the limits for the segments' own optima."""
    bound_fraction: float = 0.1
    """The fraction of the work limit for each run of branch and bound that only tightens the bound."""
    refinement_factor: float = 30.0
    """The ratio of the current gap to the discretization error of the next grid."""
    points_per_work_unit: int = 2500
    """The maximum number of prices in a grid, per work unit or second of its search."""
    entries_per_work_unit: int = 1_000_000
    """The same for prices times segments."""
    min_points_per_item: int = 25
    """No grid is built for continuous prices if the size limit allows fewer prices per item."""
    outlier_fraction: float = 0.01
    """The fraction of the segments, by count, that can be outliers relative to the next least sensitive one."""
    outlier_ratio: float = 3.0
    """The factor by which the sensitivity of an outlier is below that of this segment."""
    mean_ratio: float = 1000.0
    """A sensitivity that is below the mean by this factor is also an outlier."""


MIXTURE_SEARCH = MixtureSearchOptions()


class PriceSearchOptions(NamedTuple):
    """The tuning of the search under price rules. It affects the speed, but never a bound's validity.

    Source: set by hand, for every field. bench/test_price_rules.py covers them.
    """

    exact_work: float = 0.2
    """The work before which the search ignores the requested gap, so that a small problem gets its exact optimum."""
    heuristic_fraction: float = 0.15
    """The fraction of the work for primal heuristics."""
    max_linearization_count: int = 10
    """The maximum number of linearizations in one run of the heuristic."""
    rounded_linearization_count: int = 2
    """The linearizations whose solution is only rounded. Later ones get an integer program and a trust region."""
    max_switch_count: int = 30
    """The maximum number of steps in one local search."""
    max_component_size: int = 12
    """The maximum number of items in a tree of pair rules. Column generation converges slowly on larger ones."""
    max_round_count: int = 50
    """The maximum number of rounds of column generation at a node."""
    max_separation_count: int = 8
    """The maximum number of rounds of cutting planes at a node."""
    reused_column_count: int = 4
    """The number of columns per component that a node passes to its children."""
    stall_ratio: float = 0.8
    """A node is bounded again, instead of branched on, if less than this fraction of its options remains."""
    min_slack_rule_count: int = 6
    """For the rule costs, at least this many pair rules are first dropped together, to find those that cost nothing."""
    slack_rule_fraction: float = 0.25
    """The fraction of the limits for that."""


PRICE_SEARCH = PriceSearchOptions()
