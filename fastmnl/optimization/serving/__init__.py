"""The parts of `Solver`: its compiled fast path, and requests with candidates or features."""
