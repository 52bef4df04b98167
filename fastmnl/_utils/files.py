"""Atomic file writes that preserve symbolic links, pipes, ownership and permissions."""

import errno
import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

type PathLike = str | os.PathLike[str]

_MAX_SYMLINK_DEPTH = 40


@contextmanager
def write_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a buffer that replaces `path` atomically on exit. A stream is written to, not replaced.

    An exception, a killed process or a full disk leaves the previous content intact.
    """
    content = io.BytesIO()
    yield content
    try:
        if is_stream(path):
            _write_stream(path, content.getvalue())
        else:
            _replace_file(Path(os.path.realpath(path)), content.getvalue())
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def is_stream(path: PathLike) -> bool:
    """Return whether `path` is a pipe, a device or an open descriptor (/dev/stdout), which must not be replaced."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) or find_descriptor(path) is not None


def find_descriptor(path: PathLike) -> int | None:
    """Return the file descriptor of this process that a path such as /dev/stdout refers to, or None."""
    link = Path(path)
    for _ in range(_MAX_SYMLINK_DEPTH):
        if link.name.isdecimal() and os.path.realpath(link.parent) == os.path.realpath("/dev/fd"):
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def check_writable(path: PathLike) -> None:
    """Raise `PermissionError` if `path` is read-only for this user, even if its directory allows replacing it."""
    if os.path.exists(path) and not os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))


def copy_access(source: Path, descriptor: int) -> None:
    """Copy the owner, group, mode and ACLs of `source` to `descriptor`, as far as this user is permitted."""
    if sys.platform == "win32" or not source.exists():
        return
    source_status = source.stat()
    unchanged = -1
    # Only root may change the owner, but any member of a group may set that group.
    with suppress(OSError):
        os.fchown(descriptor, unchanged, source_status.st_gid)
        os.fchown(descriptor, source_status.st_uid, unchanged)
    with suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(source_status.st_mode))
    if sys.platform == "linux":
        with suppress(OSError):
            for name in os.listxattr(source):
                with suppress(OSError):
                    os.setxattr(descriptor, name, os.getxattr(source, name))


def _write_stream(path: PathLike, content: bytes) -> None:
    descriptor = find_descriptor(path)
    # Reopening /dev/stdout would truncate a file that the shell is appending to.
    with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
        stream.write(content)


def _replace_file(target: Path, content: bytes) -> None:
    check_writable(target)
    # `tempfile` would create the file with owner-only permissions, ignoring the umask and the directory's default ACL.
    temporary_path = target.with_name(f".fastmnl-{os.urandom(8).hex()}.tmp")
    try:
        with temporary_path.open("xb") as file:
            copy_access(target, file.fileno())
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, target)
    except BaseException:
        with suppress(OSError):
            temporary_path.unlink()
        raise
    _sync_directory(target.parent)


def _sync_directory(directory: Path) -> None:
    """Make the rename durable across a power failure. Not every system can open or fsync a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
