"""The tuning constants of branch and bound. They affect the speed of the search, but never a bound's validity."""

from typing import NamedTuple


class BranchingOptions(NamedTuple):
    """When and how a node is branched on.

    Source: set by hand, for every field. `test_proofs_under_the_defaults` in bench/test_branch_and_bound.py
    covers them.
    """

    stall_ratio: float = 0.8
    """A node is branched on once a tightening round leaves at least this fraction of its gap."""
    min_envelope_fraction: float = 0.5
    """Spatial branching is considered only if the McCormick envelopes cause more than this fraction of the gap."""
    max_aspect_ratio: float = 0.3
    """A box is split by weight only if its relative revenue width is at most this times its relative weight width."""
    exploration_period: int = 16
    """One in this many decisions uses the branching type with less recent progress."""
    smoothing_factor: float = 0.25
    """The weight of the latest observation in the exponential moving average of a branching type's progress."""
    progress_offset: float = 0.01
    """The constant added to the closed fraction of the gap, which keeps its logarithm finite."""


BRANCHING = BranchingOptions()


class DecompositionOptions(NamedTuple):
    """How the decomposition's penalties are improved, and when its nodes are branched on.

    Source: set by hand, for every field, on other seeds of the tuning families in bench/test_many_segments.py.
    """

    step_size: float = 0.07
    """ADMM's step size, relative to the segment's optimal revenue times the item's purchase probability."""
    min_step_size: float = 1e-5
    """The constant added to every step size, relative to the segments' mean optimal revenue."""
    negative_fraction: float = 0.4
    """A negative marginal revenue starts as this fraction of it. A segment can collect many such penalties at once."""
    lift_fraction: float = 0.3
    """The fraction of an unselected item's slack in the master problem by which an iteration raises its penalties."""
    slot_count: int = 64
    """The number of sets in a segment's bundle."""
    min_round_length: int = 10
    """The minimum number of iterations between two bounds. They also take as much work as the last bound."""
    tolerance_fraction: float = 0.1
    """The subproblems are solved to within this fraction of the node's gap."""
    subproblem_steps: int = 500_000
    subproblem_steps_per_item: int = 400
    """After the sum of these steps, a subproblem's tolerance grows."""
    stall_ratio: float = 0.92
    """A node is branched on once a round leaves at least this fraction of its gap."""
    suspension_ratio: float = 0.8
    """A node returns to the queue once its gap is below this fraction of another node's."""


DECOMPOSITION = DecompositionOptions()


class PortfolioOptions(NamedTuple):
    """How work is divided between the two searches. Source: set by hand; bench/test_many_segments.py covers it."""

    min_share: float = 0.04
    """The fraction of the work that the slower search keeps, so that its progress is still measured."""
    force: int | None = None


PORTFOLIO = PortfolioOptions()
