"""Buffers that check every access. An element that was never written reads as None."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forgeline.ir.interpreter.outcome import InterpreterError, UndefinedValueError
from forgeline.ir.interpreter.scalars import from_bits, to_bits
from forgeline.ir.types import Type

Shape = tuple[tuple[int, ...], ...]  # (min, extent, stride) of each dimension
_WELL_ALIGNED = 1 << 20


class Buffer:
    """An allocation. `offsets` are those of its elements, counted from the one at its mins."""

    def __init__(self, name: str, type_: Type, shape: Shape, offsets: range) -> None:
        self.name = name
        self.type = type_
        self.shape = shape
        self.offsets = offsets
        self.current_on: Literal["host", "device", "both"] = "host"
        self.address = _WELL_ALIGNED  # Of the element at the mins, for code that tests alignment.
        self._elements: dict[int, Any] = {}

    def offset(self, coordinates: Sequence[int | None], is_flat: bool, *, is_checked: bool = True) -> int:
        offset = 0
        is_offset = is_flat or (len(coordinates) == 1 and not self.shape)
        if not is_offset and len(coordinates) != len(self.shape):
            raise InterpreterError(f"{self.name} has {len(self.shape)} dimensions, not {len(coordinates)}")
        for dimension, coordinate in enumerate(coordinates):
            if coordinate is None:
                raise UndefinedValueError(f"an index into {self.name} is undefined")
            if is_offset:
                offset = coordinate
                continue
            low, extent, stride = self.shape[dimension]
            if is_checked and not low <= coordinate < low + extent:
                bounds = [(low, low + extent - 1) for low, extent, _ in self.shape]
                raise InterpreterError(f"{self.name}{list(coordinates)} is outside its bounds {bounds}")
            offset += (coordinate - low) * stride
        if is_checked and offset not in self.offsets:
            raise InterpreterError(f"offset {offset} is outside {self.name}, which has {self.offsets}")
        return offset

    def read(self, offset: int) -> Any:
        return self._elements.get(offset)

    def write(self, offset: int, value: Any) -> None:
        self._elements[offset] = value


class ArrayBuffer(Buffer):
    """The memory of a NumPy array, whose last axis is dimension 0. A bfloat16 array is given as its bits."""

    def __init__(self, name: str, type_: Type, array: NDArray[Any], mins: Sequence[int], is_written: bool) -> None:
        strides = [stride // array.itemsize for stride in array.strides[::-1]]
        shape = tuple(zip(mins, array.shape[::-1], strides, strict=True))
        reaches = [(extent - 1) * stride for _, extent, stride in shape]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        super().__init__(name, type_, shape, range(low, high + 1) if array.size else range(0))
        falling = tuple(axis for axis, stride in enumerate(array.strides) if stride < 0)
        rising = np.flip(array, falling) if falling else array
        self._flat = np.lib.stride_tricks.as_strided(rising, (len(self.offsets),), (array.itemsize,))
        self._is_written = is_written
        self.address = array.ctypes.data
        self._is_element = np.zeros(len(self.offsets), bool)
        steps = [abs(stride) for stride in strides[::-1]]
        np.lib.stride_tricks.as_strided(self._is_element, array.shape, steps)[...] = True

    def read(self, offset: int) -> Any:
        value = self._flat.item(offset - self.offsets.start)
        return from_bits(value, self.type) if self.type.kind == "bfloat" or self.type.is_bool else value

    def write(self, offset: int, value: Any) -> None:
        if value is None:
            raise UndefinedValueError(f"an undefined value is stored to {self.name} at offset {offset}")
        if not self._is_written or not self._is_element[offset - self.offsets.start]:
            raise InterpreterError(f"{self.name} may not be written at offset {offset}")
        self._flat[offset - self.offsets.start] = to_bits(value, self.type) if self.type.kind == "bfloat" else value


class SharedBuffer(Buffer):
    """A part of a block's shared memory. Writing it makes undefined whatever else had those bytes."""

    def __init__(self, name: str, type_: Type, shape: Shape, size: int, start: int, memory: list[Any]) -> None:
        super().__init__(name, type_, shape, range(size))
        if start % 16 or not 0 <= start <= len(memory) - size * type_.bytes:
            raise InterpreterError(f"{name}, at byte {start}, does not fit {len(memory)} bytes of shared memory")
        self.address += start
        self._start = start
        self._memory = memory

    def _bytes(self, offset: int) -> slice:
        first = self._start + offset * self.type.bytes
        return slice(first, first + self.type.bytes)

    def read(self, offset: int) -> Any:
        cells = self._memory[self._bytes(offset)]
        return cells[0][1] if all(cell is not None and cell[0] == self.name for cell in cells) else None

    def write(self, offset: int, value: Any) -> None:
        self._memory[self._bytes(offset)] = [(self.name, value)] * self.type.bytes


class Pointer(NamedTuple):
    """The value of an ADDRESS."""

    buffer: Buffer
    offset: int

    def __index__(self) -> int:
        return self.buffer.address + self.offset * self.buffer.type.bytes


class Descriptor(NamedTuple):
    """The value of a DESCRIPTOR. In `shape` are four int32 for each dimension."""

    host: Pointer | int
    shape: Pointer | int
    type: str
    rank: int
