"""The public `Type`. It can describe any width, as Halide's can; only those of `ir.types` can be computed with."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from forgeline.ir import expr as ir
from forgeline.ir import types as ir_types
from forgeline.lang.enums import TypeCode, checked
from forgeline.lang.sites import fail, wrong_type

if TYPE_CHECKING:
    from forgeline.lang.expr import Expr

_KINDS: dict[TypeCode, ir_types.Kind] = {
    TypeCode.Int: "int",
    TypeCode.UInt: "uint",
    TypeCode.Float: "float",
    TypeCode.BFloat: "bfloat",
    TypeCode.Handle: "handle",
}
_CODES = {kind: code for code, kind in _KINDS.items()}
_USABLE = frozenset({*ir_types.NUMBER_TYPES.values(), ir_types.HANDLE})
PYTHON_TYPES: dict[type, ir_types.Type] = {bool: ir_types.BOOL, int: ir_types.INT32, float: ir_types.FLOAT32}


class Type:
    __slots__ = ("_ir_type",)

    def __init__(self, code: TypeCode = TypeCode.Handle, bits: int = 0, lanes: int = 0) -> None:
        kind = _KINDS[checked(code, TypeCode, "a type's code")]
        bits, lanes = as_int(bits, "a type's bits"), as_int(lanes, "a type's lanes")
        if not (0 <= bits < 1 << 8 and 0 <= lanes < 1 << 16):
            fail(f"A Type has up to 255 bits and up to 65535 lanes, not {bits} and {lanes}.")
        self._ir_type = ir_types.Type(kind, bits, lanes)

    @staticmethod
    def _of(type_: ir_types.Type) -> Type:
        self = Type.__new__(Type)
        self._ir_type = type_
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and self._ir_type is other._ir_type

    def __hash__(self) -> int:
        return self._ir_type.key

    def __str__(self) -> str:
        if self._ir_type.kind == "handle" and self._ir_type.lanes <= 1:
            return f"handle{self._ir_type.bits}"
        return self._ir_type.name

    def __repr__(self) -> str:
        return f"<halide.Type {self}>"

    def code(self) -> TypeCode:
        return _CODES[self._ir_type.kind]

    def bits(self) -> int:
        return self._ir_type.bits

    def bytes(self) -> int:
        return self._ir_type.bytes

    def lanes(self) -> int:
        return self._ir_type.lanes

    def with_code(self, code: TypeCode) -> Type:
        return Type(code, self.bits(), self.lanes())

    def with_bits(self, bits: int) -> Type:
        return Type(self.code(), bits, self.lanes())

    def with_lanes(self, lanes: int) -> Type:
        return Type(self.code(), self.bits(), lanes)

    def element_of(self) -> Type:
        return self.with_lanes(1)

    def is_bool(self) -> bool:
        return self._ir_type.is_bool

    def is_vector(self) -> bool:
        return self._ir_type.lanes != 1

    def is_scalar(self) -> bool:
        return self._ir_type.lanes == 1

    def is_float(self) -> bool:
        return self._ir_type.is_float

    def is_bfloat(self) -> bool:
        return self._ir_type.kind == "bfloat"

    def is_int(self) -> bool:
        return self._ir_type.kind == "int"

    def is_uint(self) -> bool:
        return self._ir_type.kind == "uint"

    def is_handle(self) -> bool:
        return self._ir_type.kind == "handle"

    def same_handle_type(self, other: Type) -> bool:
        """Always true: handles made in Python point at no particular C++ type."""
        return True

    def can_represent(self, other: Type) -> bool:
        """Whether every value of `other` is a value of this type."""
        if self == other:
            return True
        if self.lanes() != other.lanes() or self.is_handle() or other.is_handle():
            return False
        if self.is_float() and not other.is_float():
            # Halide makes no such promise for 16-bit floats.
            return self.bits() > 16 and self._ir_type.holds(other._ir_type)
        return self._ir_type.holds(other._ir_type)

    def is_max(self, value: int) -> bool:
        return bool(value == self._ir_type.maximum)

    def is_min(self, value: int) -> bool:
        return bool(value == self._ir_type.minimum)

    def max(self) -> Expr:
        return self._constant(self._ir_type.maximum)

    def min(self) -> Expr:
        return self._constant(self._ir_type.minimum)

    def _constant(self, value: float) -> Expr:
        from forgeline.lang.expr import wrap  # It imports this module.

        return wrap(ir.const(value, value_type(self)))


def Int(bits: int, lanes: int = 1) -> Type:
    return Type(TypeCode.Int, bits, lanes)


def UInt(bits: int, lanes: int = 1) -> Type:
    return Type(TypeCode.UInt, bits, lanes)


def Float(bits: int, lanes: int = 1) -> Type:
    return Type(TypeCode.Float, bits, lanes)


def BFloat(bits: int, lanes: int = 1) -> Type:
    return Type(TypeCode.BFloat, bits, lanes)


def Bool(lanes: int = 1) -> Type:
    return Type(TypeCode.UInt, 1, lanes)


def Handle(lanes: int = 1) -> Type:
    return Type(TypeCode.Handle, 64, lanes)


def as_int(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        wrong_type(what, "an int", value)


def as_type(value: object) -> Type:
    """A Type, or the one that `bool`, `int` or `float` stands for."""
    if isinstance(value, Type):
        return value
    if isinstance(value, type) and value in PYTHON_TYPES:
        return Type._of(PYTHON_TYPES[value])
    wrong_type("a type", "a Halide Type such as UInt(8), or bool, int or float", value)


def value_type(value: object) -> ir_types.Type:
    """The type of a value that code can compute with."""
    return usable(as_type(value)._ir_type)


def usable(type_: ir_types.Type) -> ir_types.Type:
    if type_ not in _USABLE:
        fail(
            f"values of type {type_} are not supported: use a scalar type of 8, 16, 32 or 64 bits, or Bool(); "
            "vectors come from vectorize()"
        )
    return type_
