"""`fl_buffer_t`, and the table of device operations that it points to, as ctypes sees them."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_int, c_int32, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

from forgeline.lang.buffer.shape import MAX_DIMENSIONS, Dim, Shape
from forgeline.lang.sites import fail

HOST_DIRTY = 1
DEVICE_DIRTY = 2

_OnBuffer = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
_OnBufferAndDevice = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)


class _Implementation(ctypes.Structure):
    _fields_ = (("signature", c_uint64), ("last_error", ctypes.CFUNCTYPE(ctypes.c_char_p)))


class _Interface(ctypes.Structure):
    _fields_ = (
        ("device_malloc", _OnBufferAndDevice),
        ("device_free", _OnBuffer),
        ("device_sync", _OnBuffer),
        ("device_release", c_void_p),
        ("copy_to_host", _OnBuffer),
        ("copy_to_device", _OnBufferAndDevice),
        ("other_operations", c_void_p * 9),
        ("implementation", POINTER(_Implementation)),
    )


class _Dimension(ctypes.Structure):
    _fields_ = (("min", c_int32), ("extent", c_int32), ("stride", c_int32), ("flags", c_uint32))


class Descriptor(ctypes.Structure):
    """Compiled code writes to it, so it is the one record of a buffer's shape, flags and device memory."""

    flags: int
    _fields_ = (
        ("device", c_uint64),
        ("device_interface", POINTER(_Interface)),
        ("host", c_void_p),
        ("flags", c_uint64),
        ("type_code", c_uint8),
        ("type_bits", c_uint8),
        ("type_lanes", c_uint16),
        ("dimensions", c_int32),
        ("dim", c_void_p),
        ("padding", c_void_p),
        ("dim_storage", _Dimension * MAX_DIMENSIONS),
    )

    def __del__(self) -> None:
        if self.device:
            self.device_interface.contents.device_free(None, ctypes.addressof(self))

    def dim_at(self, dimension: int) -> Dim:
        dim = self.dim_storage[dimension]
        return Dim(dim.min, dim.extent, dim.stride)

    @property
    def shape(self) -> Shape:
        return tuple(map(self.dim_at, range(self.dimensions)))

    @shape.setter
    def shape(self, shape: Shape) -> None:
        self.dim = ctypes.addressof(self.dim_storage)
        self.dimensions = len(shape)
        self.dim_storage[: len(shape)] = [_Dimension(*dim) for dim in shape]

    def set_flag(self, flag: int, is_set: bool) -> None:
        self.flags = self.flags | flag if is_set else self.flags & ~flag

    def on_own_device(self, operation: str) -> None:
        """Do "copy_to_host", "device_sync" or "device_free", if there is a device side."""
        if self.device:
            interface = self.device_interface.contents
            _check(interface, getattr(interface, operation)(None, ctypes.addressof(self)))

    def on_device(self, operation: str, interface_address: int) -> None:
        """Do "copy_to_device" or "device_malloc"."""
        interface = _Interface.from_address(interface_address)
        _check(interface, getattr(interface, operation)(None, ctypes.addressof(self), interface_address))


def _check(interface: _Interface, status: int) -> None:
    if status:
        fail(interface.implementation.contents.last_error().decode(errors="replace"))
