"""Random generators whose state can be saved."""

from typing import Any

import numpy as np


def create_generator(seed: Any) -> np.random.Generator:
    """Create a PCG64 generator from `seed`. It shares no state with the caller's generators."""
    return np.random.Generator(np.random.PCG64(np.random.default_rng(seed).integers(2**63, size=2)))
