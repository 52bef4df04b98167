"""A disk cache for kernels that detects stale and corrupt entries.

Numba's cache checks only the file that defines a function, so a caller keeps a stale callee from another file, and
concurrent writers corrupt its index. Here each compiled signature is one file, with a checksum and the
digest of every source file that it depends on.

Importing this module raises ImportError or AttributeError if Numba's private API has changed.
"""

import hashlib
import json
import logging
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from fastmnl._jit import cache_files, dependencies

_CHECKSUM_LENGTH = 24
_logger = logging.getLogger("fastmnl.compile")


class KernelCache(NullCache):
    """The cache of one kernel. Any failure causes a recompilation, never an exception."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        dependencies.snapshot_loaded_sources()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached compile result, or None. Numba calls this before it compiles."""
        try:
            name = self._build_file_name(signature, context)
        except Exception:
            return None  # This Numba version describes signatures or the CPU differently.
        source_file = self._function.__code__.co_filename
        for directory in cache_files.list_read_directories(source_file):
            with suppress(Exception):
                content = (directory / name).read_bytes()
                if code := _extract_valid_code(content):
                    # Numba would first import its entire compiler, which takes longer than the rest of a first call.
                    rtsys.initialize(context)
                    compiled = CompileResult._rebuild(context, *pickle.loads(code))
                    if directory not in cache_files.list_write_directories(source_file):
                        cache_files.defer_write(source_file, name, content)
                    return compiled
        _logger.info("compiling %s", self._function.__name__)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Write `compiled` to the first writable cache directory. Numba calls this after it compiles."""
        with suppress(Exception):
            source_file = self._function.__code__.co_filename
            if compiled.library.has_dynamic_globals or not Path(source_file).is_file():
                return
            name = self._build_file_name(signature, compiled.target_context)
            content = _serialize_entry(self._function.__module__, dumps(compiled._reduce()))
            cache_files.write_entry(source_file, name, content)

    def _build_file_name(self, signature: Any, context: Any) -> str:
        function = self._function
        key = (
            dependencies.compute_source_digest(function.__module__),
            function.__qualname__,
            function.__code__.co_firstlineno,
            [_describe_closure_value(cell.cell_contents) for cell in function.__closure__ or ()],
            [_describe_type(argument) for argument in getattr(signature, "args", signature)],
            context.codegen().magic_tuple(),
            (sys.implementation.cache_tag, sys.abi_info.free_threaded, sys.abi_info.debug),
            (numba.__version__, llvmlite.__version__, np.__version__),
            (numba.config.BOUNDSCHECK, int(numba.config.OPT)),
        )
        return f"{function.__module__}.{function.__name__.strip('<>')}-{_compute_checksum(repr(key).encode())}.nbc"


def _describe_type(argument_type: Any) -> str:
    """Describe a Numba type for the cache key. The class is included, because two named tuples may share a name."""
    return f"{argument_type} {getattr(argument_type, 'instance_class', '')}"


def _describe_closure_value(value: Any) -> str | bytes:
    """Describe a closure value for the cache key. A kernel is named, because its serialized form varies by process."""
    return f"{value.__module__}.{value.__qualname__}" if hasattr(value, "py_func") else dumps(value)


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_CHECKSUM_LENGTH]


def _serialize_entry(module: str, code: bytes) -> bytes:
    """Return a one-line JSON header with the source digests and the checksum, followed by `code`."""
    digests = {name: dependencies.compute_source_digest(name) for name in dependencies.find_dependencies(module)}
    return json.dumps({"sources": digests, "checksum": _compute_checksum(code)}).encode() + b"\n" + code


def _extract_valid_code(content: bytes) -> bytes | None:
    """Return the code in a cache entry, or None if its checksum or a source digest does not match."""
    first_line, _, code = content.partition(b"\n")
    header = json.loads(first_line)
    is_current = all(dependencies.compute_source_digest(name) == digest for name, digest in header["sources"].items())
    return code if is_current and header["checksum"] == _compute_checksum(code) else None
