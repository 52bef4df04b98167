"""Write TOML, which the standard library only reads. Values are integers, strings, lists and tables of those."""

import json
from collections.abc import Mapping
from typing import Any

_MAX_LINE_LENGTH = 100


def format_toml(document: Mapping[str, Any]) -> str:
    """Format `document`, whose top-level keys must be bare TOML keys. Each mapping becomes a table at the end."""
    lines = [_format_pair(key, value) for key, value in document.items() if not isinstance(value, Mapping)]
    for name, table in document.items():
        if isinstance(table, Mapping):
            lines += ["", f"[{name}]", *(_format_pair(_format_scalar(key), value) for key, value in table.items())]
    return "\n".join(lines) + "\n"


def _format_pair(key: str, value: Any) -> str:
    if isinstance(value, str | int):
        return f"{key} = {_format_scalar(value)}"
    elements = [_format_scalar(element) for element in value]
    line = f"{key} = [{', '.join(elements)}]"
    return line if len(line) <= _MAX_LINE_LENGTH else "\n    ".join([f"{key} = [", ",\n    ".join(elements)]) + ",\n]"


def _format_scalar(value: str | int) -> str:
    # A JSON string is a TOML basic string, except that TOML also requires an escape for U+007F.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
