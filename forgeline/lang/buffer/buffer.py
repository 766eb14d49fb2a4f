"""The public `Buffer`: a face over the modules beside it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from forgeline.lang import hook
from forgeline.lang.buffer import access, geometry, shape
from forgeline.lang.buffer.descriptor import DEVICE_DIRTY, HOST_DIRTY
from forgeline.lang.buffer.exporting import BufferExporter
from forgeline.lang.buffer.shape import BufferDimension, Dim, Shape
from forgeline.lang.buffer.storage import Storage
from forgeline.lang.enums import DeviceAPI
from forgeline.lang.names import automatic
from forgeline.lang.overloads import bind
from forgeline.lang.sites import fail, unsupported, wrong_type
from forgeline.lang.target import compiler_target
from forgeline.lang.types import Type, as_type


class Buffer(BufferExporter):
    """An array whose dimension 0 is NumPy's last axis. `np.asarray(buffer)` shares its memory.

    Buffer(array, name="", reverse_axes=True)      shares the memory of anything with the buffer protocol
    Buffer(type, sizes, [storage_order], name="")  allocates zeroed memory
    Buffer()                                       is undefined

    Reading elements copies them back from the device, if it has newer ones.
    """

    _is_forgeline_buffer = True

    def __init__(self, *args: Any, **keywords: Any) -> None:
        self._contents: Storage | None = None
        self._name = ""
        if args or keywords:
            is_new = "type" in keywords or (bool(args) and isinstance(args[0], Type | type))
            self._contents, name = _allocate(args, keywords) if is_new else _wrap(args, keywords)
            self.set_name(name or automatic("b"))

    @staticmethod
    def make_scalar(type: Type, name: str = "") -> Buffer:
        return Buffer(type, [], name)

    @staticmethod
    def make_interleaved(type: Type, width: int, height: int, channels: int, name: str = "") -> Buffer:
        return Buffer(type, [width, height, channels], [2, 0, 1], name)

    @staticmethod
    def make_with_shape_of(src: Buffer, name: str = "") -> Buffer:
        """New memory with the type, coordinates and storage order of `src`."""
        source = _as_buffer(src)
        return _made_of(Storage.allocated(source.type(), shape.compacted(source._shape)), name)

    @staticmethod
    def make_bounds_query(type: Type, sizes: Sequence[int], name: str = "") -> Buffer:
        """A buffer without memory. A call that is given one sets its shape to what the call needs."""
        return _made_of(Storage(as_type(type), shape.dense(shape.integers(sizes, "the sizes"))), name)

    @property
    def _storage(self) -> Storage:
        if self._contents is None:
            fail("Undefined buffer: it was made by Buffer(), and has no type, shape or memory")
        return self._contents

    @property
    def _shape(self) -> Shape:
        return self._storage.descriptor.shape

    def _get_raw_halide_buffer_t(self) -> int:
        """The address of the descriptor. Extensions, Halide's too, look for this name."""
        return self._storage.address

    def __repr__(self) -> str:
        if not self.defined():
            return "<undefined halide.Buffer>"
        dims = ",".join(f"[{dim.min},{dim.extent},{dim.stride}]" for dim in self._shape)
        return f"<halide.Buffer of type {self.type()} shape:[{dims}]>"

    def __buffer__(self, flags: int) -> memoryview:
        return self._storage.view()[0].T.data

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = self._storage.view()[0].T
        return np.array(array, dtype) if copy else np.asarray(array, dtype)

    def __copy__(self) -> Buffer:
        return self._alias()

    def __deepcopy__(self, memo: object) -> Buffer:
        return self.copy()

    def __getitem__(self, key: Any) -> Any:
        value = access.try_load(self._storage, key)
        if value is not None:
            return value
        coordinates = access.as_coordinates(key)
        if coordinates is not None:
            return access.load(self._storage, coordinates)
        from forgeline.lang.pipeline.embedding import index_buffer  # It imports this module.

        return index_buffer(self, key)

    def __setitem__(self, key: Any, value: object) -> None:
        if access.try_store(self._storage, key, value):
            return
        coordinates = access.as_coordinates(key)
        if coordinates is None:
            wrong_type("the place to store at in a Buffer", "made of ints (only a Func can be defined over Vars)", key)
        access.store(self._storage, coordinates, value)

    # What it is

    def defined(self) -> bool:
        return self._contents is not None

    def same_as(self, other: Buffer) -> bool:
        return self._contents is _as_buffer(other)._contents

    def name(self) -> str:
        return self._name

    def set_name(self, name: str) -> None:
        if not isinstance(name, str):
            wrong_type("a Buffer's name", "a str", name)
        self._name = name

    def type(self) -> Type:
        return self._storage.type

    def dimensions(self) -> int:
        return int(self._storage.descriptor.dimensions)

    def dim(self, dimension: int) -> BufferDimension:
        return BufferDimension(self._dim_or_unit(shape.axis(dimension, self.dimensions())))

    def _dim_or_unit(self, dimension: int) -> Dim:
        descriptor = self._storage.descriptor
        return descriptor.dim_at(dimension) if dimension < descriptor.dimensions else Dim(0, 1, 0)

    def width(self) -> int:
        return self._dim_or_unit(0).extent

    def height(self) -> int:
        return self._dim_or_unit(1).extent

    def channels(self) -> int:
        return self._dim_or_unit(2).extent

    def left(self) -> int:
        return self._dim_or_unit(0).min

    def right(self) -> int:
        return self._dim_or_unit(0).end - 1

    def top(self) -> int:
        return self._dim_or_unit(1).min

    def bottom(self) -> int:
        return self._dim_or_unit(1).end - 1

    def number_of_elements(self) -> int:
        return math.prod(dim.extent for dim in self._shape)

    def size_in_bytes(self) -> int:
        """From the lowest element to the highest, with any gaps."""
        return len(shape.span(self._shape)) * self._storage.dtype.itemsize

    def contains(self, coords: Sequence[int]) -> bool:
        coordinates = shape.leading(self._shape, coords, "the coordinates")
        return all(dim.min <= value < dim.end for dim, value in zip(self._shape, coordinates, strict=False))

    # Its elements

    def fill(self, value: object) -> None:
        access.fill(self._storage, value)

    def all_equal(self, value: object) -> bool:
        return access.all_equal(self._storage, value)

    def for_each_element(self, f: Callable[[list[int]], object]) -> None:
        """Call `f` with the coordinates of each element."""
        for coordinates in access.all_coordinates(self._shape):
            f(coordinates)

    def copy(self) -> Buffer:
        duplicate = Buffer.make_with_shape_of(self)
        duplicate.copy_from(self)
        return duplicate

    def copy_from(self, source: Buffer) -> None:
        """Copy the elements whose coordinates both buffers have."""
        access.copy_overlap(_as_buffer(source)._storage, self._storage)

    def allocate(self) -> None:
        self._storage.allocate()

    def deallocate(self) -> None:
        """Let go of the host memory."""
        self._storage.deallocate()

    # Its shape. Each method in the past tense returns another Buffer over the same host memory.

    def _alias(self) -> Buffer:
        return _made_of(self._storage.alias(), "")

    def _changed(self, change: Callable[..., None], *args: Any, **keywords: Any) -> Buffer:
        other = self._alias()
        change(other, *args, **keywords)
        return other

    def set_min(self, mins: Sequence[int]) -> None:
        self._storage.reshape(shape.with_mins(self._shape, shape.leading(self._shape, mins, "the mins")))

    def add_dimension(self) -> None:
        self.embed(self.dimensions())

    def crop(self, *args: Any, **keywords: Any) -> None:
        """crop(dimension, min, extent), or crop([(min, extent), ...])"""
        geometry.crop(self._storage, *args, **keywords)

    def cropped(self, *args: Any, **keywords: Any) -> Buffer:
        return self._changed(Buffer.crop, *args, **keywords)

    def slice(self, dimension: int, pos: int | None = None) -> None:
        """Drop a dimension, keeping the elements at `pos` in it, or at its min."""
        geometry.take_slice(self._storage, dimension, pos)

    def sliced(self, dimension: int, pos: int | None = None) -> Buffer:
        return self._changed(Buffer.slice, dimension, pos)

    def embed(self, dimension: int, pos: int = 0) -> None:
        """Insert a dimension whose only coordinate is `pos`."""
        geometry.embed(self._storage, dimension, pos)

    def embedded(self, dimension: int, pos: int = 0) -> Buffer:
        return self._changed(Buffer.embed, dimension, pos)

    def translate(self, *args: Any, **keywords: Any) -> None:
        """translate(dimension, dx), or translate([dx, dy, ...])"""
        geometry.translate(self._storage, *args, **keywords)

    def translated(self, *args: Any, **keywords: Any) -> Buffer:
        return self._changed(Buffer.translate, *args, **keywords)

    def transpose(self, *args: Any, **keywords: Any) -> None:
        """transpose(d1, d2), or transpose(order), which moves dimension d to order[d]"""
        geometry.transpose(self._storage, *args, **keywords)

    def transposed(self, *args: Any, **keywords: Any) -> Buffer:
        return self._changed(Buffer.transpose, *args, **keywords)

    def reverse_axes(self) -> Buffer:
        return self.transposed(range(self.dimensions())[::-1])

    # Its device side. Failures raise, so the status that Halide's methods return is always 0.

    def host_dirty(self) -> bool:
        return bool(self._storage.descriptor.flags & HOST_DIRTY)

    def device_dirty(self) -> bool:
        return bool(self._storage.descriptor.flags & DEVICE_DIRTY)

    def set_host_dirty(self, dirty: bool = True) -> None:
        self._storage.descriptor.set_flag(HOST_DIRTY, dirty)

    def set_device_dirty(self, dirty: bool = True) -> None:
        self._storage.descriptor.set_flag(DEVICE_DIRTY, dirty)

    def has_device_allocation(self) -> bool:
        return bool(self._storage.descriptor.device)

    def copy_to_device(self, *args: Any, **keywords: Any) -> int:
        """copy_to_device([device_api], [target])"""
        self._storage.descriptor.on_device("copy_to_device", _device_interface("copy_to_device", args, keywords))
        return 0

    def device_malloc(self, *args: Any, **keywords: Any) -> int:
        """device_malloc([device_api], [target])"""
        self._storage.descriptor.on_device("device_malloc", _device_interface("device_malloc", args, keywords))
        return 0

    def copy_to_host(self) -> int:
        self._storage.update_host()
        return 0

    def device_sync(self) -> int:
        self._storage.descriptor.on_own_device("device_sync")
        return 0

    def device_free(self) -> int:
        """Drop the device memory without copying it back."""
        self._storage.descriptor.on_own_device("device_free")
        return 0

    def device_deallocate(self) -> None:
        self.device_free()

    def device_detach_native(self) -> int:
        """Device memory is always the Buffer's own here, so detaching it frees it."""
        return self.device_free()


