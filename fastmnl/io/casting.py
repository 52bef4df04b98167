"""Cast an Arrow array of any type to text, categorical labels or typed numbers."""

import re
from contextlib import suppress
from typing import NamedTuple
lazy import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.io.arrow import (
    ArrowArray,
    combine_chunks,
    factorize_array,
    from_numpy,
    from_strings,
    is_dictionary_encoded,
    to_bool_array,
    to_numpy,
)
from fastmnl.io.names import normalize_name

FORMULA_PREFIX = re.compile(r"'*[=+\-@\t\r]")
"""The prefix of a string that a spreadsheet evaluates as a formula. The writers escape it with an apostrophe."""

_MAX_EXACT_INTEGER = 2**53
_UUID_STORAGE = pa.binary(16)


class Labels(NamedTuple):
    """A factorized column, with codes in order of first appearance."""

    codes: IntArray
    """The code of each row, shape (row_count,)."""
    texts: ArrowArray
    """The first spelling of each distinct value, shape (count,)."""

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.texts)

    def get_names(self) -> list[str]:
        return self.texts.to_pylist()

    def find_first_rows(self) -> IntArray:
        """Return the index of the first row with each code, shape (count,)."""
        return np.searchsorted(np.maximum.accumulate(self.codes), np.arange(self.count, dtype=self.codes.dtype))


def normalize_array_type(array: ArrowArray) -> ArrowArray:
    """Decode extension types, views and non-string dictionaries, which few Arrow compute functions support."""
    if isinstance(array.type, pa.BaseExtensionType):
        return normalize_array_type(array.cast(array.type.storage_type))
    if pa.types.is_run_end_encoded(array.type):
        return normalize_array_type(pc.run_end_decode(array))
    if is_dictionary_encoded(array) and not pa.types.is_string(array.type.value_type):
        chunks = pa.chunked_array(getattr(array, "chunks", [array]), array.type).chunks
        return pa.chunked_array(
            [normalize_array_type(chunk.dictionary).take(chunk.indices) for chunk in chunks] or [[]]
        )
    if pa.types.is_float16(array.type):
        return pc.cast(array, pa.float32())
    return pc.cast(array, pa.large_string()) if pa.types.is_string_view(array.type) else array


def is_text(array: ArrowArray) -> bool:
    data_type = array.type.value_type if is_dictionary_encoded(array) else array.type
    return pa.types.is_string(data_type) or pa.types.is_large_string(data_type)


def has_numeric_type(array: ArrowArray) -> bool:
    data_type = array.type
    return pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)


def contains_only_integers(array: ArrowArray) -> bool:
    """Return whether `array` has an integer type and no null. Its text is then never blank, padded or a word."""
    return pa.types.is_integer(array.type) and not array.null_count


def is_nested(array: ArrowArray) -> bool:
    """Return whether the cells of `array` are lists, maps or records."""
    return pa.types.is_nested(array.type) and not _is_mixed(array)


def _is_mixed(array: ArrowArray) -> bool:
    return pa.types.is_struct(array.type) and array.type.names == ["text", "number"]


def as_mixed_column(array: ArrowArray) -> ArrowArray:
    """Cast to the struct (text, number) of `build_mixed_column`."""
    numbers = get_typed_numbers(array)
    fields = [combine_chunks(as_text(array)), from_numpy(np.full(len(array), np.nan) if numbers is None else numbers)]
    return pa.StructArray.from_arrays(fields, ["text", "number"])


def get_typed_numbers(array: ArrowArray) -> FloatArray | None:
    """Return the cells stored as numbers, with NaN for other cells, or None if the array's type is not numeric."""
    if _is_mixed(array):
        return to_numpy(pc.struct_field(array, "number"))
    if not has_numeric_type(array):
        return None
    if not array.null_count and not pa.types.is_decimal(array.type):
        return to_numpy(array, np.float64)
    numbers = pc.cast(array, pa.float64(), safe=False)
    return to_numpy(numbers.fill_null(from_numpy(np.array([np.nan]))[0]) if numbers.null_count else numbers)


def as_text(array: ArrowArray) -> ArrowArray:
    """Cast an array of any type to trimmed strings. A null becomes the empty string."""
    if _is_mixed(array):
        array = pc.struct_field(array, "text")
    elif pa.types.is_floating(array.type):
        array = _cast_integral_floats(array)
    text = _cast_to_string(array)
    if text.null_count:
        text = text.fill_null(from_strings([""])[0])
    return pc.utf8_trim_whitespace(text)


def as_names(array: ArrowArray) -> ArrowArray:
    """Cast as `as_text` does, and remove the apostrophe that escapes a formula such as =A1."""
    text = as_text(array)
    if pc.any(pc.starts_with(text, "'")).as_py():
        return pc.replace_substring_regex(text, f"^'({FORMULA_PREFIX.pattern})", r"\1")
    return text


def as_labels(array: ArrowArray) -> Labels:
    """Factorize `array`. Only distinct values are normalized, which is faster for a long log of few items."""
    if pa.types.is_nested(array.type):
        array = as_text(array)
    codes, values = factorize_array(array)
    if contains_only_integers(values):
        return Labels(codes, _cast_to_string(values))
    texts = combine_chunks(as_names(values))
    keys = texts
    if not to_bool_array(pc.string_is_ascii(texts)).all():
        keys = from_strings([normalize_name(text) for text in texts.to_pylist()])
    # If normalization changed nothing, the values are still distinct and need no second hash pass.
    if not pa.types.is_floating(values.type) and keys.equals(combine_chunks(_cast_to_string(values))):
        return Labels(codes, texts)
    return _merge_labels(Labels(codes, texts), keys)


def merge_case_variants(labels: Labels) -> Labels:
    """Merge the labels that differ only in case, character width or a trailing period."""
    return _merge_labels(labels, pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(labels.texts, "NFKC")), "."))


def _merge_labels(labels: Labels, keys: ArrowArray) -> Labels:
    merged = Labels(*factorize_array(keys))
    if merged.count == labels.count:
        return labels
    return Labels(merged.codes[labels.codes], labels.texts.take(from_numpy(merged.find_first_rows())))


def _cast_to_string(array: ArrowArray) -> ArrowArray:
    """Cast with Arrow. UUIDs, nested values and bytes that are not UTF-8 are formatted in Python."""
    if array.type == _UUID_STORAGE:
        return from_strings(["" if cell is None else str(uuid.UUID(bytes=cell)) for cell in array.to_pylist()])
    with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return pc.cast(array, pa.string())
    return from_strings(["" if cell in (None, []) else str(cell) for cell in array.to_pylist()])


def _cast_integral_floats(array: ArrowArray) -> ArrowArray:
    """Cast integral floats to int64: a data frame stores barcodes as floats once one is missing."""
    array = pc.if_else(pc.is_nan(array), pa.nulls(len(array), array.type), array)
    numbers = to_numpy(array.drop_null())
    if (numbers == np.floor(numbers)).all() and (np.abs(numbers) <= _MAX_EXACT_INTEGER).all():
        return pc.cast(array, pa.int64())
    return array
