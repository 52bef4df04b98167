"""A seeded catalog of 12 items with attribute columns, and a mixture of 3 segments over it."""

import numpy as np
import pandas as pd

from tests.support import mixture_instances

RNG = np.random.default_rng(5)
REVENUES, WEIGHTS, SHARES = mixture_instances.draw_mixture(RNG, 12, 3)
CATALOG = pd.DataFrame(
    {
        "item": [f"item {number}" for number in range(12)],
        "revenue": REVENUES,
        "weight": WEIGHTS[0],
        "brand": list("xyz") * 4,
        "size": ["S"] * 6 + ["M"] * 4 + ["L"] * 2,
        "width": RNG.integers(10, 40, 12) / 10,
        "own": ["yes", "no", "no", "no"] * 3,
    }
)
