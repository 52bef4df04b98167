"""Report the progress of a search, and let Ctrl-C stop it and return the incumbent."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

import fastmnl
from fastmnl.cli.terminal import print_to_stderr

_INITIAL_DELAY_SECONDS = 1.0
_LOG_INTERVAL_SECONDS = 5.0
_SIGINT_EXIT_CODE = 130
_CLEAR_LINE = "\r\x1b[K"


class SearchProgress:
    """The `progress` callback of a search. It updates one line on a terminal, and otherwise logs periodically."""

    def __init__(self) -> None:
        self.interrupted = False
        self._next_report_time = time.monotonic() + _INITIAL_DELAY_SECONDS
        self._is_terminal = sys.stderr.isatty()
        self._has_status_line = False
        self._previous_handler: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._previous_handler is not None:
            signal.signal(signal.SIGINT, self._previous_handler)
        if self._has_status_line:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)

    def __call__(self, state: fastmnl.Progress) -> bool:
        has_incumbent = not math.isnan(state.revenue)
        if has_incumbent:
            self._install_sigint_handler()
        if time.monotonic() >= self._next_report_time:
            status = f"best {state.revenue:.6g}, gap {state.gap:.2%}" if has_incumbent else "no set meets the rules yet"
            self._print_status(f"searching: {status}; {state.used:.0%} of the limit used")
        return self.interrupted

    def exit_if_interrupted(self, print_result: Callable[[], None]) -> None:
        """After Ctrl-C, print the incumbent instead of replacing a file, and exit."""
        if self.interrupted:
            print_to_stderr("interrupted: this is the best assortment found so far, and no file was written")
            print_result()
            sys.exit(_SIGINT_EXIT_CODE)

    def _print_status(self, line: str) -> None:
        if self._is_terminal:
            print(_CLEAR_LINE + line, end="", file=sys.stderr, flush=True)
            self._has_status_line = True
        else:
            print(line, file=sys.stderr, flush=True)
            self._next_report_time = time.monotonic() + _LOG_INTERVAL_SECONDS

    def _install_sigint_handler(self) -> None:
        """Replace Python's default SIGINT handler, once an incumbent exists."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            self._previous_handler = signal.signal(signal.SIGINT, self._handle_sigint)

    def _handle_sigint(self, signal_number: int, frame: FrameType | None) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True
