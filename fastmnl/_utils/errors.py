"""Exception classes. Each also derives from the built-in exception that a caller would expect."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_PACKAGE_PREFIX = os.path.dirname(os.path.dirname(__file__)) + os.sep
_collected_warnings = ContextVar[list[str | UserWarning] | None]("collected_warnings", default=None)


def warn_caller(message: str | UserWarning) -> None:
    """Issue a `UserWarning` that is attributed to the nearest frame outside the package."""
    if (collected := _collected_warnings.get()) is None:
        warnings.warn(message, skip_file_prefixes=(_PACKAGE_PREFIX,))
    else:
        collected.append(message)


@contextmanager
def collect_warnings() -> Iterator[list[str | UserWarning]]:
    """Yield a list that receives this thread's `warn_caller` messages. `warnings.catch_warnings` is not thread-safe."""
    collected: list[str | UserWarning] = []
    with _collected_warnings.set(collected):
        yield collected


class FastmnlError(Exception):
    """The base class of fastmnl's exceptions. Any other exception comes from the system, or is a bug.

    Examples
    --------
    >>> try:
    ...     fastmnl.optimize([1, 2], [0.5, -1])
    ... except fastmnl.FastmnlError as error:
    ...     print(error)
    weights[1] is -1.0, but must be at least 0
    """


class InputError(FastmnlError, ValueError):
    """An argument has an invalid value. The message names the parameter and the cause.

    Examples
    --------
    >>> fastmnl.optimize([1, 2], [0.5, 1], capacity=2.5)
    Traceback (most recent call last):
    fastmnl._utils.errors.InputError: capacity is 2.5, but must be a whole number below 2**63
    """


class InputTypeError(FastmnlError, TypeError):
    """An argument has the wrong type, or is missing.

    Examples
    --------
    >>> fastmnl.optimize([1, 2])
    Traceback (most recent call last):
    fastmnl._utils.errors.InputTypeError: give either weights or utilities
    """


class TableError(InputError):
    """A file or a frame cannot be parsed as the required table. The message names the row and the column.

    Examples
    --------
    >>> fastmnl.read_catalog({"item": ["Mug", "Cap"], "revenue": [3, "three"]}).revenues
    Traceback (most recent call last):
    fastmnl._utils.errors.TableError: the catalog, row 2, column 'revenue': 'three' is not a number
    """


class InfeasibleError(InputError):
    """No assortment satisfies all the constraints.

    Examples
    --------
    >>> fastmnl.optimize([1, 2], [0.5, 1], capacity=1, include=[0, 1])
    Traceback (most recent call last):
    fastmnl._utils.errors.InfeasibleError: include holds 2 items, but capacity is 1
    """


class UnidentifiedError(InputError):
    """The data do not identify a parameter, such as the coefficients of two collinear features.

    Examples
    --------
    >>> fastmnl.fit_logit([[1], [1]], situations=[0, 0], chosen=[1, 0], names=["price"])
    Traceback (most recent call last):
    fastmnl._utils.errors.UnidentifiedError: price never varies within a situation, ...
    """


class StateFileError(InputError):
    """A state file is corrupt, holds another kind of state, or has a newer format version.

    Examples
    --------
    >>> fastmnl.Experiment.load("examples/catalog.csv")
    Traceback (most recent call last):
    fastmnl._utils.errors.StateFileError: examples/catalog.csv is damaged, or is not a fastmnl experiment file: ...
    """


class SolverError(FastmnlError, ArithmeticError):
    """A numerical method failed on valid input.

    Examples
    --------
    >>> issubclass(fastmnl.SolverError, ArithmeticError)
    True
    """


class CacheError(FastmnlError, OSError):
    """`warmup` cannot write the kernel cache. The message names each directory and the cause.

    Examples
    --------
    >>> issubclass(fastmnl.CacheError, OSError)
    True
    """


class MissingPackageError(FastmnlError, ImportError):
    """A call needs an optional package. The message says how to install it.

    Examples
    --------
    >>> issubclass(fastmnl.MissingPackageError, ImportError)
    True
    """
