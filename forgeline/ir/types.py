"""Scalar and vector types. They are interned, so compare them with `is`."""

from __future__ import annotations

import math
import re
import struct
import zlib
from typing import ClassVar, Literal

Kind = Literal["int", "uint", "float", "bfloat", "handle"]
Number = int | float


class Type:
    """`bool` is a 1-bit uint. A handle is an opaque pointer, 64 bits wide in memory."""

    __slots__ = ("bits", "is_bool", "is_float", "is_index", "is_integer", "key", "kind", "lanes", "name")
    _interned: ClassVar[dict[tuple[str, int, int], Type]] = {}

    kind: Kind
    bits: int
    lanes: int
    name: str
    key: int
    is_bool: bool
    is_float: bool
    is_integer: bool  # Signed or unsigned, but not bool.
    is_index: bool  # int32 and int64: `+`, `-` and `*` are assumed not to overflow. All other integers wrap.

    def __new__(cls, kind: Kind, bits: int, lanes: int = 1) -> Type:
        found = cls._interned.get((kind, bits, lanes))
        if found is not None:
            return found
        self = super().__new__(cls)
        self.kind, self.bits, self.lanes = kind, bits, lanes
        self.is_bool = kind == "uint" and bits == 1
        self.is_float = kind in ("float", "bfloat")
        self.is_integer = kind in ("int", "uint") and bits > 1
        self.is_index = kind == "int" and bits >= 32
        element = "bool" if self.is_bool else "handle" if kind == "handle" else f"{kind}{bits}"
        self.name = element if lanes == 1 else f"{element}x{lanes}"
        self.key = zlib.crc32(self.name.encode())
        return cls._interned.setdefault((kind, bits, lanes), self)

    def __reduce__(self) -> tuple[type[Type], tuple[str, int, int]]:
        return Type, (self.kind, self.bits, self.lanes)

    def __repr__(self) -> str:
        return self.name

    @staticmethod
    def parse(name: str) -> Type:
        """The inverse of `name`. Raises ValueError for anything else."""
        match = re.fullmatch(r"([a-z]+\d*)(?:x([1-9]\d*))?", name)
        if match is None or match[1] not in _SCALARS:
            raise ValueError(f"{name!r} is not a type")
        return _SCALARS[match[1]].with_lanes(int(match[2] or 1))

    @property
    def element(self) -> Type:
        return self if self.lanes == 1 else Type(self.kind, self.bits)

    @property
    def bytes(self) -> int:
        """The size of one element."""
        return (self.bits + 7) // 8

    @property
    def minimum(self) -> Number:
        if self.is_float:
            return -math.inf
        return -(1 << (self.bits - 1)) if self.kind == "int" else 0

    @property
    def maximum(self) -> Number:
        if self.is_float:
            return math.inf
        return (1 << (self.bits - (self.kind == "int"))) - 1

    def with_lanes(self, lanes: int) -> Type:
        return self if lanes == self.lanes else Type(self.kind, self.bits, lanes)

    def with_bits(self, bits: int) -> Type:
        return Type(self.kind, bits, self.lanes)

    def with_kind(self, kind: Kind) -> Type:
        return Type(kind, self.bits, self.lanes)

    def holds(self, other: Type) -> bool:
        """Whether every value of `other` is exactly a value of this type."""
        if self.is_float:
            if other.is_float:
                return self.bits > other.bits or self.element is other.element
            return other.bits <= _SIGNIFICAND_BITS[self.kind, self.bits]
        return not other.is_float and self.minimum <= other.minimum and other.maximum <= self.maximum

    def wrap(self, value: Number) -> Number:
        """The value that a cast to this type makes of `value`."""
        if self.is_float:
            return _round_float(float(value), self)
        if self.is_bool:
            return int(value != 0)
        if isinstance(value, float):
            value = int(value) if math.isfinite(value) else 0
        value &= (1 << self.bits) - 1
        return value - (1 << self.bits) if self.kind == "int" and value >> (self.bits - 1) else value


_SIGNIFICAND_BITS = {("bfloat", 16): 8, ("float", 16): 11, ("float", 32): 24, ("float", 64): 53}


def _round_float(value: float, to: Type) -> float:
    if to.bits == 64 or not math.isfinite(value):
        return value
    layout = "<e" if to.kind == "float" and to.bits == 16 else "<f"
    try:
        packed = struct.pack(layout, value)
    except OverflowError:
        return math.copysign(math.inf, value)
    if to.kind == "bfloat":
        bits = int.from_bytes(packed, "little")
        packed = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).to_bytes(4, "little")
    return float(struct.unpack(layout, packed)[0])


BOOL = Type("uint", 1)
INT8, INT16, INT32, INT64 = (Type("int", bits) for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (Type("float", bits) for bits in (16, 32, 64))
BFLOAT16 = Type("bfloat", 16)
HANDLE = Type("handle", 64)

INTEGER_TYPES = (INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64)
FLOAT_TYPES = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
NUMBER_TYPES = {type_.name: type_ for type_ in (BOOL, *INTEGER_TYPES, *FLOAT_TYPES)}
_SCALARS = NUMBER_TYPES | {HANDLE.name: HANDLE}


def literal_type(value: Number) -> Type | None:
    """The type of an integer that is written alone; None if it needs more than 64 bits."""
    return next((type_ for type_ in (INT32, INT64, UINT64) if type_.minimum <= value <= type_.maximum), None)
