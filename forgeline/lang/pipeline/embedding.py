"""A `Buffer` inside an expression: it becomes a parameter that is part of the program."""

from __future__ import annotations

import weakref
from typing import Any

from forgeline.ir.module import Constant
from forgeline.lang.expr import Expr
from forgeline.lang.names import automatic
from forgeline.lang.pipeline.calls import load_buffer
from forgeline.lang.pipeline.state import ParameterState
from forgeline.lang.sites import fail
from forgeline.lang.types import value_type

# By the buffer's id, which cannot be reused while the parameter, which holds the buffer, is alive.
_parameters: weakref.WeakValueDictionary[int, ParameterState] = weakref.WeakValueDictionary()


def is_buffer(value: object) -> bool:
    """Unlike `isinstance`, this does not import NumPy."""
    return hasattr(type(value), "_is_forgeline_buffer")


def as_buffer(value: Any) -> Any:
    """A Buffer as it is; an array as a Buffer over the same memory."""
    from forgeline.lang.buffer import Buffer

    return value if is_buffer(value) else Buffer(value)


def is_array(value: object) -> bool:
    return is_buffer(value) or (hasattr(value, "__array_interface__") and hasattr(value, "__len__"))


def embedded(buffer: Any) -> ParameterState:
    if not buffer.defined():
        fail("An undefined Buffer cannot be used in a pipeline.")
    parameter = _parameters.get(id(buffer))
    if parameter is None or parameter.dimensions != buffer.dimensions():
        parameter = ParameterState(buffer.name() or automatic("b"), value_type(buffer.type()), buffer.dimensions())
        parameter.is_embedded = True
        parameter.slot.value = buffer
        _parameters[id(buffer)] = parameter
    return parameter


def index_buffer(buffer: Any, key: object) -> Expr:
    return load_buffer(embedded(buffer), key)


def layout(buffer: Any) -> tuple[tuple[int, int, int], ...]:
    """The min, extent and stride of each dimension."""
    dims = map(buffer.dim, range(buffer.dimensions()))
    return tuple((dim.min(), dim.extent(), dim.stride()) for dim in dims)


def as_constant(name: str, parameter: ParameterState) -> Constant:
    """A copy of the buffer's contents as they are now."""
    import numpy as np

    buffer = parameter.slot.value
    buffer.copy_to_host()
    array = np.asarray(buffer)
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes(order="C")
    return Constant(name, parameter.type, tuple((low, extent) for low, extent, _ in layout(buffer)), data)
