"""Create Python objects in a kernel, through the stable ABIs of CPython and NumPy.

A result takes a third of the time to build here that it takes in Python. An object is represented by its address. The
kernel must hold the GIL. A function that creates an object returns a new reference, or 0 with an exception set.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import box, intrinsic
from numpy._core import multiarray

from fastmnl._jit.decorators import jit_force_inline
from fastmnl._jit.intrinsics import Pointer, allocate_stack, get_address, make_pointer
from fastmnl._jit.raw_vectors import PYTHON_OBJECT, read_vector

_ARRAY_CONSTRUCTOR_INDEX = 93
"""The index of `PyArray_New` in the table of NumPy's C API."""
_INT64_TYPE_NUMBER = np.dtype(np.int64).num
_ADDRESS = types.int64


def _register_numpy_symbols() -> None:
    """Give `PyArray_New` a symbol name, because a kernel that holds its address could not be cached."""
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    table = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(multiarray._ARRAY_API, None)
    binding.add_symbol("fastmnl_PyArray_New", table[_ARRAY_CONSTRUCTOR_INDEX])


def _declare_function(name: str, result: Any, *parameters: Any) -> Any:
    return types.ExternalFunction(name, result(*parameters))


_register_numpy_symbols()
_create_array = _declare_function(
    "fastmnl_PyArray_New",
    _ADDRESS,
    *(_ADDRESS, types.intc, _ADDRESS, types.intc, _ADDRESS, _ADDRESS, types.intc, types.intc, _ADDRESS),
)
_create_instance = _declare_function("PyType_GenericNew", _ADDRESS, _ADDRESS, _ADDRESS, _ADDRESS)
_set_attribute = _declare_function("PyObject_GenericSetAttr", types.intc, _ADDRESS, _ADDRESS, _ADDRESS)
create_float = _declare_function("PyFloat_FromDouble", _ADDRESS, types.float64)
create_bytes = _declare_function("PyBytes_FromStringAndSize", _ADDRESS, _ADDRESS, types.int64)
release_reference = _declare_function("Py_DecRef", types.void, _ADDRESS)
release_gil = _declare_function("PyEval_SaveThread", _ADDRESS)
acquire_gil = _declare_function("PyEval_RestoreThread", types.void, _ADDRESS)
allocate_bytes = _declare_function("PyMem_RawMalloc", _ADDRESS, types.int64)
free_bytes = _declare_function("PyMem_RawFree", types.void, _ADDRESS)


@jit_force_inline
def create_instance(instance_type: int) -> int:
    """Do what `object.__new__` does."""
    return _create_instance(instance_type, 0, 0)


@jit_force_inline
def set_attribute(instance: int, name: int, value: int) -> bool:
    """Do what `object.__setattr__` does, and release `value`. Return False if that fails or `value` is 0."""
    is_set = value != 0 and _set_attribute(instance, name, value) == 0
    release_reference(value)
    return is_set


@jit_force_inline
def create_index_array(array_type: int, indices: Pointer, size: int) -> int:
    """Copy `size` int64 values to a new array. `array_type` is `numpy.ndarray`."""
    shape = allocate_stack(1)
    shape[0] = size
    array = _create_array(array_type, 1, get_address(shape), _INT64_TYPE_NUMBER, 0, 0, 0, 0, 0)
    if array:
        data = make_pointer(read_vector(array, array).address, np.int64)
        for index in range(size):
            data[index] = indices[index]
    return array


@intrinsic
def return_object(typing_context: Any, address: Any) -> Any:
    """Convert a new reference to a kernel's return value. For 0, the call raises any set exception or returns None."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(PYTHON_OBJECT))

    return PYTHON_OBJECT(_ADDRESS), emit_ir


@box(type(PYTHON_OBJECT))
def _box_object(value_type: Any, value: Any, context: Any) -> Any:
    builder, api = context.builder, context.pyapi
    entry_block = builder.block
    with builder.if_then(builder.icmp_unsigned("==", value, value.type(None)), likely=False):
        has_error = builder.icmp_unsigned("!=", api.err_occurred(), value.type(None))
        fallback, fallback_block = builder.select(has_error, value, api.make_none()), builder.block
    result = builder.phi(value.type)
    result.add_incoming(value, entry_block)
    result.add_incoming(fallback, fallback_block)
    return result
