"""Create views of any shape or record dtype into a float buffer, with the same call in Python and in kernels.

A compiled `reshape` or `view` checks its arguments at run time. These views have no overhead and no checks.
"""

import functools
import math
from typing import Any

from numba import types
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

_FLOAT_BYTES = 8


def create_view(buffer: NDArray[Any], start: int, shape: tuple[int, ...], dtype: Any) -> tuple[NDArray[Any], int]:
    """Return the view that starts at `buffer[start]`, and its end index. The caller keeps `buffer` alive."""
    stop = start + math.prod(shape) * dtype.itemsize // _FLOAT_BYTES
    return buffer[start:stop].view(dtype).reshape(shape), stop


@type_callable(create_view)
def _infer_view_type(context: Any) -> Any:
    return lambda buffer, start, shape, dtype: types.Tuple([types.Array(dtype.dtype, len(shape), "C"), types.int64])


@lower_builtin(create_view, types.Array, types.Integer, types.BaseTuple, types.DTypeSpec)
def _emit_view(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    buffer, start, shape, _ = arguments
    view_type = signature.return_type[0]
    item_bytes = context.get_abi_sizeof(context.get_data_type(view_type.dtype))
    lengths = [builder.extract_value(shape, axis) for axis in range(view_type.ndim)]
    strides: list[Any] = []
    size = context.get_constant(types.intp, item_bytes)
    for length in reversed(lengths):
        strides.insert(0, size)
        size = builder.mul(size, length)

    view = context.make_array(view_type)(context, builder)
    first = builder.gep(context.make_array(signature.args[0])(context, builder, buffer).data, [start])
    # A new array's other fields are null: it has no owner.
    view.data = builder.bitcast(first, view.data.type)
    view.itemsize = size.type(item_bytes)
    view.nitems = functools.reduce(builder.mul, lengths)
    view.shape = context.make_tuple(builder, types.UniTuple(types.intp, view_type.ndim), lengths)
    view.strides = context.make_tuple(builder, types.UniTuple(types.intp, view_type.ndim), strides)
    stop = builder.add(start, builder.udiv(size, size.type(_FLOAT_BYTES)))
    return context.make_tuple(builder, signature.return_type, [view._getvalue(), stop])
