"""Collect the notes and dropped-row counts of one command, which `Output` adds to its JSON."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from fastmnl._utils.diagnostics import HasDiagnostics, sum_dropped_rows
from fastmnl.cli.terminal import print_to_stderr


class _Collected(NamedTuple):
    notes: list[str]
    dropped_rows: list[Mapping[str, int]]


_collected = ContextVar[_Collected]("collected")


@contextmanager
def collect_diagnostics() -> Iterator[None]:
    with _collected.set(_Collected([], [])):
        yield


def report_note(note: str, level: str = "note") -> None:
    """Record `note` and print it to standard error, unless it is a duplicate."""
    if note not in (notes := _get_collected().notes):
        notes.append(note)
        print_to_stderr(f"{level}: {note}")


def report_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """Record and print a warning. It has the signature of `warnings.showwarning`."""
    report_note(str(message), "warning")
    _get_collected().dropped_rows.append(getattr(message, "dropped_rows", {}))


def report_diagnostics(*sources: HasDiagnostics | None) -> None:
    """Record the notes and dropped rows of each table or result, and print the notes."""
    for source in sources:
        if source is not None:
            _get_collected().dropped_rows.append(source.dropped_rows)
            for note in source.notes:
                report_note(note)


def summarize_diagnostics() -> dict[str, Any]:
    notes, dropped_rows = _get_collected()
    return {"notes": notes, "dropped_rows": sum_dropped_rows(dropped_rows)}


def _get_collected() -> _Collected:
    """A worker thread does not inherit the command's context, so its warnings are only printed."""
    return _collected.get(_Collected([], []))
