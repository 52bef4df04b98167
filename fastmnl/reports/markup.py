"""Render template strings as HTML or as plain text, and format numbers for them."""

import html
import math
import re
from collections.abc import Iterable
from string.templatelib import Template
from typing import Any, NamedTuple

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""It includes the bidirectional controls, which could reorder the text after a name."""
_MAX_NAME_LENGTH = 120


def render_html(value: Any, format_spec: str = "") -> str:
    """Escape all but the literal parts of templates. The format "name" isolates a name's text direction."""
    if isinstance(value, Template):
        return "".join(part if isinstance(part, str) else render_html(part.value, part.format_spec) for part in value)
    if isinstance(value, list):
        return "".join(map(render_html, value))
    if format_spec == "name":
        return f"<bdi>{render_html(value if len(value) <= _MAX_NAME_LENGTH else value[:_MAX_NAME_LENGTH] + '…')}</bdi>"
    return html.escape(_CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], format(value, format_spec)))


def render_text(value: Any, format_spec: str = "") -> str:
    """Render a template that has no tags."""
    if isinstance(value, Template):
        return "".join(part if isinstance(part, str) else render_text(part.value, part.format_spec) for part in value)
    return format(value, "" if format_spec == "name" else format_spec)


def choose_decimals(amounts: Iterable[float]) -> int:
    """Return the number of decimals for amounts that are shown together."""
    return 0 if max(map(abs, amounts), default=0) >= 100 else 2


def format_change(ratio: float) -> str:
    return f"{ratio:+z.1%}".replace("-", "\N{MINUS SIGN}") if math.isfinite(ratio) else ""


class Currency(NamedTuple):
    symbol: str

    def format_amount(self, amount: float, decimals: int | None = None, *, is_signed: bool = False) -> str:
        decimals = choose_decimals([amount]) if decimals is None else decimals
        amount = round(float(amount), decimals)
        sign = "\N{MINUS SIGN}" if amount < 0 else "+" * (is_signed and amount > 0)
        space = "\N{NO-BREAK SPACE}" * self.symbol[-1:].isalpha()
        return f"{sign}{self.symbol}{space}{abs(amount):,.{decimals}f}"

    def build_cell_format(self, decimals: int) -> str:
        """Return a spreadsheet number format, in which each character of the symbol is a literal."""
        literal = "".join(f"\\{character}" for character in self.format_amount(0, 0)[:-1])
        return f"{literal}#,##0{'.' * (decimals > 0)}{'0' * decimals}"
