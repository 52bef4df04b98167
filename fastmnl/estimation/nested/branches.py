"""Group the rows of each situation by nest."""

from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import IntArray


class Branches(NamedTuple):
    """The nests that each situation offers. A *branch* is the rows of one nest in one situation."""

    row_starts: IntArray
    """Branch b has rows row_starts[b]:row_starts[b + 1]."""
    situation_starts: IntArray
    """Situation s has branches situation_starts[s]:situation_starts[s + 1]."""
    nests: IntArray
    """The nest of each branch."""
    situations: IntArray
    """The situation of each branch."""
    of_row: IntArray
    """The branch of each row."""


def group_branches(starts: IntArray, nests: IntArray) -> tuple[Branches, IntArray]:
    """Return the branches, and the row order to which they refer. `starts` delimits the situations."""
    situations = np.repeat(np.arange(starts.size - 1), np.diff(starts))
    keys = situations * (nests.max() + 1) + nests
    order = np.argsort(keys, kind="stable")
    is_first = np.diff(keys[order], prepend=-1) > 0
    first_rows = np.flatnonzero(is_first)
    of_row = is_first.cumsum() - 1
    branches = Branches(
        row_starts=np.append(first_rows, nests.size),
        situation_starts=np.append(of_row[starts[:-1]], first_rows.size),
        nests=nests[order[first_rows]],
        situations=situations[first_rows],
        of_row=of_row,
    )
    return branches, order
