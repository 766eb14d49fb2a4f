"""What a `Buffer` is made of: a descriptor, and whatever keeps its host memory alive."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forgeline.lang.buffer import elements, shape
from forgeline.lang.buffer.descriptor import DEVICE_DIRTY, HOST_DIRTY, Descriptor
from forgeline.lang.buffer.shape import Dim, Shape, refuse
from forgeline.lang.sites import fail
from forgeline.lang.types import Type

_ALIGNMENT = 128


class _Memory:
    """Shows NumPy an address, and becomes the base of the array that NumPy makes."""

    def __init__(self, owner: object, interface: dict[str, object]) -> None:
        self.owner = owner
        self.__array_interface__ = interface


class Storage:
    def __init__(self, type_: Type, dims: Shape, host: int | None = None, owner: object = None) -> None:
        self._view: tuple[NDArray[Any], Shape] | None = None
        self._plain: memoryview | None = None
        self.type = type_
        self.dtype = elements.dtype_of(type_)
        self.descriptor = Descriptor(type_code=int(type_.code()), type_bits=type_.bits(), type_lanes=1)
        self.address = ctypes.addressof(self.descriptor)
        self.descriptor.shape = shape.checked(dims)
        self._set_host(host, owner)

    @staticmethod
    def allocated(type_: Type, dims: Shape) -> Storage:
        storage = Storage(type_, dims)
        storage.allocate()
        return storage

    @staticmethod
    def wrapping(array: NDArray[Any], reverse_axes: bool) -> Storage:
        type_ = elements.type_of(array.dtype)
        if not array.flags.writeable:
            refuse("buffer source array is read-only. A Buffer shares the array's memory; give it array.copy().")
        # The buffer protocol gives a dense array dense strides, even along axes of one element or none.
        axes = list(zip(array.shape, array.data.strides or (), strict=True))
        if any(stride % array.itemsize for extent, stride in axes if extent > 1):
            refuse("a Buffer's strides must be whole numbers of elements; give it array.copy()")
        dims = tuple(Dim(0, extent, stride // array.itemsize) for extent, stride in axes)
        storage = Storage(type_, dims[::-1] if reverse_axes else dims, array.__array_interface__["data"][0], array)
        storage.descriptor.flags = HOST_DIRTY
        return storage

    def alias(self) -> Storage:
        """Another descriptor for the same host memory, which is first brought up to date."""
        self.update_host()
        other = Storage(self.type, self.descriptor.shape, self.descriptor.host, self._owner)
        other.descriptor.flags = self.descriptor.flags & HOST_DIRTY
        return other

    def allocate(self) -> None:
        """Replace the memory by zeroed memory for the same shape."""
        self.descriptor.on_own_device("device_free")
        span, size = shape.span(self.descriptor.shape), self.dtype.itemsize
        try:
            memory = np.zeros((span.stop - span.start) * size + _ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            fail(f"cannot allocate {(span.stop - span.start) * size} bytes for a Buffer")
        start = memory.__array_interface__["data"][0]
        self._set_host(start + -start % _ALIGNMENT - span.start * size, memory)

    def deallocate(self) -> None:
        self._set_host(None, None)

    def reshape(self, dims: Shape) -> None:
        """Give the same elements other coordinates."""
        self.descriptor.shape = shape.checked(dims)
        self._view = self._plain = None

    def narrow(self, dims: Shape, offset: int) -> None:
        """Keep only some of the elements. Device memory is laid out for all of them, so it is given up."""
        self.update_host()
        self.descriptor.on_own_device("device_free")
        self.reshape(dims)
        if self.descriptor.host:
            self.descriptor.host += offset * self.dtype.itemsize

    def update_host(self) -> None:
        if self.descriptor.flags & DEVICE_DIRTY:
            self.descriptor.on_own_device("copy_to_host")

    def view(self) -> tuple[NDArray[Any], Shape]:
        """The current elements, with dimension 0 as the first axis, and their shape."""
        self.update_host()
        if self._view is None:
            array, dims = self._view = self._make_view()
            if not self.type.is_bfloat() and not any(dim.min for dim in dims):
                self._plain = array.data
        return self._view

    def plain_memory(self) -> memoryview | None:
        """The elements as `view` last gave them, if they are current, start at 0 and are plain Python numbers."""
        return None if self.descriptor.flags & DEVICE_DIRTY else self._plain

    def _make_view(self) -> tuple[NDArray[Any], Shape]:
        if not self.descriptor.host:
            refuse("this Buffer has no host memory; call allocate() first")
        dims = self.descriptor.shape
        interface = {
            "version": 3,
            "typestr": self.dtype.str,
            "data": (self.descriptor.host, False),
            "shape": tuple(dim.extent for dim in dims),
            "strides": tuple(dim.stride * self.dtype.itemsize for dim in dims),
        }
        return np.asarray(_Memory(self._owner, interface)), dims

    def _set_host(self, host: int | None, owner: object) -> None:
        self.descriptor.host = host
        self._owner = owner
        self._view = self._plain = None
