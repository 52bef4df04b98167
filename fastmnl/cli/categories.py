"""Report the results of a command that works on many categories."""

from collections import defaultdict
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from fastmnl._utils.diagnostics import HasDiagnostics, sum_dropped_rows
from fastmnl._utils.errors import InputError
from fastmnl._utils.keyed_results import KeyedResults
from fastmnl.cli.diagnostics import report_diagnostics


def report_category_diagnostics(by: str, *sources: Mapping[str, HasDiagnostics]) -> None:
    """Report each distinct note once, after its categories unless all have it."""
    results = [entry for source in sources for entry in source.items()]
    keys_by_note = defaultdict[str, dict[str, None]](dict)
    for key, result in results:
        for note in result.notes:
            keys_by_note[note][key] = None
    notes = [
        note if len(keys) == len(sources[0]) else f"{by} {', '.join(keys)}: {note}"
        for note, keys in keys_by_note.items()
    ]
    dropped_rows = sum_dropped_rows(result.dropped_rows for _, result in results)
    report_diagnostics(SimpleNamespace(notes=notes, dropped_rows=dropped_rows))


def summarize_categories(results: KeyedResults[Any], summaries: Mapping[str, Any]) -> dict[str, Any]:
    return {"by": results.by, "results": summaries, "failures": results.failures}


def raise_if_failed(results: KeyedResults[Any]) -> None:
    """End with a nonzero exit status, once the other categories are written."""
    if failures := results.failures:
        count = f"{len(failures):,} of {len(failures) + len(results):,}"
        raise InputError(
            f"{count} values of {results.by} failed, such as {next(iter(failures))!r}; the rest are written"
        )
