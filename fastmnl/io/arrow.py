"""Convert between Arrow arrays and NumPy. Arrow's converters import pandas if it is installed, which is slow."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastmnl._utils.checks import BoolArray, IntArray

type ArrowArray = Any
"""An Arrow `Array` or `ChunkedArray`."""

_BLOCK_SIZE = 2**15
_MAX_PYTHON_MATCH_COUNT = 32
_MAX_PYTHON_MATCH_LENGTH = 512
"""The maximum total length of the strings that `re` matches, which bounds its backtracking."""


def to_numpy(array: ArrowArray, dtype: Any = None) -> NDArray[Any]:
    """Copy a numeric array without nulls to NumPy, and cast it to `dtype` in the same pass."""
    chunks = [np.from_dlpack(chunk) for chunk in getattr(array, "chunks", [array]) if len(chunk)]
    return np.concatenate(chunks, dtype=dtype) if chunks else np.empty(0, dtype or str(array.type))


def to_bool_array(array: ArrowArray) -> BoolArray:
    return to_numpy(pc.cast(array, pa.uint8())).view(np.bool_)


def from_numpy(values: NDArray[Any]) -> ArrowArray:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, buffer])


def from_strings(strings: Sequence[str]) -> ArrowArray:
    encoded = [text.encode(errors="replace") for text in strings]
    offsets = np.array([0, *map(len, encoded)], np.int64).cumsum()
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers).cast(pa.string())


def validate_utf8(content: bytes) -> None:
    """Raise `pa.ArrowInvalid` unless `content` is UTF-8. Unlike decoding, this makes no copy."""
    buffers = [None, pa.py_buffer(np.array([0, len(content)], np.int64)), pa.py_buffer(content)]
    pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)


def copy_to_arrow_buffer(content: memoryview | bytes) -> pa.Buffer:
    """Copy `content` to memory that Arrow owns.

    The process aborts if an Arrow thread releases a Python object during interpreter shutdown.
    """
    stream = pa.BufferOutputStream()
    stream.write(content)
    return stream.getvalue()


def combine_chunks(array: ArrowArray) -> ArrowArray:
    """Return `array` as a single chunk."""
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def match_regex(array: ArrowArray, pattern: str) -> BoolArray:
    """Return a mask of the strings that contain a match of the RE2 `pattern`, which has no POSIX character class."""
    # Arrow compiles the pattern on each call, which for a few strings takes far longer than the match.
    if len(array) <= _MAX_PYTHON_MATCH_COUNT and not array.null_count:
        strings = array.to_pylist()
        joined = "".join(strings)
        # On printable ASCII, RE2 and `re` agree on character classes, case folding and anchors.
        is_plain = len(joined) <= _MAX_PYTHON_MATCH_LENGTH and joined.isascii() and joined.isprintable()
        if is_plain and (compiled := _compile_regex(pattern)):
            return np.array([compiled.search(text) is not None for text in strings], np.bool_)
    return to_bool_array(pc.match_substring_regex(array, pattern))


@lru_cache(maxsize=256)
def _compile_regex(pattern: str) -> re.Pattern[str] | None:
    """Return None if `pattern` has syntax that only RE2 supports, such as a Unicode character class."""
    try:
        return re.compile(pattern)
    except re.PatternError:
        return None


def take_rows(array: ArrowArray, rows: IntArray) -> ArrowArray:
    """Return the elements at `rows`, as a zero-copy slice if `rows` is a contiguous range."""
    if rows.size and rows[-1] - rows[0] == rows.size - 1 and (rows[1:] > rows[:-1]).all():
        return array[int(rows[0]) : int(rows[-1]) + 1]
    if not rows.size:
        return array[:0]
    return array.take(from_numpy(rows))


def take_in_blocks(values: NDArray[Any], codes: IntArray) -> NDArray[Any]:
    """Return `values[codes]` for valid `codes`. NumPy casts indices to int64, which in blocks stays in the cache."""
    result = np.empty(codes.size, values.dtype)
    for start in range(0, codes.size, _BLOCK_SIZE):
        values.take(codes[start : start + _BLOCK_SIZE], out=result[start : start + _BLOCK_SIZE], mode="clip")
    return result


def is_dictionary_encoded(array: ArrowArray) -> bool:
    """Return whether `array` stores each distinct value once, with an integer code per element."""
    return pa.types.is_dictionary(array.type)


def iter_string_buffers(array: ArrowArray) -> Iterator[NDArray[np.uint8]]:
    """Yield the data buffers of a string array. They may contain extra bytes, so a scan can only prove absence."""
    for chunk in getattr(array, "chunks", [array]):
        strings = chunk.dictionary if is_dictionary_encoded(chunk) else chunk
        yield np.frombuffer(strings.buffers()[2] or b"", np.uint8)


def factorize_array(array: ArrowArray) -> tuple[IntArray, ArrowArray]:
    """Return the code of each element, and the distinct values in order of first appearance."""
    if is_dictionary_encoded(array):
        if len(array) and not array.null_count:
            return _factorize_dictionary_array(array)
        array = array.cast(pa.string())
    encoded = pc.dictionary_encode(array, null_encoding="encode")
    if not len(array):
        return np.empty(0, np.int32), combine_chunks(array)
    if not isinstance(encoded, pa.ChunkedArray):
        return to_numpy(encoded.indices), encoded.dictionary
    return to_numpy(pa.chunked_array([chunk.indices for chunk in encoded.chunks])), encoded.chunks[-1].dictionary


def _factorize_dictionary_array(array: ArrowArray) -> tuple[IntArray, ArrowArray]:
    """Unify the dictionaries of the chunks. The result is the only full-length allocation."""
    chunks = getattr(array, "chunks", [array])
    unified_codes, values = factorize_array(pa.chunked_array([chunk.dictionary for chunk in chunks]))
    codes: Any = np.empty(len(array), np.int32)
    code_map = np.full(len(values), -1, np.int32)
    ordered_codes: list[Any] = []
    seen_count = row = 0
    for chunk in chunks:
        chunk_codes, unified_codes = unified_codes[: len(chunk.dictionary)], unified_codes[len(chunk.dictionary) :]
        if not len(chunk):
            continue
        if code_map[chunk_codes].min() < 0:
            used_codes = chunk_codes if chunk_codes.size == 1 else chunk_codes[to_numpy(pc.unique(chunk.indices))]
            ordered_codes.append(used_codes[code_map[used_codes] < 0])
            code_map[ordered_codes[-1]] = np.arange(seen_count, seen_count + ordered_codes[-1].size)
            seen_count += ordered_codes[-1].size
        # The default mode would buffer the output.
        indices: Any = np.from_dlpack(chunk.indices)
        code_map[chunk_codes].take(indices, out=codes[row : row + len(chunk)], mode="clip")
        row += len(chunk)
    return codes, values.take(from_numpy(np.concatenate(ordered_codes)))
