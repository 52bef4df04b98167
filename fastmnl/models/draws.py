"""Quasi-random standard normal draws. Each person's draws depend only on that person's index, so none are stored."""

from functools import lru_cache
from itertools import count, islice
from typing import Any

import numpy as np
from scipy.special import ndtri
lazy from scipy.stats import qmc

from fastmnl._utils.checks import FloatArray, IntArray

_HALTON_SKIPPED_COUNT = 100
"""The convention of Train (2000), which xlogit follows. The first points of different bases are correlated."""
_MIN_HALTON_TABLE_SIZE = 256
_SOBOL_BITS = 30


def generate_halton_draws(people: range, draw_count: int, dimension: int) -> FloatArray:
    """Return consecutive runs of one Halton sequence, shape (dimension, len(people), draw_count)."""
    first, length = _HALTON_SKIPPED_COUNT + people.start * draw_count, len(people) * draw_count
    primes = (number for number in count(2) if all(number % divisor for divisor in range(2, number)))
    draws = np.empty((dimension, length))
    for row, base in zip(draws, islice(primes, dimension), strict=True):
        # The radical inverse is additive over groups of digits, so a run is an outer sum of two short vectors.
        low = _get_halton_table(base)
        quotient, offset = divmod(first, low.size)
        high = _compute_radical_inverses(quotient + np.arange((offset + length) // low.size + 1), base)
        ndtri(np.add.outer(high / low.size, low).ravel()[offset : offset + length], out=row)
    return draws.reshape(dimension, len(people), draw_count)


def generate_sobol_draws(people: range, draw_count: int, dimension: int) -> FloatArray:
    """Return one Sobol point set under a random digital shift per person, in the shape of the Halton draws."""
    stream = np.random.PCG64(0).advance(people.start * dimension)
    shifts = stream.random_raw((len(people), dimension)).T >> np.uint64(64 - _SOBOL_BITS)
    return _convert_to_normals(_get_sobol_points(draw_count, dimension, 0).T[:, None] ^ shifts[..., None])


def generate_population_draws(draw_count: int, dimension: int, seed: int) -> FloatArray:
    """Return scrambled Sobol draws, shape (draw_count, dimension). Those of different seeds are independent."""
    return _convert_to_normals(_get_sobol_points(draw_count, dimension, seed))


DRAW_METHODS = {"halton": generate_halton_draws, "sobol": generate_sobol_draws}


@lru_cache(maxsize=8)
def _get_sobol_points(draw_count: int, dimension: int, seed: int) -> Any:
    """Return the points as integers below 2**_SOBOL_BITS."""
    points = qmc.Sobol(dimension, bits=_SOBOL_BITS, rng=seed).random_base2((draw_count - 1).bit_length())
    return np.ldexp(points[:draw_count], _SOBOL_BITS).astype(np.uint64)


def _convert_to_normals(points: Any) -> FloatArray:
    """Map each point to the center of its cell, since the quantile of 0 is infinite."""
    return np.ascontiguousarray(ndtri((points + 0.5) / 2**_SOBOL_BITS))


@lru_cache
def _get_halton_table(base: int) -> FloatArray:
    size = next(base**exponent for exponent in count(1) if base**exponent >= _MIN_HALTON_TABLE_SIZE)
    return _compute_radical_inverses(np.arange(size), base)


def _compute_radical_inverses(indices: IntArray, base: int) -> FloatArray:
    """Mirror the digits of the ascending `indices` about the radix point."""
    values, scale = np.zeros(indices.size), 1.0
    while indices[-1]:
        indices, digits = np.divmod(indices, base)
        scale /= base
        values += digits * scale
    return values
