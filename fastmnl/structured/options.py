"""Statistical constants of the confidence sequences, and of the detection of overlapping exports."""

from typing import NamedTuple

import numpy as np


class ConfidenceSequenceOptions(NamedTuple):
    """Options of the betting confidence sequences."""

    bet_fractions: tuple[float, ...] = (0.95, 0.75, *np.exp2(-np.arange(1, 13)).tolist())
    """The constant fractions of wealth over which the mixture averages. Any values in (0, 1) are valid.
    Source: set by hand; covered by bench/test_live_prices.py."""
    mixture_penalty: float = 2.3
    """The approximate loss in log wealth of the mixture against the best fraction in hindsight.
    Source: set by hand; covered by bench/test_live_prices.py."""


class OverlapOptions(NamedTuple):
    """Options of the detection of running totals and rolling windows in tables without labels."""

    pending_tolerance: float = 1.25
    """A table is new if its pulls are at most this multiple of the pending ones.
    Source: set by hand; covered by tests/structured/ingestion/test_export_log.py."""
    min_growth: float = 1.4
    """Otherwise, it holds running totals if no count has fallen, and their sum has grown by this factor.
    Source: set by hand; covered by tests/structured/ingestion/test_export_log.py."""
    min_growing_cell_count: int = 10
    """Any factor suffices if this many counts have grown, which by chance has a probability near 2^-10.
    Source: set by hand; covered by tests/structured/ingestion/test_export_log.py."""


CONFIDENCE_SEQUENCE = ConfidenceSequenceOptions()
OVERLAP = OverlapOptions()
