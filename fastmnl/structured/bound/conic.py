"""The interface to the conic solvers ECOS and Clarabel."""

import ctypes
import importlib
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csc_matrix

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import SolverError

# ECOS exit flags. An offset of 10 means reduced accuracy.
_ECOS_OPTIMAL = (0, 10)
_ECOS_INFEASIBLE = (1, 11)
_ECOS_INTERRUPTED = -4
_ECOS_SETTINGS = {"verbose": False, "abstol": 1e-10, "feastol": 1e-9}
_CLARABEL_SETTINGS = {"verbose": False, "tol_gap_abs": 1e-11, "tol_feas": 1e-10, "direct_solve_method": "qdldl"}
"""The default factorization starts threads, after which a forked child process hangs."""


class ConicProgram(NamedTuple):
    """Minimize cost @ x with bounds - matrix @ x in the cones: linear, then second-order, then exponential.

    An exponential cone (a, b, c) means c exp(a / c) <= b.
    """

    cost: FloatArray
    matrix: Any
    """A `scipy.sparse.csc_matrix`."""
    bounds: FloatArray
    linear_count: int
    cone_sizes: Sequence[int] = ()
    exponential_count: int = 0


class ConicSolution(NamedTuple):
    """Unverified solver output. If `infeasible`, then `dual` is the certificate of infeasibility."""

    primal: FloatArray
    dual: FloatArray
    infeasible: bool
    solver: str


def iter_solutions(program: ConicProgram, solvers: Sequence[str]) -> Iterator[ConicSolution]:
    """Yield the solution from each of `solvers`, solving on demand. Skip a solver that fails."""
    for solver in solvers:
        try:
            solution = _solve_ecos(program) if solver == "ecos" else _solve_clarabel(program)
        except SolverError:
            continue
        if (
            solution
            and np.isfinite(solution.dual).all()
            and (solution.infeasible or np.isfinite(solution.primal).all())
        ):
            yield solution


def to_csc_matrix(dense: FloatArray) -> Any:
    """Convert `dense` to the CSC format that both solvers take, with less overhead than SciPy's conversion."""
    columns, rows = np.array(np.nonzero(dense.T), np.int32)
    starts = np.searchsorted(columns, np.arange(dense.shape[1] + 1)).astype(np.int32)
    return csc_matrix((dense[rows, columns], rows, starts), dense.shape)


@cache
def _import_solver(name: str) -> Any:
    """Import a solver's module, or return None. The import is deferred to the first solve, because ECOS is GPL."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


@cache
def _get_ecos_lock(process_id: int) -> threading.Lock:
    """Return the process's lock. ECOS swaps the SIGINT handler, and concurrent solves would restore the wrong one."""
    return threading.Lock()


def _solve_ecos(program: ConicProgram) -> ConicSolution | None:
    """Solve with ECOS. Return None if it is not installed or fails to converge."""
    ecos = _import_solver("ecos")
    if ecos is None:
        return None
    cones = {"l": program.linear_count, "q": list(program.cone_sizes), "e": program.exponential_count}
    # An interrupted solve may return an early iterate with a flag of success, so it is always repeated.
    interrupted = True
    while interrupted:
        try:
            with _get_ecos_lock(os.getpid()):
                result = ecos.solve(program.cost, program.matrix, program.bounds, cones, **_ECOS_SETTINGS)
                flag = result["info"]["exitFlag"]
                interrupted = flag == _ECOS_INTERRUPTED or bool(_load_ecos_interrupt_check()())
        except (RuntimeError, TypeError, ValueError) as error:
            raise SolverError(f"ECOS rejected the program: {error}") from error
        if interrupted:
            # ECOS consumes SIGINT. Forward it to the process's handler, which may return.
            signal.raise_signal(signal.SIGINT)
    if flag not in _ECOS_OPTIMAL + _ECOS_INFEASIBLE:
        return None
    return ConicSolution(result["x"], result["z"], infeasible=flag in _ECOS_INFEASIBLE, solver="ecos")


@cache
def _load_ecos_interrupt_check() -> Callable[[], int]:
    """Load the reader of ECOS's interrupt flag, if exported. The exit flag misses a SIGINT late in a solve."""
    try:
        return ctypes.CDLL(_import_solver("_ecos").__file__).check_ctrlc
    except AttributeError, OSError:
        return lambda: 0


def _solve_clarabel(program: ConicProgram) -> ConicSolution | None:
    """Solve with Clarabel. Return None if it is not installed or `program` is unbounded."""
    clarabel = _import_solver("clarabel")
    if clarabel is None:
        return None
    # Clarabel swaps the last two rows of each exponential cone. This permutation is its own inverse.
    order = np.arange(program.bounds.size)
    triples = order[order.size - 3 * program.exponential_count :].reshape(-1, 3)
    triples[:] = triples[:, [0, 2, 1]]
    matrix = program.matrix[order].sorted_indices() if program.exponential_count else program.matrix
    quadratic_cost = type(matrix)((program.cost.size, program.cost.size))
    cones = [clarabel.NonnegativeConeT(program.linear_count)]
    cones += [clarabel.SecondOrderConeT(size) for size in program.cone_sizes]
    cones += [clarabel.ExponentialConeT()] * program.exponential_count
    settings = clarabel.DefaultSettings()
    for name, value in _CLARABEL_SETTINGS.items():
        setattr(settings, name, value)
    try:
        result = clarabel.DefaultSolver(
            quadratic_cost, program.cost, matrix, program.bounds[order], cones, settings
        ).solve()
    except Exception as error:
        # Clarabel rejects data with a plain Exception. A subclass has another cause.
        if type(error) is not Exception:
            raise
        raise SolverError(f"Clarabel rejected the program: {error}") from error
    status = str(result.status)
    if "DualInfeasible" in status:
        return None
    return ConicSolution(
        np.array(result.x), np.array(result.z)[order], infeasible="Infeasible" in status, solver="clarabel"
    )
