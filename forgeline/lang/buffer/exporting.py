"""The buffer protocol for a class written in Python, which the language itself offers only from 3.12."""

from __future__ import annotations

import ctypes
import sys
from ctypes import c_int, c_void_p, py_object
from typing import TYPE_CHECKING, Any

_GET_BUFFER_SLOT = 1  # Py_bf_getbuffer
_CAN_BE_A_BASE = 1 << 10  # Py_TPFLAGS_BASETYPE


class _Slot(ctypes.Structure):
    _fields_ = (("number", c_int), ("function", c_void_p))


class _TypeSpec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basic_size", c_int),
        ("item_size", c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(_Slot)),
    )


def _exporting_type() -> Any:
    """A type whose C slot for the protocol calls `__buffer__`."""
    signature = ctypes.PYFUNCTYPE(c_int, py_object, c_void_p, c_int)
    get_buffer = signature(("PyObject_GetBuffer", ctypes.pythonapi))

    def export(self: Any, view: int, flags: int) -> int:
        try:
            return int(get_buffer(self.__buffer__(flags), view, flags))
        except (BufferError, RuntimeError):
            return -1  # No exception can pass through a ctypes callback; the interpreter raises one of its own.

    callback = signature(export)
    slots = (_Slot * 2)(_Slot(_GET_BUFFER_SLOT, ctypes.cast(callback, c_void_p)))
    spec = _TypeSpec(b"forgeline.BufferExporter", 0, 0, _CAN_BE_A_BASE, slots)
    create = ctypes.PYFUNCTYPE(py_object, c_void_p)(("PyType_FromSpec", ctypes.pythonapi))
    made = create(ctypes.byref(spec))
    made._c_parts = (callback, spec)  # The type points into both.
    return made


if TYPE_CHECKING or sys.version_info >= (3, 12):

    class BufferExporter:
        """A subclass that defines `__buffer__` has the buffer protocol."""

else:
    BufferExporter = _exporting_type()
