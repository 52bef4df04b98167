"""Run HiGHS on the calling thread only.

HiGHS keeps one thread pool per calling thread, sized by the first run. Its workers do not survive a fork, so a child
process aborts at exit. A run that requests another size fails.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import highspy


@contextmanager
def open_solver() -> Iterator[highspy.Highs]:
    """Yield a silent, serial solver. It starts no thread, and preserves the host program's thread count."""
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("parallel", "off")
    solver.setOptionValue("threads", 1)
    # Running the empty model creates the pool, or fails if the host program has a larger one.
    if solver.run() == highspy.HighsStatus.kError:
        # 0 accepts the existing pool, whose workers the serial simplex method does not use.
        solver.setOptionValue("threads", 0)
        yield solver
        return
    try:
        yield solver
    finally:
        highspy.Highs.resetGlobalScheduler(True)
