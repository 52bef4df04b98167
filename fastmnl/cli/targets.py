"""Validate output paths: a command must not overwrite its input, a saved state, or unreported results."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import fastmnl
from fastmnl._utils.errors import FastmnlError, InputError
from fastmnl.io.state.archive import read_state_kind
lazy from fastmnl.data.sheet_detection import is_filled_sheet
lazy from fastmnl.experiments import sheets as experiment_sheets
lazy from fastmnl.structured import sheets as policy_sheets

_STDIN_DESCRIPTOR = 0


def check_state_path(target: Path, inputs: Sequence[Any]) -> None:
    """Check a path that a state is to be saved to. `inputs` are the command's other paths, and may hold None."""
    if target.is_dir():
        raise InputError(f"cannot write {target}: it is a directory")
    if not target.exists() and not Path(os.path.realpath(target)).parent.is_dir():
        raise InputError(f"cannot write {target}: there is no directory {target.parent}")
    sources = [source for source in inputs if source]
    for directory in filter(os.path.isdir, sources):
        if Path(os.path.realpath(target)).is_relative_to(os.path.realpath(directory)):
            raise InputError(f"{target} is inside the input directory {directory}; write the result outside it")
    if not target.is_file():
        return
    if any(_is_same_file(target, source) for source in sources):
        raise InputError(f"{target} is also an input; write the result to another file")
    has_results = not read_state_kind(target) and is_filled_sheet(target)
    if has_results and not any(_is_sheet_reported(target, Path(source)) for source in sources):
        raise_unreported_results(target)


def check_output_path(target: Path, inputs: Sequence[Any]) -> None:
    """Check a path that a table or a plot is to be written to."""
    check_state_path(target, inputs)
    if kind := read_state_kind(target):
        raise InputError(f"{target} holds a saved {kind}; write the result to another file")


def raise_unreported_results(path: Path) -> NoReturn:
    raise InputError(f"{path} may hold unreported results; report them with `tell` first, or write to another file")


def _is_same_file(target: Path, source: Any) -> bool:
    """Compare inodes, which covers links, case-insensitive names and redirected standard input."""
    with suppress(OSError, ValueError):
        source_status = os.stat(_STDIN_DESCRIPTOR if source == "-" else source)
        return stat.S_ISREG(source_status.st_mode) and os.path.samestat(source_status, target.stat())
    return False


def _is_sheet_reported(sheet: Path, state: Path) -> bool:
    kind = read_state_kind(state)
    with suppress(FastmnlError):
        if kind == "experiment":
            return not experiment_sheets.has_unreported_results(fastmnl.Experiment.load(state), sheet)
        if kind == "policy":
            return not policy_sheets.has_unreported_results(fastmnl.structured.Policy.load(state), sheet)
    return False
