"""Headless plotting of curves and intervals. Each plot is returned as a figure, and saved if `path` is given."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import matplotlib.figure

from fastmnl._utils.errors import MissingPackageError
from fastmnl._utils.files import PathLike, write_atomically

type Figure = matplotlib.figure.Figure

MAX_ROW_COUNT = 40
_MAX_MARKER_COUNT = 30
_MAX_LABEL_LENGTH = 40
_MAX_PERIOD_LABEL_COUNT = 10


@dataclass(frozen=True)
class Curve:
    """A line, with a band from `low` to `high` if they are given."""

    x: ArrayLike
    y: ArrayLike
    low: ArrayLike | None = None
    high: ArrayLike | None = None


def plot_curves(
    path: PathLike | None, panels: Mapping[str, Mapping[str, Curve]], x_label: str, y_label: str, *, log_x: bool = True
) -> Figure:
    """Draw one titled panel per entry of `panels`, each with its named curves."""
    figure = create_figure(width=max(6.4, 4.4 * len(panels)), height=4.0)
    axes_row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, curves) in zip(axes_row, panels.items(), strict=True):
        for name, curve in curves.items():
            marker = "o" if np.size(curve.x) <= _MAX_MARKER_COUNT else ""
            (line,) = axes.plot(curve.x, curve.y, label=name, marker=marker, ms=4)
            if curve.low is not None:
                axes.fill_between(curve.x, curve.low, curve.high, color=line.get_color(), alpha=0.15, lw=0)
        axes.set(xlabel=x_label, xscale="log" if log_x else "linear")
        axes.set_title(title, parse_math=False)
        axes.grid(alpha=0.3)
    axes_row[0].set_ylabel(y_label)
    axes_row[0].legend(frameon=False)
    return save_figure(figure, path)


def plot_values(
    path: PathLike | None, names: Sequence[Any], values: ArrayLike, label: str, intervals: ArrayLike | None = None
) -> Figure:
    """Draw the largest values, one named row each: as dots with their (low, high) intervals, or else as bars."""
    values = np.asarray(values, dtype=float)
    indices = np.argsort(-values, kind="stable")[:MAX_ROW_COUNT][::-1]
    figure = create_figure(width=7.0, height=1.3 + 0.24 * len(indices))
    axes = figure.subplots()
    y_positions = np.arange(len(indices))
    if intervals is None:
        axes.barh(y_positions, values[indices])
    else:
        low, high = np.asarray(intervals, dtype=float)[indices].T
        # Clip an infinite or very wide interval, so that the others remain legible.
        x_limit = 3 * np.abs(values[indices]).max(initial=1e-300)
        axes.hlines(y_positions, low.clip(min=-x_limit), high.clip(max=x_limit))
        axes.plot(values[indices], y_positions, "o")
    set_row_labels(axes, [names[index] for index in indices])
    if len(indices) < len(names):
        label += f" (largest {len(indices)} of {len(names):,})"
    axes.set_xlabel(label)
    axes.grid(alpha=0.3)
    return save_figure(figure, path)


def set_row_labels(axes: Any, names: Sequence[Any]) -> None:
    """Set `names` as the y tick labels, with math text disabled so that a dollar sign is literal."""
    axes.set_yticks(range(len(names)), [str(name)[:_MAX_LABEL_LENGTH] for name in names], parse_math=False)


def set_period_labels(axes: Any, names: Sequence[str]) -> None:
    """Label the x positions 0, 1, ... with an evenly spaced subset of `names`."""
    step = 1 + (len(names) - 1) // _MAX_PERIOD_LABEL_COUNT
    axes.set_xticks(range(0, len(names), step), names[::step], rotation=30, ha="right", parse_math=False)


def create_figure(width: float, height: float) -> Figure:
    return load_figure_class()(figsize=(width, height), dpi=110, layout="constrained")


def save_figure(figure: Figure, path: PathLike | None) -> Figure:
    """Save `figure` in the format given by the suffix of `path`, unless `path` is None, and return it."""
    if path is not None:
        with write_atomically(path) as file:
            figure.savefig(file, format=Path(path).suffix.removeprefix(".") or "png")
    return figure


@cache
def load_figure_class() -> Any:
    """Import matplotlib and return the class of all figures. Raise `MissingPackageError` if it is not installed."""
    try:
        base_class: Any = matplotlib.figure.Figure
    except ImportError:
        raise MissingPackageError("plots need matplotlib; install it with: pip install matplotlib") from None

    class NotebookFigure(base_class):
        """A figure that renders in a notebook. A plain figure renders only after pyplot is initialized."""

        def _repr_png_(self) -> bytes:
            image = io.BytesIO()
            self.savefig(image, format="png")
            return image.getvalue()

    return NotebookFigure
