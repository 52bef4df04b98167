"""Draw charts as inline SVG. Coordinates are percentages, so text keeps its size at any width."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from string.templatelib import Template
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray


class Bar(NamedTuple):
    label: Template
    start: float
    end: float
    text: str
    style: str
    interval: tuple[float, float] | None = None


def round_parts(parts: FloatArray, total: float, decimals: int) -> FloatArray:
    """Round `parts` so that they add up to the rounded `total`, by the largest remainder method."""
    scaled = parts * 10**decimals
    rounded = np.floor(scaled)
    missing_count = round(round(total, decimals) * 10**decimals - rounded.sum())
    rounded[np.argsort(rounded - scaled, kind="stable")[:missing_count]] += 1
    return rounded / 10**decimals


def draw_bars(bars: Sequence[Bar], chart_id: str) -> Template:
    """Draw a row per bar: its label, the bar with its interval, and its text."""
    ends = [0, *(end for bar in bars for end in (bar.start, bar.end, *(bar.interval or ())))]
    minimum, span = min(ends), max(ends) - min(ends) or 1

    def locate(value: float) -> str:
        return f"{1 + 98 * (value - minimum) / span:.2f}%"

    rows = []
    for label, start, end, text, style, interval in bars:
        shapes = t'<line class="axis" x1="{locate(0)}" x2="{locate(0)}" y1="0" y2="100%"/>'
        width = 98 * abs(end - start) / span
        shapes += t'<rect x="{locate(min(start, end))}" width="{width:.2f}%" y="18%" height="64%"/>'
        if interval is not None:
            low, high = map(locate, interval)
            for x1, x2, y1, y2 in ((low, high, 50, 50), (low, low, 30, 70), (high, high, 30, 70)):
                shapes += t'<line x1="{x1}" x2="{x2}" y1="{y1}%" y2="{y2}%"/>'
        graphic = t'<svg aria-hidden="true">{shapes}</svg>'
        rows.append(
            t'<tr class="{style}"><th scope="row">{label}</th><td>{graphic}</td><td class="number">{text}</td></tr>'
        )
    return t'<table class="bars" id="{chart_id}">{rows}</table>'


def draw_lines(periods: Sequence[str], series: Mapping[str, Sequence[float]], description: str) -> Template:
    """Draw a line per series over `periods`, from zero. Each name is also a CSS class."""
    maximum = max(map(max, series.values())) or 1
    power = 10 ** math.floor(math.log10(maximum / 4))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 4 >= maximum)
    ticks = np.arange(math.ceil(maximum / step) + 1) * step
    xs = (np.arange(len(periods)) + 0.5) * 100 / len(periods)
    shapes = []
    for tick, y in zip(ticks, 100 - 100 * ticks / ticks[-1], strict=True):
        shapes.append(t'<line class="grid" x1="0" x2="100%" y1="{y:.2f}%" y2="{y:.2f}%"/>')
        shapes.append(t'<text x="-6" y="{y:.2f}%" dy="4" text-anchor="end">{tick:,.10g}</text>')
    for index, anchor in {0: "start", len(periods) - 1: "end"}.items():
        label = periods[index][:12]
        shapes.append(t'<text x="{xs[index]:.2f}%" y="100%" dy="17" text-anchor="{anchor}">{label}</text>')
    for name, values in series.items():
        points = list(zip(xs, 100 - 100 * np.array(values) / ticks[-1], strict=True))
        marks = [t'<circle cx="{x:.2f}%" cy="{y:.2f}%" r="2.5"/>' for x, y in points]
        marks += [
            t'<line x1="{x1:.2f}%" y1="{y1:.2f}%" x2="{x2:.2f}%" y2="{y2:.2f}%"/>'
            for (x1, y1), (x2, y2) in pairwise(points)
        ]
        shapes.append(t'<g class="{name}">{marks}</g>')
    legend = [t' <span class="{name}">● {name}</span>' for name in series]
    graphic = t'<svg role="img" aria-label="{description}">{shapes}</svg>'
    return t'<figure class="lines"><figcaption>{description}:{legend}</figcaption>{graphic}</figure>'
