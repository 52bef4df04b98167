"""Read one-dimensional NumPy arrays in a kernel, with the type checks in compiled code.

Checking an array in Python and unboxing it take about 100 ns, and each dtype needs its own compiled signature. A
parameter of type `PYTHON_OBJECT` costs nothing, and one signature serves all dtypes. The offsets below are those of
`PyArrayObject` and `PyArray_Descr`, which are part of NumPy's stable ABI.
"""

import sys
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from fastmnl._jit.decorators import jit_force_inline
from fastmnl._jit.intrinsics import Pointer, make_pointer

ABSENT, UNSUPPORTED = 0, 1
"""The element types of None, and of anything but an aligned, contiguous vector in native byte order."""
FLOAT64, FLOAT32, INT64, INT32, BOOL = (ord(np.dtype(name).char) for name in ("f8", "f4", "i8", "i4", "?"))

_LONG_LONG = ord(np.dtype(np.longlong).char)
"""A second type code for int64."""
_SWAPPED_BYTE_ORDER = ord(">" if sys.byteorder == "little" else "<")
_CONTIGUOUS_AND_ALIGNED = 0x101
_HEADER_BYTES = object.__basicsize__
# Offsets from the end of the object header, in 8-byte words for an array and in bytes for its descriptor.
_TYPE, _DATA, _NDIM, _SHAPE, _DESCRIPTOR, _FLAGS = -1, 0, 1, 2, 5, 6
_TYPE_CODE, _BYTE_ORDER = 9, 10


class RawVector(NamedTuple):
    """The data of a vector. The Python caller keeps the array alive."""

    address: int
    size: int
    element_type: int


class _ObjectType(types.Opaque):
    pass


PYTHON_OBJECT = _ObjectType("any Python object")
"""The type of a parameter that accepts any object, in a kernel that is called through its unchecked entry point."""
register_model(_ObjectType)(models.OpaqueModel)


@unbox(_ObjectType)
def _unbox_object(value_type: Any, value: Any, context: Any) -> Any:
    is_none = context.builder.icmp_unsigned("==", value, context.pyapi.borrow_none())
    return NativeValue(context.builder.select(is_none, value.type(None), value))


@intrinsic
def get_object_address(typing_context: Any, value: Any) -> Any:
    """Return the address of a `PYTHON_OBJECT`, or 0 for None."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(arguments[0], ir.IntType(64))

    return types.int64(PYTHON_OBJECT), emit_ir


@jit_force_inline
def read_vector(address: int, reference: int) -> RawVector:
    """Read the object at `address`, which is 0 for None. `reference` is the address of any `numpy.ndarray`."""
    if address == 0:
        return RawVector(0, 0, ABSENT)
    words = make_pointer(address + _HEADER_BYTES, np.int64)
    if words[_TYPE] != make_pointer(reference + _HEADER_BYTES, np.int64)[_TYPE]:
        return RawVector(0, 0, UNSUPPORTED)
    integers = make_pointer(address + _HEADER_BYTES, np.int32)
    descriptor = make_pointer(words[_DESCRIPTOR] + _HEADER_BYTES, np.uint8)
    is_dense = integers[2 * _FLAGS] & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED
    if integers[2 * _NDIM] != 1 or not is_dense or descriptor[_BYTE_ORDER] == _SWAPPED_BYTE_ORDER:
        return RawVector(0, 0, UNSUPPORTED)
    type_code = np.int64(descriptor[_TYPE_CODE])
    size = make_pointer(words[_SHAPE], np.int64)[0]
    return RawVector(words[_DATA], size, INT64 if type_code == _LONG_LONG else int(type_code))


@jit_force_inline
def get_words(array: Any, reference: int) -> Pointer:
    """Return a pointer to the data of a `PYTHON_OBJECT` that is known to be a vector of 8-byte elements."""
    return make_pointer(read_vector(get_object_address(array), reference).address, np.int64)
