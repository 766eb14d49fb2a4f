"""Each element type of a signature as C, Python and the runtime spell it."""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

from forgeline.contract.signature import Number

_INT, _UINT, _FLOAT, _HANDLE, _BFLOAT = range(5)
_FLOAT_FORMATS = {16: "<e", 32: "<f", 64: "<d"}


class ScalarType(NamedTuple):
    code: int
    bits: int
    c_name: str
    python_name: str

    @property
    def packed(self) -> int:
        """The value of its `fl_type_t`."""
        return self.code | self.bits << 8

    @property
    def bytes(self) -> int:
        return (self.bits + 7) // 8

    def encode(self, value: Number) -> int:
        """The bits of `value` in this type, as an unsigned integer."""
        if self.code == _FLOAT:
            return _float_bits(value, self.bits)
        if self.code == _BFLOAT:
            single = _float_bits(value, 32)
            return (single + 0x7FFF + (single >> 16 & 1)) >> 16
        return int(value) & ((1 << self.bits) - 1)


def _float_bits(value: Number, bits: int) -> int:
    try:
        packed = struct.pack(_FLOAT_FORMATS[bits], value)
    except OverflowError:
        packed = struct.pack(_FLOAT_FORMATS[bits], math.copysign(math.inf, value))
    return int.from_bytes(packed, "little")


# C has no portable 16-bit float, so those travel as their bits.
SCALAR_TYPES: dict[str, ScalarType] = {
    "bool": ScalarType(_UINT, 1, "bool", "bool"),
    **{f"int{bits}": ScalarType(_INT, bits, f"int{bits}_t", "int") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": ScalarType(_UINT, bits, f"uint{bits}_t", "int") for bits in (8, 16, 32, 64)},
    "float16": ScalarType(_FLOAT, 16, "uint16_t", "float"),
    "bfloat16": ScalarType(_BFLOAT, 16, "uint16_t", "float"),
    "float32": ScalarType(_FLOAT, 32, "float", "float"),
    "float64": ScalarType(_FLOAT, 64, "double", "float"),
    "handle": ScalarType(_HANDLE, 64, "void *", "int | None"),
}


def declaration(c_type: str, name: str) -> str:
    return c_type + name if c_type.endswith("*") else f"{c_type} {name}"
