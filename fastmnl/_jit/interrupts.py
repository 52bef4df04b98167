"""Defer SIGINT (Ctrl-C) while a kernel calls back into Python.

Numba calls back into Python to unbox a random generator and to box an array. An exception raised in such a callback
crashes the process or becomes a SystemError, so a SIGINT that arrives there is raised again after a short delay.
"""

import _signal
import _thread
import signal
import threading
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any, cast

_NUMBA_CALLBACKS = {("ctypes", "cast"), ("numba.core.serialize", "_numba_unpickle")}
"""The module and name of each Python function that a kernel calls back."""
_RETRY_SECONDS = 0.002


def _handle_sigint(signal_number: int, frame: FrameType | None) -> None:
    """Raise KeyboardInterrupt, unless a kernel's callback is on the stack."""
    while frame:
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) in _NUMBA_CALLBACKS:
            threading.Timer(_RETRY_SECONDS, _thread.interrupt_main).start()
            return
        frame = frame.f_back
    raise KeyboardInterrupt


def defer_interrupts[Function: Callable[..., Any]](function: Function) -> Function:
    """Replace Python's default SIGINT handler during each call of `function`. A custom handler is not replaced."""

    @wraps(function)
    def call_with_handler(*arguments: Any, **options: Any) -> Any:
        # The wrappers in `signal` convert to and from enums, which takes a tenth of the time of a live `tell`.
        on_main_thread = threading.current_thread() is threading.main_thread()
        if not on_main_thread or _signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            return function(*arguments, **options)
        try:
            _signal.signal(signal.SIGINT, _handle_sigint)
            return function(*arguments, **options)
        finally:
            _signal.signal(signal.SIGINT, signal.default_int_handler)

    return cast(Function, call_with_handler)