def _made_of(storage: Storage, name: str) -> Buffer:
    buffer = Buffer()
    buffer._contents = storage
    buffer.set_name(name or automatic("b"))
    return buffer


def _as_buffer(value: object) -> Buffer:
    return value if isinstance(value, Buffer) else Buffer(value)


def _allocate(args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Storage, str]:
    forms = ("type sizes", "type sizes name", "type sizes storage_order", "type sizes storage_order name")
    type_, sizes, *rest = bind("Buffer", args, keywords, *forms)
    name = rest.pop() if len(rest) == 2 or (rest and isinstance(rest[0], str)) else ""
    order = shape.integers(rest[0], "a storage order") if rest else None
    return Storage.allocated(as_type(type_), shape.dense(shape.integers(sizes, "the sizes"), order)), name


def _wrap(args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Storage, str]:
    defaults = dict([("name", ""), ("reverse_axes", True)][max(len(args) - 1, 0) :])
    source, name, reverse_axes = bind("Buffer", args, defaults | keywords, "buffer name reverse_axes")
    return Storage.wrapping(_as_array(source), bool(reverse_axes)), name


def _as_array(source: Any) -> NDArray[Any]:
    if isinstance(source, np.ndarray | Buffer):
        return np.asarray(source)
    try:
        return np.asarray(memoryview(source))
    except TypeError:
        wrong_type("what a Buffer wraps", "an array, or anything else with the buffer protocol", source)


def _device_interface(method: str, args: Sequence[Any], keywords: dict[str, Any]) -> int:
    given = bind(method, args, keywords, "", "target", "device_api", "device_api target")
    api = given.pop(0) if given and isinstance(given[0], DeviceAPI) else DeviceAPI.Default_GPU
    target = compiler_target(given[0] if given else None, "HL_JIT_TARGET")
    if api not in (DeviceAPI.Default_GPU, DeviceAPI.CUDA):
        unsupported(f"{method} for {api}", "use DeviceAPI.CUDA")
    if api is DeviceAPI.Default_GPU and not target.has("cuda"):
        fail(f"{method} requested a default GPU but no GPU feature is specified in target ({target}); add cuda")
    return hook.device_interface(target)
