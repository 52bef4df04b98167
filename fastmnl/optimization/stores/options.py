"""The tuning constants of the searches that couple a chain's stores."""

DEFAULT_CHAIN_GAP = 1e-3
"""The relative gap at which such a search stops. Source: a judgment; it is far below the error of any demand fit."""
MIN_WORK = 0.3
"""The work for which a search continues within its gap, so that a small problem is solved exactly."""
TIE_TOLERANCE = 1e-12
"""The relative improvement below which two plans are equal."""
ROUNDING_TOLERANCE = 1e-10
"""The relative gap that counts as 0, because the total and its bound are summed in different ways."""

# The cost of each operation, in work units of about one second on one core. Source: rough timings.
WORK_PER_CALL = 2e-4
WORK_PER_CELL = 1e-8
"""One store and item, in a pass of array operations or of a kernel."""
WORK_PER_STORE = 5e-5
"""One store's solve outside the batch kernel, apart from the work that its search counts."""

# The division of the limits. Source: set by hand.
DEFAULT_WORK_PER_STORE = 0.5
"""The default work limit is this for each store and category, if that is more than the default of `optimize`."""
INDEPENDENT_FRACTION = 0.3
"""The fraction for the stores' separate solves, if a search for a core or for clusters follows."""
CORE_SOLVE_FRACTION = 0.1
"""The fraction of what remains for each solve of all stores in the search for a core."""
PRICE_STEP_FRACTION = 0.25
"""The same for each step of the alternation between assortments and prices."""

MAX_PRICE_ROUND_COUNT = 4
"""The maximum number of alternations between assortments and prices."""
VOLUME_BONUSES = (1.0, 10.0)
"""The multipliers of `MinVolume` that are tried, in units of the mean profit per sale."""
