"""The statistical constants of the MNL solver. They affect only its speed: it verifies every estimate."""

from typing import NamedTuple


class WarmStartOptions(NamedTuple):
    """The safety margins of the warm start.

    Source: set by hand, for every field. bench/test_solver.py measures the resulting speed.
    """

    size_z_score: int = 3
    """The number of Poisson standard deviations by which a sample's capacity exceeds its proportional value."""
    size_offset: int = 7
    """The constant that is also added to a sample's capacity."""
    entry_z_score: int = 12
    """A large set's entry score has low variance, so its relative margin is at most this over sqrt(size)."""
    converged_score_ratio: float = 0.85
    """A warm start stops at a step of the threshold that keeps more than this fraction of the total score."""
    min_entry_ratio: float = 0.25
    """Block maxima are extrapolated only if their entry score is at least this fraction of their mean score."""
    sparse_entry_ratio: float = 0.9
    """Otherwise, if few rows were read, the cutoff is at least this fraction of their entry score."""
    negative_entry_factor: float = 1.5
    """The factor that converts a negative entry score to a conservative cutoff."""


class LargeSetOptions(NamedTuple):
    """The confidence bounds of `large_sets`.

    Source: set by hand, for every field. `test_half_of_a_million` in bench/test_solver.py measures the speed.
    """

    cutoff_z_score: float = 4
    """The number of standard deviations between the sample's cutoff and each bound on the cutoff."""
    final_step: float = 0.02
    """The relative step of the threshold below which its iteration stops."""
    threshold_margin: float = 1e-3
    """The relative distance from the optimum within which the threshold then very likely lies."""


WARM_START = WarmStartOptions()
LARGE_SETS = LargeSetOptions()
