"""Statistical constants of the policies."""

from typing import NamedTuple


class DualIndexOptions(NamedTuple):
    """Options of the DualIndex policy."""

    bonus_cap: float = 5.0
    """The index counts the distance twice up to this value. That lowers early regret and changes no asymptotic rate.
    Source: set by hand; bench/test_bandit_quality.py measures the resulting regret."""
    best_arm_margin: float = 0.1
    """The margin in log(ask count) that the best arm keeps over every other arm, even a tied one.
    Source: measured against 0 in sequential runs of bench/price_scenarios.py, where it lowers regret by about a fifth
    under weekends. On random stationary instances the difference is within the sampling error."""


class DusaOptions(NamedTuple):
    """Options of the safeguarded variant of DUSA."""

    bonus_cap: float = 2.0
    """As in `DualIndexOptions`. Here it only ranks the arms that fail the information test.
    Source: set by hand; bench/test_bandit_quality.py measures the resulting regret."""
    min_information_ratio: float = 1e-3
    """An arm is informative for a test if its KL divergence exceeds this fraction of the largest in the cut.
    Source: set by hand; bench/test_bandit_quality.py measures the resulting regret."""


class SafeguardOptions(NamedTuple):
    """Options of the unstructured exploration that guards against a misspecified structure."""

    threshold: float = 1.5
    """Each arm's unstructured IMED index must reach this multiple of log(1 + log(round)).
    Source: set by hand; covered by tests/structured/policies/test_structure_test.py."""
    poor_fit_threshold: float = 4.0
    """Replaces `threshold` while the structure fits poorly.
    Source: set by hand; covered by tests/structured/policies/test_structure_test.py."""
    interval_growth: float = 1.01
    """After a check that selects no arm, the next is due when the round has grown by this factor.
    Source: set by hand; covered by tests/structured/policies/test_structure_test.py."""


class StructureTestOptions(NamedTuple):
    """Options of the likelihood-ratio test of the structure."""

    tail_exponent: float = 4.0
    """One test rejects a true structure with probability at most about exp(-tail_exponent) / log(round).
    Source: set by hand; covered by tests/structured/policies/test_structure_test.py."""
    acceptance_exponent: float = 1.3
    """Hysteresis: a structure fits well below the critical value of this exponent, about half of the other on 9 arms.
    Source: set by hand; covered by tests/structured/policies/test_structure_test.py."""
    fit_growth: float = 2.0
    """The structure is fitted and tested again when the report count has grown by this factor.
    Source: set by hand; covered by tests/structured/policies/test_structure_test.py."""
    rejected_fit_growth: float = 1.25
    """Replaces `fit_growth` while the structure is rejected.
    Source: set by hand; covered by tests/structured/policies/test_structure_test.py."""


class RefreshOptions(NamedTuple):
    """Options of the schedule on which the dual multipliers are recomputed."""

    regret_growth: float = 0.1
    """A refresh is due when exploration has increased the estimated regret by this fraction.
    Source: set by hand; bench/test_bandit_quality.py measures the resulting regret."""
    safety_factor: float = 1.5
    """A test that passes by this factor should hold until the next refresh, so its program is not solved.
    Source: set by hand; bench/test_bandit_quality.py measures the resulting regret."""


DUAL_INDEX = DualIndexOptions()
SAFEGUARDED_DUSA = DusaOptions()
SAFEGUARD = SafeguardOptions()
STRUCTURE_TEST = StructureTestOptions()
MULTIPLIER_REFRESH = RefreshOptions()
