"""Write a command's result to standard output or a file, in the requested format."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fastmnl._utils.errors import FastmnlError, InputError
from fastmnl._utils.files import find_descriptor, is_stream, write_atomically
from fastmnl._utils.results import Columns
from fastmnl.cli.diagnostics import summarize_diagnostics
from fastmnl.cli.options import Format
from fastmnl.cli.targets import check_output_path, raise_unreported_results
from fastmnl.cli.terminal import escape_control_characters, format_table
from fastmnl.data.ingestion_log import EmptySheetError
from fastmnl.io import writers
lazy from fastmnl._utils.plotting import load_figure_class

_FILE_FORMATS = ("csv", "tsv", "json", "xlsx", "parquet", "txt")
_BINARY_FORMATS = ("xlsx", "parquet")
_STDOUT_DESCRIPTOR = 1
_SEPARATORS = {"csv": ",", "tsv": "\t"}


class Output:
    """A result writer. Create it before the computation, so that an invalid path or a missing package fails early."""

    def __init__(
        self,
        output_format: Format | None,
        output_path: Path | None = None,
        plot_path: Path | None = None,
        *,
        inputs: Sequence[Any] = (),
        is_pipeable: bool = False,
    ) -> None:
        """With `is_pipeable`, the default format is CSV, unless the output is a terminal."""
        path = output_path
        for target in filter(None, (path, plot_path)):
            check_output_path(target, inputs)
        if path and plot_path and os.path.realpath(path) == os.path.realpath(plot_path):
            raise InputError(f"{path} is given for both the result and the plot")
        if plot_path:
            if plot_path.suffix.lower() not in (".png", ".svg", ".pdf"):
                raise InputError(f"cannot infer the format of {plot_path}; end its name in .png, .svg or .pdf")
            load_figure_class()

        suffix = path.suffix.lower().removeprefix(".") if path else ""
        suffix_format = suffix if suffix in _FILE_FORMATS else None
        self._is_regular_file = path is not None and not is_stream(path)
        if self._is_regular_file and not (output_format or suffix_format):
            raise InputError(f"cannot infer the format of {path}; end its name in .csv, .tsv, .json, .xlsx or .parquet")
        if path and find_descriptor(path) == _STDOUT_DESCRIPTOR and suffix not in _BINARY_FORMATS:
            path = None
        default_format = "csv" if is_pipeable and (path or not sys.stdout.isatty()) else "table"
        self._format = suffix if suffix in _BINARY_FORMATS else output_format or suffix_format or default_format
        self._path = path
        self._plot_path = plot_path
        self._inputs = inputs
        self._checked_signature = _get_file_signature(path)

    @property
    def is_json(self) -> bool:
        return self._format == "json"

    @property
    def is_delimited(self) -> bool:
        return self._format in _SEPARATORS

    def check_sheet_overwrite(self, is_unreported: Callable[[Path], bool]) -> None:
        """Raise `InputError` if the output file is a sheet with unreported results."""
        path = self._path
        if not (path and self._is_regular_file and path.is_file() and path.stat().st_size) or path.suffix == ".json":
            return
        try:
            has_unreported_results = is_unreported(path)
        except EmptySheetError:
            has_unreported_results = False
        except FastmnlError:
            has_unreported_results = True
        if has_unreported_results:
            raise_unreported_results(path)

    def write_plot(self, plot: Callable[[Path], object]) -> None:
        """Call `plot` with the path of --plot, if that option was given."""
        if self._plot_path:
            plot(self._plot_path)

    def write(self, columns: Columns, summary: Mapping[str, Any], digits: int = 6) -> None:
        """Write the rows. JSON includes `summary`, and the `notes` and `dropped_rows` that the command has reported.

        A text table is followed by the scalars of `summary`, to `digits` digits.
        """
        content = self._serialize(writers.as_lists(columns), summary, digits)
        if self._path is None:
            sys.stdout.write(str(content))
            return
        if self._is_regular_file and _get_file_signature(self._path) != self._checked_signature:
            # The file changed since it was checked: it may now hold results or a saved state.
            check_output_path(self._path, self._inputs)
        if isinstance(content, str):
            # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark.
            needs_bom = self._is_regular_file and self.is_delimited and not content.isascii()
            content = content.encode("utf-8-sig" if needs_bom else "utf-8")
        with write_atomically(self._path) as file:
            file.write(content)

    def _serialize(self, columns: dict[str, list[Any]], summary: Mapping[str, Any], digits: int) -> str | bytes:
        if self._format == "json":
            return writers.to_json(columns, {**summary, **summarize_diagnostics()})
        if self._format == "xlsx":
            return writers.to_workbook(columns)
        if self._format == "parquet":
            return writers.to_parquet(columns)
        if not self.is_delimited:
            return format_table(columns, summary, digits)
        if self._path is None and sys.stdout.isatty():
            columns = {
                escape_control_characters(column_name): [*map(_escape_cell, values)]
                for column_name, values in columns.items()
            }
        return writers.to_delimited(columns, _SEPARATORS[self._format])


def _get_file_signature(path: Path | None) -> tuple[int, int] | None:
    """Return the modification time and the size of `path`, or None if it does not exist."""
    if path is None or not path.exists():
        return None
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _escape_cell(cell: Any) -> Any:
    return escape_control_characters(cell) if isinstance(cell, str) else cell
