"""How LLVM spells types, constants and names.

A handle is held as an i64, and a 16-bit float as its bits in an i16: not every back end has a type for them.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from forgeline.ir.types import Number, Type


class Value(NamedTuple):
    """An operand. It formats with its type, as most instructions want it; `text` is the operand alone."""

    type: str
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def is_constant(self) -> bool:
        return not self.text.startswith("%")


NULL = Value("ptr", "null")


def i32(number: int) -> Value:
    return Value("i32", str(int(number)))


def i64(number: int) -> Value:
    return Value("i64", str(int(number)))


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def type_name(type_: Type) -> str:
    is_native_float = type_.is_float and type_.bits > 16
    element = ("float" if type_.bits == 32 else "double") if is_native_float else f"i{type_.bits}"
    return vector_of(element, type_.lanes)


def stored_type_name(type_: Type) -> str:
    """The type in memory, where a bool takes a byte."""
    return vector_of("i8", type_.lanes) if type_.is_bool else type_name(type_)


def suffix(type_: Type) -> str:
    """How the type appears in the name of an overloaded intrinsic."""
    element = f"f{type_.bits}" if type_.is_float and type_.bits > 16 else f"i{type_.bits}"
    return element if type_.lanes == 1 else f"v{type_.lanes}{element}"


def literal(type_: Type, number: Number) -> Value:
    """A constant, the same in every lane."""
    text = _scalar_text(type_, number)
    return Value(type_name(type_), text if type_.lanes == 1 else f"splat ({type_name(type_.element)} {text})")


def vector_literal(element: str, texts: Iterable[object]) -> Value:
    lanes = [f"{element} {text}" for text in texts]
    return Value(f"<{len(lanes)} x {element}>", f"<{', '.join(lanes)}>")


def _scalar_text(type_: Type, number: Number) -> str:
    if type_.is_bool:
        return "true" if number else "false"
    if not type_.is_float:
        return str(number)
    if math.isnan(number):
        number = math.nan  # A payload may not fit the narrower types.
    if type_.bits > 16:
        return "0x" + struct.pack(">d", number).hex().upper()
    packed = struct.pack(">f", number)[:2] if type_.kind == "bfloat" else struct.pack(">e", number)
    return str(int.from_bytes(packed, "big"))


_ESCAPES = [chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in range(256)]


def quoted(data: bytes) -> str:
    return '"' + data.decode("latin-1").translate(_ESCAPES) + '"'


def global_name(name: str) -> str:
    return "@" + quoted(name.encode(errors="backslashreplace"))
