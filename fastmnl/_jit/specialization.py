"""Skip Numba's type dispatch for a kernel whose argument types never change."""

from collections.abc import Callable
from typing import Any

import numba


def specialize_kernel(kernel: Any, *examples: Any) -> Callable[..., Any]:
    """Return `kernel`, compiled for the types of `examples`. An array of another type can then crash the process."""
    return kernel.compile(tuple(map(numba.typeof, examples))) or kernel
