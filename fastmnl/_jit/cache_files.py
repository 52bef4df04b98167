"""The directories of the kernel cache, and the entries that are not yet written to them."""

import os
from pathlib import Path

import numba

from fastmnl._utils.errors import CacheError
from fastmnl._utils.files import write_atomically

_unwritten_entries: dict[str, tuple[str, bytes]] = {}
"""By file name, the source file and content of each loaded kernel that no write directory holds."""


def list_write_directories(source_file: str) -> list[Path]:
    """Return the directories to write to, in order of priority."""
    return [Path(numba.config.CACHE_DIR)] if numba.config.CACHE_DIR else _list_default_directories(source_file)


def list_read_directories(source_file: str) -> list[Path]:
    """Return the directories to load from, in order of priority. NUMBA_CACHE_DIR does not hide a prebuilt cache."""
    return list(dict.fromkeys(list_write_directories(source_file) + _list_default_directories(source_file)))


def _list_default_directories(source_file: str) -> list[Path]:
    directories = [Path(source_file).with_name("__pycache__")]
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")
    return [*directories, Path(user_cache, "fastmnl")] if os.path.isabs(user_cache) else directories


def defer_write(source_file: str, name: str, content: bytes) -> None:
    """Keep an entry for `write_deferred_entries`."""
    _unwritten_entries[name] = (source_file, content)


def write_entry(source_file: str, name: str, content: bytes) -> None:
    """Write an entry to the first writable directory. If there is none, defer it and raise `CacheError`."""
    failures = []
    for directory in list_write_directories(source_file):
        try:
            directory.mkdir(parents=True, exist_ok=True)
            with write_atomically(directory / name) as file:
                file.write(content)
        except OSError as error:
            failures.append(f"{directory} ({error.strerror})")
        else:
            _unwritten_entries.pop(name, None)
            return
    defer_write(source_file, name, content)
    raise CacheError(
        f"cannot write the kernel cache to {' or '.join(failures)}; set NUMBA_CACHE_DIR to a writable directory"
    )


def write_deferred_entries() -> None:
    """Write every deferred entry, or raise `CacheError`."""
    for name, (source_file, content) in _unwritten_entries.copy().items():
        write_entry(source_file, name, content)
