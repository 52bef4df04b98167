"""State files: an uncompressed NumPy archive of arrays and one JSON header. No pickle is read or written."""

import io
import json
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmnl._utils.errors import InputTypeError, StateFileError
from fastmnl._utils.files import PathLike, write_atomically
from fastmnl.io.state.migrations import MIGRATIONS

type PathOrFile = PathLike | BinaryIO
type Arrays = Mapping[str, NDArray[Any]]

CORRUPT_KIND = "state that cannot be read"
_PROTECTED_KINDS = ("experiment", "policy")
_NPZ_SIGNATURE = re.compile(rb"PK\x03\x04.{26}[\w./ -]+\.npy", re.DOTALL)
"""A zip file's first entry, up to the end of its name."""
_SIGNATURE_BYTE_COUNT = 256


class SavedState(NamedTuple):
    """The content of a state file: its JSON header fields and its arrays."""

    fields: dict[str, Any]
    arrays: Arrays


def save_state(target: PathOrFile, kind: str, version: int, fields: Mapping[str, Any], arrays: Arrays) -> None:
    """Save JSON fields and numeric arrays as version `version` of a `kind` of state. An open file stays open."""
    header = json.dumps({"kind": kind, "version": version, "fields": fields}).encode()
    members: dict[str, Any] = {**arrays, "header": np.frombuffer(header, dtype=np.uint8)}
    # Writing an archive needs seeks, which pipes and files in append mode do not support.
    archive = io.BytesIO()
    np.savez(archive, **members)
    if isinstance(target, str | os.PathLike):
        # A fit can be recomputed, but the observations of an experiment or policy cannot.
        if kind not in _PROTECTED_KINDS and (existing_kind := read_state_kind(target)) in _PROTECTED_KINDS:
            raise StateFileError(f"{target} holds a saved {existing_kind}; save the {kind} to another file")
        with write_atomically(target) as file:
            file.write(archive.getbuffer())
    else:
        _check_binary_file(target, "write")
        target.write(archive.getvalue())


@contextmanager
def load_state(source: PathOrFile, kind: str, version: int) -> Iterator[SavedState]:
    """Yield the saved state, migrated to format `version`. An exception in the block is reported as a damaged file."""
    name = get_source_name(source)
    with _open_seekable(source) as file, _translate_errors(name, kind), zipfile.ZipFile(file) as archive:
        arrays = {Path(member.filename).stem: _read_array(archive, member) for member in archive.infolist()}
        header = json.loads(arrays.pop("header").tobytes())
        saved_kind = header["kind"]
        saved_version = int(header["version"])
        fields = header["fields"]
    if saved_kind != kind:
        raise StateFileError(f"{name} holds a fastmnl {saved_kind!r}, not a fastmnl {kind!r}")
    if saved_version > version:
        raise StateFileError(f"{name} has format {saved_version}, newer than {version}; upgrade fastmnl to open it")
    with _translate_errors(name, kind):
        for old_version in range(saved_version, version):
            MIGRATIONS[kind, old_version](fields, arrays)
        yield SavedState(fields, arrays)


def read_state_kind(path: PathLike) -> str | None:
    """Return the kind of state at `path`, as `detect_state_kind` does, or None if it is not a regular file."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return detect_state_kind(file)


def detect_state_kind(file: BinaryIO) -> str | None:
    """Return the kind of state in `file`: `CORRUPT_KIND` for an .npz without a valid header, None for other content."""
    file.seek(0)
    if not _NPZ_SIGNATURE.match(file.read(_SIGNATURE_BYTE_COUNT)):
        return None
    with suppress(Exception), zipfile.ZipFile(file) as archive:
        return str(json.loads(_read_array(archive, archive.getinfo("header.npy")).tobytes())["kind"])
    return CORRUPT_KIND


def get_source_name(source: PathOrFile) -> str:
    """Return the name of a path or an open file, for error messages."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    name = getattr(source, "name", None)
    return name if isinstance(name, str) else "the file"


def _check_binary_file(file: Any, method: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise InputTypeError(f"path is a {type(file).__name__}, but must be a path or a file opened in binary mode")


@contextmanager
def _open_seekable(source: PathOrFile) -> Iterator[BinaryIO]:
    """Yield `source` as a seekable file. An open file is read from its current position."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            yield file if file.seekable() else io.BytesIO(file.read())
        return
    _check_binary_file(source, "read")
    content = source.read()
    if not content:
        raise StateFileError(f"{get_source_name(source)} is at end of file; if it was just written, call seek(0) first")
    yield io.BytesIO(content)


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    # Rejecting compression bounds the memory use by the file size.
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError("it is compressed")
    with archive.open(member) as stream:
        array = np.lib.format.read_array(stream, allow_pickle=False)
        # The checksum is verified only at the end of the member.
        if stream.read(1):
            raise ValueError(f"{member.filename} is longer than its header declares")
    return array


@contextmanager
def _translate_errors(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise StateFileError(f"{name} is damaged, or is not a fastmnl {kind} file: {error}") from error
