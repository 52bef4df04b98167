"""Base classes of results: equality by value, an abbreviated repr, and conversion to data frames and HTML."""

import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from datetime import date
from functools import wraps
from importlib import import_module
from importlib.util import find_spec
from inspect import unwrap
from itertools import islice
from typing import Any, ClassVar, Literal, overload

import numpy as np
lazy import pandas
lazy import polars
lazy import pyarrow

from fastmnl._utils.errors import InputError, MissingPackageError
from fastmnl._utils.typing import Frame

type Columns = Mapping[str, Any]
"""A list or array of values per column name."""

_FRAME_CONSTRUCTORS = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "table"}
_MAX_HTML_ROW_COUNT = 50
_MAX_REPR_ELEMENT_COUNT = 20


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A frozen dataclass whose fields may be arrays. A field that is None is omitted from the repr."""

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        compared_names = (field.name for field in fields(self) if field.compare)
        return all(_are_equal(getattr(self, name), getattr(other, name)) for name in compared_names)

    def __repr__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.repr}
        entries = (f"{name}={_format_value(value)}" for name, value in values.items() if value is not None)
        return f"{type(self).__name__}({', '.join(entries)})"


class Tabular:
    """A mixin that derives `to_frame` and an HTML table for notebooks from `to_dict`.

    A subclass's `to_dict` may return arrays. Its callers receive lists of built-in values, which `json` can serialize,
    and `_get_columns` returns the arrays.
    """

    _exports_arrays: ClassVar[bool] = False
    """True for a class that is not a result, such as a catalog, whose `to_dict` keeps its arrays."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "to_dict" in vars(cls) and not cls._exports_arrays:
            cls.to_dict = _convert_to_lists(cls.to_dict)  # type: ignore[method-assign]

    def to_dict(self) -> Columns:
        """Return the values of each column, by column name."""
        raise NotImplementedError

    def _get_columns(self, **options: Any) -> Columns:
        """Return the columns of `to_dict` without converting arrays to lists."""
        return unwrap(type(self).to_dict)(self, **options)

    def _get_summary(self) -> Mapping[str, Any]:
        """Return the scalar values that are displayed below the table."""
        return {}

    # Where pandas is not installed, type checkers treat the default's result as unknown.
    @overload
    def to_frame(self, library: Literal["pandas"] | None = None) -> pandas.DataFrame: ...
    @overload
    def to_frame(self, library: Literal["polars"]) -> polars.DataFrame: ...
    @overload
    def to_frame(self, library: Literal["pyarrow"]) -> pyarrow.Table: ...
    @overload
    def to_frame(self, library: str) -> Frame: ...
    def to_frame(self, library: str | None = None) -> Frame:
        """Convert the result to a data frame.

        Parameters
        ----------
        library : "pandas", "polars" or "pyarrow". By default, the first of these that is installed.

        Returns
        -------
        A frame with the columns of `to_dict`.

        Examples
        --------
        >>> fastmnl.optimize([10, 8, 3], [0.2, 0.5, 1.0], capacity=2).to_frame()["item"].tolist()
        [0, 1]
        """
        if library is not None and library not in _FRAME_CONSTRUCTORS:
            raise InputError(f"library is {library!r}, but must be one of {', '.join(_FRAME_CONSTRUCTORS)}")
        for name in [library] if library else _FRAME_CONSTRUCTORS:
            if find_spec(name):
                return getattr(import_module(name), _FRAME_CONSTRUCTORS[name])(dict(self._get_columns()))
        package = library or "pandas"
        raise MissingPackageError(f"to_frame needs {package}; install it with: pip install {package}, or use to_dict")

    def _repr_html_(self) -> str:
        columns = self._get_columns()
        rows = islice(zip(*columns.values(), strict=True), _MAX_HTML_ROW_COUNT)
        lines = [_format_html_row("th", columns), *(_format_html_row("td", row) for row in rows)]
        captions = [f"{name.replace('_', ' ')}: {_format_value(value)}" for name, value in self._get_summary().items()]
        row_count = len(next(iter(columns.values())))
        if row_count > _MAX_HTML_ROW_COUNT:
            captions.append(f"first {_MAX_HTML_ROW_COUNT} of {row_count:,} rows")
        # These CSS classes stop MathJax from parsing the text between two dollar signs as a formula.
        table = f'<table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>'
        return f"{table}<p>{html.escape('; '.join(captions))}</p>"


def _convert_to_lists(to_dict: Callable[..., Columns]) -> Callable[..., Columns]:
    @wraps(to_dict)
    def to_dict_of_lists(self: Tabular, *arguments: Any, **options: Any) -> Columns:
        columns = to_dict(self, *arguments, **options)
        if type(self).to_dict is not to_dict_of_lists:  # An override calls this through `super`.
            return columns
        return {name: _to_json_values(values) for name, values in columns.items()}

    return to_dict_of_lists


def _to_json_values(values: Any) -> list[Any]:
    """Return a list of numbers, strings and None. A date becomes its ISO 8601 text."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufU":
        return values.tolist()
    if isinstance(values, np.ndarray) and values.dtype.kind == "M":
        return np.datetime_as_string(values).tolist()
    if isinstance(values, list) and {*map(type, values)} <= {str, float, int, bool, type(None)}:
        return values.copy()
    cells = (cell.item() if isinstance(cell, np.generic) else cell for cell in values)
    return [cell.isoformat() if isinstance(cell, date) else cell for cell in cells]


def _format_html_row(tag: str, cells: Any) -> str:
    texts = (f"{cell:.6g}" if isinstance(cell, float) else "" if cell is None else str(cell) for cell in cells)
    return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second, strict=True))
    if isinstance(first, Result):
        return first == second
    return np.array_equal(first, second, equal_nan=np.asarray(first).dtype.kind == "f")


def _format_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        formatters: Any = {"float_kind": _format_value, "int_kind": str}
        text = np.array2string(value, separator=", ", threshold=_MAX_REPR_ELEMENT_COUNT, formatter=formatters)
        return " ".join(text.split())
    if isinstance(value, dict) and len(value) > 5:
        return f"{{{len(value):,} entries}}"
    if isinstance(value, list) and len(value) > _MAX_REPR_ELEMENT_COUNT:
        return f"[{', '.join(map(_format_value, value[:3]))}, ..., {_format_value(value[-1])}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(_format_value, value))})"
    return f"{value:.6g}" if isinstance(value, float) else repr(value)
