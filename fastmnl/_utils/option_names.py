"""Format parts of messages: counts, and option names (`item_column=` in Python, `--item-column` in the CLI)."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_cli = ContextVar("is_cli", default=False)


def format_option(keyword: str) -> str:
    return "--" + keyword.replace("_", "-") if _is_cli.get() else keyword + "="


def format_argument(keyword: str, value: str | list[str] | dict[str, str]) -> str:
    """Format an option with its value, such as `--where kind=tea` or `where='kind=tea'`."""
    option = format_option(keyword)
    if not _is_cli.get():
        return f"{option}{value!r}"
    if isinstance(value, dict):
        return " ".join(f"{option} {shlex.quote(f'{key}={entry}')}" for key, entry in value.items())
    return f"{option} {shlex.quote(value if isinstance(value, str) else ','.join(value))}"


@contextmanager
def use_cli_option_names(is_enabled: bool = True) -> Iterator[None]:
    with _is_cli.set(is_enabled):
        yield


def has_cli_option_names() -> bool:
    return _is_cli.get()


def format_count(count: float, noun: str) -> str:
    """Format a count with its noun, such as "1 item" or "1,200 items"."""
    return f"{count:,.0f} {noun}" + ("" if count == 1 else "s")
