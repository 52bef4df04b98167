"""Statistical constants of the estimates and limits that all policies share."""

from typing import NamedTuple


class PriorOptions(NamedTuple):
    """Options of the Dirichlet prior on each arm's outcome probabilities."""

    pseudo_count: float = 0.1
    """Pseudo-counts per arm, divided evenly among its outcomes. They keep zeros out of early tables.
    Source: set by hand; bench/test_bandit_quality.py measures the resulting regret."""


class PendingLimitOptions(NamedTuple):
    """Options of the limit on pending pulls under delayed feedback."""

    base_count: int = 10
    """The number of pending pulls that any arm may have.
    Source: set by hand; covered by bench/test_live_prices.py."""
    observed_fraction: float = 0.1
    """The further pending pulls that an arm may have, as a fraction of its observed pulls.
    Source: set by hand; covered by bench/test_live_prices.py."""
    new_arm_fraction: float = 0.025
    """Among observed arms, an unobserved one gets at most this fraction of the rounds since its first ask.
    Source: set by hand; covered by bench/test_live_prices.py."""


PRIOR = PriorOptions()
PENDING_LIMITS = PendingLimitOptions()
