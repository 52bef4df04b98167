"""Create and update state files under an interprocess lock."""

import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, Self

lazy import filelock

from fastmnl._utils.errors import InputError
from fastmnl._utils.files import PathLike, check_writable, copy_access, is_stream
from fastmnl._utils.option_names import format_option
from fastmnl.io.state.archive import CORRUPT_KIND, detect_state_kind, read_state_kind

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet", ".gz", ".bz2", ".zst", ".zip")
_POLL_INTERVAL_SECONDS = 0.01
_LOCK_TIMEOUT_SECONDS = 600
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)


class Saveable(Protocol):
    def save(self, path: PathLike) -> None: ...

    @classmethod
    def load(cls, path: PathLike) -> Self: ...


@contextmanager
def updating[State: Saveable](kind: type[State], path: PathLike) -> Iterator[State]:
    """Lock a state file, load it, and save it on exit: a read-modify-write transaction. The CLI takes the same lock.

    Parameters
    ----------
    kind : `Experiment`, or `structured.Policy`.
    path : the state file. An exception in the block leaves it unchanged.

    Returns
    -------
    A context manager that yields the loaded experiment or policy.

    Examples
    --------
    >>> fastmnl.Experiment([9, 8, 7], capacity=2, budget=1000).save("test.npz")
    >>> with fastmnl.updating(fastmnl.Experiment, "test.npz") as experiment:
    ...     experiment.tell([0, 1], purchases=[3, 5], no_purchases=12)
    >>> fastmnl.Experiment.load("test.npz").customers
    20
    """
    Path(path).stat()
    check_writable(path)
    with _acquire_lock(Path(path)):
        state = kind.load(path)
        yield state
        state.save(path)


def create_state_file(state: Saveable, path: Path, *, force: bool) -> None:
    """Save a new state. Overwrite a file only with `force`, and never a table or a state of another kind."""
    with _acquire_lock(path):
        if path.is_file() and not is_stream(path):
            existing_kind = read_state_kind(path)
            if existing_kind not in (None, CORRUPT_KIND, _get_state_kind(state)):
                raise InputError(f"{path} holds a saved {existing_kind}; choose another state file")
            if existing_kind is None and path.suffix.lower() in _TABLE_SUFFIXES:
                raise InputError(f"{path} is a table; choose another state file, such as test.npz")
            if not force:
                raise InputError(f"{path} already exists; pass {format_option('force')} to overwrite it")
        state.save(path)


def _get_state_kind(state: Any) -> str | None:
    buffer = io.BytesIO()
    state.save(buffer)
    return detect_state_kind(buffer)


@contextmanager
def _acquire_lock(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on the lock file of `path`, and remove that file on exit."""
    if is_stream(path):
        yield
        return
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no directory {path.parent}")
    lock_path = target.with_name(f".{target.name}.lock")
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while (descriptor := _try_lock(lock_path, target)) is None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"another process has held {lock_path} for {_LOCK_TIMEOUT_SECONDS} seconds")
        time.sleep(_POLL_INTERVAL_SECONDS)
    try:
        yield
    finally:
        # POSIX must unlink before the lock is released. Windows can unlink only once every descriptor is closed.
        with suppress(OSError), ExitStack() as stack:
            if sys.platform == "win32":
                os.close(descriptor)
            else:
                stack.callback(os.close, descriptor)
            lock_path.unlink()


def _try_lock(lock_path: Path, state_path: Path) -> int | None:
    """Return the descriptor that holds the lock, or None to retry."""
    if (descriptor := _open_lock_file(lock_path, state_path)) is None:
        return None
    with ExitStack() as stack, suppress(FileNotFoundError):
        stack.callback(os.close, descriptor)
        is_locked = filelock.lock_descriptor(descriptor, blocking=False)
        # The previous holder may have removed the file since it was opened.
        if is_locked and os.path.samestat(os.fstat(descriptor), lock_path.stat()):
            stack.pop_all()
            return descriptor
    return None


def _open_lock_file(lock_path: Path, state_path: Path) -> int | None:
    """Return a descriptor, or None while another process creates or removes `lock_path`.

    `filelock.FileLock` would open the file itself, but fails if another user left it read-only.
    """
    with suppress(FileExistsError):
        descriptor = os.open(lock_path, os.O_RDWR | os.O_CREAT | os.O_EXCL | _NO_FOLLOW, 0o666)
        copy_access(state_path, descriptor)
        return descriptor
    # A network file system locks only descriptors that are open for writing.
    for access_mode in (os.O_RDWR, os.O_RDONLY):
        with suppress(PermissionError, FileNotFoundError):
            return os.open(lock_path, access_mode | _NO_FOLLOW)
    return None
