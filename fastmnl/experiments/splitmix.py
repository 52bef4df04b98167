"""SplitMix64 (Steele, Lea and Flood, 2014), a hash of integers and a generator that kernels inline.

A *stream* is one 64-bit word of state, so every offer can have its own. A `numpy.random.Generator` costs an indirect
call per draw, and over 20 microseconds each time it is passed to a kernel.
"""

from typing import Any

import numpy as np

from fastmnl._jit.decorators import jit_force_inline
from fastmnl._jit.intrinsics import Pointer

INCREMENT = np.uint64(0x9E3779B97F4A7C15)


@jit_force_inline
def mix_bits(word: Any) -> Any:
    """Return the uint64 hash of the uint64 `word`."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@jit_force_inline
def draw_word(streams: Pointer, index: int) -> Any:
    """Advance the int64 streams[index], and return 64 random bits."""
    state = np.uint64(streams[index]) + INCREMENT
    streams[index] = state
    return mix_bits(state)


@jit_force_inline
def draw_uniform(streams: Pointer, index: int) -> Any:
    """Draw a multiple of 2**-53 from [0, 1)."""
    return np.int64(draw_word(streams, index) >> np.uint64(11)) * 2.0**-53
