"""Selection of the solver for the dual programs. The others are fallbacks for answers that fail certification."""

from collections.abc import Mapping
from typing import Literal

from fastmnl._utils.errors import InputError

type SolverName = Literal["auto", "ecos", "clarabel", "newton"]

NEWTON = "newton"
_SOLVERS = (NEWTON, "ecos", "clarabel")
"""In ascending order of their time on the programs of bench/."""


def check_solver(solver: str) -> str:
    """Validate the name of a solver, and resolve "auto" to the fastest."""
    if solver != "auto" and solver not in _SOLVERS:
        raise InputError(f"solver is {solver!r}, but must be 'auto', 'ecos', 'clarabel' or 'newton'")
    return _SOLVERS[0] if solver == "auto" else solver


def get_conic_solvers(solver: str) -> list[str]:
    """Return the conic solvers in the order in which they are tried, given the selected `solver`."""
    return sorted(_SOLVERS[1:], key=lambda name: name != solver)


def get_main_solver(solver: str | None, solver_counts: Mapping[str, int]) -> str | None:
    """Return the solver that ran on the most programs. A tie goes to the selected `solver`."""
    if solver is None:
        return None
    return max((solver, *solver_counts), key=lambda name: solver_counts.get(name, 0))
