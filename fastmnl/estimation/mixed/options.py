"""Statistical constants of the mixed logit's estimator."""

from typing import NamedTuple


class SimulationOptions(NamedTuple):
    """The starting point and the stopping rule of maximum simulated likelihood."""

    initial_deviation: float = 0.5
    """The initial standard deviation of a feature's utility within a choice set, or of a lognormal's logarithm.

    Source: set by hand; bench/test_mixed_logit.py recovers simulated parameters.
    """
    coarse_draw_count: int = 80
    """The draws per person of a first fit, from whose optimum the fit with all draws starts.

    Source: set by hand; bench/test_mixed_logit.py measures the run time.
    """
    coarse_tolerance: float = 0.5
    """The first fit stops once a Newton step would gain less log-likelihood. Source: set by hand."""
    tolerance: float = 1e-7
    """The same for the final fit. Source: the estimates are then within 0.0005 standard errors of the optimum."""
    max_iteration_count: int = 400
    """Source: set by hand, at several times the iterations that the public surveys need."""
    max_log_deviation: float = 4.0
    """A lognormal whose logarithm has a larger standard deviation is rejected as degenerate.

    Source: set by hand. Its central 95% would span a factor of millions, and its mean would lie beyond the draws.
    """
    noted_positive_share: float = 0.01
    """A note is added if a larger share of people has a positive price coefficient. Source: set by hand."""


class CalibrationOptions(NamedTuple):
    """The sample on which the outside option's utility is matched to a given no-purchase share."""

    max_offer_count: int = 5000
    """Source: set by hand, for about 20 MB of utilities."""
    draw_count: int = 512
    """Source: set by hand; tests/estimation/mixed/test_demand.py checks the resulting share."""


SIMULATION = SimulationOptions()
CALIBRATION = CalibrationOptions()
